"""How a fit ended."""

import enum
from typing import Any

import numpy as np


class FitWarning(UserWarning):
    """An eager fit ended somewhere other than at a maximum, or below its starting point."""


class Status(enum.IntEnum):
    """How a fit ended. All but `SPIKE` and `INVALID_DATA` leave a law that can be used."""

    CONVERGED = 0
    NORMAL_LIMIT = 1
    SINGULAR_DISPERSION = 2
    CUSP = 3
    SPIKE = 4
    STEP_BUDGET = 5
    STALLED = 6
    INVALID_DATA = 7

    @property
    def code(self) -> np.int32:
        """The integer that stands for it in `Fit.status_code`."""
        return np.int32(self.value)

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")

    def __repr__(self) -> str:
        return f"Status.{self.name}"


def is_usable(code: Any) -> Any:
    """Whether a fit with this status has a bounded likelihood, which others can be compared to."""
    return (code != Status.SPIKE.value) & (code != Status.INVALID_DATA.value)
