"""What every distribution shares."""

import abc
import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.numerics.blocks import over_lanes
from tailmix.numerics.elementary import common_float
from tailmix.numerics.inputs import Numbers, Shape, as_numbers, is_traced
from tailmix.numerics.placement import on_any_mesh

Method = TypeVar("Method", bound=Callable[..., Any])


def compiled(method: Method) -> Method:
    """Jit a method whose arguments are numbers, with them and the law in one floating type."""
    signature = inspect.signature(method)
    names = list(signature.parameters)[1:]
    jitted = jax.jit(
        on_any_mesh(functools.wraps(method)(lambda *values: method(*common_float(values))))
    )

    @functools.wraps(method)
    def call(self: Any, *values: Numbers, **named: Numbers) -> Any:
        if named or len(values) != len(names):
            bound = signature.bind(self, *values, **named)
            bound.apply_defaults()
            values = bound.args[1:]
        self._check_proper()
        return jitted(self._simplified(), *map(as_numbers, values, names))

    return cast(Method, call)


@functools.cache
def field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


class Record(eqx.Module):
    """A pytree of arrays that prints its values."""

    # Equinox makes a pytree of each bound method. That costs more than a small call does, and
    # its arrays leave it without the hash that `jax.jit(law.log_prob)` needs.
    __getattribute__ = object.__getattribute__

    @classmethod
    def _unchecked(cls, *values: Any) -> Self:
        """Build from values that this library computed, skipping the checks on users' input."""
        law = object.__new__(cls)
        vars(law).update(zip(field_names(cls), values, strict=True))
        return law

    def __repr__(self) -> str:
        def show(value: Any) -> str:
            if isinstance(value, jax.Array) and not is_traced(value):
                text = np.array2string(np.asarray(value), precision=6, separator=", ", threshold=40)
                return " ".join(text.split())
            return repr(value)

        fields = (f"{name}={show(getattr(self, name))}" for name in field_names(type(self)))
        return f"{type(self).__name__}({', '.join(fields)})"


class Law(Record):
    """A distribution, or a batch of them whose parameters broadcast as in NumPy."""

    @property
    def batch_shape(self) -> Shape:
        """The shape of the batch of laws; () for one law."""
        pairs = zip(jax.tree.leaves(self), self._leaf_ranks(), strict=True)
        return np.broadcast_shapes(*(np.shape(x)[: np.ndim(x) - rank] for x, rank in pairs))

    @property
    def event_shape(self) -> Shape:
        """The shape of one draw from one law."""
        return ()

    def _leaf_ranks(self) -> list[int]:
        """For each leaf, how many of its last axes belong to one law."""
        return [0] * len(jax.tree.leaves(self))

    def _check_proper(self) -> None:
        """Raise if the law is concrete and has no density."""

    def _simplified(self) -> Self:
        """The same law, marked with what its concrete values let a compiled method leave out."""
        return self

    def broadcast_to(self, batch_shape: Sequence[int]) -> Self:
        """The same laws, with every parameter spread over this batch shape."""
        leaves, structure = jax.tree.flatten(self)
        pairs = zip(leaves, self._leaf_ranks(), strict=True)
        shapes = [(*batch_shape, *x.shape[x.ndim - rank :]) for x, rank in pairs]
        return structure.unflatten(map(jnp.broadcast_to, leaves, shapes))

    @abc.abstractmethod
    def log_prob(self, x: Any) -> Array:
        """The log density at x."""

    @abc.abstractmethod
    def _draw(self, key: Array, shape: Shape) -> Any:
        """Draws for `shape`, which ends with the batch shape."""

    def prob(self, x: Any) -> Array:
        """The density at x."""
        return jnp.exp(self.log_prob(x))

    def sample(self, key: Array, shape: int | Sequence[int] = ()) -> Any:
        """Independent draws, with shape `shape + batch_shape + event shape`.

        They carry unbiased pathwise gradients in every parameter.
        """
        sizes = tuple(map(operator.index, np.atleast_1d(shape)))
        if any(size < 0 for size in sizes):
            raise ValueError(f"shape must not be negative, got {shape}")
        self._check_proper()
        return _sample(self, key, sizes)


@functools.partial(jax.jit, static_argnums=2)
def _sample(law: Law, key: Array, shape: Shape) -> Any:
    def draw(law_and_key: tuple[Law, Array], _: None) -> Any:
        return law_and_key[0]._draw(law_and_key[1], shape + law.batch_shape)

    return over_lanes(draw, (common_float(law), key), None)


def over_batch(function: Callable[..., Any], *laws: Law, numbers: tuple[Array, ...] = ()) -> Any:
    """Apply function(*laws, *numbers), written for single laws, to batches that broadcast."""
    shape = np.broadcast_shapes(*(law.batch_shape for law in laws), *(x.shape for x in numbers))
    for _ in shape:
        function = jax.vmap(function)
    spread = (jnp.broadcast_to(x, shape) for x in numbers)
    return function(*(law.broadcast_to(shape) for law in laws), *spread)
