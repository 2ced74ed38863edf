"""From the last state of the EM loop to a `Fit`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.gh.normal_mixture import Gauge
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine.status import Status
from tailmix.fitting.models.gh import em
from tailmix.fitting.models.gh.families import Family
from tailmix.fitting.models.gh.likelihood import differentiable_maximum, log_likelihood
from tailmix.fitting.models.gh.options import Options
from tailmix.fitting.models.gh.parameters import Freedom, Parameters
from tailmix.fitting.models.gh.problem import shrinkage_prior
from tailmix.fitting.models.gh.result import Fit
from tailmix.fitting.models.gh.start import Survey
from tailmix.inputs.frames import Labels
from tailmix.numerics.elementary import epsilon


def finish(
    found: Survey,
    problem: em.Problem,
    state: em.State,
    inputs: tuple[Rows, Options] | None,
    model: Family,
    columns: Labels,
    gauge: Gauge,
) -> tuple[Fit, Array]:
    """With `inputs`, the result carries derivatives with respect to them."""
    point, freedom = em.unflatten(problem, state.best.point), problem.freedom
    value, status, weight = state.best.log_likelihood, state.best.status, found.weight
    limit = status == Status.NORMAL_LIMIT
    if inputs is not None:
        rows, options = inputs
        freedom, normal = options.freedom, em.as_normal(options.freedom, limit)
        point = point._replace(mu=jnp.where(freedom.fixed_mu, options.mu, point.mu))
        prior = None if options.shrinkage is None else shrinkage_prior(rows, found, options)
        is_maximum = limit | (status == Status.CONVERGED)
        point = differentiable_maximum(rows, point, normal, prior, is_maximum)
        value = log_likelihood(rows, point, normal)
        weight = jnp.where(jnp.isnan(rows.x).all(1), 0, rows.weights).sum()
    point = point._replace(shape=jnp.where(limit, _nearly_normal(point, freedom), point.shape))
    law = model.law_at(point, freedom)
    factor = jnp.ones_like(value) if gauge == "peak" else law._gauge_factor(gauge)
    if gauge != "peak":
        law = law._rescaled(jnp.where(factor > 0, factor, 1))
    invalid = status == Status.INVALID_DATA
    law, value = jax.tree.map(lambda x: jnp.where(invalid, jnp.nan, x), (law, value))
    counts = state.steps, weight, found.missing_cells
    return Fit(law, value, status, *counts, state.history, model, columns), factor > 0


def _nearly_normal(point: Parameters, freedom: Freedom) -> Array:
    """The shape at which this family is the normal law, to rounding."""
    far = float(np.arcsinh(1 / epsilon(point.shape)))
    return jnp.stack([freedom.edge, freedom.edge == 0]).astype(point.shape.dtype) * far
