"""Maximum likelihood with any optax optimiser."""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from tailmix.fitting.data.reading import check_survey, read
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine.optimizers import check_optimizer
from tailmix.fitting.engine.status import Status, warn
from tailmix.fitting.fit import begin, check_missing
from tailmix.fitting.models.gh import em
from tailmix.fitting.models.gh.diagnosis import diagnose
from tailmix.fitting.models.gh.e_step import Model, e_step
from tailmix.fitting.models.gh.families import Family
from tailmix.fitting.models.gh.likelihood import in_chart, remaining_gain
from tailmix.fitting.models.gh.options import parse
from tailmix.fitting.models.gh.result import Fit
from tailmix.fitting.models.gh.start import Survey
from tailmix.inputs.frames import Labels
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.backend.trees import choose

_LEAST_CURVATURE = 1e-4  # a row's information in the chart, along the flattest direction expected
_begin = jax.jit(begin, static_argnums=(2, 3))


@in_default_settings
def fit_gradient(
    x: Numbers,
    family: str = "gh",
    optimizer: Any = None,
    *,
    weights: Numbers = None,
    batch_size: int | None = None,
    key: Array | None = None,
    max_steps: int = 5000,
    tolerance: Numbers = 1e-3,
    **options: Any,
) -> Fit:
    """Fit by gradient steps on the mean negative log-likelihood of the rows.

    `optimizer` is an optax optimiser of one flat vector; one that needs more is refused with the
    reason. The default is L-BFGS, or Adam with a decaying rate on minibatches of `batch_size` rows
    drawn with `key`. Minibatch gradients are corrected by a full gradient once an epoch (SVRG), so
    they too settle on the maximum. The fit has converged if a Newton step would gain less than
    `tolerance` nats. Other options are those of `fit`: symmetric, init, mu, p, dof, diagonal and
    factors.
    """
    if unknown := set(options) - {"symmetric", "init", "mu", "p", "dof", "diagonal", "factors"}:
        raise TypeError(f"fit_gradient has no options {sorted(unknown)}")
    rows, scalar, columns = read(x, weights, pad=batch_size is None)
    if batch_size is not None and operator.index(batch_size) < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}")
    shape = rows.x.shape[1], scalar, rows.x.dtype
    model, parsed = parse(family, *shape, tolerance=tolerance, max_steps=max_steps, **options)
    check_missing(rows, model)
    found, problem, _ = _begin(rows, parsed, model.factors, None)
    if not is_traced(found):
        check_survey(found, model, columns, shrunk=False)
    if optimizer is None:
        optimizer = _default_optimizer(max_steps if batch_size else None)
    else:
        check_optimizer(optimizer)
    key = jax.random.key(0) if key is None else key
    result = _descend(rows, found, problem, key, optimizer, batch_size, model, columns)
    if not is_traced(result):
        warn(result.status)
    return result


@functools.cache
def _default_optimizer(minibatch_steps: int | None) -> Any:
    import optax  # takes longer to import than the rest of this library

    if minibatch_steps is None:
        return optax.lbfgs()
    return optax.adam(optax.cosine_decay_schedule(0.03, minibatch_steps))


class _Epoch(NamedTuple):
    change: Array
    state: Any
    loss: Array
    gradient: Array
    best: tuple[Array, Array]  # the least loss so far, and where
    steps: Array


@functools.partial(jit_on_any_mesh, static=4)
def _descend(
    rows: Rows,
    found: Survey,
    problem: em.Problem,
    key: Array,
    optimizer: Any,
    batch_size: int | None,
    model: Family,
    columns: Labels,
) -> Fit:
    import optax

    optimizer, n = optax.with_extra_args_support(optimizer), len(rows.x)
    objective, move, zero = in_chart(rows, problem.start, problem.freedom)

    def loss(change: Array) -> Array:
        return -objective(change) / found.weight

    def update(change: Array, state: Any, value: Array, gradient: Array, loss: Any) -> tuple:
        step, state = optimizer.update(
            gradient, state, change, value=value, grad=gradient, value_fn=loss
        )
        return change + step, state

    def minibatches(epoch: _Epoch, size: int) -> tuple[Array, Any, Array]:
        def step(index: Array, carry: tuple[Array, Any]) -> tuple:
            chosen = jax.random.randint(jax.random.fold_in(key, index), (size,), 0, n)
            weights = rows.weights[chosen] * (n / size / found.weight)
            part = in_chart(
                Rows(rows.x[chosen], weights, rows.missing), problem.start, problem.freedom
            )[0]
            correction = epoch.gradient + jax.grad(part)(epoch.change)

            def corrected(change: Array) -> Array:
                return (correction * change).sum() - part(change)

            return update(*carry, *jax.value_and_grad(corrected)(carry[0]), corrected)

        last = jnp.minimum(epoch.steps + max(n // size, 1), problem.max_steps)
        return *lax.fori_loop(epoch.steps, last, step, (epoch.change, epoch.state)), last

    def evaluated(change: Array, state: Any, best: tuple[Array, Array], steps: Array) -> _Epoch:
        value, gradient = jax.value_and_grad(loss)(change)
        return _Epoch(
            change, state, value, gradient, choose(value < best[0], (value, change), best), steps
        )

    def advance(epoch: _Epoch) -> _Epoch:
        if batch_size is None:
            change, state = update(epoch.change, epoch.state, epoch.loss, epoch.gradient, loss)
            return evaluated(change, state, epoch.best, epoch.steps + 1)
        change, state, steps = minibatches(epoch, batch_size)
        return evaluated(change, state, epoch.best, steps)

    def going(epoch: _Epoch) -> Array:
        gain = found.weight * jnp.square(epoch.gradient).sum() / _LEAST_CURVATURE
        return (gain > problem.tolerance) & (epoch.steps < problem.max_steps)

    nothing = jnp.array(jnp.inf, zero.dtype), zero
    first = evaluated(zero, optimizer.init(zero), nothing, jnp.zeros((), jnp.int32))
    last = lax.while_loop(going, advance, first)

    point = move(last.best[1])
    at_end = Model.at(point, problem.freedom, degree=1)
    sums = rows.total(e_step, at_end, missing=rows.missing)
    status = diagnose(problem.data_log_scale, at_end, sums).status
    short = remaining_gain(objective, last.best[1]) > problem.tolerance
    unfinished = jnp.where(
        last.steps < problem.max_steps, Status.STALLED.code, Status.STEP_BUDGET.code
    )
    status = jnp.where((status == Status.CONVERGED) & short, unfinished, status)
    status = jnp.where(jnp.isfinite(first.loss), status, Status.INVALID_DATA.code)
    counts = last.steps, found.weight, found.missing_cells
    return Fit(
        model.law_at(point, problem.freedom),
        sums.log_likelihood,
        status,
        *counts,
        None,
        model,
        columns,
    )
