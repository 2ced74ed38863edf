import jax
import mpmath
import numpy as np
import pytest
from scipy import stats
from support import (
    KEY,
    assert_close,
    central_differences,
    gh_log_density,
    log_gig_integral,
    normal_part,
    quad,
    scipy_mixing,
)

import tailmix as tm

FIRST, SECOND = np.array([0.2, 0.4, 1.3, -0.8, 1.1, 2.0]), np.array([-0.1, 0.1, 0.9, 0.6, 2.0, 1.2])


def scalar_law(theta):
    return tm.GH(*theta[:3], tm.GIG(*theta[3:]))


@pytest.mark.parametrize("second", [(0.6, 2.0, 1.2), (2.0, 3.0, 0.0), (-3.0, 0.0, 1.0)], ids=str)
def test_hellinger_against_equation_17(second):
    mu1, gamma1, sigma1 = normal_part(3, 1)
    mu2, gamma2, sigma2 = normal_part(3, 2)
    first = (-0.8, 1.1, 2.0)
    mean, d_mu, d_gamma = (sigma1 + sigma2) / 2, mu1 - mu2, gamma1 - gamma2
    inverse, (p, a, b) = np.linalg.inv(mean), np.add(first, second) / 2
    log_affinity = (
        np.log(np.linalg.det(sigma1 @ sigma2) / np.linalg.det(mean) ** 2) / 4
        + log_gig_integral(p, a + d_gamma @ inverse @ d_gamma / 4, b + d_mu @ inverse @ d_mu / 4)
        - (log_gig_integral(*first) + log_gig_integral(*second)) / 2
        - d_mu @ inverse @ d_gamma / 4
    )
    one = tm.MultivariateGH(mu1, gamma1, sigma1, tm.GIG(*first)).joint()
    two = tm.MultivariateGH(mu2, gamma2, sigma2, tm.GIG(*second)).joint()
    assert_close(tm.squared_hellinger(one, two), 1 - np.exp(log_affinity), 1e-13)


def test_joint_divergences_against_a_grid():
    x, y = np.linspace(-60, 80, 3501)[:, None], np.exp(np.linspace(-4.5, 4.5, 181))
    f, g = (
        scipy_mixing(*t[3:]).logpdf(y) + stats.norm(t[0] + t[1] * y, np.sqrt(t[2] * y)).logpdf(x)
        for t in (FIRST, SECOND)
    )
    one, two, cell = scalar_law(FIRST).joint(), scalar_law(SECOND).joint(), 0.04 * 0.05 * y
    assert_close(tm.squared_hellinger(one, two), 1 - (np.exp((f + g) / 2) * cell).sum(), 1e-11)
    assert_close(tm.kl_divergence(one, two), (np.exp(f) * (f - g) * cell).sum(), 1e-11)


@pytest.mark.parametrize("offset", [0.0, 2.0**30])
@pytest.mark.parametrize("step", [2.0**-8, 2.0**-20])
def test_close_laws_keep_relative_accuracy(step, offset):
    def log_partition(theta):
        mu, gamma, p = theta[3] / theta[4], theta[5] / theta[4], theta[0]
        a, b = theta[1] - gamma * theta[5], theta[2] - mu * theta[3]
        bessel = mpmath.besselk(p, mpmath.sqrt(a * b)) * (b / a) ** (p / 2)
        return mpmath.log(bessel / mpmath.sqrt(theta[4])) + mu * theta[5]

    def natural(values):
        mu, gamma, s, p, a, b = map(mpmath.mpf, values)
        return mpmath.matrix([p, a + gamma**2 / s, b + mu**2 / s, mu / s, 1 / s, gamma / s])

    first = np.array([0.25, 0.5, 1.25, -0.75, 1.0, 2.0])
    second = first + step * np.array([1, -1, 2, 1, 1, -2])
    with mpmath.workdps(50):
        start, change = natural(first), natural(second) - natural(first)
        psi = [log_partition(start + s * change) for s in (0, 0.5, 1)]
        kl = psi[2] - psi[0] - mpmath.diff(lambda s: log_partition(start + s * change), 0)
        expected = float(kl), float(-mpmath.expm1(psi[1] - (psi[0] + psi[2]) / 2))
    one, two = (scalar_law(theta + np.eye(6)[0] * offset).joint() for theta in (first, second))
    assert_close(
        [tm.kl_divergence(one, two), tm.squared_hellinger(one, two)], expected, 1e-9, floor=0
    )
    assert tm.kl_divergence(one, one) == 0 and tm.squared_hellinger(two, two) == 0


def test_mixing_laws_of_different_families():
    one, two = tm.Gamma(3.0, 2.0), tm.InverseGamma(2.5, 1.0)
    f, g = stats.gamma(3, scale=0.5), stats.invgamma(2.5)
    assert_close(
        tm.kl_divergence(one, two),
        quad(lambda y: f.pdf(y) * (f.logpdf(y) - g.logpdf(y)), 0, 60),
        1e-11,
    )
    assert_close(
        tm.squared_hellinger(one, two),
        1 - quad(lambda y: np.sqrt(f.pdf(y) * g.pdf(y)), 0, 90),
        1e-11,
    )
    assert tm.kl_divergence(tm.Gamma(0.9, 1.0), two) == np.inf
    assert_close(
        tm.kl_divergence(tm.Gamma(0.9, 1.0), tm.Gamma(0.9, 2.0)), 0.9 * (1 - np.log(2)), 1e-13
    )
    # Moving mu costs a multiple of E[1 / Y], and this one is infinite.
    here, there = (scalar_law(np.array([mu, 0, 1, 0.9, 1, 0])).joint() for mu in (0, 1))
    assert tm.kl_divergence(here, there) == np.inf


def test_batches_and_gradients():
    def kl(theta):
        return tm.kl_divergence(tm.GIG(*theta[:3]), tm.GIG(*theta[3:]))

    gradient = jax.jit(jax.grad(kl))
    far, near = np.r_[FIRST[3:], SECOND[3:]], np.r_[FIRST[3:], FIRST[3:] + 1e-3]
    for theta in far, near:
        assert_close(gradient(theta), central_differences(kl, theta), 1e-9)
    laws = np.stack([far, near])
    assert_close([kl(laws.T), jax.vmap(kl)(laws)], [kl(far), kl(near)], 1e-12, floor=0)


def test_normal_gamma_kl_against_monte_carlo():
    one, two = tm.NormalGamma(1.0, 2.0, 9.0, 0.5), tm.NormalGamma(0.5, 1.0, 4.0, 1.0)
    x = one.sample(KEY, 100_000)
    terms = one.log_prob(x) - two.log_prob(x)
    assert abs(tm.kl_divergence(one, two) - terms.mean()) < 4 * terms.std() / np.sqrt(len(x))


@pytest.mark.parametrize("first", [FIRST, (0.5, 0.3, 1, 0.3, 1, 0), (0, 0, 2, -1.2, 0, 2)], ids=str)
def test_scalar_marginals_against_quadrature(first):
    def integral(function):
        def both_sides(t):
            values = [
                (
                    gh_log_density(side * np.exp(t), 0, *first[1:])[0],
                    gh_log_density(first[0] + side * np.exp(t), *SECOND)[0],
                )
                for side in (-1, 1)
            ]
            return np.exp(t) * sum(function(f, g) for f, g in values)

        return quad(both_sides, -60, 0) + quad(both_sides, 0, 19)

    one, two = scalar_law(np.array(first, float)), scalar_law(SECOND)
    kl, hellinger = tm.kl_divergence(one, two), tm.squared_hellinger(one, two)
    assert_close(kl, integral(lambda f, g: np.exp(f) * (f - g)), 1e-9)
    assert_close(hellinger, 1 - integral(lambda f, g: np.exp((f + g) / 2)), 1e-9)
    assert_close(tm.kl_divergence(one.rescale_mixing(1e4), two), kl, 1e-12)
    assert kl <= tm.kl_divergence(one.joint(), two.joint())
    assert hellinger <= tm.squared_hellinger(one.joint(), two.joint())


def test_scalar_marginals_in_closed_form():
    shift = np.array([1e-6, 1.0, 300.0])
    cauchy, moved = tm.GH.student_t(0, 1, 1), tm.GH.student_t(shift, 1, 1)
    assert_close(tm.kl_divergence(cauchy, moved), np.log1p(shift**2 / 4), 1e-8, floor=0)
    normal, moved = tm.GH.normal(0, 1), tm.GH.normal(shift, 1)
    assert_close(tm.kl_divergence(normal, moved), shift**2 / 2, 1e-8, floor=0)
    assert_close(tm.squared_hellinger(normal, moved), -np.expm1(-(shift**2) / 8), 1e-8, floor=0)
    assert tm.kl_divergence(cauchy, normal) == np.inf
    assert tm.kl_divergence(cauchy, tm.GH.nig(0, 0, 1, 1)) == np.inf
    slope = jax.grad(lambda mu: tm.kl_divergence(cauchy, tm.GH.student_t(mu, 1, 1)))(1.0)
    assert_close(slope, 0.4, 1e-9)


def test_monte_carlo():
    one, two = scalar_law(FIRST), scalar_law(SECOND)
    for estimate, exact in (
        (tm.monte_carlo_kl, tm.kl_divergence),
        (tm.monte_carlo_squared_hellinger, tm.squared_hellinger),
    ):
        values, errors = jax.vmap(lambda key, f=estimate: f(one, two, key, 2000))(
            jax.random.split(KEY, 200)
        )
        assert 0.85 < np.sqrt(np.mean(((values - exact(one, two)) / errors) ** 2)) < 1.15
    one, two = (tm.MultivariateGH.nig(*normal_part(3, seed), 2.0) for seed in (1, 2))
    value, error = tm.monte_carlo_squared_hellinger(one, two, KEY)
    assert 0 < value + 4 * error < tm.squared_hellinger(one.joint(), two.joint())


def test_pairs_that_cannot_be_compared():
    three, two = (tm.MultivariateGH.nig(*normal_part(d), 2.0) for d in (3, 2))
    for pair, message in [
        ((three, three), "monte_carlo_kl"),
        ((three.joint(), two.joint()), "same dimension"),
        ((three.joint(), three), "cannot compare a JointGH with a MultivariateGH"),
    ]:
        with pytest.raises(ValueError, match=message):
            tm.kl_divergence(*pair)
