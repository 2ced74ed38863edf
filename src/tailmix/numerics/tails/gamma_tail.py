"""The incomplete gamma function, by series of fixed length."""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from tailmix.numerics.backend.autodiff import by_forward_mode
from tailmix.numerics.backend.kernels import stored
from tailmix.numerics.bessel.stirling import gamma_width_about, log_factorial_near_zero
from tailmix.numerics.elementary import (
    exp_excess,
    finite_exp,
    frozen,
    is_double,
    log_odds,
    polynomial,
    tangent_only,
)
from tailmix.numerics.tails.series import normal_tail_moments, series_power

_UNROLLED = 4  # terms a pass. With many more, XLA splits a derivative into kernels that overlap


@functools.cache
def _gamma_jacobian(terms: int) -> list[float]:
    """du / ds as a series in the s of `_temme`, by Lagrange's inversion theorem."""
    square_ratio = [2 / math.factorial(n + 2) for n in range(terms)]
    return [series_power(square_ratio, -(n + 1) / 2)[n] for n in range(terms)]


def _inside_out(
    step: Callable[[Array, Array], Array], terms: int, wanted: Array, x: Array
) -> Array:
    """step(1, step(2, ... step(terms, 0))), or zero if no element is wanted."""

    def several(block: Array, rest: Array) -> Array:
        for n in range(_UNROLLED):
            rest = step((terms - _UNROLLED * block).astype(x.dtype) - n, rest)
        return rest

    blocks = jnp.where(wanted.any(), terms // _UNROLLED, 0)
    return lax.fori_loop(0, blocks, several, jnp.zeros_like(x))


def _temme(shape: Array, u: Array, upper: Array) -> Array:
    """Temme's expansion in s, where s^2 / 2 = e^u - 1 - u."""
    sign = jnp.where(upper, 1, -1)
    near = sign * u * jnp.sqrt(polynomial([2 / math.factorial(n + 2) for n in range(6)], u))
    s = stored(jnp.where(jnp.abs(u) < 1e-2, near, jnp.sqrt(2 * exp_excess(u)[0])))
    return normal_tail_moments(shape, s, _gamma_jacobian(26 if is_double(u) else 10), sign)


@by_forward_mode
def gamma_log_odds(shape: Array, u: Array) -> Array:
    """log(P(X <= x) / P(X > x)) at x = c e^u, for a gamma law of unit rate.

    Its peak c = shape is a constant to autodiff, or a derivative would cancel in the upper tail.
    """
    series_terms, depth, small_terms = (44, 52, 24) if is_double(u) else (24, 12, 12)
    c, drift = frozen(shape), -tangent_only(jnp.log(shape))
    drop, x = stored((exp_excess(u)[0], c * finite_exp(u)))
    nearly_normal, small = (shape > 12) & (drop < 0.5), shape < 0.2
    upper = jnp.where(nearly_normal, u > 0, x > shape + 1.5)

    # A power series, Legendre's continued fraction and `_temme` each give a tail over the density
    # of log X.
    series = _inside_out(lambda n, rest: x / (shape + n) * (1 + rest), series_terms, ~upper, x)
    fraction = _inside_out(
        lambda n, rest: n * (shape - n) / (x - shape + (2 * n + 1) + rest), depth, upper, x
    )
    normal = lax.cond(nearly_normal.any(), lambda: _temme(shape, u + drift, upper), lambda: x)
    ratio = jnp.where(upper, 1 / (x - shape + 1 + fraction), (1 + series) / shape)
    log_density = (shape - c) * u - c * drop - gamma_width_about(shape)
    log_q = jnp.log(jnp.where(nearly_normal, normal, ratio)) + log_density

    # For a small shape the lower tail is near one. Its complement needs terms that are each small.
    rest = _inside_out(lambda n, rest: -x / n * (1 / (shape + n) + rest), small_terms, small, x)
    lower = shape * (u + jnp.log(c)) - log_factorial_near_zero(shape) + jnp.log1p(shape * rest)
    return log_odds(stored(jnp.where(small & ~upper, lower, log_q)), upper)
