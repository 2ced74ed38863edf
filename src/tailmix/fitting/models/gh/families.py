"""The seven families, as constraints on one GH law."""

from typing import Any, NamedTuple

import numpy as np

from tailmix.distributions.gh.dispersion import LowRank
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.distributions.mixing.base import PointMass
from tailmix.distributions.mixing.gig import GIG
from tailmix.distributions.mixing.special_cases import (
    FixedOrderGIG,
    Gamma,
    InverseGamma,
    InverseGaussian,
)
from tailmix.fitting.models.gh.parameters import Freedom, Parameters, Structure
from tailmix.inputs.checks import finite, positive
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.elementary import common_float

MIXING_TYPES: dict[str, Any] = {
    "gh": GIG,
    "nig": InverseGaussian,
    "vg": Gamma,
    "skew_t": InverseGamma,
    "t": InverseGamma,
    "hyperbolic": FixedOrderGIG,
    "normal": PointMass,
}


class Family(NamedTuple):
    """Which model is fitted: all of it but the values of fixed parameters."""

    name: str
    d: int
    scalar: bool  # whether events are scalars rather than vectors
    symmetric: bool
    fixed_mu: bool = False
    fixed_order: bool = False
    factors: int | None = None  # None for a full dispersion

    @staticmethod
    def of(law: NormalMixture, symmetric: bool | None) -> "Family":
        """The family that a law's types stand for. By default a law with gamma = 0 keeps it."""
        if not isinstance(law, NormalMixture) or law.batch_shape:
            raise ValueError(f"needs one GH law, got {law!r}. Use vmap for a batch.")
        name = next(name for name, kind in MIXING_TYPES.items() if type(law.mixing) is kind)
        if symmetric is None:
            symmetric = (
                law.symmetric or not is_traced(law.gamma) and not np.any(np.asarray(law.gamma))
            )
        model, _ = family_and_order(name, law.dimension, not law.event_shape, symmetric, None, None)
        return model._replace(factors=factors_of(law))

    @property
    def mixing_type(self) -> Any:
        return MIXING_TYPES[self.name]

    @property
    def edge(self) -> int:
        return getattr(self.mixing_type, "_edge", 0)

    @property
    def parameter_count(self) -> int:
        """Free parameters, less the scale of Y and the rotations of any factors."""
        d, k = self.d, self.factors
        dispersion = d * (d + 1) // 2 if k is None else d + d * k - k * (k - 1) // 2
        shape = 0 if self.name == "normal" else (not self.fixed_order) + (self.edge == 0)
        return d * (not self.fixed_mu) + d * (not self.symmetric) + dispersion + shape

    def freedom(self, order: Any, dtype: Any) -> Freedom:
        """`order` is the value of p, which counts only if the family fixes it."""
        order = order.astype(dtype) if self.fixed_order else np.array(np.inf, dtype)
        flags = self.name == "normal", self.symmetric, self.fixed_mu
        return Freedom._make([order, *map(np.asarray, (np.int32(self.edge), *flags))])

    def locate(self, law: NormalMixture) -> tuple[Parameters, Freedom]:
        """A law of this family as a point, with what is fixed taken from it."""
        point = Parameters.from_law(common_float(law))
        return point, self.freedom(law.mixing._gig()[0], point.mu.dtype)

    def law_at(self, point: Parameters, freedom: Freedom) -> NormalMixture:
        order = (self.d + 1) / 2 if self.name == "hyperbolic" else None
        return point.law(freedom, Structure(self.mixing_type, self.scalar, self.symmetric, order))

    def structure_from(self, law: NormalMixture) -> Structure:
        """That of a law to start from, with a gamma that this family frees made a leaf."""
        return Structure.of(law)._replace(symmetric=law.symmetric and self.symmetric)

    def starting_shape(self) -> tuple[float, float]:
        """(p, omega): moderately heavy tails, and no pole."""
        return {1: (self.d / 2 + 1.5, 0.0), -1: (-2.5, 0.0), 0: (-0.5, 1.0)}[self.edge]


def family_and_order(
    name: str, d: int, scalar: bool, symmetric: bool, p: Numbers, dof: Numbers
) -> tuple[Family, Any]:
    if name not in MIXING_TYPES:
        raise ValueError(f"family must be one of {list(MIXING_TYPES)}, got {name!r}")
    for option, value, names in (("p", p, ("gh", "vg")), ("dof", dof, ("t", "skew_t"))):
        if value is not None and name not in names:
            raise ValueError(f"{option} can be fixed only in the families {names}, not {name!r}")
        if value is not None and np.ndim(value) != 0:
            raise ValueError(f"{option} must be a scalar, got shape {np.shape(value)}")
    order = {"nig": -0.5, "hyperbolic": (d + 1) / 2}.get(name)
    if p is not None:
        order = (positive if name == "vg" else finite)(p, "p")
    if dof is not None:
        order = -positive(dof, "dof") / 2
    family = Family(name, d, scalar, symmetric or name in ("t", "normal"), False, order is not None)
    return family, np.asarray(order) if isinstance(order, float) else order


def factors_of(law: NormalMixture) -> int | None:
    return law.dispersion.loadings.shape[-1] if isinstance(law.dispersion, LowRank) else None
