"""The generalized hyperbolic law of a scalar."""

import math
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr, ndtri

from tailmix.distributions.base.law import compiled, over_batch
from tailmix.distributions.base.returns import Returns
from tailmix.distributions.gh.density import log_density
from tailmix.distributions.gh.joint import JointGH
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.distributions.mixing.base import Mixing, PointMass
from tailmix.inputs.checks import finite, positive, require
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.kernels import scalars_together
from tailmix.numerics.backend.shapes import Shape
from tailmix.numerics.elementary import (
    frozen,
    largest,
    log_complement,
    log_tail,
    smallest,
)
from tailmix.numerics.gig.draws import student_draws
from tailmix.numerics.gig.integral import INVERSE, log_height, log_width, peak, width_jet
from tailmix.numerics.line import entropy_of
from tailmix.numerics.roots import increasing_root, upper_normal_score, with_slope
from tailmix.numerics.tails.gig_tail import LogGIG
from tailmix.numerics.tails.mixture_tail import divide, log_upper_integral, mixture_log_odds, spread
from tailmix.numerics.tails.quantile import quantile_by_search
from tailmix.numerics.tails.student_tail import student_log_odds, student_quantile


class GH(NormalMixture, Returns):
    """X = mu + gamma Y + sqrt(dispersion Y) Z, with Y from `mixing` and Z standard normal.

    The parameters broadcast against each other to give the batch shape.

    Args:
        mu: The location.
        gamma: The skewness parameter. None makes the law symmetric for good, while a zero is a
            value that can be trained.
        dispersion: The squared scale of the normal part, above zero.
        mixing: The law of Y, such as a `GIG`.

    Example:
        >>> law = tm.GH(0.0, 0.5, 1.0, tm.Gamma(shape=2.0, rate=1.0))
        >>> print(f"{law.mean():.1f} {law.variance():.1f}")
        1.0 2.5
    """

    _event_rank: ClassVar[int] = 0

    def __init__(self, mu: Numbers, gamma: Numbers, dispersion: Numbers, mixing: Mixing) -> None:
        self.mu = finite(mu, "mu")
        self._gamma = None if gamma is None else finite(gamma, "gamma")
        self.dispersion, self.mixing = positive(dispersion, "dispersion"), mixing

    def joint(self) -> JointGH:
        """The law of (X, Y), which is an exponential family."""
        return JointGH(self)

    def covariance(self) -> Array:
        """The variance."""
        return self.variance()

    def affine(self, scale: Numbers, shift: Numbers = 0.0) -> Self:
        """A change of location and scale.

        Args:
            scale: Any number but zero, or an array that broadcasts with the batch.
            shift: A number, or such an array.

        Returns:
            The law of scale X + shift.
        """
        scale, shift = finite(scale, "scale"), finite(shift, "shift")
        require(scale != 0, "scale must not be zero")
        mu, gamma = scale * self.mu + shift, self._mapped_gamma(lambda gamma: scale * gamma)
        return self._unchecked(mu, gamma, scale * scale * self.dispersion, self.mixing)

    @compiled
    def mode(self) -> Array:
        """The highest point of the density."""
        if self.symmetric or isinstance(self.mixing, PointMass):
            return self.mu + self.gamma * self.mixing._peak() + 0 * self._diagonal()
        p, a, b = self.mixing._gig()
        c, sigma = peak(p, a, b), jnp.sqrt(self._diagonal())
        at_mu = (b == 0) & (p <= 1)
        p, skew = jnp.where(at_mu, 2, p), self.gamma / sigma

        def excess(t: Array) -> Array:
            """At the mode (x - mu) E[1 / Y | x] = gamma. Here x - mu = gamma c e^t."""
            posterior = p - 0.5, a + skew * skew, b + jnp.square(skew * c * jnp.exp(t))
            inverse = 1 / peak(*posterior) + width_jet(*posterior, 1)[INVERSE]
            return (t + jnp.log(c * inverse)) * frozen(1 + skew * skew / (a + (b / c + abs(p)) / c))

        t = increasing_root(with_slope(excess), 0 * (c + skew))
        return self.mu + self.gamma * jnp.where(at_mu, 0 * t, c * jnp.exp(t))

    @compiled
    def entropy(self) -> Array:
        """-E[log f(X)], by quadrature."""

        def integrate(law: GH) -> Array:
            _, unit, k = law._standard()
            marks = jnp.stack([0 * k, k])
            return entropy_of(law.affine(1 / unit).log_prob, marks) + jnp.log(unit)

        mu, law = self._centred()
        return over_batch(integrate, law) + 0 * mu

    def _partial_loss(self, x: Array, log_tail: Array) -> Array:
        return self.affine(-1.0)._upper_means(-x, log_tail)[0]

    def _upper_means(self, x: Array, log_q: Array) -> tuple[Array, Array]:
        """E[X | X > x] and E[Y | X > x], for mu = 0 and log_q = log P(X > x).

        The first is gamma times the second, plus dispersion f(x) E[Y | X = x] / q.
        """
        c, unit, k = self._standard()
        if isinstance(self.mixing, PointMass):
            log_density_at_x = -((x / unit - k) ** 2 + math.log(2 * math.pi)) / 2
            return unit * (k + jnp.exp(log_density_at_x - log_q)), c + 0 * x
        p, a, b = self.mixing._gig()
        has_mean = self.mixing._has_moment(1)
        exists = (k < 0) | jnp.where(k > 0, has_mean, self.mixing._has_moment(0.5))
        # Y times its density is a GIG law of the next order or, with no mean, a bare kernel.
        higher = jnp.where(has_mean, p + 1, p)
        orders = jnp.stack(jnp.broadcast_arrays(p, higher, a, b)[:2])
        width, higher_width = log_width(orders, a, b)
        higher_c, g = peak(higher, a, b), LogGIG.of(higher, a, b, higher_width)
        g = g._replace(slope=jnp.where(has_mean, g.slope, g.slope - 1))
        ratio = higher_c / c
        mean = ratio * jnp.exp(log_height(p, a, b, higher_c, c) + (higher_width - width))

        # As for any tail, the side away from the centre is the one to integrate.
        root = jnp.sqrt(ratio)
        drift, m = jnp.where(has_mean | (k < 0), k * root, -1), x / unit / root
        sign = jnp.where(has_mean & (m < divide(g, drift)), -1, 1)
        beyond = log_upper_integral(*scalars_together((g, sign * drift, sign * m)))
        beyond = jnp.where(sign < 0, log_complement(jnp.where(sign < 0, beyond, -1)), beyond)
        mean_beyond = mean * jnp.exp(beyond - log_q)

        white, skew = self._whiten(x), self._whiten(jnp.where(exists, self.gamma, 1))
        tilted = log_density((p, a, b), width, white, skew, 1, tilt=1)
        value = unit * (k * mean_beyond + jnp.sqrt(c) * jnp.exp(tilted - log_q))
        return jnp.where(exists | jnp.isnan(x), value, jnp.inf), c * mean_beyond

    def _standard(self) -> tuple[Array, Array, Array]:
        """(c, unit, k), such that (X - mu) / unit = k Y / c + sqrt(Y / c) Z."""
        point_mass = isinstance(self.mixing, PointMass)
        c = self.mixing._peak() if point_mass else peak(*self.mixing._gig())
        unit = jnp.sqrt(self._diagonal()) * jnp.sqrt(c)
        return c, unit, self.gamma * c / unit

    def _support(self) -> tuple[float, Array]:
        return -math.inf, self.mu + frozen(self._standard()[1] + 0 * self.gamma)

    def _log_tail(self, x: Array, upper: Array) -> Array:
        if isinstance(self.mixing, PointMass):
            k, m = self._standard_point(x)
            return log_ndtr(jnp.where(upper, k - m, m - k), series_order=8)
        return log_tail(self._student_log_odds(x) if self._is_student else self._log_odds(x), upper)

    def _standard_point(self, x: Array) -> tuple[Array, Array]:
        _, unit, k = self._standard()
        return k, jnp.clip((x - self.mu) / unit, -largest(x), largest(x))

    def _log_odds(self, x: Array) -> Array:
        return mixture_log_odds(self._gig_mixing()._of_log(), *self._standard_point(x))

    def _student(self) -> tuple[Array, Array]:
        """dof / 2, and sqrt(dof) times the scale."""
        p, _, b = self.mixing._gig()
        return -p, jnp.sqrt(self._diagonal()) * jnp.sqrt(b)

    def _student_log_odds(self, x: Array) -> Array:
        shape, unit = self._student()
        return student_log_odds(shape, jnp.clip((x - self.mu) / unit, -largest(x), largest(x)))

    def _student_quantile(self, log_q: Array, upper: Array) -> Array:
        shape, unit = self._student()
        return self.mu + jnp.where(upper, unit, -unit) * student_quantile(shape, log_q)

    def _tail_quantile(self, log_q: Array, upper: Array) -> Array:
        quantile = self._student_quantile if self._is_student else self._general_quantile
        return quantile(log_q, upper)

    def _general_quantile(self, log_q: Array, upper: Array) -> Array:
        c, unit, k = self._standard()
        sign = jnp.where(upper, 1, -1)
        if isinstance(self.mixing, PointMass):
            return self.mu + unit * (k + sign * upper_normal_score(log_q))
        score = -sign * ndtri(jnp.maximum(jnp.exp(log_q), smallest(log_q)))
        p, a, b = self.mixing._gig()
        g, edge = self._gig_mixing()._of_log(), math.log(largest(k)) - 4

        gig = p, a * c, b / c
        gig, g, k = scalars_together((gig, g, k))

        def log_tail_and_density(m: Array) -> tuple[Array, Array]:
            density = log_density(gig, -g.level, m[..., None], k[..., None], 1)
            return log_tail(mixture_log_odds(g, k, m), upper), density

        start = k + score * spread(g, k)
        return self.mu + unit * quantile_by_search(log_tail_and_density, log_q, upper, start, edge)

    def _centred(self) -> tuple[Array, Self]:
        # One law for all the locations of a batch can then share its tables.
        zero = jnp.zeros_like(self.mu, shape=())
        return self.mu, self._unchecked(zero, self._gamma, self.dispersion, self.mixing)

    def _bulk(self) -> tuple[Array, Array]:
        _, unit, k = self._standard()
        if isinstance(self.mixing, PointMass):
            return unit * k, unit
        return unit * k, unit * spread(self._gig_mixing()._of_log(), k)

    def _has_absolute_moment(self, order: float) -> Array:
        return self._has_moment(order * self._tail_power())

    def _draw(self, key: Array, shape: Shape) -> Array:
        if not self._is_student:
            return super()._draw(key, shape)
        half_dof, unit = self._student()
        x = self.mu + unit * student_draws(half_dof, key, shape)
        return jnp.clip(x, -largest(x), largest(x))

    def _within_reach(self, y: Array) -> Array:
        return y

    def _whiten(self, vectors: Array) -> Array:
        return (vectors * (1 / jnp.sqrt(self._diagonal())))[..., None]

    def _colour(self, key: Array, shape: Shape) -> Array:
        return jnp.sqrt(self._diagonal()) * jax.random.normal(key, shape, self.mu.dtype)

    def _stretched_dispersion(self, factors: Array) -> Array:
        return factors * factors * self.dispersion

    def _log_det(self) -> Array:
        return jnp.log(self._diagonal())

    def _diagonal(self) -> Array:
        return jnp.where(self.dispersion > 0, self.dispersion, jnp.nan)

    def _scaled_dispersion(self, factor: Array) -> Array:
        return factor * self.dispersion

    def _along(self, t: Array) -> tuple[Array, Array, Array]:
        return t * self.mu, t * self.gamma, t * t * self._diagonal()
