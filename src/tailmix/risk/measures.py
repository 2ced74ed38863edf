"""Risk as a function of the weights, when the assets' returns have a `MultivariateGH` law.

The risk of weights w is -w'mu + sigma rho(w'gamma / sigma), with sigma^2 = w'Sigma w and rho the
risk of the scalar law with mu = 0 and unit dispersion. For the variance, rho is the standard
deviation and mu drops out.
"""

from typing import Literal, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve

from tailmix.distributions.gh.dispersion import LowRank, structure
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.distributions.gh.univariate import GH
from tailmix.inputs.checks import Constraint, if_confidence_level
from tailmix.numerics.elementary import epsilon
from tailmix.numerics.linalg import cholesky

Measure = Literal["expected_shortfall", "value_at_risk", "variance"]
small_tail = Constraint("between 0 and 1/2", lambda x: (x > 0) & (x < 0.5), if_confidence_level)


class Tangent(NamedTuple):
    """To rho, at the point k."""

    k: Array
    value: Array
    slope: Array


class Local(NamedTuple):
    """The risk at some weights, with a Hessian that is at most curvature Sigma + rho'' b b'."""

    risk: Array
    gradient: Array
    curvature: Array
    bend: Array  # the vector b
    tangent: Tangent


class Risk(eqx.Module):
    law: MultivariateGH  # in the gauge "peak"
    tail: Array
    measure: Measure = eqx.field(static=True)

    @staticmethod
    def of(law: MultivariateGH, tail: Array, measure: Measure) -> "Risk":
        tail = jnp.where(small_tail.holds(tail), tail, jnp.nan)
        return Risk(law._rescaled(1 / law.mixing._peak()), tail, measure)

    @property
    def mu(self) -> Array:
        return self.law.mu * (self.measure != "variance")

    def has_moments(self, and_mean: bool) -> Array:
        order = {"variance": 2, "expected_shortfall": 1}.get(self.measure, int(and_mean))
        return self.law._has_moment(order * self.law._tail_power()).all()

    def tangent(self, k: Array) -> Tangent:
        """The slope is a mean of Y, so it needs no derivative of a quantile."""
        zero, mixing = jnp.zeros_like(self.tail), self.law.mixing
        loss = GH._unchecked(zero, -k, zero + 1, mixing)
        if self.measure == "variance":
            value, mean_y = loss.std(), -k * mixing.variance() / loss.std()
        elif self.measure == "value_at_risk":
            mean_y = loss.posterior(value := loss.isf(self.tail)).mean()
        else:
            value, mean_y = loss._upper_means(loss.isf(self.tail), jnp.log(self.tail))
        # Without any skew the slope does not matter, and may not exist.
        return Tangent(k, value, jnp.where(self.law.gamma.any() | jnp.isfinite(mean_y), -mean_y, 0))

    def at(self, weights: Array) -> Local:
        """For the variance, this is of the standard deviation."""
        pull = structure(self.law.dispersion).times(weights)
        sigma = jnp.sqrt((weights * pull).sum(-1, keepdims=True))
        tangent = self.tangent((weights * self.law.gamma).sum(-1) / sigma[..., 0])
        k, value, slope = (x[..., None] for x in tangent)
        curvature = (value - k * slope) / sigma
        gradient = slope * self.law.gamma + curvature * pull - self.mu
        bend = (self.law.gamma - k * pull / sigma) / jnp.sqrt(sigma)
        return Local((weights * gradient).sum(-1), gradient, curvature[..., 0], bend, tangent)

    def reported(self, risk: Array) -> Array:
        return risk * risk if self.measure == "variance" else risk

    def solve(self, curvature: Array, diagonal: Array, vectors: Array) -> Array:
        """(curvature Sigma + diag(diagonal))^-1 times each row. Factors need no d x d matrix."""
        sigma = structure(self.law.dispersion)
        if isinstance(sigma, LowRank):
            loadings, noise = sigma.loadings * jnp.sqrt(curvature), sigma.variances * curvature
            white = LowRank._unchecked(loadings, noise + diagonal).whiten(vectors)
            return white[..., : len(diagonal)] / jnp.sqrt(noise + diagonal)
        lower = cholesky(curvature * sigma.dense() + jnp.diag(diagonal))
        return cho_solve((lower, True), vectors.T).T


def secant_curvature(before: Tangent, now: Tangent, estimate: Array) -> Array:
    """rho'' from two tangents, or the earlier estimate if they are too close to tell."""
    apart = jnp.abs(now.k - before.k) > epsilon(now.k) ** 0.4 * (1 + jnp.abs(now.k))
    return jnp.where(
        apart, jnp.maximum((now.slope - before.slope) / (now.k - before.k), 0), estimate
    )
