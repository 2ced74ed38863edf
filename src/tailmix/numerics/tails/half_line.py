"""Gauss-Legendre quadrature of a GIG kernel, times a mild factor, where the kernel falls."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.numerics.backend.kernels import stored, sum_over
from tailmix.numerics.bessel.integrand import decay_reach, growth_reach, negligible_drop
from tailmix.numerics.elementary import frozen, is_double

SLOW_DECAY = 0.05


class Window(NamedTuple):
    width: Array  # a constant to autodiff
    rest: Array  # the integral beyond that, over the integrand there

    @staticmethod
    def of(right: Array, left: Array, slope: Array, limit: Array | float = np.inf) -> "Window":
        """For exp(-right (e^x - 1 - x) - left (e^-x - 1 + x) - slope x), from 0 to `limit`."""
        rate = slope + left
        # A slow exponential is cut where nothing else is left of the integrand.
        slow = (right == 0) & (rate.real < SLOW_DECAY) & (limit == np.inf)
        width = jnp.minimum(_reach(*frozen((right.real, left.real, slope.real))), limit)
        width = jnp.where(slow, 2 * negligible_drop(width), width)
        return Window(width, jnp.where(slow, 1 / jnp.where(slow, rate, 1), 0))

    def integrate(self, function: Callable[[Array], Array], density: int = 1) -> Array:
        """A wide window has features only near its ends, so its middle is stretched."""
        width = self.width
        span = jnp.minimum(width, jnp.maximum(10, 2 * jnp.log(width) + 4))
        at_end = jnp.tanh(span / 4)
        stretch = jnp.where(width > span, (width - span) / (2 * at_end), 0)

        def term(node: tuple[Array, Array]) -> Array:
            position, weight = node
            bend = stored(jnp.tanh(span * position / 4), at_least=64)
            x = span * (1 + position) / 2 + stretch * (bend + at_end)
            length = weight * span / 2 * (1 + stretch / 2 * (1 - bend * bend))
            return jnp.where(position == 1, self.rest, length) * function(x)

        rule = _legendre_and_end(density * (96 if is_double(width) else 40))
        return sum_over(term, tuple(x.astype(width.dtype) for x in rule))


@functools.cache
def _legendre_and_end(count: int) -> tuple[np.ndarray, np.ndarray]:
    positions, weights = np.polynomial.legendre.leggauss(count)
    return np.append(positions, 1), np.append(weights, 0)


def _reach(right: Array, left: Array, slope: Array) -> Array:
    """The x past which the kernel is negligible."""
    slope = jnp.maximum(slope, 0)
    # A derivative weights the integrand by e^(x/2) or more, so the window allows for slower decay.
    tilt = jnp.where(slope + left > 0.5, jnp.minimum(0.98 * (slope + left), 2), 0)
    depth = negligible_drop(slope) + 5
    curved = jnp.minimum(growth_reach(right, depth), decay_reach(slope + left - tilt, depth))
    return jnp.minimum(curved, depth / jnp.maximum(slope - tilt, 0))
