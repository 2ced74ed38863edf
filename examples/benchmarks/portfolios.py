"""Long-only portfolios of least expected shortfall, and the other daily tasks of risk work."""

import jax
import numpy as np
from scipy import optimize
from skfolio import RiskMeasure
from skfolio.datasets import load_sp500_dataset
from skfolio.optimization import MeanRisk, RiskBudgeting
from timing import best, duration, header, jitted, once, ratio, rng, row

import tailmix as tm


def compare(name, call, peer="", seconds=None):
    first, warm = once(call), best(call)
    theirs = ("", "") if seconds is None else (duration(seconds), ratio(seconds / warm))
    row(name, duration(first), duration(warm), peer, *theirs)


def by_slsqp(law):
    risk = jax.jit(jax.value_and_grad(lambda w: 100 * law.project(w).expected_shortfall()))
    start, budget = np.full(law.dimension, 1 / law.dimension), np.ones(law.dimension)
    options = {"jac": True, "method": "SLSQP", "tol": 1e-10, "options": {"maxiter": 1000}}
    limits = {
        "bounds": optimize.Bounds(0, 1),
        "constraints": optimize.LinearConstraint(budget, 1, 1),
    }
    risk(start)
    return once(lambda: optimize.minimize(risk, start, **options, **limits).x)


def main():
    header("Portfolios", "task", "first call", "warm", "peer", "its time", "speed-up")
    returns = load_sp500_dataset().pct_change()[-2500:]
    law, current = tm.fit(returns, "nig").dist, np.full(20, 0.05)

    def least(law, **options):
        return lambda: tm.minimum_risk_portfolio(law, bounds=(0, 1), **options)

    scenarios = best(MeanRisk(risk_measure=RiskMeasure.CVAR).fit, returns)
    compare("long only, 20 stocks", least(law), "skfolio", scenarios)
    compare("the same with costs", least(law, current=current, cost=1e-3))
    scenarios = best(RiskBudgeting(risk_measure=RiskMeasure.CVAR).fit, returns)
    compare("risk parity, 20 stocks", lambda: tm.risk_parity_portfolio(law), "skfolio", scenarios)
    capped = jax.vmap(lambda cap: tm.minimum_risk_portfolio(law, bounds=(0, cap)))
    each = jitted(capped, rng.uniform(0.1, 1, 100)) / 100
    row("long only, each of 100 under `vmap`", "", duration(each), "", "", "")

    factors = tm.LowRank(
        rng.normal([1, 0, 0, 0, 0], 0.4, (500, 5)) / 100, rng.uniform(1, 6, 500) / 1e4
    )
    mu, gamma = rng.normal(8e-4, 4e-4, 500), rng.normal(-4e-4, 4e-4, 500)
    for name, dispersion in ("a full matrix", factors.dense()), ("5 factors", factors):
        wide = tm.MultivariateGH.nig(mu, gamma, dispersion, 1.0)
        compare(f"long only, 500 assets, {name}", least(wide), "SLSQP", by_slsqp(wide))

    x, forecasts = returns.to_numpy() @ current, np.full(2500, 0.03)
    compare("backtest of 2,500 days", lambda: tm.backtest(x, forecasts, 0.01, 1.5 * forecasts))
