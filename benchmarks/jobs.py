"""Each kind of job: its arguments, how every contestant does it, and how good an answer is.

A `run_<contestant>` method imports its library and returns the call to time, or None if the
library cannot do the job. `loss` is lower for a better answer, and shares no code with fastpr.
"""

from dataclasses import dataclass, field

import numpy as np

CONTESTANTS = {
    "fastpr": "fastpr",
    "sklearn": "scikit-learn",
    "intelex": "scikit-learn-intelex",
    "scipy": "SciPy",
    "numpy": "NumPy",
    "faiss": "faiss",
    "torch": "PyTorch",
    "superkmeans": "SuperKMeans",
    "quitefastmst": "quitefastmst",
    "dask_ml": "dask-ml",
    "unpruned": "fastpr, unpruned passes",
    "in_memory": "fastpr, in memory",
    "clean": "fastpr, on clean rows",
    "fastcluster": "fastcluster",
    "fastcluster_vector": "fastcluster `linkage_vector`",
}


def _reference(A, B, metric="euclidean", **options):
    from scipy.spatial.distance import cdist

    return cdist(A.astype(float), B.astype(float), metric, **options)


def random_rows(X, count):
    return X[np.random.default_rng(1).choice(len(X), count, replace=False)]


class _Estimators:
    """For jobs that are the same call on three libraries' KMeans."""

    def run_fastpr(self, X):
        from fastpr.cluster import KMeans

        return self.call(KMeans, X)

    def run_sklearn(self, X):
        from sklearn.cluster import KMeans

        return self.call(KMeans, X)

    def run_intelex(self, X):
        from sklearnex.cluster import KMeans

        return self.call(KMeans, X)


@dataclass(frozen=True)
class Fit(_Estimators):
    k: int
    loss_name = "SSE"

    def __str__(self):
        return f"`KMeans({self.k}).fit`"

    def call(self, estimator, X):
        return lambda: estimator(self.k, random_state=0).fit(X).cluster_centers_

    def loss(self, X, centers):
        from sklearn.metrics import pairwise_distances_argmin_min

        parts, centers = np.array_split(X, 16), centers.astype(float)
        nearest = (pairwise_distances_argmin_min(part.astype(float), centers)[1] for part in parts)
        return sum(float(np.square(distances).sum()) for distances in nearest)


@dataclass(frozen=True)
class Lloyd(Fit):
    iterations: int = 30

    def __str__(self):
        return f"K-means, k = {self.k}, {self.iterations} iterations"

    def call(self, estimator, X):
        options = {"init": random_rows(X, self.k), "n_init": 1, "max_iter": self.iterations}
        return lambda: estimator(self.k, tol=0, **options).fit(X).cluster_centers_

    def run_faiss(self, X):
        import faiss

        if X.dtype != np.float32:
            return None
        init = random_rows(X, self.k)

        def call():
            model = faiss.Kmeans(
                X.shape[1],
                self.k,
                niter=self.iterations,
                max_points_per_centroid=len(X),
                min_points_per_centroid=1,
            )
            model.train(X, init_centroids=init)
            return model.centroids

        return call

    def run_superkmeans(self, X):
        """It is approximate, and takes no first centres."""
        from superkmeans import SuperKMeans

        if X.dtype != np.float32:
            return None
        return lambda: SuperKMeans(
            self.k,
            X.shape[1],
            hierarchical=False,
            iters=self.iterations,
            sampling_fraction=1.0,
            max_points_per_cluster=len(X),
            early_termination=False,
        ).train(X)


@dataclass(frozen=True)
class Predict(_Estimators):
    k: int
    rows: int
    loss_name = "share wrong"

    def __str__(self):
        return f"`KMeans({self.k}).predict`, {self.rows:,} row{'s' * (self.rows > 1)}"

    def call(self, estimator, X):
        centers = random_rows(X, self.k)
        model = estimator(self.k, init=centers, n_init=1).fit(np.tile(centers, (4, 1)))
        rows = X[: self.rows]
        return lambda: (model.cluster_centers_, model.predict(rows))

    def loss(self, X, answer):
        centers, labels = answer
        true = _reference(X[: min(self.rows, 5000)], centers)
        return float(np.mean(true[np.arange(len(true)), labels[:5000]] > true.min(1) * (1 + 1e-12)))


@dataclass(frozen=True)
class Cdist:
    rows: int
    metric: str = "euclidean"
    options: dict = field(default_factory=dict)
    columns: int | None = None
    loss_name = "error"

    def __str__(self):
        p = f", p = {self.options['p']}" if self.options else ""
        return f"`cdist`, {self.metric}{p}, {self.rows:,} x {self.columns or self.rows:,}"

    def arguments(self, X):
        A, B, options = X[: self.rows], X[-(self.columns or self.rows) :], dict(self.options)
        if self.metric == "mahalanobis":
            options["VI"] = np.linalg.inv(np.cov(X.T))
        return A, B, options

    def call(self, function, X):
        A, B, options = self.arguments(X)
        return lambda: function(A, B, metric=self.metric, **options)

    def run_fastpr(self, X):
        from fastpr.distance import cdist

        return self.call(cdist, X)

    def run_scipy(self, X):
        from scipy.spatial.distance import cdist

        return self.call(cdist, X)

    def run_sklearn(self, X):
        from sklearn.metrics import pairwise_distances

        return self.call(pairwise_distances, X)

    def run_torch(self, X):
        import torch

        A, B = map(torch.from_numpy, self.arguments(X)[:2])
        if self.metric == "cosine":
            unit = torch.nn.functional.normalize
            return lambda: (unit(A) @ unit(B).T).neg_().add_(1).numpy()
        p = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}.get(self.metric)
        p = p or self.options.get("p")
        return p and (lambda: torch.cdist(A, B, p).numpy())

    def run_faiss(self, X):
        import faiss

        A, B, _ = self.arguments(X)
        if X.dtype != np.float32:
            return None
        if self.metric == "euclidean":
            return lambda: np.sqrt(
                np.abs(squares := faiss.pairwise_distances(A, B), out=squares), out=squares
            )
        kinds = {"cityblock": faiss.METRIC_L1, "chebyshev": faiss.METRIC_Linf}
        if self.metric in kinds:
            return lambda: faiss.pairwise_distances(A, B, kinds[self.metric])
        return None

    def loss(self, X, matrix):
        A, B, options = self.arguments(X)
        true = _reference(A[:50], B, self.metric, **options)
        return float(np.abs(matrix[:50] - true).max() / true.mean())


@dataclass(frozen=True)
class Pdist:
    rows: int
    metric: str = "euclidean"
    loss_name = "error"

    def __str__(self):
        return f"`pdist`, {self.metric}, {self.rows:,} rows"

    def run_fastpr(self, X):
        from fastpr.distance import pdist

        return lambda: pdist(X[: self.rows], self.metric)

    def run_scipy(self, X):
        from scipy.spatial.distance import pdist

        return lambda: pdist(X[: self.rows], self.metric)

    def run_torch(self, X):
        import torch

        rows = torch.from_numpy(X[: self.rows])
        return (lambda: torch.pdist(rows).numpy()) if self.metric == "euclidean" else None

    def loss(self, X, condensed):
        true = _reference(X[:1], X[1 : self.rows], self.metric)[0]
        return float(np.abs(condensed[: len(true)] - true).max() / true.mean())


@dataclass(frozen=True)
class Nearest:
    """Some rows, drawn at random, against the rest. Building the index is timed too."""

    queries: int
    k: int = 10
    metric: str = "euclidean"
    loss_name = "error"

    def __str__(self):
        return f"{self.k} nearest, {self.metric}, {self.queries:,} queries"

    def arguments(self, X):
        is_query = np.random.default_rng(1).permutation(len(X)) < self.queries
        return X[~is_query], X[is_query]

    def run_fastpr(self, X):
        from fastpr.distance import nearest

        rows, queries = self.arguments(X)
        return lambda: nearest(rows, queries, self.k, self.metric)[1]

    def call(self, estimator, X):
        rows, queries = self.arguments(X)
        options = {"n_neighbors": self.k, "metric": self.metric, "n_jobs": -1}
        return lambda: estimator(**options).fit(rows).kneighbors(queries)[1]

    def run_sklearn(self, X):
        from sklearn.neighbors import NearestNeighbors

        return self.call(NearestNeighbors, X)

    def run_intelex(self, X):
        from sklearnex.neighbors import NearestNeighbors

        return self.call(NearestNeighbors, X)

    def run_scipy(self, X):
        from scipy.spatial import KDTree

        p = {"euclidean": 2, "cityblock": 1}.get(self.metric)
        if X.shape[1] > 16 or not p:
            return None
        rows, queries = self.arguments(X)
        return lambda: KDTree(rows).query(queries, self.k, p=p, workers=-1)[1]

    def run_quitefastmst(self, X):
        from quitefastmst import knn_euclid

        if X.shape[1] > 16 or self.metric != "euclidean":
            return None
        rows, queries = self.arguments(X)
        return lambda: knn_euclid(rows, self.k, queries)[1]

    def run_faiss(self, X):
        import faiss

        kinds = {"euclidean": faiss.METRIC_L2, "cityblock": faiss.METRIC_L1}
        if X.dtype != np.float32 or X.shape[1] < 8 or self.metric not in kinds:
            return None
        rows, queries = self.arguments(X)
        return lambda: faiss.knn(queries, rows, self.k, kinds[self.metric])[1]

    def loss(self, X, indices):
        rows, queries = self.arguments(X)
        true = _reference(queries[:50], rows, self.metric)
        found = np.take_along_axis(true, indices[:50].reshape(len(true), -1), axis=1)
        best = np.sort(true, axis=1)[:, : self.k]
        return float(np.abs(np.sort(found, axis=1) - best).max() / best.mean())
