"""`PrototypeClassifier`: the minimum-distance and piecewise linear machines."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import (
    FLOAT64,
    Array,
    as_count,
    as_floats,
    as_table,
    as_weights,
    finite_extent,
    in_range,
)
from fastpr._core.class_moments import class_moments
from fastpr._core.data import whole_rows
from fastpr._core.discriminants import Linear, evaluate
from fastpr._core.estimator import Classifier
from fastpr._core.labels import class_codes, looked_up
from fastpr._core.linear import HasCoefficients, coefficients
from fastpr._core.pieces import Reading
from fastpr._core.seeds import random_source
from fastpr.cluster._predict import nearest_centers
from fastpr.cluster._representatives import representatives


class PrototypeClassifier(HasCoefficients, Classifier):
    """The class of the nearest prototype, by Euclidean distance. Ties go to the first.

    Parameters
    ----------
    n_prototypes : int or sequence of int, default 1
        For every class, or for each. One is the class's mean, and more come from K-means. A class
        with no more distinct rows than that keeps them all.
    random_state : int, RandomState or Generator, optional

    Attributes
    ----------
    prototypes_ : ndarray of shape (m, d)
    prototype_classes_ : ndarray of shape (m,)
    coef_, intercept_ : ndarray
        Only with one prototype a class: z and -|z|^2 / 2 or, for two classes, their differences.
    classes_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from fastpr.classify import PrototypeClassifier
    >>> X, y = [[0], [1], [5], [6], [10], [11]], [0, 0, 1, 1, 0, 0]
    >>> PrototypeClassifier([2, 1], random_state=0).fit(X, y).predict([[2], [4], [9]])
    array([0, 1, 0])
    """

    __module__ = "fastpr.classify"  # a pickle names only public modules

    def __init__(self, n_prototypes: Any = 1, *, random_state: Any = None) -> None:
        self._keep_params(locals())

    def _counts(self, n_classes: int) -> list[int]:
        counts = (
            self.n_prototypes if np.ndim(self.n_prototypes) else [self.n_prototypes] * n_classes
        )
        if len(counts) != n_classes:
            raise ValueError(f"n_prototypes has {len(counts)} counts, for {n_classes} classes")
        return [as_count(count, "n_prototypes") for count in counts]

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find the prototypes. A class of no weight gets none."""
        rows, random = whole_rows(X), random_source(self.random_state, private=False)
        classes, codes = class_codes(self._class_targets(y), rows)
        moments = class_moments(rows, "diagonal", codes, len(classes), sample_weight)
        groups = [
            mean[None][: int(w > 0)]
            for mean, w in zip(moments.means / moments.scale, moments.weights, strict=True)
        ]
        for label, count in enumerate(self._counts(len(classes))):
            if count > 1 and len(groups[label]):
                own, weights = np.asarray(codes) == label, None
                if sample_weight is not None:
                    weights = as_weights(sample_weight, len(own), "sample_weight")
                    own &= weights > 0
                    weights = weights[own]
                groups[label] = representatives(np.asarray(rows[own]), count, weights, random)
        self._note_columns(X, rows.shape[1])
        self.classes_, self.prototypes_ = classes, np.concatenate(groups)
        self._owners = np.repeat(np.arange(len(classes)), [len(group) for group in groups])
        self.prototype_classes_ = classes[self._owners]
        return self

    def _prototypes(self) -> Array:
        """Kernels trust the shape, and users do assign prototypes of their own."""
        table = as_floats(as_table(self.prototypes_, "prototypes_"), FLOAT64, "prototypes_")
        if table.shape != (shape := (len(self.prototype_classes_), self.n_features_in_)):
            raise ValueError(f"prototypes_ must have shape {shape}, got {table.shape}")
        finite_extent(table, "prototypes_")
        return table

    def predict(self, X: ArrayLike) -> Any:
        """Each row's class. Dask input gives a lazy result."""
        found = nearest_centers(self._new_rows(X), self._prototypes(), Reading())
        names = self.prototype_classes_
        return looked_up(names, found)

    @in_range("X")
    def _model(self) -> Linear:
        """z'x - |z|^2 / 2. For two classes only differences show, so the first z is the origin."""
        prototypes = self._prototypes()
        if len(prototypes) != len(self._owners):
            raise ValueError(f"prototypes_ must keep the {len(self._owners)} rows of the fit")
        first = prototypes[0]
        weights = prototypes - first * (len(self.classes_) == 2)
        constants = (weights * (first * (len(self.classes_) != 2) - weights / 2)).sum(axis=1)
        return Linear(first, weights, constants)

    def decision_function(self, X: ArrayLike) -> Array:
        """Each class's greatest z'x - |z|^2 / 2 or, for two, the second's less the first's."""
        rows = np.asarray(self._new_rows(X))
        scores, (present, starts) = evaluate(self._model(), rows), np.unique(self._owners, True)
        if len(present) < len(self._owners) or len(present) < len(self.classes_):
            best = np.maximum.reduceat(scores, starts, axis=1)
            scores = np.full((len(rows), len(self.classes_)), -np.inf)
            scores[:, present] = best
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def _coefficients(self) -> tuple[Array, Array]:
        if not np.array_equal(self._owners, np.arange(len(self.classes_))):
            raise AttributeError("coef_ and intercept_ need exactly one prototype for each class")
        return coefficients(self._model())
