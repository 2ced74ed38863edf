"""Generalized hyperbolic distributions and the Normal-gamma prior in JAX."""

import importlib
from typing import Any

from tailmix.distributions.characteristic_value import characteristic_value
from tailmix.distributions.coordinates import Blocks
from tailmix.distributions.dispersion import Cholesky, Diagonal, LowRank
from tailmix.distributions.divergences import kl_divergence, squared_hellinger
from tailmix.distributions.gh import GH
from tailmix.distributions.gig import GIG, FixedOrderGIG, Gamma, InverseGamma, InverseGaussian
from tailmix.distributions.joint import JointGH
from tailmix.distributions.marginal_divergences import monte_carlo_kl, monte_carlo_squared_hellinger
from tailmix.distributions.mixing import PointMass
from tailmix.distributions.multivariate import MultivariateGH
from tailmix.distributions.normal_gamma import NormalGamma
from tailmix.distributions.portfolio import efficient_frontier, minimum_risk_portfolio
from tailmix.fitting.chunks import Chunks
from tailmix.fitting.fit import fit
from tailmix.fitting.goodness import goodness_of_fit
from tailmix.fitting.gradient import fit_gradient
from tailmix.fitting.inference import Inference, inference
from tailmix.fitting.online import online_init, online_step
from tailmix.fitting.result import Fit
from tailmix.fitting.selection import likelihood_ratio_test, select
from tailmix.fitting.sharding import shard_rows
from tailmix.fitting.status import FitWarning, Status
from tailmix.fitting.unconstrained import unconstrain
from tailmix.interop import to_numpyro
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
from tailmix.numerics.bessel import log_kv, log_kve

__all__ = [
    "GH",
    "GIG",
    "Blocks",
    "Cholesky",
    "Chunks",
    "Diagonal",
    "Fit",
    "FitWarning",
    "FixedOrderGIG",
    "Gamma",
    "Inference",
    "InverseGamma",
    "InverseGaussian",
    "JointGH",
    "LowRank",
    "MultivariateGH",
    "NormalGamma",
    "PointMass",
    "Status",
    "characteristic_value",
    "efficient_frontier",
    "fit",
    "fit_gradient",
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
    "save",
    "select",
    "shard_rows",
    "squared_hellinger",
    "to_alpha_bar",
    "to_alpha_beta",
    "to_chi_psi",
    "to_numpyro",
    "to_scipy",
    "unconstrain",
]


def __getattr__(name: str) -> Any:
    if name == "plot":  # imported on first use, because it needs matplotlib
        return importlib.import_module("tailmix.plot")
    raise AttributeError(f"module 'tailmix' has no attribute {name!r}")
