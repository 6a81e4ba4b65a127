"""A table drawn as shaded cells, with its numbers where they fit."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.labels import printable
from fastpr.plot._style import PLAIN_TEXT, axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage

_MOST_TICKS, _CELL_INCHES, _MOST_INCHES = 40, 0.36, 12
_LEAST_POINTS, _DIGIT_WIDTH = 4, 0.68  # the smallest legible font, and a digit's share of its size


class Side(NamedTuple):
    title: str
    names: Any

    def ticks(self) -> tuple[list[int], list[str]]:
        """Evenly spaced, and counted from the last, which may be a column of its own kind."""
        size = len(self.names)
        places = list(range(size - 1, -1, -size // _MOST_TICKS))[::-1]
        return places, [printable(self.names[at]) for at in places]


def _short(value: float) -> str:
    if np.isinf(value):
        return "∞"
    if isinstance(value, np.integer) or 100 <= value < 1e5:
        return f"{value:.0f}"
    digits = 3 if 1 <= value < 100 else 2
    return f"{value:.{digits}g}".replace("e+0", "e").replace("e-0", "e-")


def _write_cells(ax: "Axes", image: "AxesImage", table: Array, shades: Array) -> None:
    """Each value in the largest font that its cell has room for, if that is legible."""
    box, (n_rows, n_columns) = ax.get_window_extent(), table.shape
    room = min(box.width / n_columns, box.height / n_rows) * 72 / ax.figure.dpi / _DIGIT_WIDTH
    if room / 4 < _LEAST_POINTS:
        return
    is_dark = image.to_rgba(shades)[..., :3] @ [0.3, 0.59, 0.11] < 0.5
    for row, column in np.argwhere(~np.ma.getmaskarray(table)):
        text, colour = _short(table[row, column]), "white" if is_dark[row, column] else "black"
        size = min(10, room / max(4, len(text)))
        ax.text(column, row, text, ha="center", va="center", size=size, c=colour, in_layout=False)


def draw_table(
    ax: "Axes | None", table: Array, rows: Side, columns: Side, quantity: str, cmap: str
) -> "Axes":
    """Masked cells stay blank. A new figure grows with the table."""
    is_new, ax = ax is None, axes_or_new(ax)
    figure: Any = ax.figure
    if is_new:
        side = min(max(4.8, 1 + _CELL_INCHES * max(table.shape)), _MOST_INCHES)
        figure.set_size_inches(side + 1.2, side)
    values, is_blank = np.asarray(table), np.ma.getmaskarray(table)
    highest = values[~is_blank & np.isfinite(values)].max(initial=0) or 1
    shades = np.ma.MaskedArray(np.minimum(values, highest), is_blank)
    image = ax.imshow(shades, cmap=cmap, vmin=0, vmax=highest, interpolation="nearest")
    figure.colorbar(image, ax=ax, fraction=0.05).set_label(quantity, **PLAIN_TEXT)
    places, names = columns.ticks()
    ax.set_xticks(places, names, rotation=90 if max(map(len, names)) > 2 else 0, **PLAIN_TEXT)
    ax.set_yticks(*rows.ticks(), **PLAIN_TEXT)
    ax.set(xlabel=columns.title, ylabel=rows.title)
    if (engine := figure.figure.get_layout_engine()) is not None:
        engine.execute(figure.figure)  # the cells' size depends on it
    _write_cells(ax, image, table, shades)
    return ax
