"""The main operations beside their fastest peer, in float64."""

import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import normix
import numpy as np
from arch.data import sp500
from scipy import special, stats
from tensorflow_probability.substrates import jax as tfp
from timing import best, duration, header, jitted, once, ratio, rng, row

import tailmix as tm

N = 100_000
LAW, PEER = tm.GH(0.0, 0.3, 1.0, tm.GIG(-1.3, 2.16, 1.0)), stats.genhyperbolic(-1.3, 1.5, 0.3)


def compare(name, ours, **peers):
    peer = min(peers, key=peers.get)
    row(
        name,
        duration(ours),
        peer.replace("_", " "),
        duration(peers[peer]),
        ratio(peers[peer] / ours),
    )


def kernel():
    v, z = rng.uniform(-20, 20, N), 10 ** rng.uniform(-2, 2, N)
    for name, order in ("an order per point", v), ("one order", rng.uniform(1, 10)):
        peers = {
            "SciPy": best(special.kve, order, z),
            "TFP": jitted(tfp.math.log_bessel_kve, order, z),
        }
        compare(f"`log_kv`, {name}, 1e5", jitted(tm.log_kv, order, z), **peers)
    ours, theirs = (
        jitted(jax.grad(lambda v, z, f=f: f(v, z).sum(), (0, 1)), v, z)
        for f in (tm.log_kv, normix.log_kv)
    )
    compare("`log_kv`, both gradients, 1e5", ours, normix=theirs)


def densities():
    x = rng.standard_t(5, N)
    compare("`GH.log_prob`, 1e5", jitted(tm.GH.log_prob, LAW, x), SciPy=best(PEER.logpdf, x))
    x = rng.standard_t(5, (N, 10))
    mu, gamma, sigma = jnp.zeros(10), jnp.full(10, 0.1), jnp.eye(10) + 0.3
    theirs = normix.GeneralizedHyperbolic.from_classical(
        mu=mu, gamma=gamma, sigma=sigma, p=-1.3, a=1.0, b=2.0
    )
    ours, theirs = (
        jitted(lambda law, x: jax.vmap(law.log_prob)(x), law, x)
        for law in (tm.MultivariateGH(mu, gamma, sigma, tm.GIG(-1.3, 1.0, 2.0)), theirs)
    )
    compare("`MultivariateGH.log_prob`, 1e5 x 10", ours, normix=theirs)
    compare("the same", ours, whitening_alone=jitted(lambda x, m, w: (x - m) @ w, x, mu, sigma))


def tails():
    x, q = rng.standard_t(5, 10_000), rng.uniform(size=10_000)
    # SciPy takes points one at a time, so it is timed on a few and scaled.
    cdf, ppf = best(PEER.cdf, x[:500]) / 500, best(PEER.ppf, q[:50]) / 50
    each = LAW.broadcast_to(x.shape)
    for name, law, size in (
        ("one law, 1e4", LAW, len(x)),
        ("a law a point, 1e4", each, len(x)),
        ("one point", LAW, 1),
    ):
        compare(f"`GH.cdf`, {name}", jitted(tm.GH.cdf, law, x[:size]), SciPy=cdf * size)
        compare(f"`GH.icdf`, {name}", jitted(tm.GH.icdf, law, q[:size]), SciPy=ppf * size)
    ours = jitted(lambda law, key: law.sample(key, 10 * N), LAW, jax.random.key(0))
    compare("`GH.sample`, 1e6", ours, SciPy=best(lambda: PEER.rvs(10 * N, random_state=rng)))


def inversions():
    p, delta, omega = (
        rng.uniform(-5, 5, 10_000),
        *10 ** rng.uniform([[-3], [-4]], [[3], [3]], (2, 10_000)),
    )
    eta = tm.GIG.from_delta_omega(p, delta, omega).expectation()
    theirs = np.median([best(normix.GIG.from_expectation, one, budget=0) for one in eta[:9]])
    compare(
        "`GIG.from_expectation`, each of 1e4",
        jitted(jax.vmap(tm.GIG.from_expectation), eta) / len(eta),
        normix=theirs,
    )
    x = rng.normal(size=10 * N)
    compare(
        "`NormalGamma.update`, 1e6",
        best(tm.NormalGamma(0, 1, 1, 1).update, x),
        NumPy_mean_and_var=best(lambda: (x.mean(), x.var())),
    )


def first_fit(package, call):
    program = (
        f"import jax; jax.config.update('jax_enable_x64', True); import numpy, {package}\n"
        "rng = numpy.random.default_rng(0)\n"
        "x = rng.normal(size=(1769, 6)) * rng.wald(1, 1, (1769, 1)) ** 0.5\n"
        f"jax.block_until_ready({package}.{call})"
    )
    return once(lambda: subprocess.run([sys.executable, "-c", program], check=True).returncode)


def normix_fit(x):
    return normix.GeneralizedHyperbolic.default_init(x).fit(x).model


def fits():
    x = np.diff(np.log(sp500.load()["Adj Close"].to_numpy()))
    compare(
        "`fit`, S&P 500, 5,030 returns", best(tm.fit, x), SciPy=best(stats.genhyperbolic.fit, x)
    )
    law = tm.MultivariateGH(np.zeros(6), np.full(6, 0.05), np.eye(6) + 0.5, tm.GIG(-0.9, 0.4, 1.0))
    for n in 1769, N:
        x = np.asarray(law.sample(jax.random.key(n), n))
        compare(f"`fit`, {n:,} x 6", best(tm.fit, x), normix=best(normix_fit, x))
    theirs = first_fit("normix", "GeneralizedHyperbolic.default_init(x).fit(x).model")
    compare("import and first `fit`", first_fit("tailmix", "fit(x).dist"), normix=theirs)
    windows = np.asarray(law.marginal(range(5)).sample(jax.random.key(0), (1000, 500)))
    with warnings.catch_warnings(action="ignore"):
        loop = best(lambda: [tm.fit(x) for x in windows])
    compare(
        "1,000 fits of 500 x 5 under `vmap`", jitted(jax.vmap(tm.fit), windows), our_own_loop=loop
    )


def main():
    header("Headlines", "operation", "tailmix", "fastest peer", "its time", "speed-up")
    for part in kernel, densities, tails, inversions, fits:
        part()
