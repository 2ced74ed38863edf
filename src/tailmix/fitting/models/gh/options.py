"""Checking the options of a fit."""

import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from tailmix.distributions.base.law import law_of
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.fitting.data.reading import Scaling, Table
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.models.gh.family import Family
from tailmix.fitting.models.gh.parameters import Fixed
from tailmix.fitting.models.gh.regression_fit import RegressionFit
from tailmix.inputs.checks import finite, positive, require
from tailmix.inputs.names import Names, matched, order_of
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.elementary import asinh

AUTOMATIC = 0  # in place of a tolerance or a strength of shrinkage


class Options(NamedTuple):
    """The values that a fit is given, as opposed to its `Family`."""

    fixed: Fixed
    usual_shape: np.ndarray  # (p, omega) to start from
    init: NormalMixture | None
    shrinkage: Array | None
    target: NormalMixture | None
    tolerance: Array
    max_steps: np.int32
    scaling: Scaling | None  # of any covariates
    init_slopes: Array | None

    def starting_shape(self) -> Array:
        (p, omega), order = self.usual_shape, self.fixed.order
        return asinh(jnp.stack([jnp.where(jnp.isinf(order), p, order), omega]))


def parse(
    name: str,
    table: Table,
    *,
    symmetric: bool = False,
    init: NormalMixture | Fit | None = None,
    mu: Numbers = None,
    p: Numbers = None,
    dof: Numbers = None,
    diagonal: bool = False,
    factors: int | None = None,
    shrinkage: Numbers = None,
    target: NormalMixture | Fit | None = None,
    tolerance: Numbers = None,
    max_steps: int,
) -> tuple[Family, Options]:
    """For the keyword arguments of `fit`. Named values are put in the order of the columns."""
    d, dtype, names = table.rows.x.shape[1], table.rows.x.dtype, Names(table.columns)
    family = Family.named(name, d, scalar=table.scalar, symmetric=symmetric)
    order = _fixed_order(name, p, dof)
    if factors is not None and (diagonal or not 0 < (factors := operator.index(factors)) < d):
        raise ValueError(f"factors must be from 1 to d - 1 = {d - 1}, and excludes diagonal=True")
    family = family._replace(
        fixed_mu=mu is not None,
        fixed_order=family.fixed_order or order is not None,
        factors=0 if diagonal and not table.scalar else factors,
        shrunk=shrinkage is not None,
        covariates=table.rows.width - d,
    )
    if shrinkage is not None and family.covariates:
        raise ValueError("shrinkage cannot be combined with covariates")
    scaling = jax.tree.map(lambda leaf: leaf.astype(dtype), table.scaling)
    init, init_slopes = _regression_start(init, table, scaling)

    if mu is not None and (mu := finite(matched(names, mu, "mu"), "mu")).shape not in ((), (d,)):
        raise ValueError(f"mu must be a scalar or have shape ({d},), got {mu.shape}")
    init = _law_option(init, "init", table)
    if init is not None and Family.of(init).factors != family.factors:
        raise ValueError("init must have the form of dispersion that diagonal and factors ask for")
    if shrinkage is not None and family.factors is not None:
        raise ValueError("shrinkage needs a full dispersion, without diagonal or factors")
    if (target := _law_option(target, "target", table)) is not None:
        if shrinkage is None:
            raise ValueError("target needs shrinkage, the number of rows that it counts for")
        moments = target.mixing._has_moment(jnp.array([-1, 1]))
        require(moments, "target must have a mixing law with finite E[Y] and E[1/Y]")
    if operator.index(max_steps) < 1:
        raise ValueError(f"max_steps must be at least 1, got {max_steps}")
    return family, Options(
        fixed=family.fixed(dtype, order=order, mu=mu),
        usual_shape=np.array(family.starting_shape, dtype),
        init=init,
        shrinkage=None if shrinkage is None else _or_automatic(shrinkage, "shrinkage", dtype),
        target=target,
        tolerance=_or_automatic("auto" if tolerance is None else tolerance, "tolerance", dtype),
        max_steps=np.int32(min(max_steps, 2**31 - 2)),
        scaling=scaling,
        init_slopes=init_slopes,
    )


def _regression_start(
    init: NormalMixture | Fit | None, table: Table, scaling: Scaling | None
) -> tuple[NormalMixture | Fit | None, Array | None]:
    """For an earlier regression, its law at the origin of these covariates, and its slopes."""
    if not isinstance(init, RegressionFit) or scaling is None:
        return init, None
    (k, d), own = (len(scaling.unit), table.rows.x.shape[1]), init._covariate_names.value
    if np.size(init.coefficients) != k * d or len(init._origin) != k:
        raise ValueError(f"init must have {d} responses, and either {k} covariates or none")
    rows = np.array(order_of(Names(table.covariate_names), own, "init") if own else range(k))
    responses = None if table.scalar else init.columns
    columns = np.array(order_of(Names(table.columns), responses, "init") if responses else range(d))
    slopes = init.coefficients.reshape(k, d)[rows][:, columns] * scaling.unit[:, None]
    law = init.predict(scaling.origin[None, np.argsort(rows)])[0]
    return law, slopes.astype(scaling.unit.dtype)


def _fixed_order(name: str, p: Numbers, dof: Numbers) -> Array | None:
    for option, value, names in (("p", p, ("gh", "vg")), ("dof", dof, ("t", "skew_t"))):
        if value is not None and name not in names:
            raise ValueError(f"{option} can be fixed only in the families {names}, not {name!r}")
        if value is not None and np.ndim(value) != 0:
            raise ValueError(f"{option} must be a scalar, got shape {np.shape(value)}")
    if p is not None:
        return (positive if name == "vg" else finite)(p, "p")
    return None if dof is None else -positive(dof, "dof") / 2


def _or_automatic(value: Numbers, name: str, dtype: DTypeLike) -> Any:
    if isinstance(value, str) and value == "auto":
        return np.array(AUTOMATIC, dtype)
    return positive(value, name).astype(dtype).reshape(())


def _law_option(law: NormalMixture | Fit | None, name: str, table: Table) -> NormalMixture | None:
    if (law := law_of(law)) is None:
        return None
    d, dtype = table.rows.x.shape[1], table.rows.x.dtype
    if not (isinstance(law, NormalMixture) and law.dimension == d and law.batch_shape == ()):
        raise ValueError(f"{name} must be one GH law of dimension {d}, got {law!r}")
    law = law._in_order_of(Names(table.columns), name)
    return jax.tree.map(lambda leaf: leaf.astype(dtype), law)
