"""Portfolios of least risk, when the assets' returns have a `MultivariateGH` law.

The risk of weights w is -w'mu + sigma rho(w'gamma / sigma), with sigma^2 = w'Sigma w and rho the
risk of the scalar law with mu = 0 and unit dispersion. So the best weights leave those of least
sigma only along two directions, which change w'mu and w'gamma. Given the slope of rho the best
step has a closed form, and one scalar equation makes that slope consistent.
"""

import functools
from typing import Literal, NamedTuple, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.law import law_of
from tailmix.distributions.gh.dispersion import structure
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.distributions.gh.univariate import GH
from tailmix.distributions.mixing.base import Mixing
from tailmix.inputs.checks import Constraint, finite, if_confidence_level, require
from tailmix.inputs.frames import Labels
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.derivative_form import differentiated_as
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import has_values, is_traced
from tailmix.numerics.elementary import common_float, epsilon, frozen
from tailmix.numerics.linalg import matvec
from tailmix.numerics.roots import as_root, secant_root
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
    """The fully invested portfolio of least risk. Weights may be negative.

    Args:
        law: The law of the assets' returns, or a fit.
        measure: "expected_shortfall", "value_at_risk" or "variance".
        tail: The share of bad outcomes, for the first two measures.
        target_return: The mean that the portfolio must have, if any.

    Returns:
        A `Portfolio`. If leverage lowers the risk without bound it is an error, or NaN if traced.

    Example:
        >>> law = tm.MultivariateGH.normal([0.0, 0.0], tm.Diagonal([1.0, 3.0]))
        >>> print(tm.minimum_risk_portfolio(law, "variance").weights.round(2))
        [0.75 0.25]
    """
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
    """The portfolio of least risk for each of several expected returns.

    Args:
        law: The law of the assets' returns, or a fit.
        returns: Shape (m,).
        measure: "expected_shortfall", "value_at_risk" or "variance".
        tail: The share of bad outcomes, for the first two measures.

    Returns:
        A `Portfolio` with weights of shape (m, d).
    """
    return _checked(law, measure, tail, finite(returns, "returns").ravel())


def _checked(
    law: MultivariateGH, measure: Measure, tail: Numbers, target: Array | None
) -> Portfolio:
    law = law_of(law)
    if not isinstance(law, MultivariateGH) or law.batch_shape:
        raise ValueError(f"law must be one MultivariateGH, got {law!r}")
    if measure not in get_args(Measure):
        raise ValueError(f"measure must be one of {get_args(Measure)}, got {measure!r}")
    best, has_moments = _solve(law._unnamed(), _tail.unrounded(tail, "tail"), target, measure)
    require(has_moments, f"the law lacks the moments for {measure}")
    require(
        is_traced(best) or np.isfinite(np.asarray(best.risk)),
        "no portfolio has least risk: either leverage lowers the risk without bound, or all assets "
        "have the same mean and the target return is another",
    )
    best.columns = law.columns
    return best


class _Tangent(NamedTuple):
    """To rho, at the point k."""

    k: Array
    value: Array
    slope: Array


class _Plane(eqx.Module):
    """The weights at an angle from those of least sigma, in the directions that can help."""

    mixing: Mixing
    tail: Array
    base_skew: Array  # w'gamma / sigma with no step
    by_mu: Array  # what each direction adds to w'mu for a unit of sigma
    by_gamma: Array
    measure: Measure = eqx.field(static=True)

    def tangent(self, k: Array) -> _Tangent:
        """The slope is a mean of Y, so it needs no derivative of a quantile."""
        zero = jnp.zeros_like(self.tail)
        loss = GH._unchecked(zero, -k, zero + 1, self.mixing)
        if self.measure == "variance":
            value, mean_y = loss.std(), -k * self.mixing.variance() / loss.std()
        elif self.measure == "value_at_risk":
            mean_y = loss.posterior(value := loss.isf(self.tail)).mean()
        else:
            value, mean_y = loss._upper_means(loss.isf(self.tail), jnp.log(self.tail))
        # Without any skew the slope does not matter, and may not exist.
        skewed = (self.base_skew != 0) | (self.by_gamma != 0).any()
        return _Tangent(k, value, jnp.where(skewed | jnp.isfinite(mean_y), -mean_y, 0))

    def best_angle(self, tangent: _Tangent) -> tuple[Array, Array]:
        """Its cosine and sines, if rho is replaced by the tangent."""
        k, value, slope = tangent
        sines = (self.by_mu - slope[..., None] * self.by_gamma) / (value - k * slope)[..., None]
        square = jnp.square(sines).sum(-1)
        inside = square < 1
        cosine = jnp.where(inside, jnp.sqrt(jnp.where(inside, 1 - square, 1)), 0)
        return cosine, sines / jnp.sqrt(jnp.where(inside, 1, square))[..., None]

    def mismatch(self, k: Array) -> tuple[Array, _Tangent]:
        """Zero where the best angle for the tangent at k has that same k."""
        cosine, sines = self.best_angle(tangent := self.tangent(k))
        return k - self.base_skew * cosine - (sines * self.by_gamma).sum(-1), tangent


def _consistent_tangent(plane: _Plane) -> _Tangent:
    def search(plane: _Plane) -> _Tangent:
        return secant_root(plane.mismatch, plane.base_skew)[1]

    def implicitly(plane: _Plane) -> _Tangent:
        return plane.tangent(as_root(lambda k: plane.mismatch(k)[0], search(frozen(plane)).k))

    return differentiated_as(search, implicitly)(plane)


@functools.partial(jit_on_any_mesh, static=1)
def _solve(
    law: MultivariateGH, tail: Array, target: Array | None, measure: Measure
) -> tuple[Portfolio, Array]:
    """Also whether the law has the moments that the problem needs."""
    law, tail, target = common_float((law, tail, target))
    order = {"variance": 2, "expected_shortfall": 1}.get(measure, int(target is not None))
    has_moments = law._has_moment(order * law._tail_power()).all()
    law = law._rescaled(1 / law.mixing._peak())
    mean = law.mean()
    first = law.mu if target is None else mean
    budget, *directions = _orthonormal_weights(law, [jnp.ones_like(mean), first, law.gamma])
    directions, sigma = jnp.stack(directions), 1 / budget.sum()
    base = budget * sigma
    if target is not None:  # which uses up the first direction
        gap, slope = target - (base * mean).sum(), (directions[0] * mean).sum()
        met = (jnp.abs(gap) <= 16 * epsilon(gap) * jnp.abs(base * mean).sum()) & (slope == 0)
        shift = jnp.where(met, 0, gap) / jnp.where(met, 1, slope)
        base, sigma = base + shift[..., None] * directions[0], jnp.hypot(sigma, shift)
        directions = directions[1:]

    plane = _Plane(
        mixing=law.mixing,
        tail=jnp.where(_tail.holds(tail), tail, jnp.nan),
        base_skew=(base * law.gamma).sum(-1) / sigma,
        by_mu=matvec(directions, law.mu) * (measure != "variance"),
        by_gamma=matvec(directions, law.gamma),
        measure=measure,
    )
    tangent = _consistent_tangent(plane)
    cosine, sines = plane.best_angle(tangent)
    sigma /= cosine
    weights = base + matvec(directions.T, sines * sigma[..., None])
    location, skew = (weights * law.mu).sum(-1), (weights * law.gamma).sum(-1)
    risk = sigma * tangent.value + tangent.slope * (skew - sigma * tangent.k)
    risk = risk**2 if measure == "variance" else risk - location
    return Portfolio(weights, (weights * mean).sum(-1), risk), has_moments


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
