"""One function in two forms: the fastest for its value, and another for its derivatives."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from tailmix.numerics.backend.settings import in_default_settings


def differentiated_as(
    function: Callable[..., Any], derivative_form: Callable[..., Any]
) -> Callable[..., Any]:
    """`function`, with the derivatives of `derivative_form`."""
    result = eqx.filter_custom_jvp(lambda *arguments: _aligned(function(*arguments), arguments))

    @result.def_jvp
    @in_default_settings
    def _(primals: tuple, tangents: tuple) -> Any:
        return _aligned(eqx.filter_jvp(derivative_form, primals, tangents), primals)

    return result


def _aligned(results: Any, arguments: Any) -> Any:
    """The identity, which puts the axis of a `vmap` over any argument first in every result.

    JAX assumes without checking that a function and its rule leave that axis in the same place.
    """
    flags = ((leaf != leaf).any() for leaf in jax.tree.leaves(arguments))
    never = functools.reduce(jnp.logical_and, flags, False)
    return jax.tree.map(lambda x: jnp.where(never, x, x), results)
