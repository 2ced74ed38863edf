"""Expansions of an incomplete integral about a normal one."""

import functools
import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfcx

from tailmix.numerics.backend.kernels import stored


def normal_tail_moments(
    rate: Array, start: Array, coefficients: Sequence[float], sign: Array | int = 1
) -> Array:
    """The integral from start of exp(-rate (s^2 - start^2) / 2) times a polynomial in sign s."""
    inverse, power = 1 / rate, start
    mills = stored(jnp.sqrt(math.pi / 2 * inverse) * erfcx(start * jnp.sqrt(rate / 2)))
    moments = [mills, sign * inverse]
    for n in range(1, len(coefficients) - 1):  # by parts
        moments.append((power + n * moments[-2]) * inverse)
        power *= sign * start
    return functools.reduce(
        jnp.add, [c * m for c, m in zip(coefficients, moments, strict=True) if c]
    )


def series_power(series: Sequence[float], power: float) -> list[float]:
    """The Taylor coefficients of a power of a series that starts with 1."""
    result = [1.0]
    for n in range(1, len(series)):
        terms = ((power * k - (n - k)) * series[k] * result[n - k] for k in range(1, n + 1))
        result.append(math.fsum(terms) / n)
    return result
