"""The special cases of the GIG law.

What a special case fixes is not a leaf, so no optimiser can change it.
"""

import abc
import itertools
import math
from typing import Any, ClassVar, Self, cast

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.record import parameter
from tailmix.distributions.mixing.estimation import checked_targets, most_likely
from tailmix.distributions.mixing.gig import GIGFamily, check_edges
from tailmix.inputs.checks import finite, non_negative, positive
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.kernels import stored
from tailmix.numerics.backend.shapes import Shape
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.bessel.stirling import gamma_width_about
from tailmix.numerics.elementary import frozen, largest, scaled_exp, tangent_only
from tailmix.numerics.gig import draws
from tailmix.numerics.gig.argmax import Targets
from tailmix.numerics.gig.integral import GAMMA_EDGE, INVERSE_GAMMA_EDGE, converges, peak
from tailmix.numerics.tails.gamma_tail import gamma_log_odds


class _SpecialCase(GIGFamily):
    """A law that is stored by other parameters, and still answers p, a and b."""

    @property
    def p(self) -> Array:
        """The order, as a GIG law."""
        return self._gig()[0]

    @property
    def a(self) -> Array:
        """The rate of y, as a GIG law."""
        return self._gig()[1]

    @property
    def b(self) -> Array:
        """The rate of 1 / y, as a GIG law."""
        return self._gig()[2]

    @abc.abstractmethod
    def _cumulant_ratios(self) -> list[Array]:
        """The mean, and each of the next three cumulants over the one before it."""

    def _cumulants(self, degree: int) -> list[Array]:
        products = itertools.accumulate(self._cumulant_ratios()[:degree], jnp.multiply)
        return [jnp.minimum(cumulant, largest(cumulant)) for cumulant in products]


class _OnEdge(_SpecialCase):
    """Y or 1 / Y has a gamma law, which needs no quadrature."""

    def _peak(self) -> Array:
        p, a, b = self._gig()
        c = 2 * p / a if self._edge == GAMMA_EDGE else b / (-2 * p)
        return jnp.where(converges(p, a, b), c, jnp.nan)

    def _log_width(self) -> Array:
        p, a, b = self._gig()
        return gamma_width_about(self._edge * p, rate=a + b)

    def _log_odds(self, u: Array) -> Array:
        p, a, b = self._gig()
        at_unit_rate = self._edge * u + tangent_only(jnp.log(a + b))
        return self._edge * gamma_log_odds(self._edge * p, at_unit_rate)

    def _log_draws(self, key: Array, shape: Shape) -> Array:
        return self._edge * draws.gamma_draws(self.p * self._edge, key, shape)


class Gamma(_OnEdge):
    """GIG(shape, 2 rate, 0): the mixing law of the variance gamma family.

    Args:
        shape: Above zero.
        rate: Above zero. The mean is shape / rate.
    """

    shape: Array = parameter(positive)
    rate: Array = parameter(positive)
    _edge: ClassVar[int] = GAMMA_EDGE

    def __init__(self, shape: Numbers, rate: Numbers) -> None:
        self._store(shape=shape, rate=rate)

    def _gig(self) -> tuple[Array, Array, Array]:
        return self.shape, 2 * self.rate, jnp.zeros_like(self.rate)

    def _cumulant_ratios(self) -> list[Array]:
        return [self._peak(), *(n / self.rate for n in (1, 2, 3))]

    @classmethod
    def _from_gig(cls, p: Array, a: Array, b: Array) -> Self:
        return cls._unchecked(p, a / 2)


class InverseGamma(_OnEdge):
    """GIG(-shape, 0, 2 scale): the mixing law of the Student t and skew-t families.

    Args:
        shape: Above zero.
        scale: Above zero. It is the rate of 1 / Y.
    """

    shape: Array = parameter(positive)
    scale: Array = parameter(positive)
    _edge: ClassVar[int] = INVERSE_GAMMA_EDGE

    def __init__(self, shape: Numbers, scale: Numbers) -> None:
        self._store(shape=shape, scale=scale)

    @property
    def dof(self) -> Array:
        """The degrees of freedom of a Student t or skew-t law with this mixing law."""
        return 2 * self.shape

    def _gig(self) -> tuple[Array, Array, Array]:
        return -self.shape, jnp.zeros_like(self.scale), 2 * self.scale

    def _cumulant_ratios(self) -> list[Array]:
        one, two, three, four = (jnp.where(self.shape > n, self.shape - n, 1) for n in (1, 2, 3, 4))
        mean = self._peak() * (self.shape / one)
        return [mean, mean / two, 4 * mean / three, mean / four * (7.5 - 1.5 / two)]

    @classmethod
    def _from_gig(cls, p: Array, a: Array, b: Array) -> Self:
        return cls._unchecked(-p, b / 2)


class InverseGaussian(_SpecialCase):
    """GIG(-1/2, shape / mean^2, shape): the mixing law of the NIG family.

    The mean is stored as `mu`, because `mean` is a method of every law.

    Args:
        mean: Above zero.
        shape: Above zero. The variance is mean^3 / shape.
    """

    mu: Array = parameter(positive, argument="mean")
    shape: Array = parameter(positive)
    _order: ClassVar[float | None] = -0.5

    def __init__(self, mean: Numbers, shape: Numbers) -> None:
        self._store(mu=mean, shape=shape)

    def _replaced(self, **changes: Any) -> Self:
        mean = changes.pop("mu", self.mu)
        return type(self)(**{"mean": mean, "shape": self.shape} | changes)

    def _gig(self) -> tuple[Array, Array, Array]:
        a = self.shape / self.mu / jnp.abs(self.mu)  # a negative mean stays invalid
        return jnp.full_like(self.shape, -0.5, shape=()), a, self.shape

    @classmethod
    def _from_gig(cls, p: Array, a: Array, b: Array) -> Self:
        return cls._unchecked(jnp.sqrt(b) / jnp.sqrt(a), b)

    def _cumulant_ratios(self) -> list[Array]:
        mean = jnp.where(converges(*self._gig()), self.mu, jnp.nan)
        return [mean, *(n * mean * (mean / self.shape) for n in (1, 3, 5))]

    def _average_of(self, n: Array) -> Self:
        return self._unchecked(self.mu, n * self.shape)

    def _log_width(self) -> Array:
        """The integral is sqrt(2 pi / b) exp(-sqrt(a b))."""
        p, a, b = self._gig()
        c = peak(p, a, b)
        right, left = a * c, b / c
        # At the peak right - left is 2 p, which would otherwise be lost to rounding.
        gap = (tangent_only(right - left) - 1) / (jnp.sqrt(right) + jnp.sqrt(left))
        return stored((jnp.log(2 * math.pi / left) + gap * gap) / 2)

    def _draw(self, key: Array, shape: Shape) -> Array:
        omega = jnp.where(self.mu > 0, self.shape / self.mu, jnp.nan)
        return scaled_exp(self.mu, draws.inverse_gaussian_draws(omega, key, shape))


class FixedOrderGIG(GIGFamily):
    """A GIG law whose p is not trained: the mixing law of the hyperbolic family.

    One concrete p is part of the law's structure. An array of them, or a traced one, has to be a
    leaf. Its gradient is zero, so only weight decay can move it.

    Args:
        p: The order.
        a: The rate of y, not negative.
        b: The rate of 1 / y, not negative.
    """

    _leaf_p: Array | None
    a: Array = parameter(non_negative)
    b: Array = parameter(non_negative)
    _static_p: float | None = eqx.field(static=True)
    _order: ClassVar[float | None] = np.nan

    def __init__(self, p: Numbers, a: Numbers, b: Numbers) -> None:
        self._store(a=a, b=b)
        check_edges(leaf := finite(p, "p"), self.a, self.b)
        self._static_p = _one_concrete_value(p)
        self._leaf_p = leaf if self._static_p is None else None

    @property
    def p(self) -> Array:
        """The order."""
        if self._static_p is None:
            return cast(Array, self._leaf_p)
        return jnp.full_like(self.a, self._static_p, shape=(1,) * np.ndim(self.a))

    @classmethod
    def from_expectation(cls, eta: Numbers, p: Numbers = None) -> Self:
        """The law of a given order that is most likely to give some averages.

        Args:
            eta: Shape (..., 3): the means of (log y, 1 / y, y).
            p: The order.

        Returns:
            The law with that p, and the best a and b.
        """
        return cls._most_likely(checked_targets(eta), p)

    @classmethod
    def _most_likely(cls, targets: Targets, p: Numbers = None) -> Self:
        order, a, b = most_likely(targets, finite(p, "p"), 0)
        static = _one_concrete_value(p)
        return cls._from_gig(order if static is None else static, a, b)

    @classmethod
    def from_natural(cls, theta: Numbers) -> Self:
        law = super().from_natural(theta)
        return cls(law.p, law.a, law.b)

    def _gig(self) -> tuple[Array, Array, Array]:
        return frozen(self.p), self.a, self.b

    @classmethod
    def _from_gig(cls, p: Array | float, a: Array, b: Array) -> Self:
        static = p if isinstance(p, float) else None
        return cls._unchecked(p if static is None else None, a, b, static)

    def _scaled(self, factor: Array) -> Self:
        return self._unchecked(self._leaf_p, self.a / factor, self.b * factor, self._static_p)

    def _parameters(self) -> dict[str, Any]:
        p = self._leaf_p if self._static_p is None else self._static_p
        return {"p": p, "a": self.a, "b": self.b}


def _one_concrete_value(p: Numbers) -> float | None:
    return None if is_traced(p) or np.ndim(p) else float(p)
