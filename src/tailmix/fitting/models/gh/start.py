"""Where the searches of a fit start."""

import itertools
import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.fitting.models.gh.options import Options
from tailmix.fitting.models.gh.parameters import Fixed, Parameters
from tailmix.fitting.models.gh.profile import Profile
from tailmix.fitting.models.gh.whitening import FactorWhitening, Whitening
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.elementary import sinh
from tailmix.numerics.gig.integral import GAMMA_EDGE, INTERIOR, INVERSE_GAMMA_EDGE

# EM hardly moves from a law that is more concentrated than this.
_MOST_CONCENTRATION = 1e4
# A factor model has many local maxima, and the more so with few columns. Other loadings are tried
# as often as either of the first two allows, when divided by the cells or the columns of the data.
_CELLS_FOR_RESTARTS, _COLUMNS_FOR_RESTARTS, _MOST_RESTARTS = 2e6, 256, 32
_EXPLAINED_SHARE = 0.85
_SKEW_RESTARTS, _LIGHT_CONCENTRATION = 1 / 8, 50  # for each of those; and their start


class Restarts(NamedTuple):
    """What the later stages of a fit start from."""

    trapped: Array  # whether EM cannot leave the shape of the caller's start
    usual_shape: Array
    cautious_shape: Array
    loadings: Array | None  # in units of each column's scale
    factor_count: Array  # how many of those to try

    def factor_start(
        self, best: Parameters, fixed: Fixed, index: Array
    ) -> tuple[Array, Parameters]:
        """Whether there is a start of this number for a factor model, and that start."""
        assert self.loadings is not None
        frame = cast(FactorWhitening, best.whitening)
        unit = self.loadings[index % len(self.loadings)]
        scale = jnp.sqrt(frame.dispersion().diagonal())
        log_noise = jnp.log(scale) + jnp.log1p(-jnp.square(unit).sum(1)) / 2
        shape = jnp.where(best.concentration() < _MOST_CONCENTRATION, best.shape, self.usual_shape)
        other = best._replace(
            whitening=FactorWhitening(log_noise, scale[:, None] * unit), shape=shape
        )

        # With light tails, gamma Y can serve as one more factor.
        noise = jnp.exp(frame.log_scale)
        gamma = jnp.sign(unit[:, 0]) * noise * math.sqrt(_LIGHT_CONCENTRATION) / 2
        light = fixed.light_shape(_LIGHT_CONCENTRATION)
        as_factor = best._replace(mu=best.mu + best.gamma - gamma, gamma=gamma, shape=light)
        last = self.factor_count * (1 + _SKEW_RESTARTS * (~fixed.symmetric & ~fixed.holds_mu))
        start = choose(index < self.factor_count, other, fixed.keep(best, as_factor))
        return index + 0.5 < last, start


def starting_points(profile: Profile, options: Options) -> tuple[Parameters, Restarts]:
    """The start of the main search, which is NaN for invalid data, and those of the others."""
    fixed, usual = options.fixed, options.starting_shape()
    start = Parameters(profile.centre, jnp.zeros_like(profile.centre), profile.whitening, usual)
    trapped = jnp.array(False)
    if options.init is not None:
        start = fixed.keep(start, Parameters.from_law(options.init))
        p, omega = sinh(start.shape)
        outside = (p * fixed.edge < 0) | ~(start.concentration() < jnp.inf) | ~(abs(p) + omega > 0)
        start = start._replace(shape=jnp.where(outside, usual, start.shape))
        # EM cannot leave the normal limit, nor a boundary on which Y has no mean.
        trapped = (omega == 0) & (fixed.edge == INTERIOR) & (jnp.abs(p) <= 1)
        trapped = ~fixed.normal & (trapped | (start.concentration() > _MOST_CONCENTRATION))
    # Nor can it leave gamma = 0 when the posterior of Y has no mean there, which is for p > -1/2.
    stuck = (fixed.edge == INVERSE_GAMMA_EDGE) & (start.shape[0] > -0.55) & ~fixed.symmetric
    slight = 1e-4 * jnp.exp(start.whitening.log_scale)
    start = start._replace(
        mu=jnp.where(fixed.holds_mu, fixed.mu, start.mu),
        gamma=jnp.where(stuck & (start.gamma == 0), slight, start.gamma),
        log_gauge=None if options.shrinkage is None else jnp.zeros_like(profile.weight),
    )
    start = choose(profile.valid, start, jax.tree.map(lambda x: x * jnp.nan, start))

    d = len(start.mu)
    light_tailed_p = jnp.where(fixed.edge == GAMMA_EDGE, math.asinh(d / 2 + 10), math.asinh(-4))
    cautious = jnp.where(jnp.isinf(fixed.order), jnp.stack([light_tailed_p, 0]), usual)
    loadings = _other_loadings(start.whitening) if options.init is None else None
    count = jnp.maximum(_CELLS_FOR_RESTARTS / profile.rows, _COLUMNS_FOR_RESTARTS) / d
    count = jnp.minimum(jnp.ceil(count), 0 if loadings is None else len(loadings))
    return start, Restarts(trapped, usual, cautious.astype(usual.dtype), loadings, count)


def _other_loadings(frame: Whitening) -> Array | None:
    """Local maxima differ in which columns the factors explain nearly in full. So each start has
    the factors explain a few other columns, and little of the others."""
    if not isinstance(frame, FactorWhitening) or not frame.loadings.size:
        return None
    rng, (d, k) = np.random.default_rng(0), frame.loadings.shape
    if math.comb(d, k) <= _MOST_RESTARTS:
        choices = list(itertools.combinations(range(d), k))
    else:
        choices = [rng.choice(d, k, replace=False) for _ in range(_MOST_RESTARTS)]
    loadings = rng.uniform(-0.1, 0.1, (len(choices), d, k)) / math.sqrt(k)
    for start, columns in zip(loadings, choices, strict=True):
        start[np.array(columns)] = math.sqrt(_EXPLAINED_SHARE) * np.eye(k)
    return jnp.asarray(loadings, frame.loadings.dtype)
