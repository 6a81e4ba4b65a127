"""What the plots of labelled rows share: the choice of rows and columns, points and legends."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastpr._core.checks import (
    FLOAT64,
    INTEGER,
    Array,
    as_count,
    as_floats,
    as_table,
    finite_extent,
)
from fastpr._core.dask_input import collected
from fastpr._core.data import as_rows
from fastpr._core.frames import as_numbers, frame_columns, frame_library
from fastpr._core.integers import find_origin, less_origin
from fastpr._core.labels import Labels, as_labels, label_array, printable
from fastpr._core.pieces import left_out
from fastpr.plot._style import PLAIN_TEXT

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED = 18  # as many as there are colours


def finite_rows(rows: Any, name: str, numbers: Array | None = None) -> Array:
    values = as_floats(as_table(rows, name), FLOAT64, name)
    finite_extent(values, name, numbers)
    return values


def unmasked_rows(X: Any) -> tuple[Array, Array]:
    """The whole table, and the numbers of its rows that have nothing masked."""
    masked = as_rows(collected(X, "X"))
    table, absent = np.asarray(masked), left_out(masked, ())
    shown = np.arange(len(table)) if absent is None else np.flatnonzero(~absent)
    if not len(shown):
        raise ValueError("X has no rows to draw")
    return table, shown


def shown_labels(y: Any, n_rows: int, shown: Array) -> Labels:
    y = collected(y, "y")
    values = label_array(y, n_rows, "y")
    values = y.reshape(n_rows) if isinstance(y, np.ma.MaskedArray) else values
    return as_labels(values[shown], len(shown), "y")


def _given_names(X: Any) -> list[Any]:
    return list(frame_columns(X)[0] if frame_library(X) else getattr(X, "columns", []))


def column_names(X: Any, width: int) -> list[str]:
    return list(map(str, _given_names(X))) or [f"feature {i}" for i in range(width)]


def column_number(X: Any, width: int, feature: Any) -> int:
    """An integer is a position, and a string is the name of a data frame's column."""
    is_position = isinstance(feature, INTEGER) and not isinstance(feature, bool)
    if is_position and -width <= feature < width:
        return int(feature) % width
    names = _given_names(X)
    if isinstance(feature, str) and names.count(feature) == 1:
        return names.index(feature)
    raise ValueError(
        f"a feature must be a position from 0 to {width - 1} or the name of one column of a data "
        f"frame, got {feature!r}"
    )


def column_pair(X: Any, width: int, features: Any) -> list[int]:
    if width < 2:
        raise ValueError("X has one column, and this plot needs two: use class_histograms")
    items = np.array(features, object)
    pair = [column_number(X, width, item) for item in items] if items.shape == (2,) else []
    if len(set(pair)) != 2:
        raise ValueError(f"features must be two different columns, got {features!r}")
    return pair


def _finite_column(table: Array, shown: Array, at: int, name: str) -> Array:
    cells = table[shown, at]
    values = as_numbers(cells) if cells.dtype == object else cells
    if values is None:
        raise ValueError(f"X must hold numbers in {name!r}, with none missing")
    floats = as_floats(values, FLOAT64, "X")
    for row in np.flatnonzero(~np.isfinite(floats))[:1]:
        what = "NaN" if np.isnan(floats[row]) else "infinity"
        raise ValueError(f"X contains {what} at row {shown[row]} of {name!r}: drop or fill it")
    return values[:, None]


class Drawn(NamedTuple):
    """Columns as they are drawn. Large integers are less an origin, which their names then give."""

    rows: Array
    origin: Array
    names: list[str]


def drawn_columns(table: Array, shown: Array, columns: list[int], names: list[str]) -> Drawn:
    """Only these columns must hold numbers."""
    drawn = Drawn(np.empty((len(shown), len(columns))), np.zeros(len(columns)), [])
    for place, at in enumerate(columns):
        values = _finite_column(table, shown, at, names[at])
        origin = find_origin(values)
        drawn.rows[:, place] = less_origin(values, origin)[:, 0]
        drawn.origin[place] = offset = 0 if origin is None else origin[0]
        sign = "-" if offset > 0 else "+"
        drawn.names.append(f"{names[at]} {sign} {abs(offset):.0f}" if offset else names[at])
    return drawn


def sample_rows(labels: Labels, shown: Array, max_points: Any) -> Array:
    """Rows in a fixed random order, so that no label hides another. Each label has one."""
    random, size = np.random.default_rng(0), as_count(max_points, "max_points")
    one_each = np.full(len(labels.names), -1)
    one_each[labels.codes[shown]] = shown
    drawn = random.choice(shown, min(size, len(shown)), replace=False)
    one_each[labels.codes[drawn]] = -1
    return random.permutation(np.union1d(drawn, one_each[one_each >= 0]))


def draw_rows(ax: "Axes", rows: Array, colours: Array, out_of: int) -> None:
    size, is_dense = float(np.clip(25_000 / len(rows), 2, 30)), len(rows) > 2000
    ax.scatter(rows[:, 0], rows[:, 1], s=size, c=colours, linewidths=0, rasterized=is_dense)
    if len(rows) < out_of:
        ax.set_title(f"{len(rows):,} of {out_of:,} rows", loc="right", fontsize="small")


def draw_classes(ax: "Axes", rows: Array, labels: Labels, colours: Array, max_points: Any) -> None:
    chosen = sample_rows(labels, np.arange(len(rows)), max_points)
    draw_rows(ax, rows[chosen], colours[labels.codes[chosen]], len(rows))


def mark_centers(ax: "Axes", centers: Array, colours: Any, edge: str = "white") -> None:
    x, y = centers.T
    ax.scatter(x, y, s=60, c=colours, marker="X", edgecolors=edge, linewidths=0.8)


def name_axes(ax: "Axes", x: str, y: str) -> None:
    ax.set_xlabel(printable(x), **PLAIN_TEXT)
    ax.set_ylabel(printable(y), **PLAIN_TEXT)


def counted_names(labels: Labels) -> list[str]:
    pairs = zip(labels.names, labels.counts, strict=True)
    return [f"{printable(name)} ({count:,})" for name, count in pairs]


def add_legend(
    ax: "Axes", title: str, texts: list[str], colours: Array, others: Sequence[Any] = ()
) -> None:
    """A dot for each text, unless they are too many, and then the `others` with their labels."""
    from matplotlib.lines import Line2D

    if len(texts) > _MOST_NAMED:
        texts, colours = [], colours[:0]
    handles = [*(Line2D([], [], color=colour, marker="o", ls="") for colour in colours), *others]
    if not handles:
        return
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    # The texts go in afterwards, because matplotlib may drop those that begin with an underscore.
    legend = ax.legend(handles, [""] * len(handles), title=title, frameon=False, **place)
    texts = texts + [other.get_label() for other in others]
    for entry, text in zip(legend.get_texts(), texts, strict=True):
        entry.set(text=text, **PLAIN_TEXT)
