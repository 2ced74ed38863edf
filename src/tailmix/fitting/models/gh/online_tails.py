"""Keeping the tails of an online fit free to move.

The lighter the tails, the less a row says about its Y, and the slower EM changes them: at the
normal limit, not at all. A batch fit has L-BFGS for that. A stream has one pass, so it stays a
little away from the limit, and lengthens the step by the share of information that is missing.
"""

import math

import jax.numpy as jnp
from jax import Array

from tailmix.fitting.models.gh.parameters import Fixed, Parameters
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.elementary import asinh, sinh
from tailmix.numerics.linalg import outer

# A t law of 200 degrees of freedom, which costs normal data 2e-5 nats a row.
_MOST_CONCENTRATION = 100
# The most that acceleration adds to Var log Y in one step, so that no single row overshoots.
_MOST_EXTRA_VARIANCE = 0.1
# A fit to normal data often explains a slight skewness by light tails and a huge gamma, from which
# EM hardly moves. Such a start is recognised by these three limits.
_LIGHT_TAILS, _SLIGHT_SKEWNESS, _LARGE_SKEW_VARIANCE = 10, 0.5, 0.1


def _squared_skew(point: Parameters) -> Array:
    """gamma' Sigma^-1 gamma."""
    return jnp.square(point.white_gamma()).sum()


def off_the_normal_limit(point: Parameters, fixed: Fixed) -> Parameters:
    """The point or, if it is nearly normal, a symmetric one with its mean and covariance."""
    concentration = point.concentration()
    # Along gamma: the variance from Y over that from the normal part, and about the skewness.
    ratio = _squared_skew(point) / concentration
    skewness = jnp.sqrt(ratio / concentration) * (3 + 2 * ratio) / (1 + ratio) ** 1.5
    trapped = (concentration > _LIGHT_TAILS) & (skewness < _SLIGHT_SKEWNESS)
    trapped = trapped & (ratio > _LARGE_SKEW_VARIANCE) | (concentration > _MOST_CONCENTRATION)

    frame = point.whitening
    skew = point.white_gamma()
    p, omega = sinh(point.shape) * jnp.minimum(_MOST_CONCENTRATION / concentration, 1)
    symmetric = Parameters(
        mu=jnp.where(fixed.holds_mu, point.mu, point.mu + point.gamma),
        gamma=0 * point.gamma,
        whitening=frame.fitted(
            jnp.eye(len(skew), dtype=skew.dtype) + outer(skew, skew) / concentration
        ),
        shape=asinh(jnp.stack([jnp.where(jnp.isinf(fixed.order), p, fixed.order), omega])),
    )
    return choose(fixed.shape_moves.any() & trapped, symmetric, point)


def accelerated_mixing(old: Array, change: Array, point: Parameters, fixed: Fixed) -> Array:
    """The averages of (log y, 1 / y, y) after EM's `change`, with a longer step in their spread.

    The spread is measured by the Jensen gaps log E[1 / y] + E[log y] and log E[y] - E[log y], each
    about Var log Y / 2.
    """
    sign, d = jnp.array([1, -1], old.dtype), len(point.mu)
    step = jnp.log1p(change[1:] / old[1:]) + sign * change[0]
    gaps = jnp.log(old[1:]) + sign * old[0] + step
    # One gap may be unbounded. An edge of the family is fitted from the other alone.
    first = jnp.where(fixed.edge == 0, gaps[0] < gaps[1], fixed.edge < 0)
    gap, step = choose(first, (gaps[0], step[0]), (gaps[1], step[1]))

    # About the precision with which a row measures log Y, whose own is the concentration.
    precision = math.sqrt(d * (d + 3)) / 2 + _squared_skew(point)
    gain = jnp.square(jnp.minimum(point.concentration(), _MOST_CONCENTRATION) / precision)
    extra = jnp.clip(gain * step, -gap / 2, _MOST_EXTRA_VARIANCE / 2)
    target = jnp.maximum(gap + extra, 0.5 / _MOST_CONCENTRATION)
    growth = jnp.where(fixed.shape_moves.any(), target / gap - 1, 0)
    return (old + change) * jnp.exp(jnp.pad(growth * jnp.minimum(gaps, 2 * gap), (1, 0)))
