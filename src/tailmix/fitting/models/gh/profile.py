"""A first look at the data: a location and scatter that an outlier of any size cannot spoil."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.fitting.data.reading import name_column
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine.model import Data
from tailmix.fitting.models.gh.family import Family
from tailmix.fitting.models.gh.whitening import FactorWhitening, FullWhitening, Whitening
from tailmix.inputs.frames import Labels
from tailmix.numerics.elementary import epsilon, largest, smallest
from tailmix.numerics.linalg import cholesky, diagonal, invert_lower, matmul

_LOCATING_PASSES = 6
_SUBSPACE_PASSES = 4
_FAULTS = (
    "has no values",
    "is constant, or too nearly so for {dtype} (subtract its level first)",
    "has a variance that is too small or too large for {dtype}; rescale it",
    "is collinear with earlier columns",
)


class Profile(NamedTuple):
    centre: Array
    scale: Array  # of each column
    whitening: Whitening
    weight: Array  # of the rows that hold any value
    rows: Array  # how many of them have any weight
    missing_cells: Array
    typical_weight: Array  # the weighted mean of the weights
    fingerprint: Array  # statistics that other data would not share, and below them their rounding
    faults: Array  # for each of `_FAULTS`, which columns have it
    valid: Array

    @property
    def row_weight(self) -> Array:
        """What to count as one row. It is below one only where the weights have been normalised."""
        return jnp.minimum(self.weight / self.rows, 1)


class _Counts(NamedTuple):
    weight: Array
    squared_weight: Array
    rows: Array
    missing_cells: Array
    bad_rows: Array
    trust: Array


def _locate(rows: Rows, centre: Array, scale: Array) -> tuple[Array, ...]:
    """Sums for one step of each column's location and scale, under the weights of a t law."""
    x, weights = rows.x, rows.weights
    cells = jnp.where(jnp.isnan(x.T), 0, weights)
    deviation = jnp.where(cells > 0, x.T - centre[:, None], 0)
    size = jnp.abs(deviation)
    trust = cells / (4 + jnp.square(jnp.where(size > 0, size / scale[:, None], 0)))
    root = jnp.sqrt(jnp.sqrt(jnp.minimum(size, 1e4 * scale[:, None])))
    return tuple(jnp.stack([cells, cells * size, cells * root, trust, trust * deviation]).sum(2))


def _scatter(rows: Rows, centre: Array, scale: Array, basis: Array | None) -> tuple:
    """Sums for the scatter of standardised rows, or for its diagonal and its action on a basis."""
    x, weights = rows.x, rows.weights
    absent = jnp.isnan(x.T)
    standard = jnp.where(absent | (weights == 0), 0, (x - centre).T / scale[:, None])
    missing_cells = absent.sum(0) * (weights > 0)
    weights = jnp.where(absent.all(0), 0, weights)
    trust = weights / (0.8 + 0.2 * jnp.square(standard).mean(0))
    # A row of ones gives the sums that centre the scatter.
    standard = jnp.concatenate([standard, jnp.ones_like(weights)[None]])
    right = standard.T if basis is None else matmul(standard[:-1].T, basis)
    counts = _Counts(
        weight=weights,
        squared_weight=weights * weights,
        rows=weights > 0,
        missing_cells=missing_cells,
        bad_rows=~(weights >= 0) | jnp.isinf(x).any(1),
        trust=trust,
    )
    counts = _Counts(*jnp.stack([count.astype(x.dtype) for count in counts]).sum(1))
    return matmul(standard * trust, right), matmul(jnp.square(standard[:-1]), trust), counts


def profile_of(data: Data, zero: Array, factors: int | None, shrunk: bool) -> Profile:
    """`zero` is a row of zeros. `factors` is None for a full dispersion."""

    def relocate(state: tuple) -> tuple:
        centre, scale, *_, count = state
        cells, size, root, trust, pull = data.total(_locate, centre, scale)
        # A mean of fourth roots stays finite under any tail, and positive under any share of ties.
        scale = jnp.where(count == 0, scale, 1.5 * jnp.square(jnp.square(root / cells)))
        return centre + pull / trust, scale, cells, size / cells, count + 1

    state = zero, zero + largest(zero) / 1e5, zero, zero, 0
    centre, scale, cells, size, _ = data.loop(lambda s: s[-1] < _LOCATING_PASSES, relocate, state)
    constant = size <= 16 * epsilon(zero) * jnp.abs(centre)  # or all but, after rounding
    # The dispersion is about the square of the scale, and needs room to move.
    eps, extreme = epsilon(zero), 1 / math.sqrt(smallest(zero) / epsilon(zero) ** 0.5)
    out_of_range = ~((scale > 1 / extreme) & (scale < extreme))
    scale = jnp.where(constant | out_of_range, 1, scale)
    if factors is None:
        whitening, collinear, counts = _full(data, centre, scale, shrunk)
    else:
        whitening, collinear, counts = _factor(data, centre, scale, factors)

    faults = jnp.stack([cells == 0, constant, out_of_range, collinear])
    statistics = jnp.concatenate([centre, scale, (counts.trust / counts.weight)[None]])
    size = jnp.abs(centre) + scale
    rounding = 64 * eps * jnp.concatenate([size, size, (size / scale).max(keepdims=True)])
    return Profile(
        centre=centre,
        scale=scale,
        whitening=whitening,
        weight=counts.weight,
        rows=counts.rows,
        missing_cells=counts.missing_cells,
        typical_weight=counts.squared_weight / counts.weight,
        fingerprint=jnp.stack([statistics, rounding]),
        faults=faults,
        valid=(counts.bad_rows == 0) & jnp.isfinite(counts.weight) & ~faults.any(),
    )


def check_profile(
    profile: Profile, family: Family, columns: Labels | None, argument: str = "x"
) -> None:
    """Raise if the data cannot determine a law of this family."""
    rows, weight, faults = map(np.asarray, (profile.rows, profile.weight, profile.faults))
    if max(rows, weight) < family.fewest_rows:
        covariates = f" on {family.covariates} covariates" if family.covariates else ""
        raise ValueError(
            f"{argument} has {rows:.0f} usable rows, but a {family.name!r} fit of {family.d} "
            f"columns{covariates} needs {family.fewest_rows}. Rows are observations; "
            "with few of them, use factors or shrinkage."
        )
    if faults.any():
        fault, column = np.argwhere(faults)[0].tolist()
        reason = _FAULTS[fault].format(dtype=weight.dtype)
        raise ValueError(f"{name_column(columns, column, argument)} {reason}")


def _full(
    data: Data, centre: Array, scale: Array, shrunk: bool
) -> tuple[Whitening, Array, _Counts]:
    moments, _, counts = data.total(_scatter, centre, scale, None)
    centred = moments - jnp.outer(moments[-1], moments[-1] / moments[-1, -1])
    scatter = centred[:-1, :-1] / counts.weight
    if shrunk:
        scatter = (scatter + jnp.diag(diagonal(scatter))) / 2
    inverse, collinear = inverse_factor(scatter, diagonal(scatter))
    return FullWhitening.from_matrix(inverse / scale), collinear, counts


def inverse_factor(scatter: Array, size: Array) -> tuple[Array, Array]:
    """The inverse Cholesky factor, and which columns depend on earlier ones to within the rounding
    of sums of this size. A ridge of that rounding keeps the factor defined."""
    ridge = 8 * epsilon(scatter) * size
    inverse = invert_lower(cholesky(scatter + jnp.diag(ridge)))
    return inverse, ~(matmul(jnp.square(inverse), ridge) < 0.2)


def _factor(data: Data, centre: Array, scale: Array, k: int) -> tuple[Whitening, Array, _Counts]:
    """Principal components of the correlations, by subspace iteration."""
    zero = jnp.zeros((len(centre), k), centre.dtype)
    _, squares, counts = data.total(_scatter, centre, scale, zero)
    scale *= jnp.sqrt(squares / counts.weight)

    def iterate(state: tuple[Array, int]) -> tuple[Array, int]:
        image = data.total(_scatter, centre, scale, jnp.linalg.qr(state[0])[0])[0]
        return image[:-1] / counts.weight, state[1] + 1

    loadings = zero + np.random.default_rng(0).normal(size=zero.shape).astype(zero.dtype)
    if k:
        image, _ = data.loop(lambda s: s[1] < _SUBSPACE_PASSES, iterate, (loadings, 0))
        vectors, variances, _ = jnp.linalg.svd(image, full_matrices=False)
        loadings = vectors * jnp.sqrt(variances)
    noise = jnp.maximum(1 - jnp.square(loadings).sum(1), 0.05)
    whitening = FactorWhitening(jnp.log(scale) + jnp.log(noise) / 2, loadings * scale[:, None])
    return whitening, jnp.zeros_like(centre, bool), counts
