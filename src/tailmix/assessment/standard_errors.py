"""Standard errors from the observed information."""

import functools
from collections.abc import Callable
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.gh.dispersion import structure
from tailmix.distributions.gh.normal_mixture import Gauge, NormalMixture
from tailmix.fitting.data.reading import read
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine.curvature import Uncertainty, moved_by, no_change, uncertainty
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.models.gh.family import Family
from tailmix.fitting.models.gh.model import GHModel
from tailmix.fitting.models.gh.parameters import Fixed, Parameters
from tailmix.inputs.checks import require
from tailmix.inputs.names import Names
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.short_axes import squared_norm
from tailmix.numerics.backend.tracing import has_values
from tailmix.numerics.elementary import epsilon
from tailmix.numerics.gig.integral import INTERIOR
from tailmix.numerics.linalg import matmul
from tailmix.text import text_table

# A fit from which a Newton step gains more nats than this is not the maximum for the data.
_MOST_REMAINING_GAIN = 0.1


class Inference(eqx.Module):
    """Estimates of mu, gamma, the dispersion and (p, a, b), in the order of `names`.

    `inference["gamma"]` is the estimate and standard error of one parameter. What the family or the
    gauge fixes has a standard error of zero. Where a or b is on its boundary, the curvature says
    nothing of how far the truth may be from it, and every standard error is NaN.

    Attributes:
        estimates: Shape (k,).
        covariance: Shape (k, k).
        on_boundary: Shape (k,), true for an a or b that is zero.
    """

    estimates: Array
    covariance: Array
    on_boundary: Array
    _model: GHModel  # which starts at the maximum
    _inverse_information: Array
    _columns: Names
    _gauge: Gauge = eqx.field(static=True)
    _family: Family = eqx.field(static=True)

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters, such as "mu[gold]" and "dispersion[oil, gold]"."""
        family = self._family
        labels = self._columns.value or range(family.d)
        names = [f"{name}[{label}]" for name in ("mu", "gamma") for label in labels]
        pairs = zip(*_entries(family), strict=True)
        names += [f"dispersion[{labels[i]}, {labels[j]}]" for i, j in pairs]
        names = ["mu", "gamma", "dispersion"] if family.scalar else names
        return (*names, *(() if family.is_normal else ("p", "a", "b")))

    @property
    def standard_errors(self) -> Array:
        """The square roots of the diagonal of `covariance`."""
        return jnp.sqrt(jnp.diagonal(self.covariance, axis1=-2, axis2=-1))

    @in_default_settings
    def of(self, function: Callable[[Any], Numbers]) -> tuple[Array, Array]:
        """The standard error of any function of the law, by the delta method.

        Args:
            function: From a law to a number or an array. JAX must be able to differentiate it.

        Returns:
            Its estimate and its standard error, each of that shape.

        Example:
            >>> x = tm.GH.normal(0.0, 1.0).sample(jax.random.key(0), 400)
            >>> mean, error = tm.inference(tm.fit(x, "normal"), x).of(lambda law: law.mean())
            >>> print(f"{20 * error / x.std():.3f}")
            1.000
        """
        if self.estimates.ndim > 1:
            raise ValueError("this is a batch of inferences; use vmap to call `of` on each")

        def value(change: Array) -> tuple[Array, Array]:
            law = _moved_law(self._model, change, self._family, self._gauge)
            return (result := jnp.asarray(function(law._with_names(self._columns)))), result

        zero = jnp.zeros_like(self._inverse_information[0])
        slopes, estimate = jax.jacrev(value, has_aux=True)(zero)
        variance = (matmul(slopes, self._inverse_information) * slopes).sum(-1)
        return estimate, jnp.where(jnp.isfinite(estimate), jnp.sqrt(variance), jnp.nan)

    def __getitem__(self, name: str) -> tuple[Array, Array]:
        self._columns.candidates()  # which tells a trace that it depends on them
        if name not in (names := self.names):
            raise KeyError(f"{name!r} is not one of {names}")
        index = names.index(name)
        return self.estimates[..., index], self.standard_errors[..., index]

    def __repr__(self) -> str:
        if not has_values(self) or self.estimates.ndim > 1:
            return f"Inference(names={self.names})"
        columns = map(np.asarray, (self.estimates, self.standard_errors, self.on_boundary))
        rows = [
            (name, value, "on boundary" if edge else "fixed" if error == 0 else error)
            for name, value, error, edge in zip(self.names, *columns, strict=True)
        ]
        table = text_table(("", "estimate", "standard error"), rows)
        if not self.on_boundary.any():
            return table
        edge = "'skew_t'" if self.on_boundary[-2] else "'vg'"
        return (
            f"{table}\nA fit on the boundary has no standard errors, as they would be far too "
            f"small. Bootstrap it, or fit {edge} if the boundary is known to hold."
        )


@in_default_settings
def inference(
    fit: Fit, x: Numbers, weights: Numbers = None, gauge: Gauge | None = None
) -> Inference:
    """Standard errors and the covariance of a converged fit, from the observed information.

    Args:
        fit: One fit; use `vmap` for a batch.
        x: The data that it was fitted to. Other data is an error.
        weights: The weights that it had, which must count observations.
        gauge: The scale of Y in the estimates. The default is that of the family's constructor.

    Returns:
        An `Inference`. It lists the dispersion by its lower triangle or, if it has factors, by its
        diagonal. When traced, a fit that has no standard errors gives NaN.
    """
    if not isinstance(fit, Fit) or fit.batch_shape:
        raise ValueError(f"fit must be one Fit, got {type(fit).__name__}. Use vmap for a batch.")
    family, converged = cast(Family, fit.model), fit.converged
    require(converged, f"standard errors need a converged fit, but its status is '{fit.status}'")
    if family.shrunk:
        raise ValueError("a fit with shrinkage is not a maximum of the likelihood")
    observations = fit._if_weights_count_rows(fit.observations, "a standard error")
    rows = read(x, weights, order=fit.dist._column_names).rows
    if rows.x.shape[1] != family.d:
        raise ValueError(f"x has {rows.x.shape[1]} columns, but the fit has {family.d}")
    if gauge is not None:
        fit.dist.in_gauge(gauge)

    rows, law = family.readable(rows), fit.dist._unnamed()
    gauge = gauge or family.gauge
    found, model, on_boundary, smooth = _observed(rows, law, family, gauge)
    rounding = 8 * found.rounding + 64 * epsilon(fit.log_likelihood) * jnp.abs(fit.log_likelihood)
    same_data = jnp.abs(found.log_likelihood - fit.log_likelihood) <= rounding + 1e-6
    same_data &= jnp.isclose(found.weight, observations, rtol=1e-5, atol=0)
    at_maximum = found.remaining_gain < _MOST_REMAINING_GAIN
    require(smooth, "mu sits on a data point, where the likelihood has a kink and no curvature")
    require(
        same_data & at_maximum,
        "the fit is not a maximum of the likelihood of these x and weights. Pass the data and "
        "weights that it was fitted to.",
    )
    valid = converged & smooth & same_data & at_maximum & ~on_boundary.any()
    return Inference(
        estimates=found.estimates,
        covariance=jnp.where(valid, found.covariance, jnp.nan),
        on_boundary=on_boundary,
        _model=model,
        _inverse_information=jnp.where(valid, found.inverse_information, jnp.nan),
        _columns=fit._names,
        _gauge=gauge,
        _family=family,
    )


def _entries(family: Family) -> tuple[np.ndarray, ...]:
    return np.tril_indices(family.d) if family.factors is None else np.diag_indices(family.d)


def _coordinates(point: Parameters, family: Family) -> np.ndarray:
    """Those that may move. Only the upper triangle of a full whitening is known here never to."""
    moves = jax.tree.map(lambda leaf: np.ones(leaf.shape), point)
    if family.factors is None:
        moves = moves._replace(whitening=moves.whitening._replace(lower=np.tri(family.d, k=-1)))
    return np.flatnonzero(np.concatenate(jax.tree.leaves(moves), axis=None))


def _law_at(point: Parameters, fixed: Fixed, family: Family, gauge: Gauge) -> NormalMixture:
    law = family.law_at(point, fixed)
    return law if gauge == family.gauge else law._rescaled(law._gauge_factor(gauge))


@jax.jit(static_argnums=(2, 3))
def _moved_law(model: GHModel, change: Array, family: Family, gauge: Gauge) -> NormalMixture:
    whole = no_change(model.start).at[_coordinates(model.start, family)].set(change)
    return _law_at(moved_by(model, model.start, whole), model.fixed, family, gauge)


def _listed(law: NormalMixture, family: Family) -> Array:
    full = family.factors is None and not family.scalar
    dispersion = structure(law.dispersion).dense()[_entries(family)] if full else law._diagonal()
    mixing = () if family.is_normal else law.mixing._gig()
    return jnp.hstack([law.mu, law.gamma, dispersion, *mixing])


@functools.partial(jit_on_any_mesh, static=2)
def _observed(
    rows: Rows, law: NormalMixture, family: Family, gauge: Gauge
) -> tuple[Uncertainty, GHModel, Array, Array]:
    """Also which estimates are on a boundary, and whether the likelihood is smooth in mu."""
    point, fixed = family.locate(jax.tree.map(lambda leaf: leaf.astype(rows.x.dtype), law))
    model = GHModel(point, fixed.held_on_boundary(point), point.whitening.log_scale)

    found = uncertainty(
        model,
        rows,
        point,
        lambda point: _listed(_law_at(point, fixed, family, gauge), family),
        coordinates=_coordinates(point, family),
        redundant=(family.factors or 0) > 1,  # rotating the factors changes nothing
    )

    p, a, b = fixed.gig(point.shape)
    on_boundary = jnp.zeros(len(found.estimates), bool)
    if family.edge == INTERIOR and not family.is_normal:
        on_boundary = on_boundary.at[-2:].set(jnp.stack([a, b]) == 0)
    nearest = jnp.nanmin(squared_norm(point.whitening.whiten(rows.x - point.mu), 0))
    on_a_row = nearest + b < epsilon(nearest) ** 0.5
    smooth = ~on_a_row | (p > family.d / 2 + 1) | family.is_normal | family.fixed_mu
    return found, model, on_boundary, smooth
