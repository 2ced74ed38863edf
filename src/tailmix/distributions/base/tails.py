"""What a scalar law supplies, from which its probabilities, quantiles and scores follow."""

import abc
from typing import Self

import jax.numpy as jnp
from jax import Array

from tailmix.distributions.base.law import Law


class Tails(Law):
    """A law on the line or the half line, described by its two tails."""

    @abc.abstractmethod
    def _log_tail(self, x: Array, upper: Array) -> Array:
        """log P(X > x) where `upper`, and log P(X <= x) elsewhere, for x inside the support."""

    @abc.abstractmethod
    def _tail_quantile(self, log_q: Array, upper: Array) -> Array:
        """The inverse of `_log_tail`, for 0 < q <= 1/2."""

    @abc.abstractmethod
    def _support(self) -> tuple[float, Array]:
        """The lower end of the support, and a point inside it that is NaN for an invalid law."""

    @abc.abstractmethod
    def _centred(self) -> tuple[Array, Self]:
        """The one point at which the density may not be smooth, and the law of X less that."""

    @abc.abstractmethod
    def _bulk(self) -> tuple[Array, Array]:
        """Roughly where the mass of the centred law is, and how wide."""

    @abc.abstractmethod
    def _has_absolute_moment(self, order: float) -> Array:
        """Whether E[|X|^order] is finite."""

    def _log_odds_at(self, x: Array) -> Array:
        """log(P(X <= x) / P(X > x)), which holds both tails to full accuracy."""
        sides = jnp.array([False, True]).reshape(2, *[1] * max(x.ndim, len(self.batch_shape)))
        below, above = self._log_probability(x, sides)
        return below - above

    def _log_probability(self, x: Array, upper: Array | bool) -> Array:
        bottom, typical = self._support()
        inside = (x > bottom) & (x < jnp.inf)
        value = self._log_tail(jnp.where(inside, x, typical), jnp.array(upper))
        at_end = jnp.where((x > bottom) == upper, -jnp.inf, 0)
        return jnp.where(
            jnp.isnan(x) | jnp.isnan(typical), jnp.nan, jnp.where(inside, value, at_end)
        )
