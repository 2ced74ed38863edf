"""From data and options to a model for the engine, and from its outcome to a `Fit`."""

import copy
import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from tailmix.distributions.gh.normal_mixture import Gauge, NormalMixture
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine.curvature import as_maximum
from tailmix.fitting.engine.loop import Budget
from tailmix.fitting.engine.model import Data, Outcome
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.engine.status import Status, is_usable
from tailmix.fitting.models.gh.family import Family
from tailmix.fitting.models.gh.model import GHModel
from tailmix.fitting.models.gh.options import AUTOMATIC, Options
from tailmix.fitting.models.gh.parameters import Fixed, Parameters
from tailmix.fitting.models.gh.profile import Profile, profile_of
from tailmix.fitting.models.gh.shrinkage import shrinkage_prior
from tailmix.fitting.models.gh.start import starting_points
from tailmix.inputs.frames import Labels
from tailmix.inputs.names import UNNAMED, Names
from tailmix.numerics.elementary import epsilon, smallest, tangent_only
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
    weight = tangent_only(rows.counted_weights().sum())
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
) -> tuple[Fit, Array | None]:
    """The fit without names and, if another gauge was asked for, whether its law has that."""
    fixed, profile = problem.model.fixed, problem.profile
    point, log_likelihood, status = _checked(outcome, fixed, profile, np.int32(family.fewest_rows))
    law, has_gauge = _law_in_gauge(point, fixed, family, gauge)
    fit = Fit(
        dist=law,
        log_likelihood=log_likelihood,
        status_code=status,
        steps=steps,
        observations=profile.weight,
        missing_cells=profile.missing_cells,
        history=history,
        _typical_weight=profile.typical_weight,
        _fingerprint=profile.fingerprint,
        _names=UNNAMED,
        model=family,
    )
    return fit, has_gauge


@jax.jit
def _checked(
    outcome: Outcome, fixed: Fixed, profile: Profile, fewest_rows: ArrayLike
) -> tuple[Parameters, Array, Array]:
    """The point, log-likelihood and status to report. All families share this program."""
    point, status = outcome.point, outcome.status
    # The shape at which this family is the normal law, to rounding.
    far = math.asinh(1 / epsilon(point.mu))
    nearly_normal = far * jnp.stack([fixed.edge, fixed.edge == INTERIOR]).astype(point.mu.dtype)
    shape = jnp.where(status == Status.NORMAL_LIMIT.code, nearly_normal, point.shape)

    fits_the_type = (jnp.abs(2 * point.whitening.log_scale) < -math.log(smallest(point.mu))).all()
    invalid = is_usable(status) & ~fits_the_type | (status == Status.INVALID_DATA.code)
    invalid |= jnp.maximum(profile.rows, profile.weight) < fewest_rows
    point, log_likelihood = jax.tree.map(
        lambda x: jnp.where(invalid, jnp.nan, x),
        (point._replace(shape=shape), outcome.log_likelihood),
    )
    return point, log_likelihood, jnp.where(invalid, Status.INVALID_DATA.code, status)


@jax.jit(static_argnums=(2, 3))
def _law_in_gauge(
    point: Parameters, fixed: Fixed, family: Family, gauge: Gauge | None
) -> tuple[NormalMixture, Array | None]:
    law = family.law_at(point, fixed)
    if gauge is None or gauge == family.gauge:
        return law, None
    factor = law._gauge_factor(gauge)
    return law._rescaled(jnp.where(factor > 0, factor, 1)), factor > 0


def with_columns(fit: Fit, columns: Labels | None) -> Fit:
    names = UNNAMED if columns is None else Names(columns)
    named = copy.copy(fit)
    vars(named).update(dist=fit.dist._with_names(names), _names=names)
    return named
