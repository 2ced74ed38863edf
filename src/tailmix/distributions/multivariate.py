"""The generalized hyperbolic law of a vector."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from tailmix.distributions.checks import finite, positive_definite
from tailmix.distributions.dispersion import Dispersion, structure
from tailmix.distributions.law import Shape, compiled
from tailmix.distributions.mixing import Mixing
from tailmix.distributions.mixture import NormalMixture
from tailmix.numerics.inputs import Numbers
from tailmix.numerics.linalg import outer


class MultivariateGH(NormalMixture):
    """X = mu + gamma Y + sqrt(Y) L Z, with L L' = dispersion. Events lie along the last axis.

    `dispersion` is a matrix, a `Diagonal` or a `LowRank`.
    """

    _event_rank: ClassVar[int] = 1

    def __init__(self, mu: Numbers, gamma: Numbers, dispersion: Numbers, mixing: Mixing) -> None:
        self.mu, self.gamma = finite(mu, "mu"), finite(gamma, "gamma")
        if not isinstance(dispersion, Dispersion):
            dispersion = positive_definite(dispersion, "dispersion")
        self.dispersion, self.mixing = dispersion, mixing
        d = self.dispersion.shape[-1]
        for name, shape in (("mu", self.mu.shape), ("gamma", self.gamma.shape)):
            if shape[-1:] != (d,):
                raise ValueError(f"{name} must have shape (..., {d}), as dispersion does: {shape}")

    @compiled
    def covariance(self) -> Array:
        """Equation 8. An entry that diverges is infinite, or NaN if it has no sign."""
        mean, variance, *_ = (self._per_event(x, 2) for x in self.mixing._cumulants(4))
        skew, power = outer(self.gamma, self.gamma), self._tail_power()
        exists = self._has_moment(power[..., None] + power[..., None, :], 2)
        off_diagonal = jnp.where(skew == 0, jnp.nan, jnp.copysign(jnp.inf, skew))
        diverging = jnp.where(jnp.eye(self.dimension, dtype=bool), jnp.inf, off_diagonal)
        blank = 0 * (self.mu[..., None] + self._per_event(self._log_det(), 2))
        covariance = mean * structure(self.dispersion).dense() + variance * skew
        return jnp.where(exists, covariance, diverging) + blank

    def _whiten(self, vectors: Array) -> Array:
        return structure(self.dispersion).whiten(vectors)

    def _colour(self, key: Array, shape: Shape) -> Array:
        return structure(self.dispersion).draw(key, shape)

    def _log_det(self) -> Array:
        return structure(self.dispersion).log_det()

    def _diagonal(self) -> Array:
        return structure(self.dispersion).diagonal()

    def _scaled_dispersion(self, factor: Array) -> Array | Dispersion:
        return structure(self.dispersion).scaled(factor)

    def _along(self, t: Array) -> tuple[Array, Array, Array]:
        spread = structure(self.dispersion).times(t)
        return (t * self.mu).sum(-1), (t * self.gamma).sum(-1), (t * spread).sum(-1)
