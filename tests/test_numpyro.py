import jax
import numpy as np
import numpyro
import pytest
from numpyro import distributions, infer
from numpyro.contrib.control_flow import scan
from scipy import stats
from support import KEY, assert_close, draw, normal_part

import tailmix as tm

MU, GAMMA, SIGMA = normal_part(3)
X = np.array([0.1, 1.0, 4.0])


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


def test_a_site_in_a_scan():
    y, scales = np.random.default_rng(0).normal(size=(3, 3)), np.arange(1.0, 4)

    def log_density(site):
        def step(_, row):
            with numpyro.plate("series", 3):
                numpyro.sample("y", site(row[1]), obs=row[0])
            return None, None

        return infer.util.log_density(lambda: scan(step, None, (y, scales)), (), {}, {})[0]

    def site(scale):
        return tm.to_numpyro(tm.GH.student_t(MU, scale**2, 4.0))

    peer = stats.t(4, MU, scales[:, None])
    assert_close(log_density(site), peer.logpdf(y).sum(), 1e-12)
    expected = (peer.logpdf(y) - peer.logsf(-5)).sum()
    assert_close(log_density(lambda scale: site(scale).truncated(-5)), expected, 1e-12)


def test_kl_divergence_and_mode():
    site, peer = tm.to_numpyro(tm.Gamma(2.0, 3.0)), distributions.Gamma(4.0, 1.0)
    expected = distributions.kl_divergence(distributions.Gamma(2.0, 3.0), peer)
    for other in peer, tm.to_numpyro(tm.Gamma(4.0, 1.0)):
        assert_close(distributions.kl_divergence(site, other), expected, 1e-12)
    assert_close(site.mode, 1 / 3, 1e-14)
    with pytest.raises(NotImplementedError):
        distributions.kl_divergence(site, distributions.Normal())


def test_truncation_and_censoring_far_in_a_tail():
    site, peer = tm.to_numpyro(tm.GH.normal(0.0, 1.0)), stats.truncnorm(20, 21)
    truncated, x = site.truncated(20.0, 21.0), np.array([19.0, 20.01, 20.2])
    assert_close(truncated.log_prob(x), peer.logpdf(x), 1e-11)
    assert_close(truncated.cdf(x), peer.cdf(x), 1e-11)
    assert stats.kstest(truncated.sample(KEY, (2000,)), peer.cdf).pvalue > 0.01
    expected = [stats.norm.logcdf(-30), stats.norm.logpdf(1), stats.norm.logsf(20)]
    assert_close(site.censored(-30.0, 20.0).log_prob(np.array([-30.0, 1, 20])), expected, 1e-13)
    with pytest.raises(ValueError, match="low must be below high"):
        site.truncated(2.0, 1.0)


def test_gradients_through_infinite_limits():
    def total(mu):
        site = tm.to_numpyro(tm.GH.student_t(mu, 1.0, 4.0))
        return site.truncated(0.0).log_prob(1.0) + site.censored(high=2.0).log_prob(X).sum()

    both = jax.jit(jax.value_and_grad(total))
    assert_close(both(0.3)[1], (both(0.30001)[0] - both(0.29999)[0]) / 2e-5, 1e-8)
