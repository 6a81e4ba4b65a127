"""`KMeans`, with scikit-learn's interface."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastpr._core.checks import as_choice, as_flag
from fastpr._core.data import as_rows, is_spherical
from fastpr._core.nodata import as_nodata
from fastpr._core.pieces import Reading
from fastpr.cluster._center_model import CenterModel
from fastpr.cluster._kmeans import fit_kmeans


class KMeans(CenterModel):
    """K-means clustering: a drop-in for scikit-learn's, on dense data.

    Parameters
    ----------
    n_clusters : int, default 8
    init, n_init, max_iter, tol, verbose, random_state, metric, refine, nodata
        As for `kmeans`.
    copy_x : bool, default True
        Either way the input is left unchanged, and C-ordered floats are not copied.
    algorithm : {"lloyd", "elkan"}, default "lloyd"
        Both name the same result. The way to reach it is chosen from the data.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_, history_
        As in `KMeansResult`.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if the columns had names.

    Examples
    --------
    >>> from fastpr.cluster import KMeans
    >>> model = KMeans(2, random_state=0).fit([[0], [2], [10], [12]])
    >>> model.cluster_centers_[model.predict([[3], [9]])].ravel()
    array([ 1., 11.])
    """

    __module__ = "fastpr.cluster"  # a pickle names only public modules

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        refine: bool = False,
        nodata: Any = None,
    ) -> None:
        self._keep_params(locals())

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of `X`. `y` is there for pipelines."""
        as_choice(self.algorithm, "algorithm", ("lloyd", "elkan"))
        as_flag(self.copy_x, "copy_x")
        result = fit_kmeans(
            as_rows(X),
            self.n_clusters,
            sample_weight,
            ConvergenceWarning,
            init=self.init,
            n_init=self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
            metric=self.metric,
            refine=self.refine,
            nodata=self.nodata,
            random_state=self.random_state,
            verbose=self.verbose,
        )
        self._keep(X, result)
        return self

    def _reading(self) -> Reading:
        return Reading(as_nodata(self.nodata), is_spherical(self.metric))
