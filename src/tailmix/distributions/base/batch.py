"""Batches of parameters: their shape, the alignment of their axes, and picking some of them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.record import Record
from tailmix.numerics.backend.placement import on_any_mesh
from tailmix.numerics.backend.shapes import Shape
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.backend.trees import Tree


class Batched(Record):
    """Every leaf has the same number of batch axes, with length one where it is shared.

    `vmap` and `scan` stack on the left, and broadcasting aligns on the right. With equal ranks
    the two agree, so a stack is a correct batch, and a shared parameter is still stored once.
    """

    def _leaf_ranks(self) -> list[int]:
        """For each leaf, how many of its last axes are not batch axes."""
        return [0] * len(jax.tree.leaves(self))

    def _leaf_batches(self) -> list[Shape]:
        pairs = zip(map(np.shape, jax.tree.leaves(self)), self._leaf_ranks(), strict=True)
        return [shape[: len(shape) - rank] for shape, rank in pairs]

    def _finished(self) -> Self:
        ranks = [len(shape) for shape in self._leaf_batches()]
        if min(ranks) == max(ranks):
            return self
        leaves, structure = jax.tree.flatten(self)
        return structure.unflatten(_with_leading_axes(leaves, tuple(max(ranks) - r for r in ranks)))

    @property
    def batch_shape(self) -> Shape:
        """The shape of the batch; () for a single one."""
        shapes = self._leaf_batches()
        if len({len(shape) for shape in shapes if any(n != 1 for n in shape)}) > 1:
            raise ValueError(
                f"the leaves have batch shapes {shapes}, whose axes could be matched in more than "
                "one way. Change parameters with dataclasses.replace, which keeps them aligned."
            )
        return jnp.broadcast_shapes(*shapes)

    def broadcast_to(self, batch_shape: Sequence[Any]) -> Self:
        """The same batch with no shared parameters, as `vmap` or `scan` over it needs.

        Args:
            batch_shape: A shape that the present one broadcasts to.

        Returns:
            The batch in which every leaf has all of those axes.
        """
        leaves, structure = jax.tree.flatten(self)
        pairs = zip(leaves, self._leaf_batches(), strict=True)
        shapes = [(*batch_shape, *np.shape(leaf)[len(own) :]) for leaf, own in pairs]
        return structure.unflatten(map(jnp.broadcast_to, leaves, shapes))

    def __getitem__(self, index: Any) -> Self:
        """Part of the batch, by any NumPy index on `batch_shape`."""
        return take(self, self._leaf_batches(), self.batch_shape, index)

    def __iter__(self) -> Iterator[Self]:
        return along_first_axis(self, self.batch_shape)


@jax.jit(static_argnums=1)
def _with_leading_axes(leaves: list[Array], counts: tuple[int, ...]) -> list[Array]:
    return [jnp.expand_dims(x, range(count)) for x, count in zip(leaves, counts, strict=True)]


def take(tree: Tree, leaf_batches: Sequence[Shape], batch_shape: Shape, index: Any) -> Tree:
    """Index the batch axes of each leaf, whose own lengths on those axes are `leaf_batches`."""
    if not batch_shape and index is not None and index is not Ellipsis and np.size(index):
        raise IndexError(f"this {type(tree).__name__} is a single one, and not a batch")
    index = index if isinstance(index, tuple) else (index,)
    index = tuple(np.asarray(part) if isinstance(part, list) else part for part in index)

    def pick(leaf: Array, own: Shape) -> Array:
        event = np.shape(leaf)[len(own) :]
        kept = ()
        if not is_traced(index):
            # NumPy refuses an index out of range, which JAX would clip. And a stride of zero
            # shows along which axes of the result this leaf is still shared.
            probe = np.broadcast_to(np.empty(own, bool), batch_shape)[index]
            kept = tuple(slice(1 if stride == 0 else None) for stride in probe.strides)
        spread = jnp.broadcast_to(leaf, (*batch_shape, *event))
        return spread[(*index, *[slice(None)] * len(event))][kept]

    leaves, structure = jax.tree.flatten(tree)
    picked = on_any_mesh(lambda leaves: list(map(pick, leaves, leaf_batches)))(leaves)
    return structure.unflatten(picked)


def along_first_axis(batch: Any, batch_shape: Shape) -> Iterator[Any]:
    if not batch_shape:
        raise TypeError(f"this {type(batch).__name__} is a single one, and not a batch")
    return (batch[i] for i in range(batch_shape[0]))


def over_stack(function: Callable[..., Any], rank: int) -> Callable[..., Any]:
    """The function, for arguments that `vmap` or `scan` have stacked along `rank` leading axes."""
    for _ in range(rank):
        function = jax.vmap(function)
    return function
