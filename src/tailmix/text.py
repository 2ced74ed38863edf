"""Results as aligned text."""

from collections.abc import Sequence
from typing import Any


def text_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """The first column is aligned left and the others right. Numbers get five digits."""
    cells = [[x if isinstance(x, str) else f"{x:.5g}" for x in row] for row in (header, *rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "   ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip()
        for row in cells
    )
