"""The seven families, as constraints on one GH law.

What a family fixes in its mixing law is declared by that law's type alone. `Family` adds what is
fixed in the normal part, and `Fixed` is the same as arrays, for a compiled program.
"""

import math
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from tailmix.distributions.gh.dispersion import Cholesky, LowRank
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.distributions.gh.normal_mixture import Gauge, NormalMixture
from tailmix.distributions.gh.univariate import GH
from tailmix.distributions.mixing.base import Mixing, PointMass
from tailmix.distributions.mixing.gig import GIG, GIGFamily
from tailmix.distributions.mixing.special_cases import (
    FixedOrderGIG,
    Gamma,
    InverseGamma,
    InverseGaussian,
)
from tailmix.fitting.data.rows import Gaps, Rows
from tailmix.fitting.models.gh.parameters import Fixed, Parameters
from tailmix.fitting.models.gh.summary import summary_of
from tailmix.inputs.frames import Labels
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.elementary import common_float
from tailmix.numerics.gig.argmax import ArgMax, edge_argmax, gig_argmax, inverse_gaussian_argmax
from tailmix.numerics.gig.integral import GAMMA_EDGE, INTERIOR, INVERSE_GAMMA_EDGE

MIXING_TYPES: dict[str, type[Mixing]] = {
    "gh": GIG,
    "nig": InverseGaussian,
    "vg": Gamma,
    "skew_t": InverseGamma,
    "t": InverseGamma,
    "hyperbolic": FixedOrderGIG,
    "normal": PointMass,
}
_ALWAYS_SYMMETRIC = "t", "normal"


class Family(NamedTuple):
    """Which model is fitted: all of it but the values that the caller has fixed."""

    name: str
    d: int
    scalar: bool  # whether events are scalars rather than vectors
    symmetric: bool
    fixed_mu: bool = False
    fixed_order: bool = False
    factors: int | None = None  # None for a full dispersion, and 0 for a diagonal one
    shrunk: bool = False  # whether the objective has a prior
    cholesky: bool = False  # whether a full dispersion is given by its factor
    static_order: float | None = None  # the p that a FixedOrderGIG holds in its structure
    covariates: int = 0  # how many mu is linear in

    @staticmethod
    def named(name: str, d: int, *, scalar: bool, symmetric: bool) -> "Family":
        if not isinstance(name, str) or name not in MIXING_TYPES:
            raise ValueError(f"family must be one of {list(MIXING_TYPES)}, got {name!r}")
        return Family(
            name=str(name),
            d=d,
            scalar=scalar,
            symmetric=bool(symmetric) or name in _ALWAYS_SYMMETRIC,
            fixed_order=MIXING_TYPES[name]._order is not None,
            static_order=(d + 1) / 2 if name == "hyperbolic" else None,
        )

    @staticmethod
    def of(law: NormalMixture) -> "Family":
        """The family that a law's structure stands for."""
        if not isinstance(law, NormalMixture) or law.batch_shape:
            raise ValueError(f"needs one GH law, got {law!r}. Use vmap for a batch.")
        name = next(name for name, kind in MIXING_TYPES.items() if type(law.mixing) is kind)
        family = Family.named(name, law.dimension, scalar=not law.event_shape, symmetric=False)
        low_rank = isinstance(law.dispersion, LowRank)
        return family._replace(
            symmetric=law.symmetric,
            factors=law.dispersion.loadings.shape[-1] if low_rank else None,
            cholesky=isinstance(law.dispersion, Cholesky),
            static_order=getattr(law.mixing, "_static_p", None),
        )

    @property
    def mixing_type(self) -> type[Mixing]:
        return MIXING_TYPES[self.name]

    @property
    def edge(self) -> int:
        return self.mixing_type._edge

    @property
    def is_normal(self) -> bool:
        return self.mixing_type is PointMass

    @property
    def gauge(self) -> Gauge:
        """That of the family's constructor."""
        return "mean" if self.mixing_type is InverseGaussian else "peak"

    @property
    def unsupported_gauges(self) -> tuple[Gauge, ...]:
        if self.is_normal or self.edge == GAMMA_EDGE:
            return "delta", "b"
        return ("delta",) if self.edge == INVERSE_GAMMA_EDGE else ()

    @property
    def formulas(self) -> tuple[type[GIGFamily], ArgMax]:
        """The mixing type with the shortest normaliser that serves this family, and its M-step."""
        if self.mixing_type is InverseGaussian or self.is_normal:  # which has no mixing to fit
            return InverseGaussian, inverse_gaussian_argmax
        if self.edge == INTERIOR:
            return GIG, gig_argmax
        return Gamma if self.edge == GAMMA_EDGE else InverseGamma, edge_argmax

    @property
    def has_one_sided_limit(self) -> bool:
        """Whether `one_sided.py` can fit the limit of a vanishing dispersion."""
        on_a_line = self.d == 1 and self.factors is None
        return on_a_line and not (self.symmetric or self.fixed_mu or self.shrunk or self.covariates)

    @property
    def parameter_count(self) -> int:
        """Free parameters, less the scale of Y and the rotations of any factors."""
        d, k = self.d, self.factors
        dispersion = d * (d + 1) // 2 if k is None else d + d * k - k * (k - 1) // 2
        shape = 0 if self.is_normal else (not self.fixed_order) + (self.edge == INTERIOR)
        location = d * ((not self.fixed_mu) + self.covariates)
        return location + d * (not self.symmetric) + dispersion + shape

    @property
    def rank(self) -> int:
        """The dispersion is singular unless the rows span this many dimensions."""
        return self.d if self.factors is None else self.factors + 1

    @property
    def fewest_rows(self) -> int:
        if self.shrunk:
            return 2
        means = 1 + (not self.symmetric) + self.covariates
        return max(self.rank + means, math.ceil(self.parameter_count / self.d))

    @property
    def starting_shape(self) -> tuple[float, float]:
        """(p, omega): moderately heavy tails, and no pole."""
        if self.edge == GAMMA_EDGE:
            return self.d / 2 + 1.5, 0.0
        return (-2.5, 0.0) if self.edge == INVERSE_GAMMA_EDGE else (-0.5, 1.0)

    def check_gaps(self, gaps: Gaps) -> None:
        if gaps == Gaps.CELLS and self.factors is not None:
            raise ValueError("x has rows with missing cells (NaN), which need a full dispersion")

    def readable(self, rows: Rows) -> Rows:
        """The rows, checked. In traced ones, a NaN that this family cannot take spoils its lane."""
        if not is_traced(rows.x):
            self.check_gaps(rows.gaps)
        return rows if self.factors is None else rows.with_at_most(Gaps.WHOLE_ROWS)

    def fixed(self, dtype: DTypeLike, *, order: Numbers = None, mu: Numbers = None) -> Fixed:
        """`order` and `mu` are the caller's values, which count only if the family fixes them."""
        if not self.fixed_order:
            order = np.inf
        elif order is None:
            order = self.static_order or self.mixing_type._order
        zero = np.zeros(self.d, dtype)
        values = {
            "order": np.asarray(order, dtype) if isinstance(order, float) else order.astype(dtype),
            "edge": np.int32(self.edge),
            "normal": np.bool_(self.is_normal),
            "symmetric": np.bool_(self.symmetric),
            "holds_mu": np.bool_(self.fixed_mu),
            "mu": zero if mu is None else zero + mu.astype(dtype),
        }
        return Fixed(**values)

    def locate(self, law: NormalMixture) -> tuple[Parameters, Fixed]:
        """A law of this family as a point, with the values of what is fixed taken from it."""
        point = Parameters.from_law(common_float(law))
        return point, self.fixed(point.mu.dtype, order=law.mixing._gig()[0], mu=point.mu)

    def law_at(self, point: Parameters, fixed: Fixed) -> NormalMixture:
        """The law, in the gauge of the family's constructor."""
        p, a, b = fixed.gig(point.shape)
        if self.is_normal:
            mixing = PointMass._unchecked(jnp.ones_like(p))
        elif self.mixing_type is InverseGaussian:
            mean, omega = jnp.sqrt(b / a), jnp.sqrt(a * b)
            mixing = InverseGaussian._unchecked(jnp.ones_like(p), omega)
            whitening = point.whitening.scaled(jnp.log(mean))
            point = point._replace(gamma=point.gamma * mean, whitening=whitening)
        else:
            order = p if self.static_order is None else self.static_order
            mixing = cast(Any, self.mixing_type)._from_gig(order, a, b)
        frame, gamma = cast(Any, point.whitening), None if self.symmetric else point.gamma
        dispersion = Cholesky._unchecked(frame.factor()) if self.cholesky else frame.dispersion()
        if self.scalar:
            return GH._unchecked(*jax.tree.map(jnp.squeeze, (point.mu, gamma, dispersion)), mixing)
        return MultivariateGH._unchecked(point.mu, gamma, dispersion, mixing)

    def describe(self, law: NormalMixture, columns: Labels | None) -> str:
        return summary_of(law, columns)


def stays_symmetric(law: NormalMixture) -> bool:
    return law.symmetric or not is_traced(law.gamma) and not np.any(np.asarray(law.gamma))


def freed(law: NormalMixture, symmetric: bool | None) -> tuple[Family, bool]:
    """The family in which a law is to move, and whether gamma is to stay at zero.

    By default a gamma of zero stays. One that is freed becomes a leaf, and a leaf stays one.
    """
    family = Family.of(law)
    symmetric = stays_symmetric(law) if symmetric is None else symmetric
    symmetric = bool(symmetric) or family.is_normal
    return family._replace(symmetric=law.symmetric and symmetric), symmetric
