"""Tables in log z for the case where many points share an order.

A table spans every number of the type, so it needs no fallback and no point changes the value of
another. Panels widen away from z = max(v, 1), where Bessel functions change character.
"""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.numerics import chebyshev
from tailmix.numerics.elementary import is_double, largest, smallest

_POINTS_TO_PAY = 256
# Terms a panel, and the inner edges of the panels in log(z / max(v, 1)).
_DOUBLE = (
    16,
    (-350, -170, -84, -42, -21, -11, -6, -3.3, -1.8, -0.8, 0, 0.8, 1.8, 3.3, 6, 11, 20, 36),
)
_SINGLE = 9, (-42, -21, -11, -6, -3.3, -1.8, -0.8, 0, 0.8, 1.8, 3.3, 6, 11, 20)


def pays(v: Array, z: Array) -> bool:
    return math.prod(jnp.broadcast_shapes(v.shape, z.shape)) >= _POINTS_TO_PAY * v.size > 0


def tabulated(
    function: Callable[[Array, Array], Sequence[Array]], v: Array, z: Array
) -> list[Array]:
    """function(v, z) by interpolation, with one table for each element of v."""
    terms, inner = _DOUBLE if is_double(z) else _SINGLE
    bottom, top = math.log(smallest(z)) + 7, math.log(largest(z)) - 1
    centre, order = jnp.log(jnp.maximum(v, 1)), v[..., None]
    # The first panel stands for z = 0: all its knots are there.
    offsets = np.array([2 * bottom, bottom, *inner, top], z.dtype)
    edges = centre[..., None] * np.isin(offsets, np.array(inner, z.dtype)) + offsets
    log_z = jnp.log(z)
    offset = jnp.where(z + v >= 0, log_z - centre, 0)  # a NaN would hide the range

    def panel(offset: Array) -> Array:
        return sum(((offset > edge).astype(np.int32) for edge in inner), offset > -np.inf)

    def at_knots(knots: Array) -> Sequence[Array]:
        # At v = 0 the limit z = 0 is infinite, and never looked up.
        return function(order, jnp.where(knots > bottom, jnp.exp(knots), order == 0))

    samples = chebyshev.sample(at_knots, edges, terms, panel(offset.min()), panel(offset.max()))
    log_z = jnp.maximum(log_z, 1.5 * bottom)
    return [chebyshev.interpolate(sample, edges, panel(offset), log_z) for sample in samples]
