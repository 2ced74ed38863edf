"""Portfolios, when the assets' returns have a `MultivariateGH` law."""

import functools
from typing import NamedTuple, get_args

import jax
import numpy as np
from jax import Array, lax

from tailmix.distributions.base.law import law_of
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.fitting.engine.result import Fit
from tailmix.inputs.checks import finite, positive, require
from tailmix.inputs.frames import Labels
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import has_values, is_traced
from tailmix.numerics.elementary import common_float
from tailmix.risk.bounded import Limits, least_risk_bounded
from tailmix.risk.limits import check_target, read_limits
from tailmix.risk.measures import Measure, Risk, small_tail
from tailmix.risk.parity import parity_weights
from tailmix.risk.unbounded import least_risk_unbounded
from tailmix.text import text_table


class _PortfolioFields(NamedTuple):
    weights: Array
    expected_return: Array
    risk: Array


class Portfolio(_PortfolioFields):
    """A tuple (weights, expected_return, risk), which prints with the assets' names.

    The weights lie along the last axis in the law's order, and sum to one. For
    expected shortfall and value at risk, a positive risk is a loss.
    """

    columns: Labels | None = None

    def __repr__(self) -> str:
        if self.columns is None or not has_values(self):
            return super().__repr__()
        rows = [*zip(self.columns, np.atleast_2d(self.weights).T, strict=True)]
        rows += [("expected return", self.expected_return), ("risk", self.risk)]
        header = ["", *["portfolio"] * np.size(self.risk)]
        return text_table(header, [[name, *np.ravel(values)] for name, values in rows])


class _ContributionFields(NamedTuple):
    contributions: Array
    risk: Array


class RiskContributions(_ContributionFields):
    """A tuple (contributions, risk), which prints with the assets' names.

    The contributions lie along the last axis in the law's order, and sum to the risk.
    """

    columns: Labels | None = None

    def __repr__(self) -> str:
        if self.columns is None or not has_values(self) or self.risk.ndim:
            return super().__repr__()
        parts = zip((*self.columns, "total"), np.append(*self), strict=True)
        rows = [(name, part, f"{part / self.risk:.1%}") for name, part in parts]
        return text_table(("", "contribution", "share"), rows)


@in_default_settings
def minimum_risk_portfolio(
    law: MultivariateGH | Fit,
    measure: Measure = "expected_shortfall",
    tail: Numbers = 0.05,
    target_return: Numbers = None,
    *,
    bounds: tuple[Numbers, Numbers] | None = None,
    current: Numbers = None,
    cost: Numbers = None,
) -> Portfolio:
    """The fully invested portfolio of least risk. Without bounds, weights may be negative.

    Args:
        law: The law of the assets' returns, or a fit.
        measure: "expected_shortfall", "value_at_risk" or "variance".
        tail: The share of bad outcomes, for the first two measures.
        target_return: The mean that the portfolio must have, if any.
        bounds: A pair (low, high). Each is None, a number, or one for each asset.
        current: The weights that are held now.
        cost: The cost of trading a unit of weight, in the units of the measure: a number, or one
            for each asset. The portfolio then minimises its risk plus the cost of reaching it.

    Returns:
        A `Portfolio`, whose risk and return leave out any costs. If there is no such portfolio, or
        the search for it does not converge, that is an error; or NaN when traced.

    Example:
        >>> law = tm.MultivariateGH.normal([0.0, 0.0], tm.Diagonal([1.0, 3.0]))
        >>> print(tm.minimum_risk_portfolio(law, "variance", bounds=(0, 0.6)).weights.round(2))
        [0.6 0.4]
    """
    if target_return is not None:
        target_return = finite(target_return, "target_return").reshape(())
    assets = _assets(law, measure)
    limits = read_limits(assets, bounds, current, cost)
    return _least_risk(assets, measure, tail, target_return, limits)


@in_default_settings
def efficient_frontier(
    law: MultivariateGH | Fit,
    returns: Numbers,
    measure: Measure = "expected_shortfall",
    tail: Numbers = 0.05,
    *,
    bounds: tuple[Numbers, Numbers] | None = None,
    current: Numbers = None,
    cost: Numbers = None,
) -> Portfolio:
    """The portfolio of least risk for each of several expected returns.

    Args:
        law: The law of the assets' returns, or a fit.
        returns: Shape (m,).
        measure: "expected_shortfall", "value_at_risk" or "variance".
        tail: The share of bad outcomes, for the first two measures.
        bounds: A pair (low, high). Each is None, a number, or one for each asset.
        current: The weights that are held now.
        cost: The cost of trading a unit of weight, in the units of the measure: a number, or one
            for each asset. The portfolio then minimises its risk plus the cost of reaching it.

    Returns:
        A `Portfolio` with weights of shape (m, d).
    """
    assets = _assets(law, measure)
    limits = read_limits(assets, bounds, current, cost)
    return _least_risk(assets, measure, tail, finite(returns, "returns").ravel(), limits)


@in_default_settings
def risk_parity_portfolio(
    law: MultivariateGH | Fit,
    measure: Measure = "expected_shortfall",
    tail: Numbers = 0.05,
    *,
    shares: Numbers = None,
) -> Portfolio:
    """The long-only portfolio to whose risk every asset contributes equally.

    Args:
        law: The law of the assets' returns, or a fit.
        measure: "expected_shortfall", "value_at_risk" or "variance".
        tail: The share of bad outcomes, for the first two measures.
        shares: Other proportions for the contributions: one above zero for each asset.

    Returns:
        A `Portfolio`. If there is none, that is an error; or NaN when traced.
    """
    assets = _assets(law, measure)
    shares = np.ones(assets.dimension) if shares is None else assets._read(shares, "shares")
    if (shares := positive(shares, "shares")).shape != assets.event_shape:
        raise ValueError(f"shares must have shape {assets.event_shape}, got {shares.shape}")
    found = _parity(assets._unnamed(), small_tail.unrounded(tail, "tail"), shares, measure)
    failure = "no portfolio has these shares: some long-only one has a risk of zero or less"
    return _checked(*found, assets, measure, failure)


@in_default_settings
def risk_contributions(
    law: MultivariateGH | Fit,
    weights: Numbers,
    measure: Measure = "expected_shortfall",
    tail: Numbers = 0.05,
) -> RiskContributions:
    """Each asset's part in the risk of a portfolio: its weight times the slope in that weight.

    Args:
        law: The law of the assets' returns, or a fit.
        weights: Shape (..., d), or a dict or Series in which an absent name has weight zero.
        measure: "expected_shortfall", "value_at_risk" or "variance".
        tail: The share of bad outcomes, for the first two measures.

    Returns:
        The contributions, of the shape of the weights, and the risk that they sum to.
    """
    assets = _assets(law, measure)
    weights, tail = assets._read_weights(weights), small_tail.unrounded(tail, "tail")
    result, has_moments = _contributions(assets._unnamed(), weights, tail, measure)
    require(has_moments, f"the law lacks the moments for {measure}")
    result.columns = assets.columns
    return result


def _assets(value: MultivariateGH | Fit, measure: Measure) -> MultivariateGH:
    law = law_of(value)
    if not isinstance(law, MultivariateGH) or law.batch_shape:
        raise ValueError(f"law must be one MultivariateGH, got {law!r}. Use vmap for a batch.")
    if measure not in get_args(Measure):
        raise ValueError(f"measure must be one of {get_args(Measure)}, got {measure!r}")
    return law


def _least_risk(
    law: MultivariateGH,
    measure: Measure,
    tail: Numbers,
    target: Array | None,
    limits: Limits | None,
) -> Portfolio:
    tail = small_tail.unrounded(tail, "tail")
    if limits is not None and target is not None and not is_traced(law, target, limits):
        check_target(target, law.mean(), limits)
    failure = (
        "no portfolio has least risk: either leverage lowers the risk without bound, or all assets "
        "have the same mean and the target return is another"
    )
    if limits is not None:
        failure = f"the search did not converge. In float32, try float64. Perhaps {failure}"
    return _checked(*_solve(law._unnamed(), tail, target, limits, measure), law, measure, failure)


def _checked(
    best: Portfolio, has_moments: Array, law: MultivariateGH, measure: Measure, failure: str
) -> Portfolio:
    require(has_moments, f"the law lacks the moments for {measure}")
    require(is_traced(best) or np.isfinite(np.asarray(best.risk)), failure)
    best.columns = law.columns
    return best


@functools.partial(jit_on_any_mesh, static=1)
def _solve(
    law: MultivariateGH, tail: Array, target: Array | None, limits: Limits | None, measure: Measure
) -> tuple[Portfolio, Array]:
    """Also whether the law has the moments that the problem needs."""
    dtype = jax.tree.leaves(common_float((law, tail, target)))[0].dtype
    law, tail, target, limits = jax.tree.map(lambda x: x.astype(dtype), (law, tail, target, limits))
    risk, mean = Risk.of(law, tail, measure), law.mean()
    if limits is None:
        weights, least = least_risk_unbounded(risk, mean, target)
    else:
        search = functools.partial(least_risk_bounded, risk, limits, mean)
        weights, least = (
            lax.map(search, target) if target is not None and target.ndim else search(target)
        )
    best = Portfolio(weights, (weights * mean).sum(-1), risk.reported(least))
    return best, risk.has_moments(and_mean=target is not None)


@functools.partial(jit_on_any_mesh, static=1)
def _parity(
    law: MultivariateGH, tail: Array, shares: Array, measure: Measure
) -> tuple[Portfolio, Array]:
    law, tail = common_float((law, tail))
    risk = Risk.of(law, tail, measure)
    weights, total = parity_weights(risk, (shares / shares.sum()).astype(tail.dtype))
    best = Portfolio(weights, (weights * law.mean()).sum(), risk.reported(total))
    return best, risk.has_moments(and_mean=False)


@functools.partial(jit_on_any_mesh, static=1)
def _contributions(
    law: MultivariateGH, weights: Array, tail: Array, measure: Measure
) -> tuple[RiskContributions, Array]:
    law, weights, tail = common_float((law, weights, tail))
    risk = Risk.of(law, tail, measure)
    local = risk.at(weights)
    total = risk.reported(local.risk)
    parts = weights * local.gradient * (local.risk[..., None] if measure == "variance" else 1)
    return RiskContributions(parts, total), risk.has_moments(and_mean=False)
