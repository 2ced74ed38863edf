"""The one reader of users' numbers, with errors that name the argument or the column."""

import numbers
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tailmix.inputs.frames import columns_of, is_labelled, series_values
from tailmix.numerics.backend.tracing import is_traced

Numbers = Any
"""A number, a JAX or NumPy array, nested lists, or a frame or series of pandas, polars or Arrow."""


def as_numbers(value: Numbers, name: str) -> Any:
    """A Python float or a real floating array, with NaN for a missing cell.

    Host data stays on the host. The columns of a frame or a dict lie along the last axis.
    """
    if isinstance(value, float):
        return value
    if isinstance(value, int):
        return float(value)
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jnp.floating):
        return value
    if is_labelled(value) and (columns := columns_of(value, name)) is not None:
        arrays = [as_numbers(x, f"column {label!r} of {name}") for label, x in columns]
        return _side_by_side(arrays, name, broadcast=isinstance(value, Mapping))
    try:
        return _real_array(series_values(value) if is_labelled(value) else value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers only: {error}") from None


def _side_by_side(columns: list[Any], name: str, broadcast: bool) -> Any:
    if not columns:
        raise ValueError(f"{name} has no columns")
    xp = jnp if is_traced(columns) else np
    if broadcast:
        if len(shapes := {np.shape(column) for column in columns} - {()}) > 1:
            raise ValueError(f"the columns of {name} must have one shape, got {sorted(shapes)}")
        columns = list(xp.broadcast_arrays(*columns))
    return xp.stack(columns, axis=-1)


def _real_array(value: Any) -> Any:
    if value is None:
        raise TypeError("got None")
    if isinstance(value, list | tuple):
        if is_traced(value):
            value = jnp.asarray(value)
        elif not _PLAIN_NUMBERS.issuperset(map(type, value)):
            value = _stacked(value)
    if isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.nan, _real_array(_unmasked(value)))
    array = value if isinstance(value, jax.Array) else np.asarray(value)
    if array.dtype.kind == "O":
        return np.reshape([_real_cell(cell) for cell in array.ravel()], array.shape)
    if array.dtype.kind in "US":
        raise TypeError("got text")
    if array.dtype.kind in "biu" or array.dtype.itemsize > 8 and array.dtype.kind == "f":
        return array.astype(float)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    if not jnp.issubdtype(array.dtype, jnp.floating):
        raise TypeError(f"got values of type {array.dtype}")
    return array


_PLAIN_NUMBERS = {float, int}


def _stacked(items: list | tuple) -> np.ndarray:
    """Item by item, because NumPy would drop the mask of an array inside a list."""
    rows = [
        _real_array(series_values(item) if is_labelled(item) else item)
        if isinstance(item, list | tuple) or hasattr(item, "__array__")
        else _real_cell(item)
        for item in items
    ]
    if len(shapes := set(map(np.shape, rows))) > 1:
        raise ValueError(f"its rows have different shapes, {sorted(shapes)}")
    return np.array(rows)


def _unmasked(array: np.ma.MaskedArray) -> np.ndarray:
    """What is under a mask may be anything, even text."""
    return array.filled(0) if array.dtype.kind == "O" else array.data


def _real_cell(cell: Any) -> float:
    missing = None, np.ma.masked, getattr(sys.modules.get("pandas"), "NA", None)
    if any(cell is marker for marker in missing):
        return np.nan
    if isinstance(cell, numbers.Real | Decimal | np.bool_) and not isinstance(cell, np.timedelta64):
        return float(cell)
    raise TypeError("got text" if isinstance(cell, str | bytes) else f"got {cell!r}")
