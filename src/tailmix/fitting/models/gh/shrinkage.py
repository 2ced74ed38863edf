"""A conjugate prior: complete rows whose averages are a target's expectation coordinates."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from tailmix.distributions.gh.coordinates import Blocks, expectation_blocks
from tailmix.distributions.gh.dispersion import as_matrix
from tailmix.distributions.mixing.base import PointMass
from tailmix.distributions.mixing.gig import GIG
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine.model import Data
from tailmix.fitting.models.gh.m_step import scatter_about
from tailmix.fitting.models.gh.options import AUTOMATIC, Options
from tailmix.fitting.models.gh.parameters import Fixed, Parameters
from tailmix.fitting.models.gh.profile import Profile
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.elementary import asinh, sinh
from tailmix.numerics.gig.integral import GAMMA_EDGE, log_width
from tailmix.numerics.linalg import matmul

# In simulations with fewer rows than columns, one prior row a column is about where fits stop
# collapsing, and two are about the best out of sample. Variance gamma laws also have a pole.
_ROWS_A_COLUMN, _ROWS_A_COLUMN_WITH_POLE = 2, 16


class Shrinkage(NamedTuple):
    strength: Array
    mu: Array
    gamma: Array
    root: Array  # of the target's dispersion
    mixing: Array  # the expectation coordinates of its mixing law

    def statistics(self, point: Parameters, fixed: Fixed) -> Blocks:
        """The target's coordinates in the frame and gauge of `point`."""
        assert point.log_gauge is not None
        frame, unit = point.whitening, jnp.exp(point.log_gauge)
        mu, gamma = frame.whiten(jnp.stack([self.mu - point.mu, self.gamma * unit])).T
        root = frame.whiten(self.root.T)
        log_y, inv_y, y = self.mixing
        mixing = jnp.stack([log_y - point.log_gauge, inv_y * unit, y / unit])
        eta = expectation_blocks(mixing, mu, gamma, unit * matmul(root, root.T))
        # A normal fit has Y = 1, so it sees only the target's mean and dispersion.
        normal = expectation_blocks(jnp.array([0, 1, 1], mu.dtype), mu, gamma, matmul(root, root.T))
        return choose(fixed.normal, normal, eta)

    def log_prior(self, point: Parameters, fixed: Fixed) -> Array:
        """The log-likelihood of the prior's rows, up to a constant."""
        eta, (p, a, b) = self.statistics(point, fixed), fixed.gig(point.shape)
        mixing = (p - len(point.mu) / 2) * eta.log_y - (a * (eta.y - 1) + b * (eta.inv_y - 1)) / 2
        normal = -(point.whitening.log_det() + jnp.trace(scatter_about(point, eta))) / 2
        return self.strength * (normal + jnp.where(fixed.normal, 0, mixing - log_width(p, a, b)))


def _column_moments(rows: Rows, centre: Array) -> Array:
    deviation = jnp.where(jnp.isnan(rows.x), 0, rows.x - centre)
    return matmul(rows.weights, jnp.stack([~jnp.isnan(rows.x), deviation, deviation * deviation]))


def shrinkage_prior(data: Data, profile: Profile, options: Options) -> Shrinkage | None:
    """The default target has the columns' means and variances, and neither skew nor correlation."""
    if options.shrinkage is None:
        return None
    automatic = _automatic_strength(profile, options.fixed)
    strength = jnp.where(options.shrinkage == AUTOMATIC, automatic, options.shrinkage)
    if (target := options.target) is not None:
        target = target._rescaled(1 / target.mixing._peak())
        mu, gamma = jnp.atleast_1d(target.mu, target.gamma)
        root = as_matrix(target.dispersion).factor()
        constant = isinstance(target.mixing, PointMass)
        mixing = jnp.array([0, 1, 1], mu.dtype) if constant else target.mixing.expectation()
        return Shrinkage(strength, mu, gamma, root, mixing)
    count, first, second = data.total(_column_moments, profile.centre)
    shift = first / count
    p, omega = sinh(options.starting_shape())
    # On an edge, the target needs |p| > 1 to have both E[Y] and E[1 / Y].
    shape = jnp.stack([jnp.where(omega == 0, jnp.sign(p) * jnp.maximum(abs(p), 2), p), omega])
    free = options.fixed._replace(order=jnp.full_like(p, jnp.inf))
    mixing = GIG._unchecked(*free.gig(asinh(shape))).expectation()
    unit = jnp.where(options.fixed.normal, 1, mixing[2])
    root = jnp.diag(jnp.sqrt((second / count - shift * shift) / unit))
    return Shrinkage(strength, profile.centre + shift, 0 * shift, root, mixing)


def _automatic_strength(profile: Profile, fixed: Fixed) -> Array:
    a_column = jnp.where(fixed.edge == GAMMA_EDGE, _ROWS_A_COLUMN_WITH_POLE, _ROWS_A_COLUMN)
    return a_column * len(profile.centre) * profile.row_weight
