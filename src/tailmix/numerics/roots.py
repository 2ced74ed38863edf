"""Elementwise root finding, differentiated implicitly."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from tailmix.numerics.elementary import epsilon, frozen, largest, smallest

_MOST_STEPS = 100


class _Search(NamedTuple):
    x: Array
    low: Array
    high: Array
    size: Array  # of the function before the last Newton step
    done: Array
    steps: Array


def _between(low: Array, high: Array) -> Array:
    """Bisection, on a log scale if the root may be very close to zero, where laws have poles."""
    near, far = jnp.minimum(abs(low), abs(high)), jnp.maximum(abs(low), abs(high))
    geometric = jnp.sqrt(jnp.maximum(jnp.maximum(near, far**3 / 100), smallest(far))) * jnp.sqrt(
        far
    )
    one_sided = jnp.where(
        (far > 16 * near) & (far < 1), jnp.sign(low + high) * geometric, (low + high) / 2
    )
    return jnp.where((low < 0) & (high > 0), 0, one_sided)


def increasing_root(function: Callable[[Array], tuple[Array, Array]], start: Array) -> Array:
    """The zero of an increasing function, by Newton steps inside a shrinking bracket.

    The function gives its value and its slope. It should be a difference of logarithms, so that
    its own size measures the error.
    """

    def solve(_: object, start: Array) -> Array:
        def step(state: _Search) -> _Search:
            x = state.x
            value, slope = function(x)
            low, high = jnp.where(value < 0, x, state.low), jnp.where(value > 0, x, state.high)
            newton, size = x - value / slope, jnp.abs(value)
            # Convergence is quadratic, so the step after this one would be below rounding.
            last = (size < epsilon(x) ** 0.6) | (newton == x) & (slope < largest(x) ** 0.25)
            bracketed = jnp.isfinite(high - low)
            trusted = (
                (newton > low) & (newton < high) & (last | ~bracketed | (size < state.size / 2))
            )
            safe = jnp.where(bracketed, _between(low, high), x - jnp.sign(value) * (1 + jnp.abs(x)))
            new = jnp.where(trusted, newton, jnp.where(last, x, safe))
            done = state.done | last | ~((new > low) & (new < high))
            size = jnp.where(trusted, size, jnp.inf)
            return _Search(jnp.where(state.done, x, new), low, high, size, done, state.steps + 1)

        wide = jnp.full_like(start, jnp.inf)
        state = _Search(start, -wide, wide, wide, jnp.isnan(start), jnp.zeros((), int))
        return lax.while_loop(lambda s: ~s.done.all() & (s.steps < _MOST_STEPS), step, state).x

    return as_root(lambda x: function(x)[0], frozen(start), solve)


def as_root(
    function: Callable[[Array], Array], x: Array, solve: Callable = lambda _, x: x
) -> Array:
    """x, or what `solve` makes of it, with the derivatives that keep function(x) constant."""
    return lax.custom_root(function, x, solve, lambda linear, y: y / linear(jnp.ones_like(y)))


def with_slope(function: Callable[[Array], Array]) -> Callable[[Array], tuple[Array, Array]]:
    return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))
