"""Incomplete GIG integrals, their inverse and the Fourier transform, in u = log(y / c)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from tailmix.numerics.backend.kernels import scalars_together, stored
from tailmix.numerics.bessel.integrand import decay_reach, growth_reach
from tailmix.numerics.elementary import (
    exp_excess,
    finite_exp,
    frozen,
    log_odds,
    log_tail,
    smallest,
    tangent_only,
)
from tailmix.numerics.gig.integral import peak
from tailmix.numerics.roots import increasing_root, rough_normal_depth
from tailmix.numerics.tails.half_line import SLOW_DECAY, Window
from tailmix.numerics.tails.tail_table import Frame, with_tables


class LogGIG(NamedTuple):
    """The function exp(level - slope u - right (e^u - 1 - u) - left (e^-u - 1 + u))."""

    level: Array
    slope: Array
    right: Array
    left: Array

    @staticmethod
    def of(p: Array, a: Array, b: Array, log_width: Array) -> "LogGIG":
        """The density of log(Y / c), for c the peak."""
        c = peak(p, a, b)
        right, left = a * c / 2, b / c / 2
        # The slope at the peak is rounding error, but its derivatives are not.
        slope = tangent_only(right - left - p)
        return LogGIG(*scalars_together(jnp.broadcast_arrays(-log_width, slope, right, left)))

    def mirrored(self, where: ArrayLike) -> "LogGIG":
        """The function of -u, in the chosen elements."""
        level, slope, right, left = self
        swapped = jnp.where(where, left, right), jnp.where(where, right, left)
        return LogGIG(level, jnp.where(where, -slope, slope), *swapped)

    def log_change(self, u: Array) -> Array:
        up, down = exp_excess(u)
        return -self.slope * u - self.right * up - self.left * down

    def shifted(self, u: Array) -> "LogGIG":
        """The same function, measured from u."""
        up, down = exp_excess(u)
        slope = self.slope + self.right * (up + u) - self.left * (down - u)
        rates = self.right * finite_exp(u), self.left * finite_exp(-u)
        return LogGIG(self.log_density(u), slope, *rates)

    def log_falling_integral(self) -> Array:
        """The log of the integral over u > 0, where the function must fall, or barely rise."""
        window = Window.of(self.right, self.left, self.slope)
        integral = window.integrate(lambda u: jnp.exp(self.log_change(u)))
        return jnp.where(self.level == -jnp.inf, -jnp.inf, self.level + jnp.log(integral))

    def log_density(self, u: Array) -> Array:
        return self.level + self.log_change(u)

    def reach(self, depth: Array | float) -> Array:
        """A u > 0 at which a density has fallen from its peak by a little more than `depth`."""
        return jnp.minimum(growth_reach(self.right, depth), decay_reach(self.left, depth))

    def divide(self) -> Array:
        """The u that parts the two tails of a density, each of which is then well under one.

        That is the peak, unless nearly all of the mass lies along a slow exponential.
        """
        right, left = frozen((self.right, self.left))
        rate = right + left
        distance = jnp.minimum(0.1 / rate, jnp.log(rate) - math.log(smallest(rate)) - 8)
        side = jnp.where(left == 0, -1, jnp.where(right == 0, 1, 0))
        return jnp.where(rate < SLOW_DECAY, side * distance, 0)

    def log_odds(self, u: Array) -> Array:
        """log(P(U <= u) / P(U > u)), for a density."""
        return _log_odds(*self, u)

    def quantile(self, log_q: Array, upper: Array, odds: Callable[[Array], Array]) -> Array:
        """The u with a tail of 0 < q <= 1/2. `odds` is `log_odds`, or a faster form of it."""
        sign = jnp.where(upper, 1, -1)
        start = sign * self.mirrored(~upper).reach(rough_normal_depth(log_q))

        def excess(u: Array) -> tuple[Array, ...]:
            value, there = stored(log_tail(odds(u), upper)), self.shifted(u)
            hazard = jnp.exp(there.level - value)
            return sign * (log_q - value), hazard, hazard * (sign * hazard - there.slope)

        return increasing_root(excess, start)

    def laplace_transform(self, w: Array) -> Array:
        """E[exp(-w e^U)] for complex w with Re w >= 0, along a line that hardly oscillates."""
        p, rate = self.right - self.left - self.slope, self.right + w
        start = _contour(*frozen((p, rate, self.left)))
        right, left = rate * jnp.exp(start), self.left * jnp.exp(-start)
        fall = self.right * jnp.expm1(start) + self.left * jnp.expm1(-start) + w * jnp.exp(start)
        both = LogGIG(self.level, right - left - p, right, left)
        both = both.mirrored(np.array([False, True]).reshape(2, *[1] * right.ndim))
        window = Window.of(both.right, both.left, both.slope)
        halves = window.integrate(lambda u: jnp.exp(both.log_change(u)), density=3)
        return jnp.exp(self.level + p * start - fall) * halves.sum(0)


def _contour(p: Array, right: Array, left: Array) -> Array:
    """The highest point of a horizontal line for exp(p u - right e^u - left e^-u).

    For large |p| the line passes through the saddle. For small |p| it shares the phase of `right`
    between the two ends, so that both still decay.
    """

    def peak_of(right: Array, left: Array) -> Array:
        total = (jnp.sqrt(p * p + 4 * right * left) + jnp.abs(p)) / 2
        return jnp.log(jnp.where(p >= 0, total, left) / jnp.where(p >= 0, right, total))

    share = jnp.where(left == 0, 1, p * p / (p * p + 16))
    angle = share * peak_of(right, left).imag - (1 - share) * jnp.angle(right) / 2
    return peak_of((right * jnp.exp(1j * angle)).real, left * jnp.cos(angle)) + 1j * angle


def _direct_log_odds(*arguments: Array) -> Array:
    *fields, u = arguments
    g = LogGIG(*fields)
    lower = u < g.divide()
    far_side = g.mirrored(lower).shifted(jnp.where(lower, -u, u))
    return log_odds(far_side.log_falling_integral(), ~lower)


def _frame(*fields: Array) -> Frame:
    g = LogGIG(*fields)
    return Frame(0 * g.level, (1 + g.right + g.left) ** -0.5, g.divide())


_log_odds = with_tables("gig_log_odds", _direct_log_odds, _frame)
