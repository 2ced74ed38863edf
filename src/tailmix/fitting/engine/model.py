"""What the engine asks of a model and of its data."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tailmix.fitting.engine.status import Status
from tailmix.numerics.backend.trees import Tree

Point = Any
"""A model's parameters: a pytree of floating arrays that may take any values."""

FIRST_STAGE, FINISHED = 0, -1


class Data(Protocol):
    """Rows to sum over, so that each algorithm is written once for every source of them."""

    def total(self, term: Callable[..., Tree], *arguments: Any) -> Tree:
        """The sum over blocks of rows of term(block, *arguments)."""
        ...

    def loop(
        self, going: Callable[[Tree], ArrayLike], body: Callable[[Tree], Tree], state: Tree
    ) -> Tree:
        """A while loop whose body may call `total`."""
        ...


class Diagnosis(NamedTuple):
    """What it would mean for a search to end at a point. The default is a regular maximum."""

    if_converged: ArrayLike = Status.CONVERGED.code
    if_stalled: ArrayLike = Status.STALLED.code
    must_stop: ArrayLike = False  # because the likelihood is unbounded here
    slowness: ArrayLike = 1.0  # the factor by which EM's slowness may hide the gain that remains
    least_gain: ArrayLike = 0.0  # that the rounding of the point itself allows


class Evaluation(NamedTuple):
    """What one pass over the data says about a point."""

    objective: Array  # the log-likelihood plus any log prior
    log_likelihood: Array
    rounding: Array  # of the objective
    weight: Array  # of the rows
    score: Point  # the gradient of the objective, and zero for whatever is fixed
    diagnosis: Diagnosis = Diagnosis()


class Outcome(NamedTuple):
    """Where a search is, or ended."""

    point: Point
    objective: Array
    log_likelihood: Array
    status: Array


def blank_if_invalid(outcome: Outcome) -> Outcome:
    """With NaN for the point and the likelihood, if the status is INVALID_DATA."""
    invalid = outcome.status == Status.INVALID_DATA.code
    values = (outcome.point, outcome.log_likelihood)
    point, log_likelihood = jax.tree.map(lambda x: jnp.where(invalid, jnp.nan, x), values)
    return outcome._replace(point=point, log_likelihood=log_likelihood)


class Plan(NamedTuple):
    """How one stage of a fit searches, and what it takes to replace the best result so far."""

    plain_steps: ArrayLike = 0  # without acceleration, which could jump over a local maximum
    margin: ArrayLike = 0.0  # in nats; it is negative for a result that is preferred in a tie
    brief: ArrayLike = False  # whether to give up early if it is not ahead
    status: ArrayLike = Status.CONVERGED.code  # that its convergence stands for


class Model(eqx.Module):
    """A likelihood to maximise. A fit runs one search for each of its stages, and keeps the best.

    The first three methods are enough for a fit of one stage by EM. A model without an M-step
    needs only `sums` and `evaluate`, and is fitted through `descent.py`.
    """

    start: Point

    @abc.abstractmethod
    def sums(self, point: Point, data: Data) -> Any:
        """The E-step: a pytree of sums over the rows."""

    @abc.abstractmethod
    def evaluate(self, point: Point, sums: Any) -> Evaluation:
        """The objective and its score. The curvature comes from differentiating these."""

    def m_step(self, point: Point, sums: Any) -> Point:
        """The next point of plain EM."""
        raise NotImplementedError(f"{type(self).__name__} has no M-step")

    def moved(self, point: Point, change: Point) -> Point:
        """Local coordinates, in which a row's information is of order one in every direction."""
        return jax.tree.map(jnp.add, point, change)

    def step_limits(self) -> Point:
        """By how much each coordinate of an accelerated step may exceed that of the EM step."""
        return jax.tree.map(lambda leaf: jnp.full_like(leaf, jnp.inf), self.start)

    def at_stage(self, stage: Array) -> Self:
        """The model that a stage fits, which may fix more than this one does."""
        return self

    def plan(self, stage: Array) -> Plan:
        return Plan()

    def next_stage(self, stage: Array, best: Outcome) -> tuple[ArrayLike, Point]:
        """The stage after this one, or FINISHED, and the point at which it starts."""
        return FINISHED, self.start
