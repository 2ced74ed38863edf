"""Named input is matched by name, wherever the law has been."""

import dataclasses
import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import KEY, assert_close, assert_trees_close, draw, normal_part

import tailmix as tm

NAMES, ORDER = ["bond", "stock", "gold"], [2, 0, 1]
X = draw(500, 3)
FRAME = pd.DataFrame(X, columns=NAMES)
SHUFFLED = FRAME.iloc[:, ORDER]
PLAIN = tm.MultivariateGH.nig(*normal_part(3), 1.5)
LAW = PLAIN.with_columns(NAMES)
WEIGHTS = pd.Series([0.2, 0.7, 0.1], NAMES)


def test_events_in_any_container():
    expected = PLAIN.log_prob(X[:4])
    few = SHUFFLED[:4]
    for x in (
        few,
        pl.from_pandas(few),
        few.to_dict("list"),
        few.to_dict("records"),
        pd.DataFrame(X[:4]),
    ):
        assert_close(LAW.log_prob(x), expected, 0)
    assert_close(LAW.log_prob(few.iloc[0]), expected[0], 1e-14)
    assert_close(tm.to_numpyro(LAW).log_prob(few), expected, 0)
    assert_close(LAW.joint().log_prob(few, 2.0), PLAIN.joint().log_prob(X[:4], 2.0), 0)


def test_derived_laws():
    assert_trees_close(LAW.project(WEIGHTS.sort_values()), PLAIN.project(WEIGHTS.to_numpy()), 0)
    assert_trees_close(LAW.project({"stock": 1}), LAW.marginal("stock"), 1e-15)
    assert LAW.marginal(["gold", "bond"]).columns == ("gold", "bond")
    given = PLAIN.conditional([0, 2], [1.0, -1.0])
    shocks = pd.Series({"gold": -1.0, "bond": 1.0})
    for law in LAW.conditional(shocks), LAW.conditional(["bond", "gold"], shocks):
        assert law.columns == ("stock",)
        assert_trees_close(law, given, 1e-14)
    mapped = LAW.affine(pd.DataFrame({"gold": [1, 0], "bond": [0, 1]}, ["u", "v"]), {"v": 2})
    assert mapped.columns == ("u", "v")
    assert_close(mapped.mu, PLAIN.mu[np.array([2, 0])] + np.array([0, 2]), 0)
    parameters, constrain = tm.unconstrain(LAW)
    kept = LAW.in_gauge("det"), dataclasses.replace(LAW, mu=WEIGHTS[::-1]), constrain(parameters)
    assert {law.columns for law in (*kept, pickle.loads(pickle.dumps(LAW)))} == {tuple(NAMES)}
    assert_close(kept[1].mu, WEIGHTS, 0)


def test_named_parameters_name_the_law():
    law = tm.MultivariateGH.normal(FRAME.mean(), SHUFFLED.cov().iloc[::-1])
    assert law.columns == tuple(NAMES) and "stock" in repr(law)
    assert_close(law.dispersion, FRAME.cov(), 1e-15)


def test_wrong_names():
    for call, message in [
        (lambda: LAW.project(WEIGHTS.rename({"gold": "oil"})), "unknown names .'oil'"),
        (lambda: LAW.log_prob(FRAME[["bond", "gold"]]), "lacks .'stock'"),
        (lambda: LAW.log_prob(FRAME[["bond", "gold", "gold"]]), "names repeat"),
        (lambda: LAW.marginal("oil"), "unknown names"),
        (lambda: tm.fit({"u": FRAME.bond, "v": FRAME.gold[::-1]}), "different row labels"),
        (lambda: PLAIN.project({"bond": 1}), "the law has none"),
        (lambda: tm.fit(FRAME, weights=FRAME.bond.abs().sort_values()), "different orders"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_fits_and_what_takes_them(tmp_path):
    fit = tm.fit(FRAME, "t")
    tm.save(tmp_path / "fit", fit)
    assert fit.dist.columns == tm.load(tmp_path / "fit").dist.columns == tuple(NAMES)
    assert tm.fit(SHUFFLED, "t", init=fit).steps <= 3
    assert_close(tm.fit(SHUFFLED, "t", mu=WEIGHTS).dist.mu, WEIGHTS.iloc[ORDER], 0)
    assert_trees_close(tm.goodness_of_fit(fit, SHUFFLED), tm.goodness_of_fit(fit, X), 0)
    assert_trees_close(tm.inference(fit, SHUFFLED), tm.inference(fit, X), 0)
    state = tm.online_init(fit)
    assert_trees_close(tm.online_step(state, SHUFFLED), tm.online_step(state, X), 0)
    assert tm.online_step(state, SHUFFLED).dist.columns == tuple(NAMES)
    assert tm.monte_carlo_kl(fit, tm.fit(SHUFFLED, "t"), KEY, 100).value < 1e-9
    chunked = tm.fit(tm.Chunks([FRAME[:200], SHUFFLED[200:]]), "t", progress=False)
    assert_close(chunked.log_likelihood, fit.log_likelihood, 1e-12)
    for result in tm.minimum_risk_portfolio(fit, "variance"), tm.goodness_of_fit(fit, FRAME):
        assert "stock" in str(result)
    assert tm.to_scipy(fit).df == tm.to_chi_psi(fit)["chi"] == tm.to_numpyro(fit).law.mixing.dof


def test_replace_keeps_the_names_of_groups():
    posterior = tm.NormalGamma(0.0, 1.0, 2.0, 1.0).update(FRAME)
    assert dataclasses.replace(posterior, kappa=3.0).columns == tuple(NAMES)


def test_names_compile_nothing(caplog):
    density = jax.jit(lambda law, x: law.log_prob(x))

    def analyse(names):
        fit = tm.fit(pd.DataFrame(X, columns=names), "t")
        return density(fit.dist, X), fit.dist.conditional(names[0], 0.0), fit.dist.log_prob(X)

    analyse(list("abc"))
    with jax.log_compiles():
        analyse(list("def"))
    assert not caplog.records


def test_names_survive_transformations_and_mix_in_them():
    law, other = (PLAIN.with_columns(names) for names in (list("ghi"), list("jkl")))
    for result in (
        jax.jit(lambda law: law)(law),
        jax.lax.scan(lambda law, _: (law, law), law, length=2)[1][0],
        jax.grad(lambda law: law.mu.sum())(law),
        jax.tree.map(jnp.add, law, PLAIN),
    ):
        assert result.columns == tuple("ghi")
    chosen = jax.lax.cond(False, lambda: law, lambda: other)
    assert_trees_close(chosen.project({"k": 1}), PLAIN.marginal(1), 1e-15)


def test_a_shared_program_never_takes_the_wrong_names():
    mean_of_m, identity = jax.jit(lambda law: law.project({"m": 1}).mu), jax.jit(lambda law: law)
    for names in itertools.permutations("mno"):
        assert mean_of_m(PLAIN.with_columns(names)) == PLAIN.mu[names.index("m")]
    identity(PLAIN.with_columns(list("qrs")))
    result = identity(PLAIN.with_columns(list("srq")))
    assert result.columns is None
    with pytest.raises(ValueError, match="with_columns"):
        result.project({"q": 1})


def test_groups_of_a_prior_are_matched_by_name():
    first = tm.NormalGamma(0.0, 1.0, 2.0, 1.0).update(FRAME[:5])
    second = first.update(SHUFFLED[5:9])
    assert second.columns == tuple(NAMES) and second[0].columns is None
    assert_trees_close(second, first.update(X[5:9].T), 1e-14)
    in_order = tm.characteristic_value(FRAME[5:9], prior=first)
    assert_close(
        tm.characteristic_value(SHUFFLED[5:9], prior=first), in_order[np.array(ORDER)], 1e-14
    )
    with pytest.raises(ValueError, match="lacks"):
        first.update(FRAME[["bond"]])


def test_integer_labels_are_names():
    law = PLAIN.with_columns([2, 0, 1])
    stressed = law.project({0: 1.0}, given={2: -1.0})
    assert_trees_close(stressed, PLAIN.project([0, 1, 0], given={0: -1.0}), 0)
