"""The Kullback-Leibler divergence and the squared Hellinger distance."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tailmix.distributions.base.exponential_family import ExponentialFamily
from tailmix.distributions.base.law import Law, over_batch
from tailmix.distributions.divergences import marginal
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.distributions.gh.univariate import GH
from tailmix.distributions.mixing.gig import GIGFamily
from tailmix.numerics.backend.blocks import anywhere
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.elementary import common_float, epsilon, frozen

# Gauss-Legendre nodes and weights on each half of the segment between two laws.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(3)
_NODES, _WEIGHTS = np.concatenate([1 + _NODES, 3 + _NODES]) / 4, np.tile(_WEIGHTS, 2) / 4


@in_default_settings
def kl_divergence(one: Law, two: Law) -> Array:
    """The Kullback-Leibler divergence.

    For `GH` laws this is the divergence of X alone, which is at most that of the joint laws.

    Args:
        one: A mixing law, a `JointGH`, a `NormalGamma`, a scalar `GH`, or a fit of one.
        two: A law of the same kind, whose batch broadcasts with the first.

    Returns:
        E[log one(X) - log two(X)] for X from `one`, or inf.
    """
    one, two = marginal.aligned(one, two)
    scalar = _are_scalar_marginals(one, two)
    return _batched(one, two, marginal.kl if scalar else _kl)


@in_default_settings
def squared_hellinger(one: Law, two: Law) -> Array:
    """The squared Hellinger distance.

    Args:
        one: A mixing law, a `JointGH`, a `NormalGamma`, a scalar `GH`, or a fit of one.
        two: A law of the same kind, whose batch broadcasts with the first.

    Returns:
        1 - integral of sqrt(one two), from 0 to 1.
    """
    one, two = marginal.aligned(one, two)
    scalar = _are_scalar_marginals(one, two)
    return _batched(one, two, marginal.squared_hellinger if scalar else _hellinger)


def comparable(one: Law, two: Law) -> bool:
    """Whether laws of these types have an exact divergence."""
    kinds = [GIGFamily if isinstance(law, GIGFamily) else type(law) for law in (one, two)]
    return kinds[0] is kinds[1] and isinstance(one, GH | ExponentialFamily)


def _are_scalar_marginals(one: Law, two: Law) -> bool:
    if isinstance(one, MultivariateGH) and isinstance(two, MultivariateGH):
        raise ValueError(
            "MultivariateGH laws have no exact divergence. Use monte_carlo_kl or "
            "monte_carlo_squared_hellinger, or compare one.joint() and two.joint() for a bound."
        )
    if not comparable(one, two):
        raise ValueError(f"cannot compare a {type(one).__name__} with a {type(two).__name__}")
    marginal.check_dimensions(one, two)
    one._check_proper()
    two._check_proper()
    return isinstance(one, GH)


@functools.partial(jit_on_any_mesh, static=1)
def _batched(one: Law, two: Law, divergence: Callable[[Any, Any], Array]) -> Array:
    return over_batch(divergence, *common_float((one, two)))


class _Segment:
    """The laws between two, on a straight line in natural coordinates."""

    def __init__(self, one: ExponentialFamily, two: ExponentialFamily) -> None:
        self.one, self.two = (law._standardised(one) for law in (one, two))
        self.start = self.one.natural()
        self.change = jax.tree.map(jnp.subtract, self.two.natural(), self.start)

    def at(self, s: Array | float) -> ExponentialFamily:
        theta = jax.tree.map(lambda start, change: start + s * change, self.start, self.change)
        return self.one.from_natural(theta)

    def refined(self, direct: Array, magnitude: Array, kernel: np.ndarray) -> Array:
        """A divergence is also the integral of `kernel` times the variance of log(two / one) along
        the segment. That keeps its relative accuracy for close laws, and is taken wherever it
        agrees with the `direct` value to within the rounding of the latter."""
        rounding = 64 * epsilon(direct) * frozen(1 + magnitude)
        close = direct < epsilon(direct) ** 0.2
        # Far apart, the variance may be past the range of the type, and would spoil a gradient.
        scale = jnp.where(close, 1, 0).astype(direct.dtype)

        def slope(s: Array) -> Array:
            return jax.jvp(lambda s: self.at(s).log_partition(), (s,), (scale,))[1]

        def integrate() -> Array:
            nodes, weights = (x.astype(direct.dtype) for x in (_NODES, _WEIGHTS * kernel))
            return (weights * jax.vmap(lambda s: jax.jvp(slope, (s,), (scale,))[1])(nodes)).sum()

        integral = lax.cond(anywhere(close), integrate, lambda: direct)
        return jnp.maximum(
            jnp.where(close & (abs(integral - direct) < rounding), integral, direct), 0
        )


def _kl(one: ExponentialFamily, two: ExponentialFamily) -> Array:
    segment = _Segment(one, two)
    x, eta = frozen(segment.one._typical()), segment.one.expectation()

    def term(change: Array, mean: Array, statistic: Array) -> Array:
        finite = jnp.isfinite(mean)
        shift = change * (statistic - jnp.where(finite, mean, statistic))
        return jnp.stack(
            [shift.sum(), abs(change * statistic).sum(), (~finite & (change != 0)).sum()]
        )

    terms = jax.tree.map(term, segment.change, eta, segment.one.sufficient_statistics(x))
    shift, magnitude, diverging = sum(jax.tree.leaves(terms), jnp.zeros(3, bool))
    first, second = segment.one.log_prob(x), segment.two.log_prob(x)
    value = segment.refined(first - second + shift, magnitude + abs(first), 1 - _NODES)
    return jnp.where((diverging > 0) & ~jnp.isnan(first - second), jnp.inf, value)


def _hellinger(one: ExponentialFamily, two: ExponentialFamily) -> Array:
    """The integral of sqrt(one two) is a ratio of densities, with the law halfway between."""
    segment = _Segment(one, two)
    middle = segment.at(0.5)
    x = frozen(middle._typical())
    direct = middle.log_prob(x) - (segment.one.log_prob(x) + segment.two.log_prob(x)) / 2
    kernel = np.minimum(_NODES, 1 - _NODES) / 2
    return -jnp.expm1(-segment.refined(direct, abs(middle.log_prob(x)), kernel))
