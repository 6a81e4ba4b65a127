"""A perceptron's training rows, and the line of each of its units."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import Array, as_flag
from fastpr._core.labels import (
    Labels,
    as_labels,
    is_label_matrix,
    label_matrix,
    printable,
    shared_classes,
)
from fastpr.plot._classifier import _limits
from fastpr.plot._rows import (
    add_legend,
    column_names,
    draw_classes,
    drawn_columns,
    name_axes,
    shown_labels,
    unmasked_rows,
)
from fastpr.plot._style import NEUTRAL, axes_or_new, label_colours

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_EARLIER = 50  # lines of each unit


def _draw_line(ax: "Axes", limits: Array, weights: Array, bias: float, **look: Any) -> list[Any]:
    """It spans the limits. Zero weights have no line."""
    if not weights.any():
        return []
    solved = int(np.abs(weights * (limits[:, 1] - limits[:, 0])).argmax())
    ends = limits.copy()
    ends[solved] = -(bias + weights[1 - solved] * limits[1 - solved]) / weights[solved]
    return ax.plot(*ends, **look)


def _draw_units(
    ax: "Axes", model: Any, limits: Array, origin: Array, colours: Any, history: bool
) -> list[Any]:
    """Gives a line of each kind that was drawn, for the legend."""
    record, kinds = model.history_, {}
    count = len(record["epoch"]) - 1 if history else 0
    earlier = np.linspace(0, count - 1, min(count, _MOST_EARLIER)).round().astype(int)
    for unit, colour in enumerate(colours):
        lines: list[Any] = [
            (record["coef"][at], record["intercept"][at], "earlier", 0.6, "-", 0.1 + at / count / 2)
            for at in earlier
        ]
        lines.append((model.coef_, model.intercept_, "last", 1.8, "-", 1))
        if model.best_n_errors_[unit] < model.n_errors_[unit]:
            lines.append((model.best_coef_, model.best_intercept_, "best", 1.8, "--", 1))
        for coef, intercept, label, width, style, alpha in lines:
            look = {"label": label, "color": colour, "lw": width, "ls": style, "alpha": alpha}
            bias = intercept[unit] + coef[unit] @ origin
            for line in _draw_line(ax, limits, coef[unit], bias, **look):
                kinds[label] = line
    return list(kinds.values())


def _patterns(y: Any, n_rows: int, shown: Array) -> Labels:
    """The rows of a target matrix as labels, such as "01"."""
    patterns, codes = np.unique(label_matrix(y, n_rows)[shown], axis=0, return_inverse=True)
    names = np.array(["".join(map(str, pattern)) for pattern in patterns])
    return as_labels(names[codes.ravel()], len(shown), "y")


def perceptron(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    history: bool = False,
    max_points: int = 20_000,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw rows of two features, and each unit's line. Better weights than the last are dashed.

    Parameters
    ----------
    model : fastpr.neural.Perceptron
        Fitted on two features.
    X : array-like of shape (n, 2)
        It sets the range of the plot. Masked rows are left out.
    y : array-like of shape (n,), or (n, n_units) of 0 and 1
    history : bool, default False
        Also draw the lines of up to 50 earlier epochs, the oldest faintest.
    max_points : int, default 20,000
        Beyond this many rows, a random sample is drawn, with a row more for any class it misses.
    ax : Axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> from fastpr import neural, plot
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["off", "off", "off", "on"]
    >>> ax = plot.perceptron(neural.Perceptron().fit(X, y), X, y)
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['off', 'on', 'last']
    """
    if not hasattr(model, "best_coef_"):
        raise ValueError("model must be a fitted fastpr.neural.Perceptron")
    (table, shown), history = unmasked_rows(X), as_flag(history, "history")
    if not table.shape[1] == model.n_features_in_ == 2:
        raise ValueError("the model and X must have two features: for more, use decision_regions")
    model._new_rows(X)  # checks the columns' names
    rows, origin, names = drawn_columns(table, shown, [0, 1], column_names(X, 2))
    is_matrix = is_label_matrix(y)
    labels = (_patterns if is_matrix else shown_labels)(y, len(table), shown)
    known = labels.names if is_matrix else model.classes_
    classes, units, own = shared_classes(known, labels.names, "y and the model's classes")
    ax, colours, limits = axes_or_new(ax), label_colours(classes), _limits(rows)
    draw_classes(ax, rows, labels, colours[own], max_points)
    is_by_class = not is_matrix and len(model.coef_) > 1
    line_colours = colours[units] if is_by_class else [NEUTRAL] * len(model.coef_)
    kinds = _draw_units(ax, model, limits, origin, line_colours, history)
    ax.set(xlim=limits[0], ylim=limits[1])
    name_axes(ax, *names)
    add_legend(ax, "class", [printable(name) for name in classes], colours, kinds)
    return ax
