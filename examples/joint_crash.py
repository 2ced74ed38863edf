"""How often do the S&P 500, the NASDAQ and oil all crash on one day?"""

import jax
from returns import load_returns

import tailmix as tm

tm.enable_compilation_cache()
jax.config.update("jax_enable_x64", True)
returns = load_returns(oil=True)

margins = {name: tm.fit(series, "nig").dist for name, series in returns.items()}
u = tm.pseudo_observations(returns)
copulas = {family: tm.fit_copula(u, family) for family in ("t", "normal")}
print(copulas["t"])

limits = {name: law.icdf(0.01) for name, law in margins.items()}
levels = {name: 0.01 for name in returns}
expected = {family: len(u) * fit.dist.cdf(levels) for family, fit in copulas.items()}
observed = sum(returns[name] <= float(limit) for name, limit in limits.items()).eq(3).sum()
print(f"\nOf {len(u)} days, all three were in their worst 1% on {observed}. The copulas expect")
for family, days in expected.items():
    print(f"  {family}: {days:.1f}")
