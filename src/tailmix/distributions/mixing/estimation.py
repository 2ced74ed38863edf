"""From averages or a sample to the most likely GIG law."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.sample import average
from tailmix.inputs.checks import coordinate_vector, require
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.elementary import epsilon, exp_excess, frozen, log_ratio
from tailmix.numerics.gig.argmax import Targets, gig_argmax
from tailmix.numerics.gig.integral import converges

STATISTICS = "log y", "1/y", "y"


def checked_targets(eta: Numbers) -> Targets:
    """With errors that name the condition that eta breaks."""
    eta = coordinate_vector(eta, "eta", *STATISTICS)
    if not is_traced(eta):
        log, inverse, mean = np.moveaxis(np.asarray(eta), -1, 0)
        require(np.isfinite(log), "eta1 = E[log Y] must be finite")
        require((inverse > 0) & (mean > 0), "eta2 = E[1/Y] and eta3 = E[Y] must be positive")
        require(np.log(inverse) + np.log(mean) > 0, "no law has eta2 * eta3 <= 1")
        between = (-np.log(inverse) < log) & (log < np.log(mean))
        require(between, "no law has eta1 outside (-log eta2, log eta3)")
    return jax.jit(Targets.of_means)(eta)


@jax.jit
def targets_of_sample(y: Array, weights: Array) -> Targets:
    """From deviations of log y, since the gaps of a concentrated sample are far below its level."""
    centre = frozen(jnp.exp(average(jnp.log(y), weights)))
    deviation = log_ratio(y, centre)
    shift = average(deviation, weights)
    upper, lower = map(jnp.log1p, average(exp_excess(deviation - shift), weights))
    rounding = 16 * epsilon(y) * jnp.maximum(upper, lower) ** 0.5
    return Targets(jnp.log(centre) + shift, upper, lower, rounding)


def most_likely(targets: Targets, order: Array | float, edge: int) -> tuple[Array, Array, Array]:
    """`gig_argmax` over a batch."""
    p, a, b = _argmax(targets, order, edge)
    require(converges(p, a, b), "no law of this type has an infinite mean where eta has one")
    return p, a, b


@functools.partial(jax.jit, static_argnums=2)
def _argmax(targets: Targets, order: Array, edge: int) -> tuple[Array, Array, Array]:
    def solve(order: Array, *fields: Array) -> tuple[Array, Array, Array]:
        return gig_argmax(Targets(*fields), order, jnp.array(edge))

    return jnp.vectorize(solve)(jnp.asarray(order, targets.mean_log.dtype), *targets)
