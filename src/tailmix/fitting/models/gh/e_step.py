"""The log-likelihood of some rows, and the posterior means of their sufficient statistics."""

import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.gh.coordinates import Blocks
from tailmix.distributions.gh.density import Prior, Triple, marginalise
from tailmix.distributions.gh.missing import Observed, observed_parts
from tailmix.distributions.mixing.gig import GIG, GIGFamily
from tailmix.fitting.data.rows import Gaps, Rows
from tailmix.fitting.models.gh.parameters import Fixed, Parameters
from tailmix.fitting.models.gh.whitening import FullWhitening
from tailmix.numerics.backend.kernels import scalars_together
from tailmix.numerics.backend.short_axes import squared_norm
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.gig.integral import INVERSE, LINEAR, LOG
from tailmix.numerics.linalg import matmul


class Candidate(NamedTuple):
    """A point, with what every block of rows needs to know of its mixing law."""

    point: Parameters
    fixed: Fixed
    gig: Triple
    log_width: Array
    width_slopes: Triple  # in (p, a, b)

    @staticmethod
    @jax.jit(static_argnums=2)
    def at(point: Parameters, fixed: Fixed, kind: type[GIGFamily] = GIG) -> "Candidate":
        """A special `kind` of mixing law has a closed form, which saves compiling a quadrature."""
        gig = fixed.gig(point.shape)
        width = jax.value_and_grad(lambda gig: kind._from_gig(*gig)._log_width())
        return Candidate(point, fixed, gig, *scalars_together(width(gig)))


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


class Residuals(NamedTuple):
    """x - mu in the whitened frame, with a column for each row."""

    white: Array
    weights: Array  # with zero for a row that has no cell
    log_det: Array  # of the dispersion of each row's cells
    observed: Observed | None  # if cells may be missing

    def cells(self, point: Parameters) -> Array | int:
        return len(point.mu) if self.observed is None else self.observed.cells


def e_step(rows: Rows, candidate: Candidate) -> Sums:
    residuals = residuals_of(rows, candidate.point)
    return accumulate(residuals, posterior_of(residuals, candidate), candidate.point)


def residuals_of(rows: Rows, point: Parameters) -> Residuals:
    deviations, weights, frame = rows.x - point.mu, rows.weights, point.whitening
    if rows.gaps == Gaps.CELLS:
        matrix = cast(FullWhitening, frame).matrix()
        seen = observed_parts(deviations, weights, matrix, point.white_gamma(), rows.shards)
        return Residuals(seen.white, seen.weights, seen.log_det + frame.log_det(), seen)
    if rows.gaps == Gaps.WHOLE_ROWS:
        weights = rows.counted_weights()
        deviations = jnp.where(jnp.isnan(rows.x) & (weights == 0)[:, None], 0, deviations)
    return Residuals(frame.whiten(deviations), weights, frame.log_det(), None)


def posterior_of(residuals: Residuals, candidate: Candidate) -> Posterior:
    """The density leaves out the determinant of Sigma."""
    white, skew = residuals.white, candidate.point.white_gamma()[:, None]
    if residuals.observed is not None:
        skew -= residuals.observed.hidden_skew
    d = residuals.cells(candidate.point)
    one = jnp.ones_like(candidate.log_width)  # the peak of the mixing law, in this gauge
    prior = Prior(*candidate.gig, peak=one, log_width=candidate.log_width, log_peak=0 * one)
    log_density, c, excess = marginalise(prior, white, skew, d, axis=0, degree=1)
    mixed = Posterior(
        log_density, jnp.log(c) + excess[LOG], 1 / c + excess[INVERSE], c + excess[LINEAR]
    )
    normal = -(squared_norm(white, 0) + d * math.log(2 * math.pi)) / 2
    return choose(candidate.fixed.normal, Posterior(normal, 0 * one, one, one), mixed)


def accumulate(residuals: Residuals, posterior: Posterior, point: Parameters) -> Sums:
    white, weights, log_det, observed = residuals
    log_density, log_y, inv_y, y = (weighted(values, weights) for values in posterior)
    terms = (
        weights,
        log_density - weights * log_det / 2,
        jnp.abs(log_density) + weights * (residuals.cells(point) + jnp.abs(log_det)),
        log_y,
        inv_y,
        y,
    )
    weight, log_likelihood, magnitude, *of_y = (term.sum() for term in terms)
    scatter = point.whitening.products(white * inv_y, white)
    statistics = Blocks._make([*of_y, matmul(white, weights), matmul(white, inv_y), scatter])
    if observed is not None:
        statistics = observed.completed(statistics, y)
    return Sums(weight, log_likelihood, magnitude, statistics)


def weighted(values: Array, weights: Array) -> Array:
    """A row of no weight may sit on a pole."""
    return weights * jnp.where(weights == 0, 0, values)
