"""A law as a point in a space without constraints, and which coordinates a family may move."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.gh.density import Triple
from tailmix.distributions.gh.dispersion import Cholesky
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.distributions.gh.univariate import GH
from tailmix.distributions.mixing.base import PointMass
from tailmix.fitting.models.gh.whitening import whitening_of
from tailmix.numerics.elementary import asinh, sinh
from tailmix.numerics.gig.integral import peak


class Freedom(NamedTuple):
    """What a fit holds fixed. These are arrays, so all families share one compiled program."""

    order: Array  # the fixed value of p, or inf
    edge: Array  # 1 for b = 0, -1 for a = 0, and otherwise 0
    normal: Array
    symmetric: Array
    fixed_mu: Array

    def gig(self, shape: Array) -> Triple:
        """(p, a, b). A p that has crossed to the wrong side of its edge gives NaN."""
        p, omega = sinh(shape)
        p = jnp.where(jnp.isinf(self.order), p, self.order)
        p = jnp.where(p * self.edge < 0, jnp.nan, p)
        large = jnp.sqrt(p * p + omega * omega) + jnp.where(p < 0, -p, p)
        small = omega * omega / large
        return p, jnp.where(p < 0, small, large), jnp.where(p < 0, large, small)

    def project(self, change: "Parameters") -> "Parameters":
        """Zero the part of a change, or a gradient, that would move something fixed."""
        shape_moves = ~self.normal & jnp.stack([jnp.isinf(self.order), self.edge == 0])
        return change._replace(
            mu=jnp.where(self.fixed_mu, 0, change.mu),
            gamma=jnp.where(self.symmetric, 0, change.gamma),
            shape=jnp.where(shape_moves, change.shape, 0),
        )


class Structure(NamedTuple):
    """What a law holds in its pytree structure, and not in its leaves."""

    mixing_type: Any
    scalar: bool
    symmetric: bool
    order: float | None = None  # the p of a FixedOrderGIG
    cholesky: bool = False

    @staticmethod
    def of(law: NormalMixture) -> "Structure":
        return Structure(
            mixing_type=type(law.mixing),
            scalar=not law.event_shape,
            symmetric=law.symmetric,
            order=getattr(law.mixing, "_static_p", None),
            cholesky=isinstance(law.dispersion, Cholesky),
        )


class Parameters(NamedTuple):
    """A GH law in the gauge where log Y peaks at zero.

    `shape` is asinh of (p, omega), with omega^2 = a b. Either sign of omega gives the same law, so
    the boundaries a = 0 and b = 0 are the ordinary line omega = 0.
    """

    mu: Array
    gamma: Array
    whitening: Any  # a Whitening
    shape: Array
    log_gauge: Any = None  # log of this gauge's unit of Y in that of a shrinkage target, if any

    @staticmethod
    def from_gig(mu: Array, gamma: Array, whitening: Any, gig: Triple) -> "Parameters":
        p, a, b = gig
        c = peak(p, a, b)
        shape = asinh(jnp.stack([p, jnp.sqrt(a) * jnp.sqrt(b)]))
        return Parameters(mu, gamma * c, whitening.scaled(jnp.log(c)), shape)

    @staticmethod
    def from_law(law: NormalMixture) -> "Parameters":
        mu, gamma = jnp.atleast_1d(law.mu, law.gamma)
        frame = whitening_of(law.dispersion)
        if isinstance(law.mixing, PointMass):
            y = law.mixing.value
            shape = jnp.full(2, 20, mu.dtype)
            return Parameters(mu + gamma * y, 0 * gamma, frame.scaled(jnp.log(y)), shape)
        return Parameters.from_gig(mu, gamma, frame, law.mixing._gig())

    def law(self, freedom: Freedom, structure: Structure) -> NormalMixture:
        if structure.mixing_type is PointMass:
            mixing = PointMass._unchecked(jnp.ones((), self.mu.dtype))
        else:
            p, a, b = freedom.gig(self.shape)
            order = p if structure.order is None else structure.order
            mixing = structure.mixing_type._from_gig(order, a, b)
        frame, gamma = self.whitening, None if structure.symmetric else self.gamma
        dispersion = (
            Cholesky._unchecked(frame.factor()) if structure.cholesky else frame.dispersion()
        )
        if structure.scalar:
            return GH._unchecked(*jax.tree.map(jnp.squeeze, (self.mu, gamma, dispersion)), mixing)
        return MultivariateGH._unchecked(self.mu, gamma, dispersion, mixing)

    def moved(self, change: "Parameters", freedom: Freedom) -> "Parameters":
        """A chart about this point, in which the information is of order one in every direction."""
        change, frame = freedom.project(change), self.whitening
        # On an edge p keeps its sign, so it moves in proportion.
        in_proportion = asinh(sinh(self.shape) * jnp.exp(change.shape))
        return Parameters(
            self.mu + frame.unwhiten(change.mu),
            self.gamma + frame.unwhiten(change.gamma),
            frame.moved(change.whitening),
            jnp.where(freedom.edge == 0, self.shape + change.shape, in_proportion),
            jax.tree.map(jnp.add, self.log_gauge, change.log_gauge),
        )

    def concentration(self) -> Array:
        """sqrt(p^2 + omega^2), about 1 / Var log Y. It is infinite for the normal law."""
        return jnp.sqrt(jnp.square(sinh(self.shape)).sum())
