"""From the options of a fit to the problem that the EM loop solves."""

import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.checks import finite, positive, require
from tailmix.distributions.dispersion import structure
from tailmix.distributions.gig import GIG
from tailmix.distributions.mixing import PointMass
from tailmix.distributions.mixture import NormalMixture
from tailmix.fitting.em import Problem
from tailmix.fitting.families import Family, factors_of, family_and_order
from tailmix.fitting.parameters import Freedom, Parameters
from tailmix.fitting.rows import Source
from tailmix.fitting.shrinkage import Shrinkage
from tailmix.fitting.start import Survey
from tailmix.numerics.elementary import asinh, choose, is_double
from tailmix.numerics.inputs import Numbers
from tailmix.numerics.linalg import cholesky, matmul


class Options(NamedTuple):
    """The values that a fit is given, as opposed to its `Family`."""

    freedom: Freedom
    shape: Array  # (p, omega) to start from
    mu: Array  # counts only if it is fixed
    init: Any
    shrinkage: Array | None
    target: Any
    tolerance: Array  # zero for the default
    max_steps: Array


def parse(
    name: str,
    d: int,
    scalar: bool,
    dtype: Any,
    *,
    symmetric: bool = False,
    init: Any = None,
    mu: Numbers = None,
    p: Numbers = None,
    dof: Numbers = None,
    diagonal: bool = False,
    factors: int | None = None,
    shrinkage: Numbers = None,
    target: Any = None,
    tolerance: Numbers = None,
    max_steps: int = 1000,
) -> tuple[Family, Options]:
    family, order = family_and_order(name, d, scalar, bool(symmetric), p, dof)
    if factors is not None and (diagonal or not 0 < operator.index(factors) < d):
        raise ValueError(f"factors must be from 1 to d - 1 = {d - 1}, and excludes diagonal=True")
    factors = 0 if diagonal and not scalar else factors
    family = family._replace(fixed_mu=mu is not None, factors=factors)

    mu = np.zeros(d, dtype) if mu is None else finite(mu, "mu").astype(dtype)
    if mu.shape not in ((), (d,)):
        raise ValueError(f"mu must be a scalar or have shape ({d},), got {mu.shape}")
    init = _law_option(getattr(init, "dist", init), "init", d, dtype)
    if init is not None and factors_of(init) != factors:
        raise ValueError("init must have the form of dispersion that diagonal and factors ask for")
    if shrinkage is not None:
        shrinkage = positive(shrinkage, "shrinkage").astype(dtype).reshape(())
        if factors is not None:
            raise ValueError("shrinkage needs a full dispersion, without diagonal or factors")
    if (target := _law_option(target, "target", d, dtype)) is not None:
        if shrinkage is None:
            raise ValueError("target needs shrinkage, the number of rows that it counts for")
        moments = target.mixing._has_moment(jnp.array([-1, 1]))
        require(moments, "target must have a mixing law with finite E[Y] and E[1/Y]")
    tolerance = np.array(0) if tolerance is None else positive(tolerance, "tolerance")
    if operator.index(max_steps) < 1:
        raise ValueError(f"max_steps must be at least 1, got {max_steps}")
    return family, Options(
        family.freedom(order, dtype),
        np.array(family.starting_shape(), dtype),  # pyright: ignore[reportArgumentType]
        mu + np.zeros(d, dtype),
        init,
        shrinkage,
        target,
        tolerance.astype(dtype),  # pyright: ignore[reportArgumentType]
        np.array(max_steps, np.int32),  # pyright: ignore[reportArgumentType]
    )


def _law_option(law: Any, name: str, d: int, dtype: Any) -> Any:
    if law is not None and not (
        isinstance(law, NormalMixture) and law.dimension == d and law.batch_shape == ()
    ):
        raise ValueError(f"{name} must be one GH law of dimension {d}, got {law!r}")
    return jax.tree.map(lambda leaf: leaf.astype(dtype), law)


def pose(source: Source, survey: Survey, options: Options) -> Problem:
    start = starting_point(survey, options)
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


def starting_point(survey: Survey, options: Options) -> Parameters:
    freedom, shape = options.freedom, _starting_shape(options)
    start = Parameters(survey.centre, jnp.zeros_like(survey.centre), survey.whitening, shape)
    if options.init is not None:
        given = Parameters.from_law(options.init)
        wanted = freedom.project(given._replace(shape=given.shape - shape))
        start = given._replace(gamma=wanted.gamma, shape=shape + wanted.shape)
        # EM cannot leave the normal limit, nor a boundary on which Y has no mean.
        p, omega = jnp.sinh(start.shape)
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
        root = cholesky(jnp.atleast_2d(structure(target.dispersion).dense()))
        constant = isinstance(target.mixing, PointMass)
        mixing = jnp.array([0, 1, 1], mu.dtype) if constant else target.mixing.expectation()
        return Shrinkage(options.shrinkage, mu, gamma, root, mixing)
    count, first, second = source.total(_moments, survey.centre)
    shift = first / count
    p, omega = jnp.sinh(_starting_shape(options))
    shape = jnp.stack([jnp.where(omega == 0, jnp.sign(p) * jnp.maximum(abs(p), 2), p), omega])
    free = options.freedom._replace(order=jnp.full_like(p, jnp.inf))
    mixing = GIG._unchecked(*free.gig(jnp.arcsinh(shape))).expectation()
    unit = jnp.where(options.freedom.normal, 1, mixing[2])
    root = jnp.diag(jnp.sqrt((second / count - shift * shift) / unit))
    return Shrinkage(options.shrinkage, survey.centre + shift, 0 * shift, root, mixing)
