"""The fitting loop: one accelerated search for each stage of a model, of which the best is kept."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from tailmix.fitting.engine import search
from tailmix.fitting.engine.model import FINISHED, FIRST_STAGE, Data, Model, Outcome, Point
from tailmix.fitting.engine.status import Status, is_usable
from tailmix.numerics.backend.kernels import scalars_together, together
from tailmix.numerics.backend.lanes import while_in_lanes
from tailmix.numerics.backend.trees import choose

# Near a degenerate limit, rounding can keep a search wandering without gaining anything.
_MOST_IDLE_STEPS = 30
# A brief stage that is not ahead is given up after so many steps, or with so few nats to gain.
_BRIEF_STEPS, _BRIEF_TOLERANCE = 30, 0.02


class Budget(NamedTuple):
    tolerance: ArrayLike  # in nats
    max_steps: ArrayLike


_Inputs = tuple[Model, Data, Budget, ArrayLike]


class State(NamedTuple):
    """The points in `current` and `best` are flat vectors."""

    search: search.Search
    stage: Array
    steps: Array
    stage_steps: Array
    idle_steps: Array  # since the objective last rose clearly
    last_rise: Array  # its value then
    current: Outcome
    best: Outcome  # of the stages that have ended
    first_objective: Array
    history: Array | None

    @property
    def finished(self) -> Array:
        return self.stage == FINISHED


def init(model: Model, history_length: int | None = None) -> State:
    first = search.init(_flat(model.start))
    lowest, zero = first.accepted.value, jnp.zeros((), jnp.int32)
    nothing = Outcome(first.point, lowest, lowest, jnp.asarray(Status.INVALID_DATA.code))
    return State(
        search=first,
        stage=zero + FIRST_STAGE,
        steps=zero,
        stage_steps=zero,
        idle_steps=zero,
        last_rise=lowest,
        current=nothing,
        best=nothing,
        first_objective=lowest,
        history=None if history_length is None else jnp.zeros(history_length, lowest.dtype),
    )


def run(model: Model, data: Data, budget: Budget, state: State, until: ArrayLike) -> State:
    """Go on until the fit has finished, or has made `until` passes over the data."""
    inputs = model, data, budget, until
    return data.loop(functools.partial(_going, inputs), functools.partial(_step, inputs), state)


def run_in_lanes(model: Model, data: Data, budget: Budget, state: State, until: ArrayLike) -> State:
    """`run` on rows in memory, for a program that may be under `vmap`."""
    return while_in_lanes(_going, _step, (model, data, budget, until), state)


def _going(inputs: _Inputs, state: State) -> Array:
    return ~state.finished & (state.steps < inputs[-1])


def _step(inputs: _Inputs, state: State) -> State:
    model, data, budget, _ = inputs
    staged, point = _next_trial(model, state)
    return _advance(model, budget, state, point, staged.sums(point, data))


def result(model: Model, state: State) -> Outcome:
    """The best outcome, with its point as the model's own pytree."""
    return state.best._replace(point=_unflattened(model, state.best.point))


def _unflattened(model: Model, flat: Array) -> Point:
    return ravel_pytree(model.start)[1](flat)


def _flat(point: Point) -> Array:
    return ravel_pytree(point)[0]


# This and `_advance` are compiled on their own for data that is read in a Python loop.
@jax.jit
def _next_trial(model: Model, state: State) -> tuple[Model, Point]:
    return model.at_stage(state.stage), _unflattened(model, state.search.point + state.search.move)


@jax.jit
def _advance(model: Model, budget: Budget, state: State, point: Point, sums: Any) -> State:
    staged, plan = model.at_stage(state.stage), model.plan(state.stage)
    found = staged.evaluate(point, sums)
    found = scalars_together(found)
    diagnosis, before = found.diagnosis, state.search
    em_step = _flat(staged.m_step(point, sums)) - _flat(point)
    after, accepted = search.step(
        before,
        search.Trial(found.objective, found.rounding, _flat(found.score), em_step),
        tolerance=budget.tolerance / diagnosis.slowness + diagnosis.least_gain,
        limits=_flat(model.step_limits()),
        keep_plain=state.stage_steps < plan.plain_steps,
    )

    # A start with a likelihood but no M-step is kept, as a collapse: its scatter is singular.
    is_start = (state.stage_steps == 0) & jnp.isfinite(found.objective)
    status = jnp.where(accepted, diagnosis.if_converged, Status.SPIKE.code)
    here = Outcome(after.point, found.objective, found.log_likelihood, status)
    current = choose(accepted | is_start, here, state.current)
    rose = current.objective > state.last_rise + found.rounding
    is_regular = diagnosis.if_stalled == Status.STALLED.code
    state = state._replace(
        search=after,
        steps=state.steps + 1,
        stage_steps=state.stage_steps + 1,
        idle_steps=jnp.where(rose | is_regular, 0, state.idle_steps + 1),
        last_rise=jnp.where(rose, current.objective, state.last_rise),
        current=current,
        first_objective=jnp.where(state.steps == 0, found.objective, state.first_objective),
    )

    spent = state.steps >= budget.max_steps
    # A plain step that lands on a pole shows a spike, though it cannot be accepted.
    on_pole = before.plain & (found.objective == jnp.inf) & (state.stage_steps > 1)
    unfinished = jnp.where(spent, Status.STEP_BUDGET.code, diagnosis.if_stalled)
    status = jnp.where(after.converged, plan.status, unfinished)
    status = jnp.where(current.status == Status.CONVERGED.code, status, current.status)
    status = jnp.where(on_pole, Status.SPIKE.code, status)

    ahead = current.objective >= state.best.objective + plan.margin - found.rounding
    has_usable_best = is_usable(state.best.status)
    given_up = (state.stage_steps > _BRIEF_STEPS) | (after.gain < _BRIEF_TOLERANCE)
    given_up &= plan.brief & has_usable_best & ~ahead
    ended = after.converged | after.stalled | (state.idle_steps > _MOST_IDLE_STEPS)
    ended |= spent | on_pole | given_up | accepted & diagnosis.must_stop
    # A stage that stands for a limit counts only once it has reached it.
    counts = is_usable(status) & ((plan.status == Status.CONVERGED.code) | (status == plan.status))
    wins = jnp.where(has_usable_best, ahead & counts, current.objective > -jnp.inf)
    ended, wins, status, spent = scalars_together((ended, wins, status, spent))
    best = choose(wins, current._replace(status=status), state.best)
    if state.history is not None:
        state = state._replace(
            history=state.history.at[state.steps - 1].set(best.objective, mode="drop")
        )
    state = choose(ended, _next_stage(model, state._replace(best=best), spent), state)
    return together(state)


def _next_stage(model: Model, state: State, spent: Array) -> State:
    stage, start = model.next_stage(state.stage, result(model, state))
    fresh = search.init(_flat(start))
    lowest, zero = fresh.accepted.value, jnp.zeros_like(state.steps)
    return state._replace(
        search=fresh,
        stage=jnp.where(spent, FINISHED, stage).astype(state.stage.dtype),
        stage_steps=zero,
        idle_steps=zero,
        last_rise=lowest,
        current=state.current._replace(objective=lowest, status=zero + Status.INVALID_DATA.code),
    )
