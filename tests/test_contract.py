"""What every law and method promises inside a JAX program, checked on the whole registry.

Compiling each method of each law would take half an hour. So all of them are traced, which shows
shapes and errors, and values are compared for the leaves and the density, which the rest share.
"""

import contextlib
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from registry import DERIVED, LAWS, calls, event, spread, stacked
from support import assert_close, assert_trees_close

import tailmix as tm

# As many laws as each has in its own batch, so that a wrong alignment would not raise.
SCALES = np.array([0.8, 1.7])
EVERY = LAWS | DERIVED
# One for each class that has methods of its own.
CLASSES = ["nig", "cholesky", "gig", "point mass", "joint", "normal-gamma"]
CLASSES += ["mixture", "copula", "copula law"]


@contextlib.contextmanager
def strict_settings():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@pytest.mark.parametrize("name", EVERY)
def test_a_stack_is_a_batch(name):
    build = EVERY[name]

    @jax.jit
    def stacks(scales):
        by_scan = jax.lax.scan(lambda _, s: (None, build(s)), None, scales)[1]
        return jax.vmap(build)(scales), by_scan, [build(s) for s in scales]

    by_vmap, by_scan, alone = stacks(SCALES)
    assert by_vmap.batch_shape == by_scan.batch_shape == (2, 2)
    assert_trees_close(by_scan, by_vmap, 1e-14)
    x = event(alone[0][0])
    whole, parts = jax.jit(lambda stack, laws: (stack.log_prob(x), laws.log_prob(x)))(
        by_vmap, stacked([law.broadcast_to((2,)) for law in alone])
    )
    assert_close(whole, parts, 1e-13)
    assert_trees_close(by_vmap[1, 0], alone[1][0], 1e-14)


@pytest.mark.parametrize("name", CLASSES)
def test_every_method_takes_a_stack_under_strict_settings(name):
    stack = jax.eval_shape(jax.vmap(LAWS[name]), np.ones(3))
    assert type(stack).__name__ in repr(stack)
    with strict_settings():
        for method, call in calls(LAWS[name](1.0)).items():
            result = jax.eval_shape(lambda law, call=call: spread(call(law), (3, 2)), stack)
            assert all(leaf.shape[:2] == (3, 2) for leaf in jax.tree.leaves(result)), method


def test_a_shared_mixing_law_is_stored_once():
    laws = jax.vmap(lambda shape: tm.GH.nig(np.zeros(1000), 0.1, 1.0, shape))(SCALES)
    assert laws.mixing.batch_shape == (2, 1) and laws[1].mixing.batch_shape == (1,)


def test_indexing_follows_numpy():
    mu = np.arange(12.0).reshape(3, 4)
    laws = tm.GH.nig(mu, 0.1, 1.0, [1.0, 2.0, 3.0, 4.0])
    for index in 1, (..., -1), slice(1, None), ([0, 2], [1, 1]), mu > 5, (None, 0):
        picked = laws[index].broadcast_to(mu[index].shape)
        assert_close([picked.mu, picked.mixing.shape], [mu[index], mu[index] % 4 + 1], 0)
    assert [law.batch_shape for law in laws] == [(4,)] * 3
    for law, index in (laws, 3), (laws[0, 0], 0):
        with pytest.raises(IndexError):
            law[index]


def test_leaves_that_could_align_in_two_ways_are_refused():
    law = tm.GH.nig(np.zeros((2, 2)), 0.1, 1.0, 2.0)
    leaves, structure = jax.tree.flatten(law)
    with pytest.raises(ValueError, match="more than one way"):
        structure.unflatten([leaves[0], jnp.ones(2), *leaves[2:]]).log_prob(0.0)


@pytest.mark.parametrize("name", LAWS)
def test_replace_without_changes(name):
    law = LAWS[name](1.5)
    assert jax.tree.structure(dataclasses.replace(law)) == jax.tree.structure(law)
    assert_trees_close(dataclasses.replace(law), law, 0)


def test_replace_checks_and_aligns():
    law = dataclasses.replace(tm.GH.student_t(0.0, 1.0, 5.0), mu=[1.0, 2.0], gamma=0.5)
    assert_trees_close(law, tm.GH.skew_t([1.0, 2.0], 0.5, 1.0, 5.0), 0)
    prior = dataclasses.replace(tm.NormalGamma(0.0, 1.0, 2.0, 3.0), dof=4.0)
    assert (prior.dof, prior.variance) == (4, 3)
    with pytest.raises(ValueError, match="dispersion must be positive"):
        dataclasses.replace(law, dispersion=-1.0)


@pytest.mark.parametrize("name", ["gh", "t", "vector", "gamma"])
def test_export_with_a_symbolic_length(name):
    law = LAWS[name](1.2)[0]
    x = np.random.default_rng(0).uniform(0.1, 3, (7, *law.event_shape))
    shape = *jax.export.symbolic_shape("n"), *law.event_shape
    exported = jax.export.export(jax.jit(law.log_prob))(jax.ShapeDtypeStruct(shape, x.dtype))
    assert_close(exported.call(x), law.log_prob(x), 1e-11)


def test_debugging_settings_see_no_nan():
    def value_and_slopes():
        return jax.value_and_grad(lambda law: law.log_prob([-np.inf, 0.0])[1] + law.cdf(1.0))(law)

    law = tm.GH.variance_gamma(0.0, 0.3, 1.0, 2.0)
    expected = value_and_slopes()
    with jax.disable_jit(), jax.debug_nans(), strict_settings():
        assert_trees_close(value_and_slopes(), expected, 1e-13)


def test_what_cannot_be_traced_says_so(tmp_path):
    for function in (
        tm.select,
        tm.shard_rows,
        lambda x: tm.to_scipy(tm.GH.normal(x, 1.0)),
        lambda x: tm.save(tmp_path / "law", tm.GH.normal(x, 1.0)),
        lambda x: LAWS["vector"](1.0).marginal(x.argmax()),
    ):
        with pytest.raises(ValueError, match="cannot be traced"):
            jax.eval_shape(function, np.ones(20))
