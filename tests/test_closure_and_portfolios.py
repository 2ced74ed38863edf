import dataclasses

import jax
import numpy as np
import pytest
from scipy import optimize, sparse
from support import (
    KEY,
    assert_close,
    assert_trees_close,
    central_differences,
    compiled_with_slopes,
    normal_part,
)

import tailmix as tm

MU, GAMMA, SIGMA = normal_part(4)
LAW = tm.MultivariateGH(MU / 10, GAMMA / 2, SIGMA, tm.GIG(-1.3, 0.7, 2.0))
LOW_RANK = tm.MultivariateGH(MU / 10, GAMMA, tm.LowRank(SIGMA[:, :2], [1, 2, 3, 4]), LAW.mixing)
X = np.random.default_rng(0).normal(size=(5, 4))


@pytest.mark.parametrize("law", [LAW, LOW_RANK, tm.MultivariateGH.normal(MU, SIGMA)])
def test_closure(law):
    matrix = np.random.default_rng(1).normal(size=(4, 4))
    moved = law.affine(matrix, MU).log_prob(X @ matrix.T + MU)
    assert_close(moved + np.linalg.slogdet(matrix)[1], law.log_prob(X), 1e-11)
    rest = law.conditional([3, 0], X[:, [3, 0]]).log_prob(X[:, 1:3])
    assert_close(law.marginal([3, 0]).log_prob(X[:, [3, 0]]) + rest, law.log_prob(X), 1e-13)
    assert_close(law.marginal([2, 1]).covariance(), law.covariance()[np.ix_([2, 1], [2, 1])], 1e-14)
    assert_trees_close(law.project([0, 0, 1, 0]), law.marginal(2), 1e-15)
    assert_close(law.project(X).variance(), np.diag(X @ law.covariance() @ X.T), 1e-13)


def test_scalar_affine_map():
    law = LAW.marginal(0)
    assert_close(law.affine(-2, 1).log_prob(1 - 2 * X[0]), law.log_prob(X[0]) - np.log(2), 1e-14)


@pytest.mark.parametrize("measure", ["value_at_risk", "expected_shortfall"])
def test_contributions_sum_to_the_total(measure):
    weights = np.array([0.5, 0.4, -0.2, 0.3])
    total, slopes = jax.jit(jax.value_and_grad(lambda w: getattr(LAW.project(w), measure)(0.1)))(
        weights
    )
    assert_close(weights @ slopes, total, 1e-12)
    # Each slope is the asset's mean loss at, or beyond, the portfolio's quantile.
    draws = np.asarray(LAW.sample(KEY, 400_000))
    worst = draws[np.argsort(draws @ weights)]
    chosen = worst[38_000:42_000] if measure == "value_at_risk" else worst[:40_000]
    assert_close(slopes + chosen.mean(0), 0, 4, floor=chosen.std(0) / np.sqrt(len(chosen)))


@pytest.mark.parametrize("target", [None, 0.3])
@pytest.mark.parametrize("measure", ["expected_shortfall", "value_at_risk", "variance"])
def test_minimum_risk_against_a_general_optimiser(measure, target):
    @jax.jit
    def risk(weights):
        law = LAW.project(weights)
        return law.variance() if measure == "variance" else getattr(law, measure)(0.05)

    rows = np.array([np.ones(4), LAW.mean()])[: 1 + (target is not None)]
    limits = [1, target][: len(rows)]
    constraint = optimize.LinearConstraint(rows, limits, limits)
    best = optimize.minimize(
        risk, np.ones(4) / 4, constraints=constraint, method="SLSQP", tol=1e-14
    )
    ours = tm.minimum_risk_portfolio(LAW, measure, target_return=target)
    assert_close(rows @ ours.weights, limits, 1e-13)
    assert_close(ours.risk, best.fun, 1e-10)
    assert_close(ours.weights, best.x, 1e-5)


def test_minimum_shortfall_against_a_linear_programme():
    """Rockafellar and Uryasev's programme on a sample, solved in its dual form."""
    n = 40_000
    draws = np.asarray(LAW.sample(KEY, 400_000))[:n]
    equalities = sparse.bmat([[draws.T, np.ones((4, 1))], [np.ones((1, n)), None]])
    bounds = [(0, 1 / (0.05 * n))] * n + [(None, None)]
    dual = optimize.linprog(
        np.r_[np.zeros(n), -1], A_eq=equalities, b_eq=[0, 0, 0, 0, 1], bounds=bounds
    )
    ours = tm.minimum_risk_portfolio(LAW)
    assert_close(ours.risk, -dual.fun, 0.03, floor=0)
    assert_close(ours.weights, -dual.eqlin.marginals[:4], 0.04)


def test_efficient_frontier_is_convex_and_touches_the_minimum():
    best = tm.minimum_risk_portfolio(LAW)
    returns = best.expected_return + np.linspace(-0.5, 0.5, 7)
    frontier = tm.efficient_frontier(LAW, returns)
    assert_close(frontier.weights @ LAW.mean(), returns, 1e-13)
    assert_close(frontier.weights[3], best.weights, 1e-9)
    assert (np.diff(frontier.risk, 2) > 0).all()


def test_gradient_of_a_portfolio():
    def summary(scale):
        best = tm.minimum_risk_portfolio(dataclasses.replace(LAW, gamma=scale * LAW.gamma))
        return best.weights[0] + best.risk

    value, slope = compiled_with_slopes(summary)
    assert_close(slope(np.ones(())), central_differences(value, 1.0), 1e-7)


def test_symmetric_laws_have_the_markowitz_portfolio():
    law = tm.MultivariateGH.student_t(np.full(4, 0.1), SIGMA, 1.5)
    weights = np.linalg.solve(SIGMA, np.ones(4))
    assert_close(tm.minimum_risk_portfolio(law).weights, weights / weights.sum(), 1e-12)
    with pytest.raises(ValueError, match="same mean"):
        tm.minimum_risk_portfolio(tm.MultivariateGH.normal(law.mu, SIGMA), target_return=0.2)
    with pytest.raises(ValueError, match="lacks the moments"):
        tm.minimum_risk_portfolio(law, "variance")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LAW.affine(np.ones((2, 4))), "must be independent"),
        (lambda: LAW.affine(np.eye(3)), "need shapes"),
        (lambda: LAW.marginal([0, 4]), "distinct integers below 4"),
        (lambda: LAW.marginal([3, -1]), "distinct integers"),
        (lambda: LAW.conditional([0, 1], [1.0]), "values must have shape"),
        (lambda: LAW.project(np.zeros(4)), "must not all be zero"),
        (lambda: tm.minimum_risk_portfolio(LAW, tail=0.95), "tail must be between"),
        (lambda: tm.minimum_risk_portfolio(LAW, "cvar"), "measure must be one of"),
        (lambda: tm.minimum_risk_portfolio(LAW.affine(np.eye(4), [50, 0, 0, 0])), "without bound"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("d", [5, 17])
def test_gradient_of_the_conditional_of_a_batch(d):
    """There are as many laws as coordinates left, so that swapping the two axes raises no error."""
    mu, gamma, sigma = normal_part(d)

    def location(scales):
        law = tm.MultivariateGH.nig(mu, gamma, sigma + scales[:, None, None] * np.eye(d), 2.0)
        return law.conditional(range(d - 3), np.ones(d - 3)).mu

    scales = np.array([0.1, 1.0, 3.0])
    value, slopes = compiled_with_slopes(location)
    assert_close(slopes(scales), central_differences(value, scales), 1e-8)
