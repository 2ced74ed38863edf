"""Online EM: one M-step for each batch, on a running average of the sufficient statistics."""

import dataclasses
import functools
import math
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.batch import over_stack
from tailmix.distributions.base.law import law_of
from tailmix.distributions.gh.coordinates import expectation_blocks
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.distributions.mixing.gig import GIG
from tailmix.fitting.data.reading import read_arrays
from tailmix.fitting.data.rows import Gaps, Rows
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.models.gh.e_step import Candidate, e_step
from tailmix.fitting.models.gh.family import Family, freed
from tailmix.fitting.models.gh.m_step import m_step
from tailmix.fitting.models.gh.online_tails import accelerated_mixing, off_the_normal_limit
from tailmix.fitting.models.gh.parameters import Fixed, Parameters
from tailmix.inputs.checks import Constraint, positive
from tailmix.inputs.frames import check_row_order
from tailmix.inputs.names import UNNAMED, Names, matched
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
_ROWS_OF_A_LAW = 100.0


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
    _fixed: Fixed
    _names: Names
    _family: Family = eqx.field(static=True)

    @property
    @in_default_settings
    def dist(self) -> NormalMixture:
        """The current estimate, or a batch of them for a stack of states."""
        return _estimate(_unnamed(self))._with_names(self._names)


def _unnamed(state: OnlineState) -> OnlineState:
    return state if state._names is UNNAMED else dataclasses.replace(state, _names=UNNAMED)


@jax.jit
def _estimate(state: OnlineState) -> NormalMixture:
    def one(state: OnlineState) -> NormalMixture:
        return state._family.law_at(state._average, state._fixed)

    return over_stack(one, state.observations.ndim)(state)


@in_default_settings
def online_init(
    start: NormalMixture | Fit,
    forgetting: Numbers = 1.0,
    observations: Numbers = None,
    symmetric: bool | None = None,
) -> OnlineState:
    """The first state of online EM.

    Args:
        start: A fit to the first rows, or a law. Its family, what it fixes and its names are kept.
        forgetting: The weight of a row is multiplied by this for each row that follows it.
        observations: How many rows the start counts for: by default those of the fit, or 100.
        symmetric: For a law, whether gamma stays at zero. By default it does if it is zero.

    Returns:
        A state for `online_step`, whose `dist` is the current estimate.
    """
    law, default = law_of(start), _ROWS_OF_A_LAW
    family, symmetric = freed(law, symmetric)
    if isinstance(start, Fit):
        family = cast(Family, start.model)
        symmetric, default = family.symmetric, start.observations
    if family.factors is not None:
        raise ValueError("online EM needs a full dispersion")
    count = positive(default if observations is None else observations, "observations")
    state = _init(law._unnamed(), count, _share(forgetting, "forgetting"), family, symmetric)
    return dataclasses.replace(state, _names=law._column_names)


@jax.jit(static_argnums=(3, 4))
def _init(
    law: NormalMixture, count: Array, forgetting: Array, family: Family, symmetric: bool
) -> OnlineState:
    point, fixed = family._replace(symmetric=symmetric).locate(law)
    point, dtype = off_the_normal_limit(point, fixed), point.mu.dtype
    mixing = GIG._unchecked(*fixed.gig(point.shape)).expectation()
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
        _fixed=fixed,
        _names=UNNAMED,
        _family=family,
    )


@in_default_settings
def online_step(state: OnlineState, x: Numbers, weights: Numbers = None) -> OnlineState:
    """Take in one row, or a batch of them. This is a pure function, for use under `lax.scan`.

    Args:
        state: From `online_init`, or from the step before.
        x: One row, or rows along the first axis. NaN marks a missing cell, and named input is
            matched by name. A row that is infinite is left out, and counted in `skipped`.
        weights: One for each row.

    Returns:
        The next state.
    """
    if state.observations.ndim:
        raise ValueError("state is a stack of states; use vmap to step each of them")
    check_row_order(x, weights)
    scalar, d = state._family.scalar, state._family.d
    x = as_numbers(x, "x") if scalar else matched(state._names, x, "x")
    if np.ndim(x) == (0 if scalar else 1):
        x, weights = jnp.asarray(x)[None], None if weights is None else jnp.reshape(weights, 1)
    x, weights = read_arrays(x, weights)
    if (columns := math.prod(x.shape[1:])) != d:
        raise ValueError(f"x has {columns} columns, but the law has {d}")
    gaps = Gaps.CELLS if d > 1 and (is_traced(x) or np.isnan(x).any()) else Gaps.WHOLE_ROWS
    return dataclasses.replace(_step(_unnamed(state), x, weights, gaps), _names=state._names)


def _usable_rows(state: OnlineState, x: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The rows about the origin and their weights, with zero for a bad row, and how many were."""
    x, weights = x.reshape(len(x), -1) - state._origin, weights.astype(state._origin.dtype)
    reach = largest(weights) ** 0.4 * jnp.exp(state._point.whitening.log_scale)
    bad = (jnp.abs(x) > reach).any(1) | ~((weights >= 0) & (weights < jnp.inf))
    skipped = (bad & (weights != 0)).sum(dtype=jnp.int32)
    return jnp.where(bad[:, None], 0, x).astype(weights.dtype), jnp.where(bad, 0, weights), skipped


@functools.partial(jit_on_any_mesh, static=1)
def _step(state: OnlineState, x: Array, weights: Array, gaps: Gaps) -> OnlineState:
    point, fixed, d = state._point, state._fixed, len(state._origin)
    x, weights, skipped = _usable_rows(state, x, weights)
    mixing_type, argmax = state._family.formulas
    sums = Rows(x, weights, gaps).total(e_step, Candidate.at(point, fixed, mixing_type))
    weight = jnp.where(sums.weight == 0, 1, sums.weight)
    seen = state.observations + weight
    # EM moves slowly in the tail parameters, so a plain mean of all rows would leave them near
    # their start. The window therefore grows more slowly than the count.
    window = jnp.maximum(seen**0.7, jnp.minimum(seen, 100 + 20 * d))
    share = -jnp.expm1(weight * jnp.minimum(-1 / window, jnp.log(state.forgetting)))

    skew = point.white_gamma()
    mixing = jnp.where(fixed.normal, jnp.array([0, 1, 1], skew.dtype), state._mixing)
    old = expectation_blocks(mixing, 0 * skew, skew, jnp.eye(d, dtype=skew.dtype))
    change = jax.tree.map(lambda x, total: share * (total / weight - x), old, sums.statistics)
    log_y, inv_y, y = mixing = accelerated_mixing(mixing, change.mixing(), point, fixed)
    new, unit = m_step(point, jax.tree.map(jnp.add, old, change), fixed, mixing, argmax)

    origin, rest = compensated.add((state._origin, 0 * new.mu), new.mu)
    recent = jnp.where(state.forgetting < 1, 1, jnp.minimum(3 * weight / seen, 1))
    leads = jax.tree.map(jnp.subtract, new._replace(mu=origin), state._average)
    steps = jax.tree.map(lambda lead, lost: recent * (lead - lost), leads, state._lost[0])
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
