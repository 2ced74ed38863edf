"""Draws of u = log(Y / c), whose derivatives are those of the quantile at a fixed probability."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import log_ndtr

from tailmix.numerics import chebyshev
from tailmix.numerics.elementary import frozen, is_double
from tailmix.numerics.gig_tail import LogGIG, log_tail
from tailmix.numerics.roots import as_root

_DRAWS_FOR_TABLE = 4000


def draw(g: LogGIG, key: Array, shape: tuple[int, ...]) -> Array:
    if math.prod(shape) >= _DRAWS_FOR_TABLE * max(g.level.size, 1):
        return _at_normal_score(g, jax.random.normal(key, shape, g.level.dtype))
    u = _by_rejection(frozen(g), key, shape)
    return as_root(lambda v: log_tail(g, v, u > 0), u)


def _at_normal_score(g: LogGIG, z: Array) -> Array:
    """The quantile at probability Phi(z), from a table."""
    # No normal draw of the type lies beyond these edges.
    reach, terms = (8.5, 11) if is_double(z) else (5.5, 7)
    edges = jnp.asarray(np.arange(-reach, reach + 0.25, 0.5), z.dtype)
    knots, each = chebyshev.knots(edges, terms), LogGIG._make(field[..., None] for field in g)
    samples = each.quantile(log_ndtr(-jnp.abs(knots)), knots > 0)
    panel = jnp.clip((2 * (z + reach)).astype(np.int32), 0, len(edges) - 2)
    return chebyshev.interpolate(samples, edges, panel, z)


def _by_rejection(g: LogGIG, key: Array, shape: tuple[int, ...]) -> Array:
    """The log density is concave, so it lies under its peak and under a tangent on each side.
    With tangents where it has fallen by about one, over half of all proposals are accepted."""

    def side(g: LogGIG) -> tuple[Array, Array]:
        """Where the tangent meets the level of the peak, and how far it takes to fall by 1."""
        touch = g.reach(0.7)
        length = 1 / g.shifted(touch).slope
        return touch + g.log_change(touch) * length, length

    (right, right_length), (left, left_length) = side(g), side(g.mirrored(np.True_))

    def propose(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        u, waiting, key = state
        key, part = jax.random.split(key)
        place, test = jax.random.uniform(part, (2, *shape), u.dtype)
        # A uniform place along the flat top and the two tails, each as long as its mass.
        x = place * (left_length + left + right + right_length) - (left_length + left)
        into = jnp.maximum((x - right) / right_length, (-left - x) / left_length)
        fall = -jnp.log1p(-jnp.clip(into, 0, 1))
        x = jnp.clip(x, -left, right) + jnp.where(x > 0, right_length, -left_length) * fall
        accepted = (fall < jnp.inf) & (jnp.log1p(-test) <= g.log_change(x) + fall)
        return jnp.where(waiting & accepted, x, u), waiting & ~accepted, key

    valid = jnp.broadcast_to(jnp.isfinite(right + left + right_length + left_length), shape)
    state = jnp.where(valid, 0, jnp.nan).astype(right.dtype), valid, key
    return lax.while_loop(lambda state: state[1].any(), propose, state)[0]
