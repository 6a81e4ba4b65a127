"""Pictures of what a classifier decides: its regions, and its confusion matrix.

scikit-learn's displays of both have no place for a rejection.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import Array, as_count, as_flag, result_type
from fastpr._core.frames import frame_library
from fastpr._core.integers import EXACT_MIXTURE
from fastpr._core.labels import Labels, as_decisions, label_array, printable, shared_classes
from fastpr._core.memory import require_memory
from fastpr.plot._rows import (
    add_legend,
    column_names,
    column_pair,
    draw_classes,
    drawn_columns,
    name_axes,
    shown_labels,
    unmasked_rows,
)
from fastpr.plot._style import NEUTRAL, axes_or_new, label_colours
from fastpr.plot._table import Side, draw_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastpr.metrics import ConfusionReport

_BATCH_ITEMS = 1 << 22
_MARGIN, _TINT = 0.05, 0.3
_REJECTED = "(rejected)"


def _limits(rows: Array) -> Array:
    """Each column's range with a margin, as the rows of a 2 by 2 array."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    spans = np.where(high > low, high - low, np.where(low == 0, 1, np.abs(low)))
    return np.column_stack([low - _MARGIN * spans, high + _MARGIN * spans])


def _cell_centres(limits: Array, resolution: int) -> Array:
    """Line by line from the bottom, with x varying fastest."""
    require_memory(100 * resolution**2, "the grid", "Lower the resolution.")
    steps = (np.arange(resolution) + 0.5) / resolution
    sides = [low + (high - low) * steps for low, high in limits]
    return np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, 2)


def _middle_row(table: Array, shown: Array, names: list[str]) -> tuple[Array, Array]:
    """The columns' medians as they are drawn, and the origin that they are measured from."""
    medians, origin = np.empty(len(names), result_type(table)), np.empty(len(names))
    for at in range(len(names)):
        column = drawn_columns(table, shown, [at], names)
        medians[at], origin[at] = np.median(column.rows), column.origin[0]
    return medians, origin


def _like(X: Any, rows: Array, origin: Array) -> Any:
    """Rows as the model expects them: with a frame's names, and with large integers whole."""
    columns = list(rows.T)
    for at in np.flatnonzero(origin):
        kind = np.uint64 if origin[at] >= 2**63 else np.int64
        columns[at] = np.rint(columns[at]).astype(np.int64).astype(kind) + kind(origin[at])
    if frame_library(X) in ("pandas", "polars") and len(set(X.columns)) == len(columns):
        return type(X)(dict(zip(X.columns, columns, strict=True)))
    return np.stack(columns, axis=1, dtype=EXACT_MIXTURE) if origin.any() else rows


def _predict_plane(
    model: Any, X: Any, middle: tuple[Array, Array], pair: list[int], points: Array
) -> Array:
    """Predictions for the middle row with two columns changed, in batches as rows may be wide."""
    base, origin = middle
    parts, size = [], max(1, _BATCH_ITEMS // len(base))
    for batch in np.split(points, range(size, len(points), size)):
        rows = np.tile(base, (len(batch), 1))
        rows[:, pair] = batch
        predicted = model.predict(_like(X, rows, origin))
        values = label_array(predicted, len(rows), "the predictions")
        parts.append(np.ma.MaskedArray(values, np.ma.getmask(predicted)))
    return np.ma.concatenate(parts)  # type: ignore[no-untyped-call]


def _draw_regions(ax: "Axes", decided: Labels, colours: Array, limits: Array) -> list[Any]:
    """Rejections are holes in the image, over a hatched ground. Gives that, if it shows."""
    from matplotlib.patches import Rectangle

    tints = np.vstack([1 - _TINT * (1 - colours), np.zeros(4)])
    side, extent = round(len(decided.codes) ** 0.5), tuple(limits.flat)
    pixels = tints[decided.codes].reshape(side, side, 4)
    ax.imshow(pixels, origin="lower", extent=extent, aspect="auto", interpolation="nearest")
    if decided.counts.sum() == len(decided.codes):
        return []
    look: dict[str, Any] = {"fc": "white", "ec": "0.6", "lw": 0, "hatch": "////", "zorder": -1}
    corner, (width, height) = tuple(limits[:, 0]), limits[:, 1] - limits[:, 0]
    return [ax.add_patch(Rectangle(corner, width, height, label=_REJECTED, **look))]


def decision_regions(
    model: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    features: Sequence[int | str] = (0, 1),
    reject_label: Any = None,
    resolution: int = 300,
    max_points: int = 20_000,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the class that a model predicts over the plane of two features. Rejections are hatched.

    Any other features are held at their medians. So with more than two, a row may be classified
    rightly and yet be drawn over another class's region.

    Parameters
    ----------
    model : fitted classifier
        Anything with `predict`. Masked predictions are rejections.
    X : array-like of shape (n, d)
        It sets the range of the plot. Masked rows are left out. Given a data frame, the model is
        asked about data frames with the same columns.
    y : array-like of shape (n,), optional
        If given, the rows are drawn in their true classes' colours.
    features : pair of int or str, default (0, 1)
        Columns' positions, or their names in a data frame.
    reject_label : optional
        A prediction that also marks a rejection.
    resolution : int, default 300
        The number of cells along each side.
    max_points : int, default 20,000
        Beyond this many rows, a random sample is drawn, with a row more for any class it misses.
    ax : Axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from fastpr import plot
    >>> X, y = [[0, 0], [1, 1], [4, 3]], ["near", "near", "far"]
    >>> ax = plot.decision_regions(DecisionTreeClassifier().fit(X, y), X, y)
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['far', 'near']
    """
    if not callable(getattr(model, "predict", None)):
        raise ValueError("model must be a fitted classifier, with a predict method")
    (table, shown), resolution = unmasked_rows(X), as_count(resolution, "resolution", 2)
    width, max_points = table.shape[1], as_count(max_points, "max_points")
    names, pair = column_names(X, width), column_pair(X, width, features)
    rows, _, axis_names = drawn_columns(table, shown, pair, names)
    true = None if y is None else shown_labels(y, len(table), shown)
    limits = _limits(rows)
    middle = _middle_row(table, shown, names)
    predicted = _predict_plane(model, X, middle, pair, _cell_centres(limits, resolution))
    reject_label = getattr(model, "reject_label", None) if reject_label is None else reject_label
    decided = as_decisions(predicted, len(predicted), reject_label, "the predictions")
    known = np.asarray(getattr(model, "classes_", [])) if true is None else true.names
    classes, own, places = shared_classes(known, decided.names, "y and the predictions")
    ax, colours = axes_or_new(ax), label_colours(classes)
    rejected = _draw_regions(ax, decided, colours[places], limits)
    if true is not None:
        draw_classes(ax, rows, true, colours[own], max_points)
    if width > 2:
        ax.set_title("other features at their medians", loc="left", fontsize="small")
    name_axes(ax, *axis_names)
    add_legend(ax, "class", [printable(name) for name in classes], colours, rejected)
    return ax


def confusion(
    report: "ConfusionReport", *, normalize: bool = False, ax: "Axes | None" = None
) -> "Axes":
    """Draw a confusion matrix, with true classes in rows and a last column for any rejections.

    Parameters
    ----------
    report : ConfusionReport
        From `fastpr.metrics.confusion_report`.
    normalize : bool, default False
        Show shares of each true class, its rejections included. A class with no rows stays blank.
    ax : Axes, optional
        By default, those of a new figure that grows with the table. The numbers are left out if
        the cells are too small for them.

    Examples
    --------
    >>> from fastpr import metrics, plot
    >>> report = metrics.confusion_report(list("aab"), list("a?b"), reject_label="?")
    >>> [tick.get_text() for tick in plot.confusion(report).get_xticklabels()]
    ['a', 'b', '(rejected)']
    """
    if not hasattr(report, "rejections"):
        raise ValueError("report must be the result of fastpr.metrics.confusion_report")
    table, decisions = report.matrix, list(report.classes)
    quantity = "rows" if table.dtype.kind == "i" else "weight"
    if has_rejections := report.rejections.any():
        table, decisions = np.column_stack([table, report.rejections]), [*decisions, _REJECTED]
    if as_flag(normalize, "normalize"):
        with np.errstate(invalid="ignore"):
            table = np.ma.masked_invalid(table / table.sum(axis=1, keepdims=True))
        quantity = "share of the true class"
    sides = Side("true class", report.classes), Side("predicted class", decisions)
    ax = draw_table(ax, table, *sides, quantity, "Blues")
    if has_rejections:
        ax.axvline(len(report.classes) - 0.5, color=NEUTRAL, lw=1)
    return ax
