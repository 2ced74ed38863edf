"""Tables in log z for the case where many points share an order.

A table spans every number of the type, so it needs no fallback and no point changes the value of
another. Panels widen away from z = max(v, 1), where Bessel functions change character.
"""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array, lax

from tailmix.numerics.backend.kernels import scalars_together, stored
from tailmix.numerics.backend.platform import target
from tailmix.numerics.backend.shapes import nominal_size
from tailmix.numerics.chebyshev import Grid
from tailmix.numerics.elementary import is_double, largest, smallest

# A CPU fills only the panels in use. An accelerator fills all, at the cost of some 2,000 points.
_POINTS_TO_PAY_ON_CPU, _POINTS_TO_PAY_ELSEWHERE = 256, 2049


def pays(v: Array, z: Array) -> bool:
    points = _POINTS_TO_PAY_ON_CPU if target().is_cpu else _POINTS_TO_PAY_ELSEWHERE
    return nominal_size(v.shape, z.shape) >= points * nominal_size(v.shape) > 0


def tabulated(
    function: Callable[[Array, Array], Sequence[Array]], v: Array, z: Array, fused: bool = False
) -> list[Array]:
    """function(v, z) for z > 0 by interpolation, with one table for each element of v.

    `fused` suits a result that goes straight into one cheap operation.
    """
    grid = Grid(11, 16) if is_double(z) else Grid(7, 9)
    bottom, top = math.log(smallest(z)) + 7, math.log(largest(z)) - 1
    centre = jnp.minimum(jnp.log(jnp.maximum(v, 1)), top - 1)
    # On each side t is proportional to log(1 + |log z - centre|), and ends where the type does.
    below = -jnp.log(1 + centre - bottom) / grid.reach
    above = jnp.log(1 + top - centre) / grid.reach
    centre, below, above = scalars_together((centre, below, above))
    distance = stored(jnp.log(z) - centre)
    t = jnp.log(1 + jnp.abs(distance)) * jnp.where(distance < 0, 1 / below, 1 / above)
    # A NaN would hide the range of the other points. Callers find it in their own terms.
    t = jnp.where(jnp.isfinite(t), t, 0)

    def at_knots(t: Array) -> Sequence[Array]:
        distance = jnp.expm1(t * jnp.where(t < 0, below[..., None], above[..., None]))
        return function(v[..., None], jnp.exp(centre[..., None] + jnp.sign(t) * distance))

    values = [grid.interpolate(samples, t) for samples in grid.sample(at_knots, t)]
    # Otherwise XLA may store every look-up, so that several kernels can share them.
    return values if fused else lax.optimization_barrier(values)
