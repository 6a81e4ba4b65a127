"""The names of a frame's columns, kept with its array so that an error can give them.

Whether a value is wrong is known only far from the frame: NaN may be `nodata`, and text suits some
metrics. So the names ride on the array's `base`, where every view of it can find them and no
kernel sees them. A copy has none until it is given them, and its errors give positions alone.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SHOWN_CHARACTERS = 60


class _Named:
    """Lends an array's memory to NumPy, which keeps the lender as the new array's base."""

    def __init__(self, table: NDArray[Any], names: Any, not_numeric: int | None) -> None:
        self.base = table
        self.__array_interface__ = table.__array_interface__
        self.names = names
        self.not_numeric = not_numeric


def with_names(table: NDArray[Any], names: Any, not_numeric: int | None = None) -> NDArray[Any]:
    """A view of the table. `not_numeric` is the first column that holds other things."""
    return np.asarray(_Named(table, names, not_numeric))


def _named(table: NDArray[Any]) -> _Named | None:
    """None too for a view of only some columns, whose places are not the frame's."""
    base: Any = table.base
    while isinstance(base, np.ndarray):
        base = base.base
    if not isinstance(base, _Named):
        return None
    whole = base.base
    if table.shape[1:] != whole.shape[1:]:
        return None
    return base if table.shape[1] == 1 or table.strides[1] == whole.strides[1] else None


def named_like(copy: NDArray[Any], table: NDArray[Any]) -> NDArray[Any]:
    """`copy`, with any names of the table whose columns it has."""
    named = _named(table)
    return copy if named is None else with_names(copy, named.names, named.not_numeric)


def carried_names(table: NDArray[Any]) -> list[Any] | None:
    """The names of the table's columns, if it came from a frame."""
    named = _named(table)
    return None if named is None else list(named.names)


def column_text(table: NDArray[Any], at: int) -> str:
    """Such as "column 2 ('width')", or "column 2" if it has no other name."""
    named = _named(table)
    if named is None or str(named.names[at]) == str(at):
        return f"column {at}"
    return f"column {at} ({str(named.names[at])!r})"


def require_numeric_columns(table: NDArray[Any], name: str) -> None:
    """Refuses a frame with dates, text or the like, some of which NumPy would turn into floats."""
    named = _named(table)
    if named is None or named.not_numeric is None:
        return
    cells = named.base[:, named.not_numeric]
    example = repr(next((cell for cell in cells if _is_foreign(cell)), None))
    raise ValueError(
        f"{name} must hold numbers, but {column_text(table, named.not_numeric)} has "
        f"{example[:_SHOWN_CHARACTERS]}: convert that column to numbers, or leave it out"
    )


def _is_foreign(cell: Any) -> bool:
    """Neither a number nor a null."""
    return not isinstance(cell, int | float | None) and str(cell) not in ("<NA>", "NaT")
