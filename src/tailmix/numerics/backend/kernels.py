"""Control over how XLA cuts arithmetic into kernels on a CPU."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tailmix.numerics.backend.shapes import nominal_size
from tailmix.numerics.backend.trees import Tree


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
        if len(group) > 1 and nominal_size(shape) <= up_to:
            padded = {index: jnp.stack([x, jnp.zeros_like(x)]) for index, x in group.items()}
            zeros = {index: np.zeros((), x.dtype) for index, x in group.items()}
            sums = lax.reduce(padded, zeros, functools.partial(jax.tree.map, jnp.add), (0,))
            leaves = [sums.get(index, leaf) for index, leaf in enumerate(leaves)]
    return structure.unflatten(leaves)


def stored(tree: Tree, at_least: int = 0) -> Tree:
    """The identity, which ends a kernel on a CPU. Leaves under `at_least` elements are left alone.

    A long chain of roots, quotients and logarithms waits on each in turn, while in a short one the
    processor overlaps successive points. And a constant of a law is then one kernel, where XLA
    would make one for each logarithm in it.
    """
    large = max(nominal_size(leaf.shape) for leaf in jax.tree.leaves(tree)) >= at_least
    return lax.optimization_barrier(tree) if large and on_cpu() else tree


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
