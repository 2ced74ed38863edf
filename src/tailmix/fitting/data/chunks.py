"""Data that is read a chunk at a time, once for each pass."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from tailmix.fitting.data.reading import Table, read
from tailmix.fitting.data.rows import Rows
from tailmix.inputs.frames import Labels
from tailmix.numerics.backend.trees import Tree
from tailmix.numerics.compensated import add


class Chunks:
    """Data for `fit` that does not have to fit in memory. Only one chunk is held at a time.

    `source` is an array to slice into `rows` rows at a time, such as a `numpy.memmap`; or an
    iterable of chunks that can be iterated again; or a function that returns a new iterator of
    them. A chunk is an array, a DataFrame, or a tuple (x, weights).
    """

    def __init__(self, source: Any, rows: int = 65_536) -> None:
        if isinstance(source, Iterator):
            raise ValueError(
                "source is an iterator, which a fit would exhaust in its first pass. Pass a list, "
                "or a function that returns a new iterator."
            )
        if rows < 1:
            raise ValueError(f"rows must be at least 1, got {rows}")
        self._source, self._rows = source, rows

    def _iterate(self, weights: Any) -> Iterable[tuple[Any, Any]]:
        source, size = self._source, self._rows
        if not hasattr(source, "shape"):
            if weights is not None:
                raise ValueError("weights must come with each chunk, as tuples (x, weights)")
            chunks: Any = source() if callable(source) else source
            return (chunk if isinstance(chunk, tuple) else (chunk, None) for chunk in chunks)
        n = source.shape[0]
        if weights is not None and len(weights) != n:
            raise ValueError(f"weights must have shape ({n},), one a row, got {len(weights)} rows")
        spans = (slice(first, first + size) for first in range(0, n, size))
        return ((source[s], None if weights is None else weights[s]) for s in spans)

    def _open(self, weights: Any) -> tuple["Passes", bool, Labels, jax.ShapeDtypeStruct]:
        passes = Passes(functools.partial(self._iterate, weights))
        rows, scalar, columns = next(passes.tables())
        return passes, scalar, columns, jax.ShapeDtypeStruct(rows.x.shape[1:], rows.x.dtype)


class Passes:
    """The `Source` of a chunked fit."""

    def __init__(self, iterate: Callable[[], Iterable[tuple[Any, Any]]]) -> None:
        self._iterate, self._layout, self._length = iterate, None, None
        self.missing = False  # so far

    def tables(self) -> Iterator[Table]:
        length = 0
        for index, (x, weights) in enumerate(self._iterate()):
            if len(x) == 0:
                continue
            try:
                table = read(x, weights)
            except ValueError as error:
                raise ValueError(f"chunk {index}, which starts at row {length}: {error}") from None
            layout = table.rows.x.shape[1], table.scalar, table.columns
            self._layout = self._layout or (layout, table.rows.x.dtype)
            if layout != self._layout[0]:
                raise ValueError(f"chunk {index} does not have the columns of the first chunk")
            self.missing |= bool(table.rows.missing)
            length += len(x)
            dtype = self._layout[1]
            yield table._replace(
                rows=jax.tree.map(lambda x, dtype=dtype: x.astype(dtype), table.rows)
            )
        if length == 0 or length != (self._length or length):
            raise ValueError(f"the source gave {length} rows; it must give the same rows each pass")
        self._length = length

    def total(self, term: Callable[..., Tree], *arguments: Any, **options: Any) -> Tree:
        sums: Any = None
        for rows, *_ in self.tables():
            own = {name: rows.missing if name == "missing" else x for name, x in options.items()}
            terms = _total(rows, term, arguments, tuple(own.items()))
            # Waiting for the chunk before lets reading overlap computing, and no more than that.
            sums = _add(jax.block_until_ready(sums), terms)
        return sums[0]

    def loop(self, going: Callable[[Tree], Any], body: Callable[[Tree], Tree], state: Tree) -> Tree:
        while going(state):
            state = body(state)
        return state


@functools.partial(jax.jit, static_argnums=(1, 3))
def _total(rows: Rows, term: Callable[..., Tree], arguments: tuple, options: tuple) -> Tree:
    return rows.total(term, *arguments, **dict(options))


@jax.jit
def _add(sums: Any, terms: Tree) -> tuple[Tree, Tree]:
    return (terms, jax.tree.map(jnp.zeros_like, terms)) if sums is None else add(sums, terms)
