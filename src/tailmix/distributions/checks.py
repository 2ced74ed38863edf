"""Parameter checks. Shapes are always checked, and values whenever they are concrete."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.numerics.elementary import common_float
from tailmix.numerics.inputs import Numbers, as_numbers, is_traced


class Constraint(NamedTuple):
    description: str
    holds: Callable[[Any], Any]

    def __call__(self, value: Numbers, name: str) -> Array:
        """The value as an array, or a ValueError that names it."""
        value = as_numbers(value, name)
        if not is_traced(value):
            concrete = np.asarray(value)
            if not (holds := self.holds(concrete)).all():
                raise ValueError(f"{name} must be {self.description}, got {concrete[~holds][0]}")
        return jnp.asarray(value)


finite = Constraint("finite", np.isfinite)
positive = Constraint("positive and finite", lambda x: (x > 0) & (x < np.inf))
non_negative = Constraint("non-negative and finite", lambda x: (x >= 0) & (x < np.inf))


def require(holds: Any, message: str) -> None:
    """Raise if a concrete condition fails. A traced one is left to give NaN in its lane."""
    if not is_traced(holds) and not np.all(holds):
        raise ValueError(message)


def broadcast_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return jnp.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"these batch shapes do not broadcast: {listed}") from None


def square_matrix(value: Numbers, name: str) -> Array:
    matrix = finite(value, name)
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise ValueError(f"{name} must have shape (..., d, d), got {matrix.shape}")
    return matrix


def positive_definite(value: Numbers, name: str) -> Array:
    matrix = square_matrix(value, name)
    if not is_traced(value):
        concrete = np.asarray(as_numbers(value, name), float)
        scale = np.sqrt(np.abs(np.diagonal(concrete, axis1=-2, axis2=-1)))
        allowed = jnp.finfo(matrix.dtype).eps ** 0.5 * scale[..., None] * scale[..., None, :]
        require(
            np.abs(concrete - concrete.mT) <= allowed,
            f"{name} must be symmetric; give a triangular factor as Cholesky(lower)",
        )
        try:
            np.linalg.cholesky(concrete)
        except np.linalg.LinAlgError:
            raise ValueError(f"{name} must be positive definite") from None
    return matrix


def coordinate_vector(value: Numbers, name: str, *entries: str) -> Array:
    array = common_float(as_numbers(value, name))
    if array.shape[-1:] != (len(entries),):
        expected = f"(..., {len(entries)}), for ({', '.join(entries)})"
        raise ValueError(f"{name} must have shape {expected}; got {array.shape}")
    return array
