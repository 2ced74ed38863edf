"""Value at risk and expected shortfall, for laws on the whole line."""

import abc

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.base.law import compiled
from tailmix.distributions.base.scalar import ScalarLaw
from tailmix.inputs.checks import tail_share
from tailmix.inputs.numbers import Numbers


class Returns(ScalarLaw):
    """A scalar law that is read as that of a return."""

    @abc.abstractmethod
    def _partial_loss(self, x: Array, log_tail: Array) -> Array:
        """For a centred law, E[-X; X <= x] over a probability with this logarithm."""

    def value_at_risk(self, tail: Numbers = 0.05) -> Array:
        """The loss that is exceeded with probability `tail`. X is a return, so the loss is -X.

        Args:
            tail: The share of bad outcomes, at most 1/2. For 99% confidence it is 0.01.

        Returns:
            The loss, broadcast over `tail` and the batch. A positive value is a loss.
        """
        tail = tail_share.unrounded(tail, "tail")
        return _negated(self.icdf(tail), tail)

    def expected_shortfall(self, tail: Numbers = 0.05) -> Array:
        """The mean loss over the worst outcomes. X is a return, so the loss is -X.

        Args:
            tail: The share of bad outcomes, at most 1/2. For 97.5% confidence it is 0.025.

        Returns:
            The mean loss, broadcast over `tail` and the batch; inf if that tail has no mean.
        """
        tail = tail_share.unrounded(tail, "tail")
        return self._shortfall_beyond(self._quantile(tail, False)[1], tail)

    @compiled
    def _shortfall_beyond(self, quantile: Numbers, tail: Numbers) -> Array:
        """Given the centred law's quantile, whose search is then compiled once for all methods."""
        origin, centred = self._centred()
        inside = (tail > 0) & (tail <= 0.5)
        x, log_tail = jnp.where(inside, quantile, -1), jnp.log(jnp.where(inside, tail, 0.5))
        value = centred._partial_loss(x, log_tail) - origin
        return jnp.where(inside, value, jnp.where(tail == 0, jnp.inf, jnp.nan))


@jax.jit
def _negated(quantile: Array, tail: Array) -> Array:
    return jnp.where(tail <= 0.5, -quantile, jnp.nan)
