"""The steps of a mixture fit in order."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine import loop
from tailmix.fitting.engine.curvature import with_derivatives
from tailmix.fitting.engine.model import Outcome
from tailmix.fitting.engine.rounds import in_rounds
from tailmix.fitting.models.gh.family import Family
from tailmix.fitting.models.gh.options import Options
from tailmix.fitting.models.gh.parameters import Fixed
from tailmix.fitting.models.gh.profile import Profile, profile_of
from tailmix.fitting.models.mixture.model import MixtureModel, MixturePoint
from tailmix.fitting.models.mixture.result import MixtureFamily, MixtureFit, to_mixture_fit
from tailmix.fitting.models.mixture.screening import Screening, pose_finals, screen, student_fixed
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.elementary import frozen


class MixtureProblem(NamedTuple):
    rows: Rows
    profile: Profile
    options: Options
    family: Family
    most: int  # components
    starts: int | None
    key: Array


class Solution(NamedTuple):
    fit: MixtureFit
    model: MixtureModel
    point: MixturePoint


@functools.partial(jit_on_any_mesh, static=1)
def first_look(rows: Rows, factors: int | None) -> Profile:
    return profile_of(rows, jnp.zeros(rows.x.shape[1], rows.x.dtype), factors, shrunk=False)


def solve(problem: MixtureProblem, k: int) -> Solution:
    family, profile, inputs = problem.family, problem.profile, (problem.rows, problem.options)
    rows, options = frozen(inputs) if is_traced(inputs) else inputs
    active, is_student = jnp.asarray(np.arange(problem.most) < k), family.name in ("t", "normal")
    how = Screening(problem.starts if problem.most > 1 else 1, family.rank, not family.symmetric)
    finalists = screen(rows, profile, options.fixed, active, problem.key, how)
    model, budget, state = pose_finals(finalists, profile, options, active, family.rank, is_student)
    state = in_rounds(functools.partial(_run, model, rows, budget), state, k * rows.work_a_pass())
    outcome = _result(model, state)
    if is_traced(inputs):
        outcome = _differentiable(outcome, model, problem.rows, problem.options.fixed, is_student)
    description, sort = MixtureFamily(family, k), rows.covariates is None
    fit = to_mixture_fit(outcome, profile, problem.options.fixed, state.steps, description, sort)
    return Solution(fit, model, outcome.point)


@functools.partial(jit_on_any_mesh, static=1)
def _differentiable(
    outcome: Outcome, model: MixtureModel, rows: Rows, fixed: Fixed, is_student: bool
) -> Outcome:
    component = dataclasses.replace(
        model.component, fixed=student_fixed(fixed) if is_student else fixed
    )
    model = dataclasses.replace(model, component=component, later_starts=None)
    return with_derivatives(outcome, model, rows)


@jit_on_any_mesh
def overlap(rows: Rows, model: MixtureModel, point: MixturePoint) -> Array:
    """Minus the log probability that every row is classified right."""
    return model.sums(point, rows)[1].uncertainty


_run, _result = jit_on_any_mesh(loop.run_in_lanes), jax.jit(loop.result)
