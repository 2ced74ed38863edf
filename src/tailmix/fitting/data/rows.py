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

from tailmix.numerics import compensated
from tailmix.numerics.backend.blocks import block_starts
from tailmix.numerics.backend.kernels import on_cpu
from tailmix.numerics.backend.trees import Tree

# The numbers in a block of rows, which keeps a CPU's temporaries in its caches.
_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**20, 2**26


class Gaps(enum.IntEnum):
    """Where data may hold NaN. Traced data may hold it wherever its model allows."""

    NONE = 0
    WHOLE_ROWS = 1  # and rows of no weight
    CELLS = 2


class Rows(eqx.Module):
    """Observations x of shape (n, d), with their weights."""

    x: Array
    weights: Array
    gaps: Gaps = eqx.field(static=True, default=Gaps.NONE)
    # Slicing sharded rows would move them between devices, so they are left as one block.
    may_be_sharded: bool = eqx.field(static=True, default=False)

    def __len__(self) -> int:
        return len(self.x)

    def total(self, term: Callable[..., Tree], *arguments: Any) -> Tree:
        """The sum over blocks of rows of term(block, *arguments)."""
        n, d = self.x.shape
        most = max((_CPU_BLOCK if on_cpu() else _ACCELERATOR_BLOCK) // (d + 4), 1024)
        if n <= most or self.may_be_sharded:
            return term(self, *arguments)
        size, starts = block_starts(n, most)

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def block(start: Array, repeated: Array) -> Tree:
            x, weights = (lax.dynamic_slice_in_dim(a, start, size) for a in (self.x, self.weights))
            fresh = jnp.arange(size) >= repeated
            return term(Rows(x, jnp.where(fresh, weights, 0), self.gaps), *arguments)

        def accumulate(sums: tuple[Tree, Tree], place: Any) -> tuple[Any, None]:
            return compensated.add(sums, block(*place)), None

        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(block, 0, 0))
        places = starts, np.arange(len(starts)) * size - starts
        return lax.scan(accumulate, (zero, zero), places)[0][0]

    def loop(self, going: Callable[[Tree], Any], body: Callable[[Tree], Tree], state: Tree) -> Tree:
        return lax.while_loop(going, body, state)

    def minibatch(self, key: Array, size: int) -> "Rows":
        """Random rows, weighted to stand for all."""
        chosen = jax.random.randint(key, (size,), 0, len(self))
        return Rows(self.x[chosen], self.weights[chosen] * (len(self) / size), self.gaps)

    def with_at_most(self, gaps: Gaps) -> "Rows":
        """The same rows, for a model in which any further NaN spoils the result."""
        return self if self.gaps <= gaps else dataclasses.replace(self, gaps=gaps)

    def work_a_pass(self) -> float:
        """Roughly how many multiplications an E-step takes."""
        d = self.x.shape[1]
        return (len(self) + 1000) * (100 + d * d * (d if self.gaps == Gaps.CELLS else 1))
