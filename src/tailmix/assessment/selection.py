"""Choosing among families."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from tailmix.fitting.copula import COPULA_FAMILIES, quiet_copula_fit
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.fit import quiet_fit
from tailmix.fitting.models.gh.family import MIXING_TYPES
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import require_concrete
from tailmix.text import text_table


class Selection(NamedTuple):
    """Fits of several families to the same data.

    Attributes:
        ranking: The fits whose likelihood is bounded, best first.
        excluded: Those that collapsed on a spike, whose likelihoods mean nothing.
        criterion: "aic" or "bic".
    """

    ranking: list[Fit]
    excluded: list[Fit]
    criterion: str

    @property
    def best(self) -> Fit:
        """The first of the ranking. It may be at a limit or a cusp; see its `status`."""
        if not self.ranking:
            raise ValueError(f"no family has a bounded likelihood:\n{self}")
        return self.ranking[0]

    def __repr__(self) -> str:
        rows = [
            [
                fit.family,
                str(fit.parameter_count),
                f"{fit.log_likelihood:.2f}",
                f"{getattr(fit, self.criterion):.2f}" if fit.usable else "left out",
                str(fit.status),
            ]
            for fit in self.ranking + self.excluded
        ]
        header = "family", "parameters", "log-likelihood", self.criterion.upper(), "status"
        return text_table(header, rows)


@in_default_settings
def select(
    x: Numbers,
    families: Sequence[str] | None = None,
    criterion: Literal["aic", "bic"] = "aic",
    *,
    copula: bool = False,
    **options: Any,
) -> Selection:
    """Fit each family, and rank every fit whose likelihood is bounded.

    Args:
        x: The data, as for `fit`.
        families: The names of the families to try. By default, all.
        criterion: "aic" or "bic".
        copula: Whether to fit copulas to x, as `fit_copula` does.
        options: Passed on to each fit. Any weights must count observations.

    Returns:
        A `Selection`, which prints as a table.

    Example:
        >>> x = tm.GH.student_t(0.0, 1.0, 4.0).sample(jax.random.key(0), 500)
        >>> tm.select(x, ["normal", "t"]).best.family
        't'
    """
    if criterion not in ("aic", "bic"):
        raise ValueError(f"criterion must be 'aic' or 'bic', got {criterion!r}")
    reason = "its ranking depends on values. Call fit for each family and compare their aic or bic"
    require_concrete("select", reason, x, options)
    fit_one, every = (quiet_copula_fit, COPULA_FAMILIES) if copula else (quiet_fit, MIXING_TYPES)
    fits, families = [], tuple(every) if families is None else families
    for name in [families] if isinstance(families, str) else families:
        fits.append(fit := fit_one(x, name, **options)[0])
        require_concrete("select", reason, fit.log_likelihood)
        fit._if_weights_count_rows(fit.observations, "select")
    usable = [fit for fit in fits if fit.usable]
    ranking = sorted(usable, key=lambda fit: float(getattr(fit, criterion)))
    return Selection(ranking, [fit for fit in fits if not fit.usable], criterion)
