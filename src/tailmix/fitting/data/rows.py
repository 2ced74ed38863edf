"""Data as something to sum over, so that each algorithm is written once for every source."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tailmix.numerics.backend.blocks import block_starts
from tailmix.numerics.backend.kernels import on_cpu
from tailmix.numerics.backend.trees import Tree
from tailmix.numerics.compensated import add


class Source(Protocol):
    @property
    def missing(self) -> bool | None:
        """Whether any cell is NaN; None if that is not known until run time."""
        ...

    def total(self, term: Callable[..., Tree], *arguments: Any, **options: Any) -> Tree:
        """The sum over blocks of rows of term(x, weights, *arguments, **options)."""
        ...

    def loop(self, going: Callable[[Tree], Any], body: Callable[[Tree], Tree], state: Tree) -> Tree:
        """A while loop whose body may call `total`."""
        ...


class Rows(eqx.Module):
    """Rows held on devices."""

    x: Array
    weights: Array
    missing: bool | None = eqx.field(static=True)
    # Slicing sharded rows would move them between devices, so they are left as one block.
    may_be_sharded: bool = eqx.field(static=True, default=False)

    def total(self, term: Callable[..., Tree], *arguments: Any, **options: Any) -> Tree:
        n, d = self.x.shape
        cells_a_row = d + 4 if self.missing is False else d * d + 4
        most = max((2**20 if on_cpu() else 2**26) // cells_a_row, 1024)
        if n <= most or self.may_be_sharded:
            return term(self.x, self.weights, *arguments, **options)
        size, starts = block_starts(n, most)

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def block(start: Array, repeated: Array) -> Tree:
            x, weights = (lax.dynamic_slice_in_dim(a, start, size) for a in (self.x, self.weights))
            fresh = jnp.arange(size) >= repeated
            return term(x, jnp.where(fresh, weights, 0), *arguments, **options)

        def accumulate(sums: tuple[Tree, Tree], place: Any) -> tuple[Any, None]:
            return add(sums, block(*place)), None

        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(block, 0, 0))
        places = starts, np.arange(len(starts)) * size - starts
        return lax.scan(accumulate, (zero, zero), places)[0][0]

    def loop(self, going: Callable[[Tree], Any], body: Callable[[Tree], Tree], state: Tree) -> Tree:
        return lax.while_loop(going, body, state)
