"""Loops that keep memory proportional to the number of points."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

Tree = TypeVar("Tree")


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def together(tree: Tree, up_to: float = np.inf) -> Tree:
    """The identity, which makes a CPU compute all leaves of one shape in a single kernel.

    A variadic reduction is XLA's only CPU kernel with several outputs. Otherwise each shared
    logarithm or quotient gets a kernel and a buffer of its own, and each kernel is 5 ms to compile.
    Leaves with more than `up_to` elements are left alone.
    """
    if not on_cpu():
        return tree
    leaves, structure = jax.tree.flatten(tree)
    for shape in dict.fromkeys(leaf.shape for leaf in leaves):
        group = {index: leaf for index, leaf in enumerate(leaves) if leaf.shape == shape}
        if len(group) > 1 and np.prod(shape) <= up_to:
            padded = {index: jnp.stack([x, jnp.zeros_like(x)]) for index, x in group.items()}
            zeros = {index: np.zeros((), x.dtype) for index, x in group.items()}
            sums = lax.reduce(padded, zeros, functools.partial(jax.tree.map, jnp.add), (0,))
            leaves = [sums.get(index, leaf) for index, leaf in enumerate(leaves)]
    return structure.unflatten(leaves)


def sum_over(term: Callable[[Any], Tree], nodes: Any) -> Tree:
    """The sum of term(node) over the leading axis of `nodes`, with nothing stored per node."""
    term = jax.jit(term)
    if not on_cpu():  # accelerators fuse a sum with its terms, and loops there are slow
        return jax.tree.map(lambda x: x.sum(0), jax.vmap(term)(nodes))

    def add(total: Tree, node: Any) -> tuple[Tree, None]:
        total = jax.tree.map(jnp.add, total, jax.checkpoint(term, prevent_cse=False)(node))
        return together(total, up_to=64), None

    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), nodes)
    return lax.scan(add, jax.tree.map(jnp.zeros_like, term.eval_shape(one)), nodes)[0]


def in_blocks(function: Callable[[Array], Array], rows: Array) -> Array:
    """function(rows), which gives one number a row. On a CPU, long input is taken a block at a
    time, because fresh pages for large temporaries cost as much as the arithmetic."""
    n = len(rows)
    most = max(2**19 // (rows[:1].size + 8), 1024)
    if n <= 2 * most or not on_cpu() or jax.device_count() > 1:
        return function(rows)
    size, starts = block_starts(n, most)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def block(start: Array) -> Array:
        return function(lax.dynamic_slice_in_dim(rows, start, size))

    results = lax.map(block, starts)
    return jnp.concatenate([results[:-1].ravel()[: starts[-1]], results[-1]])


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
    if jax.device_count() > 1:  # picking elements out would gather sharded data on one device

        def redo_all() -> list[Array]:
            return [
                jnp.where(wanted, *pair) for pair in zip(kernel(*arguments), results, strict=True)
            ]

        return tuple(lax.cond(wanted.any(), redo_all, lambda: list(results)))
    shape, size = wanted.shape, wanted.size
    length = min(256 if on_cpu() else 65_536, size)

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
