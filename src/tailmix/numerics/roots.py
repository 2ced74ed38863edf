"""Elementwise root finding, differentiated implicitly."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from tailmix.numerics.backend.kernels import scalars_together
from tailmix.numerics.backend.platform import iterate
from tailmix.numerics.backend.trees import Tree
from tailmix.numerics.elementary import epsilon, frozen, largest, polynomial, smallest

_USUAL_STEPS, _MOST_STEPS = 6, 100


class _Search(NamedTuple):
    x: Array
    low: Array
    high: Array
    size: Array  # of the function before the last Newton step
    done: Array
    steps: Array

    def going(self) -> Array:
        return ~self.done.all() & (self.steps < _MOST_STEPS)


def _between(low: Array, high: Array) -> Array:
    """Bisection, on a log scale if the root may be very close to zero, where laws have poles."""
    near, far = jnp.minimum(abs(low), abs(high)), jnp.maximum(abs(low), abs(high))
    floor = jnp.maximum(far**3 / 100, smallest(far))
    geometric = jnp.sqrt(jnp.maximum(near, floor)) * jnp.sqrt(far)
    one_sided = jnp.where(
        (far > 16 * near) & (far < 1), jnp.sign(low + high) * geometric, (low + high) / 2
    )
    return jnp.where((low < 0) & (high > 0), 0, one_sided)


def increasing_root(function: Callable[[Array], tuple[Array, ...]], start: Array) -> Array:
    """The zero of an increasing function, by Newton steps inside a shrinking bracket.

    The function gives its value, its slope and perhaps its curvature, with which a step goes to
    the zero of a parabola. It should be a difference of logarithms, so that its own size measures
    the error.
    """

    def solve(_: object, start: Array) -> Array:
        def step(state: _Search) -> _Search:
            x = state.x
            value, slope, *curvature = function(x)
            if curvature:
                bend = jnp.nan_to_num(2 * value / slope * (curvature[0] / slope))
                slope *= (1 + jnp.sqrt(jnp.clip(1 - bend, 0, 100))) / 2
            low, high = jnp.where(value < 0, x, state.low), jnp.where(value > 0, x, state.high)
            newton, size = x - value / slope, jnp.abs(value)
            # Convergence is quadratic or cubic, so the next step would be below rounding.
            last = size < epsilon(x) ** (0.4 if curvature else 0.6)
            last |= (newton == x) & (slope < largest(x) ** 0.25)
            bracketed = jnp.isfinite(high - low)
            trusted = (
                (newton > low) & (newton < high) & (last | ~bracketed | (size < state.size / 2))
            )
            safe = jnp.where(bracketed, _between(low, high), x - jnp.sign(value) * (1 + jnp.abs(x)))
            new = jnp.where(trusted, newton, jnp.where(last, x, safe))
            done = state.done | last | ~((new > low) & (new < high))
            size = jnp.where(trusted, size, jnp.inf)
            x = jnp.where(state.done, x, new)
            return scalars_together(_Search(x, low, high, size, done, state.steps + 1))

        wide = jnp.full_like(start, jnp.inf)
        state = _Search(start, -wide, wide, wide, jnp.isnan(start), jnp.zeros((), int))
        return iterate(_Search.going, step, state, _USUAL_STEPS).x

    return as_root(lambda x: function(x)[0], frozen(start), solve)


def rough_normal_depth(log_q: Array) -> Array:
    """About z^2 / 2, for the normal score z of a tail q <= 1/2. It starts a search."""
    fall = -log_q - math.log(2)
    return jnp.maximum(fall * (fall / (fall + 4 / math.pi)), 1e-30)


def upper_normal_score(log_q: Array) -> Array:
    """The z with log P(Z > z) = log_q, also where q itself is too small for the type."""
    tiny = log_q < math.log(smallest(log_q)) + 1
    fall = jnp.where(tiny, -log_q, 100)
    z = jnp.sqrt(2 * fall)
    for _ in range(6):  # each round gains two digits or more
        mills = polynomial([1, -1, 3, -15, 105, -945], 1 / (z * z)) / (z * math.sqrt(2 * math.pi))
        z = jnp.sqrt(2 * (fall + jnp.log(mills)))
    return jnp.where(tiny, z, -ndtri(jnp.exp(jnp.where(tiny, -1, log_q))))


def as_root(
    function: Callable[[Array], Array], x: Array, solve: Callable = lambda _, x: x
) -> Array:
    """x, or what `solve` makes of it, with the derivatives that keep function(x) constant."""
    return lax.custom_root(function, x, solve, lambda linear, y: y / linear(jnp.ones_like(y)))


def with_slope(function: Callable[[Array], Array]) -> Callable[[Array], tuple[Array, Array]]:
    return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))


def secant_root(
    function: Callable[[Array], tuple[Array, Tree]], start: Array
) -> tuple[Array, Tree]:
    """The zero of an increasing function whose slope is unknown but about one, without derivatives.

    The function also gives other results, and those at the zero are returned with it.
    """

    def step(state: tuple[_Search, Array, Array, Tree]) -> tuple[_Search, Array, Array, Tree]:
        search, last_x, last_value, _ = state
        x = search.x
        value, results = function(x)
        slope = (value - last_value) / (x - last_x)
        guess = x - value / jnp.where(slope > 0, slope, 1)
        low, high = jnp.where(value < 0, x, search.low), jnp.where(value > 0, x, search.high)
        trusted = (guess > low) & (guess < high)
        trusted &= ~jnp.isfinite(high - low) | (jnp.abs(value) < search.size)
        new = jnp.where(trusted, guess, (low + high) / 2)
        done = search.done | ~(jnp.abs(value) > epsilon(x) ** 0.75 * (1 + jnp.abs(x)))
        done |= ~((new > low) & (new < high))
        # The value must halve in two steps, or the bracket is halved instead.
        size = jnp.where(trusted & jnp.isfinite(last_value), jnp.abs(last_value) / 2, jnp.inf)
        search = _Search(jnp.where(done, x, new), low, high, size, done, search.steps + 1)
        return search, x, value, results

    function, wide = jax.jit(functools.partial(function)), jnp.full_like(start, jnp.inf)
    search = _Search(start, -wide, wide, wide, jnp.zeros_like(start, bool), jnp.zeros((), int))
    results = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, start)[1])
    state = search, start, jnp.nan * wide, results
    _, x, _, results = iterate(lambda state: state[0].going(), step, state, _USUAL_STEPS)
    return x, results
