import runpy
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from arch import arch_model

EXAMPLES = Path(__file__).parents[1] / "examples"


def check_portfolio(results):
    weights, result = results["weights"], results["result"]
    assert weights.min() >= 0 and weights.max() <= 0.6 and np.isclose(weights.sum(), 1)
    assert 0.02 < result.breaches.mean() < 0.045 and result.independence.p_value < 0.01


def check_garch(results):
    peer = arch_model(np.asarray(results["returns"]), dist="skewt").fit(disp="off")
    assert results["log_likelihood"] > peer.loglikelihood
    assert abs(results["beta"] - peer.params["beta[1]"]) < 0.01


def check_crash(results):
    t, normal = results["expected"].values()
    assert abs(t - results["observed"]) < abs(normal - results["observed"])


CHECKS = {
    "joint_crash": check_crash,
    "market_beta": lambda r: np.testing.assert_allclose(r["fit"].coefficients, [1.8, 0], atol=0.1),
    "fertility_clusters": lambda r: np.testing.assert_array_equal(
        r["groups"][["Brazil", "Niger", "Sweden"]], [0, 1, 2]
    ),
    "garch_nig": check_garch,
    "portfolio_backtest": check_portfolio,
    "fit_returns": lambda r: np.testing.assert_equal(
        (r["fit"].converged, r["choice"].best.family), (True, "gh")
    ),
    "natural_gradient": lambda r: np.testing.assert_allclose(
        r["history"][-1], r["by_em"], atol=0.5
    ),
    "concrete_strength": lambda r: np.testing.assert_allclose(
        r["values"]["prior alone"], 29.9, atol=0.05
    ),
    "online_updating": lambda r: np.testing.assert_array_equal(r["surprises"], [150]),
    "equinox_network": lambda r: np.testing.assert_allclose(r["held_out"], r["best"], atol=0.03),
    "batched_evaluation": lambda r: np.testing.assert_array_equal([r["row"], r["column"]], [10, 9]),
    "numpyro_model": lambda r: np.testing.assert_allclose(
        r["sampler"].get_samples()["beta"].mean(), 1.2, atol=0.05
    ),
}


@pytest.mark.parametrize(
    "name", sorted({path.stem for path in EXAMPLES.glob("*.py")} - {"returns"})
)
def test_example(name, monkeypatch, request):
    # These run for longer than they compile.
    if name in ("numpyro_model", "equinox_network", "portfolio_backtest"):
        request.getfixturevalue("full_compilation")
    path = EXAMPLES / f"{name}.py"
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [str(path)])
    with jax.enable_x64("jax_enable_x64" in path.read_text()):
        CHECKS[name](runpy.run_path(str(path)))
