"""The portfolio of least risk when there are no bounds or costs.

The best weights leave those of least sigma only along two directions, which change w'mu and
w'gamma. Given the slope of rho the best step has a closed form, and one scalar equation makes that
slope consistent.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.gh.dispersion import structure
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.numerics.backend.derivative_form import differentiated_as
from tailmix.numerics.elementary import epsilon, frozen
from tailmix.numerics.linalg import matvec
from tailmix.numerics.roots import as_root, secant_root
from tailmix.risk.measures import Risk, Tangent


class _Plane(eqx.Module):
    """The weights at an angle from those of least sigma, in the directions that can help."""

    risk: Risk
    base_skew: Array  # w'gamma / sigma with no step
    by_mu: Array  # what each direction adds to w'mu for a unit of sigma
    by_gamma: Array

    def best_angle(self, tangent: Tangent) -> tuple[Array, Array]:
        """Its cosine and sines, if rho is replaced by the tangent."""
        k, value, slope = tangent
        sines = (self.by_mu - slope[..., None] * self.by_gamma) / (value - k * slope)[..., None]
        square = jnp.square(sines).sum(-1)
        inside = square < 1
        cosine = jnp.where(inside, jnp.sqrt(jnp.where(inside, 1 - square, 1)), 0)
        return cosine, sines / jnp.sqrt(jnp.where(inside, 1, square))[..., None]

    def mismatch(self, k: Array) -> tuple[Array, Tangent]:
        """Zero where the best angle for the tangent at k has that same k."""
        cosine, sines = self.best_angle(tangent := self.risk.tangent(k))
        return k - self.base_skew * cosine - (sines * self.by_gamma).sum(-1), tangent


def _consistent_tangent(plane: _Plane) -> Tangent:
    def search(plane: _Plane) -> Tangent:
        return secant_root(plane.mismatch, plane.base_skew)[1]

    def implicitly(plane: _Plane) -> Tangent:
        k = as_root(lambda k: plane.mismatch(k)[0], search(frozen(plane)).k)
        return plane.risk.tangent(k)

    return differentiated_as(search, implicitly)(plane)


def least_risk_unbounded(risk: Risk, mean: Array, target: Array | None) -> tuple[Array, Array]:
    """The weights and their risk, for each target."""
    law = risk.law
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
        risk=risk,
        base_skew=(base * law.gamma).sum(-1) / sigma,
        by_mu=matvec(directions, risk.mu),
        by_gamma=matvec(directions, law.gamma),
    )
    tangent = _consistent_tangent(plane)
    cosine, sines = plane.best_angle(tangent)
    sigma /= cosine
    weights = base + matvec(directions.T, sines * sigma[..., None])
    location, skew = (weights * risk.mu).sum(-1), (weights * law.gamma).sum(-1)
    return weights, sigma * tangent.value + tangent.slope * (skew - sigma * tangent.k) - location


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
