"""The generalized hyperbolic law of a scalar."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.checks import finite, positive
from tailmix.distributions.law import Shape
from tailmix.distributions.mixing import Mixing
from tailmix.distributions.mixture import NormalMixture
from tailmix.numerics.inputs import Numbers


class GH(NormalMixture):
    """X = mu + gamma Y + sqrt(dispersion Y) Z, with Y from `mixing` and Z standard normal."""

    _event_rank: ClassVar[int] = 0

    def __init__(self, mu: Numbers, gamma: Numbers, dispersion: Numbers, mixing: Mixing) -> None:
        self.mu, self.gamma = finite(mu, "mu"), finite(gamma, "gamma")
        self.dispersion, self.mixing = positive(dispersion, "dispersion"), mixing

    def covariance(self) -> Array:
        """The variance."""
        return self.variance()

    def _whiten(self, vectors: Array) -> Array:
        return (vectors / jnp.sqrt(self._diagonal()))[..., None]

    def _colour(self, key: Array, shape: Shape) -> Array:
        return jnp.sqrt(self._diagonal()) * jax.random.normal(key, shape, self.mu.dtype)

    def _log_det(self) -> Array:
        return jnp.log(self._diagonal())

    def _diagonal(self) -> Array:
        return jnp.where(self.dispersion > 0, self.dispersion, jnp.nan)

    def _scaled_dispersion(self, factor: Array) -> Array:
        return factor * self.dispersion
