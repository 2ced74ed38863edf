"""Characteristic values of a material property from tests, as in EN 1990 Annex D."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from tailmix.distributions.normal_gamma.law import NormalGamma
from tailmix.distributions.normal_gamma.observations import read_groups
from tailmix.inputs.checks import (
    Constraint,
    broadcast_shape,
    if_in_percent,
    require,
)
from tailmix.inputs.frames import column_labels
from tailmix.inputs.names import Names, matched
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import is_traced

_probability = Constraint("between 0 and 1", lambda x: (x > 0) & (x < 1), if_in_percent)
_variation = _probability._replace(description="a positive fraction, below 1")


def _one_if_unweighted(x: Numbers, weights: Array) -> Array:
    """A result of weight zero may hold any value, also one that has no logarithm."""
    broadcast_shape(x=np.shape(x), weights=weights.shape)
    return jnp.where((weights == 0) & ~(x > 0), 1, x)


@in_default_settings
def characteristic_value(
    x: Numbers,
    fractile: Numbers = 0.05,
    *,
    coefficient_of_variation: Numbers = None,
    lognormal: bool = False,
    prior: NormalGamma | None = None,
    weights: Numbers = None,
) -> Array:
    """The `fractile` of the predictive law of one more test. The defaults give EN 1990 Table D1.

    Args:
        x: Test results along the last axis. Other axes are groups, as are the columns of a frame.
        fractile: 0.05 for a lower characteristic value, 0.95 for an upper one.
        coefficient_of_variation: Its value as a fraction, if it is known beforehand.
        lognormal: Whether log x is normal, rather than x. A prior then describes log x.
        prior: By default `NormalGamma.eurocode()`.
        weights: How many tests each result counts for.

    Returns:
        The characteristic value of each group.
    """
    groups = Names(column_labels(x))
    (x, weights), fractile = read_groups(x, weights), _probability(fractile, "fractile")
    if lognormal:
        x = x if weights is None else _one_if_unweighted(x, weights)
        require(~np.less_equal(x, 0) if not is_traced(x) else True, "log-normal x must be positive")
        x = jnp.log(x)
    prior = NormalGamma.eurocode() if prior is None else prior
    posterior = prior._in_order_of(groups.value).update(x, weights)
    if coefficient_of_variation is None:
        value = posterior.predictive().icdf(fractile)
    else:
        name = "coefficient_of_variation"
        variation = _variation(matched(groups, coefficient_of_variation, name), name)
        require(posterior.kappa > 0, "the law is still improper: it needs 1 more observation")
        deviation = (
            jnp.sqrt(jnp.log1p(variation**2)) if lognormal else variation * abs(posterior.location)
        )
        deviation = jnp.where(_variation.holds(variation), deviation, jnp.nan)
        value = posterior.location + ndtri(fractile) * deviation * jnp.sqrt(1 + 1 / posterior.kappa)
    return jnp.exp(value) if lognormal else value
