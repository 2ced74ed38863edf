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

from tailmix.numerics.backend.trees import choose
from tailmix.numerics.linalg import diagonal, matmul

MEMORY = 16
_MOST_BACKTRACKS = 3


class Probe(NamedTuple):
    """What one pass over the data says about a point."""

    value: Array
    rounding: Array  # of the value
    gradient: Array
    em_step: Array


class Climb(NamedTuple):
    point: Array
    probe: Probe
    move: Array  # point + move is the next trial
    plain: Array  # whether the move is the EM step itself
    failures: Array  # trials rejected since the last one was kept
    gain: Array  # that remains, as predicted at the point
    pairs: Array  # (3, MEMORY, size): changes of the point, the gradient and the EM step
    converged: Array
    stalled: Array


def init(start: Array) -> Climb:
    zero, no, infinity = jnp.zeros_like(start), jnp.array(False), jnp.array(jnp.inf, start.dtype)
    probe = Probe(-infinity, jnp.zeros_like(infinity), zero, zero)
    pairs = jnp.zeros((3, MEMORY, len(start)), start.dtype)
    return Climb(start, probe, zero, ~no, jnp.array(0), infinity, pairs, no, no)


def step(
    climb: Climb, trial: Probe, tolerance: Array, reach: Array, wait: Array
) -> tuple[Climb, Array]:
    """Take in the probe of `point + move`. Also says whether that trial was kept.

    No coordinate of a move exceeds that of the EM step by more than its `reach`. With `wait`, the
    next move is plain EM.
    """
    old, move = climb.probe, climb.move
    usable = jnp.isfinite(trial.value + (trial.gradient * trial.em_step).sum())
    kept = usable & (trial.value >= old.value - old.rounding)
    slope, new_slope = (old.gradient * move).sum(), (trial.gradient * move).sum()

    # Where the slope hardly falls, or rises, the pair is damped to say "go five times as far".
    keep_old = jnp.maximum(1, 0.2 + new_slope / slope)
    pair = [move, keep_old * old.gradient - trial.gradient, keep_old * old.em_step - trial.em_step]
    pairs = jnp.concatenate([climb.pairs[:, 1:], jnp.stack(pair)[:, None]], axis=1)
    pairs = jnp.where(slope > 0, pairs, climb.pairs)
    direction = _direction(pairs, trial)
    promise, em_promise = (trial.gradient * direction).sum(), (trial.gradient * trial.em_step).sum()
    gain = jnp.maximum(jnp.abs(promise), em_promise) / 2
    lost, settled = ~(promise > 0), gain < tolerance
    # The last move is always an M-step, which lands exactly on a boundary.
    converged = settled & climb.plain & (climb.gain < tolerance)
    direction /= jnp.maximum(1, (jnp.abs(direction) / (reach + jnp.abs(trial.em_step))).max())
    plain = lost | settled | wait
    forward = Climb(
        point=climb.point + move,
        probe=trial,
        move=jnp.where(plain, trial.em_step, direction),
        plain=plain,
        failures=jnp.zeros_like(climb.failures),
        gain=gain,
        pairs=jnp.where(lost & ~settled, 0, pairs),
        converged=converged,
        stalled=climb.stalled,
    )

    give_up = climb.failures >= _MOST_BACKTRACKS
    shorter = jnp.where(usable, slope / (slope + old.value - trial.value) / 2, 0.25)
    back = climb._replace(
        move=jnp.where(give_up, old.em_step, jnp.clip(shorter, 0.1, 0.5) * move),
        plain=give_up,
        failures=climb.failures + 1,
        pairs=jnp.where(give_up, 0, climb.pairs),
        converged=climb.plain & (climb.gain < tolerance),
        stalled=climb.plain,
    )
    return choose(kept, forward, back), kept


def _direction(pairs: Array, probe: Probe) -> Array:
    """The two loops of L-BFGS, each as one triangular solve."""
    moves, gradients, em_steps = pairs
    inner = matmul(moves, gradients.T)
    curvature = diagonal(inner)
    upper = jnp.where(np.eye(MEMORY, dtype=bool) & (inner == 0), 1, inner)

    def solve(right: Array, transpose: bool) -> Array:
        return lax.linalg.triangular_solve(upper, right, left_side=True, transpose_a=transpose)

    first = solve(matmul(moves, probe.gradient), False)
    middle = probe.em_step - matmul(first, em_steps)
    return middle + matmul(solve(curvature * first - matmul(gradients, middle), True), moves)
