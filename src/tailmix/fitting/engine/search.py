"""Monotone acceleration of EM, as a pure `init` and `step` on flat vectors.

An EM step is the gradient times the inverse of the complete-data information. That makes it the
initial matrix of limited-memory BFGS, whose secant pairs then learn the missing information. A
trial point is kept only if the likelihood does not fall; failing that, the step is shortened, and
then replaced by plain EM. The same quadratic model gives the gain that remains, which is what
decides convergence.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from tailmix.numerics.backend.kernels import scalars_together
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.linalg import diagonal, matmul

MEMORY = 16
_MOST_BACKTRACKS = 3
# Where the slope hardly falls along a step, or rises, the next step is at most this much longer.
_MOST_EXTRAPOLATION = 5


class Trial(NamedTuple):
    """The objective, its gradient and the EM step at one point."""

    value: Array
    rounding: Array  # of the value
    gradient: Array
    em_step: Array


class Search(NamedTuple):
    point: Array
    accepted: Trial  # at the point
    move: Array  # point + move is tried next
    plain: Array  # whether the move is along the EM step
    backtracks: Array  # how often the move has been shortened
    gain: Array  # that remains, as predicted at the point
    secants: Array  # (3, MEMORY, size): changes of the point, the gradient and the EM step
    converged: Array
    stalled: Array


def init(start: Array) -> Search:
    zero, infinity = jnp.zeros_like(start), jnp.array(jnp.inf, start.dtype)
    return Search(
        point=start,
        accepted=Trial(-infinity, rounding=jnp.zeros_like(infinity), gradient=zero, em_step=zero),
        move=zero,
        plain=jnp.array(True),
        backtracks=jnp.array(_MOST_BACKTRACKS, jnp.int32),  # a move of zero cannot be shortened
        gain=infinity,
        secants=jnp.zeros((3, MEMORY, len(start)), start.dtype),
        converged=jnp.array(False),
        stalled=jnp.array(False),
    )


def step(
    search: Search, trial: Trial, *, tolerance: ArrayLike, limits: Array, keep_plain: Array
) -> tuple[Search, Array]:
    """Take in the trial at `point + move`. Also says whether it was accepted.

    No coordinate of a move exceeds that of the EM step by more than its entry in `limits`.
    """
    old, move = search.accepted, search.move
    slope, new_slope, em_gain = _inner_products(
        (old.gradient, move), (trial.gradient, move), (trial.gradient, trial.em_step)
    )
    finite = jnp.isfinite(trial.value + em_gain)
    accepted = finite & (trial.value >= old.value - old.rounding)

    damping = jnp.maximum(1, 1 / _MOST_EXTRAPOLATION + new_slope / slope)
    finite, accepted, damping = scalars_together((finite, accepted, damping))
    secant = move, damping * old.gradient - trial.gradient, damping * old.em_step - trial.em_step
    secants = jnp.concatenate([search.secants[:, 1:], jnp.stack(secant)[:, None]], axis=1)
    secants = jnp.where(slope > 0, secants, search.secants)
    direction = _quasi_newton_direction(secants, trial)
    predicted = (trial.gradient * direction).sum()
    gain = jnp.maximum(jnp.abs(predicted), em_gain) / 2
    uphill, settled = predicted > 0, gain < tolerance
    direction /= jnp.maximum(1, (jnp.abs(direction) / (limits + jnp.abs(trial.em_step))).max())
    plain = ~uphill | settled | keep_plain
    # The last move is always an M-step, which lands exactly on a boundary.
    was_last_move = search.plain & (search.gain < tolerance)
    forward = Search(
        point=search.point + move,
        accepted=trial,
        move=jnp.where(plain, trial.em_step, direction),
        plain=plain,
        backtracks=jnp.zeros_like(search.backtracks),
        gain=gain,
        secants=jnp.where(uphill | settled, secants, 0),
        converged=settled & was_last_move,
        stalled=search.stalled,
    )

    exhausted = search.backtracks >= _MOST_BACKTRACKS
    to_top_of_parabola = jnp.where(finite, slope / (slope + old.value - trial.value) / 2, 0.25)
    back = search._replace(
        move=jnp.where(exhausted, old.em_step, jnp.clip(to_top_of_parabola, 0.1, 0.5) * move),
        plain=search.plain | exhausted,
        backtracks=jnp.where(exhausted, 0, search.backtracks + 1),
        secants=jnp.where(exhausted, 0, search.secants),
        converged=was_last_move,
        stalled=search.plain & exhausted,
    )
    return choose(accepted, forward, back), accepted


def _inner_products(*pairs: tuple[Array, Array]) -> tuple[Array, ...]:
    return tuple(jnp.stack([left * right for left, right in pairs]).sum(1))


def _quasi_newton_direction(secants: Array, trial: Trial) -> Array:
    """The two loops of L-BFGS, each as one triangular solve."""
    moves, gradients, em_steps = secants
    inner = matmul(moves, gradients.T)
    curvature = diagonal(inner)
    upper = jnp.where(np.eye(MEMORY, dtype=bool) & (inner == 0), 1, inner)

    def solve(right: Array, transpose: bool) -> Array:
        return lax.linalg.triangular_solve(upper, right, left_side=True, transpose_a=transpose)

    first = solve(matmul(moves, trial.gradient), transpose=False)
    middle = trial.em_step - matmul(first, em_steps)
    second = solve(curvature * first - matmul(gradients, middle), transpose=True)
    return middle + matmul(second, moves)
