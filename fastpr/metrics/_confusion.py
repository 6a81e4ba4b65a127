"""The confusion matrix, with rejections counted apart, and the rates and risk that follow."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import REAL, Array, as_loss, as_weights
from fastpr._core.labels import (
    Labels,
    as_decisions,
    as_labels,
    is_missing,
    label_array,
    printable,
    shared_classes,
)
from fastpr._core.memory import require_memory

_MOST_PRINTED = 30


@dataclass(frozen=True, eq=False)
class ConfusionReport:
    """What `confusion_report` found. Printing it gives a table of the first 30 classes.

    Attributes
    ----------
    classes : ndarray of shape (k,)
    matrix : ndarray of shape (k, k)
        Entry (i, j) counts the accepted rows of true class i that were put in class j. Counts are
        integers, or sums of weights.
    rejections : ndarray of shape (k,)
        The rejected rows of each true class.
    accuracy, error_rate, reject_rate : float
        Shares of all the rows, which sum to 1.
    accepted_accuracy : float
        The share of the accepted rows that are right, or NaN if none was accepted.
    risk : float
        The mean cost of a row, or NaN if there are rejections and no `reject_cost`.
    """

    classes: Array
    matrix: Array
    rejections: Array
    accuracy: float
    error_rate: float
    reject_rate: float
    accepted_accuracy: float
    risk: float

    def _table_lines(self) -> list[str]:
        shown = slice(_MOST_PRINTED)
        names = [printable(name) for name in self.classes[shown]]
        form = "d" if self.matrix.dtype.kind == "i" else "g"
        columns = list(zip(names, self.matrix[shown, shown].T, strict=True))
        columns += [("(rejected)", self.rejections[shown])] * bool(self.rejections.any())
        cells = [["true \\ predicted", *names]]
        cells += [[name, *(format(count, form) for count in counts)] for name, counts in columns]
        widths = [max(map(len, column)) for column in cells]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, counts, widths[1:])])
            for name, *counts in zip(*cells, strict=True)
        ]
        if hidden := len(self.classes) - len(names):
            lines.append(f"and {hidden:,} more classes")
        return lines

    def __str__(self) -> str:
        rates = {"accuracy": self.accuracy, "error rate": self.error_rate}
        if self.rejections.any():
            rates["reject rate"] = self.reject_rate
            if self.matrix.any():
                rates["accepted accuracy"] = self.accepted_accuracy
        figures = {name: f"{100 * rate:.6g}%" for name, rate in rates.items()}
        figures["risk"] = "needs reject_cost" if math.isnan(self.risk) else f"{self.risk:.6g}"
        lines = [f"{name:<19}{figure}" for name, figure in figures.items()]
        return "\n".join(self._table_lines() + lines)


ConfusionReport.__module__ = "fastpr.metrics"


def _classes_and_places(true: Array, predicted: Array, labels: Any) -> tuple[Array, Array, Array]:
    """The report's classes, and where the true and the predicted ones are among them."""
    if labels is None:
        return shared_classes(true, predicted, "y_true and y_pred")
    classes = label_array(labels).copy()
    if len(as_labels(labels, len(classes)).names) < len(classes):
        raise ValueError("labels must name each class once")
    places = []
    for name, found in ("y_true", true), ("y_pred", predicted):
        union, listed, own = shared_classes(classes, found, f"labels and {name}")
        if len(unlisted := np.delete(union, listed)):
            raise ValueError(f"{name} holds '{printable(unlisted[0])}': add it to labels")
        places.append(np.argsort(listed)[own])
    return classes, places[0], places[1]


def _count_pairs(true: Labels, decided: Labels, sample_weight: Any) -> Array:
    """By true and predicted code, with a last column of rejections."""
    shape, weights = (len(true.names), len(decided.names) + 1), None
    if sample_weight is not None:
        weights = as_weights(sample_weight, len(true.codes), "sample_weight")
    cells = np.multiply(true.codes, shape[1], dtype=np.intp)
    cells += decided.codes
    return np.bincount(cells, weights, math.prod(shape)).reshape(shape)


def _as_reject_cost(cost: Any) -> float:
    if cost is not None and not (isinstance(cost, REAL) and math.isfinite(cost)):
        raise ValueError(f"reject_cost must be a finite number, got {cost!r}")
    return math.nan if cost is None else float(cost)


def _summarise(classes: Array, table: Array, loss: Any, reject_cost: float) -> ConfusionReport:
    matrix, rejections = table[:, :-1].copy(), table[:, -1].copy()
    right, rejected = float(matrix.trace()), float(rejections.sum())
    wrong = float(matrix.sum(where=~np.eye(len(classes), dtype=bool)))  # a difference would cancel
    total = right + wrong + rejected
    risk = wrong / total if loss is None else (matrix / total * as_loss(loss, classes)).sum()
    return ConfusionReport(
        classes,
        matrix,
        rejections,
        accuracy=right / total,
        error_rate=wrong / total,
        reject_rate=rejected / total,
        accepted_accuracy=right / (right + wrong) if right + wrong else math.nan,
        risk=float(risk + (rejected / total * reject_cost if rejected else 0)),
    )


def confusion_report(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    loss: ArrayLike | None = None,
    reject_cost: float | None = None,
    reject_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> ConfusionReport:
    """Count a classifier's right, wrong and rejected decisions, and their mean cost.

    Parameters
    ----------
    y_true : array-like of shape (n,)
        Labels of any one type.
    y_pred : array-like of shape (n,)
        Masked entries are rejections, whatever lies under the mask.
    labels : array-like of shape (k,), optional
        Every class, in the order for the report and for `loss`. By default, those in `y_true` or
        `y_pred`, ascending. A class that it leaves out is an error.
    loss : array-like of shape (k, k), DataFrame or dict of dicts, optional
        ``loss[i, j]`` is the cost of deciding j when the truth is i. By default an error costs 1.
        Labels, where it has them, name the classes, in any order.
    reject_cost : float, optional
        The cost of a rejection. Without it, rejections make the risk NaN.
    reject_label : optional
        A value of `y_pred`, which may be NaN, that also marks a rejection. It cannot be a class.
    sample_weight : array-like of shape (n,), optional

    Returns
    -------
    ConfusionReport

    Examples
    --------
    >>> from fastpr.metrics import confusion_report
    >>> print(confusion_report(list("aabbb"), list("abbb?"), reject_label="?", reject_cost=0.25))
    true \\ predicted  a  b  (rejected)
    a                 1  1           0
    b                 0  2           1
    accuracy           60%
    error rate         20%
    reject rate        20%
    accepted accuracy  75%
    risk               0.25
    """
    cost, values = _as_reject_cost(reject_cost), label_array(y_true, name="y_true")
    if not len(values):
        raise ValueError("y_true is empty: a report needs at least one row")
    true = as_labels(y_true if np.ma.isMaskedArray(y_true) else values, len(values), "y_true")
    decided = as_decisions(y_pred, len(values), reject_label, "y_pred")
    classes, rows, columns = _classes_and_places(true.names, decided.names, labels)
    if not is_missing(reject_label) and (classes == reject_label).any():
        raise ValueError(f"reject_label {reject_label!r} is also a class: choose another")
    size = len(classes)
    require_memory(32 * size**2, f"a report on {size:,} classes", "Pass labels of fewer classes.")
    counts = _count_pairs(true, decided, sample_weight)
    table = np.zeros((size, size + 1), counts.dtype)
    table[rows[:, None], np.append(columns, size)] = counts
    return _summarise(classes, table, loss, cost)
