"""Operations on whole pytrees."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Tree = TypeVar("Tree")


def choose(condition: Array, yes: Any, no: Any) -> Any:
    """`where` on pytrees."""
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), yes, no)
