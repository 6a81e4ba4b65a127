"""Criteria that are given the rows themselves: a user's function, or a cross-validated model."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastpr._core.checks import Array, columns_of
from fastpr._core.labels import require_countable
from fastpr.features._criteria import OneByOne


def _checked(score: Any, columns: Array) -> float:
    if np.ndim(score) or score is None or math.isnan(score):
        raise ValueError(
            f"the criterion gave {score!r} for columns {columns.tolist()}, not a number"
        )
    return float(score)


class Function(OneByOne):
    def __init__(self, function: Callable[..., float], rows: Array, y: Any, columns: Array) -> None:
        super().__init__(len(columns))
        self._function, self._rows, self._y, self._columns = function, rows, y, columns

    def score(self, columns: Array) -> float:
        columns = np.sort(self._columns[columns])
        return _checked(self._function(columns_of(self._rows, columns), self._y), columns)


def _mean_score(model: Any, scorer: Any, rows: Any, y: Array, folds: list[Any]) -> float:
    from sklearn.base import clone
    from sklearn.utils import _safe_indexing  # public, despite its name

    scores = []
    for train, test in folds:
        fitted = clone(model).fit(_safe_indexing(rows, train), y[train])
        scores.append(scorer(fitted, _safe_indexing(rows, test), y[test]))
    return float(np.mean(scores))


class CrossValidated(OneByOne):
    """The folds are drawn once, so that every subset meets the same ones."""

    def __init__(
        self,
        model: Any,
        rows: Array,
        y: Array,
        columns: Array,
        cv: Any = None,
        scoring: Any = None,
        groups: Any = None,
        n_jobs: int | None = None,
        frame: Any = None,
    ) -> None:
        """If `rows` came from a `frame`, the model is given that."""
        from sklearn.base import is_classifier
        from sklearn.metrics import check_scoring
        from sklearn.model_selection import check_cv

        super().__init__(len(columns))
        self.model, self.rows, self.y, self.columns, self._n_jobs = model, rows, y, columns, n_jobs
        self._frame = frame
        if is_classifier(model):
            require_countable(y)
        self.folds = list(check_cv(cv, y, classifier=is_classifier(model)).split(rows, y, groups))
        if not self.folds:
            raise ValueError("cv gave no folds")
        try:
            for part in itertools.chain(*self.folds):
                y[part]
        except IndexError as error:
            raise ValueError(f"cv must give pairs of arrays of row numbers: {error}") from error
        self._scorer = check_scoring(model, scoring)

    def _job(self, columns: Array) -> tuple[Any, ...]:
        from sklearn.utils import _safe_indexing

        chosen = np.sort(self.columns[columns])
        if self._frame is None:
            rows = columns_of(self.rows, chosen)
        else:
            rows = _safe_indexing(self._frame, chosen.tolist(), axis=1)
        return self.model, self._scorer, rows, self.y, self.folds

    def score(self, columns: Array) -> float:
        return _checked(_mean_score(*self._job(columns)), self.columns[columns])

    def score_all(self, subsets: Sequence[Array]) -> list[float]:
        if self._n_jobs is None:
            return super().score_all(subsets)
        from sklearn.utils.parallel import Parallel, delayed

        each = [np.flatnonzero(subset) for subset in subsets]
        scores = Parallel(self._n_jobs)(delayed(_mean_score)(*self._job(c)) for c in each)
        return [_checked(score, self.columns[c]) for score, c in zip(scores, each, strict=True)]
