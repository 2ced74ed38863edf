"""A law that is built around another, and has its coordinates and their names."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

from tailmix.distributions.base.law import Law
from tailmix.distributions.base.record import Record
from tailmix.inputs.frames import Labels
from tailmix.inputs.names import Names, checked_labels
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.shapes import Shape


class Composite(Law):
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
    def columns(self) -> Labels | None:
        """The names of the coordinates, if they have any."""
        return self._column_names.value

    def with_columns(self, columns: Iterable[Any] | None) -> Self:
        """The same law with other names. A scalar law keeps none.

        Args:
            columns: One name for each coordinate, in order; or None, to match input by position.

        Returns:
            A law that matches frames, Series and dicts to these names.
        """
        return self._with_names(Names(checked_labels(columns, self.dimension)))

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

    def _check_events(self, x: Any, name: str = "x") -> None:
        if x.shape[x.ndim - len(self.event_shape) :] != self.event_shape:
            raise ValueError(f"{name} must have shape (..., {self.dimension}), got {x.shape}")

    def __repr__(self) -> str:
        return Record.__repr__(self)  # the inner law shows the names
