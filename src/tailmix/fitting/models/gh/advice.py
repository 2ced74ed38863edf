"""What to tell the caller of a fit that did not simply converge."""

from collections.abc import Mapping
from typing import cast

import numpy as np

from tailmix.distributions.mixing.special_cases import InverseGamma
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.engine.status import Status
from tailmix.fitting.models.gh.family import Family


def status_warning(fit: Fit, advice: Mapping[Status, str] | None = None) -> str:
    """`advice` replaces that for a GH law, for the statuses that it lists."""
    status = Status(int(fit.status_code))
    return f"fit status is '{status}': {(advice or {}).get(status) or _advice(fit)}"


def _advice(fit: Fit) -> str:
    """What the status means for this family, and which options would help."""
    family, status = cast(Family, fit.model), fit.status
    single = fit.log_likelihood.dtype != np.float64
    if status == Status.NORMAL_LIMIT:
        return (
            "the tails of the data are no heavier than normal, so the result is the normal law in "
            "this family's form. Use family='normal'."
        )
    if status == Status.SINGULAR_DISPERSION:
        return _singular(family)
    if status == Status.CUSP:
        return (
            "the fitted density has a cusp, so the likelihood has a local maximum at every data "
            "point near mu, and this is one of them. The law is usable, but has no standard "
            "errors. Use family='nig' for a smooth fit."
        )
    if status == Status.SPIKE:
        return _spike(family)
    if status == Status.STEP_BUDGET:
        return "the step budget ran out. Raise max_steps, or go on with init=fit.dist."
    if status == Status.STALLED:
        remedy = "Use float64, or raise" if single else "Raise"
        return f"rounding stopped the search before the tolerance was met. {remedy} the tolerance."
    return (
        "the likelihood is not finite at the starting point, or the fitted law does not fit the "
        "floating-point type. Rescale the data, or leave out any init."
    )


def _singular(family: Family) -> str:
    start = "the likelihood is highest in the limit where"
    if family.factors:
        return (
            f"{start} the factors or the skewness explain some column in full. The law is usable, "
            "but has no standard errors. Another number of factors may give a regular fit."
        )
    remedy = "" if family.symmetric else " For a regular fit, use symmetric=True or transform x."
    return (
        f"{start} the dispersion is singular, which is a law with a bounded side. It is usable, "
        f"but has no standard errors, and says that values beyond that side cannot occur.{remedy}"
    )


def _spike(family: Family) -> str:
    remedies = ["Remove repeated rows or values, such as the zeros of holidays"]
    if family.mixing_type is InverseGamma:
        remedies += ["fix dof at a higher value" if family.fixed_order else "fix dof"]
    elif family.name in ("gh", "vg"):
        remedies += ["use family='nig' or 't'", f"fix p above {(family.d + 1) / 2:g}"]
    if family.shrunk:
        remedies += ["raise shrinkage"]
    elif family.d > 1 and family.factors is None:
        remedies += ["use shrinkage='auto' if there are few rows"]
    return (
        "the likelihood is unbounded: the density collapses on some rows, and no smooth maximum "
        f"was found. Do not use this result. {'; or '.join(remedies)}."
    )
