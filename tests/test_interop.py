import jax
import numpy as np
import numpyro
import pytest
from numpyro import distributions, infer
from scipy import special, stats
from support import KEY, assert_close, assert_trees_close, draw, normal_part

import tailmix as tm

pytestmark = pytest.mark.usefixtures("quick_compilation")
MU, GAMMA, SIGMA = normal_part(3)
X = np.array([0.1, 1.0, 4.0])


@pytest.mark.parametrize(
    "peer",
    [
        stats.genhyperbolic(-1.3, 1.5, 0.3, 1, 2),
        stats.norminvgauss(b=-1, a=2, scale=3),
        stats.t(3, loc=1, scale=2),
        stats.norm(1, 2),
        stats.geninvgauss(0.4, 2, scale=3),
        stats.gamma(2, scale=3),
        stats.invgamma(2, scale=3),
        stats.multivariate_t(MU, SIGMA, 4),
        stats.multivariate_normal(MU, SIGMA),
    ],
)
def test_scipy_both_ways(peer):
    law = tm.from_scipy(peer)
    assert_close(law.log_prob(X), peer.logpdf(X), 1e-12)
    back = tm.to_scipy(law.rescale_mixing(7.0) if hasattr(law, "mixing") else law)
    assert type(getattr(back, "dist", back)) is type(getattr(peer, "dist", peer))
    assert_close(back.logpdf(X), peer.logpdf(X), 1e-12)


def test_scipy_refusals():
    for call, message in [
        (lambda: tm.from_scipy(stats.beta(1, 2)), "cannot convert beta"),
        (lambda: tm.from_scipy(stats.gamma(1, loc=2)), "loc = 0"),
        (lambda: tm.to_scipy(tm.GH.variance_gamma(0, 0, 1, 1)), "no variance gamma"),
        (lambda: tm.to_scipy(tm.NormalGamma(0, 1, 1, 1)), "no counterpart"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_alpha_beta_form():
    order, alpha, beta, delta, mu = values = 0.7, 2.0, -0.5, 1.3, 0.2
    root, distance = np.sqrt(alpha**2 - beta**2), np.hypot(delta, X - mu)
    expected = (root / delta) ** order / np.sqrt(2 * np.pi) / special.kv(order, delta * root)
    expected *= special.kv(order - 0.5, alpha * distance) * (distance / alpha) ** (order - 0.5)
    law = tm.from_alpha_beta(*values)
    assert_close(law.prob(X), expected * np.exp(beta * (X - mu)), 1e-13, floor=0)
    assert_close(list(tm.to_alpha_beta(law.rescale_mixing(3.0)).values()), values, 1e-14)


def test_ghyp_forms():
    assert_trees_close(tm.from_chi_psi(1, 2, 3, 4, 5, 6), tm.GH(4, 6, 25, tm.GIG(1, 3, 2)), 0)
    law = tm.MultivariateGH(MU, GAMMA, SIGMA, tm.GIG(-1.3, 0.7, 2.0))
    assert_trees_close(tm.from_chi_psi(**tm.to_chi_psi(law)), law, 0)
    assert_trees_close(tm.from_alpha_bar(**tm.to_alpha_bar(law)), law.in_gauge("mean"), 1e-14)
    ratio = special.kv(2, 1.5) / special.kv(1, 1.5)
    for order, alpha_bar, chi, psi in (
        (1, 1.5, 1.5 / ratio, 1.5 * ratio),
        (2, 0, 0, 4),
        (-3, 0, 4, 0),
    ):
        mixing = tm.from_alpha_bar(order, alpha_bar, 0, 1, 0).mixing
        assert_close([mixing.b, mixing.a], [chi, psi], 1e-14)


@pytest.mark.parametrize(
    "law",
    [
        tm.GH.nig([0, 1], 0.5, 1, 2),
        tm.MultivariateGH.student_t(MU, SIGMA, [3, 4]),
        tm.Gamma([1, 2], 3),
        tm.GH.nig([0, 1], 0.5, 1, 2).joint(),
        tm.NormalGamma([0, 1], 2, 3, 4),
    ],
    ids=lambda law: type(law).__name__,
)
def test_numpyro_sites_under_plates(law):
    site = tm.to_numpyro(law)

    def model():
        with numpyro.plate("rows", 5, dim=-2), numpyro.plate("laws", 2):
            numpyro.sample("x", site)

    traced = numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace()["x"]
    x, to_support = traced["value"], distributions.biject_to(site.support)
    assert x.shape == (5, 2, *site.event_shape) and site.support(x).all()
    assert_close(to_support(to_support.inv(x)), x, 1e-13)
    event = (x[..., 0], x[..., 1]) if isinstance(law, tm.JointGH) else x
    assert_close(jax.jit(lambda site: site.log_prob(x))(traced["fn"]), law.log_prob(event), 1e-13)
    assert traced["fn"].has_rsample


def test_nuts_recovers_the_order():
    y = stats.geninvgauss(1.5, 1.0).rvs(500, random_state=0)

    def model():
        p = numpyro.sample("p", distributions.Normal(0, 3))
        omega = numpyro.sample("omega", tm.to_numpyro(tm.Gamma(2.0, 1.0)))
        numpyro.sample("y", tm.to_numpyro(tm.GIG(p, omega, omega)), obs=y)

    sampler = infer.MCMC(infer.NUTS(model), num_warmup=200, num_samples=300, progress_bar=False)
    sampler.run(KEY)
    for name, truth in ("p", 1.5), ("omega", 1.0):
        draws = sampler.get_samples()[name]
        assert abs(draws.mean() - truth) < 3 * draws.std() < 0.4


def test_svi_with_a_reparameterised_guide_recovers_the_order():
    x = draw(2000, gig=(2.0, 1.0, 1.0))

    def model():
        p = numpyro.sample("p", distributions.Exponential(0.1))
        numpyro.sample("x", tm.to_numpyro(tm.GH(0.2, 0.3, 1.0, tm.GIG(p, 1.0, 1.0))), obs=x)

    def guide():
        log_mean, log_shape = numpyro.param("log_mean", 0.0), numpyro.param("log_shape", 5.0)
        numpyro.sample(
            "p",
            tm.to_numpyro(tm.InverseGaussian(jax.numpy.exp(log_mean), jax.numpy.exp(log_shape))),
        )

    svi = infer.SVI(model, guide, numpyro.optim.Adam(0.02), infer.Trace_ELBO())
    assert abs(np.exp(svi.run(KEY, 500, progress_bar=False).params["log_mean"]) - 2) < 0.25
