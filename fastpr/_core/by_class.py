"""Arguments with an entry for each class, such as priors and costs, put in the classes' order.

A series, a frame or a dictionary is aligned by its labels. The labels that a library makes up
(0, 1, ... in a RangeIndex, and polars' column_0, ...) stand for positions, unless they are exactly
the classes. A matrix with labels on one axis only has the same order on the other.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastpr._core.frames import as_array, frame_columns, frame_library


def _places(labels: list[Any], classes: NDArray[Any]) -> list[int] | None:
    """Where each class is among the labels. A file's header has numbers as text, so that counts."""
    places = {label: at for at, label in enumerate(labels)}
    for keys in (list(classes), list(map(str, classes))):
        if len(labels) == len(keys) and all(key in places for key in keys):
            return [places[key] for key in keys]
    return None


def _is_made_up(labels: Any) -> bool:
    if hasattr(labels, "step"):  # a RangeIndex
        return list(labels) == list(range(len(labels)))
    return list(labels) == [f"column_{at}" for at in range(len(labels))]


def _order(labels: Any, classes: NDArray[Any], what: str) -> list[int] | None:
    """None if the labels stand for positions."""
    places = _places(list(labels), classes)
    if places is None and not _is_made_up(labels):
        raise ValueError(
            f"{what} are labelled {np.fromiter(labels, object).tolist()}, but the classes are "
            f"{classes.tolist()}: give each class once, or pass an array in the classes' order"
        )
    return places


def vector_by_class(values: Any, classes: NDArray[Any], name: str) -> Any:
    """Anything without labels is returned as it is."""
    if not hasattr(values, "keys") or frame_library(values):
        return values
    entries = list(values.values()) if isinstance(values, Mapping) else list(values)
    order = _order(values.keys(), classes, f"the entries of {name}")
    return values if order is None else [entries[at] for at in order]


def matrix_by_class(table: Any, classes: NDArray[Any], name: str) -> Any:
    """A dictionary holds the rows, so that `table[row][column]` reads as it does for an array."""
    if isinstance(table, Mapping):
        rows = vector_by_class(table, classes, name)
        return [vector_by_class(row, classes, f"a row of {name}") for row in rows]
    library = frame_library(table)
    if library is None:
        return table
    columns = _order(frame_columns(table)[0], classes, f"the columns of {name}")
    rows = _order(table.index, classes, f"the rows of {name}") if library == "pandas" else None
    values = as_array(table)
    is_square = values.shape == (len(classes), len(classes))
    if not is_square or (rows is None and columns is None):
        return values
    return values[rows or columns][:, columns or rows]
