"""A Python value that travels with a pytree, and that JAX ignores when it compares structures.

A static field would recompile for each value, and keep trees with different values out of one
`tree.map`, `cond` or `scan`. A field that always compares equal is unsafe: JAX would hand a later
call the result structure, and the program, of the first. So comparisons here do two more things.
They note which value was taken for which, and an earlier structure may then hold either.
And once a trace has read a value, the programs cached until then serve no other.

The notes are kept by value, because JAX flattens an argument anew for each level of its caches.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import jax

from tailmix.numerics.backend.tracing import inside_a_trace

Value = TypeVar("Value", bound=Hashable)

_clock = itertools.count()
_last_read: dict[Hashable, int] = {}
_last_taken_for: defaultdict[Hashable, dict[Hashable, int]] = defaultdict(dict)


class _Ticket:
    """What one flattening leaves in a tree's structure."""

    def __init__(self, candidates: frozenset) -> None:
        self.candidates, self.time = candidates, next(_clock)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Ticket):
            return NotImplemented
        kept, new = (self, other) if self.time < other.time else (other, self)
        was_read = any(_last_read.get(value, -1) > kept.time for value in kept.candidates)
        if kept.candidates == new.candidates:
            if was_read:  # the new ticket may become the key of that same program
                _note_read(kept.candidates)
            return True
        if not was_read:
            for value in kept.candidates:
                _last_taken_for[value].update(dict.fromkeys(new.candidates - {None}, next(_clock)))
        return not was_read

    def __hash__(self) -> int:
        return 0

    def __reduce__(self) -> tuple:
        return type(self), (self.candidates,)

    def __repr__(self) -> str:
        return "..."


def _note_read(values: frozenset) -> None:
    _last_read.update(dict.fromkeys(values, next(_clock)))


@jax.tree_util.register_pytree_node_class
class Passenger(Generic[Value]):
    """A pytree without leaves, which holds a value or None."""

    def __init__(self, value: Value | None = None) -> None:
        self._candidates, self._from_trace = frozenset([value]), False

    @property
    def value(self) -> Value | None:
        """For showing and saving. It is None if the value has been mistaken for another."""
        return next(iter(self._candidates)) if len(self._candidates) == 1 else None

    def candidates(self) -> frozenset[Value | None]:
        """For deciding what to compute: every value that this may be."""
        if self._from_trace:
            _note_read(self._candidates)
        return self._candidates

    def map(self, function: Callable[[Value], Value]) -> "Passenger[Value]":
        """The passenger that holds the function of this one's value, if it has one."""
        passenger: Passenger[Value] = Passenger()
        passenger._candidates = frozenset(x and function(x) for x in self.candidates())
        return passenger

    def tree_flatten(self) -> tuple[tuple[()], _Ticket]:
        return (), _Ticket(self._candidates)

    @classmethod
    def tree_unflatten(cls, ticket: _Ticket, _: tuple[()]) -> "Passenger":
        passenger = cls()
        passenger._candidates, passenger._from_trace = ticket.candidates, inside_a_trace()
        for value in ticket.candidates:
            notes = list(_last_taken_for.get(value, {}).items())
            passenger._candidates |= {other for other, time in notes if time > ticket.time}
        return passenger

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Passenger) and self._candidates == other._candidates

    def __hash__(self) -> int:
        return hash(self._candidates)

    def __repr__(self) -> str:
        return repr(self.value)
