"""Every public function and estimator method that has a peer in SciPy or scikit-learn.

An entry takes `is_peer`, the rows and their classes, and gives the call to time.
"""

import numpy as np

from benchmarks.class_jobs import find

QUADRATIC = set()  # entries that get a tenth of the rows
ENTRIES = {}


def _function(name, ours, peer, arguments, is_quadratic=False):
    def entry(is_peer, X, y):
        function, args = find(peer if is_peer else f"fastpr.{ours}"), arguments(X, y)
        return lambda: function(*args)

    ENTRIES[name] = entry
    QUADRATIC.update([name] * is_quadratic)


def _estimator(name, ours, peer, methods, is_quadratic=False, **shared):
    """`ours` and `peer` are a class's path and its own options."""

    def entry_for(method):
        def entry(is_peer, X, y):
            path, options = peer if is_peer else ours
            model = find(("sklearn." if is_peer else "fastpr.") + path)(**options, **shared)
            model.fit(X, y)
            rows = model.transform(X) if method == "inverse_transform" else X
            args = (rows, y) if method in ("fit", "partial_fit", "score") else (rows,)
            return lambda: getattr(model, method)(*args)

        return entry

    ENTRIES.update({f"{name}.{method}": entry_for(method) for method in methods.split()})
    QUADRATIC.update(f"{name}.{method}" for method in methods.split() * is_quadratic)


def _peer_nearest(X, queries, k):
    return find("sklearn.neighbors.NearestNeighbors")(n_neighbors=k).fit(X).kneighbors(queries)


def _peer_cut(Z, count):
    return find("scipy.cluster.hierarchy.fcluster")(Z, count, "maxclust")


def _tree(X, y):
    return find("scipy.cluster.hierarchy.linkage")(X[:, :3], "ward"), 3


for _metric in "euclidean", "cityblock", "cosine", "correlation", "seuclidean", "hamming":
    _function(
        f"cdist-{_metric}",
        "distance.cdist",
        "scipy.spatial.distance.cdist",
        lambda X, y, m=_metric: (X, X[::2].copy(), m),
        True,
    )
_function("pdist", "distance.pdist", "scipy.spatial.distance.pdist", lambda X, y: (X,), True)
_function(
    "nearest", "distance.nearest", f"{__name__}._peer_nearest", lambda X, y: (X, X[::10].copy(), 5)
)
_function("kmeans", "cluster.kmeans", "sklearn.cluster.k_means", lambda X, y: (X, 5))
for _method in "single", "average", "ward":
    _function(
        f"linkage-{_method}",
        "cluster.linkage",
        "scipy.cluster.hierarchy.linkage",
        lambda X, y, m=_method: (X, m),
        True,
    )
_function("cut", "cluster.cut", f"{__name__}._peer_cut", _tree, True)
for _name in "silhouette_score", "calinski_harabasz_score", "davies_bouldin_score":
    _function(
        _name, f"metrics.{_name}", f"sklearn.metrics.{_name}", lambda X, y: (X, y), _name[0] == "s"
    )
_function(
    "confusion_report",
    "metrics.confusion_report",
    "sklearn.metrics.confusion_matrix",
    lambda X, y: (y, np.roll(y, 1)),
)

_CLASSIFIER = "fit predict predict_proba score"
for _name, _ours, _peer, _methods, _shared in [
    (
        "KMeans",
        "cluster.KMeans",
        "cluster.KMeans",
        "fit predict transform score",
        {"n_clusters": 5, "max_iter": 20, "random_state": 0},
    ),
    (
        "PCA",
        "features.PCA",
        "decomposition.PCA",
        "fit transform inverse_transform score",
        {"n_components": 2},
    ),
    (
        "MLPClassifier",
        "neural.MLPClassifier",
        "neural_network.MLPClassifier",
        f"{_CLASSIFIER} partial_fit",
        {"max_iter": 2},
    ),
    (
        "MLPRegressor",
        "neural.MLPRegressor",
        "neural_network.MLPRegressor",
        "fit predict",
        {"max_iter": 2},
    ),
    (
        "DiscriminantProjection",
        "features.DiscriminantProjection",
        "discriminant_analysis.LinearDiscriminantAnalysis",
        "fit transform",
        {},
    ),
    (
        "PrototypeClassifier",
        "classify.PrototypeClassifier",
        "neighbors.NearestCentroid",
        "fit predict",
        {},
    ),
    (
        "LeastSquaresClassifier",
        "classify.LeastSquaresClassifier",
        "linear_model.RidgeClassifier",
        "fit predict decision_function",
        {},
    ),
    (
        "LeastSquaresRegressor",
        "regress.LeastSquaresRegressor",
        "linear_model.Ridge",
        "fit predict score",
        {},
    ),
]:
    _estimator(_name, (_ours, {}), (_peer, {}), _methods, **_shared)
_estimator("Agglomerative", *[("cluster.AgglomerativeClustering", {})] * 2, "fit", True)
_estimator(
    "KNeighbors",
    ("classify.KNeighborsClassifier", {}),
    ("neighbors.KNeighborsClassifier", {}),
    "fit predict predict_proba",
    True,
)
_estimator(
    "Perceptron",
    ("neural.Perceptron", {}),
    ("linear_model.Perceptron", {"tol": None}),
    "fit partial_fit predict",
    max_iter=5,
)
for _kind, _peer, _methods in [
    (
        "full",
        (
            "discriminant_analysis.QuadraticDiscriminantAnalysis",
            {"solver": "eigen", "shrinkage": 0.1},
        ),
        "fit predict",
    ),
    (
        "pooled",
        ("discriminant_analysis.LinearDiscriminantAnalysis", {"solver": "lsqr"}),
        _CLASSIFIER,
    ),
    ("diagonal", ("naive_bayes.GaussianNB", {}), "fit partial_fit predict_proba"),
]:
    _estimator(
        f"GaussianBayes-{_kind}", ("classify.GaussianBayes", {"covariance": _kind}), _peer, _methods
    )
_estimator(
    "FeatureSelector",
    ("features.FeatureSelector", {"n_features": 2, "search": "individual"}),
    ("feature_selection.SelectKBest", {"k": 2}),
    "fit transform",
)
