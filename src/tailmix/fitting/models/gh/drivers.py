"""The steps of a fit in order: as one traced program, or eagerly with checks between them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tailmix.distributions.gh.normal_mixture import Gauge
from tailmix.fitting.data.chunks import Passes
from tailmix.fitting.data.reading import Table
from tailmix.fitting.data.rows import Gaps, Rows
from tailmix.fitting.engine import loop
from tailmix.fitting.engine.loop import Budget
from tailmix.fitting.engine.model import Data, Model, Outcome
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.engine.rounds import ProgressBar, in_rounds
from tailmix.fitting.models.gh import one_sided
from tailmix.fitting.models.gh.advice import status_warning
from tailmix.fitting.models.gh.family import Family
from tailmix.fitting.models.gh.options import Options
from tailmix.fitting.models.gh.problem import Problem, check_problem, differentiable, pose, to_fit
from tailmix.numerics.backend.blocks import anywhere
from tailmix.numerics.backend.kernels import together
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.tracing import require_concrete
from tailmix.numerics.elementary import epsilon, frozen

# Ending below the start by less than this many roundings of the objective is not ending lower.
_ROUNDINGS = 1000
# An eager fit always records this much, so that asking for its history compiles nothing more.
EAGER_HISTORY = 3000


class Request(NamedTuple):
    """What decides the structure of a fit's result."""

    family: Family
    gauge: Gauge | None
    history_length: int | None


@functools.partial(jit_on_any_mesh, static=1)
def fit_traced(rows: Rows, options: Options, request: Request) -> Fit:
    family, gauge, history_length = request
    constant_rows, constant_options = frozen((rows, options))
    problem, state = _begin(constant_rows, constant_options, family.factors, history_length)
    mixing_type, argmax = family.formulas
    model = dataclasses.replace(problem.model, mixing_type=mixing_type, argmax=argmax)
    problem, budget = problem._replace(model=model), problem.budget
    state = loop.run_in_lanes(model, constant_rows, budget, state, budget.max_steps)
    outcome, suspect = _outcome_of(model, state)
    if family.has_one_sided_limit:
        outcome = lax.cond(
            anywhere(suspect),
            lambda: _try_one_sided(loop.run_in_lanes, constant_rows, problem, outcome, suspect),
            lambda: outcome,
        )
    outcome, problem = differentiable(outcome, problem, rows, options)
    if (history := state.history) is not None:
        history = jnp.where(jnp.arange(len(history)) < state.steps, history, jnp.nan)
    return to_fit(outcome, problem, state.steps, history, family, gauge)[0]


def fit_eagerly(
    data: Rows | Passes, table: Table, options: Options, request: Request, progress: bool
) -> tuple[Fit, str | None]:
    """The fit, and what to warn of. `table` is the data, or its first chunk."""
    family, gauge, history_length = request
    begin, run, try_one_sided = _COMPILED if isinstance(data, Rows) else _IN_PYTHON
    problem, state = begin(data, options, family.factors, max(history_length or 0, EAGER_HISTORY))
    require_concrete("a fit of Chunks", "it reads them in a Python loop", problem.budget)
    family.check_gaps(data.gaps)
    check_problem(problem, family, table)

    if isinstance(data, Rows) and data.gaps == Gaps.WHOLE_ROWS:
        data = _without_blank_rows(data)

    bar = ProgressBar(np.asarray(problem.budget.tolerance).item()) if progress else None
    advance = functools.partial(run, problem.model, data, problem.budget)
    state = in_rounds(advance, state, table.rows.work_a_pass(), after_each_step=bar)
    outcome, suspect = _outcome_of(problem.model, state)
    if family.has_one_sided_limit and suspect:
        outcome = try_one_sided(data, problem, outcome, suspect)
    history = jnp.asarray(np.asarray(state.history)[: state.steps]) if history_length else None
    result, has_gauge = to_fit(outcome, problem, state.steps, history, family, gauge)

    messages = [] if result.converged else [status_warning(result)]
    if options.init is not None and _ends_lower(outcome, state):
        messages.append(
            "the fit ends below init, because the search from there ran into a spike, where the "
            "likelihood is unbounded. This is the result of a second, cautious search."
        )
    if has_gauge is not None and result.usable and not has_gauge:
        messages.append(f"the fitted law has no gauge {gauge!r}, so it is in its family's own")
    return result, "\n".join(messages) or None


def _begin(
    data: Data, options: Options, factors: int | None, history_length: int | None
) -> tuple[Problem, loop.State]:
    problem = pose(data, options, factors)
    return together((problem, loop.init(problem.model, history_length)))


def _try_one_sided(
    run: Callable[..., loop.State], data: Data, problem: Problem, outcome: Outcome, suspect: Array
) -> Outcome:
    model = one_sided.OneSided.of(data, problem.model.fixed, problem.profile.centre[0])
    budget = Budget(one_sided.TOLERANCE, one_sided.MOST_STEPS)
    until = jnp.where(suspect, budget.max_steps, 0)
    limit = loop.result(model, run(model, data, budget, loop.init(model), until))
    return one_sided.better_of(outcome, limit._replace(point=model.as_gh(limit.point, data)))


@jit_on_any_mesh
def _without_blank_rows(rows: Rows) -> Rows:
    """The same data with no NaN, which then shares the compiled loop of clean data."""
    blank = jnp.isnan(rows.x).any(1)
    x = jnp.where(blank[:, None], rows.x[jnp.argmin(blank)], rows.x)
    return rows.replace(x=x, weights=jnp.where(blank, 0, rows.weights), gaps=Gaps.NONE)


@jax.jit
def _outcome_of(model: Model, state: loop.State) -> tuple[Outcome, Array]:
    outcome = loop.result(model, state)
    return outcome, one_sided.is_suspect(outcome)


def _ends_lower(outcome: Outcome, state: loop.State) -> bool:
    start, end = float(state.first_objective), float(outcome.objective)
    return end < start - 1e-3 - _ROUNDINGS * epsilon(outcome.objective) * abs(end)


begin_in_memory = jit_on_any_mesh(_begin, static=2)
_IN_PYTHON = _begin, loop.run, functools.partial(_try_one_sided, loop.run)
_COMPILED = begin_in_memory, jit_on_any_mesh(loop.run), jit_on_any_mesh(_IN_PYTHON[2])
