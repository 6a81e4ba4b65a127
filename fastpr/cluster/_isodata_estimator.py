"""`ISODATA`, with scikit-learn's interface."""

from typing import Any, Self

from numpy.typing import ArrayLike

from fastpr._core.data import as_rows
from fastpr.cluster._center_model import CenterModel
from fastpr.cluster._isodata import isodata


class ISODATA(CenterModel):
    """K-means that also splits, merges and discards clusters. The parameters are `isodata`'s.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_, stop_reason_, events_, history_
        As in `ISODATAResult`.
    min_size_, split_std_, merge_distance_ : float
        The thresholds that were used.
    n_clusters_, n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if the columns had names.

    Examples
    --------
    >>> from fastpr.cluster import ISODATA
    >>> model = ISODATA(3, merge_distance=2, init=[[0], [1], [10]]).fit([[0], [1], [10], [11]])
    >>> model.n_clusters_, model.predict([[9]]).tolist()
    (2, [1])
    """

    __module__ = "fastpr.cluster"  # a pickle names only public modules

    def __init__(
        self,
        n_clusters: int = 8,
        min_size: float | None = None,
        split_std: float | None = None,
        merge_distance: float | None = None,
        max_merges: int = 2,
        min_clusters: int | None = None,
        max_clusters: int | None = None,
        init: Any = "k-means++",
        max_iter: int = 50,
        *,
        tol: float = 0.0,
        split_fraction: float = 0.5,
        nodata: Any = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._keep_params(locals())

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of `X`. `y` is there for pipelines."""
        result = isodata(as_rows(X), sample_weight=sample_weight, **self.get_params(deep=False))
        self._keep(X, result)
        self.n_clusters_, self.min_size_ = len(result.centers), result.min_size
        self.split_std_, self.merge_distance_ = result.split_std, result.merge_distance
        self.stop_reason_, self.events_ = result.stop_reason, result.events
        return self
