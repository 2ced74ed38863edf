"""Quadrature on the real line, for integrands that may be singular at a few known points.

Both rules are the trapezoid rule in the logarithm of the distance from such a point, with steps
that widen far from the integrand's own scale.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.numerics.elementary import is_double, largest


def _log_distances(like: Array, reach: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes, weights, and which nodes are within this share of the type's range of exponents."""
    step = 1 / 8 if is_double(like) else 1 / 4
    s = np.arange(-70, 70, step) + step / 2
    t, weights = s + np.sinh(s / 4) / 100, step * (1 + np.cosh(s / 4) / 400)
    within = np.abs(t) < reach * math.log(largest(like))
    return t.astype(like.dtype), weights.astype(like.dtype), within


def line_rule(marks: Array, scale: Array, reach: float = 0.9) -> tuple[Array, Array, Array]:
    """(anchors, offsets, log weights) for the whole line, with nodes at anchors + offsets.

    Nodes close in on each of `marks` at every scale, and are measured from it, so that a pole
    there is resolved. Each row is one stretch of the line.
    """
    t, weights, within = _log_distances(scale, reach)
    t, weights = t[within], weights[within]
    marks = jnp.sort(marks)
    # Marks that coincide move together, or a derivative would miss the stretch that opens.
    marks = marks[(marks[:, None] > marks).sum(1)]
    gaps, nearer = jnp.diff(marks)[:, None], jax.nn.sigmoid(-np.abs(t))
    ends, outwards = marks[np.array([0, -1]), None], scale * jnp.exp(t)
    anchors = jnp.where(t < 0, marks[:-1, None], marks[1:, None])
    anchors = jnp.concatenate([anchors, jnp.broadcast_to(ends, (2, len(t)))])
    offsets = jnp.concatenate([-np.sign(t) * gaps * nearer, jnp.stack([-outwards, outwards])])
    lengths = jnp.concatenate([gaps * nearer * (1 - nearer), jnp.stack([outwards, outwards])])

    usable = (offsets != 0) & jnp.isfinite(offsets)
    log_weights = jnp.log(jnp.where(usable, lengths, 1)) + np.log(weights)
    return anchors, jnp.where(usable, offsets, scale), jnp.where(usable, log_weights, -jnp.inf)


def entropy_of(log_density: Callable[[Array], Array], marks: Array) -> Array:
    """-integral of f log f, for a density whose scale is about one.

    A strong pole or a very heavy tail has mass beyond the range of the type. There f is a power of
    the distance, so its logarithm is continued along a straight line.
    """
    reach = 0.5
    anchors, offsets, log_weights = line_rule(marks, jnp.ones_like(marks[0]), reach)
    t, weights, within = _log_distances(marks, reach)
    usable = log_weights > -jnp.inf
    log_f = jnp.maximum(log_density(anchors + offsets), -(largest(marks) ** 0.25))
    log_lengths = jnp.where(usable, log_weights - np.log(weights[within]), 0)

    def continued(values: Array) -> Array:
        def beyond(end: int, inner: int, nodes: np.ndarray) -> Array:
            run = (nodes - t[within][end]) / (t[within][end] - t[within][inner])
            return values[:, end, None] + (values[:, end] - values[:, inner])[:, None] * run

        before, after = t[~within & (t < 0)], t[~within & (t > 0)]
        return jnp.concatenate([beyond(0, 3, before), values, beyond(-1, -4, after)], axis=1)

    usable = jnp.pad(usable, ((0, 0), ((~within).sum() // 2,) * 2), mode="edge")
    mass = weights * jnp.exp(jnp.where(usable, continued(log_f + log_lengths), -jnp.inf))
    return -(mass * continued(log_f)).sum()


def ray_rule(scale: Array, length: Array | None = None) -> tuple[Array, Array]:
    """Distances and weights along a new first axis, from zero to `length` or without end.

    It is a short rule for a bounded integrand that falls off over about `scale`.
    """
    step, nearest = (1 / 4, -28) if is_double(scale) else (3 / 8, -15)
    s = np.arange(-12, 16, step)
    below, above = np.exp(-(s + 3) / 1.5), np.exp((s - 6) / 1.5)
    t, weights = s - below + above, step * (1 + (below + above) / 1.5)
    farthest = 0.7 * math.log(largest(scale)) if length is None else -nearest + 10
    keep = (t > nearest) & (t < farthest)
    t, weights = (x[keep].astype(scale.dtype).reshape(-1, *[1] * scale.ndim) for x in (t, weights))
    if length is None:
        return scale * np.exp(t), scale * (np.exp(t) * weights)
    odds = t - jnp.log1p(length / scale)
    share = jax.nn.sigmoid(odds)
    return length * share, length * share * jax.nn.sigmoid(-odds) * weights
