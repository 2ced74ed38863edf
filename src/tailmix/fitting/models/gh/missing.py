"""Rows with missing cells, in the whitened frame.

The missing cells of a row span a subspace of that frame. The part of the row outside it is
observed; the part inside is Y times that of gamma, plus normal noise. Finding the subspace costs
d^3, so rows are taken in small blocks and those without a NaN are passed over.
"""

import functools
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from tailmix.distributions.gh.coordinates import Blocks
from tailmix.fitting.models.gh.parameters import Parameters
from tailmix.fitting.models.gh.whitening import FullWhitening
from tailmix.numerics.backend.blocks import anywhere
from tailmix.numerics.backend.kernels import on_cpu
from tailmix.numerics.linalg import cholesky, diagonal, matmul, matvec

# The numbers in a block's d x d matrices. A CPU block costs about 20 times as much as skipping it.
_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**12, 2**24
_FEWEST_ROWS_A_BLOCK = 8


class Observed(NamedTuple):
    """Vectors are columns, one for each row."""

    white: Array
    hidden_skew: Array  # the part of the whitened gamma inside the missing subspace
    cells: Array  # how many are observed
    log_det: Array  # of the observed cells' dispersion
    weights: Array  # with zero for a row that has no cell
    noise: Array  # the weighted sum of the projections on the missing subspaces
    any_missing: Array

    def completed(self, statistics: Blocks, weighted_y: Array) -> Blocks:
        """The statistics of the observed parts, plus the expected ones of the hidden parts."""

        def add_hidden() -> Blocks:
            hidden, weights = self.hidden_skew, self.weights
            cross = matmul(self.white * weights + hidden * (weighted_y / 2), hidden.T)
            return statistics._replace(
                x=statistics.x + matmul(hidden, weighted_y),
                x_over_y=statistics.x_over_y + matmul(hidden, weights),
                xx_over_y=statistics.xx_over_y + cross + cross.T + self.noise,
            )

        return lax.cond(self.any_missing, add_hidden, lambda: statistics)


def observed_parts(
    deviations: Array, weights: Array, point: Parameters, *, one_block: bool
) -> Observed:
    """For x - mu, with NaN in the missing cells."""
    (n, d), frame = deviations.shape, cast(FullWhitening, point.whitening)
    most = max((_CPU_BLOCK if on_cpu() else _ACCELERATOR_BLOCK) // (d * d), _FEWEST_ROWS_A_BLOCK)
    size = n if one_block else min(n, most)
    matrix, skew = frame.matrix(), point.white_gamma()

    def project(noise: Array, absent: Array, white: Array, weights: Array) -> tuple:
        span = matrix * absent[:, None, :]
        root = cholesky(matmul(span.mT, span) + jnp.eye(d, dtype=span.dtype) * ~absent[:, None, :])
        basis = lax.linalg.triangular_solve(root, span, lower=True, transpose_a=True)
        projection = matmul(basis, basis.mT)
        log_det = 2 * jnp.log(diagonal(root)).sum(1)
        noise += (weights[:, None, None] * projection).sum(0)
        return noise, (white - matvec(projection, white), matvec(projection, skew), log_det)

    def skip(noise: Array, _: Array, white: Array, weights: Array) -> tuple:
        return noise, (white, jnp.zeros_like(white), jnp.zeros_like(weights))

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def block(noise: Array, rows: tuple[Array, ...]) -> tuple:
        return lax.cond(anywhere(rows[0]), project, skip, noise, *rows)

    def incomplete() -> tuple[Array, ...]:
        absent = jnp.isnan(deviations)
        white = frame.whiten(jnp.where(absent, 0, deviations))
        counted = jnp.where(absent.all(1), 0, weights)
        absent &= (counted != 0)[:, None]
        rows = tuple(_padded_blocks(x, size) for x in (absent, white.T, counted))
        noise, results = lax.scan(block, jnp.zeros_like(matrix), rows)
        white, hidden_skew, log_det = (lax.collapse(x, 0, 2)[:n].T for x in results)
        return white, hidden_skew, (~absent).sum(1).astype(white.dtype), log_det, counted, noise

    def complete() -> tuple[Array, ...]:
        white, zero = frame.whiten(deviations), jnp.zeros_like(weights)
        return white, jnp.zeros_like(white), zero + d, zero, weights, jnp.zeros_like(matrix)

    any_missing = anywhere(jnp.isnan(deviations))
    seen = Observed._make([*lax.cond(any_missing, incomplete, complete), any_missing])
    return seen._replace(log_det=seen.log_det + frame.log_det())


def _padded_blocks(rows: Array, size: int) -> Array:
    padding = [(0, -len(rows) % size)] + [(0, 0)] * (rows.ndim - 1)
    return jnp.pad(rows, padding).reshape(-1, size, *rows.shape[1:])
