"""Equation 4, the GH density, in a form without cancellation.

The marginal density is the joint density at c, the posterior peak of log Y, times the width of
that peak. The large terms are then a normal exponent and a fall of the mixing density from its own
peak. Both are negative, so nothing cancels in a skewed tail or near the normal limit, and a = 0 and
b = 0 need no special case.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from tailmix.numerics.elementary import frozen, largest, tangent_only
from tailmix.numerics.gig_integral import log_height, log_width, peak, width_jet
from tailmix.numerics.jet import Jet

Triple = tuple[Array, Array, Array]


class Marginal(NamedTuple):
    log_density: Array
    peak: Array  # of the posterior of log Y
    jet: Jet  # the posterior's cumulants about that peak


def marginalise(
    gig: Triple,
    prior_width: Array,
    white: Array,
    skew: Array,
    *,
    axis: int = -1,
    dimension: Array | None = None,
    degree: int = 0,
) -> Marginal:
    """Integrate Y out, given x - mu and gamma whitened along `axis`. Leaves out |Sigma|."""
    p, a, b = gig
    d = white.shape[axis] if dimension is None else dimension
    r, big_a, big_b = p - d / 2, a + jnp.square(skew).sum(axis), b + jnp.square(white).sum(axis)
    pole, beyond = (big_b == 0) & (r <= 0), big_b == jnp.inf
    big_b = jnp.where(pole | beyond, 1, big_b)
    c, jet = peak(r, big_a, big_b), width_jet(r, big_a, big_b, degree)

    residual = white - jnp.expand_dims(c, axis) * skew
    if white.shape[axis] == 1:
        residual = _refined(residual, white, skew, *(jnp.expand_dims(x, axis) for x in (r, a, b, c)))
    misfit = (residual * (residual / jnp.expand_dims(c, axis))).sum(axis)
    normal = -(misfit + d * (jnp.log(c) + math.log(2 * math.pi))) / 2
    value = normal + log_height(p, a, b, c, peak(p, a, b)) + (jet[0, 0, 0] - prior_width)
    limit = jnp.where(pole, jnp.inf, -jnp.inf)
    return Marginal(jnp.where((pole | beyond) & (prior_width < jnp.inf), limit, value), c, jet)


def _refined(residual: Array, *values: Array) -> Array:
    """Far out on the skewed side, white - skew c is all rounding. The equation of the peak,
    (a + skew^2) c^2 = 2 r c + b + white^2, gives the same difference from small terms."""
    white, skew, r, a, b, c = frozen(values)
    far = white * skew > a * c + b / c + jnp.abs(r)
    exact = (a * c - 2 * r - b / c) / jnp.where(far, white / c + skew, 1)
    return jnp.where(far, exact + tangent_only(residual), residual)


def log_density(gig: Triple, white: Array, skew: Array) -> Array:
    """`marginalise` for events on the last axis, where a scalar's square may overflow."""
    p, a, b = gig
    width, correction = log_width(p, a, b), 0
    if white.shape[-1] == 1:
        # A change of gauge, point by point, keeps b + white^2 within the range of the type.
        size = frozen(jnp.maximum(jnp.abs(white[..., 0]), jnp.sqrt(b)))
        limit = largest(size) ** 0.4
        k = jnp.where((size > limit) | (size < 1 / limit) & (size > 0), jnp.sqrt(size), 1)
        a, b, white, skew = a * k * k, b / k / k, white / k[..., None], skew * k[..., None]
        correction = jnp.log(k)
    return marginalise((p, a, b), width, white, skew).log_density - correction
