"""Elementary functions in forms that neither cancel nor overflow."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.trees import choose

frozen = lax.stop_gradient


def is_double(x: Array) -> bool:
    return x.dtype == jnp.float64


def epsilon(x: Array) -> float:
    return float(jnp.finfo(x.dtype).eps)


def largest(x: Array) -> float:
    return float(jnp.finfo(x.dtype).max)


def smallest(x: Array) -> float:
    return float(jnp.finfo(x.dtype).tiny)


def common_float(tree: Any) -> Any:
    """Cast all leaves to their common floating type, which is at least float32."""
    dtype = jnp.result_type(float, *jax.tree.leaves(tree))
    dtype = jnp.promote_types(dtype, jnp.float32)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), tree)


def tangent_only(x: Array) -> Array:
    """Zero, with the derivatives of x."""
    return x - frozen(x)


def polynomial(coefficients: Sequence[float | Array], x: Array) -> Array:
    """Horner's rule, constant term first."""
    total = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def hypot(x: Array, y: Array) -> Array:
    """sqrt(x^2 + y^2) for x, y >= 0, not both zero."""
    big = jnp.maximum(x, y)
    return big * jnp.sqrt(1 + jnp.square(jnp.minimum(x, y) / big))


def log_ratio(x: Array, y: Array) -> Array:
    """log(x / y), to full relative accuracy as x nears y."""
    root_x, root_y, sign = jnp.sqrt(x), jnp.sqrt(y), jnp.where(x < y, -1, 1)
    # Square roots keep the ratio within the range of the type.
    excess = sign * (x - y) / (jnp.where(x < y, root_x, root_y) * (root_x + root_y))
    return 2 * sign * jnp.log1p(excess)


def sinh(x: Array) -> Array:
    """For moderate x. XLA's own takes several kernels to compile, and so does its asinh."""
    sign = jnp.where(x < 0, -1, 1)
    excess = jnp.expm1(sign * x)
    return sign * (excess + excess / (1 + excess)) / 2


def asinh(x: Array) -> Array:
    """For x whose square does not overflow."""
    sign = jnp.where(x < 0, -1, 1)
    return sign * jnp.log1p(sign * x + x * x / (1 + jnp.sqrt(1 + x * x)))


def finite_exp(u: Array) -> Array:
    """e^u, held below overflow so that a zero factor still gives zero."""
    return jnp.exp(jnp.minimum(u, math.log(largest(u)) - 1e-3))


def scaled_exp(scale: Array, u: Array) -> Array:
    """scale e^u, held within the positive numbers of the type, with finite derivatives."""
    bottom, top = math.log(smallest(u)) + 1, math.log(largest(u)) - 1
    # e^u alone may be out of range where the product is not.
    root = jnp.exp(jnp.clip(u, *(end - frozen(jnp.log(scale)) for end in (bottom, top))) / 2)
    return scale * root * root


def log_complement(log_q: Array) -> Array:
    """log(1 - e^log_q)."""
    large = log_q > -math.log(2)
    far = jnp.log1p(-jnp.exp(jnp.where(large, -1, log_q)))
    return jnp.where(large, jnp.log(-jnp.expm1(jnp.where(large, log_q, -1))), far)


def log_odds(log_q: Array, upper: ArrayLike) -> Array:
    """log(P(X <= x) / P(X > x)) from the log of one tail, which is the second where `upper`."""
    return jnp.where(upper, 1, -1) * (jnp.log(-jnp.expm1(jnp.minimum(log_q, 0))) - log_q)


def log_tail(odds: Array, upper: ArrayLike) -> Array:
    """The inverse of `log_odds`."""
    return -jnp.logaddexp(0, jnp.where(upper, odds, -odds))


@jax.custom_jvp
def log1p_square(x: Array) -> Array:
    """log(1 + x^2), which does not overflow."""
    far = jnp.abs(x) > 1 / epsilon(x)
    return jnp.where(far, 2, 1) * jnp.log1p(jnp.where(far, jnp.abs(x), x * x))


@log1p_square.defjvp
@in_default_settings
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), far = primals, jnp.abs(primals[0]) > 1 / epsilon(primals[0])
    return log1p_square(x), jnp.where(far, 2, 2 * x) / jnp.where(far, x, 1 + x * x) * tangents[0]


def small_exp_excess(u: Array) -> tuple[Array, Array]:
    """`exp_excess` for |u| <= 1/2."""
    terms, square = range(7 if is_double(u) else 4), u * u
    even = square * polynomial([1 / math.factorial(2 * k + 2) for k in terms], square)
    odd = square * u * polynomial([1 / math.factorial(2 * k + 3) for k in terms], square)
    return even + odd, even - odd


def exp_excess(u: Array) -> tuple[Array, Array]:
    """e^u - 1 - u and e^-u - 1 + u, to full relative accuracy and never infinite."""
    small, large = jnp.abs(u) < 0.5, finite_exp(jnp.abs(u))
    up, down = choose(u > 0, (large, 1 / large), (1 / large, large))
    return choose(small, small_exp_excess(jnp.where(small, u, 0)), (up - 1 - u, down - 1 + u))
