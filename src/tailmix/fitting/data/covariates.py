"""Reading the covariates of a regression, in units that make their sums well conditioned."""

from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.fitting.data.reading import Scaling, Table, data_labels, name_column, on_host, read
from tailmix.inputs.frames import Labels, check_same_rows, column_labels
from tailmix.inputs.names import UNNAMED, Names, columns_in_order
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.tracing import is_traced

_ROWS_FOR_SCALING = 255


class Like(NamedTuple):
    """What earlier covariates have settled. The rest comes from these."""

    names: Names = UNNAMED
    origin: Any = None
    unit: Any = None

    @staticmethod
    def for_intercept(fixed: Numbers) -> "Like":
        """Centring the covariates would move an intercept that is fixed."""
        return Like(origin=None if fixed is None else 0.0)


def read_with_covariates(
    x: Numbers, weights: Numbers, covariates: Numbers, like: Like, **options: Any
) -> Table:
    """`read`, with covariates unless they are None."""
    if covariates is None:
        return read(x, weights, **options)
    check_same_rows(x, covariates, "covariates")
    z, labels = covariate_matrix(covariates, like.names)
    if like.origin is not None and np.shape(like.origin) not in ((), z.shape[1:]):
        raise ValueError(f"covariates must have {len(like.origin)} columns, got {z.shape[1]}")
    if on_host(z) and not is_traced(like.origin):
        z, scaling = _standardised(np, np.asarray(z), like.origin, like.unit)
    else:
        z, scaling = _standardised_on_device(z, like.origin, like.unit)
    table = read(x, weights, covariates=z, **options)
    return table._replace(scaling=scaling, covariate_names=labels)


def covariate_matrix(covariates: Numbers, names: Names) -> tuple[Any, Labels | None]:
    """Shape (n, k), in the order of the names if both have any; and the columns' labels."""
    z, labels = columns_in_order(names, covariates, "covariates")
    labels = labels if column_labels(covariates) else data_labels(covariates)
    if np.ndim(z) not in (1, 2) or 0 in np.shape(z):
        raise ValueError(f"covariates must have shape (n,) or (n, k), got {np.shape(z)}")
    z = z[:, None] if z.ndim == 1 else z
    check_finite(z, labels)
    return z, labels


@jax.ensure_compile_time_eval()
def check_finite(z: Numbers, labels: Labels | None) -> None:
    if not is_traced(z) and not (np.isfinite(z.min()) and np.isfinite(z.max())):
        row, column = divmod(int((~(abs(z) < np.inf)).argmax()), z.shape[-1])
        raise ValueError(
            f"{name_column(labels, column, 'covariates')} is missing or infinite at row {row}. "
            "Fill it in, or drop the row."
        )


def _standardised(xp: ModuleType, z: Any, origin: Any, unit: Any) -> tuple[Any, Scaling]:
    """Host data is centred before it is rounded, so a large level costs float32 no digits."""
    z = z.astype(xp.promote_types(z.dtype, np.float32))
    some = z[:: -(-len(z) // _ROWS_FOR_SCALING)]
    some = some if xp is np else jax.lax.stop_gradient(some)
    origin = xp.sort(some, axis=0)[len(some) // 2] if origin is None else origin
    origin = (xp.asarray(origin) + xp.zeros_like(some[0])).astype(jnp.result_type(z))
    if unit is None:
        spread = abs(some - origin).mean(0)
        unit = xp.exp2(xp.round(xp.log2(xp.where(spread > 0, spread, 1)))).astype(origin.dtype)
    centred = z - origin
    centred /= xp.asarray(unit)
    return centred, Scaling(origin, unit)


@jit_on_any_mesh
def _standardised_on_device(
    z: Array, origin: Array | None, unit: Array | None
) -> tuple[Array, Scaling]:
    return _standardised(jnp, z, origin, unit)
