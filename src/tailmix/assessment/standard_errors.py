"""Standard errors from the observed information."""

import jax.numpy as jnp

from tailmix.assessment.copula_errors import curvature_of_copula
from tailmix.assessment.gh_errors import curvature_of_gh
from tailmix.assessment.inference_result import Inference
from tailmix.distributions.copula.law import Copula
from tailmix.distributions.gh.normal_mixture import Gauge
from tailmix.fitting.data.covariates import Like, read_with_covariates
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.models.copula.reading import read_log_odds
from tailmix.fitting.models.gh.regression_fit import RegressionFit
from tailmix.fitting.models.mixture.result import MixtureFit
from tailmix.inputs.checks import require
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.elementary import epsilon

# A fit from which a Newton step gains more nats than this is not the maximum for the data.
_MOST_REMAINING_GAIN = 0.1


@in_default_settings
def inference(
    fit: Fit,
    x: Numbers,
    weights: Numbers = None,
    gauge: Gauge | None = None,
    *,
    covariates: Numbers = None,
    known_margins: bool = False,
) -> Inference:
    """Standard errors and the covariance of a converged fit, from the observed information.

    Args:
        fit: One fit; use `vmap` for a batch.
        x: The data that it was fitted to. Other data is an error.
        weights: The weights that it had, which must count observations.
        gauge: The scale of Y in the estimates. The default is that of the family's constructor.
        covariates: Those of a regression.
        known_margins: For a copula, whether x came from exactly known margins. By default the
            errors allow for the ranks of `pseudo_observations`.

    Returns:
        An `Inference`. It lists the dispersion by its lower triangle or, if it has factors, by its
        diagonal. When traced, a fit that has no standard errors gives NaN.
    """
    if not isinstance(fit, Fit) or fit.batch_shape:
        raise ValueError(f"fit must be one Fit, got {type(fit).__name__}. Use vmap for a batch.")
    if isinstance(fit, MixtureFit):
        raise ValueError("a mixture has no standard errors; bootstrap it with vmap")
    converged = fit.converged
    require(converged, f"standard errors need a converged fit, but its status is '{fit.status}'")
    observations = fit._if_weights_count_rows(fit.observations, "a standard error")
    if isinstance(fit, RegressionFit) == (covariates is None):
        raise ValueError("pass the covariates that the fit had, and none if it had none")
    like = Like(fit._covariate_names, fit._origin) if isinstance(fit, RegressionFit) else Like()
    is_copula, order = isinstance(fit.dist, Copula), fit.dist._column_names
    if is_copula:
        table = read_log_odds(x, weights, order)
    else:
        table = read_with_covariates(x, weights, covariates, like, order=order)
    if (d := table.rows.x.shape[1]) != fit.dist.dimension:
        raise ValueError(f"x has {d} columns, but the fit has {fit.dist.dimension}")

    listing, (found, model, on_boundary, smooth) = (
        curvature_of_copula(fit, table.rows, known_margins)
        if is_copula
        else curvature_of_gh(fit, table, gauge)
    )
    rounding = 8 * found.rounding + 64 * epsilon(fit.log_likelihood) * jnp.abs(fit.log_likelihood)
    same_data = jnp.abs(found.log_likelihood - fit.log_likelihood) <= rounding + 1e-6
    same_data &= jnp.isclose(found.weight, observations, rtol=1e-5, atol=0)
    at_maximum = found.remaining_gain < _MOST_REMAINING_GAIN
    require(smooth, "mu sits on a data point, where the likelihood has a kink and no curvature")
    require(
        same_data & at_maximum,
        "the fit is not a maximum of the likelihood of these x and weights. Pass the data and "
        "weights that it was fitted to.",
    )
    valid = converged & smooth & same_data & at_maximum & ~on_boundary.any()
    return Inference(
        estimates=found.estimates,
        covariance=jnp.where(valid, found.covariance, jnp.nan),
        on_boundary=on_boundary,
        _fit=fit,
        _model=model,
        _local_covariance=jnp.where(valid, found.inverse_information, jnp.nan),
        _listing=listing,
    )
