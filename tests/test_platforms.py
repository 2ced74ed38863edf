"""Programs are lowered for the platform that will run them, whichever one JAX has found."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from registry import LAWS, calls
from support import KEY, assert_close

import tailmix as tm
from tailmix.fitting.data.rows import Gaps, Rows
from tailmix.numerics.backend import lanes

X = np.random.default_rng(0).uniform(0.1, 0.9, (40, 2)).astype(np.float32)


def lowered(function, *arguments, platforms=("cuda", "tpu")):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=platforms).as_text()


def of_laws(law):
    scalar, joint = law.marginal(0), law.joint()
    return [
        tm.kl_divergence(joint, joint),
        tm.squared_hellinger(scalar, scalar),
        tm.monte_carlo_kl(law, law, KEY, 10),
        tm.monte_carlo_squared_hellinger(law, law, KEY, 10),
        tm.minimum_risk_portfolio(law, bounds=(0, 1)),
        tm.efficient_frontier(law, jnp.ones(2)),
        tm.risk_parity_portfolio(law),
        tm.risk_contributions(law, jnp.ones(2)),
        tm.goodness_of_fit(law, X),
        tm.backtest(X[:, 0], scalar, 0.05),
        tm.unconstrain(law),
        tm.online_step(tm.online_init(law), X).dist,
    ]


def of_data(x):
    fit, normal = (tm.fit(x[:, 0], name, covariates=x[:, 1]) for name in ("t", "normal"))
    return [
        tm.inference(fit, x[:, 0], covariates=x[:, 1]).covariance,
        tm.likelihood_ratio_test(normal, fit),
        jax.vmap(tm.fit)(x[None]),
        tm.fit_gradient(x[:, 0], "nig"),
        tm.fit_mixture(x[:, 0], 2),
        tm.fit_copula(tm.pseudo_observations(x)),
        tm.characteristic_value(x[:, 0]),
        tm.log_kv(*x.T),
        tm.log_kve(*x.T),
    ]


@pytest.mark.usefixtures("float32")
@pytest.mark.parametrize(
    "name", ["nig", "cholesky", "gig", "joint", "normal-gamma", "mixture", "copula", "copula law"]
)
def test_every_method_lowers_for_cuda_and_tpu(name):
    law = LAWS[name](1.0)[0]
    assert "callback" not in lowered(lambda law: [call(law) for call in calls(law).values()], law)


@pytest.mark.usefixtures("float32")
def test_every_function_lowers_for_cuda_and_tpu():
    assert "callback" not in lowered(of_laws, LAWS["vector"](1.0)[0]) + lowered(of_data, X)
    source = inspect.getsource(of_laws) + inspect.getsource(of_data)
    functions = {name for name in tm.__all__ if inspect.isfunction(getattr(tm, name))}
    on_the_host = {"enable_compilation_cache", "load", "save", "select", "shard_rows"}
    rest = {name for name in functions - on_the_host if not name.startswith(("to_", "from_"))}
    assert {name for name in rest if f"tm.{name}" not in source} == set()


def test_the_method_follows_the_platform_of_lowering():
    z = np.ones(5000)
    assert "while" in lowered(tm.log_kv, 1.0, z, platforms=("cpu",))
    assert "while" not in lowered(tm.log_kv, 1.0, z, platforms=("cuda",))
    knots = "x352xf64"
    assert knots in lowered(tm.log_kv, 1.0, z) and knots not in lowered(tm.log_kv, 1.0, z[:500])


def test_rows_keep_their_blocks_when_they_may_be_sharded():
    x, sizes = jnp.arange(600_000.0)[:, None], []

    def term(rows):
        sizes.append(len(rows))
        return rows.weights @ rows.x[:, 0]

    for shards in 1, 2:
        total = jax.jit(lambda rows: rows.total(term))(Rows(x, x[:, 0] ** 0, Gaps.NONE, shards))
        assert_close(total, 599_999 * 300_000, 1e-14)
        assert min(sizes) <= 300_000
        sizes.clear()


def test_pools_do_at_most_twice_the_work_of_the_lanes():
    # The quantiles of the steps of GH fits to 500 windows of 250 returns of the S&P 500.
    levels, steps = [0, 0.5, 0.9, 0.99, 1], [12, 32, 180, 750, 1000]
    needed = np.exp(
        np.interp(np.random.default_rng(0).uniform(size=500), levels, np.log(steps))
    ).round()
    work = []

    @jax.custom_batching.custom_vmap
    def counted(goal, count):
        return count + 1

    @counted.def_vmap
    def _(size, batched, goal, count):
        jax.debug.callback(lambda: work.append(size))
        return count + 1, True

    found = lanes.in_pools(
        lambda goal, count: count < goal, counted, jnp.asarray(needed).__getitem__, jnp.zeros(500)
    )
    assert_close(found, needed, 0)
    jax.effects_barrier()
    assert needed.sum() <= sum(work) <= 2 * needed.sum()


def test_nested_lanes():
    def count_up(goal, stride):
        going, step = (lambda ends, x: x < ends[0]), (lambda ends, x: x + ends[1])
        return lanes.while_in_lanes(going, step, (goal, stride), jnp.zeros(()))

    goals, strides = np.array([3.0, 10.0]), np.array([1.0, 2.0, 4.0])
    found = jax.vmap(jax.vmap(count_up, (None, 0)), (0, None))(goals, strides)
    assert_close(found, np.ceil(goals[:, None] / strides) * strides, 0)
