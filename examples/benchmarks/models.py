"""Regression, mixtures, copulas, joint probabilities and a training step, beside their peers."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as pyro
import pyvinecopulib
from scipy import stats
from studenttmixture import EMStudentMixture
from tensorflow_probability.substrates import jax as tfp
from timing import best, duration, header, jitted, once, ratio, rng, row, seconds_a_pass

import tailmix as tm


def compare(name, call, peer="", theirs=None):
    first, ours = once(call), best(call, budget=1)
    against = (peer, duration(theirs), ratio(theirs / ours)) if peer else ("", "", "")
    row(name, duration(first), duration(ours), *against)


def returns(n, d):
    y = rng.wald(1, 1, (n, 1))
    return -0.1 * y + np.sqrt(y) * (rng.normal(size=(n, d)) + rng.normal(size=(n, 1)))


def regression():
    for n in 2000, 100_000:
        z, errors = rng.normal(size=(n, 10)), returns(n, 1)[:, 0]
        call = functools.partial(tm.fit, errors + z @ rng.normal(size=10), "nig", covariates=z)
        plain = best(tm.fit, errors, "nig", budget=1)
        compare(f"NIG regression, {n:,} x 10", call, "our plain fit", plain)


def mixtures():
    x = returns(8192, 4) + 2.5 * rng.normal(size=(4, 4))[rng.integers(4, size=8192)]
    theirs = best(lambda: EMStudentMixture(4, fixed_df=False).fit(x) or 0)
    compare(
        "t mixture, 8,192 x 4, k = 4, one start",
        lambda: tm.fit_mixture(x, 4, starts=1),
        "studenttmixture",
        theirs,
    )
    compare("the same with all starts", lambda: tm.fit_mixture(x, 4))
    compare("the same with GH components", lambda: tm.fit_mixture(x, 4, "gh"))
    ours = seconds_a_pass(x, functools.partial(tm.fit_mixture, k=4, family="gh", starts=1), (2, 22))
    single = 4 * seconds_a_pass(x, steps=(2, 12))
    row(
        "one of its passes",
        "",
        duration(ours),
        "4 plain passes",
        duration(single),
        ratio(single / ours),
    )


def copulas():
    x = returns(1769, 100)
    u = np.asfortranarray(tm.pseudo_observations(x))
    student = pyvinecopulib.BicopFamily.student
    theirs = best(lambda: pyvinecopulib.Bicop(family=student).fit(u[:, :2]) or 0)
    compare("t copula, 1,769 x 2", lambda: tm.fit_copula(u[:, :2]), "pyvinecopulib", theirs)
    plain = best(tm.fit, x[:, :5])
    compare(
        "skew-t copula, 1,769 x 5",
        lambda: tm.fit_copula(u[:, :5], "skew_t"),
        "our plain fit",
        plain,
    )
    for family in "t", "skew_t":
        compare(
            f"{family.replace('_', '-')} copula, 1,769 x 100",
            functools.partial(tm.fit_copula, u, family),
        )


def joint_probabilities():
    """SciPy gets points until its spread over seeds is ours, or until that would take seconds."""
    for d, limit in (5, 0.5), (10, -1.0), (10, -8.0):
        sigma, upper = np.corrcoef(returns(4 * d, d).T), limit + rng.uniform(-0.5, 0.5, d)
        law = tm.MultivariateGH.student_t(np.zeros(d), sigma, 4.0)
        peer = stats.multivariate_t(shape=sigma, df=4)
        first = once(law.cdf, upper)
        ours = [law.cdf(upper, key=jax.random.key(seed)) for seed in range(12)]
        points, spread = 500, np.inf
        while spread > np.std(ours) and points < 10**6:
            points *= 4
            spread = np.std(
                [peer.cdf(upper, maxpts=points, random_state=seed) for seed in range(8)]
            )
        mine, theirs = best(law.cdf, upper), best(functools.partial(peer.cdf, upper, maxpts=points))
        name = f"t `cdf` of {np.mean(ours):.0e}, d = {d}, to {np.std(ours) / np.mean(ours):.0e}"
        against = f"SciPy, to {spread / np.mean(ours):.0e}", duration(theirs), ratio(theirs / mine)
        row(name, duration(first), duration(mine), *against)


def training_steps():
    """The loss and its gradient in float32, for a network's outputs: a law for each example."""

    def tfp_nig(mu, gamma, scale, shape):
        delta, beta = scale * shape**0.5, gamma / scale**2
        return tfp.distributions.NormalInverseGaussian(
            mu, delta, (shape / scale**2 + beta**2) ** 0.5, beta
        )

    def step(build):
        def loss(outputs, x):
            return -build(*outputs[:2], *jnp.exp(outputs[2:])).log_prob(x).mean()

        return jax.value_and_grad(loss)

    def student(mu, _, scale, dof):
        return tm.GH.student_t(mu, scale**2, dof)

    for name, ours, peer, theirs in (
        ("t", student, "NumPyro", lambda mu, _, scale, dof: pyro.StudentT(dof, mu, scale)),
        ("NIG", lambda m, g, s, shape: tm.GH.nig(m, g, s * s, shape), "TFP", tfp_nig),
    ):
        for n in 256, 65_536:
            with jax.enable_x64(False):
                arguments = jax.device_put((rng.normal(size=(4, n)) / 2, rng.standard_t(5, n)))
                call = functools.partial(jax.jit(step(ours)), *arguments)
                compare(
                    f"training step, {name}, {n:,} examples",
                    call,
                    peer,
                    jitted(step(theirs), *arguments),
                )


def main():
    warnings.simplefilter("ignore")
    header("Models", "task", "first call", "warm", "peer", "its time", "speed-up")
    for part in regression, mixtures, copulas, joint_probabilities, training_steps:
        part()
