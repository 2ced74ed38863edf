"""Online EM, and long runs of Normal-gamma updates."""

import warnings

import jax
import numpy as np
import pytest
from support import assert_close, assert_trees_close, draw

import tailmix as tm


@jax.jit
def run_online(state, batches):
    return jax.lax.scan(lambda state, x: (tm.online_step(state, x), None), state, batches)[0]


def test_online_em_approaches_the_batch_fit():
    x = draw(40_000, 2)
    state = run_online(
        tm.online_init(tm.MultivariateGH.nig([0, 0], [0.1, 0.1], np.eye(2), 5.0)),
        x.reshape(-1, 20, 2),
    )
    assert state.observations == 40_100
    assert 0 < tm.fit(x, "nig").log_likelihood - state.dist.log_prob(x).sum() < 8


def test_online_em_forgets():
    before, after = draw(500), 3 * draw(6000, seed=1) + 10
    state = run_online(
        tm.online_init(tm.fit(before, "t"), forgetting=0.998), np.r_[before, after, np.nan]
    )
    assert state.dist.gamma == 0
    assert (
        state.dist.log_prob(after).mean()
        > tm.fit(after[:500], "t").dist.log_prob(after).mean() - 0.03
    )
    spoiled = run_online(state, np.r_[np.inf, np.full(6499, np.nan), -1e300])
    assert spoiled.skipped == 2 and spoiled.observations == state.observations
    assert_trees_close(spoiled.dist, state.dist, 0)


@pytest.mark.usefixtures("float32")
@pytest.mark.parametrize("family", ["t", "nig", "gh", "vg", "hyperbolic"])
def test_online_em_finds_heavy_tails_after_a_calm_start(family):
    rng = np.random.default_rng(0)
    stream = rng.standard_t(4, (1000, 20))
    last = stream[-25:].ravel()
    with warnings.catch_warnings(action="ignore", category=tm.FitWarning):
        best = tm.fit(last, family).log_likelihood
        starts = [tm.fit(rng.normal(size=500), family) for _ in range(6)]
    for start in starts:
        state = run_online(tm.online_init(start, forgetting=0.999), stream)
        assert best - state.dist.log_prob(last).sum() < 6


@pytest.mark.usefixtures("float32")
@pytest.mark.usefixtures("full_compilation")
def test_a_long_run_of_updates_in_float32():
    x = np.float32(1000 + np.random.default_rng(0).normal(size=100_000) + np.arange(100_000) / 1e5)
    prior = tm.NormalGamma.eurocode()
    law = jax.lax.scan(lambda law, x: (law.update(x), None), prior, x)[0]
    assert_close(law.location, x.mean(dtype=float), 1e-7)
    assert_close(law.variance, x.var(dtype=float, ddof=1), 1e-5)


def test_a_value_of_no_weight_may_be_nan():
    x, weights = np.array([1.0, np.nan, 2.0, 4.0]), np.array([1.0, 0, 1, 1])
    update = tm.NormalGamma(0.0, 1.0, 2.0, 3.0).update
    for call in update, jax.jit(update):
        assert_trees_close(call(x, weights), update(x[weights > 0]), 1e-15)
    assert_trees_close(
        tm.Gamma.maximum_likelihood(x, weights), tm.Gamma.maximum_likelihood(x[weights > 0]), 1e-13
    )
