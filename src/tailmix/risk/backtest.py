"""Backtests of forecasts of value at risk and expected shortfall."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, xlogy
from jax.typing import DTypeLike

from tailmix.distributions.base.law import Law, law_of
from tailmix.distributions.base.returns import Returns
from tailmix.distributions.gh.univariate import GH
from tailmix.fitting.engine.result import Fit
from tailmix.inputs.checks import require
from tailmix.inputs.frames import row_index
from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import has_values, is_traced
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.elementary import common_float, epsilon
from tailmix.risk.measures import small_tail
from tailmix.text import text_table

_FEWEST_BREACHES = 3  # for the skewness that the shortfall test uses


class Verdict(NamedTuple):
    """A test's statistic, and the chance of one so large if the forecasts are right."""

    statistic: Array
    p_value: Array


class Backtest(NamedTuple):
    """The result of `backtest`, which prints as a summary.

    Attributes:
        returns: Shape (n,), without the days that lacked a return or a forecast.
        value_at_risk: The forecasts for those days.
        expected_shortfall: The same, or None.
        tail: The share of days on which a breach was forecast.
        breaches: Shape (n,), true where the loss exceeded the value at risk.
        kupiec: Whether there are too many breaches or too few. The p-value is exact.
        independence: Christoffersen's test of whether a breach changes the chance of one on the
            next day. The p-value is exact, given the number of breaches.
        conditional_coverage: His test of both at once, against a chi-square law.
        shortfall: Whether losses on the days of a breach exceed the expected shortfall, on average
            and in proportion to it. It is NaN without such forecasts, or with under 3 breaches.
    """

    returns: Array
    value_at_risk: Array
    expected_shortfall: Array | None
    tail: Array
    breaches: Array
    kupiec: Verdict
    independence: Verdict
    conditional_coverage: Verdict
    shortfall: Verdict

    def __repr__(self) -> str:
        if not has_values(self) or self.breaches.ndim > 1:
            return f"Backtest(shape {self.breaches.shape})"
        days, count = len(self.breaches), int(np.sum(self.breaches))
        tests = {
            "number of breaches (Kupiec)": self.kupiec,
            "independence (Christoffersen)": self.independence,
            "both (Christoffersen)": self.conditional_coverage,
            "size of the breaches": self.shortfall,
        }
        rows = [
            (name, f"{value:.2f}", f"{p:.2g}", "rejected" if p < 0.05 else "not rejected")
            for name, (value, p) in tests.items()
            if not math.isnan(p)
        ]
        return (
            f"{count} breaches of the {100 * self.tail:.3g}% value at risk in {days} days, where "
            f"{days * self.tail:.1f} are expected\n\n"
        ) + text_table(("test", "statistic", "p-value", "at 5%"), rows)


@in_default_settings
def backtest(
    returns: Numbers,
    forecast: "GH | Fit | Numbers",
    tail: Numbers,
    expected_shortfall: Numbers = None,
) -> Backtest:
    """Compare forecasts of risk with what happened. Days with a NaN are left out.

    Args:
        returns: Shape (n,), in order of time. A loss is a negative return.
        forecast: The law that was forecast for each day, as a batch of shape (n,) or as one law;
            or the value at risk itself, as a positive loss.
        tail: The share of days on which the value at risk should be breached, such as 0.01.
        expected_shortfall: Forecasts of it at the same tail, if `forecast` is not a law.

    Returns:
        A `Backtest`. When traced, a NaN makes every test NaN.

    Example:
        >>> law = tm.GH.student_t(0.0, 1.0, 4.0)
        >>> x = law.sample(jax.random.key(0), 2000)
        >>> bool(tm.backtest(x, tm.GH.normal(0.0, 2.0), 0.005).kupiec.p_value < 0.01)
        True
    """
    tail, law = small_tail(tail, "tail").reshape(()), law_of(forecast)
    if isinstance(law, Law):
        if not isinstance(law, Returns) or expected_shortfall is not None:
            raise ValueError(
                "a law as the forecast must be a scalar GH or Mixture, as from law.project, "
                "and it gives the expected shortfall too"
            )
        forecast, expected_shortfall = law.value_at_risk(tail), law.expected_shortfall(tail)
    series = _aligned(returns, forecast=forecast, expected_shortfall=expected_shortfall)
    return _tests(*series, tail)


def _aligned(returns: Numbers, **forecasts: Numbers) -> list[Any]:
    """Arrays of one length, without the days that have a NaN if that can be seen."""
    days, series = row_index(returns), [as_numbers(returns, "returns")]
    if np.ndim(series[0]) != 1:
        raise ValueError(f"returns must have shape (n,), got {np.shape(series[0])}")
    for name, forecast in forecasts.items():
        if days is not None and (own := row_index(forecast)) is not None and not days.equals(own):
            raise ValueError(f"{name} must have the index of returns; reindex it, or pass arrays")
        values = None if forecast is None else as_numbers(forecast, name)
        if values is not None and np.shape(values) not in ((), (1,), series[0].shape):
            raise ValueError(f"{name} must have shape {series[0].shape}, got {np.shape(values)}")
        xp = jnp if is_traced(values) else np
        series.append(None if values is None else xp.broadcast_to(values, series[0].shape))
    if is_traced(series):
        return series

    complete = ~np.isnan(jax.tree.leaves(series)).any(0)
    series = jax.tree.map(lambda values: np.asarray(values)[complete], series)
    require(complete.sum() > 1, "a backtest needs at least 2 days with a return and a forecast")
    require(np.median(series[1]) > 0, "forecast must be a positive loss, and not a quantile")
    require(
        series[2] is None or (series[2] >= series[1]).all(),
        "expected_shortfall must be a positive loss, and at least the value at risk",
    )
    return series


@jax.jit
def _tests(returns: Array, at_risk: Array, shortfall: Array | None, tail: Array) -> Backtest:
    returns, at_risk, shortfall, tail = common_float((returns, at_risk, shortfall, tail))
    breaches = -returns > at_risk
    kupiec, independence = _kupiec(breaches, tail), _independence(breaches, tail.dtype)
    both = kupiec.statistic + independence.statistic
    excess = jnp.nan * returns if shortfall is None else -returns / shortfall - 1
    tests = kupiec, independence, Verdict(both, jnp.exp(-both / 2)), _mean_excess(excess, breaches)
    spoiled = jnp.isnan(returns + at_risk).any()
    tests = jax.tree.map(lambda value: jnp.where(spoiled, jnp.nan, value), tests)
    return Backtest(returns, at_risk, shortfall, tail, breaches, *tests)


def _log_binomial(n: Array | int, k: Array) -> Array:
    return jnp.where(
        (k >= 0) & (k <= n), gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1), -jnp.inf
    )


def _exact(statistics: Array, log_chances: Array, observed: Array) -> Verdict:
    """From the statistic and the relative chance of every possible outcome."""
    as_large = statistics >= observed - epsilon(observed) ** 0.5 * (1 + observed)
    p_value = jnp.where(as_large, jax.nn.softmax(log_chances.ravel()).reshape(as_large.shape), 0)
    return Verdict(observed, jnp.minimum(p_value.sum(), 1))


def _deviance(count: Array, expected: Array) -> Array:
    return 2 * (xlogy(count, count / jnp.where(count > 0, expected, 1)) - (count - expected))


def _kupiec(breaches: Array, tail: Array) -> Verdict:
    n = len(breaches)
    count = jnp.arange(n + 1, dtype=tail.dtype)
    statistics = _deviance(count, n * tail) + _deviance(n - count, n * (1 - tail))
    log_chances = _log_binomial(n, count) + count * jnp.log(tail / (1 - tail))
    return _exact(statistics, log_chances, statistics[breaches.sum()])


def _independence(breaches: Array, dtype: DTypeLike) -> Verdict:
    """The transitions follow from the number of runs of breaches and from the first and last day,
    and the orders with each of those can be counted."""
    n, count = len(breaches), breaches.sum().astype(dtype)

    def statistic(runs: Array, first: Array, last: Array) -> Array:
        into, out_of, stay = runs - first, runs - last, count - runs
        table = jnp.array([[n - 1 - into - out_of - stay, into], [out_of, stay]])
        expected = table.sum(0) * table.sum(1)[:, None] / (n - 1)
        return jnp.maximum(_deviance(table, expected).sum((0, 1)), 0)

    runs, first, last = jnp.indices((n // 2 + 2, 2, 2)).astype(dtype)
    calm_runs = runs + 1 - first - last
    log_orders = _log_binomial(count - 1, runs - 1) + _log_binomial(n - count - 1, calm_runs - 1)
    seen = breaches[0] + (breaches[1:] & ~breaches[:-1]).sum(), breaches[0], breaches[-1]
    observed = statistic(*(value.astype(dtype) for value in seen))
    verdict = _exact(statistic(runs, first, last), log_orders, observed)
    return choose((count == 0) | (count == n), Verdict(0 * count, 1 + 0 * count), verdict)


def _mean_excess(excess: Array, breaches: Array) -> Verdict:
    """McNeil and Frey's one-sided test, with Hall's correction of the t statistic for skewness."""
    count = breaches.sum().astype(excess.dtype)
    mean = excess.mean(where=breaches)
    deviation = excess.std(where=breaches, ddof=1)
    skewness = (((excess - mean) / deviation) ** 3).mean(where=breaches)
    ratio = mean / deviation
    corrected = ratio + skewness * (ratio**2 / 3 + skewness * ratio**3 / 27 + 1 / (6 * count))
    statistic = jnp.where(count >= _FEWEST_BREACHES, jnp.sqrt(count) * corrected, jnp.nan)
    return Verdict(statistic, GH.student_t(0.0, 1.0, jnp.maximum(count - 1, 1)).sf(statistic))
