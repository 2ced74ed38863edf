"""The count, mean and sum of squares of scalar observations."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.inputs.checks import broadcast_shape, non_negative, require
from tailmix.inputs.frames import check_row_order, column_labels
from tailmix.inputs.names import Names, matched
from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.elementary import common_float, epsilon, frozen


class SampleMoments(NamedTuple):
    count: Array  # pyright: ignore[reportIncompatibleMethodOverride]
    mean: Array
    sum_of_squares: Array  # about the mean


def zero_if_unweighted(x: Numbers, weights: Array) -> Numbers:
    """x with zero for a NaN or an infinity of weight zero. Host data stays on the host."""
    if is_traced(x, weights):
        return jnp.where((weights == 0) & ~jnp.isfinite(x), 0, x)
    unused = (np.asarray(weights) == 0) & ~np.isfinite(np.asarray(x))
    return np.where(unused, 0, np.asarray(x)) if unused.any() else x


def read_groups(x: Numbers, weights: Numbers) -> tuple[Any, Any]:
    """x and its weights, with observations along the last axis. A frame has them down its rows."""
    check_row_order(x, weights)
    columns, x = column_labels(x), as_numbers(x, "x")
    if weights is not None:
        by_group = columns is not None and (np.ndim(weights) == 2 or column_labels(weights))
        if by_group and column_labels(weights):
            weights = matched(Names(columns), weights, "weights")
        weights = non_negative(weights, "weights")
        weights = weights.T if by_group else weights
    if columns is None:
        return x, weights
    x = x.T if x.ndim > 1 else x[:, None]
    if not is_traced(x, weights):
        broadcast_shape(x=x.shape, weights=() if weights is None else weights.shape)
        gaps = np.isnan(x) & (weights is None or np.asarray(weights) > 0)
        if gaps.any():
            raise ValueError(
                f"column {columns[gaps.any(-1).argmax()]!r} of x has missing values. Drop them, or "
                "pass weights=x.notna() for groups of unequal size."
            )
    return x, weights


def sample_moments(x: Numbers, weights: Numbers = None) -> SampleMoments:
    """Observations lie as `read_groups` takes them. A scalar is one observation."""
    x, weights = read_groups(x, weights)
    if weights is not None:
        broadcast_shape(x=np.shape(x), weights=weights.shape)
        x = zero_if_unweighted(x, weights)
    if isinstance(x, np.ndarray) and x.ndim and x.size and x.dtype != jnp.result_type(x):
        # JAX is about to round x to float32, which must not cost it its spread.
        level = _first_counted(x, weights).astype(np.float32)
        with np.errstate(invalid="ignore"):
            count, mean, squares = _two_passes(x - level, weights)
        summary = SampleMoments(count, mean + level[..., 0], squares)
    else:
        summary = _two_passes(x, weights)
    # A bad value spoils the sums, so good data needs no pass of its own to be checked.
    if not is_traced(summary) and not np.isfinite(np.asarray(summary.sum_of_squares)).all():
        require(~np.isnan(np.asarray(x)), "x must not hold NaN; drop missing observations first")
        require(~np.isinf(np.asarray(x)), "x must not hold infinite values")
        raise ValueError(f"the squares of x overflow {summary.mean.dtype}; rescale it")
    return summary


def _first_counted(x: np.ndarray, weights: Array | None) -> np.ndarray:
    """The first observation of each group that has any weight, along a last axis."""
    if weights is None or is_traced(weights):
        return x[..., :1]
    x, counted = np.broadcast_arrays(x, np.asarray(weights) > 0)
    return np.take_along_axis(x, counted.argmax(-1, keepdims=True), -1)


@jit_on_any_mesh
def _two_passes(x: Numbers, weights: Array | None) -> SampleMoments:
    x, weights = common_float((jnp.atleast_1d(x), weights))
    if weights is not None:
        x, weights = jnp.broadcast_arrays(x, jnp.where(weights < 0, jnp.nan, weights))

    def weighted(values: Array) -> Array:
        return values if weights is None else weights * values

    count = jnp.full(x.shape[:-1], x.shape[-1], x.dtype) if weights is None else weights.sum(-1)
    divisor = jnp.where(count == 0, 1, count)
    rough = frozen(weighted(x).sum(-1) / divisor)
    deviation = x - rough[..., None]
    # The second pass also measures the rounding of the first.
    error = weighted(deviation).sum(-1) / divisor
    squares = (weighted(deviation) * deviation).sum(-1)
    corrected = squares - count * error * error
    no_spread = corrected <= 64 * epsilon(x) * squares
    return SampleMoments(
        count, rough + error, corrected - frozen(jnp.where(no_spread, corrected, 0))
    )
