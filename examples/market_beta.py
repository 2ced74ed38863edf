"""Regress the NASDAQ's daily returns on those of the S&P 500 and of oil, with t errors."""

import jax
from returns import load_returns

import tailmix as tm

tm.enable_compilation_cache()
jax.config.update("jax_enable_x64", True)
returns = 100 * load_returns(oil=True).loc[:"2001"].tail(500)
y, z = returns["NASDAQ"], returns[["S&P 500", "oil"]]

choice = tm.select(y, ["normal", "t", "nig"], covariates=z)
fit = tm.fit(y, "t", covariates=z)
errors = tm.inference(fit, y, covariates=z)
print(f"2000 and 2001, in percent\n\n{choice}\n\n{errors}")

crash = fit.predict({"S&P 500": -5.0, "oil": 0.0})
print(
    f"\nIf the S&P 500 falls by 5%, expect {crash.mean():.1f}%, "
    f"and {crash.icdf(0.01):.1f}% on 1 such day in 100."
)
