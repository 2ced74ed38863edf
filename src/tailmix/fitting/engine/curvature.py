"""What the curvature of a model's objective gives: the derivatives of its maximum, the gain that
remains, and the covariance of its estimates."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from tailmix.fitting.engine.model import Data, Evaluation, Model, Outcome, Point
from tailmix.fitting.engine.status import Status
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.elementary import epsilon
from tailmix.numerics.linalg import invert_positive, matmul

_MOST_SOLVER_STEPS = 2000


def evaluate_moved(model: Model, data: Data, point: Point, change: Array) -> Evaluation:
    """The evaluation at a flat change in the local coordinates of `point`, with a flat score."""
    moved, pull_back = jax.vjp(functools.partial(moved_by, model, point), change)
    found = model.evaluate(moved, model.sums(moved, data))
    return found._replace(score=pull_back(found.score)[0])


def moved_by(model: Model, point: Point, change: Array) -> Point:
    return model.moved(point, ravel_pytree(point)[1](change))


def no_change(point: Point) -> Array:
    return jnp.zeros_like(ravel_pytree(point)[0])


def remaining_gain(model: Model, data: Data, point: Point, change: Array) -> Array:
    """What a Newton step from `change` would gain; inf where the objective is not concave."""
    score, hessian = jax.linearize(lambda x: evaluate_moved(model, data, point, x).score, change)
    gain = (score * _newton_step(hessian, score)).sum() / 2
    return jnp.where(gain >= 0, gain, jnp.inf)


@eqx.filter_custom_jvp
def as_maximum(
    problem: tuple[Model, Data], point: Point, log_likelihood: Array, is_maximum: Array
) -> tuple[Point, Array]:
    """The point and its log-likelihood, with the derivatives in the model and the data that keep
    its score at zero. They are NaN unless `is_maximum`, and are traced only when they are taken."""
    return point, log_likelihood


def with_derivatives(outcome: Outcome, model: Model, data: Data) -> Outcome:
    """`as_maximum` for an outcome, which has derivatives if it has converged."""
    converged = outcome.status == Status.CONVERGED.code
    point, value = as_maximum((model, data), outcome.point, outcome.log_likelihood, converged)
    return outcome._replace(point=point, log_likelihood=value)


@as_maximum.def_jvp
@in_default_settings
def _(primals: tuple, tangents: tuple) -> tuple:
    point, log_likelihood = as_maximum(*primals)
    problem, zero = primals[0], no_change(point)
    leaves, structure = jax.tree.flatten(problem)
    slopes = structure.flatten_up_to(tangents[0])
    moving = [index for index, slope in enumerate(slopes) if slope is not None]

    def outputs(values: list[Array], change: Array) -> tuple[Array, tuple[Point, Array]]:
        replaced = dict(enumerate(leaves)) | dict(zip(moving, values, strict=True))
        model, data = structure.unflatten(replaced.values())
        found = evaluate_moved(model, data, point, change)
        return found.score, (moved_by(model, point, change), found.log_likelihood)

    values, directions = [leaves[i] for i in moving], [slopes[i] for i in moving]
    linear, at_rest = jax.linearize(outputs, values, zero)[1], list(map(jnp.zeros_like, values))
    nan_unless_maximum = jnp.where(primals[3], 1, jnp.nan).astype(zero.dtype)
    # On both sides, because the solver swallows a NaN and reverse mode runs this backwards.
    pull = nan_unless_maximum * linear(directions, zero)[0]
    change = nan_unless_maximum * _newton_step(lambda x: linear(at_rest, x)[0], pull)
    return (point, log_likelihood), linear(directions, change)[1]


def _newton_step(hessian: Callable[[Array], Array], score: Array) -> Array:
    """-H^-1 score. Directions that change nothing are a null space, which CG never enters."""
    return lax.custom_linear_solve(
        lambda x: -hessian(x), score, _conjugate_gradients, symmetric=True
    )


def _conjugate_gradients(operator: Callable[[Array], Array], right: Array) -> Array:
    """From zero. JAX's own compiles the operator a second time, for its first residual."""
    size = jnp.square(right).sum()
    enough, most = epsilon(right) ** 1.4 * size, min(20 * right.size, _MOST_SOLVER_STEPS)

    def step(state: tuple) -> tuple:
        x, residual, direction, size, count = state
        image = operator(direction)
        length = size / (direction * image).sum()
        residual -= length * image
        new_size = jnp.square(residual).sum()
        x, direction = x + length * direction, residual + new_size / size * direction
        return x, residual, direction, new_size, count + 1

    def going(state: tuple) -> Array:
        *_, size, count = state
        return (size > enough) & (count < most)

    return lax.while_loop(going, step, (jnp.zeros_like(right), right, right, size, 0))[0]


class Uncertainty(NamedTuple):
    estimates: Array
    covariance: Array
    jacobian: Array  # of the estimates, with a row for each coordinate
    inverse_information: Array  # the covariance of the coordinates
    log_likelihood: Array  # of the data at the point
    rounding: Array  # of that
    weight: Array
    remaining_gain: Array


def uncertainty(
    model: Model,
    data: Data,
    point: Point,
    estimates_at: Callable[[Point], Array],
    *,
    coordinates: np.ndarray,
    redundant: bool = False,
) -> Uncertainty:
    """The covariance of a vector function of the maximum, from the observed information.

    `coordinates` lists the flat local coordinates that may move. They are `redundant` if some
    combination of them changes nothing.
    """

    def score_and_estimates(change: Array) -> tuple[tuple[Array, Array], Evaluation]:
        found = evaluate_moved(model, data, point, change)
        return (found.score[coordinates], estimates_at(moved_by(model, point, change))), found

    zero = no_change(point)
    (score, estimates), linear, found = jax.linearize(score_and_estimates, zero, has_aux=True)
    hessian, jacobian = lax.map(lambda place: linear(zero.at[place].set(1)), coordinates)
    # A coordinate that is fixed has a row of zeros.
    information = jnp.diag(jnp.diagonal(hessian) == 0) - hessian
    if redundant:
        inverse = jnp.linalg.pinv(information, hermitian=True, rtol=epsilon(zero) ** 0.6)
    else:
        inverse = invert_positive(information)
    jacobian = jnp.where(jnp.abs(jacobian) > 64 * epsilon(zero) * jnp.abs(estimates), jacobian, 0)
    return Uncertainty(
        estimates=estimates,
        covariance=matmul(matmul(jacobian.T, inverse), jacobian),
        jacobian=jacobian,
        inverse_information=inverse,
        log_likelihood=found.log_likelihood,
        rounding=found.rounding,
        weight=found.weight,
        remaining_gain=matmul(matmul(score, inverse), score) / 2,
    )
