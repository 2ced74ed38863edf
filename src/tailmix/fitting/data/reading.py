"""From what users pass to `Rows`, with errors that name the column."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tailmix.fitting.data.rows import Rows
from tailmix.fitting.models.gh.families import Family
from tailmix.fitting.models.gh.start import Survey
from tailmix.inputs.frames import Labels, column_labels
from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics.backend.tracing import is_traced

_MOST_ROWS_TO_PAD = 2**17


class Table(NamedTuple):
    rows: Rows
    scalar: bool
    columns: Labels


def name_column(columns: Labels, index: int) -> str:
    return f"column {repr(columns[index]) if columns else index} of x"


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
    on_host = isinstance(x, np.ndarray) or n <= _MOST_ROWS_TO_PAD and not _may_be_sharded(x)
    xp: Any = np if on_host and not is_traced(x, weights) else jnp
    with np.errstate(over="ignore"):
        x = xp.asarray(x, dtype)
    if weights is None:
        return x, xp.ones_like(x if x.ndim == 1 else x[:, 0])
    return x, xp.asarray(weights, dtype)


def read(x: Numbers, weights: Numbers = None, pad: bool = True) -> Table:
    """Check the data and, with `pad`, add rows of no weight up to one of a few standard lengths."""
    columns, (x, weights) = column_labels(x), read_arrays(x, weights)
    scalar, n = x.ndim == 1, len(x)
    x = x[:, None] if scalar else x
    missing = None if is_traced(x) else _has_missing(x, columns)
    if pad and isinstance(x, np.ndarray) and n <= _MOST_ROWS_TO_PAD:
        x, weights = padded(x, weights, _standard_length(n))
    sharded = _may_be_sharded(x)
    placed: Any = (x, weights) if sharded else jax.device_put((x, weights))
    return Table(Rows(placed[0], placed[1], missing, sharded), scalar, columns)


def law_and_events(law: Any, x: Numbers) -> tuple[Any, Any]:
    """A law or that of a fit, and x as an array with one of its events a row."""
    law, x = getattr(law, "dist", law), as_numbers(x, "x")
    if np.ndim(x) == 0 or x.shape[1:] != law.event_shape:
        raise ValueError(
            f"x must have one event of shape {law.event_shape} a row, got {np.shape(x)}"
        )
    return law, x


@jax.ensure_compile_time_eval()
def _check_weights(weights: Any) -> None:
    if not (valid := (weights >= 0) & (weights < np.inf)).all():
        raise ValueError(f"weights must be finite and not negative, unlike row {valid.argmin()}")


def _may_be_sharded(x: Any) -> bool:
    if is_traced(x):
        return jax.device_count() > 1
    return isinstance(x, jax.Array) and len(x.sharding.device_set) > 1


def padded(x: np.ndarray, weights: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """With copies of the first row that have no weight."""
    extra = length - len(x)
    return np.concatenate([x, np.repeat(x[:1], extra, axis=0)]), np.pad(weights, (0, extra))


def _standard_length(n: int) -> int:
    """One of 512, 1024, 2048, 3072, 4096, 6144, ..., each of which is compiled for once."""
    step = max(512, 1 << (n - 1).bit_length() - 2) if n > 2048 else 1 << (n - 1).bit_length()
    return max(512, -(-n // step) * step)


@jax.ensure_compile_time_eval()
def _has_missing(x: Any, columns: Labels) -> bool:
    if np.isfinite(x.min()) and np.isfinite(x.max()):
        return False
    if (infinite := abs(x) == np.inf).any():
        row, column = divmod(int(infinite.argmax()), x.shape[1])
        raise ValueError(f"{name_column(columns, column)} is infinite in {x.dtype} at row {row}")
    return True


def check_survey(survey: Survey, family: Family, columns: Labels, shrunk: bool) -> None:
    """Raise if the data cannot determine a law of this family."""
    needed = 2 if shrunk else fewest_rows(family)
    rows, weight, *flags = jax.device_get(
        (survey.rows, survey.weight, survey.empty, survey.constant, survey.collinear)
    )
    if max(rows, weight) < needed:
        raise ValueError(
            f"x has {rows:.0f} usable rows, but a {family.name!r} fit of {family.d} columns needs "
            f"{needed}. Rows are observations; with few of them, use factors or shrinkage."
        )
    constant = f"is constant, or too nearly so for {weight.dtype} (subtract its level first)"
    faults = "has no values", constant, "is collinear with earlier columns"
    for flag, fault in zip(flags, faults, strict=True):
        if flag.any():
            raise ValueError(f"{name_column(columns, int(flag.argmax()))} {fault}")


def fewest_rows(family: Family) -> int:
    rank = family.d if family.factors is None else family.factors + 1
    return max(rank + 1 + (not family.symmetric), -(-family.parameter_count // family.d))
