"""An accelerator takes other loop shapes than a CPU. They are run here on any device."""

import jax
import numpy as np
import pytest
from scipy import special, stats
from support import KEY, assert_close, draw, log_density_of

import tailmix as tm
from tailmix.numerics.backend import platform

PATCHED = jax.make_user_context(False)  # keeps these programs apart from others in jit's caches


@pytest.fixture(autouse=True, scope="module")
def as_on_an_accelerator():
    with pytest.MonkeyPatch.context() as patch, PATCHED(True):
        patch.setattr(platform, "CPU", "tpu")
        yield


def test_kernel():
    z = np.geomspace(1e-8, 1e3, 300)
    for v in 2.3, np.linspace(-9, 9, 300):
        assert_close(tm.log_kve(v, z), np.log(special.kve(v, z)), 1e-12)


def test_tails_and_draws():
    for mixing in tm.InverseGamma(1.5, 1.5), tm.GIG(-1.5, 0.0, 3.0):
        law = tm.GH(0.0, 0.0, 1.0, mixing)
        x = np.asarray(law.sample(KEY, 5000))
        assert_close(law.cdf(x), stats.t(3).cdf(x), 1e-11, floor=0)
        assert stats.kstest(x, stats.t(3).cdf).pvalue > 1e-3


def test_fits_in_lanes():
    lanes = draw(900, 2).reshape(3, 300, 2)
    lanes[2, 0, 0] = np.inf
    fits = jax.vmap(lambda x: tm.fit(x, "nig"))(lanes)
    assert fits.converged.tolist() == [True, True, False]
    law = jax.tree.map(lambda leaf: leaf[1], fits.dist)
    assert_close(law.mean(), lanes[1].mean(0), 1e-10)
    assert_close(fits.log_likelihood[1], log_density_of(law, lanes[1]).sum(), 1e-12)
