"""Jets of elementwise functions that have no formula for their derivatives."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.numerics.backend.blocks import in_blocks
from tailmix.numerics.backend.jet import indices, value_with_jet
from tailmix.numerics.backend.kernels import stored

Elementwise = Callable[..., Array]


def jet_of(function: Elementwise, *arguments: Array, degree: int, reverse: bool) -> list[Array]:
    """Listed as `indices` does. `reverse` takes the first degree in reverse mode."""

    def tensors(degree: int, *xs: Array) -> list[Array]:
        if degree == 0:
            return [function(*xs)]
        if degree == 1 and reverse:
            value, pull_back = jax.vjp(function, *jnp.broadcast_arrays(*xs))
            return [value, jnp.stack(pull_back(jnp.ones_like(value)))]

        def along(unit: Array) -> tuple[list[Array], list[Array]]:
            tangents = tuple(jnp.full_like(x, unit[axis]) for axis, x in enumerate(xs))
            return jax.jvp(functools.partial(tensors, degree - 1), xs, tangents)

        lower, changes = jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(xs)))
        return [*lower, changes[-1]]

    found = tensors(degree, *arguments)
    return [
        found[sum(index)][tuple(axis for axis, count in enumerate(index) for _ in range(count))]
        for index in indices(len(arguments), degree)
    ]


def by_forward_mode(function: Elementwise) -> Elementwise:
    """The function, differentiated forwards in every mode.

    A long recurrence then stores nothing, and a branch that is not taken may hold NaN.
    """

    def evaluate(*arguments: Array, degree: int) -> list[Array]:
        jet = functools.partial(jet_of, function, degree=degree, reverse=False)
        return stored(in_blocks(jet, *arguments))

    return value_with_jet(function.__name__, evaluate)
