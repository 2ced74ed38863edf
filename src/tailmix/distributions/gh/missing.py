"""Rows with missing cells, in the whitened frame.

The missing cells of a row span a subspace of that frame. The part of the row outside it is
observed; the part inside is Y times that of gamma, plus normal noise. Finding the subspace costs
d^3, so rows are taken in small blocks and those without a NaN are passed over.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from tailmix.distributions.gh.coordinates import Blocks
from tailmix.distributions.gh.density import Prior, log_student_density, marginalise
from tailmix.distributions.gh.dispersion import structure
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.distributions.mixing.base import PointMass
from tailmix.numerics.backend.blocks import anywhere
from tailmix.numerics.backend.platform import by_platform
from tailmix.numerics.backend.short_axes import squared_norm
from tailmix.numerics.gig.integral import peak
from tailmix.numerics.linalg import cholesky, diagonal, invert_lower, matmul, matvec

# The numbers in a block's d x d matrices. A CPU block costs about 20 times as much as skipping it.
_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**12, 2**24
_FEWEST_ROWS_A_BLOCK = 8


class Observed(NamedTuple):
    """Vectors are columns, one for each row."""

    white: Array
    hidden_skew: Array  # the part of the whitened gamma inside the missing subspace
    cells: Array  # how many are observed
    log_det: Array  # of the observed cells' dispersion, less that of the whole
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
    deviations: Array, weights: Array, matrix: Array, skew: Array, shards: int = 1
) -> Observed:
    """For x - mu with NaN in the missing cells, the matrix that whitens it, and a whitened gamma.

    Each block takes rows from all of `shards` equal runs, so that none moves between devices.
    """
    n, d = deviations.shape

    def whiten(rows: Array) -> Array:
        return matmul(matrix, rows.T)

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

    def in_blocks_of(numbers: int, rows: tuple[Array, ...]) -> tuple:
        length = n // shards
        size = min(length, max(numbers // (d * d), _FEWEST_ROWS_A_BLOCK))

        def split(array: Array) -> Array:
            rest = array.shape[1:]
            padding = [(0, 0), (0, -length % size)] + [(0, 0)] * len(rest)
            runs = jnp.pad(array.reshape(shards, length, *rest), padding)
            return lax.collapse(runs.reshape(shards, -1, size, *rest).swapaxes(0, 1), 1, 3)

        def join(blocks: Array) -> Array:
            runs = blocks.reshape(-1, shards, size, *blocks.shape[2:]).swapaxes(0, 1)
            return lax.collapse(lax.collapse(runs, 1, 3)[:, :length], 0, 2).T

        noise, results = lax.scan(block, jnp.zeros_like(matrix), tuple(map(split, rows)))
        return noise, *map(join, results)

    def incomplete() -> tuple[Array, ...]:
        absent = jnp.isnan(deviations)
        white = whiten(jnp.where(absent, 0, deviations))
        counted = jnp.where(absent.all(1), 0, weights)
        absent &= (counted != 0)[:, None]
        rows = absent, white.T, counted
        noise, white, hidden_skew, log_det = by_platform(
            cpu=lambda: in_blocks_of(_CPU_BLOCK, rows),
            accelerator=lambda: in_blocks_of(_ACCELERATOR_BLOCK, rows),
        )
        return white, hidden_skew, (~absent).sum(1).astype(white.dtype), log_det, counted, noise

    def complete() -> tuple[Array, ...]:
        white, zero = whiten(deviations), jnp.zeros_like(weights)
        return white, jnp.zeros_like(white), zero + d, zero, weights, jnp.zeros_like(matrix)

    any_missing = anywhere(jnp.isnan(deviations))
    return Observed._make([*lax.cond(any_missing, incomplete, complete), any_missing])


def log_density_of_observed(law: NormalMixture, x: Array) -> Array:
    """The marginal density of the cells that each row of x has, under one multivariate law."""
    dispersion, mixing = structure(law.dispersion), law.mixing
    matrix = invert_lower(dispersion.factor())
    skew = matvec(matrix, law.gamma)
    seen = observed_parts(x - law.mu, jnp.ones_like(x[:, 0]), matrix, skew)
    white, skew, d, c = seen.white, skew[:, None] - seen.hidden_skew, seen.cells, mixing._peak()
    if law._is_student:
        value = log_student_density(mixing._gig(), white, d, axis=0)
    elif isinstance(mixing, PointMass):
        value = -(squared_norm(white - c * skew, 0) / c + d * jnp.log(2 * math.pi * c)) / 2
    else:
        c = peak(*mixing._gig())
        prior = Prior(*mixing._gig(), c, law._gig_mixing()._log_width(), jnp.log(c))
        value = marginalise(prior, white, skew, d, axis=0, degree=0).log_density
    return jnp.where(seen.weights > 0, value - (seen.log_det + dispersion.log_det()) / 2, 0)
