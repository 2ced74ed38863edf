import jax
import numpy as np
import pytest
from scipy import special, stats
from support import assert_close, assert_trees_close, normal_part

import tailmix as tm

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


@pytest.mark.parametrize(
    "peer",
    [
        stats.cauchy(1, 2),
        stats.laplace(1, 2),
        stats.chi2(3, scale=2),
        stats.expon(scale=2),
        stats.wald(scale=2),
        stats.invgauss(0.7, scale=2),
        stats.levy(scale=2),
        stats.t([np.inf] * 3),
        stats.gamma(2, np.zeros(3)),
    ],
)
def test_special_cases_from_scipy(peer):
    law = tm.from_scipy(peer)
    assert law.batch_shape == np.shape(peer.mean())
    assert_close(law.log_prob(X), peer.logpdf(X), 1e-12)


@pytest.mark.usefixtures("float32")
def test_conversions_do_not_round_before_they_subtract():
    alpha, beta = 1000.0, 1000 - 1e-6
    a = (alpha - beta) * (alpha + beta)
    law = tm.from_alpha_beta(-0.5, alpha, beta, 1.0, 0.0)
    back = tm.from_alpha_beta(**tm.to_alpha_beta(law)), tm.from_scipy(tm.to_scipy(law))
    assert_close([x.mixing.omega**2 for x in (law, *back)], a, 1e-5, floor=0)
    with pytest.raises(ValueError, match="cannot hold the law"):
        tm.to_alpha_beta(tm.GH(0.0, 1.0, 1.0, tm.GIG(-0.5, 1e-20, 1.0)))


def test_conversions_keep_the_batch_and_the_validity():
    laws = tm.GH(np.zeros((2, 2)), 0.1, np.array([[2.0, 1], [1, 2]]), tm.GIG(1.0, 2.0, 3.0))
    assert_trees_close(tm.from_chi_psi(**tm.to_chi_psi(laws)), laws, 1e-15)
    assert tm.from_alpha_bar(**tm.to_alpha_bar(laws)).batch_shape == (2, 2)
    assert tm.to_scipy(tm.GH.skew_t(0.0, np.zeros(3), 1.0, 4.0)).mean().shape == (3,)

    @jax.jit
    def densities(bad):
        laws = tm.from_alpha_beta(1, bad, 0.5, 1, 0), tm.from_chi_psi(1, 1, 1, 0, bad, 0)
        return [law.log_prob(0.0) for law in (*laws, tm.from_alpha_bar(1, bad, 0, 1, 0))]

    assert np.isnan(densities(-2.0)).all()


def test_scipy_refusals():
    for call, message in [
        (lambda: tm.from_scipy(stats.beta(1, 2)), "cannot convert beta"),
        (lambda: tm.from_scipy(stats.gamma(1, loc=2)), "loc = 0"),
        (lambda: tm.from_scipy(stats.norminvgauss(-2, 1)), "valid shapes"),
        (lambda: tm.to_scipy(tm.MultivariateGH.student_t(MU, SIGMA, [3, 4])), "a batch"),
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
