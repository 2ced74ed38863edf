"""P(low < k Y + sqrt(Y) L Z <= high), as the mean of several scrambled Sobol estimates."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tailmix.numerics.box.normal import log_weights, minimax_shifts
from tailmix.numerics.box.proposal import Proposal
from tailmix.numerics.elementary import frozen, largest
from tailmix.numerics.linalg import cholesky, diagonal, outer
from tailmix.numerics.tails.gig_tail import LogGIG

REPLICATES = 8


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
    scale, far = jnp.sqrt(diagonal(dispersion)), largest(high) ** 0.25

    def standard(end: Array) -> Array:
        return jnp.clip(
            jnp.where(jnp.isinf(end), 0, end) / scale + frozen(jnp.where(jnp.isinf(end), end, 0)),
            -far,
            far,
        )

    one_sided, skew = low is None, skew / scale
    low, high = standard(jnp.full_like(high, -jnp.inf) if low is None else low), standard(high)
    # The tightest limits go first, where the points are most even.
    order = jnp.argsort(
        frozen(
            jax.scipy.special.log_ndtr(jnp.minimum(high - skew, skew - low))
            + jnp.log(jnp.minimum(high - low, 1))
        )
    )
    factor = cholesky((dispersion / outer(scale, scale))[order][:, order])
    pivots = diagonal(factor)
    lower, (low, high, skew) = (
        factor / pivots[:, None],
        (x[order] / pivots for x in (low, high, skew)),
    )

    def limits(ends: Array, u: Array) -> Array:
        root = jnp.exp(jnp.clip(u / 2, -np.log(far), np.log(far)))
        return ends[:, None] / root - skew[:, None] * root

    def target(u: Array) -> tuple[Array, Array]:
        shifts, bound = minimax_shifts(*frozen((lower, limits(low, u).T, limits(high, u).T)))
        return shifts, bound + (0 if mixing is None else frozen(mixing).log_density(u))

    if mixing is None:
        zero = jnp.zeros_like(high[:1])
        fixed = zero, zero, target(zero)[0].T
    else:
        proposal = Proposal.of(target, frozen(1 + mixing.right + mixing.left) ** -0.5)

    def estimate(key: Array) -> Array:
        uniform = _scrambled_points(key, len(high) + 1, points // REPLICATES, high.dtype)
        u, log_proposal, shifts = fixed if mixing is None else proposal.draw(uniform[0])
        log_ratio = 0 if mixing is None else mixing.log_density(u) - log_proposal
        uniform = uniform[: len(high)] if mixing is None else uniform[1:]
        top = jnp.broadcast_to(limits(high, u), uniform.shape)
        logs = log_ratio + log_weights(
            lower, None if one_sided else limits(low, u), top, shifts, uniform
        )
        return jnp.exp(logs).mean()

    estimates = lax.map(jax.checkpoint(estimate), jax.random.split(key, REPLICATES))
    value, unit = estimates.mean(), frozen(jnp.where(estimates.any(), estimates.max(), 1))
    error = unit * frozen(estimates / unit).std(ddof=1) / np.sqrt(REPLICATES)
    invalid = jnp.where((low <= high).all() & ~jnp.isnan(factor.sum() + skew.sum()), 0, jnp.nan)
    return value - frozen(jnp.maximum(value - 1, 0)) + invalid, error + invalid


@functools.cache
def _sobol_bits(dimension: int, count: int) -> np.ndarray:
    from scipy.stats import qmc  # takes longer to import than this library

    points = qmc.Sobol(dimension, bits=32, rng=0).random(count)
    return (points.T * 2.0**32).astype(np.uint32)


def _scrambled_points(key: Array, dimension: int, count: int, dtype: np.dtype) -> Array:
    """A random digital shift makes each point uniform, and keeps the set as even as it was."""
    bits = _sobol_bits(dimension, count) ^ jax.random.bits(key, (dimension, 1), np.uint32)
    kept = min(jnp.finfo(dtype).nmant, 32)
    return ((bits >> (32 - kept)).astype(dtype) + 0.5) / 2.0**kept
