"""Maximum likelihood by gradient steps, with L-BFGS or any optax optimiser."""

import functools
import operator
import warnings
from typing import TYPE_CHECKING, Any

import jax
from jax import Array
from jax.typing import ArrayLike

from tailmix.fitting.data.covariates import Like, read_with_covariates
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine import loop
from tailmix.fitting.engine.descent import ByGradient, Descent, begin_descent, descend, end_descent
from tailmix.fitting.engine.optimizers import check_optimizer
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.engine.rounds import in_rounds
from tailmix.fitting.engine.status import FitWarning
from tailmix.fitting.models.gh.advice import status_warning
from tailmix.fitting.models.gh.drivers import EAGER_HISTORY, begin_in_memory
from tailmix.fitting.models.gh.family import Family
from tailmix.fitting.models.gh.options import parse
from tailmix.fitting.models.gh.problem import Problem, check_problem, to_fit, with_names
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import is_traced

if TYPE_CHECKING:
    from optax import GradientTransformation

_OPTIONS_OF_FIT = {"symmetric", "init", "mu", "p", "dof", "diagonal", "factors"}
_MINIBATCH_LEARNING_RATE = 0.03


@in_default_settings
def fit_gradient(
    x: Numbers,
    family: str = "gh",
    optimizer: "GradientTransformation | None" = None,
    *,
    weights: Numbers = None,
    covariates: Numbers = None,
    batch_size: int | None = None,
    key: Array | None = None,
    max_steps: int = 5000,
    tolerance: Numbers = 1e-3,
    **options: Any,
) -> Fit:
    """Fit by gradient steps on the mean negative log-likelihood of the rows.

    Args:
        x: Shape (n,) or (n, d), as for `fit`.
        family: As for `fit`.
        optimizer: An optax optimiser of one flat vector; one that needs more is refused with the
            reason. The default is L-BFGS, or Adam with a decaying rate on minibatches.
        weights: One for each row.
        covariates: As for `fit`.
        batch_size: Take minibatches of this many rows. Their gradients are corrected by a full one
            once an epoch (SVRG), so they too settle on the maximum.
        key: Draws the minibatches.
        max_steps: The most gradient steps.
        tolerance: The fit has converged if a Newton step would gain less than this many nats.
        options: symmetric, init, mu, p, dof, diagonal and factors, as for `fit`.

    Returns:
        A `Fit`. Unlike `fit`, this makes one search, and tries no limit or other start.
    """
    if unknown := set(options) - _OPTIONS_OF_FIT:
        raise TypeError(f"fit_gradient has no options {sorted(unknown)}")
    if batch_size is not None and (batch_size := operator.index(batch_size)) < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}")
    like = Like.for_intercept(options.get("mu"))
    table = read_with_covariates(x, weights, covariates, like, pad=batch_size is None)
    kind, parsed = parse(family, table, tolerance=tolerance, max_steps=max_steps, **options)
    rows = kind.readable(table.rows)
    problem, _ = begin_in_memory(rows, parsed, kind.factors, EAGER_HISTORY)
    if not is_traced(problem):
        check_problem(problem, kind, table)

    if optimizer is None and batch_size is None:
        state, run = _begin_lbfgs(problem), functools.partial(_run_lbfgs, rows, problem)
        result = _finish_lbfgs(problem, in_rounds(run, state, rows.work_a_pass()), kind)
    else:
        optimizer = _decaying_adam(max_steps) if optimizer is None else optimizer
        check_optimizer(optimizer)
        inputs = problem.model, rows, problem.budget, jax.random.key(0) if key is None else key
        state = in_rounds(
            lambda state, until: _descend(*inputs, state, until, optimizer, batch_size),
            _begin_descent(problem.model, optimizer),
            rows.work_a_pass(),
        )
        result = _finish_descent(rows, problem, state, kind)
    if not is_traced(result) and not result.converged:
        warnings.warn(status_warning(result), FitWarning, stacklevel=3)
    return with_names(result, table)


@functools.cache
def _decaying_adam(steps: int) -> "GradientTransformation":
    import optax  # takes longer to import than the rest of this library

    return optax.adam(optax.cosine_decay_schedule(_MINIBATCH_LEARNING_RATE, steps))


@jax.jit
def _begin_lbfgs(problem: Problem) -> loop.State:
    return loop.init(ByGradient(problem.model))


@jit_on_any_mesh
def _run_lbfgs(rows: Rows, problem: Problem, state: loop.State, until: ArrayLike) -> loop.State:
    return loop.run(ByGradient(problem.model), rows, problem.budget, state, until)


@jax.jit(static_argnums=2)
def _finish_lbfgs(problem: Problem, state: loop.State, family: Family) -> Fit:
    outcome = ByGradient(problem.model).original(state.best)
    return to_fit(outcome, problem, state.steps, None, family, None)[0]


_begin_descent = jax.jit(begin_descent, static_argnums=1)
_descend = jit_on_any_mesh(descend, static=2)


@functools.partial(jit_on_any_mesh, static=1)
def _finish_descent(rows: Rows, problem: Problem, state: Descent, family: Family) -> Fit:
    outcome = end_descent(problem.model, rows, problem.budget, state)
    return to_fit(outcome, problem, state.steps, None, family, None)[0]
