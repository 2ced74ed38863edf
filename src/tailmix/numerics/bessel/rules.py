"""The Bessel integral and its first moments, by the fastest rule for the shapes at hand."""

import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array, lax

from tailmix.numerics.backend.blocks import redo_where
from tailmix.numerics.backend.kernels import scalars_together, stored
from tailmix.numerics.backend.shapes import nominal_size
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.bessel import stirling, sweep, table, trapezoid
from tailmix.numerics.elementary import hypot, smallest

_POINTS_FOR_SWEEP = 256

Finish = Callable[[Array, Array, Sequence[Array]], Sequence[Array]]


def log_moments(
    v: Array, z: Array, degree: int, finish: Finish = lambda v, z, values: values
) -> Sequence[Array]:
    """finish(v, z, trapezoid.log_moments(v, z, degree)). Passing `finish` lets XLA fuse it."""

    def general(v: Array, z: Array) -> Sequence[Array]:
        return finish(v, z, trapezoid.log_moments(v, z, degree))

    if table.pays(v, z):
        smooth = table.tabulated(functools.partial(_smooth_moments, degree=degree), v, z)
        unshift = functools.partial(_shift_corner, smooth, v, z, -1)
        # A branch saves a tenth of a density's time, but a fit has more to lose in compiling it.
        return finish(
            v, z, unshift() if degree else lax.cond((v < 1).any(), unshift, lambda: smooth)
        )
    if _is_few(v, z):
        return general(v, z)
    fast = finish(v, z, sweep.log_moments(v, z, degree))
    return redo_where(~sweep.covers(v, z, degree) & (z > 0), fast, general, v, z)


def moments_with_boundary(v: Array, z: Array, degree: int) -> Sequence[Array]:
    """`log_moments` where z may be zero, as it is throughout for gamma and t laws."""
    if _is_few(v, z):
        return log_moments(v, z, degree)
    edge = stored(scalars_together(stirling.log_moments(v, degree)))

    def mixed() -> list[Array]:
        return choose(z == 0, [*edge], [*log_moments(v, z, degree)])

    if table.pays(v, z):
        return mixed()
    return lax.cond((z == 0).all(), lambda: [*jnp.broadcast_arrays(*edge, z)[:-1]], mixed)


def moments_by_order(v: Array, z: Array, degree: int) -> Sequence[Array]:
    """`moments_with_boundary` where v takes few values along its last axis, with a table each."""
    if not table.pays(v[..., :1], z):
        return moments_with_boundary(v, z, degree)

    def highest_order(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        pending, values = state
        order = jnp.where(pending, v, -1).max(-1, keepdims=True)
        own = pending & ~(v < order)
        found = moments_with_boundary(jnp.abs(order), z, degree)
        return pending & ~own, choose(own, [*found], values)

    blank = jnp.zeros_like(v + z)
    start = jnp.ones_like(v, bool), [blank] * (1 + 2 * degree)
    return lax.while_loop(lambda state: state[0].any(), highest_order, start)[1]


def _is_few(v: Array, z: Array) -> bool:
    return nominal_size(v.shape, z.shape) < _POINTS_FOR_SWEEP


def _smooth_moments(v: Array, z: Array, degree: int) -> Sequence[Array]:
    return _shift_corner(trapezoid.log_moments(v, z, degree), v, z, 1)


def _shift_corner(values: Sequence[Array], v: Array, z: Array, sign: int) -> Sequence[Array]:
    """Move the corner at z = v to z = 2 (sign = 1), or back (sign = -1).

    The values are measured from the mode, which turns sharply at z = v. For v < 1 that is away
    from a table's centre, where its panels are too wide to follow.
    """
    curvature = hypot(v, z)
    excess = v * (v / (curvature + z))
    log_shift = jnp.log(jnp.maximum((curvature + v) / (z + 2), smallest(z)))
    width, *moments = values
    shifted = [width + sign * (v * log_shift - excess)]
    if moments:
        mean, log_spread = moments
        log_term = jnp.log(jnp.abs(2 * (2 - v - excess))) - log_shift - 2 * jnp.log(z + 2)
        spread_shift = jnp.log1p(sign * jnp.exp(jnp.where(v < 1, log_term - log_spread, -1)))
        shifted += [mean + sign * log_shift, log_spread + spread_shift]
    return choose((v < 1) & (z > 0), shifted, [*values])
