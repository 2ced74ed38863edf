"""From averaged statistics to the next law, and to the gradient of the log-likelihood."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.gh.coordinates import Blocks, normal_part
from tailmix.fitting.models.gh.e_step import Candidate
from tailmix.fitting.models.gh.parameters import Fixed, Parameters
from tailmix.fitting.models.gh.whitening import Whitening
from tailmix.numerics.backend.kernels import scalars_together
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.gig.argmax import ArgMax, Targets, gig_argmax
from tailmix.numerics.gig.integral import peak


def outer_in(frame: Whitening) -> Callable[[Array, Array], Array]:
    """As much of the outer product of two white vectors as the frame keeps."""
    return lambda left, right: frame.products(left[:, None], right[:, None])


def m_step(
    point: Parameters,
    eta: Blocks,
    fixed: Fixed,
    mixing: Array | None = None,
    argmax: ArgMax = gig_argmax,
) -> tuple[Parameters, Array]:
    """The most likely law for these averages, solved in the whitened frame of `point`.

    It also gives the new unit of Y. `mixing` replaces the first three blocks of eta as the target
    of the mixing law alone.
    """
    frame = point.whitening
    mu, gamma, scatter = normal_part(eta, fixed.symmetric, fixed.holds_mu, outer_in(frame))
    mu, gamma = frame.colour(jnp.stack([mu, gamma], axis=1)).T
    targets = Targets.of_means(eta.mixing() if mixing is None else mixing)
    gig = argmax(targets, fixed.order, fixed.edge)
    gig = choose(fixed.normal, fixed.gig(point.shape), gig)
    new = Parameters.from_gig(point.mu + mu, gamma, frame.fitted(scatter), gig)
    sign = jnp.where(point.shape < 0, -1, 1)[1]
    log_gauge = jax.tree.map(lambda old: old + jnp.log(peak(*gig)), point.log_gauge)
    return new._replace(shape=new.shape.at[1].multiply(sign), log_gauge=log_gauge), peak(*gig)


def scatter_about(point: Parameters, eta: Blocks) -> Array:
    """The mean of (x - mu - gamma y)(x - mu - gamma y)' / y in the white frame."""
    outer, skew = outer_in(point.whitening), point.white_gamma()
    return eta.xx_over_y - outer(eta.x, skew) - outer(skew, eta.x - eta.y * skew)


def score(candidate: Candidate, eta: Blocks) -> Parameters:
    """Fisher's identity: a row's gradient is the posterior mean of its complete-data gradient."""
    point, fixed = candidate.point, candidate.fixed
    frame = point.whitening
    skew = point.white_gamma()
    by_mu, by_gamma = frame.whiten_transposed(
        jnp.stack([eta.x_over_y - skew, eta.x - eta.y * skew])
    )
    height_slopes = eta.log_y, (1 - eta.y) / 2, (1 - eta.inv_y) / 2
    by_gig = tuple(map(jnp.subtract, height_slopes, candidate.width_slopes))
    (by_shape,) = jax.vjp(fixed.gig, tuple(point.shape))[1](by_gig)
    by_shape = jnp.stack(scalars_together(by_shape))
    by_gauge = jax.tree.map(jnp.zeros_like, point.log_gauge)
    return Parameters(by_mu, by_gamma, frame.score(scatter_about(point, eta)), by_shape, by_gauge)
