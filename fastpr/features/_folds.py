"""Cross-validation of fastpr's own classifiers, which reuses each fold's moments or distances."""

import copy
import math
from typing import Any

import numpy as np

from fastpr._core.checks import FLOAT64, Array, as_floats, columns_of, finite_extent
from fastpr._core.resolved import restored
from fastpr.features._fold_neighbors import FoldNeighbors
from fastpr.features._posteriors import SubsetGaussians
from fastpr.features._wrappers import CrossValidated

_MOST_MOMENTS = 1 << 26  # in all the folds


def _is_near(scores: Array, best: Array) -> Array:
    return scores > best - 1e-7 * (1 + np.abs(best))


class FoldGaussians:
    def __init__(self, model: Any, train: Array, labels: Array, tests: Array, truth: Array) -> None:
        options = model.priors_, model.covariance, model.shrinkage, model._origin
        self._gaussians = SubsetGaussians(restored(model._resolved).moments, *options)
        self._model, self._train, self._labels = model, train, labels
        self._tests, self._truth = tests, truth

    def predict(self, columns: Array) -> Array:
        model = self._gaussians.plain_model(columns)
        if model is not None:
            logs = model.evaluate(self._gaussians.inputs(self._tests, columns))
            best = logs.max(axis=1, keepdims=True)
            if np.count_nonzero(_is_near(logs, best)) == len(logs):
                return logs.argmax(axis=1)
        # Rounding decides a tie, so it must be that of a refit.
        refit = copy.copy(self._model).fit(self._train[:, columns], self._labels)
        return refit.classes_.searchsorted(refit.predict(self._tests[:, columns]))

    def hits(self, members: Array, others: Array) -> Array:
        """The tests that are right with each of `others` toggled, or -1 if that is unsure."""
        is_regular, runs = self._gaussians.toggled(self._tests, members, others)
        right, unsure, hits = 0, False, np.full(len(others), -1)
        for span, scores in runs:
            best, truth = scores.max(axis=0), self._truth[span]
            is_near = _is_near(scores, best)
            right += is_near[truth.clip(0), np.arange(len(truth))][truth >= 0].sum(axis=0)
            unsure |= (is_near.sum(axis=0) != 1).any(axis=0)
        hits[is_regular] = np.where(unsure, -1, right)
        return hits


class Refitless(CrossValidated):
    """Accuracy, as the plain route would find it."""

    def __init__(self, kind: Any, *args: Any, **options: Any) -> None:
        from sklearn.base import clone

        super().__init__(*args, **options)
        self._order, self._fits = np.sort(self.columns), []
        rows = columns_of(self.rows, self._order)
        finite_extent(as_floats(rows, FLOAT64, "X"), "X")
        for train, test in self.folds:
            model = clone(self.model).fit(rows[train], self.y[train])
            labels = self.y[test].ravel()
            truth = model.classes_.searchsorted(labels).clip(0, len(model.classes_) - 1)
            truth[model.classes_[truth] != labels] = -1
            self._fits.append((kind(model, rows[train], self.y[train], rows[test], truth), truth))

    def _accuracy(self, fold: int, columns: Array) -> float:
        (fit, truth), places = self._fits[fold], self._order.searchsorted(self.columns[columns])
        return float((fit.predict(np.sort(places)) == truth).mean())

    def score(self, columns: Array) -> float:
        return float(np.mean([self._accuracy(fold, columns) for fold in range(len(self.folds))]))

    def score_all(self, subsets: Any) -> list[float]:
        return [self.score(np.flatnonzero(subset)) for subset in subsets]

    def toggled(self, subsets: Array, candidates: Array) -> Array:
        out, places = np.full(subsets.shape, -math.inf), self._order.searchsorted(self.columns)
        for row in np.flatnonzero(candidates.any(axis=1)):
            subset, others = subsets[row], np.flatnonzero(candidates[row])
            scores = np.empty((len(self.folds), len(others)))
            for fold, (fit, truth) in enumerate(self._fits):
                scores[fold] = fit.hits(places[subset], places[others]) / len(truth)
                for at in np.flatnonzero(scores[fold] < 0):
                    changed = np.flatnonzero(subset ^ (np.arange(self.width) == others[at]))
                    scores[fold, at] = self._accuracy(fold, changed)
            out[row, others] = scores.mean(axis=0)
        return out


def cross_validated(
    model: Any, rows: Array, y: Array, columns: Array, **options: Any
) -> CrossValidated:
    from fastpr.classify import GaussianBayes, KNeighborsClassifier

    is_plain = options.get("scoring", "accuracy") == "accuracy" and rows.dtype.kind in "biuf"
    if is_plain and type(model) is GaussianBayes:
        height = {"full": len(np.unique(y)) * len(columns), "pooled": len(columns)}
        if 10 * len(columns) * height.get(model.covariance, 1) < _MOST_MOMENTS:
            return Refitless(FoldGaussians, model, rows, y, columns, **options)
    if (
        is_plain
        and type(model) is KNeighborsClassifier
        and FoldNeighbors.serves(model, rows[:, columns])
    ):
        return Refitless(FoldNeighbors, model, rows, y, columns, **options)
    return CrossValidated(model, rows, y, columns, **options)
