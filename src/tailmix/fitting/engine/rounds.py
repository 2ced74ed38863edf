"""Running a compiled loop in short rounds, between which Python can see a Ctrl-C."""

import math
import sys
import time
from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np
from jax import Array

from tailmix.fitting.engine.loop import State
from tailmix.numerics.backend.tracing import is_traced

_SECONDS_A_ROUND = 0.3
# About the multiplications that a slow CPU does in that time.
_WORK_A_ROUND = 3e8
_NO_LIMIT = 2**31 - 1
_BAR_WIDTH = 24


class Resumable(Protocol):
    @property
    def steps(self) -> Array: ...


Progress = TypeVar("Progress", bound=Resumable)


def in_rounds(
    run: Callable[[Progress, np.int32], Progress],
    state: Progress,
    work_a_step: float,
    after_each_step: Callable[[Progress], None] | None = None,
) -> Progress:
    """Call run(state, until) with ever later steps, until it stops before one of them."""
    if is_traced(state):
        return run(state, np.int32(_NO_LIMIT))
    steps, length = 0, max(_WORK_A_ROUND / work_a_step, 1)
    while True:
        until = np.int32(min(steps + (1 if after_each_step else int(length)), _NO_LIMIT))
        began, state = time.perf_counter(), run(state, until)
        if is_traced(state):  # through something that `run` closes over
            return run(state, np.int32(_NO_LIMIT))
        if after_each_step and int(state.steps) > steps:
            after_each_step(state)
        if (steps := int(state.steps)) < until:
            return state
        length = max(length * min(_SECONDS_A_ROUND / (time.perf_counter() - began), 4), 1)


class ProgressBar:
    """The gain that remains falls about geometrically, so the bar follows its logarithm."""

    def __init__(self, tolerance: float) -> None:
        self._goal, self._first, self._share = math.log(tolerance), None, 0.0

    def __call__(self, state: State) -> None:
        if 0 < (gain := float(state.search.gain)) < math.inf:
            self._first = self._first or max(math.log(gain) - self._goal, 1)
            self._share = max(self._share, 1 - (math.log(gain) - self._goal) / self._first)
        done = bool(state.finished)
        filled = _BAR_WIDTH if done else min(int(self._share * _BAR_WIDTH), _BAR_WIDTH - 1)
        bar = "#" * filled + "." * (_BAR_WIDTH - filled)
        value = float((state.best if done else state.current).log_likelihood)
        line = f"\r[{bar}] step {int(state.steps)}, log-likelihood {value:.3f}"
        print(line, end="\n" if done else "", file=sys.stderr, flush=True)
