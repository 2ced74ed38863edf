"""Checking the options of a fit."""

import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.fitting.models.gh.families import Family, factors_of, family_and_order
from tailmix.fitting.models.gh.parameters import Freedom
from tailmix.inputs.checks import finite, positive, require
from tailmix.inputs.numbers import Numbers


class Options(NamedTuple):
    """The values that a fit is given, as opposed to its `Family`."""

    freedom: Freedom
    shape: Array  # (p, omega) to start from
    mu: Array  # counts only if it is fixed
    init: Any
    shrinkage: Array | None
    target: Any
    tolerance: Array  # zero for the default
    max_steps: Array


def parse(
    name: str,
    d: int,
    scalar: bool,
    dtype: Any,
    *,
    symmetric: bool = False,
    init: Any = None,
    mu: Numbers = None,
    p: Numbers = None,
    dof: Numbers = None,
    diagonal: bool = False,
    factors: int | None = None,
    shrinkage: Numbers = None,
    target: Any = None,
    tolerance: Numbers,
    max_steps: int,
) -> tuple[Family, Options]:
    family, order = family_and_order(name, d, scalar, bool(symmetric), p, dof)
    if factors is not None and (diagonal or not 0 < operator.index(factors) < d):
        raise ValueError(f"factors must be from 1 to d - 1 = {d - 1}, and excludes diagonal=True")
    factors = 0 if diagonal and not scalar else factors
    family = family._replace(fixed_mu=mu is not None, factors=factors)

    mu = np.zeros(d, dtype) if mu is None else finite(mu, "mu").astype(dtype)
    if mu.shape not in ((), (d,)):
        raise ValueError(f"mu must be a scalar or have shape ({d},), got {mu.shape}")
    init = _law_option(getattr(init, "dist", init), "init", d, dtype)
    if init is not None and factors_of(init) != factors:
        raise ValueError("init must have the form of dispersion that diagonal and factors ask for")
    if shrinkage is not None:
        shrinkage = positive(shrinkage, "shrinkage").astype(dtype).reshape(())
        if factors is not None:
            raise ValueError("shrinkage needs a full dispersion, without diagonal or factors")
    if (target := _law_option(target, "target", d, dtype)) is not None:
        if shrinkage is None:
            raise ValueError("target needs shrinkage, the number of rows that it counts for")
        moments = target.mixing._has_moment(jnp.array([-1, 1]))
        require(moments, "target must have a mixing law with finite E[Y] and E[1/Y]")
    tolerance = np.array(0) if tolerance is None else positive(tolerance, "tolerance")
    if operator.index(max_steps) < 1:
        raise ValueError(f"max_steps must be at least 1, got {max_steps}")
    return family, Options(
        family.freedom(order, dtype),
        np.array(family.starting_shape(), dtype),  # pyright: ignore[reportArgumentType]
        mu + np.zeros(d, dtype),
        init,
        shrinkage,
        target,
        tolerance.astype(dtype),  # pyright: ignore[reportArgumentType]
        np.array(max_steps, np.int32),  # pyright: ignore[reportArgumentType]
    )


def _law_option(law: Any, name: str, d: int, dtype: Any) -> Any:
    if law is not None and not (
        isinstance(law, NormalMixture) and law.dimension == d and law.batch_shape == ()
    ):
        raise ValueError(f"{name} must be one GH law of dimension {d}, got {law!r}")
    return jax.tree.map(lambda leaf: leaf.astype(dtype), law)
