"""The boundary z = 0 in closed form: the gamma function, measured from its integrand's peak."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tailmix.numerics.backend.kernels import stored
from tailmix.numerics.elementary import is_double, polynomial, small_exp_excess
from tailmix.numerics.roots import with_slope

_SHIFT = 10  # from which Stirling's series is exact to rounding
_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)


def gamma_width(v: Array) -> Array:
    """log Gamma(v) + v - v log v. Its slope is digamma(v) - log v."""
    small = v < _SHIFT
    low, high = jnp.where(small, v, 1), jnp.where(small, v + _SHIFT, v)
    inverse = 1 / high
    series = (math.log(2 * math.pi) - jnp.log(high)) / 2 + inverse * polynomial(_SERIES, inverse**2)
    # The recurrence, as a product of factors near one so that its logarithm stays small.
    product = math.prod((low + j) * (inverse * math.e) for j in range(_SHIFT))
    return series + jnp.where(
        small, low * jnp.log(high / low) - jnp.log(jnp.where(small, product, 1)), 0
    )


def gamma_width_about(v: Array, drift: Array) -> Array:
    """The same, measured from e^drift times the peak. `drift` is zero, but has derivatives."""
    return stored(gamma_width(v) + v * small_exp_excess(drift)[0])


def log_gamma_ratio(v: Array, step: Array | float) -> Array:
    """log Gamma(v + step) - log Gamma(v), without their cancellation for large v."""
    shift, series = (_SHIFT, _SERIES) if is_double(v) else (4, _SERIES[:4])

    def parts(x: Array) -> tuple[Array, Array]:
        """The recurrence from x up to x + shift, and Stirling's remainder there."""
        inverse = 1 / (x + shift)
        product = functools.reduce(jnp.multiply, ((x + j) * inverse for j in range(shift)))
        return product, inverse * polynomial(series, inverse * inverse)

    (low_product, low_rest), (high_product, high_rest) = parts(v), parts(v + step)
    leading = ((v - 0.5) * jnp.log1p(step / (v + shift)) - step) + step * jnp.log(v + step + shift)
    return leading + (high_rest - low_rest) + jnp.log(low_product / high_product)


def log_factorial_near_zero(v: Array) -> Array:
    """log Gamma(1 + v) to full relative accuracy, for v <= 0.2."""
    k, cut = np.arange(2, 23), 1000.0
    zeta = (np.arange(cut - 1, 0, -1)[:, None] ** -k).sum(0)
    zeta += cut**-k * (cut / (k - 1) + 1 / 2 + k / cut / 12)  # Euler and Maclaurin's remainder
    return polynomial([0, np.euler_gamma, *(zeta / k).tolist()], -v)


def log_moments(v: Array, degree: int) -> tuple[Array, ...]:
    """The values of `trapezoid.log_moments` at z = 0."""
    width, mean = with_slope(gamma_width)(v)
    return (width, mean, -jnp.log(jnp.where(v > 1, v - 1, 1)) - jnp.log(v))[: 1 + 2 * degree]


def gamma_shape(gap: Array) -> Array:
    """The k with log k - digamma(k) = gap, by Newton's method on the nearly linear reciprocal."""

    def step(_: Array, k: Array) -> Array:
        value, slope = with_slope(lambda k: -1 / with_slope(gamma_width)(k)[1])(k)
        return k - (value - 1 / gap) / slope

    return lax.fori_loop(0, 5, step, 0.75 / gap)
