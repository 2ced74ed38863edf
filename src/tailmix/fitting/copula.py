"""Maximum likelihood for the copula of a GH law: the entry point."""

import dataclasses
import functools
import warnings
from typing import Any

import jax.numpy as jnp
import numpy as np

from tailmix.distributions.copula.law import Copula
from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine import loop
from tailmix.fitting.engine.curvature import with_derivatives
from tailmix.fitting.engine.loop import Budget
from tailmix.fitting.engine.model import blank_if_invalid
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.engine.rounds import in_rounds
from tailmix.fitting.engine.status import FitWarning
from tailmix.fitting.models.copula.model import CopulaModel, standard_law
from tailmix.fitting.models.copula.reading import read_log_odds
from tailmix.fitting.models.copula.result import CopulaFamily, copula_warning
from tailmix.fitting.models.gh.family import Family
from tailmix.fitting.models.gh.options import Options, parse
from tailmix.fitting.models.gh.parameters import Fixed
from tailmix.fitting.models.gh.problem import budget_of, fit_fields
from tailmix.fitting.models.gh.profile import Profile, check_profile, profile_of
from tailmix.fitting.models.gh.start import starting_points
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.elementary import frozen

COPULA_FAMILIES = "normal", "t", "skew_t", "nig", "gh"
_OPTIONS_OF_FIT = {"symmetric", "p", "dof", "tolerance"}
_STARTING_SHAPES = {"nig": (-0.5, 1.5), "gh": (-1.5, 1.0)}  # (p, omega); or else that of a t law
_STARTING_DOF = 6


@in_default_settings
def fit_copula(
    u: Numbers, family: str = "t", *, weights: Numbers = None, max_steps: int = 1000, **options: Any
) -> Fit:
    """Fit a copula by maximum likelihood in all its parameters. It works under jit, vmap and grad.

    Args:
        u: Shape (n, d), strictly between 0 and 1, as `pseudo_observations` gives. NaN marks a
            missing cell.
        family: "normal", "t", "skew_t", "nig" or "gh".
        weights: One for each row.
        max_steps: The most passes over the data.
        options: symmetric, p, dof and tolerance, as for `fit`.

    Returns:
        A `Fit` whose `dist` is a `Copula`. Its law has a correlation matrix as its dispersion. An
        eager call warns unless the `status` is `CONVERGED`.

    Example:
        >>> law = tm.MultivariateGH.student_t([0.0, 0.0], [[1.0, 0.6], [0.6, 1.0]], 3.0)
        >>> u = tm.pseudo_observations(law.sample(jax.random.key(0), 500))
        >>> print(f"{tm.fit_copula(u).dist.law.dispersion[0, 1]:.1f}")
        0.6
    """
    fit, warning = quiet_copula_fit(u, family, weights=weights, max_steps=max_steps, **options)
    if warning:
        warnings.warn(warning, FitWarning, stacklevel=3)
    return fit


def quiet_copula_fit(
    u: Numbers, name: str, *, weights: Numbers = None, max_steps: int = 1000, **options: Any
) -> tuple[Fit, str | None]:
    """`fit_copula`, which returns its warning instead of issuing it."""
    if unknown := set(options) - _OPTIONS_OF_FIT:
        raise TypeError(f"fit_copula has no options {sorted(unknown)}")
    if name not in COPULA_FAMILIES:
        raise ValueError(f"family must be one of {list(COPULA_FAMILIES)}, got {name!r}")
    table = read_log_odds(u, weights)
    family, parsed = parse(name, table, mu=np.zeros(()), max_steps=max_steps, **options)
    shape = np.array(_STARTING_SHAPES.get(name, (-_STARTING_DOF / 2, 0)), parsed.usual_shape.dtype)
    inputs = table.rows, parsed._replace(usual_shape=shape)
    rows, constant_options = frozen(inputs) if (traced := is_traced(inputs)) else inputs

    model, budget, profile, state = _begin(rows, constant_options, family)
    if not is_traced(profile):
        check_profile(profile, family, table.columns, "u")
    state = in_rounds(functools.partial(_run, model, rows, budget), state, 4 * rows.work_a_pass())
    fit = _finish(model, state, profile, (table.rows, parsed.fixed) if traced else None)
    warning = None if is_traced(fit) or fit.converged else copula_warning(fit, family)
    return fit._with_columns(table.columns), warning


@functools.partial(jit_on_any_mesh, static=1)
def _begin(
    rows: Rows, options: Options, family: Family
) -> tuple[CopulaModel, Budget, Profile, loop.State]:
    profile = profile_of(rows, jnp.zeros_like(options.fixed.mu), None, shrunk=False)
    start = starting_points(profile, options)[0]
    model = CopulaModel(start, options.fixed, family)
    return model, budget_of(profile, options), profile, loop.init(model)


_run = jit_on_any_mesh(loop.run_in_lanes)


@jit_on_any_mesh
def _finish(
    model: CopulaModel, state: loop.State, profile: Profile, live: tuple[Rows, Fixed] | None
) -> Fit:
    """`live` holds the inputs whose derivatives the result is to follow."""
    outcome = loop.result(model, state)
    if live is not None:
        model = dataclasses.replace(model, fixed=live[1])
        outcome = with_derivatives(outcome, model, live[0])
    outcome = blank_if_invalid(outcome)
    copula = Copula._unchecked(standard_law(model.family, outcome.point, model.fixed))
    fields = fit_fields(outcome, profile, state.steps)
    return Fit(dist=copula, history=None, model=CopulaFamily(model.family), **fields)
