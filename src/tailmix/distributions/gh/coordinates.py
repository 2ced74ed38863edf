"""The six blocks of the joint law's coordinates, and the normal part as a function of them."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tailmix.numerics.linalg import outer


class Blocks(NamedTuple):
    """One value for each statistic: log y, 1 / y, y, x, x / y and x x' / y."""

    log_y: Array
    inv_y: Array
    y: Array
    x: Array
    x_over_y: Array
    xx_over_y: Array

    def mixing(self) -> Array:
        """The first three blocks as one vector, which is how GIG laws hold coordinates."""
        return jnp.stack(jnp.broadcast_arrays(self.log_y, self.inv_y, self.y), axis=-1)


def expectation_blocks(
    mixing: Array,
    mu: Array,
    gamma: Array,
    sigma: Array,
    outer: Callable[[Array, Array], Array] = outer,
) -> Blocks:
    """The means of the statistics under one law, given those of its mixing law."""
    eta1, eta2, eta3 = mixing

    def times(mean: Array, factor: Array) -> Array:
        """A mean that is infinite drops out where its factor is zero."""
        return jnp.where(jnp.isinf(mean) & (factor == 0), 0, mean) * factor

    square = sigma + times(eta2, outer(mu, mu)) + times(eta3, outer(gamma, gamma))
    square += outer(mu, gamma) + outer(gamma, mu)
    return Blocks(eta1, eta2, eta3, mu + times(eta3, gamma), times(eta2, mu) + gamma, square)


def normal_part(
    eta: Blocks,
    symmetric: ArrayLike = False,
    centred: ArrayLike = False,
    outer: Callable[[Array, Array], Array] = outer,
) -> tuple[Array, Array, Array]:
    """The most likely (mu, gamma, Sigma) for one eta. The flags hold gamma or mu at zero."""
    _, inv_y, y, x, x_over_y, xx_over_y = eta
    gamma = jnp.where(centred, x / y, (x_over_y - inv_y * x) / (1 - inv_y * y))
    gamma = jnp.where(symmetric, 0, gamma)
    mu = jnp.where(centred, 0, (x_over_y - gamma) / inv_y)
    about_mu = xx_over_y - outer(x_over_y, mu) - outer(mu, x_over_y) + inv_y * outer(mu, mu)
    return mu, gamma, about_mu - y * outer(gamma, gamma)
