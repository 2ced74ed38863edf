"""Student t, gamma and inverse Gaussian laws have formulas of their own."""

import functools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import special, stats
from support import (
    KEY,
    assert_close,
    assert_trees_close,
    central_differences,
    compiled_with_slopes,
    normal_part,
)

import tailmix as tm

SHAPES = np.array([1e-9, 0.01, 0.19, 0.21, 0.5, 1, 2.5, 7, 11.9, 12.1, 100, 1e4])[:, None]
N = 20_000


@np.vectorize
@mpmath.workdps(40)
def gamma_log_tails(shape, x):
    shape, x = mpmath.mpf(float(shape)), mpmath.mpf(float(x))
    if x < shape:
        below = x**shape * mpmath.exp(-x) / mpmath.gamma(shape + 1) * mpmath.hyp1f1(1, shape + 1, x)
        return float(mpmath.log(below)), float(mpmath.log1p(-below))
    above = mpmath.gammainc(shape, x, mpmath.inf, regularized=True)
    return float(mpmath.log1p(-above)), float(mpmath.log(above))


@np.vectorize
@mpmath.workdps(40)
def student_log_sf(dof, x):
    dof, x = mpmath.mpf(float(dof)), mpmath.mpf(float(x))
    return float(mpmath.log(mpmath.betainc(dof / 2, 0.5, 0, dof / (dof + x * x), True) / 2))


def as_gig(law):
    """The same law, in a type that takes the general path."""
    return tm.GIG(law.p, law.a, law.b)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 5e-14), (np.float32, 1e-5)])
def test_gamma_tails_on_both_sides_of_every_switch(dtype, tolerance):
    scores = np.linspace(-8, 5, 14) / np.sqrt(np.maximum(SHAPES, 1))
    ratios = np.array([1e-20, 0.3, 0.31, 1, 1.0099, 1.0102, 2.35, 2.37])
    x = np.hstack([SHAPES + np.array([1.49, 1.51]), SHAPES * ratios, SHAPES * np.exp(scores)])
    x, shape = x.astype(dtype), SHAPES.astype(dtype)
    law = tm.Gamma(shape, dtype(1))
    assert law.log_cdf(x).dtype == dtype
    assert_close([law.log_cdf(x), law.log_sf(x)], gamma_log_tails(shape, x), tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 2e-14), (np.float32, 1e-5)])
def test_student_tails(dtype, tolerance):
    dof = (2 * SHAPES).astype(dtype)
    x = np.r_[0, np.geomspace(1e-3, 30, 16)].astype(dtype)
    law = tm.GH.student_t(dtype(0), dtype(1), dof)
    assert law.log_sf(x).dtype == dtype
    assert_close([law.log_sf(x), law.log_cdf(-x)], student_log_sf(dof, x), tolerance)
    far = dtype([1e3, 1e10, 1e30])
    heavy = tm.GH.student_t(dtype(0), dtype(1), dof[:-1])
    assert_close(heavy.log_sf(far), student_log_sf(dof[:-1], far), tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 1e-4)])
def test_quantiles_invert_the_tails_of_random_laws(dtype, tolerance):
    rng = np.random.default_rng(0)
    shape = (10 ** rng.uniform(-0.4, 3, 2000)).astype(dtype)
    q = np.r_[0.5, rng.uniform(size=999), 10 ** rng.uniform(-12, 0, 1000)].astype(dtype)
    one, exact = dtype(1), np.float64(shape)
    pairs = [
        (tm.GH.student_t(0 * one, one, 2 * shape), stats.t(2 * exact)),
        (tm.Gamma(shape, one), stats.gamma(exact)),
        (tm.InverseGamma(shape, one), stats.invgamma(exact)),
    ]
    for law, peer in pairs:
        both = peer.cdf(np.float64(law.icdf(q))), peer.sf(np.float64(law.isf(q)))
        assert_close(both, q, tolerance, floor=0)
    assert (pairs[0][0].icdf(q)[0] == 0).all()


def test_the_normal_limit():
    q = np.array([1e-200, 1e-3, 0.5, 0.8])
    assert_close(tm.GH.student_t(0.0, 1.0, 1e20).icdf(q), stats.norm.ppf(q), 1e-13)
    assert_close((tm.Gamma(1e18, 1e18).icdf(q) - 1) * 1e9, stats.norm.ppf(q), 1e-6)


@functools.partial(jax.jit, static_argnums=0)
def density_jet(mixing_at, thetas, *constants):
    """For each theta, the log density with its gradient and its Hessian."""

    def value(theta):
        return tm.GH(0.0, 0.3, 1.0, mixing_at(theta, *constants)).log_prob(0.8)

    def first(theta):
        found = jax.value_and_grad(value)(theta)
        return found[1], found

    hessian, (level, gradient) = jax.vmap(jax.jacfwd(first, has_aux=True))(thetas)
    return level, gradient, hessian


def gig_of_monomials(theta, factors, powers):
    return tm.GIG(*factors * jnp.exp(powers @ theta))


@pytest.mark.parametrize(
    ("kind", "factors", "powers"),
    [
        (tm.Gamma, [1, 2, 0], [[1, 0], [0, 1], [0, 0]]),
        (tm.InverseGamma, [-1, 0, 2], [[1, 0], [0, 0], [0, 1]]),
        (tm.InverseGaussian, [-0.5, 1, 1], [[0, 0], [-2, 1], [0, 1]]),
    ],
)
def test_densities_agree_with_the_general_path(kind, factors, powers):
    thetas = np.log([(2, 3), (0.7, 1e-6), (1, 1e9), (1e7, 1e7), (1e-3, 1)])
    own = density_jet(lambda theta: kind(*jnp.exp(theta)), thetas)
    general = density_jet(gig_of_monomials, thetas, np.float64(factors), np.float64(powers))
    assert_close(own[0], general[0], 1e-13)
    assert_trees_close(own, general, 1e-6)  # a slope in a parameter of 1e9 rounds at 1e-7


@pytest.mark.parametrize("kind", [tm.Gamma, tm.InverseGamma])
def test_gamma_derivatives(kind):
    """Rows reach each series, and the mean itself."""
    rows = np.array([(0.1, 1, 0.5), (3, 2, 1), (3, 2, 4), (3, 2, 0.2), (20, 20, 1), (20, 20, 1.3)])

    def results(theta):
        law = kind(*theta[:2])
        return jnp.stack([law.log_prob(theta[2]), law.log_sf(theta[2])])

    def with_gradient(theta):
        gradient, value = jax.jacrev(lambda theta: (results(theta),) * 2, has_aux=True)(theta)
        return jnp.concatenate([value, gradient.ravel()])

    values, slopes = compiled_with_slopes(with_gradient)
    for theta in rows:
        assert_close(slopes(theta), central_differences(values, theta, 1e-6), 1e-7)


def test_the_slope_in_the_shape_does_not_cancel_far_out():
    x = np.array([1e12, 1e200])
    slopes = jax.jacfwd(lambda shape: tm.Gamma(shape, 2.0).log_sf(x))(5.0)
    assert_close(slopes, np.log(2 * x) - special.digamma(5), 1e-12)


@pytest.mark.parametrize("method", ["log_prob", "log_sf", "icdf"])
def test_student_derivatives(method):
    def value(theta):
        return getattr(tm.GH.student_t(*theta[:3]), method)(theta[3])

    value, gradient = compiled_with_slopes(value)
    for theta in np.array([(0.5, 1.3, 4.0, 0.5), (-2.0, 0.3, 0.9, 0.02)]):
        assert_close(gradient(theta), central_differences(value, theta, 1e-7), 1e-7)


def test_the_curvature_of_the_cauchy_cdf():
    x = np.array([0, 1e-9, 0.0099, 0.0101, 1, -1, 70])
    curvature = jax.jit(jax.vmap(jax.grad(jax.grad(tm.GH.student_t(0.0, 1.0, 1.0).cdf))))
    assert_close(curvature(x), -2 * x / np.pi / (1 + x * x) ** 2, 1e-12)


@pytest.mark.parametrize("method", ["log_prob", "log_sf"])
def test_derivatives_in_gamma_are_not_lost_at_zero(method):
    def value(gamma, x):
        return getattr(tm.GH.skew_t(0.0, gamma, 1.3, 14.0), method)(x)

    values, slopes = compiled_with_slopes(
        lambda gamma: jnp.stack(jax.value_and_grad(value, 1)(gamma, 0.7))
    )
    expected = central_differences(values, 0.0)[:, 0]
    assert (abs(expected) > 0.1).all()
    assert_close(slopes(np.zeros(())), expected, 1e-8)


def test_a_student_law_is_a_skew_t_law_without_a_slope_in_gamma():
    def results(law):
        return jnp.stack([law.log_prob(1.0), law.cdf(1.0), law.icdf(0.1)])

    law = tm.GH.student_t(0.0, 1.0, 3.0)
    skew_t = tm.GH.skew_t(0.0, 0.0, 1.0, 3.0)
    assert_close(jax.jit(results)(law), results(law), 1e-14)
    assert_close([jax.grad(tm.GH.log_prob)(x, 2.0).gamma for x in (law, skew_t)], [0, 2], 1e-13)
    assert type(law.mixing) is type(law.affine(2.0).mixing) is tm.InverseGamma


def test_batches_with_and_without_skew():
    def results(gamma, dof):
        law = tm.GH.skew_t(0.0, gamma, 1.0, dof)
        return jnp.stack([law.log_prob(1.0), law.cdf(1.0), law.icdf(0.1)])

    peer, lanes = stats.t(3), jax.jit(jax.vmap(results))
    expected = peer.logpdf(1), peer.cdf(1), peer.ppf(0.1)
    for last in 0.0, 0.5:
        good, bad, other = lanes(np.array([0, 0, last]), np.array([3.0, -3.0, 3.0]))
        assert_close(good, expected, 1e-11)
        assert np.isnan(bad).all()
        assert (abs(other - good) > 0.01).all() == (last > 0)
    law = tm.GH.skew_t(0.0, np.zeros((2, 1)), 1.0, 3.0)
    assert law.log_prob(np.ones(3)).shape == law.cdf(np.ones(3)).shape == (2, 3)


@pytest.mark.parametrize("d", [3, 20])
def test_multivariate_student_under_vmap(d):
    mu, _, sigma = normal_part(d)
    x = np.random.default_rng(0).standard_t(3, (4, 5, d))
    expected = stats.multivariate_t(mu, sigma, 2.5).logpdf(x)

    def log_prob(dof, x):
        return tm.MultivariateGH.student_t(mu, sigma, dof).log_prob(x)

    assert_close(log_prob(2.5, x[0, 0]), expected[0, 0], 1e-13)
    nested = jax.vmap(jax.vmap(log_prob, (None, 0)), (0, 1), out_axes=1)
    assert_close(jax.jit(nested)(np.full(5, 2.5), x), expected, 1e-13)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("kind", "peer", "shapes"),
    [
        (tm.Gamma, stats.gamma, [0.2, 1, 4, 1e4]),
        (tm.InverseGamma, stats.invgamma, [0.2, 1, 4, 1e4]),
        (tm.InverseGaussian, stats.invgauss, [1e-4, 0.3, 5, 1e8]),
    ],
    ids=["gamma", "inverse gamma", "inverse Gaussian"],
)
def test_draws_with_a_law_each(kind, peer, shapes, dtype):
    shapes = np.tile(dtype(shapes), (N, 1))
    draws = kind(shapes, dtype(1)).sample(KEY)
    assert draws.dtype == dtype
    uniform = peer.cdf(np.float64(draws), np.float64(shapes))
    assert stats.kstest(uniform, "uniform").pvalue.min() > 1e-3


@pytest.mark.parametrize("kind", [tm.Gamma, tm.InverseGamma, tm.InverseGaussian])
def test_a_draw_moves_as_its_quantile_does(kind):
    theta = np.array([2.5, 1.7])
    draws, slopes = compiled_with_slopes(lambda theta: kind(*theta).sample(KEY, 9))
    q = as_gig(kind(*theta)).cdf(draws(theta))
    expected = central_differences(lambda theta: as_gig(kind(*theta)).icdf(q), theta)
    assert_close(slopes(theta), expected, 1e-8)


def test_invalid_lanes_draw_nan():
    def draws(value):
        laws = tm.Gamma(value, 1.0), tm.InverseGaussian(value, 1.0), tm.InverseGaussian(1.0, value)
        return jnp.stack([law.sample(KEY) for law in laws])

    good, *bad = jax.jit(jax.vmap(draws))(np.array([1.0, -1.0, 0.0, np.nan]))
    assert np.isfinite(good).all() and np.isnan(bad).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_student_draws_and_their_slopes(dtype):
    dof = dtype([0.2, 1, 9, 1e12, 1e-3, -1])
    draws, slopes = jax.jvp(
        lambda dof: tm.GH.student_t(dtype(1), dtype(4), dof).sample(KEY, N), (dof,), (0 * dof + 1,)
    )
    uniform = stats.t.cdf(np.float64(draws[:, :4]), np.float64(dof[:4]), 1, 2)
    assert draws.dtype == dtype and stats.kstest(uniform, "uniform").pvalue.min() > 1e-3
    assert np.isfinite(draws[:, 4]).all() and np.isnan(draws[:, 5]).all()
    # The variance is 4 dof / (dof - 2).
    by_draw = np.float64(2 * (draws[:, 2] - 1) * slopes[:, 2])
    assert abs(by_draw.mean() + 8 / 49) < 4 * by_draw.std() / np.sqrt(N)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-14), (np.float32, 5e-6)])
def test_slopes_in_the_shape_against_digamma(dtype, tolerance):
    shape = np.r_[SHAPES.ravel(), 3.99, 4.01, 9.99, 10.01].astype(dtype)
    one, exact = dtype(1), np.float64(shape)
    by_shape = jax.grad(lambda k: tm.Gamma(k, one).log_prob(one).sum())(shape)
    by_dof = jax.grad(lambda k: tm.GH.student_t(0 * one, one, 2 * k).log_prob(0 * one).sum())(shape)
    assert_close(by_shape, -special.digamma(exact), tolerance)
    expected = special.digamma(exact + 0.5) - special.digamma(exact) - 0.5 / exact
    assert_close(by_dof, expected, tolerance)
