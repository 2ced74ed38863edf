"""Data that is read a chunk at a time, once for each pass."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from tailmix.fitting.data.covariates import Like, read_with_covariates
from tailmix.fitting.data.reading import Table, check_length
from tailmix.fitting.data.rows import Gaps, Rows
from tailmix.inputs.frames import check_row_order, row_slice
from tailmix.inputs.names import UNNAMED, Names
from tailmix.inputs.numbers import Numbers
from tailmix.numerics import compensated
from tailmix.numerics.backend.trees import Tree


class _Chunk(NamedTuple):
    x: Numbers
    weights: Numbers = None
    covariates: Numbers = None


class Chunks:
    """Data for `fit` that does not have to fit in memory. Only one chunk is held at a time.

    Args:
        source: An array or a frame to slice, such as a `numpy.memmap`; or an iterable of chunks
            that can be iterated again; or a function that returns a new iterator of them. A chunk
            is an array, a frame, or a tuple (x, weights) or (x, weights, covariates), in which
            the weights may be None. Frames are matched by name.
        rows: How many rows to slice from an array or a frame at a time.
    """

    def __init__(self, source: Any, rows: int = 65_536) -> None:
        if isinstance(source, Iterator):
            raise ValueError(
                "source is an iterator, which a fit would exhaust in its first pass. Pass a list, "
                "or a function that returns a new iterator."
            )
        is_source = hasattr(source, "shape") or callable(source) or isinstance(source, Iterable)
        if not is_source or isinstance(source, str | bytes | Mapping):
            raise ValueError(
                "source must be an array, a frame, a list of them or a function that gives them, "
                f"got a {type(source).__name__}"
            )
        if operator.index(rows) < 1:
            raise ValueError(f"rows must be at least 1, got {rows}")
        self._source: Any = source
        self._rows = rows

    def _iterate(self, weights: Numbers, covariates: Numbers) -> Iterable[_Chunk]:
        source, size = self._source, self._rows
        if not hasattr(source, "shape"):
            if weights is not None or covariates is not None:
                raise ValueError(
                    "weights must come with each chunk, and so must covariates: as tuples "
                    "(x, weights) or (x, weights, covariates)"
                )
            chunks: Any = source() if callable(source) else source
            return map(_unpacked, chunks)
        n = source.shape[0]
        if weights is not None and len(weights) != n:
            raise ValueError(f"weights must have shape ({n},), one a row, got {len(weights)} rows")
        if isinstance(covariates, Chunks | Mapping):
            raise ValueError("covariates must be an array or a frame, to be sliced as x is")
        check_length(covariates, n)
        check_row_order(source, weights)

        def chunk(first: int) -> _Chunk:
            span, parts = slice(first, first + size), (source, weights, covariates)
            return _Chunk(*(None if part is None else row_slice(part, span) for part in parts))

        return map(chunk, range(0, n, size))

    def _open(self, weights: Numbers, covariates: Numbers, like: Like) -> tuple["Passes", Table]:
        """The data, and its first chunk."""
        passes = Passes(functools.partial(self._iterate, weights, covariates), like)
        return passes, next(passes.tables())


def _unpacked(given: Any) -> _Chunk:
    chunk = _Chunk(*given) if isinstance(given, tuple) and len(given) in (2, 3) else _Chunk(given)
    x = chunk.x
    is_flat_list = isinstance(x, list | tuple) and x and np.ndim(x[0]) == 0
    if is_flat_list or not hasattr(x, "__len__"):
        raise ValueError(
            "a chunk is a number or a plain list of numbers, which could also be one row. Make "
            "each chunk an array, or pass the whole table as one array."
        )
    return chunk


class Passes:
    """The chunks as `Data` for the engine."""

    def __init__(self, iterate: Callable[[], Iterable[_Chunk]], like: Like) -> None:
        self._iterate, self._like = iterate, like
        self._first: Table | None = None  # without its rows
        self._length: int | None = None
        self.gaps = Gaps.NONE  # so far

    def tables(self) -> Iterator[Table]:
        length = 0
        for index, chunk in enumerate(self._iterate()):
            if len(chunk.x) == 0:
                continue
            try:
                table = self._read(chunk)
            except ValueError as error:
                raise ValueError(f"chunk {index}, which starts at row {length}: {error}") from None
            self.gaps = max(self.gaps, table.rows.gaps)
            length += table.length
            yield table
        if length == 0 or length != (self._length or length):
            raise ValueError(f"the source gave {length} rows; it must give the same rows each pass")
        self._length = length

    def _read(self, chunk: _Chunk) -> Table:
        """A chunk, with the columns and the type of the first."""
        if (first := self._first) is None:
            table = read_with_covariates(*chunk, self._like)
            if table.scaling is not None:
                self._like = Like(Names(table.covariate_names), *table.scaling)
            self._first = table._replace(rows=jax.tree.map(lambda leaf: leaf[:0], table.rows))
            return table
        order = UNNAMED if first.scalar else Names(first.columns)
        table = read_with_covariates(*chunk, self._like, order=order)
        if len({(t.scalar, t.rows.x.shape[1], t.rows.width) for t in (first, table)}) > 1:
            raise ValueError("it does not have the columns of the first chunk")
        rows = jax.tree.map(lambda leaf: leaf.astype(first.rows.x.dtype), table.rows)
        return table._replace(rows=rows)

    def total(self, term: Callable[..., Tree], *arguments: Any) -> Tree:
        sums: Any = None
        for table in self.tables():
            terms = _total(table.rows, term, arguments)
            # Waiting for the chunk before lets reading overlap computing, and no more than that.
            sums = _add(jax.block_until_ready(sums), terms)
        return sums[0]

    def loop(
        self, going: Callable[[Tree], ArrayLike], body: Callable[[Tree], Tree], state: Tree
    ) -> Tree:
        while going(state):
            state = body(state)
        return state


@jax.jit(static_argnums=1)
def _total(rows: Rows, term: Callable[..., Tree], arguments: tuple) -> Tree:
    return rows.total(term, *arguments)


@jax.jit
def _add(sums: Any, terms: Tree) -> tuple[Tree, Tree]:
    if sums is None:
        return terms, jax.tree.map(jnp.zeros_like, terms)
    return compensated.add(sums, terms)
