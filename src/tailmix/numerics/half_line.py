"""Gauss-Legendre quadrature of a GIG kernel, times a mild factor, where the kernel falls."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.numerics.elementary import frozen, is_double
from tailmix.numerics.kernels import stored, sum_over
from tailmix.numerics.peak import decay_reach, growth_reach, negligible_drop

_legendre = functools.cache(np.polynomial.legendre.leggauss)


def reach(right: Array, left: Array, slope: Array) -> Array:
    """The x past which exp(-right (e^x - 1 - x) - left (e^-x - 1 + x) - slope x) is negligible."""
    right, left, slope = frozen((right, left, jnp.maximum(slope, 0)))
    # A derivative weights the integrand by e^(x/2) or more, so the window allows for slower decay.
    tilt = jnp.where(slope + left > 0.5, jnp.minimum(0.98 * (slope + left), 2), 0)
    depth = negligible_drop(slope) + 5
    curved = jnp.minimum(growth_reach(right, depth), decay_reach(slope + left - tilt, depth))
    return jnp.minimum(curved, depth / jnp.maximum(slope - tilt, 0))


def integrate(function: Callable[[Array], Array], width: Array, density: int = 1) -> Array:
    """The integral from 0 to `width`, which is a constant to autodiff.

    A wide window has features only near its ends, so its middle is stretched.
    """
    width = frozen(width)
    span = jnp.minimum(width, jnp.maximum(10, 2 * jnp.log(width) + 4))
    at_end = jnp.tanh(span / 4)
    stretch = jnp.where(width > span, (width - span) / (2 * at_end), 0)

    def term(node: tuple[Array, Array]) -> Array:
        position, weight = node
        bend = stored(jnp.tanh(span * position / 4), at_least=64)
        x = span * (1 + position) / 2 + stretch * (bend + at_end)
        return weight * (1 + stretch / 2 * (1 - bend * bend)) * function(x)

    rule = _legendre(density * (96 if is_double(width) else 40))
    return sum_over(term, tuple(x.astype(width.dtype) for x in rule)) * span / 2
