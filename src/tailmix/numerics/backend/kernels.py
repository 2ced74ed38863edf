"""Control over how XLA cuts arithmetic into kernels on a CPU."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.shapes import nominal_size
from tailmix.numerics.backend.trees import Tree


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def together(tree: Tree, up_to: float = np.inf) -> Tree:
    """The identity, which makes a CPU compute all leaves of one shape in a single kernel.

    A variadic reduction is XLA's only CPU kernel with several outputs. Otherwise each shared
    logarithm or quotient gets a kernel and a buffer of its own, and each kernel is 5 ms to compile.
    Leaves with more than `up_to` elements, counting those of any `vmap`, are left alone.
    """
    leaves, structure = jax.tree.flatten(tree)
    if not on_cpu() or not (traced := [x for x in leaves if isinstance(x, Tracer)]):
        return tree
    merged = iter(_together.bind(*traced, up_to=up_to))
    return structure.unflatten(next(merged) if isinstance(x, Tracer) else x for x in leaves)


@in_default_settings
def _in_one_reduction(*leaves: Array, up_to: float) -> list[Array]:
    results = list(leaves)
    for shape in dict.fromkeys(leaf.shape for leaf in leaves):
        group = {index: leaf for index, leaf in enumerate(leaves) if leaf.shape == shape}
        if len(group) > 1 and nominal_size(shape) <= up_to:
            padded = {index: jnp.stack([x, jnp.zeros_like(x)]) for index, x in group.items()}
            zeros = {index: np.zeros((), x.dtype) for index, x in group.items()}
            sums = lax.reduce(padded, zeros, functools.partial(jax.tree.map, jnp.add), (0,))
            results = [sums.get(index, leaf) for index, leaf in enumerate(results)]
    return results


# As a primitive it sees the final shapes, and derivatives pass by it.
_together = Primitive("together")
_together.multiple_results = True
_together.def_impl(lambda *leaves, up_to: leaves)
_together.def_abstract_eval(lambda *types, up_to: types)
mlir.register_lowering(_together, mlir.lower_fun(_in_one_reduction))
ad.primitive_jvps[_together] = lambda xs, dxs, up_to: (_together.bind(*xs, up_to=up_to), dxs)
batching.fancy_primitive_batchers[_together] = lambda _, xs, axes, up_to: (
    _together.bind(*xs, up_to=up_to),
    axes,
)


def scalars_together(tree: Tree) -> Tree:
    """`together` for single numbers, at the end of a stretch of arithmetic on them."""
    return together(tree, up_to=1)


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
