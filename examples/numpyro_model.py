"""Bayesian regression of NASDAQ on S&P 500 returns, with GH errors of unknown order p."""

import jax
import numpyro
from numpyro import distributions, infer
from returns import load_returns

import tailmix as tm

tm.enable_compilation_cache()

market, nasdaq = 100 * load_returns().to_numpy()[-500:].T


def model():
    beta = numpyro.sample("beta", distributions.Normal(1, 1))
    p = numpyro.sample("p", distributions.Normal(0, 2))
    omega = numpyro.sample("omega", tm.to_numpyro(tm.Gamma(2.0, 1.0)))
    dispersion = numpyro.sample("dispersion", distributions.LogNormal(-2, 2))
    errors = tm.GH(beta * market, 0.0, dispersion, tm.GIG(p, omega, omega))
    with numpyro.plate("days", len(market)):
        numpyro.sample("nasdaq", tm.to_numpyro(errors), obs=nasdaq)


sampler = infer.MCMC(infer.NUTS(model), num_warmup=200, num_samples=300, progress_bar=False)
sampler.run(jax.random.key(0))
sampler.print_summary()
