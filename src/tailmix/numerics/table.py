"""Tables in log z for the case where many points share an order.

A table spans every number of the type, so it needs no fallback and no point changes the value of
another. Panels widen away from z = max(v, 1), where Bessel functions change character.
"""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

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
    function: Callable[[Array, Array], Sequence[Array]], v: Array, z: Array, fused: bool = False
) -> list[Array]:
    """function(v, z) by interpolation, with one table for each element of v.

    `fused` suits a result that goes straight into one cheap operation.
    """
    terms, inner = _DOUBLE if is_double(z) else _SINGLE
    bottom, top = math.log(smallest(z)) + 7, math.log(largest(z)) - 1
    centre, order = jnp.log(jnp.maximum(v, 1)), v[..., None]
    # The first panel stands for z = 0: all its knots are there.
    offsets = np.array([2 * bottom, bottom, *inner, top], z.dtype)
    edges = centre[..., None] * np.isin(offsets, np.array(inner, z.dtype)) + offsets
    # A NaN would hide the range of the other points. Callers find it in their own terms.
    log_z = jnp.maximum(jnp.log(jnp.where(z >= 0, z, 1)), 1.5 * bottom)

    def panel(log_z: Array) -> Array:
        return sum(
            (log_z > centre + edge for edge in inner), (log_z > 1.4 * bottom).astype(np.int32)
        )

    def at_knots(knots: Array) -> Sequence[Array]:
        # At v = 0 the limit z = 0 is infinite, and never looked up.
        return function(order, jnp.where(knots > bottom, jnp.exp(knots), order == 0))

    first, last = panel(log_z.min()).min(), panel(log_z.max()).max()
    samples = chebyshev.sample(at_knots, edges, terms, first, last)
    values = [chebyshev.interpolate(sample, edges, panel(log_z), log_z) for sample in samples]
    # Otherwise XLA may store every look-up, so that several kernels can share them.
    return values if fused else lax.optimization_barrier(values)
