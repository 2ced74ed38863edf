"""A while loop whose lanes under `vmap` do not wait for the slowest.

Some fits of real data take 50 times as many steps as most. In lockstep every lane would pay that.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching

from tailmix.numerics.backend.platform import Target, lower_by_target
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.trees import Tree, choose

# The lanes over each of these is the width of a pool. Each width compiles a copy of the step.
_POOL_DIVISORS = 4, 22, 125
_STEPS_A_ROUND = 4
_FEWEST_LANES_FOR_POOLS = 16


def while_in_lanes(
    going: Callable[[Any, Tree], Array], step: Callable[[Any, Tree], Tree], inputs: Any, state: Tree
) -> Tree:
    """While going(inputs, state), replace the state by step(inputs, state). It has no derivatives.

    The functions are traced at lowering, so they must not close over traced values.
    """
    leaves, structure = jax.tree.flatten((inputs, state))
    results = _while.bind(*leaves, going=going, step=step, structure=structure, mapped=None)
    return jax.tree.structure(state).unflatten(results)


def in_turn(
    going: Callable, step: Callable, inputs_of: Callable[[Array], Any], state: Tree
) -> Tree:
    """One lane after another, which wastes nothing."""

    def alone(lane: tuple[Array, Tree]) -> Tree:
        return _plain(going, step, inputs_of(lane[0]), lane[1])

    return lax.map(alone, (jnp.arange(_lane_count(state)), state))


def in_pools(going: Callable, step: Callable, inputs_of: Callable[[Any], Any], state: Tree) -> Tree:
    """In rounds, each of which takes a pool of unfinished lanes. Pools narrow as lanes finish."""
    lanes = _lane_count(state)

    def unfinished(state: Tree) -> Array:
        return jax.vmap(lambda lane, own: going(inputs_of(lane), own))(jnp.arange(lanes), state)

    def several_steps(lane: Array, own: Tree) -> Tree:
        inputs = inputs_of(lane)
        return lax.fori_loop(
            0, _STEPS_A_ROUND, lambda _, s: choose(going(inputs, s), step(inputs, s), s), own
        )

    def one_round(width: int, state: Tree) -> Tree:
        pool = jnp.argsort(~unfinished(state))[:width]
        advanced = jax.vmap(several_steps)(pool, jax.tree.map(lambda leaf: leaf[pool], state))
        return jax.tree.map(lambda leaf, new: leaf.at[pool].set(new), state, advanced)

    widths = sorted({-(-lanes // divisor) for divisor in _POOL_DIVISORS}, reverse=True)
    widths = widths if lanes >= _FEWEST_LANES_FOR_POOLS else [lanes]
    for width, narrower in zip(widths, [*widths[1:], 0], strict=True):
        state = lax.while_loop(
            lambda state, narrower=narrower: unfinished(state).sum() > narrower,
            functools.partial(one_round, width),
            state,
        )
    return state


def _plain(going: Callable, step: Callable, inputs: Any, state: Tree) -> Tree:
    return lax.while_loop(functools.partial(going, inputs), functools.partial(step, inputs), state)


def _lane_count(state: Any) -> int:
    return len(jax.tree.leaves(state)[0])


@in_default_settings
def _lowered(
    target: Target,
    *leaves: Array,
    going: Callable,
    step: Callable,
    structure: Any,
    mapped: tuple[bool, ...] | None,
) -> list[Array]:
    """`mapped` says which leaves have an axis of lanes. Those of the state all do."""
    inputs, state = structure.unflatten(leaves)
    if mapped is None:
        return jax.tree.leaves(_plain(going, step, inputs, state))
    if target.devices > 1:  # picking lanes out would move them between devices
        axes = structure.unflatten([0 if flag else None for flag in mapped])
        lockstep = jax.vmap(functools.partial(_plain, going, step), axes)
        return jax.tree.leaves(lockstep(inputs, state))

    def inputs_of(lane: Array) -> Any:
        pairs = zip(leaves, mapped, strict=True)
        return structure.unflatten([leaf[lane] if flag else leaf for leaf, flag in pairs])[0]

    schedule = in_turn if target.is_cpu else in_pools
    return jax.tree.leaves(schedule(going, jax.jit(step), inputs_of, state))


def _of_state(leaves: Sequence[Any], structure: Any) -> Sequence[Any]:
    return leaves[structure.children()[0].num_leaves :]


@in_default_settings
def _batched(
    axis: Any, leaves: Sequence[Array], axes: Sequence[Any], *, mapped: Any, **parameters: Any
) -> tuple[Sequence[Array], list[Any]]:
    """The axes of nested `vmap`s are merged into one."""
    structure = parameters["structure"]
    count = len(_of_state(leaves, structure))
    if all(place is None for place in axes):
        return _while.bind(*leaves, mapped=mapped, **parameters), [None] * count

    def leading(leaf: Array, place: int | None) -> Array:
        if place is None:
            return jnp.broadcast_to(leaf, (axis.size, *jnp.shape(leaf)))
        return jnp.moveaxis(leaf, place, 0)

    inner = leading(leaves[-1], axes[-1]).shape[1:2] if mapped else ()
    merged, flags = [], []
    for index, (leaf, place) in enumerate(zip(leaves, axes, strict=True)):
        had_lanes = bool(mapped and mapped[index])
        flags.append(had_lanes or place is not None or index >= len(leaves) - count)
        if flags[-1]:
            leaf = leading(leaf, place)
        if flags[-1] and mapped:
            leaf = (
                lax.collapse(leaf, 0, 2)
                if had_lanes
                else jnp.repeat(leaf, math.prod(inner), axis=0)
            )
        merged.append(leaf)
    results = _while.bind(*merged, mapped=tuple(flags), **parameters)
    return [x.reshape(axis.size, *inner, *x.shape[1:]) for x in results], [0] * count


_while = Primitive("while_in_lanes")
_while.multiple_results = True
_while.def_impl(lambda *leaves, **rest: jax.jit(functools.partial(_while.bind, **rest))(*leaves))
_while.def_abstract_eval(lambda *types, structure, **_: _of_state(types, structure))
lower_by_target(_while, _lowered)
batching.fancy_primitive_batchers[_while] = _batched
