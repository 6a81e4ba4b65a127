"""A first look at labelled data: each class's histogram or scatter, with its statistics."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import Array, as_count, as_flag, as_number
from fastpr._core.class_moments import class_moments
from fastpr._core.frames import as_array
from fastpr._core.integers import less_origin
from fastpr._core.labels import Labels
from fastpr.plot._rows import (
    add_legend,
    column_names,
    column_number,
    column_pair,
    counted_names,
    draw_classes,
    drawn_columns,
    mark_centers,
    name_axes,
    shown_labels,
    unmasked_rows,
)
from fastpr.plot._style import axes_or_new, label_colours

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_INCHES = 9, 4.8  # with room for the legend
_MOST_TWO_LINED = 9  # a taller legend would not fit
_MOST_CLASSES, _MOST_BINS = 1000, 100_000


class _Statistics(NamedTuple):
    """By class, with divisor n."""

    means: Array
    deviations: Array
    correlations: Array  # of the first column with the last, and 0 if either is constant


def _wide_axes(ax: "Axes | None") -> "Axes":
    found: Any = axes_or_new(ax)
    if ax is None:
        found.figure.set_size_inches(_INCHES)
    return found


def _statistics(rows: Array, labels: Labels) -> _Statistics:
    if len(labels.names) > _MOST_CLASSES:
        raise ValueError(
            f"y has {len(labels.names):,} classes, and at most {_MOST_CLASSES:,} can be drawn: "
            "group its values"
        )
    moments = class_moments(rows, "full", labels.codes, len(labels.names))
    covariances = moments.scatters / moments.weights[:, None, None]
    deviations = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
    products = deviations[:, 0] * deviations[:, -1]
    correlations = np.clip(covariances[:, 0, -1] / np.where(products > 0, products, np.inf), -1, 1)
    return _Statistics(moments.means / moments.scale, deviations / moments.scale, correlations)


def _mean_and_deviation(mean: float, deviation: float) -> str:
    """The mean goes as far as the deviation's third digit, wherever the data sit."""
    digits = 6
    if mean and deviation:
        digits = 3 + math.floor(math.log10(abs(mean))) - math.floor(math.log10(deviation))
    return f"{mean if digits > 0 else 0:.{min(max(digits, 1), 16)}g} ± {deviation:.3g}"


def _add_statistics(ax: "Axes", labels: Labels, found: _Statistics, colours: Array) -> None:
    gap = "\n" if len(labels.names) <= _MOST_TWO_LINED else ": "
    texts = [
        name + gap + ", ".join(map(_mean_and_deviation, means, deviations))
        for name, means, deviations in zip(counted_names(labels), *found[:2], strict=True)
    ]
    add_legend(ax, f"class (rows){gap}mean ± deviation", texts, colours)


def _bin_edges(values: Array, origin: Array, bins: Any, n_classes: int) -> Array:
    if bins is None:
        bins = int(np.clip(2 * math.sqrt(len(values) / n_classes), 10, 80))
    if not np.ndim(bins):
        if as_count(bins, "bins") > _MOST_BINS:
            raise ValueError(f"bins must be at most {_MOST_BINS:,}, got {bins}")
        low, high = values.min(), values.max()
        margin = 0 if low < high else abs(low) / 2 or 0.5
        return np.unique(np.linspace(low - margin, high + margin, bins + 1))
    edges = as_array(bins)
    edges = less_origin(edges[..., None], origin)[..., 0] if origin.any() else edges.astype(float)
    if (
        edges.ndim > 1
        or len(edges) < 2
        or not (np.isfinite(edges).all() and min(np.diff(edges)) > 0)
    ):
        raise ValueError("bins must be a count, or at least two finite edges in ascending order")
    return edges


def class_histograms(
    X: ArrayLike,
    y: ArrayLike,
    feature: int | str = 0,
    *,
    bins: int | ArrayLike | None = None,
    density: bool = False,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each class's histogram of one feature, on shared bins, with a dashed line at its mean.

    The legend gives each class's count, mean and standard deviation (divisor n).

    Parameters
    ----------
    X : array-like of shape (n, d)
        Masked rows are left out.
    y : array-like of shape (n,)
        Labels of any type.
    feature : int or str, default 0
        A column's position, or its name in a data frame.
    bins : int or array-like, optional
        The number of equal bins, or the edges. By default from 10 to 80 bins, by the classes' size.
    density : bool, default False
        Draw each class's probability density, so that small classes show as well as large ones.
    ax : Axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> from fastpr import plot
    >>> ax = plot.class_histograms([[1], [3], [6], [7]], list("aabb"))
    >>> print(ax.get_legend().get_texts()[0].get_text())
    a (2)
    2 ± 1
    """
    table, shown = unmasked_rows(X)
    names, column = column_names(X, table.shape[1]), column_number(X, table.shape[1], feature)
    rows, origin, [name] = drawn_columns(table, shown, [column], names)
    labels = shown_labels(y, len(table), shown)
    found, edges = _statistics(rows, labels), _bin_edges(rows, origin, bins, len(labels.names))
    density = as_flag(density, "density")
    ax, colours = _wide_axes(ax), label_colours(labels.names)
    parts = np.split(rows[np.argsort(labels.codes), 0], labels.counts.cumsum()[:-1])
    for part, mean, colour in zip(parts, found.means[:, 0], colours, strict=True):
        heights = np.histogram(part, edges)[0] / (len(part) * np.diff(edges) if density else 1)
        ax.stairs(heights, edges, fill=True, fc=(*colour[:3], 0.3), ec=colour, lw=1.2)
        ax.axvline(mean, color=colour, ls="--", lw=1)
    name_axes(ax, name, "density" if density else "rows")
    ax.locator_params(axis="y", integer=not density)
    _add_statistics(ax, labels, found, colours)
    return ax


def _ellipse(mean: Array, reach: Array, correlation: float) -> Array:
    """A circle times the covariance's Cholesky factor, which is exact in any pair of units."""
    angles = np.linspace(0, 2 * np.pi, 129)
    x, y = np.cos(angles), np.sin(angles)
    return mean + reach * np.column_stack([x, correlation * x + math.sqrt(1 - correlation**2) * y])


def class_scatter(
    X: ArrayLike,
    y: ArrayLike,
    features: Sequence[int | str] = (0, 1),
    *,
    n_std: float = 2.0,
    max_points: int = 20_000,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw two features, coloured by class, with each class's mean and covariance ellipse.

    The legend gives each class's count, and its mean and standard deviation (divisor n) along x and
    then y. They come from all the rows, however many are drawn.

    Parameters
    ----------
    X : array-like of shape (n, d)
        Masked rows are left out.
    y : array-like of shape (n,)
        Labels of any type.
    features : pair of int or str, default (0, 1)
        Columns' positions, or their names in a data frame.
    n_std : float, default 2
        The ellipses' Mahalanobis radius. At 2 they hold 86% of a Gaussian class. 0 leaves them out.
    max_points : int, default 20,000
        Beyond this many rows, a random sample is drawn, with a row more for any class it misses.
    ax : Axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> from fastpr import plot
    >>> ax = plot.class_scatter([[0, 1], [2, 5], [6, 0], [7, 1]], list("aabb"))
    >>> print(ax.get_legend().get_texts()[0].get_text())
    a (2)
    1 ± 1, 3 ± 2
    """
    table, shown = unmasked_rows(X)
    names, pair = column_names(X, table.shape[1]), column_pair(X, table.shape[1], features)
    rows, _, names = drawn_columns(table, shown, pair, names)
    labels = shown_labels(y, len(table), shown)
    found, n_std = _statistics(rows, labels), as_number(n_std, "n_std", 100)
    ax, colours = _wide_axes(ax), label_colours(labels.names)
    draw_classes(ax, rows, labels, colours, max_points)
    for mean, deviations, correlation, colour in zip(*found, colours, strict=True) if n_std else ():
        outline = _ellipse(mean, n_std * deviations, correlation)
        ax.plot(*outline.T, color=0.75 * colour[:3], lw=1.2)  # darker, to show over dense points
    mark_centers(ax, found.means, colours, "black")
    name_axes(ax, *names)
    _add_statistics(ax, labels, found, colours)
    return ax
