"""Fit GH laws to S&P 500 and NASDAQ returns. Give a file name to save a plot as well."""

import sys

import jax
from returns import load_returns

import tailmix as tm

tm.enable_compilation_cache()
jax.config.update("jax_enable_x64", True)
returns = load_returns()

fit = tm.fit(returns)
print(f"Both indices\n\n{fit}")

for name, series in returns.items():
    choice = tm.select(series)
    best, normal = choice.best.dist, tm.fit(series, "normal").dist
    print(f"\n{name}\n\n{choice}\n")
    print(
        f"Loss exceeded on 1 day in 1,000: {best.value_at_risk(0.001):.1%} by the best fit, "
        f"{-series.quantile(0.001):.1%} in the data, {normal.value_at_risk(0.001):.1%} if normal"
    )

if len(sys.argv) > 1:
    series = returns["S&P 500"]
    ax = tm.plot.histogram(tm.fit(series), series, log=True)
    grid = ax.lines[0].get_xdata()
    ax.plot(grid, tm.fit(series, "normal").dist.prob(grid), "C1--", label="normal")
    ax.set(xlabel="daily log return of the S&P 500, 1999 to 2018")
    ax.legend(frameon=False)
    ax.figure.set_size_inches(7, 2.8)
    ax.figure.savefig(sys.argv[1], dpi=100)
