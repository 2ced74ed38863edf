"""The exponential-family interface, and what follows from it.

A density is h(x) exp(<theta, t(x)> - psi(theta)), with h constant on the support. Differences of
psi cancel badly for concentrated laws, so they are written as differences of log densities at one
typical point, which is the same thing and which each law computes with care.
"""

import abc
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.base.law import Law, compiled, over_batch
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.elementary import frozen, largest
from tailmix.numerics.roots import with_slope

Coordinates = Any
"""A vector along the last axis or, for a joint law, `Blocks`."""


class ExponentialFamily(Law):
    """Coordinates are pytrees. The inner product sums over all their elements."""

    @abc.abstractmethod
    def natural(self) -> Coordinates:
        """theta."""

    @abc.abstractmethod
    def expectation(self) -> Coordinates:
        """eta = E[t(X)], the gradient of the log-partition."""

    @abc.abstractmethod
    def log_partition(self) -> Array:
        """psi(theta)."""

    @classmethod
    @abc.abstractmethod
    def sufficient_statistics(cls, x: Numbers) -> Coordinates:
        """The statistics t(x).

        Args:
            x: Events of any batch shape.

        Returns:
            One set of coordinates for each event.
        """

    @classmethod
    @abc.abstractmethod
    def from_natural(cls, theta: Coordinates) -> Self:
        """The inverse of `natural`.

        Args:
            theta: Coordinates as `natural` gives them.

        Returns:
            The law. It is an error if theta is outside the domain.
        """

    @classmethod
    @abc.abstractmethod
    def from_expectation(cls, eta: Coordinates) -> Self:
        """The inverse of `expectation`.

        Args:
            eta: Coordinates as `expectation` gives them.

        Returns:
            The law most likely to give these averages.
        """

    @abc.abstractmethod
    def log_base_measure(self, x: Numbers) -> Array:
        """log h(x).

        Args:
            x: Events of any batch shape.

        Returns:
            A constant inside the support, and -inf outside it.
        """

    @abc.abstractmethod
    def _typical(self) -> Any:
        """A point near the mode."""

    @abc.abstractmethod
    def _standardised(self, reference: Any) -> "ExponentialFamily":
        """This law in the widest type of its family, after the change of variables that centres
        `reference`."""

    @abc.abstractmethod
    def _minimal(self) -> tuple[Array, Callable[[Array], "ExponentialFamily"]]:
        """For one law: its independent natural coordinates, and the law as a function of them."""

    def minimal_natural(self) -> Array:
        """The natural coordinates as one vector, without those that are fixed or repeated."""
        return over_batch(lambda law: law._minimal()[0], self)

    def with_minimal_natural(self, theta: Array) -> "ExponentialFamily":
        """The inverse of `minimal_natural`.

        Args:
            theta: One vector of coordinates.

        Returns:
            A law of this type and dimension.
        """
        return self._minimal()[1](theta)

    @compiled
    def fisher_information(self) -> Array:
        """The covariance of the statistics, in the coordinates of `minimal_natural`."""

        def hessian(law: ExponentialFamily) -> Array:
            theta, rebuild = law._minimal()
            matrix = jax.jacfwd(jax.jacfwd(lambda theta: rebuild(theta).log_partition()))(theta)
            diverges = jnp.abs(matrix) > largest(matrix) ** 0.45
            return jnp.where(diverges, jnp.copysign(jnp.inf, frozen(matrix)), matrix)

        return over_batch(hessian, self)

    @compiled
    def entropy(self) -> Array:
        """-E[log f(X)]."""
        return over_batch(lambda law: -_slope(law._log_power_integral), self)

    @compiled
    def varentropy(self) -> Array:
        """Var[log f(X)]."""
        return over_batch(lambda law: _slope(lambda s: _slope(law._log_power_integral, s)), self)

    @compiled
    def renyi_entropy(self, order: Numbers) -> Array:
        """Renyi's entropy, which at order 1 is `entropy`.

        Args:
            order: Above zero. It broadcasts with the batch.

        Returns:
            log(integral of f^order) / (1 - order).
        """

        def one(law: ExponentialFamily, order: Array) -> Array:
            value = law._log_power_integral(order)
            # Only the power of a valid law can leave the domain, and then the integral diverges.
            value = jnp.where(jnp.isnan(value), jnp.inf, value)
            # Near order 1, the mean slope by Gauss's rule on two nodes avoids 0 / 0.
            near = jnp.abs(order - 1) < 0.3 * jnp.finfo(order.dtype).eps ** 0.2
            nodes = 1 + jnp.where(near, order - 1, 0) * (
                0.5 + jnp.array([-1, 1], order.dtype) / 12**0.5
            )
            slope = jax.vmap(lambda s: _slope(law._log_power_integral, s))(nodes).mean()
            value = jnp.where(near, -slope, value / jnp.where(near, 1, 1 - order))
            return jnp.where((order > 0) & ~jnp.isnan(slope), value, jnp.nan)

        return over_batch(one, self, numbers=(order,))

    @abc.abstractmethod
    def _log_power_integral(self, power: Array | float) -> Array:
        """The log of the integral of f^power, for one law."""


def _slope(function: Callable[[Array], Array], at: Array | float = 1.0) -> Array:
    return with_slope(function)(jnp.asarray(at))[1]
