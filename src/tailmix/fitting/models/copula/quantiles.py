"""The quantiles of all the data under trial margins, from one pass over their densities.

A search for each quantile would take most of a fit. Instead the density is integrated along a grid
in t = asinh((x - centre) / scale), and t is interpolated as a function of the log odds. In float64
that is good to about 1e-8, or 1e-4 beyond the grid, and is differentiable like any arithmetic.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.gh.univariate import GH
from tailmix.distributions.mixing.base import PointMass
from tailmix.numerics.elementary import frozen, is_double, log1p_square, sinh, smallest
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
    return smooth * bulk, width * jnp.sqrt(
        smooth + (1 - smooth) * b / (b + 2 * c) + _LEAST_SCALE**2
    )


def quantiles_and_log_densities(margins: GH, log_odds: Array) -> tuple[Array, Array]:
    """For a batch of m centred laws, and the log odds of points under each, of shape (m, n)."""
    dtype, (centre, scale) = log_odds.dtype, _frame(frozen(margins))
    step = 1 / 24 if is_double(log_odds) else 1 / 12
    # No node is at zero, where a density may have a pole.
    edges = np.arange(-_REACH, _REACH, step) + step / 2
    t = np.append((edges[:-1, None] + step * _NODES[:-1]).ravel(), edges[-1])
    each = jax.tree.map(lambda leaf: leaf[..., None], margins)
    centre, scale = centre[:, None], scale[:, None]
    log_g = each.log_prob(centre + scale * np.sinh(t).astype(dtype))
    log_g = log_g + jnp.log(scale) + np.log(np.cosh(t)).astype(dtype)  # the density of t
    floor = 0.8 * math.log(smallest(log_g))
    log_g = jnp.maximum(log_g, floor)

    g, count = jnp.exp(log_g), len(edges) - 1
    at_nodes = [slice(node, node + 3 * count - 2, 3) for node in range(4)]
    masses = sum(
        float(step * weight) * g[:, own] for weight, own in zip(_WEIGHTS, at_nodes, strict=True)
    )
    first, last = (
        g[:, end, None]
        / jnp.maximum((log_g[:, inner] - log_g[:, end]) / step, _SLOWEST_FALL)[:, None]
        for end, inner in ((0, 3), (-1, -4))
    )
    below = jnp.cumsum(jnp.concatenate([first, masses], 1), 1)
    above = jax.lax.cumsum(jnp.concatenate([masses, last], 1), 1, reverse=True)
    odds, log_slope = jnp.log(below) - jnp.log(above), jnp.log(below * above) - log_g[:, ::3]
    powers = matmul(
        jnp.stack([log_g[:, own] for own in at_nodes], -1), jnp.asarray(_TO_POWERS.T, dtype)
    )
    ends = (
        odds[:, :-1],
        odds[:, 1:],
        *(jnp.exp(x) / step for x in (log_slope[:, :-1], log_slope[:, 1:])),
    )
    table = jnp.concatenate([jnp.stack(ends, -1), powers], -1)

    log_odds = jnp.clip(log_odds, floor + 8, -floor - 8)
    place = jax.vmap(jnp.searchsorted)(*frozen((odds[:, 1:-1], log_odds)))
    low, high, left, right, *powers = jnp.moveaxis(
        jax.vmap(lambda rows, i: rows[i])(table, place), -1, 0
    )
    width, within = (
        high - low,
        jnp.where(log_odds < low, low, jnp.where(log_odds > high, high, log_odds)),
    )
    s, beyond = (within - low) / width, log_odds - within
    s += s * (1 - s) * ((left * width - 1) * (1 - s) - (right * width - 1) * s)  # Hermite's cubic
    t = float(edges[0]) + step * (
        place.astype(dtype) + s + beyond * jnp.where(beyond < 0, left, right)
    )
    log_g = powers[0] + s * (powers[1] + s * (powers[2] + s * powers[3])) - jnp.abs(beyond)
    stretched = sinh(t)
    return centre + scale * stretched, log_g - jnp.log(scale) - log1p_square(stretched) / 2
