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

from tailmix.numerics import trapezoid
from tailmix.numerics.elementary import frozen, hypot, largest, log_ratio
from tailmix.numerics.jet import Jet, cumulants, indices, with_jet
from tailmix.numerics.peak import Peak
from tailmix.numerics.summary import summary_with_boundary

LOG, LINEAR, INVERSE = (1, 0, 0), (0, 1, 0), (0, 0, 1)


def converges(p: Array, a: Array, b: Array) -> Array:
    return ((a > 0) | (a == 0) & (p < 0)) & ((b > 0) | (b == 0) & (p > 0))


def peak(p: Array, a: Array, b: Array) -> Array:
    """The point c, a constant to autodiff. NaN where the integral diverges."""
    p, a, b = frozen((p, a, b))
    total = hypot(jnp.abs(p), jnp.sqrt(a) * jnp.sqrt(b)) + jnp.abs(p)
    c = jnp.where(p >= 0, total, b) / jnp.where(p >= 0, a, total)
    return jnp.where(converges(p, a, b), c, jnp.nan)


def log_height(p: Array, a: Array, b: Array, y: Array, c: Array) -> Array:
    """The log of y^p exp(-(a y + b / y) / 2), less its value at c."""
    return p * log_ratio(y, c) - (a * (y - c) - b / c * jnp.maximum((y - c) / y, -largest(y))) / 2


def log_width(p: Array, a: Array, b: Array) -> Array:
    return _jet(p, -a / 2, -b / 2, degree=0)[0, 0, 0]


def width_jet(p: Array, a: Array, b: Array, degree: int) -> Jet:
    """`log_width` and the joint cumulants of (log(y / c), y - c, 1 / y - 1 / c).

    One that diverges at a = 0 or b = 0 is huge but finite, so that it drops out of a chain rule
    whose other factor is zero.
    """
    return _jet(p, -a / 2, -b / 2, degree=degree)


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


def _evaluate(p: Array, linear: Array, inverse: Array, *, degree: int) -> Sequence[Array]:
    a, b = -2 * linear, -2 * inverse
    v, z = jnp.abs(p), jnp.sqrt(a) * jnp.sqrt(b)
    if degree == 0:
        return summary_with_boundary(v, z, 0)
    if degree == 1:
        width, mean, log_spread = summary_with_boundary(v, z, 1)
        # The recurrence of K in its order gives E[1 / y] and E[y] from one positive sum.
        excess = [jnp.exp(log_spread + jnp.log(rate / 2)) for rate in (a, b)]
        values = [width, *excess, jnp.where(p < 0, -mean, mean)]
    else:
        values = _by_general_rule(p, a, b, degree)
    diverges = [(a == 0) & (v <= j) | (b == 0) & (v <= k) for _, j, k in indices(3, degree)]
    return [jnp.where(flag, largest(z) ** 0.5, x) for flag, x in zip(diverges, values, strict=True)]


_jet = with_jet("gig_integral", _evaluate)
