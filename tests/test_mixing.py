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
    log_gig_integral,
    table,
)

import tailmix as tm

LAWS = [
    (tm.GIG(-1.3, 0.5, 2.0), stats.geninvgauss(-1.3, 1.0, scale=2.0)),
    (tm.GIG(2.5, 3.0, 0.0), stats.gamma(2.5, scale=2 / 3)),
    (tm.GIG(-5.5, 0.0, 3.0), stats.invgamma(5.5, scale=1.5)),
    (tm.Gamma(0.7, 2.0), stats.gamma(0.7, scale=0.5)),
    (tm.InverseGamma(4.5, 2.0), stats.invgamma(4.5, scale=2.0)),
    (tm.InverseGaussian(2.0, 3.0), stats.invgauss(2 / 3, scale=3.0)),
]


@pytest.mark.parametrize(("law", "peer"), LAWS)
def test_density_and_moments_against_scipy(law, peer):
    y = np.array([0.01, 0.4, 1.0, 7.0, 300.0])
    assert_close(law.log_prob(y), peer.logpdf(y), 1e-13)
    ours = law.mean(), law.variance(), law.skewness(), law.excess_kurtosis()
    assert_close(ours, peer.stats("mvsk"), 1e-11, floor=0)
    assert_close(law.log_prob([-1, np.inf, np.nan, 1, 1])[:3], [-np.inf, -np.inf, np.nan], 0)


@pytest.mark.parametrize("law", [law for law, _ in LAWS], ids=repr)
def test_coordinates_invert(law):
    assert_trees_close(type(law).from_natural(law.natural()), law, 1e-14)
    assert_trees_close(type(law).from_expectation(law.expectation()), law, 1e-11, floor=0)


@pytest.mark.usefixtures("full_compilation")
def test_coordinates_reference_table():
    rows = table("gig")
    law = tm.GIG(rows["p"], rows["a"], rows["b"])
    eta = np.stack([rows["e_log"], rows["e_inv"], rows["e_y"]], axis=1)
    floor = np.array([1, 0, 0])
    assert_close(law.log_partition(), rows["log_norm"], 1e-12)
    assert_close(law.expectation(), eta, 1e-12, floor)
    assert_close(jax.jit(jax.vmap(tm.GIG.from_expectation))(eta).expectation(), eta, 1e-10, floor)


def test_argmax_on_random_laws():
    rng = np.random.default_rng(1)
    p = np.r_[rng.uniform(-3, 3, 100), rng.uniform(0.9, 1.1, 100), -(10 ** rng.uniform(-3, 3, 100))]
    eta = tm.GIG.from_delta_omega(
        p, 10 ** rng.uniform(-6, 6, 300), 10 ** rng.uniform(-20, 5, 300)
    ).expectation()
    assert_close(tm.GIG.from_expectation(eta).expectation(), eta, 1e-10, np.array([1, 0, 0]))
    fixed = tm.FixedOrderGIG.from_expectation(eta, p)
    assert_close(fixed.expectation()[:, 1:], eta[:, 1:], 1e-10, floor=0)


def test_argmax_finds_boundaries_exactly():
    # No GIG law has this much E[1 / Y] beside the other two, so the maximum is the gamma law.
    eta = tm.Gamma(3.0, 2.0).expectation() * np.array([1, 1.5, 1])
    gamma = tm.GIG.from_expectation(eta)
    mirrored = tm.GIG.from_expectation(eta[np.array([0, 2, 1])] * np.array([-1, 1, 1]))
    assert gamma.b == 0 and mirrored.a == 0
    assert_close([gamma.p, gamma.a, mirrored.p, mirrored.b], [3, 4, -3, 4], 1e-12)
    assert tm.GIG.from_expectation(tm.Gamma(0.4, 1.0).expectation()).b == 0


@pytest.mark.parametrize("stretch", [1.0, 3.0], ids=["interior", "boundary"])
def test_argmax_derivatives(stretch):
    def solve(eta):
        return jnp.stack(jax.tree.leaves(tm.GIG.from_expectation(eta)))

    eta = np.asarray(tm.GIG(1.8, 1.0, 0.7).expectation()) * [1, stretch, 1]
    assert_close(jax.jit(jax.jacrev(solve))(eta), central_differences(solve, eta, 1e-7), 1e-6)


def test_moments_of_real_order():
    order = np.array([-2.5, -0.3, 0.0, 1.7, 6.0])
    expected = np.exp(log_gig_integral(0.4 + order, 2.0, 0.3) - log_gig_integral(0.4, 2.0, 0.3))
    assert_close(tm.GIG(0.4, 2.0, 0.3).moment(order), expected, 1e-13, floor=0)
    expected = [*special.gamma(2 - order[:4]), np.inf]
    assert_close(tm.GIG(-2.0, 0.0, 2.0).moment(order), expected, 1e-13, floor=0)


def test_moments_at_the_edge_of_existence():
    shape = np.array([0.5, 1.0, 1 + 1e-9, 2.0, 2.0005, 4.0, 4.0001])
    law, excess = tm.InverseGamma(shape, 1.0), np.maximum(shape[:, None] - [1, 2, 3, 4], 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        assert_close(law.mean(), 1 / excess[:, 0], 1e-12)
        assert_close(law.variance(), 1 / excess[:, 0] ** 2 / excess[:, 1], 1e-10)
        kurtosis = np.where(shape > 2, (30 * shape - 66) / (excess[:, 2] * excess[:, 3]), np.nan)
    assert_close(law.excess_kurtosis(), np.where(np.isinf(kurtosis), np.inf, kurtosis), 1e-9)


def test_concentrated_laws_do_not_cancel():
    law = tm.InverseGaussian(1.0, 1e12)
    assert_close([law.variance(), law.skewness()], [1e-12, 3e-6], 1e-8, floor=0)
    assert_close(
        tm.Gamma(1e10, 1e10).log_prob(1.0), np.log(1e10 / (2 * np.pi)) / 2 - 1 / 12e10, 1e-14
    )


def test_gamma_at_zero_and_with_a_small_shape():
    assert_close(tm.Gamma([0.5, 1.0, 2.0], 3.0).log_prob(0.0), [np.inf, np.log(3), -np.inf], 1e-15)
    shape = np.array([1e-4, 1e-2, 0.1])
    assert_close(
        tm.Gamma(shape, 3.0).log_prob(0.2), stats.gamma(shape, scale=1 / 3).logpdf(0.2), 1e-12
    )


def test_gradient_near_a_boundary_keeps_its_relative_accuracy():
    by_a = jax.grad(lambda a: tm.GIG(-3.0, a, 4.0).log_partition())
    assert_close([by_a(0.0), by_a(1e-30)], -0.5, 1e-13)


def test_fixed_order_has_no_gradient():
    assert jax.tree.leaves(tm.FixedOrderGIG(1.0, 2.0, 3.0)) == [2, 3]
    slopes = jax.grad(lambda law: law.log_prob(0.7).sum())(tm.FixedOrderGIG([1.0], 2.0, 3.0))
    assert slopes.p == 0 and slopes.a != 0


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tm.GIG(1, -1, 1), "a must be non-negative"),
        (lambda: tm.GIG(1, 0, 1), "a must be positive unless p < 0"),
        (lambda: tm.GIG(0, 1, 0), "b must be positive unless p > 0"),
        (lambda: tm.GIG(np.nan, 1, 1), "p must be finite"),
        (lambda: tm.GIG([1, 2], [1, 2, 3], 1), r"p \(2,\), a \(3,\)"),
        (lambda: tm.Gamma(1, 0), "rate must be positive"),
        (lambda: tm.InverseGaussian("1", 1), "mean must hold real numbers"),
        (lambda: tm.GIG.from_expectation([0, 0.5, 1]), r"eta2 \* eta3"),
        (lambda: tm.GIG.from_expectation([3, 2, 2]), "eta1 outside"),
        (lambda: tm.GIG.from_expectation([0, 2]), r"eta must have shape \(\.\.\., 3\)"),
        (lambda: tm.GIG.from_natural([0, 1, -1]), "outside the domain"),
        (lambda: tm.Gamma.from_natural([0, -1, -1]), "not of type Gamma"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_traced_bad_values_spoil_only_their_lane():
    def results(mean):
        law = tm.InverseGaussian(mean, 1.0)
        back = tm.GIG.from_expectation(jnp.array([0.0, 1.5, mean]))
        return jnp.stack([law.log_prob(1.0), law.mean(), law.cdf(1.0), law.sample(KEY), back.p])

    good, bad = jax.jit(jax.vmap(results))(np.array([2.0, -2.0]))
    assert np.isfinite(good).all() and np.isnan(bad).all()
    assert np.isnan(jax.jit(lambda p: tm.GIG(p, 0.0, 1.0).mean())(1.0))


def test_variance_of_random_laws():
    rng = np.random.default_rng(0)
    p, omega = np.sinh(rng.uniform(-5, 5, 60)), 10 ** rng.uniform(-8, 8, 60)
    with mpmath.workdps(50):
        k = np.array(
            [
                [mpmath.besselk(mpmath.mpf(v) + j, z) for j in range(3)]
                for v, z in zip(p, omega, strict=True)
            ]
        )
        exact = (k[:, 2] / k[:, 0] - (k[:, 1] / k[:, 0]) ** 2).astype(float)
    for copies in 1, 5:  # few laws and many take different rules
        law = tm.GIG(p, omega, omega).broadcast_to((copies, 60))
        assert_close(law.variance(), exact, 1e-11, floor=0)
