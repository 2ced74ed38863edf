"""A conjugate prior: complete rows whose averages are a target's expectation coordinates."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from tailmix.distributions.gh.coordinates import Blocks, expectation_blocks
from tailmix.fitting.models.gh.e_step import Model
from tailmix.fitting.models.gh.m_step import scatter_about
from tailmix.fitting.models.gh.parameters import Freedom, Parameters
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.linalg import matmul


class Shrinkage(NamedTuple):
    strength: Array
    mu: Array
    gamma: Array
    root: Array  # of the target's dispersion
    mixing: Array  # the expectation coordinates of its mixing law

    def statistics(self, point: Parameters, freedom: Freedom) -> Blocks:
        """The target's coordinates in the frame and gauge of `point`."""
        frame, unit = point.whitening, jnp.exp(point.log_gauge)
        mu, gamma = frame.whiten(jnp.stack([self.mu - point.mu, self.gamma * unit])).T
        root = frame.whiten(self.root.T)
        log_y, inv_y, y = self.mixing
        mixing = jnp.stack([log_y - point.log_gauge, inv_y * unit, y / unit])
        eta = expectation_blocks(mixing, mu, gamma, unit * matmul(root, root.T))
        # A normal fit has Y = 1, so it sees only the target's mean and dispersion.
        normal = expectation_blocks(jnp.array([0, 1, 1], mu.dtype), mu, gamma, matmul(root, root.T))
        return choose(freedom.normal, normal, eta)

    def log_prior(self, model: Model) -> Array:
        """The log-likelihood of the prior's rows, up to a constant."""
        point, freedom, jet = model
        eta, (p, a, b) = self.statistics(point, freedom), freedom.gig(point.shape)
        mixing = (p - len(point.mu) / 2) * eta.log_y - (a * (eta.y - 1) + b * (eta.inv_y - 1)) / 2
        normal = -(point.whitening.log_det() + jnp.trace(scatter_about(point, eta))) / 2
        return self.strength * (normal + jnp.where(freedom.normal, 0, mixing - jet[0, 0, 0]))
