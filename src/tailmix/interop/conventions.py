"""The parameters of Barndorff-Nielsen and of R's ghyp package."""

from typing import cast

import jax.numpy as jnp
import numpy as np

from tailmix.distributions.base.law import law_of
from tailmix.distributions.gh.dispersion import structure
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.distributions.gh.univariate import GH
from tailmix.distributions.mixing.base import Mixing, PointMass
from tailmix.distributions.mixing.gig import GIG
from tailmix.fitting.engine.result import Fit
from tailmix.inputs.checks import broadcast_shape, finite, non_negative, positive, require
from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import is_traced

# alpha^2 - beta^2 is a, and a form that keeps fewer digits of it than this is another law.
_MOST_ERROR_IN_A = 1e-4


@in_default_settings
def from_alpha_beta(
    lambda_: Numbers, alpha: Numbers, beta: Numbers, delta: Numbers, mu: Numbers
) -> GH:
    """The scalar law GH(lambda, alpha, beta, delta, mu) of Barndorff-Nielsen.

    Args:
        lambda_: The order p.
        alpha: The steepness of the tails, at least |beta|.
        beta: The asymmetry.
        delta: The scale, not negative.
        mu: The location.

    Returns:
        The law with gamma = beta, dispersion 1, a = alpha^2 - beta^2 and b = delta^2.
    """
    alpha, beta = non_negative.unrounded(alpha, "alpha"), finite.unrounded(beta, "beta")
    delta = non_negative.unrounded(delta, "delta")
    broadcast_shape(alpha=np.shape(alpha), beta=np.shape(beta))
    require(abs(beta) <= alpha, "|beta| must not exceed alpha")
    # The absolute values keep a traced invalid law invalid.
    a = (alpha - abs(beta)) * (abs(alpha) + abs(beta))
    return GH(mu, beta, 1.0, GIG(lambda_, a, delta * abs(delta)))


@in_default_settings
def to_alpha_beta(law: GH | Fit) -> dict[str, Numbers]:
    """The arguments of `from_alpha_beta`.

    Args:
        law: A scalar law, or a fit of one.

    Returns:
        lambda_, alpha, beta, delta and mu. Unless they are traced they are NumPy float64 values,
        because alpha can be very close to |beta|. It is an error if even those cannot hold the law.
    """
    law = cast(GH, _mixture(law))
    if not isinstance(law, GH):
        raise ValueError(f"this form is for a scalar GH law, got {type(law).__name__}")
    xp = jnp if is_traced(law) else np
    values = *law.mixing._gig(), law.mu, law.gamma, law.dispersion
    p, a, b, mu, gamma, dispersion = values if xp is jnp else map(np.float64, values)
    alpha, beta = steepness(a / dispersion, gamma / dispersion), gamma / dispersion
    delta = xp.sqrt(b) * xp.sqrt(dispersion)
    return {"lambda_": p, "alpha": alpha, "beta": beta, "delta": delta, "mu": mu}


def steepness(a: Numbers, beta: Numbers) -> Numbers:
    """alpha = sqrt(a + beta^2), which must leave a recoverable."""
    xp = jnp if is_traced(a, beta) else np
    alpha = xp.sqrt(a + beta * beta)
    lost = abs((alpha - abs(beta)) * (alpha + abs(beta)) - a) > _MOST_ERROR_IN_A * a
    require(~lost, "this form cannot hold the law: its steepness rounds to its asymmetry")
    return xp.where(lost, xp.nan, alpha)[()]


@in_default_settings
def from_chi_psi(
    lambda_: Numbers,
    chi: Numbers,
    psi: Numbers,
    mu: Numbers,
    sigma: Numbers,
    gamma: Numbers,
    multivariate: bool | None = None,
) -> NormalMixture:
    """The law with the chi/psi parameters of R's ghyp.

    Args:
        lambda_: The order p.
        chi: Our b.
        psi: Our a.
        mu: The location.
        sigma: The square root of a scalar dispersion, or the dispersion matrix itself.
        gamma: The skewness parameter.
        multivariate: Whether `sigma` is a matrix. By default it is if it has two axes or more.

    Returns:
        A `GH` or a `MultivariateGH`.
    """
    return _ghyp_law(mu, sigma, gamma, GIG(lambda_, psi, chi), multivariate)


@in_default_settings
def to_chi_psi(law: NormalMixture | Fit) -> dict[str, Numbers]:
    """The arguments of `from_chi_psi`.

    Args:
        law: A law other than the normal one, or a fit.

    Returns:
        lambda_, chi, psi, mu, sigma and gamma. A batch of scalar laws whose sigma would pass for a
        matrix also has multivariate=False.
    """
    law = _mixture(law)
    p, a, b = law.mixing._gig()
    sigma = structure(law.dispersion).dense() if law.event_shape else jnp.sqrt(law.dispersion)
    values = {"lambda_": p, "chi": b, "psi": a, "mu": law.mu, "sigma": sigma, "gamma": law.gamma}
    looks_like_a_matrix = not law.event_shape and sigma.ndim > 1
    return values | {"multivariate": False} if looks_like_a_matrix else values


@in_default_settings
def from_alpha_bar(
    lambda_: Numbers,
    alpha_bar: Numbers,
    mu: Numbers,
    sigma: Numbers,
    gamma: Numbers,
    multivariate: bool | None = None,
) -> NormalMixture:
    """The law with the default parameters of R's ghyp, in which E[Y] = 1.

    Args:
        lambda_: The order p.
        alpha_bar: sqrt(a b). Where it is zero, `lambda_` must be above 0 or below -1.
        mu: The location.
        sigma: The square root of a scalar dispersion, or the dispersion matrix itself.
        gamma: The skewness parameter.
        multivariate: Whether `sigma` is a matrix. By default it is if it has two axes or more.

    Returns:
        A `GH` or a `MultivariateGH`.
    """
    p, omega = finite(lambda_, "lambda_"), non_negative(alpha_bar, "alpha_bar")
    require((omega > 0) | (p > 0) | (p < -1), "with alpha_bar = 0, lambda_ must be > 0 or < -1")
    a, b = (jnp.where((omega == 0) & side, 1, omega) for side in (p > 0, p < 0))
    mixing = GIG(p, a, b)
    return _ghyp_law(mu, sigma, gamma, mixing._scaled(1 / mixing.mean()), multivariate)


@in_default_settings
def to_alpha_bar(law: NormalMixture | Fit) -> dict[str, Numbers]:
    """The arguments of `from_alpha_bar`.

    Args:
        law: A law whose E[Y] is finite, or a fit.

    Returns:
        lambda_, alpha_bar, mu, sigma and gamma, and `multivariate` as for `to_chi_psi`.
    """
    values = to_chi_psi(_mixture(law).in_gauge("mean"))
    return {"alpha_bar": jnp.sqrt(values.pop("chi")) * jnp.sqrt(values.pop("psi")), **values}


def _mixture(law: NormalMixture | Fit) -> NormalMixture:
    law = law_of(law)
    if not isinstance(law, NormalMixture):
        raise ValueError(f"this form is for a GH law, got {type(law).__name__}")
    if isinstance(law.mixing, PointMass):
        raise ValueError("a normal law is only a limit in this form")
    return law


def _ghyp_law(
    mu: Numbers, sigma: Numbers, gamma: Numbers, mixing: Mixing, multivariate: bool | None
) -> NormalMixture:
    if np.ndim(as_numbers(sigma, "sigma")) > 1 if multivariate is None else multivariate:
        return MultivariateGH(mu, gamma, sigma, mixing)
    sigma = positive.unrounded(sigma, "sigma")
    return GH(mu, gamma, sigma * abs(sigma), mixing)
