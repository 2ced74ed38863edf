"""A fitted law, for people to read."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.gh.dispersion import LowRank, structure
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.distributions.mixing.base import PointMass
from tailmix.inputs.frames import Labels
from tailmix.numerics.linalg import outer
from tailmix.text import text_table

MOST_COLUMNS_SHOWN = 30
MOST_COLUMNS_CORRELATED = 12
_MOST_FACTORS_SHOWN = 6


def summary_of(law: NormalMixture, columns: Labels | None) -> str:
    d = law.dimension
    names = list(columns or (["x"] if not law.event_shape else [f"x[{i}]" for i in range(d)]))
    parameters, moments, correlation, has_shortfall = jax.device_get(_statistics(law._unnamed()))
    parts = ["\n".join(mixing_line(law) + _infinite_moments(moments, has_shortfall, names))]

    header = ["", "mean", "std", "skewness", "excess kurtosis", "mu", "gamma", "dispersion"]
    table = np.concatenate([moments, parameters]).T
    parts.append(named_table(header, names, table))
    if isinstance(law.dispersion, LowRank) and law.dispersion.loadings.size:
        loadings = np.asarray(law.dispersion.loadings)[:, :_MOST_FACTORS_SHOWN]
        header = ["loadings", *(f"factor {k + 1}" for k in range(loadings.shape[1]))]
        parts.append(named_table(header, names, loadings))
    elif correlation is not None:
        title = "correlation" if np.isfinite(moments[1]).all() else "dispersion, scaled"
        cells = [[f"{value:.3f}" for value in row] for row in correlation]
        parts.append(named_table([title, *names[: len(cells)]], names[: len(cells)], cells))
    return "\n\n".join(parts) if parts[0] else "\n" + "\n\n".join(parts[1:])


@jax.jit
def _statistics(law: NormalMixture) -> tuple[Array, Array, Array | None, Array]:
    moments = law.mean(), law.std(), law.skewness(), law.excess_kurtosis()
    correlation = None
    if isinstance(law, MultivariateGH) and law.dimension > 1:
        shown = law._selected(np.arange(min(law.dimension, MOST_COLUMNS_CORRELATED)))
        scale = jnp.sqrt(shown._diagonal())
        scaled = structure(shown.dispersion).dense() / outer(scale, scale)
        correlation = jnp.where(jnp.isfinite(moments[1]).all(), shown.correlation(), scaled)
    lower_tail_power = jnp.where(law.gamma < 0, 1, 0.5)
    has_shortfall = (law.gamma > 0) | law._has_moment(lower_tail_power)
    parameters = law.mu, law.gamma, law._diagonal()
    rows = (jnp.stack(values).reshape(len(values), -1) for values in (parameters, moments))
    return *rows, correlation, has_shortfall.ravel()  # pyright: ignore[reportReturnType]


def mixing_line(law: NormalMixture) -> list[str]:
    if isinstance(law.mixing, PointMass):
        return []
    p, a, b = map(float, law.mixing._gig())
    dof = f"   degrees of freedom {-2 * p:.5g}" if a == 0 else ""
    return [f"mixing law: p {p:.5g}   a {a:.5g}   b {b:.5g}{dof}"]


def _infinite_moments(
    moments: np.ndarray, has_shortfall: np.ndarray, names: list[str]
) -> list[str]:
    if np.isnan(moments[1]).any():  # the law is invalid
        return []
    lines = []
    for what, exists in (
        ("mean is infinite or undefined", np.isfinite(moments[0])),
        ("variance is infinite", np.isfinite(moments[1])),
        ("expected shortfall is infinite", has_shortfall),
    ):
        if not exists.all():
            affected = ", ".join(np.array(names)[~exists][:MOST_COLUMNS_SHOWN])
            lines.append(f"The fitted {what}{f' for {affected}' * bool(exists.any())}.")
    return lines


def named_table(
    header: list[str], names: list[str], values: Iterable[Iterable[float | str]]
) -> str:
    rows = [[name, *row] for name, row in zip(names, values, strict=True)]
    rest = len(rows) - MOST_COLUMNS_SHOWN
    table = text_table(header, rows[:MOST_COLUMNS_SHOWN])
    return f"{table}\nand {rest} more columns" if rest > 0 else table
