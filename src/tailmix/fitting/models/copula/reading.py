"""From observations in the unit cube to rows of their log odds."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from tailmix.fitting.data.reading import Table, name_column, on_host, read
from tailmix.inputs.frames import check_row_order
from tailmix.inputs.names import UNNAMED, Names, columns_in_order
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.tracing import is_traced


def read_log_odds(u: Numbers, weights: Numbers, order: Names = UNNAMED) -> Table:
    """They are taken before any rounding to float32, which would spoil values near one."""
    check_row_order(u, weights)
    values, labels = columns_in_order(order, u, "u")
    if np.ndim(values) != 2 or values.shape[1] < 2:
        raise ValueError(f"u must have shape (n, d), with d at least 2, got {np.shape(values)}")
    xp: Any = np if on_host(values) else jnp
    values = xp.asarray(values)
    outside = (values <= 0) | (values >= 1)
    if not is_traced(outside) and outside.any():
        row, column = divmod(int(outside.argmax()), values.shape[1])
        raise ValueError(
            f"{name_column(labels, column, 'u')} is {values[row, column]:g} at row {row}, but a "
            "copula needs values strictly between 0 and 1. Make them with pseudo_observations."
        )
    # An infinite cell marks a traced fit as invalid.
    log_odds = xp.where(outside, np.inf, xp.log(values) - xp.log1p(-values))
    return read(log_odds, weights)._replace(columns=labels)
