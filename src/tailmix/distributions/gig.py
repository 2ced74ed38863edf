"""The generalized inverse Gaussian law and its special cases.

What a special case fixes is not a leaf, so no optimiser can change it.
"""

import math
from typing import Any, ClassVar, Self, cast

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.checks import broadcast_shape, finite, non_negative, positive, require
from tailmix.distributions.gig_family import GIGFamily, most_likely
from tailmix.numerics import gig_draws
from tailmix.numerics.elementary import frozen, scaled_exp, tangent_only
from tailmix.numerics.gamma_tail import gamma_log_odds
from tailmix.numerics.gig_integral import peak
from tailmix.numerics.inputs import Numbers, Shape, is_traced
from tailmix.numerics.kernels import stored
from tailmix.numerics.stirling import gamma_width_about


def _checked(p: Numbers, a: Numbers, b: Numbers) -> tuple[Array, Array, Array]:
    p, a, b = finite(p, "p"), non_negative(a, "a"), non_negative(b, "b")
    broadcast_shape(p=p.shape, a=a.shape, b=b.shape)
    if not is_traced(p, a):
        require((np.asarray(a) > 0) | (np.asarray(p) < 0), "a must be positive unless p < 0")
    if not is_traced(p, b):
        require((np.asarray(b) > 0) | (np.asarray(p) > 0), "b must be positive unless p > 0")
    return p, a, b


def _positive_pair(**values: Numbers) -> list[Array]:
    arrays = {name: positive(value, name) for name, value in values.items()}
    broadcast_shape(**{name: array.shape for name, array in arrays.items()})
    return list(arrays.values())


class GIG(GIGFamily):
    """Density proportional to y^(p-1) exp(-(a y + b / y) / 2).

    b = 0 (with p > 0) is exactly a gamma law, and a = 0 (with p < 0) an inverse gamma law.
    """

    p: Array
    a: Array
    b: Array

    def __init__(self, p: Numbers, a: Numbers, b: Numbers) -> None:
        self.p, self.a, self.b = _checked(p, a, b)

    @classmethod
    def from_delta_omega(cls, p: Numbers, delta: Numbers, omega: Numbers) -> Self:
        """delta times a GIG(p, omega, omega) variable."""
        delta, omega = _positive_pair(delta=delta, omega=omega)
        return cls(p, omega / delta, jnp.where(delta > 0, omega * delta, -1))

    @property
    def dof(self) -> Array:
        """The degrees of freedom -2 p of a t or skew-t law, where a = 0. Elsewhere it is inf."""
        return jnp.where(self.a == 0, -2 * self.p, jnp.inf)

    def _gig(self) -> tuple[Array, Array, Array]:
        return self.p, self.a, self.b

    @classmethod
    def _from_gig(cls, p: Array, a: Array, b: Array) -> Self:
        return cls._unchecked(p, a, b)


class _SpecialCase(GIGFamily):
    """A law that is stored by other parameters, and still answers p, a and b."""

    @property
    def p(self) -> Array:
        return self._gig()[0]

    @property
    def a(self) -> Array:
        return self._gig()[1]

    @property
    def b(self) -> Array:
        return self._gig()[2]


class _OnEdge(_SpecialCase):
    """Y or 1 / Y has a gamma law, which needs no quadrature."""

    def _log_width(self) -> Array:
        drift = -self._edge * tangent_only(jnp.log(self._peak()))
        return gamma_width_about(self._edge * self.p, drift)

    def _log_odds(self, u: Array) -> Array:
        p, a, b = self._gig()
        at_unit_rate = self._edge * u + tangent_only(jnp.log(a + b))
        return self._edge * gamma_log_odds(self._edge * p, at_unit_rate)

    def _log_draws(self, key: Array, shape: Shape) -> Array:
        return self._edge * gig_draws.gamma_draws(self.p * self._edge, key, shape)


class Gamma(_OnEdge):
    """GIG(shape, 2 rate, 0): the mixing law of the variance gamma family."""

    shape: Array
    rate: Array
    _edge: ClassVar[int] = 1

    def __init__(self, shape: Numbers, rate: Numbers) -> None:
        self.shape, self.rate = _positive_pair(shape=shape, rate=rate)

    def _gig(self) -> tuple[Array, Array, Array]:
        return self.shape, 2 * self.rate, jnp.zeros_like(self.rate)

    @classmethod
    def _from_gig(cls, p: Array, a: Array, b: Array) -> Self:
        return cls._unchecked(p, a / 2)


class InverseGamma(_OnEdge):
    """GIG(-shape, 0, 2 scale): the mixing law of the Student t and skew-t families."""

    shape: Array
    scale: Array
    _edge: ClassVar[int] = -1

    def __init__(self, shape: Numbers, scale: Numbers) -> None:
        self.shape, self.scale = _positive_pair(shape=shape, scale=scale)

    @property
    def dof(self) -> Array:
        """The degrees of freedom of a Student t or skew-t law with this mixing law."""
        return 2 * self.shape

    def _gig(self) -> tuple[Array, Array, Array]:
        return -self.shape, jnp.zeros_like(self.scale), 2 * self.scale

    @classmethod
    def _from_gig(cls, p: Array, a: Array, b: Array) -> Self:
        return cls._unchecked(-p, b / 2)


class InverseGaussian(_SpecialCase):
    """GIG(-1/2, shape / mean^2, shape): the mixing law of the NIG family.

    The mean is stored as `mu`, because `mean` is a method of every law.
    """

    mu: Array
    shape: Array
    _order: ClassVar[float | None] = -0.5

    def __init__(self, mean: Numbers, shape: Numbers) -> None:
        self.mu, self.shape = _positive_pair(mean=mean, shape=shape)

    def _replaced(self, **changes: Any) -> Self:
        mean = changes.pop("mu", self.mu)
        return type(self)(**{"mean": mean, "shape": self.shape} | changes)

    def _gig(self) -> tuple[Array, Array, Array]:
        a = self.shape / self.mu / jnp.abs(self.mu)  # a negative mean stays invalid
        return jnp.full_like(self.shape, -0.5, shape=()), a, self.shape

    @classmethod
    def _from_gig(cls, p: Array, a: Array, b: Array) -> Self:
        return cls._unchecked(jnp.sqrt(b) / jnp.sqrt(a), b)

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
        return scaled_exp(self.mu, gig_draws.inverse_gaussian_draws(omega, key, shape))


class FixedOrderGIG(GIGFamily):
    """A GIG law whose p is not trained: the mixing law of the hyperbolic family.

    One concrete p is part of the law's structure. An array of them, or a traced one, has to be a
    leaf. Its gradient is zero, so only weight decay can move it.
    """

    _leaf_p: Array | None
    a: Array
    b: Array
    _static_p: float | None = eqx.field(static=True)
    _order: ClassVar[float | None] = np.nan

    def __init__(self, p: Numbers, a: Numbers, b: Numbers) -> None:
        leaf, self.a, self.b = _checked(p, a, b)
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
        """The law of order p that is most likely to give the averages eta = (log y, 1 / y, y)."""
        order, a, b = most_likely(eta, finite(p, "p"), 0)
        static = _one_concrete_value(p)
        return cls._from_gig(order if static is None else static, a, b)

    @classmethod
    def from_natural(cls, theta: Numbers) -> Self:
        law = super().from_natural(theta)
        return cls(law.p, law.a, law.b)

    def _gig(self) -> tuple[Array, Array, Array]:
        return frozen(self.p), self.a, self.b

    @classmethod
    def _from_gig(cls, p: Any, a: Array, b: Array) -> Self:
        static = p if isinstance(p, float) else None
        return cls._unchecked(p if static is None else None, a, b, static)

    def _scaled(self, factor: Array) -> Self:
        return self._unchecked(self._leaf_p, self.a / factor, self.b * factor, self._static_p)

    def _parameters(self) -> dict[str, Any]:
        p = self._leaf_p if self._static_p is None else self._static_p
        return {"p": p, "a": self.a, "b": self.b}


def _one_concrete_value(p: Numbers) -> float | None:
    return None if is_traced(p) or np.ndim(p) else float(p)
