"""Laws as NumPyro distributions."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from numpyro import distributions
from numpyro.distributions import Delta, Distribution, biject_to, constraints
from numpyro.distributions.transforms import ParameterFreeTransform
from numpyro.distributions.util import validate_sample

from tailmix.distributions.base.law import Law
from tailmix.distributions.copula.law import Copula
from tailmix.distributions.copula.margins import CopulaLaw
from tailmix.distributions.divergences.exact import comparable, kl_divergence
from tailmix.distributions.finite_mixture.law import Mixture
from tailmix.distributions.gh.joint import JointGH
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.distributions.gh.univariate import GH
from tailmix.distributions.mixing.base import Mixing, PointMass
from tailmix.distributions.mixing.special_cases import Gamma, InverseGamma
from tailmix.distributions.normal_gamma.law import NormalGamma
from tailmix.inputs.numbers import Numbers
from tailmix.interop.numpyro_limits import Censored, Truncated
from tailmix.numerics.elementary import frozen


class _EndsPositive(constraints.ParameterFreeConstraint):
    """Vectors whose last element is positive: (x, y), or (mean, precision)."""

    event_dim = 1  # pyright: ignore[reportAssignmentType]

    def __call__(self, x: Any) -> Array:
        return jnp.isfinite(x).all(-1) & (x[..., -1] > 0)

    def feasible_like(self, prototype: Any) -> Array:
        return jnp.ones_like(prototype)


class _ExpOfLast(ParameterFreeTransform):
    @property
    def domain(self) -> Any:
        return constraints.real_vector

    @property
    def codomain(self) -> Any:
        return _EndsPositive()

    def __call__(self, x: Any) -> Array:
        return jnp.asarray(x).at[..., -1].set(jnp.exp(x[..., -1]))

    def _inverse(self, y: Any) -> Array:
        return jnp.asarray(y).at[..., -1].set(jnp.log(y[..., -1]))

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        return x[..., -1]


biject_to.register(_EndsPositive, lambda _: _ExpOfLast())


def _support(law: Any) -> Any:
    if isinstance(law, Copula):
        return constraints.independent(constraints.unit_interval, 1)
    if isinstance(law, CopulaLaw):  # in which a positive margin has no density below zero
        positive = all(isinstance(margin, Mixing) for margin in law.margins)
        return constraints.independent(constraints.positive if positive else constraints.real, 1)
    if isinstance(law, NormalMixture | Mixture):
        return constraints.real_vector if law.event_shape else constraints.real
    return constraints.positive if isinstance(law, Mixing) else _EndsPositive()


class Site(Distribution):
    """A law of this library, with reparameterised draws. A joint law's event is (x..., y)."""

    pytree_data_fields = ("law",)

    def __init__(self, law: Any, *, validate_args: bool | None = None) -> None:
        self.law = law
        event_shape = (law.law.dimension + 1,) if isinstance(law, JointGH) else law.event_shape
        super().__init__(law.batch_shape, event_shape, validate_args=validate_args)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """Read from the leaves, because `vmap` and NumPyro's `scan` add axes to them."""
        return self.law.batch_shape

    def truncated(self, low: Numbers = -math.inf, high: Numbers = math.inf) -> Distribution:
        """The law given low < X <= high."""
        return Truncated(self.law, low, high)

    def censored(self, low: Numbers = -math.inf, high: Numbers = math.inf) -> Distribution:
        """The law of clip(X, low, high), which puts the mass of each tail on its limit."""
        return Censored(self.law, low, high)

    @property
    def support(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        return _support(self.law)

    @property
    def has_rsample(self) -> bool:
        return not (isinstance(self.law, Mixture) and self.event_shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        draws = (self.law if self.has_rsample else frozen(self.law)).sample(key, sample_shape)
        if isinstance(self.law, JointGH):
            x, y = draws
            return jnp.concatenate([x.reshape(*y.shape, -1), y[..., None]], axis=-1)
        return draws

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return self._log_prob(self.law._read(value, "value"))

    @validate_sample
    def _log_prob(self, value: Any) -> Array:
        if isinstance(self.law, JointGH):
            x = value[..., :-1] if self.law.event_shape else value[..., 0]
            return self.law.log_prob(x, value[..., -1])
        return self.law.log_prob(value)

    def _method(self, name: str) -> Any:
        if not callable(getattr(type(self.law), name, None)):
            raise NotImplementedError(f"{type(self.law).__name__} has no {name}")
        return getattr(self.law, name)

    @property
    def mean(self) -> Array:
        return self._method("mean")()

    @property
    def variance(self) -> Array:
        if isinstance(self.law, NormalGamma):  # whose `variance` is a parameter
            return jnp.diagonal(self.law.covariance(), axis1=-2, axis2=-1)
        return self._method("variance")()

    @property
    def mode(self) -> Array:
        return self._method("mode")()

    def entropy(self) -> Array:
        return self._method("entropy")()

    def cdf(self, value: Any) -> Array:
        return self._method("cdf")(value)

    def log_cdf(self, value: Any) -> Array:
        return self._method("log_cdf")(value)

    def icdf(self, q: Any) -> Array:
        return self._method("icdf")(q)


# NumPyro's own laws that have a counterpart here, so that either can be a guide for the other.
_COUNTERPARTS: dict[Any, Callable[[Any], Law]] = {
    Site: lambda site: site.law,
    distributions.Normal: lambda d: GH.normal(d.loc, d.scale**2),
    distributions.StudentT: lambda d: GH.student_t(d.loc, d.scale**2, d.df),
    distributions.Cauchy: lambda d: GH.student_t(d.loc, d.scale**2, 1.0),
    distributions.Laplace: lambda d: GH.variance_gamma(d.loc, None, 2 * d.scale**2, 1.0),
    distributions.Gamma: lambda d: Gamma(d.concentration, d.rate),
    distributions.Exponential: lambda d: Gamma(1.0, d.rate),
    distributions.InverseGamma: lambda d: InverseGamma(d.concentration, d.rate),
}


def _kl_divergence(one: Distribution, two: Distribution) -> Array:
    laws = [
        next(convert(d) for kind, convert in _COUNTERPARTS.items() if isinstance(d, kind))
        for d in (one, two)
    ]
    if not comparable(*laws):  # NumPyro's ELBOs then fall back on draws
        raise NotImplementedError("these laws have no exact KL divergence")
    return kl_divergence(*laws)


for _kind in _COUNTERPARTS:
    distributions.kl_divergence.add((Site, _kind), _kl_divergence)  # pyright: ignore
    distributions.kl_divergence.add((_kind, Site), _kl_divergence)  # pyright: ignore


def site(law: Law) -> Distribution:
    if not isinstance(law, Law):
        raise ValueError(f"law must be a distribution of this library, got {law!r}")
    return Delta(law.value) if isinstance(law, PointMass) else Site(law)
