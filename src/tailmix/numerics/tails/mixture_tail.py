"""The integral of g(u) Phi(h(u)), with g a `LogGIG` and h = k e^(u/2) - m e^(-u/2).

This is the chance that k Y + sqrt(Y) Z exceeds m. Where h < 0, Phi(h) is exp(-h^2 / 2), which turns
g into another GIG kernel, times the mild factor erfcx. Where h > 0 it is one minus the same. So the
integral is four pieces, along each of which a GIG kernel falls: both ways from the peak of the new
kernel, on from the zero of h, and the tail of g beyond that zero.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfcx

from tailmix.numerics.backend.kernels import scalars_together, stored, together
from tailmix.numerics.elementary import finite_exp, frozen, hypot, largest, log_odds
from tailmix.numerics.tails.gig_tail import LogGIG
from tailmix.numerics.tails.half_line import Window
from tailmix.numerics.tails.tail_table import Frame, with_tables


def log_upper_integral(g: LogGIG, k: Array, m: Array) -> Array:
    """The log of the integral, provided that m is at least `divide(g, k)`."""
    mirror = (m < 0) & (k < 0)
    return _sum_pieces(g.mirrored(mirror), jnp.where(mirror, -m, k), jnp.where(mirror, -k, m))


def spread(g: LogGIG, k: Array) -> Array:
    """Roughly the standard deviation of the mixture."""
    return jnp.sqrt(1 + k * k / (1 + g.right + g.left))


def divide(g: LogGIG, k: Array) -> Array:
    """The m that parts the two tails. In either, g falls or barely rises where h > 0."""
    return k * jnp.exp(g.divide())


def _direct_log_odds(*arguments: Array) -> Array:
    switch = divide(LogGIG(*arguments[:-2]), arguments[-2])  # once a law, not once a point
    *fields, k, m = jnp.broadcast_arrays(*arguments)
    sign = jnp.where(m < switch, -1, 1)
    return log_odds(log_upper_integral(LogGIG(*fields), sign * k, sign * m), sign > 0)


def _frame(*law: Array) -> Frame:
    """The density is singular at m = +-i sqrt(2 left), which matters if that is near its mass."""
    g, k = LogGIG(*law[:-1]), law[-1]
    near = g.left + k * k < 4 * spread(g, k) ** 2
    scale = jnp.where(near, jnp.sqrt(g.left + 1e-6), spread(g, k))
    return Frame(jnp.where(near, 0, k), scale, divide(g, k))


_log_odds = with_tables("mixture_log_odds", _direct_log_odds, _frame)


def mixture_log_odds(g: LogGIG, k: Array, m: Array) -> Array:
    """The log odds that k Y + sqrt(Y) Z is at most m."""
    return _log_odds(*g, k, m)


def _landmarks(g: LogGIG, k: Array, m: Array) -> tuple[Array, Array, Array]:
    """The peak of g exp(-h^2 / 2), the zero of h, and whether there is one that matters."""
    log_k, log_m, p = jnp.log(jnp.abs(k)), jnp.log(jnp.abs(m)), g.right - g.left - g.slope
    log_right = jnp.logaddexp(jnp.log(g.right), 2 * log_k - math.log(2))
    log_left = jnp.logaddexp(jnp.log(g.left), 2 * log_m - math.log(2))
    log_total = jnp.log(hypot(jnp.abs(p) / 2, jnp.exp((log_right + log_left) / 2)) + jnp.abs(p) / 2)
    top = jnp.where(p >= 0, log_total - log_right, log_left - log_total)
    crosses = (k > 0) & (m > 0) & (g.right * finite_exp(log_m - log_k) < largest(k) / 1e4)
    zero = jnp.where(crosses, log_m - log_k, top)
    return jnp.minimum(top, zero), zero, crosses


def _sum_pieces(g: LogGIG, k: Array, m: Array) -> Array:
    g, k, m, (top, zero, crosses) = scalars_together((g, k, m, _landmarks(*frozen((g, k, m)))))

    def by_piece(*values: float) -> np.ndarray:
        return np.array(values, top.dtype).reshape(4, *[1] * top.ndim)

    direction, side, has_h = by_piece(-1, 1, 1, 1), by_piece(-1, -1, 1, 1), by_piece(1, 1, 1, 0)
    start = jnp.where(side < 0, top, zero)
    g = g.shifted(start).mirrored(direction < 0)
    # Along a piece, |h| = depth + rising (e^(x/2) - 1) + falling (e^(-x/2) - 1).
    up, down = side * has_h * k * finite_exp(start / 2), -side * has_h * m * finite_exp(-start / 2)
    rising, falling = jnp.where(direction < 0, down, up), jnp.where(direction < 0, up, down)
    depth = up + down
    depth -= frozen(jnp.where(crosses & (start == zero), depth, 0))

    slope = g.slope + depth * (rising - falling) / 2
    limit = jnp.where(crosses & (by_piece(0, 1, 0, 0) > 0), zero - top, jnp.inf)
    limit = jnp.where(crosses | (side < 0), limit, 0)
    window = Window.of(g.right + rising**2 / 2, g.left + falling**2 / 2, slope, limit)

    # For a single point these are four numbers each, one for a piece.
    g, rising, falling, depth, window = together((g, rising, falling, depth, window), up_to=4)

    def integrand(x: Array) -> Array:
        growth = jnp.expm1(jnp.minimum(x / 2, math.log(largest(x)) / 2))
        change = stored(rising * growth - falling * (growth / (1 + growth)), at_least=64)
        # The limits bind only where rounding hides a piece that is too thin to matter.
        exponent = jnp.minimum(g.log_change(x) - change * (depth + change / 2), 10)
        factors = jnp.exp(exponent), erfcx(jnp.maximum(depth + change, -1) / math.sqrt(2))
        return jnp.multiply(*stored(factors, at_least=64))

    pieces = by_piece(0.5, 0.5, -0.5, 1) * window.integrate(integrand)
    levels = jnp.where(window.width > 0, g.level - depth * depth / 2, -jnp.inf)
    highest = frozen(levels.max(0))
    total = highest + jnp.log((pieces * jnp.exp(levels - highest)).sum(0))
    return jnp.where(highest == -jnp.inf, highest, total)
