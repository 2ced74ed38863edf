"""Divergences between laws of X alone, which do not depend on the gauge.

Every integrand here is non-negative, so the results are too, and close laws do not cancel.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.base.estimate import Estimate
from tailmix.distributions.base.law import Law, law_of, over_batch
from tailmix.distributions.gh.joint import JointGH
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.distributions.gh.univariate import GH
from tailmix.distributions.mixing.base import PointMass
from tailmix.distributions.normal_gamma.law import NormalGamma
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.elementary import common_float, exp_excess, largest
from tailmix.numerics.line import line_rule

Pointwise = Callable[[Array], Array]
"""An integrand over the sum of both densities, as a function of log(one / two)."""


def aligned(one: Law, two: Law) -> tuple[Any, Any]:
    """Two laws, or those of two fits, with any named coordinates in the order of the first."""
    one, two = law_of(one), law_of(two)
    if isinstance(one, JointGH) and isinstance(two, JointGH):
        return tuple(map(JointGH._unchecked, aligned(one.law, two.law)))
    if isinstance(one, NormalGamma) and isinstance(two, NormalGamma):
        return one._unnamed(), two._in_order_of(one.columns)
    if not (isinstance(one, MultivariateGH) and isinstance(two, MultivariateGH)):
        return one, two
    check_dimensions(one, two)
    return one._unnamed(), two._in_order_of(one._names, "the second law")


def check_dimensions(one: Law, two: Law) -> None:
    shapes = [getattr(law, "event_shape", ()) for law in (one, two)]
    if math.prod(shapes[0]) != math.prod(shapes[1]):
        raise ValueError(f"the laws must have the same dimension, got events of shapes {shapes}")


def _kl_share(log_ratio: Array) -> Array:
    """(f log(f / g) - f + g) / (f + g)."""
    held = jnp.maximum(log_ratio, -80)
    return exp_excess(held)[1] * jax.nn.sigmoid(held)


def _hellinger_share(log_ratio: Array) -> Array:
    """(sqrt f - sqrt g)^2 / (2 (f + g))."""
    size = jnp.abs(log_ratio)
    return jnp.square(jnp.expm1(-size / 2)) * jax.nn.sigmoid(size) / 2


def _integrate(share: Pointwise, one: GH, two: GH) -> Array:
    """Both densities are smooth between their centres and their mu."""
    marks, scales = [], []
    for law in (one, two):
        _, unit, k = law._standard()
        marks += [law.mu, law.mu + unit * k]
        scales += [unit]
    anchors, offsets, log_weights = line_rule(jnp.stack(marks), jnp.minimum(*scales))
    first, second = (law._centred()[1].log_prob((anchors - law.mu) + offsets) for law in (one, two))
    # Where one density has vanished, the integrand is the other times the limit of the share.
    floor = -math.sqrt(largest(first))
    first, second = jnp.maximum(first, floor), jnp.maximum(second, floor)
    mass = jnp.exp(jnp.logaddexp(first, second) + log_weights)
    return jnp.where(log_weights > -jnp.inf, mass * share(first - second), 0).sum()


def _kl_diverges(one: GH, two: GH) -> Array:
    """-log two(x) grows like x^2 if it is normal, and like |x| in an exponential tail."""
    if isinstance(two.mixing, PointMass):
        return ~one._has_moment(2 * one._tail_power())
    heavy_like_one = (two.gamma == 0) | (two.gamma * one.gamma > 0)
    return ~one._has_moment(one._tail_power()) & ~((two.mixing._gig()[1] == 0) & heavy_like_one)


def kl(one: GH, two: GH) -> Array:
    return jnp.where(_kl_diverges(one, two), jnp.inf, _integrate(_kl_share, one, two))


def squared_hellinger(one: GH, two: GH) -> Array:
    return jnp.minimum(_integrate(_hellinger_share, one, two), 1)


@in_default_settings
def monte_carlo_kl(
    one: NormalMixture, two: NormalMixture, key: Array, draws: int = 100_000
) -> Estimate:
    """The KL divergence of two GH laws of any dimension, by simulation.

    Args:
        one: A GH law or a fit.
        two: A law of the same kind, whose batch broadcasts with the first.
        key: A JAX random key.
        draws: How many points to draw, half from each law.

    Returns:
        The estimate and its standard error.
    """
    return _monte_carlo(*_checked(one, two, draws), key, draws, _kl_share)


@in_default_settings
def monte_carlo_squared_hellinger(
    one: NormalMixture, two: NormalMixture, key: Array, draws: int = 100_000
) -> Estimate:
    """The squared Hellinger distance of two GH laws of any dimension, by simulation.

    Args:
        one: A GH law or a fit.
        two: A law of the same kind, whose batch broadcasts with the first.
        key: A JAX random key.
        draws: How many points to draw, half from each law.

    Returns:
        The estimate and its standard error.
    """
    return _monte_carlo(*_checked(one, two, draws), key, draws, _hellinger_share)


def _checked(one: Law, two: Law, draws: int) -> tuple[NormalMixture, NormalMixture]:
    one, two = aligned(one, two)
    if not isinstance(one, NormalMixture) or type(one) is not type(two):
        raise ValueError(f"needs two GH laws of one class, got {type(one)} and {type(two)}")
    if draws < 4:
        raise ValueError(f"draws must be at least 4, got {draws}")
    check_dimensions(one, two)
    return one, cast(NormalMixture, two)


@functools.partial(jit_on_any_mesh, static=2)
def _monte_carlo(
    one: NormalMixture, two: NormalMixture, key: Array, draws: int, share: Pointwise
) -> Estimate:
    """Half the draws come from each law, so no term is a ratio of densities that can explode."""

    def estimate(one: NormalMixture, two: NormalMixture) -> Estimate:
        pairs = zip((one, two), jax.random.split(key), strict=True)
        x = jnp.stack([law.sample(part, draws // 2) for law, part in pairs])
        terms = share(one.log_prob(x) - two.log_prob(x))
        return Estimate(terms.mean(1).sum(), jnp.sqrt(terms.var(1, ddof=1).sum() / (draws // 2)))

    return over_batch(estimate, *common_float((one, two)))
