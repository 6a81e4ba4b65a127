"""`FeatureSelector`, with scikit-learn's interface."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import _safe_indexing, get_tags

from fastpr._core.checks import Array, as_floats, as_table, finite_extent, frozen, storage_type
from fastpr._core.dask_input import is_lazy
from fastpr._core.estimator import Estimator
from fastpr._core.frames import frame_library
from fastpr._core.integers import may_round
from fastpr._core.signatures import parameters_of
from fastpr.features._gather import columns_if_finite
from fastpr.features._select import select


class FeatureSelector(SelectorMixin, Estimator):
    """A transformer that keeps the columns that `select` chooses.

    Parameters
    ----------
    n_features, criterion, search, include, exclude, tol, time_limit
        As for `select`.
    cv, scoring, n_jobs, priors, s, ridge, random_state, verbose
        Likewise.
    search_params : dict, optional
        The search's own options.

    Attributes
    ----------
    selection_ : Selection
    support_ : ndarray of bool
    features_, score_, optimal_, history_
        As in `Selection`.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if the columns had names.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastpr.features import FeatureSelector
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> FeatureSelector(2, include=["hue"]).fit(X, y).get_feature_names_out().tolist()
    ['flavanoids', 'hue']
    """

    __module__ = "fastpr.features"  # a pickle names only public modules

    def __init__(
        self,
        n_features: int | float | str | None = "auto",
        criterion: Any = "fisher",
        search: str = "floating",
        *,
        include: Any = None,
        exclude: Any = None,
        tol: float | None = None,
        time_limit: float | None = None,
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        priors: Any = None,
        s: float | None = None,
        ridge: float | None = None,
        search_params: dict[str, Any] | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._keep_params(locals())

    def fit(self, X: ArrayLike, y: Any = None, groups: Any = None) -> Self:
        """Choose the columns."""
        params = {name: getattr(self, name) for name in parameters_of(FeatureSelector)}
        options = params.pop("search_params") or {}
        if isinstance(self.criterion, str):
            y = self._class_targets(y)
        found = select(X, y, **params, **options, groups=groups)
        self._note_columns(X, found.history["support"].shape[1])
        self.selection_ = found
        self.features_, self.score_ = found.features, found.score
        self.optimal_, self.history_ = found.optimal, found.history
        return self

    @property
    def support_(self) -> Array:
        self._require_fitted()
        flags = np.zeros(self.n_features_in_, np.bool_)
        flags[self.features_] = True
        return frozen(flags)

    @support_.setter
    def support_(self, flags: Any) -> None:
        self._require_fitted()
        flags, width = np.asarray(flags), self.n_features_in_
        if flags.dtype != np.bool_ or flags.shape != (width,):
            raise ValueError(f"support_ must be {width} flags, one for each column")
        self.features_ = np.flatnonzero(flags)

    def transform(self, X: Any) -> Any:
        """The chosen columns. A Dask array gives a lazy result."""
        if is_lazy(X):
            return self._new_rows(X)[:, self.features_]
        if frame_library(X) or isinstance(X, list | tuple):
            return self._of_mixed(X)
        is_plain = self._is_plain(X) and X.dtype.kind in "biuf" and len(rows := self._new_rows(X))
        if is_plain and (chosen := columns_if_finite(rows, self.features_)) is not None:
            return chosen
        return super().transform(X)

    def _of_mixed(self, X: Any) -> Any:
        """scikit-learn would name no column, take dates for numbers and round large integers."""
        table = as_table(X, "X")
        if isinstance(self.criterion, str):
            finite_extent(as_floats(table, storage_type(table), "X"), "X")
        chosen = super().transform(X)
        if not may_round(table.dtype):
            return chosen
        if type(chosen) is type(X):
            return _safe_indexing(X, self.get_support(indices=True).tolist(), axis=1)
        return table[:, self.support_] if isinstance(chosen, np.ndarray) else chosen

    def _get_support_mask(self) -> Array:
        return self.support_.copy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = not callable(self.criterion)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        if hasattr(self.criterion, "__sklearn_tags__"):
            tags.input_tags.allow_nan = get_tags(self.criterion).input_tags.allow_nan
        return tags
