"""Clustering by a finite mixture of GH laws: the entry point."""

import operator
import warnings
from collections.abc import Iterable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.fitting.data.chunks import Chunks
from tailmix.fitting.data.reading import read
from tailmix.fitting.engine.status import FitWarning
from tailmix.fitting.models.gh.family import Family
from tailmix.fitting.models.gh.options import parse
from tailmix.fitting.models.gh.profile import Profile, check_profile
from tailmix.fitting.models.mixture.result import MixtureFit, mixture_warning
from tailmix.fitting.models.mixture.solve import MixtureProblem, first_look, overlap, solve
from tailmix.inputs.frames import check_same_rows
from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import is_traced, require_concrete
from tailmix.numerics.elementary import frozen

_OPTIONS_OF_FIT = {"symmetric", "p", "dof", "diagonal", "factors", "tolerance"}


@in_default_settings
def fit_mixture(
    x: Numbers,
    k: int | Iterable[int],
    family: str = "t",
    *,
    weights: Numbers = None,
    labels: Numbers = None,
    criterion: Literal["bic", "icl"] = "bic",
    starts: int | None = None,
    key: Array | None = None,
    max_steps: int = 5000,
    **options: Any,
) -> MixtureFit:
    """Fit a mixture of k laws by maximum likelihood. With one k, it works under jit, vmap and grad.

    Args:
        x: Shape (n,) or (n, d). NaN marks a missing cell.
        k: The number of components, or several numbers to choose from.
        family: That of the components, as for `fit`.
        weights: One for each row.
        labels: For each row its component, from 0 to k - 1; or -1 or NaN where that is not known.
        criterion: Chooses among several k. "icl" adds to the BIC a penalty for overlap.
        starts: How many starts to try briefly. The best few are then finished. The default is
            from 32 to 192, and the more the smaller the data.
        key: Draws the starts. The default is always the same one.
        max_steps: The most passes over the data in finishing them.
        options: symmetric, p, dof, diagonal, factors and tolerance, as for `fit`.

    Returns:
        A `MixtureFit`, whose `dist` is a `Mixture`. Without labels, the heaviest component is
        first. An eager call warns unless its `status` is `CONVERGED`.

    Example:
        >>> law = tm.Mixture([0.7, 0.3], tm.GH.student_t([0.0, 10.0], 1.0, 5.0))
        >>> x = law.sample(jax.random.key(0), 300)
        >>> print(tm.fit_mixture(x, 2).dist.classify([0.0, 10.0]))
        [0 1]
    """
    if unknown := set(options) - _OPTIONS_OF_FIT:
        raise TypeError(f"fit_mixture has no options {sorted(unknown)}")
    if criterion not in ("bic", "icl"):
        raise ValueError(f"criterion must be 'bic' or 'icl', got {criterion!r}")
    if isinstance(x, Chunks):
        raise ValueError("fit_mixture needs its rows in memory; fit a sample of them")
    if starts is not None and operator.index(starts) < 1:
        raise ValueError(f"starts must be at least 1, got {starts}")
    counts = _component_counts(k)
    table = read(x, weights, covariates=_read_labels(labels, x, min(counts)), pad=False)
    plain = table._replace(rows=table.rows.replace(covariates=None))
    kind, parsed = parse(family, plain, max_steps=max_steps, **options)
    rows = kind.readable(table.rows)
    profile = first_look(frozen(rows) if is_traced(rows) else rows, kind.factors)
    if len(counts) > 1:
        require_concrete("a choice of k", "it decides the shape of the result", profile, parsed)
    if not is_traced(profile):
        check_profile(profile, kind, table.columns)
        _check_enough_rows(profile, kind, min(counts))

    key = jax.random.key(0) if key is None else key
    problem = MixtureProblem(rows, profile, parsed, kind, most=max(counts), starts=starts, key=key)
    fit = solve(problem, counts[0]).fit if len(counts) == 1 else _best(problem, counts, criterion)
    if not is_traced(fit) and not fit.converged:
        warnings.warn(mixture_warning(fit, kind), FitWarning, stacklevel=3)
    return fit._with_columns(table.columns)


def _component_counts(k: Any) -> list[int]:
    require_concrete("k", "it decides the shape of the result", k)
    try:
        counts = sorted({operator.index(n) for n in (k if np.iterable(k) else [k])})
    except TypeError:
        counts = []
    if not counts or counts[0] < 1:
        raise ValueError(f"k must be a positive integer, or several, got {k!r}")
    return counts


def _read_labels(labels: Numbers, x: Numbers, k: int) -> Array | np.ndarray | None:
    """One column, with -1 where the component is not known."""
    if labels is None:
        return None
    check_same_rows(x, labels, "labels")
    try:
        known = as_numbers(labels, "labels")
    except ValueError as error:
        raise ValueError(f"{error}. Number the classes, as pandas.factorize does.") from None
    if np.shape(known) != (n := len(as_numbers(x, "x")),):
        raise ValueError(f"labels must have shape ({n},), one a row, got {np.shape(known)}")
    if is_traced(known):
        return jnp.nan_to_num(known, nan=-1)[:, None]
    known = np.nan_to_num(np.asarray(known), nan=-1)
    if not (valid := np.isin(known, range(-1, k))).all():
        raise ValueError(
            f"labels must be from 0 to {k - 1}, or -1 or NaN if not known, but row "
            f"{valid.argmin()} has {known[valid.argmin()]:g}"
        )
    return known[:, None]


def _check_enough_rows(profile: Profile, family: Family, k: int) -> None:
    if (rows := max(float(profile.rows), float(profile.weight))) < k * (family.rank + 2):
        raise ValueError(
            f"x has {rows:.0f} usable rows, but {k} components need {k * (family.rank + 2)}. Use a "
            "smaller k, or diagonal=True."
        )


def _best(problem: MixtureProblem, counts: list[int], criterion: str) -> MixtureFit:
    solutions, table = [solve(problem, k) for k in counts], []
    for k, solution in zip(counts, solutions, strict=True):
        bic = float(solution.fit.bic) if solution.fit.usable else np.nan
        table.append(
            [k, bic, bic + 2 * float(overlap(problem.rows, solution.model, solution.point))]
        )
    values = np.array(table)[:, 1 if criterion == "bic" else 2]
    fit = solutions[np.nan_to_num(values, nan=np.inf).argmin()].fit
    return fit._with(comparison=jnp.asarray(table, fit.log_likelihood.dtype))
