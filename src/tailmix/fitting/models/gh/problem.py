"""From data and options to a model for the engine, and from its outcome to a `Fit`."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from tailmix.distributions.gh.normal_mixture import Gauge, NormalMixture
from tailmix.fitting.data.reading import Table
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine.curvature import as_maximum
from tailmix.fitting.engine.loop import Budget
from tailmix.fitting.engine.model import Data, Outcome, blank_if_invalid
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.engine.status import Status, is_usable
from tailmix.fitting.models.gh.family import Family
from tailmix.fitting.models.gh.model import GHModel
from tailmix.fitting.models.gh.options import AUTOMATIC, Options
from tailmix.fitting.models.gh.parameters import Fixed, Parameters
from tailmix.fitting.models.gh.profile import Profile, check_profile, profile_of
from tailmix.fitting.models.gh.regression import Design, RegressionModel
from tailmix.fitting.models.gh.regression_fit import RegressionFit
from tailmix.fitting.models.gh.shrinkage import shrinkage_prior
from tailmix.fitting.models.gh.start import starting_points
from tailmix.fitting.models.gh.trend import Detrended, check_trend, trend_of
from tailmix.inputs.names import UNNAMED, Names
from tailmix.numerics.backend.kernels import together
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.elementary import epsilon, smallest, tangent_only

_DEFAULT_TOLERANCE = {"float64": 1e-7, "float32": 1e-4}


class Problem(NamedTuple):
    model: GHModel
    budget: Budget
    profile: Profile
    covariate_faults: Array | None


def pose(data: Data, options: Options, factors: int | None) -> Problem:
    zero = jnp.zeros_like(options.fixed.mu)
    profile = profile_of(data, zero, factors, shrunk=options.shrinkage is not None)
    fixed, data_log_scale = options.fixed, profile.whitening.log_scale
    if options.scaling is None:
        start, restarts = starting_points(profile, options)
        prior, faults = shrinkage_prior(data, profile, options), None
        model = GHModel(start, fixed, data_log_scale, prior, restarts)
    else:
        slopes, whitening, faults = trend_of(data, profile, fixed.holds_mu, fixed.mu)
        start, restarts = starting_points(
            _of_residuals(data, profile, slopes, faults, factors), options
        )
        if options.init is not None:
            slopes = 0 * slopes if options.init_slopes is None else options.init_slopes
        start, design = start._replace(slopes=slopes), Design(options.scaling, whitening)
        model = RegressionModel(start, fixed, data_log_scale, restarts=restarts, design=design)
    return Problem(model, budget_of(profile, options), profile, faults)


def _of_residuals(
    data: Data, profile: Profile, slopes: Array, faults: Array, factors: int | None
) -> Profile:
    """An exact fit has no profile of residuals, and is left to show as a spike."""
    rest = profile_of(Detrended(data, slopes), 0 * profile.centre, factors, shrunk=False)
    whitening = choose(rest.valid, rest.whitening, profile.whitening)
    return rest._replace(whitening=whitening, valid=profile.valid & ~faults.any())


def check_problem(problem: Problem, family: Family, table: Table) -> None:
    """Raise if concrete data cannot determine the model."""
    check_profile(problem.profile, family, table.columns)
    if problem.covariate_faults is not None:
        check_trend(problem.covariate_faults, table.covariate_names, table.rows.x.dtype)


def budget_of(profile: Profile, options: Options) -> Budget:
    default = _DEFAULT_TOLERANCE[profile.weight.dtype.name] * profile.row_weight
    tolerance = jnp.where(options.tolerance == AUTOMATIC, default, options.tolerance)
    return Budget(tolerance, options.max_steps)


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
    model, profile = problem.model, problem.profile
    outcome = _checked(outcome, model.fixed, profile, np.int32(family.fewest_rows))
    design = model.design if isinstance(model, RegressionModel) else None
    law, has_gauge, trend = reported(outcome.point, model.fixed, design, family, gauge)
    fields = fit_fields(outcome, profile, steps) | {
        "dist": law,
        "history": history,
        "model": family,
    }
    if design is None:
        return Fit(**fields), has_gauge
    return RegressionFit(**fields, **trend, _covariate_names=UNNAMED), has_gauge


def fit_fields(outcome: Outcome, profile: Profile, steps: Array) -> dict[str, Any]:
    """The fields of a `Fit` that do not depend on its model."""
    return {
        "log_likelihood": outcome.log_likelihood,
        "status_code": outcome.status,
        "steps": steps,
        "observations": profile.weight,
        "missing_cells": profile.missing_cells,
        "_typical_weight": profile.typical_weight,
        "_fingerprint": profile.fingerprint,
        "_names": UNNAMED,
    }


def with_names(fit: Fit, table: Table) -> Fit:
    if table.covariate_names is not None:
        fit = fit._with(_covariate_names=Names(table.covariate_names))
    return fit._with_columns(table.columns)


@jax.jit
def _checked(outcome: Outcome, fixed: Fixed, profile: Profile, fewest_rows: ArrayLike) -> Outcome:
    """The outcome to report. All families share this program."""
    point, status = outcome.point, outcome.status
    normal_to_rounding = fixed.light_shape(1 / epsilon(point.mu))
    shape = jnp.where(status == Status.NORMAL_LIMIT.code, normal_to_rounding, point.shape)

    fits_the_type = (jnp.abs(2 * point.whitening.log_scale) < -math.log(smallest(point.mu))).all()
    invalid = is_usable(status) & ~fits_the_type | (status == Status.INVALID_DATA.code)
    invalid |= jnp.maximum(profile.rows, profile.weight) < fewest_rows
    status = jnp.where(invalid, Status.INVALID_DATA.code, status)
    return blank_if_invalid(outcome._replace(point=point._replace(shape=shape), status=status))


@jax.jit(static_argnums=(3, 4))
def reported(
    point: Parameters, fixed: Fixed, design: Design | None, family: Family, gauge: Gauge | None
) -> tuple[NormalMixture, Array | None, dict[str, Array]]:
    """The law; whether it has the gauge, if that is not the family's; and a regression's fields."""
    trend = {}
    if design is not None:
        event = () if family.scalar else (family.d,)
        trend = {
            "coefficients": design.coefficients(point).reshape(-1, *event),
            "_origin": design.scaling.origin,
            "_mu_at_origin": point.mu.reshape(event),
        }
        point = design.at_zero(point)
    law = together(family.law_at(point, fixed))
    if gauge is None or gauge == family.gauge:
        return law, None, trend
    factor = law._gauge_factor(gauge)
    return law._rescaled(jnp.where(factor > 0, factor, 1)), factor > 0, trend
