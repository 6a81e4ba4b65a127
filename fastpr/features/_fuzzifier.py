"""The transformer from features to memberships of fuzzy sets."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from fastpr._core.checks import Array, as_choice, as_count, as_flag, as_number, frozen, greatest
from fastpr._core.data import as_rows
from fastpr._core.estimator import Estimator
from fastpr._core.integers import plus_origin
from fastpr._core.memory import require_memory
from fastpr.features._memberships import SHAPES, Sets, column_scales, even_sets, memberships
from fastpr.features._spans import class_spans, opened

_SET_NAMES = {
    1: ["medium"],
    2: ["low", "high"],
    3: ["low", "medium", "high"],
    4: ["low", "medium_low", "medium_high", "high"],
    5: ["very_low", "low", "medium", "high", "very_high"],
}


class Fuzzifier(TransformerMixin, Estimator):
    """Replace each feature with its memberships of overlapping sets, such as low, medium and high.

    The centres are evenly spaced from a feature's minimum to its maximum. Any value of a feature
    that was constant counts as the middle of the range.

    Parameters
    ----------
    n_sets : int, default 3
        For each feature. A single set is at the midrange, and its spacing is half of the range.
    shape : {"pi", "triangular", "trapezoidal", "gaussian", "s"}, default "pi"
        The first four are 1 at the centre and 1/2 at half the radius. "s" rises from 0 at one
        radius below the centre to 1 at one radius above it.
    radius : float, default 1.0
        As a multiple of the spacing of the centres.
    clip : bool, default True
        Whether a value outside the fitted range counts as the nearer end of it. If not, the curves
        carry on, and a value far above the maximum is not "high".
    set_names : sequence of str, optional
        One for each set, to follow the features' names. By default, words from "very_low" to
        "very_high" for up to five sets, and "set0", "set1" and so on for more.

    Attributes
    ----------
    data_min_, data_max_ : ndarray of shape (n_features,)
    centers_ : ndarray of shape (n_features, n_sets)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        If `X` had column names.

    Examples
    --------
    >>> from fastpr.features import Fuzzifier
    >>> model = Fuzzifier().fit([[20], [35], [60]])
    >>> model.transform([[25], [40], [90]])
    array([[0.875, 0.125, 0.   ],
           [0.   , 1.   , 0.   ],
           [0.   , 0.   , 1.   ]])
    >>> model.get_feature_names_out(["age"]).tolist()
    ['age_low', 'age_medium', 'age_high']
    """

    __module__ = "fastpr.features"  # a pickle names only public modules
    _shifted: tuple[Array, Array] | None = None  # large integers' origin, and the ends less it

    def __init__(
        self,
        n_sets: int = 3,
        shape: str = "pi",
        *,
        radius: float = 1.0,
        clip: bool = True,
        set_names: Sequence[str] | None = None,
    ) -> None:
        self._keep_params(locals())

    def _sets(self) -> Sets:
        n_sets = as_count(self.n_sets, "n_sets")
        require_memory(16 * n_sets, f"n_sets={n_sets}", "Use fewer sets.")
        shape, clip = as_choice(self.shape, "shape", SHAPES), as_flag(self.clip, "clip")
        radius = as_number(self.radius, "radius", 1e9, 1e-9)
        names = self.set_names
        if names is not None and (np.shape(names) != (n_sets,) or len(set(names)) < n_sets):
            raise ValueError(f"set_names must be {n_sets} different names, got {names!r}")
        return even_sets(n_sets, shape, radius, clip)

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Find each feature's range. Rows with a masked value are left out."""
        self._sets()
        with opened(as_rows(X)) as data:
            spans = class_spans(data.source, 1)
        self._note_columns(X, data.n_features)
        ends, origin = np.array([spans.lows[0], spans.highs[0]]) / data.scale, data.reading.origin
        self._shifted = None if origin is None else (origin, ends)
        self.data_min_, self.data_max_ = plus_origin(ends, origin)
        return self

    @property
    def centers_(self) -> Array:
        self._require_fitted()
        shares = self._sets().centers
        return frozen(np.outer(self.data_min_, 1 - shares) + np.outer(self.data_max_, shares))

    def transform(self, X: ArrayLike) -> Array:
        """The first feature's memberships, then the second's, and so on.

        A Dask array gives a lazy one, and a row with a masked value gives a masked row.
        """
        rows = self._new_rows(X, None, as_rows)
        # The kernel trusts the width, and users do assign ranges of their own.
        lows, highs = np.array(self.data_min_, float), np.array(self.data_max_, float)
        is_whole = lows.shape == highs.shape == rows.shape[1:]
        origin = None
        if is_whole and self._shifted is not None:
            # The fit has more digits than the attributes, for as long as they are not changed.
            origin, ends = self._shifted
            shown = np.array([lows, highs])
            lows, highs = np.where(shown == ends + origin, ends, shown - origin)
        if not is_whole or math.isnan(greatest(scales := column_scales(lows, highs))):
            raise ValueError("data_min_ and data_max_ must give each feature a finite range")
        return memberships(rows, scales, self._sets(), origin)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Each feature's name joined to each set's, such as "age_low"."""
        features = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        n_sets, names = len(self._sets().centers), self.set_names
        if names is None:
            names = _SET_NAMES.get(n_sets) or [f"set{at}" for at in range(n_sets)]
        return np.array([f"{feature}_{name}" for feature in features for name in names], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
