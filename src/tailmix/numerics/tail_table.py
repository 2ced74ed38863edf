"""Tail probabilities of many points under one law, from a table of the log odds.

Each panel's last coefficients show whether it is accurate. Points on a panel that is not, or off
the table, are integrated directly, and so are all derivatives.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

from tailmix.numerics import chebyshev
from tailmix.numerics.blocks import redo_where
from tailmix.numerics.elementary import epsilon, is_double, log_complement

LogTail = Callable[[Any, Array, Array], Array]
"""(law, x, upper) to log P(X > x) where `upper`, and to log P(X <= x) elsewhere."""

FarSide = Callable[[Any, Array], tuple[Array, Array]]
"""(law, x) to the log of the tail that lies away from the centre, and whether it is the upper."""

_POINTS_TO_PAY = 400
_REACH, _PANEL = 12, 0.5  # in asinh((x - centre) / scale)


def _directly(far_side: FarSide, law: Any, x: Array, upper: Array) -> Array:
    log_q, is_upper = far_side(law, x)
    other = is_upper != upper
    return jnp.where(other, log_complement(jnp.where(other, jnp.minimum(log_q, 0), -1)), log_q)


def log_tail_from(far_side: FarSide, frame: Callable[[Any], tuple[Array, Array]]) -> LogTail:
    """`frame` gives the centre and scale of a law, which is a pytree whose leaves share a shape."""
    far_side = jax.jit(far_side)
    direct = functools.partial(_directly, far_side)

    @custom_vmap
    def fast(law: Any, x: Array, upper: Array) -> Array:
        laws = jax.tree.leaves(law)[0].size
        shape = jnp.broadcast_shapes(jax.tree.leaves(law)[0].shape, x.shape, upper.shape)
        if math.prod(shape) < _POINTS_TO_PAY * max(laws, 1):
            return direct(law, x, upper)
        return _tabulated(far_side, frame, law, jnp.broadcast_to(x, shape), upper)

    @fast.def_vmap
    def _(size: int, batched: Any, *arguments: Any) -> tuple[Array, bool]:
        pairs = list(zip(jax.tree.leaves(arguments), jax.tree.leaves(batched), strict=True))
        rank = max(x.ndim - flag for x, flag in pairs)
        leaves = [
            jnp.expand_dims(x, range(1, rank + 2 - x.ndim)) if flag else x for x, flag in pairs
        ]
        law, x, upper = jax.tree.structure(arguments).unflatten(leaves)
        law = jax.tree.structure(law).unflatten(jnp.broadcast_arrays(*jax.tree.leaves(law)))
        return fast(law, x, upper), True

    def differentiate(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        moving = jax.tree.map(lambda t: None if isinstance(t, SymbolicZero) else t, tangents)
        value, change = eqx.filter_jvp(direct, primals, moving)
        return value, jnp.zeros_like(value) if change is None else change

    log_tail = jax.custom_jvp(fast)
    log_tail.defjvp(differentiate, symbolic_zeros=True)
    return log_tail


def _tabulated(far_side: FarSide, frame: Callable, law: Any, x: Array, upper: Array) -> Array:
    centre, scale = frame(law)
    panels, terms = round(2 * _REACH / _PANEL), 14 if is_double(x) else 7
    edges = jnp.linspace(-_REACH, _REACH, panels + 1, dtype=x.dtype)
    edges = jnp.broadcast_to(edges, (*centre.shape, panels + 1))
    t = jnp.arcsinh((x - centre) / scale)
    on_table = jnp.abs(t) < _REACH
    t = jnp.where(on_table, t, 0)

    def panel_of(t: Array) -> Array:
        return jnp.minimum(((t + _REACH) / _PANEL).astype(np.int32), panels - 1)

    def log_odds(knots: Array) -> list[Array]:
        each, middle, unit = jax.tree.map(lambda leaf: leaf[..., None], (law, centre, scale))
        log_q, is_upper = far_side(each, middle + unit * jnp.sinh(knots))
        return [jnp.where(is_upper, 1, -1) * (log_complement(log_q) - log_q)]

    (samples,) = chebyshev.sample(log_odds, edges, terms, panel_of(t.min()), panel_of(t.max()))
    error, size = chebyshev.error_and_size(samples, terms)
    accurate = error < epsilon(x) * (5e3 if is_double(x) else 20) + 8 * epsilon(x) * size
    samples = jnp.where(jnp.repeat(accurate, terms, axis=-1), samples, jnp.nan)
    odds = chebyshev.interpolate(samples, edges, panel_of(t), t)
    leaves, structure = jax.tree.flatten(law)

    def again(x: Array, upper: Array, *leaves: Array) -> list[Array]:
        return [_directly(far_side, structure.unflatten(leaves), x, upper)]

    value = -jnp.logaddexp(0, jnp.where(upper, odds, -odds))
    return redo_where(~on_table | jnp.isnan(odds), [value], again, x, upper, *leaves)[0]
