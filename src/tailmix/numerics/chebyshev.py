"""Piecewise Chebyshev interpolation. Leading axes index a batch of tables."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tailmix.numerics.blocks import on_cpu
from tailmix.numerics.linalg import matmul


def _angles(terms: int) -> np.ndarray:
    return np.pi * (np.arange(terms) + 0.5) / terms


def knots(edges: Array, terms: int) -> Array:
    """Where to sample a function on the panels between `edges`: shape (..., panels * terms)."""
    left, right = edges[..., :-1, None], edges[..., 1:, None]
    unit = jnp.asarray(np.cos(_angles(terms)), edges.dtype)
    return ((left + right) / 2 + (right - left) / 2 * unit).reshape(*edges.shape[:-1], -1)


def sample(
    function: Callable[[Array], Sequence[Array]],
    edges: Array,
    terms: int,
    first: Array,
    last: Array,
) -> Sequence[Array]:
    """The function at `knots`. On a CPU, only the panels first to last are filled."""
    points = knots(edges, terms)
    if not on_cpu():
        return function(points)
    function = jax.jit(function)

    def fill(panel: Array, samples: Sequence[Array]) -> Sequence[Array]:
        values = function(lax.dynamic_slice_in_dim(points, panel * terms, terms, axis=-1))
        pairs = zip(samples, values, strict=True)
        return [lax.dynamic_update_slice_in_dim(*pair, panel * terms, axis=-1) for pair in pairs]

    blank = [
        jnp.zeros_like(x, shape=points.shape) for x in function.eval_shape(points[..., :terms])
    ]
    return lax.fori_loop(first, last + 1, fill, blank)


def _coefficients(samples: Array, terms: int) -> tuple[Array, Array]:
    """A column of coefficients for each panel, and the level from which they are measured."""
    transform = 2 / terms * np.cos(np.outer(np.arange(terms), _angles(terms)))
    transform[0] /= 2
    rows = samples.reshape(-1, terms)
    # Rounding in the transform then scales with a panel's variation, not with its level.
    level = rows[:, terms // 2]
    return matmul(jnp.asarray(transform, samples.dtype), (rows - level[:, None]).T), level


def error_and_size(samples: Array, terms: int) -> tuple[Array, Array]:
    """For each panel, an estimate of the error of interpolation, and the size of the function."""
    coefficients, level = _coefficients(samples, terms)
    shape = (*samples.shape[:-1], -1)
    return jnp.abs(coefficients[-2:]).sum(0).reshape(shape), jnp.abs(level).reshape(shape)


def interpolate(samples: Array, edges: Array, panel: Array, x: Array) -> Array:
    """The value at x, which lies in `panel`, of the function sampled at `knots`."""
    batch, panels = samples.shape[:-1], edges.shape[-1] - 1
    terms = samples.shape[-1] // panels
    coefficients, level = _coefficients(samples, terms)
    edges = jnp.broadcast_to(edges, (*batch, panels + 1))
    left, right = edges[..., :-1].ravel(), edges[..., 1:].ravel()
    # Without the barrier XLA computes these entries again for every point that reads them.
    coefficients, middle, scale = lax.optimization_barrier(
        ([coefficients[0] + level, *coefficients[1:]], (left + right) / 2, 4 / (right - left))
    )
    row = panel + panels * lax.iota(np.int32, math.prod(batch)).reshape(batch)

    def look_up(column: Array) -> Array:
        return column.at[row].get(mode="promise_in_bounds", wrap_negative_indices=False)

    doubled = (x - look_up(middle)) * look_up(scale)
    later, latest = jnp.zeros_like(x), look_up(coefficients[-1])
    for term in range(terms - 2, 0, -1):  # Clenshaw's recurrence
        later, latest = latest, doubled * latest + (look_up(coefficients[term]) - later)
    return doubled / 2 * latest + (look_up(coefficients[0]) - later)
