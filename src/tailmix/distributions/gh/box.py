"""The probability of a box under a multivariate GH law, or a batch of them."""

import functools
import math
import operator

import jax
import jax.numpy as jnp
from jax import Array, lax

from tailmix.distributions.base.estimate import Estimate
from tailmix.distributions.gh.dispersion import structure
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.distributions.mixing.base import PointMass
from tailmix.inputs.checks import broadcast_shape
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.box.probability import REPLICATES, box_probability
from tailmix.numerics.elementary import common_float
from tailmix.numerics.gig.integral import peak

DEFAULT_POINTS = 2**14


def probability_of_box(
    law: NormalMixture,
    low: Array | None,
    high: Array,
    key: Array | None,
    points: int,
    with_error: bool,
) -> Array | Estimate:
    """`low` may be None, for a box without lower limits."""
    if (points := operator.index(points)) < REPLICATES or points & (points - 1):
        raise ValueError(f"points must be a power of two from {REPLICATES} up, got {points}")
    found = _estimate(law._unnamed(), low, high, key, points)
    return found if with_error else found.value


def for_each_coordinate(law: NormalMixture, limit: Array, name: str) -> Array:
    """The limit as checked events. One number stands for all coordinates."""
    limit = limit if limit.ndim else jnp.full(law.event_shape, limit)
    law._check_events(limit, name)
    return limit


@functools.partial(jit_on_any_mesh, static=1)
def _estimate(
    law: NormalMixture, low: Array | None, high: Array, key: Array | None, points: int
) -> Estimate:
    law, low, high = common_float((law, low, high))
    ends = {"upper": high} if low is None else {"low": low, "high": high}
    ends = {name: for_each_coordinate(law, end, name) for name, end in ends.items()}
    shape = broadcast_shape(law=law.batch_shape, **{name: x.shape[:-1] for name, x in ends.items()})
    places = jnp.arange(math.prod(law.batch_shape)).reshape(law.batch_shape)
    laws = jax.tree.map(
        lambda leaf: leaf.reshape(places.size, *leaf.shape[places.ndim :]),
        law.broadcast_to(places.shape),
    )

    def one(box: tuple[Array, ...]) -> tuple[Array, Array]:
        own = jax.tree.map(lambda leaf: leaf[box[0]], laws)
        if isinstance(own.mixing, PointMass):
            c, mixing = own.mixing._peak(), None
        else:
            c, mixing = peak(*own.mixing._gig()), own._gig_mixing()._of_log()
        *low, high = (end - own.mu for end in box[1:])
        dispersion = c * structure(own.dispersion).dense()
        seed = jax.random.key(0) if key is None else key
        return box_probability(
            mixing, c * own.gamma, dispersion, low[0] if low else None, high, seed, points
        )

    d = law.dimension
    boxes = (jnp.broadcast_to(end, (*shape, d)).reshape(-1, d) for end in ends.values())
    results = lax.map(one, (jnp.broadcast_to(places, shape).ravel(), *boxes))
    return Estimate(*(x.reshape(shape) for x in results))
