"""The quantiles of all the data under trial margins, from one pass over their densities.

A search for each quantile would take most of a fit. Instead the density is integrated along a grid
in t = asinh((x - centre) / scale), and t is interpolated as a function of the log odds. In float64
that is good to about 1e-8, or 1e-4 beyond the grid, and is differentiable like any arithmetic.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tailmix.distributions.gh.univariate import GH
from tailmix.distributions.mixing.base import PointMass
from tailmix.numerics.backend.kernels import stored
from tailmix.numerics.elementary import frozen, is_double, log1p_square, polynomial, sinh, smallest
from tailmix.numerics.linalg import matmul

_REACH = 12  # in t; beyond it a tail is taken to be a power of x
# Lobatto's rule on [0, 1]. Its last node is the first of the next interval.
_NODES = np.array([0, (1 - 5**-0.5) / 2, (1 + 5**-0.5) / 2, 1])
_WEIGHTS = np.array([1, 5, 5, 1]) / 12
_TO_POWERS = np.linalg.inv(np.vander(_NODES, increasing=True))
# Laws more concentrated than this are smooth at zero, and their mass may lie far from it.
_SMOOTH_CONCENTRATION, _LEAST_SCALE, _SLOWEST_FALL = 5, 0.01, 0.05


def _frame(margins: GH) -> tuple[Array, Array]:
    """The centre and scale, which resolve the density's peak at zero as well as its bulk."""
    bulk, width = margins._bulk()
    if isinstance(margins.mixing, PointMass):
        return bulk, width
    (p, a, b), c = margins.mixing._gig(), margins.mixing._peak()
    smooth = 1 / (1 + jnp.square(_SMOOTH_CONCENTRATION**2 / (p * p + a * b)))
    squared_scale = smooth + (1 - smooth) * b / (b + 2 * c) + _LEAST_SCALE**2
    return smooth * bulk, width * jnp.sqrt(squared_scale)


class _Table(NamedTuple):
    """With a row for each law. Distances are in intervals of the grid."""

    log_odds: Array  # at the edges of the intervals
    slopes: Array  # of the distance in the log odds, there
    powers: Array  # of the log density of t within each interval; shape (m, 4, intervals)


def _edges(like: Array) -> tuple[np.ndarray, float]:
    """Of the intervals in t, and their width. None is at zero, where a density may have a pole."""
    step = 1 / 24 if is_double(like) else 1 / 12
    return np.arange(-_REACH, _REACH, step) + step / 2, step


def _lowest(like: Array) -> float:
    """The least log density, which keeps sums and their reciprocals within the type."""
    return 0.8 * math.log(smallest(like))


def _tabulate(margins: GH, centre: Array, scale: Array) -> _Table:
    (edges, step), dtype = _edges(scale), scale.dtype
    t = np.append((edges[:-1, None] + step * _NODES[:-1]).ravel(), edges[-1])
    each = jax.tree.map(lambda leaf: leaf[..., None], margins)
    log_density = each.log_prob(centre + scale * np.sinh(t).astype(dtype))
    log_density += jnp.log(scale) + np.log(np.cosh(t)).astype(dtype)
    log_density = jnp.maximum(log_density, _lowest(scale))
    at_edges = log_density[:, ::3]
    at_nodes = jnp.stack([log_density[:, node : len(t) - 3 + node : 3] for node in range(4)])

    def tail_mass(end: int, inner: int) -> Array:
        fall = jnp.maximum((at_edges[:, inner] - at_edges[:, end]) / step, _SLOWEST_FALL)
        return (jnp.exp(at_edges[:, end]) / fall)[:, None]

    masses = (jnp.exp(at_nodes) * (step * _WEIGHTS).astype(dtype)[:, None, None]).sum(0)
    below = jnp.cumsum(jnp.concatenate([tail_mass(0, 1), masses], 1), 1)
    above = lax.cumsum(jnp.concatenate([masses, tail_mass(-1, -2)], 1), 1, reverse=True)
    powers = matmul(jnp.asarray(_TO_POWERS, dtype), at_nodes.swapaxes(0, 1))
    slopes = jnp.exp(jnp.log(below * above) - at_edges) / step
    return _Table(jnp.log(below) - jnp.log(above), slopes, powers)


def _look_up(table: _Table, log_odds: Array) -> tuple[Array, Array]:
    """For one law: the distance along the grid, and the log density of t there."""
    place = jnp.searchsorted(*frozen((table.log_odds[1:-1], log_odds)))
    ends = (column[side] for column in table[:2] for side in (slice(-1), slice(1, None)))
    # One row for each interval, so that a derivative scatters once.
    rows = jnp.stack([*ends, *table.powers], 1).at[place].get(mode="promise_in_bounds")
    low, high, left, right, *powers = stored(list(rows.T))
    within = jnp.where(log_odds < low, low, jnp.where(log_odds > high, high, log_odds))
    width, beyond = high - low, log_odds - within
    s = (within - low) / width
    s += s * (1 - s) * ((left * width - 1) * (1 - s) - (right * width - 1) * s)  # Hermite's cubic
    distance = place.astype(s.dtype) + s + beyond * jnp.where(beyond < 0, left, right)
    return distance, polynomial(powers, s) - jnp.abs(beyond)


def quantiles_and_log_densities(margins: GH, log_odds: Array) -> tuple[Array, Array]:
    """For a batch of m centred laws, and the log odds of points under each, of shape (m, n)."""
    centre, scale = (x[:, None] for x in _frame(frozen(margins)))
    (edges, step), reach = _edges(scale), -_lowest(scale) - 8
    table, log_odds = _tabulate(margins, centre, scale), jnp.clip(log_odds, -reach, reach)
    distance, log_density = jax.vmap(_look_up)(table, log_odds)
    stretched = sinh(float(edges[0]) + step * distance)
    return centre + scale * stretched, log_density - jnp.log(scale) - log1p_square(stretched) / 2
