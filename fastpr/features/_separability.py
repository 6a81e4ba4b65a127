"""How far apart the classes are, as one number, as a table of pairs, and as bounds on the error."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import Array, as_choice
from fastpr._core.linalg import FAINT, inverse_factors, ranks
from fastpr._core.threads import serial_blas
from fastpr.features._by_factors import FactoredClasses
from fastpr.features._classes import Classes
from fastpr.features._forms import DENSITY_FORMS, all_gaps, class_pairs, density_form
from fastpr.features._guarded import Guarded


def separability(
    X: ArrayLike,
    y: ArrayLike,
    criterion: str = "fisher",
    *,
    priors: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    s: float | None = None,
    ridge: float | None = None,
) -> float:
    """How well the columns of `X`, together, separate the classes.

    Constant, duplicated and collinear columns add nothing. Covariances have the divisor n.

    Parameters
    ----------
    X : array-like, memmap or Dask array of shape (n, d)
    y : array-like of shape (n,)
    criterion : str, default "fisher"
        Of the scatter matrices: "fisher", tr(Sw^-1 Sb); "pillai", tr(St^-1 Sb); "wilks",
        det St / det Sw; "total_scatter", tr St; "between_scatter", tr Sb; "scatter_ratio",
        tr Sb / tr Sw; and "determinant_ratio", det Sb / det Sw.

        Of Gaussian densities: "bhattacharyya", "chernoff", "divergence" and "jeffries_matusita".
        Two classes give their distance, and more give the sum over pairs of P_i P_j J_ij.

        "entropy" is the mean entropy of Gaussian posteriors in bits. Only for it is lower better.
    priors : array-like of shape (n_classes,), Series or dict, optional
        By label, or else in the order of the sorted labels. By default, the classes' shares of the
        weight.
    sample_weight : array-like of shape (n,), optional
    s : float, default 0.5
        Chernoff's exponent, on the density of the class that sorts first.
    ridge : float, optional
        Adds this share of each column's pooled variance to the covariances' diagonals. Without it,
        a singular covariance is an error, except that "fisher" and "wilks" are infinite if one
        column is constant within every class.

    Examples
    --------
    >>> from fastpr.features import separability
    >>> round(separability([[-1], [1], [0], [4]], [0, 0, 1, 1], "bhattacharyya"), 6)
    0.311572
    """
    classes = Classes(X, y, criterion, priors, sample_weight, s, ridge)
    columns = classes.standard.columns
    if np.count_nonzero(classes.separators()):
        return math.inf
    if not len(columns):
        if criterion == "entropy":
            return float(-(classes.priors * np.log2(classes.priors)).sum())
        return float(criterion == "wilks")
    if isinstance(scorer := classes.criterion(columns), Guarded):
        return float(scorer.shown(scorer.whole()))
    return float(scorer.shown(scorer.scores(np.ones((1, len(columns)), np.bool_))[0]))


@dataclass(frozen=True, eq=False)
class ClassPairs:
    """What `pairwise_separability` gives.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
    table : ndarray of shape (n_classes, n_classes)
        Symmetric, except that Chernoff's exponent goes with the row's class.
    criterion : str
    """

    classes: Array
    table: Array
    criterion: str


ClassPairs.__module__ = "fastpr.features"  # a pickle names only public modules


class _Pairs:
    """Distances for each pair i < j: from the moments if they serve, and else from factors."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self._columns = classes.standard.columns
        self._is_reduced = False

    def _walked(self, s: float) -> tuple[Guarded, Array | None]:
        """The totals of Chernoff's form, or None if it cannot vouch for them."""
        classes, columns = self._classes, self._columns
        form = density_form("chernoff", *classes.pairs(columns), classes.priors, s)
        scorer = classes.guarded(columns, form)
        totals, score = scorer.forward.whole()
        if not math.isnan(score) and scorer.forward.is_resolved():
            return scorer, totals
        if self._is_reduced:
            return scorer, None
        self._columns, self._is_reduced = columns[scorer.spanning_columns()], True
        return self._walked(s)

    def _by_factors(self, scorer: Guarded, measure: Callable[..., Array]) -> Array:
        return scorer.measured(np.ones(scorer.width, np.bool_), measure)

    def chernoff_distances(self, s: float) -> Array:
        count = len(self._classes.priors)
        first, second = class_pairs(count)
        if not len(self._columns):
            return np.zeros(len(first))
        scorer, totals = self._walked(s)
        if totals is None:
            measure = functools.partial(FactoredClasses.chernoff_distances, s=s)
            return self._by_factors(scorer, measure)
        return (totals[count:] - ((1 - s) * totals[first] + s * totals[second]) / 2).clip(0)

    def divergences(self) -> Array:
        count = len(self._classes.priors)
        if not len(self._columns):
            return np.zeros(count * (count - 1) // 2)
        gaps, covariances = self._classes.pairs(self._columns)
        with serial_blas():
            is_resolved = ranks(covariances, FAINT).min() == len(self._columns)
        if not is_resolved:
            scorer = self._classes.criterion(self._columns)
            assert isinstance(scorer, Guarded)
            return self._by_factors(scorer, FactoredClasses.divergences)
        with serial_blas():
            factors = inverse_factors(covariances)
            inverses = factors.swapaxes(1, 2) @ factors
            table = np.tensordot(inverses, covariances, ((1, 2), (1, 2))) - gaps.shape[1]
            table += np.square(all_gaps(gaps, count) @ factors.swapaxes(1, 2)).sum(axis=2)
        return (table + table.T)[class_pairs(count)].clip(0) / 2


def pairwise_separability(
    X: ArrayLike, y: ArrayLike, criterion: str = "bhattacharyya", **options: Any
) -> ClassPairs:
    """A density criterion for each pair of classes.

    Parameters
    ----------
    X, y, **options
        As for `separability`.
    criterion : {"bhattacharyya", "chernoff", "divergence", "jeffries_matusita"}

    Examples
    --------
    >>> from fastpr.features import pairwise_separability
    >>> pairwise_separability([[-1], [1], [0], [4]], list("aabb"), "divergence").table
    array([[0.   , 3.625],
           [3.625, 0.   ]])
    """
    classes = Classes(X, y, as_choice(criterion, "criterion", DENSITY_FORMS), **options)
    pairs, s = _Pairs(classes), classes.s
    table, upper = np.zeros((len(classes.priors),) * 2), class_pairs(len(classes.priors))
    table[upper] = pairs.divergences() if criterion == "divergence" else pairs.chernoff_distances(s)
    table.T[upper] = table[upper] if s == 0.5 else pairs.chernoff_distances(1 - s)
    table = np.abs(2 * np.expm1(-table)) if criterion == "jeffries_matusita" else table
    return ClassPairs(classes.classes, table, criterion)


def error_bounds(X: ArrayLike, y: ArrayLike, **options: Any) -> tuple[float, float]:
    """The least and the greatest that the Bayes error can be, if the classes are Gaussian.

    For two classes, the upper bound is Chernoff's at its best exponent, and the lower is the
    better of those from the Bhattacharyya distance and, with equal priors, the divergence. For
    more, they are the sum of the pairs' Bhattacharyya bounds and the greatest pair's lower bound.

    Parameters
    ----------
    X, y, **options
        As for `separability`.

    Examples
    --------
    >>> from fastpr.features import error_bounds
    >>> [round(bound, 3) for bound in error_bounds([[-1], [1], [0], [4]], [0, 0, 1, 1])]
    [0.16, 0.356]
    """
    classes = Classes(X, y, "bhattacharyya", **options)
    first, second = (classes.priors[side] for side in class_pairs(len(classes.priors)))
    pairs = _Pairs(classes)
    overlaps = np.sqrt(first * second) * np.exp(-pairs.chernoff_distances(0.5))
    both = first + second
    lower = (2 * overlaps**2 / (both + np.sqrt((both**2 - 4 * overlaps**2).clip(0)))).max()
    upper = min(overlaps.sum(), 1 - classes.priors.max())
    if len(overlaps) == 1 and len(classes.standard.columns):
        from scipy.optimize import minimize_scalar

        def log_bound(s: float) -> float:
            return math.log(first[0] ** s * second[0] ** (1 - s)) - pairs.chernoff_distances(s)[0]

        upper = min(upper, math.exp(minimize_scalar(log_bound, bounds=(0, 1)).fun))
        if math.isclose(first[0], second[0]):
            lower = max(lower, math.exp(-pairs.divergences()[0] / 2) / 4)
    return float(min(lower, upper)), float(upper)
