"""Working on some of the points at a time: a block of rows, or those that need more."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from tailmix.numerics.backend.derivative_form import differentiated_as
from tailmix.numerics.backend.kernels import stored
from tailmix.numerics.backend.platform import by_platform, target
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.shapes import is_symbolic
from tailmix.numerics.backend.trees import Tree, choose


def in_blocks(
    function: Callable[..., Tree], *arrays: Array, fewest: int = 1024, cells_a_row: int = 8
) -> Tree:
    """function(*arrays), which works row by row. On a CPU, long input is taken a block at a time,
    because fresh pages for large temporaries cost as much as the arithmetic.

    An array with a single row goes whole to every block. `fewest` rows repay what a block repeats.
    `cells_a_row` is how many numbers the function stores for a row, beyond the row itself.
    """
    if any(is_symbolic(x.shape) for x in arrays):
        return function(*arrays)
    (n,) = jnp.broadcast_shapes((1,), *(x.shape[:1] for x in arrays))
    most = max(2**20 // (max(math.prod(x.shape[1:]) for x in arrays) + cells_a_row), fewest)
    if n <= 2 * most or jax.device_count() > 1:
        return function(*arrays)
    size, starts = block_starts(n, most)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def block(start: Array) -> Tree:
        parts = (x if len(x) == 1 else lax.dynamic_slice_in_dim(x, start, size) for x in arrays)
        # Fused with the write into the results, the last kernel would run on one thread.
        return stored(function(*parts))

    def join(blocks: Array) -> Array:
        return jnp.concatenate([lax.collapse(blocks[:-1], 0, 2)[: starts[-1]], blocks[-1]])

    return by_platform(
        cpu=lambda: jax.tree.map(join, lax.map(block, starts)),
        accelerator=lambda: function(*arrays),
    )


def over_lanes(function: Callable[[Any, Any], Tree], law: Any, x: Any) -> Tree:
    """function(law, x), whose lanes under a `vmap` over the law are taken by `in_blocks`.

    A `vmap` over x alone gives x one more leading axis, which the function must accept.
    """
    merged = custom_vmap(function)

    @merged.def_vmap
    @in_default_settings
    def _(size: int, batched: Any, law: Any, x: Any) -> tuple[Tree, Any]:
        lanes, shared = eqx.partition((law, x), tuple(batched))
        leaves, structure = jax.tree.flatten(lanes)

        def lane(*leaves: Array) -> Tree:
            return function(*eqx.combine(structure.unflatten(leaves), shared))

        by_law = any(jax.tree.leaves(batched[0]))
        result = in_blocks(jax.vmap(lane), *leaves, fewest=16) if by_law else merged(law, x)
        return result, jax.tree.map(lambda _: True, result)

    return differentiated_as(merged, function)(law, x)


def over_events(
    function: Callable[[Any, Array], Array], law: Any, x: Array, rank: int, one_kernel: bool
) -> Array:
    """function(law, x) by `in_blocks`, for events of this rank. Each `vmap` adds to the rows.

    If the function is `one_kernel` it stores nothing, and only its derivatives need blocks.
    """

    def blocked(law: Any, x: Array) -> Array:
        lead, event = x.shape[: x.ndim - rank], x.shape[x.ndim - rank :]
        rows = x.reshape(math.prod(lead), *event)
        return in_blocks(functools.partial(function, law), rows).reshape(lead)

    if one_kernel:
        return differentiated_as(function, blocked)(law, x)
    return over_lanes(blocked, law, x)


def block_starts(n: int, most: int) -> tuple[int, np.ndarray]:
    """The size and first rows of equal blocks that cover n rows. The last slides back to fit."""
    count = -(-n // most)
    size = -(-n // count)
    return size, np.minimum(np.arange(count) * size, n - size)


@custom_vmap
def anywhere(flags: Array) -> Array:
    """flags.any(), across every `vmap` too. A `cond` on it runs one branch, not both."""
    return flags.any()


@anywhere.def_vmap
def _(size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return anywhere(flags), False


def redo_where(
    wanted: Array,
    results: Sequence[Array],
    kernel: Callable[..., Sequence[Array]],
    *arguments: Array,
) -> tuple[Array, ...]:
    """Replace the wanted elements of `results`, at a cost that follows their number."""
    # Picking elements out would gather sharded data on one device, and needs a known length.
    if target().devices > 1 or is_symbolic(wanted.shape):
        same = tuple(results)
        return lax.cond(
            wanted.any(), lambda: choose(wanted, tuple(kernel(*arguments)), same), lambda: same
        )
    shape, size = wanted.shape, wanted.size
    length = min(256 if target().is_cpu else 65_536, size)

    def redo(results: tuple[Array, ...]) -> tuple[Array, ...]:
        flat = [jnp.broadcast_to(argument, shape).ravel() for argument in arguments]
        (places,) = jnp.nonzero(wanted.ravel(), size=size, fill_value=size)

        def one_block(index: Array, results: tuple[Array, ...]) -> tuple[Array, ...]:
            place = lax.dynamic_slice_in_dim(places, index * length, length)
            values = kernel(*(x.at[place].get(mode="clip") for x in flat))
            pairs = zip(results, values, strict=True)
            return tuple(result.at[place].set(value, mode="drop") for result, value in pairs)

        return lax.fori_loop(0, -(-wanted.sum() // length), one_block, results)

    flat = tuple(result.ravel() for result in results)
    return tuple(x.reshape(shape) for x in lax.cond(wanted.any(), redo, lambda same: same, flat))
