"""The general rule for the Bessel integral: any order, any argument, any moment.

The integrand is entire and decays doubly exponentially, so the trapezoid rule converges
geometrically. A window too wide for evenly spaced nodes is featureless except at its upper
edge, and there the nodes are stretched apart.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.numerics.backend.kernels import stored, sum_over, together
from tailmix.numerics.backend.trees import Tree
from tailmix.numerics.bessel.integrand import Peak
from tailmix.numerics.elementary import exp_excess, is_double, largest


class Node(NamedTuple):
    """A node at t > 0, which also stands for its mirror image at -t."""

    u: Array
    t: Array  # zero where the mirror image is negligible
    drop: Array
    log_mirror: Array  # the mirror image's weight relative to the node's
    rise: Array  # e^u - 1
    fall: Array  # e^-u - 1
    mirror_rise: Array  # e^u - 1 at the mirror image

    def monomial(self, i: int, j: int, k: int, log_unit: Array | float = 0.0) -> Array:
        """The weight times u^i (e^u - 1)^j ((e^-u - 1) / e^log_unit)^k."""

        def term(u: Array, log_weight: Array, rise: Array, fall: Array) -> Array:
            # Below the mode e^-u joins the weight in the exponent, where it cannot overflow.
            tilt = k * (jnp.maximum(-u, 0) - log_unit) if k else 0
            return jnp.exp(log_weight + tilt) * u**i * rise**j * jnp.where(u > 0, fall, -rise) ** k

        mirror = self.u - 2 * self.t, self.log_mirror - self.drop, self.mirror_rise, self.fall
        return term(self.u, -self.drop, self.rise, self.fall) + term(*mirror)


def integrate(peak: Peak, degree: int, terms: Callable[[Node], Tree]) -> tuple[Array, Tree]:
    """The log of the integral, and the means of weighted `terms` that grow up to `degree`."""
    count = (64 if is_double(peak.z) else 32) * (2 if degree > 2 else 1)
    below, above = peak.window(degree)
    width, folded = below + above, below == peak.mode
    span = jnp.minimum(width, jnp.maximum(10, jnp.log(width) + 5.5))
    fold, fold_excess = jnp.exp(-2 * peak.mode), jnp.expm1(-2 * peak.mode)
    at_top = 2 / (1 + jnp.exp(span))
    stretch = jnp.where(width > span, (width - span) / (1 - at_top), 0)
    peak, above, span, stretch, at_top, folded, fold, fold_excess = together(
        (peak, above, span, stretch, at_top, folded, fold, fold_excess), up_to=64
    )

    def summands(fraction: Array) -> tuple[Array, Tree]:
        # t = bottom + x + stretch tanh(x / 2) is odd in x, so the rule stays exact when folded.
        x = span * fraction
        rest = stored(2 / (1 + jnp.exp(x)), at_least=64)
        u = above - (span - x) - stretch * (rest - at_top)
        t = jnp.where(folded, x + stretch * (1 - rest), 0)
        up, down = stored(exp_excess(u), at_least=64)
        log_mirror = jnp.where(folded, -2 * peak.v * t, -jnp.inf)
        mirror_rise = fold * (down - u) + fold_excess
        node = Node(
            u, t, peak.alpha * up + peak.beta * down, log_mirror, up + u, down - u, mirror_rise
        )
        spacing = 1 + stretch * rest * (1 - rest / 2)
        return jax.tree.map(lambda term: spacing * term, (node.monomial(0, 0, 0), terms(node)))

    total, sums = sum_over(summands, (np.arange(count, dtype=span.dtype) + 0.5) / count)
    return jnp.log(total * span / count), jax.tree.map(lambda term: term / total, sums)


def log_moments(v: Array, z: Array, degree: int) -> tuple[Array, ...]:
    """The log of the integral and, for degree 1, E[u] and log(E[4 sinh^2(u / 2)] / curvature)."""
    # Past the cap u^2 would underflow, and each result is an exact power of the curvature.
    surplus = jnp.maximum(jnp.maximum(v, z) / curvature_cap(z), 1)
    peak = Peak.of(v / surplus, z / surplus)
    # For v < 1 the mirrored edge carries e^-u, which can be past the range of the type.
    shift = 2 * jnp.maximum(1 - v, 0) * jnp.where(z > 0, peak.mode, 0)

    def terms(node: Node) -> tuple[Array, ...]:
        return node.monomial(1, 0, 0), -node.monomial(0, 1, 1, shift)

    width, means = integrate(peak, degree, terms if degree else lambda _: ())
    width -= jnp.log(surplus) / 2
    if degree == 0:
        return (width,)
    spread = jnp.where(z > 0, jnp.log(means[1]) + shift, -jnp.log(jnp.where(v > 1, peak.v - 1, 1)))
    return width, means[0] / surplus, spread - jnp.log(peak.curvature) - 2 * jnp.log(surplus)


def curvature_cap(like: Array) -> float:
    return largest(like) ** 0.25
