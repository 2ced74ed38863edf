"""Data as people hold it, and the slips that they make."""

import datetime
from decimal import Decimal

import jax
import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats
from support import assert_close, assert_trees_close, draw

import tailmix as tm
from tailmix.inputs.numbers import as_numbers

CLEAN = np.array([[1.0, 2.0], [np.nan, 4.0], [5.0, 6.0]])
COLUMNS = {"u": [1, None, 5], "v": [2.0, 4.0, 6.0]}
MASKED = np.ma.masked_equal([[1, 2], [-99, 4], [5, 6]], -99)


@pytest.mark.parametrize(
    "x",
    [
        COLUMNS,
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).cast(pl.Decimal(5, 2)),
        pa.table(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS).astype("Float32"),
        pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
        pd.DataFrame(COLUMNS).convert_dtypes().astype(object),
        pd.DataFrame(CLEAN, columns=["u", "u"]),
        pd.DataFrame(CLEAN.astype(">f8")),
        CLEAN.astype(">f4"),
        CLEAN.astype(np.longdouble),
        np.rec.fromarrays(CLEAN.T, names="u,v"),
        MASKED,
        list(MASKED),
        [list(row) for row in MASKED],
        [[Decimal(1), 2], [pd.NA, np.float32(4)], (5, 6)],
    ],
    ids=lambda x: type(x).__name__,
)
def test_every_container_gives_the_clean_array(x):
    array = as_numbers(x, "x")
    assert array.dtype.isnative and array.shape == (3, 2)
    assert_close(jax.numpy.asarray(array), CLEAN, 0)


DAYS = [datetime.date(2020, 1, day) for day in (1, 2, 3)]


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (pl.DataFrame(COLUMNS | {"day": DAYS}), "column 'day' of x must hold real"),
        (pa.table(COLUMNS | {"day": DAYS}), "column 'day' of x must hold real"),
        (pd.DataFrame(COLUMNS | {"day": DAYS}), "column 'day' of x must hold real"),
        (pd.DataFrame({"grade": pd.Categorical([1, 2, 3])}), "column 'grade' of x must hold real"),
        (pl.DataFrame({"price": ["1,5", "2"]}), "column 'price' of x .* got text"),
        (pl.Series(DAYS), "x must hold real"),
        ([1.0, np.timedelta64(1, "D")], "x must hold real"),
        (pl.LazyFrame(COLUMNS), "lazy frame"),
        ({"u": [1, 2], "v": [1, 2, 3]}, "must have one shape"),
    ],
)
def test_what_is_not_numbers_is_named(x, message):
    with pytest.raises(ValueError, match=message):
        tm.fit(x)


def test_the_columns_of_a_frame_are_groups():
    tests = pd.DataFrame(np.random.default_rng(0).normal(30, 2, (4, 4)), columns=list("abcd"))
    tests.loc[0, "b"] = np.nan
    with pytest.raises(ValueError, match="column 'b' of x has missing"):
        tm.characteristic_value(tests)
    kept = [tests[name].dropna() for name in tests]
    k = [stats.t(len(x) - 1).isf(0.05) * (1 + 1 / len(x)) ** 0.5 for x in kept]
    got = tm.characteristic_value(tests, weights=tests.notna()[list("dcba")])
    assert_close(got, tests.mean() - k * tests.std(), 1e-12)
    posterior = tm.NormalGamma.eurocode().update(pl.from_pandas(tests[1:]), [1, 2, 3])
    assert_close(posterior.location, np.average(tests[1:], axis=0, weights=[1, 2, 3]), 1e-14)


@pytest.mark.parametrize("options", [{}, {"diagonal": True}])
def test_an_empty_first_row(options):
    returns = pd.DataFrame(np.exp(np.cumsum(draw(400, 2) / 100, 0))).pct_change()
    assert_trees_close(*(tm.fit(x, "t", **options).dist for x in (returns, returns[1:])), 1e-9)


@pytest.mark.usefixtures("float32")
def test_data_with_nothing_to_fit():
    law = tm.GH.normal(0.0, 1.0)
    for call, message in [
        (lambda: tm.fit(draw(500) * 1e-25), "too small or too large for float32"),
        (lambda: tm.fit(draw(500) * 1e25, "normal"), "too small or too large for float32"),
        (lambda: tm.fit(np.full(500, np.nan)), "0 usable rows"),
        (lambda: tm.goodness_of_fit(law, []), "must not be empty"),
        (lambda: tm.goodness_of_fit(law, [np.nan]), "has no values"),
        (lambda: tm.Gamma.maximum_likelihood([]), "one observation a row"),
        (lambda: tm.Gamma.maximum_likelihood([2.0, 2.0]), "constant"),
        (lambda: tm.GH.normal(0.0, 1e-50), "rounded to float32"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_slips_are_refused_with_their_likely_meaning():
    law, assets = tm.GH.normal(0.0, 1.0), tm.MultivariateGH.normal([0, 1], np.eye(2))
    for call, message in [
        (lambda: law.expected_shortfall(0.975), "may mean 0.025"),
        (lambda: law.value_at_risk([0.01, 99]), "may mean 0.01"),
        (lambda: tm.minimum_risk_portfolio(assets, tail=5), "may mean 0.05"),
        (lambda: tm.characteristic_value([30, 32], coefficient_of_variation=10), "pass 0.1"),
        (lambda: tm.characteristic_value([30, 32], 5), "pass 0.05"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    for risk in law.value_at_risk, law.expected_shortfall:
        assert np.isnan(jax.vmap(risk)(np.array([0.05, 0.95]))).tolist() == [False, True]


@pytest.mark.usefixtures("float32")
def test_complete_data_fits_of_concentrated_data():
    rng = np.random.default_rng(0)
    y = np.float32(rng.gamma(1e6, 7e-4, 1000))
    exact = np.float64(y)
    assert_close(tm.Gamma.maximum_likelihood(y).shape, stats.gamma.fit(exact, floc=0)[0], 1e-3)
    assert_close(
        tm.InverseGamma.maximum_likelihood(y).shape, stats.gamma.fit(1 / exact, floc=0)[0], 1e-3
    )
    expected = 1 / np.mean(1 / exact - 1 / exact.mean())
    assert_close(tm.InverseGaussian.maximum_likelihood(y).shape, expected, 1e-3)
    assert_close(tm.GIG.maximum_likelihood(y).std(), exact.std(), 1e-3)
    x = np.float32(5 + 30 * exact + np.sqrt(exact) * rng.normal(size=1000))
    slope = np.polyfit(exact, x, 1, w=exact**-0.5)[0]
    assert_close(tm.JointGH.maximum_likelihood((x, y), mixing=tm.Gamma).law.gamma, slope, 1e-3)
    assert_close(
        tm.NormalGamma.maximum_likelihood(np.c_[x, y]).alpha,
        stats.gamma.fit(exact, floc=0)[0],
        1e-3,
    )


def test_entropies_of_large_shapes():
    shape = np.array([1e3, 1e5, 2e5, 1e9, 1e40])
    law = tm.Gamma(shape, 3.0)
    with mpmath.workdps(120):
        k = [mpmath.mpf(x) for x in shape]
        entropy = [x - mpmath.log(3) + mpmath.loggamma(x) + (1 - x) * mpmath.psi(0, x) for x in k]
        varentropy = [(x - 1) ** 2 * mpmath.psi(1, x) - x + 2 for x in k]
    assert_close(law.entropy(), np.float64(entropy), 1e-11)
    assert_close(law.varentropy(), np.float64(varentropy), 1e-9)
    normal = np.log(2 * np.pi * 1e40 / 9) / 2
    assert_close(law[-1].renyi_entropy(2.0), normal + np.log(2) / 2, 1e-13)
    assert_close(
        tm.NormalGamma(0.0, 1.0, 2e40, 1.0).entropy(), np.log(2 * np.pi * 1e-20) + 1, 1e-13
    )
