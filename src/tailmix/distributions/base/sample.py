"""Weighted averages over the rows of a sample, for fits to complete data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.inputs.checks import non_negative, require
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.trees import Tree
from tailmix.numerics.elementary import frozen


def sample_weights(sample: Any, weights: Numbers) -> Array:
    """Checked weights for the rows of a pytree of arrays, with zero for a row that is all NaN."""
    leaves = jax.tree.leaves(sample)
    if not all(leaf.ndim and leaf.size for leaf in leaves):
        raise ValueError(f"x must have one observation a row, got shape {leaves[0].shape}")
    n = len(leaves[0])
    weights = non_negative(np.ones(n, leaves[0].dtype) if weights is None else weights, "weights")
    if weights.shape != (n,):
        raise ValueError(f"weights must have shape ({n},), one a row, got {weights.shape}")
    blank = jnp.stack([jnp.isnan(leaf).reshape(n, -1).all(1) for leaf in leaves]).all(0)
    weights = jnp.where(blank, 0, jnp.where(weights < 0, jnp.nan, weights))
    require(weights.any(), "x has no row with both a value and a weight")
    return weights.astype(leaves[0].dtype)


def without_unweighted(sample: Tree, weights: Array) -> Tree:
    """Ones in the rows of no weight, whose own values may be outside any support."""
    return jax.tree.map(lambda leaf: jnp.where(weights == 0, 1, leaf.T).T, sample)


def average(sample: Tree, weights: Array) -> Tree:
    """The weighted mean of each leaf over its rows. A second pass removes the first's rounding."""

    def mean(leaf: Array) -> Array:
        rough = frozen(jnp.average(leaf, axis=0, weights=weights))
        return rough + jnp.average(leaf - rough, axis=0, weights=weights)

    return jax.tree.map(mean, sample)
