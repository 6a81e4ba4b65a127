"""`PrototypeClassifier`: the minimum-distance and piecewise linear machines."""

import functools
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import (
    FLOAT64,
    Array,
    as_count,
    as_floats,
    as_weights,
    finite_extent,
    in_range,
)
from fastpr._core.class_moments import class_moments
from fastpr._core.dask_input import is_lazy
from fastpr._core.data import computed_once, is_dask, lazily_checked, whole_rows
from fastpr._core.discriminants import Linear, evaluate
from fastpr._core.estimator import Classifier
from fastpr._core.integers import find_origin, less_origin, may_round, plus_origin
from fastpr._core.labels import class_codes, looked_up
from fastpr._core.linear import HasCoefficients, coefficients
from fastpr._core.pieces import Reading
from fastpr._core.seeds import random_source
from fastpr.cluster._positions import Shifted, positions_in_use, published
from fastpr.cluster._predict import nearest_centers
from fastpr.cluster._representatives import representatives
from fastpr.distance._nearest import nearest

_LEAST_GAP = 1e-3  # between prototypes, as a share of their size, for products to rank them well


@in_range("X")
def _machine(prototypes: Array, n_classes: int) -> Linear:
    """z'x - |z|^2 / 2. For two classes only differences show, so the first z is the origin."""
    centre = prototypes[0] if n_classes == 2 else np.zeros(prototypes.shape[1])
    weights = prototypes - centre
    return Linear(centre, weights, -(weights * weights).sum(axis=1) / 2)


def _are_crowded(weights: Array) -> bool:
    """Whether some are so close, for their size, that their products round to the same."""
    return len(weights) > 2 and bool(nearest(weights)[0].min() < _LEAST_GAP * np.abs(weights).max())


@in_range("X")
def _between_nearest(prototypes: Array, places: Array, rows: Any) -> Array:
    """The second class's value less the first's, from each row's nearest prototype of each."""
    first, second = (
        own[nearest_centers(rows, own, Reading())]
        for own in (prototypes[places == 0], prototypes[places == 1])
    )
    gaps = second - first
    return (gaps * (as_floats(rows, FLOAT64, "X") - first - gaps / 2)).sum(axis=1)


def _decisions(
    prototypes: Array, origin: Array | None, places: Array, n_classes: int, rows: Any
) -> Array:
    rows = less_origin(rows, origin)
    order = places.argsort(kind="stable")
    model = _machine(prototypes[order], n_classes)
    present, starts = np.unique(places[order], return_index=True)
    is_crowded = _are_crowded(model.weights)
    if is_crowded and n_classes == len(present) == 2:
        return _between_nearest(prototypes, places, rows)
    scores = evaluate(model, rows)
    if len(present) < len(places) or len(present) < n_classes:
        best = np.maximum.reduceat(scores, starts, axis=1)
        scores = np.full((len(rows), n_classes), -np.inf)
        scores[:, present] = best
    if n_classes == 2:
        return scores[:, 1] - scores[:, 0]
    if is_crowded:  # only rounding keeps the predicted class from the top, so it is put there
        chosen = places[nearest_centers(rows, prototypes, Reading())]
        lost = np.flatnonzero(scores.argmax(axis=1) != chosen)
        scores[lost, chosen[lost]] = np.nextafter(scores[lost].max(axis=1), np.inf)
    return scores


def _members(rows: Any, is_own: Array, sample_weight: Any) -> tuple[Array, Array | None]:
    """A class's rows of some weight, in memory, and their weights."""
    if sample_weight is None:
        return np.asarray(rows[is_own]), None
    weights = as_weights(sample_weight, len(is_own), "sample_weight")
    is_own = is_own & (weights > 0)
    return np.asarray(rows[is_own]), weights[is_own]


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
    _shifted: Shifted = None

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
        counts = self._counts(len(classes))
        if max(counts, default=1) > 1 or may_round(rows.dtype):
            if is_lazy(sample_weight):
                sample_weight = lazily_checked(sample_weight, "sample_weight")
            rows, codes, sample_weight = computed_once(rows, codes, sample_weight)
        origin = find_origin(rows)
        rows = less_origin(rows, origin)
        moments = class_moments(rows, "diagonal", codes, len(classes), sample_weight)
        groups = [
            mean[None][: int(w > 0)]
            for mean, w in zip(moments.means / moments.scale, moments.weights, strict=True)
        ]
        for label, count in enumerate(counts):
            if count > 1 and len(groups[label]):
                own_rows, weights = _members(rows, np.asarray(codes) == label, sample_weight)
                groups[label] = representatives(own_rows, count, weights, random)
        self._note_columns(X, rows.shape[1])
        self.classes_ = classes
        self.prototypes_, self._shifted = published(np.concatenate(groups), origin)
        self.prototype_classes_ = classes.repeat([len(group) for group in groups])
        return self

    def _prototypes(self, row_type: np.dtype[Any] = FLOAT64) -> tuple[Array, Array | None]:
        """Less their origin, and that origin. Kernels trust the shape, and users assign them."""
        table, origin = positions_in_use(self.prototypes_, self._shifted, "prototypes_", row_type)
        table = as_floats(table, FLOAT64, "prototypes_")
        if table.shape != (shape := (len(self.prototype_classes_), self.n_features_in_)):
            raise ValueError(f"prototypes_ must have shape {shape}, got {table.shape}")
        finite_extent(table, "prototypes_")
        return table, origin

    def _places(self) -> Array:
        """The place of each prototype's class in `classes_`. Users may have assigned either."""
        places = {name: place for place, name in enumerate(np.asarray(self.classes_).tolist())}
        try:
            return np.array([places[name] for name in np.asarray(self.prototype_classes_).tolist()])
        except KeyError as error:
            raise ValueError(
                f"prototype_classes_ has the label {error}, which is not in classes_: assign both"
            ) from None

    def predict(self, X: ArrayLike) -> Any:
        """Each row's class. Dask input gives a lazy result."""
        rows = self._new_rows(X)
        prototypes, origin = self._prototypes(rows.dtype)
        found = nearest_centers(rows, prototypes, Reading(origin=origin))
        return looked_up(np.asarray(self.classes_)[self._places()], found)

    def decision_function(self, X: ArrayLike) -> Any:
        """Each class's greatest z'x - |z|^2 / 2 or, for two, the second's less the first's.

        After a fit on integers past 2**53, z and x are measured from an origin amid those rows.
        Dask input gives a lazy result.
        """
        rows = self._new_rows(X)
        count = len(self.classes_)
        # An origin that depended on the rows' type would change the values of several classes.
        prototypes, origin = self._prototypes(rows.dtype if count == 2 else FLOAT64)
        decide = functools.partial(_decisions, prototypes.copy(), origin, self._places(), count)
        if not is_dask(rows):
            return decide(rows)
        from fastpr._core.dask_arrays import map_rows

        return map_rows(decide, rows, None if count == 2 else count, FLOAT64)

    def _coefficients(self) -> tuple[Array, Array]:
        places = self._places()
        if not np.array_equal(np.sort(places), np.arange(len(self.classes_))):
            raise AttributeError("coef_ and intercept_ need exactly one prototype for each class")
        prototypes, origin = self._prototypes()
        model = _machine(prototypes[places.argsort()], len(places))
        return coefficients(model._replace(centre=plus_origin(model.centre, origin)))
