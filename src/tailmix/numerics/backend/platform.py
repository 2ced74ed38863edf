"""Choosing a method by the platform that a program is lowered for.

JAX's default back end does not say: arrays may be on the CPU of a GPU host, and `jax.export` lowers
for any platform. So the choice waits until lowering.
"""

import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from tailmix.numerics.backend.trees import Tree, choose

CPU = "cpu"


class Target(NamedTuple):
    is_cpu: bool
    devices: int


_target: contextvars.ContextVar[Target | None] = contextvars.ContextVar("target", default=None)


def lower_by_target(primitive: Primitive, function: Callable[..., Sequence[Array]]) -> None:
    """Lower a primitive as function(target, *arguments, **parameters)."""

    def rule(context: Any, *arguments: Any, **parameters: Any) -> Any:
        module = context.module_context
        devices = getattr(module.axis_context, "num_devices", None) or jax.device_count()
        found = Target(tuple(context.platforms or module.platforms) == (CPU,), devices)
        return mlir.lower_fun(functools.partial(function, found))(context, *arguments, **parameters)

    mlir.register_lowering(primitive, rule)


def with_target(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """For `lower_by_target`: the function, inside which `target()` answers.

    What asks must be jitted anew for each target, since JAX would keep its first answer.
    """

    def call(found: Target, *arguments: Any, **parameters: Any) -> Tree:
        token = _target.set(found)
        try:
            return function(*arguments, **parameters)
        finally:
            _target.reset(token)

    return call


def target() -> Target:
    found = _target.get()
    assert found is not None, "the target is known only while a jet is lowered"
    return found


def by_platform(*, cpu: Callable[[], Tree], accelerator: Callable[[], Tree]) -> Tree:
    """One of two results. Both are traced unless the target is known, but only one is compiled."""
    if (found := _target.get()) is not None:
        return cpu() if found.is_cpu else accelerator()
    return lax.platform_dependent(default=accelerator, **{CPU: cpu})


def iterate(
    going: Callable[[Tree], Array], step: Callable[[Tree], Tree], state: Tree, usual_steps: int
) -> Tree:
    """A while loop that nearly always ends within `usual_steps`.

    On an accelerator each test of a loop is a round trip to the host. There it takes that many
    steps with no test between them, and only a hard case goes round again.
    """
    step = jax.jit(step)

    def fixed_length(state: Tree) -> Tree:
        return lax.fori_loop(0, usual_steps, lambda _, s: choose(going(s), step(s), s), state)

    return by_platform(
        cpu=lambda: lax.while_loop(going, step, state),
        accelerator=lambda: lax.while_loop(going, fixed_length, state),
    )
