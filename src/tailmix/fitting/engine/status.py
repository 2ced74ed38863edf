"""How a fit ended, and what to do about it."""

import enum
import warnings

import jax.numpy as jnp
from jax import Array


class FitWarning(UserWarning):
    """An eager fit ended somewhere other than at a maximum."""


class Status(enum.IntEnum):
    CONVERGED = 0
    NORMAL_LIMIT = 1
    SINGULAR_DISPERSION = 2
    CUSP = 3
    SPIKE = 4
    STEP_BUDGET = 5
    STALLED = 6
    INVALID_DATA = 7

    @property
    def code(self) -> Array:
        return jnp.array(self.value, jnp.int32)

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")

    def __repr__(self) -> str:
        return f"Status.{self.name}"


_ADVICE = {
    Status.NORMAL_LIMIT: (
        "the tails of the data are no heavier than normal, so the result is the normal law in this "
        "family's form. Use family='normal'."
    ),
    Status.SINGULAR_DISPERSION: (
        "the likelihood keeps rising as the dispersion becomes singular, so the result is close to "
        "a law with a bounded side or with no spread in some direction. Use symmetric=True, "
        "transform one-sided data (by its logarithm, say), or add shrinkage."
    ),
    Status.CUSP: (
        "the fitted density has a cusp, so the likelihood has a local maximum at every data point "
        "near mu, and this is one of them. The law is usable, but has no standard errors. Use "
        "family='gh' or 'nig' for a smooth fit."
    ),
    Status.SPIKE: (
        "the likelihood is unbounded: the density collapses on a data point, often a tied one, and "
        "no smooth maximum was found. Do not use this result. Remove repeated rows such as "
        "holidays, use family='nig' or 't', or fix p or dof."
    ),
    Status.STEP_BUDGET: "the step budget ran out. Raise max_steps, or go on with init=fit.dist.",
    Status.STALLED: (
        "rounding stopped the climb before the tolerance was met. Enable jax_enable_x64, or raise "
        "the tolerance."
    ),
    Status.INVALID_DATA: (
        "the likelihood is not finite at the starting point. Rescale the data to fit the "
        "floating-point type, or leave out init."
    ),
}


def warn(status: Status) -> None:
    """Tell the caller of a fitting function what a status other than convergence means."""
    if status != Status.CONVERGED:
        warnings.warn(f"fit status is '{status}': {_ADVICE[status]}", FitWarning, stacklevel=4)
