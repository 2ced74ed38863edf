"""Control over how XLA cuts arithmetic into kernels on a CPU."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from tailmix.numerics.backend.platform import Target, by_platform, lower_by_target
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.shapes import nominal_size
from tailmix.numerics.backend.trees import Tree


def together(tree: Tree, up_to: float = np.inf) -> Tree:
    """The identity, which makes a CPU compute all leaves of one shape in a single kernel.

    A variadic reduction is XLA's only CPU kernel with several outputs. Otherwise each shared
    logarithm or quotient gets a kernel and a buffer of its own, and each kernel is 7 ms to compile.
    Leaves with more than `up_to` elements, counting those of any `vmap`, are left alone.
    """
    leaves, structure = jax.tree.flatten(tree)
    if not (traced := [x for x in leaves if isinstance(x, Tracer)]):
        return tree
    merged = iter(_together.bind(*traced, up_to=up_to))
    return structure.unflatten(next(merged) if isinstance(x, Tracer) else x for x in leaves)


@in_default_settings
def _in_one_reduction(target: Target, *leaves: Array, up_to: float) -> list[Array]:
    results = list(leaves)
    if not target.is_cpu:
        return results
    for shape in dict.fromkeys(leaf.shape for leaf in leaves):
        group = {index: leaf for index, leaf in enumerate(leaves) if leaf.shape == shape}
        if len(group) > 1 and nominal_size(shape) <= up_to:
            padded = {index: jnp.stack([x, jnp.zeros_like(x)]) for index, x in group.items()}
            zeros = {index: np.zeros((), x.dtype) for index, x in group.items()}
            sums = lax.reduce(padded, zeros, functools.partial(jax.tree.map, jnp.add), (0,))
            results = [sums.get(index, leaf) for index, leaf in enumerate(results)]
    return results


def _identity(name: str, lowered: Callable[..., Sequence[Array]]) -> Primitive:
    """As a primitive it sees the final shapes and the platform."""
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(lambda *leaves, **_: leaves)
    primitive.def_abstract_eval(lambda *types, **_: types)
    lower_by_target(primitive, lowered)
    batching.fancy_primitive_batchers[primitive] = lambda _, xs, axes, **options: (
        primitive.bind(*xs, **options),
        axes,
    )
    return primitive


_together = _identity("together", _in_one_reduction)
ad.primitive_jvps[_together] = lambda xs, dxs, up_to: (_together.bind(*xs, up_to=up_to), dxs)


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
    leaves, structure = jax.tree.flatten(tree)
    return structure.unflatten(_stored.bind(*leaves)) if large else tree


def _stored_unless_zero(changes: Sequence[Any]) -> list[Any]:
    """Tangents and cotangents are stored as their values are."""
    moving = [x for x in changes if not isinstance(x, ad.Zero)]
    kept = iter(_stored.bind(*moving) if moving else ())
    return [x if isinstance(x, ad.Zero) else next(kept) for x in changes]


_stored = _identity("stored", lambda to, *xs: lax.optimization_barrier(xs) if to.is_cpu else xs)
ad.primitive_jvps[_stored] = lambda xs, dxs: (_stored.bind(*xs), _stored_unless_zero(dxs))
ad.primitive_transposes[_stored] = lambda cotangents, *_: _stored_unless_zero(cotangents)


def sum_over(term: Callable[[Any], Tree], nodes: Any) -> Tree:
    """The sum of term(node) over the leading axis of `nodes`, with nothing stored per node."""
    term = jax.jit(term)

    def add(total: Tree, node: Any) -> tuple[Tree, None]:
        total = jax.tree.map(jnp.add, total, jax.checkpoint(term, prevent_cse=False)(node))
        return together(total, up_to=64), None

    def in_a_loop() -> Tree:
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), nodes)
        return lax.scan(add, jax.tree.map(jnp.zeros_like, term.eval_shape(one)), nodes)[0]

    def at_once() -> Tree:  # accelerators fuse a sum with its terms, and loops there are slow
        return jax.tree.map(lambda x: x.sum(0), jax.vmap(term)(nodes))

    return by_platform(cpu=in_a_loop, accelerator=at_once)
