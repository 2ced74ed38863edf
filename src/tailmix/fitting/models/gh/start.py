"""Where the searches of a fit start."""

import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.gh.dispersion import LowRank
from tailmix.fitting.models.gh.options import Options
from tailmix.fitting.models.gh.parameters import Parameters
from tailmix.fitting.models.gh.profile import Profile
from tailmix.fitting.models.gh.whitening import FactorWhitening, Whitening
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.elementary import sinh
from tailmix.numerics.gig.integral import GAMMA_EDGE, INTERIOR, INVERSE_GAMMA_EDGE

# EM hardly moves from a law that is more concentrated than this.
_MOST_CONCENTRATION = 1e4
# A factor model has many local maxima. Other loadings are tried as often as this many cells of data
# allow, within these bounds.
_CELLS_FOR_RESTARTS, _FEWEST_RESTARTS, _MOST_RESTARTS = 2e6, 2, 32


class Restarts(NamedTuple):
    """What the later stages of a fit start from."""

    trapped: Array  # whether EM cannot leave the shape of the caller's start
    usual_shape: Array
    cautious_shape: Array
    loadings: Array | None  # random, in units of each column's scale
    factor_count: Array  # how many of those to try

    def with_other_factors(self, point: Parameters, index: Array) -> Parameters:
        """The point with other loadings, and about the same variance in each column."""
        assert self.loadings is not None
        scale = jnp.sqrt(cast(LowRank, point.whitening.dispersion()).diagonal())
        unit = self.loadings[index]
        log_noise = jnp.log(scale) + jnp.log1p(-jnp.square(unit).sum(1)) / 2
        return point._replace(whitening=FactorWhitening(log_noise, scale[:, None] * unit))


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
    count = jnp.clip(_CELLS_FOR_RESTARTS / (profile.rows * d), _FEWEST_RESTARTS, _MOST_RESTARTS)
    loadings = _random_loadings(start.whitening) if options.init is None else None
    return start, Restarts(trapped, usual, cautious.astype(usual.dtype), loadings, count)


def _random_loadings(frame: Whitening) -> Array | None:
    """Local maxima differ in which columns the factors explain nearly in full. So each start has
    the factors explain a few random columns, and little of the others."""
    if not isinstance(frame, FactorWhitening) or not frame.loadings.size:
        return None
    rng, (d, k) = np.random.default_rng(0), frame.loadings.shape
    loadings = rng.uniform(-0.1, 0.1, (_MOST_RESTARTS, d, k)) / math.sqrt(k)
    for start in loadings:
        columns = rng.choice(d, k, replace=False)
        start[columns] = np.diag(np.sqrt(rng.uniform(0.7, 0.97, k)))
    return jnp.asarray(loadings, frame.loadings.dtype)
