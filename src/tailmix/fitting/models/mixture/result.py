"""What a mixture fit returns, and how it prints."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.finite_mixture.law import Mixture
from tailmix.distributions.mixing.base import PointMass
from tailmix.fitting.engine.model import Outcome, blank_if_invalid
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.engine.status import Status
from tailmix.fitting.models.gh.advice import status_warning
from tailmix.fitting.models.gh.family import Family
from tailmix.fitting.models.gh.parameters import Fixed
from tailmix.fitting.models.gh.problem import fit_fields
from tailmix.fitting.models.gh.profile import Profile
from tailmix.fitting.models.gh.summary import MOST_COLUMNS_SHOWN
from tailmix.inputs.frames import Labels
from tailmix.text import text_table

_NORMAL_DOF = 1e4


class MixtureFamily(NamedTuple):
    component: Family
    k: int

    @property
    def name(self) -> str:
        return self.component.name

    @property
    def parameter_count(self) -> int:
        return self.k * (self.component.parameter_count + 1) - 1

    def describe(self, law: Mixture, columns: Labels | None) -> str:
        components = law.components.broadcast_to((self.k,))
        mixing, names = components.mixing, columns or [f"x[{i}]" for i in range(law.dimension)]
        rows: list[list[Any]] = [["weight", *np.asarray(law.weights)]]
        if self.name in ("t", "skew_t"):
            dof = -2 * np.asarray(mixing._gig()[0])
            rows.append(["degrees of freedom", *(x if x < _NORMAL_DOF else "normal" for x in dof)])
        elif not isinstance(mixing, PointMass):
            gig = (np.broadcast_to(value, self.k) for value in mixing._gig())
            rows += [[name, *values] for name, values in zip("pab", gig, strict=True)]
        parts = {
            "mu": components.mu,
            "gamma": components._gamma,
            "scale": components._diagonal() ** 0.5,
        }
        for part, values in parts.items():
            if values is not None:
                shown = zip(
                    names[:MOST_COLUMNS_SHOWN], np.reshape(values, (self.k, -1)).T, strict=False
                )
                rows += [[f"{part} of {name}", *row] for name, row in shown]
        return "\n" + text_table(["component", *map(str, range(self.k))], rows)


class MixtureFit(Fit):
    """A `Fit` whose `dist` is a `Mixture`.

    Attributes:
        comparison: If several k were tried, a row (k, BIC, ICL) for each. The criteria are NaN
            where every start collapsed.
    """

    comparison: Array | None

    def _describe(self) -> str:
        if self.comparison is None:
            return super()._describe()
        rows = [
            [f"{k:.0f}", *("collapsed" if np.isnan(x) else f"{x:.2f}" for x in criteria)]
            for k, *criteria in np.asarray(self.comparison)
        ]
        return f"{super()._describe()}\n\n{text_table(('k', 'BIC', 'ICL'), rows)}"


@jax.jit(static_argnums=(4, 5))
def to_mixture_fit(
    outcome: Outcome,
    profile: Profile,
    fixed: Fixed,
    steps: Array,
    family: MixtureFamily,
    sort: bool,
) -> MixtureFit:
    """With the heaviest component first, if they are to be sorted."""
    outcome = blank_if_invalid(outcome)
    point = jax.tree.map(lambda leaf: leaf[: family.k], outcome.point)
    if sort:
        point = jax.tree.map(lambda leaf: leaf[jnp.argsort(-point.log_weights)], point)
    components = jax.vmap(family.component.law_at, (0, None))(point.components, fixed)
    return MixtureFit(
        dist=Mixture._unchecked(jax.nn.softmax(point.log_weights), components),
        history=None,
        model=family,
        comparison=None,
        **fit_fields(outcome, profile, steps),
    )


def mixture_warning(fit: Fit, family: Family) -> str:
    simpler = "" if family.symmetric else ", family='t'"
    advice = {
        Status.SPIKE: "from every start a component collapsed on a few rows or on tied values, "
        f"where the likelihood is unbounded. Do not use this result. Try a smaller k{simpler} or "
        "diagonal=True.",
        Status.SINGULAR_DISPERSION: "the likelihood is highest in the limit where a component's "
        f"dispersion is singular. The law is usable. For a regular fit, try a smaller k{simpler}.",
        Status.CUSP: "a component's density is so peaked that its shape was held short of a pole, "
        "where the likelihood is unbounded. The law is usable. For a smooth fit, use family='nig' "
        "or 't'.",
        Status.STEP_BUDGET: "the step budget ran out. Raise max_steps.",
    }
    return status_warning(fit._with(model=family), advice)
