"""From what users pass to `Rows`, with errors that name the column."""

import math
from collections.abc import Sized
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.law import Law, law_of
from tailmix.fitting.data.rows import Gaps, Rows
from tailmix.fitting.engine.result import Fit
from tailmix.inputs.frames import Labels, check_row_order, column_labels, series_name
from tailmix.inputs.names import UNNAMED, Names, matched
from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics.backend.tracing import is_traced

_MOST_ROWS_TO_PAD = 2**17


class Scaling(NamedTuple):
    """Rows hold (z - origin) / unit in place of covariates z."""

    origin: Array
    unit: Array


class Table(NamedTuple):
    rows: Rows
    length: int  # before padding
    scalar: bool  # whether x had shape (n,)
    columns: Labels | None
    scaling: Scaling | None = None
    covariate_names: Labels | None = None


def data_labels(x: Numbers) -> Labels | None:
    """The names of a frame's columns, or that of a series."""
    return column_labels(x) or (None if (name := series_name(x)) is None else (name,))


def name_column(columns: Labels | None, index: int, argument: str = "x") -> str:
    return f"column {repr(columns[index]) if columns else index} of {argument}"


def on_host(x: Array | np.ndarray) -> bool:
    """Whether to prepare an array with NumPy, which compiles nothing."""
    if isinstance(x, np.ndarray):
        return True
    return not is_traced(x) and len(x) <= _MOST_ROWS_TO_PAD and _devices(x) == 1


def read_arrays(x: Numbers, weights: Numbers) -> tuple[Any, Any]:
    """x and its weights in one floating type. Small data is kept on the host, to be padded."""
    x = as_numbers(x, "x")
    if np.ndim(x) not in (1, 2) or 0 in np.shape(x):
        raise ValueError(f"x must have shape (n,) or (n, d) and not be empty, got {np.shape(x)}")
    n, dtype = len(x), jnp.promote_types(jnp.result_type(x), jnp.float32)
    if weights is not None:
        weights = as_numbers(weights, "weights")
        if np.shape(weights) != (n,):
            raise ValueError(f"weights must have shape ({n},), one a row, got {np.shape(weights)}")
        if not is_traced(weights):
            _check_weights(weights)
    xp: Any = np if on_host(x) and not is_traced(weights) else jnp
    with np.errstate(over="ignore"):
        x = xp.asarray(x, dtype)
    if weights is None:
        return x, xp.ones_like(x if x.ndim == 1 else x[:, 0])
    return x, xp.asarray(weights, dtype)


def read(
    x: Numbers,
    weights: Numbers = None,
    *,
    covariates: Numbers = None,
    order: Names = UNNAMED,
    pad: bool = True,
) -> Table:
    """Check the data, and put named columns in the given order.

    With `pad`, rows of no weight fill it up to one of a few standard lengths.
    `covariates` is an array of shape (n, k) that stays with its rows.
    """
    check_row_order(x, weights)
    columns = data_labels(x)
    if isinstance(x, list | tuple) and x and (columns := column_labels(x[0])):  # a list of dicts
        x = matched(Names(columns), x, "x")
        x = dict(zip(columns, x.T, strict=True))
    if order is not UNNAMED and order.candidates() != {None} and column_labels(x):
        x, columns = matched(order, x, "x"), order.value
    x, weights = read_arrays(x, weights)
    scalar, n = x.ndim == 1, len(x)
    x = x[:, None] if scalar else x
    gaps = find_gaps(x, weights, columns)
    check_length(covariates, n)
    covariates = jax.tree.map(lambda z: z.astype(x.dtype, copy=False), covariates)
    rows = Rows(x, weights, gaps, math.gcd(n, _devices(x)), covariates)
    if all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(rows)):
        if gaps == Gaps.CELLS:  # so that few blocks of rows pay for them
            complete_first = np.argsort(np.isnan(x).any(1), kind="stable")
            rows = jax.tree.map(lambda leaf: leaf[complete_first], rows)
        if pad and n <= _MOST_ROWS_TO_PAD:
            rows = padded(rows, _standard_length(n))
    return Table(rows if _devices(x) > 1 else jax.device_put(rows), n, scalar, columns)


def check_length(covariates: Sized | None, n: int) -> None:
    if covariates is not None and len(covariates) != n:
        raise ValueError(f"covariates has {len(covariates)} rows, but x has {n}")


def law_and_events(law: Law | Fit, x: Numbers) -> tuple[Any, Any]:
    """A law or that of a fit, and x as an array with one of its events a row, matched by name."""
    law = law_of(law)
    if not isinstance(law, Law):
        raise ValueError(f"needs a law or a fit, got {type(law).__name__}")
    x = law._read(x, "x")
    if np.ndim(x) == 0 or x.shape[1:] != law.event_shape or not len(x):
        raise ValueError(
            f"x must not be empty, and must have one event of shape {law.event_shape} a row; got "
            f"{np.shape(x)}"
        )
    return law, x


@jax.ensure_compile_time_eval()
def _check_weights(weights: Array | np.ndarray) -> None:
    if not (valid := (weights >= 0) & (weights < np.inf)).all():
        raise ValueError(f"weights must be finite and not negative, unlike row {valid.argmin()}")


def _devices(x: Array | np.ndarray) -> int:
    """Over how many devices x may be spread."""
    if is_traced(x):
        return jax.device_count()
    return len(x.sharding.device_set) if isinstance(x, jax.Array) else 1


def padded(rows: Rows, length: int) -> Rows:
    """Rows on the host, with copies of the first that have no weight."""
    if not (extra := length - len(rows)):
        return rows
    longer = jax.tree.map(lambda x: np.concatenate([x, np.repeat(x[:1], extra, axis=0)]), rows)
    longer.weights[-extra:] = 0
    return longer


def _standard_length(n: int) -> int:
    """One of 512, 1024, 2048, 3072, 4096, 6144, ..., each of which is compiled for once."""
    step = max(512, 1 << (n - 1).bit_length() - 2) if n > 2048 else 1 << (n - 1).bit_length()
    return max(512, -(-n // step) * step)


@jax.ensure_compile_time_eval()
def find_gaps(x: Numbers, weights: Numbers, columns: Labels | None) -> Gaps:
    """Where x holds NaN. An infinite cell is an error."""
    most = Gaps.CELLS if x.shape[1] > 1 else Gaps.WHOLE_ROWS
    if is_traced(x):
        return most
    if np.isfinite(x.min()) and np.isfinite(x.max()):
        return Gaps.NONE
    if (infinite := abs(x) == np.inf).any():
        row, column = divmod(int(infinite.argmax()), x.shape[1])
        raise ValueError(f"{name_column(columns, column)} is infinite in {x.dtype} at row {row}")
    absent = x != x
    incomplete = absent.any(1) & ~absent.all(1) & (True if is_traced(weights) else weights > 0)
    return most if incomplete.any() else Gaps.WHOLE_ROWS
