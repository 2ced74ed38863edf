"""What a normal mixture needs from the law of its mixing variable Y."""

import abc
from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array

from tailmix.distributions.base.law import compiled
from tailmix.distributions.base.record import parameter
from tailmix.distributions.base.scalar import ScalarLaw
from tailmix.inputs.checks import positive
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.shapes import Shape
from tailmix.numerics.elementary import frozen
from tailmix.numerics.gig.integral import INTERIOR, converges


class Mixing(ScalarLaw):
    """A law on y > 0 with density proportional to y^(p-1) exp(-(a y + b / y) / 2)."""

    # What the type fixes: the value of p, or NaN if each law fixes its own; and an edge.
    _order: ClassVar[float | None] = None
    _edge: ClassVar[int] = INTERIOR

    @abc.abstractmethod
    def _gig(self) -> tuple[Array, Array, Array]:
        """(p, a, b)."""

    @abc.abstractmethod
    def _scaled(self, factor: Array) -> Self:
        """The law of factor * Y."""

    @abc.abstractmethod
    def _average_of(self, n: Array) -> "Mixing":
        """The law of the mean of n independent copies of Y."""

    @abc.abstractmethod
    def _cumulants(self, degree: int) -> list[Array]:
        """The first cumulants of Y. Those that do not exist are finite, but have no meaning."""

    @abc.abstractmethod
    def _peak(self) -> Array:
        """The exponential of the mode of log Y, which unlike E[Y] is always finite."""

    @abc.abstractmethod
    def log_mgf(self, t: Numbers) -> Array:
        """The cumulant generating function.

        Args:
            t: Points of any shape that broadcasts with the batch.

        Returns:
            log E[exp(t Y)], or inf.
        """

    @abc.abstractmethod
    def _transform(self, w: Array) -> Array:
        """E[exp(w Y)] for complex w with Re w <= 0."""

    def mgf(self, t: Numbers) -> Array:
        """The moment generating function.

        Args:
            t: Points of any shape that broadcasts with the batch.

        Returns:
            E[exp(t Y)], or inf.
        """
        return jnp.exp(self.log_mgf(t))

    @compiled
    def characteristic_function(self, t: Numbers) -> Array:
        """The Fourier transform of the density.

        Args:
            t: Points of any shape that broadcasts with the batch.

        Returns:
            The complex E[exp(i t Y)].
        """
        return self._transform(1j * t)

    def _support(self) -> tuple[float, Array]:
        return 0.0, frozen(self._peak())

    def _centred(self) -> tuple[Array, Self]:
        return jnp.zeros_like(self._peak()), self

    def _has_absolute_moment(self, order: float) -> Array:
        return self._has_moment(order)

    def _has_moment(self, order: Array | float) -> Array:
        p, a, b = self._gig()
        diverges = (a == 0) & (p + order >= 0) | (b == 0) & (p + order <= 0)
        return ~(diverges & converges(p, a, b))  # so that an invalid law gives NaN, not inf

    @compiled
    def mean(self) -> Array:
        """E[Y], or inf."""
        return jnp.where(self._has_moment(1), self._cumulants(1)[0], jnp.inf)

    @compiled
    def variance(self) -> Array:
        """Var Y, or inf."""
        return jnp.where(self._has_moment(2), self._cumulants(2)[1], jnp.inf)

    @compiled
    def std(self) -> Array:
        """The standard deviation of Y, or inf."""
        return jnp.sqrt(self.variance())

    @compiled
    def skewness(self) -> Array:
        """inf if only the third moment diverges, and NaN if the variance does."""
        return self._standardised_cumulant(3)

    @compiled
    def excess_kurtosis(self) -> Array:
        """inf if the fourth moment diverges, and NaN if the variance does."""
        return self._standardised_cumulant(4)

    def _standardised_cumulant(self, order: int) -> Array:
        cumulants = self._scaled(1 / self._peak())._cumulants(4)
        ratio = cumulants[order - 1] / cumulants[1] ** (order / 2)
        diverging = jnp.where(self._has_moment(2), jnp.inf, jnp.nan)
        return jnp.where(self._has_moment(order), ratio, diverging)


class PointMass(Mixing):
    """Y = value: the limit a, b -> inf, in which a GH law is normal.

    Args:
        value: The constant, above zero.
    """

    value: Array = parameter(positive)

    def __init__(self, value: Numbers = 1.0) -> None:
        self._store(value=value)

    @property
    def p(self) -> Array:
        """Zero."""
        return jnp.zeros_like(self.value)

    @property
    def a(self) -> Array:
        """Infinite, as is b."""
        return jnp.full_like(self.value, jnp.inf)

    b = a

    def _gig(self) -> tuple[Array, Array, Array]:
        return self.p, self.a, self.b

    @compiled
    def log_prob(self, x: Numbers) -> Array:
        """The log of the probability mass.

        Args:
            x: Points of any shape that broadcasts with the batch.

        Returns:
            Zero at the value, and -inf elsewhere.
        """
        return jnp.log((x == self.value).astype(x.dtype))

    def _draw(self, key: Array, shape: Shape) -> Array:
        return jnp.broadcast_to(self._peak(), shape)

    def _scaled(self, factor: Array) -> Self:
        return self._unchecked(self.value * factor)

    def _average_of(self, n: Array) -> Self:
        return self

    def _cumulants(self, degree: int) -> list[Array]:
        return [self._peak()] + [0 * self._peak()] * (degree - 1)

    def _peak(self) -> Array:
        return jnp.where(self.value > 0, self.value, jnp.nan)

    def _bulk(self) -> tuple[Array, Array]:
        return self._peak(), 0 * self._peak()

    def mode(self) -> Array:
        """The value."""
        return self._peak()

    def entropy(self) -> Array:
        """Zero, as `log_prob` is the log of a mass."""
        return 0 * self._peak()

    @compiled
    def crps(self, x: Numbers) -> Array:
        return jnp.abs(x - self._peak())

    @compiled
    def log_prob_between(self, low: Numbers, high: Numbers) -> Array:
        inside = (low < self.value) & (self.value <= high)
        return jnp.where(low <= high, jnp.log(inside.astype(low.dtype)), jnp.nan)

    @compiled
    def moment(self, order: Numbers) -> Array:
        """A raw moment.

        Args:
            order: Any real numbers, broadcast with the batch.

        Returns:
            value^order.
        """
        return self._peak() ** order

    @compiled
    def log_mgf(self, t: Numbers) -> Array:
        return t * self._peak()

    def _transform(self, w: Array) -> Array:
        return jnp.exp(w * self._peak())

    def _log_tail(self, x: Array, upper: Array) -> Array:
        return jnp.log(((x < self.value) == upper).astype(x.dtype))

    def _tail_quantile(self, log_q: Array, upper: Array) -> Array:
        return self.value + 0 * log_q
