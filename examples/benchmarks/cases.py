"""The operations to time, with parameters from a fresh seed, and how each peer does them."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import normix
import numpy as np
import numpyro.distributions as pyro
from scipy import special, stats
from tensorflow_probability.substrates import jax as tfp
from timing import rng

import tailmix as tm

tfd = tfp.distributions
KEY = jax.random.key(0)


class Case(NamedTuple):
    name: str
    parameters: tuple
    law: Callable  # parameters to our law
    call: Callable  # (law, data) to the result
    data: Callable | None = None  # (n, whether under vmap) to n rows; None to have n laws instead
    peers: dict = {}  # noqa: RUF012 - name to function(parameters, data); SciPy's are not traced
    unfair: tuple = ()  # (peer, interface) where the peer does not do the job
    sizes: tuple = (1, 10**3, 10**6)
    interfaces: tuple = ("eager", "jit", "vmap over data", "vmap over laws", "grad")
    most: int = 10**6  # rows that fit in memory
    most_laws: int = 10**6


def log_uniform(low, high):
    return 10 ** rng.uniform(low, high)


def returns(*event):
    return lambda n, _: rng.standard_t(5, (n, *event))


def positives(n, _):
    return rng.gamma(3, size=n)


def probabilities(n, _):
    return rng.uniform(size=n)


def keys(n, mapped):
    """A key, or one for each lane, and an empty array whose shape says how many draws to make."""
    return jax.random.split(KEY, n) if mapped else KEY, np.zeros((n, 0))


def apply(law, method, x):
    if method != "sample":
        return getattr(law, "quantile" if method == "icdf" and is_tfp(law) else method)(x)
    key, shape = x[0], x[1].shape[:-1]
    return law.sample(shape, key) if is_tfp(law) else law.sample(key, shape)


def is_tfp(law):
    return isinstance(law, tfd.Distribution)


def gh(mu, gamma, dispersion, p, a, b):
    return tm.GH(mu, gamma, dispersion, tm.GIG(p, a, b))


def multivariate_gh(mu, gamma, sigma, p, a, b):
    return tm.MultivariateGH(mu, gamma, sigma, tm.GIG(p, a, b))


def normix_gh(*theta):
    names = "mu", "gamma", "sigma", "p", "a", "b"
    return normix.GeneralizedHyperbolic.from_classical(**dict(zip(names, theta, strict=True)))


def scipy_gh(mu, gamma, dispersion, p, a, b):
    skew = gamma * np.sqrt(b / dispersion)
    return stats.genhyperbolic, (p, np.sqrt(a * b + skew**2), skew, mu, np.sqrt(b * dispersion))


def scipy_gig(p, a, b):
    return stats.geninvgauss, (p, np.sqrt(a * b), 0, np.sqrt(b / a))


def scipy_nig(mu, gamma, dispersion, shape):
    return stats.norminvgauss, scipy_gh(mu, gamma, dispersion, -0.5, shape, shape)[1][1:]


def tfp_nig(mu, gamma, dispersion, shape):
    scale, beta = (shape * dispersion) ** 0.5, gamma / dispersion
    return tfd.NormalInverseGaussian(mu, scale, (shape / dispersion + beta**2) ** 0.5, beta)


def gig_parameters():
    return rng.uniform(-3, 3), log_uniform(-1, 1), log_uniform(-1, 1)


def multivariate_parameters(d):
    root = rng.normal(size=(d, 2 * d))
    return rng.normal(size=d), rng.normal(size=d) / d, root @ root.T / (2 * d), *gig_parameters()


def scalar_cases(name, parameters, law, scipy, points=None, methods="", **traced):
    """One family's density, cdf, quantile and sampler, or the `methods` among them."""
    points = points or returns()
    every = (
        ("log_prob", "logpdf", points),
        ("cdf", "cdf", points),
        ("icdf", "ppf", probabilities),
        ("sample", "rvs", keys),
    )
    for method, scipy_method, data in every:

        def by_scipy(theta, x, method=scipy_method):
            family, arguments = scipy(*theta)
            if method == "rvs":
                return family.rvs(*arguments, size=len(x[1]), random_state=rng)
            return getattr(family, method)(x, *arguments)

        def through(build, method=method):
            return lambda theta, x: apply(build(*theta), method, x)

        if not methods or method in methods.split():
            peers = {"SciPy": by_scipy, **{peer: through(build) for peer, build in traced.items()}}
            yield Case(
                f"{name} {method}", parameters, law,
                lambda law, x, method=method: apply(law, method, x), data, peers,
            )  # fmt: skip


def scalar_families():
    normal = mu, _, dispersion = rng.normal(), rng.normal() / 3, log_uniform(-0.5, 0.5)
    yield from scalar_cases("GH", normal + gig_parameters(), gh, scipy_gh)
    for name, gig in (
        ("near a = 0", (-2.0, log_uniform(-9, -6), 4.0)),
        ("near normal", (1.0, *[log_uniform(2, 2.7)] * 2)),
    ):
        yield from scalar_cases(f"GH {name}", normal + gig, gh, scipy_gh, methods="log_prob cdf")
    nig = (*normal, log_uniform(-0.5, 1))
    yield from scalar_cases("NIG", nig, tm.GH.nig, scipy_nig, None, "log_prob sample", TFP=tfp_nig)
    yield from scalar_cases(
        "t", (mu, dispersion, rng.uniform(2, 10)), tm.GH.student_t,
        lambda m, s, dof: (stats.t, (dof, m, s**0.5)),
        NumPyro=lambda m, s, dof: pyro.StudentT(dof, m, s**0.5),
        TFP=lambda m, s, dof: tfd.StudentT(dof, m, s**0.5),
    )  # fmt: skip
    yield from scalar_cases("GIG", gig_parameters(), tm.GIG, scipy_gig, positives)
    yield from scalar_cases(
        "Gamma", (log_uniform(0, 1), 1.0), tm.Gamma, lambda k, r: (stats.gamma, (k, 0, 1 / r)),
        positives, NumPyro=pyro.Gamma, TFP=tfd.Gamma,
    )  # fmt: skip


def multivariate_cases(d):
    theta, limits = multivariate_parameters(d), {"most": 10**7 // d, "most_laws": 10**7 // d**2}

    def log_prob(law, x):
        return law.log_prob(x)

    def by_normix(theta, x):
        return jnp.vectorize(normix_gh(*theta).log_prob, signature="(d)->()")(x)

    def by_numpyro(theta, x):
        mu, sigma, dof = theta
        return pyro.MultivariateStudentT(dof, mu, jnp.linalg.cholesky(sigma)).log_prob(x)

    name, peers = f"GH log_prob, d = {d}", {"normix": by_normix}
    yield Case(name, theta, multivariate_gh, log_prob, returns(d), peers, **limits)
    if d > 1:
        peers = {"SciPy": lambda t, x: stats.multivariate_t.logpdf(x, *t), "NumPyro": by_numpyro}
        yield Case(
            f"t log_prob, d = {d}", (theta[0], theta[2], rng.uniform(2, 10)),
            tm.MultivariateGH.student_t, log_prob, returns(d), peers,
            (("SciPy", "vmap over laws"),), **limits,
        )  # fmt: skip
        yield Case(
            f"GH sample, d = {d}", theta, multivariate_gh, lambda law, x: apply(law, "sample", x),
            keys, **limits,
        )  # fmt: skip


def on_laws(name, parameters, law, call, most=10**6, **peers):
    """An operation without data. Here n counts laws."""
    peers = {peer: lambda theta, _, f=function: f(*theta) for peer, function in peers.items()}
    return Case(
        name, parameters, law, lambda law, _: call(law), None, peers, most=most, most_laws=most
    )


def mixing_law_cases():
    theta, other = gig_parameters(), gig_parameters()

    def case(name, call, theirs, **peers):
        def by_normix(p, a, b):
            return theirs(normix.GIG(p=p, a=a, b=b))

        return on_laws(f"GIG {name}", theta, tm.GIG, call, normix=by_normix, **peers)

    def by_scipy(method):
        return lambda *theta: getattr(stats.geninvgauss, method)(*scipy_gig(*theta)[1])

    yield case("mean", tm.GIG.mean, normix.GIG.mean, SciPy=by_scipy("mean"))
    yield case("variance", tm.GIG.variance, normix.GIG.var, SciPy=by_scipy("var"))
    yield case("expectation", tm.GIG.expectation, normix.GIG.expectation_params)
    yield case("log_partition", tm.GIG.log_partition, normix.GIG.log_partition)
    yield case("entropy", tm.GIG.entropy, normix.GIG.entropy)
    yield case("fisher_information", tm.GIG.fisher_information, normix.GIG.fisher_information)
    second, their_second = tm.GIG(*map(np.float32, other)), normix.GIG(*other)
    for name in "kl_divergence", "squared_hellinger":
        yield case(
            name,
            lambda law, f=getattr(tm, name): f(law, second),  # noqa: B008
            lambda law, f=getattr(normix, name): f(law, their_second),  # noqa: B008
        )
    eta = (np.asarray(tm.GIG(*theta).expectation()),)
    yield on_laws("GIG from_expectation", eta, jnp.asarray, tm.GIG.from_expectation)


def mixture_cases():
    theta = 0.1, 0.2, 1.0, *gig_parameters()

    def by_scipy(*theta):
        return stats.genhyperbolic.stats(*scipy_gh(*theta)[1], moments="k")

    yield on_laws("GH excess_kurtosis", theta, gh, tm.GH.excess_kurtosis, SciPy=by_scipy)
    yield on_laws("GH log_mgf", theta, gh, lambda law: law.log_mgf(-0.1))
    yield on_laws(
        "GH kl_divergence", theta, gh, lambda law: tm.kl_divergence(law, law.affine(2.0)), 1000
    )
    yield on_laws("GH mode", theta, gh, tm.GH.mode)
    yield on_laws("GH expected_shortfall", theta, gh, tm.GH.expected_shortfall)
    yield on_laws("GH characteristic_function", theta, gh, lambda x: x.characteristic_function(1.0))
    theta, weights = multivariate_parameters(10), np.full(10, 0.1, np.float32)

    def case(name, call, theirs=None):
        peers = {"normix": lambda *theta: theirs(normix_gh(*theta))} if theirs else {}
        return on_laws(f"{name}, d = 10", theta, multivariate_gh, call, 10**5, **peers)

    yield case("GH covariance", lambda law: law.covariance(), lambda law: law.cov())
    yield case("GH project", lambda law: law.project(weights), lambda law: law.project(weights))
    yield case("GH conditional", lambda law: law.conditional([0, 1, 2], weights[:3]))
    yield case(
        "JointGH expectation",
        lambda law: law.joint().expectation(),
        lambda law: law.joint.expectation_params(),
    )
    yield case(
        "JointGH entropy", lambda law: law.joint().entropy(), lambda law: law.joint_entropy()
    )


def estimation_cases():
    """Operations that reduce all n rows, which `vmap` cannot split."""
    whole = {"sizes": (10**3, 10**6), "interfaces": ("eager", "jit", "grad")}
    prior = 0.0, 1.0, 2.0, 1.0
    yield Case(
        "NormalGamma update", prior, tm.NormalGamma, tm.NormalGamma.update, returns(), **whole
    )
    yield Case(
        "characteristic_value", prior, tm.NormalGamma,
        lambda prior, x: tm.characteristic_value(x, prior=prior), returns(), **whole,
    )  # fmt: skip
    theta = 0.1, 0.2, 1.0, *gig_parameters()
    yield Case("goodness_of_fit", theta, gh, tm.goodness_of_fit, returns(), **whole)
    for d in 1, 10, 100:
        law = multivariate_gh(*multivariate_parameters(d))

        def rows(n, _, law=law):
            return np.asarray(law.sample(KEY, n))

        yield Case(
            f"fit, d = {d}", (), lambda: None, lambda _, x: tm.fit(x).dist, rows,
            sizes=(10**3, 10**6), interfaces=("eager", "jit") if d == 10 else ("eager",),
            most=10**7 // d,
        )  # fmt: skip


def pair_cases():
    """Laws whose events have two parts."""

    def pairs(n, _):
        return np.stack([rng.normal(size=n), rng.gamma(3, size=n)], axis=-1)

    theta, prior = (0.1, 0.2, 1.0, *gig_parameters()), (0.0, 1.0, 4.0, 1.0)
    yield Case("JointGH log_prob", theta, gh, lambda law, x: law.joint().log_prob(*x.T), pairs)
    yield Case("NormalGamma log_prob", prior, tm.NormalGamma, tm.NormalGamma.log_prob, pairs)
    yield Case(
        "NormalGamma sample", prior, tm.NormalGamma, lambda law, x: apply(law, "sample", x), keys
    )


def composite_cases():
    """Mixtures, copulas and joint probabilities."""
    limits = {"most": 10**5, "most_laws": 10**4}
    theta = np.array([0.5, 0.3, 0.2]), rng.normal(size=3) * 3, np.ones(3), rng.uniform(3, 9, 3)

    def by_numpyro(theta, x):
        weights, mu, dispersion, dof = theta
        each = pyro.StudentT(dof, mu, dispersion**0.5)
        return pyro.MixtureSameFamily(pyro.Categorical(weights), each).log_prob(x)

    def mixture(weights, *each):
        return tm.Mixture(weights, tm.GH.student_t(*each))

    yield Case(
        "Mixture log_prob", theta, mixture, tm.Mixture.log_prob, returns(), {"NumPyro": by_numpyro}
    )
    yield Case("Mixture icdf", theta, mixture, tm.Mixture.icdf, probabilities, **limits)
    yield Case("Mixture sample", theta, mixture, lambda law, x: apply(law, "sample", x), keys)

    def copula(*theta):
        return tm.Copula(multivariate_gh(*theta))

    def levels(n, _):
        return rng.uniform(size=(n, 5))

    theta = multivariate_parameters(5)
    yield Case("Copula log_prob, d = 5", theta, copula, tm.Copula.log_prob, levels, **limits)
    yield Case(
        "Copula sample, d = 5", theta, copula, lambda law, x: apply(law, "sample", x), keys,
        **limits,
    )  # fmt: skip
    yield Case(
        "GH cdf, d = 5", theta, multivariate_gh, tm.MultivariateGH.cdf, returns(5), sizes=(1, 10)
    )


def procedures():
    """Tasks that are called once, and eagerly."""
    mu, gamma, *rest = multivariate_parameters(10)
    theta = mu / 100, gamma / 10, *rest  # larger means could make leverage pay without bound
    x = np.asarray(multivariate_gh(*theta).sample(KEY, 1000))
    fit = functools.cache(lambda dtype: tm.fit(x.astype(dtype), "nig"))

    def case(name, call, n=1000):
        return Case(
            f"{name}, d = 10", theta, multivariate_gh, call, lambda *_: x, sizes=(n,),
            interfaces=("eager",),
        )  # fmt: skip

    yield case("fit_gradient", lambda _, x: tm.fit_gradient(x, "nig"))
    yield case("select", lambda _, x: tm.select(x).ranking)
    yield case("inference", lambda _, x: tm.inference(fit(x.dtype), x))
    yield case("online_step", lambda _, x: tm.online_step(tm.online_init(fit(x.dtype)), x))
    yield case(
        "monte_carlo_kl", lambda law, x: tm.monte_carlo_kl(law, fit(x.dtype).dist, KEY, 1000)
    )
    yield case("minimum_risk_portfolio", lambda law, _: tm.minimum_risk_portfolio(law), n=1)


def cases():
    peers = {
        "SciPy": lambda theta, z: special.kve(*theta, z),
        "TFP": lambda theta, z: tfp.math.log_bessel_kve(*theta, z),
        "normix": lambda theta, z: normix.log_kv(*theta, z),
    }
    yield Case(
        "log_kv", (rng.uniform(-20, 20),), jnp.asarray, tm.log_kv,
        lambda n, _: 10 ** rng.uniform(-3, 3, n), peers,
        (("TFP", "grad"),),  # it returns zero for the gradient in the order
    )  # fmt: skip
    yield from scalar_families()
    for d in 1, 10, 100:
        yield from multivariate_cases(d)
    yield from mixing_law_cases()
    yield from mixture_cases()
    yield from pair_cases()
    yield from composite_cases()
    yield from estimation_cases()
    yield from procedures()
