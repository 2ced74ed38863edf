import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support import KEY, assert_close, central_differences, gh_log_density, quad

import tailmix as tm

WEIGHTS, PEERS = np.array([0.7, 0.3]), (stats.t(5, 0, 1), stats.t(7, 10, 0.5))
LAW = tm.Mixture(WEIGHTS, tm.GH.student_t([0.0, 10.0], [1.0, 0.25], [5.0, 7.0]))
rng = np.random.default_rng(0)
CLASSES = rng.choice(3, 194, p=[0.5, 0.3, 0.2])
X = np.array([[0, 0], [7, 0], [3, 8.0]])[CLASSES] + stats.multivariate_t([0, 0], df=5).rvs(194, rng)
SERIES = np.r_[PEERS[0].rvs(200, rng), PEERS[1].rvs(100, rng)]


def mixed(method, x):
    return sum(w * getattr(peer, method)(x) for w, peer in zip(WEIGHTS, PEERS, strict=True))


def test_density_tails_and_shortfall_against_scipy():
    x = np.array([-1e4, -2.0, 5.0, 10.0, 300.0])
    assert_close(LAW.prob(x), mixed("pdf", x), 1e-12, floor=0)
    assert_close([LAW.cdf(x), LAW.sf(x)], [mixed("cdf", x), mixed("sf", x)], 1e-12, floor=0)
    assert_close(LAW.log_cdf(x)[-1], -mixed("sf", 300.0), 1e-9, floor=0)
    assert_close(LAW.responsibilities(x)[:, 0], 0.7 * PEERS[0].pdf(x) / mixed("pdf", x), 1e-12)
    q = np.array([1e-12, 0.05, 0.5, 0.3, 0.01])
    assert_close(mixed("cdf", np.asarray(LAW.icdf(q))), q, 1e-10, floor=0)
    assert_close(mixed("sf", np.asarray(LAW.isf(q))), q, 1e-10, floor=0)
    lost = -quad(lambda x: x * mixed("pdf", x), high=float(LAW.icdf(q)[2])) / 0.5
    assert_close(LAW.expected_shortfall(q)[2], lost, 1e-9)


def test_moments_and_score_against_quadrature():
    def moment(k):
        return sum(
            w * peer.expect(lambda x: (x - 3) ** k) for w, peer in zip(WEIGHTS, PEERS, strict=True)
        )

    found = jax.jit(lambda law: (law.mean(), law.std(), law.skewness(), law.excess_kurtosis()))(LAW)
    expected = 3, moment(2) ** 0.5, moment(3) / moment(2) ** 1.5, moment(4) / moment(2) ** 2 - 3
    assert_close(found, expected, 1e-6)
    score = quad(lambda t: mixed("cdf", t) ** 2, high=4) + quad(lambda t: mixed("sf", t) ** 2, 4)
    assert_close(LAW.crps(4.0), score, 1e-8)


def test_draws_and_their_slope_in_the_weights():
    def draws(weight):
        law = tm.Mixture([weight, 1 - weight], tm.GH.normal([0.0, 3.0], 1.0))
        return law.sample(KEY, 3000)

    x, slopes = jax.jit(lambda weight: jax.jvp(draws, (weight,), (1.0,)))(0.7)
    first, second = stats.norm(0), stats.norm(3)
    assert stats.kstest(x, lambda x: 0.7 * first.cdf(x) + 0.3 * second.cdf(x)).pvalue > 1e-3
    expected = (second.cdf(x) - first.cdf(x)) / (0.7 * first.pdf(x) + 0.3 * second.pdf(x))
    assert_close(slopes, expected, 1e-9)


def test_vectors_with_names_and_missing_cells():
    sigma = np.array([[1.0, 0.5], [0.5, 2.0]])
    parts = [tm.MultivariateGH.nig(mu, [0.3, 0.0], sigma, 2.0) for mu in ([0.0, 0.0], [2.0, 1.0])]
    law = tm.Mixture(WEIGHTS, parts).with_columns(["a", "b"])
    shares = law.responsibilities(pd.DataFrame({"b": [0.5, np.nan], "a": np.nan}))
    joint = WEIGHTS * np.exp([gh_log_density(0.5, mu, 0, 2, -0.5, 2, 2)[0] for mu in (0, 1)])
    assert_close(shares, [joint / joint.sum(), WEIGHTS], 1e-12)
    between = 0.21 * np.outer([2, 1], [2, 1])
    assert_close(law.covariance(), sigma + np.diag([0.09 / 2, 0]) + between, 1e-12)
    assert_close(law.project({"b": 2.0}).components.mu, [0, 2], 0)
    with pytest.raises(ValueError, match="no pathwise derivative in its weights"):
        jax.eval_shape(jax.grad(lambda law: law.sample(KEY).sum()), law)
    parameters, constrain = tm.unconstrain(law)
    assert_close(constrain(parameters).components.mu, law.components.mu, 1e-14)


def test_a_fit_is_the_maximum_that_a_direct_search_finds():
    def loss(theta):
        weight, (mu, log_scale, log_dof) = special.expit(theta[0]), theta[1:].reshape(3, 2, 1)
        each = stats.t.logpdf(SERIES, np.exp(log_dof), mu, np.exp(log_scale))
        return -special.logsumexp(each, 0, [[weight], [1 - weight]]).sum()

    best = optimize.minimize(loss, np.array([0.7, 0, 10, 0, -0.7, 1.5, 2]))
    fit = tm.fit_mixture(SERIES, 2)
    assert fit.parameter_count == 7
    assert_close(fit.log_likelihood, -best.fun, 1e-7)
    assert_close(fit.dist.components.mu, best.x[1:3], 1e-3)
    assert tm.fit_mixture(SERIES, 2).log_likelihood == fit.log_likelihood


def test_the_choice_of_k_and_a_saved_fit(tmp_path):
    frame = pd.DataFrame(X, columns=["left", "right"])
    tm.save(tmp_path / "fit", tm.fit_mixture(frame, [1, 2, 3], criterion="icl"))
    fit = tm.load(tmp_path / "fit")
    agreement = pd.crosstab(CLASSES, np.asarray(fit.dist.classify(frame[["right", "left"]])))
    assert agreement.max().sum() > 0.95 * len(X) and agreement.idxmax().is_unique
    k, bic, icl = np.transpose(fit.comparison)
    assert k.tolist() == [1, 2, 3] and icl[0] == bic[0] and bic[2] == fit.bic
    overlap = -np.log(fit.dist.responsibilities(frame).max(1)).sum()
    assert_close(icl[2], bic[2] + 2 * overlap, 1e-10)
    assert "mu of left" in str(fit)
    assert len(tm.plot.clusters(fit, frame)[0, 0].lines) == 3


@pytest.mark.usefixtures("any_status")
@pytest.mark.parametrize("family", ["gh", "nig", "vg"])
def test_skewed_components_report_their_likelihood(family):
    fit = tm.fit_mixture(SERIES, 2, family)
    parts = [(x.mu, x.gamma, x.dispersion, *x.mixing._gig()) for x in fit.dist.components]
    each = [gh_log_density(SERIES, *part) for part in parts]
    total = special.logsumexp(each, 0, np.asarray(fit.dist.weights)[:, None]).sum()
    assert fit.usable
    assert_close(fit.log_likelihood, total, 1e-8)
    assert family != "gh" or total > tm.fit_mixture(SERIES, 2).log_likelihood


def test_known_labels_and_missing_cells_under_jit():
    x, classes = X[CLASSES < 2], CLASSES[CLASSES < 2]
    labels = np.where(np.arange(len(x)) < 30, 1 - classes, -1)
    x[::6, 1] = np.nan
    fit = jax.jit(lambda x: tm.fit_mixture(x, 2, "normal", labels=labels, starts=4))(x)
    mu, sigma = np.asarray(fit.dist.components.mu), np.asarray(fit.dist.components.dispersion)
    assert fit.converged and mu[0, 0] > 6  # the labels decide the order

    def log_likelihood(mu):
        both = [stats.multivariate_normal(mu[j], sigma[j]).logpdf(x) for j in range(2)]
        first = stats.norm.logpdf(x[:, 0], mu[:, :1], np.sqrt(sigma[:, 0, :1]))
        allowed = (labels < 0) | (labels == [[0], [1]])
        shares = allowed * np.asarray(fit.dist.weights)[:, None]
        return special.logsumexp(np.where(np.isnan(x[:, 1]), first, both), 0, shares).sum()

    assert_close(fit.log_likelihood, log_likelihood(mu), 1e-10)
    assert_close(central_differences(log_likelihood, mu), 0, 1e-2)


def test_a_collapse_is_never_a_maximum():
    with pytest.warns(tm.FitWarning, match="collapsed"):
        assert tm.fit_mixture(np.repeat([0.0, 1.0], 150), 2).status == tm.Status.SPIKE
    tied = np.r_[SERIES[:-8], np.full(8, 4.0)]
    assert_close(tm.fit_mixture(tied, 2).dist.components.mu, [0, 10], 0.3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tm.Mixture([0.5, 0.6], LAW.components), "sum to one"),
        (lambda: tm.Mixture([1.0], LAW.components), "one for each component"),
        (lambda: tm.Mixture(WEIGHTS, [LAW.components[0], tm.GH.normal(0, 1)]), "share a family"),
        (lambda: tm.fit_mixture(SERIES, 2.5), "positive integer"),
        (lambda: tm.fit_mixture(SERIES, 150), "components need"),
        (lambda: tm.fit_mixture(SERIES, 2, labels=np.full(300, 2)), "from 0 to 1"),
        (lambda: tm.fit_mixture(SERIES, 2, labels=["a"] * 300), "Number the classes"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
