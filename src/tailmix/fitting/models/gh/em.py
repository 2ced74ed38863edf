"""The accelerated EM loop.

A fit is up to three climbs. The first is the fit proper. If it runs into a spike, a second starts
from the far side of the family with plain EM steps, which do not jump. If it ends near the normal
law, which no finite parameters reach, the last fits that law exactly.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from tailmix.fitting.data.rows import Source
from tailmix.fitting.engine import accelerate
from tailmix.fitting.engine.accelerate import Climb, Probe
from tailmix.fitting.engine.status import Status
from tailmix.fitting.models.gh.diagnosis import diagnose
from tailmix.fitting.models.gh.e_step import Model, Sums, e_step
from tailmix.fitting.models.gh.m_step import m_step, score
from tailmix.fitting.models.gh.parameters import Freedom, Parameters
from tailmix.fitting.models.gh.shrinkage import Shrinkage
from tailmix.numerics.backend.kernels import together
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.elementary import epsilon

FIRST, CAUTIOUS, NORMAL, DONE = range(4)
_MOST_IDLE_STEPS, _CAUTIOUS_STEPS = 30, 150


class Problem(NamedTuple):
    freedom: Freedom
    start: Parameters
    data_log_scale: Array
    shrinkage: Shrinkage | None
    tolerance: Array
    max_steps: Array


class Outcome(NamedTuple):
    point: Array
    objective: Array
    log_likelihood: Array
    status: Array


class State(NamedTuple):
    climb: Climb
    stage: Array
    steps: Array
    began: Array  # the step at which this stage did
    idle: Array  # steps since the objective last rose clearly
    mark: Array  # its value then
    current: Outcome
    best: Outcome
    history: Array | None


def init(problem: Problem, history_length: int | None) -> State:
    climb = accelerate.init(ravel_pytree(problem.start)[0])
    nothing = Outcome(climb.point, climb.probe.value, climb.probe.value, Status.INVALID_DATA.code)
    history = (
        None if history_length is None else jnp.full(history_length, jnp.nan, climb.gain.dtype)
    )
    return State(
        climb,
        _count(FIRST),
        _count(0),
        _count(0),
        _count(0),
        nothing.objective,
        nothing,
        nothing,
        history,
    )


def run(source: Source, problem: Problem, state: State, until: Array) -> State:
    """Go on until the fit is done, or has made `until` passes over the data."""

    def step(state: State) -> State:
        model = _trial(problem, state)
        return _absorb(problem, state, model, source.total(e_step, model, missing=source.missing))

    return source.loop(lambda state: (state.stage < DONE) & (state.steps < until), step, state)


def unflatten(problem: Problem, flat: Array) -> Parameters:
    return ravel_pytree(problem.start)[1](flat)


def as_normal(freedom: Freedom, normal: Array) -> Freedom:
    return freedom._replace(normal=freedom.normal | normal, symmetric=freedom.symmetric | normal)


def _count(value: int) -> Array:
    return jnp.array(value, jnp.int32)


@jax.jit
def _trial(problem: Problem, state: State) -> Model:
    point = unflatten(problem, state.climb.point + state.climb.move)
    return Model.at(point, as_normal(problem.freedom, state.stage == NORMAL), degree=1)


def _probe(model: Model, sums: Sums, shrinkage: Shrinkage | None) -> Probe:
    point, freedom, _ = model
    weight, value, statistics = sums.weight, sums.log_likelihood, sums.statistics
    eta = jax.tree.map(lambda total: total / weight, statistics)
    gradient = jax.tree.map(lambda x: weight * x, score(model, eta))
    rounding = 8 * epsilon(value) * sums.magnitude
    if shrinkage is not None:
        prior, by_prior = jax.value_and_grad(
            lambda point: shrinkage.log_prior(Model.at(point, freedom, degree=0))
        )(point)
        value, gradient = value + prior, jax.tree.map(jnp.add, gradient, by_prior)
        share = shrinkage.strength / (weight + shrinkage.strength)
        eta = jax.tree.map(
            lambda x, y: x + share * (y - x), eta, shrinkage.statistics(point, freedom)
        )
        rounding /= 1 - share
    em_step = jax.tree.map(jnp.subtract, m_step(point, eta, freedom)[0], point)
    return Probe(
        value, rounding, *(ravel_pytree(freedom.project(x))[0] for x in (gradient, em_step))
    )


@jax.jit
def _absorb(problem: Problem, state: State, model: Model, sums: Sums) -> State:
    point = model.point
    status, if_stuck, doomed, slowness = diagnose(problem.data_log_scale, model, sums)
    # Coordinates that are logarithms move by at most one at a time.
    free = jax.tree.map(lambda x: jnp.full_like(x, jnp.inf), point)
    scales = free.whitening._replace(log_scale=jnp.ones_like(point.whitening.log_scale))
    reach = ravel_pytree(free._replace(whitening=scales, shape=jnp.ones_like(point.shape)))[0]

    wait = (state.stage == CAUTIOUS) & (state.steps < state.began + _CAUTIOUS_STEPS)
    probe = _probe(model, sums, problem.shrinkage)
    # No step can gain what is lost to the rounding of mu.
    grain = jnp.square(epsilon(point.mu) * point.mu / jnp.exp(point.whitening.log_scale))
    tolerance = problem.tolerance / slowness + sums.weight * grain.sum() / 4
    climb, kept = accelerate.step(state.climb, probe, tolerance, reach, wait)
    # A first point that has a likelihood but no M-step has a singular scatter.
    first = (state.steps == 0) & jnp.isfinite(probe.value)
    status = jnp.where(kept, status, Status.SINGULAR_DISPERSION.code)
    here = Outcome(climb.point, probe.value, sums.log_likelihood, status)
    current = choose(kept | first, here, state.current)
    # Near a degenerate limit, rounding can keep a climb wandering without gaining anything.
    gained = current.objective > state.mark + probe.rounding
    mark = jnp.where(gained, current.objective, state.mark)
    idle = jnp.where(gained | (if_stuck == Status.STALLED), 0, state.idle + 1)
    steps = state.steps + 1
    # A plain step that lands on a pole is a spike, though it cannot be kept.
    pole = state.climb.plain & (probe.value == jnp.inf) & (state.steps > 0)
    spent = steps >= problem.max_steps
    ended = climb.converged | climb.stalled | kept & doomed | spent | (idle > _MOST_IDLE_STEPS)
    unfinished = jnp.where(spent, Status.STEP_BUDGET.code, if_stuck)
    status = jnp.where((current.status == 0) & ~climb.converged, unfinished, current.status)
    outcome = current._replace(status=jnp.where(pole, Status.SPIKE.code, status))

    history = state.history
    if history is not None:
        value = jnp.where(state.stage == NORMAL, state.best.objective, current.objective)
        history = history.at[state.steps].set(value, mode="drop")
    state = State(climb, state.stage, steps, state.began, idle, mark, current, state.best, history)
    return together(choose(ended, _next_climb(problem, state, outcome, spent), state), up_to=1)


def _next_climb(problem: Problem, state: State, outcome: Outcome, spent: Array) -> State:
    stage, freedom = state.stage, problem.freedom
    slack = jnp.minimum(1e3 * problem.tolerance, 1e-4) + state.climb.probe.rounding
    normal_is_best = (outcome.status == 0) & (outcome.objective >= state.best.objective - slack)
    in_the_limit = outcome._replace(status=Status.NORMAL_LIMIT.code)
    best = choose(stage == NORMAL, choose(normal_is_best, in_the_limit, state.best), outcome)

    point = unflatten(problem, best.point)
    retry = (stage == FIRST) & (best.status == Status.SPIKE)
    near_normal = (stage < NORMAL) & ~freedom.normal & (point.concentration() > 30)
    # With p and omega both fixed, the family has no normal limit.
    near_normal &= jnp.isinf(freedom.order) | (freedom.edge == 0)
    stage = jnp.where(spent, DONE, jnp.where(retry, CAUTIOUS, jnp.where(near_normal, NORMAL, DONE)))

    gamma_like = math.asinh(len(point.mu) / 2 + 10)
    p = jnp.where(freedom.edge > 0, gamma_like, math.asinh(-4))
    far_side = jnp.where(jnp.isinf(freedom.order), jnp.stack([p, 0]), problem.start.shape)
    cautious = problem.start._replace(shape=far_side.astype(point.mu.dtype))
    normal = point._replace(mu=jnp.where(freedom.fixed_mu, point.mu, point.mu + point.gamma))
    start = choose(retry, cautious, normal._replace(gamma=0 * point.gamma))
    climb = accelerate.init(ravel_pytree(start)[0])
    return state._replace(
        climb=climb,
        stage=stage.astype(jnp.int32),
        began=state.steps,
        idle=_count(0),
        mark=climb.probe.value,
        best=best,
    )
