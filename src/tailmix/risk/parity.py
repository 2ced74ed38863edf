"""Weights whose contributions to the risk are in given shares.

They are the minimum of risk(x) - sum of share log x, rescaled to sum to one.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from tailmix.distributions.gh.dispersion import structure
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.elementary import epsilon
from tailmix.risk.measures import Risk, Tangent, secant_curvature

_MOST_STEPS = 200
_MOST_SHRINKING = 0.8  # of a weight in one step


class _Iterate(NamedTuple):
    weights: Array
    tangent: Tangent
    rho_curvature: Array
    risk: Array
    converged: Array
    steps: Array


def parity_weights(risk: Risk, shares: Array) -> tuple[Array, Array]:
    """The weights and their risk, or NaN if there are none."""

    def step(state: _Iterate) -> _Iterate:
        weights, local = state.weights, risk.at(state.weights)
        rho_curvature = secant_curvature(state.tangent, local.tangent, state.rho_curvature)
        # The barrier is scaled to the risk, which spares the search the length of x.
        pressure = jnp.where(local.risk > 0, local.risk, jnp.nan) * shares / weights
        force, bend = pressure - local.gradient, local.bend * jnp.sqrt(rho_curvature)
        move, along = risk.solve(local.curvature, pressure / weights, jnp.stack([force, bend]))
        move -= along * (bend * move).sum() / (1 + (bend * along).sum())
        moved = weights + move / jnp.maximum((-move / weights).max() / _MOST_SHRINKING, 1)

        # A contribution cannot be more exact than the terms of its gradient.
        terms = local.curvature * jnp.sqrt(risk.law._diagonal() * _variance(risk, weights))
        converged = (jnp.abs(force) < epsilon(force) ** 0.7 * (pressure + terms)).all()
        weights = jnp.where(converged, weights, moved / moved.sum())
        return _Iterate(
            weights, local.tangent, rho_curvature, local.risk, converged, state.steps + 1
        )

    def going(state: _Iterate) -> Array:
        return ~state.converged & (state.steps < _MOST_STEPS) & ~jnp.isnan(state.weights[0])

    weights, zero = jnp.sqrt(shares / risk.law._diagonal()), jnp.zeros_like(shares[0])
    no_tangent = Tangent(zero + jnp.nan, zero, zero)
    start = _Iterate(
        weights / weights.sum(), no_tangent, zero, zero, jnp.array(False), jnp.array(0)
    )
    end = lax.while_loop(going, step, start)
    return choose(end.converged, (end.weights, end.risk), (jnp.nan, jnp.nan))


def _variance(risk: Risk, weights: Array) -> Array:
    return structure(risk.law.dispersion).quadratic_form(weights)
