"""Batched linear algebra at full precision on every device."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tailmix.numerics.backend.derivative_form import differentiated_as
from tailmix.numerics.backend.kernels import on_cpu

# Written out, a short sum fuses with its neighbours, so nothing of size n x d is stored.
# Derivatives take the dense form, since there each term would cost a pass.
_SHORT = 12


def matmul(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def matvec(matrix: Array, vector: Array) -> Array:
    return jnp.einsum("...j,...ij->...i", vector, matrix, precision=lax.Precision.HIGHEST)


def outer(left: Array, right: Array) -> Array:
    return left[..., :, None] * right[..., None, :]


def squared_norm(vectors: Array, axis: int, less: tuple[Array, Array] | None = None) -> Array:
    """|vectors|^2 along `axis`, or with less = (k, others), |vectors - k others|^2."""

    def dense(vectors: Array, *less: Array) -> Array:
        return jnp.square(
            vectors - jnp.expand_dims(less[0], axis) * less[1] if less else vectors
        ).sum(axis)

    def short(vectors: Array, *less: Array) -> Array:
        parts = _parts(vectors, axis)
        if less:
            parts = [x - less[0] * y for x, y in zip(parts, _parts(less[1], axis), strict=True)]
        return functools.reduce(jnp.add, map(jnp.square, parts))

    function = differentiated_as(short, dense) if 1 < vectors.shape[axis] <= _SHORT else dense
    return function(vectors, *less or ())


def deviations(points: Array, origin: Array) -> tuple[Array, Array]:
    """points - origin with zero for an infinite coordinate, and which points have one."""

    def dense(points: Array, origin: Array) -> Array:
        return jnp.where(jnp.isinf(points), 0, points - origin)

    def short(*arrays: Array) -> Array:
        return jnp.stack(list(map(dense, *(_parts(x, -1) for x in arrays))), -1)

    if points.shape[-1] > _SHORT:
        return dense(points, origin), jnp.isinf(points).any(-1)
    infinite = functools.reduce(jnp.logical_or, map(jnp.isinf, _parts(points, -1)))
    return differentiated_as(short, dense)(points, origin), infinite


def _lower_matvec(lower: Array, vectors: Array) -> Array:
    """`matvec` for a lower triangular matrix."""

    def short(lower: Array, vectors: Array) -> Array:
        parts = _parts(vectors, -1)
        rows = [_parts(row, -1)[: index + 1] for index, row in enumerate(_parts(lower, -2))]
        return jnp.stack(
            [functools.reduce(jnp.add, map(jnp.multiply, row, parts)) for row in rows], -1
        )

    function = (
        differentiated_as(short, matvec) if lower.shape[-1] <= _SHORT and on_cpu() else matvec
    )
    return function(lower, vectors)


def solve_lower(lower: Array, vectors: Array) -> Array:
    """lower^-1 times each vector. For many, a product with the inverse is several times faster."""

    def by_inverse(lower: Array, vectors: Array) -> Array:
        return _lower_matvec(invert_lower(lower), vectors)

    shape = jnp.broadcast_shapes(lower.shape[:-1], vectors.shape)
    if lower.shape[-1] <= _SHORT or math.prod(shape) != math.prod(lower.shape[:-1]):
        return by_inverse(lower, vectors)

    def one_each(lower: Array, vectors: Array) -> Array:
        columns = jnp.broadcast_to(vectors, shape).reshape(*lower.shape[:-1], 1)
        solved = lax.linalg.triangular_solve(lower, columns, left_side=True, lower=True)
        return solved.reshape(shape)

    if lower.ndim > 2:
        return one_each(lower, vectors)
    # The derivative for one matrix cannot see whether a `vmap` will bring more vectors.
    return differentiated_as(one_each, by_inverse)(lower, vectors)


def _parts(array: Array, axis: int) -> list[Array]:
    return [lax.index_in_dim(array, i, axis, keepdims=False) for i in range(array.shape[axis])]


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
