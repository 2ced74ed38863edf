"""Dispersion matrices in the unconstrained coordinates that fits move in.

Each maps x - mu to a white vector, whose squared length is the Mahalanobis distance. EM keeps its
statistics in that frame, where they are of order one whatever the units of the data.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from tailmix.distributions.gh.dispersion import Diagonal, Dispersion, LowRank, as_matrix
from tailmix.numerics.linalg import cholesky, diagonal, invert_lower, matmul


class FullWhitening(NamedTuple):
    """The inverse Cholesky factor: a unit lower triangle, then a scale for each row."""

    log_scale: Array
    lower: Array

    @classmethod
    def from_matrix(cls, matrix: Array) -> Self:
        pivots = diagonal(matrix)
        return cls(-jnp.log(jnp.abs(pivots)), jnp.tril(matrix / pivots[:, None], -1))

    def matrix(self) -> Array:
        unit = jnp.tril(self.lower, -1) + jnp.eye(len(self.lower), dtype=self.lower.dtype)
        return unit * jnp.exp(-self.log_scale)[:, None]

    def factor(self) -> Array:
        return jnp.tril(invert_lower(self.matrix()))

    def dispersion(self) -> Array:
        root = invert_lower(self.matrix())
        return matmul(root, root.T)

    def log_det(self) -> Array:
        return 2 * self.log_scale.sum()

    def whiten(self, rows: Array) -> Array:
        """White vectors as columns, which keeps the long axis contiguous."""
        return matmul(self.matrix(), rows.T)

    def colour(self, white: Array) -> Array:
        return matmul(invert_lower(self.matrix()), white)

    def whiten_transposed(self, white: Array) -> Array:
        return matmul(white, self.matrix())

    def products(self, left: Array, right: Array) -> Array:
        """The sum of outer products of columns, or as much of it as this structure needs."""
        return matmul(left, right.T)

    def scaled(self, log_factor: Array) -> Self:
        return self._replace(log_scale=self.log_scale + log_factor / 2)

    def moved(self, change: Self) -> Self:
        """A chart about this dispersion in which a unit change matters about equally everywhere."""
        return self.from_matrix(matmul(change.matrix(), self.matrix()))

    def unwhiten(self, change: Array) -> Array:
        """The same for a vector."""
        return self.colour(change)

    def fitted(self, scatter: Array) -> Self:
        """The dispersion most likely to give this scatter of white vectors."""
        return self.from_matrix(matmul(invert_lower(cholesky(scatter)), self.matrix()))

    def score(self, scatter: Array) -> Self:
        """The gradient of the normal log-likelihood with this scatter."""
        surplus = scatter - jnp.eye(len(scatter), dtype=scatter.dtype)
        by_matrix = -matmul(surplus, invert_lower(self.matrix()).T)
        by_lower = jnp.tril(by_matrix, -1) * jnp.exp(-self.log_scale)[:, None]
        return type(self)(diagonal(surplus), by_lower)


class FactorWhitening(NamedTuple):
    """Low rank plus diagonal. A white vector is d noise terms followed by k factors."""

    log_scale: Array
    loadings: Array

    @classmethod
    def of(cls, dispersion: LowRank) -> Self:
        return cls(jnp.log(dispersion.variances) / 2, dispersion.loadings)

    def dispersion(self) -> LowRank:
        kind = LowRank if self.loadings.size else Diagonal
        return kind._unchecked(self.loadings, jnp.exp(2 * self.log_scale))

    def _scale(self) -> Array:
        return jnp.exp(self.log_scale)[:, None]

    def log_det(self) -> Array:
        return self.dispersion().log_det()

    def whiten(self, rows: Array) -> Array:
        return self.dispersion().whiten(rows).T

    def colour(self, white: Array) -> Array:
        d = len(self.log_scale)
        return self._scale() * white[:d] + matmul(self.loadings, white[d:])

    def whiten_transposed(self, white: Array) -> Array:
        # Sigma^-1 x is the noise part of x's white vector, over the scale.
        return white[:, : len(self.log_scale)] / self._scale().T

    def products(self, left: Array, right: Array) -> Array:
        """For the noise, only the diagonal, as the first column; then products with the factors."""
        squares = (left * right).sum(1, keepdims=True)
        return jnp.concatenate([squares, matmul(left, right[len(self.log_scale) :].T)], axis=1)

    def scaled(self, log_factor: Array) -> Self:
        return type(self)(self.log_scale + log_factor / 2, self.loadings * jnp.exp(log_factor / 2))

    def moved(self, change: Self) -> Self:
        loadings = self.loadings + self._scale() * change.loadings
        return type(self)(self.log_scale + change.log_scale, loadings)

    def unwhiten(self, change: Array) -> Array:
        return jnp.sqrt(self.dispersion().diagonal()) * change

    def noise_shares(self) -> Array:
        """For each column, the share of its own noise in what the other columns do not explain."""
        unit, variance = self.dispersion().standardised()
        return 1 - (matmul(unit, variance) * unit).sum(1)

    def _posterior_products(self, scatter: Array) -> tuple[Array, Array, Array]:
        """E[noise^2], E[noise factors'] and E[factors factors'], with the factors unobserved."""
        d, (unit, variance) = len(self.log_scale), self.dispersion().standardised()
        shared = matmul(unit, variance)
        noise = scatter[:d, 0] + (shared * unit).sum(1)
        return noise, scatter[:d, 1:] - shared, scatter[d:, 1:] + variance

    def fitted(self, scatter: Array) -> Self:
        """One EM step of factor analysis. Letting the factors' variance move, and folding it back
        into the loadings, removes the slowest mode."""
        noise, cross, factors = self._posterior_products(scatter)
        root = cholesky(factors)
        slope = matmul(cross, invert_lower(root).T)
        log_scale = self.log_scale + jnp.log(noise - jnp.square(slope).sum(1)) / 2
        return type(self)(log_scale, matmul(self.loadings, root) + self._scale() * slope)

    def score(self, scatter: Array) -> Self:
        noise, cross, _ = self._posterior_products(scatter)
        return type(self)(noise - 1, cross / self._scale())


Whitening = FullWhitening | FactorWhitening


def whitening_of(dispersion: Array | Dispersion) -> Whitening:
    if isinstance(dispersion, LowRank):
        return FactorWhitening.of(dispersion)
    return FullWhitening.from_matrix(invert_lower(as_matrix(dispersion).factor()))
