"""References that share no code with the library, and data for the tests."""

import functools
from pathlib import Path

import jax
import numpy as np
from scipy import integrate, linalg, special, stats

REFERENCE = Path(__file__).parent / "reference"
KEY = jax.random.key(0)
# The log-likelihood of the best fits to the S&P 500 returns by R's ghyp 1.6.5, SciPy and normix,
# after a quasi-Newton polish.
BEST_SP500 = {
    "t": 15722.297085,
    "skew_t": 15726.518757,
    "nig": 15747.531616,
    "hyperbolic": 15733.595995,
    "gh": 15751.602415,
}


def table(name):
    return np.genfromtxt(REFERENCE / f"{name}.csv", delimiter=",", names=True)


def assert_close(got, expected, tolerance, floor=1.0):
    """|got - expected| <= tolerance max(floor, |expected|), with equal infinities and NaN."""
    got, expected = np.broadcast_arrays(np.asarray(got) + 0.0, np.asarray(expected) + 0.0)
    same = (got == expected) | np.isnan(got) & np.isnan(expected)
    with np.errstate(all="ignore"):
        error = np.where(same, 0, np.abs(got - expected) / np.maximum(floor, np.abs(expected)))
    worst = np.unravel_index(np.argmax(np.where(np.isnan(error), np.inf, error)), error.shape)
    assert error[worst] <= tolerance, f"{got[worst]} against {expected[worst]} at {worst}"


def assert_trees_close(got, expected, tolerance, floor=1.0):
    for one, two in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        if np.size(one) or np.size(two):  # a Diagonal has a leaf of no loadings
            assert_close(one, two, tolerance, floor)


def central_differences(function, x, step=1e-5):
    x = np.asarray(x, float)
    steps = step * np.eye(x.size).reshape(-1, *x.shape)
    slopes = [(np.asarray(function(x + h)) - function(x - h)) / (2 * step) for h in steps]
    return np.stack(slopes, axis=-1)


def quad(function, low=-np.inf, high=np.inf):
    return integrate.quad(function, low, high, epsabs=1e-14, epsrel=1e-12, limit=400)[0]


def scipy_mixing(p, a, b):
    if a == 0:
        return stats.invgamma(-p, scale=b / 2)
    if b == 0:
        return stats.gamma(p, scale=2 / a)
    return stats.geninvgauss(p, np.sqrt(a * b), scale=np.sqrt(b / a))


def log_gig_integral(p, a, b):
    if a == 0:
        return special.gammaln(-p) + p * np.log(b / 2)
    if np.all(b == 0):
        return special.gammaln(p) - p * np.log(a / 2)
    z = np.sqrt(a * b)
    return np.log(2 * special.kve(p, z)) - z + p / 2 * np.log(b / a)


def gh_log_density(x, mu, gamma, sigma, p, a, b):
    """The textbook formula, for moderate parameters."""
    x = np.reshape(x, (-1, np.size(mu)))
    d = x.shape[1]
    root = np.linalg.cholesky(np.reshape(sigma, (d, d)))
    white = linalg.solve_triangular(root, (x - np.asarray(mu)).T, lower=True)
    skew = linalg.solve_triangular(root, np.reshape(gamma, d), lower=True)
    p, a, b = float(p), float(a), float(b)
    ratio = log_gig_integral(p - d / 2, a + skew @ skew, b + (white**2).sum(0))
    ratio -= log_gig_integral(p, a, b)
    return ratio + skew @ white - np.log(np.sqrt(2 * np.pi) * np.diag(root)).sum()


def log_density_of(law, x):
    mixing = law.mixing
    return gh_log_density(x, law.mu, law.gamma, law.dispersion, mixing.p, mixing.a, mixing.b)


def normal_part(d, seed=0):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(d, 2 * d))
    return rng.normal(size=d), rng.normal(size=d) / 3, root @ root.T / (2 * d)


def draw(n, d=None, gig=(-0.8, 0.8, 1.2), seed=0):
    """Rows from a skewed GH law, by SciPy's sampler. Without d, they are scalars."""
    rng = np.random.default_rng(seed)
    mu, gamma, sigma = normal_part(d) if d else ([0.2], [0.3], [[1.0]])
    y = scipy_mixing(*gig).rvs((n, 1), random_state=rng)
    x = mu + y * gamma + np.sqrt(y) * rng.multivariate_normal(np.zeros(len(mu)), sigma, n)
    return x if d else x[:, 0]


@functools.cache
def sp500():
    from arch.data import sp500

    return np.diff(np.log(sp500.load()["Adj Close"].to_numpy()))


def compiled_with_slopes(function):
    """The function and its reverse-mode derivative, which share one compiled program."""
    both = jax.jit(jax.jacrev(lambda *arguments: (function(*arguments),) * 2, has_aux=True))
    return lambda *arguments: both(*arguments)[1], lambda *arguments: both(*arguments)[0]
