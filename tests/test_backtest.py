import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import assert_close

import tailmix as tm


def independence(breaches):
    table = np.zeros((2, 2))
    np.add.at(table, (breaches[:-1], breaches[1:]), 1)
    expected = np.outer(table.sum(1), table.sum(0)) / table.sum()
    return 2 * (special.xlogy(table, table) - special.xlogy(table, expected)).sum()


def test_exact_p_values_against_enumeration():
    breaches = np.array([1, 1, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0])
    result = tm.backtest(-2.0 * breaches, 1.0, 0.1)
    orders = [np.isin(range(12), days).astype(int) for days in itertools.combinations(range(12), 4)]
    observed = independence(breaches)
    chance = np.mean([independence(order) >= observed - 1e-9 for order in orders])
    assert_close(result.independence, [observed, chance], 1e-12)
    ratio = 2 * (stats.binom.logpmf(4, 12, 1 / 3) - stats.binom.logpmf(4, 12, 0.1))
    assert_close(result.kupiec, [ratio, stats.binom.sf(3, 12, 0.1)], 1e-12)
    assert_close(result.conditional_coverage.p_value, stats.chi2.sf(ratio + observed, 2), 1e-12)
    assert tm.backtest(np.zeros(12), 1.0, 0.1).independence.p_value == 1


@pytest.mark.parametrize(("days", "tail"), [(250, 0.025), (2500, 0.01)])
@pytest.mark.usefixtures("full_compilation")
def test_size_and_power_by_simulation(days, tail):
    law, rng = tm.GH.student_t(0.0, 1.0, 5.0), np.random.default_rng(0)
    at_risk, shortfall = law.value_at_risk(tail), law.expected_shortfall(tail)

    @jax.jit
    def rejected(x):
        tests = jax.vmap(lambda x: tm.backtest(x, at_risk, tail, shortfall))(x)[-4:]
        return [(test.p_value < 0.05).mean() for test in tests]

    x = rng.standard_t(5, (1000, days))
    sizes = np.array(rejected(x))
    assert (sizes > 0.005).all() and (sizes < 0.07).all(), sizes
    if days > 1000:
        assert rejected(1.3 * x)[0] > 0.9
        assert rejected(np.repeat(x[:, ::2], 2, axis=1))[1] > 0.9
        assert rejected(np.where(x < -at_risk, 1.3 * x, x))[3] > 0.9


def test_laws_series_and_slips():
    rng = np.random.default_rng(0)
    scale = rng.uniform(0.5, 2, 250)
    returns = pd.Series(scale * rng.normal(size=250), pd.date_range("2020", periods=250))
    result = tm.backtest(returns, tm.GH.normal(0.0, scale**2), 0.05)
    assert_close(result.breaches, returns < scale * stats.norm.ppf(0.05), 0)
    assert f"{result.breaches.sum()} breaches of the 5% value at risk in 250 days" in str(result)
    assert len(tm.plot.backtest(result).lines[-1].get_xdata()) == result.breaches.sum()
    rolling = -returns.rolling(50).quantile(0.05).shift()
    assert len(tm.backtest(returns, rolling, 0.05).breaches) == 200
    for arguments, message in [
        ((-rolling, 0.05), "positive loss"),
        ((rolling[::-1], 0.05), "index of returns"),
        ((rolling, 0.95), "may mean 0.05"),
        ((rolling.to_numpy()[1:], 0.05), "must have shape"),
        ((rolling, 0.05, rolling / 2), "at least the value at risk"),
    ]:
        with pytest.raises(ValueError, match=message):
            tm.backtest(returns, *arguments)
