import contextlib
import dataclasses
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from support import (
    assert_close,
    assert_trees_close,
    draw,
    gh_log_density,
    log_density_of,
    sp500,
)

import tailmix as tm

pytestmark = pytest.mark.filterwarnings("error::tailmix.FitWarning")
FAMILIES = ["gh", "nig", "vg", "skew_t", "t", "hyperbolic", "normal"]
# Every data set here pads to one length, so that few programs are compiled.
X1, X3 = draw(500), draw(500, 3)


@contextlib.contextmanager
def ends_with(status):
    with pytest.warns(tm.FitWarning, match=f"status is '{status}'"):
        yield


def polish(fit, x, **options):
    """How much a quasi-Newton search from the fit can still gain."""
    parameters, constrain = tm.unconstrain(fit.dist, **options)
    flat, unflatten = jax.flatten_util.ravel_pytree(parameters)
    law = jax.jit(lambda flat: constrain(unflatten(flat)))
    best = optimize.minimize(lambda v: -log_density_of(law(v), x).sum(), flat + 0.01, method="BFGS")
    return -best.fun - fit.log_likelihood


@pytest.mark.usefixtures("float32")
@pytest.mark.usefixtures("full_compilation")
def test_float32_at_awkward_scales():
    best = tm.fit(X1, "nig").log_likelihood
    for scale, shift in (1e-8, 0), (1e8, 0), (1, 1e5):
        fit = tm.fit(X1 * scale + shift, "nig")
        assert fit.converged and abs(fit.log_likelihood + 500 * np.log(scale) - best) < 0.1
    assert tm.fit(stats.t(0.3).rvs(500, random_state=0), "t").converged
    with pytest.raises(ValueError, match="too nearly so for float32"):
        tm.fit(X1 + 1e8)


def test_clean_under_debug_nans():
    with jax.debug_nans(True):
        assert tm.fit(X1).converged


@pytest.mark.parametrize("family", FAMILIES[:-1])
def test_multivariate_fits_are_maxima_and_never_lose_likelihood(family):
    fit = tm.fit(X3, family, history=True)
    assert fit.converged and len(fit.history) == fit.steps
    assert np.diff(fit.history).min() > -1e-10 and fit.history[-1] == fit.log_likelihood
    assert abs(polish(fit, X3)) < 1e-5


def test_family_types_and_parameter_counts():
    kinds = (
        tm.GIG,
        tm.InverseGaussian,
        tm.Gamma,
        tm.InverseGamma,
        tm.InverseGamma,
        tm.FixedOrderGIG,
        tm.PointMass,
    )
    for family, kind, count in zip(FAMILIES, kinds, (14, 13, 13, 13, 10, 13, 9), strict=True):
        fit = tm.fit(X3, family)
        assert type(fit.dist.mixing) is kind and fit.parameter_count == count
        assert_close(
            [fit.aic, fit.bic], np.array([2, np.log(500)]) * count - 2 * fit.log_likelihood, 1e-14
        )
    assert_close(fit.dist.mu, X3.mean(0), 1e-14)
    assert_close(fit.dist.dispersion, np.cov(X3.T, bias=True), 1e-13)


@pytest.mark.parametrize("dof", [0.3, 1.0, 1.7])
def test_few_degrees_of_freedom(dof):
    x = stats.t(dof).rvs(500, random_state=0)
    fit = tm.fit(x, "t")
    assert fit.converged and abs(-2 * fit.dist.mixing.p / dof - 1) < 0.2
    assert fit.log_likelihood > stats.t(*stats.t.fit(x, dof, loc=0, scale=1)).logpdf(x).sum() - 1e-6
    assert (
        tm.fit(x, "skew_t", dof=dof).log_likelihood > tm.fit(x, "t", dof=dof).log_likelihood + 1e-4
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_equivariance(family):
    scale, shift = np.array([1e-8, 1e8, -3.0]), np.array([1e-5, -1e8, 1e8])
    moved = X3 * scale + shift
    fit, expected = tm.fit(moved, family), tm.fit((moved - shift) / scale, family)
    assert fit.converged
    assert_close(fit.log_likelihood + 500 * np.log(3) - expected.log_likelihood, 0, 1e-6)
    assert_trees_close(fit.dist.affine(np.diag(1 / scale), -shift / scale), expected.dist, 2e-3)


def test_a_gross_outlier():
    x = np.r_[X3[1:], [[1e14, 1e14, 1e14]]]
    assert tm.fit(x, "t").converged
    assert_close(tm.fit(x, "t").dist.mu, tm.fit(X3, "t").dist.mu, 0.05)


def test_boundary_maxima_are_exact():
    fit = tm.fit(draw(500, 3, (-2.0, 0.0, 4.0), seed=2), "gh")
    assert fit.converged and fit.dist.mixing.a == 0
    assert tm.fit(draw(500, 3, seed=2), "hyperbolic").dist.mixing.b == 0


def test_normal_limit():
    x = np.random.default_rng(0).random(500)
    for family in ("t", "gh"):
        with ends_with("normal limit"):
            fit = tm.fit(x, family, symmetric=True)
        assert fit.status == tm.Status.NORMAL_LIMIT and not fit.converged
        assert_close(fit.dist.log_prob(x), stats.norm(x.mean(), x.std()).logpdf(x), 1e-12)


def test_singular_dispersion():
    x = stats.pareto(2.0).rvs(500, random_state=1)
    with ends_with("singular dispersion"):
        fit = tm.fit(x, "nig")
    limit = stats.invgauss(*stats.invgauss.fit(x)).logpdf(x).sum()
    assert_close(fit.log_likelihood - limit, 0, 1e-2)


@pytest.mark.usefixtures("any_status")
@pytest.mark.parametrize("family", ["nig", "vg", "gh"])
@pytest.mark.usefixtures("full_compilation")
def test_statuses_of_mildly_skewed_data_do_not_depend_on_the_type(family):
    rng = np.random.default_rng(0)
    samples = [rng.gamma(rng.uniform(5, 200), size=rng.integers(50, 250)) for _ in range(60)]
    double = [tm.fit(x, family) for x in samples]
    with jax.enable_x64(False):
        single = [tm.fit(x, family).status for x in samples]
    assert sum(fit.status != status for fit, status in zip(double, single, strict=True)) <= 3
    x, fit = next(p for p in zip(samples, double, strict=True) if p[1].status == 2)
    assert_close(fit.dist.log_prob(x).sum(), fit.log_likelihood, 1e-8)


def test_a_collapse_is_told_from_a_limit_with_advice_that_fits():
    tied = np.c_[X3[:, :2], np.where(np.arange(500) < 450, 0, X3[:, 2])]
    for x in tied, np.r_[np.zeros(400), X1[:100]]:
        with pytest.warns(tm.FitWarning, match="'spike'.*holidays; or fix dof") as caught:
            assert not tm.fit(x, "t").usable
        assert "family=" not in str(caught[0].message)


def test_a_fit_ends_below_its_start_only_with_a_reason():
    x = draw(500, 3, (1.3, 3.0, 0.0), seed=4)
    law = tm.fit(x, "vg").dist
    on_a_row = dataclasses.replace(law, mu=x[0] + 1e-7, mixing=tm.Gamma(0.3, 0.3))
    for start in on_a_row, dataclasses.replace(law, mixing=tm.Gamma(1e6, 1e6)):
        with warnings.catch_warnings(record=True, action="always") as caught:
            fit = tm.fit(x, "vg", init=start)
        explained = any("ends below init" in str(warning.message) for warning in caught)
        assert explained == (fit.log_likelihood < start.log_prob(x).sum())


def test_a_fitted_law_is_rebuilt_by_its_constructor():
    fit = tm.fit(X1, "nig")
    for law in fit.dist, tm.online_step(tm.online_init(fit), X1).dist:
        rebuilt = tm.GH.nig(law.mu, law.gamma, law.dispersion, law.mixing.shape)
        assert_trees_close(rebuilt, law, 0)
    law = tm.fit(X1, "vg").dist
    assert_trees_close(
        tm.GH.variance_gamma(law.mu, law.gamma, law.dispersion, law.mixing.shape), law, 1e-15
    )
    law = tm.fit(X1, "skew_t").dist
    assert_trees_close(tm.GH.skew_t(law.mu, law.gamma, law.dispersion, law.mixing.dof), law, 1e-15)


def test_summary():
    text = str(tm.fit(pd.DataFrame(X3, columns=["gold", "oil", "tin"]), "normal"))
    rows = [line.split() for line in text.splitlines() if line.startswith("oil")]
    assert_close(np.float64(rows[0][1:5]), [X3[:, 1].mean(), X3[:, 1].std(), 0, 0], 1e-4)
    assert_close(np.float64(rows[1][1:]), np.corrcoef(X3.T)[1], 1e-3)
    assert "infinite" not in text
    text = str(tm.fit(X1, "t", dof=0.9))
    assert all(
        f"fitted {x} is infinite" in text for x in ("mean", "variance", "expected shortfall")
    )
    assert "degrees of freedom 0.9" in text


def test_cusp():
    with ends_with("cusp"):
        fit = tm.fit(sp500(), "vg")
    assert np.abs(sp500() - fit.dist.mu).min() < 1e-7
    assert_close(fit.log_likelihood - 15738.92, 0, 0.1)


@pytest.mark.parametrize(("family", "ties"), [("vg", 25), ("gh", 150), ("t", 400)])
def test_spike_on_tied_rows(family, ties):
    with ends_with("spike"):
        assert not tm.fit(np.r_[np.tile(np.median(X3, 0), (ties, 1)), X3[ties:]], family).converged


def test_smooth_local_maximum_of_an_unbounded_likelihood():
    x = draw(500, 3, (1.3, 3.0, 0.0), seed=4)
    fit = tm.fit(x, "vg")
    assert fit.converged and fit.dist.mixing.p < 1.5  # so the density has a pole
    assert np.linalg.norm(x - fit.dist.mu, axis=1).min() > 0.01


def test_step_budget_and_warm_start():
    with ends_with("step budget"):
        short = tm.fit(X3, max_steps=3)
    assert short.steps == 3 and not short.converged
    full = tm.fit(X3, init=short)
    assert_close(full.log_likelihood - tm.fit(X3).log_likelihood, 0, 1e-6)
    assert tm.fit(X3, init=full.dist.in_gauge("det")).steps <= 3
    assert tm.fit(X3, tolerance=0.1).steps < tm.fit(X3).steps


@pytest.mark.parametrize("family", ["gh", "nig", "vg", "t", "normal"])
def test_warm_start_from_any_other_family(family):
    best = tm.fit(X3, family).log_likelihood
    for start in tm.fit(X3, "vg"), tm.fit(X3, "t"):
        assert_close(
            tm.fit(X3, family, init=start.dist.rescale_mixing(7.0)).log_likelihood - best, 0, 1e-5
        )


def test_weights():
    weights = np.random.default_rng(0).integers(0, 4, 300)
    fit, repeated = tm.fit(X3[:300], weights=weights), tm.fit(np.repeat(X3[:300], weights, axis=0))
    assert_close([fit.log_likelihood, fit.bic], [repeated.log_likelihood, repeated.bic], 1e-10)
    assert_trees_close(fit.dist, repeated.dist, 1e-6)
    assert_trees_close(tm.fit(X3[:300], weights=weights * 1e-9).dist, fit.dist, 1e-3)


def test_fixed_parameters():
    symmetric = tm.fit(X1, "nig", symmetric=True)
    peer = stats.norminvgauss(*stats.norminvgauss.fit(X1, fb=0))
    assert symmetric.dist.gamma == 0 and symmetric.parameter_count == 3
    assert_close(symmetric.log_likelihood - peer.logpdf(X1).sum(), 0, 1e-4)
    fixed = tm.fit(X1, "t", mu=0.25, dof=3)
    assert fixed.dist.mu == 0.25 and fixed.dist.mixing.p == -1.5 and fixed.parameter_count == 1
    assert_close(fixed.dist.dispersion, stats.t.fit(X1, fdf=3, floc=0.25)[2] ** 2, 1e-3)
    peer = stats.norminvgauss(*stats.norminvgauss.fit(X1, floc=0.1))
    assert_close(tm.fit(X1, "nig", mu=0.1).log_likelihood - peer.logpdf(X1).sum(), 0, 1e-4)
    assert_close(tm.fit(X1, p=-0.5).log_likelihood, tm.fit(X1, "nig").log_likelihood, 1e-10)
    assert tm.fit(X1, "vg", p=2).dist.mixing.shape == 2


def test_gauge_of_the_result():
    assert_close(np.linalg.det(tm.fit(X3, gauge="det").dist.dispersion), 1, 1e-12)
    with pytest.warns(tm.FitWarning, match="has no gauge 'b'"):
        fit = tm.fit(x := draw(500, 3, seed=2), "hyperbolic", gauge="b")
    assert_close(log_density_of(fit.dist, x).sum(), fit.log_likelihood, 1e-12)


def test_missing_cells_against_direct_maximisation():
    x = np.where(np.random.default_rng(0).random(X3.shape) < 0.25, np.nan, X3)
    fit, seen = tm.fit(x, "nig"), ~np.isnan(x)
    patterns = [pattern for pattern in np.unique(seen, axis=0) if pattern.any()]

    def observed(mu, gamma, root, shape):
        total = 0
        for keep in patterns:
            sigma = (root @ root.T)[np.ix_(keep, keep)]
            rows = x[(seen == keep).all(1)][:, keep]
            total += gh_log_density(rows, mu[keep], gamma[keep], sigma, -0.5, shape, shape).sum()
        return total

    def loss(v):
        root = np.zeros((3, 3))
        root[np.tril_indices(3)] = v[6:12]
        return -observed(v[:3], v[3:6], root, np.exp(v[12]))

    best = optimize.minimize(loss, np.r_[np.nanmean(x, 0), np.zeros(3), 1, 0, 1, 0, 0, 1, 0])
    assert fit.converged and fit.missing_cells == np.isnan(x).sum()
    assert fit.observations == seen.any(1).sum()
    assert_close(fit.log_likelihood + best.fun, 0, 1e-6)
    assert_close(fit.dist.mu, best.x[:3], 1e-3)
    assert f"{np.isnan(x).sum()} cells missing" in str(fit)


def test_other_lengths_and_families_compile_nothing(caplog):
    tm.fit(X3, "nig")
    with jax.log_compiles():
        for n in (499, 371, 40):
            tm.fit(X3[:n], "nig")
    assert not caplog.records


def test_progress_bar(capsys):
    fit = tm.fit(X3, progress=True)
    assert fit.log_likelihood == tm.fit(X3).log_likelihood
    assert capsys.readouterr().err.endswith(
        f"#] step {fit.steps}, log-likelihood {fit.log_likelihood:.3f}\n"
    )


def test_input_types():
    whole = np.round(100 * X3).astype(int)
    expected = tm.fit(whole.astype(float), "t").log_likelihood
    frame = pd.DataFrame(whole, columns=["gold", "oil", 7])
    inputs = whole, whole.tolist(), jax.numpy.asarray(whole), np.asfortranarray(whole), frame
    for x in (*inputs, frame.astype("Int64"), frame.astype("Float64"), frame.astype(object)):
        assert tm.fit(x, "t").log_likelihood == expected
    assert tm.fit(pd.Series(X1, name="gold"), "t").columns == ("gold",)
    assert [line.split()[0] for line in str(tm.fit(frame, "t")).splitlines()[-3:]] == [
        "gold",
        "oil",
        "7",
    ]
    assert isinstance(tm.fit(X1[:, None], "t").dist, tm.MultivariateGH)


def test_every_spelling_of_a_missing_cell():
    x = np.round(100 * X3)
    x[3, 1] = np.nan
    expected = tm.fit(x, "nig").log_likelihood
    nested = [[None if np.isnan(cell) else cell for cell in row] for row in x]
    for other in (
        nested,
        pd.DataFrame(x).astype("Int64"),
        np.ma.masked_equal(np.nan_to_num(x, nan=9999), 9999),
    ):
        assert tm.fit(other, "nig").log_likelihood == expected


def with_column(values):
    return pd.DataFrame({"gold": X3[:, 0], "oil": X3[:, 1], "bad": values})


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.ones((4, 4, 4)), {}, "x must have shape"),
        ([], {}, "x must have shape"),
        ([[1, 2], [3]], {}, "x must hold real numbers"),
        (X3[:4], {}, "4 usable rows.*needs 5"),
        (with_column(np.r_[0, 0, -np.inf, X3[3:, 2]]), {}, "column 'bad' of x is infinite.* row 2"),
        (with_column(0.1), {}, "column 'bad' of x is constant"),
        (with_column(np.nan), {}, "column 'bad' of x has no values"),
        (with_column(X3[:, 0] / 3 - 7 * X3[:, 1] + 1), {}, "column 'bad' of x is collinear"),
        (X3[:, [0, 0, 1]], {}, "column 1 of x is collinear"),
        (with_column(pd.date_range("2000", periods=500)), {}, "column 'bad' of x must hold real"),
        (with_column(pd.date_range("2000", periods=500, tz="UTC")), {}, "column 'bad' of x must"),
        (with_column("1.5"), {}, "column 'bad' of x must hold real numbers only: got text"),
        (X3, {"family": "laplace"}, "family must be one of"),
        (X3, {"weights": [1, 2]}, "weights must have shape"),
        (X3, {"weights": -np.ones(500)}, "weights must be finite and not negative"),
        (X3, {"weights": np.zeros(500)}, "0 usable rows"),
        (X3, {"dof": 3}, "dof can be fixed only"),
        (X3, {"family": "vg", "p": -1}, "p must be positive"),
        (X3, {"mu": [0, 0]}, "mu must be a scalar or have shape"),
        (X3, {"init": tm.GH.normal(0, 1)}, "init must be one GH law of dimension 3"),
        (X3, {"family": "t", "gauge": "delta"}, "does not exist in the family"),
        (X3, {"tolerance": 0}, "tolerance must be positive"),
        (X3, {"max_steps": 0}, "max_steps must be at least 1"),
        (X3, {"factors": 3}, "factors must be from 1 to"),
    ],
)
def test_bad_input(x, options, message):
    with pytest.raises(ValueError, match=message):
        tm.fit(x, **options)
