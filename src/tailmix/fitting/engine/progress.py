"""A progress bar for eager fits."""

import math
import sys

_WIDTH = 24


class Progress:
    """The gain that remains falls about geometrically, so the bar follows its logarithm."""

    def __init__(self, tolerance: float) -> None:
        self._goal, self._first, self._share = math.log(tolerance), None, 0.0

    def update(self, steps: int, log_likelihood: float, gain: float, done: bool) -> None:
        if 0 < gain < math.inf:
            self._first = self._first or max(math.log(gain) - self._goal, 1)
            self._share = max(self._share, 1 - (math.log(gain) - self._goal) / self._first)
        filled = _WIDTH if done else min(int(self._share * _WIDTH), _WIDTH - 1)
        bar = "#" * filled + "." * (_WIDTH - filled)
        line = f"\r[{bar}] step {steps}, log-likelihood {log_likelihood:.3f}"
        print(line, end="\n" if done else "", file=sys.stderr, flush=True)
