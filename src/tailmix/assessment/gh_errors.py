"""The parameters of a GH law or of a regression, and the curvature of their likelihood."""

import functools
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.gh.dispersion import structure
from tailmix.distributions.gh.normal_mixture import Gauge, NormalMixture
from tailmix.fitting.data.reading import Scaling, Table
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine.curvature import Uncertainty, uncertainty
from tailmix.fitting.engine.model import Model
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.models.gh.family import Family
from tailmix.fitting.models.gh.model import GHModel
from tailmix.fitting.models.gh.parameters import Parameters
from tailmix.fitting.models.gh.problem import reported
from tailmix.fitting.models.gh.regression import Design, RegressionModel, without_trend
from tailmix.fitting.models.gh.regression_fit import RegressionFit, covariate_labels
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.short_axes import squared_norm
from tailmix.numerics.elementary import epsilon
from tailmix.numerics.gig.integral import INTERIOR
from tailmix.numerics.linalg import cholesky, invert_lower, matmul


class Curvature(NamedTuple):
    uncertainty: Uncertainty
    model: Model  # which starts at the maximum
    on_boundary: Array  # for each estimate
    smooth: Array  # whether the likelihood is, in mu


class GHListing(NamedTuple):
    """Any coefficients, then mu, gamma, the dispersion and (p, a, b)."""

    family: Family
    gauge: Gauge
    note: str = ""

    def names(self, fit: Fit) -> tuple[str, ...]:
        family = self.family
        labels = fit.columns or range(family.d)
        names = [f"{name}[{label}]" for name in ("mu", "gamma") for label in labels]
        pairs = zip(*self._entries(), strict=True)
        names += [f"dispersion[{labels[i]}, {labels[j]}]" for i, j in pairs]
        names = ["mu", "gamma", "dispersion"] if family.scalar else names
        covariates = covariate_labels(getattr(fit, "covariates", None), family.covariates)
        responses = [""] if family.scalar else [f", {label}" for label in labels]
        slopes = [f"coefficients[{z}{x}]" for z in covariates for x in responses]
        return (*slopes, *names, *(() if family.is_normal else ("p", "a", "b")))

    def _entries(self) -> tuple[np.ndarray, ...]:
        full = self.family.factors is None
        return (np.tril_indices if full else np.diag_indices)(self.family.d)

    def coordinates(self, point: Parameters) -> np.ndarray:
        """Only the upper triangle of a full whitening is known here never to move."""
        moves = jax.tree.map(lambda leaf: np.ones(leaf.shape), point)
        if self.family.factors is None:
            lower = np.tri(self.family.d, k=-1)
            moves = moves._replace(whitening=moves.whitening._replace(lower=lower))
        return np.flatnonzero(np.concatenate(jax.tree.leaves(moves), axis=None))

    def fields_at(self, model: GHModel, point: Parameters) -> dict[str, Any]:
        design = model.design if isinstance(model, RegressionModel) else None
        law, _, trend = reported(point, model.fixed, design, self.family, self.gauge)
        return {"dist": law, **trend}

    def values_at(self, model: GHModel, point: Parameters) -> Array:
        fields = self.fields_at(model, point)
        law = fields["dist"]
        slopes = [fields["coefficients"].ravel()] if "_origin" in fields else []
        full = self.family.factors is None and not self.family.scalar
        dispersion = structure(law.dispersion).dense()[self._entries()] if full else law._diagonal()
        mixing = () if self.family.is_normal else law.mixing._gig()
        return jnp.hstack([*slopes, law.mu, law.gamma, dispersion, *mixing])


def curvature_of_gh(fit: Fit, table: Table, gauge: Gauge | None) -> tuple[GHListing, Curvature]:
    family = cast(Family, fit.model)
    if family.shrunk:
        raise ValueError("a fit with shrinkage is not a maximum of the likelihood")
    if gauge is not None:
        fit.dist.in_gauge(gauge)
    listing, trend = GHListing(family, gauge or family.gauge), None
    if isinstance(fit, RegressionFit):
        trend = fit._mu_at_origin, fit.coefficients, table.scaling
    return listing, _curvature(family.readable(table.rows), fit.dist._unnamed(), trend, listing)


def _model_at(
    rows: Rows, law: NormalMixture, trend: tuple[Array, Array, Scaling] | None, family: Family
) -> GHModel:
    law, trend = jax.tree.map(lambda leaf: leaf.astype(rows.x.dtype), (law, trend))
    point, fixed = family.locate(law)
    fixed, log_scale = fixed.held_on_boundary(point), point.whitening.log_scale
    mixing_type = family.formulas[0]
    if trend is None or (z := rows.covariates) is None:
        return GHModel(point, fixed, log_scale, mixing_type=mixing_type)
    mu, coefficients, scaling = trend
    slopes = coefficients.reshape(-1, family.d) * scaling.unit[:, None]
    squares = matmul(z.T * (rows.weights / rows.weights.sum()), z)
    design = Design(scaling, invert_lower(cholesky(squares)))
    point = point._replace(mu=mu.reshape(family.d), slopes=slopes)
    return RegressionModel(point, fixed, log_scale, mixing_type=mixing_type, design=design)


@functools.partial(jit_on_any_mesh, static=1)
def _curvature(
    rows: Rows, law: NormalMixture, trend: tuple | None, listing: GHListing
) -> Curvature:
    family = listing.family
    model = _model_at(rows, law, trend, family)
    point = model.start
    found = uncertainty(
        model,
        rows,
        point,
        functools.partial(listing.values_at, model),
        coordinates=listing.coordinates(point),
        redundant=(family.factors or 0) > 1,  # rotating the factors changes nothing
    )

    p, a, b = model.fixed.gig(point.shape)
    on_boundary = jnp.zeros(len(found.estimates), bool)
    if family.edge == INTERIOR and not family.is_normal:
        on_boundary = on_boundary.at[-2:].set(jnp.stack([a, b]) == 0)
    x = rows.x if trend is None else without_trend(rows, point.slopes).x
    nearest = jnp.nanmin(squared_norm(point.whitening.whiten(x - point.mu), 0))
    on_a_row = nearest + b < epsilon(nearest) ** 0.5
    location_is_fixed = family.fixed_mu and not family.covariates
    smooth = ~on_a_row | (p > family.d / 2 + 1) | family.is_normal | location_is_fixed
    return Curvature(found, model, on_boundary, smooth)
