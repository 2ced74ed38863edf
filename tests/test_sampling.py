import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import KEY, assert_close, normal_part

import tailmix as tm

N = 20_000
GIGS = [
    (-0.5, 1.0, 1.0),
    (0.0, 1e-8, 1e-8),
    (0.3, 1e-20, 5.0),
    (0.02, 2.0, 0.0),
    (-0.3, 0.0, 1.0),
    (100.0, 1e-3, 1e-3),
    (-3.0, 1e12, 1e6),
    (1e5, 1.0, 0.0),
]


def log_y_cdf(p, a, b, points):
    """The cdf of log Y by brute force, on a grid that spans the points."""
    spread = np.ptp(points)
    t = np.linspace(points.min() - spread, min(points.max() + spread, 700), 400_001)
    exponent = p * t - (a * np.exp(t) + (b * np.exp(-t) if b else 0)) / 2
    cumulative = np.cumsum(np.exp(exponent - exponent.max()))
    return np.interp(points, t, cumulative / cumulative[-1])


@pytest.mark.parametrize("gig", GIGS, ids=str)
@pytest.mark.parametrize("batch", [(), (N,)], ids=["one law", "a law a draw"])
def test_gig_draws_follow_the_density(gig, batch):
    y = np.asarray(tm.GIG(*gig).broadcast_to(batch).sample(KEY, () if batch else N))
    assert stats.kstest(log_y_cdf(*gig, np.log(y)), "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    ("law", "peer"),
    [
        (tm.Gamma(0.5, 2.0), stats.gamma(0.5, scale=0.5)),
        (tm.InverseGamma(1.5, 2.0), stats.invgamma(1.5, scale=2.0)),
        (tm.InverseGaussian(2.0, 0.1), stats.invgauss(20, scale=0.1)),
        (tm.GH.student_t(1.0, 4.0, 0.6), stats.t(0.6, 1, 2)),
        (tm.GH.variance_gamma(0.0, 0.5, 2.0, 1.0), stats.laplace_asymmetric(0.7807764064044151)),
        (tm.GH.normal(1.0, 4.0), stats.norm(1, 2)),
    ],
)
@pytest.mark.usefixtures("float32")
def test_float32_draws_against_scipy(law, peer):
    draws = jax.tree.map(np.float32, law).sample(KEY, N)
    assert draws.dtype == np.float32
    assert stats.kstest(draws, peer.cdf).pvalue > 1e-3


def test_multivariate_draws():
    mu, gamma, sigma = normal_part(3)
    x, y = tm.MultivariateGH.nig(mu, gamma, sigma, 2.0).joint().sample(KEY, N)
    noise = np.linalg.solve(
        np.linalg.cholesky(sigma), ((x - mu - np.outer(y, gamma)) / np.sqrt(y)[:, None]).T
    )
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    assert_close(np.corrcoef(np.vstack([noise, y])), np.eye(4), 4 / np.sqrt(N))


@pytest.mark.parametrize("batch", [(), (N,)], ids=["one law", "a law a draw"])
def test_pathwise_gradients_match_those_of_exact_moments(batch):
    def law(theta):
        return tm.GH(*theta[:3], tm.GIG(*theta[3:]))

    def exact(theta):
        return jnp.stack([law(theta).mean(), law(theta).variance() + law(theta).mean() ** 2])

    def powers(theta):
        x = law(theta).broadcast_to(batch).sample(KEY, () if batch else N)
        return jnp.stack([x, x * x])

    by_draw, expected = jax.jit(jax.jacfwd(powers)), jax.jit(jax.jacfwd(exact))
    for theta in np.array(
        [[0.3, 0.5, 1.2, -0.7, 1.5, 2.0], [0.3, 0.5, 1.2, 4.0, 3.0, 0.0], [0, 0.5, 1, -12, 0, 20]]
    ):
        slopes = by_draw(theta)
        assert_close(
            slopes.mean(1) - expected(theta), 0, 4, floor=slopes.std(1) / np.sqrt(N) + 1e-12
        )


def test_shapes():
    assert tm.Gamma([1, 2], 1).sample(KEY, (0, 3)).shape == (0, 3, 2)
    assert tm.GH.normal(0, 1).sample(KEY).shape == ()
    with pytest.raises(ValueError, match="shape must not be negative"):
        tm.Gamma(1, 1).sample(KEY, -1)


def test_a_long_vmap_draws_what_each_key_would():
    keys, law = jax.random.split(KEY, 250_001), tm.GH.variance_gamma(0.0, 0.3, 1.0, 2.0).joint()
    x, y = jax.vmap(law.sample)(keys)
    for lane in 0, 170_000, -1:
        assert_close([x[lane], y[lane]], law.sample(keys[lane]), 1e-13)


def test_gradient_under_a_vmap_that_the_draws_ignore():
    draw = jax.vmap(lambda value, key: tm.PointMass(value).sample(key), (None, 0))
    assert jax.grad(lambda value: draw(value, jax.random.split(KEY, 3)).sum())(2.0) == 3
