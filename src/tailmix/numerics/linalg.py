"""Batched linear algebra at full precision on every device."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from tailmix.numerics.blocks import on_cpu

# Written out, a short sum fuses with its neighbours, so nothing of size n x d is stored.
_SHORT = 12


def matmul(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def matvec(matrix: Array, vector: Array) -> Array:
    return jnp.einsum("...j,...ij->...i", vector, matrix, precision=lax.Precision.HIGHEST)


def outer(left: Array, right: Array) -> Array:
    return left[..., :, None] * right[..., None, :]


def squared_norm(vectors: Array, axis: int, less: tuple[Array, Array] | None = None) -> Array:
    """|vectors|^2 along `axis`, or with less = (k, others), |vectors - k others|^2."""
    if vectors.shape[axis] > _SHORT:
        if less is not None:
            vectors = vectors - jnp.expand_dims(less[0], axis) * less[1]
        return jnp.square(vectors).sum(axis)
    parts = _parts(vectors, axis)
    if less is not None:
        parts = [x - less[0] * y for x, y in zip(parts, _parts(less[1], axis), strict=True)]
    return functools.reduce(jnp.add, map(jnp.square, parts))


def lower_matvec(lower: Array, vectors: Array) -> Array:
    """`matvec` for a lower triangular matrix."""
    if lower.shape[-1] > _SHORT or not on_cpu():
        return matvec(lower, vectors)
    parts = _parts(vectors, -1)
    rows = [_parts(row, -1)[: index + 1] for index, row in enumerate(_parts(lower, -2))]
    return jnp.stack([functools.reduce(jnp.add, map(jnp.multiply, row, parts)) for row in rows], -1)


def _parts(array: Array, axis: int) -> list[Array]:
    return [lax.index_in_dim(array, i, axis, keepdims=False) for i in range(array.shape[axis])]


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
