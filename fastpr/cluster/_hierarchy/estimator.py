"""`AgglomerativeClustering`, with scikit-learn's interface."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_memory

from fastpr._core.checks import REAL, Array, as_count, as_table
from fastpr._core.reports import HasReports
from fastpr.cluster._hierarchy.cuts import cut
from fastpr.cluster._hierarchy.linkage import linkage


class AgglomerativeClustering(ClusterMixin, HasReports):
    """Hierarchical clustering: a drop-in for scikit-learn's, without connectivity constraints.

    Parameters
    ----------
    n_clusters : int or None, default 2
        None if `distance_threshold` is given.
    metric : str or callable, default "euclidean"
    memory : str or joblib.Memory, optional
        Where to cache the tree.
    connectivity : None
        Constraints are not supported, so anything else is refused.
    compute_full_tree : "auto" or bool, default "auto"
    compute_distances : bool, default False
        Whatever these two say, the whole tree and its heights are kept, at no extra cost.
    linkage : str, default "ward"
        Any method of `linkage`.
    distance_threshold : float, optional
        Clusters this far apart, or farther, are not merged.
    beta, squared, max_memory, verbose
        As for `linkage`.

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
        From 0, in the order of each cluster's first row.
    linkage_ : ndarray of shape (n - 1, 4)
        SciPy's linkage matrix. `cut` uses it as it stands.
    children_, distances_ : ndarray
        The fitted tree's first two columns as integers, and its heights. They are read-only.
    n_clusters_, n_leaves_, n_connected_components_, n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if the columns had names.

    Examples
    --------
    >>> from fastpr.cluster import AgglomerativeClustering
    >>> model = AgglomerativeClustering(2).fit([[0], [1], [5], [7]])
    >>> model.labels_, model.cut(3)
    (array([0, 0, 1, 1]), array([0, 0, 1, 2]))
    """

    __module__ = "fastpr.cluster"  # a pickle names only public modules
    # `linkage_` stays writable, because SciPy 1.13's `fcluster` refuses a read-only matrix.
    _reports = ("children_", "distances_", "n_leaves_")
    _instead = "assign linkage_, which cut uses, or fit again"

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: Any = "euclidean",
        memory: Any = None,
        connectivity: None = None,
        compute_full_tree: bool | str = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
        beta: float | None = None,
        squared: bool = False,
        max_memory: float | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep_params(locals())

    def _cut_height(self, n_rows: int) -> float | None:
        """Checks the parameters before the work starts, and gives the highest merge to keep."""
        if self.connectivity is not None:
            raise ValueError("connectivity is not supported: use scikit-learn's estimator for it")
        if self.compute_full_tree not in ("auto", True, False) or self.compute_distances not in (
            True,
            False,
        ):
            raise ValueError(
                "compute_full_tree must be 'auto' or a bool, and compute_distances a bool"
            )
        threshold = self.distance_threshold
        if (self.n_clusters is None) == (threshold is None):
            raise ValueError(
                "set exactly one of n_clusters and distance_threshold, and the other to None"
            )
        if threshold is None:
            if as_count(self.n_clusters, "n_clusters") > n_rows:
                raise ValueError(f"n_clusters={self.n_clusters} is more than n_samples={n_rows}")
            return None
        if not isinstance(threshold, REAL) or not float(threshold) >= 0:
            raise ValueError(
                f"distance_threshold must be a number of at least 0, got {threshold!r}"
            )
        return math.nextafter(threshold, -math.inf)

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Build the tree of the rows of `X`, and cut it. `y` is there for pipelines."""
        table = as_table(X, "X")
        height = self._cut_height(len(table))
        build = linkage if self.memory is None else check_memory(self.memory).cache(linkage)
        Z = build(
            table,
            self.linkage,
            self.metric,
            beta=self.beta,
            squared=self.squared,
            sample_weight=sample_weight,
            max_memory=self.max_memory,
            verbose=self.verbose,
        )
        self._note_columns(X, table.shape[1])
        self.labels_ = cut(Z, self.n_clusters, height)
        self.n_clusters_ = int(self.labels_.max()) + 1
        self.n_connected_components_ = 1
        self.linkage_ = Z
        self._report(
            children_=Z[:, :2].astype(np.intp),
            distances_=Z[:, 2].copy(),
            n_leaves_=len(table),
        )
        return self

    def cut(self, n_clusters: int | None = None, height: float | None = None) -> Array:
        """Labels from another cut of the fitted tree, as `cut` gives. The model is unchanged."""
        self._require_fitted()
        return cut(self.linkage_, n_clusters, height)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags
