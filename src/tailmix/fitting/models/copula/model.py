"""The likelihood of a copula. It has no EM, so a scaled gradient step stands in for the M-step."""

from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.gh.missing import log_density_of_observed
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.fitting.data.rows import Gaps, Rows
from tailmix.fitting.engine.model import Data, Diagnosis, Evaluation, Model
from tailmix.fitting.engine.status import Status
from tailmix.fitting.models.copula.quantiles import quantiles_and_log_densities
from tailmix.fitting.models.gh.family import Family
from tailmix.fitting.models.gh.parameters import Fixed, Parameters
from tailmix.numerics.elementary import epsilon, frozen

_INTERPOLATION_ERROR = 1e-8  # of a row's log density
# Beyond these, of `concentration` and `skew_variance_ratio`, no sample tells a fit from its limit.
_NORMAL_CONCENTRATION, _SINGULAR_RATIO = 300, 100
_SLOWNESS = 10  # by which the scaled gradient may understate the gain that remains


def standard_law(family: Family, point: Parameters, fixed: Fixed) -> MultivariateGH:
    """The law with this copula whose dispersion is a correlation matrix."""
    law = cast(MultivariateGH, family.law_at(point, fixed))
    inverse = jax.lax.rsqrt(law._diagonal())
    gamma = law._mapped_gamma(lambda gamma: gamma * inverse)
    dispersion = law._stretched_dispersion(inverse)
    return law._unchecked(jnp.zeros_like(law.mu), gamma, dispersion, law.mixing)


class CopulaModel(Model):
    """Rows hold the log odds of the observations. The scale of each column changes nothing."""

    start: Parameters
    fixed: Fixed
    family: Family = eqx.field(static=True)

    def log_likelihood(self, point: Parameters, rows: Rows) -> tuple[Array, Array]:
        """Also the size of its terms, which sets its rounding."""
        law = standard_law(self.family._replace(cholesky=True), point, self.fixed)
        missing, weights = jnp.isnan(rows.x), rows.counted_weights()
        margins, columns = law._margins(), jnp.where(missing, 0, rows.x).T
        if law.symmetric:  # the margins are then one law
            margins, columns = margins[:1], columns.reshape(1, -1)
        found = quantiles_and_log_densities(margins, columns)
        quantiles, own = (values.reshape(law.dimension, -1).T for values in found)
        if rows.gaps == Gaps.CELLS:
            joint = log_density_of_observed(law, jnp.where(missing, jnp.nan, quantiles))
        else:
            joint = law.log_prob(quantiles)
        own = jnp.where(missing, 0, own).sum(1)
        return (weights * (joint - own)).sum(), (weights * (jnp.abs(own) + law.dimension)).sum()

    def sums(self, point: Parameters, data: Data) -> tuple:
        return data.total(_value_and_score, self, point)

    def evaluate(self, point: Parameters, sums: tuple) -> Evaluation:
        (value, magnitude), score, weight = sums
        rounding = 8 * epsilon(value) * magnitude + _INTERPOLATION_ERROR * weight
        diagnosis = self._diagnose(frozen(point))
        return Evaluation(value, value, rounding, weight, self.fixed.project(score), diagnosis)

    def _diagnose(self, point: Parameters) -> Diagnosis:
        concentration, ratio = point.concentration(), point.skew_variance_ratio()
        light = self.fixed.shape_moves.any() & (concentration > _NORMAL_CONCENTRATION)
        singular = ratio > _SINGULAR_RATIO
        status = jnp.where(light, Status.NORMAL_LIMIT.code, Status.CONVERGED.code)
        status = jnp.where(singular, Status.SINGULAR_DISPERSION.code, status)
        beyond_rounding = light & (concentration > epsilon(ratio) ** -0.4)
        return Diagnosis(
            if_converged=status,
            if_stalled=jnp.where(light | singular, status, Status.STALLED.code),
            must_stop=beyond_rounding | (ratio > 10 * _SINGULAR_RATIO),
            slowness=_SLOWNESS,
        )

    def m_step(self, point: Parameters, sums: tuple) -> Parameters:
        """The gradient over rough values of a row's information, in local coordinates."""
        zero, d = jax.tree.map(jnp.zeros_like, point), len(point.mu)
        (slope,) = jax.vjp(lambda change: self.moved(point, change), zero)[1](sums[1])
        slope = jax.tree.map(lambda total: total / sums[2], slope)
        # Tails and skewness show only in pairs of columns, and hardly at all near the normal law.
        faintness = jnp.square(point.concentration()) / (d - 1)
        step = slope._replace(
            gamma=jnp.clip(slope.gamma * (2 + 2 * faintness), -0.5, 0.5),
            whitening=jax.tree.map(lambda x: jnp.clip(x / 2, -0.5, 0.5), slope.whitening),
            shape=jnp.clip(slope.shape * (3 + 12 * faintness / d), -1, 1),
        )
        return self.fixed.keep(point, self.moved(point, step))

    def moved(self, point: Parameters, change: Parameters) -> Parameters:
        return point.moved(change, self.fixed)

    def step_limits(self) -> Parameters:
        return self.start.step_limits()


def _value_and_score(rows: Rows, model: CopulaModel, point: Parameters) -> tuple:
    found, score = jax.value_and_grad(model.log_likelihood, has_aux=True)(point, rows)
    return found, score, rows.counted_weights().sum()
