"""The parameters of a copula, and their covariance when its margins are known or are ranks."""

import functools
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.assessment.gh_errors import Curvature
from tailmix.distributions.copula.law import Copula
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine.curvature import moved_by, no_change, uncertainty
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.models.copula.model import CopulaModel, standard_law
from tailmix.fitting.models.copula.result import CopulaFamily
from tailmix.fitting.models.gh.family import Family
from tailmix.fitting.models.gh.parameters import Parameters
from tailmix.fitting.models.gh.whitening import FullWhitening
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.linalg import matmul

_BOUNDARY = 1e-4  # of a and b, in the gauge "peak", which gradients reach only in the limit


class CopulaListing(NamedTuple):
    """The correlations below the diagonal, any gamma, and the free shape."""

    family: Family
    known_margins: bool

    @property
    def note(self) -> str:
        if self.known_margins:
            return "These take the margins as known, and so are too small if they were estimated."
        return "These allow for margins that were estimated by ranks."

    def _shape_names(self) -> tuple[str, ...]:
        names = {"normal": (), "nig": ("shape",), "gh": ("p", "a", "b")}
        return names.get(self.family.name, ("dof",))

    def names(self, fit: Fit) -> tuple[str, ...]:
        labels = fit.columns or range(self.family.d)
        pairs = zip(*np.tril_indices(self.family.d, -1), strict=True)
        correlations = [f"correlation[{labels[i]}, {labels[j]}]" for i, j in pairs]
        skews = [] if self.family.symmetric else [f"gamma[{label}]" for label in labels]
        return *correlations, *skews, *self._shape_names()

    def coordinates(self, point: Parameters) -> np.ndarray:
        """A column's scale changes nothing, so the diagonal of the factor is held."""
        d = self.family.d
        whitening = FullWhitening(cast(Any, np.zeros(d)), cast(Any, np.tri(d, k=-1)))
        moves = np.zeros(d), np.full(d, not self.family.symmetric), whitening, np.ones(2)
        return np.flatnonzero(np.concatenate(jax.tree.leaves(moves), axis=None))

    def fields_at(self, model: CopulaModel, point: Parameters) -> dict[str, Any]:
        return {"dist": Copula._unchecked(standard_law(self.family, point, model.fixed))}

    def values_at(self, model: CopulaModel, point: Parameters) -> Array:
        law = standard_law(self.family, point, model.fixed)
        skews = [] if self.family.symmetric else [law.gamma]
        shape = [getattr(law.mixing, name) for name in self._shape_names()]
        return jnp.hstack([law.dispersion[np.tril_indices(self.family.d, -1)], *skews, *shape])


def curvature_of_copula(
    fit: Fit, rows: Rows, known_margins: bool
) -> tuple[CopulaListing, Curvature]:
    listing = CopulaListing(cast(CopulaFamily, fit.model).law, bool(known_margins))
    return listing, _curvature(rows, fit.dist.law._unnamed(), listing)


@functools.partial(jit_on_any_mesh, static=1)
def _curvature(rows: Rows, law: MultivariateGH, listing: CopulaListing) -> Curvature:
    point, fixed = listing.family.locate(jax.tree.map(lambda leaf: leaf.astype(rows.x.dtype), law))
    model, coordinates = CopulaModel(point, fixed, listing.family), listing.coordinates(point)
    values_at = functools.partial(listing.values_at, model)
    found = uncertainty(model, rows, point, values_at, coordinates=coordinates)
    if not listing.known_margins:
        inverse = found.inverse_information
        local = inverse + matmul(
            matmul(inverse, _variance_from_ranks(model, rows, coordinates)), inverse
        )
        covariance = matmul(matmul(found.jacobian.T, local), found.jacobian)
        found = found._replace(covariance=covariance, inverse_information=local)
    on_boundary = jnp.zeros(len(found.estimates), bool)
    if listing.family.name == "gh":
        on_boundary = on_boundary.at[-2:].set(jnp.stack(fixed.gig(point.shape)[1:]) < _BOUNDARY)
    return Curvature(found, model, on_boundary, smooth=jnp.array(True))


def _variance_from_ranks(model: CopulaModel, rows: Rows, coordinates: np.ndarray) -> Array:
    """What ranks add to the variance of the score (Genest, Ghoudi and Rivest, 1995).

    A row raises the rank of every value above its own, and each of those moves the score.
    """
    missing, zero = jnp.isnan(rows.x), no_change(model.start)
    x, counts = jnp.where(missing, 0, rows.x), jnp.where(missing, 0, rows.weights[:, None])
    u, order = jax.nn.sigmoid(x), jnp.argsort(x, axis=0)
    first_at_or_above = jax.vmap(jnp.searchsorted, 1, 1)(jnp.take_along_axis(x, order, 0), x)

    def slopes_in_u(change: Array) -> Array:
        point = moved_by(model, model.start, change)
        slopes = jax.grad(lambda x: model.log_likelihood(point, rows.replace(x=x))[0])(rows.x)
        return jnp.where(missing, 0, slopes / (u * jax.nn.sigmoid(-x)))

    def influence(place: Array) -> Array:
        pulls = jax.jvp(slopes_in_u, (zero,), (zero.at[place].set(1),))[1]
        above = jax.lax.cumsum(jnp.take_along_axis(pulls, order, 0), 0, reverse=True)
        by_cell = jnp.take_along_axis(above, first_at_or_above, 0) - (pulls * u).sum(0)
        return jnp.where(missing, 0, by_cell / counts.sum(0)).sum(1)

    influences = jax.lax.map(influence, coordinates)
    return matmul(influences * rows.counted_weights(), influences.T)
