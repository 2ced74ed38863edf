"""Tail probabilities and quantiles of a scalar law, from one function for each."""

import jax.numpy as jnp
from jax import Array

from tailmix.distributions.base.crps import ranked_probability_score
from tailmix.distributions.base.interval import log_interval_probability
from tailmix.distributions.base.law import compiled
from tailmix.distributions.base.tails import Tails
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.blocks import over_lanes


class ScalarLaw(Tails):
    """All of these keep their relative accuracy in both tails, and are differentiable."""

    @compiled
    def _probability(self, x: Numbers, upper: Numbers, log: Numbers) -> Array:
        """The flags are values, so that one compiled program serves all four methods."""
        value = self._log_probability(x, upper > 0)
        return jnp.where(log > 0, value, jnp.exp(value))

    @compiled
    def _quantile(self, q: Numbers, upper: Numbers) -> tuple[Array, Array]:
        """Also that of the centred law, which keeps its digits beside a large location."""
        origin, centred = self._centred()
        bottom, typical = centred._support()
        inside, side = (q > 0) & (q < 1), (q <= 0.5) == (upper > 0)
        small = jnp.where(inside, jnp.where(q <= 0.5, q, 1 - q), 0.25)

        def search(law: ScalarLaw, tail: tuple[Array, Array]) -> Array:
            return law._tail_quantile(*tail)

        tail = jnp.log(small), side
        value = search(centred, tail) if centred.batch_shape else over_lanes(search, centred, tail)
        value = jnp.where(inside, value, jnp.where(side, jnp.inf, bottom))
        value = jnp.where((q >= 0) & (q <= 1) & ~jnp.isnan(typical), value, jnp.nan)
        return origin + value, value

    def cdf(self, x: Numbers) -> Array:
        """The distribution function.

        Args:
            x: Points of any shape that broadcasts with the batch.

        Returns:
            P(X <= x), in the broadcast shape.
        """
        return self._probability(x, False, False)

    def sf(self, x: Numbers) -> Array:
        """The survival function, which keeps the digits that 1 - cdf loses.

        Args:
            x: Points of any shape that broadcasts with the batch.

        Returns:
            P(X > x), in the broadcast shape.
        """
        return self._probability(x, True, False)

    def log_cdf(self, x: Numbers) -> Array:
        """The logarithm of `cdf`, also where that underflows.

        Args:
            x: Points of any shape that broadcasts with the batch.

        Returns:
            log P(X <= x), in the broadcast shape.
        """
        return self._probability(x, False, True)

    def log_sf(self, x: Numbers) -> Array:
        """The logarithm of `sf`, also where that underflows.

        Args:
            x: Points of any shape that broadcasts with the batch.

        Returns:
            log P(X > x), in the broadcast shape.
        """
        return self._probability(x, True, True)

    def icdf(self, q: Numbers) -> Array:
        """The quantile function.

        Args:
            q: Probabilities of any shape that broadcasts with the batch.

        Returns:
            The x with P(X <= x) = q, or NaN for q outside [0, 1].

        Example:
            >>> print(f"{tm.GH.student_t(0.0, 1.0, 4.0).icdf(0.975):.3f}")
            2.776
        """
        return self._quantile(q, False)[0]

    def isf(self, q: Numbers) -> Array:
        """The inverse of `sf`, for quantiles far in the upper tail.

        Args:
            q: Probabilities of any shape that broadcasts with the batch.

        Returns:
            The x with P(X > x) = q, or NaN for q outside [0, 1].
        """
        return self._quantile(q, True)[0]

    @compiled
    def log_prob_between(self, low: Numbers, high: Numbers) -> Array:
        """The log probability of an interval, also a narrow one or one far out in a tail.

        Args:
            low: The lower ends, which may be -inf.
            high: The upper ends, which may be inf.

        Returns:
            log P(low < X <= high), broadcast with the batch; NaN where low > high.
        """
        return log_interval_probability(self, low, high)

    @compiled
    def crps(self, x: Numbers) -> Array:
        """The continuous ranked probability score: the integral of (cdf(t) - [t >= x])^2.

        Args:
            x: Outcomes of any shape that broadcasts with the batch.

        Returns:
            The score in the units of x. Lower is better. It is inf unless E[sqrt|X|] is finite.
        """
        return ranked_probability_score(self, x)
