"""Standard errors from the observed information."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tailmix.distributions.gh.dispersion import structure
from tailmix.distributions.gh.normal_mixture import Gauge, NormalMixture, check_gauge
from tailmix.fitting.data.reading import read
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.models.gh.families import Family
from tailmix.fitting.models.gh.likelihood import held_on_boundary, in_chart
from tailmix.fitting.models.gh.result import Fit
from tailmix.inputs.checks import require
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import has_values
from tailmix.numerics.elementary import epsilon
from tailmix.numerics.linalg import invert_positive, matmul, squared_norm
from tailmix.text import text_table


class Inference(eqx.Module):
    """Estimates of mu, gamma, the dispersion and (p, a, b), in the order of `names`.

    What the family or the gauge fixes has a standard error of zero. An estimate on its boundary
    has NaN, and the covariance of the others is conditional on it.
    """

    estimates: Array
    covariance: Array
    on_boundary: Array
    names: tuple[str, ...] = eqx.field(static=True)

    @property
    def standard_errors(self) -> Array:
        errors = jnp.sqrt(jnp.diagonal(self.covariance, axis1=-2, axis2=-1))
        return jnp.where(self.on_boundary, jnp.nan, errors)

    def __getitem__(self, name: str) -> tuple[Array, Array]:
        """The estimate and standard error of one parameter."""
        if name not in self.names:
            raise KeyError(f"{name!r} is not one of {self.names}")
        index = self.names.index(name)
        return self.estimates[..., index], self.standard_errors[..., index]

    def __repr__(self) -> str:
        if not has_values(self) or self.estimates.ndim > 1:
            return f"Inference(names={self.names})"
        columns = map(np.asarray, (self.estimates, self.standard_errors, self.on_boundary))
        rows = [
            (name, value, "on boundary" if edge else "fixed" if error == 0 else error)
            for name, value, error, edge in zip(self.names, *columns, strict=True)
        ]
        return text_table(("", "estimate", "standard error"), rows)


@in_default_settings
def inference(fit: Fit, x: Numbers, weights: Numbers = None, gauge: Gauge = "peak") -> Inference:
    """Standard errors and the covariance of a converged fit to x, with the scale of Y fixed by
    `gauge`. The dispersion is listed by its lower triangle or, if it has factors, its diagonal."""
    require(
        fit.converged, f"standard errors need a converged fit, but its status is '{fit.status}'"
    )
    rows, model = read(x, weights).rows, fit.model
    if rows.x.shape[1] != model.d:
        raise ValueError(f"x has {rows.x.shape[1]} columns, but the fit has {model.d}")
    fit.dist.in_gauge(check_gauge(gauge))
    estimates, covariance, on_boundary, gain, smooth = _observed(rows, fit.dist, model, gauge)
    require(smooth, "mu sits on a data point, where the likelihood has a kink and no curvature")
    require(gain < 0.1, "the fit is not a maximum of the likelihood of these x and weights")
    covariance = jnp.where(fit.converged & smooth & (gain < 0.1), covariance, jnp.nan)
    return Inference(estimates, covariance, on_boundary, _names(fit))


def _entries(model: Family) -> tuple[np.ndarray, ...]:
    return np.tril_indices(model.d) if model.factors is None else np.diag_indices(model.d)


def _names(fit: Fit) -> tuple[str, ...]:
    labels = fit.columns or range(fit.model.d)
    names = [f"{name}[{label}]" for name in ("mu", "gamma") for label in labels]
    names += [
        f"dispersion[{labels[i]}, {labels[j]}]" for i, j in zip(*_entries(fit.model), strict=True)
    ]
    names = ["mu", "gamma", "dispersion"] if fit.model.scalar else names
    return (*names, *("p", "a", "b") * (fit.family != "normal"))


def _listed(law: NormalMixture, model: Family) -> Array:
    full = model.factors is None and not model.scalar
    dispersion = structure(law.dispersion).dense()[_entries(model)] if full else law._diagonal()
    mixing = () if model.name == "normal" else law.mixing._gig()
    return jnp.hstack([law.mu, law.gamma, dispersion, *mixing])


@functools.partial(jit_on_any_mesh, static=2)
def _observed(rows: Rows, law: NormalMixture, model: Family, gauge: Gauge) -> tuple[Array, ...]:
    law = jax.tree.map(lambda leaf: leaf.astype(rows.x.dtype), law)
    point, freedom = model.locate(law)
    objective, move, zero = in_chart(rows, point, held_on_boundary(point, freedom))

    def listed(change: Array) -> Array:
        moved = model.law_at(move(change), freedom)
        return _listed(moved._rescaled(moved._gauge_factor(gauge)), model)

    # Only the upper triangle of a full whitening is known here never to move.
    used = jax.tree.map(lambda leaf: np.ones(leaf.shape), point)
    if model.factors is None:
        used = used._replace(whitening=used.whitening._replace(lower=np.tri(model.d, k=-1)))
    places = np.flatnonzero(np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(used)]))
    gradient, hessian = jax.linearize(jax.grad(objective), zero)
    estimates, slope = jax.linearize(listed, zero)

    def column(place: Array) -> tuple[Array, Array]:
        unit = zero.at[place].set(1)
        return -hessian(unit)[places], slope(unit)

    information, jacobian = lax.map(column, places)
    # A coordinate that is held has a row of zeros.
    information += jnp.diag(jnp.diagonal(information) == 0)
    if (model.factors or 0) > 1:  # rotating the factors changes nothing
        inverse = jnp.linalg.pinv(information, hermitian=True, rtol=epsilon(zero) ** 0.6)
    else:
        inverse = invert_positive(information)
    jacobian = jnp.where(jnp.abs(jacobian) > 64 * epsilon(zero) * jnp.abs(estimates), jacobian, 0)
    covariance = matmul(matmul(jacobian.T, inverse), jacobian)

    p, a, b = freedom.gig(point.shape)
    on_boundary = jnp.zeros(len(estimates), bool)
    if model.edge == 0 and model.name != "normal":
        on_boundary = on_boundary.at[-2:].set(jnp.stack([a, b]) == 0)
    nearest = jnp.nanmin(squared_norm(point.whitening.whiten(rows.x - point.mu), 0))
    smooth = (
        ~(nearest + b < epsilon(zero) ** 0.5)
        | (p > model.d / 2 + 1)
        | freedom.normal
        | freedom.fixed_mu
    )
    gain = matmul(matmul(gradient[places], inverse), gradient[places]) / 2
    return estimates, covariance, on_boundary, gain, smooth
