"""Entropy, the ranked probability score, intervals and standardised moments."""

import jax
import mpmath
import numpy as np
from scipy import stats
from support import assert_close, central_differences, normal_part, quad

import tailmix as tm

X = np.array([-30.0, -0.4, 0.0, 1.3, 8.0])


def test_entropy():
    dof = np.array([0.3, 1.0, 4.0, 200.0])
    assert_close(tm.GH.student_t(1e6, 4.0, dof).entropy(), stats.t(dof, scale=2).entropy(), 1e-9)
    peer = stats.norminvgauss(1.5, -0.8, scale=3)
    assert_close(tm.from_scipy(peer).entropy(), peer.entropy(), 1e-8)


def test_integrals_over_the_line_have_gradients_where_their_marks_coincide():
    def values(v):
        law = tm.GH.nig(v[0], v[1], v[2], 1.5)
        return law.entropy() + tm.kl_divergence(law, tm.GH.student_t(0.0, 2.0, 5.0))

    both, at = jax.jit(jax.value_and_grad(values)), np.array([0.0, 0.0, 1.0])
    assert_close(both(at)[1], central_differences(lambda v: both(v)[0], at), 1e-7)


def test_crps_in_closed_form():
    z = (X - 1) / 2
    normal = 2 * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    assert_close(tm.GH.normal(1.0, 4.0).crps(X), normal, 1e-9)
    exponential = np.abs(X) + 2 * np.exp(-np.maximum(X, 0)) - 1.5
    assert_close(tm.Gamma(1.0, 1.0).crps(X), exponential, 1e-9)
    laplace = np.abs(X) + np.exp(-np.abs(X)) - 0.75
    assert_close(tm.GH.variance_gamma(0.0, 0.0, 2.0, 1.0).crps(X), laplace, 1e-9)


def test_crps_needs_no_mean_and_is_differentiable():
    both = jax.jit(jax.value_and_grad(lambda v: tm.GH.student_t(*v[:3]).crps(v[3])))
    value, slopes = both(at := np.array([0.0, 1.0, 1.0, 2.0]))
    cauchy = stats.cauchy
    expected = quad(lambda t: cauchy.cdf(t) ** 2, high=2) + quad(lambda t: cauchy.sf(t) ** 2, 2)
    assert_close(value, expected, 1e-8)
    assert_close(slopes, central_differences(lambda v: both(v)[0], at), 1e-7)
    assert both(np.array([0.0, 1.0, 0.5, 2.0]))[0] == np.inf


def test_intervals_keep_their_digits():
    low = np.array([-np.inf, -1.0, 1.0, 30.0, 30.0, -31.0, 2.0, 2.0])
    high = np.array([np.inf, 2.0, 1 + 1e-12, 31.0, np.inf, -31 + 1e-9, 2.0, 1.0])
    with mpmath.workdps(300):
        pairs = zip(low[:-2], high[:-2], strict=True)
        expected = [float(mpmath.log(mpmath.ncdf(b) - mpmath.ncdf(a))) for a, b in pairs]
    got = tm.GH.normal(0.0, 1.0).log_prob_between(low, high)
    assert_close(got, [*expected, -np.inf, np.nan], 1e-11)

    peer = stats.norminvgauss(1.5, -0.8)
    expected = [quad(peer.pdf, a, b) for a, b in zip(low[1:3], high[1:3], strict=True)]
    assert_close(tm.from_scipy(peer).log_prob_between(low[1:3], high[1:3]), np.log(expected), 1e-9)


def test_std_correlation_and_dof():
    mu, _, sigma = normal_part(3)
    laws = tm.MultivariateGH.student_t(mu, sigma, [5.0, 2.0])
    scale = np.sqrt(np.diag(sigma))
    assert_close(laws.std(), [scale * (5 / 3) ** 0.5, scale * np.inf], 1e-13)
    assert_close(laws.correlation(), [sigma / np.outer(scale, scale), sigma * np.nan], 1e-13)
    assert laws.mixing.dof.tolist() == [5, 2]
    assert tm.GIG(-2.0, [0.0, 1.0], 3.0).dof.tolist() == [4, np.inf]
