"""From data and options to a model for the engine, and from its outcome to a `Fit`."""

import copy
import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from tailmix.distributions.gh.normal_mixture import Gauge
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine.curvature import as_maximum
from tailmix.fitting.engine.loop import Budget
from tailmix.fitting.engine.model import Data, Outcome
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.engine.status import Status, is_usable
from tailmix.fitting.models.gh.family import Family
from tailmix.fitting.models.gh.model import GHModel
from tailmix.fitting.models.gh.options import AUTOMATIC, Options
from tailmix.fitting.models.gh.profile import Profile, profile_of
from tailmix.fitting.models.gh.shrinkage import shrinkage_prior
from tailmix.fitting.models.gh.start import starting_points
from tailmix.inputs.frames import Labels
from tailmix.inputs.names import UNNAMED, Names
from tailmix.numerics.elementary import epsilon, tangent_only
from tailmix.numerics.gig.integral import INTERIOR

_DEFAULT_TOLERANCE = {"float64": 1e-7, "float32": 1e-4}


class Problem(NamedTuple):
    model: GHModel
    budget: Budget
    profile: Profile


def pose(data: Data, options: Options, factors: int | None) -> Problem:
    zero = jnp.zeros_like(options.fixed.mu)
    profile = profile_of(data, zero, factors, shrunk=options.shrinkage is not None)
    start, restarts = starting_points(profile, options)
    model = GHModel(
        start=start,
        fixed=options.fixed,
        data_log_scale=profile.whitening.log_scale,
        shrinkage=shrinkage_prior(data, profile, options),
        restarts=restarts,
    )
    # Weights that sum to one must not loosen the default.
    default = _DEFAULT_TOLERANCE[zero.dtype.name] * jnp.minimum(profile.weight / profile.rows, 1)
    tolerance = jnp.where(options.tolerance == AUTOMATIC, default, options.tolerance)
    return Problem(model, Budget(tolerance, options.max_steps), profile)


def differentiable(
    outcome: Outcome, problem: Problem, rows: Rows, options: Options
) -> tuple[Outcome, Problem]:
    """The outcome of a fit to frozen inputs, with its derivatives in the rows and the options."""
    prior = shrinkage_prior(rows, problem.profile, options)
    model = dataclasses.replace(problem.model, fixed=options.fixed, shrinkage=prior)
    status = outcome.status
    point, log_likelihood = as_maximum(
        (model.at_maximum(outcome.point, status), rows),
        outcome.point,
        outcome.log_likelihood,
        (status == Status.CONVERGED.code) | (status == Status.NORMAL_LIMIT.code),
    )
    weight = tangent_only(jnp.where(jnp.isnan(rows.x).all(1), 0, rows.weights).sum())
    profile = problem.profile._replace(weight=problem.profile.weight + weight)
    outcome = outcome._replace(point=point, log_likelihood=log_likelihood)
    return outcome, problem._replace(model=model, profile=profile)


def to_fit(
    outcome: Outcome,
    problem: Problem,
    steps: Array,
    history: Array | None,
    family: Family,
    gauge: Gauge | None,
) -> tuple[Fit, Array]:
    """The fit without names, and whether its law has the gauge."""
    point, status, fixed = outcome.point, outcome.status, problem.model.fixed
    # The shape at which this family is the normal law, to rounding.
    far = math.asinh(1 / epsilon(point.mu))
    nearly_normal = far * jnp.stack([fixed.edge, fixed.edge == INTERIOR]).astype(point.mu.dtype)
    shape = jnp.where(status == Status.NORMAL_LIMIT.code, nearly_normal, point.shape)
    law, has_gauge = family.law_at(point._replace(shape=shape), fixed), jnp.array(True)
    if gauge not in (None, family.gauge):
        factor = law._gauge_factor(gauge)
        law, has_gauge = law._rescaled(jnp.where(factor > 0, factor, 1)), factor > 0

    profile = problem.profile
    representable = jnp.isfinite(ravel_pytree(law)[0]).all() & (law._diagonal() > 0).all()
    invalid = is_usable(status) & ~representable | (status == Status.INVALID_DATA.code)
    invalid |= jnp.maximum(profile.rows, profile.weight) < family.fewest_rows
    law, log_likelihood = jax.tree.map(
        lambda x: jnp.where(invalid, jnp.nan, x), (law, outcome.log_likelihood)
    )
    fit = Fit(
        dist=law,
        log_likelihood=log_likelihood,
        status_code=jnp.where(invalid, Status.INVALID_DATA.code, status),
        steps=steps,
        observations=profile.weight,
        missing_cells=profile.missing_cells,
        history=history,
        _typical_weight=profile.typical_weight,
        _fingerprint=profile.fingerprint,
        _names=UNNAMED,
        model=family,
    )
    return fit, has_gauge | invalid


def with_columns(fit: Fit, columns: Labels | None) -> Fit:
    names = UNNAMED if columns is None else Names(columns)
    named = copy.copy(fit)
    vars(named).update(dist=fit.dist._with_names(names), _names=names)
    return named
