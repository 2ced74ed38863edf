import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import special
from support import assert_close, table

import tailmix as tm

last_bits = pytest.mark.usefixtures("full_compilation")
ROWS = table("log_kv")
CORE = (abs(ROWS["v"]) <= 50) & (ROWS["z"] >= 1e-3) & (ROWS["z"] <= 1e3)
D_V, D_Z = jax.grad(tm.log_kv, 0), jax.grad(tm.log_kv, 1)
# Lengths that select the general rule, the sweep and, for one order, the table.
LENGTHS = [8, 2000]


@pytest.mark.parametrize(
    ("column", "function", "core", "wide"),
    [
        ("log_k", tm.log_kv, 5e-14, 1e-12),
        ("log_kve", tm.log_kve, 5e-14, 1e-12),
        ("d_v", D_V, 1e-12, 1e-11),
        ("d_z", D_Z, 1e-12, 1e-11),
        ("d_vv", jax.grad(D_V, 0), 1e-12, 1e-11),
        ("d_vz", jax.jacfwd(D_V, 1), 1e-12, 1e-11),
        ("d_zz", jax.grad(D_Z, 1), 1e-12, 1e-11),
    ],
)
@last_bits
def test_reference_table(column, function, core, wide):
    got = jax.jit(jax.vmap(function))(ROWS["v"], ROWS["z"])
    assert_close(got[CORE], ROWS[column][CORE], core)
    rows = np.isfinite(ROWS[column]) & ((len(column) != 4) | (abs(np.log10(ROWS["z"])) <= 100))
    assert_close(got[rows], ROWS[column][rows], wide)


@pytest.mark.parametrize(("column", "function"), [("log_k", tm.log_kv), ("d_v", D_V), ("d_z", D_Z)])
@last_bits
def test_one_order_for_many_points(column, function):
    others = jnp.geomspace(1e-3, 1e3, 300)
    first = jax.jit(lambda v, z: jax.vmap(function, (None, 0))(v, others.at[0].set(z))[0])
    rows = ROWS[np.isfinite(ROWS[column])][::3]
    assert_close(
        [first(v, z) for v, z in zip(rows["v"], rows["z"], strict=True)], rows[column], 2e-12
    )


@last_bits
def test_vmap_reaches_the_table_as_an_array_call_does():
    z = np.geomspace(1e-5, 1e5, 20_000)  # enough for a table with cells
    np.testing.assert_array_equal(jax.vmap(tm.log_kv, (None, 0))(2.3, z), tm.log_kv(2.3, z))
    orders = np.array([0.0, -0.3, 7.0])
    nested = jax.vmap(jax.vmap(tm.log_kve, (None, 0)), (0, None))(orders, z)
    assert_close(nested, np.log(special.kve(orders[:, None], z)), 1e-12)


@last_bits
def test_one_point_never_changes_another():
    z = np.geomspace(0.1, 10, 2000)
    spoiled = np.r_[1e-300, np.nan, -1, 0, 1e300, z[5:]]
    for v in (1.7, np.full(2000, 1.7)):
        np.testing.assert_array_equal(tm.log_kv(v, spoiled)[5:], tm.log_kv(v, z)[5:])


def test_third_derivatives_in_both_modes():
    def function(point):
        return tm.log_kv(*point)

    forward = jax.jit(jax.jacfwd(jax.jacfwd(jax.jacfwd(function))))
    mixed = jax.jit(jax.jacrev(jax.jacfwd(jax.jacrev(function))))
    for point in [(0.01, 0.7), (-2.5, 0.01), (11.3, 20.0)]:
        got = forward(np.array(point))
        assert_close(mixed(np.array(point)), got, 1e-12)
        with mpmath.workdps(15):
            for by_z in range(4):
                exact = mpmath.diff(
                    lambda v, z: mpmath.log(mpmath.besselk(v, z)), point, (3 - by_z, by_z)
                )
                assert_close(got[(0,) * (3 - by_z) + (1,) * by_z], float(exact), 1e-11)


def test_second_derivative_through_scan():
    def total(v):
        return jax.lax.scan(lambda s, z: (s + tm.log_kv(v, z), None), 0.0, jnp.arange(1.0, 4))[0]

    expected = sum(jax.grad(D_V)(1.3, z) for z in (1.0, 2.0, 3.0))
    assert_close(jax.grad(jax.grad(total))(1.3), expected, 1e-13)


@pytest.mark.parametrize("length", LENGTHS)
def test_limits_and_invalid_elements(length):
    z = np.resize([0, np.inf, -1, np.nan, 2], length)
    for v in (0.5, np.full(length, 0.5)):
        assert_close(
            tm.log_kv(v, z)[:5], [np.inf, -np.inf, np.nan, np.nan, -2.1207822376352454], 1e-14
        )
    assert np.isnan(tm.log_kv(np.nan, z)).all()
    assert tm.log_kv(1.0, np.zeros(0)).shape == (0,)


@pytest.mark.parametrize("length", LENGTHS)
def test_clean_under_debug_nans(length):
    z = np.geomspace(1e-300, 1e300, length)
    with jax.debug_nans(True):
        for v in (0.0, np.resize([0, 0.5, 1, -30, 1e5], length)):
            value, slopes = jax.value_and_grad(lambda v, z: tm.log_kve(v, z).sum(), (0, 1))(v, z)
            assert np.isfinite(value) and all(np.isfinite(slope).all() for slope in slopes)


@pytest.mark.usefixtures("float32")
@last_bits
def test_float32():
    rng = np.random.default_rng(0)
    v = rng.uniform(-50, 50, 20_000).astype(np.float32)
    # Half the points are near z = 0.66 |v|, where log K is a small difference of large terms.
    z = np.where(
        rng.random(v.size) < 0.5,
        10 ** rng.uniform(-3, 3, v.size),
        abs(v) * rng.uniform(0.6, 0.72, v.size),
    )
    z = z.astype(np.float32).clip(1e-3)
    for order, argument in [
        (v, z),
        (v[:200], z[:200]),
        (np.float32(49.5), z),
        (np.float32(0.3), z),
    ]:
        scaled = np.log(special.kve(np.float64(order), np.float64(argument)))
        got = tm.log_kv(order, argument)
        assert got.dtype == np.float32
        assert_close(got, scaled - argument, 5e-6)
        assert_close(tm.log_kve(order, argument), scaled, 5e-6)


def test_input_types():
    assert_close(tm.log_kv([1, 2], 2), np.log(special.kv([1, 2], 2)), 1e-14)
    assert tm.log_kv(1, np.float32(2)).dtype == np.float32
    with pytest.raises(ValueError, match="z must hold real numbers"):
        tm.log_kv(1.0, 2j)
