"""Whether values are at hand, or stand for those of a program that JAX is tracing."""

from typing import Any

import jax
import numpy as np
from jax.core import Tracer
from jax.extend.core import find_top_trace

with jax.ensure_compile_time_eval():  # in case this module is first imported under a trace
    _EAGER_TRACE = type(find_top_trace(()))


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(trees))


def has_values(tree: Any) -> bool:
    """Whether the leaves are numbers, unlike those of a trace or of `jax.eval_shape`."""
    numbers = jax.Array | np.ndarray | np.generic | float | int
    return not is_traced(tree) and all(isinstance(x, numbers) for x in jax.tree.leaves(tree))


def require_concrete(function: str, reason: str, *trees: Any) -> None:
    if is_traced(*trees):
        raise ValueError(f"{function} cannot be traced by jit, vmap, grad or scan: {reason}")


def inside_a_trace() -> bool:
    """Whether the caller is running under any JAX transformation."""
    return type(find_top_trace(())) is not _EAGER_TRACE
