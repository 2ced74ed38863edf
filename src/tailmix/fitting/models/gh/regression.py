"""A GH law whose location is linear in covariates. The M-step is weighted least squares."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.fitting.data.reading import Scaling
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine.model import Data, Evaluation
from tailmix.fitting.models.gh import m_step
from tailmix.fitting.models.gh.e_step import (
    Candidate,
    Sums,
    accumulate,
    posterior_of,
    residuals_of,
    weighted,
)
from tailmix.fitting.models.gh.model import GHModel
from tailmix.fitting.models.gh.parameters import Parameters
from tailmix.numerics.elementary import epsilon, frozen
from tailmix.numerics.linalg import cholesky, invert_lower, matmul, outer


class Design(NamedTuple):
    """What the model keeps of its covariates."""

    scaling: Scaling
    whitening: Array  # of the standardised covariates, so that their sum of squares is one

    def coefficients(self, point: Parameters) -> Array:
        """The slopes in the covariates' own units."""
        return point.slopes / self.scaling.unit[:, None]

    def at_zero(self, point: Parameters) -> Parameters:
        """The point with the intercept as its mu."""
        return point._replace(mu=point.mu - matmul(self.scaling.origin, self.coefficients(point)))


class CovariateSums(NamedTuple):
    """Weighted sums of the posterior means of these, for covariates z and white residuals x."""

    z: Array
    z_over_y: Array
    zz_over_y: Array
    zx_over_y: Array


_Sums = tuple[Candidate, Sums, CovariateSums]


def without_trend(rows: Rows, slopes: Array) -> Rows:
    assert rows.covariates is not None
    return rows.replace(x=rows.x - matmul(rows.covariates, slopes), covariates=None)


def _e_step(rows: Rows, candidate: Candidate) -> tuple[Sums, CovariateSums]:
    point, z = candidate.point, rows.covariates
    assert z is not None
    residuals = residuals_of(without_trend(rows, point.slopes), point)
    posterior = posterior_of(residuals, candidate)
    weights, inv_y = residuals.weights, weighted(posterior.inv_y, residuals.weights)
    x_over_y = residuals.white * inv_y
    if residuals.observed is not None:
        x_over_y += residuals.observed.hidden_skew * weights
    by_z = matmul(jnp.concatenate([jnp.stack([weights, inv_y]), x_over_y]), z)
    sums = CovariateSums(by_z[0], by_z[1], matmul(z.T, z * inv_y[:, None]), by_z[2:].T)
    return accumulate(residuals, posterior, point), sums


class RegressionModel(GHModel):
    design: Design = dataclasses.field(kw_only=True)

    def sums(self, point: Parameters, data: Data) -> _Sums:
        candidate = Candidate.at(point, self.fixed, self.mixing_type)
        return candidate, *data.total(_e_step, candidate)

    def evaluate(self, point: Parameters, sums: _Sums) -> Evaluation:
        found, by_z, frame = super().evaluate(point, sums), sums[2], point.whitening
        by_slopes = frame.whiten_transposed(by_z.zx_over_y - outer(by_z.z, point.white_gamma()))
        # The squared rounding of a whitened residual, which a steep trend makes large.
        lost = frozen(
            jnp.square(epsilon(by_slopes) * point.slopes / jnp.exp(frame.log_scale)).sum()
        )
        least_gain = found.diagnosis.least_gain + found.weight * lost
        return found._replace(
            score=found.score._replace(slopes=by_slopes),
            rounding=found.rounding + 4 * jnp.sqrt(frozen(found.weight) * lost),
            diagnosis=found.diagnosis._replace(least_gain=least_gain),
        )

    def m_step(self, point: Parameters, sums: _Sums) -> Parameters:
        """The plain M-step, on statistics from which the covariates have been regressed out."""
        totals, frame = sums[1], point.whitening
        eta, by_z = jax.tree.map(lambda x: x / totals.weight, (totals.statistics, sums[2]))
        # About this centre, the covariates are orthogonal to the intercept.
        centre = jnp.where(self.fixed.holds_mu, 0, by_z.z_over_y / eta.inv_y)
        inverse_root = invert_lower(cholesky(by_z.zz_over_y - outer(centre, by_z.z_over_y)))
        on_y = matmul(inverse_root, by_z.z - centre)
        on_x = matmul(inverse_root, by_z.zx_over_y - outer(centre, eta.x_over_y))
        rest = eta._replace(
            y=eta.y - matmul(on_y, on_y),
            x=eta.x - matmul(on_y, on_x),
            xx_over_y=eta.xx_over_y - frame.products(on_x.T, on_x.T),
        )
        new, unit = m_step.m_step(point, rest, self.fixed, eta.mixing(), self.argmax)
        change = matmul(inverse_root.T, frame.colour(on_x.T).T - outer(on_y, new.gamma / unit))
        new = new._replace(mu=new.mu - matmul(centre, change), slopes=point.slopes + change)
        return self.fixed.keep(point, new)

    def moved(self, point: Parameters, change: Parameters) -> Parameters:
        step = matmul(self.design.whitening.T, jax.vmap(point.whitening.unwhiten)(change.slopes))
        return super().moved(point, change)._replace(slopes=point.slopes + step)
