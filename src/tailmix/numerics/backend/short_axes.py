"""Sums over a short axis, written out so that XLA fuses them with their neighbours."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from tailmix.numerics.backend.derivative_form import differentiated_as

# Up to this length nothing of size n x d is stored.
# Derivatives take the dense form, since there each term would cost a pass.
SHORT = 12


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

    function = differentiated_as(short, dense) if 1 < vectors.shape[axis] <= SHORT else dense
    return function(vectors, *less or ())


def deviations(points: Array, origin: Array) -> tuple[Array, Array]:
    """points - origin with zero for an infinite coordinate, and which points have one."""

    def dense(points: Array, origin: Array) -> Array:
        return jnp.where(jnp.isinf(points), 0, points - origin)

    def short(*arrays: Array) -> Array:
        return jnp.stack(list(map(dense, *(_parts(x, -1) for x in arrays))), -1)

    if points.shape[-1] > SHORT:
        return dense(points, origin), jnp.isinf(points).any(-1)
    infinite = functools.reduce(jnp.logical_or, map(jnp.isinf, _parts(points, -1)))
    return differentiated_as(short, dense)(points, origin), infinite


def lower_matvec(lower: Array, vectors: Array) -> Array:
    """The product of a lower triangular matrix with each vector."""

    def dense(lower: Array, vectors: Array) -> Array:
        return jnp.einsum("...j,...ij->...i", vectors, lower, precision=lax.Precision.HIGHEST)

    def short(lower: Array, vectors: Array) -> Array:
        parts = _parts(vectors, -1)
        rows = [_parts(row, -1)[: index + 1] for index, row in enumerate(_parts(lower, -2))]
        return jnp.stack(
            [functools.reduce(jnp.add, map(jnp.multiply, row, parts)) for row in rows], -1
        )

    function = differentiated_as(short, dense) if lower.shape[-1] <= SHORT else dense
    return function(lower, vectors)


def _parts(array: Array, axis: int) -> list[Array]:
    return [lax.index_in_dim(array, i, axis, keepdims=False) for i in range(array.shape[axis])]
