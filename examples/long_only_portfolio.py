"""Least expected shortfall without short sales: SciPy's solver on exact gradients."""

import jax
import numpy as np
from scipy import optimize

import tailmix as tm

tm.enable_compilation_cache()
jax.config.update("jax_enable_x64", True)
volatility = np.array([1.0, 1.2, 2.2, 0.8]) / 100
correlation = np.array(
    [[1, 0.5, 0.8, 0.1], [0.5, 1, 0.6, 0.2], [0.8, 0.6, 1, 0.1], [0.1, 0.2, 0.1, 1]]
)
law = tm.MultivariateGH.nig(
    mu=np.array([8, 10, 20, 1]) / 1e4,
    gamma=np.array([-5, -7, -18, 0]) / 1e4,
    dispersion=correlation * np.outer(volatility, volatility),
    shape=1.0,
)

shortfall = jax.jit(jax.value_and_grad(lambda w: 100 * law.project(w).expected_shortfall(0.025)))
best = optimize.minimize(
    shortfall,
    np.full(4, 0.25),
    jac=True,
    method="SLSQP",
    bounds=[(0, 1)] * 4,
    constraints=optimize.LinearConstraint(np.ones(4), 1, 1),
    tol=1e-12,
)
risk, slopes = shortfall(best.x)
contributions = best.x * slopes
print(f"expected shortfall {risk:.3f}%")
print("weights      ", best.x.round(3))
print("contributions", contributions.round(3))
