"""From the options of a fit and a survey of its data to the problem that the EM loop solves."""

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.gh.dispersion import as_matrix
from tailmix.distributions.mixing.base import PointMass
from tailmix.distributions.mixing.gig import GIG
from tailmix.fitting.data.rows import Source
from tailmix.fitting.models.gh.em import Problem
from tailmix.fitting.models.gh.options import Options
from tailmix.fitting.models.gh.parameters import Parameters
from tailmix.fitting.models.gh.shrinkage import Shrinkage
from tailmix.fitting.models.gh.start import Survey
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.elementary import asinh, is_double, sinh
from tailmix.numerics.linalg import matmul


def pose(source: Source, survey: Survey, options: Options) -> Problem:
    start = _starting_point(survey, options)
    shrinkage = None
    if options.shrinkage is not None:
        shrinkage = shrinkage_prior(source, survey, options)
        start = start._replace(log_gauge=jnp.zeros_like(survey.weight))
    default = 1e-7 if is_double(survey.weight) else 1e-4
    # Weights that sum to one must not loosen the default.
    default *= jnp.minimum(survey.weight / survey.rows, 1)
    tolerance = jnp.where(options.tolerance == 0, default, options.tolerance)
    log_scale = survey.whitening.log_scale
    return Problem(options.freedom, start, log_scale, shrinkage, tolerance, options.max_steps)


def _starting_shape(options: Options) -> Array:
    p, omega = options.shape
    order = options.freedom.order
    return asinh(jnp.stack([jnp.where(jnp.isinf(order), p, order), omega]))


def _starting_point(survey: Survey, options: Options) -> Parameters:
    freedom, shape = options.freedom, _starting_shape(options)
    start = Parameters(survey.centre, jnp.zeros_like(survey.centre), survey.whitening, shape)
    if options.init is not None:
        given = Parameters.from_law(options.init)
        wanted = freedom.project(given._replace(shape=given.shape - shape))
        start = given._replace(gamma=wanted.gamma, shape=shape + wanted.shape)
        # EM cannot leave the normal limit, nor a boundary on which Y has no mean.
        p, omega = sinh(start.shape)
        trapped = (omega == 0) & (freedom.edge == 0) & (jnp.abs(p) <= 1)
        unfit = trapped | (p * freedom.edge < 0) | ~(start.concentration() < 1e4)
        start = start._replace(shape=jnp.where(unfit, shape, start.shape))
    # Nor can it leave gamma = 0 when the posterior of Y has no mean there.
    stuck = (freedom.edge < 0) & (start.shape[0] > -0.55) & ~freedom.symmetric
    gamma = jnp.where(
        stuck & (start.gamma == 0), jnp.exp(start.whitening.log_scale - 9), start.gamma
    )
    start = start._replace(mu=jnp.where(freedom.fixed_mu, options.mu, start.mu), gamma=gamma)
    return choose(survey.valid, start, jax.tree.map(lambda x: x * jnp.nan, start))


def _moments(x: Array, weights: Array, centre: Array) -> Array:
    deviation = jnp.where(jnp.isnan(x), 0, x - centre)
    return matmul(weights, jnp.stack([~jnp.isnan(x), deviation, deviation * deviation]))


def shrinkage_prior(source: Source, survey: Survey, options: Options) -> Shrinkage:
    """The default target has the columns' means and variances, and neither skew nor correlation."""
    assert options.shrinkage is not None
    if (target := options.target) is not None:
        target = target._rescaled(1 / target.mixing._peak())
        mu, gamma = jnp.atleast_1d(target.mu, target.gamma)
        root = as_matrix(target.dispersion).factor()
        constant = isinstance(target.mixing, PointMass)
        mixing = jnp.array([0, 1, 1], mu.dtype) if constant else target.mixing.expectation()
        return Shrinkage(options.shrinkage, mu, gamma, root, mixing)
    count, first, second = source.total(_moments, survey.centre)
    shift = first / count
    p, omega = sinh(_starting_shape(options))
    shape = jnp.stack([jnp.where(omega == 0, jnp.sign(p) * jnp.maximum(abs(p), 2), p), omega])
    free = options.freedom._replace(order=jnp.full_like(p, jnp.inf))
    mixing = GIG._unchecked(*free.gig(asinh(shape))).expectation()
    unit = jnp.where(options.freedom.normal, 1, mixing[2])
    root = jnp.diag(jnp.sqrt((second / count - shift * shift) / unit))
    return Shrinkage(options.shrinkage, survey.centre + shift, 0 * shift, root, mixing)
