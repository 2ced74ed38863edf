"""Standardized GH laws as distributions of the `arch` package.

Its optimiser takes finite differences, so every call here runs in float64, whatever JAX's setting.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from arch.univariate.distribution import Distribution
from jax import Array
from scipy import integrate

from tailmix.distributions.gh.univariate import GH
from tailmix.distributions.mixing.gig import GIG
from tailmix.inputs.numbers import Numbers


class _Parameter(NamedTuple):
    name: str
    low: float
    start: float
    high: float


_SKEW = _Parameter("gamma", -10.0, 0.0, 10.0)
_OMEGA = _Parameter("omega", 0.01, 1.5, 500.0)
# Each family's parameters, and its law before it is standardized. The lower ends keep the variance
# finite, and the density free of a cusp.
_FAMILIES: dict[str, tuple[list[_Parameter], Callable[..., GH]]] = {
    "t": ([_Parameter("nu", 2.05, 8.0, 500.0)], lambda nu: GH.student_t(0.0, 1.0, nu)),
    "skew_t": (
        [_Parameter("nu", 4.05, 8.0, 500.0), _SKEW],
        lambda nu, gamma: GH.skew_t(0.0, gamma, 1.0, nu),
    ),
    "nig": (
        [_OMEGA._replace(name="shape"), _SKEW],
        lambda shape, gamma: GH.nig(0.0, gamma, 1.0, shape),
    ),
    "vg": (
        [_Parameter("shape", 1.0, 2.5, 500.0), _SKEW],
        lambda shape, gamma: GH.variance_gamma(0.0, gamma, 1.0, shape),
    ),
    "hyperbolic": ([_OMEGA, _SKEW], lambda omega, gamma: _general(1.0, omega, gamma)),
    "gh": ([_Parameter("p", -50.0, -0.5, 50.0), _OMEGA, _SKEW], lambda *values: _general(*values)),
}


def _general(p: Numbers, omega: Numbers, gamma: Numbers) -> GH:
    mixing = GIG(p, omega, omega)
    return GH(0.0, gamma, 1.0, mixing._scaled(1 / mixing._peak()))


@jax.jit(static_argnums=0)
def _standardized(family: str, parameters: Array) -> GH:
    return _FAMILIES[family][1](*parameters).standardized()


class Innovations(Distribution):
    """The methods are those that `arch` documents for its distributions."""

    def __init__(self, family: str, *, seed: Any = None) -> None:
        if family not in _FAMILIES:
            raise ValueError(f"family must be one of {list(_FAMILIES)}, got {family!r}")
        super().__init__(seed=seed)
        self._family, self._specification = family, _FAMILIES[family][0]
        self._name, self.num_params = f"Standardized {family}", len(self._specification)

    def law(self, parameters: Numbers) -> GH:
        """The tailmix law for the last `num_params` of a fitted model's parameters."""
        values = np.asarray(parameters, float)
        if values.shape != (self.num_params,):
            raise ValueError(f"parameters must be {self.parameter_names()}, got {parameters}")
        return _standardized(self._family, jnp.asarray(values))

    def _call(self, parameters: Numbers, method: str, *arguments: Any) -> Any:
        with jax.enable_x64(True):
            return np.array(getattr(self.law(parameters), method)(*arguments))[()]

    def parameter_names(self) -> list[str]:
        return [parameter.name for parameter in self._specification]

    def starting_values(self, std_resid: Any) -> Any:
        return np.array([parameter.start for parameter in self._specification])

    def bounds(self, resids: Any) -> list[tuple[float, float]]:
        return [(parameter.low, parameter.high) for parameter in self._specification]

    def constraints(self) -> tuple[Any, Any]:
        (low, high), identity = np.array(self.bounds(None)).T, np.eye(self.num_params)
        return np.concatenate([identity, -identity]), np.concatenate([low, -high])

    def loglikelihood(
        self, parameters: Any, resids: Any, sigma2: Any, individual: bool = False
    ) -> Any:
        terms = self._call(parameters, "log_prob", resids / np.sqrt(sigma2)) - np.log(sigma2) / 2
        return terms if individual else terms.sum()

    def cdf(self, resids: Any, parameters: Any = None) -> Any:
        return self._call(parameters, "cdf", resids)

    def ppf(self, pits: Any, parameters: Any = None) -> Any:
        return self._call(parameters, "icdf", pits)

    def simulate(self, parameters: Any) -> Callable[[Any], Any]:
        self._parameters = np.atleast_1d(np.asarray(parameters, float))
        return self._simulator

    def _simulator(self, size: Any) -> Any:
        key = jax.random.key(int.from_bytes(self._generator.bytes(4)) >> 1)
        return self._call(self._parameters, "sample", key, size)

    def moment(self, n: int, parameters: Any = None) -> float:
        return self.partial_moment(n, np.inf, parameters)

    def partial_moment(self, n: int, z: float = 0.0, parameters: Any = None) -> float:
        with jax.enable_x64(True):
            law = self.law(parameters)
            if n < 0 or not law._has_absolute_moment(n):
                return np.nan
            middle = min(z, float(law.mu))
            return sum(
                integrate.quad(lambda x: x**n * math.exp(law.log_prob(x)), *ends)[0]
                for ends in ((-np.inf, middle), (middle, z))
            )
