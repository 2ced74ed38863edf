"""Maximum likelihood by accelerated EM: the entry point."""

import operator
import warnings
from typing import Any

from tailmix.distributions.gh.normal_mixture import Gauge, NormalMixture, check_gauge
from tailmix.fitting.data.chunks import Chunks
from tailmix.fitting.data.covariates import Like, read_with_covariates
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.engine.status import FitWarning
from tailmix.fitting.models.gh.drivers import Request, fit_eagerly, fit_traced
from tailmix.fitting.models.gh.options import parse
from tailmix.fitting.models.gh.problem import with_names
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import is_traced

_DEFAULT_STEPS = 1000
_DEFAULT_STEPS_WITH_FACTORS = 3000  # most of which may go to other starts


@in_default_settings
def fit(
    x: Numbers,
    family: str = "gh",
    *,
    weights: Numbers = None,
    covariates: Numbers = None,
    symmetric: bool = False,
    init: NormalMixture | Fit | None = None,
    mu: Numbers = None,
    p: Numbers = None,
    dof: Numbers = None,
    diagonal: bool = False,
    factors: int | None = None,
    shrinkage: Numbers = None,
    target: NormalMixture | Fit | None = None,
    gauge: Gauge | None = None,
    tolerance: Numbers = None,
    max_steps: int | None = None,
    history: bool = False,
    progress: bool | None = None,
) -> Fit:
    """Fit a law to the rows of x by maximum likelihood. It works under jit, vmap and grad.

    Args:
        x: Shape (n,) gives a `GH` and (n, d) a `MultivariateGH`. NaN marks a missing cell.
            Pass `Chunks` for data that does not fit in memory.
        family: "gh", "nig", "vg", "skew_t", "t", "hyperbolic" or "normal".
        weights: One for each row. A weight of 3 is the same as three copies of the row.
        covariates: Shape (n, k) or (n,), with no constant column. The location of each row is then
            mu + covariates @ coefficients, and the result is a `RegressionFit`.
        symmetric: Fix gamma = 0.
        init: A law or an earlier fit to start from.
        mu: Fix the location, or with covariates the intercept.
        p: Fix the order, in "gh" and "vg".
        dof: Fix the degrees of freedom, in "t" and "skew_t".
        diagonal: Fit a `Diagonal` dispersion.
        factors: Fit a `LowRank` dispersion with this many factors.
        shrinkage: Add a prior worth this many rows, drawn from `target`. "auto" chooses how many.
        target: A law; by default one with the columns' means and variances, uncorrelated.
        gauge: The scale of Y in the result; see `GH.in_gauge`. The default is that of the
            family's constructor.
        tolerance: Stop when the log-likelihood can gain less than this many nats. The default
            is 1e-7 in float64 and 1e-4 in float32.
        max_steps: The most passes over the data: by default 1,000, or 3,000 with factors.
        history: Record the objective after each pass.
        progress: Show a progress bar in an eager call. The default is to do so for `Chunks`.

    Returns:
        A `Fit`, whose `dist` is the law. An eager call warns unless its `status` is `CONVERGED`.

    Example:
        >>> x = tm.GH.student_t(0.0, 1.0, 4.0).sample(jax.random.key(0), 500)
        >>> tm.fit(x, "t").status
        Status.CONVERGED
    """
    result, warning = quiet_fit(
        x,
        family,
        weights=weights,
        covariates=covariates,
        symmetric=symmetric,
        init=init,
        mu=mu,
        p=p,
        dof=dof,
        diagonal=diagonal,
        factors=factors,
        shrinkage=shrinkage,
        target=target,
        gauge=gauge,
        tolerance=tolerance,
        max_steps=max_steps,
        history=history,
        progress=progress,
    )
    if warning:
        warnings.warn(warning, FitWarning, stacklevel=3)
    return result


def quiet_fit(
    x: Numbers,
    name: str,
    *,
    weights: Numbers = None,
    covariates: Numbers = None,
    gauge: Gauge | None = None,
    max_steps: int | None = None,
    history: bool = False,
    progress: bool | None = None,
    **model_options: Any,
) -> tuple[Fit, str | None]:
    """`fit`, which returns its warning instead of issuing it."""
    like = Like.for_intercept(model_options.get("mu"))
    if isinstance(x, Chunks):
        data, table = x._open(weights, covariates, like)
    else:
        data = (table := read_with_covariates(x, weights, covariates, like)).rows
    if max_steps is None:
        max_steps = _DEFAULT_STEPS_WITH_FACTORS if model_options.get("factors") else _DEFAULT_STEPS
    family, options = parse(name, table, max_steps=max_steps, **model_options)
    if gauge is not None and check_gauge(gauge) in family.unsupported_gauges:
        raise ValueError(f"gauge {gauge!r} does not exist in the family {family.name!r}")
    request = Request(family, gauge, history_length=operator.index(max_steps) if history else None)

    if isinstance(data, Rows) and is_traced(data, options):
        result, warning = fit_traced(family.readable(data), options, request), None
    else:
        progress = isinstance(x, Chunks) if progress is None else progress
        result, warning = fit_eagerly(data, table, options, request, progress)
    return with_names(result, table), warning
