"""Goodness of fit, through the probability integral transform."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.law import Law
from tailmix.distributions.base.scalar import ScalarLaw
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.fitting.data.reading import data_labels, law_and_events, name_column
from tailmix.fitting.engine.result import Fit
from tailmix.inputs.frames import Labels
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import has_values, is_traced
from tailmix.text import text_table


class _Statistics(NamedTuple):
    transformed: Array
    kolmogorov_smirnov: Array
    anderson_darling: Array


class GoodnessOfFit(_Statistics):
    """A tuple of three, which prints with the columns' names.

    Attributes:
        transformed: cdf(x), which is uniform if the law is right.
        kolmogorov_smirnov: The largest gap between the law's cdf and the data's, for each column.
        anderson_darling: A squared gap that gives more weight to the tails, for each column.
    """

    columns: Labels | None = None

    def __repr__(self) -> str:
        if self.columns is None or not has_values(self) or self.transformed.ndim > 2:
            return super().__repr__()
        statistics = np.ravel(self.kolmogorov_smirnov), np.ravel(self.anderson_darling)
        rows = list(zip(self.columns, *statistics, strict=True))
        return text_table(("", "Kolmogorov-Smirnov", "Anderson-Darling"), rows)


@in_default_settings
def goodness_of_fit(law: Law | Fit, x: Numbers) -> GoodnessOfFit:
    """Compare data with a law, column by column.

    Args:
        law: A scalar law, a `MultivariateGH` or a fit.
        x: One event a row. NaN cells are left out.

    Returns:
        The probability integral transform and two statistics. Tabulated critical values assume a
        law that was not fitted to x; otherwise they are too lenient.
    """
    columns = getattr(law, "columns", None) or data_labels(x)
    tested, x = law_and_events(law, x)
    if not is_traced(x) and (empty := np.isnan(x).all(0).ravel()).any():
        raise ValueError(f"{name_column(columns, empty.argmax())} has no values")
    if isinstance(tested, MultivariateGH):
        tested = tested._margins()
    if tested.event_shape:
        raise ValueError(f"a {type(tested).__name__} of vectors is checked one margin at a time")
    result = GoodnessOfFit(*_statistics(tested, x))
    result.columns = columns if np.size(result.anderson_darling) == len(columns or ()) else None
    return result


@jit_on_any_mesh
def _statistics(law: ScalarLaw, x: Array) -> tuple[Array, Array, Array]:
    below, above = law.log_cdf(x), law.log_sf(x)
    n = (~jnp.isnan(x)).sum(0)
    rank = jnp.arange(1, len(x) + 1).reshape(-1, *[1] * (x.ndim - 1))
    # Sorting puts NaN last, after the n ranks that count.
    rising, falling = jnp.sort(below, axis=0), -jnp.sort(-above, axis=0)
    distance = jnp.abs(jnp.exp(rising) - (rank - 0.5) / n) + 0.5 / n
    terms = (2 * rank - 1) / n * rising + (2 * (n - rank) + 1) / n * falling + 1
    used = rank <= n
    statistics = distance.max(0, where=used, initial=0), -terms.sum(0, where=used)
    return jnp.exp(below), *jax.tree.map(lambda x: jnp.where(n > 0, x, jnp.nan), statistics)
