"""Fitting by gradients alone, in a model's local coordinates."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from tailmix.fitting.engine.curvature import evaluate_moved, moved_by, no_change, remaining_gain
from tailmix.fitting.engine.loop import Budget
from tailmix.fitting.engine.model import Data, Evaluation, Model, Outcome
from tailmix.fitting.engine.status import Status
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.elementary import frozen, tangent_only

if TYPE_CHECKING:
    from optax import GradientTransformation

# A row's information in local coordinates, along the flattest direction expected.
_LEAST_CURVATURE = 1e-4


class ByGradient(Model):
    """A model whose M-step is replaced by a gradient step, which makes the loop plain L-BFGS."""

    model: Model

    def __init__(self, model: Model) -> None:
        self.model, self.start = model, no_change(model.start)

    def sums(self, point: Array, data: Data) -> Evaluation:
        return evaluate_moved(self.model, data, self.model.start, point)

    def evaluate(self, point: Array, sums: Evaluation) -> Evaluation:
        return sums

    def m_step(self, point: Array, sums: Evaluation) -> Array:
        step = sums.score / sums.weight
        return point + step / jnp.maximum(1, jnp.abs(step).max())

    def step_limits(self) -> Array:
        return jnp.ones_like(self.start)

    def original(self, outcome: Outcome) -> Outcome:
        """The outcome with a point of the inner model."""
        return outcome._replace(point=moved_by(self.model, self.model.start, outcome.point))


class Sampled(Data, Protocol):
    def minibatch(self, key: Array, size: int) -> "Sampled":
        """Random rows, weighted to stand for all."""
        ...

    def __len__(self) -> int: ...


class Descent(NamedTuple):
    """The state of an optax optimiser."""

    change: Array
    optimizer_state: Any
    steps: Array
    finished: Array
    best: Outcome
    if_stalled: Array  # the status at the best point, should it not be a maximum


def begin_descent(model: Model, optimizer: "GradientTransformation") -> Descent:
    zero, invalid = no_change(model.start), jnp.asarray(Status.INVALID_DATA.code)
    lowest = jnp.array(-jnp.inf, zero.dtype)
    return Descent(
        change=zero,
        optimizer_state=optimizer.init(zero),
        steps=jnp.zeros((), jnp.int32),
        finished=jnp.array(False),
        best=Outcome(zero, lowest, lowest, invalid),
        if_stalled=invalid,
    )


def descend(
    model: Model,
    data: Sampled,
    budget: Budget,
    key: Array,
    state: Descent,
    until: ArrayLike,
    optimizer: "GradientTransformation",
    batch_size: int | None,
) -> Descent:
    """Whole epochs, until the descent has finished or has made `until` steps.

    Minibatch gradients are corrected by one full gradient an epoch (SVRG), so that they too settle
    on the maximum.
    """
    import optax  # takes longer to import than the rest of this library

    optimizer = optax.with_extra_args_support(optimizer)

    def update(
        change: Array, inner: Any, loss: Callable, value: Array, slope: Array
    ) -> tuple[Array, Any]:
        step, inner = optimizer.update(slope, inner, change, value=value, grad=slope, value_fn=loss)
        return change + cast(Array, step), inner

    def epoch(state: Descent) -> Descent:
        found = evaluate_moved(model, data, model.start, state.change)
        value, slope = -found.objective / found.weight, -found.score / found.weight
        status = jnp.asarray(found.diagnosis.if_converged)
        here = Outcome(state.change, found.objective, found.log_likelihood, status)
        best, if_stalled = choose(
            found.objective > state.best.objective,
            (here, found.diagnosis.if_stalled),
            (state.best, state.if_stalled),
        )
        most_gain = found.weight * jnp.square(slope).sum() / _LEAST_CURVATURE
        finished = ~(most_gain > budget.tolerance) | (state.steps >= budget.max_steps)

        def minibatch_step(index: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
            assert batch_size is not None
            rows = data.minibatch(jax.random.fold_in(key, index), batch_size)
            part = _mean_loss(model, rows, found.weight)
            correction = slope - jax.grad(part)(state.change)

            def loss(change: Array) -> Array:
                return part(change) + (correction * change).sum()

            part_value, part_slope = jax.value_and_grad(loss)(carry[0])
            return update(*carry, loss, part_value, part_slope)

        carry = state.change, state.optimizer_state
        length = 1 if batch_size is None else max(len(data) // batch_size, 1)
        last = jnp.minimum(state.steps + jnp.where(finished, 0, length), budget.max_steps)
        if batch_size is None:
            carry = update(*carry, _mean_loss(model, data, found.weight), value, slope)
        else:
            carry = lax.fori_loop(state.steps, last, minibatch_step, carry)
        return Descent(*carry, steps=last, finished=finished, best=best, if_stalled=if_stalled)

    return lax.while_loop(lambda state: ~state.finished & (state.steps < until), epoch, state)


def end_descent(model: Model, data: Data, budget: Budget, state: Descent) -> Outcome:
    """The best point, which has converged if a Newton step would gain less than the tolerance."""
    best = state.best
    short = remaining_gain(model, data, model.start, best.point) > budget.tolerance
    spent = state.steps >= budget.max_steps
    unfinished = jnp.where(spent, Status.STEP_BUDGET.code, state.if_stalled)
    status = jnp.where((best.status == Status.CONVERGED.code) & short, unfinished, best.status)
    return ByGradient(model).original(best._replace(status=status))


def _mean_loss(model: Model, data: Data, weight: Array) -> Callable[[Array], Array]:
    """The loss for an optimiser's line search, with the model's own score as its gradient."""

    def loss(change: Array) -> Array:
        found = evaluate_moved(model, data, model.start, frozen(change))
        return -(found.objective + (found.score * tangent_only(change)).sum()) / weight

    return loss
