"""The GH density, in a form without cancellation.

The marginal density is the joint density at c, the posterior peak of log Y, times the width of
that peak. The large terms are then a normal exponent and a fall of the mixing density from its own
peak. Both are negative, so nothing cancels in a skewed tail or near the normal limit, and a = 0 and
b = 0 need no special case.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from tailmix.numerics.backend.jet import Jet
from tailmix.numerics.backend.kernels import scalars_together, stored
from tailmix.numerics.backend.short_axes import squared_norm
from tailmix.numerics.bessel.stirling import log_gamma_ratio
from tailmix.numerics.elementary import frozen, largest, log1p_square, smallest, tangent_only
from tailmix.numerics.gig.integral import converges, log_height, peak, width_jet

Triple = tuple[Array, Array, Array]


class Marginal(NamedTuple):
    log_density: Array
    peak: Array  # of the posterior of log Y
    jet: Jet  # the posterior's cumulants about that peak


class Prior(NamedTuple):
    """The mixing law, with the terms of its normaliser."""

    p: Array
    a: Array
    b: Array
    peak: Array
    log_width: Array
    log_peak: Array


def marginalise(
    prior: Prior, white: Array, skew: Array, d: Array | int, axis: int, degree: int
) -> Marginal:
    """Integrate Y out, given x - mu and gamma whitened along `axis`. Leaves out |Sigma|."""
    p, a, b, prior_peak, prior_width, log_peak = prior
    r, big_a, big_b = p - d / 2, a + squared_norm(skew, axis), b + stored(squared_norm(white, axis))
    pole, beyond = (big_b == 0) & (r <= 0), big_b == jnp.inf
    big_b = jnp.where(pole | beyond, 1, big_b)
    few_orders = not isinstance(d, int)  # d then counts the cells that each row has
    c, jet = stored(peak(r, big_a, big_b)), width_jet(r, big_a, big_b, degree, few_orders)

    if white.shape[axis] == 1:
        residual = _scalar_residual(white.squeeze(axis), skew.squeeze(axis), r, a, b, c)
        misfit = residual * (residual / c)
    else:
        misfit = stored(squared_norm(white, axis, less=(c, skew))) / c
    normal = -(misfit + d * (log_peak + math.log(2 * math.pi))) / 2
    value = normal + log_height(r, a, b, c, prior_peak) + (jet[0, 0, 0] - prior_width)
    limit = jnp.where(pole, jnp.inf, -jnp.inf)
    return Marginal(jnp.where((pole | beyond) & (prior_peak > 0), limit, value), c, jet)


def _scalar_residual(*values: Array) -> Array:
    """white - skew c, which far out on the skewed side is all rounding. There the equation of
    the peak, (a + skew^2) c^2 = 2 r c + b + white^2, gives it from small terms."""
    direct = values[0] - values[1] * values[-1]
    white, skew, r, a, b, c = frozen(values)
    inverse = 1 / c
    far = white * skew > a * c + b * inverse + jnp.abs(r)
    exact = (2 * r + b * inverse - a * c) / jnp.where(far, -white * inverse - skew, 1)
    return jnp.where(far, exact + tangent_only(direct), direct)


def log_density(
    gig: Triple, log_width: Array, white: Array, skew: Array, d: int, tilt: int = 0
) -> Array:
    """`marginalise` for events on the last axis, with the mixing density times (y / peak)^tilt."""
    c = peak(*gig)
    prior = Prior(gig[0] + tilt, *gig[1:], c, log_width, jnp.log(c))
    if white.shape[-1] > 1:
        return marginalise(prior, white, skew, d, -1, 0).log_density
    # A change of gauge, point by point, keeps b + white^2 within the range of the type.
    size = frozen(jnp.maximum(jnp.abs(white[..., 0]), jnp.sqrt(prior.b)))
    limit = largest(size) ** 0.4
    up = jnp.where((size > limit) | (size < 1 / limit) & (size > 0), size, 1)
    rate = frozen(jnp.maximum(prior.a + jnp.square(skew[..., 0]), 1))
    up = jnp.clip(up, 1e4 * smallest(up), jnp.maximum(largest(up) / 1e4 / rate, 1))
    down = lax.rsqrt(up)
    prior = prior._replace(a=prior.a * up, b=prior.b * down**2, peak=prior.peak * down**2)
    white, skew = white[..., 0] * down, skew[..., 0] * (up * down)
    prior, white, skew = scalars_together((prior, white, skew))
    return marginalise(prior, white[None], skew[None], 1, 0, 0).log_density


def log_student_density(gig: Triple, white: Array, d: Array | int, axis: int = -1) -> Array:
    """`log_density` for a = 0 and no skew."""
    shape, b = jnp.where(converges(*gig), -gig[0], jnp.nan), gig[2]
    if white.shape[axis] > 1:
        log_distance = jnp.log1p(squared_norm(white, axis) / b)
    else:
        log_distance = log1p_square(white.squeeze(axis) * lax.rsqrt(b))
    level = stored(log_gamma_ratio(shape, d / 2) - d / 2 * jnp.log(math.pi * b))
    return level - (shape + d / 2) * log_distance
