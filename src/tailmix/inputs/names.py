"""The names of a law's coordinates, and the matching of named input to them."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from tailmix.inputs.frames import Labels, column_labels, row_index
from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics.backend.passenger import Passenger
from tailmix.numerics.backend.tracing import is_traced

Names = Passenger[Labels]
"""Labels that travel with a pytree, without being part of its structure."""

UNNAMED: Names = Passenger()


def checked_labels(labels: Iterable[Any] | None, d: int) -> Labels | None:
    if labels is None:
        return None
    labels = (labels,) if isinstance(labels, str) else tuple(map(str, labels))
    if len(labels) != d:
        raise ValueError(f"columns must hold {d} names, got {len(labels)}")
    return labels


def coordinate_labels(value: Numbers) -> Labels | None:
    """What labels the last axis: a frame's columns, a dict's keys or a pandas Series's index."""
    labels, index = column_labels(value), row_index(value)
    return tuple(map(str, index)) if labels is None and index is not None else labels


def row_labels(frame: Numbers) -> Labels | None:
    """The index of a pandas frame, unless it is the default one."""
    labels = () if (index := row_index(frame)) is None else tuple(map(str, index))
    return None if are_positions(labels) else labels


def are_positions(labels: Labels) -> bool:
    """Whether these are 0, 1, 2, ..., which is what pandas calls things that have no names."""
    return labels == tuple(map(str, range(len(labels))))


def positions(names: Names, labels: Labels, argument: str) -> list[int]:
    """Where each label is among the names."""
    return _positions(_known(names, labels, argument), labels, argument)


def matched(names: Names, value: Numbers, argument: str, absent: float | None = None) -> Any:
    """The value as numbers, with its last axis in the order of the names if both have any.

    A name that the value lacks is an error, unless `absent` stands in for it.
    """
    if isinstance(value, list | tuple) and value and coordinate_labels(value[0]) is not None:
        return as_numbers([matched(names, row, argument, absent) for row in value], argument)
    labels, array = coordinate_labels(value), as_numbers(value, argument)
    if labels is None:
        return array
    known = _known(names, labels, argument)
    by_position = known is None or _by_position(known, labels)
    if labels == known or by_position and not isinstance(value, Mapping):
        return array

    places = _positions(known, labels, argument)
    assert known is not None
    order = np.full(len(known), -1)
    order[places] = range(len(places))
    if (order >= 0).all():
        return array[..., order]
    if absent is None:
        raise ValueError(f"{argument} lacks {_some(x for x in known if x not in labels)}")
    return (jnp if is_traced(array) else np).where(order < 0, absent, array[..., order])


def columns_in_order(names: Names, table: Numbers, argument: str) -> tuple[Any, Labels | None]:
    """A table as numbers, with its columns' labels. Those follow the names if both have any."""
    if (labels := column_labels(table)) and names.candidates() != {None}:
        return matched(names, table, argument), names.value
    return as_numbers(table, argument), labels


def order_of(names: Names, labels: Labels, argument: str) -> list[int]:
    """For each of the names, where it is among the labels."""
    known = _known(names, labels, argument)
    if known is None or known == labels or _by_position(known, labels):
        return list(range(len(labels)))
    places = _positions(known, labels, argument)
    if len(places) < len(known):
        raise ValueError(f"{argument} lacks {_some(x for x in known if x not in labels)}")
    return np.argsort(places).tolist()


def _by_position(known: Labels, labels: Labels) -> bool:
    """Whether one side has only pandas' default labels, and the other has none of those."""
    return (are_positions(labels) or are_positions(known)) and set(labels).isdisjoint(known)


def _positions(known: Labels | None, labels: Labels, argument: str) -> list[int]:
    if known is None:
        raise ValueError(f"{argument} has names, but the law has none; see with_columns")
    for group in known, labels:
        if len(set(group)) < len(group):
            raise ValueError(f"{argument} cannot be matched, as names repeat: {_some(group)}")
    places = {label: place for place, label in enumerate(known)}
    if unknown := [label for label in labels if label not in places]:
        raise ValueError(f"{argument} has unknown names {_some(unknown)}; expected {_some(known)}")
    return [places[label] for label in labels]


def _known(names: Names, labels: Labels, argument: str) -> Labels | None:
    """The names. Where a trace has left a choice of them, those that the labels single out."""
    candidates = names.candidates()
    fitting = {known for known in candidates if known is not None and set(labels) <= set(known)}
    if None in candidates and fitting <= {labels}:
        return next(iter(fitting), None)
    if len(fitting) + (None in candidates) > 1:
        raise ValueError(
            f"{argument} has names, but the law came from a compiled function that has served "
            "several orders of them. Restore the right one with law.with_columns(names)."
        )
    return min(known for known in fitting or candidates if known is not None)


def _some(labels: Iterable[str], most: int = 12) -> str:
    labels = list(labels)
    return str(labels) if len(labels) <= most else f"{labels[:most]} and {len(labels) - most} more"
