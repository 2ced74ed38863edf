"""A law as a point in a space without constraints, and which coordinates a family may move."""

import math
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.gh.density import Triple
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.distributions.mixing.base import PointMass
from tailmix.fitting.models.gh.whitening import Whitening, whitening_of
from tailmix.numerics.backend.kernels import scalars_together
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.elementary import asinh, frozen, sinh
from tailmix.numerics.gig.integral import INTERIOR, peak

_ALL_BUT_NORMAL = 20  # as asinh of p and omega


class Fixed(NamedTuple):
    """What a fit holds fixed. These are arrays, so all families share one compiled program."""

    order: Array  # the fixed value of p, or inf
    edge: Array
    normal: Array
    symmetric: Array
    holds_mu: Array
    mu: Array  # counts only if it is held

    @property
    def shape_moves(self) -> Array:
        """Whether p and omega are free."""
        return ~self.normal & jnp.stack([jnp.isinf(self.order), self.edge == INTERIOR])

    def gig(self, shape: Array) -> Triple:
        """(p, a, b). A p that has crossed to the wrong side of its edge gives NaN."""
        p, omega = sinh(shape[0]), sinh(shape[1])
        p = jnp.where(jnp.isinf(self.order), p, self.order)
        p = jnp.where(p * self.edge < 0, jnp.nan, p)
        large = jnp.sqrt(p * p + omega * omega) + jnp.where(p < 0, -p, p)
        small = omega * omega / large
        return scalars_together((p, *choose(p < 0, (small, large), (large, small))))

    def light_shape(self, concentration: float) -> Array:
        """A shape of this family with a high concentration, and so with nearly normal tails."""
        direction = jnp.stack([self.edge, self.edge == INTERIOR]).astype(self.mu.dtype)
        return math.asinh(concentration) * direction

    def keep(self, old: "Parameters", new: "Parameters") -> "Parameters":
        """`new`, with what is fixed taken from `old`."""
        return new._replace(
            mu=jnp.where(self.holds_mu, old.mu, new.mu),
            gamma=jnp.where(self.symmetric, old.gamma, new.gamma),
            shape=jnp.where(self.shape_moves, new.shape, old.shape),
        )

    def project(self, change: "Parameters") -> "Parameters":
        """Zero the part of a change, or a gradient, that would move something fixed."""
        return self.keep(jax.tree.map(jnp.zeros_like, change), change)

    def as_normal(self, normal: Array) -> "Fixed":
        return self._replace(normal=self.normal | normal, symmetric=self.symmetric | normal)

    def held_on_boundary(self, point: "Parameters") -> "Fixed":
        """A maximum with a = 0 or b = 0 stays there when the data change a little."""
        edge = jnp.where(point.shape[1] == 0, jnp.sign(point.shape[0]), INTERIOR)
        return self._replace(edge=frozen(edge).astype(jnp.int32))


class Parameters(NamedTuple):
    """A GH law in the gauge where log Y peaks at zero.

    `shape` is asinh of (p, omega), with omega^2 = a b. Either sign of omega gives the same law, so
    the boundaries a = 0 and b = 0 are the ordinary line omega = 0.
    """

    mu: Array
    gamma: Array
    whitening: Whitening
    shape: Array
    log_gauge: Array | None = None  # of this gauge's unit of Y in that of any shrinkage target
    slopes: Any = None  # of mu in standardised covariates, of shape (k, d); None without them

    @staticmethod
    def from_gig(mu: Array, gamma: Array, whitening: Whitening, gig: Triple) -> "Parameters":
        p, a, b = gig
        c, omega = peak(p, a, b), jnp.sqrt(a) * jnp.sqrt(b)
        c, log_c, *shape = scalars_together((c, jnp.log(c), asinh(p), asinh(omega)))
        return Parameters(mu, gamma * c, whitening.scaled(log_c), jnp.stack(shape))

    @staticmethod
    def from_law(law: NormalMixture) -> "Parameters":
        mu, gamma = jnp.atleast_1d(law.mu, law.gamma)
        frame = whitening_of(law.dispersion)
        if isinstance(law.mixing, PointMass):
            y = law.mixing.value
            shape = jnp.full(2, _ALL_BUT_NORMAL, mu.dtype)
            return Parameters(mu + gamma * y, 0 * gamma, frame.scaled(jnp.log(y)), shape)
        return Parameters.from_gig(mu, gamma, frame, law.mixing._gig())

    def moved(self, change: "Parameters", fixed: Fixed) -> "Parameters":
        """A chart about this point, in which the information is of order one in every direction."""
        change, frame = fixed.project(change), self.whitening
        # On an edge p keeps its sign, so it moves in proportion.
        in_proportion = asinh(sinh(self.shape) * jnp.exp(change.shape))
        return Parameters(
            mu=self.mu + frame.unwhiten(change.mu),
            gamma=self.gamma + frame.unwhiten(change.gamma),
            whitening=frame.moved(cast(Any, change.whitening)),
            shape=jnp.where(fixed.edge == INTERIOR, self.shape + change.shape, in_proportion),
            log_gauge=jax.tree.map(jnp.add, self.log_gauge, change.log_gauge),
        )

    def step_limits(self) -> "Parameters":
        """Coordinates that are logarithms move by at most one at a time."""
        free = jax.tree.map(lambda leaf: jnp.full_like(leaf, jnp.inf), self)
        whitening = free.whitening._replace(log_scale=jnp.ones_like(free.whitening.log_scale))
        return free._replace(whitening=whitening, shape=jnp.ones_like(free.shape))

    def concentration(self) -> Array:
        """sqrt(p^2 + omega^2), about 1 / Var log Y. It is infinite for the normal law."""
        return jnp.sqrt(jnp.square(sinh(self.shape[0])) + jnp.square(sinh(self.shape[1])))

    def white_gamma(self) -> Array:
        return self.whitening.whiten(self.gamma[None])[:, 0]

    def skew_variance_ratio(self) -> Array:
        """The variance from gamma Y over that from the normal part, averaged over directions."""
        return jnp.square(self.white_gamma()).sum() / len(self.mu) / (1 + self.concentration())
