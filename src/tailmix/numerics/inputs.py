"""Turning what users pass into arrays, with errors that name the argument."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

Numbers = Any
"""A number, a JAX or NumPy array, nested lists, or anything else that NumPy can convert."""


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(trees))


def as_numbers(value: Numbers, name: str) -> Any:
    """A Python float or a real floating array. Host data stays on the host."""
    if isinstance(value, float):
        return value
    if isinstance(value, int):
        return float(value)
    if isinstance(value, list | tuple) and is_traced(value):
        value = jnp.asarray(value)
    try:
        if isinstance(value, np.ma.MaskedArray):
            value = value.astype(float).filled(np.nan)
        array = value if isinstance(value, jax.Array) else np.asarray(value)
        if jnp.issubdtype(array.dtype, jnp.floating):
            return array
        if value is None or array.dtype.kind not in "biuO":
            raise TypeError(f"got values of type {array.dtype}")
        return array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None
