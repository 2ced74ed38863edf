"""Rows that are held on devices."""

import dataclasses
import enum
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from tailmix.numerics import compensated
from tailmix.numerics.backend.blocks import block_starts
from tailmix.numerics.backend.platform import by_platform
from tailmix.numerics.backend.trees import Tree

# The numbers in a block of rows, which keeps a CPU's temporaries in its caches.
_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**20, 2**26


class Gaps(enum.IntEnum):
    """Where data may hold NaN. Traced data may hold it wherever its model allows."""

    NONE = 0
    WHOLE_ROWS = 1  # and rows of no weight
    CELLS = 2


class Rows(eqx.Module):
    """Observations x of shape (n, d), with their weights and any covariates of shape (n, k)."""

    x: Array
    weights: Array
    gaps: Gaps = eqx.field(static=True, default=Gaps.NONE)
    # Into how many equal runs the rows may be split among devices. A block takes rows from each.
    shards: int = eqx.field(static=True, default=1)
    covariates: Array | None = None

    def __len__(self) -> int:
        return len(self.x)

    @property
    def width(self) -> int:
        """The numbers in a row."""
        return self.x.shape[1] + (0 if self.covariates is None else self.covariates.shape[1])

    def replace(self, **changes: Any) -> "Rows":
        return dataclasses.replace(self, **changes)

    def counted_weights(self) -> Array:
        """The weights, with zero for a row that is all NaN."""
        return jnp.where(jnp.isnan(self.x).all(1), 0, self.weights)

    def total(self, term: Callable[..., Tree], *arguments: Any) -> Tree:
        """The sum over blocks of rows of term(block, *arguments)."""

        def in_blocks_of(numbers: int) -> Callable[[], Tree]:
            return lambda: self._blocked(max(numbers // (self.width + 4), 1024), term, arguments)

        if len(self) // self.shards * (self.width + 4) <= _CPU_BLOCK:
            return term(self, *arguments)
        return by_platform(
            cpu=in_blocks_of(_CPU_BLOCK), accelerator=in_blocks_of(_ACCELERATOR_BLOCK)
        )

    def _blocked(self, most: int, term: Callable[..., Tree], arguments: tuple) -> Tree:
        if (length := len(self) // self.shards) <= most:
            return term(self, *arguments)
        size, starts = block_starts(length, most)

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def block(start: Array, repeated: Array) -> Tree:
            def part(leaf: Array) -> Array:
                runs = leaf.reshape(self.shards, length, *leaf.shape[1:])
                return lax.collapse(lax.dynamic_slice_in_dim(runs, start, size, axis=1), 0, 2)

            rows = jax.tree.map(part, self)
            fresh = jnp.tile(jnp.arange(size) >= repeated, self.shards)
            return term(rows.replace(weights=jnp.where(fresh, rows.weights, 0)), *arguments)

        def accumulate(sums: tuple[Tree, Tree], place: tuple) -> tuple[tuple[Tree, Tree], None]:
            return compensated.add(sums, block(*place)), None

        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(block, 0, 0))
        places = starts, np.arange(len(starts)) * size - starts
        return lax.scan(accumulate, (zero, zero), places)[0][0]

    def loop(
        self, going: Callable[[Tree], ArrayLike], body: Callable[[Tree], Tree], state: Tree
    ) -> Tree:
        return lax.while_loop(going, body, state)

    def minibatch(self, key: Array, size: int) -> "Rows":
        """Random rows, weighted to stand for all."""
        chosen = jax.random.randint(key, (size,), 0, len(self))
        rows = jax.tree.map(lambda leaf: leaf[chosen], self)
        return rows.replace(weights=rows.weights * (len(self) / size), shards=1)

    def with_at_most(self, gaps: Gaps) -> "Rows":
        """The same rows, for a model in which any further NaN spoils the result."""
        return self if self.gaps <= gaps else self.replace(gaps=gaps)

    def work_a_pass(self) -> float:
        """Roughly how many multiplications an E-step takes."""
        projection = self.x.shape[1] ** 3 if self.gaps == Gaps.CELLS else 0
        return (len(self) + 1000) * (100 + self.width**2 + projection)
