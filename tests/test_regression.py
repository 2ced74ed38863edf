import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from support import assert_close, central_differences, draw, gh_log_density, log_density_of

import tailmix as tm

rng = np.random.default_rng(0)
N = 500
Z = pd.DataFrame(rng.normal(size=(N, 2)) + np.array([0, 3]), columns=["a", "rate"])
Y = pd.Series(1 + Z.to_numpy() @ [2.0, -0.5] + rng.standard_t(4, N), name="y")


def student_loss(theta, y=Y, weights=1):
    *slopes, mu, dispersion, dof = theta
    return -np.sum(weights * stats.t.logpdf(y - Z @ slopes, dof, mu, dispersion**0.5))


def student_parameters(fit):
    return np.r_[fit.coefficients, fit.dist.mu, fit.dist.dispersion, fit.dist.mixing.dof]


def test_student_regression_against_direct_maximisation():
    weights = np.arange(N) % 3
    fit = tm.fit(Y.where(np.arange(N) > 9), "t", covariates=Z, weights=weights)
    best = optimize.minimize(student_loss, [2, -0.5, 1, 1, 4], (Y, weights * (np.arange(N) > 9)))
    assert_close(fit.log_likelihood, -best.fun, 1e-9)
    assert_close(student_parameters(fit), best.x, 1e-3)
    assert (fit.parameter_count, fit.covariates) == (5, ("a", "rate"))


def test_standard_errors_against_a_numerical_hessian():
    fit = tm.fit(Y, "t", covariates=Z)
    errors = tm.inference(fit, Y, covariates=Z[["rate", "a"]])
    slopes = lambda theta: central_differences(student_loss, theta, 1e-4)  # noqa: E731
    covariance = np.linalg.inv(central_differences(slopes, student_parameters(fit), 1e-4))
    assert_close(errors["coefficients"][1], np.diag(covariance)[:2] ** 0.5, 1e-4, floor=0)
    assert_close(errors["mu"][1], covariance[2, 2] ** 0.5, 1e-4, floor=0)
    assert errors["coefficients[rate]"][0] == errors["coefficients"][0][1]
    row = np.array([1.0, 2.0, 1, 0, 0])
    location = errors.of(lambda law: law.mu, {"a": 1.0, "rate": 2.0})
    assert_close(location, [row @ student_parameters(fit), (row @ covariance @ row) ** 0.5], 1e-4)
    assert all(word in str(errors) for word in ("intercept", "rate", "std err", "P>|z|"))
    with pytest.raises(ValueError, match="not a maximum"):
        tm.inference(fit, Y, covariates=Z[::-1].to_numpy())


def test_intervals_cover_the_coefficients():
    covered, z = [], Z.to_numpy()
    for seed in range(150):
        y = z @ [2.0, -0.5] + np.random.default_rng(seed).standard_t(3, N)
        estimate, error = tm.inference(tm.fit(y, "t", covariates=z), y, covariates=z)[
            "coefficients"
        ]
        covered.append(np.abs(estimate - np.array([2.0, -0.5])) < 1.96 * error)
    assert 0.92 < np.mean(covered) < 0.98


@pytest.mark.parametrize("family", ["gh", "nig", "vg", "skew_t", "hyperbolic"])
def test_no_gain_is_left_in_the_coefficients(family):
    y = draw(N, gig=(1.5, 2.0, 1.0)) + Z.to_numpy() @ [2.0, -0.5]
    fit = tm.fit(y, family, covariates=Z)
    best = optimize.minimize(lambda b: -log_density_of(fit.dist, y - Z @ b).sum(), [2, -0.5])
    assert_close(fit.log_likelihood, -best.fun, 1e-9)


def test_normal_errors_give_least_squares():
    with_intercept = np.linalg.lstsq(np.c_[Z, np.ones(N)], Y)[0]
    fit = tm.fit(Y, "normal", covariates=Z)
    assert_close(np.r_[fit.coefficients, fit.dist.mu], with_intercept, 1e-10)
    through = tm.fit(Y, "normal", covariates=Z, mu=2.0)
    assert_close(through.coefficients, np.linalg.lstsq(Z, Y - 2)[0], 1e-10)


def test_vector_responses_with_missing_cells_under_vmap():
    y = draw(N, 2) + Z.to_numpy() @ [[2.0, 0.0], [-0.5, 1.0]]
    y[::5, 0] = np.nan
    lanes = np.stack([Z, Z * [1, np.nan]])
    fit, bad = jax.vmap(lambda z: tm.fit(y, "nig", covariates=z))(lanes)
    assert fit.converged and bad.status == tm.Status.INVALID_DATA
    law, whole = fit.dist, ~np.isnan(y[:, 0])
    second = law.mu[1], law.gamma[1], law.dispersion[1, 1], *map(float, law.mixing._gig())

    def loss(slopes):
        rest = y - Z.to_numpy() @ slopes.reshape(2, 2)
        return (
            -log_density_of(law, rest[whole]).sum() - gh_log_density(rest[~whole, 1], *second).sum()
        )

    assert_close(fit.log_likelihood, -optimize.minimize(loss, np.ravel(fit.coefficients)).fun, 1e-9)


def test_units_and_levels_change_nothing_else():
    fit = tm.fit(Y, "t", covariates=Z)
    other = tm.fit(Y, "t", covariates=(z := Z * [1e-8, 1e3] + [0, 1.7e9]))
    assert_close(other.log_likelihood, fit.log_likelihood, 1e-10)
    assert_close(other.coefficients * np.array([1e-8, 1e3]), fit.coefficients, 1e-5)
    assert_close(other.predict(z).mu, fit.predict(Z).mu, 1e-5)


def test_predictions_and_restarts_match_by_name(tmp_path):
    tm.save(tmp_path / "fit", tm.fit(Y, "t", covariates=Z))
    fit, turned = tm.load(tmp_path / "fit"), Z[["rate", "a"]]
    assert_close(fit.predict(turned).mu, fit.dist.mu + Z.to_numpy() @ fit.coefficients, 1e-13)
    assert_close(fit.predict(turned.iloc[3]).mu, fit.predict(Z).mu[3], 1e-13)
    assert tm.fit(Y, "t", covariates=turned, init=fit).steps <= 3
    test = tm.likelihood_ratio_test(tm.fit(Y, "t"), fit)
    assert test.dof == 2 and test.p_value < 1e-10
    with pytest.raises(ValueError, match="a law for each row"):
        tm.goodness_of_fit(fit, Y)


def test_chunks_give_the_answer_in_memory():
    chunks = tm.Chunks([(Y[:200], None, Z[:200]), (Y[200:], None, Z[["rate", "a"]][200:])])
    expected = tm.fit(Y, "t", covariates=Z).coefficients
    for data, z in (chunks, None), (tm.Chunks(Y, rows=300), Z):
        assert_close(tm.fit(data, "t", covariates=z, progress=False).coefficients, expected, 1e-6)


def test_an_exact_fit_is_a_spike():
    with pytest.warns(tm.FitWarning, match="spike"):
        assert not tm.fit(Z @ [1, 2], "t", covariates=Z).usable


@pytest.mark.parametrize(
    ("z", "message"),
    [
        (Z.assign(rate=0.1), "'rate' of covariates is constant"),
        (Z.assign(rate=3 * Z.a + 1), "'rate' of covariates is collinear"),
        (Z.assign(rate=Z.rate.where(Z.index != 7)), "'rate' of covariates is missing .* row 7"),
        (Z.assign(rate="high"), "column 'rate' of covariates must hold real numbers"),
        (Z[1:], "499 rows, but x has 500"),
        (Z[::-1], "different row labels"),
    ],
)
def test_bad_covariates_are_named(z, message):
    with pytest.raises(ValueError, match=message):
        tm.fit(Y, "t", covariates=z)
