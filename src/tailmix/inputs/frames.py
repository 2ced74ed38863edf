"""Frames and series of pandas, polars and Arrow, through narwhals; and dicts of columns."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

Labels = tuple[str, ...]


def is_labelled(value: Any) -> bool:
    """Whether this may be a frame, a series or a dict. Plain input never imports narwhals."""
    if isinstance(value, np.ndarray):
        return value.dtype.names is not None
    return not isinstance(value, jax.Array | np.generic | list | tuple | float | int | None)


def _wrapped(value: Any) -> Any:
    """The narwhals view of a frame or a series, and otherwise None."""
    import narwhals as nw

    if nw.dependencies.is_pandas_like_dataframe(value):
        value = value.set_axis(range(value.shape[1]), axis=1)  # narwhals refuses repeated labels
    view = nw.from_native(value, allow_series=True, pass_through=True)
    return view if isinstance(view, nw.DataFrame | nw.LazyFrame | nw.Series) else None


def column_labels(value: Any) -> Labels | None:
    """The labels of a frame, a dict or a structured array."""
    if not is_labelled(value):
        return None
    if isinstance(value, Mapping | np.ndarray):
        return tuple(map(str, value if isinstance(value, Mapping) else value.dtype.names or ()))
    if not hasattr(view := _wrapped(value), "collect_schema"):
        return None
    return tuple(map(str, value.columns if hasattr(value, "iloc") else view.collect_schema()))


def columns_of(value: Any, name: str) -> list[tuple[str, Any]] | None:
    """The label and values of each column, or None if this has no columns."""
    if (labels := column_labels(value)) is None:
        return None
    if isinstance(value, Mapping):
        _check_same_rows(value.values(), name)
        return list(zip(labels, value.values(), strict=True))
    if isinstance(value, np.ndarray):
        return [(label, value[label]) for label in labels]
    if not hasattr(view := _wrapped(value), "iter_columns"):
        raise ValueError(f"{name} is a lazy frame; collect it, or pass its parts as Chunks")
    return list(zip(labels, view.iter_columns(), strict=True))


def _check_same_rows(columns: Iterable[Any], name: str) -> None:
    """Columns are set side by side by position, which must agree with any labels on their rows."""
    labelled = (column for column in columns if hasattr(column, "keys"))
    first, *others = [list(column.keys()) for column in labelled] or [None]
    if any(rows != first for rows in others):
        raise ValueError(f"the columns of {name} have different row labels; make them one frame")


def series_values(value: Any) -> Any:
    """A series as a NumPy array. Anything else is left as it is."""
    import narwhals as nw

    if not isinstance(series := _wrapped(value), nw.Series):
        return value
    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        numbers = series if series.dtype.is_float() else series.cast(nw.Float64)
        return numbers.to_numpy()
    if series.dtype in (nw.Object, nw.String, nw.Unknown):  # each cell is then checked
        return series.to_list()
    raise TypeError(f"got values of type {series.dtype}")


def series_name(value: Any) -> str | None:
    """The name of a series that has one."""
    name = getattr(_wrapped(value), "name", None) if is_labelled(value) else None
    return None if name is None or name == "" else str(name)


def row_index(value: Any) -> Any:
    """The index of a pandas frame or series, and otherwise None."""
    return value.index if hasattr(value, "iloc") else None


def check_row_order(x: Any, weights: Any) -> None:
    """pandas would pair rows by label and NumPy by position. Raise where those differ."""
    rows, weighted = row_index(x), row_index(weights)
    if rows is None or weighted is None or len(rows) != len(weighted) or rows.equals(weighted):
        return
    if rows.isin(weighted).all():
        raise ValueError(
            "x and weights have the same row labels in different orders. Pass "
            "weights.loc[x.index] to pair them by label, or weights.to_numpy() by position."
        )


def row_slice(value: Any, rows: slice) -> Any:
    """Some rows of an array, a series or a frame, by position."""
    return getattr(value, "iloc", value)[rows]


def check_same_rows(x: Any, other: Any, name: str) -> None:
    """Raise if both have pandas row labels of their own, and those differ."""
    rows, others = row_index(x), row_index(other)
    if rows is None or others is None or len(rows) != len(others) or rows.equals(others):
        return
    unlabelled = any(type(index).__name__ == "RangeIndex" for index in (rows, others))
    if not unlabelled or rows.isin(others).any():
        raise ValueError(
            f"x and {name} have different row labels. Pass {name}.loc[x.index] to pair them by "
            "label, or give both the same index to pair them by position."
        )


def like_frame(frame: Any, values: Any) -> Any:
    """Values of shape (n, d), as a frame of this kind with its labels; or else as a dict."""
    import narwhals as nw

    if hasattr(frame, "iloc"):
        return type(frame)(values, index=frame.index, columns=frame.columns)
    columns = dict(zip(column_labels(frame) or (), values.T, strict=True))
    if isinstance(frame, Mapping | np.ndarray):
        return columns
    return nw.from_dict(columns, backend=nw.get_native_namespace(frame)).to_native()
