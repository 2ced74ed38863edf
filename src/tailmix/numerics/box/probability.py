"""P(low < k Y + sqrt(Y) L Z <= high), as the mean of several scrambled Sobol estimates."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import log_ndtr

from tailmix.numerics.box.normal import log_weights, minimax_shifts
from tailmix.numerics.box.proposal import Proposal
from tailmix.numerics.elementary import frozen, largest
from tailmix.numerics.linalg import cholesky, diagonal, outer
from tailmix.numerics.tails.gig_tail import LogGIG

REPLICATES = 8


class _Box(NamedTuple):
    """The problem with its coordinates reordered, and scaled so that L has a unit diagonal."""

    lower: Array
    skew: Array
    low: Array
    high: Array

    @staticmethod
    def of(skew: Array, dispersion: Array, low: Array, high: Array) -> "_Box":
        scale, far = jnp.sqrt(diagonal(dispersion)), largest(high) ** 0.25

        def standard(end: Array) -> Array:
            infinite = jnp.isinf(end)
            scaled = jnp.where(infinite, frozen(end), jnp.where(infinite, 0, end) / scale)
            return jnp.clip(scaled, -far, far)

        skew, low, high = skew / scale, standard(low), standard(high)
        # The tightest limits go first, where the points are most even.
        room = log_ndtr(jnp.minimum(high - skew, skew - low)) + jnp.log(jnp.minimum(high - low, 1))
        order = jnp.argsort(frozen(room))
        factor = cholesky((dispersion / outer(scale, scale))[order][:, order])
        pivots = diagonal(factor)
        return _Box(factor / pivots[:, None], *(x[order] / pivots for x in (skew, low, high)))

    def limits(self, u: Array) -> tuple[Array, Array]:
        """Those of L Z, with a column for each value of log Y."""
        reach = math.log(largest(u)) / 5
        root = jnp.exp(jnp.clip(u / 2, -reach, reach))
        drift = self.skew[:, None] * root
        return self.low[:, None] / root - drift, self.high[:, None] / root - drift

    def shifts_and_bounds(self, u: Array) -> tuple[Array, Array]:
        low, high = self.limits(u)
        return minimax_shifts(*frozen((self.lower, low.T, high.T)))


def _sampler(mixing: LogGIG | None, box: _Box) -> Callable[[Array], tuple[Array, Array, Array]]:
    """From uniform draws to values of log Y, their log weights, and their shifts."""
    if mixing is None:
        zero = jnp.zeros_like(box.high[:1])
        shifts = box.shifts_and_bounds(zero)[0].T
        return lambda uniform: (0 * uniform, zero, shifts)

    def target(u: Array) -> tuple[Array, Array]:
        shifts, bounds = box.shifts_and_bounds(u)
        return shifts, bounds + frozen(mixing).log_density(u)

    proposal = Proposal.of(target, width=frozen(1 + mixing.right + mixing.left) ** -0.5)

    def draw(uniform: Array) -> tuple[Array, Array, Array]:
        u, log_proposal, shifts = proposal.draw(uniform)
        return u, mixing.log_density(u) - log_proposal, shifts

    return draw


def box_probability(
    mixing: LogGIG | None,
    skew: Array,
    dispersion: Array,
    low: Array | None,
    high: Array,
    key: Array,
    points: int,
) -> tuple[Array, Array]:
    """The estimate and its standard error. `mixing` is the law of log Y, or None for Y = 1."""
    box = _Box.of(skew, dispersion, jnp.full_like(high, -jnp.inf) if low is None else low, high)
    draw = _sampler(mixing, box)

    def estimate(key: Array) -> Array:
        uniform = _scrambled_points(key, len(high) + 1, points // REPLICATES, high.dtype)
        u, log_ratio, shifts = draw(uniform[0])
        bottom, top = box.limits(u)
        logs = log_weights(box.lower, None if low is None else bottom, top, shifts, uniform[1:])
        return jnp.exp(log_ratio + logs).mean()

    estimates = lax.map(jax.checkpoint(estimate), jax.random.split(key, REPLICATES))
    value, unit = estimates.mean(), frozen(jnp.where(estimates.any(), estimates.max(), 1))
    error = unit * frozen(estimates / unit).std(ddof=1) / math.sqrt(REPLICATES)
    valid = (box.low <= box.high).all() & ~jnp.isnan(box.lower.sum() + box.skew.sum())
    value -= frozen(jnp.maximum(value - 1, 0))
    return jnp.where(valid, value, jnp.nan), jnp.where(valid, error, jnp.nan)


@functools.cache
def _sobol_bits(dimension: int, count: int) -> np.ndarray:
    from scipy.stats import qmc  # takes longer to import than this library

    points = qmc.Sobol(dimension, bits=32, rng=0).random(count)
    return (points.T * 2.0**32).astype(np.uint32)


def _scrambled_points(key: Array, dimension: int, count: int, dtype: np.dtype) -> Array:
    """A random digital shift makes each point uniform, and keeps the set as even as it was."""
    bits = jax.random.bits(key, (dimension, 1), np.uint32) ^ _sobol_bits(dimension, count)
    kept = min(jnp.finfo(dtype).nmant, 32)
    return ((bits >> (32 - kept)).astype(dtype) + 0.5) / 2.0**kept
