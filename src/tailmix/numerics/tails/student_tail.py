"""The tails and quantiles of Student's t law, by one series of fixed length."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.numerics.backend.autodiff import by_forward_mode
from tailmix.numerics.backend.kernels import stored
from tailmix.numerics.bessel.stirling import log_gamma_ratio
from tailmix.numerics.elementary import frozen, is_double, log1p_square, log_odds, polynomial
from tailmix.numerics.roots import as_root, increasing_root, rough_normal_depth
from tailmix.numerics.tails.series import normal_tail_moments, series_power


def _student_ratio(shape: Array, s: Array, sine: Array) -> Array:
    """2 shape B(shape, 1/2) exp(shape s^2) P(R > r), for s^2 = log(1 + r^2), sine = r e^(-s^2/2).

    The recurrence of the incomplete beta function raises the shape until the law of s is nearly
    normal, as in DiDonato and Morris's expansion. All its terms are positive.
    """
    shift, terms = (16, 7) if is_double(s) else (6, 4)
    in_w = series_power([0.25**n / math.factorial(2 * n + 1) for n in range(terms)], -0.5)
    in_s = np.kron(in_w, [1, 0, 0, 0])[:-3].tolist()
    near = jnp.minimum(s, 4)  # beyond it, the rest of the recurrence is below rounding
    total = 2 * (shape + shift) * jnp.exp(near * near / 4)
    total *= normal_tail_moments(2 * (shape + shift) - 0.5, near, in_s)
    total, sine, cosine_squared = stored((total, sine, jnp.exp(-s * s)))
    for n in range(shift, 0, -1):
        total = sine + cosine_squared * (1 - 0.5 / (shape + n)) * total
    return total


def _log_student_scale(shape: Array) -> Array:
    """-log(2 shape B(shape, 1/2))."""
    return stored(-log_gamma_ratio(shape + 0.5, 0.5) - math.log(4 * math.pi) / 2)


@by_forward_mode
def student_log_odds(shape: Array, r: Array) -> Array:
    """log(P(R <= r) / P(R > r)), for the density proportional to (1 + r^2)^-(shape + 1/2)."""
    upper = r >= 0
    r = jnp.where(upper, r, -r)
    w = stored(log1p_square(r))
    near_zero = r * jnp.sqrt(polynomial([1, -1 / 2, 1 / 3, -1 / 4], r * r))
    s = stored(jnp.where(r < 1e-2, near_zero, jnp.sqrt(w)))
    ratio = _student_ratio(shape, s, jnp.where(r < 1e9, r / jnp.sqrt(1 + r * r), 1))
    return log_odds(stored(jnp.log(ratio) - shape * w + _log_student_scale(shape)), upper)


def student_quantile(shape: Array, log_q: Array) -> Array:
    """The r >= 0 with P(R > r) = q."""
    a, level = frozen((shape, _log_student_scale(shape) - log_q))

    def sine_of(s: Array) -> Array:
        return jnp.sign(s) * jnp.sqrt(-jnp.expm1(-s * s))

    def excess(s: Array) -> tuple[Array, ...]:
        sine = sine_of(s)
        ratio = stored(_student_ratio(a, s, sine))
        hazard = 2 * a * jnp.where(sine == 0, 1, s / sine) / ratio
        bend = jnp.where(s < 1e-2, s / 2, 1 / s + s - s / (sine * sine))
        return a * s * s - level - jnp.log(ratio), hazard, hazard * (hazard - 2 * a * s + bend)

    s = increasing_root(excess, jnp.sqrt(rough_normal_depth(frozen(log_q)) * (a + 0.25)) / a)
    r = jnp.where(log_q < -math.log(2), sine_of(s) * jnp.exp(s * s / 2), 0 * s)
    return as_root(lambda r: student_log_odds(shape, r) - log_odds(log_q, np.True_), r)
