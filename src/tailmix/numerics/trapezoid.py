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

from tailmix.numerics.blocks import Tree, sum_over
from tailmix.numerics.elementary import is_double, largest
from tailmix.numerics.peak import Peak


class Node(NamedTuple):
    """A node at t > 0, which also stands for its mirror image at -t."""

    u: Array
    t: Array  # zero where the mirror image is negligible
    drop: Array
    log_mirror: Array  # the mirror image's weight relative to the node's

    def weights(self) -> tuple[Array, Array]:
        return jnp.exp(-self.drop), jnp.exp(self.log_mirror)

    def monomial(
        self, i: int, j: int, k: int, log_scale: Array | float, sign: Array | int = 1
    ) -> Array:
        """The weight times w^i (e^w - 1)^j (e^-w - 1)^k exp(log_scale), at w = sign u."""

        def term(w: Array, log_weight: Array) -> Array:
            # The growing factors join the weight in the exponent, where they cannot overflow.
            weight = jnp.exp(log_weight + jnp.where(w > 0, j * w, -k * w) + log_scale)
            return weight * w**i * (-jnp.sign(w) * jnp.expm1(-jnp.abs(w))) ** (j + k)

        mirror = term(sign * (self.u - 2 * self.t), self.log_mirror - self.drop)
        return (-1) ** k * (term(sign * self.u, -self.drop) + mirror)


def integrate(peak: Peak, degree: int, terms: Callable[[Node], Tree]) -> tuple[Array, Tree]:
    """The log of the integral, and the means of weighted `terms` that grow up to `degree`."""
    count = (64 if is_double(peak.z) else 32) * (2 if degree > 2 else 1)
    below, above = peak.window(degree)
    width, folded = below + above, below == peak.mode
    span = jnp.minimum(width, jnp.maximum(10, jnp.log(width) + 5.5))
    at_top = 2 / (1 + jnp.exp(span))
    stretch = jnp.where(width > span, (width - span) / (1 - at_top), 0)

    def summands(fraction: Array) -> tuple[Array, Tree]:
        # t = bottom + x + stretch tanh(x / 2) is odd in x, so the rule stays exact when folded.
        x = span * fraction
        rest = 2 / (1 + jnp.exp(x))
        u = above - (span - x) - stretch * (rest - at_top)
        t = jnp.where(folded, x + stretch * (1 - rest), 0)
        node = Node(u, t, peak.drop(u), jnp.where(folded, -2 * peak.v * t, -jnp.inf))
        weight, mirror = node.weights()
        spacing = 1 + stretch * rest * (1 - rest / 2)
        return jax.tree.map(lambda term: spacing * term, (weight * (1 + mirror), terms(node)))

    total, sums = sum_over(summands, (np.arange(count, dtype=span.dtype) + 0.5) / count)
    return jnp.log(total * span / count), jax.tree.map(lambda term: term / total, sums)


def summary(v: Array, z: Array, degree: int) -> tuple[Array, ...]:
    """The log of the integral and, for degree 1, E[u] and log(E[4 sinh^2(u / 2)] / curvature)."""
    # Past the cap u^2 would underflow, and each result is an exact power of the curvature.
    surplus = jnp.maximum(jnp.maximum(v, z) / curvature_cap(z), 1)
    peak = Peak.of(v / surplus, z / surplus)
    # For v < 1 the mirrored edge carries e^-u, which can be past the range of the type.
    shift = 2 * jnp.maximum(1 - v, 0) * jnp.where(z > 0, peak.mode, 0)

    def terms(node: Node) -> tuple[Array, ...]:
        weight, mirror = node.weights()
        return weight * (node.u + mirror * (node.u - 2 * node.t)), -node.monomial(0, 1, 1, -shift)

    width, means = integrate(peak, degree, terms if degree else lambda _: ())
    width -= jnp.log(surplus) / 2
    if degree == 0:
        return (width,)
    spread = jnp.where(z > 0, jnp.log(means[1]) + shift, -jnp.log(jnp.where(v > 1, peak.v - 1, 1)))
    return width, means[0] / surplus, spread - jnp.log(peak.curvature) - 2 * jnp.log(surplus)


def curvature_cap(like: Array) -> float:
    return largest(like) ** 0.25
