"""The forms that the matrix Sigma of a `MultivariateGH` can take."""

import abc
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.checks import broadcast_shape, finite, positive
from tailmix.distributions.law import Record
from tailmix.numerics.inputs import Numbers, Shape
from tailmix.numerics.linalg import (
    cholesky,
    diagonal,
    invert_positive,
    matmul,
    matvec,
    solve_lower,
)


class Dispersion(Record):
    """A positive definite matrix, or a batch of them."""

    @property
    @abc.abstractmethod
    def shape(self) -> Shape:
        """(..., d, d)."""

    @abc.abstractmethod
    def dense(self) -> Array:
        """The matrix itself."""

    @abc.abstractmethod
    def diagonal(self) -> Array:
        """Its diagonal."""

    @abc.abstractmethod
    def log_det(self) -> Array:
        """log |Sigma|, or NaN if Sigma is not positive definite."""

    @abc.abstractmethod
    def whiten(self, vectors: Array) -> Array:
        """A linear map to vectors, perhaps longer, whose squared length is x' Sigma^-1 x."""

    @abc.abstractmethod
    def draw(self, key: Array, shape: Shape) -> Array:
        """Draws from N(0, Sigma)."""

    @abc.abstractmethod
    def times(self, vectors: Array) -> Array:
        """Sigma x."""

    @abc.abstractmethod
    def scaled(self, factor: Array) -> "Array | Dispersion":
        """factor Sigma, as a law stores it."""

    @abc.abstractmethod
    def select(self, keep: np.ndarray) -> "Array | Dispersion":
        """Some rows and the same columns, as a law stores them."""


class Full(Dispersion):
    """A view of the plain array that a law stores."""

    matrix: Array

    @property
    def shape(self) -> Shape:
        return self.matrix.shape

    def dense(self) -> Array:
        return self.matrix

    def diagonal(self) -> Array:
        return diagonal(self.matrix)

    def log_det(self) -> Array:
        return 2 * jnp.log(diagonal(cholesky(self.matrix))).sum(-1)

    def whiten(self, vectors: Array) -> Array:
        return solve_lower(cholesky(self.matrix), vectors)

    def draw(self, key: Array, shape: Shape) -> Array:
        noise = jax.random.normal(key, (*shape, self.shape[-1]), self.matrix.dtype)
        return matvec(cholesky(self.matrix), noise)

    def times(self, vectors: Array) -> Array:
        return matvec(self.matrix, vectors)

    def scaled(self, factor: Array) -> Array:
        return factor[..., None, None] * self.matrix

    def select(self, keep: np.ndarray) -> Array:
        return self.matrix[..., keep[:, None], keep]


class LowRank(Dispersion):
    """loadings @ loadings' + diag(variances), at O(d k) a point and with no d x d matrix."""

    loadings: Array
    variances: Array

    def __init__(self, loadings: Numbers, variances: Numbers) -> None:
        self.loadings, self.variances = (
            finite(loadings, "loadings"),
            positive(variances, "variances"),
        )
        shapes = self.loadings.shape, self.variances.shape
        if self.loadings.ndim < 2 or shapes[0][-2:-1] != shapes[1][-1:]:
            raise ValueError(f"loadings and variances need shapes (..., d, k), (..., d): {shapes}")
        _ = self.shape

    @property
    def shape(self) -> Shape:
        *batch, d = self.variances.shape
        return (*broadcast_shape(loadings=self.loadings.shape[:-2], variances=tuple(batch)), d, d)

    def dense(self) -> Array:
        noise = self.variances[..., None] * jnp.eye(self.shape[-1], dtype=self.variances.dtype)
        return matmul(self.loadings, self.loadings.mT) + noise

    def diagonal(self) -> Array:
        return jnp.square(self.loadings).sum(-1) + self.variances

    def standardised(self) -> tuple[Array, Array]:
        """The loadings U in units of the noise, and the factors' posterior variance."""
        unit = self.loadings / jnp.sqrt(self.variances)[..., None]
        return unit, invert_positive(_precision(unit))

    def log_det(self) -> Array:
        factors = Full(_precision(self.standardised()[0])).log_det()
        return jnp.log(jnp.where(self.variances > 0, self.variances, jnp.nan)).sum(-1) + factors

    def whiten(self, vectors: Array) -> Array:
        """The noise and the factors that best explain x. Unlike the Woodbury identity, their
        squares add up without cancellation."""
        unit, variance = self.standardised()
        vectors = vectors / jnp.sqrt(self.variances)
        factors = matvec(matmul(variance, unit.mT), vectors)
        return jnp.concatenate([vectors - matvec(unit, factors), factors], axis=-1)

    def draw(self, key: Array, shape: Shape) -> Array:
        d, k = self.loadings.shape[-2:]
        noise = jax.random.normal(key, (*shape, d + k), self.variances.dtype)
        return jnp.sqrt(self.variances) * noise[..., :d] + matvec(self.loadings, noise[..., d:])

    def times(self, vectors: Array) -> Array:
        return self.variances * vectors + matvec(self.loadings, matvec(self.loadings.mT, vectors))

    def scaled(self, factor: Array) -> Self:
        loadings = jnp.sqrt(factor)[..., None, None] * self.loadings
        return self._unchecked(loadings, factor[..., None] * self.variances)

    def select(self, keep: np.ndarray) -> Self:
        return self._unchecked(self.loadings[..., keep, :], self.variances[..., keep])


class Diagonal(LowRank):
    """diag(variances): the case of no factors."""

    def __init__(self, variances: Numbers) -> None:
        variances = jnp.atleast_1d(positive(variances, "variances"))
        super().__init__(jnp.zeros_like(variances, shape=(variances.shape[-1], 0)), variances)


def _precision(unit: Array) -> Array:
    return jnp.eye(unit.shape[-1], dtype=unit.dtype) + matmul(unit.mT, unit)


def structure(dispersion: Array | Dispersion) -> Dispersion:
    return dispersion if isinstance(dispersion, Dispersion) else Full(dispersion)
