"""The steps of one component: those of any GH law, and shorter ones for Student's t."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.gh.density import Triple, log_student_density
from tailmix.fitting.engine.model import Diagnosis, Evaluation
from tailmix.fitting.engine.status import Status
from tailmix.fitting.models.gh.e_step import (
    Candidate,
    Posterior,
    Residuals,
    accumulate,
    posterior_of,
    weighted,
)
from tailmix.fitting.models.gh.model import GHModel
from tailmix.fitting.models.gh.parameters import Fixed, Parameters
from tailmix.numerics.backend.short_axes import squared_norm
from tailmix.numerics.elementary import asinh, epsilon, sinh
from tailmix.numerics.gig.argmax import ArgMax, Targets, gig_argmax
from tailmix.numerics.gig.integral import INVERSE_GAMMA_EDGE, peak

# With p under d / 2, the density has a pole at b = 0, which any one row can turn into a spike. A
# search may not enter the first of these corners, and a shape that reaches the second is held. Each
# bounds p - d / 2 and b.
_NEAR_POLE, _HELD = (0.2, 0.05), (0.3, 0.08)
_STEP_SHARES = np.array([1, 0.5, 0.25, 0.125, 0.06, 0.03, 0])
# On the way to a singular dispersion, the last hundredths of a nat take hundreds of steps.
# So a search there ends at a gain of this many nats, or of this many for each row.
_RIDGE_GAIN, _RIDGE_GAIN_A_ROW = 1e-3, 1e-5


class Component(eqx.Module):
    """Posteriors and sums are tuples that start with those of `gh/e_step.py`."""

    fixed: Fixed
    data_log_scale: Array

    def _alone(self, candidate: Candidate, argmax: ArgMax = gig_argmax) -> GHModel:
        return GHModel(candidate.point, self.fixed, self.data_log_scale, argmax=argmax)

    def _within(self, corner: tuple[float, float], gig: Triple) -> Array:
        p, _, b = gig
        may_have_pole = jnp.isinf(self.fixed.order) & (self.fixed.edge != INVERSE_GAMMA_EDGE)
        inside = (p - len(self.fixed.mu) / 2 < corner[0]) & (b < corner[1] * peak(*gig))
        return may_have_pole & ~self.fixed.normal & inside

    def candidate(self, point: Parameters) -> Candidate:
        return Candidate.at(point, self.fixed)

    def posterior(self, residuals: Residuals, candidate: Candidate) -> tuple:
        return (posterior_of(residuals, candidate),)

    def accumulate(self, residuals: Residuals, posterior: tuple, point: Parameters) -> tuple:
        return (accumulate(residuals, posterior[0], point),)

    def evaluate(self, candidate: Candidate, sums: tuple) -> Evaluation:
        found = self._alone(candidate).evaluate(candidate.point, (candidate, sums[0]))
        held = self._within(_HELD, candidate.gig)
        status, stalled, must_stop, _, least_gain = found.diagnosis
        on_a_ridge = stalled == Status.SINGULAR_DISPERSION.code
        status = jnp.maximum(status, jnp.where(on_a_ridge, stalled, held * Status.CUSP.code))
        ridge_gain = jnp.maximum(
            _RIDGE_GAIN * jnp.minimum(found.weight, 1), _RIDGE_GAIN_A_ROW * found.weight
        )
        least_gain += jnp.where(on_a_ridge | (stalled == Status.CUSP.code), ridge_gain, 0)
        by_shape = jnp.where(held, 0, found.score.shape)
        by_shape = jnp.where(self._within(_NEAR_POLE, candidate.gig), jnp.nan, by_shape)
        return found._replace(
            score=found.score._replace(shape=by_shape),
            diagnosis=Diagnosis(status, stalled, must_stop, least_gain=least_gain),
        )

    def m_step(self, candidate: Candidate, sums: tuple) -> Parameters:
        def short_of_a_pole(targets: Targets, order: Array, edge: Array) -> Triple:
            """The objective is concave in (p, a, b), so any share of the step gains."""
            old, new = jnp.stack(candidate.gig), jnp.stack(gig_argmax(targets, order, edge))
            shares = _STEP_SHARES.astype(old.dtype)
            p, a, b = trials = (1 - shares) * old[:, None] + shares * new[:, None]
            allowed = ~self._within(_NEAR_POLE, (p, a, b)) & ~self._within(_HELD, candidate.gig)
            p, a, b = jnp.where(allowed.any(), trials[:, allowed.argmax()], old)
            return p, a, b

        return self._alone(candidate, short_of_a_pole).m_step(candidate.point, (candidate, sums[0]))


class StudentComponent(Component):
    """It needs no Bessel function. Components are often nearly normal, where EM would hardly move
    the degrees of freedom, so those take a step of Fisher scoring."""

    def candidate(self, point: Parameters) -> Candidate:
        gig = self.fixed.gig(point.shape)
        unused = 0 * gig[0]
        return Candidate(point, self.fixed, gig, unused, (unused, unused, unused))

    def posterior(self, residuals: Residuals, candidate: Candidate) -> tuple[Posterior, Array]:
        """Also the slope of each row's log density in the log of the degrees of freedom."""
        dof, d = candidate.gig[2], residuals.cells(candidate.point)

        def log_density(dof: Array) -> Array:
            return log_student_density((-dof / 2, 0 * dof, dof), residuals.white, d, axis=0)

        value, slope = jax.jvp(log_density, (dof,), (dof,))
        inv_y, unused = (dof + d) / (dof + squared_norm(residuals.white, 0)), 0 * dof
        return Posterior(value, unused, inv_y, unused), slope

    def accumulate(self, residuals: Residuals, posterior: tuple, point: Parameters) -> tuple:
        slope = weighted(posterior[1], residuals.weights).sum()
        return accumulate(residuals, posterior[0], point), slope

    def _slope(self, candidate: Candidate, sums: tuple) -> Array:
        dof, slope = candidate.gig[2], sums[1]
        is_normal = (dof * epsilon(dof) > 1) & (slope > 0)
        return jnp.where(self.fixed.shape_moves[0] & ~is_normal, slope, 0)

    def evaluate(self, candidate: Candidate, sums: tuple) -> Evaluation:
        shape = candidate.point.shape
        found = self._alone(candidate).evaluate(candidate.point, (candidate, sums[0]))
        by_shape = (
            jnp.zeros_like(shape).at[0].set(self._slope(candidate, sums) / jnp.tanh(shape[0]))
        )
        return found._replace(score=found.score._replace(shape=by_shape))

    def m_step(self, candidate: Candidate, sums: tuple) -> Parameters:
        point, dof, d = candidate.point, candidate.gig[2], len(candidate.point.mu)

        def same_dof(targets: Targets, order: Array, edge: Array) -> Triple:
            return -dof / 2, 0 * dof, dof * jnp.exp(targets.mean_log - targets.lower_gap)

        new = self._alone(candidate, same_dof).m_step(point, (candidate, sums[0]))
        # A row's information on log dof is within a factor of 1.5 of the reciprocal of this.
        variance = 2 * dof * dof / (d * (d + 6)) + 1 + dof / (1 + dof)
        step = jnp.clip(variance * self._slope(candidate, sums) / sums[0].weight, -1, 1)
        moved = jnp.where(step == 0, point.shape, asinh(sinh(point.shape) * jnp.exp(step)))
        return new._replace(shape=moved)
