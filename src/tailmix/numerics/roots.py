"""Elementwise root finding, differentiated implicitly."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from tailmix.numerics.elementary import epsilon, frozen

_MOST_STEPS = 100


def increasing_root(function: Callable[[Array], Array], start: Array) -> Array:
    """The zero of an increasing function, by Newton steps inside a shrinking bracket.

    The function should be a difference of logarithms, so that its own size measures the error.
    """

    def solve(function: Callable[[Array], Array], start: Array) -> Array:
        def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
            x, low, high, done, count = state
            value, slope = jax.jvp(function, (x,), (jnp.ones_like(x),))
            low, high = jnp.where(value < 0, x, low), jnp.where(value > 0, x, high)
            newton = x - value / slope
            # Convergence is quadratic, so the step after this one would be below rounding.
            last = (jnp.abs(value) < epsilon(x) ** 0.6) | (newton == x)
            outwards = x - jnp.sign(value) * (1 + jnp.abs(x))
            safe = jnp.where(jnp.isfinite(high - low), (low + high) / 2, outwards)
            new = jnp.where((newton >= low) & (newton <= high), newton, jnp.where(last, x, safe))
            return jnp.where(done, x, new), low, high, done | last | ~(abs(new - x) > 0), count + 1

        wide = jnp.full_like(start, jnp.inf)
        state = start, -wide, wide, jnp.isnan(start), jnp.zeros((), int)
        return lax.while_loop(lambda s: ~s[3].all() & (s[4] < _MOST_STEPS), step, state)[0]

    def divide(linear: Callable[[Array], Array], y: Array) -> Array:
        return y / linear(jnp.ones_like(y))

    return lax.custom_root(function, frozen(start), solve, divide)
