"""Joint probabilities. With one factor in the dispersion, the reference is a double integral."""

import jax
import numpy as np
import pytest
from scipy import special, stats
from support import assert_close, central_differences

import tailmix as tm

LOADINGS = np.r_[-0.3, np.linspace(0.4, 0.9, 9)]
SIGMA = np.outer(LOADINGS, LOADINGS) + np.diag(1 - LOADINGS**2)
GAMMA = np.linspace(-0.3, 0.2, 10)


def reference(gamma, gig, low, high):
    (p, a, b), z = gig, np.linspace(-12, 12, 121)
    u = np.linspace(-12, 28, 401) if a < 50 else np.linspace(-1, 1, 101)
    weights = special.softmax(p * u - (a * np.exp(u) + b * np.exp(-u)) / 2)
    root, shared = np.exp(u / 2)[:, None], z[:, None, None] * LOADINGS
    ends = [(end / root - gamma * root - shared) / np.sqrt(1 - LOADINGS**2) for end in (low, high)]
    inside = special.ndtr(ends[1]) - special.ndtr(ends[0])
    return 0.2 * stats.norm.pdf(z) @ inside.prod(-1) @ weights


@pytest.mark.parametrize(
    ("gamma", "gig", "limit"),
    [
        (0 * GAMMA, (-2.0, 0.0, 4.0), -12.0),
        (GAMMA, (-2.5, 0.0, 5.0), -7.0),
        (GAMMA, (-0.5, 1.0, 1.0), -3.5),
        (GAMMA, (1.5, 3.0, 0.0), -3.5),
        (GAMMA, (1.0, 500.0, 500.0), -1.8),
    ],
)
def test_rare_crashes_and_boxes(gamma, gig, limit):
    law = tm.MultivariateGH(np.zeros(10), gamma, SIGMA, tm.GIG(*gig))
    lows = np.stack([np.full(10, -np.inf), np.r_[-np.inf, np.linspace(-1, 1, 9)]])
    highs = np.stack([np.full(10, limit), np.r_[np.linspace(0, 3, 9), np.inf]])
    value, error = law.prob_between(lows, highs, error=True)
    expected = np.array([reference(gamma, gig, *box) for box in zip(lows, highs, strict=True)])
    assert expected[0] < 1e-6
    assert_close(value, expected, 1e-3, floor=0)
    assert (abs(value - expected) < 5 * error).all() and (error < 1e-3 * expected).all()


def test_gradient_in_float32(float32):
    def probability(theta):
        law = tm.MultivariateGH.nig(np.zeros(10), theta[0] * GAMMA, SIGMA, theta[1])
        return law.cdf(theta[2])

    def expected(theta):
        return reference(theta[0] * GAMMA, (-0.5, theta[1], theta[1]), -np.inf, theta[2])

    theta = np.array([1.0, 1.5, -2.0])
    value, slopes = jax.jit(jax.value_and_grad(probability))(theta)
    assert_close(value, expected(theta), 1e-3, floor=0)
    assert_close(slopes, central_differences(expected, theta), 5e-3, floor=0)


def test_limits_of_a_normal_law():
    law = tm.MultivariateGH.normal([1.0, 0.0], [[4.0, 1.0], [1.0, 1.0]])
    upper = np.array([[1, 0], [-9, np.inf], [np.inf, np.inf], [-np.inf, 0], [np.nan, 0]])
    assert_close(law.cdf(upper), [1 / 3, stats.norm.cdf(-5), 1, 0, np.nan], 1e-5, floor=0)
    with pytest.raises(ValueError, match="power of two"):
        law.cdf(0.0, points=1000)
