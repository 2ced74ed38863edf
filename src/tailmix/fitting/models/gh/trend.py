"""A first look at a regression: whether its covariates determine it, and slopes to start from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from tailmix.fitting.data.reading import name_column
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine.model import Data
from tailmix.fitting.models.gh.profile import Profile, inverse_factor
from tailmix.fitting.models.gh.regression import without_trend
from tailmix.inputs.frames import Labels
from tailmix.numerics.backend.trees import Tree
from tailmix.numerics.elementary import epsilon
from tailmix.numerics.linalg import diagonal, matmul, outer

_FAULTS = (
    "has values too far apart for {dtype}",
    "is constant, and the fit has its own intercept; drop it",
    "is collinear with the intercept and earlier columns; drop it",
)


class Trend(NamedTuple):
    slopes: Array
    whitening: Array  # of the covariates
    faults: Array  # for each of `_FAULTS`, which covariates have it


class Detrended(NamedTuple):
    """The residuals of some data, as `Data`."""

    data: Data
    slopes: Array

    def total(self, term: Callable[..., Tree], *arguments: Any) -> Tree:
        return self.data.total(_of_residuals, Partial(term), self.slopes, arguments)

    def loop(
        self, going: Callable[[Tree], ArrayLike], body: Callable[[Tree], Tree], state: Tree
    ) -> Tree:
        return self.data.loop(going, body, state)


def _of_residuals(rows: Rows, term: Callable[..., Tree], slopes: Array, arguments: tuple) -> Tree:
    return term(without_trend(rows, slopes), *arguments)


def _moments(rows: Rows, centre: Array, scale: Array) -> tuple[Array, Array]:
    """The products of (1, z) with (1, z) and with x, under weights that distrust outliers in x."""
    assert rows.covariates is not None
    weights = rows.counted_weights()
    deviation = jnp.where(jnp.isnan(rows.x) | (weights == 0)[:, None], 0, rows.x - centre)
    trust = weights / (4 + jnp.square(deviation / scale).mean(1))
    z = jnp.concatenate([jnp.ones_like(trust)[:, None], rows.covariates], axis=1)
    return matmul(z.T, z * trust[:, None]), matmul(z.T, deviation * trust[:, None])


def trend_of(data: Data, profile: Profile, holds_mu: Array, mu: Array) -> Trend:
    """By one step of robust least squares. `profile` is that of the responses."""
    centre = jnp.where(holds_mu, mu, profile.centre)
    spread = jnp.sqrt(jnp.square(profile.scale) + jnp.square(centre - profile.centre))
    squares, cross = data.total(_moments, centre, spread)
    squares, cross = squares / squares[0, 0], cross / squares[0, 0]
    mean = jnp.where(holds_mu, 0, squares[0, 1:])
    scatter = squares[1:, 1:] - outer(mean, mean)
    size = diagonal(squares[1:, 1:])
    whitening, collinear = inverse_factor(scatter, size)
    constant = diagonal(scatter) <= 64 * epsilon(size) * size
    slopes = matmul(whitening.T, matmul(whitening, cross[1:] - outer(mean, cross[0])))
    return Trend(slopes, whitening, jnp.stack([~jnp.isfinite(size), constant, collinear]))


def check_trend(faults: Array, names: Labels | None, dtype: np.dtype) -> None:
    if len(found := np.argwhere(np.asarray(faults))):
        fault, column = found[0].tolist()
        reason = _FAULTS[fault].format(dtype=dtype)
        raise ValueError(f"{name_column(names, column, 'covariates')} {reason}")
