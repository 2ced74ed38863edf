"""The joint law of (X, Y) as an exponential family."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.exponential_family import ExponentialFamily
from tailmix.distributions.base.law import compiled, law_of, over_batch
from tailmix.distributions.base.sample import average, sample_weights, without_unweighted
from tailmix.distributions.gh.coordinates import Blocks, expectation_blocks, normal_part
from tailmix.distributions.gh.dispersion import Cholesky, Dispersion, as_matrix
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.distributions.mixing.base import PointMass
from tailmix.distributions.mixing.gig import GIG, GIGFamily
from tailmix.inputs.checks import require
from tailmix.inputs.frames import column_labels
from tailmix.inputs.names import Names
from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics.backend.shapes import Shape
from tailmix.numerics.elementary import common_float, epsilon, frozen
from tailmix.numerics.linalg import cholesky, invert_lower, invert_positive, matmul, matvec, outer


class JointGH(ExponentialFamily):
    """The law of the pair (X, Y), where X has the GH law `law` and Y is its mixing variable.

    Unlike the law of X, it depends on the gauge. Coordinates are `Blocks`.

    Args:
        law: A GH law other than the normal one, or a fit.
    """

    law: NormalMixture

    def __init__(self, law: NormalMixture) -> None:
        law = law_of(law)
        if not isinstance(law, NormalMixture) or isinstance(law.mixing, PointMass):
            raise ValueError(f"law must be a GH law whose mixing law has a density, got {law!r}")
        self.law = law

    @property
    def event_shape(self) -> Shape:
        """The shape of x."""
        return self.law.event_shape

    def _leaf_ranks(self) -> list[int]:
        return self.law._leaf_ranks()

    def _read(self, value: Numbers, name: str) -> Any:
        return self.law._read(value, name) if name == "x" else as_numbers(value, name)

    def _unnamed(self) -> Self:
        return self._unchecked(self.law._unnamed()) if self.event_shape else self

    def marginal(self) -> NormalMixture:
        """The law of X."""
        return self.law

    def posterior(self, x: Numbers) -> GIG:
        """The law of Y given X = x.

        Args:
            x: Events along the last axis, or any array for a scalar law; broadcast with the batch.

        Returns:
            A `GIG` with one law for each event.
        """
        return self.law.posterior(x)

    def log_prob(self, x: Numbers, y: Numbers = None) -> Array:
        """The log density of X and Y together.

        Args:
            x: Events of X or, without `y`, the pair (x, y).
            y: Values of Y.

        Returns:
            One value for each pair and law, in their broadcast shape.
        """
        return self._log_prob(*(x if y is None else (x, y)))

    @compiled
    def _log_prob(self, x: Numbers, y: Numbers) -> Array:
        inside = (y > 0) & (y < jnp.inf)
        law = self.law
        given = law._unchecked(
            law.mu, law._gamma, law.dispersion, PointMass._unchecked(jnp.where(inside, y, 1))
        )
        return given.log_prob(x) + law.mixing.log_prob(jnp.where(y == 0, -1, y))

    def _draw(self, key: Array, shape: Shape) -> tuple[Array, Array]:
        return self.law._draw_with_mixing(key, shape)

    def log_base_measure(self, x: tuple[Numbers, Numbers]) -> Array:
        """log h(x, y).

        Args:
            x: The pair (x, y). Its first part is a vector if it has more axes than y.

        Returns:
            -d / 2 log(2 pi) where y > 0, and -inf elsewhere.
        """
        y = as_numbers(x[1], "y")
        return jnp.where(y > 0, -self.law.dimension / 2 * math.log(2 * math.pi), -jnp.inf)

    @classmethod
    def sufficient_statistics(cls, x: tuple[Numbers, Numbers]) -> Blocks:
        """The statistics t(x, y).

        Args:
            x: The pair (x, y). Its first part is a vector if it has more axes than y.

        Returns:
            log y, 1 / y, y, x, x / y and x x' / y.
        """
        points, y = _read_pair(x)
        over_y = points / y.reshape(y.shape + (1,) * (points.ndim - y.ndim))
        square = points * over_y if points.ndim == y.ndim else outer(points, over_y)
        return Blocks(jnp.log(y), 1 / y, y, points, over_y, square)

    def _normal(self) -> tuple[Array, Array, Dispersion]:
        """(mu, gamma, Sigma) of one law, as vectors and a matrix."""
        law = self.law
        return jnp.atleast_1d(law.mu), jnp.atleast_1d(law.gamma), as_matrix(law.dispersion)

    def _shaped(self, blocks: Blocks) -> Blocks:
        return blocks if self.event_shape else jax.tree.map(jnp.squeeze, blocks)

    @compiled
    def natural(self) -> Blocks:
        """With P = Sigma^-1: (p - 1 - d / 2, -(b + mu' P mu) / 2, -(a + gamma' P gamma) / 2,
        P gamma, P mu, -P / 2).
        """

        def one(joint: JointGH) -> Blocks:
            (mu, gamma, sigma), (p, a, b) = joint._normal(), joint.law.mixing._gig()
            whiten = invert_lower(sigma.factor())
            precision = matmul(whiten.T, whiten)
            by_mu, by_gamma = matvec(precision, mu), matvec(precision, gamma)
            rates = -(b + (mu * by_mu).sum()) / 2, -(a + (gamma * by_gamma).sum()) / 2
            return self._shaped(
                Blocks(p - 1 - len(mu) / 2, *rates, by_gamma, by_mu, -precision / 2)
            )

        return over_batch(one, self)

    @compiled
    def expectation(self) -> Blocks:
        """The means of the statistics. An entry is infinite where E[Y] or E[1 / Y] is."""

        def one(joint: JointGH) -> Blocks:
            (mu, gamma, sigma), mixing = joint._normal(), joint.law.mixing.expectation()
            return self._shaped(expectation_blocks(mixing, mu, gamma, sigma.dense()))

        return over_batch(one, self)

    @compiled
    def log_partition(self) -> Array:
        """log|Sigma| / 2 + mu' Sigma^-1 gamma, plus the log-partition of the mixing law."""
        law = self.law
        tilt = (law._whiten(law.mu) * law._whiten(law.gamma)).sum(-1)
        return law._log_det() / 2 + law.mixing.log_partition() + tilt

    @classmethod
    def from_natural(cls, theta: Blocks) -> Self:
        theta, scalar = _as_vectors(theta, "theta")
        sigma = invert_positive(-2 * theta.xx_over_y)
        require(jnp.isfinite(sigma), "theta6 = -Sigma^-1 / 2 must be negative definite")
        mu, gamma = matvec(sigma, theta.x_over_y), matvec(sigma, theta.x)
        order = theta.log_y + mu.shape[-1] / 2
        conditioning = (jnp.abs(sigma * theta.xx_over_y)).sum((-2, -1))

        def rate(total: Array, normal: Array, may_vanish: Array) -> Array:
            """-a / 2 or -b / 2. Within rounding of zero it is zero, with the same derivatives."""
            value = total + normal.sum(-1) / 2
            rounding = 16 * epsilon(total) * conditioning * jnp.abs(normal).sum(-1)
            return value - frozen(jnp.where(may_vanish & (jnp.abs(value) <= rounding), value, 0))

        inverse = rate(theta.inv_y, mu * theta.x_over_y, order > -1)
        linear = rate(theta.y, gamma * theta.x, order < -1)
        mixing = GIG.from_natural(jnp.stack([order, inverse, linear], axis=-1))
        return cls._assembled(mu, gamma, sigma, mixing, scalar)

    @classmethod
    def from_expectation(cls, eta: Blocks, mixing: type[GIGFamily] = GIG) -> Self:
        """The law most likely to give some averages. This inverts `expectation`.

        Args:
            eta: The means of the six statistics.
            mixing: The type of the mixing law.

        Returns:
            The joint law.
        """
        eta, scalar = _as_vectors(eta, "eta")
        law = mixing.from_expectation(eta.mixing())
        solve = jnp.vectorize(
            lambda *blocks: normal_part(Blocks(*blocks)),
            signature="(),(),(),(d),(d),(d,d)->(d),(d),(d,d)",
        )
        mu, gamma, sigma = solve(*eta)
        valid = jnp.isfinite(cholesky(sigma)).all((-2, -1)) & (eta.inv_y * eta.y > 1)
        require(valid, "eta must be finite, and imply a dispersion that is positive definite")
        sigma = jnp.where(valid[..., None, None], (sigma + sigma.mT) / 2, jnp.nan)
        return cls._assembled(mu, gamma, sigma, law, scalar)

    @classmethod
    def maximum_likelihood(
        cls, x: tuple[Numbers, Numbers], weights: Numbers = None, mixing: type[GIGFamily] = GIG
    ) -> Self:
        """The fit to complete data, in which the mixing variable is observed.

        Args:
            x: A pair (x, y), with shapes (n, ...) or (n, ..., d), and (n, ...).
            weights: Shape (n,). A row of no weight is left out, and so is one that is all NaN.
            mixing: The type of the mixing law.

        Returns:
            The joint law of highest likelihood.
        """
        points, y = _read_pair(x)
        scalar = y.shape == points.shape
        points = points[..., None] if scalar else points
        weights = sample_weights((points, y), weights)
        law = mixing.maximum_likelihood(y, weights)
        mu, gamma, sigma = _normal_part_of_sample(points, y, weights)
        valid = jnp.isfinite(cholesky(sigma)).all((-2, -1))
        require(valid, "x must be finite, and imply a dispersion that is positive definite")
        sigma = jnp.where(valid[..., None, None], sigma, jnp.nan)
        fitted = cls._assembled(mu, gamma, sigma, law, scalar).law
        return cls._unchecked(fitted._with_names(Names(column_labels(x[0]))))

    @classmethod
    def _assembled(
        cls, mu: Array, gamma: Array, sigma: Array | Dispersion, mixing: GIGFamily, scalar: bool
    ) -> Self:
        if scalar:
            mu, gamma, sigma = mu[..., 0], gamma[..., 0], sigma[..., 0, 0]
        kind = NormalMixture._class_of_rank(0 if scalar else 1)
        return cls._unchecked(kind._unchecked(mu, gamma, sigma, mixing))

    def _typical(self) -> tuple[Array, Array]:
        y = self.law.mixing._typical()
        return self.law.mu + self.law.gamma * y, y

    def _standardised(self, reference: Any) -> ExponentialFamily:
        """The variables are L^-1 (x - mu - gamma y) and y, with the parameters of `reference`."""
        mu, gamma, sigma = self._normal()
        origin, drift, unit = frozen(reference._normal())
        whiten = invert_lower(unit.factor())
        identity = jnp.eye(len(mu), dtype=mu.dtype)
        # Differences first, so that close laws stay close and equal ones equal.
        if isinstance(sigma, Cholesky) or isinstance(unit, Cholesky):
            change = matmul(whiten, sigma.factor() - unit.factor())
            sigma = Cholesky._unchecked(identity + jnp.tril(change))
        else:
            change = matmul(matmul(whiten, sigma.dense() - unit.dense()), whiten.T)
            sigma = identity + (change + change.T) / 2
        normal = matvec(whiten, mu - origin), matvec(whiten, gamma - drift), sigma
        mixing = GIG._unchecked(*self.law.mixing._gig())
        return self._assembled(*normal, mixing, False)

    def _log_power_integral(self, power: Array | float) -> Array:
        """Integrating x out leaves a power of y."""
        law, half = self.law, self.law.dimension / 2
        normal = (1 - power) * (half * math.log(2 * math.pi) + law._log_det() / 2)
        mixing = law.mixing._log_power_integral(power, half * (1 - power))
        return normal - half * jnp.log(power) + mixing

    def _minimal(self) -> tuple[Array, Callable[[Array], ExponentialFamily]]:
        """The statistics are (log y, 1 / y, y, x, x / y), then x_i x_j / y for i >= j by rows."""
        theta, scalar = _as_vectors(self.natural(), "theta")
        d = self.law.dimension
        rows, columns = np.tril_indices(d)
        counts = np.where(rows == columns, 1, 2).astype(theta.y.dtype)

        def rebuild(flat: Array) -> JointGH:
            lower = jnp.zeros((d, d), flat.dtype).at[rows, columns].set(flat[3 + 2 * d :] / 2)
            blocks = Blocks(
                flat[0], flat[1], flat[2], flat[3 : 3 + d], flat[3 + d : 3 + 2 * d], lower + lower.T
            )
            return self.from_natural(jax.tree.map(jnp.squeeze, blocks) if scalar else blocks)

        square = counts * theta.xx_over_y[rows, columns]
        return jnp.concatenate([theta.mixing(), theta.x, theta.x_over_y, square]), rebuild


def _read_pair(pair: tuple[Numbers, Numbers]) -> tuple[Array, Array]:
    x, y = common_float((as_numbers(pair[0], "x"), as_numbers(pair[1], "y")))
    if y.shape not in (x.shape, x.shape[:-1]):
        raise ValueError(f"x and y need shapes (..., d) or (...), and (...): {x.shape}, {y.shape}")
    return x, y


def _as_vectors(blocks: Sequence[Numbers], name: str) -> tuple[Blocks, bool]:
    """The blocks of a scalar law as those of dimension one, and whether they were scalar."""
    if len(blocks) != len(Blocks._fields):
        raise ValueError(f"{name} must hold the six blocks {Blocks._fields}")
    *rates, x, over_y, square = common_float([as_numbers(block, name) for block in blocks])
    scalar, batch = square.ndim == x.ndim, jnp.broadcast_shapes(*(rate.shape for rate in rates))
    if scalar:
        x, over_y, square = x[..., None], over_y[..., None], square[..., None, None]
    shapes = x.shape, over_y.shape, square.shape
    if shapes != ((*batch, *x.shape[-1:]),) * 2 + ((*batch, *x.shape[-1:] * 2),):
        raise ValueError(
            f"the last blocks of {name} need shapes (..., d), (..., d), (..., d, d): {shapes}"
        )
    return Blocks._make([*jnp.broadcast_arrays(*rates), x, over_y, square]), scalar


@jax.jit
def _normal_part_of_sample(x: Array, y: Array, weights: Array) -> tuple[Array, Array, Array]:
    """`normal_part` from deviations about the means, where its raw moments would cancel."""
    x, y = without_unweighted((x, y[..., None]), weights)
    mean_x, mean_y = average((x, y), weights)
    dx, dy = x - mean_x, y - mean_y
    gamma = average(dx * (dy / y), weights) / average(dy * (dy / y), weights)
    residual = (dx - gamma * dy) / jnp.sqrt(y)
    return mean_x - gamma * mean_y, gamma, average(outer(residual, residual), weights)
