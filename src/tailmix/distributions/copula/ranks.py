"""From data to the unit cube, by ranks."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.inputs.frames import column_labels, like_frame
from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import is_traced


@in_default_settings
def pseudo_observations(x: Numbers) -> Numbers:
    """Each column's ranks over n + 1, which is what a copula is fitted to.

    Args:
        x: Shape (n,) or (n, d). Tied values get their average rank. A missing cell stays NaN, and
            does not count in its column's n.

    Returns:
        Values inside (0, 1): a frame or a dict like x if it is one, and otherwise an array.

    Example:
        >>> print(tm.pseudo_observations([3.0, 1.0, 3.0]))
        [0.625 0.25  0.625]
    """
    values = as_numbers(x, "x")
    if np.ndim(values) not in (1, 2) or 0 in np.shape(values):
        raise ValueError(
            f"x must have shape (n,) or (n, d) and not be empty, got {np.shape(values)}"
        )
    columns = values.reshape(len(values), -1).T
    if is_traced(values):
        u = jax.vmap(lambda column: _ranks(jnp, column))(jax.lax.stop_gradient(columns))
    else:  # in the data's own type, since rounding it could make ties
        u = np.stack([_ranks(np, column) for column in np.asarray(columns)])
    u = u.T.reshape(values.shape).astype(jnp.promote_types(values.dtype, np.float32))
    return like_frame(x, u) if column_labels(x) else jnp.asarray(u)


def _ranks(xp: ModuleType, column: Array) -> Any:
    ordered, missing = xp.sort(column), xp.isnan(column)
    below, up_to = (xp.searchsorted(ordered, column, side) for side in ("left", "right"))
    rank = (below + up_to + 1).astype(float) / 2
    return xp.where(missing, np.nan, rank / ((~missing).sum() + 1))
