"""The limit of a scalar GH law as its dispersion vanishes: a shifted GIG law, X = mu + gamma Y.

The likelihood of mildly skewed data often rises all the way to that limit, along a ridge so flat
that where EM stops on it depends on the rounding. So the limit is fitted directly. For standardised
data z, Y is 1 + theta z, and the best law of Y for each theta is the GIG arg-max. That leaves a
search in log |theta| alone.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.gh.density import Triple
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine.model import FINISHED, Data, Diagnosis, Evaluation, Model, Outcome
from tailmix.fitting.engine.status import Status, is_usable
from tailmix.fitting.models.gh.parameters import Fixed, Parameters
from tailmix.fitting.models.gh.whitening import FullWhitening
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.elementary import epsilon, exp_excess
from tailmix.numerics.gig.argmax import Targets, gig_argmax
from tailmix.numerics.gig.integral import log_width, peak
from tailmix.numerics.linalg import matmul
from tailmix.numerics.tails.gig_tail import LogGIG

# Fits beyond either of these may be on the ridge.
_SUSPECT_RATIO, _SUSPECT_CONCENTRATION = 0.3, 30
# In nats: by how much the limit may trail a fit, and must lead the normal law, to be preferred.
_HANDICAP, _LEAD_OVER_NORMAL = 1e-3, 0.01
# A start that leaves a row outside the support is halved this often at most.
_MOST_HALVINGS = 6
# The sign of the pull inwards needs the maximum to many more digits than its likelihood does.
TOLERANCE, MOST_STEPS = 1e-8, 40


class _Sums(NamedTuple):
    gig: Triple
    weight: Array
    log_density: Array  # of Y
    slope: Array  # of the log-likelihood in log |theta|
    pull_inwards: Array  # the sign of its slope in the dispersion


class OneSided(Model):
    """A point is log |theta|."""

    start: Array
    fixed: Fixed
    centre: Array
    scale: Array  # with the sign of the skewness

    @staticmethod
    def of(data: Data, fixed: Fixed, rough_centre: Array) -> "OneSided":
        weight, first = data.total(_power_sums, rough_centre, 1.0)[:2]
        centre = rough_centre + first / weight
        deviation = jnp.sqrt(data.total(_power_sums, centre, 1.0)[2] / weight)
        skewness = data.total(_power_sums, centre, deviation)[3] / weight
        # An inverse Gaussian Y has a skewness of 3 theta.
        start = jnp.log(jnp.clip(jnp.abs(skewness) / 3, 1e-3, 0.5))
        return OneSided(start, fixed, centre, jnp.copysign(deviation, skewness))

    def sums(self, point: Array, data: Data) -> _Sums:
        factor = jnp.exp(point) / self.scale
        gig, weight = _best_mixing(data.total(_log_moments, self.centre, factor), self.fixed)
        return _Sums(gig, weight, *data.total(_profile_terms, self.centre, factor, gig))

    def evaluate(self, point: Array, sums: _Sums) -> Evaluation:
        log_jacobian = point - jnp.log(jnp.abs(self.scale))
        value = sums.log_density + sums.weight * log_jacobian
        rounding = 8 * epsilon(value) * sums.weight * (3 + jnp.abs(point) + jnp.abs(log_jacobian))
        # Unless more dispersion would lower the likelihood, the limit is no maximum.
        status = jnp.where(sums.pull_inwards < 0, Status.CONVERGED.code, Status.INVALID_DATA.code)
        return Evaluation(value, value, rounding, sums.weight, sums.slope, Diagnosis(status))

    def m_step(self, point: Array, sums: _Sums) -> Array:
        """A scoring step. A row's information on the skewness is 1 / 6."""
        information = sums.weight * jnp.square(3 * jnp.exp(point)) / 6
        return point + jnp.clip(sums.slope / information, -0.5, 0.5)

    def step_limits(self) -> Array:
        return jnp.full_like(self.start, 0.5)

    def next_stage(self, stage: Array, best: Outcome) -> tuple[Array, Array]:
        again = (best.objective == -jnp.inf) & (stage < _MOST_HALVINGS)
        return jnp.where(again, stage + 1, FINISHED), self.start - math.log(2) * (stage + 1)

    def as_gh(self, point: Array, data: Data) -> Parameters:
        """The GH law whose normal part is too small to change the likelihood."""
        gamma = (self.scale * jnp.exp(-point))[None]
        log_scale = jnp.log(jnp.abs(self.scale) * epsilon(gamma) ** 0.4)[None]
        frame = FullWhitening(log_scale, jnp.zeros((1, 1), gamma.dtype))
        return Parameters.from_gig(self.centre - gamma, gamma, frame, self.sums(point, data).gig)


def is_suspect(outcome: Outcome) -> Array:
    """Whether a fit may have stopped on its way to the limit."""
    point = outcome.point
    suspect = point.skew_variance_ratio() > _SUSPECT_RATIO
    return is_usable(outcome.status) & (suspect | (point.concentration() > _SUSPECT_CONCENTRATION))


def better_of(fit: Outcome, limit: Outcome) -> Outcome:
    """`limit` holds the point that `as_gh` gives."""
    lead = jnp.where(fit.status == Status.NORMAL_LIMIT.code, _LEAD_OVER_NORMAL, -_HANDICAP)
    wins = is_usable(limit.status) & (limit.objective > fit.objective + lead)
    return choose(wins, limit._replace(status=Status.SINGULAR_DISPERSION.code), fit)


def _deviations(rows: Rows, centre: Array) -> tuple[Array, Array]:
    weights = rows.counted_weights()
    return jnp.where(weights == 0, 0, rows.x[:, 0] - centre), weights


def _power_sums(rows: Rows, centre: Array, scale: Array) -> Array:
    deviation, weights = _deviations(rows, centre)
    z = deviation / scale
    return matmul(jnp.stack([jnp.ones_like(z), z, z * z, z * z * z]), weights)


def _log_moments(rows: Rows, centre: Array, factor: Array) -> Array:
    deviation, weights = _deviations(rows, centre)
    u = jnp.log1p(factor * deviation)
    return matmul(jnp.stack([jnp.ones_like(u), u, *exp_excess(u)]), weights)


@jax.jit
def _best_mixing(log_moments: Array, fixed: Fixed) -> tuple[Triple, Array]:
    mean_log, rise, fall = log_moments[1:] / log_moments[0]
    # Each gap is a sum of terms of its own size, since the mean of Y is 1.
    upper, lower = jnp.log1p(mean_log + rise) - mean_log, jnp.log1p(fall - mean_log) + mean_log
    targets = Targets(mean_log, upper, lower, rounding=16 * epsilon(upper) * upper)
    return gig_argmax(targets, fixed.order, fixed.edge), log_moments[0]


def _profile_terms(rows: Rows, centre: Array, factor: Array, gig: Triple) -> Array:
    deviation, weights = _deviations(rows, centre)
    c, of_log = peak(*gig), LogGIG.of(*gig, log_width(*gig))
    log_y = jnp.log1p(factor * deviation)
    here = of_log.shifted(log_y - jnp.log(c))
    # With f the density of Y, a small dispersion adds a multiple of (y f)'' to it.
    # For a gamma law that is only a shift, and the next term, a multiple of f'', decides.
    is_gamma = gig[2] == 0
    pull = (here.slope + 2 * is_gamma) * (here.slope + 1) - here.right - here.left
    pull *= jnp.exp(-log_y * (1 + is_gamma))
    slope = 1 + (here.slope + 1) * jnp.expm1(-log_y)
    return matmul(jnp.stack([here.level - log_y, slope, pull]), weights)
