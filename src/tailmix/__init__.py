"""Generalized hyperbolic distributions and the Normal-gamma prior in JAX."""

import importlib
from typing import Any

from tailmix.assessment.goodness import GoodnessOfFit, goodness_of_fit
from tailmix.assessment.inference_result import Inference
from tailmix.assessment.likelihood_ratio import LikelihoodRatio, likelihood_ratio_test
from tailmix.assessment.selection import Selection, select
from tailmix.assessment.standard_errors import inference
from tailmix.distributions.base.estimate import Estimate
from tailmix.distributions.copula.law import Copula
from tailmix.distributions.copula.margins import CopulaLaw
from tailmix.distributions.copula.ranks import pseudo_observations
from tailmix.distributions.divergences.exact import kl_divergence, squared_hellinger
from tailmix.distributions.divergences.marginal import monte_carlo_kl, monte_carlo_squared_hellinger
from tailmix.distributions.finite_mixture.law import Mixture
from tailmix.distributions.gh.coordinates import Blocks
from tailmix.distributions.gh.dispersion import Cholesky, Diagonal, LowRank
from tailmix.distributions.gh.joint import JointGH
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.distributions.gh.univariate import GH
from tailmix.distributions.mixing.base import PointMass
from tailmix.distributions.mixing.gig import GIG
from tailmix.distributions.mixing.special_cases import (
    FixedOrderGIG,
    Gamma,
    InverseGamma,
    InverseGaussian,
)
from tailmix.distributions.normal_gamma.characteristic_value import characteristic_value
from tailmix.distributions.normal_gamma.law import NormalGamma
from tailmix.fitting.copula import fit_copula
from tailmix.fitting.data.chunks import Chunks
from tailmix.fitting.data.sharding import shard_rows
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.engine.status import FitWarning, Status
from tailmix.fitting.fit import fit
from tailmix.fitting.gradient import fit_gradient
from tailmix.fitting.mixture import fit_mixture
from tailmix.fitting.models.gh.regression_fit import RegressionFit
from tailmix.fitting.models.mixture.result import MixtureFit
from tailmix.fitting.online import OnlineState, online_init, online_step
from tailmix.fitting.unconstrained import unconstrain
from tailmix.interop import to_arch, to_numpyro
from tailmix.interop.conventions import (
    from_alpha_bar,
    from_alpha_beta,
    from_chi_psi,
    to_alpha_bar,
    to_alpha_beta,
    to_chi_psi,
)
from tailmix.interop.scipy_stats import from_scipy, to_scipy
from tailmix.interop.storage import load, save
from tailmix.numerics.backend.cache import enable_compilation_cache
from tailmix.risk.backtest import Backtest, Verdict, backtest
from tailmix.risk.portfolio import (
    Portfolio,
    RiskContributions,
    efficient_frontier,
    minimum_risk_portfolio,
    risk_contributions,
    risk_parity_portfolio,
)
from tailmix.special import log_kv, log_kve

__all__ = [
    "GH",
    "GIG",
    "Backtest",
    "Blocks",
    "Cholesky",
    "Chunks",
    "Copula",
    "CopulaLaw",
    "Diagonal",
    "Estimate",
    "Fit",
    "FitWarning",
    "FixedOrderGIG",
    "Gamma",
    "GoodnessOfFit",
    "Inference",
    "InverseGamma",
    "InverseGaussian",
    "JointGH",
    "LikelihoodRatio",
    "LowRank",
    "Mixture",
    "MixtureFit",
    "MultivariateGH",
    "NormalGamma",
    "OnlineState",
    "PointMass",
    "Portfolio",
    "RegressionFit",
    "RiskContributions",
    "Selection",
    "Status",
    "Verdict",
    "backtest",
    "characteristic_value",
    "efficient_frontier",
    "enable_compilation_cache",
    "fit",
    "fit_copula",
    "fit_gradient",
    "fit_mixture",
    "from_alpha_bar",
    "from_alpha_beta",
    "from_chi_psi",
    "from_scipy",
    "goodness_of_fit",
    "inference",
    "kl_divergence",
    "likelihood_ratio_test",
    "load",
    "log_kv",
    "log_kve",
    "minimum_risk_portfolio",
    "monte_carlo_kl",
    "monte_carlo_squared_hellinger",
    "online_init",
    "online_step",
    "pseudo_observations",
    "risk_contributions",
    "risk_parity_portfolio",
    "save",
    "select",
    "shard_rows",
    "squared_hellinger",
    "to_alpha_bar",
    "to_alpha_beta",
    "to_arch",
    "to_chi_psi",
    "to_numpyro",
    "to_scipy",
    "unconstrain",
]


def __getattr__(name: str) -> Any:
    if name == "plot":  # imported on first use, because it needs matplotlib
        return importlib.import_module("tailmix.plot")
    raise AttributeError(f"module 'tailmix' has no attribute {name!r}")
