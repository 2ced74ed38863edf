"""The count, mean and sum of squares of scalar observations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.checks import broadcast_shape, non_negative, require
from tailmix.numerics.elementary import common_float, epsilon, frozen
from tailmix.numerics.inputs import Numbers, as_numbers, is_traced


class Summary(NamedTuple):
    count: Array  # pyright: ignore[reportIncompatibleMethodOverride]
    mean: Array
    sum_of_squares: Array  # about the mean


def summarise(x: Numbers, weights: Numbers = None) -> Summary:
    """Observations lie along the last axis. A scalar is one observation."""
    x = as_numbers(x, "x")
    if weights is not None:
        weights = non_negative(weights, "weights")
        broadcast_shape(x=np.shape(x), weights=weights.shape)
    if isinstance(x, np.ndarray) and x.ndim and x.size and x.dtype != jnp.result_type(x):
        # JAX is about to round x to float32, which must not cost it its spread.
        level = x[..., :1].astype(np.float32)
        with np.errstate(invalid="ignore"):
            count, mean, squares = _two_passes(x - level, weights)
        summary = Summary(count, mean + level[..., 0], squares)
    else:
        summary = _two_passes(x, weights)
    # A bad value spoils the sums, so good data needs no pass of its own to be checked.
    if not is_traced(summary) and not np.isfinite(np.asarray(summary.sum_of_squares)).all():
        require(~np.isnan(np.asarray(x)), "x must not hold NaN; drop missing observations first")
        require(~np.isinf(np.asarray(x)), "x must not hold infinite values")
        raise ValueError(f"the squares of x overflow {summary.mean.dtype}; rescale it")
    return summary


@jax.jit
def _two_passes(x: Array, weights: Array | None) -> Summary:
    x, weights = common_float((jnp.atleast_1d(x), weights))
    if weights is not None:
        x, weights = jnp.broadcast_arrays(x, jnp.where(weights < 0, jnp.nan, weights))

    def total(values: Array) -> Array:
        return (values if weights is None else weights * values).sum(-1)

    count = jnp.full(x.shape[:-1], x.shape[-1], x.dtype) if weights is None else weights.sum(-1)
    divisor = jnp.where(count == 0, 1, count)
    rough = frozen(total(x) / divisor)
    deviation = x - rough[..., None]
    # The second pass also measures the rounding of the first.
    error, squares = total(deviation) / divisor, total(deviation * deviation)
    corrected = squares - count * error * error
    no_spread = corrected <= 64 * epsilon(x) * squares
    return Summary(count, rough + error, corrected - frozen(jnp.where(no_spread, corrected, 0)))
