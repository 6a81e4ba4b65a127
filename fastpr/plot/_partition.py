"""Plots of a flat clustering: its rows, and their silhouettes."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import FLOAT64, Array, as_floats
from fastpr._core.column_names import named_like
from fastpr._core.labels import Labels
from fastpr.metrics._clustered import AUTO, clustered, clustered_rows, has_no_cluster_label
from fastpr.plot._rows import (
    add_legend,
    column_names,
    counted_names,
    draw_rows,
    drawn_columns,
    finite_rows,
    mark_centers,
    name_axes,
    sample_rows,
)
from fastpr.plot._style import PLAIN_TEXT, axes_or_new, label_colours

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_POINTS = 2000
_FAR = 10  # times the clusters' range, beyond which a row in no cluster would squeeze the picture


def _on_principal_plane(rows: Array, marks: Array) -> tuple[Array, Array, list[str]]:
    """The rows and marks on the rows' first two principal axes, and the axes' names."""
    from fastpr.features import PCA

    some = rows[: max(200, 2_000_000 // rows.shape[1] ** 2 * 50)]
    pca = PCA(2).fit(some if len(some) > 2 else some.repeat(3, axis=0))
    shares = enumerate(pca.explained_variance_ratio_, 1)
    names = [f"principal axis {number} ({share:.0%} of variance)" for number, share in shares]
    projected = pca.transform(np.vstack([rows, marks]))
    return projected[: len(rows)], projected[len(rows) :], names


def _are_drawable(cells: Array, labels: Labels, chosen: Array) -> Array:
    """False for a row in no cluster that holds NaN or a fill value, as `nodata` leaves them."""
    is_inside = labels.codes[chosen] > 0
    if not (has_no_cluster_label(labels.names) and is_inside.any()):
        return np.ones(len(cells), bool)
    rows = as_floats(cells, FLOAT64, "X")
    low, high = rows[is_inside].min(axis=0), rows[is_inside].max(axis=0)
    with np.errstate(all="ignore"):
        margin = _FAR * (high - low).max()
        return is_inside | ((low - margin <= rows) & (rows <= high + margin)).all(axis=1)


def clusters(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    centers: ArrayLike | None = None,
    max_points: int = 20_000,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the rows, coloured by cluster. More than two features go onto their principal plane.

    Parameters
    ----------
    X : array-like of shape (n, d), or an image
        Masked rows are left out. A data frame's column names go on the axes.
    labels : array-like of shape (n,), or a map of the image
        Of any type. A masked one leaves its row out. Label -1 is grey, but where it means "in no
        cluster", a row with NaN or over ten times the clusters' range away is not drawn.
    centers : array-like of shape (k, d), optional
        Marked with crosses or, for one feature, with lines.
    max_points : int, default 20,000
        Beyond this many rows, a random sample is drawn, with a row more for any cluster it misses.
    ax : Axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> from fastpr import plot
    >>> plot.clusters([[0, 0], [1, 0], [5, 5]], [0, 0, 1]).get_xlabel()
    'feature 0'
    """
    table, found = clustered_rows(X, labels, None)
    coded, width = found.labels, table.shape[1]
    shown = np.arange(len(table)) if found.kept is None else found.kept
    chosen = sample_rows(coded, np.arange(len(shown)), max_points)
    chosen = chosen[_are_drawable(named_like(table[shown[chosen]], table), coded, chosen)]
    columns = list(range(width))
    rows, origin, names = drawn_columns(table, shown[chosen], columns, column_names(X, width))
    marks = np.empty((0, width)) if centers is None else finite_rows(centers, "centers")
    if marks.shape[1] != width:
        raise ValueError(f"centers has {marks.shape[1]} columns, and X has {width}")
    marks = marks - origin
    if width > 2:
        rows, marks, names = _on_principal_plane(rows, marks)
    elif width == 1:
        names.append("cluster, in order of label")
        rows = np.column_stack([rows, coded.codes[chosen]])
    ax, colours = axes_or_new(ax), label_colours(coded.names)
    draw_rows(ax, rows, colours[coded.codes[chosen]], len(shown))
    if width == 1:
        for mark in marks[:, 0]:
            ax.axvline(mark, color="black", linewidth=0.8)
    elif len(marks):
        mark_centers(ax, marks, "black")
    name_axes(ax, *names)
    add_legend(ax, "cluster (rows)", counted_names(coded), colours)
    return ax


def silhouette(
    values: ArrayLike, labels: ArrayLike, *, ignore_label: Any = AUTO, ax: "Axes | None" = None
) -> "Axes":
    """Draw each cluster's silhouettes in descending order, with their overall mean as a line.

    Parameters
    ----------
    values : array-like of shape (n,), or a map
        From `fastpr.metrics.silhouette_samples`. Masked ones are left out.
    labels : array-like, in the same shape
    ignore_label : label, "auto" or None, default "auto"
        As for that function.
    ax : Axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> from fastpr import metrics, plot
    >>> labels = [0, 0, 1]
    >>> values = metrics.silhouette_samples([[0], [1], [5]], labels)
    >>> plot.silhouette(values, labels).get_xlabel()
    'silhouette'
    """
    given: Any = np.ma.asanyarray(values)
    is_map = given.ndim == 2 and given.shape == np.shape(labels)
    if not (given.ndim == 1 or is_map) or not given.size:
        raise ValueError("values must have one number a row: pass the result of silhouette_samples")
    found = clustered(labels, given.shape, np.ma.getmaskarray(given).ravel(), ignore_label)
    widths = finite_rows(found.take(given.data.reshape(-1, 1)), "values", found.kept)[:, 0]
    names, codes, counts = found.labels
    ax, gap = axes_or_new(ax), len(widths) * min(0.02, 0.2 / len(names))
    from matplotlib.collections import PolyCollection

    tops, shapes = np.cumsum(counts + gap) - counts, []
    for top, part in zip(
        tops, np.split(widths[np.argsort(codes)], np.cumsum(counts)[:-1]), strict=True
    ):
        steps = min(len(part), max(2, _CURVE_POINTS * len(part) // len(widths)))
        curve = np.sort(part)[np.linspace(len(part) - 1, 0, steps).round().astype(np.int64)]
        edges = top + np.linspace(0, len(part), steps + 1)
        shapes.append(np.column_stack([np.pad(curve.repeat(2), 1), edges.repeat(2)]))
    ax.add_collection(PolyCollection(shapes, facecolors=label_colours(names), linewidths=0))
    mean = ax.axvline(widths.mean(), color="black", linestyle="--", linewidth=1)
    ax.legend([mean], [f"mean {widths.mean():.3f}"], loc="lower right", frameon=False)
    limits = min(widths.min(), 0) - 0.05, max(widths.max(), 1)
    ax.set(
        xlim=limits, ylim=(tops[-1] + counts[-1] + gap, 0), xlabel="silhouette", ylabel="cluster"
    )
    # A name needs room, so the thinnest clusters go without.
    named = (counts + gap) * 36 > len(widths)
    ax.set_yticks((tops + counts / 2)[named], [str(name) for name in names[named]], **PLAIN_TEXT)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
