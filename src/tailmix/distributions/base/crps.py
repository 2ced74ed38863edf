"""The continuous ranked probability score of a scalar law, from its tail probabilities.

The score of an outcome at the centre c of the law is the integral of F^2 below c and of (1 - F)^2
above it. From there it changes at the rate 2 F - 1. So each outcome costs one short integral, and
no moment of the law is needed. The integrals are split at zero, where a density may have a pole.
"""

import jax.numpy as jnp
from jax import Array

from tailmix.distributions.base.tails import Tails
from tailmix.numerics.backend.blocks import in_blocks
from tailmix.numerics.elementary import frozen
from tailmix.numerics.line import ray_rule


def ranked_probability_score(law: Tails, x: Array) -> Array:
    origin, law = law._centred()
    x, (centre, scale) = x - origin, frozen(law._bulk())
    centre, scale = jnp.broadcast_arrays(centre, scale, jnp.zeros(law.batch_shape, x.dtype))[:2]
    at_centre, at_zero = _scores_at_landmarks(law, centre, scale)

    finite = jnp.isfinite(x)
    outcome = jnp.where(finite, x, centre)
    beyond_zero = outcome * centre < 0
    start = jnp.where(beyond_zero, 0, centre)

    def rise(outcome: Array, start: Array) -> Array:
        side = jnp.where(outcome >= start, 1, -1)
        length = side * (outcome - start)
        distances, weights = ray_rule(jnp.broadcast_to(scale, length.shape), length)
        return length - 2 * (weights * _tail(law, start, side, distances)).sum(0)

    if law.batch_shape or not outcome.ndim:
        change = rise(outcome, start)
    else:
        change = in_blocks(rise, outcome, start, cells_a_row=256)
    score = jnp.where(beyond_zero, at_zero, at_centre) + change
    diverges = ~law._has_absolute_moment(0.5) | jnp.isinf(x)
    return jnp.where(jnp.isnan(x + score), jnp.nan, jnp.where(diverges, jnp.inf, score))


def _scores_at_landmarks(law: Tails, centre: Array, scale: Array) -> tuple[Array, Array]:
    """The scores of an outcome at the centre, and of one at zero."""
    outwards, gap = jnp.where(centre >= 0, 1, -1), jnp.abs(centre)
    rays = ray_rule(scale), ray_rule(scale), ray_rule(scale, gap)
    starts, sides = (centre, 0 * centre, centre), (outwards, -outwards, -outwards)

    # One call for all three rays compiles one copy of the tail's quadrature.
    def joined(values: tuple[Array, ...]) -> Array:
        pairs = zip(values, rays, strict=True)
        return jnp.concatenate([jnp.broadcast_to(x, ray[0].shape) for x, ray in pairs])

    distances, weights = (jnp.concatenate(parts) for parts in zip(*rays, strict=True))
    tails = _tail(law, joined(starts), joined(sides), distances)
    at_centre = (weights * tails * tails).sum(0)
    towards_zero = (weights * tails)[-len(rays[2][0]) :].sum(0)
    return at_centre, at_centre + gap - 2 * towards_zero


def _tail(law: Tails, start: Array, side: Array, distances: Array) -> Array:
    """The probability of lying beyond each distance from `start`, on the side of this sign."""
    return jnp.exp(law._log_probability(start + side * distances, side > 0))
