"""Running totals whose error does not grow with the number of terms."""

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.numerics.backend.trees import Tree
from tailmix.numerics.elementary import frozen


def add(sums: tuple[Tree, Tree], terms: Tree) -> tuple[Tree, Tree]:
    """Kahan's summation on pytrees. `sums` is (total, what rounding has lost from it)."""
    terms = jax.tree.map(jnp.add, terms, frozen(sums[1]))
    total = jax.tree.map(jnp.add, sums[0], terms)

    def lost(old: Array, term: Array, new: Array) -> Array:
        return jnp.where(jnp.isfinite(new), term - (new - old), 0).astype(new.dtype)

    return total, jax.tree.map(lost, *frozen((sums[0], terms, total)))
