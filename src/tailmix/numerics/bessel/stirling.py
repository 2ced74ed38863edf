"""The boundary z = 0 in closed form: the gamma function, measured from its integrand's peak."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tailmix.numerics.backend.kernels import stored
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.elementary import frozen, is_double, polynomial
from tailmix.numerics.roots import with_slope

_SHIFT = 10  # from which Stirling's series is exact to rounding
_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)


def _shift_and_series(like: Array) -> tuple[int, tuple[float, ...]]:
    return (_SHIFT, _SERIES) if is_double(like) else (4, _SERIES[:4])


@jax.custom_jvp
def gamma_width(v: Array) -> Array:
    """log Gamma(v) + v - v log v."""
    small = v < _SHIFT
    low, high = jnp.where(small, v, 1), jnp.where(small, v + _SHIFT, v)
    inverse = 1 / high
    series = (math.log(2 * math.pi) - jnp.log(high)) / 2 + inverse * polynomial(_SERIES, inverse**2)
    # The recurrence, as a product of factors near one so that its logarithm stays small.
    product = math.prod((low + j) * (inverse * math.e) for j in range(_SHIFT))
    return series + jnp.where(
        small, low * jnp.log(high / low) - jnp.log(jnp.where(small, product, 1)), 0
    )


def gamma_width_slope(v: Array) -> Array:
    """digamma(v) - log v. Reverse mode would store every factor of the recurrence to find it."""
    shift, series = _shift_and_series(v)
    small = v < shift
    low, high = jnp.where(small, v, 1), jnp.where(small, v + shift, v)
    inverse = 1 / high
    slopes = [(2 * n + 1) * coefficient for n, coefficient in enumerate(series)]
    asymptotic = -inverse * (0.5 + inverse * polynomial(slopes, inverse**2))
    # The sum of 1 / (v + j) over the recurrence, with a single division.
    others = np.polynomial.Polynomial.fromroots(-np.arange(1, shift))
    over, under = (polynomial(p.coef.tolist(), low) for p in (others.deriv(), others))
    return asymptotic + jnp.where(small, jnp.log(high / low) - 1 / low - over / under, 0)


@gamma_width.defjvp
@in_default_settings
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return gamma_width(*primals), stored(gamma_width_slope(*primals)) * tangents[0]


def gamma_width_about(v: Array, rate: Array | float = 1.0) -> Array:
    """The width of a gamma law, about a peak that stays where it is as v and the rate change."""
    shift = rate / frozen(rate) * (frozen(v) / v)  # one, with the derivatives of the peak's inverse
    return stored(gamma_width(v) + v * (shift - 1 - jnp.log(shift)))


@jax.custom_jvp
def log_gamma_ratio(v: Array, step: Array | float) -> Array:
    """log Gamma(v + step) - log Gamma(v), without their cancellation for large v.

    The step is half a count, and has no derivative.
    """
    shift, series = _shift_and_series(v)

    def parts(x: Array) -> tuple[Array, Array]:
        """The recurrence from x up to x + shift, and Stirling's remainder there."""
        inverse = 1 / (x + shift)
        product = functools.reduce(jnp.multiply, ((x + j) * inverse for j in range(shift)))
        return product, inverse * polynomial(series, inverse * inverse)

    (low_product, low_rest), (high_product, high_rest) = parts(v), parts(v + step)
    leading = ((v - 0.5) * jnp.log1p(step / (v + shift)) - step) + step * jnp.log(v + step + shift)
    return leading + (high_rest - low_rest) + jnp.log(low_product / high_product)


@log_gamma_ratio.defjvp
@in_default_settings
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    v, step = primals
    slope = gamma_width_slope(v + step) - gamma_width_slope(v) + jnp.log1p(step / v)
    return log_gamma_ratio(v, step), stored(slope) * tangents[0]


def log_factorial_near_zero(v: Array) -> Array:
    """log Gamma(1 + v) to full relative accuracy, for v <= 0.2."""
    k, cut = np.arange(2, 23), 1000.0
    zeta = (np.arange(cut - 1, 0, -1)[:, None] ** -k).sum(0)
    zeta += cut**-k * (cut / (k - 1) + 1 / 2 + k / cut / 12)  # Euler and Maclaurin's remainder
    return polynomial([0, np.euler_gamma, *(zeta / k).tolist()], -v)


def log_moments(v: Array, degree: int) -> tuple[Array, ...]:
    """The values of `trapezoid.log_moments` at z = 0."""
    width, mean = gamma_width(v), gamma_width_slope(v)
    return (width, mean, -jnp.log(jnp.where(v > 1, v - 1, 1)) - jnp.log(v))[: 1 + 2 * degree]


def gamma_shape(gap: Array) -> Array:
    """The k with log k - digamma(k) = gap, by Newton's method on the nearly linear reciprocal."""

    def step(_: Array, k: Array) -> Array:
        value, slope = with_slope(lambda k: -1 / gamma_width_slope(k))(k)
        return k - (value - 1 / gap) / slope

    return lax.fori_loop(0, 5, step, 0.75 / gap)
