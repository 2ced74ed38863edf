"""Truncated and censored scalar laws as NumPyro distributions.

NumPyro's own wrappers subtract values of the cdf, which leaves nothing of a far upper tail.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from tailmix.distributions.base.scalar import ScalarLaw
from tailmix.distributions.mixing.base import Mixing
from tailmix.inputs.checks import broadcast_shape, not_nan, require
from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.elementary import common_float, epsilon, frozen


class _Limited(Distribution):
    """A scalar law with a lower and an upper limit, either of which may be infinite."""

    pytree_data_fields = ("law", "low", "high")
    pytree_aux_fields = ("bounded",)

    @in_default_settings
    def __init__(self, law: Any, low: Numbers, high: Numbers) -> None:
        if not isinstance(law, ScalarLaw):
            raise ValueError(f"only a scalar law has limits, unlike a {type(law).__name__}")
        low, high = as_numbers(low, "low"), as_numbers(high, "high")
        batch = broadcast_shape(law=law.batch_shape, low=np.shape(low), high=np.shape(high))
        if not is_traced(low, high):
            require(np.asarray(low) < np.asarray(high), "low must be below high")
        self.bounded = tuple(is_traced(x) or bool(np.isfinite(x).any()) for x in (low, high))
        low, high = not_nan(low, "low"), not_nan(high, "high")
        if isinstance(law, Mixing):
            low, self.bounded = jnp.maximum(low, 0), (True, self.bounded[1])
        # With equal ranks, a stack of these is a batch, as for laws.
        self.law = law[(None,) * (len(batch) - len(law.batch_shape))]
        self.low, self.high = (jnp.expand_dims(x, range(len(batch) - x.ndim)) for x in (low, high))
        super().__init__(batch)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return jnp.broadcast_shapes(self.law.batch_shape, self.low.shape, self.high.shape)

    @property
    def has_rsample(self) -> bool:
        return True


class Truncated(_Limited):
    """The law of X, given low < X <= high."""

    @property
    def support(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        below, above = self.bounded
        if below and above:
            return constraints.interval(self.low, self.high)
        if below or above:
            return (
                constraints.greater_than_eq(self.low)
                if below
                else constraints.less_than_eq(self.high)
            )
        return constraints.real

    @in_default_settings
    def _log_mass(self) -> Array:
        return self.law.log_prob_between(self.low, self.high)

    @in_default_settings
    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        outside = (value < self.low) | (value > self.high)
        return jnp.where(outside, -jnp.inf, self.law.log_prob(value)) - self._log_mass()

    @in_default_settings
    def cdf(self, value: Any) -> Array:
        below = self.law.log_prob_between(self.low, jnp.clip(value, self.low, self.high))
        return jnp.exp(below - self._log_mass())

    @in_default_settings
    def icdf(self, q: Any) -> Array:
        return _truncated_quantile(self.law, self.low, self.high, q)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        like = common_float((self.low, self.high, self.law))[0]
        q = jax.random.uniform(key, sample_shape + self.batch_shape, like.dtype)
        return self.icdf(q + epsilon(like) / 2)


@jit_on_any_mesh
def _truncated_quantile(law: ScalarLaw, low: Array, high: Array, q: Array) -> Array:
    law, low, high, q = common_float((law, low, high, q))
    inside = (q > 0) & (q < 1)
    share, log_mass = jnp.where(inside, q, 0.5), law.log_prob_between(low, high)
    below = jnp.logaddexp(law.log_cdf(low), jnp.log(share) + log_mass)
    above = jnp.logaddexp(law.log_sf(high), jnp.log1p(-share) + log_mass)
    x = law._tail_quantile(jnp.minimum(below, above), above < below)
    x = jnp.where(x < low, low, jnp.where(x > high, high, x))
    return jnp.where(inside, x, jnp.where(q == 0, low, jnp.where(q == 1, high, jnp.nan)))


class Censored(_Limited):
    """The law of clip(X, low, high). A value at or past a limit has the mass of that tail."""

    @property
    def support(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        return constraints.nonnegative if isinstance(self.law, Mixing) else constraints.real

    @validate_sample
    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return _censored_log_prob(self.law, self.low, self.high, value)

    @in_default_settings
    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        draws = self.law.broadcast_to(self.batch_shape).sample(key, sample_shape)
        return jnp.clip(draws, self.low, self.high)


@in_default_settings
@jit_on_any_mesh
def _censored_log_prob(law: ScalarLaw, low: Array, high: Array, x: Array) -> Array:
    law, low, high, x = common_float((law, low, high, x))
    above, exact = x >= high, ~((x <= low) | (x >= high))
    log_tail = law._log_probability(jnp.where(above, high, low), above)
    return jnp.where(exact, law.log_prob(jnp.where(exact, x, frozen(law._support()[1]))), log_tail)
