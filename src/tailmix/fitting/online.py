"""Online EM: one M-step for each batch, on a running average of the sufficient statistics."""

import dataclasses
import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.batch import over_stack
from tailmix.distributions.gh.coordinates import expectation_blocks
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.distributions.mixing.gig import GIG
from tailmix.fitting.data.reading import read_arrays
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.models.gh.e_step import Model, e_step
from tailmix.fitting.models.gh.families import Family
from tailmix.fitting.models.gh.m_step import m_step
from tailmix.fitting.models.gh.online_tails import accelerated_mixing, off_the_normal_limit
from tailmix.fitting.models.gh.parameters import Freedom, Parameters, Structure
from tailmix.fitting.models.gh.result import Fit
from tailmix.inputs.checks import Constraint, positive
from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics import compensated
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.elementary import largest

_share = Constraint("above 0 and at most 1", lambda x: (x > 0) & (x <= 1))
# An infinite average would never change, and the average over any rows is finite.
_IN_PLACE_OF_INFINITY = 100


class OnlineState(eqx.Module):
    """The state of online EM.

    `observations` is the weight of the rows taken in, with that of the start. `skipped` counts the
    rows left out because they were infinite, or too large to square.
    """

    observations: Array
    skipped: Array
    forgetting: Array
    _point: Parameters  # with mu measured from the origin, so that its small steps are not lost
    _origin: Array
    _average: Parameters  # of recent points, which cancels the noise of their large steps
    _lost: tuple[Parameters, Array]  # by rounding, from the average and the observations
    _mixing: Array  # the running averages of (log y, 1 / y, y); the point implies the others
    _freedom: Freedom
    _structure: Structure = eqx.field(static=True)

    @property
    @in_default_settings
    def dist(self) -> Any:
        """The current estimate, or a batch of them for a stack of states."""
        return _estimate(self)


@jax.jit
def _estimate(state: OnlineState) -> NormalMixture:
    def one(state: OnlineState) -> NormalMixture:
        return state._average.law(state._freedom, state._structure)

    return over_stack(one, state.observations.ndim)(state)


@in_default_settings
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
    law = start.dist if isinstance(start, Fit) else start
    model, default = Family.of(law, symmetric), 100.0
    if isinstance(start, Fit):
        model, default = start.model, start.observations
    if model.factors is not None:
        raise ValueError("online EM needs a full dispersion")
    count = positive(default if observations is None else observations, "observations")
    return _init(law, count, _share(forgetting, "forgetting"), model)


@jax.jit(static_argnums=3)
def _init(law: NormalMixture, count: Array, forgetting: Array, model: Family) -> OnlineState:
    point, freedom = model.locate(law)
    point, dtype = off_the_normal_limit(point, freedom), point.mu.dtype
    mixing = GIG._unchecked(*freedom.gig(point.shape)).expectation()
    count = count.astype(dtype)
    return OnlineState(
        observations=count,
        skipped=jnp.zeros((), jnp.int32),
        forgetting=forgetting.astype(dtype),
        _point=point._replace(mu=jnp.zeros_like(point.mu)),
        _origin=point.mu,
        _average=point,
        _lost=jax.tree.map(jnp.zeros_like, (point, count)),
        _mixing=jnp.where(jnp.isinf(mixing), _IN_PLACE_OF_INFINITY, mixing),
        _freedom=freedom,
        _structure=model.structure_from(law),
    )


@in_default_settings
def online_step(state: OnlineState, x: Numbers, weights: Numbers = None) -> OnlineState:
    """Take in one row, or a batch of them. This is a pure function, for use under `lax.scan`.

    NaN marks a missing cell. A row that is infinite is left out, and counted in `skipped`.
    """
    if state.observations.ndim:
        raise ValueError("state is a stack of states; use vmap to step each of them")
    x, d = as_numbers(x, "x"), len(state._origin)
    if np.ndim(x) == (0 if state._structure.scalar else 1):
        x, weights = jnp.asarray(x)[None], None if weights is None else jnp.reshape(weights, 1)
    x, weights = read_arrays(x, weights)
    if (columns := math.prod(x.shape[1:])) != d:
        raise ValueError(f"x has {columns} columns, but the law has {d}")
    missing = None if is_traced(x) else bool(np.isnan(x).any())
    return _step(state, x, weights, missing)


def _usable_rows(state: OnlineState, x: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The rows about the origin and their weights, with zero for a bad row, and how many were."""
    x, weights = x.reshape(len(x), -1) - state._origin, weights.astype(state._origin.dtype)
    reach = largest(weights) ** 0.4 * jnp.exp(state._point.whitening.log_scale)
    bad = (jnp.abs(x) > reach).any(1) | ~((weights >= 0) & (weights < jnp.inf))
    skipped = (bad & (weights != 0)).sum(dtype=jnp.int32)
    return jnp.where(bad[:, None], 0, x).astype(weights.dtype), jnp.where(bad, 0, weights), skipped


@functools.partial(jit_on_any_mesh, static=1)
def _step(state: OnlineState, x: Array, weights: Array, missing: bool | None) -> OnlineState:
    point, freedom, d = state._point, state._freedom, len(state._origin)
    x, weights, skipped = _usable_rows(state, x, weights)
    model = Model.at(point, freedom, degree=1)
    sums = Rows(x, weights, missing).total(e_step, model, missing=missing)
    weight = jnp.where(sums.weight == 0, 1, sums.weight)
    seen = state.observations + weight
    # EM moves slowly in the tail parameters, so a plain mean of all rows would leave them near
    # their start. The window therefore grows more slowly than the count.
    window = jnp.maximum(seen**0.7, jnp.minimum(seen, 100 + 20 * d))
    share = -jnp.expm1(weight * jnp.minimum(-1 / window, jnp.log(state.forgetting)))

    skew = point.whitening.whiten(point.gamma[None])[:, 0]
    mixing = jnp.where(freedom.normal, jnp.array([0, 1, 1], skew.dtype), state._mixing)
    old = expectation_blocks(mixing, 0 * skew, skew, jnp.eye(d, dtype=skew.dtype))
    change = jax.tree.map(lambda x, total: share * (total / weight - x), old, sums.statistics)
    log_y, inv_y, y = mixing = accelerated_mixing(mixing, change.mixing(), point, freedom)
    new, unit = m_step(point, jax.tree.map(jnp.add, old, change), freedom, mixing)

    origin, rest = compensated.add((state._origin, 0 * new.mu), new.mu)
    recent = jnp.where(state.forgetting < 1, 1, jnp.minimum(3 * weight / seen, 1))
    gaps = jax.tree.map(jnp.subtract, new._replace(mu=origin), state._average)
    steps = jax.tree.map(lambda gap, lost: recent * (gap - lost), gaps, state._lost[0])
    (average, seen), lost = compensated.add(
        ((state._average, state.observations), state._lost), (steps, weight)
    )
    updated = dataclasses.replace(
        state,
        observations=seen,
        _point=new._replace(mu=rest),
        _origin=origin,
        _average=average,
        _lost=lost,
        _mixing=jnp.stack([log_y - jnp.log(unit), inv_y * unit, y / unit]),
    )
    # A row on a pole of the density, or one that dwarfs all before it, leaves no finite M-step.
    failed = ~jnp.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves(new)))
    skipped += jnp.where(failed, (weights > 0).sum(dtype=jnp.int32), 0)
    state = choose(failed | (sums.weight == 0), state, updated)
    return dataclasses.replace(state, skipped=state.skipped + skipped)
