"""Elementwise functions that supply their own derivatives of every degree.

Each is a JAX primitive with a custom JVP, for two reasons. Its numerical method is chosen for the
platform and the final shapes, after every `vmap`; and only the highest degree that a program needs
is traced.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from tailmix.numerics.backend.placement import on_any_mesh
from tailmix.numerics.backend.platform import Target, lower_by_target, with_target
from tailmix.numerics.backend.settings import in_default_settings

Index = tuple[int, ...]
Jet = dict[Index, Array]
"""Partial derivatives, keyed by how often each argument is differentiated."""


@functools.cache
def indices(arity: int, degree: int) -> list[Index]:
    """All keys of a jet, lowest degree first."""
    every = itertools.product(range(degree + 1), repeat=arity)
    return sorted((index for index in every if sum(index) <= degree), key=sum)


def _step(index: Index, axis: int, by: int) -> Index:
    return (*index[:axis], index[axis] + by, *index[axis + 1 :])


def cumulants(moments: Jet) -> Jet:
    """Joint cumulants from raw moments, both without the entry of degree zero."""
    result: Jet = {}
    for index, total in moments.items():
        axis = next(axis for axis, power in enumerate(index) if power)
        rest = _step(index, axis, -1)
        for part in itertools.product(*(range(power + 1) for power in rest)):
            if part != rest:
                ways = math.prod(map(math.comb, rest, part))
                other = tuple(whole - taken for whole, taken in zip(rest, part, strict=True))
                total = total - ways * result[_step(part, axis, 1)] * moments[other]
        result[index] = total
    return result


def with_jet(name: str, evaluate: Callable[..., Sequence[Array]]) -> Callable[..., Jet]:
    """Make `evaluate(*arguments, degree=n)` differentiable.

    It gets arrays of one type and rank that broadcast, and lists its results as `indices` does.
    """
    primitive = Primitive(name)
    primitive.multiple_results = True

    def bind(*arguments: Array, degree: int, **options: Any) -> Jet:
        rank = max(x.ndim for x in arguments)
        aligned = (x.reshape((1,) * (rank - x.ndim) + x.shape) for x in arguments)
        results = primitive.bind(*aligned, degree=degree, **options)
        return dict(zip(indices(len(arguments), degree), results, strict=True))

    @in_default_settings
    def placed(*arguments: Array, **options: Any) -> Sequence[Array]:
        """Only here does an axis show that a `vmap` over sharded data has added."""
        return on_any_mesh(functools.partial(evaluate, **options))(*arguments)

    @functools.cache
    def traced_for(target: Target, *options: tuple[str, Any]) -> Callable[..., Sequence[Array]]:
        """Jitted, so that programs which share a shape trace its rule once."""
        return jax.jit(functools.partial(with_target(placed), target, **dict(options)))

    @in_default_settings
    def lowered(target: Target, *arguments: Array, **options: Any) -> Sequence[Array]:
        return traced_for(target, *options.items())(*arguments)

    @in_default_settings
    def eagerly(*arguments: Array, **options: Any) -> Sequence[Array]:
        return jax.jit(primitive.bind, static_argnames=tuple(options))(*arguments, **options)

    @in_default_settings
    def abstractly(*arguments: Any, degree: int, **_: Any) -> list[Any]:
        # A sum has the shape, type and sharding of any elementwise result.
        total = jax.make_jaxpr(lambda *xs: functools.reduce(jnp.add, xs))(*arguments)
        return list(total.out_avals) * len(indices(len(arguments), degree))

    @in_default_settings
    def jvp(primals: Sequence[Array], tangents: Sequence[Any], degree: int, **options: Any) -> Any:
        jet = bind(*primals, degree=degree + 1, **options)
        moving = [pair for pair in enumerate(tangents) if not isinstance(pair[1], ad.Zero)]
        wanted = indices(len(primals), degree)
        changes = [[jet[_step(index, axis, 1)] * dx for axis, dx in moving] for index in wanted]
        return [jet[index] for index in wanted], [functools.reduce(jnp.add, c) for c in changes]

    def batch(_: Any, arguments: Sequence[Array], axes: Sequence[Any], **options: Any) -> Any:
        # An unbatched argument keeps length one, which is how a shared order is recognised.
        pairs = zip(arguments, axes, strict=True)
        jet = bind(*(x if i is None else jnp.moveaxis(x, i, 0) for x, i in pairs), **options)
        return list(jet.values()), [0 if any(i is not None for i in axes) else None] * len(jet)

    primitive.def_impl(eagerly)
    primitive.def_abstract_eval(abstractly)
    lower_by_target(primitive, lowered)
    ad.primitive_jvps[primitive] = jvp
    batching.fancy_primitive_batchers[primitive] = batch
    return bind


def value_with_jet(name: str, evaluate: Callable[..., Sequence[Array]]) -> Callable[..., Array]:
    """`with_jet`, for callers that want the value alone."""
    jet = with_jet(name, evaluate)
    return lambda *arguments, **options: jet(*arguments, degree=0, **options)[(0,) * len(arguments)]
