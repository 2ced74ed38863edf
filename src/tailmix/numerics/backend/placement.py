"""Running on sharded arrays, however the caller has sharded them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
from jax.sharding import PartitionSpec, auto_axes, get_abstract_mesh, use_abstract_mesh

Function = TypeVar("Function", bound=Callable[..., Any])


def jit_on_any_mesh(function: Function, static: int = 0) -> Function:
    """`jax.jit` of `on_any_mesh`, for a function whose last `static` arguments are not arrays."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        split = len(arguments) - static
        return on_any_mesh(lambda *arrays: function(*arrays, *arguments[split:]))(
            *arguments[:split]
        )

    count = len(inspect.signature(function).parameters)
    return cast(Function, jax.jit(call, static_argnums=range(count - static, count)))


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
        # The axis of a `vmap` may be sharded too, and only the context shows that it can be.
        mesh = sharded[0].sharding.mesh if sharded else get_abstract_mesh()
        if not mesh.explicit_axes:
            return function(*arguments)

        def spec_of(result: Any) -> PartitionSpec:
            alike = (kind for kind in sharded if kind.shape[: result.ndim] == result.shape)
            return next(
                (PartitionSpec(*kind.sharding.spec[: result.ndim]) for kind in alike),
                PartitionSpec(),
            )

        with use_abstract_mesh(mesh):
            plain = jax.tree.map(_without_sharding, arguments)
            specs = jax.tree.map(spec_of, jax.eval_shape(function, *plain))
            return auto_axes(function, out_sharding=specs)(*arguments)

    return cast(Function, call)


def _without_sharding(x: jax.Array) -> jax.ShapeDtypeStruct:
    kind = jax.typeof(x)
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)


def _vary(x: jax.Array, axes: frozenset) -> jax.Array:
    return jax.lax.pcast(x, tuple(axes - jax.typeof(x).manual_axis_type.varying), to="varying")
