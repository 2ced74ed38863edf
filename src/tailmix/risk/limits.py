"""Checking the bounds, current weights and trading costs of a portfolio."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.inputs.checks import Constraint, finite, if_in_percent, non_negative, not_nan
from tailmix.inputs.frames import Labels
from tailmix.inputs.names import matched
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.elementary import epsilon
from tailmix.risk.bounded import Limits

_MOST_INVESTED = 5  # beyond which current weights are surely percentages or amounts
_ROUNDING = 1e-6  # of a sum of weights


def read_limits(
    law: MultivariateGH, bounds: tuple[Numbers, Numbers] | None, current: Numbers, cost: Numbers
) -> Limits | None:
    """None if nothing limits the weights."""
    if current is None and cost is not None:
        raise ValueError("cost needs current, the weights that are held before trading")
    if bounds is None and cost is None:
        return None
    if bounds is not None and not (isinstance(bounds, tuple | list) and len(bounds) == 2):
        raise ValueError("bounds must be a pair (low, high), each None, a number or one an asset")

    def per_asset(
        value: Numbers, default: float, name: str, rule: Constraint, **absent: Any
    ) -> Any:
        value = rule.unrounded(
            matched(law._names, default if value is None else value, name, **absent), name
        )
        if np.shape(value) not in ((), (law.dimension,)):
            raise ValueError(
                f"{name} must be a number or have shape ({law.dimension},), got {np.shape(value)}"
            )
        return (jnp if is_traced(value) else np).broadcast_to(value, (law.dimension,))

    low, high = bounds or (None, None)
    limits = Limits(
        low=per_asset(low, -np.inf, "the lower bound", not_nan),
        high=per_asset(high, np.inf, "the upper bound", not_nan),
        current=per_asset(current, 0.0, "current", finite, absent=0),
        cost=per_asset(cost, 0.0, "cost", non_negative),
    )
    if not is_traced(limits.low, limits.high):
        _check_bounds(np.asarray(limits.low), np.asarray(limits.high), law.columns)
    if not is_traced(limits.current) and (total := np.sum(limits.current)) > _MOST_INVESTED:
        raise ValueError(f"current must be shares of the portfolio, but they sum to {total:g}")
    return limits


def _check_bounds(low: np.ndarray, high: np.ndarray, columns: Labels | None) -> None:
    if (crossed := (low > high) | (low == np.inf) | (high == -np.inf)).any():
        index = int(crossed.argmax())
        raise ValueError(
            f"the bounds of asset {repr(columns[index]) if columns else index} leave no room: "
            f"{low[index]:g} to {high[index]:g}"
        )
    if (low >= 0).all() and (in_percent := (high > 1) & (high < 100)).any():
        bound = float(high[in_percent][0])
        raise ValueError(f"without short sales no weight can reach {bound:g}{if_in_percent(bound)}")
    if low.sum() > 1 + _ROUNDING:
        raise ValueError(f"the lower bounds sum to {low.sum():.6g}, but the weights must sum to 1")
    if high.sum() < 1 - _ROUNDING:
        raise ValueError(f"the upper bounds sum to {high.sum():.6g}, but the weights must sum to 1")


def check_target(target: Array, mean: Array, limits: Limits) -> None:
    """Raise if no weights within the bounds have this expected return."""
    means, low, high = (np.asarray(x, float) for x in (mean, limits.low, limits.high))
    least, most = -_highest_return(-means, low, high), _highest_return(means, low, high)
    rounding = 16 * epsilon(mean) * np.abs(means).max()
    targets = np.ravel(target)
    if (outside := (targets < least - rounding) | (targets > most + rounding)).any():
        raise ValueError(
            f"no portfolio within the bounds has a return of {targets[outside][0]:.6g}: "
            f"they allow {least:.6g} to {most:.6g}"
        )


def _highest_return(mean: np.ndarray, low: np.ndarray, high: np.ndarray) -> float:
    """By duality, the least over thresholds, with better assets at `high` and worse at `low`."""
    excess = mean - mean[:, None]
    gains = excess * np.where(excess > 0, high, np.where(excess < 0, low, 0))
    return float((mean + gains.sum(1)).min())
