"""The integral I(p, a, b) of y^(p-1) exp(-(a y + b / y) / 2) over y > 0, and its derivatives.

With c the peak of the integrand in log y,

    log I = p log c - (a c + b / c) / 2 + log_width.

The first terms are large and are what cancels in a density, so callers combine them by hand.
This module supplies the small remainder. The split holds for any c, which is therefore a constant
to autodiff: the derivatives of `log_width` are cumulants about it.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from tailmix.numerics.backend.jet import Jet, cumulants, indices, with_jet
from tailmix.numerics.backend.kernels import scalars_together
from tailmix.numerics.bessel import trapezoid
from tailmix.numerics.bessel.integrand import Peak
from tailmix.numerics.bessel.rules import moments_by_order, moments_with_boundary
from tailmix.numerics.elementary import frozen, hypot, largest, smallest

LOG, LINEAR, INVERSE = (1, 0, 0), (0, 1, 0), (0, 0, 1)
# The boundaries a = 0 and b = 0, by the sign that p has on each.
INVERSE_GAMMA_EDGE, INTERIOR, GAMMA_EDGE = -1, 0, 1


def converges(p: Array, a: Array, b: Array) -> Array:
    return ((a > 0) | (a == 0) & (p < 0)) & ((b > 0) | (b == 0) & (p > 0))


def peak(p: Array, a: Array, b: Array) -> Array:
    """The point c, a constant to autodiff. NaN where the integral diverges."""
    p, a, b = frozen((p, a, b))
    return _peak_from(p, a, b, hypot(jnp.abs(p), jnp.sqrt(a) * jnp.sqrt(b)))


def smooth_peak(p: Array, a: Array, b: Array) -> Array:
    """The value of `peak`, with its derivatives, also at a = 0 and b = 0."""
    size = frozen(jnp.maximum(jnp.abs(p), jnp.sqrt(a) * jnp.sqrt(b)))
    return _peak_from(p, a, b, size * jnp.sqrt(jnp.square(p / size) + (a / size) * (b / size)))


def _peak_from(p: Array, a: Array, b: Array, curvature: Array) -> Array:
    total = curvature + jnp.where(p >= 0, p, -p)
    c = jnp.where(p >= 0, total, b) / jnp.where(p >= 0, a, total)
    return jnp.where(converges(p, a, b), c, jnp.nan)


def log_height(p: Array, a: Array, b: Array, y: Array, c: Array) -> Array:
    """The log of y^p exp(-(a y + b / y) / 2), less its value at c."""
    ratio = y * (1 / c)
    near = (ratio > smallest(y) ** 0.5) & (ratio < largest(y) ** 0.5)
    # The terms cancel as y nears c, so there all three must see the same rounding of the ratio.
    log = jnp.log(jnp.where(near, ratio, y)) - jnp.where(near, 0, jnp.log(c))
    rise = jnp.where(near, c * (ratio - 1), y - c)
    return p * log - (a * rise - b / c * jnp.maximum(rise / y, -largest(y))) / 2


def log_width(p: Array, a: Array, b: Array) -> Array:
    return _jet(p, -a / 2, -b / 2, degree=0, few_orders=False)[0, 0, 0]


def width_jet(p: Array, a: Array, b: Array, degree: int, few_orders: bool = False) -> Jet:
    """`log_width` and the joint cumulants of (log(y / c), y - c, 1 / y - 1 / c).

    One that diverges at a = 0 or b = 0 is huge but finite, so that it drops out of a chain rule
    whose other factor is zero. `few_orders` says that p takes few values along its last axis.
    """
    return _jet(p, -a / 2, -b / 2, degree=degree, few_orders=few_orders)


def variance(p: Array, a: Array, b: Array) -> Array:
    """Var Y, as E[Y] times the rise of E[Y] from order p to p + 1. Finite, even if it diverges."""
    higher = jnp.where(converges(p + 1, a, b), p + 1, p)
    c, next_c = peak(p, a, b), peak(higher, a, b)
    excess, next_excess = (width_jet(order, a, b, 1)[LINEAR] for order in (p, higher))
    between_peaks = frozen(2 * next_c / (a * next_c + b / c))
    return jnp.minimum((c + excess) * (between_peaks + (next_excess - excess)), largest(c))


def _by_general_rule(p: Array, a: Array, b: Array, degree: int) -> list[Array]:
    # A negative order is the mirror image, y -> 1 / y, which swaps the last two statistics.
    mirrored, wanted = p < 0, indices(3, degree)[1:]
    c = peak(jnp.abs(p), jnp.where(mirrored, b, a), jnp.where(mirrored, a, b))
    log_c = jnp.log(c)
    width, moments = trapezoid.integrate(
        Peak.of(jnp.abs(p), jnp.sqrt(a) * jnp.sqrt(b)),
        degree,
        lambda node: [node.monomial(i, j, k, log_c) for i, j, k in wanted],
    )
    found = cumulants({(i, j, k): x * c**j for (i, j, k), x in zip(wanted, moments, strict=True)})
    swapped = [
        jnp.where(mirrored, (-1) ** i * found[i, k, j], found[i, j, k]) for i, j, k in wanted
    ]
    return [width, *swapped]


def _evaluate(
    p: Array, linear: Array, inverse: Array, *, degree: int, few_orders: bool
) -> Sequence[Array]:
    a, b = -2 * linear, -2 * inverse
    v, z = jnp.abs(p), jnp.sqrt(a) * jnp.sqrt(b)
    rule = moments_by_order if few_orders else moments_with_boundary
    if degree == 0:
        return rule(v, z, 0)
    if degree == 1:
        width, mean, log_spread = rule(v, z, 1)
        # The recurrence of K in its order gives E[1 / y] and E[y] from one positive sum.
        excess = [jnp.exp(log_spread + jnp.log(rate / 2)) for rate in (a, b)]
        values = [width, *excess, jnp.where(p < 0, -mean, mean)]
    else:
        values = _by_general_rule(p, a, b, degree)
    diverges = [(a == 0) & (v <= j) | (b == 0) & (v <= k) for _, j, k in indices(3, degree)]
    pairs = zip(diverges, values, strict=True)
    return scalars_together([jnp.where(flag, largest(z) ** 0.5, x) for flag, x in pairs])


_jet = with_jet("gig_integral", _evaluate)
