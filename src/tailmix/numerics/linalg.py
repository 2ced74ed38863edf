"""Batched linear algebra at full precision on every device."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tailmix.numerics.backend.derivative_form import differentiated_as
from tailmix.numerics.backend.short_axes import SHORT, lower_matvec


def matmul(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def matvec(matrix: Array, vector: Array) -> Array:
    return jnp.einsum("...j,...ij->...i", vector, matrix, precision=lax.Precision.HIGHEST)


def outer(left: Array, right: Array) -> Array:
    return left[..., :, None] * right[..., None, :]


def solve_lower(lower: Array, vectors: Array) -> Array:
    """lower^-1 times each vector. For many, a product with the inverse is several times faster."""

    def by_inverse(lower: Array, vectors: Array) -> Array:
        return lower_matvec(invert_lower(lower), vectors)

    shape = jnp.broadcast_shapes(lower.shape[:-1], vectors.shape)
    if lower.shape[-1] <= SHORT or math.prod(shape) != math.prod(lower.shape[:-1]):
        return by_inverse(lower, vectors)

    def one_each(lower: Array, vectors: Array) -> Array:
        columns = jnp.broadcast_to(vectors, shape).reshape(*lower.shape[:-1], 1)
        solved = lax.linalg.triangular_solve(lower, columns, left_side=True, lower=True)
        return solved.reshape(shape)

    if lower.ndim > 2:
        return one_each(lower, vectors)
    # The derivative for one matrix cannot see whether a `vmap` will bring more vectors.
    return differentiated_as(one_each, by_inverse)(lower, vectors)


def diagonal(matrix: Array) -> Array:
    # As a masked sum it fuses with its neighbours, where a gather is a kernel to compile.
    return jnp.where(np.eye(matrix.shape[-1], dtype=bool), matrix, 0).sum(-1)


def cholesky(matrix: Array) -> Array:
    """The lower factor, or NaN."""
    return jnp.sqrt(matrix) if matrix.shape[-1] <= 1 else lax.linalg.cholesky(matrix)


def triangularised(rows: Array) -> Array:
    """The lower factor of rows @ rows', by rotations, which do not square the condition number."""
    lower = jnp.linalg.qr(rows.mT, mode="r").mT
    return jnp.tril(lower * jnp.sign(diagonal(lower))[..., None, :])


def invert_lower(lower: Array) -> Array:
    if lower.shape[-1] <= 1:
        return 1 / lower
    identity = jnp.broadcast_to(jnp.eye(lower.shape[-1], dtype=lower.dtype), lower.shape)
    return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)


def invert_positive(matrix: Array) -> Array:
    """The inverse of a positive definite matrix, or NaN."""
    root = invert_lower(cholesky(matrix))
    return matmul(root.mT, root)
