"""The parameters of Barndorff-Nielsen and of R's ghyp package."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from tailmix.distributions.checks import finite, non_negative, positive, require
from tailmix.distributions.dispersion import structure
from tailmix.distributions.gh import GH
from tailmix.distributions.gig import GIG
from tailmix.distributions.mixing import PointMass
from tailmix.distributions.mixture import NormalMixture
from tailmix.distributions.multivariate import MultivariateGH
from tailmix.numerics.inputs import Numbers
from tailmix.numerics.settings import in_default_settings


@in_default_settings
def from_alpha_beta(
    lambda_: Numbers, alpha: Numbers, beta: Numbers, delta: Numbers, mu: Numbers
) -> GH:
    """The scalar law GH(lambda, alpha, beta, delta, mu)."""
    alpha, beta = non_negative(alpha, "alpha"), finite(beta, "beta")
    require(abs(beta) <= alpha, "|beta| must not exceed alpha")
    delta = non_negative(delta, "delta")
    return GH(mu, beta, 1.0, GIG(lambda_, (alpha - beta) * (alpha + beta), delta * abs(delta)))


@in_default_settings
def to_alpha_beta(law: GH) -> dict[str, Array]:
    """The arguments of `from_alpha_beta`."""
    if not isinstance(law, GH):
        raise ValueError(f"this form is for a scalar GH law, got {type(law).__name__}")
    p, a, b = _gig(law)
    beta = law.gamma / law.dispersion
    alpha, delta = jnp.sqrt(a / law.dispersion + beta * beta), jnp.sqrt(b * law.dispersion)
    return {"lambda_": p, "alpha": alpha, "beta": beta, "delta": delta, "mu": law.mu}


@in_default_settings
def from_chi_psi(
    lambda_: Numbers, chi: Numbers, psi: Numbers, mu: Numbers, sigma: Numbers, gamma: Numbers
) -> NormalMixture:
    """As in ghyp, `sigma` is the square root of a scalar dispersion, or the dispersion matrix."""
    return _ghyp_law(mu, sigma, gamma, GIG(lambda_, psi, chi))


@in_default_settings
def to_chi_psi(law: NormalMixture) -> dict[str, Array]:
    """The arguments of `from_chi_psi`."""
    p, a, b = _gig(law)
    sigma = structure(law.dispersion).dense() if law.event_shape else jnp.sqrt(law.dispersion)
    return {"lambda_": p, "chi": b, "psi": a, "mu": law.mu, "sigma": sigma, "gamma": law.gamma}


@in_default_settings
def from_alpha_bar(
    lambda_: Numbers, alpha_bar: Numbers, mu: Numbers, sigma: Numbers, gamma: Numbers
) -> NormalMixture:
    """ghyp's default form, with E[Y] = 1 and alpha_bar = sqrt(chi psi)."""
    p, omega = finite(lambda_, "lambda_"), non_negative(alpha_bar, "alpha_bar")
    require((omega > 0) | (p > 0) | (p < -1), "with alpha_bar = 0, lambda_ must be > 0 or < -1")
    mixing = GIG(p, jnp.where(p > 0, 1, omega * omega), jnp.where(p > 0, omega * omega, 1))
    return _ghyp_law(mu, sigma, gamma, mixing._scaled(1 / mixing.mean()))


@in_default_settings
def to_alpha_bar(law: NormalMixture) -> dict[str, Array]:
    """The arguments of `from_alpha_bar`. The law must have a finite E[Y]."""
    values = to_chi_psi(law.in_gauge("mean"))
    return {"alpha_bar": jnp.sqrt(values.pop("chi") * values.pop("psi")), **values}


def _gig(law: NormalMixture) -> tuple[Array, Array, Array]:
    if isinstance(law.mixing, PointMass):
        raise ValueError("a normal law is only a limit in this form")
    return law.mixing._gig()


def _ghyp_law(mu: Numbers, sigma: Numbers, gamma: Numbers, mixing: Any) -> NormalMixture:
    if finite(sigma, "sigma").ndim < 2:
        return GH(mu, gamma, positive(sigma, "sigma") ** 2, mixing)
    return MultivariateGH(mu, gamma, sigma, mixing)
