"""Parameter checks. Shapes are always checked, and values whenever they are concrete."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.elementary import common_float


class Constraint(NamedTuple):
    description: str
    holds: Callable[[Any], Any]
    hint: Callable[[float], str] = lambda _: ""  # at what a bad value was probably meant to be

    def __call__(self, value: Numbers, name: str) -> Array:
        """The value as an array, or a ValueError that names it."""
        return jnp.asarray(self.unrounded(value, name))

    def unrounded(self, value: Numbers, name: str) -> Any:
        """The same, but host data stays on the host and keeps its type."""
        value = as_numbers(value, name)
        if is_traced(value):
            return value
        concrete = np.asarray(value)
        if not (holds := self.holds(concrete)).all():
            bad = concrete[~holds][0]
            raise ValueError(f"{name} must be {self.description}, got {bad}{self.hint(float(bad))}")
        if concrete.dtype == np.float64 and not _x64_is_on():
            with np.errstate(over="ignore"):
                rounded = concrete.astype(np.float32)
            # XLA treats subnormal numbers as zero.
            rounded = np.where(abs(rounded) < _SMALLEST_FLOAT32, np.float32(0), rounded)
            if not (holds := self.holds(rounded)).all():
                raise ValueError(
                    f"{name} must be {self.description}, but {concrete[~holds][0]} is not once it "
                    "is rounded to float32. Rescale it, or enable jax_enable_x64."
                )
        return value


def _x64_is_on() -> bool:
    return jax.dtypes.canonicalize_dtype(np.float64) == np.float64


def if_in_percent(value: float) -> str:
    return f". For {value:g}%, pass {value / 100:g}." if 1 <= value < 100 else ""


def if_confidence_level(value: float) -> str:
    """For a tail given as 0.975, 97.5 or 2.5."""
    if not 0.5 < value < 100 or value == 1:
        return ""
    share = value if value < 1 else value / 100
    return f". It is the share of bad outcomes, so you may mean {min(share, 1 - share):.6g}."


_SMALLEST_FLOAT32 = np.finfo(np.float32).tiny
finite = Constraint("finite", np.isfinite)
not_nan = Constraint("a number or infinite", lambda x: x == x)
positive = Constraint("positive and finite", lambda x: (x > 0) & (x < np.inf))
non_negative = Constraint("non-negative and finite", lambda x: (x >= 0) & (x < np.inf))
tail_share = Constraint("from 0 to 1/2", lambda x: ~(x < 0) & ~(x > 0.5), if_confidence_level)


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
