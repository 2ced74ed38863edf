"""Choosing among families."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaincc

from tailmix.fitting.engine.status import FitWarning, Status
from tailmix.fitting.fit import fit
from tailmix.fitting.models.gh.families import MIXING_TYPES, Family
from tailmix.fitting.models.gh.result import Fit
from tailmix.inputs.checks import require
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import require_concrete
from tailmix.text import text_table


class Selection(NamedTuple):
    ranking: list[Fit]  # the converged fits, best first
    excluded: list[Fit]  # those that found no maximum
    criterion: str

    @property
    def best(self) -> Fit:
        if not self.ranking:
            raise ValueError(f"no fit converged:\n{self}")
        return self.ranking[0]

    def __repr__(self) -> str:
        def row(result: Fit) -> list[str]:
            score = getattr(result, self.criterion)
            note = f"{score:.2f}" if result.converged else f"left out: {result.status}"
            return [
                result.family,
                str(result.parameter_count),
                f"{result.log_likelihood:.2f}",
                note,
            ]

        header = "family", "parameters", "log-likelihood", self.criterion.upper()
        return text_table(header, [row(result) for result in self.ranking + self.excluded])


def select(
    x: Numbers,
    families: Sequence[str] = tuple(MIXING_TYPES),
    criterion: Literal["aic", "bic"] = "aic",
    **options: Any,
) -> Selection:
    """Fit each family, with these options of `fit`, and rank those that converge."""
    if criterion not in ("aic", "bic"):
        raise ValueError(f"criterion must be 'aic' or 'bic', got {criterion!r}")
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        fits = [
            fit(x, name, **options)
            for name in ([families] if isinstance(families, str) else families)
        ]
    reason = "its ranking depends on values. Call fit for each family and compare their aic or bic"
    require_concrete("select", reason, fits)
    ranking = sorted((f for f in fits if f.converged), key=lambda f: float(getattr(f, criterion)))
    return Selection(ranking, [f for f in fits if not f.converged], criterion)


class LikelihoodRatio(NamedTuple):
    statistic: Array
    dof: int
    p_value: Array


@in_default_settings
def likelihood_ratio_test(restricted: Fit, full: Fit) -> LikelihoodRatio:
    """Test a fit against a wider one to the same data.

    Where the restricted family lies on the boundary of the wider one (a = 0, b = 0 or the normal
    limit), the reference law is the even mixture of chi-squares with dof and dof - 1.
    """
    small, large = restricted.model, full.model
    dof = large.parameter_count - small.parameter_count
    if dof < 1 or not _is_nested(small, large):
        raise ValueError(f"restricted must be a special case of full, but got {small} and {large}")
    require(restricted.observations == full.observations, "the fits must be to the same data")
    usable = [
        (f.status == Status.CONVERGED) | (f.status == Status.NORMAL_LIMIT)
        for f in (restricted, full)
    ]
    require(
        usable[0] & usable[1], f"both fits must converge: {restricted.status!r}, {full.status!r}"
    )
    statistic = 2 * (full.log_likelihood - restricted.log_likelihood)
    require(statistic > -0.1, "full fits worse than restricted; refit it with init=restricted")
    statistic = jnp.where(usable[0] & usable[1], jnp.maximum(statistic, 0), jnp.nan)

    def tail(dof: int) -> Array:
        return gammaincc(dof / 2, statistic / 2) if dof else jnp.where(statistic > 1e-3, 0.0, 1.0)

    on_boundary = small.edge != large.edge or small.name == "normal" != large.name
    return LikelihoodRatio(statistic, dof, (tail(dof) + tail(dof - on_boundary)) / 2)


def _is_nested(small: Family, large: Family) -> bool:
    same_mixing = small.name == large.name or {small.name, large.name} == {"t", "skew_t"}
    mixing = same_mixing or small.name == "normal" or large.name == "gh"
    order = not large.fixed_order or small.fixed_order or small.name == "normal"
    factors = large.factors is None or small.factors is not None and small.factors <= large.factors
    fixed = small.symmetric >= large.symmetric and small.fixed_mu >= large.fixed_mu
    return small.d == large.d and mixing and order and factors and fixed
