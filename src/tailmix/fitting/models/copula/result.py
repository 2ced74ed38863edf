"""Which copula was fitted, and how it prints."""

from typing import NamedTuple

import numpy as np

from tailmix.distributions.copula.law import Copula
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.engine.status import Status
from tailmix.fitting.models.gh.advice import status_warning
from tailmix.fitting.models.gh.family import Family
from tailmix.fitting.models.gh.summary import MOST_COLUMNS_CORRELATED, mixing_line, named_table
from tailmix.inputs.frames import Labels


class CopulaFamily(NamedTuple):
    law: Family

    @property
    def name(self) -> str:
        return self.law.name

    @property
    def parameter_count(self) -> int:
        """Those of the law, whose mu is fixed, less the scale of each column."""
        return self.law.parameter_count - self.law.d

    def describe(self, law: Copula, columns: Labels | None) -> str:
        names, inner = list(columns or (f"u[{i}]" for i in range(self.law.d))), law.law
        shown = np.asarray(inner.dispersion)[:, :MOST_COLUMNS_CORRELATED]
        header = ["correlation", *names[:MOST_COLUMNS_CORRELATED]]
        cells = [[f"{value:.3f}" for value in row] for row in shown]
        if not inner.symmetric:
            header.append("gamma")
            cells = [
                [*row, f"{gamma:.3f}"]
                for row, gamma in zip(cells, np.asarray(inner.gamma), strict=True)
            ]
        lines = [f"copula of {self.law.d} columns", *mixing_line(inner)]
        return "\n".join([*lines, "", named_table(header, names, cells)])


def copula_warning(fit: Fit, family: Family) -> str:
    advice = {
        Status.NORMAL_LIMIT: "joint extremes are no more common than in a normal copula, so the "
        "tails of this family run to that limit. The copula is usable. Try family='normal'.",
        Status.SINGULAR_DISPERSION: "the likelihood is highest in the limit where the skewness "
        "dwarfs the dispersion. The copula is usable. For a regular fit, use symmetric=True.",
        Status.STEP_BUDGET: "the step budget ran out. Raise max_steps.",
    }
    return status_warning(fit._with(model=family), advice)
