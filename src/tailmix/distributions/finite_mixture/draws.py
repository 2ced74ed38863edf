"""Draws from a finite mixture, and their derivatives."""

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.finite_mixture.tails import MixtureTails
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.shapes import Shape
from tailmix.numerics.elementary import frozen


def mixture_draws(law: MixtureTails, key: Array, shape: Shape) -> Array:
    choice_key, draw_key = jax.random.split(key)
    bounds, rank = jnp.cumsum(frozen(law._shares()), -1), len(law.event_shape)
    uniform = jax.random.uniform(choice_key, (*shape, 1), bounds.dtype)
    chosen = (uniform * bounds[..., -1:] >= bounds[..., :-1]).sum(-1, keepdims=True)
    each = law.components._draw(draw_key, (*shape, bounds.shape[-1]))
    x = jnp.take_along_axis(each, chosen[(..., *[None] * rank)], -1 - rank).squeeze(-1 - rank)
    x += law.components._per_event(0 * bounds[..., -1])  # which is NaN for invalid weights
    return x + _moved_by_weights(law.weights, *frozen((law.components, x)))


@jax.custom_jvp
def _moved_by_weights(weights: Array, components: NormalMixture, x: Array) -> Array:
    """Zero, with the derivatives that hold a draw at its place in the mixture's distribution."""
    return jnp.zeros_like(x)


@_moved_by_weights.defjvp
@in_default_settings
def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    weights, components, x = primals
    if components.event_shape:
        raise ValueError(
            "draws from a mixture of vectors have no pathwise derivative in its weights. Pass the "
            "weights through jax.lax.stop_gradient, or average over the components' own draws."
        )

    def speed(weights: Array, x: Array) -> Array:
        shares, each = weights / weights.sum(-1, keepdims=True), x[..., None]
        upper = each > (shares * components.mu).sum(-1, keepdims=True)
        tails = jnp.exp(components._log_probability(each, upper))
        surplus = (tails - (shares * tails).sum(-1, keepdims=True)) * jnp.where(upper, 1, -1)
        return surplus / (weights * components.prob(each)).sum(-1, keepdims=True)

    return jnp.zeros_like(x), (speed(weights, x) * tangents[0]).sum(-1)
