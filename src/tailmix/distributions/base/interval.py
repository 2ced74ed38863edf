"""The probability of an interval under a scalar law, without cancellation."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.tails import Tails
from tailmix.numerics.elementary import epsilon, frozen, log_complement

# Gauss-Legendre quadrature of the density serves where the tail changes by less than this log
# ratio, and a difference of tails would lose over one digit.
_NARROW = 0.1
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)
# The rule needs a density that is smooth within this many widths of the interval's middle.
_CLEARANCE = 4


def log_interval_probability(law: Tails, low: Array, high: Array) -> Array:
    """log P(low < X <= high)."""
    low, high = jnp.broadcast_arrays(low, high, jnp.zeros(law.batch_shape, low.dtype))[:2]
    origin, centred = law._centred()
    # The smaller tails keep their digits, and those are the upper ones above the bulk.
    upper = low > frozen(origin + centred._bulk()[0])
    inner, outer = law._log_probability(jnp.where(upper, *_both_orders(low, high)), upper)

    empty = (inner == -jnp.inf) | (low == high)
    log_ratio = jnp.where(empty, -1, outer - inner)
    could_cancel = (log_ratio > -_NARROW) & jnp.isfinite(high - low)
    difference = inner + log_complement(jnp.minimum(log_ratio, -epsilon(inner) / 2))

    start = jnp.where(could_cancel, low, law._support()[1])
    width = jnp.where(could_cancel, high - low, 0)
    integral, smooth = _by_quadrature(law, start, width)
    clear = jnp.abs(start + width / 2 - origin) > _CLEARANCE * width
    value = jnp.where(could_cancel & (clear | smooth), integral, difference)
    return jnp.where(low <= high, jnp.where(empty, -jnp.inf, value), jnp.nan)


def _both_orders(low: Array, high: Array) -> tuple[Array, Array]:
    return jnp.stack([low, high]), jnp.stack([high, low])


def _by_quadrature(law: Tails, start: Array, width: Array) -> tuple[Array, Array]:
    """The log of the density's integral, and whether the density looks smooth at the nodes."""
    nodes, weights = (
        x.astype(width.dtype).reshape(-1, *[1] * width.ndim) for x in (_NODES, _WEIGHTS)
    )
    log_density = law.log_prob(start + width * (1 + nodes) / 2)
    log_mean = jax.nn.logsumexp(log_density + np.log(weights / 2), axis=0)
    # The highest Legendre coefficient that the nodes can show; the error is about its square.
    quartic = np.polynomial.Legendre.basis(4)(nodes).astype(width.dtype)
    roughness = jnp.abs((weights * quartic * jnp.exp(frozen(log_density - log_mean))).sum(0))
    smooth = roughness < epsilon(width) ** 0.6
    return log_mean + jnp.log(jnp.where(width > 0, width, 1)), smooth
