"""Portfolios of least risk, when the assets' returns have a `MultivariateGH` law.

The risk of weights w is -w'mu + sigma rho(w'gamma / sigma), with sigma^2 = w'Sigma w and rho the
risk of the scalar law with mu = 0 and unit dispersion. So the best weights leave those of least
sigma only along two directions, which change w'mu and w'gamma. Given the slope of rho the best
step has a closed form, and one scalar equation makes that slope consistent.
"""

import functools
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.law import law_of
from tailmix.distributions.gh.dispersion import structure
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.distributions.gh.univariate import GH
from tailmix.inputs.checks import Constraint, finite, if_confidence_level, require
from tailmix.inputs.frames import Labels
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import has_values
from tailmix.numerics.elementary import common_float, epsilon
from tailmix.numerics.linalg import matvec
from tailmix.numerics.roots import increasing_root, with_slope
from tailmix.text import text_table

Measure = Literal["expected_shortfall", "value_at_risk", "variance"]
_tail = Constraint("between 0 and 1/2", lambda x: (x > 0) & (x < 0.5), if_confidence_level)


class _PortfolioFields(NamedTuple):
    weights: Array
    expected_return: Array
    risk: Array


class Portfolio(_PortfolioFields):
    """A tuple (weights, expected_return, risk), which prints with the assets' names.

    The weights lie along the last axis in the law's order, sum to one, and may be negative. For
    expected shortfall and value at risk, a positive risk is a loss.
    """

    columns: Labels | None = None

    def __repr__(self) -> str:
        if self.columns is None or not has_values(self):
            return super().__repr__()
        rows = [*zip(self.columns, np.atleast_2d(self.weights).T, strict=True)]
        rows += [("expected return", self.expected_return), ("risk", self.risk)]
        header = ["", *["portfolio"] * np.size(self.risk)]
        return text_table(header, [[name, *np.ravel(values)] for name, values in rows])


@in_default_settings
def minimum_risk_portfolio(
    law: MultivariateGH,
    measure: Measure = "expected_shortfall",
    tail: Numbers = 0.05,
    target_return: Numbers = None,
) -> Portfolio:
    """The fully invested portfolio of least risk, with `target_return` as its mean if given."""
    if target_return is not None:
        target_return = finite(target_return, "target_return").reshape(())
    return _checked(law, measure, tail, target_return)


@in_default_settings
def efficient_frontier(
    law: MultivariateGH,
    returns: Numbers,
    measure: Measure = "expected_shortfall",
    tail: Numbers = 0.05,
) -> Portfolio:
    """The portfolio of least risk for each of these expected returns, along the first axis."""
    return _checked(law, measure, tail, finite(returns, "returns").ravel())


def _checked(
    law: MultivariateGH, measure: Measure, tail: Numbers, target: Array | None
) -> Portfolio:
    law = law_of(law)
    if not isinstance(law, MultivariateGH) or law.batch_shape:
        raise ValueError(f"law must be one MultivariateGH, got {law!r}")
    if measure not in get_args(Measure):
        raise ValueError(f"measure must be one of {get_args(Measure)}, got {measure!r}")
    power = {"variance": 2, "expected_shortfall": 1}.get(measure, int(target is not None))
    require(law._has_moment(power * law._tail_power()), f"the law lacks the moments for {measure}")
    best = _solve(law._unnamed(), _tail(tail, "tail"), target, measure)
    require(
        jnp.isfinite(best.risk),
        "no portfolio has least risk: either leverage lowers the risk without bound, or all assets "
        "have the same mean and the target return is another",
    )
    best.columns = law.columns
    return best


def _risk(law: GH, tail: Array, measure: Measure) -> Array:
    return jnp.sqrt(law.variance()) if measure == "variance" else getattr(law, measure)(tail)


@functools.partial(jit_on_any_mesh, static=1)
def _solve(law: MultivariateGH, tail: Array, target: Array | None, measure: Measure) -> Portfolio:
    law, tail, target = common_float((law, tail, target))
    law = law._rescaled(1 / law.mixing._peak())
    mean = law.mean()
    first = law.mu if target is None else mean
    budget, *steps = _orthonormal_weights(law, [jnp.ones_like(mean), first, law.gamma])
    steps, size = jnp.stack(steps), 1 / budget.sum()
    base = budget * size
    if target is not None:
        gap, slope = target - (base * mean).sum(), (steps[0] * mean).sum()
        met = jnp.abs(gap) <= 16 * epsilon(gap) * jnp.abs(base * mean).sum()
        shift = jnp.where(met & (slope == 0), 0, gap) / jnp.where(met & (slope == 0), 1, slope)
        base, size, steps = base + shift[..., None] * steps[0], jnp.hypot(size, shift), steps[1:]
    by_mu, by_gamma = matvec(steps, law.mu) * (measure != "variance"), matvec(steps, law.gamma)
    slant = (base * law.gamma).sum(-1) / size

    def rho(k: Array) -> Array:
        return _risk(GH._unchecked(0 * size, k, 1 + 0 * size, law.mixing), tail, measure)

    def best_direction(k: Array) -> tuple[Array, Array]:
        """Minimise the risk with rho replaced by its tangent at k: (cosine, sines) from `base`."""
        value, slope = with_slope(rho)(k)
        slope = jnp.where((law.gamma == 0).all(), 0, slope)
        sines = (by_mu - slope[..., None] * by_gamma) / (value - k * slope)[..., None]
        square = jnp.square(sines).sum(-1)
        inside = square < 1
        cosine = jnp.where(inside, jnp.sqrt(jnp.where(inside, 1 - square, 1)), 0)
        return cosine, sines / jnp.sqrt(jnp.where(inside, 1, square))[..., None]

    def mismatch(k: Array) -> Array:
        cosine, sines = best_direction(k)
        return k - slant * cosine - (sines * by_gamma).sum(-1)

    cosine, sines = best_direction(increasing_root(with_slope(mismatch), slant))
    weights = base + matvec(steps.T, sines * (size / cosine)[..., None])
    chosen = law._project(weights)
    risk = _risk(chosen, tail, measure)
    return Portfolio(weights, chosen.mean(), risk**2 if measure == "variance" else risk)


def _orthonormal_weights(law: MultivariateGH, vectors: list[Array]) -> list[Array]:
    """Gram-Schmidt on Sigma^-1 times each vector, in the inner product Sigma. One that adds
    nothing to those before it gives zero."""
    whiten = structure(law.dispersion).whiten
    basis: list[Array] = []
    for vector in vectors:
        white = rest = whiten(vector)
        for unit in basis * 2:  # a second round removes what rounding left
            rest = rest - unit * (unit * rest).sum()
        square = jnp.square(rest).sum()
        new = square > (1e3 * epsilon(rest)) ** 2 * jnp.square(white).sum()
        basis.append(jnp.where(new, rest, 0) / jnp.sqrt(jnp.where(new, square, 1)))
    pull_back = jax.vjp(whiten, vectors[0])[1]
    return [pull_back(unit)[0] for unit in basis]
