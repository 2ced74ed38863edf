"""Log odds of many points under one law, and their derivatives, from tables.

Each panel's last coefficients show whether it is accurate. Points on a panel that is not, or off
the table, are integrated directly.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.numerics.backend.autodiff import Elementwise, jet_of
from tailmix.numerics.backend.blocks import redo_where
from tailmix.numerics.backend.jet import value_with_jet
from tailmix.numerics.backend.kernels import stored
from tailmix.numerics.backend.shapes import nominal_size
from tailmix.numerics.chebyshev import Grid
from tailmix.numerics.elementary import asinh, epsilon, is_double, sinh

_POINTS_TO_PAY = 400
_PANEL = 0.5  # in asinh((x - centre) / scale)


class Frame(NamedTuple):
    """Where a law needs its panels."""

    centre: Array
    scale: Array
    switch: Array  # from integrating one tail to the other, where partial derivatives jump


def with_tables(name: str, log_odds: Elementwise, frame: Callable[..., Frame]) -> Elementwise:
    """log_odds(*law, x), made fast for many x."""

    def evaluate(*arguments: Array, degree: int) -> Sequence[Array]:
        direct = jax.jit(functools.partial(jet_of, log_odds, degree=degree, reverse=True))
        *law, x = arguments
        law = jnp.broadcast_arrays(*law)
        batch = law[0].shape
        if nominal_size(batch, x.shape) < _POINTS_TO_PAY * max(nominal_size(batch), 1):
            return direct(*law, x)
        return _tabulated(direct, frame(*law), law, x)

    return value_with_jet(name, evaluate)


def _tabulated(
    direct: Callable[..., Sequence[Array]], frame: Frame, law: Sequence[Array], x: Array
) -> Sequence[Array]:
    grid, eps = Grid(24, 18 if is_double(x) else 9), epsilon(x)
    centre, scale, switch = frame

    def coordinate(x: Array) -> Array:
        return asinh((x - centre) / scale) / _PANEL

    offset = coordinate(switch) - jnp.round(coordinate(switch))
    t = stored(coordinate(x) - offset)
    on_table = jnp.abs(t) < grid.reach
    t = jnp.where(on_table, t, 0)

    def at_knots(t: Array) -> Sequence[Array]:
        points = centre[..., None] + scale[..., None] * sinh(_PANEL * (t + offset[..., None]))
        return direct(*(field[..., None] for field in law), points)

    tables = grid.sample(at_knots, t)
    (error, size), *derivatives = map(grid.error_and_size, tables)
    accurate = error < eps * ((5e3 if is_double(x) else 20) + 8 * size)
    for error, size in derivatives:
        accurate &= error <= eps**0.6 * size
    values = stored([grid.interpolate(jnp.where(accurate, table, jnp.nan), t) for table in tables])
    return redo_where(~on_table | jnp.isnan(values[0]), values, direct, *law, x)
