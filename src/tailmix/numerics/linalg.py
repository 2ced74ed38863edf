"""Batched linear algebra at full precision on every device."""

import functools

import jax.numpy as jnp
from jax import Array, lax


def matmul(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def matvec(matrix: Array, vector: Array) -> Array:
    return jnp.einsum("...j,...ij->...i", vector, matrix, precision=lax.Precision.HIGHEST)


def outer(left: Array, right: Array) -> Array:
    return left[..., :, None] * right[..., None, :]


def squared_norm(vectors: Array, axis: int) -> Array:
    if vectors.shape[axis] > 16:
        return jnp.square(vectors).sum(axis)
    # Written out, a short sum fuses with its neighbours and runs many times faster on a CPU.
    return functools.reduce(jnp.add, map(jnp.square, jnp.unstack(vectors, axis=axis)))


def diagonal(matrix: Array) -> Array:
    return jnp.diagonal(matrix, axis1=-2, axis2=-1)


def cholesky(matrix: Array) -> Array:
    """The lower factor, or NaN."""
    return jnp.sqrt(matrix) if matrix.shape[-1] <= 1 else lax.linalg.cholesky(matrix)


def invert_lower(lower: Array) -> Array:
    if lower.shape[-1] <= 1:
        return 1 / lower
    identity = jnp.broadcast_to(jnp.eye(lower.shape[-1], dtype=lower.dtype), lower.shape)
    return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)
