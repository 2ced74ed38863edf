"""The maximum of p E[log y] - (a E[y] + b E[1 / y]) / 2 - log I(p, a, b).

Apart from a scale, the targets are two Jensen gaps, log E[y] - E[log y] and
log E[1 / y] + E[log y]. The map y -> 1 / y swaps them, so the problem is first mirrored to have
p >= 0, which leaves b = 0 as the only boundary. There the answer is a gamma law, and it is the
maximum exactly when its E[1 / y] is no more than the target. Otherwise Newton's method matches
both gaps in (p, log omega), where omega^2 = a b.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from tailmix.numerics.backend.kernels import scalars_together
from tailmix.numerics.backend.platform import iterate
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.bessel.stirling import gamma_shape
from tailmix.numerics.elementary import epsilon, frozen, smallest
from tailmix.numerics.gig.integral import INVERSE, LINEAR, LOG, peak, width_jet

_USUAL_STEPS, _MOST_STEPS = 6, 30
_Unknowns = tuple[Array, Array, Array]  # p, log omega and log E[y]


class Targets(NamedTuple):
    """The means of (log y, 1 / y, y), in the form that a concentrated law does not round away."""

    mean_log: Array
    upper_gap: Array  # log E[y] - E[log y], or inf
    lower_gap: Array  # log E[1 / y] + E[log y], or inf
    rounding: Array  # of the gaps

    @staticmethod
    def of_means(eta: Array) -> "Targets":
        """From (E[log y], E[1 / y], E[y]) along the last axis."""
        mean_log, *means = (eta[..., index] for index in range(3))
        # An infinite mean must not reach a derivative.
        log_inverse, log_mean = (
            jnp.where(x == jnp.inf, jnp.inf, jnp.log(jnp.where(x == jnp.inf, 1, x))) for x in means
        )
        rounding = 16 * epsilon(eta) * (1 + jnp.abs(mean_log))
        return Targets(mean_log, log_mean - mean_log, log_inverse + mean_log, rounding)


ArgMax = Callable[[Targets, Array, Array], tuple[Array, Array, Array]]


def gig_argmax(targets: Targets, order: Array, edge: Array) -> tuple[Array, Array, Array]:
    """(p, a, b) for one set of targets. NaN if no law has such moments.

    `order` fixes p unless it is infinite. `edge` is 1 to fix b = 0, -1 to fix a = 0, or 0.
    """
    free = jnp.isinf(order)
    # A mean that is infinite, or not in use, must not reach a derivative.
    has_lower = (targets.lower_gap != jnp.inf) & (edge <= 0)
    has_upper = (targets.upper_gap != jnp.inf) & (edge >= 0)
    up = jnp.where(has_upper, targets.upper_gap, 1)
    down = jnp.where(has_lower, targets.lower_gap, 1)
    both = has_lower & has_upper
    mirror = jnp.where(both, jnp.where(free, down < up, order < 0), has_lower)
    gap, total = jnp.where(mirror, down, up), jnp.where(both, up + down, 1)
    log_mean = gap + jnp.where(mirror, -targets.mean_log, targets.mean_log)
    order = jnp.where(free, 0, jnp.where(mirror, -order, order))
    attainable = (~free | (gap > 0)) & (total > 0) & (has_lower | has_upper)
    rounding = targets.rounding + 16 * epsilon(gap) * gap
    gap = jnp.where(free, gap, 1)

    mirror, gap, total, log_mean, order, attainable, rounding, both = scalars_together(
        (mirror, gap, total, log_mean, order, attainable, rounding, both)
    )
    start, most, on_edge = _start(*frozen((gap, total, order, rounding)), free, both)

    def misfit(x: _Unknowns) -> _Unknowns:
        """Zero where x = (p, log omega, log E[y]) meets the targets."""
        model_gap, model_total, model_log_mean = _gaps(*_law(x, on_edge))
        first = jnp.where(free, jnp.log(model_gap / gap), x[0] - order)
        second = jnp.where(on_edge, x[1], _straighten(model_total) - _straighten(total))
        return first, second, model_log_mean - x[2]

    tolerance = frozen(32 * epsilon(gap) + rounding * (2 + 0.1 / jnp.minimum(total, gap)))
    x = lax.custom_root(
        misfit,
        start,
        lambda misfit, x: _newton(misfit, x, most, tolerance),
        _solve_linear,
    )
    p, a, b = _law(x, on_edge)
    scale = jnp.exp(log_mean - x[2])
    a, b = a / scale, b * scale
    law = jnp.where(mirror, -p, p), jnp.where(mirror, b, a), jnp.where(mirror, a, b)
    p, a, b = (jnp.where(attainable, x, jnp.nan) for x in law)
    return scalars_together((p, a, b))


def inverse_gaussian_argmax(
    targets: Targets, order: Array, edge: Array
) -> tuple[Array, Array, Array]:
    """`gig_argmax` in closed form, where the order is known to be -1/2."""
    mean = jnp.exp(targets.mean_log + targets.upper_gap)
    total = targets.upper_gap + targets.lower_gap
    omega = jnp.where(total > 0, 1 / jnp.expm1(total), jnp.nan)
    return order, omega / mean, omega * mean


def edge_argmax(targets: Targets, order: Array, edge: Array) -> tuple[Array, Array, Array]:
    """`gig_argmax` where y^edge is known to have a gamma law."""
    gap = jnp.where(edge > 0, targets.upper_gap, targets.lower_gap)
    shape = jnp.where(jnp.isinf(order), gamma_shape(jnp.where(gap > 0, gap, jnp.nan)), edge * order)
    rate = 2 * shape / jnp.exp(edge * targets.mean_log + gap)
    return edge * shape, jnp.where(edge > 0, rate, 0), jnp.where(edge > 0, 0, rate)


def _solve_linear(linear: Callable[[_Unknowns], _Unknowns], right: _Unknowns) -> _Unknowns:
    matrix = jnp.array(jax.jacfwd(linear)(right))
    p, log_omega, log_mean = jnp.linalg.solve(matrix, jnp.stack(right))
    return p, log_omega, log_mean


def _law(x: _Unknowns, on_edge: Array) -> tuple[Array, Array, Array]:
    omega = jnp.where(on_edge, 0, jnp.exp(x[1]))
    a = x[0] + jnp.where(on_edge, x[0], jnp.exp(x[1]))
    return scalars_together((x[0], a, omega * (omega / a)))


def _gaps(p: Array, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The first gap, the sum of both, and log E[y]."""
    jet, c = width_jet(p, a, b, 1), peak(p, a, b)
    log_mean = jnp.log1p(jet[LINEAR] / c)
    return log_mean - jet[LOG], log_mean + jnp.log1p(jet[INVERSE] * c), log_mean + jnp.log(c)


def _straighten(gap: Array) -> Array:
    """log(e^gap - 1), which is nearly linear in log omega at both extremes."""
    return gap + jnp.log(-jnp.expm1(-gap))


def _start(
    gap: Array, total: Array, order: Array, rounding: Array, free: Array, both: Array
) -> tuple[_Unknowns, tuple[Array, Array], Array]:
    """A first guess, upper bounds on (p, log omega), and whether the gamma law is the answer."""
    k = jnp.where(free, gamma_shape(gap), order)
    excess = jnp.where(k > 1, k - 1, 1)
    edge_total = jnp.log1p(1 / excess)
    on_edge = ~both | (k > 1) & (edge_total <= total + 2 * rounding * k / excess)
    # How far the targets are from p = 0 towards the boundary.
    lean = (total - 2 * gap) / jnp.where(k > 1, jnp.minimum(edge_total - 2 * gap, total), total)
    lean = jnp.clip(jnp.where(free, lean, (k - 1) * jnp.expm1(total)), 0, 1 - epsilon(k))
    v = jnp.where(free & ~on_edge, lean * k, k)
    # At p = 1/2, e^total - 1 is 1 / omega. For small p and omega it is omega^(2 p - 2).
    log_omega = -_straighten(total)
    small_order = log_omega / (2 - 2 * jnp.minimum(v, 0.8))
    log_omega = jnp.where(k > 1, log_omega + jnp.log1p(-lean * lean) / 2, small_order)
    start = v, jnp.where(on_edge, 0, log_omega), jnp.zeros_like(v)
    return scalars_together((start, (k + on_edge, jnp.log1p(2 / total)), on_edge))


def _newton(
    misfit: Callable[[_Unknowns], _Unknowns],
    start: _Unknowns,
    most: tuple[Array, Array],
    tolerance: Array,
) -> _Unknowns:
    def step(state: tuple[_Unknowns, Array, Array]) -> tuple[_Unknowns, Array, Array]:
        (p, log_omega, log_mean), _, count = state
        (first, second, third), linear = jax.linearize(misfit, state[0])
        zero, one = jnp.zeros_like(p), jnp.ones_like(p)
        (j00, j10, _), (j01, j11, _) = linear((one, zero, zero)), linear((zero, one, zero))
        determinant = j00 * j11 - j01 * j10
        by_p = (j01 * second - j11 * first) / determinant
        by_omega = (j10 * first - j00 * second) / determinant
        # Near b = 0 the gaps are linear in omega^power, so the step is taken in that.
        power = jnp.clip(2 * (p - 1), 1e-3, 2)
        by_omega = jnp.log1p(jnp.maximum(power * by_omega, -0.99)) / power
        new_p = jnp.maximum(jnp.clip(p + by_p, p / 2 - 0.1 * jnp.exp(log_omega), most[0]), 0)
        new_omega = jnp.clip(log_omega + by_omega, math.log(smallest(p)) / 2.5, most[1])
        done = ~(jnp.maximum(abs(first), abs(second)) > tolerance) | (count == _MOST_STEPS)
        p, log_omega = choose(done, (p, log_omega), (new_p, new_omega))
        return scalars_together(((p, log_omega, log_mean + third), done, count + 1))

    state = start, jnp.array(False), jnp.array(0)
    return iterate(lambda state: ~state[1], step, state, _USUAL_STEPS)[0]
