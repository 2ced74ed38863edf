"""Online EM: one M-step for each batch, on a running average of the sufficient statistics."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.checks import Constraint, positive
from tailmix.distributions.coordinates import expectation_blocks
from tailmix.distributions.gig import GIG
from tailmix.fitting.data import read
from tailmix.fitting.e_step import Model, e_step
from tailmix.fitting.families import Family
from tailmix.fitting.m_step import m_step
from tailmix.fitting.parameters import Freedom, Parameters
from tailmix.fitting.result import Fit
from tailmix.fitting.rows import Rows
from tailmix.numerics.elementary import choose
from tailmix.numerics.inputs import Numbers, as_numbers

_share = Constraint("above 0 and at most 1", lambda x: (x > 0) & (x <= 1))


class OnlineState(eqx.Module):
    point: Parameters
    average: Parameters  # of recent points, which cancels the noise of their large steps
    mixing: Array  # the running averages of (log y, 1 / y, y); the point implies the others
    observations: Array
    forgetting: Array
    freedom: Freedom
    model: Family = eqx.field(static=True)

    @property
    def dist(self) -> Any:
        """The current estimate."""
        return self.model.law_at(self.average, self.freedom)


def online_init(
    start: Any,
    forgetting: Numbers = 1.0,
    observations: Numbers = None,
    symmetric: bool | None = None,
) -> OnlineState:
    """The state of online EM, from a `Fit` to the first rows or from a law.

    The weight of a row is multiplied by `forgetting` for each row that follows it. `observations`
    is how many rows the start counts for: by default those of the fit, or 100.
    """
    if isinstance(start, Fit):
        model, law, default = start.model, start.dist, start.observations
    else:
        model, law, default = Family.of(start, symmetric), start, 100.0
    if model.factors is not None:
        raise ValueError("online EM needs a full dispersion")
    point, freedom = model.locate(law)
    mixing = GIG._unchecked(*freedom.gig(point.shape)).expectation()
    # An infinite average would never change, and the average over any rows is finite.
    mixing = jnp.where(jnp.isinf(mixing), 100, mixing)
    numbers = (
        positive(default if observations is None else observations, "observations"),
        _share(forgetting, "forgetting"),
    )
    count, forgetting = (x.astype(mixing.dtype) for x in numbers)
    return OnlineState(
        point, point, mixing, count, forgetting, jax.tree.map(jnp.asarray, freedom), model
    )


def online_step(state: OnlineState, x: Numbers, weights: Numbers = None) -> OnlineState:
    """Take in one row, or a batch of them. This is a pure function, for use under `lax.scan`."""
    x, model = as_numbers(x, "x"), state.model
    if jnp.ndim(x) == (0 if model.scalar else 1):
        x, weights = jnp.asarray(x)[None], None if weights is None else jnp.reshape(weights, 1)
    rows = read(x, weights, pad=False).rows
    if rows.x.shape[1] != model.d:
        raise ValueError(f"x has {rows.x.shape[1]} columns, but the law has {model.d}")
    return _step(state, jax.tree.map(lambda leaf: leaf.astype(state.mixing.dtype), rows))


@jax.jit
def _step(state: OnlineState, rows: Rows) -> OnlineState:
    point, freedom, d = state.point, state.freedom, state.model.d
    sums = rows.total(e_step, Model.at(point, freedom, degree=1), missing=rows.missing)
    seen = state.observations + sums.weight
    # EM moves slowly in the tail parameters, so a plain mean of all rows would leave them near
    # their start. The window therefore grows more slowly than the count.
    window = jnp.maximum(seen**0.7, jnp.minimum(seen, 100 + 20 * d))
    share = -jnp.expm1(sums.weight * jnp.minimum(-1 / window, jnp.log(state.forgetting)))

    skew = point.whitening.whiten(point.gamma[None])[:, 0]
    mixing = jnp.where(freedom.normal, jnp.array([0, 1, 1], skew.dtype), state.mixing)
    old = expectation_blocks(mixing, 0 * skew, skew, jnp.eye(d, dtype=skew.dtype))
    eta = jax.tree.map(lambda x, total: x + share * (total / sums.weight - x), old, sums.statistics)
    new, unit = m_step(point, eta, freedom)
    mixing = jnp.stack([eta.log_y - jnp.log(unit), eta.inv_y * unit, eta.y / unit])

    recent = jnp.where(state.forgetting < 1, 1, jnp.minimum(3 * sums.weight / seen, 1))
    average = jax.tree.map(lambda x, y: x + recent * (y - x), state.average, new)
    updated = dataclasses.replace(
        state, point=new, average=average, mixing=mixing, observations=seen
    )
    return choose(sums.weight == 0, state, updated)
