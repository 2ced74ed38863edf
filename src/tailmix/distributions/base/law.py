"""What every distribution shares."""

import abc
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.batch import Batched, over_stack
from tailmix.distributions.base.record import declared
from tailmix.inputs.checks import broadcast_shape, finite
from tailmix.inputs.names import UNNAMED, Names
from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics.backend.blocks import over_lanes
from tailmix.numerics.backend.placement import jit_on_any_mesh, on_any_mesh
from tailmix.numerics.backend.shapes import Shape, is_symbolic
from tailmix.numerics.elementary import common_float

Method = TypeVar("Method", bound=Callable[..., Any])


def compiled(method: Method) -> Method:
    """Jit a method whose arguments are numbers, with them and the law in one floating type."""
    signature = inspect.signature(method)
    names = list(signature.parameters)[1:]

    @jax.jit
    @on_any_mesh
    @functools.wraps(method)
    def jitted(law: "Law", *values: Array) -> Any:
        _ = law.batch_shape  # which refuses leaves that are not aligned
        return method(*common_float((law, *values)))

    @functools.wraps(method)
    def call(self: "Law", *values: Numbers, **named: Numbers) -> Any:
        if named or len(values) != len(names):
            bound = signature.bind(self, *values, **named)
            bound.apply_defaults()
            values = bound.args[1:]
        self._check_proper()
        return jitted(self._unnamed(), *map(self._read, values, names))

    return cast(Method, call)


class Law(Batched):
    """A distribution, or a batch of them whose parameters broadcast as in NumPy.

    `law[index]` is part of the batch, by any NumPy index on `batch_shape`.
    """

    @property
    def event_shape(self) -> Shape:
        """The shape of one draw from one law."""
        return ()

    def _store(self, **values: Numbers) -> None:
        super()._store(**values)
        broadcast_shape(**{name: getattr(self, name).shape for name in values})

    def _moved(self, name: str, change: Array) -> Array:
        """A declared parameter after a change in its own units, which may take any value."""
        value, is_real = getattr(self, name), declared(type(self))[name]["constraint"] is finite
        return value + change if is_real else value * jnp.exp(change)

    def _read(self, value: Numbers, name: str) -> Any:
        """An argument as numbers, matched by name if the law has names."""
        return as_numbers(value, name)

    @property
    def _column_names(self) -> Names:
        return getattr(self, "_names", UNNAMED)

    def _with_names(self, names: Names) -> Self:
        """A law that has nothing to name is left as it is."""
        if getattr(self, "_names", names) is names:
            return self
        law = object.__new__(type(self))
        vars(law).update(vars(self), _names=names)
        return law

    def _unnamed(self) -> Self:
        """What to pass to this library's compiled functions, which all names share."""
        return self._with_names(UNNAMED)

    def __repr__(self) -> str:
        text, columns = super().__repr__(), self._column_names.value
        return f"{text[:-1]}, columns={list(columns)})" if columns else text

    def _check_proper(self) -> None:
        """Raise if the law is concrete and has no density."""

    @abc.abstractmethod
    def log_prob(self, x: Numbers) -> Array:
        """The log density.

        Args:
            x: Events along the last axis, or any array for a scalar law; broadcast with the batch.

        Returns:
            One value for each event and law, in their broadcast shape. It is -inf outside the
            support.
        """

    @abc.abstractmethod
    def _draw(self, key: Array, shape: Shape) -> Any:
        """Draws for `shape`, which ends with the batch shape."""

    def prob(self, x: Numbers) -> Array:
        """The density.

        Args:
            x: Events along the last axis, or any array for a scalar law; broadcast with the batch.

        Returns:
            The exponential of `log_prob`.
        """
        return jnp.exp(self.log_prob(x))

    def sample(self, key: Array, shape: int | Sequence[int] = ()) -> Any:
        """Independent draws, with unbiased pathwise gradients in every parameter.

        Args:
            key: A JAX random key.
            shape: How many to draw from each law: a number or a shape.

        Returns:
            An array of shape `shape + batch_shape + event_shape`; for a joint law, the pair (x, y).

        Example:
            >>> tm.GH.normal([0.0, 1.0], 1.0).sample(jax.random.key(0), 5).shape
            (5, 2)
        """
        lengths = np.ravel(shape).tolist()
        sizes = tuple(n if is_symbolic((n,)) else operator.index(n) for n in lengths)
        if any(size < 0 for size in sizes):
            raise ValueError(f"shape must not be negative, got {shape}")
        self._check_proper()
        return _sample(self._unnamed(), key, sizes)


@functools.partial(jit_on_any_mesh, static=1)
def _sample(law: Law, key: Array, shape: Shape) -> Any:
    def draw(law_and_key: tuple[Law, Array], _: None) -> Any:
        return law_and_key[0]._draw(law_and_key[1], shape + law.batch_shape)

    return over_lanes(draw, (common_float(law), key), None)


def law_of(value: Any) -> Any:
    """The law of a fit or of an online state. Anything else is left as it is."""
    law = value._law() if hasattr(value, "_law") else getattr(value, "dist", None)
    return law if isinstance(law, Law) else value


def over_batch(function: Callable[..., Any], *laws: Law, numbers: tuple[Array, ...] = ()) -> Any:
    """Apply function(*laws, *numbers), written for single laws, to batches that broadcast."""
    shape = jnp.broadcast_shapes(*(law.batch_shape for law in laws), *(x.shape for x in numbers))
    spread = (jnp.broadcast_to(x, shape) for x in numbers)
    return over_stack(function, len(shape))(*(law.broadcast_to(shape) for law in laws), *spread)
