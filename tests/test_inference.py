import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_close, central_differences, draw, gh_log_density, sp500

import tailmix as tm


def test_covariance_is_the_inverse_of_a_numerical_hessian():
    x = draw(500, 2)
    result = tm.inference(tm.fit(pd.DataFrame(x, columns=["u", "v"])), x, gauge="b")
    assert result.names[2:8] == (
        "gamma[u]",
        "gamma[v]",
        "dispersion[u, u]",
        "dispersion[v, u]",
        "dispersion[v, v]",
        "p",
    )

    def log_likelihood(v):
        return gh_log_density(x, v[:2], v[2:4], v[[[4, 5], [5, 6]]], v[7], v[8], 1.0).sum()

    hessian = central_differences(
        lambda v: central_differences(log_likelihood, v, 1e-4), result.estimates[:-1], 1e-4
    )
    errors = result.standard_errors[:-1]
    assert_close(
        result.covariance[:-1, :-1], np.linalg.inv(-hessian), 2e-3, floor=np.outer(errors, errors)
    )
    assert_close(result["b"], (1, 0), 1e-14)
    assert str(result).splitlines()[-1].split() == ["b", "1", "fixed"]


def test_normal_standard_errors():
    x = draw(500)
    errors = tm.inference(tm.fit(x, "normal"), x).standard_errors
    assert_close(errors, [x.std() / 500**0.5, 0, x.var() / 250**0.5], 1e-10)


def test_coverage_by_simulation():
    truth = tm.GH.nig(0.1, 0.3, 1.2, 1.0)
    samples = truth.sample(jax.random.key(1), (300, 1000))

    def analysis(x):
        errors = tm.inference(tm.fit(x, "nig"), x)
        return errors, errors.of(lambda law: law.value_at_risk(0.01))

    results, (at_risk, error) = jax.jit(jax.vmap(analysis))(samples)
    assert 0.91 < np.mean(abs(at_risk - truth.value_at_risk(0.01)) < 1.96 * error) < 0.985
    values = {
        "mu": truth.mu,
        "gamma": truth.gamma,
        "dispersion": truth.dispersion,
        "a": truth.mixing.a,
    }
    for name, value in values.items():
        estimate, error = results[name]
        assert 0.91 < np.mean(abs(estimate - value) < 1.96 * error) < 0.985


def test_boundary_parameters_are_marked():
    x = draw(500, 2, (-2.0, 0.0, 4.0), seed=2)
    result = tm.inference(tm.fit(x), x)
    assert [name for name, edge in zip(result.names, result.on_boundary, strict=True) if edge] == [
        "a"
    ]
    assert np.isnan(result.standard_errors).all() and "on boundary" in str(result)
    estimate, error = tm.inference(tm.fit(x, "skew_t"), x)["p"]
    assert_close(result["p"][0], estimate, 1e-3)
    assert 0 < error < 1


def two_factors(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(500, 2)) @ rng.normal(size=(2, 6)) + rng.normal(size=(500, 6))


def test_factor_fits_have_standard_errors():
    x = two_factors(1)
    result = tm.inference(tm.fit(x, "normal", factors=2), x)
    assert_close(result.standard_errors[-6:], x.var(0) / 250**0.5, 0.002, floor=0)


@pytest.mark.parametrize("seed", [0, 2, 8])
def test_a_column_that_factors_explain_in_full_has_none(seed):
    with pytest.warns(tm.FitWarning, match="explain some column in full"):
        fit = tm.fit(x := two_factors(seed), "normal", factors=2)
    assert fit.usable and (fit.dist.dispersion.variances / x.var(0)).min() < 1e-4
    with pytest.raises(ValueError, match="singular dispersion"):
        tm.inference(fit, x)


def test_refusals():
    x = draw(500)
    with pytest.raises(ValueError, match="not a maximum of the likelihood of these x"):
        tm.inference(tm.fit(x, "normal"), x + 1)
    with pytest.warns(tm.FitWarning), pytest.raises(ValueError, match="need a converged fit"):
        tm.inference(tm.fit(x, max_steps=2), x)
    laplace = stats.laplace.rvs(size=501, random_state=3) ** 3
    with pytest.raises(ValueError, match="kink"):
        tm.inference(tm.fit(laplace, "hyperbolic", symmetric=True), laplace)


def test_likelihood_ratio():
    x = draw(500, seed=3)
    gh, nig, skew_t, t = (tm.fit(x, family) for family in ("gh", "nig", "skew_t", "t"))
    test = tm.likelihood_ratio_test(t, skew_t)
    assert test.dof == 1
    assert_close(
        test.p_value,
        stats.chi2.sf(2 * (skew_t.log_likelihood - t.log_likelihood), 1),
        1e-10,
        floor=0,
    )
    test = tm.likelihood_ratio_test(skew_t, gh)
    assert_close(test.p_value, stats.chi2.sf(test.statistic, 1), 1e-10, floor=0)
    for pair in (gh, nig), (t, nig):
        with pytest.raises(ValueError, match="special case"):
            tm.likelihood_ratio_test(*pair)
    test = tm.likelihood_ratio_test(tm.fit(x, "normal"), t)
    assert_close(test.p_value, stats.chi2.sf(test.statistic, 1) / 2, 1e-10, floor=0)


def test_fits_that_cannot_be_compared():
    x, weights = draw(500, seed=3), np.tile([0.5, 1.5], 250)
    full = tm.fit(x, "skew_t", dof=4, mu=0.1)
    for data, options, message in [
        (x[:400], {}, "same data"),
        (2 * x, {}, "same data"),
        (np.r_[x[1:], 1.0], {}, "same data"),
        (x, {"weights": weights}, "same data"),
        (x, {"dof": 30}, "not nested"),
        (x, {"mu": 0.0}, "not nested"),
    ]:
        with pytest.raises(ValueError, match=message):
            tm.likelihood_ratio_test(tm.fit(data, "t", **{"dof": 4, "mu": 0.1} | options), full)
    pairs = draw(500, 2)
    with pytest.raises(ValueError, match="shrinkage"):
        tm.likelihood_ratio_test(tm.fit(pairs, "t", shrinkage=5), tm.fit(pairs, "skew_t"))
    assert tm.likelihood_ratio_test(tm.fit(x[::-1], "t", dof=4, mu=0.1), full).dof == 1
    with pytest.raises(ValueError, match="special case"):
        tm.likelihood_ratio_test(tm.fit(x, "normal", mu=0.1), full)
    with pytest.raises(ValueError, match="these x and weights"):
        tm.inference(tm.fit(x, "normal"), x, weights=np.full(500, 2))


@pytest.mark.usefixtures("any_status")
@pytest.mark.usefixtures("full_compilation")
def test_size_of_the_test_of_t_against_gh():
    pairs = [
        (tm.fit(x, "t"), tm.fit(x)) for x in np.random.default_rng(0).standard_t(5, (300, 500))
    ]
    p_values = np.array([tm.likelihood_ratio_test(*pair).p_value for pair in pairs])
    assert 0.015 < np.mean(p_values < 0.05) < 0.075


@pytest.mark.parametrize("total", [1, 20])
def test_weights_that_do_not_count_rows(total):
    x, weights = draw(500), np.full(500, total / 500)
    normal, fit = (tm.fit(x, family, weights=weights) for family in ("normal", "t"))
    assert "no AIC or BIC" in str(fit)
    for call in (
        lambda: fit.aic,
        lambda: fit.bic,
        lambda: tm.select(x, weights=weights),
        lambda: tm.inference(fit, x, weights),
        lambda: tm.likelihood_ratio_test(normal, fit),
    ):
        with pytest.raises(ValueError, match="weights that count observations"):
            call()
    assert np.isnan(jax.jit(lambda fit: fit.aic)(fit))
    assert np.isfinite(tm.fit(x, "t", weights=0.94 ** np.arange(500)).aic)


@pytest.mark.filterwarnings("error")
def test_select_ranks_one_sided_limits_and_leaves_the_warning_filters(monkeypatch):
    x = np.random.default_rng(0).exponential(size=500)
    monkeypatch.delattr(warnings, "catch_warnings")
    choice = tm.select(x, ["t", "nig", "hyperbolic"])
    monkeypatch.undo()
    assert choice.best.status == tm.Status.SINGULAR_DISPERSION and not choice.excluded
    assert_close(
        choice.best.log_likelihood - stats.expon(*stats.expon.fit(x)).logpdf(x).sum(), 0, 1
    )


@pytest.mark.filterwarnings("error")
def test_select_ranks_and_leaves_degenerate_fits_out():
    choice = tm.select(sp500())
    assert [fit.family for fit in choice.ranking] == [
        "gh",
        "nig",
        "vg",
        "hyperbolic",
        "skew_t",
        "t",
        "normal",
    ]
    assert "cusp" in str(choice)
    assert tm.select(sp500(), ["gh", "nig"], "bic").best.family == "nig"
    tied = tm.select(np.r_[np.zeros(60), draw(440)])
    spike = next(fit for fit in tied.excluded if fit.family == "vg")
    assert spike.status == tm.Status.SPIKE and spike.aic < tied.best.aic


def test_goodness_of_fit():
    x = draw(200, 2)
    x[5, 1] = np.nan
    law = tm.MultivariateGH.student_t([0, 0], [[1, 0.3], [0.3, 4]], 4)
    result, seen, peer = tm.goodness_of_fit(law, x), np.delete(x[:, 1], 5), stats.t(4, scale=2)
    assert_close(result.transformed[:, 1], peer.cdf(x[:, 1]), 1e-12)
    assert_close(result.kolmogorov_smirnov[1], stats.kstest(seen, peer.cdf).statistic, 1e-12)
    known = {"df": 4, "loc": 0, "scale": 2}
    expected = stats.goodness_of_fit(stats.t, seen, known_params=known, n_mc_samples=2).statistic
    assert_close(result.anderson_darling[1], expected, 1e-10)
