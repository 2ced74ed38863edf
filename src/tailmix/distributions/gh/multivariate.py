"""The generalized hyperbolic law of a vector."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.estimate import Estimate
from tailmix.distributions.base.law import compiled
from tailmix.distributions.base.named import NamedCoordinates
from tailmix.distributions.gh.box import DEFAULT_POINTS, probability_of_box
from tailmix.distributions.gh.dispersion import Dispersion, structure
from tailmix.distributions.gh.joint import JointGH
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.distributions.gh.univariate import GH
from tailmix.distributions.mixing.base import Mixing
from tailmix.inputs.checks import finite, positive_definite, require
from tailmix.inputs.names import (
    UNNAMED,
    Names,
    are_positions,
    coordinate_labels,
    matched,
    order_of,
    positions,
    row_labels,
)
from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics.backend.shapes import Shape
from tailmix.numerics.backend.tracing import is_traced, require_concrete
from tailmix.numerics.elementary import epsilon, frozen, largest, smallest
from tailmix.numerics.linalg import diagonal, matvec, outer

Indices = int | str | Sequence[int] | Sequence[str]


class MultivariateGH(NormalMixture, NamedCoordinates):
    """X = mu + gamma Y + sqrt(Y) L Z, with L L' = dispersion. Events lie along the last axis.

    A law that is fitted to named columns, or built from named parameters, keeps the names as
    `columns`. Frames, Series and dicts are then matched to it by name, and arrays by position.

    Args:
        mu: The location, of shape (..., d).
        gamma: The skewness parameter, of shape (..., d). None makes the law symmetric for good,
            while zeros, or one scalar zero, are values that can be trained.
        dispersion: A positive definite matrix of shape (..., d, d), a `Cholesky`, a `Diagonal` or a
            `LowRank`.
        mixing: The law of Y, such as a `GIG`.
    """

    _names: Names
    _event_rank: ClassVar[int] = 1

    def __init__(self, mu: Numbers, gamma: Numbers, dispersion: Numbers, mixing: Mixing) -> None:
        labels = filter(None, map(coordinate_labels, (mu, gamma, dispersion)))
        self._names = names = Names(next((x for x in labels if not are_positions(x)), None))
        if not isinstance(dispersion, Dispersion):
            dispersion = positive_definite(_matched_matrix(names, dispersion), "dispersion")
        self.dispersion, self.mixing = dispersion, mixing
        d = self.dispersion.shape[-1]
        self.mu = _vectors(matched(names, mu, "mu"), "mu", d)
        if gamma is not None:
            gamma = _vectors(_spread_zero(matched(names, gamma, "gamma"), d), "gamma", d)
        self._gamma = gamma

    @classmethod
    def _unchecked(cls, *values: Any, names: Names = UNNAMED) -> Self:
        return super()._unchecked(*values, names)

    def _read(self, value: Numbers, name: str) -> Any:
        return matched(self._names, value, name)

    def _replaced(self, **changes: Any) -> Self:
        if self.columns is None:
            law = super()._replaced(**changes)
            return law if law.columns else law._with_names(self._names)
        for name, value in changes.items():
            if coordinate_labels(value) is not None:
                is_matrix = name == "dispersion"
                changes[name] = (
                    _matched_matrix(self._names, value) if is_matrix else self._read(value, name)
                )
        law = super()._replaced(**changes)
        return law._with_names(self._names) if law.dimension == self.dimension else law

    def _rescaled(self, factor: Array) -> Self:
        return super()._rescaled(factor)._with_names(self._names)

    def joint(self) -> JointGH:
        """The law of (X, Y), which is an exponential family."""
        return JointGH(self)

    @compiled
    def covariance(self) -> Array:
        """E[Y] Sigma + Var[Y] gamma gamma'. A divergent entry is inf, or NaN if unsigned."""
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

    def cdf(
        self,
        upper: Numbers,
        *,
        key: Array | None = None,
        points: int = DEFAULT_POINTS,
        error: bool = False,
    ) -> Array | Estimate:
        """The joint distribution function, by randomised quasi-Monte Carlo.

        It keeps its relative accuracy for rare events, and is differentiable.

        Args:
            upper: Shape (..., d), broadcast with the batch; or one number for all coordinates.
            key: Randomises the points. The default is always the same one.
            points: How many, a power of two. The error falls almost in proportion.
            error: Whether to return an `Estimate`, with the standard error.

        Returns:
            The probability that every coordinate is at most its limit.

        Example:
            >>> law = tm.MultivariateGH.student_t([0.0, 0.0], [[1.0, 0.5], [0.5, 1.0]], 4.0)
            >>> print(f"{law.cdf([0.0, 0.0]):.3f}")
            0.333
        """
        return probability_of_box(self, None, self._read(upper, "upper"), key, points, error)

    def prob_between(
        self,
        low: Numbers,
        high: Numbers,
        *,
        key: Array | None = None,
        points: int = DEFAULT_POINTS,
        error: bool = False,
    ) -> Array | Estimate:
        """The probability of a box, by the method of `cdf`.

        Args:
            low: The lower limits, shaped as for `cdf`. They may be -inf.
            high: The upper limits, which may be inf.
            key: Randomises the points. The default is always the same one.
            points: How many, a power of two. The error falls almost in proportion.
            error: Whether to return an `Estimate`, with the standard error.

        Returns:
            The probability that low < X <= high in every coordinate; NaN where low > high.
        """
        low, high = self._read(low, "low"), self._read(high, "high")
        return probability_of_box(self, low, high, key, points, error)

    def _margins(self) -> GH:
        """The laws of the coordinates, along a new last batch axis."""
        mixing = jax.tree.map(lambda leaf: leaf[..., None], self.mixing)
        return GH._unchecked(self.mu, self._gamma, self._diagonal(), mixing)

    def project(self, weights: Numbers, given: Mapping[Any, Numbers] | None = None) -> GH:
        """The law of a weighted sum, such as the return of a portfolio.

        Args:
            weights: Shape (..., d), or a dict or Series in which an absent name has weight zero.
            given: Shocks for a stress test: a dict or Series from the names of some coordinates,
                or their positions if there are no names, to their values. Those count at these
                values, and move the others.

        Returns:
            The scalar law of weights' X.

        Example:
            >>> law = tm.MultivariateGH.normal({"bond": 1.0, "gold": 3.0}, tm.Diagonal([1.0, 1.0]))
            >>> print(law.project({"gold": 0.5}).mean())
            1.5
        """
        weights = self._read_weights(weights)
        if given is None:
            return self._unnamed()._project(weights)
        if not hasattr(given, "items"):
            raise ValueError(f"given must be a dict or a Series of shocks, got {given!r}")
        keys = list(given.keys())
        has_names = self._names.candidates() != {None}
        shocked = self._indices(list(map(str, keys)) if has_names else keys)
        shocks = finite({place: given[key] for place, key in enumerate(keys)}, "given")
        others = weights[..., np.setdiff1d(range(self.dimension), shocked)]
        require(others.any(-1), "the shocks fix the whole portfolio, so it has no law")
        rest = self._unnamed().conditional(shocked.tolist(), shocks)._project(others)
        return rest.affine(1.0, (weights[..., shocked] * shocks).sum(-1))

    def _read_weights(self, weights: Numbers) -> Array:
        weights = finite(matched(self._names, weights, "weights", absent=0), "weights")
        self._check_events(weights, "weights")
        if not is_traced(weights):
            require(np.asarray(weights).any(-1), "weights must not all be zero")
        return weights

    @jax.jit
    def _project(self, weights: Array) -> GH:
        mu, gamma, dispersion = self._along(weights)
        return GH._unchecked(mu, None if self.symmetric else gamma, dispersion, self.mixing)

    def affine(self, matrix: Numbers, shift: Numbers = 0.0) -> Self:
        """A linear map and a shift.

        Args:
            matrix: Shape (m, d), of rank m. The index of a pandas frame names the new coordinates.
            shift: A number, or shape (m,).

        Returns:
            The law of matrix @ X + shift.
        """
        names = Names(row_labels(matrix))
        matrix = finite(matched(self._names, matrix, "matrix", absent=0), "matrix")
        shift = finite(matched(names, shift, "shift", absent=0), "shift")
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
        return self._unchecked(mu, gamma, dispersion, self.mixing, names=names)

    def marginal(self, indices: Indices) -> "GH | MultivariateGH":
        """The law of some coordinates.

        Args:
            indices: One position or name, or a sequence of them in the order wanted.

        Returns:
            A scalar `GH` for one position or name, and a `MultivariateGH` for a sequence.
        """
        keep = self._indices(indices)
        if np.ndim(indices) == 0:
            vectors = self.mu, self._gamma, self._diagonal()
            return GH._unchecked(*jax.tree.map(lambda x: x[..., keep[0]], vectors), self.mixing)
        return self._selected(keep)._with_names(self._names_at(keep))

    def _selected(self, keep: np.ndarray) -> Self:
        vectors = jax.tree.map(lambda x: x[..., keep], (self.mu, self._gamma))
        return self._unchecked(*vectors, structure(self.dispersion).select(keep), self.mixing)

    def _in_order_of(self, names: Names, argument: str) -> Self:
        """This law without names, and with its coordinates in their order if both have any."""
        own = self._names.candidates()
        orders = {tuple(order_of(names, labels, argument)) for labels in own if labels is not None}
        if len(orders) > 1:
            raise ValueError(f"{argument} has lost its names; restore them with with_columns")
        order = np.array(orders.pop() if orders else range(self.dimension))
        return self._unnamed() if (np.diff(order) > 0).all() else self._selected(order)

    def _names_at(self, places: np.ndarray) -> Names:
        return self._names.map(lambda columns: tuple(columns[place] for place in places))

    def conditional(self, indices: Indices | Mapping[str, Numbers], values: Numbers = None) -> Self:
        """The law of the other coordinates, given the values of some.

        Args:
            indices: One position or name, or a sequence of k of them. Without `values`, a dict,
                a Series or a frame that gives both the names and the values.
            values: Shape (...) for one coordinate, and (..., k) for a sequence.

        Returns:
            A `MultivariateGH` of the other coordinates, in their present order.
        """
        if values is None:
            if (labels := coordinate_labels(indices)) is None:
                raise ValueError("pass indices and values, or a dict from names to values")
            indices, values = labels, indices
        given = self._indices(indices)
        if len(given) == self.dimension:
            raise ValueError("indices must leave at least one coordinate")
        if isinstance(indices, int | str | np.integer):
            values = finite(values, "values")[..., None]
        else:
            values = finite(matched(self._names_at(given), values, "values"), "values")
        law, proper = self._unnamed()._conditional(tuple(given.tolist()), values)
        require(proper, "the density of the given coordinates is infinite at values")
        return law._with_names(self._names_at(np.setdiff1d(range(self.dimension), given)))

    @functools.partial(jax.jit, static_argnums=1)
    def _conditional(self, given: tuple[int, ...], values: Array) -> tuple[Self, Array]:
        rest = np.setdiff1d(np.arange(self.dimension), given)
        seen = self._selected(np.array(given))
        seen._check_events(values, "values")
        mixing = seen.posterior(values)
        slopes, dispersion = structure(self.dispersion).conditioned(np.array(given), rest)
        mu = self.mu[..., rest] + matvec(slopes, seen._whiten(values - seen.mu))
        explained = matvec(slopes, seen._whiten(seen.gamma))
        gamma = self._mapped_gamma(lambda gamma: gamma[..., rest] - explained)
        return self._unchecked(mu, gamma, dispersion, mixing), mixing._peak() > 0

    def _indices(self, indices: Any) -> np.ndarray:
        require_concrete("indices", "they decide the shape of the result", indices)
        chosen, d = np.atleast_1d(indices), self.dimension
        if chosen.ndim == 1 and len(chosen) and all(isinstance(x, str) for x in chosen):
            chosen = np.array(positions(self._names, tuple(map(str, chosen)), "indices"))
        in_range = (
            chosen.dtype.kind in "iu" and chosen.ndim == 1 and ((-d <= chosen) & (chosen < d)).all()
        )
        if not in_range or len(set(chosen % d)) < max(len(chosen), 1):
            raise ValueError(
                f"indices must be distinct integers below {d}, or names, got {indices}"
            )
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

    def _stretched_dispersion(self, factors: Array) -> Array | Dispersion:
        return structure(self.dispersion).stretched(factors)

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


def _matched_matrix(names: Names, matrix: Numbers) -> Any:
    """A square matrix with its columns, and any named rows, in the order of the names."""
    rows = row_labels(matrix) or coordinate_labels(matrix)
    array = matched(names, matrix, "dispersion")
    if rows is None or are_positions(rows) or np.ndim(array) != 2 or len(rows) != len(array):
        return array
    return matched(names, dict(zip(rows, array, strict=True)), "the rows of dispersion").T


def _spread_zero(gamma: Numbers, d: int) -> Numbers:
    """A scalar zero as d zeros. Any other scalar has no direction, so it is invalid."""
    gamma = as_numbers(gamma, "gamma")
    if np.ndim(gamma):
        return gamma
    if is_traced(gamma):
        return jnp.full(d, jnp.where(gamma == 0, gamma, jnp.nan))
    require(np.asarray(gamma) == 0, f"gamma must have shape (..., {d}) unless it is zero")
    return jnp.full(d, gamma)
