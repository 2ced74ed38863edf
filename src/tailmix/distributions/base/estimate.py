"""The result of a Monte Carlo method."""

from typing import NamedTuple

from jax import Array


class Estimate(NamedTuple):
    """A Monte Carlo estimate, with its standard error."""

    value: Array
    standard_error: Array
