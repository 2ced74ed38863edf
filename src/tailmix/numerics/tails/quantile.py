"""The quantile of a law on the whole line, whose bulk is about one unit wide."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from tailmix.numerics.backend.kernels import scalars_together
from tailmix.numerics.elementary import asinh, frozen, sinh
from tailmix.numerics.roots import increasing_root


def quantile_by_search(
    log_tail_and_density: Callable[[Array], tuple[Array, Array]],
    log_q: Array,
    upper: Array,
    start: Array,
    log_reach: float,
) -> Array:
    """The point whose tail is e^log_q, or an infinity if that is beyond about e^log_reach.

    The search is in t = asinh(x), on the logarithm of minus the log tail. That is nearly linear for
    exponential tails, and concave for power laws.
    """
    sign = jnp.where(upper, 1, -1)

    def excess(t: Array) -> tuple[Array, Array]:
        tail, density = log_tail_and_density(sinh(jnp.clip(t, -log_reach, log_reach)))
        slope = -jnp.exp(density - tail + jnp.logaddexp(t, -t)) / (2 * tail)
        value = jnp.where(jnp.abs(t) > log_reach, t, sign * jnp.log(tail / log_q))
        return scalars_together((value, slope))

    t = increasing_root(excess, asinh(start))
    beyond = jnp.abs(t) > log_reach - 1e-3
    return jnp.where(beyond, jnp.copysign(jnp.inf, frozen(t)), sinh(jnp.where(beyond, 0, t)))
