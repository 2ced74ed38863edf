"""Each operation through each interface, beside the fastest peer that does the same job.

A cell is our time, and in brackets how many times faster that is than the peer.
"""

import math
import re
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import normix
import numpy as np
import numpyro.distributions as pyro
from scipy import special, stats
from tensorflow_probability.substrates import jax as tfp
from timing import best, duration, header, once, ratio, rng, row

import tailmix as tm

tfd = tfp.distributions
KEY = jax.random.key(0)
BUDGET = 0.1  # seconds of repeats for each figure


class Case(NamedTuple):
    name: str
    parameters: tuple
    data: Callable  # n to an array with n rows
    law: Callable  # parameters to our law
    call: Callable  # (law, data) to the result
    peers: dict  # name to function(parameters, data); SciPy's are not traced
    most: int = 10**6  # more rows than this are timed on this many, and scaled
    most_laws: int = 10**5  # the same with a law for each row
    most_for_scipy: int = 10**5


def log_uniform(low, high):
    return 10 ** rng.uniform(low, high)


def scipy_gh(mu, gamma, dispersion, p, a, b):
    skew = gamma * np.sqrt(b / dispersion)
    return stats.genhyperbolic, (p, np.sqrt(a * b + skew**2), skew, mu, np.sqrt(b * dispersion))


def scalar_cases(name, parameters, law, scipy, *, slow=False, positive=False, **traced):
    """One family's density, cdf, quantile and sampler. `slow`: SciPy goes point by point."""
    points = (lambda n: rng.gamma(3, size=n)) if positive else (lambda n: rng.standard_t(5, n))

    def peers(method, scipy_method):
        def by_scipy(theta, x):
            family, arguments = scipy(*theta)
            if method == "sample":
                return family.rvs(*arguments, size=len(x), random_state=rng)
            return getattr(family, scipy_method)(x, *arguments)

        def by_jax(build):
            if method == "sample":
                return lambda theta, x: draw(build(*theta), x)
            return lambda theta, x: getattr(
                peer := build(*theta),
                "quantile" if method == "icdf" and hasattr(peer, "quantile") else method,
            )(x)

        return {"SciPy": by_scipy, **{peer: by_jax(build) for peer, build in traced.items()}}

    yield Case(
        f"{name} log_prob",
        parameters,
        points,
        law,
        lambda law, x: law.log_prob(x),
        peers("log_prob", "logpdf"),
    )
    yield Case(
        f"{name} cdf",
        parameters,
        points,
        law,
        lambda law, x: law.cdf(x),
        peers("cdf", "cdf"),
        10**6,
        10**4,
        100 if slow else 10**5,
    )
    yield Case(
        f"{name} icdf",
        parameters,
        lambda n: rng.uniform(size=n),
        law,
        lambda law, q: law.icdf(q),
        peers("icdf", "ppf"),
        10**5,
        10**3,
        10 if slow else 10**5,
    )
    yield Case(
        f"{name} sample",
        parameters,
        np.arange,
        law,
        draw,
        peers("sample", "rvs"),
        10**6,
        10**4,
        10**6,
    )


def draw(law, x):
    """As many draws as x has rows. The key depends on x, so each lane of a vmap has its own."""
    shape, key = (
        () if tuple(law.batch_shape) else x.shape,
        jax.random.fold_in(KEY, x.ravel()[0].astype(int)),
    )
    return law.sample(shape, key) if isinstance(law, tfd.Distribution) else law.sample(key, shape)


def gh(mu, gamma, dispersion, p, a, b):
    return tm.GH(mu, gamma, dispersion, tm.GIG(p, a, b))


def multivariate_cases(d):
    root = rng.normal(size=(d, 2 * d))
    normal = rng.normal(size=d), rng.normal(size=d) / d, root @ root.T / (2 * d)
    gig = rng.uniform(-3, 3), log_uniform(-1, 1), log_uniform(-1, 1)

    def theirs(mu, gamma, sigma, p, a, b):
        return normix.GeneralizedHyperbolic.from_classical(
            mu=mu, gamma=gamma, sigma=sigma, p=p, a=a, b=b
        )

    def ours(mu, gamma, sigma, p, a, b):
        return tm.MultivariateGH(mu, gamma, sigma, tm.GIG(p, a, b))

    def points(n):
        return rng.standard_t(5, (n, d))

    limits = min(10**6, 10**7 // d), min(10**5, 10**7 // d**2)
    peers = {"normix": lambda theta, x: jax.vmap(theirs(*theta).log_prob)(x)}
    yield Case(
        f"GH log_prob, d = {d}",
        normal + gig,
        points,
        ours,
        lambda law, x: law.log_prob(x),
        peers,
        10**5 if d > 10 else 10**6,
        limits[1],
    )
    peers = {
        "SciPy": lambda theta, x: stats.multivariate_t.logpdf(x, *theta),
        "NumPyro": lambda t, x: pyro.MultivariateStudentT(
            t[2], t[0], jnp.linalg.cholesky(t[1])
        ).log_prob(x),
    }
    if d > 1:
        t = normal[0], normal[2], rng.uniform(2, 10)
        yield Case(
            f"t log_prob, d = {d}",
            t,
            points,
            tm.MultivariateGH.student_t,
            lambda law, x: law.log_prob(x),
            peers,
            *limits,
        )


def cases():
    peers = {
        "SciPy": lambda theta, z: special.kve(*theta, z),
        "TFP": lambda theta, z: tfp.math.log_bessel_kve(*theta, z),
    }
    yield Case(
        "log_kv",
        (rng.uniform(-20, 20),),
        lambda n: 10 ** rng.uniform(-3, 3, n),
        lambda v: v,
        tm.log_kv,
        peers,
    )
    normal = rng.normal(), rng.normal() / 3, log_uniform(-0.5, 0.5)
    yield from scalar_cases(
        "GH", (*normal, rng.uniform(-3, 3), log_uniform(-1, 1), 1.0), gh, scipy_gh, slow=True
    )
    for name, gig in (
        ("near a = 0", (-2.0, log_uniform(-9, -6), 4.0)),
        ("near normal", (1.0, *[log_uniform(2, 2.7)] * 2)),
    ):
        yield from list(scalar_cases(f"GH {name}", normal + gig, gh, scipy_gh, slow=True))[:2]

    def scipy_nig(mu, gamma, dispersion, shape):
        return stats.norminvgauss, scipy_gh(mu, gamma, dispersion, -0.5, shape, shape)[1][1:]

    def tfp_nig(mu, gamma, dispersion, shape):
        scale, beta = (shape * dispersion) ** 0.5, gamma / dispersion
        return tfd.NormalInverseGaussian(mu, scale, (shape / dispersion + beta**2) ** 0.5, beta)

    nig = (*normal, log_uniform(-0.5, 1))
    yield from list(scalar_cases("NIG", nig, tm.GH.nig, scipy_nig, slow=True, TFP=tfp_nig))[::3]
    yield from scalar_cases(
        "t", (normal[0], normal[2], rng.uniform(2, 10)), tm.GH.student_t,
        lambda m, s, dof: (stats.t, (dof, m, s**0.5)),
        NumPyro=lambda m, s, dof: pyro.StudentT(dof, m, s**0.5),
        TFP=lambda m, s, dof: tfd.StudentT(dof, m, s**0.5),
    )  # fmt: skip
    yield from scalar_cases(
        "Gamma", (log_uniform(0, 1), 1.0), tm.Gamma, lambda k, r: (stats.gamma, (k, 0, 1 / r)),
        positive=True, NumPyro=pyro.Gamma,
    )  # fmt: skip
    for d in 1, 10, 100:
        yield from multivariate_cases(d)

    def one_law_a_row(name, call, peers, most=10**4):
        """Operations on laws alone. The data is their order p."""
        return Case(
            name,
            (log_uniform(-1, 1),),
            lambda n: rng.uniform(-3, 3, n),
            lambda omega: omega,
            lambda omega, p: call(tm.GIG(p, omega, omega)),
            peers,
            most,
            most,
            10**3,
        )

    yield one_law_a_row(
        "GIG variance", tm.GIG.variance, {"SciPy": lambda t, p: stats.geninvgauss.var(p, *t)}
    )
    peers = {
        "normix": lambda t, p: jax.vmap(
            lambda p, w: normix.GIG(p=p, a=w, b=w).expectation_params()
        )(*jnp.broadcast_arrays(p, *t))
    }
    yield one_law_a_row("GIG expectation", tm.GIG.expectation, peers)
    peers = {
        "normix": lambda t, p: jax.vmap(lambda p, w: normix.GIG(p=p, a=w, b=w).entropy())(
            *jnp.broadcast_arrays(p, *t)
        )
    }
    yield one_law_a_row("GIG entropy", tm.GIG.entropy, peers)
    yield one_law_a_row(
        "GIG kl_divergence", lambda law: tm.kl_divergence(law, tm.GIG(1.0, 1.0, 1.0)), {}, 10**3
    )
    yield one_law_a_row(
        "GH expected_shortfall",
        lambda law: tm.GH(0.0, 0.1, 1.0, law).expected_shortfall(),
        {},
        10**3,
    )
    yield one_law_a_row("GH mode", lambda law: tm.GH(0.0, 0.1, 1.0, law).mode(), {})
    yield one_law_a_row(
        "GH characteristic_function",
        lambda law: abs(tm.GH(0.0, 0.1, 1.0, law).characteristic_function(1.0)),
        {},
        10**3,
    )


def timed(function, arguments, n, most):
    """(warm, first) seconds. Arguments with n rows are cut to `most` rows."""
    size = min(n, most)
    arguments = jax.tree.map(lambda x: x[:size] if np.shape(x)[:1] == (n,) else x, arguments)
    first = once(function, *arguments)
    return best(function, *arguments, budget=BUDGET) * n / size, first


def fastest_peer(case, theta, x, most, transform=lambda f: f):
    times = {}
    for name, peer in case.peers.items():
        try:
            if name != "SciPy":
                arguments = jax.device_put((theta, x))
                if (name, case.name, transform) == ("TFP", "log_kv", gradient):
                    continue  # it has no gradient in the order, and returns zero
                times[name] = timed(
                    jax.jit(transform(peer)),
                    arguments,
                    len(x),
                    min(most, 10**5 if name == "normix" else most),
                )[0]
            elif transform(peer) is peer:
                times[name] = timed(peer, (theta, x), len(x), min(most, case.most_for_scipy))[0]
        except (NotImplementedError, TypeError, ValueError, AttributeError):
            continue  # this peer does not offer the operation through this interface
    return min(times.items(), key=lambda item: item[1], default=("", math.nan))


def gradient(function):
    return jax.grad(lambda *arguments: function(*arguments).sum())


def measure(case, n, dtype):
    theta, x = jax.tree.map(lambda x: np.asarray(x, dtype), (case.parameters, case.data(n)))
    laws = min(n, case.most_laws)
    each = tuple(np.repeat(value[None], laws, axis=0) for value in theta)

    def ours(theta, x):
        return case.call(case.law(*theta), x)

    def cell(seconds, peer):
        return duration(seconds) + (f" ({ratio(peer[1] / seconds)} {peer[0]})" if peer[0] else "")

    peer, on_device = fastest_peer(case, theta, x, case.most), jax.device_put((theta, x))
    law = case.law(*theta)
    eager, first = timed(lambda x: case.call(law, x), on_device[1:], n, case.most)
    cells = [
        cell(eager, peer),
        cell(timed(jax.jit(ours), on_device, n, case.most)[0], peer),
        "",
        "",
    ]
    if n > 1:
        if "sample" not in case.name:
            cells[2] = cell(
                timed(jax.jit(jax.vmap(ours, (None, 0))), on_device, n, case.most)[0], peer
            )
        by_law = jax.vmap(ours)
        seconds = timed(jax.jit(by_law), jax.device_put((each, x[:laws])), laws, laws)[0]
        cells[3] = cell(
            seconds, fastest_peer(case, each, x[:laws], laws) if x.ndim == 1 else ("", 0)
        )
        cells[3] = cells[3].replace(duration(seconds), duration(seconds * n / laws), 1)
    most = case.most if "cdf" not in case.name else case.most_laws
    slope = timed(jax.jit(gradient(ours)), on_device, n, most)[0]
    return (
        *cells,
        cell(slope, fastest_peer(case, theta, x, min(most, 10**5), gradient)),
        duration(first),
    )


def main(pattern):
    warnings.simplefilter("ignore")
    interfaces = "eager", "jit", "vmap over data", "a law a point", "grad", "first call"
    header("Operations", "operation", "n", "type", *interfaces)
    for case in cases():
        for n, dtype in (1, "float64"), (10**3, "float64"), (10**6, "float64"), (10**6, "float32"):
            if re.search(pattern, f"{case.name} {n} {dtype}"):
                with jax.enable_x64(dtype == "float64"):
                    row(
                        case.name,
                        f"{n:.0e}".replace("e+0", "e") if n > 1 else 1,
                        dtype,
                        *measure(case, n, dtype),
                    )
                jax.clear_caches()
