"""Plots of a flat clustering: its rows, and their silhouettes."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import Array
from fastpr._core.labels import as_labels
from fastpr._core.threads import serial_blas
from fastpr.plot._rows import (
    add_legend,
    column_names,
    counted_names,
    draw_rows,
    finite_rows,
    mark_centers,
    name_axes,
    sample_rows,
    unmasked_rows,
)
from fastpr.plot._style import PLAIN_TEXT, axes_or_new, label_colours

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_POINTS = 2000


def _principal_plane(rows: Array) -> tuple[Array, Array, list[str]]:
    """The origin, the two axes and their names."""
    origin = rows.mean(axis=0)
    some = rows[: max(200, 2_000_000 // rows.shape[1] ** 2 * 50)] - origin
    with serial_blas():
        _, sizes, axes = np.linalg.svd(
            np.vstack([some, np.zeros_like(origin)]), full_matrices=False
        )
    shares = np.square(sizes / sizes[0]) if sizes[0] else np.ones(len(sizes))
    names = [f"principal axis {i + 1} ({shares[i] / shares.sum():.0%} of variance)" for i in (0, 1)]
    return origin, axes[:2].T, names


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
    X : array-like of shape (n, d)
        Masked rows are left out. A data frame's column names go on the axes.
    labels : array-like of shape (n,)
        Of any type. Label -1 is grey.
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
    table, shown = unmasked_rows(X)
    coded, width = as_labels(labels, len(table)), table.shape[1]
    chosen = sample_rows(coded, shown, max_points)
    rows = finite_rows(table[chosen], "X", chosen)
    marks = np.empty((0, width)) if centers is None else finite_rows(centers, "centers")
    if marks.shape[1] != width:
        raise ValueError(f"centers has {marks.shape[1]} columns, and X has {width}")
    names = column_names(X, width)
    if width > 2:
        origin, plane, names = _principal_plane(rows)
        rows, marks = (rows - origin) @ plane, (marks - origin) @ plane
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


def silhouette(values: ArrayLike, labels: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each cluster's silhouettes in descending order, with their overall mean as a line.

    Parameters
    ----------
    values : array-like of shape (n,)
        From `fastpr.metrics.silhouette_samples`.
    labels : array-like of shape (n,)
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
    if np.ndim(values) != 1 or not np.size(values):
        raise ValueError("values must have one number a row: pass the result of silhouette_samples")
    widths = finite_rows(np.asanyarray(values)[:, None], "values")[:, 0]
    names, codes, counts = as_labels(labels, len(widths))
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
