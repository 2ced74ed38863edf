"""The generalized hyperbolic law of a vector."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.checks import finite, positive_definite, require
from tailmix.distributions.dispersion import Dispersion, structure
from tailmix.distributions.gh import GH
from tailmix.distributions.law import compiled
from tailmix.distributions.mixing import Mixing
from tailmix.distributions.mixture import NormalMixture
from tailmix.numerics.elementary import epsilon, frozen, largest, smallest
from tailmix.numerics.inputs import Numbers, Shape, as_numbers, is_traced, require_concrete
from tailmix.numerics.linalg import diagonal, matvec, outer


class MultivariateGH(NormalMixture):
    """X = mu + gamma Y + sqrt(Y) L Z, with L L' = dispersion. Events lie along the last axis.

    `dispersion` is a matrix, a `Cholesky`, a `Diagonal` or a `LowRank`. `gamma=None` makes the law
    symmetric for good, while zeros, or one scalar zero, are values that can be trained.
    """

    _event_rank: ClassVar[int] = 1

    def __init__(self, mu: Numbers, gamma: Numbers, dispersion: Numbers, mixing: Mixing) -> None:
        if not isinstance(dispersion, Dispersion):
            dispersion = positive_definite(dispersion, "dispersion")
        self.dispersion, self.mixing = dispersion, mixing
        d = self.dispersion.shape[-1]
        self.mu = _vectors(mu, "mu", d)
        self._gamma = None if gamma is None else _vectors(_spread_zero(gamma, d), "gamma", d)

    @compiled
    def covariance(self) -> Array:
        """Equation 8. An entry that diverges is infinite, or NaN if it has no sign."""
        mean, variance = (self._per_event(x, 2) for x in self.mixing._cumulants(2))
        skew, power = outer(self.gamma, self.gamma), self._tail_power()
        exists = self._has_moment(power[..., None] + power[..., None, :], 2)
        off_diagonal = jnp.where(skew == 0, jnp.nan, jnp.copysign(jnp.inf, skew))
        diverging = jnp.where(jnp.eye(self.dimension, dtype=bool), jnp.inf, off_diagonal)
        blank = 0 * (self.mu[..., None] + self._per_event(self._log_det(), 2))
        covariance = mean * structure(self.dispersion).dense() + variance * skew
        return jnp.where(exists, covariance, diverging) + blank

    @compiled
    def correlation(self) -> Array:
        """The correlation matrix, with NaN for a coordinate that has no variance."""
        covariance = self.covariance()
        finite_variance = self._has_moment(2 * self._tail_power())
        inverse = jax.lax.rsqrt(jnp.where(finite_variance, diagonal(covariance), 1))
        exists = outer(finite_variance, finite_variance)
        return jnp.where(
            exists, jnp.where(exists, covariance, 0) * outer(inverse, inverse), jnp.nan
        )

    def project(self, weights: Numbers) -> GH:
        """The scalar law of weights' X, such as the return of a portfolio."""
        weights = finite(weights, "weights")
        self._check_events(weights, "weights")
        if not is_traced(weights):
            require(np.asarray(weights).any(-1), "weights must not all be zero")
        return self._project(weights)

    @jax.jit
    def _project(self, weights: Array) -> GH:
        mu, gamma, dispersion = self._along(weights)
        return GH._unchecked(mu, None if self.symmetric else gamma, dispersion, self.mixing)

    def affine(self, matrix: Numbers, shift: Numbers = 0.0) -> Self:
        """The law of matrix @ X + shift, for a matrix of shape (m, d) and rank m."""
        matrix, shift = finite(matrix, "matrix"), finite(shift, "shift")
        if matrix.shape[1:] != (self.dimension,) or shift.shape not in ((), matrix.shape[:1]):
            raise ValueError(
                f"matrix and shift need shapes (m, {self.dimension}) and (m,), got {matrix.shape} "
                f"and {shift.shape}"
            )
        if not is_traced(matrix):
            rows = np.asarray(matrix) / np.abs(matrix).max(1, keepdims=True).clip(smallest(matrix))
            require(
                np.linalg.matrix_rank(rows) == len(rows), "the rows of matrix must be independent"
            )
        mu = matvec(matrix, self.mu) + shift
        gamma = self._mapped_gamma(lambda gamma: matvec(matrix, gamma))
        dispersion = structure(self.dispersion).transformed(matrix)
        return self._unchecked(mu, gamma, dispersion, self.mixing)

    def marginal(self, indices: int | Sequence[int]) -> Any:
        """The law of some coordinates, in the order given. One integer gives a scalar `GH`."""
        keep = self._indices(indices)
        if np.ndim(indices) == 0:
            vectors = self.mu, self._gamma, self._diagonal()
            return GH._unchecked(*jax.tree.map(lambda x: x[..., keep[0]], vectors), self.mixing)
        vectors = jax.tree.map(lambda x: x[..., keep], (self.mu, self._gamma))
        return self._unchecked(*vectors, structure(self.dispersion).select(keep), self.mixing)

    def conditional(self, indices: int | Sequence[int], values: Numbers) -> Self:
        """The law of the other coordinates, given that those at `indices` have these values."""
        given = self._indices(indices)
        if len(given) == self.dimension:
            raise ValueError("indices must leave at least one coordinate")
        values = finite(values, "values")
        values = values[..., None] if np.ndim(indices) == 0 else values
        law, proper = self._conditional(tuple(given.tolist()), values)
        require(proper, "the density of the given coordinates is infinite at values")
        return law

    @functools.partial(jax.jit, static_argnums=1)
    def _conditional(self, given: tuple[int, ...], values: Array) -> tuple[Self, Array]:
        rest = np.setdiff1d(np.arange(self.dimension), given)
        seen = self.marginal(given)
        seen._check_events(values, "values")
        mixing = seen.posterior(values)
        slopes, dispersion = structure(self.dispersion).conditioned(np.array(given), rest)
        mu = self.mu[..., rest] + matvec(slopes, seen._whiten(values - seen.mu))
        explained = matvec(slopes, seen._whiten(seen.gamma))
        gamma = self._mapped_gamma(lambda gamma: gamma[..., rest] - explained)
        return self._unchecked(mu, gamma, dispersion, mixing), mixing._peak() > 0

    def _indices(self, indices: int | Sequence[int]) -> np.ndarray:
        require_concrete("indices", "they decide the shape of the result", indices)
        chosen, d = np.atleast_1d(indices), self.dimension
        in_range = (
            chosen.dtype.kind in "iu" and chosen.ndim == 1 and ((-d <= chosen) & (chosen < d)).all()
        )
        if not in_range or len(set(chosen % d)) < max(len(chosen), 1):
            raise ValueError(f"indices must be distinct integers below {d}, got {indices}")
        return chosen % d

    def _whiten(self, vectors: Array) -> Array:
        return structure(self.dispersion).whiten(vectors)

    def _colour(self, key: Array, shape: Shape) -> Array:
        return structure(self.dispersion).draw(key, shape)

    def _within_reach(self, y: Array) -> Array:
        """The density needs the squared distance from mu, which is about Y + skew^2 Y^2."""
        margin = epsilon(y)
        limit = jnp.asarray(largest(y) * margin, y.dtype)
        if not self.symmetric:
            skew = frozen(jnp.abs(self.gamma) * jax.lax.rsqrt(self._diagonal())).max(-1)
            limit = jnp.minimum(limit, jnp.sqrt(limit) / skew)
        return jnp.clip(y, smallest(y) / margin, limit)

    def _log_det(self) -> Array:
        return structure(self.dispersion).log_det()

    def _diagonal(self) -> Array:
        return structure(self.dispersion).diagonal()

    def _scaled_dispersion(self, factor: Array) -> Array | Dispersion:
        return structure(self.dispersion).scaled(factor)

    def _along(self, t: Array) -> tuple[Array, Array, Array]:
        spread = structure(self.dispersion).quadratic_form(t)
        return (t * self.mu).sum(-1), (t * self.gamma).sum(-1), spread


def _vectors(value: Numbers, name: str, d: int) -> Array:
    vectors = finite(value, name)
    if vectors.shape[-1:] != (d,):
        raise ValueError(f"{name} must have shape (..., {d}), as dispersion does: {vectors.shape}")
    return vectors


def _spread_zero(gamma: Numbers, d: int) -> Numbers:
    """A scalar zero as d zeros. Any other scalar has no direction, so it is invalid."""
    gamma = as_numbers(gamma, "gamma")
    if np.ndim(gamma):
        return gamma
    if is_traced(gamma):
        return jnp.full(d, jnp.where(gamma == 0, gamma, jnp.nan))
    require(np.asarray(gamma) == 0, f"gamma must have shape (..., {d}) unless it is zero")
    return jnp.full(d, gamma)
