"""The generalized inverse Gaussian law, and all that its special cases share with it."""

import abc
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.exponential_family import ExponentialFamily
from tailmix.distributions.base.law import compiled
from tailmix.distributions.base.record import parameter
from tailmix.distributions.base.sample import sample_weights, without_unweighted
from tailmix.distributions.mixing.base import Mixing
from tailmix.distributions.mixing.estimation import (
    STATISTICS,
    checked_targets,
    most_likely,
    targets_of_sample,
)
from tailmix.inputs.checks import (
    broadcast_shape,
    coordinate_vector,
    finite,
    non_negative,
    positive,
    require,
)
from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics.backend.shapes import Shape
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.elementary import (
    common_float,
    epsilon,
    frozen,
    log_ratio,
    log_tail,
    scaled_exp,
)
from tailmix.numerics.gig import draws
from tailmix.numerics.gig.argmax import Targets
from tailmix.numerics.gig.integral import (
    GAMMA_EDGE,
    INTERIOR,
    INVERSE,
    INVERSE_GAMMA_EDGE,
    LINEAR,
    LOG,
    converges,
    log_height,
    log_width,
    peak,
    smooth_peak,
    variance,
    width_jet,
)
from tailmix.numerics.roots import as_root
from tailmix.numerics.tails.gig_tail import LogGIG


class GIGFamily(Mixing, ExponentialFamily):
    """Coordinates are vectors along the last axis, in the order (log y, 1 / y, y)."""

    @classmethod
    @abc.abstractmethod
    def _from_gig(cls, p: Array, a: Array, b: Array) -> Self:
        """The member with these parameters, which must lie in the family."""

    @property
    def delta(self) -> Array:
        """The scale sqrt(b / a)."""
        _, a, b = self._gig()
        return jnp.sqrt(b) / jnp.sqrt(a)

    @property
    def omega(self) -> Array:
        """The concentration sqrt(a b)."""
        _, a, b = self._gig()
        return jnp.sqrt(a) * jnp.sqrt(b)

    @compiled
    def log_prob(self, x: Numbers) -> Array:
        p, a, b = self._gig()
        inside = (x > 0) & (x < jnp.inf)
        c = frozen(self._peak())
        value = log_height(p - 1, a, b, jnp.where(inside, x, c), c)
        value -= self._log_width() + jnp.log(c)
        # Only a gamma law with shape <= 1 has any density at zero.
        at_zero = jnp.where(p < 1, jnp.inf, jnp.where(p > 1, -jnp.inf, -jnp.log(c)))
        outside = jnp.where((x == 0) & (b == 0), at_zero, -jnp.inf)
        return jnp.where(inside | jnp.isnan(x + c), jnp.where(jnp.isnan(x), x, value), outside)

    @compiled
    def moment(self, order: Numbers) -> Array:
        """A raw moment.

        Args:
            order: Any real numbers, broadcast with the batch.

        Returns:
            E[Y^order], or inf.
        """
        p, a, b = self._gig()
        exists = self._has_moment(order)
        order = jnp.where(exists, order, 0)
        tilted = peak(p + order, a, b)
        height = order * jnp.log(tilted) + log_height(p, a, b, tilted, peak(p, a, b))
        value = jnp.exp(height + (log_width(p + order, a, b) - self._log_width()))
        return jnp.where(exists, value, jnp.inf)

    @compiled
    def mode(self) -> Array:
        """The highest point of the density."""
        p, a, b = self._gig()
        at_zero = (b == 0) & (p <= 1)
        return jnp.where(at_zero, 0 * self._peak(), smooth_peak(jnp.where(at_zero, 1, p - 1), a, b))

    @compiled
    def log_mgf(self, t: Numbers) -> Array:
        p, a, b = self._gig()
        c, exists = peak(p, a, b), converges(p, a - 2 * t, b)
        s = jnp.where(exists, t, 0)
        tilted = peak(p, a - 2 * s, b)
        widths = log_width(p, a - 2 * s, b) - self._log_width()
        value = s * tilted + log_height(p, a, b, tilted, c) + widths
        return jnp.where(exists, value, jnp.where(jnp.isnan(t + c), jnp.nan, jnp.inf))

    def _log_width(self) -> Array:
        return log_width(*self._gig())

    def _of_log(self) -> LogGIG:
        """The density of U = log(Y / c), for c the peak."""
        return LogGIG.of(*self._gig(), self._log_width())

    def _log_odds(self, u: Array) -> Array:
        """log(P(U <= u) / P(U > u))."""
        return self._of_log().log_odds(u)

    def _log_draws(self, key: Array, shape: Shape) -> Array:
        """Draws of U, one at a time and without derivatives."""
        return draws.by_rejection(self._of_log(), key, shape)

    def _log_quantile(self, log_q: Array, upper: Array) -> Array:
        return self._of_log().quantile(log_q, upper, self._log_odds)

    def _transform(self, w: Array) -> Array:
        return self._of_log().laplace_transform(-w * peak(*self._gig()))

    def _log_tail(self, x: Array, upper: Array) -> Array:
        return log_tail(self._log_odds(log_ratio(x, peak(*self._gig()))), upper)

    def _tail_quantile(self, log_q: Array, upper: Array) -> Array:
        return peak(*self._gig()) * jnp.exp(self._log_quantile(log_q, upper))

    @compiled
    def natural(self) -> Array:
        """(p - 1, -b / 2, -a / 2)."""
        p, a, b = self._gig()
        return jnp.stack(jnp.broadcast_arrays(p - 1, -b / 2, -a / 2), axis=-1)

    @compiled
    def expectation(self) -> Array:
        """(E[log Y], E[1 / Y], E[Y]), with inf for a mean that diverges."""
        jet, c = width_jet(*self._gig(), 1), peak(*self._gig())
        inverse = jnp.where(self._has_moment(-1), 1 / c + jet[INVERSE], jnp.inf)
        mean = jnp.where(self._has_moment(1), c + jet[LINEAR], jnp.inf)
        return jnp.stack([jnp.log(c) + jet[LOG], inverse, mean], axis=-1)

    @compiled
    def log_partition(self) -> Array:
        """The log of the integral of y^(p-1) exp(-(a y + b / y) / 2)."""
        p, a, b = self._gig()
        c = peak(p, a, b)
        return p * jnp.log(c) - (a * c + b / c) / 2 + self._log_width()

    @classmethod
    def from_natural(cls, theta: Numbers) -> Self:
        """The inverse of `natural`.

        Args:
            theta: Shape (..., 3): (p - 1, -b / 2, -a / 2).

        Returns:
            The law. It is an error if theta is outside this type's domain.
        """
        theta = coordinate_vector(theta, "theta", *STATISTICS)
        p, b, a = theta[..., 0] + 1, 0 - 2 * theta[..., 1], 0 - 2 * theta[..., 2]
        inside = converges(p, a, b) & jnp.isfinite(theta).all(-1)
        require(
            inside,
            "theta = (p - 1, -b / 2, -a / 2) is outside the domain: it needs a > 0 or p < 0 "
            "with a = 0, and b > 0 or p > 0 with b = 0",
        )
        has_order = cls._order is None or ~(abs(p - cls._order) > 0)
        vanishing_rate = {INVERSE_GAMMA_EDGE: a, INTERIOR: 0, GAMMA_EDGE: b}[cls._edge]
        member = has_order & (vanishing_rate == 0)
        require(member, f"theta is a GIG law, but not of type {cls.__name__}")
        return cls._from_gig(*(jnp.where(inside & member, x, jnp.nan) for x in (p, a, b)))

    @classmethod
    def from_expectation(cls, eta: Numbers) -> Self:
        """The member most likely to give some averages. This inverts `expectation`.

        Args:
            eta: Shape (..., 3): the means of (log y, 1 / y, y).

        Returns:
            The law. Where the maximum is on a boundary, a or b is exactly 0.
        """
        return cls._most_likely(checked_targets(eta))

    @classmethod
    def maximum_likelihood(cls, x: Numbers, weights: Numbers = None, **fixed: Numbers) -> Self:
        """The fit to a sample.

        Args:
            x: Positive values, with shape (n, ...). Further axes give a batch of fits.
            weights: Shape (n,). A row of no weight is left out, and so is one that is all NaN.
            fixed: `p`, for a `FixedOrderGIG`.

        Returns:
            The member of highest likelihood.
        """
        y = common_float(as_numbers(x, "x"))
        weights = sample_weights(y, weights)
        y = without_unweighted(y, weights)
        require(positive.holds(y), "x must be finite and inside the support")
        targets = targets_of_sample(y, weights)
        require(targets.upper_gap > 0, f"x is constant, or too nearly so for {y.dtype}")
        return cls._most_likely(targets, **fixed)

    @classmethod
    def _most_likely(cls, targets: Targets) -> Self:
        return cls._from_gig(
            *most_likely(targets, np.inf if cls._order is None else cls._order, cls._edge)
        )

    @classmethod
    def sufficient_statistics(cls, x: Numbers) -> Array:
        """The statistics t(y).

        Args:
            x: Positive values of any shape.

        Returns:
            (log y, 1 / y, y), along a new last axis.
        """
        y = common_float(as_numbers(x, "x"))
        return jnp.stack([jnp.log(y), 1 / y, y], axis=-1)

    def log_base_measure(self, x: Numbers) -> Array:
        return jnp.where(as_numbers(x, "x") > 0, 0.0, -jnp.inf)

    def _bulk(self) -> tuple[Array, Array]:
        c, log_y = self._peak(), self._of_log()
        curvature = log_y.right + log_y.left
        # With a small shape, most of the mean comes from far above the peak.
        wide = 1 / jnp.where(log_y.right > log_y.left, curvature, 1)
        return c, c * jnp.where(curvature > 1, curvature**-0.5, wide)

    def _typical(self) -> Array:
        return peak(*self._gig())

    def _standardised(self, reference: Any) -> ExponentialFamily:
        return GIG._unchecked(*self._gig())

    def _log_power_integral(self, power: Array | float, tilt: Array | float = 0.0) -> Array:
        """The log of the integral of f^power y^tilt."""
        p, a, b = self._gig()
        c = smooth_peak(p, a, b)
        curvature, shift = (a * c + b / c) / 2, 1 - power + tilt
        # Rounding costs the exact form eps * curvature, and Laplace's expansion is off by about
        # curvature^-2.
        asymmetry = (1 + jnp.abs(shift) / jnp.maximum(power, 1)) ** 1.5
        concentrated = curvature * jnp.minimum(power, 1) > asymmetry * epsilon(c) ** (-1 / 3)

        lean = p / curvature
        correction = shift * (shift - lean) / 2 + (1 - power * power) * (5 * lean * lean - 3) / 24
        normal = (1 - power) * jnp.log(2 * math.pi / curvature) - jnp.log(power)
        expanded = shift * jnp.log(c) + normal / 2 + correction / (power * curvature)

        law = GIG._unchecked(*choose(concentrated, (1, 1, 1), (p, a, b)))
        power, tilt = choose(concentrated, (1, 0), (power, tilt))
        powered = law.from_natural((power * law.natural()).at[0].add(tilt))
        y = frozen(powered._typical())
        exact = power * law.log_prob(y) + tilt * jnp.log(y) - powered.log_prob(y)
        return jnp.where(concentrated, expanded, exact)

    def _minimal(self) -> tuple[Array, Callable[[Array], ExponentialFamily]]:
        theta = self.natural()
        free = np.flatnonzero([self._order is None, self._edge <= 0, self._edge >= 0])
        return theta[free], lambda values: self.from_natural(theta.at[free].set(values))

    def _draw(self, key: Array, shape: Shape) -> Array:
        c = peak(*self._gig())
        if draws.table_pays(shape, c.shape):
            each = jax.tree.map(lambda leaf: leaf[..., None], self)
            return scaled_exp(c, draws.by_table(each._log_quantile, key, shape, c))
        # A draw moves with the law as its quantile does.
        return scaled_exp(c, as_root(self._log_odds, frozen(self)._log_draws(key, shape)))

    def _scaled(self, factor: Array) -> Self:
        p, a, b = self._gig()
        return self._from_gig(p, a / factor, b * factor)

    def _average_of(self, n: Array) -> Mixing:
        p, a, b = self._gig()
        closed = (b == 0) | (p == -0.5)
        # A type whose members are closed only by chance is refused also when it is traced.
        require(
            closed if isinstance(self, GIG) or not is_traced(closed) else self._is_closed,
            "a sum has an exact law only in the NIG, variance gamma and normal families. Fit one "
            "of those, or simulate the sum.",
        )
        gig = jnp.where(b == 0, n * p, p), jnp.where(closed, n * a, jnp.nan), n * b
        return self._from_gig(*gig) if self._is_closed else GIG._unchecked(*gig)

    @property
    def _is_closed(self) -> bool:
        """Whether the type is closed under sums."""
        return self._edge == GAMMA_EDGE or self._order == -0.5

    def _cumulants(self, degree: int) -> list[Array]:
        if degree == 2:
            return [*self._cumulants(1), variance(*self._gig())]
        jet = width_jet(*self._gig(), degree)
        return [peak(*self._gig()) + jet[LINEAR], *(jet[0, j, 0] for j in range(2, degree + 1))]

    def _peak(self) -> Array:
        return smooth_peak(*self._gig())


def check_edges(p: Array, a: Array, b: Array) -> None:
    broadcast_shape(p=p.shape, a=a.shape, b=b.shape)
    if not is_traced(p, a):
        require((np.asarray(a) > 0) | (np.asarray(p) < 0), "a must be positive unless p < 0")
    if not is_traced(p, b):
        require((np.asarray(b) > 0) | (np.asarray(p) > 0), "b must be positive unless p > 0")


class GIG(GIGFamily):
    """Density proportional to y^(p-1) exp(-(a y + b / y) / 2).

    b = 0 (with p > 0) is exactly a gamma law, and a = 0 (with p < 0) an inverse gamma law.

    Args:
        p: The order, any real number.
        a: The rate of y, not negative.
        b: The rate of 1 / y, not negative.
    """

    p: Array = parameter(finite)
    a: Array = parameter(non_negative)
    b: Array = parameter(non_negative)

    def __init__(self, p: Numbers, a: Numbers, b: Numbers) -> None:
        self._store(p=p, a=a, b=b)
        check_edges(self.p, self.a, self.b)

    def _moved(self, name: str, change: Array) -> Array:
        moved, on_edge = super()._moved(name, change), (self.a == 0) | (self.b == 0)
        # On an edge p must keep its sign.
        return jnp.where(on_edge, self.p * jnp.exp(change), moved) if name == "p" else moved

    @classmethod
    def from_delta_omega(cls, p: Numbers, delta: Numbers, omega: Numbers) -> Self:
        """delta times a GIG(p, omega, omega) variable.

        Args:
            p: The order of the GIG law.
            delta: The scale of Y, above zero.
            omega: The concentration of Y, above zero.

        Returns:
            The law with a = omega / delta and b = omega delta.
        """
        delta, omega = positive(delta, "delta"), positive(omega, "omega")
        broadcast_shape(delta=delta.shape, omega=omega.shape)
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
