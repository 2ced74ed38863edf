"""Constrained portfolios, stress tests, horizons, the delta method and `arch`."""

import jax
import numpy as np
import pandas as pd
import pytest
from arch import arch_model
from scipy import optimize, stats
from support import assert_close, assert_trees_close, draw, normal_part, quad, sp500

import tailmix as tm

D, NAMES = 6, list("uvwxyz")
CURRENT = np.random.default_rng(0).dirichlet(np.full(D, 9.0))


def assets(seed=0):
    mu, gamma, sigma = normal_part(D, seed)
    return tm.MultivariateGH.nig(mu / 8, gamma, sigma, 1.2).with_columns(NAMES)


@jax.jit(static_argnums=2)
def risk_and_slopes(law, weights, measure):
    return jax.value_and_grad(lambda w: getattr(law.project(w), measure)())(weights)


def by_slsqp(law, measure, low, high, cost, target=None):
    """Over purchases and sales, which makes the costs smooth."""

    def objective(trades):
        value, slopes = risk_and_slopes(law.with_columns(None), CURRENT + both @ trades, measure)
        return float(value + np.r_[cost, cost] @ trades), slopes @ both + np.r_[cost, cost]

    both, rows, values = np.c_[np.eye(D), -np.eye(D)], [np.ones(D)], [1.0]
    if target is not None:
        rows, values = [*rows, law.mean()], [*values, target]
    needed = values - np.array(rows) @ CURRENT
    constraints = [
        optimize.LinearConstraint(np.array(rows) @ both, needed, needed),
        optimize.LinearConstraint(both, np.maximum(low, -99) - CURRENT, high - CURRENT),
    ]
    options = {"jac": True, "method": "SLSQP", "tol": 1e-13, "constraints": constraints}
    return optimize.minimize(objective, np.zeros(2 * D), bounds=[(0, 99)] * 2 * D, **options).fun


@pytest.mark.parametrize("measure", ["expected_shortfall", "variance"])
def test_bounds_and_costs_against_slsqp(measure):
    rng, untraded = np.random.default_rng(0), 0
    for seed in range(12):
        law, low = assets(seed), rng.choice([0, 0, -np.inf, 0.1, -0.2], D)
        high, cost = rng.uniform(0.2, 0.5, D), rng.choice([0, 0.05, 0.3], D) * (seed % 3 > 0)
        best = tm.minimum_risk_portfolio(
            law, measure, bounds=(low, high), current=CURRENT, cost=cost
        )
        weights = np.asarray(best.weights)
        assert (low <= weights).all() and (weights <= high).all()
        assert_close(weights.sum(), 1, 1e-14)
        assert_close(best.risk, risk_and_slopes(law.with_columns(None), weights, measure)[0], 1e-10)
        total = best.risk + cost @ abs(weights - CURRENT)
        assert_close(total, by_slsqp(law, measure, low, high, cost), 1e-9)
        untraded += (weights == CURRENT).sum()
    assert untraded > 3


def test_a_bounded_frontier():
    law = assets()
    returns = np.quantile(law.mean(), [0.3, 0.5, 0.7])
    frontier = tm.efficient_frontier(law, returns, bounds=(0, 0.5))
    assert_close(frontier.weights @ law.mean(), returns, 1e-14)
    assert frontier.weights.min() == 0
    expected = [by_slsqp(law, "expected_shortfall", 0, 0.5, np.zeros(D), x) for x in returns]
    assert_close(frontier.risk, expected, 1e-9)


@pytest.mark.usefixtures("float32")
def test_float32_lanes_and_factors():
    rng = np.random.default_rng(0)
    factors = tm.LowRank(rng.normal(0.5, 0.5, (53, 2)) / 100, rng.uniform(1, 4, 53) / 1e4)
    law = tm.MultivariateGH.nig(np.full(53, 1e-3), rng.normal(size=53) / 1e3, factors, 1.0)
    solve = jax.jit(jax.vmap(lambda cap: tm.minimum_risk_portfolio(law, bounds=(0, cap))))
    caps = np.float32([0.05, 0.01, 1 / 53 + 1e-9])
    assert "53x53" not in solve.lower(caps).as_text()
    capped, impossible, forced = np.asarray(solve(caps).weights)
    assert np.isnan(impossible).all() and capped.min() == 0 and capped.max() == caps[0]
    assert_close([capped.sum(), *(53 * forced)], 1, 1e-4)
    # At the minimum, all the assets that are free to move have one marginal risk.
    free = (capped > 0) & (capped < caps[0])
    slopes = tm.risk_contributions(law, capped).contributions[free] / capped[free]
    assert_close(slopes, slopes.mean(), 2e-3, floor=0)


def test_the_ends_of_a_long_only_frontier_are_single_assets():
    mean = (law := assets()).mean()
    ends = tm.efficient_frontier(law, [mean.min(), mean.mean(), mean.max()], bounds=(0, 1))
    assert_close(ends.weights[::2], np.eye(D)[np.array([mean.argmin(), mean.argmax()])], 1e-11)


def test_limits_that_cannot_be_met():
    law = assets()
    for options, message in [
        ({"bounds": (0, 0.1)}, "upper bounds sum to 0.6"),
        ({"bounds": (0.2, None)}, "lower bounds sum to 1.2"),
        ({"bounds": (0.1, dict.fromkeys(NAMES[::-1], 1.0) | {"v": 0})}, "asset 'v' leave no room"),
        ({"bounds": [(0, 1)] * D}, "must be a pair"),
        ({"bounds": (0, 1), "target_return": 5.0}, f"allow .* to {law.mean().max():.6g}"),
        ({"bounds": (0, 60)}, "pass 0.6"),
        ({"cost": 0.1, "current": 100 * CURRENT}, "sum to 100"),
        ({"cost": 0.1}, "cost needs current"),
    ]:
        with pytest.raises(ValueError, match=message):
            tm.minimum_risk_portfolio(law, **options)
    free_lunch = law.affine(np.eye(D), [50.0, 0, 0, 0, 0, 0])
    with pytest.raises(ValueError, match="did not converge"):
        tm.minimum_risk_portfolio(free_lunch, bounds=(None, None))


@pytest.mark.parametrize("measure", ["expected_shortfall", "variance"])
def test_risk_parity_and_contributions(measure):
    law, shares = assets(), pd.Series([1.0, 1, 1, 1, 2, 4], NAMES)
    best = tm.risk_parity_portfolio(law, measure, shares=shares[::-1])
    total, slopes = risk_and_slopes(law.with_columns(None), best.weights, measure)
    assert_close(best.weights * slopes / (best.weights @ slopes), shares / 10, 1e-9)
    parts = tm.risk_contributions(law, pd.Series(best.weights, NAMES)[::-1], measure)
    assert_close(
        [best.risk, parts.risk, *parts.contributions], [total, total, *total * shares / 10], 1e-9
    )
    assert str(parts).splitlines()[-2].split()[::2] == ["z", "40.0%"]


def test_a_stress_test():
    mu, _, sigma = normal_part(3)
    law = tm.MultivariateGH.normal(mu, sigma).with_columns(list("abc"))
    stressed, w = law.project({"a": 0.5, "b": 0.3, "c": 0.2}, given={"b": -2.0}), [0.5, 0.3, 0.2]
    slope = (sigma @ w)[1] / sigma[1, 1]
    expected = mu @ w + slope * (-2 - mu[1]), w @ sigma @ w - slope**2 * sigma[1, 1]
    assert_close([stressed.mean(), stressed.variance()], expected, 1e-13)
    with pytest.raises(ValueError, match="fix the whole portfolio"):
        law.project({"b": 1}, given={"b": -2.0})


def test_sums():
    peer = stats.norminvgauss(1.5, -0.6, 0.1, 2.0)
    ten = stats.norminvgauss(15, -6, 1, 20)
    for law in tm.from_scipy(peer), tm.from_alpha_beta(-0.5, 0.75, -0.3, 2.0, 0.1):
        assert_close(law.sum_of(10).log_prob(-5.0), ten.logpdf(-5), 1e-12)
    mu, gamma, sigma = normal_part(2)
    for law in (
        tm.MultivariateGH.variance_gamma(mu, gamma, sigma, 1.5),
        tm.MultivariateGH(mu, gamma, tm.Diagonal([1, 2]), tm.PointMass(2.0)),
    ):
        n = np.array([0.3, 7.0])
        assert_close(law.sum_of(n).log_mgf([0.1, 0.2]), n * law.log_mgf([0.1, 0.2]), 1e-13)
    for call in (
        tm.GH.student_t(0.0, 1.0, 4.0).sum_of,
        jax.jit(tm.GH.hyperbolic(0, 0, 1, 1, 1).sum_of),
    ):
        with pytest.raises(ValueError, match="NIG, variance gamma and normal"):
            call(2.0)


def test_standardized():
    law = tm.GH.nig(1.0, 0.7, 3.0, 1.2).standardized()
    assert_close([quad(lambda x, k=k: x**k * law.prob(x)) for k in (1, 2)], [0, 1], 1e-10)
    vector = assets().standardized()
    assert_close(vector.covariance(), assets().correlation(), 1e-13)
    assert vector.columns == tuple(NAMES) and abs(vector.mean()).max() < 1e-14
    with pytest.raises(ValueError, match="finite variance"):
        tm.GH.student_t(0.0, 1.0, 2.0).standardized()


def test_the_delta_method_agrees_with_the_listed_errors():
    x = pd.DataFrame(draw(500, 2), columns=["u", "v"])
    errors = tm.inference(tm.fit(x), x, gauge="b")
    assert_trees_close(errors.of(lambda law: law.marginal("v").gamma), errors["gamma[v]"], 1e-10)
    assert_close(errors.of(lambda law: law.mu)[1], errors.standard_errors[:2], 1e-10)


def test_t_innovations_are_those_of_arch():
    x = 100 * sp500()[:1500]
    model, own = arch_model(x), arch_model(x, dist="t")
    model.distribution = ours = tm.to_arch("t", seed=0)
    with jax.enable_x64(False):
        fit, expected = model.fit(disp="off"), own.fit(disp="off")
    assert_close(fit.loglikelihood, expected.loglikelihood, 1e-9)
    assert_close(fit.params / expected.params, 1, 1e-3)
    for method, arguments in (
        ("ppf", [0.01]),
        ("cdf", [-2.0]),
        ("moment", [4]),
        ("partial_moment", [2, -1.0]),
    ):
        got, peer = (getattr(d, method)(*arguments, [6.0]) for d in (ours, own.distribution))
        assert_close(got, peer, 1e-7)
    assert (
        stats.kstest(ours.simulate([6.0])(2000), stats.t(6, scale=(4 / 6) ** 0.5).cdf).pvalue > 0.01
    )
    model.distribution = tm.to_arch("nig")
    assert model.fit(disp="off").loglikelihood > expected.loglikelihood - 1
