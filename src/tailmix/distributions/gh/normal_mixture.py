"""X = mu + gamma Y + sqrt(Y) L Z: what the scalar and multivariate GH laws share."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self, cast, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.law import Law, compiled
from tailmix.distributions.gh.density import log_density, log_student_density
from tailmix.distributions.gh.dispersion import Dispersion
from tailmix.distributions.mixing.base import Mixing, PointMass
from tailmix.distributions.mixing.gig import GIG, GIGFamily
from tailmix.distributions.mixing.special_cases import (
    FixedOrderGIG,
    Gamma,
    InverseGamma,
    InverseGaussian,
)
from tailmix.inputs.checks import broadcast_shape, positive, require
from tailmix.inputs.names import Names
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.blocks import over_events
from tailmix.numerics.backend.shapes import Shape
from tailmix.numerics.backend.short_axes import deviations, squared_norm
from tailmix.numerics.elementary import epsilon, frozen, largest

Gauge = Literal["peak", "mean", "delta", "b", "det"]


class NormalMixture(Law):
    """A normal part composed with a mixing law. What its family fixes is not a leaf."""

    mu: Array
    _gamma: Array | None  # None in a symmetric law
    dispersion: Any  # an array, or a Dispersion
    mixing: Mixing
    _event_rank: ClassVar[int]

    @abc.abstractmethod
    def _whiten(self, vectors: Array) -> Array:
        """L^-1 times each event, along a last axis."""

    @abc.abstractmethod
    def _colour(self, key: Array, shape: Shape) -> Array:
        """Draws of L Z."""

    @abc.abstractmethod
    def _log_det(self) -> Array:
        """log |Sigma|."""

    @abc.abstractmethod
    def _diagonal(self) -> Array:
        """The diagonal of Sigma, in the shape of an event."""

    @abc.abstractmethod
    def _scaled_dispersion(self, factor: Array) -> Array | Dispersion:
        """factor Sigma."""

    @abc.abstractmethod
    def _stretched_dispersion(self, factors: Array) -> Array | Dispersion:
        """Sigma after each coordinate is multiplied by its factor."""

    @abc.abstractmethod
    def _along(self, t: Array) -> tuple[Array, Array, Array]:
        """(t' mu, t' gamma, t' Sigma t)."""

    @classmethod
    def nig(cls, mu: Numbers, gamma: Numbers, dispersion: Numbers, shape: Numbers) -> Self:
        """The normal-inverse Gaussian law, with E[Y] = 1 and Var Y = 1 / shape.

        Args:
            mu: The location: any shape for `GH`, and (..., d) for `MultivariateGH`.
            gamma: The skewness parameter, shaped like `mu`; or None for a symmetric law.
            dispersion: Positive: the squared scale of the normal part, or a matrix of shape (...,
                d, d).
            shape: Above zero. The larger it is, the closer the tails are to normal.

        Returns:
            A law of this class, whose batch shape is that of the arguments.
        """
        return cls(mu, gamma, dispersion, InverseGaussian(1.0, shape))

    @classmethod
    def variance_gamma(
        cls, mu: Numbers, gamma: Numbers, dispersion: Numbers, shape: Numbers
    ) -> Self:
        """The variance gamma law, with E[Y] = 1 and Var Y = 1 / shape.

        Args:
            mu: The location: any shape for `GH`, and (..., d) for `MultivariateGH`.
            gamma: The skewness parameter, shaped like `mu`; or None for a symmetric law.
            dispersion: Positive: the squared scale of the normal part, or a matrix of shape (...,
                d, d).
            shape: Above zero. The larger it is, the closer the tails are to normal.

        Returns:
            A law of this class, whose batch shape is that of the arguments.
        """
        return cls(mu, gamma, dispersion, Gamma(shape, shape))

    @classmethod
    def skew_t(cls, mu: Numbers, gamma: Numbers, dispersion: Numbers, dof: Numbers) -> Self:
        """The skew-t law: p = -dof / 2, a = 0 and b = dof.

        Args:
            mu: The location: any shape for `GH`, and (..., d) for `MultivariateGH`.
            gamma: The skewness parameter, shaped like `mu`; or None for a symmetric law.
            dispersion: Positive: the squared scale of the normal part, or a matrix of shape (...,
                d, d).
            dof: The degrees of freedom, above zero.

        Returns:
            A law of this class, whose batch shape is that of the arguments.
        """
        half = positive(dof, "dof") / 2
        return cls(mu, gamma, dispersion, InverseGamma._unchecked(half, half))

    @classmethod
    def student_t(cls, mu: Numbers, dispersion: Numbers, dof: Numbers) -> Self:
        """Student's t law.

        Args:
            mu: The location: any shape for `GH`, and (..., d) for `MultivariateGH`.
            dispersion: Positive: the squared scale of the normal part, or a matrix of shape (...,
                d, d).
            dof: The degrees of freedom, above zero.

        Returns:
            A law of this class, whose batch shape is that of the arguments.
        """
        return cls.skew_t(mu, None, dispersion, dof)

    @classmethod
    def hyperbolic(
        cls, mu: Numbers, gamma: Numbers, dispersion: Numbers, a: Numbers, b: Numbers
    ) -> Self:
        """The hyperbolic law: p = (d + 1) / 2.

        Args:
            mu: The location: any shape for `GH`, and (..., d) for `MultivariateGH`.
            gamma: The skewness parameter, shaped like `mu`; or None for a symmetric law.
            dispersion: Positive: the squared scale of the normal part, or a matrix of shape (...,
                d, d).
            a: The rate of Y in the mixing density, above zero.
            b: The rate of 1 / Y, not negative.

        Returns:
            A law of this class, whose batch shape is that of the arguments.
        """
        d = cls(mu, gamma, dispersion, PointMass()).dimension
        return cls(mu, gamma, dispersion, FixedOrderGIG((d + 1) / 2, a, b))

    @classmethod
    def normal(cls, mu: Numbers, dispersion: Numbers) -> Self:
        """The normal law, which is the limit of a constant Y.

        Args:
            mu: The location: any shape for `GH`, and (..., d) for `MultivariateGH`.
            dispersion: The variance, or the covariance matrix of shape (..., d, d).

        Returns:
            A law of this class, whose batch shape is that of the arguments.
        """
        return cls(mu, None, dispersion, PointMass())

    @classmethod
    def from_delta_omega(
        cls,
        mu: Numbers,
        gamma: Numbers,
        dispersion: Numbers,
        p: Numbers,
        delta: Numbers,
        omega: Numbers,
    ) -> Self:
        """The law with a = omega / delta and b = omega delta.

        Args:
            mu: The location: any shape for `GH`, and (..., d) for `MultivariateGH`.
            gamma: The skewness parameter, shaped like `mu`; or None for a symmetric law.
            dispersion: Positive: the squared scale of the normal part, or a matrix of shape (...,
                d, d).
            p: The order of the GIG law.
            delta: The scale of Y, above zero.
            omega: The concentration of Y, above zero.

        Returns:
            A law of this class, whose batch shape is that of the arguments.
        """
        return cls(mu, gamma, dispersion, GIG.from_delta_omega(p, delta, omega))

    @property
    def gamma(self) -> Array:
        """The skewness parameter. It is zero, and not a leaf, if the law is `symmetric`."""
        return jnp.zeros_like(self.mu) if self._gamma is None else self._gamma

    @property
    def symmetric(self) -> bool:
        """Whether the law's structure holds gamma at zero, as `gamma=None` asks."""
        return self._gamma is None

    @property
    def _is_student(self) -> bool:
        return self.symmetric and isinstance(self.mixing, InverseGamma)

    def _mapped_gamma(self, function: Callable[[Array], Array]) -> Array | None:
        """What to store for a linear function of gamma, which leaves a symmetric law so."""
        return None if self._gamma is None else function(self._gamma)

    def _parameters(self) -> dict[str, Any]:
        normal = {"mu": self.mu, "gamma": self._gamma, "dispersion": self.dispersion}
        return normal | {"mixing": self.mixing}

    @property
    def event_shape(self) -> Shape:
        return np.shape(self.mu)[np.ndim(self.mu) - self._event_rank :]

    @property
    def dimension(self) -> int:
        """The number of coordinates; 1 for a scalar law."""
        return math.prod(self.event_shape)

    def _leaf_ranks(self) -> list[int]:
        rank = self._event_rank
        vectors = [rank] if self.symmetric else [rank, rank]
        structured = isinstance(self.dispersion, Dispersion)
        dispersion = self.dispersion._leaf_ranks() if structured else [2 * rank]
        return [*vectors, *dispersion, *self.mixing._leaf_ranks()]

    def __check_init__(self) -> None:
        if not isinstance(self.mixing, Mixing):
            raise ValueError(f"mixing must be a law such as GIG(p, a, b), got {self.mixing!r}")
        rank, matrix = self._event_rank, self.dispersion.shape
        gamma = self.mu if self._gamma is None else self._gamma
        broadcast_shape(
            mu=self.mu.shape[: self.mu.ndim - rank],
            gamma=gamma.shape[: gamma.ndim - rank],
            dispersion=matrix[: len(matrix) - 2 * rank],
            mixing=self.mixing.batch_shape,
        )

    def _gig_mixing(self) -> GIGFamily:
        """The mixing law, once it is known not to be a point mass."""
        return cast(GIGFamily, self.mixing)

    def _in_order_of(self, names: Names, argument: str) -> Self:
        return self

    @staticmethod
    def _class_of_rank(event_rank: int) -> "type[NormalMixture]":
        """`GH` for 0 and `MultivariateGH` for 1, for the modules that those two import."""
        kinds = NormalMixture.__subclasses__()
        return next(kind for kind in kinds if kind._event_rank == event_rank)

    @compiled
    def posterior(self, x: Numbers) -> Any:
        """The law of Y given X = x.

        Args:
            x: Events along the last axis, or any array for a scalar law; broadcast with the batch.

        Returns:
            A `GIG` with one law for each event, or the point mass of a normal law.
        """
        self._check_events(x, "x")
        if isinstance(self.mixing, PointMass):
            shape = x.shape[: x.ndim - self._event_rank]
            return self.mixing.broadcast_to(jnp.broadcast_shapes(shape, self.batch_shape))
        p, a, b = self.mixing._gig()
        g, q = (squared_norm(self._whiten(vector), -1) for vector in (self.gamma, x - self.mu))
        return GIG._unchecked(p - self.dimension / 2, a + g, b + q)

    def _per_event(self, values: Array, rank: int = 1) -> Array:
        """Give one value for each law the axes to broadcast against events, or matrices."""
        return values[(..., *[None] * (rank * self._event_rank))]

    def _check_events(self, x: Array, name: str) -> None:
        rank = x.ndim - self._event_rank
        if rank < 0 or x.shape[rank:] != self.event_shape:
            raise ValueError(f"{name} must have shape (..., {self.dimension}), got {x.shape}")
        broadcast_shape(**{name: x.shape[:rank]}, law=self.batch_shape)

    @compiled
    def log_prob(self, x: Numbers) -> Array:
        self._check_events(x, "x")
        if self.batch_shape:
            return self._log_prob(x)
        one_kernel = self._is_student and not self.event_shape
        return over_events(NormalMixture._log_prob, self, x, self._event_rank, one_kernel)

    def _log_prob(self, x: Array) -> Array:
        if self._event_rank:
            deviation, infinite = deviations(x, self.mu)
        else:
            deviation, infinite = jnp.where(jnp.isinf(x), 0, x - self.mu), jnp.isinf(x)
        white, d = self._whiten(deviation), self.dimension
        if self._is_student:
            value = log_student_density(self.mixing._gig(), white, d)
        elif isinstance(self.mixing, PointMass):
            y = self.mixing._peak()
            misfit = squared_norm(white, -1, less=(y, self._whiten(self.gamma))) / y
            value = -(misfit + d * jnp.log(2 * math.pi * y)) / 2
        else:
            width = self._gig_mixing()._log_width()
            value = log_density(self.mixing._gig(), width, white, self._whiten(self.gamma), d)
        value -= self._log_det() / 2
        return jnp.where(infinite & ~jnp.isnan(value), -jnp.inf, value)

    @compiled
    def log_mgf(self, t: Numbers) -> Array:
        """The cumulant generating function.

        Args:
            t: Vectors along the last axis, or any array for a scalar law; broadcast with the batch.

        Returns:
            log E[exp(t' X)], or inf.
        """
        self._check_events(t, "t")
        mu, gamma, dispersion = self._along(t)
        return mu + self.mixing.log_mgf(gamma + dispersion / 2)

    def mgf(self, t: Numbers) -> Array:
        """The moment generating function.

        Args:
            t: Vectors along the last axis, or any array for a scalar law; broadcast with the batch.

        Returns:
            E[exp(t' X)], or inf.
        """
        return jnp.exp(self.log_mgf(t))

    @compiled
    def characteristic_function(self, t: Numbers) -> Array:
        """The Fourier transform of the density.

        Args:
            t: Vectors along the last axis, or any array for a scalar law; broadcast with the batch.

        Returns:
            The complex E[exp(i t' X)].
        """
        self._check_events(t, "t")
        mu, gamma, dispersion = self._along(t)
        return jnp.exp(1j * mu) * self.mixing._transform(1j * gamma - dispersion / 2)

    def _draw(self, key: Array, shape: Shape) -> Array:
        x = self._draw_with_mixing(key, shape)[0]
        if not isinstance(self.mixing, GIGFamily) or self.mixing._edge < 0:
            return x
        # A draw that rounds to mu would have infinite density if there is a pole.
        p, _, b = self.mixing._gig()
        mu = frozen(self.mu)
        on_pole = self._per_event((b == 0) & (p <= self.dimension / 2)) & (x == mu)
        return x + jnp.where(on_pole, epsilon(x) * mu, 0)

    def _draw_with_mixing(self, key: Array, shape: Shape) -> tuple[Array, Array]:
        mixing_key, normal_key = jax.random.split(key)
        y = self._within_reach(self.mixing._draw(mixing_key, shape))
        root = self._per_event(jnp.sqrt(y))
        white = self._colour(normal_key, shape)
        x = self.mu + root * (white if self.symmetric else self.gamma * root + white)
        return jnp.clip(x, -largest(x), largest(x)), y

    @abc.abstractmethod
    def _within_reach(self, y: Array) -> Array:
        """Draws of Y, limited to where the type can hold the density of the X that they give."""

    def _tail_power(self) -> Array:
        """Each coordinate has the tail of this power of Y."""
        return jnp.where(self.gamma == 0, 0.5, 1.0)

    def _has_moment(self, power: Array, rank: int = 1) -> Array:
        """Whether E[Y^power] is finite, for a power in the shape of events or matrices."""
        return jax.tree.map(lambda x: self._per_event(x, rank), self.mixing)._has_moment(power)

    def _cumulants(self, degree: int, unit: bool = False) -> list[Array]:
        """The cumulant function of X is that of Y at gamma t + Sigma t^2 / 2.

        `unit` scales each coordinate to order one, so that its fourth power fits the type.
        """
        k = [self._per_event(x) for x in self.mixing._cumulants(degree)]
        g, s = self.gamma, self._diagonal()
        if unit:
            g, s = g / jnp.sqrt(s + g * g), s / (s + g * g)
        cumulants = [self.mu + g * k[0]]
        if degree > 1:
            cumulants += [s * k[0] + g * g * k[1]]
        if degree > 2:
            cumulants += [
                g * (3 * s * k[1] + g * g * k[2]),
                3 * s * s * k[1] + g * g * (6 * s * k[2] + g * g * k[3]),
            ]
        # Adding this spreads the batch shape, and the NaN of an invalid dispersion.
        blank = 0 * (self.mu + self._per_event(self._log_det()))
        return [cumulant + blank for cumulant in cumulants]

    @compiled
    def mean(self) -> Array:
        """E[X]: infinite if one tail has no mean, and NaN if neither has."""
        diverging = jnp.where(self.gamma == 0, jnp.nan, jnp.copysign(jnp.inf, self.gamma))
        return jnp.where(self._has_moment(self._tail_power()), self._cumulants(1)[0], diverging)

    @compiled
    def variance(self) -> Array:
        """The variance of each coordinate, or inf."""
        return jnp.where(self._has_moment(2 * self._tail_power()), self._cumulants(2)[1], jnp.inf)

    @compiled
    def std(self) -> Array:
        """The standard deviation of each coordinate, or inf."""
        return jnp.sqrt(self.variance())

    @compiled
    def skewness(self) -> Array:
        """The skewness of each coordinate, or NaN."""
        _, second, third, _ = self._rescaled(1 / self.mixing._peak())._cumulants(4, unit=True)
        return jnp.where(self._has_moment(3 * self._tail_power()), third / second**1.5, jnp.nan)

    @compiled
    def excess_kurtosis(self) -> Array:
        """For each coordinate: inf if the fourth moment diverges, and NaN if the variance does."""
        _, second, _, fourth = self._rescaled(1 / self.mixing._peak())._cumulants(4, unit=True)
        diverging = jnp.where(self._has_moment(2 * self._tail_power()), jnp.inf, jnp.nan)
        return jnp.where(self._has_moment(4 * self._tail_power()), fourth / second**2, diverging)

    def standardized(self) -> Self:
        """The law with each coordinate shifted and scaled to have mean 0 and variance 1."""
        mean, deviation = self.mean(), self.std()
        require(deviation < jnp.inf, "a law without a finite variance cannot be standardized")
        inverse = jnp.where(deviation < jnp.inf, 1 / deviation, jnp.nan)
        mu, gamma = (self.mu - mean) * inverse, self._mapped_gamma(lambda gamma: gamma * inverse)
        law = self._unchecked(mu, gamma, self._stretched_dispersion(inverse), self.mixing)
        return law._with_names(self._column_names)

    def sum_of(self, n: Numbers) -> Self:
        """The law of a sum of independent copies, such as ten days' log return from one day's.

        Args:
            n: How many: any real number above zero, or an array that broadcasts with the batch.

        Returns:
            The exact law, for the NIG, variance gamma and normal families. Others are an error.

        Example:
            >>> print(f"{tm.GH.nig(0.0, 0.0, 1.0, 1.0).sum_of(10).excess_kurtosis():.1f}")
            0.3
        """
        n = positive(n, "n")
        broadcast_shape(n=n.shape, law=self.batch_shape)
        mu = self.mu * self._per_event(n)
        gamma = self._mapped_gamma(lambda x: x * self._per_event(n))
        law = self._unchecked(mu, gamma, self._scaled_dispersion(n), self.mixing._average_of(n))
        return law._with_names(self._column_names)

    def rescale_mixing(self, factor: Numbers) -> Self:
        """The same law of X, written with factor * Y as the mixing variable.

        Args:
            factor: Above zero. It broadcasts with the batch.

        Returns:
            The law with gamma and the dispersion divided by the factor.
        """
        return self._rescaled(positive(factor, "factor"))

    def _rescaled(self, factor: Array) -> Self:
        gamma = self._mapped_gamma(lambda gamma: gamma / self._per_event(factor))
        dispersion = self._scaled_dispersion(1 / factor)
        return self._unchecked(self.mu, gamma, dispersion, self.mixing._scaled(factor))

    def in_gauge(self, gauge: Gauge) -> Self:
        """The same law of X, with the scale of Y fixed by a convention.

        Args:
            gauge: "mean" for E[Y] = 1, "delta" for a = b, "b" for b = 1, or "det" for |Sigma| = 1.
                "peak" puts the mode of log Y at zero, which every law allows; it means b = dof for
                t laws, and E[Y] = 1 for gamma mixing.

        Returns:
            The law with other parameters. It is an error if the gauge does not exist for it.
        """
        factor = self._gauge_factor(check_gauge(gauge))
        require(factor > 0, f"gauge {gauge!r} does not exist for the mixing law {self.mixing}")
        return self._rescaled(factor)

    def _gauge_factor(self, gauge: Gauge) -> Array:
        """NaN where the gauge does not exist."""
        _, a, b = self.mixing._gig()
        factor = {
            "peak": lambda: 1 / self.mixing._peak(),
            "mean": lambda: 1 / self.mixing.mean(),
            "delta": lambda: jnp.sqrt(a) / jnp.sqrt(b),
            "b": lambda: 1 / b,
            "det": lambda: jnp.exp(self._log_det() / self.dimension),
        }[gauge]()
        return jnp.where(positive.holds(factor), factor, jnp.nan)


def check_gauge(gauge: Gauge) -> Gauge:
    if gauge not in get_args(Gauge):
        raise ValueError(f"gauge must be one of {get_args(Gauge)}, got {gauge!r}")
    return gauge
