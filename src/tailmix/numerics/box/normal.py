"""The probability that L Z lies in a box, one coordinate after another (Genz, 1992).

Each Z is drawn inside the interval that the earlier ones leave it, and from a normal law whose mean
is shifted towards where the box needs it. The minimax shifts of Botev (2017) keep the weights
nearly constant however rare the box is. Here L has a unit diagonal.
"""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import erfcx, ndtri

from tailmix.numerics.elementary import epsilon, largest, smallest
from tailmix.numerics.linalg import diagonal, matmul

_NEWTON_STEPS = 5
_ROOT_HALF = math.sqrt(0.5)


def _mirrored(low: Array, high: Array) -> tuple[Array, Array, Array]:
    """The interval or its mirror image, whichever lies lower, where a cdf keeps its digits."""
    flip = low > -high
    return jnp.where(flip, -1, 1), jnp.where(flip, -high, low), jnp.where(flip, -low, high)


def _truncated(low: Array, high: Array) -> tuple[Array, Array, Array]:
    """The log mass, the mean and one less the variance of a standard normal law on an interval."""
    sign, low, high = _mirrored(low, high)
    high = jnp.clip(high, -(largest(high) ** 0.25), 8)
    low = jnp.maximum(low, high - 30)
    # Masses are in units of the density at `high`, and this is that at `low`.
    fall = jnp.exp((high - low) * (high + low) / 2)
    mass = math.sqrt(math.pi / 2) * (erfcx(-_ROOT_HALF * high) - fall * erfcx(-_ROOT_HALF * low))
    width = jnp.maximum(high - low, smallest(low))
    narrow = width * (1 + jnp.abs(high)) < epsilon(low) ** 0.3
    mass = jnp.where(narrow, width, mass)
    mean = jnp.clip(jnp.where(narrow, high, (fall - 1) / mass), low, high)
    unknown = jnp.where(narrow | (high < -20), 1, mean * mean + (high - low * fall) / mass)
    log_mass = jnp.log(mass) - (high * high + math.log(2 * math.pi)) / 2
    return log_mass, sign * mean, jnp.clip(unknown, 0, 1)


def minimax_shifts(lower: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """The shifts for boxes along the first axis, and bounds on their log probabilities.

    At the saddle point, the truncated means m satisfy m = mean(box - (L L' - I) m).
    """
    identity = jnp.eye(len(lower), dtype=lower.dtype)
    coupling = matmul(lower, lower.T) - identity

    def newton(_: Array, means: Array) -> Array:
        pull = matmul(means, coupling)
        _, target, slope = _truncated(low - pull, high - pull)
        jacobian = identity + slope[:, :, None] * coupling
        return means + jnp.linalg.solve(jacobian, (target - means)[..., None])[..., 0]

    means = lax.fori_loop(0, _NEWTON_STEPS, newton, jnp.zeros_like(low))
    shifts, pull = matmul(means, lower - identity), matmul(means, coupling)
    bound = (_truncated(low - pull, high - pull)[0] - shifts * (shifts / 2 + means)).sum(1)
    # Far out, Newton's method may not have settled. No box is likelier than its tightest side.
    distance = jnp.maximum(jnp.maximum(low, -high), 0) * lax.rsqrt(1 + diagonal(coupling))
    bound = jnp.minimum(bound, -jnp.square(distance.max(1)) / 2)
    usable = jnp.isfinite(bound)
    return jnp.where(usable[:, None], shifts, 0), jnp.where(usable, bound, -(largest(bound) ** 0.5))


def log_weights(
    lower: Array, low: Array | None, high: Array, shifts: Array, uniform: Array
) -> Array:
    """One unbiased estimate for each point, as its logarithm. The points are on the last axis."""

    def cdf(x: Array) -> Array:
        return lax.erfc(-_ROOT_HALF * x) / 2

    def coordinate(carry: tuple[Array, Array], own: tuple) -> tuple[tuple[Array, Array], None]:
        (z, total), (place, row, low, high, shift, uniform) = carry, own
        offset = matmul(row, z) + shift
        if low is None:
            sign, below, mass = 1, 0, cdf(high - offset)
        else:
            sign, low, high = _mirrored(low - offset, high - offset)
            below = cdf(low)
            mass, uniform = cdf(high) - below, jnp.where(sign < 0, 1 - uniform, uniform)
        level = jnp.clip(below + uniform * mass, smallest(z) / epsilon(z), 1 - epsilon(z))
        step, possible = sign * ndtri(level), mass > smallest(z) / epsilon(z)
        total += jnp.where(possible, jnp.log(jnp.where(possible, mass, 1)), -jnp.inf)
        return (z.at[place].set(shift + step), total - shift * (shift / 2 + step)), None

    inputs = jnp.arange(len(lower)), lower, low, high, shifts, uniform
    return lax.scan(coordinate, (jnp.zeros_like(high), jnp.zeros_like(high[0])), inputs)[0][1]
