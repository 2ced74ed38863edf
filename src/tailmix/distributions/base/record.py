"""The pytree that holds the parameters of a law or of a dispersion."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

import equinox as eqx
import jax
import numpy as np

from tailmix.inputs.checks import Constraint
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import is_traced

_Result = TypeVar("_Result")


def _once_a_class(function: Callable[[Any], _Result]) -> Callable[[Any], _Result]:
    """`functools.cache`, whose own annotations refuse the classes of Equinox."""
    return functools.cache(function)


@_once_a_class
def field_names(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def parameter(constraint: Constraint, argument: str | None = None) -> Any:
    """Declare a field's constraint, from which its check and its unconstrained form follow.

    `argument` is its name in the constructor, if that is not the field's own.
    """
    return eqx.field(metadata={"constraint": constraint, "argument": argument})


@_once_a_class
def declared(kind: Any) -> dict[str, Mapping[str, Any]]:
    """What `parameter` has declared of each field."""
    fields = dataclasses.fields(kind)
    return {field.name: field.metadata for field in fields if "constraint" in field.metadata}


class _RecordType(type(eqx.Module)):
    """Runs every public method in JAX's default settings, and serves `dataclasses.replace`."""

    def __new__(cls, name: str, bases: tuple, members: dict[str, Any], **options: Any) -> Any:
        public = {key: _shielded(member) for key, member in members.items() if key[0] != "_"}
        return super().__new__(cls, name, bases, members | public, **options)

    @in_default_settings
    def __call__(cls, *values: Any, _original: Any = None, **named: Any) -> Any:
        if _original is None:
            return super().__call__(*values, **named)._finished()
        # `replace` passes every stored field, and those are not the constructor's arguments.
        stored = vars(_original)
        changes = {key: x for key, x in named.items() if key not in stored or x is not stored[key]}
        return _original._replaced(**changes)


def _shielded(member: Any) -> Any:
    if isinstance(member, classmethod):
        return classmethod(in_default_settings(member.__func__))
    return in_default_settings(member) if inspect.isfunction(member) else member


class Record(eqx.Module, metaclass=_RecordType):
    """A pytree of arrays that prints its values."""

    # Equinox makes a pytree of each bound method. That costs more than a small call does, and
    # its arrays leave it without the hash that `jax.jit(law.log_prob)` needs.
    __getattribute__ = object.__getattribute__

    if not TYPE_CHECKING:
        # Not a field, but `dataclasses.replace` reads it and hands it to the class.
        _: dataclasses.KW_ONLY
        _original: dataclasses.InitVar[Any] = property(lambda self: self)

    @classmethod
    def _unchecked(cls, *values: Any) -> Self:
        """Build from values that this library computed, skipping the checks on users' input."""
        record = object.__new__(cls)
        vars(record).update(zip(field_names(cls), values, strict=True))
        return record._finished()

    def _store(self, **values: Numbers) -> None:
        """In a constructor: check each value against its declared constraint, and keep it."""
        declarations = declared(type(self))
        for name, value in values.items():
            argument = declarations[name]["argument"] or name
            setattr(self, name, declarations[name]["constraint"](value, argument))

    def _finished(self) -> Self:
        """The last step of building, with or without checks."""
        return self

    def _parameters(self) -> dict[str, Any]:
        """The stored values, by the names under which users read them."""
        return {name: getattr(self, name) for name in field_names(type(self))}

    def _replaced(self, **changes: Any) -> Self:
        """A copy with some parameters changed, and checked as in the constructor."""
        return type(self)(**self._parameters() | changes)

    def __repr__(self) -> str:
        def show(value: Any) -> str:
            if isinstance(value, jax.Array) and not is_traced(value):
                text = np.array2string(np.asarray(value), precision=6, separator=", ", threshold=40)
                return " ".join(text.split())
            return repr(value)

        listed = ", ".join(f"{name}={show(value)}" for name, value in self._parameters().items())
        return f"{type(self).__name__}({listed})"
