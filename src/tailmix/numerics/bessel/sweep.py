"""The fast rule for the Bessel integral when every point has its own order.

Evenly spaced nodes let everything but one exponential a node follow by recurrence. The loop is
unrolled so that XLA makes one kernel of it, with nothing stored per node.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tailmix.numerics.backend.kernels import stored, together
from tailmix.numerics.bessel.integrand import Peak
from tailmix.numerics.bessel.trapezoid import curvature_cap
from tailmix.numerics.elementary import exp_excess, is_double, polynomial, sinh, small_exp_excess

_BITS = 1 / math.log(2)  # in a nat


@jax.jit
def _exp2(x: Array) -> Array:
    """2^x for moderate x, at half the cost of XLA's exponential, which guards every edge."""
    kind, degree = (np.int64, 10) if is_double(x) else (np.int32, 5)
    fit = np.polynomial.Chebyshev.interpolate(np.exp2, degree, [-0.5, 0.5])
    powers, info = fit.convert(kind=np.polynomial.Polynomial).coef.tolist(), jnp.finfo(x.dtype)
    whole = lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)
    # The sum puts the integer in the lowest bits, from where it is added to the exponent.
    exponent = lax.bitcast_convert_type(whole + 1.5 * 2.0**info.nmant, kind) << info.nmant
    bits = lax.bitcast_convert_type(polynomial(powers, x - whole), kind)
    return lax.bitcast_convert_type(bits + exponent, x.dtype)


def covers(v: Array, z: Array, degree: int) -> Array:
    """Where the window is narrow enough for evenly spaced nodes."""
    return ((z >= 1e-3) | (v >= degree + 6) & (z > 0)) & (jnp.maximum(v, z) < curvature_cap(z))


def log_moments(v: Array, z: Array, degree: int) -> tuple[Array, ...]:
    """The same values as `trapezoid.log_moments`, where `covers` holds."""
    count = (48 + 8 * degree) if is_double(z) else (24 + 4 * degree)
    peak = Peak.of(v, z)
    below, above = stored(peak.window(degree))
    step = (below + above) / count
    folded = below == peak.mode
    mode = jnp.where(folded, peak.mode, 0)

    # Marching outwards from the middle keeps rounding small where the weights are large.
    middle = (count + 1) / 2 * step - below
    root = jnp.exp(middle / 2)
    growth, (up, down) = root * root, exp_excess(middle)
    step_up, step_down = small_exp_excess(step)
    ratios = 1 + (step + step_up), 1 - (step - step_down)
    half_step = jnp.expm1(step / 2)
    half_step_back = -half_step / (1 + half_step)
    mode_decay, mode_chord = jnp.exp(-mode), 2 * sinh(mode)
    slope = step * (peak.alpha * (up + middle) - peak.beta * (down - middle))
    mirror_step = jnp.exp(-2 * jnp.where(folded, v, 0) * step)

    total = mean = spread = jnp.zeros_like(step)
    for sign in (1, -1):
        forward, backward = (half_step, half_step_back)[::sign]
        mirror_ratio = mirror_step if sign > 0 else 1 / mirror_step
        u, chord, rising, falling = middle, 2 * sinh(middle / 2), root, 1 / root
        right_ratio, left_ratio = ratios[::sign]
        right_excess, left_excess = (step_up, step_down)[::sign]
        # The exponent in bits, its first difference, and the two parts of its second.
        right, left = -_BITS * peak.alpha * growth, -_BITS * peak.beta * (1 / growth)
        exponent = -_BITS * (peak.alpha * up + peak.beta * down)
        change = right * right_excess + left * left_excess - _BITS * sign * slope
        right, left = right * (step_up + step_down), left * (step_up + step_down)
        mirror = jnp.where(folded, jnp.exp(-2 * v * (middle + mode)), 0)
        for index in range(count // 2 + (sign < 0)):
            if sign > 0 or index > 0:
                weight = _exp2(exponent)
                total += weight * (1 + mirror)
                if degree:
                    mirror_chord = chord * mode_decay + rising * mode_chord
                    mean += weight * (u - mirror * (u + 2 * mode))
                    spread += weight * (chord * chord + mirror * mirror_chord * mirror_chord)
            right, left, mirror = right * right_ratio, left * left_ratio, mirror * mirror_ratio
            exponent, change = exponent + change, change + (right + left)
            if degree:
                u, chord = u + sign * step, chord + rising * forward - falling * backward
                rising, falling = rising + rising * forward, falling + falling * backward
    if degree == 0:
        return (jnp.log(total * step),)
    total, mean, spread = together((total, mean, spread))
    return jnp.log(total * step), mean / total, jnp.log(spread / total) - jnp.log(peak.curvature)
