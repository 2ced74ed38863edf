"""The shape of the integrand of K_v(z) = 1/2 integral of exp(v t - z cosh t) dt.

Measured from its mode, at u = t - mode, the integrand has fallen by

    drop(u) = alpha (e^u - 1 - u) + beta (e^-u - 1 + u),

where alpha - beta = v and alpha + beta = sqrt(v^2 + z^2). This form has no cancellation at any
size of v and z, and z = 0 is simply beta = 0: the gamma integral.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from tailmix.numerics.elementary import hypot, is_double, largest, smallest


class Peak(NamedTuple):
    """The integrand for v >= 0 and z >= 0, not both zero."""

    v: Array
    z: Array
    curvature: Array
    alpha: Array
    beta: Array
    mode: Array

    @staticmethod
    def of(v: Array, z: Array) -> "Peak":
        curvature = hypot(v, z)
        alpha = curvature / 2 + v / 2
        growth = (v + v * (v / (curvature + z))) / z
        fits = growth < largest(z)
        mode = jnp.log1p(jnp.where(fits, growth, 2 * alpha * (smallest(z) / z) - 1))
        mode -= jnp.where(fits, 0, math.log(smallest(z)))
        return Peak(v, z, curvature, alpha, z / 4 * (z / alpha), mode)

    def window(self, degree: int) -> tuple[Array, Array]:
        """How far below and above the mode moments up to `degree` still have mass.

        The lower reach stops at t = 0, because the rules fold t < 0 onto t > 0.
        """
        depth = negligible_drop(self.z) + 3.5 * degree
        # Above the mode, drop(u) >= curvature (cosh u - 1).
        root = jnp.sqrt(self.curvature)
        above = 2 * jnp.log1p(
            (math.sqrt(depth / 2) + depth / 2 / (root + jnp.sqrt(self.curvature + depth / 2)))
            / root
        )
        # Below it, drop(-u) >= curvature u^2 / (2 + u), and a moment grows like e^(tilt u).
        # At z = 0 only the moments with tilt < v exist. One that barely does would stretch the
        # window at the expense of the others.
        margin = 1e-3**degree
        tilt = jnp.where(self.z > 0, degree, jnp.minimum(degree, jnp.ceil(self.v - margin) - 1))
        tilt = jnp.maximum(tilt, 0)
        rate = self.curvature - tilt
        safe_rate = jnp.where(rate > 0, rate, 1)
        half = (tilt + depth / 2) / safe_rate
        below = half + jnp.sqrt(half) * jnp.sqrt(half + 2 * depth / (tilt + depth / 2))
        return jnp.where(rate > 0, jnp.minimum(below, self.mode), self.mode), above


def negligible_drop(like: Array) -> float:
    """How far an integrand falls, in nats, before the rest is below rounding."""
    return 35.0 if is_double(like) else 16.0


def growth_reach(rate: Array, depth: Array | float) -> Array:
    """A close upper bound on the u > 0 at which rate (e^u - 1 - u) reaches depth."""
    ratio = depth / rate
    return jnp.log1p(ratio + jnp.sqrt(2 * ratio))


def decay_reach(rate: Array, depth: Array | float) -> Array:
    """The same for rate (e^-u - 1 + u)."""
    ratio = depth / rate
    return ratio + jnp.minimum(jnp.sqrt(2 * ratio), 1)
