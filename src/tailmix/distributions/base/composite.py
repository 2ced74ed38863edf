"""A law that is built around another, and has its coordinates and their names."""

from typing import Any, ClassVar, Self

from jax import Array

from tailmix.distributions.base.named import NamedCoordinates
from tailmix.distributions.base.record import Record
from tailmix.inputs.names import Names
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.shapes import Shape


class Composite(NamedCoordinates):
    """A law with the coordinates of one that it holds."""

    _inner_field: ClassVar[str]

    @property
    def _inner(self) -> Any:
        return getattr(self, self._inner_field)

    @property
    def event_shape(self) -> Shape:
        return self._inner.event_shape

    @property
    def dimension(self) -> int:
        """The number of coordinates; 1 for a scalar law."""
        return self._inner.dimension

    @property
    def _column_names(self) -> Names:
        return self._inner._column_names

    def _with_names(self, names: Names) -> Self:
        if (inner := self._inner._with_names(names)) is self._inner:
            return self
        law = object.__new__(type(self))
        vars(law).update(vars(self) | {self._inner_field: inner})
        return law

    def _read(self, value: Numbers, name: str) -> Any:
        return self._inner._read(value, name)

    def _check_events(self, x: Array, name: str = "x") -> None:
        if x.shape[x.ndim - len(self.event_shape) :] != self.event_shape:
            raise ValueError(f"{name} must have shape (..., {self.dimension}), got {x.shape}")

    def __repr__(self) -> str:
        return Record.__repr__(self)  # the inner law shows the names
