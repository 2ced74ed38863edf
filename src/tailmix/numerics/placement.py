"""Running on sharded arrays, however the caller has sharded them."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
from jax.sharding import PartitionSpec, auto_axes, use_abstract_mesh

Function = TypeVar("Function", bound=Callable[..., Any])


def on_any_mesh(function: Function) -> Function:
    """For a function of pytrees of arrays that is about to be jitted.

    Table look-ups and sums over rows have no single rule for explicit mesh axes, so inside the
    function those axes are left to the compiler. A result is sharded like an argument whose leading
    axes it has, or else replicated.
    """

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        types = [jax.typeof(leaf) for leaf in jax.tree.leaves(arguments)]
        # Under shard_map, a loop's state must vary from the start over the axes that it ends with.
        if varying := frozenset().union(*(kind.manual_axis_type.varying for kind in types)):
            arguments = jax.tree.map(functools.partial(_vary, axes=varying), arguments)
        sharded = [kind for kind in types if any(kind.sharding.spec)]
        if not sharded:
            return function(*arguments)

        def spec_of(result: Any) -> PartitionSpec:
            alike = (kind for kind in sharded if kind.shape[: result.ndim] == result.shape)
            return next(
                (PartitionSpec(*kind.sharding.spec[: result.ndim]) for kind in alike),
                PartitionSpec(),
            )

        with use_abstract_mesh(sharded[0].sharding.mesh):
            plain = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type), arguments
            )
            specs = jax.tree.map(spec_of, jax.eval_shape(function, *plain))
            return auto_axes(function, out_sharding=specs)(*arguments)

    return cast(Function, call)


def _vary(x: jax.Array, axes: frozenset) -> jax.Array:
    return jax.lax.pcast(x, tuple(axes - jax.typeof(x).manual_axis_type.varying), to="varying")
