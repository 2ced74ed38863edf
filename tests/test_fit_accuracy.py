"""Fits to real returns, compiled as users compile them."""

import jax
import numpy as np
import pytest
from support import BEST_SP500, assert_close, log_density_of, sp500

import tailmix as tm

pytestmark = [
    pytest.mark.filterwarnings("error::tailmix.FitWarning"),
    pytest.mark.usefixtures("full_compilation"),
]


@pytest.mark.parametrize("family", BEST_SP500)
def test_sp500_reaches_the_best_known_fit(family):
    fit = tm.fit(sp500(), family)
    assert fit.converged and isinstance(fit.dist, tm.GH)
    assert_close(fit.log_likelihood - BEST_SP500[family], 0, 1e-5)
    assert_close(log_density_of(fit.dist, sp500()).sum(), fit.log_likelihood, 1e-12)


@pytest.mark.usefixtures("float32")
def test_sp500_in_float32():
    for family, best in BEST_SP500.items():
        fit = tm.fit(sp500(), family)
        assert fit.converged and fit.dist.mu.dtype == np.float32
        assert best - log_density_of(jax.tree.map(np.float64, fit.dist), sp500()).sum() < 0.005
