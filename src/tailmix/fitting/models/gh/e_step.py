"""The log-likelihood of some rows, and the posterior means of their sufficient statistics."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.gh.coordinates import Blocks
from tailmix.distributions.gh.density import Prior, Triple, marginalise
from tailmix.fitting.data.rows import Gaps, Rows
from tailmix.fitting.models.gh.missing import observed_parts
from tailmix.fitting.models.gh.parameters import Fixed, Parameters
from tailmix.fitting.models.gh.whitening import Whitening
from tailmix.numerics.backend.jet import Jet
from tailmix.numerics.backend.kernels import scalars_together
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.gig.integral import INVERSE, LINEAR, LOG, width_jet
from tailmix.numerics.linalg import matmul, squared_norm


class Candidate(NamedTuple):
    """A point, with what every block of rows needs to know of its mixing law."""

    point: Parameters
    fixed: Fixed
    gig: Triple
    cumulants: Jet

    @staticmethod
    @jax.jit
    def at(point: Parameters, fixed: Fixed) -> "Candidate":
        gig = scalars_together(fixed.gig(point.shape))
        return Candidate(point, fixed, gig, scalars_together(width_jet(*gig, degree=1)))

    @property
    def log_width(self) -> Array:
        return self.cumulants[0, 0, 0]


class Sums(NamedTuple):
    """Weighted sums over rows. The statistics are those of the whitened residuals."""

    weight: Array
    log_likelihood: Array
    magnitude: Array  # of the log-likelihood's terms, which sets its rounding
    statistics: Blocks


class Posterior(NamedTuple):
    """For each row, its log density and E[log Y], E[1 / Y] and E[Y] given that row."""

    log_density: Array
    log_y: Array
    inv_y: Array
    y: Array


def e_step(rows: Rows, candidate: Candidate) -> Sums:
    point, frame = candidate.point, candidate.point.whitening
    deviations, weights = rows.x - point.mu, rows.weights
    skew, d = point.white_gamma()[:, None], rows.x.shape[1]
    if rows.gaps == Gaps.CELLS:
        seen = observed_parts(deviations, weights, point, one_block=rows.may_be_sharded)
        posterior = posterior_of(seen.white, skew - seen.hidden_skew, seen.cells, candidate)
        sums = accumulate(seen.white, posterior, seen.weights, frame, seen.log_det, seen.cells)
        y = _weighted(posterior.y, seen.weights)
        return sums._replace(statistics=seen.completed(sums.statistics, y))

    if rows.gaps == Gaps.WHOLE_ROWS:
        weights = jnp.where(jnp.isnan(rows.x).all(1), 0, weights)
        deviations = jnp.where(jnp.isnan(rows.x) & (weights == 0)[:, None], 0, deviations)
    white = frame.whiten(deviations)
    posterior = posterior_of(white, skew, d, candidate)
    return accumulate(white, posterior, weights, frame, frame.log_det(), d)


def posterior_of(white: Array, skew: Array, d: Array | int, candidate: Candidate) -> Posterior:
    """For whitened residuals as columns. The density leaves out the determinant of Sigma."""
    one = jnp.ones_like(candidate.log_width)  # the peak of the mixing law, in this gauge
    prior = Prior(*candidate.gig, peak=one, log_width=candidate.log_width, log_peak=0 * one)
    log_density, c, excess = marginalise(prior, white, skew, d, axis=0, degree=1)
    mixed = Posterior(
        log_density, jnp.log(c) + excess[LOG], 1 / c + excess[INVERSE], c + excess[LINEAR]
    )
    normal = -(squared_norm(white, 0) + d * math.log(2 * math.pi)) / 2
    return choose(candidate.fixed.normal, Posterior(normal, 0 * one, one, one), mixed)


def accumulate(
    white: Array,
    posterior: Posterior,
    weights: Array,
    frame: Whitening,
    log_det: Array,
    d: Array | int,
) -> Sums:
    log_density, log_y, inv_y, y = (_weighted(values, weights) for values in posterior)
    terms = (
        weights,
        log_density - weights * log_det / 2,
        jnp.abs(log_density) + weights * (d + jnp.abs(log_det)),
        log_y,
        inv_y,
        y,
    )
    weight, log_likelihood, magnitude, *of_y = (term.sum() for term in terms)
    of_x = matmul(white, weights), matmul(white, inv_y), frame.products(white * inv_y, white)
    return Sums(weight, log_likelihood, magnitude, Blocks._make([*of_y, *of_x]))


def _weighted(values: Array, weights: Array) -> Array:
    """A row of no weight may sit on a pole."""
    return weights * jnp.where(weights == 0, 0, values)
