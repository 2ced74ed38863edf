"""Structured dispersions, shrinkage, and chunks."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import optimize
from support import KEY, assert_close, assert_trees_close, draw, gh_log_density, normal_part

import tailmix as tm
from tailmix.fitting.data.rows import Rows

pytestmark = pytest.mark.filterwarnings("error::tailmix.FitWarning")


def factor_law(d, k):
    rng = np.random.default_rng(0)
    dispersion = tm.LowRank(rng.normal(size=(d, k)), rng.uniform(0.5, 2, d))
    return tm.MultivariateGH.nig(rng.normal(size=d), rng.normal(size=d) / 4, dispersion, 1.5)


@pytest.mark.parametrize(
    "dispersion", [factor_law(6, 2).dispersion, tm.Diagonal([1, 2, 3, 4, 5, 6])]
)
def test_structures_agree_with_their_dense_matrix(dispersion):
    mu, gamma, _ = normal_part(6)
    law, dense = (
        tm.MultivariateGH.skew_t(mu, gamma, form, 30) for form in (dispersion, dispersion.dense())
    )
    x = law.sample(KEY, 20_000)
    assert_close(
        law.log_prob(x[:9]), gh_log_density(x[:9], mu, gamma, dispersion.dense(), -15, 0, 30), 1e-13
    )
    assert_close(np.cov(x.T), dense.covariance(), 0.12)
    for method in ("mean", "covariance", "skewness"):
        assert_close(getattr(law.in_gauge("det"), method)(), getattr(dense, method)(), 1e-13)


def test_the_factor_form_builds_no_square_matrix():
    law = factor_law(97, 3)
    x = law.sample(KEY, 40)
    density = jax.jit(jax.grad(lambda law: law.log_prob(x).sum() + law.variance().sum())).lower(law)
    fit = jax.jit(lambda x: tm.fit(x, factors=3).dist).lower(x)
    assert "97x3" in fit.as_text() and "97x97" not in density.as_text() + fit.as_text()


@pytest.mark.parametrize("k", [0, 2])
def test_structured_fits_against_direct_maximisation(k):
    law = factor_law(6, 2)
    if k:  # loadings with which the maximum leaves every column some noise
        loadings = np.repeat([[2.0, 0.5], [0.5, 2.0]], 3, axis=0)
        law = dataclasses.replace(law, dispersion=tm.LowRank(loadings, np.ones(6)))
    x = np.asarray(law.sample(KEY, 400))
    fit = tm.fit(x, "nig", history=True, **({"factors": k} if k else {"diagonal": True}))
    law = fit.dist

    def loss(v):
        loadings = v[19:].reshape(6, k)
        sigma = loadings @ loadings.T + np.diag(np.exp(v[12:18]))
        return -gh_log_density(x, v[:6], v[6:12], sigma, -0.5, np.exp(v[18]), np.exp(v[18])).sum()

    start = np.r_[x.mean(0), np.zeros(13), np.ravel(law.dispersion.loadings) * 0.7]
    assert fit.converged and np.diff(fit.history).min() > -1e-9
    assert type(law.dispersion) is (tm.LowRank if k else tm.Diagonal)
    assert_close(fit.log_likelihood + optimize.minimize(loss, start, jac="3-point").fun, 0, 1e-5)
    assert fit.parameter_count == (30 if k else 19)


def test_more_columns_than_rows():
    truth = factor_law(2000, 10)
    x = truth.sample(KEY, 1000)
    fit = tm.fit(x, "nig", factors=10)
    assert fit.converged and fit.log_likelihood > truth.log_prob(x).sum()
    assert_close(fit.dist.mixing.omega, 1.5, 0.15)
    assert_close(fit.dist.log_prob(x).sum(), fit.log_likelihood, 1e-12)


def test_normal_shrinkage_in_closed_form():
    x = draw(20, 30)
    fit = tm.fit(x, "normal", shrinkage=10)
    covariance = np.cov(x.T, bias=True)
    assert_close(fit.dist.dispersion, (2 * covariance + np.diag(np.diag(covariance))) / 3, 1e-10)


def test_shrinkage_maximises_the_penalised_likelihood():
    x, target = draw(60, 2), tm.MultivariateGH.nig([0, 0], [0.1, 0], np.eye(2), 2.0)
    fit = tm.fit(x, "nig", shrinkage=7, target=target.rescale_mixing(5.0))
    parameters, constrain = tm.unconstrain(fit.dist.joint())
    flat, unflatten = jax.flatten_util.ravel_pytree(parameters)
    eta = target.joint().expectation()

    @jax.jit
    def loss(flat):
        joint = constrain(unflatten(flat))
        inner = sum((a * b).sum() for a, b in zip(joint.natural(), eta, strict=True))
        return -joint.marginal().log_prob(x).sum() - 7 * (inner - joint.log_partition())

    best = constrain(unflatten(optimize.minimize(loss, flat + 0.1, tol=1e-9).x)).marginal()
    assert_trees_close(fit.dist, best.in_gauge("mean"), 1e-3)
    assert_close(fit.log_likelihood, fit.dist.log_prob(x).sum(), 1e-12)


def test_shrinkage_with_fewer_rows_than_columns():
    x = draw(2020, 30)
    fit = tm.fit(x[:20], "t", shrinkage=20)
    assert fit.converged
    assert (
        fit.dist.log_prob(x[20:]).mean()
        > tm.fit(x[:20], "normal", shrinkage=10).dist.log_prob(x[20:]).mean()
    )
    with pytest.raises(ValueError, match="use factors or shrinkage"):
        tm.fit(x[:20], "t")


@pytest.mark.parametrize("family", ["gh", "nig", "vg", "t"])
def test_automatic_shrinkage_converges(family):
    for seed in range(5):
        assert tm.fit(draw(20, 30, seed=seed), family, shrinkage="auto").converged


@pytest.mark.usefixtures("any_status")
def test_factor_fits_are_not_beaten_by_random_starts():
    rng, lucky = np.random.default_rng(0), 0
    for _ in range(6):
        x = rng.normal(size=(400, 3)) @ rng.normal(size=(3, 6)) + rng.normal(size=(400, 6)) / 2
        x *= np.sqrt(rng.wald(1, 1.5, (400, 1)))
        guesses = [tm.LowRank(rng.normal(size=(6, 2)), x.var(0) / 2) for _ in range(5)]
        starts = [tm.MultivariateGH.nig(x.mean(0), 0, guess, 1.0) for guess in guesses]
        others = [tm.fit(x, "nig", factors=2, init=start).log_likelihood for start in starts]
        assert tm.fit(x, "nig", factors=2).log_likelihood > max(others) - 0.5
        lucky += max(others) > min(others) + 1
    assert lucky >= 2  # so these data do have several maxima


def test_chunks_give_the_answer_in_memory(tmp_path, capsys):
    x, weights = draw(500, 3), np.random.default_rng(0).uniform(0, 2, 500)
    x[300, 1] = np.nan
    np.save(tmp_path / "rows.npy", x)
    expected = tm.fit(x, "nig", weights=weights)
    spans = slice(3), slice(0), slice(3, 200), slice(200, 450), slice(450, None)
    pairs = [(x[span], weights[span]) for span in spans]
    for chunks, extra in [
        (tm.Chunks(np.load(tmp_path / "rows.npy", mmap_mode="r"), rows=200), weights),
        (tm.Chunks(pairs), None),
        (tm.Chunks(lambda: iter(pairs)), None),
    ]:
        fit = tm.fit(chunks, "nig", weights=extra)
        assert fit.converged and fit.missing_cells == 1
        assert_trees_close(fit.dist, expected.dist, 1e-9)
    assert "log-likelihood" in capsys.readouterr().err


def test_bad_chunks():
    x = draw(1100, 3)
    spoiled, once = x.copy(), iter([x[:400], x[400:800]])
    spoiled[905, 1] = np.inf
    for source, message in [
        (spoiled, "chunk 2, which starts at row 800: column 1 of x is infinite.* row 105"),
        ([x[:400], x[400:800, 0]], "chunk 1, .* does not have the columns"),
        (lambda: once, "same rows each pass"),
        ([], "gave 0 rows"),
        (iter([x]), "source is an iterator"),
        (x.tolist(), "could also be one row"),
        ("rows.csv", "source must be an array"),
    ]:
        with pytest.raises(ValueError, match=message):
            tm.fit(tm.Chunks(source, rows=400))


@pytest.mark.usefixtures("full_compilation")
def test_long_data_is_summed_in_blocks_without_loss():
    n = 3_000_001
    x = np.random.default_rng(0).random((n, 1), np.float32)
    rows = Rows(jax.numpy.asarray(x), jax.numpy.ones(n, np.float32))
    count, total = rows.total(
        lambda rows: (rows.weights.sum(), (rows.weights * rows.x[:, 0]).sum())
    )
    assert count == n
    assert_close(total, x.sum(dtype=float), 2e-7)
