import jax
import numpy as np
import pytest
from scipy import stats
from support import KEY, assert_close, assert_trees_close, central_differences

import tailmix as tm

PRIOR = tm.NormalGamma(28.0, 3.0, 10.0, 9.0)
X = np.random.default_rng(0).normal(30, 4, 30)


def test_density_marginals_and_moments():
    precision, x = stats.gamma(5, scale=1 / 45), np.array([[27.0, 0.1], [31.0, 0.02]])
    expected = precision.logpdf(x[:, 1]) + stats.norm(28, (3 * x[:, 1]) ** -0.5).logpdf(x[:, 0])
    assert_close(PRIOR.log_prob(x), expected, 1e-13)
    assert PRIOR.log_prob([28.0, -1.0]) == -np.inf
    q = np.array([1e-6, 0.05, 0.7])
    for ours, peer in [
        (PRIOR.mean_marginal(), stats.t(10, 28, 3**0.5)),
        (PRIOR.precision_marginal(), precision),
        (PRIOR.variance_marginal(), stats.invgamma(5, scale=45)),
        (PRIOR.predictive(), stats.t(10, 28, 12**0.5)),
    ]:
        assert_close(ours.icdf(q), peer.ppf(q), 1e-11, floor=0)
    assert_close(PRIOR.mean(), [28, precision.mean()], 1e-14)
    assert_close(PRIOR.covariance(), np.diag([3.75, precision.var()]), 1e-14)
    draws = PRIOR.sample(KEY, 20_000)
    assert stats.kstest(draws[:, 0], stats.t(10, 28, 3**0.5).cdf).pvalue > 1e-3


def test_moments_that_do_not_exist():
    law = tm.NormalGamma(1.0, 1.0, [1.0, 2.0], 1.0)
    assert_close(law.mean()[:, 0], [np.nan, 1], 0)
    assert_close(law.covariance()[:, 0, 0], np.inf, 0)
    assert_close(law.variance_marginal().mean(), np.inf, 0)


def test_conversions():
    assert_trees_close(tm.NormalGamma.from_alpha_beta(28, 3, PRIOR.alpha, PRIOR.beta), PRIOR, 1e-15)
    assert_trees_close(tm.NormalGamma.from_jcss(28, 3, 3, 10), PRIOR, 1e-15)
    assert_close(PRIOR.to_jcss(), (28, 3, 3, 10), 1e-15)
    # With n' = 0, JCSS pools the two variances and adds n - 1 degrees of freedom.
    for v in (0, 1, 10):
        prior = tm.NormalGamma.from_jcss(0, 0, 3, v)
        pooled = np.sqrt((v * 9 + 29 * X.var(ddof=1)) / (v + 29))
        assert_close(prior.update(X).to_jcss(), (X.mean(), 30, pooled, v + 29), 1e-14)
        assert_close(prior.to_jcss()[3], v, 0)


def test_update():
    posterior = PRIOR.update(X)
    variance = (90 + 30 * (X.var() + 3 * (X.mean() - 28) ** 2 / 33)) / 40
    got = posterior.location, posterior.kappa, posterior.dof, posterior.variance
    assert_close(got, ((84 + X.sum()) / 33, 33, 40, variance), 1e-14)
    assert_trees_close(PRIOR.update_from_summary(30, X.mean(), X.var()), posterior, 1e-14)
    weights = np.arange(30) % 4
    assert_trees_close(PRIOR.update(X, weights), PRIOR.update(np.repeat(X, weights)), 1e-14)


@pytest.mark.parametrize(
    "prior", [PRIOR, tm.NormalGamma.eurocode(), tm.NormalGamma.noninformative()]
)
def test_any_split_gives_the_same_posterior(prior):
    one_by_one, _ = jax.lax.scan(lambda law, x: (law.update(x), None), prior, X)
    pieces = (
        prior.update([])
        .update(X[:1])
        .update(X[1:7], np.zeros(6))
        .update(X[1:], 0.5)
        .update(X[1:], 0.5)
    )
    assert_trees_close([one_by_one, pieces], [prior.update(X)] * 2, 1e-13)
    assert_trees_close(prior.update([]), prior, 0)


def test_a_large_offset_loses_only_the_rounding_of_the_input():
    shifted = X + 1e9
    far, near = (tm.NormalGamma.eurocode().update(x) for x in (shifted, shifted - 1e9))
    assert_close(far.variance, near.variance, 1e-13)
    assert abs(far.location - 1e9 - near.location) <= np.spacing(1e9)


@pytest.mark.usefixtures("float32")
def test_float64_data_keeps_its_spread_with_x64_off():
    assert_close(tm.NormalGamma.eurocode().update(X + 1e9).variance, X.var(ddof=1), 1e-5)


def test_groups():
    groups = X.reshape(6, 5)
    assert_trees_close(PRIOR.update(groups), jax.vmap(PRIOR.update)(groups), 1e-15)
    assert_close(tm.characteristic_value(groups)[2], tm.characteristic_value(groups[2]), 1e-13)


def test_marginal_likelihood_and_its_gradient():
    def evidence(theta):
        return tm.NormalGamma(*theta).log_marginal_likelihood(X)

    theta = np.array([28.0, 3.0, 10.0, 9.0])
    assert_close(
        evidence(theta),
        stats.multivariate_t(np.full(30, 28), 9 * (np.eye(30) + 1 / 3), 10).logpdf(X),
        1e-13,
    )
    assert_close(jax.grad(evidence)(theta), central_differences(evidence, theta), 1e-8)
    slopes = jax.grad(lambda x: PRIOR.update(x).sum_of_squares)(X)
    assert_close(slopes, 2 * (X - PRIOR.update(X).location), 1e-12)


def test_table_d1():
    unknown = {3: 3.37, 4: 2.63, 5: 2.33, 6: 2.18, 8: 2.00, 10: 1.92, 20: 1.76, 30: 1.73}
    for n, published in unknown.items():
        k = (X[:n].mean() - tm.characteristic_value(X[:n])) / X[:n].std(ddof=1)
        assert_close(k - published, 0, 0.02)
        assert_close(k, stats.t.isf(0.05, n - 1) * np.sqrt(1 + 1 / n), 1e-12)
    for n, published in {1: 2.31, 2: 2.01, 3: 1.89, 4: 1.83, 5: 1.80, 10: 1.72}.items():
        value = tm.characteristic_value(X[:n], coefficient_of_variation=0.1)
        assert_close((1 - value / X[:n].mean()) / 0.1 - published, 0, 0.02)
    unsafe = tm.characteristic_value(X[:3], prior=tm.NormalGamma.noninformative())
    assert_close((X[:3].mean() - unsafe) / X[:3].std(ddof=1), 2.22, 1e-3)


def test_characteristic_value_options():
    assert_close(tm.characteristic_value(X, 0.95) + tm.characteristic_value(X), 2 * X.mean(), 1e-13)
    assert_close(
        tm.characteristic_value(X, lognormal=True),
        np.exp(tm.characteristic_value(np.log(X))),
        1e-14,
    )
    known = np.log(X).mean() - 1.6448536269514722 * np.sqrt(np.log(1.01) * 31 / 30)
    assert_close(
        tm.characteristic_value(X, lognormal=True, coefficient_of_variation=0.1),
        np.exp(known),
        1e-13,
    )
    c25 = tm.NormalGamma.from_jcss(3.65, 3, 0.12, 10)
    assert_close(tm.characteristic_value([], lognormal=True, prior=c25) - 29.9, 0, 0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PRIOR.update([1, np.nan]), "must not hold NaN"),
        (lambda: PRIOR.update([1, np.inf]), "must not hold infinite"),
        (lambda: PRIOR.update([1, 2], [1, -1]), "weights must be non-negative"),
        (lambda: PRIOR.update([1, 2], [1, 2, 3]), "do not broadcast"),
        (lambda: tm.NormalGamma(0, -1, 1, 1), "kappa must be non-negative"),
        (lambda: tm.NormalGamma.eurocode().predictive(), "needs 2 more observations"),
        (lambda: tm.NormalGamma.noninformative().sample(KEY), "needs 2 more observations"),
        (lambda: tm.NormalGamma.eurocode().log_marginal_likelihood(X), "still improper"),
        (lambda: tm.characteristic_value([30]), "needs 1 more observation"),
        (lambda: tm.characteristic_value([0.1] * 7), "no spread"),
        (lambda: tm.characteristic_value([], coefficient_of_variation=0.1), "needs 1 more"),
        (lambda: tm.characteristic_value([3, 0, 2], lognormal=True), "must be positive"),
        (lambda: tm.characteristic_value(X, 5), "fractile must be between 0 and 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_traced_bad_groups_spoil_only_their_lane():
    groups = np.array([[30, 31, 35], [30, 30, 30], [30, np.inf, 1]])
    assert np.isnan(jax.jit(jax.vmap(tm.characteristic_value))(groups)).tolist() == [
        False,
        True,
        True,
    ]
