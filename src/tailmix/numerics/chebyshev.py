"""Piecewise Chebyshev interpolation, on panels of unit width. Leading axes index a batch of tables.

Callers choose a coordinate t in which their function needs about equal panels.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial.chebyshev import chebpts1, chebvander

from tailmix.numerics.backend.platform import target
from tailmix.numerics.backend.shapes import Shape, nominal_size
from tailmix.numerics.elementary import is_double
from tailmix.numerics.linalg import matmul

# Look-ups are most of the cost, so with many points each panel is cut into cells of fewer terms.
# From this many points up: so many cells, and their terms in float64 and in float32.
_CELLS = (16_384, 64, 6, 3), (1500, 16, 8, 4)


class Grid(NamedTuple):
    """The panels from t = -reach to reach."""

    reach: int
    terms: int

    def knots(self, dtype: np.dtype) -> Array:
        middles = np.arange(-self.reach, self.reach) + 0.5
        return jnp.asarray((middles[:, None] + chebpts1(self.terms) / 2).ravel(), dtype)

    def sample(self, function: Callable[[Array], Sequence[Array]], t: Array) -> Sequence[Array]:
        """The function at `knots`. On a CPU, only the panels that t spans are filled."""
        knots, terms = self.knots(t.dtype), self.terms
        if not target().is_cpu:
            return function(knots)
        function = jax.jit(function)

        def fill(panel: Array, samples: Sequence[Array]) -> Sequence[Array]:
            values = function(lax.dynamic_slice_in_dim(knots, panel * terms, terms))
            pairs = zip(samples, values, strict=True)
            return [lax.dynamic_update_slice_in_dim(*pair, panel * terms, -1) for pair in pairs]

        shapes = function.eval_shape(knots[:terms])
        blank = [jnp.zeros_like(x, shape=(*x.shape[:-1], len(knots))) for x in shapes]
        first, last = (self._cell(x, 1).astype(np.int32) + self.reach for x in (t.min(), t.max()))
        return lax.fori_loop(first, last + 1, fill, blank)

    def error_and_size(self, samples: Array) -> tuple[Array, Array]:
        """For each sample, an estimate of its panel's error, and the size of the function there."""
        coefficients = self._coefficients(samples, 1, self.terms)
        error, size = jnp.abs(coefficients[:, -2:]).sum(1), jnp.abs(coefficients).sum(1)
        error, size = (jnp.repeat(x, self.terms).reshape(samples.shape) for x in (error, size))
        return error, size

    def interpolate(self, samples: Array, t: Array) -> Array:
        """The value at t, which must not be NaN, of the function sampled at `knots`."""
        batch = samples.shape[:-1]
        cells, terms = self._cells_and_terms(batch, t)
        # Without the barrier XLA computes these entries again for every point that reads them.
        coefficients = lax.optimization_barrier(self._coefficients(samples, cells, terms))
        cell, tables = self._cell(t, cells), lax.iota(np.int32, math.prod(batch)).reshape(batch)
        row = cell.astype(np.int32) + (2 * tables + 1) * (self.reach * cells)

        def look_up(term: int) -> Array:
            column = lax.index_in_dim(coefficients, term, 1, keepdims=False)
            return column.at[row].get(mode="promise_in_bounds", wrap_negative_indices=False)

        doubled = 4 * (t * cells - cell) - 2
        later, latest = 0, look_up(terms - 1)
        for term in range(terms - 2, 0, -1):  # Clenshaw's recurrence
            later, latest = latest, doubled * latest + (look_up(term) - later)
        return doubled / 2 * latest + (look_up(0) - later)

    def _cells_and_terms(self, batch: Shape, t: Array) -> tuple[int, int]:
        for points, cells, double_terms, single_terms in _CELLS:
            if nominal_size(batch, t.shape) >= points * nominal_size(batch):
                return cells, double_terms if is_double(t) else single_terms
        return 1, self.terms

    def _cell(self, t: Array, cells: int) -> Array:
        return jnp.clip(jnp.floor(t * cells), -self.reach * cells, self.reach * cells - 1)

    def _coefficients(self, samples: Array, cells: int, terms: int) -> Array:
        """A row for each cell."""
        rows = samples.reshape(-1, self.terms)
        # Rounding in the transform then scales with a panel's variation, not with its level.
        level = rows[:, self.terms // 2, None]
        transform = _transform(self.terms, cells, terms).astype(rows.dtype)
        constant = (np.arange(cells * terms) % terms == 0).astype(rows.dtype)
        return (matmul(rows - level, jnp.asarray(transform)) + level * constant).reshape(-1, terms)


@functools.cache
def _transform(samples: int, cells: int, terms: int) -> np.ndarray:
    """From a panel's samples to the coefficients of each of its cells."""

    def fit(count: int) -> np.ndarray:
        return np.linalg.inv(chebvander(chebpts1(count), count - 1))

    points = (2 * np.arange(cells)[:, None] + 1 + chebpts1(terms)) / cells - 1
    return (fit(terms) @ chebvander(points, samples - 1) @ fit(samples)).reshape(-1, samples).T
