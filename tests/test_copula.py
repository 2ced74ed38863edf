import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import integrate, optimize, stats
from support import KEY, assert_close, central_differences, draw, gh_log_density, quad

import tailmix as tm
from tailmix.fitting.models.copula.quantiles import quantiles_and_log_densities

R = np.array([[1.0, 0.6], [0.6, 1.0]])
U = np.asarray(tm.pseudo_observations(stats.multivariate_t(shape=R, df=3).rvs(500, random_state=0)))
COPULA = tm.Copula(tm.MultivariateGH.student_t([1.0, -2.0], R * [[4, 2], [2, 1]], 3.0))


def student_copula(u, rho, dof):
    x = stats.t.ppf(u, dof)
    joint = stats.multivariate_t(shape=[[1, rho], [rho, 1]], df=dof).logpdf(x)
    return joint - stats.t.logpdf(x, dof).sum(-1)


def test_pseudo_observations():
    x = {"a": [3.0, 1.0, 3.0, None], "b": [1.0, 1 + 1e-12, 0.0, 2.0]}
    expected = np.transpose([[2.5 / 4, 1 / 4, 2.5 / 4, np.nan], [0.4, 0.6, 0.2, 0.8]])
    for kind in pd.DataFrame, pl.DataFrame:
        u = tm.pseudo_observations(kind(x))
        assert type(u) is kind and list(u.columns) == ["a", "b"]
        assert_close(u.to_numpy(), expected, 1e-15)
    assert_close(jax.jit(tm.pseudo_observations)(pd.DataFrame(x).to_numpy()), expected, 1e-15)


def test_density_against_scipy():
    u = np.array([[0.3, 0.9], [1e-9, 1e-7], [0.0, 0.5], [np.nan, 0.5]])
    assert_close(COPULA.log_prob(u), [*student_copula(u[:2], 0.6, 3), -np.inf, np.nan], 1e-10)


def test_tail_dependence_against_quadrature():
    end = stats.t.ppf(0.01, 3)

    def both(x):
        return stats.t.pdf(x, 3) * stats.t.cdf((end - 0.6 * x) / (0.16 * (3 + x * x)) ** 0.5, 4)

    share = quad(both, high=end) / 0.01
    assert_close(COPULA.tail_dependence(0.01), [[1, share], [share, 1]], 5e-4)


def test_other_margins(tmp_path):
    margins = {"rain": tm.Gamma(2.0, 1.0), "wind": tm.GH.normal(1.0, 4.0)}
    copula = COPULA.with_columns(["wind", "rain"])
    tm.save(tmp_path / "law", copula.with_margins(margins))
    law, peers = tm.load(tmp_path / "law"), (stats.norm(1, 2), stats.gamma(2))
    x = np.array([[0.5, 1.0], [30.0, 60.0], [0.0, -1.0]])
    # The copula is its own mirror image, and the second row is too far out for a cdf.
    tails = np.transpose([peer.sf(own) for peer, own in zip(peers, x[:2].T, strict=True)])
    own = sum(peer.logpdf(own) for peer, own in zip(peers, x[:2].T, strict=True))
    assert_close(law.log_prob(x), [*student_copula(tails, 0.6, 3) + own, -np.inf], 1e-9)
    draws = np.asarray(law.sample(KEY, 2000))
    assert (
        min(stats.kstest(x, peer.cdf).pvalue for x, peer in zip(draws.T, peers, strict=True)) > 1e-3
    )
    assert_close(stats.kendalltau(*draws.T).statistic, 2 / np.pi * np.arcsin(0.6), 0.04)


def test_tabulated_quantiles_against_scipy():
    gigs = np.array([(-0.5, 0.0, 1.0), (-0.5, 1.0, 1.0), (2.0, 4.0, 1e-3), (1.0, 60.0, 60.0)])
    gamma, q = np.array([0.0, -0.5, 0.5, 3.0]), np.array([1e-7, 1e-3, 0.3, 0.9])
    margins = tm.GH(0.0, gamma, 1.0, tm.GIG(*gigs.T))
    x, log_density = jax.jit(quantiles_and_log_densities)(
        margins, np.tile(np.log(q / (1 - q)), (4, 1))
    )
    for own, logs, skew, gig in zip(np.asarray(x), log_density, gamma, gigs, strict=True):

        def density(x, skew=skew, gig=gig):
            return np.exp(gh_log_density(x, 0, skew, 1, *gig)[0])

        assert_close(logs, np.log([density(x) for x in own]), 1e-6)
        assert_close([quad(density, *own[i : i + 2]) for i in (1, 2)], np.diff(q)[1:], 1e-6)
    assert_close(x[0, 1:], stats.cauchy.ppf(q[1:]), 1e-6)
    assert_close(x[0, 0], stats.cauchy.ppf(q[0]), 1e-4)  # beyond the grid


def test_student_fit_and_its_errors_against_direct_maximisation():
    def loss(theta):
        return -student_copula(U, *theta).sum()

    frame = pd.DataFrame(U, columns=["gold", "oil"])
    fit = tm.fit_copula(frame)
    best = optimize.minimize(loss, [0.5, 3], method="Nelder-Mead", tol=1e-8)
    assert_close(fit.log_likelihood, -best.fun, 1e-7)
    assert fit.parameter_count == 2 and "gold" in str(fit)
    errors = tm.inference(fit, frame[["oil", "gold"]])
    assert errors.names == ("correlation[oil, gold]", "dof") and "ranks" in str(errors)
    assert_close(errors.estimates, best.x, 1e-3)

    def scores(u):
        return central_differences(lambda theta: student_copula(u, *theta), best.x, 1e-4)

    inverse = np.linalg.inv(
        central_differences(lambda x: central_differences(loss, x, 1e-4), best.x, 1e-4)
    )
    pulls = [(scores(U + h) - scores(U - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    influence = (
        sum(((u[:, None] <= u) - u) @ pull for u, pull in zip(U.T, pulls, strict=True)) / 500
    )
    expected = inverse + inverse @ influence.T @ influence @ inverse
    assert_close(errors.standard_errors, np.diag(expected) ** 0.5, 5e-3, floor=0)


def test_skewed_fit_with_missing_cells_under_vmap():
    u = np.array(tm.pseudo_observations(draw(300, 3)))
    u[::4, 0] = np.nan
    fit, bad = jax.vmap(lambda u: tm.fit_copula(u, "nig"))(np.stack([u, 2 * u]))
    assert fit.converged and bad.status == tm.Status.INVALID_DATA and fit.parameter_count == 7
    law, grid = fit.dist.law, np.sinh(np.linspace(-5, 5, 40_001))
    sigma, whole = np.asarray(law.dispersion), ~np.isnan(u[:, 0])

    def log_likelihood(theta):
        gamma, gig = theta[:3], (-0.5, theta[3], theta[3])
        x, own = np.zeros_like(u), 0
        for j in range(3):
            mass = integrate.cumulative_simpson(
                np.exp(gh_log_density(grid, 0, gamma[j], 1, *gig)), x=grid, initial=0
            )
            x[:, j] = np.interp(u[:, j], mass, grid)
            own += np.nansum(
                gh_log_density(np.nan_to_num(x[:, j]), 0, gamma[j], 1, *gig) + 0 * u[:, j]
            )
        joint = gh_log_density(x[whole], np.zeros(3), gamma, sigma, *gig).sum()
        return (
            joint
            + gh_log_density(x[~whole, 1:], np.zeros(2), gamma[1:], sigma[1:, 1:], *gig).sum()
            - own
        )

    theta = np.r_[law.gamma, law.mixing.shape]
    assert_close(fit.log_likelihood, log_likelihood(theta), 1e-6)
    assert_close(central_differences(log_likelihood, theta, 1e-3), 0, 1e-2)


def test_selection_and_the_normal_limit(tmp_path):
    tm.save(tmp_path / "fit", tm.select(U, ["normal", "t"], copula=True).best)
    assert tm.load(tmp_path / "fit").family == "t"
    light = tm.pseudo_observations(np.random.default_rng(0).uniform(size=(500, 2)) @ R)
    with pytest.warns(tm.FitWarning, match="normal limit"):
        fit = tm.fit_copula(light)
    assert_close(fit.log_likelihood, tm.fit_copula(light, "normal").log_likelihood, 1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tm.fit_copula({"a": U[:, 0], "b": 2 * U[:, 1]}), "'b' of u .*pseudo_observations"),
        (lambda: tm.fit_copula(U[:, 0]), "at least 2"),
        (lambda: tm.fit_copula(U[:, [0, 0]]), "column 1 of u is collinear"),
        (lambda: tm.fit_copula(U, "vg"), "family must be"),
        (lambda: tm.Copula(tm.GH.normal(0, 1)), "MultivariateGH"),
        (lambda: COPULA.with_margins([tm.Gamma(1, 1)]), "must hold 2 laws"),
        (lambda: COPULA.tail_dependence(0.99), "you may mean 0.01"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
