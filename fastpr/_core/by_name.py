"""Arguments with an entry for each column or unit, put in the order of those names.

Labels that are none of the names, such as the numbers that a library makes up, stand for positions.
"""

from typing import Any

from fastpr._core.frames import as_array, frame_columns, frame_library


def names_of(table: Any) -> list[Any] | None:
    """A frame's column names."""
    return list(frame_columns(table)[0]) if frame_library(table) else None


def _order(labels: Any, names: Any, what: str) -> list[int] | slice:
    if names is None or list(labels) == list(names):
        return slice(None)
    places = {label: at for at, label in enumerate(labels)}
    if len(places) == len(labels) == len(names) and places.keys() == set(names):
        return [places[name] for name in names]
    if hasattr(labels, "step") or not any(name in places for name in names):  # a RangeIndex
        return slice(None)
    raise ValueError(f"{what} are labelled {list(labels)}, but need each of {list(names)} once")


def by_name(values: Any, names: Any, what: str) -> Any:
    """A series by its index, or a frame by its columns. Anything else is returned as it is."""
    if frame_library(values):
        labels = frame_columns(values)[0]
        return as_array(values)[:, _order(labels, names, f"the columns of {what}")]
    if hasattr(values, "iloc") and hasattr(values, "to_numpy"):
        return as_array(values)[_order(values.index, names, f"the entries of {what}")]
    return values


def rows_by_name(table: Any, names: Any, what: str) -> Any:
    """A pandas frame by its index. Anything else is returned as it is."""
    if frame_library(table) != "pandas":
        return table
    return table.iloc[_order(table.index, names, f"the rows of {what}")]
