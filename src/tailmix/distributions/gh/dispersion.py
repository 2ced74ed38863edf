"""The forms that the matrix Sigma of a `MultivariateGH` can take."""

import abc
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.batch import Batched
from tailmix.inputs.checks import broadcast_shape, finite, positive, require, square_matrix
from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics.backend.shapes import Shape
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.elementary import frozen
from tailmix.numerics.linalg import (
    cholesky,
    diagonal,
    invert_positive,
    matmul,
    matvec,
    outer,
    solve_lower,
    triangularised,
)

# Rounding leaves a computed matrix asymmetric by far less than this, in units of correlation.
_PLAIN_ASYMMETRY = 1e-3


class Dispersion(Batched):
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
        """A linear map that removes the dispersion.

        Args:
            vectors: Shape (..., d).

        Returns:
            Vectors, perhaps longer, whose squared length is x' Sigma^-1 x.
        """

    @abc.abstractmethod
    def draw(self, key: Array, shape: Shape) -> Array:
        """Draws from N(0, Sigma).

        Args:
            key: A JAX random key.
            shape: A shape that ends with the batch shape.

        Returns:
            Shape `shape + (d,)`.
        """

    @abc.abstractmethod
    def times(self, vectors: Array) -> Array:
        """The product with vectors.

        Args:
            vectors: Shape (..., d).

        Returns:
            Sigma x.
        """

    @abc.abstractmethod
    def scaled(self, factor: Array) -> "Array | Dispersion":
        """A multiple.

        Args:
            factor: An array that broadcasts with the batch.

        Returns:
            factor Sigma, as a law stores it.
        """

    @abc.abstractmethod
    def select(self, keep: np.ndarray) -> "Array | Dispersion":
        """Some rows and the same columns.

        Args:
            keep: An array of their positions.

        Returns:
            The smaller dispersion, as a law stores it.
        """

    def stretched(self, factors: Array) -> "Array | Dispersion":
        """The dispersion after each coordinate is multiplied by a factor.

        Args:
            factors: Shape (..., d).

        Returns:
            diag(factors) Sigma diag(factors), as a law stores it.
        """
        return outer(factors, factors) * self.dense()

    def factor(self) -> Array:
        """The lower triangular L with L L' = Sigma."""
        return cholesky(self.dense())

    def quadratic_form(self, vectors: Array) -> Array:
        """The variance along vectors.

        Args:
            vectors: Shape (..., d).

        Returns:
            x' Sigma x, of shape (...).
        """
        return (vectors * self.times(vectors)).sum(-1)

    def transformed(self, matrix: Array) -> "Array | Dispersion":
        """The dispersion of a linear map of the vector.

        Args:
            matrix: Shape (m, d).

        Returns:
            matrix Sigma matrix', as a law stores it.
        """
        return _symmetrised(matmul(matrix, jax.vmap(self.times, out_axes=-1)(matrix)))

    def conditioned(
        self, given: np.ndarray, rest: np.ndarray
    ) -> "tuple[Array, Array | Dispersion]":
        """The regression of some coordinates on the others.

        Args:
            given: An array of the positions that are known.
            rest: The other positions.

        Returns:
            The slopes on the whitened given coordinates, and the dispersion that they leave.
        """
        sigma, whiten = self.dense(), structure(self.select(given)).whiten
        slopes = jax.vmap(whiten, -2, -2)(sigma[..., rest[:, None], given])
        return slopes, sigma[..., rest[:, None], rest] - matmul(slopes, slopes.mT)


class _Triangular(Dispersion):
    """A dispersion that computes with its triangular factor."""

    def _leaf_ranks(self) -> list[int]:
        return [2]

    def log_det(self) -> Array:
        return 2 * jnp.log(jnp.abs(diagonal(self.factor()))).sum(-1)

    def whiten(self, vectors: Array) -> Array:
        return solve_lower(self.factor(), vectors)

    def draw(self, key: Array, shape: Shape) -> Array:
        lower = self.factor()
        return matvec(lower, jax.random.normal(key, (*shape, self.shape[-1]), lower.dtype))


class Full(_Triangular):
    """A view of the plain array that a law stores."""

    matrix: Array

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix

    @property
    def shape(self) -> Shape:
        return self.matrix.shape

    def dense(self) -> Array:
        return _symmetric_or_nan(self.matrix)

    def diagonal(self) -> Array:
        return diagonal(self.dense())

    def times(self, vectors: Array) -> Array:
        return matvec(self.dense(), vectors)

    def scaled(self, factor: Array) -> Array:
        return factor[..., None, None] * self.dense()

    def select(self, keep: np.ndarray) -> Array:
        return self.dense()[..., keep[:, None], keep]


class Cholesky(_Triangular):
    """lower @ lower', for a lower triangular matrix with no zero on its diagonal.

    The product is never factored again, so an ill-conditioned factor keeps its accuracy.

    Args:
        lower: Shape (..., d, d).
    """

    lower: Array

    def __init__(self, lower: Numbers) -> None:
        self.lower = square_matrix(lower, "lower")
        if not is_traced(lower):
            concrete = np.asarray(as_numbers(lower, "lower"))
            require(np.triu(concrete, 1) == 0, "lower must be zero above its diagonal")
            require(np.diagonal(concrete, 0, -2, -1), "lower must have no zero on its diagonal")

    @property
    def shape(self) -> Shape:
        return self.lower.shape

    def factor(self) -> Array:
        return _triangular_or_nan(self.lower)

    def dense(self) -> Array:
        return matmul(self.factor(), self.factor().mT)

    def diagonal(self) -> Array:
        return jnp.square(self.factor()).sum(-1)

    def times(self, vectors: Array) -> Array:
        return matvec(self.factor(), matvec(self.factor().mT, vectors))

    def quadratic_form(self, vectors: Array) -> Array:
        return jnp.square(matvec(self.factor().mT, vectors)).sum(-1)

    def scaled(self, factor: Array) -> Self:
        return self._unchecked(jnp.sqrt(factor)[..., None, None] * self.factor())

    def stretched(self, factors: Array) -> Self:
        return self._unchecked(factors[..., None] * self.factor())

    def select(self, keep: np.ndarray) -> Self:
        return self._unchecked(triangularised(self.factor()[..., keep, :]))

    def transformed(self, matrix: Array) -> Self:
        return self._unchecked(triangularised(matmul(matrix, self.factor())))

    def conditioned(self, given: np.ndarray, rest: np.ndarray) -> tuple[Array, Self]:
        lower, k = self.select(np.concatenate([given, rest])).lower, len(given)
        return lower[..., k:, :k], self._unchecked(lower[..., k:, k:])


class LowRank(Dispersion):
    """loadings @ loadings' + diag(variances), at O(d k) a point and with no d x d matrix.

    Args:
        loadings: Shape (..., d, k).
        variances: Shape (..., d), above zero.
    """

    loadings: Array
    variances: Array

    def __init__(self, loadings: Numbers, variances: Numbers) -> None:
        self.loadings = finite(loadings, "loadings")
        self.variances = positive(variances, "variances")
        shapes = self.loadings.shape, self.variances.shape
        if self.loadings.ndim < 2 or shapes[0][-2:-1] != shapes[1][-1:]:
            raise ValueError(f"loadings and variances need shapes (..., d, k), (..., d): {shapes}")
        broadcast_shape(loadings=shapes[0][:-2], variances=shapes[1][:-1])

    def _leaf_ranks(self) -> list[int]:
        return [2, 1]

    @property
    def shape(self) -> Shape:
        return self.batch_shape + 2 * self.variances.shape[-1:]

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
        factors = 2 * jnp.log(diagonal(cholesky(_precision(self.standardised()[0])))).sum(-1)
        return jnp.log(jnp.where(self.variances > 0, self.variances, jnp.nan)).sum(-1) + factors

    def whiten(self, vectors: Array) -> Array:
        # These are the noise and the factors that best explain x. Unlike the terms of the Woodbury
        # identity, their squares add up without cancellation.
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

    def stretched(self, factors: Array) -> Self:
        return self._unchecked(factors[..., None] * self.loadings, factors**2 * self.variances)

    def select(self, keep: np.ndarray) -> Self:
        return self._unchecked(self.loadings[..., keep, :], self.variances[..., keep])


class Diagonal(LowRank):
    """diag(variances): the case of no factors.

    Args:
        variances: Shape (..., d), above zero.
    """

    def __init__(self, variances: Numbers) -> None:
        variances = jnp.atleast_1d(positive(variances, "variances"))
        super().__init__(jnp.zeros_like(variances, shape=(variances.shape[-1], 0)), variances)

    def _parameters(self) -> dict[str, Any]:
        return {"variances": self.variances}


def _symmetrised(matrix: Array) -> Array:
    return (matrix + matrix.mT) / 2


def _nan_unless(valid: Array, matrix: Array) -> Array:
    """A product and not a choice, so that the derivatives are NaN too."""
    return matrix * jnp.where(valid.all((-2, -1), keepdims=True), 1, jnp.nan)


@jax.jit
def _symmetric_or_nan(matrix: Array) -> Array:
    """Averaging the halves makes every gradient symmetric, so that a step keeps the matrix so."""
    scale = jnp.sqrt(jnp.abs(diagonal(frozen(matrix))))
    close = jnp.abs(matrix - matrix.mT) <= _PLAIN_ASYMMETRY * outer(scale, scale)
    return _nan_unless(close, _symmetrised(matrix))


@jax.jit
def _triangular_or_nan(lower: Array) -> Array:
    d = lower.shape[-1]
    below, on = np.tri(d, k=-1, dtype=bool), np.eye(d, dtype=bool)
    return _nan_unless(jnp.logical_or(below, (lower != 0) == on), jnp.where(below | on, lower, 0))


def _precision(unit: Array) -> Array:
    return jnp.eye(unit.shape[-1], dtype=unit.dtype) + matmul(unit.mT, unit)


def structure(dispersion: Array | Dispersion) -> Dispersion:
    return dispersion if isinstance(dispersion, Dispersion) else Full._unchecked(dispersion)


def as_matrix(dispersion: Array | Dispersion) -> Dispersion:
    """`structure` for one law, where a scalar dispersion is a matrix of one entry."""
    plain = not isinstance(dispersion, Dispersion)
    return structure(jnp.atleast_2d(dispersion) if plain else dispersion)
