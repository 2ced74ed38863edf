"""Draws of log Y, measured from a typical value; and of Student's t, which needs no Y."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import erfcx

from tailmix.numerics.backend.blocks import anywhere
from tailmix.numerics.backend.kernels import stored
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.shapes import Shape, nominal_size
from tailmix.numerics.chebyshev import Grid
from tailmix.numerics.elementary import (
    asinh,
    epsilon,
    exp_excess,
    frozen,
    is_double,
    largest,
)
from tailmix.numerics.tails.gig_tail import LogGIG

_DRAWS_FOR_TABLE = 4000
_PANELS = 3  # to a unit of sqrt(1 - log(2 q)), which is roughly a normal score over sqrt(2)


def table_pays(shape: Shape, batch_shape: Shape) -> bool:
    return nominal_size(shape) >= _DRAWS_FOR_TABLE * max(nominal_size(batch_shape), 1)


def by_table(
    quantile: Callable[[Array, Array], Array], key: Array, shape: Shape, like: Array
) -> Array:
    """quantile(log_q, upper) at uniform probabilities. Its last axis is that of log_q."""
    # No uniform draw of the type lies beyond these panels.
    grid = Grid(16, 11) if is_double(like) else Grid(10, 7)
    knots = grid.knots(like.dtype)
    samples = quantile(1 - math.log(2) - jnp.square(1 + jnp.abs(knots) / _PANELS), knots > 0)
    centred = 2 * jax.random.uniform(key, shape, like.dtype) - 1 + epsilon(like)
    t = _PANELS * (jnp.sqrt(1 - jnp.log(1 - jnp.abs(centred))) - 1)
    return grid.interpolate(samples, stored(jnp.where(centred < 0, -t, t)))


def _first_accepted(
    propose: Callable[[Array], tuple], key: Array, valid: Array, like: Array
) -> Array:
    """For each valid element, the first (value, accepted) from propose(key) that is accepted."""

    def again(state: tuple[Array, Array]) -> tuple[Array, Array]:
        u, count = state
        value, accepted = propose(jax.random.fold_in(key, count))
        return jnp.where((u == jnp.inf) & accepted, value, u), count + 1

    waiting = jnp.where(valid, jnp.inf, jnp.nan).astype(like.dtype)
    return lax.while_loop(lambda s: anywhere(s[0] == jnp.inf), again, (waiting, jnp.array(0)))[0]


def by_rejection(g: LogGIG, key: Array, shape: Shape) -> Array:
    """The log density is concave, so it lies under its peak and under a tangent on each side.
    With tangents where it has fallen by about one, over half of all proposals are accepted."""

    def side(g: LogGIG) -> tuple[Array, Array]:
        """Where the tangent meets the level of the peak, and how far it takes to fall by 1."""
        touch = g.reach(0.7)
        length = 1 / g.shifted(touch).slope
        return touch + g.log_change(touch) * length, length

    (right, right_length), (left, left_length) = side(g), side(g.mirrored(np.True_))

    def propose(key: Array) -> tuple[Array, Array]:
        place, test = jax.random.uniform(key, (2, *shape), right.dtype)
        # A uniform place along the flat top and the two tails, each as long as its mass.
        x = place * (left_length + left + right + right_length) - (left_length + left)
        into = jnp.maximum((x - right) / right_length, (-left - x) / left_length)
        fall = -jnp.log1p(-jnp.clip(into, 0, 1))
        x = jnp.clip(x, -left, right) + jnp.where(x > 0, right_length, -left_length) * fall
        return x, (fall < jnp.inf) & (jnp.log1p(-test) <= g.log_change(x) + fall)

    valid = jnp.isfinite(right + left + right_length + left_length)
    return _first_accepted(propose, key, jnp.broadcast_to(valid, shape), right)


def gamma_draws(k: Array, key: Array, shape: Shape) -> Array:
    """The log of a gamma variable of shape k and mean one.

    Marsaglia and Tsang's method accepts over 95% of proposals for shape k + 1. By how much one
    passes its test is again exponential, which supplies the step down to shape k.
    """
    size = k + 2 / 3

    def propose(key: Array) -> tuple[Array, Array]:
        place, test = jax.random.uniform(key, (2, *shape), k.dtype)
        z = stored(math.sqrt(2) * lax.erf_inv(2 * place - 1 + epsilon(k)))
        u = stored(3 * jnp.log1p(z / (3 * jnp.sqrt(size))))
        margin = z * z / 2 - size * exp_excess(u)[0] - jnp.log(1 - test)
        return u - margin / k, margin >= 0

    valid = jnp.broadcast_to((k > 0) & (k < jnp.inf), shape)
    return _first_accepted(propose, key, valid, k) + jnp.log1p(2 / 3 / k)


def inverse_gaussian_draws(omega: Array, key: Array, shape: Shape) -> Array:
    """The log of a GIG(-1/2, omega, omega) variable, by Michael, Schucany and Haas's method."""
    place, test = jax.random.uniform(key, (2, *shape), omega.dtype)
    half = stored(lax.erf_inv(place)) * lax.rsqrt(2 * frozen(omega))  # |sinh(u / 2)|
    size, root = 2 * asinh(half), half + jnp.sqrt(1 + half * half)
    return _at_fixed_probability(omega, jnp.where(test * (1 + root * root) < 1, size, -size))


@jax.custom_jvp
def _at_fixed_probability(omega: Array, u: Array) -> Array:
    return u


@_at_fixed_probability.defjvp
@in_default_settings
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    omega, u = primals[0], _at_fixed_probability(*primals)
    root = jnp.exp(u / 2)
    mills = erfcx(jnp.sqrt(omega / 2) * (root + 1 / root))
    return u, (1 / omega - jnp.sqrt(2 * math.pi / omega) * root * mills) * tangents[0]


def student_draws(half_dof: Array, key: Array, shape: Shape) -> Array:
    """t / sqrt(dof), as one coordinate of a bivariate t vector, whose radius has a closed form."""
    place, turn = jax.random.uniform(key, (2, *shape), half_dof.dtype) + epsilon(half_dof) / 2
    # log(1 + radius^2) has an exponential law.
    growth = -jnp.log(place) / jnp.where(half_dof > 0, half_dof, jnp.nan)
    limit = math.log(largest(growth)) / 2 - 1
    # Beyond the limit, the radius is a plain exponential whose square would overflow.
    beyond = jnp.exp(jnp.clip((growth - limit) / 2, 0, 1.5 * limit))
    radius = jnp.sqrt(jnp.expm1(jnp.minimum(growth, limit))) * beyond
    return radius * jnp.sin(math.pi * (turn - 0.5))
