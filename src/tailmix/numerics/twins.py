"""One function in two forms: the fastest for its value, and another for its derivatives."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp


def differentiated_as(function: Callable[..., Any], twin: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with the derivatives of `twin`."""
    return with_jvp(function, functools.partial(eqx.filter_jvp, twin))


def with_jvp(function: Callable[..., Any], rule: Callable[..., Any]) -> Callable[..., Any]:
    """`function` with a JVP rule, to which a tangent known to be zero comes as None."""
    result = eqx.filter_custom_jvp(lambda *arguments: _aligned(function(*arguments), arguments))
    result.def_jvp(lambda primals, tangents: _aligned(rule(primals, tangents), primals))
    return result


def _aligned(results: Any, arguments: Any) -> Any:
    """The identity, which puts the axis of a `vmap` over any argument first in every result.

    JAX assumes without checking that a function and its rule leave that axis in the same place.
    """
    flags = ((leaf != leaf).any() for leaf in jax.tree.leaves(arguments))
    never = functools.reduce(jnp.logical_and, flags, False)
    return jax.tree.map(lambda x: jnp.where(never, x, x), results)
