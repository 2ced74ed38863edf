"""Brief t fits from many starts, and the model that finishes the best few in the wanted family."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine import loop
from tailmix.fitting.engine.loop import Budget
from tailmix.fitting.engine.model import Outcome
from tailmix.fitting.engine.status import is_usable
from tailmix.fitting.models.gh.options import Options
from tailmix.fitting.models.gh.parameters import Fixed
from tailmix.fitting.models.gh.problem import budget_of
from tailmix.fitting.models.gh.profile import Profile
from tailmix.fitting.models.mixture.components import Component, StudentComponent
from tailmix.fitting.models.mixture.model import MixtureModel, MixturePoint, thinness
from tailmix.fitting.models.mixture.starts import starting_point, subsample
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.elementary import asinh, epsilon, sinh
from tailmix.numerics.gig.integral import GAMMA_EDGE, INTERIOR, INVERSE_GAMMA_EDGE

_SCREENING_STEPS, _SCREENING_TOLERANCE = 25, 0.01
# Starts are screened on this many rows, or on so many for each component and column.
_SCREENING_ROWS, _SCREENING_ROWS_A_MEAN = 1024, 30
_STARTING_DOF = 10
_FINALISTS = 4
# The best skewed fit need not be near a good t fit, so these k-means starts go straight to the end.
_UNSCREENED = np.array([0, 1, 4, 8])
# Small data has more local maxima, and starts cost less there. They share this many cells.
_CELLS_FOR_STARTS, _FEWEST_STARTS, _MOST_STARTS = 1.5e6, 32, 192
# A component this much thinner than its fellows may be on its way to a collapse.
_SUSPECT_THINNESS = 2.0
# Screened fits this close, in nats and in every weight, are on their way to one maximum.
_SAME_OBJECTIVE, _SAME_WEIGHT = 1.0, 0.01
# Beyond this many rows, a finalist that is not soon ahead is given up.
_MOST_ROWS_FOR_FULL_SEARCHES = 2000
# The lightest tails that a finalist starts from, so that it can leave the normal limit.
_MOST_STUDENT_CONCENTRATION, _MOST_CONCENTRATION = 50, 10


def student_fixed(fixed: Fixed) -> Fixed:
    """The t family that stands in for this one. A normal law is a t law to within rounding."""
    order = jnp.where(fixed.edge == INVERSE_GAMMA_EDGE, fixed.order, jnp.inf)
    order = jnp.where(fixed.normal, -1 / epsilon(fixed.mu), order)
    flags = {"normal": jnp.array(False), "symmetric": jnp.array(True)}
    return fixed._replace(order=order, edge=jnp.int32(INVERSE_GAMMA_EDGE), **flags)


def _fewest_rows(profile: Profile, rank: int) -> Array:
    """A dispersion of this rank can collapse on one more row than that."""
    return (rank + 1.5) * profile.row_weight


class Screening(NamedTuple):
    starts: int | None
    rank: int  # of the family
    skewed: bool


@functools.partial(jit_on_any_mesh, static=1)
def screen(
    rows: Rows, profile: Profile, fixed: Fixed, active: Array, key: Array, how: Screening
) -> MixturePoint:
    """The best few distinct points, stacked. Any that are lacking are NaN."""
    size = max(_SCREENING_ROWS, _SCREENING_ROWS_A_MEAN * len(active) * (how.rank + 1))
    key, rows_key = jax.random.split(key)
    rows = subsample(rows, size, rows_key)
    affordable = _CELLS_FOR_STARTS / (len(rows) * len(active) * (rows.x.shape[1] + 4))
    starts = how.starts or min(max(int(affordable), _FEWEST_STARTS), _MOST_STARTS)
    component = StudentComponent(student_fixed(fixed), profile.whitening.log_scale)
    order = component.fixed.order
    shape = asinh(jnp.stack([jnp.where(jnp.isinf(order), -_STARTING_DOF / 2, order), 0]))
    unit = profile.row_weight
    budget = Budget(_SCREENING_TOLERANCE * unit, _SCREENING_STEPS)

    def briefly(number: Array) -> tuple[MixturePoint, Outcome]:
        start = starting_point(rows, profile, active, shape, key, number)
        model = MixtureModel(start, component, active, _fewest_rows(profile, how.rank))
        state = loop.run_in_lanes(model, rows, budget, loop.init(model), budget.max_steps)
        return start, loop.result(model, state)

    first, found = lax.map(briefly, jnp.arange(starts))
    value = jnp.where(is_usable(found.status), found.objective / unit, -jnp.inf)
    places, exists = _finalists(found.point, value, active)
    points = jax.tree.map(lambda leaf: leaf[places], found.point)
    if how.skewed and starts > _UNSCREENED.max():
        points = jax.tree.map(
            lambda own, new: jnp.concatenate([own, new[_UNSCREENED]]), points, first
        )
        exists = jnp.pad(exists, (0, len(_UNSCREENED)), constant_values=True)
    order, exists = jnp.argsort(~exists), exists & profile.valid
    return jax.tree.map(lambda leaf: jnp.where(exists, leaf.T, jnp.nan).T[order], points)


def _finalists(points: MixturePoint, value: Array, active: Array) -> tuple[Array, Array]:
    """Where the best distinct points are, and whether there are that many.

    A collapse gains without bound, so suspects would take every place. They get only the last.
    """
    shares = jax.nn.softmax(points.log_weights, where=active)
    thin = jax.vmap(thinness)(points.components, shares) > _SUSPECT_THINNESS
    suspect = (active & thin).any(1)
    shares = jnp.sort(shares, axis=1)

    def pick(left: Array, is_last: Array) -> tuple[Array, tuple[Array, Array]]:
        sound = left & ~suspect
        best = jnp.where(jnp.where(is_last | ~sound.any(), left, sound), value, -jnp.inf).argmax()
        same = jnp.abs(shares - shares[best]).max(1) < _SAME_WEIGHT
        same &= jnp.abs(value - value[best]) < _SAME_OBJECTIVE
        return left & ~same, (best, left.any())

    turns = np.arange(min(_FINALISTS, len(value)))
    places, exists = lax.scan(pick, value > -jnp.inf, jnp.asarray(turns == turns[-1]))[1]
    return places, exists | (turns == 0)


@jax.jit(static_argnums=(4, 5))
def pose_finals(
    finalists: MixturePoint,
    profile: Profile,
    options: Options,
    active: Array,
    rank: int,
    student: bool,
) -> tuple[MixtureModel, Budget, loop.State]:
    fixed = student_fixed(options.fixed) if student else options.fixed
    component = (StudentComponent if student else Component)(fixed, profile.whitening.log_scale)
    most = _MOST_STUDENT_CONCENTRATION if student else _MOST_CONCENTRATION
    shape = _shape_in_family(finalists.components.shape, fixed, most)
    finalists = finalists._replace(components=finalists.components._replace(shape=shape))
    model = MixtureModel(
        start=jax.tree.map(lambda leaf: leaf[0], finalists),
        component=component,
        active=active,
        fewest_rows=_fewest_rows(profile, rank),
        later_starts=jax.tree.map(lambda leaf: leaf[1:], finalists),
        brief=profile.rows > _MOST_ROWS_FOR_FULL_SEARCHES,
    )
    return model, budget_of(profile, options), loop.init(model)


def _shape_in_family(student_shape: Array, fixed: Fixed, most: float) -> Array:
    """A shape with about the tails of a t law's, from which EM can move."""
    d, concentration = len(fixed.mu), jnp.minimum(-sinh(student_shape[..., 0]), most)
    skewed = jnp.where(fixed.symmetric, concentration, jnp.maximum(concentration, 1.5))
    p = jnp.where(fixed.edge == GAMMA_EDGE, jnp.maximum(concentration, d / 2 + 1.5), -skewed)
    omega = jnp.where(jnp.isinf(fixed.order), 1, concentration)
    p = jnp.where(jnp.isinf(fixed.order), p, fixed.order)
    return asinh(jnp.stack([p, jnp.where(fixed.edge == INTERIOR, omega, 0)], -1))
