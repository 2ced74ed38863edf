"""Goodness of fit, through the probability integral transform."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.distributions.gh.univariate import GH
from tailmix.fitting.data.reading import law_and_events
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.settings import in_default_settings


class GoodnessOfFit(NamedTuple):
    transformed: Array  # cdf(x), which is uniform if the law is right
    kolmogorov_smirnov: Array
    anderson_darling: Array


@in_default_settings
def goodness_of_fit(law: Any, x: Numbers) -> GoodnessOfFit:
    """Compare the rows of x with a law or a fit, column by column. NaN cells are left out.

    Tabulated critical values assume a law that was not fitted to x; otherwise they are too lenient.
    """
    law, x = law_and_events(law, x)
    if isinstance(law, MultivariateGH):  # the batch of its coordinates' laws
        law = GH._unchecked(law.mu, law._gamma, law._diagonal(), law.mixing)
    below, above = law.log_cdf(x), law.log_sf(x)
    n = (~jnp.isnan(x)).sum(0)
    rank = jnp.arange(1, len(x) + 1).reshape(-1, *[1] * (x.ndim - 1))
    # Sorting puts NaN last, after the n ranks that count.
    rising, falling = jnp.sort(below, axis=0), -jnp.sort(-above, axis=0)
    distance = jnp.abs(jnp.exp(rising) - (rank - 0.5) / n) + 0.5 / n
    terms = (2 * rank - 1) / n * rising + (2 * (n - rank) + 1) / n * falling + 1
    used = rank <= n
    return GoodnessOfFit(
        jnp.exp(below), distance.max(0, where=used, initial=0), -terms.sum(0, where=used)
    )
