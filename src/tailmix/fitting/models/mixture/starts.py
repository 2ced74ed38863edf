"""Starting points for a mixture: k-means and random rows, in two metrics."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tailmix.fitting.data.rows import Rows
from tailmix.fitting.models.gh.parameters import Parameters
from tailmix.fitting.models.gh.profile import Profile
from tailmix.fitting.models.gh.whitening import FactorWhitening, Whitening
from tailmix.fitting.models.mixture.model import MixturePoint
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.elementary import smallest
from tailmix.numerics.linalg import matmul

_LLOYD_STEPS = 12
# In units of a column's scale. An outlier beyond it would take a centre for itself.
_REACH = 6


def subsample(rows: Rows, size: int, key: Array) -> Rows:
    """Rows with weight come first, and those with a known component are favoured."""
    if len(rows) <= size:
        return rows
    priority = jax.random.uniform(key, (len(rows),)) + 2 * (rows.counted_weights() > 0)
    if rows.covariates is not None:
        priority += 0.5 * (rows.covariates[:, 0] >= 0)
    chosen = jnp.sort(lax.top_k(priority, size)[1])
    return jax.tree.map(lambda leaf: leaf[chosen], rows).replace(shards=1)


def starting_point(
    rows: Rows, profile: Profile, active: Array, shape: Array, key: Array, number: Array
) -> MixturePoint:
    """Components of one weight, dispersion and shape. The number picks the kind of start."""
    is_whitened, is_k_means = number % 2 == 1, number % 4 < 2
    metric = choose(is_whitened, profile.whitening, _by_column(profile))
    reach, weights = _REACH * profile.scale, rows.counted_weights()
    x = jnp.clip(jnp.nan_to_num(rows.x - profile.centre), -reach, reach)
    white, places = metric.whiten(x).T, jnp.arange(len(active))[:, None]
    known = -jnp.ones_like(weights) if rows.covariates is None else rows.covariates[:, 0]

    def distances(centres: Array) -> Array:
        squares = jnp.square(centres).sum(1)[:, None] + jnp.square(white).sum(1)
        return jnp.maximum(squares - 2 * matmul(centres, white.T), 0)

    def members_of(centres: Array) -> Array:
        nearest = jnp.where(active[:, None], distances(centres), jnp.inf).argmin(0)
        return (jnp.where(known < 0, nearest, known) == places) * weights

    def means(members: Array, values: Array, otherwise: Array) -> Array:
        sizes = members.sum(1, keepdims=True)
        return jnp.where(sizes > 0, matmul(members, values) / sizes, otherwise)

    seeds = _seeds(
        white, weights, (known == places) * weights, is_k_means, jax.random.fold_in(key, number)
    )
    centres = lax.fori_loop(
        0,
        jnp.where(is_k_means, _LLOYD_STEPS, 0),
        lambda _, centres: means(members_of(centres), white, centres),
        white[seeds],
    )
    members = members_of(centres)
    within = (members * distances(means(members, white, centres))).sum() / weights.sum()
    metric = metric.scaled(jnp.log(jnp.maximum(within / x.shape[1], math.sqrt(smallest(x)))))
    mu = profile.centre + means(members, x, x[seeds])
    components = jax.vmap(lambda mu: Parameters(mu, jnp.zeros_like(mu), metric, shape))(mu)
    return MixturePoint(jnp.zeros_like(mu[:, 0]), components)


def _seeds(white: Array, weights: Array, labelled: Array, spread_out: Array, key: Array) -> Array:
    """A row for each component: one of its own `labelled` rows, or else any that is not yet taken.

    If they are to be `spread_out`, far rows are likelier, as in k-means++.
    """

    def seed(nearest: Array, place: Array) -> tuple[Array, Array]:
        odds = weights * jnp.where(spread_out, nearest, nearest > 0)
        bounds = jnp.cumsum(jnp.where(labelled[place].any(), labelled[place], odds))
        uniform = jax.random.uniform(jax.random.fold_in(key, place), dtype=np.float32)
        row = (bounds[:-1] <= uniform * bounds[-1]).sum()
        apart = jnp.square(white - white[row]).sum(1)
        return jnp.where(place == 0, apart, jnp.minimum(nearest, apart)), row

    return lax.scan(seed, jnp.ones_like(weights), jnp.arange(len(labelled)))[1]


def _by_column(profile: Profile) -> Whitening:
    """The columns' own scales. Loadings stay away from zero, which EM cannot leave."""
    frame, log_scale = profile.whitening, jnp.log(profile.scale)
    if isinstance(frame, FactorWhitening):
        return FactorWhitening(log_scale, 0.2 * frame.loadings)
    return frame._replace(log_scale=log_scale, lower=0 * frame.lower)
