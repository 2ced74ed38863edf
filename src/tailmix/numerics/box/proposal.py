"""A law to draw U = log(Y / c) from, which follows the density of U times the box's probability."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tailmix.numerics.elementary import asinh, epsilon, largest, sinh

_KNOTS, _ZOOMS = 24, 3
# Knots span where the target is within this many nats of its top.
_DEPTH = 10
# Beyond them the proposal falls this much more slowly than the target, so weights stay bounded.
_TAIL_SLOWING = 0.5


class Proposal(NamedTuple):
    """Its log density is linear between knots, and beyond them."""

    knots: Array
    log_heights: Array
    shifts: Array  # of the normal part at each knot

    @staticmethod
    def of(target: Callable[[Array], tuple[Array, Array]], width: Array) -> "Proposal":
        """`target` gives the shifts and a log height. `width` is about the spread of U."""
        edge = np.log(largest(width)) / 2
        shares = np.linspace(0, 1, _KNOTS, dtype=width.dtype)

        def zoom(span: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], Proposal]:
            centre, left, right = span
            first, last = asinh((left - centre) / width), asinh((right - centre) / width)
            knots = centre + width * sinh(first + (last - first) * shares)
            shifts, heights = target(knots)
            heights = jnp.maximum(jnp.nan_to_num(heights - jnp.nanmax(heights), nan=-np.inf), -300)
            high = jnp.pad(heights > -_DEPTH, 1)
            near = high[:-2] | high[1:-1] | high[2:]
            left, right = knots.min(where=near, initial=edge), knots.max(where=near, initial=-edge)
            span = knots[heights.argmax()], left, right
            return span, Proposal(knots, heights, shifts)

        ends = jnp.minimum(1e3 * width, edge).astype(width.dtype)
        found = lax.scan(zoom, (0 * width, -ends, ends), length=_ZOOMS)[1]
        return Proposal(*(leaf[-1] for leaf in found))

    def draw(self, uniform: Array) -> tuple[Array, Array, Array]:
        """Values of U, their log densities, and their shifts as columns."""
        knots, heights = self.knots, jnp.maximum(self.log_heights, -2 * _DEPTH)
        widths = jnp.diff(knots)
        slopes = jnp.diff(heights) / widths
        least = 1 / (knots[-1] - knots[0])
        falls = jnp.maximum(_TAIL_SLOWING * jnp.stack([slopes[0], -slopes[-1]]), least)
        # Each piece starts at a knot, and runs in a direction at a rate of fall.
        starts, levels = (jnp.concatenate([x[:1], x]) for x in (knots, heights))
        rates = jnp.concatenate([falls[:1], -slopes, falls[1:]])
        rates = jnp.where(jnp.abs(rates) < 1e-3 * least, 1e-3 * least, rates)
        reach = -jnp.expm1(-rates * jnp.pad(widths, 1, constant_values=np.inf))
        masses = jnp.exp(levels) * reach / rates
        bounds = jnp.cumsum(masses)

        mass = uniform * bounds[-1]
        piece = (mass[:, None] >= bounds[:-1]).sum(1)
        share = (mass - (bounds - masses)[piece]) / masses[piece]
        share = jnp.clip(jnp.where(piece == 0, 1 - share, share), 0, 1 - epsilon(share))
        fall = -jnp.log1p(-share * reach[piece])
        u = starts[piece] + jnp.where(piece == 0, -1, 1) * fall / rates[piece]

        left = jnp.clip(piece - 1, 0, len(widths) - 1)
        along = jnp.clip((u - knots[left]) / widths[left], 0, 1)
        shifts = self.shifts.T[:, left] + along * jnp.diff(self.shifts, axis=0).T[:, left]
        return u, levels[piece] - fall - jnp.log(bounds[-1]), shifts
