"""`KNeighborsClassifier`, on the searches of `fastpr.distance`."""

import contextlib
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import (
    FLOAT64,
    Array,
    as_choice,
    as_count,
    as_floats,
    as_table,
    extent_of,
    require_samples,
)
from fastpr._core.column_names import carried_names, named_like, with_names
from fastpr._core.estimator import Classifier
from fastpr._core.labels import as_labels
from fastpr._core.memory import require_memory
from fastpr._core.threads import threads
from fastpr.classify._votes import inverse_weights, vote
from fastpr.distance._nearest import Index

_POWERS = {"manhattan": 1, "cityblock": 1, "l1": 1, "chebyshev": np.inf}


def _table(X: Any) -> Array:
    return as_table(X, "X")


def _own_copy(table: Array) -> Array:
    """As float64 where that takes no more room and loses nothing, so that no search converts it."""
    if (
        table.dtype == np.int64
        and extent_of(rows := as_floats(table, FLOAT64, "X")).largest < 2**53
    ):
        return rows
    return named_like(table.copy(order="C"), table)


def _index_of(rows: Array) -> Index:
    return Index(rows, is_kept=rows.dtype in (np.float32, np.float64))


class KNeighborsClassifier(Classifier):
    """The vote of the k nearest training rows: a drop-in for scikit-learn's on dense data.

    Of rows that are equally near, the lowest counts first. Of classes that tie in the vote, the one
    with the nearest row wins, and `predict_proba` shows that in its last digit. A parameter that
    is set after `fit` applies to the next prediction.

    Parameters
    ----------
    n_neighbors : int, default 5
    weights : {"uniform", "distance"} or callable, default "uniform"
        "distance" weighs by its inverse. A function maps the array of distances to weights.
    metric : str or callable, default "minkowski"
        Any of `fastpr.distance.nearest`. Scales come from the training rows.
    p : float, default 2
        For "minkowski".
    metric_params : dict, optional
    algorithm, leaf_size
        scikit-learn's. They cannot change the result, and the search is chosen from the data.
    n_jobs : int, optional
        The most threads to use. By default, or if negative, all.

    Attributes
    ----------
    classes_ : ndarray
        Assign as many others to rename the classes.
    n_samples_fit_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from fastpr.classify import KNeighborsClassifier
    >>> KNeighborsClassifier(2).fit([[0], [10]], ["b", "a"]).predict([[1]])
    array(['b'], dtype='<U1')
    """

    __module__ = "fastpr.classify"  # a pickle names only public modules

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_params(locals())

    def _options(self) -> dict[str, Any]:
        if self.metric != "minkowski" and self.p not in (2, _POWERS.get(self.metric)):
            raise ValueError(f"p belongs to metric='minkowski', but the metric is {self.metric!r}")
        return ({"p": self.p} if self.metric == "minkowski" else {}) | (self.metric_params or {})

    def _check_weights(self) -> None:
        if not callable(self.weights):
            as_choice(self.weights or "uniform", "weights", ("uniform", "distance"))

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Keep a copy of the rows."""
        as_count(self.n_neighbors, "n_neighbors"), as_count(self.leaf_size, "leaf_size")
        as_choice(self.algorithm, "algorithm", ("auto", "ball_tree", "kd_tree", "brute"))
        self._check_weights()
        rows = _own_copy(_table(X))
        classes, codes, _ = as_labels(self._class_targets(y), len(rows))
        require_samples(rows)
        index = _index_of(rows)
        index.nearest(rows[:0], 1, self.metric, self._options())  # checks the rows and the metric
        self._note_columns(X, rows.shape[1])
        self._rows, self._codes, self._index = rows, codes, index
        self.classes_ = classes
        self._n_classes = len(classes)
        return self

    @property
    def n_samples_fit_(self) -> int:
        """The number of training rows."""
        return len(self._rows)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state = {name: state[name] for name in state if name not in ("_index", "_n_classes")}
        if "_rows" in state and (names := carried_names(self._rows)):
            state["_column_names"] = names  # labelled `metric_params` are aligned by them
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if names := self.__dict__.pop("_column_names", None):
            self._rows = with_names(self._rows, names)
        if "_rows" in state:
            self._index = _index_of(self._rows)
            self._n_classes = int(self._codes.max()) + 1

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The nearest rows' distances and numbers. Without `X`, those of each training row."""
        self._require_fitted()
        k = as_count(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        if k + (X is None) > self.n_samples_fit_:
            raise ValueError(f"n_neighbors={k} is too many for n_samples={self.n_samples_fit_}")
        is_limited = self.n_jobs is not None and self.n_jobs >= 0
        with threads(self.n_jobs) if is_limited else contextlib.nullcontext():
            queries = None if X is None else self._new_rows(X, None, _table)
            found = self._index.nearest(queries, k, self.metric, self._options())
        return found if return_distance else found[1]

    def _vote(self, X: Any, with_shares: bool) -> Array:
        self._check_weights()
        (distances, rows), weights = self.kneighbors(X), None
        if np.shape(self.classes_) != (self._n_classes,):
            raise ValueError(
                f"classes_ must name the {self._n_classes} classes of the fit, in their order, but "
                f"has shape {np.shape(self.classes_)}: fit again to change the classes"
            )
        if callable(self.weights):
            weights = np.asarray(self.weights(distances), float)
            is_sound = weights.shape == rows.shape and (weights >= 0).all()
            if not (is_sound and np.isfinite(totals := weights.sum(axis=1)).all() and totals.all()):
                raise ValueError(
                    "weights must give each row finite, non-negative weights, not all zero"
                )
        elif self.weights == "distance":
            weights = inverse_weights(distances)
        require_memory(
            8 * len(rows) * len(self.classes_) * with_shares, "the result", "Pass fewer rows."
        )
        return vote(self._codes.take(rows), weights, len(self.classes_), with_shares)

    def predict(self, X: ArrayLike | None) -> Array:
        """Each row's class. With None, each training row's by its neighbours alone."""
        winners = self._vote(X, False)
        return np.asarray(self.classes_).take(winners)

    def predict_proba(self, X: ArrayLike | None) -> Array:
        """Each class's share of the vote."""
        return self._vote(X, True)
