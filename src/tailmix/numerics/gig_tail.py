"""Incomplete GIG integrals and their inverse, in u = log(y / c) with c the peak."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr

from tailmix.numerics import chebyshev
from tailmix.numerics.blocks import sum_over
from tailmix.numerics.elementary import exp_excess, finite_exp, frozen, is_double, log_complement
from tailmix.numerics.gig_integral import log_width, peak
from tailmix.numerics.peak import decay_reach, growth_reach, negligible_drop
from tailmix.numerics.roots import increasing_root

_DRAWS_FOR_TABLE = 500


class LogGIG(NamedTuple):
    """The density exp(p u - right (e^u - 1) - left (e^-u - 1) - log_width)."""

    p: Array
    right: Array
    left: Array
    log_width: Array

    @staticmethod
    def of(p: Array, a: Array, b: Array) -> "LogGIG":
        c = peak(p, a, b)
        return LogGIG(*jnp.broadcast_arrays(p, a * c / 2, b / c / 2, log_width(p, a, b)))

    def mirrored(self, where: Array) -> "LogGIG":
        """The law of -u in the chosen elements."""
        p, right, left, width = self
        swapped = jnp.where(where, left, right), jnp.where(where, right, left)
        return LogGIG(jnp.where(where, -p, p), *swapped, width)

    def log_density(self, u: Array) -> Array:
        up, down = exp_excess(u)
        slope = self.p - self.right + self.left
        # The slope at the peak is rounding error, but its derivatives are not.
        return (slope - frozen(slope)) * u - self.right * up - self.left * down - self.log_width

    def log_sf(self, u: Array) -> Array:
        """log P(U > u). The side away from the peak is the one that is integrated."""
        below = u < 0
        law, u = self.mirrored(below), jnp.where(below, -u, u)
        far_side = jnp.minimum(law.log_density(u) + law._log_mills_ratio(u), 0)
        return jnp.where(below, log_complement(jnp.where(below, far_side, -1)), far_side)

    def _log_mills_ratio(self, u: Array) -> Array:
        """The log of P(U > u) over the density, for u >= 0."""
        right, left = self.right * finite_exp(u), self.left * jnp.exp(-u)
        slope = right - left - self.p
        # A derivative weights the integrand by e^x, so the window allows for slower decay.
        tilt, depth = jnp.minimum(0.98 * (slope + left), 2), negligible_drop(u) + 7
        width = jnp.minimum(growth_reach(right, depth), decay_reach(slope + left - tilt, depth))
        width = frozen(jnp.minimum(width, depth / jnp.maximum(slope - tilt, 0)))
        # A wide window has features only near its ends, so its middle is stretched.
        span = jnp.minimum(width, jnp.maximum(12, 2 * jnp.log(width) + 6))
        at_end = jnp.tanh(span / 4)
        stretch = (width - span) / (2 * at_end)

        def term(node: tuple[Array, Array]) -> Array:
            position, weight = node
            bend = jnp.tanh(span * position / 4)
            x = span * (1 + position) / 2 + stretch * (bend + at_end)
            up, down = exp_excess(x)
            spacing = weight * (1 + stretch / 2 * (1 - bend * bend))
            return spacing * jnp.exp(-right * up - left * down - slope * x)

        rule = np.polynomial.legendre.leggauss(112 if is_double(u) else 48)
        return jnp.log(sum_over(term, tuple(x.astype(u.dtype) for x in rule)) * span / 2)

    def upper_quantile(self, log_q: Array) -> Array:
        """The u with log P(U > u) = log_q, for 0 < q <= 1/2."""
        depth = -log_q - 0.5
        start = jnp.minimum(growth_reach(self.right, depth), decay_reach(self.left, depth))
        return increasing_root(lambda u: log_q - self.log_sf(u), start)

    def at_normal_score(self, z: Array) -> Array:
        """The quantile at probability Phi(z), from a table when many z share a law."""
        if z.size < _DRAWS_FOR_TABLE * self.p.size:
            return self._exactly_at_normal_score(z)
        # No normal draw of the type lies beyond these edges.
        reach, terms = (8.5, 12) if is_double(z) else (5.5, 7)
        edges = jnp.asarray(np.arange(-reach, reach + 0.25, 0.5), z.dtype)
        each = LogGIG(*(field[..., None] for field in self))
        samples = each._exactly_at_normal_score(chebyshev.knots(edges, terms))
        return chebyshev.interpolate(samples, edges, (2 * (z + reach)).astype(np.int32), z)

    def _exactly_at_normal_score(self, z: Array) -> Array:
        u = self.mirrored(z < 0).upper_quantile(log_ndtr(-jnp.abs(z)))
        return jnp.where(z < 0, -u, u)
