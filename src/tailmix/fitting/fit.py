"""Maximum likelihood by accelerated EM: the entry point, for eager and traced data."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap

from tailmix.distributions.gh.normal_mixture import Gauge, check_gauge
from tailmix.fitting.data.chunks import Chunks
from tailmix.fitting.data.reading import check_survey, fewest_rows, read
from tailmix.fitting.data.rows import Rows, Source
from tailmix.fitting.engine.progress import Progress
from tailmix.fitting.engine.status import FitWarning, warn
from tailmix.fitting.models.gh import em
from tailmix.fitting.models.gh.ending import finish
from tailmix.fitting.models.gh.families import Family
from tailmix.fitting.models.gh.options import Options, parse
from tailmix.fitting.models.gh.problem import pose
from tailmix.fitting.models.gh.result import Fit
from tailmix.fitting.models.gh.start import Survey, survey
from tailmix.inputs.frames import Labels
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.kernels import on_cpu
from tailmix.numerics.backend.placement import on_any_mesh
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import is_traced, require_concrete
from tailmix.numerics.elementary import frozen


@in_default_settings
def fit(
    x: Numbers,
    family: str = "gh",
    *,
    weights: Numbers = None,
    symmetric: bool = False,
    init: Any = None,
    mu: Numbers = None,
    p: Numbers = None,
    dof: Numbers = None,
    diagonal: bool = False,
    factors: int | None = None,
    shrinkage: Numbers = None,
    target: Any = None,
    gauge: Gauge = "peak",
    tolerance: Numbers = None,
    max_steps: int = 1000,
    history: bool = False,
    progress: bool | None = None,
) -> Fit:
    """Fit a law to the rows of x by maximum likelihood. It works under jit, vmap and grad.

    Args:
        x: Shape (n,) gives a `GH` and (n, d) a `MultivariateGH`. NaN marks a missing cell.
            Pass `Chunks` for data that does not fit in memory.
        family: "gh", "nig", "vg", "skew_t", "t", "hyperbolic" or "normal".
        weights: One for each row. A weight of 3 is the same as three copies of the row.
        symmetric: Fix gamma = 0.
        init: A law or an earlier fit to start from.
        mu: Fix the location.
        p: Fix the order, in "gh" and "vg".
        dof: Fix the degrees of freedom, in "t" and "skew_t".
        diagonal: Fit a `Diagonal` dispersion.
        factors: Fit a `LowRank` dispersion with this many factors.
        shrinkage: Add a prior worth this many rows, drawn from `target`.
        target: A law; by default one with the columns' means and variances, uncorrelated.
        gauge: The scale of Y in the result; see `GH.in_gauge`.
        tolerance: Stop when the log-likelihood can gain less than this many nats. The default
            is 1e-7 in float64 and 1e-4 in float32.
        max_steps: The most passes over the data.
        history: Record the objective after each pass.
        progress: Show a progress bar in an eager call. The default is to do so for `Chunks`.
    """
    if isinstance(x, Chunks):
        source, scalar, columns, row = x._open(weights)
    else:
        source, scalar, columns = read(x, weights)
        row = jax.ShapeDtypeStruct(source.x.shape[1:], source.x.dtype)
    model, options = parse(
        family, row.shape[0], scalar, row.dtype, symmetric=symmetric, init=init, mu=mu, p=p,
        dof=dof, diagonal=diagonal, factors=factors, shrinkage=shrinkage, target=target,
        tolerance=tolerance, max_steps=max_steps,
    )  # fmt: skip
    _check_gauge(gauge, model)
    check_missing(source, model)
    length = max_steps if history else None
    if isinstance(source, Rows) and is_traced(source, options):
        return _traced_fit(model, columns, gauge, length)(source, options)

    in_memory = isinstance(source, Rows)
    start, run = (_begin_eagerly, _run_eagerly) if in_memory else (_begin, em.run)
    found, problem, state = start(source, options, model.factors, length)
    require_concrete("a fit of Chunks", "it reads them in a Python loop", problem)
    check_missing(source, model)
    check_survey(found, model, columns, options.shrinkage is not None)
    if progress or progress is None and not in_memory:
        bar = Progress(float(problem.tolerance))
        while state.stage < em.DONE:
            state = run(source, problem, state, state.steps + 1)
            value, done = float(state.current.log_likelihood), bool(state.stage == em.DONE)
            bar.update(int(state.steps), value, float(state.climb.gain), done)
    else:
        state = run(source, problem, state, options.max_steps)
    result, has_gauge = _finish_eagerly(found, problem, state, None, model, columns, gauge)
    warn(result.status)
    if not has_gauge:
        message = f"the fitted law has no gauge {gauge!r}, so it is in the gauge 'peak'"
        warnings.warn(message, FitWarning, stacklevel=3)
    if history:
        passes = np.asarray(result.history)[: result.steps]
        return dataclasses.replace(result, history=jnp.asarray(passes))
    return result


def check_missing(source: Source, model: Family) -> None:
    if model.factors is not None and source.missing:
        raise ValueError("x has missing cells (NaN), which need a full dispersion")


def _check_gauge(gauge: Gauge, model: Family) -> None:
    lacking = ("delta", "b") if model.name in ("vg", "normal") else ("delta",) * (model.edge < 0)
    if check_gauge(gauge) in lacking:
        raise ValueError(f"gauge {gauge!r} does not exist in the family {model.name!r}")


def _begin(
    source: Source, options: Options, factors: int | None, history_length: int | None
) -> tuple[Survey, em.Problem, em.State]:
    found = survey(source, jnp.zeros_like(options.mu), factors, options.shrinkage is not None)
    problem = pose(source, found, options)
    return found, problem, em.init(problem, history_length)


def begin(rows: Rows, options: Options, *settings: Any) -> Any:
    return on_any_mesh(lambda *values: _begin(*values, *settings))(rows, options)


@functools.cache
def _traced_fit(*settings: Any) -> Callable[[Rows, Options], Fit]:
    return jax.jit(on_any_mesh(functools.partial(_fit_traced, *settings)))


def _fit_traced(
    model: Family,
    columns: Labels,
    gauge: Gauge,
    history_length: int | None,
    rows: Rows,
    options: Options,
) -> Fit:
    needed = 2 if options.shrinkage is not None else fewest_rows(model)
    if model.factors is not None and rows.missing is None:  # a NaN then spoils its own lane
        rows = Rows(rows.x, rows.weights, False, rows.may_be_sharded)
    fixed_rows, fixed_options = frozen((rows, options))
    found, problem, state = begin(fixed_rows, fixed_options, model.factors, history_length)
    enough = jnp.maximum(found.rows, found.weight) >= needed
    # Under vmap every lane would wait for the slowest, which only an accelerator makes up for.
    run = sequential_vmap(em.run) if on_cpu() and not rows.may_be_sharded else em.run
    state = run(fixed_rows, problem, state, jnp.where(enough, options.max_steps, 0))
    return finish(found, problem, state, (rows, options), model, columns, gauge)[0]


def _compiled(
    function: Callable[..., Any], level: int, static: tuple[int, ...] = ()
) -> Callable[..., Any]:
    options = {"xla_backend_optimization_level": level}
    return jax.jit(function, static_argnums=static, compiler_options=options)


# Compiling is most of a first fit. These levels take a sixth off that, and run no slower.
_begin_eagerly = _compiled(begin, level=2, static=(2, 3))
_run_eagerly = _compiled(on_any_mesh(em.run), level=2)
_finish_eagerly = _compiled(finish, level=1, static=(4, 5, 6))
