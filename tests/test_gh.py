import json

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import stats
from support import (
    REFERENCE,
    assert_close,
    assert_trees_close,
    central_differences,
    gh_log_density,
    normal_part,
    table,
)

import tailmix as tm

MIXINGS = [(-1.3, 0.7, 2.0), (2.5, 3.0, 0.0), (-2.0, 0.0, 4.0)]


def scalar_law(theta):
    return tm.GH(*theta[:3], tm.GIG(*theta[3:6]))


@pytest.mark.usefixtures("full_compilation")
def test_reference_table():
    rows = table("gh_1d")
    law = scalar_law([rows[name] for name in ("mu", "gamma", "sigma2", "p", "a", "b")])
    assert_close(law.log_prob(rows["x"]), rows["log_pdf"], 1e-13)
    # One law for many points takes another path.
    one = jax.jit(lambda law, x: law.log_prob(jnp.full(300, x))[0])
    got = [one(jax.tree.map(lambda leaf, i=i: leaf[i], law), x) for i, x in enumerate(rows["x"])]
    assert_close(got, rows["log_pdf"], 1e-12)


@pytest.mark.parametrize(
    "case", json.loads((REFERENCE / "faults.json").read_text()), ids=lambda c: c["kind"][:40]
)
def test_faults_of_other_libraries(case):
    given = case["params"]
    with jax.debug_nans(case["family"] == "log_kv"):
        if case["family"] == "log_kv":
            got = tm.log_kv(given["v"], given["z"])
        else:
            law = tm.GIG(given["p"], given["a"], given["b"])
            if case["family"] == "gh":
                law = tm.GH(given["mu"], given["gamma"], given["sigma2"], law)
            got = getattr(law, case["method"])(*([] if case["x"] is None else [case["x"]]))
    assert_close(got, case["expected"], 1e-11, floor=0)


@pytest.mark.parametrize(("n", "d"), [(1, 1), (3, 3), (500, 5), (20, 20)])
def test_multivariate_density(n, d):
    x = np.random.default_rng(d).standard_t(4, (n, d))
    for gig in MIXINGS:
        law = tm.MultivariateGH(*normal_part(d), tm.GIG(*gig))
        assert_close(law.log_prob(x), gh_log_density(x, *normal_part(d), *gig), 1e-12)


def test_named_cases_against_scipy():
    x = np.linspace(-6, 9, 7)
    pairs = [
        (tm.GH.student_t(1, 4, 0.7), stats.t(0.7, 1, 2)),
        (tm.GH.normal(1, 4), stats.norm(1, 2)),
        (tm.GH.nig(1, 0.75, 1, 1), stats.norminvgauss(1.25, 0.75, 1)),
        (tm.GH.variance_gamma(1, 0, 8, 1), stats.laplace(1, 2)),
        (tm.GH.hyperbolic(1, 3, 1, 16, 1), stats.genhyperbolic(1, 5, 3, 1)),
        (tm.GH.skew_t(1, 0, 4, 3), stats.t(3, 1, 2)),
        (tm.GH.from_delta_omega(0, 0, 0.5, -1.3, 2, 1), stats.genhyperbolic(-1.3, 1, 0)),
    ]
    for law, peer in pairs:
        assert_close(law.log_prob(x), peer.logpdf(x), 1e-13)
    mu, gamma, sigma = normal_part(3)
    x = np.eye(3)
    assert_close(
        tm.MultivariateGH.student_t(mu, sigma, 3).log_prob(x),
        stats.multivariate_t(mu, sigma, 3).logpdf(x),
        1e-13,
    )
    assert_close(
        tm.MultivariateGH.normal(mu, sigma).prob(x),
        stats.multivariate_normal(mu, sigma).pdf(x),
        1e-13,
        floor=0,
    )
    assert tm.MultivariateGH.hyperbolic(mu, gamma, sigma, 1, 1).mixing.p == 2


@pytest.mark.parametrize("name", ["nig", "variance_gamma", "skew_t"])
def test_near_the_normal_limit(name):
    x = np.linspace(-5, 5, 7)
    assert_close(
        getattr(tm.GH, name)(0.0, 0.5, 1.0, 1e15).log_prob(x), stats.norm(0.5).logpdf(x), 1e-12
    )


def test_extreme_points():
    x = np.array([1e200, -1e300, np.inf, -np.inf, np.nan, 1e-300, 0.0])
    cauchy = [-np.log(np.pi) - 2 * np.log(abs(far)) for far in x[:2]]
    expected = [*cauchy, -np.inf, -np.inf, np.nan, -np.log(np.pi), -np.log(np.pi)]
    assert_close(tm.GH.student_t(0, 1, 1).log_prob(x), expected, 1e-14)
    # Next to its pole, this density is proportional to |x|^(-1/2).
    near, at = tm.GH.variance_gamma(0, 0, 1, 0.25).log_prob(x)[-2:]
    assert at == np.inf
    assert_close(
        near - tm.GH.variance_gamma(0, 0, 1, 0.25).log_prob(1e-100), 100 * np.log(10), 1e-13
    )
    law = tm.MultivariateGH(*normal_part(3), tm.GIG(1, 1, 1))
    assert_close(
        law.log_prob([[np.inf, 0, 0], [0, np.nan, 0], [np.inf, -np.inf, 0]]),
        [-np.inf, np.nan, -np.inf],
        0,
    )


def test_multivariate_skewed_tail_does_not_cancel():
    law = tm.MultivariateGH.skew_t([0, 0], [3, 4], np.eye(2), 4)
    with mpmath.workdps(50):
        far, b = mpmath.mpf(5e12), mpmath.mpf(4)
        z = 5 * mpmath.sqrt(b + far**2)
        exact = mpmath.log(4 / mpmath.pi * (z / 25) ** -3 * mpmath.besselk(3, z)) + 5 * far
    assert_close(law.log_prob([3e12, 4e12]), float(exact), 1e-13)


@pytest.mark.parametrize(
    "theta",
    [
        (0.2, 0.4, 1.3, -0.8, 1.1, 2.0, 1.7),
        (0.2, 0.0, 1.3, 0.0, 1.1, 2.0, 0.2),
        (0.2, 0.4, 1.3, 3.5, 1.1, 0.0, 0.2),
        (0.2, 0.0, 1.3, -3.5, 0.0, 2.0, 0.2),
        (0.2, 0.0, 1.3, -3.5, 0.0, 2.0, 1.5),
    ],
)
def test_gradient_and_hessian(theta):
    """At x = mu and gamma = 0 too. The last entry of theta is x."""
    theta = np.array(theta)
    free = np.flatnonzero([*[True] * 4, theta[4] > 0, theta[5] > 0, True])

    def log_prob(values):
        return _log_prob(jnp.asarray(theta).at[free].set(values))

    def gradient(values):
        return _gradient(jnp.asarray(theta).at[free].set(values))[free]

    assert_close(gradient(theta[free]), central_differences(log_prob, theta[free]), 1e-8)
    assert_close(
        _hessian(theta)[np.ix_(free, free)], central_differences(gradient, theta[free]), 1e-7
    )


_log_prob = jax.jit(lambda theta: scalar_law(theta).log_prob(theta[6]))
_gradient, _hessian = jax.jit(jax.grad(_log_prob)), jax.jit(jax.hessian(_log_prob))


def test_gradients_where_a_posterior_mean_diverges():
    # For the Cauchy law E[Y | x] is infinite, yet the slope in gamma is (x - mu) / dispersion.
    assert_close(_gradient(np.array([0, 0, 1, -0.5, 0, 1, 2.0]))[1], 2, 1e-13)
    assert_close(_gradient(np.array([0, 1e-12, 1, -2, 0, 4, 2.0]))[1], 2, 1e-11)
    # For this variance gamma law E[1 / Y | mu] is infinite, yet the slope in x is gamma.
    assert_close(_gradient(np.array([0, 0.3, 1, 1.25, 2, 0, 0.0]))[6], 0.3, 1e-13)


def test_gradient_far_out_on_the_heavy_side():
    # The density tends to that of gamma Y, which is proportional to gamma^2 x^-3.
    slopes = _gradient(np.array([0, 1, 1, -2, 0, 4, 1e30]))
    assert_close([slopes[1], slopes[6] * 1e30], [2, -3], 1e-11)


def test_moments_against_scipy():
    law = tm.GH(0.5, 0.6, 4.0, tm.GIG(-1.3, 2.16, 1.0))
    ours = law.mean(), law.variance(), law.skewness(), law.excess_kurtosis()
    assert_close(ours, stats.genhyperbolic(-1.3, 1.5, 0.3, 0.5, 2).stats("mvsk"), 1e-11)
    mu, gamma, sigma = normal_part(3)
    law = tm.MultivariateGH.variance_gamma(mu, gamma, sigma, 4.0)
    assert_close(law.mean(), mu + gamma, 1e-14)
    assert_close(law.covariance(), sigma + np.outer(gamma, gamma) / 4, 1e-14)
    assert_close(law.skewness()[1], law.marginal(1).skewness(), 1e-14)
    assert_close(tm.GH.nig(0, 0, 1, 1e9).excess_kurtosis(), 3e-9, 1e-10, floor=0)


def test_moments_that_do_not_exist():
    nan, inf = np.nan, np.inf
    t = tm.GH.student_t(1, 1, [1, 2, 3, 4, 5])
    assert_close(t.mean(), [nan, 1, 1, 1, 1], 0)
    assert_close(t.variance(), [inf, inf, 3, 2, 5 / 3], 1e-13)
    assert_close(t.skewness(), [nan, nan, nan, 0, 0], 0)
    assert_close(t.excess_kurtosis(), [nan, nan, inf, inf, 6], 1e-12)
    skewed = tm.GH.skew_t(0, -1, 1, [2, 4, 6, 8, 9])
    assert_close(skewed.mean()[:2], [-inf, -2], 1e-14)
    for order, moment in enumerate(
        [skewed.variance(), skewed.skewness(), skewed.excess_kurtosis()]
    ):
        assert list(np.isfinite(moment)) == [False] * (order + 2) + [True] * (3 - order)
    covariance = tm.MultivariateGH.skew_t([0, 0, 0], [1, -1, 0], np.eye(3), 3.5).covariance()
    assert_close(covariance, [[inf, -inf, 0], [-inf, inf, 0], [0, 0, 7 / 3]], 1e-13)


@pytest.mark.parametrize(
    ("gauge", "quantity"),
    [
        ("delta", lambda law: law.mixing.delta),
        ("b", lambda law: law.mixing.b),
        ("det", lambda law: np.linalg.det(law.dispersion)),
        ("mean", lambda law: law.mixing.mean()),
        ("peak", lambda law: (law.mixing.a - law.mixing.b) / (2 * law.mixing.p)),
    ],
)
def test_gauges(gauge, quantity):
    for mixing in tm.GIG(-1.3, 0.7, 2.0), tm.InverseGaussian(2.0, 3.0):
        law = tm.MultivariateGH(*normal_part(3), mixing)
        fixed = law.in_gauge(gauge)
        assert type(fixed.mixing) is type(mixing)
        assert_close(quantity(fixed), 1, 1e-13)
        assert_close(fixed.log_prob(np.eye(3)), law.log_prob(np.eye(3)), 1e-13)
        assert_trees_close(law.rescale_mixing(1e5).in_gauge(gauge), fixed, 1e-13)


def test_a_stack_made_by_vmap_is_a_batch():
    def build(shift):
        mu, gamma, sigma = normal_part(3)
        return tm.MultivariateGH.nig(mu + shift, gamma, sigma * shift, shift)

    shifts, x = np.array([0.5, 1.0, 2.0]), np.eye(3)
    stack = jax.vmap(build)(shifts)
    assert stack.batch_shape == (3,)
    assert_close(stack.log_prob(x[:, None]).T, [build(s).log_prob(x) for s in shifts], 1e-13)
    assert_close(stack.covariance(), [build(s).covariance() for s in shifts], 1e-13)
    assert stack.sample(jax.random.key(0), 5).shape == (5, 3, 3)


def test_bound_methods_can_be_jitted_and_take_long_input():
    law, x = tm.GH.nig(0.0, 0.3, 1.0, 1.0), np.linspace(-9, 9, 250_001)
    for function in law.log_prob, jax.vmap(law.log_prob):
        assert_close(jax.jit(function)(x), gh_log_density(x, 0, 0.3, 1, -0.5, 1, 1), 1e-12)
    shifted = jax.vmap(lambda mu: tm.GH.nig(mu, 0.3, 1.0, 1.0).log_prob(0.0))
    assert_close(shifted(-x), gh_log_density(x, 0, 0.3, 1, -0.5, 1, 1), 1e-12)
    assert_close(tm.Gamma(3.0, 1.0).cdf(x + 9), stats.gamma(3).cdf(x + 9), 1e-12, floor=0)


@pytest.mark.usefixtures("float32")
@pytest.mark.usefixtures("full_compilation")
def test_float32_extremes():
    far = tm.GH.student_t(0, 1, 3).log_prob([1e19, 1e30, 3e38])
    assert_close(far[:2], stats.t(3).logpdf([1e19, 1e30]), 1e-6)
    assert far[2] < far[1]
    assert_close(tm.GIG(1, 1e25, 1e25).mode(), 1, 1e-6)


@pytest.mark.usefixtures("full_compilation")
def test_float32():
    rows = table("gh_1d")
    values = np.stack([rows[name] for name in ("mu", "gamma", "sigma2", "p", "a", "b", "x")])
    values = values[:, (abs(values) < 1e30).all(0) & (abs(rows["log_pdf"]) < 50)].astype(np.float32)
    exact = np.float64(values)
    with jax.enable_x64(False):
        got = scalar_law(values).log_prob(values[6])
    assert got.dtype == np.float32
    # Rounding any input would move the result this much.
    conditioning = np.abs(exact.T * jax.vmap(_gradient)(exact.T)).sum(1)
    assert_close(got - scalar_law(exact).log_prob(exact[6]), 0, 1e-6, floor=5 + conditioning)
    assert tm.GH.nig(0, 1, 1, 1).log_prob(np.ones(2, np.float32)).dtype == np.float32


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tm.GH.nig(0, 0, -1, 1), "dispersion must be positive"),
        (lambda: tm.GH.nig(np.inf, 0, 1, 1), "mu must be finite"),
        (lambda: tm.GH.student_t(0, 1, 0), "dof must be positive"),
        (lambda: tm.GH(0, 0, 1, (1, 1, 1)), "mixing must be a law"),
        (lambda: tm.GH.nig([0, 0], [0, 0, 0], 1, 1), r"mu \(2,\), gamma \(3,\)"),
        (lambda: tm.MultivariateGH.normal([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: tm.MultivariateGH.normal([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: tm.MultivariateGH.normal([0, 0], [1, 1]), "dispersion must have shape"),
        (lambda: tm.MultivariateGH.normal([0], np.eye(2)), "mu must have shape"),
        (lambda: tm.MultivariateGH.normal([0, 0], np.eye(2)).log_prob([[1], [2]]), "x must have"),
        (lambda: tm.GH.student_t(0, 1, 1).in_gauge("mean"), "does not exist"),
        (lambda: tm.GH.student_t(0, 1, 1).in_gauge("other"), "gauge must be one of"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_traced_bad_values_spoil_only_their_lane():
    def results(dispersion):
        law = tm.GH.nig(0.0, 0.1, dispersion, 1.0)
        return jnp.stack([law.log_prob(1.0), law.mean(), law.variance(), law.sf(np.inf)])

    good, *bad = jax.vmap(results)(np.array([1.0, -1.0, 0.0]))
    assert np.isfinite(good).all() and np.isnan(bad).all()
