"""From prices to a backtested portfolio of shares and oil, refitted and rebalanced each month."""

import jax
import numpy as np
import pandas as pd
from arch.data import nasdaq, sp500, wti

import tailmix as tm

tm.enable_compilation_cache()
jax.config.update("jax_enable_x64", True)
WINDOW, MONTH, TAIL = 500, 20, 0.025

prices = {"S&P 500": sp500.load()["Adj Close"], "NASDAQ": nasdaq.load()["Adj Close"]}
prices = pd.DataFrame(prices).join(wti.load()["DCOILWTICO"].rename("oil")).dropna()
returns = prices.pct_change().dropna()

weights, forecasts, realised = np.full(3, 1 / 3), [], []
for today in range(WINDOW, len(returns) - MONTH, MONTH):
    law = tm.fit(returns[today - WINDOW : today], "nig").dist
    best = tm.minimum_risk_portfolio(law, tail=TAIL, bounds=(0, 0.6), current=weights, cost=0.001)
    weights = best.weights
    forecasts += [(law.project(weights).value_at_risk(TAIL), best.risk)] * MONTH
    realised += list(returns[today : today + MONTH].to_numpy() @ np.asarray(weights))

print(best, tm.risk_contributions(law, weights, tail=TAIL), sep="\n\n")
crash = law.project(weights, given={"oil": -0.1})
print(f"\nExpected return on a day when oil falls 10%: {crash.mean():.1%}\n")

value_at_risk, shortfall = np.transpose(forecasts)
result = tm.backtest(realised, value_at_risk, TAIL, expected_shortfall=shortfall)
print(result)
print("\nBreaches cluster because volatility does. For that, see tm.to_arch and garch_nig.py.")
