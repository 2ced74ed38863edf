"""The names of a law's coordinates."""

import abc
from collections.abc import Iterable
from typing import Any, Self

from tailmix.distributions.base.law import Law
from tailmix.inputs.frames import Labels
from tailmix.inputs.names import Names, checked_labels


class NamedCoordinates(Law):
    """A law whose coordinates may have names."""

    @property
    @abc.abstractmethod
    def dimension(self) -> int:
        """The number of coordinates; 1 for a scalar law."""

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
