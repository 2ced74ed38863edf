"""Backtest 1% value at risk on the S&P 500, with every rolling-window refit in one call."""

import jax
import numpy as np
from returns import load_returns
from scipy import stats

import tailmix as tm

tm.enable_compilation_cache()
jax.config.update("jax_enable_x64", True)
WINDOW, REFIT_EVERY, TAIL = 500, 20, 0.01

returns = load_returns()["S&P 500"].to_numpy()
spans = np.lib.stride_tricks.sliding_window_view(returns, WINDOW + REFIT_EVERY)[::REFIT_EVERY]
past, future = spans[:, :WINDOW], spans[:, WINDOW:]

fits = jax.vmap(lambda x: tm.fit(x, "nig"))(past)
print(f"{fits.converged.sum()} of {len(past)} fits converged")
laws = {"nig": fits.dist, "normal": tm.GH.normal(past.mean(1), past.var(1))}
breaches = {
    name: int((-future > law.value_at_risk(TAIL)[:, None]).sum()) for name, law in laws.items()
}
for name, count in breaches.items():
    p_value = stats.binomtest(count, future.size, TAIL).pvalue
    print(
        f"{name}: {count} breaches, where {TAIL * future.size:.0f} are expected (p = {p_value:.1g})"
    )
print("Both ignore that volatility clusters; see garch_nig.py.")
