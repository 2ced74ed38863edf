"""Turning what users pass into arrays, with errors that name the argument."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

Numbers = Any
"""A number, a JAX or NumPy array, nested lists, or anything else that NumPy can convert."""

Shape = tuple[int, ...]


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(trees))


def has_values(tree: Any) -> bool:
    """Whether the leaves are numbers, unlike those of a trace or of `jax.eval_shape`."""
    numbers = jax.Array | np.ndarray | np.generic | float | int
    return not is_traced(tree) and all(isinstance(x, numbers) for x in jax.tree.leaves(tree))


def require_concrete(function: str, reason: str, *trees: Any) -> None:
    if is_traced(*trees):
        raise ValueError(f"{function} cannot be traced by jit, vmap, grad or scan: {reason}")


def as_numbers(value: Numbers, name: str) -> Any:
    """A Python float or a real floating array. Host data stays on the host."""
    if isinstance(value, float):
        return value
    if isinstance(value, int):
        return float(value)
    if isinstance(value, list | tuple) and is_traced(value):
        value = jnp.asarray(value)
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jnp.floating):
        return value
    if is_frame(value):
        return _frame_array(value, name)
    try:
        return _real_array(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers only: {error}") from None


def is_frame(value: Any) -> bool:
    """Whether this is a pandas DataFrame, found without importing pandas."""
    return hasattr(value, "columns") and hasattr(value, "iloc")


def _frame_array(frame: Any, name: str) -> np.ndarray:
    columns = [as_numbers(column, f"column {label!r} of {name}") for label, column in frame.items()]
    return np.stack(columns, axis=-1) if columns else np.empty(frame.shape)


def _real_array(value: Numbers) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        value = value.astype(object).filled(np.nan)
    elif hasattr(value, "iloc") and value.dtype.kind in "biuO":
        value = value.to_numpy(dtype=object, na_value=np.nan) if value.hasnans else value
    array = value if isinstance(value, jax.Array) else np.asarray(value)
    if jnp.issubdtype(array.dtype, jnp.floating):
        return array
    if value is None or array.dtype.kind not in "biuO":
        raise TypeError(f"got {'None' if value is None else f'values of type {array.dtype}'}")
    if array.dtype.kind == "O" and any(isinstance(cell, str | bytes) for cell in np.ravel(array)):
        raise TypeError("got text")
    return array.astype(float)
