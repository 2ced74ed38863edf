"""Sizes for choosing a method, also where `jax.export` leaves a length symbolic."""

import math

import jax
import jax.numpy as jnp

Shape = tuple[int, ...]

# The methods for long input suit any length, while those for short input are slow on many points.
_NOMINAL_LENGTH = 10_000


def is_symbolic(shape: Shape) -> bool:
    return any(map(jax.export.is_symbolic_dim, shape))


def nominal_size(*shapes: Shape) -> int:
    """The number of elements once the shapes are broadcast. A symbolic length counts as long."""
    lengths = jnp.broadcast_shapes(*shapes)
    return math.prod(_NOMINAL_LENGTH if is_symbolic((n,)) else n for n in lengths)
