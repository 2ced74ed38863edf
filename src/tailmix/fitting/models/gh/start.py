"""A survey of the data and a starting point, neither of which an outlier of any size can spoil."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.fitting.data.rows import Source
from tailmix.fitting.models.gh.whitening import FactorWhitening, FullWhitening, Whitening
from tailmix.numerics.elementary import epsilon, largest
from tailmix.numerics.linalg import cholesky, diagonal, invert_lower, matmul

_LOCATING_PASSES = 6
_SUBSPACE_PASSES = 4


class Survey(NamedTuple):
    centre: Array
    whitening: Whitening
    weight: Array  # of the rows that hold any value
    rows: Array  # how many of them have any weight
    missing_cells: Array
    empty: Array  # this and the next two say it of each column
    constant: Array
    collinear: Array
    valid: Array


def _locate(x: Array, weights: Array, centre: Array, scale: Array) -> tuple[Array, ...]:
    cells = jnp.where(jnp.isnan(x.T), 0, weights)
    deviation = jnp.where(cells > 0, x.T - centre[:, None], 0)
    size = jnp.abs(deviation)
    trust = cells / (4 + jnp.square(jnp.where(size > 0, size / scale[:, None], 0)))
    root = jnp.sqrt(jnp.sqrt(jnp.minimum(size, 1e4 * scale[:, None])))
    return tuple(jnp.stack([cells, cells * size, cells * root, trust, trust * deviation]).sum(2))


def _scatter(x: Array, weights: Array, centre: Array, scale: Array, basis: Array | None) -> tuple:
    """Sums for the scatter of standardised rows, or for its diagonal and its action on a basis."""
    absent = jnp.isnan(x.T)
    standard = jnp.where(absent | (weights == 0), 0, (x - centre).T / scale[:, None])
    missing_cells = absent.sum(0) * (weights > 0)
    weights = jnp.where(absent.all(0), 0, weights)
    trust = weights / (0.8 + 0.2 * jnp.square(standard).mean(0))
    # A row of ones gives the sums that centre the scatter.
    standard = jnp.concatenate([standard, jnp.ones_like(weights)[None]])
    right = standard.T if basis is None else matmul(standard[:-1].T, basis)
    counts = (
        weights,
        weights > 0,
        missing_cells,
        ~(weights >= 0) | jnp.isinf(x).any(1),
    )
    counts = jnp.stack([count.astype(x.dtype) for count in counts]).sum(1)
    return matmul(standard * trust, right), matmul(jnp.square(standard[:-1]), trust), counts


def survey(source: Source, zero: Array, factors: int | None, shrunk: bool) -> Survey:
    """`zero` is a row of zeros. `factors` is None for a full dispersion."""

    def relocate(state: tuple) -> tuple:
        centre, scale, *_, count = state
        cells, size, root, trust, pull = source.total(_locate, centre, scale)
        # A mean of fourth roots stays finite under any tail, and positive under any share of ties.
        scale = jnp.where(count == 0, scale, 1.5 * jnp.square(jnp.square(root / cells)))
        return centre + pull / trust, scale, cells, size / cells, count + 1

    state = zero, zero + largest(zero) / 1e5, zero, zero, 0
    centre, scale, cells, size, _ = source.loop(lambda s: s[-1] < _LOCATING_PASSES, relocate, state)
    constant = size <= 16 * epsilon(zero) * jnp.abs(centre)  # or all but, after rounding
    scale = jnp.where(constant, 1, scale)
    if factors is None:
        whitening, collinear, counts = _full(source, centre, scale, shrunk)
    else:
        whitening, collinear, counts = _factor(source, centre, scale, factors)
    weight, rows, missing_cells, bad_rows = counts
    valid = (bad_rows == 0) & jnp.isfinite(weight) & (cells > 0).all() & ~constant.any()
    flags = cells == 0, constant, collinear, valid & ~collinear.any()
    return Survey(centre, whitening, weight, rows, missing_cells, *flags)


def _full(
    source: Source, centre: Array, scale: Array, shrunk: bool
) -> tuple[Whitening, Array, Array]:
    moments, _, counts = source.total(_scatter, centre, scale, None)
    scatter = (moments - jnp.outer(moments[-1], moments[-1] / moments[-1, -1]))[:-1, :-1] / counts[
        0
    ]
    if shrunk:
        scatter = (scatter + jnp.diag(diagonal(scatter))) / 2
    # The ridge keeps the factor defined, so that its pivots show which column depends on others.
    ridge = 8 * epsilon(scale) * diagonal(scatter)
    inverse = invert_lower(cholesky(scatter + jnp.diag(ridge)))
    collinear = ~(matmul(jnp.square(inverse), ridge) < 0.2)
    return FullWhitening.from_matrix(inverse / scale), collinear, counts


def _factor(source: Source, centre: Array, scale: Array, k: int) -> tuple[Whitening, Array, Array]:
    """Principal components of the correlations, by subspace iteration."""
    zero = jnp.zeros((len(centre), k), centre.dtype)
    _, squares, counts = source.total(_scatter, centre, scale, zero)
    scale *= jnp.sqrt(squares / counts[0])

    def iterate(state: tuple[Array, int]) -> tuple[Array, int]:
        image = source.total(_scatter, centre, scale, jnp.linalg.qr(state[0])[0])[0]
        return image[:-1] / counts[0], state[1] + 1

    loadings = zero + np.random.default_rng(0).normal(size=zero.shape).astype(zero.dtype)
    if k:
        image, _ = source.loop(lambda s: s[1] < _SUBSPACE_PASSES, iterate, (loadings, 0))
        vectors, variances, _ = jnp.linalg.svd(image, full_matrices=False)
        loadings = vectors * jnp.sqrt(variances)
    noise = jnp.maximum(1 - jnp.square(loadings).sum(1), 0.05)
    whitening = FactorWhitening(jnp.log(scale) + jnp.log(noise) / 2, loadings * scale[:, None])
    return whitening, jnp.zeros_like(centre, bool), counts
