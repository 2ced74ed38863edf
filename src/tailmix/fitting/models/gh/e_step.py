"""The log-likelihood of some rows, and the posterior means of their sufficient statistics."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from tailmix.distributions.gh.coordinates import Blocks
from tailmix.distributions.gh.density import Prior, marginalise
from tailmix.fitting.models.gh.parameters import Freedom, Parameters
from tailmix.numerics.backend.blocks import anywhere
from tailmix.numerics.backend.jet import Jet
from tailmix.numerics.gig.integral import INVERSE, LINEAR, LOG, width_jet
from tailmix.numerics.linalg import cholesky, diagonal, invert_lower, matmul, matvec, squared_norm


class Model(NamedTuple):
    """A point, with what every block of rows needs to know of its mixing law."""

    point: Parameters
    freedom: Freedom
    jet: Jet

    @staticmethod
    def at(point: Parameters, freedom: Freedom, degree: int) -> "Model":
        """Degree 0 serves the likelihood alone, and degree 1 the statistics too."""
        return Model(point, freedom, width_jet(*freedom.gig(point.shape), degree))


class Sums(NamedTuple):
    """Weighted sums over rows. The statistics are those of the white vectors."""

    weight: Array
    log_likelihood: Array
    magnitude: Array  # of the log-likelihood's terms, which sets its rounding
    statistics: Blocks | None


def e_step(x: Array, weights: Array, model: Model, missing: bool | None) -> Sums:
    """`missing` says whether x holds a NaN, or is None where that is not known until run time."""
    if missing is None:
        return lax.cond(anywhere(jnp.isnan(x)), _incomplete, _complete, x, weights, model)
    return (_incomplete if missing else _complete)(x, weights, model)


def _posterior(
    model: Model, white: Array, skew: Array, d: Array | int, log_det: Array, weights: Array
) -> tuple[Sums, list[Array]]:
    """The sums without statistics, and each row's weighted E[log Y], E[1 / Y] and E[Y]."""
    p, a, b = model.freedom.gig(model.point.shape)
    prior = Prior(p, a, b, jnp.ones_like(p), model.jet[0, 0, 0], jnp.zeros_like(p))
    degree = int(LOG in model.jet)
    value, c, jet = marginalise(prior, white, skew, d, axis=0, degree=degree)
    means = [jnp.log(c) + jet[LOG], 1 / c + jet[INVERSE], c + jet[LINEAR]] if degree else []
    if_normal = -(squared_norm(white, 0) + d * math.log(2 * math.pi)) / 2, 0, 1, 1
    # A row of no weight may sit on a pole.
    value, *means = (
        weights * jnp.where(weights == 0, 0, jnp.where(model.freedom.normal, normal, mixed))
        for mixed, normal in zip([value, *means], if_normal, strict=False)
    )
    total = (value - weights * log_det / 2).sum()
    magnitude = (jnp.abs(value) + weights * (d + jnp.abs(log_det))).sum()
    return Sums(weights.sum(), total, magnitude, None), means


def _complete(x: Array, weights: Array, model: Model) -> Sums:
    point, frame = model.point, model.point.whitening
    white, skew = frame.whiten(x - point.mu), frame.whiten(point.gamma[None])
    sums, means = _posterior(model, white, skew, x.shape[1], frame.log_det(), weights)
    if not means:
        return sums
    inv_y = means[1]
    moments = matmul(white, weights), matmul(white, inv_y), frame.products(white * inv_y, white)
    return sums._replace(statistics=Blocks._make([*(mean.sum() for mean in means), *moments]))


def _incomplete(x: Array, weights: Array, model: Model) -> Sums:
    """The missing cells of a row span a subspace of the white frame. The part of the row outside
    it is observed; the part inside is Y times that of the skew, plus normal noise."""
    point, frame = model.point, model.point.whitening
    absent = jnp.isnan(x)
    weights = jnp.where(absent.all(1), 0, weights)
    span = frame.matrix() * absent[:, None, :]
    identity = jnp.eye(x.shape[1], dtype=x.dtype)
    root = cholesky(matmul(span.mT, span) + identity * ~absent[:, None, :])
    basis = matmul(span, invert_lower(root).mT)

    def hidden(vectors: Array) -> Array:
        return matvec(basis, matvec(basis.mT, vectors.T)).T

    white, skew = frame.whiten(jnp.where(absent, 0, x - point.mu)), frame.whiten(point.gamma[None])
    white, drift = white - hidden(white), hidden(skew)
    log_det = frame.log_det() + 2 * jnp.log(diagonal(root)).sum(1)
    seen = (~absent).sum(1).astype(x.dtype)
    sums, means = _posterior(model, white, skew - drift, seen, log_det, weights)
    if not means:
        return sums
    _, inv_y, y = means
    noise = jnp.einsum("n,nik,njk->ij", weights, basis, basis, precision=lax.Precision.HIGHEST)
    over_y, plain = white * inv_y + drift * weights, white * weights + drift * y
    square = frame.products(over_y, white) + frame.products(plain, drift) + noise
    totals = (mean.sum() for mean in means)
    return sums._replace(statistics=Blocks._make([*totals, plain.sum(1), over_y.sum(1), square]))
