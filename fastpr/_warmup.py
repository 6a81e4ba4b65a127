"""`warmup`: small calls that between them reach every kernel of ordinary use."""

import functools
import itertools
import warnings
from typing import Any

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.labels import as_labels
from fastpr._core.pieces import Reading
from fastpr._core.pool import pool
from fastpr._core.progress import progress_bar
from fastpr.cluster._hierarchy.cuts import cut
from fastpr.cluster._hierarchy.linkage import linkage
from fastpr.cluster._isodata import isodata
from fastpr.cluster._kmeans import kmeans
from fastpr.cluster._predict import nearest_centers
from fastpr.distance._matrix import cdist
from fastpr.distance._nearest import nearest
from fastpr.metrics._scatter import calinski_harabasz_score
from fastpr.metrics._silhouette import silhouette_score

_METRICS: list[tuple[str, dict[str, Any]]] = [
    ("euclidean", {}),
    ("seuclidean", {}),
    ("cityblock", {}),
    ("chebyshev", {}),
    ("minkowski", {"p": 3}),
    ("mahalanobis", {}),
    ("cosine", {}),
    ("abs_correlation", {}),
    ("hamming", {}),
]


def _warm_kmeans(wide: Array) -> None:
    for rows, metric in itertools.product((wide, wide[:99, :3]), ("euclidean", "cosine")):
        centers = kmeans(rows, 64, max_iter=3, metric=metric, random_state=0).centers
        for batch in rows[:1], rows:
            nearest_centers(batch, centers, Reading((), metric == "cosine"))
    nearest_centers(wide.astype(np.int64), np.eye(2, wide.shape[1]), Reading())
    isodata(wide, max_iter=3, random_state=0)
    labels = np.arange(99) % 3
    calinski_harabasz_score(wide[:99], labels)
    for rows in wide[:99], np.tile(wide[:99], 8):
        silhouette_score(rows, labels)
    nearest(np.tile(wide[:300], 8), k=2)
    whole = np.ones((256, 64), wide.dtype)
    cdist(whole, whole)


def _warm_metric(wide: Array, metric: str, options: dict[str, Any]) -> None:
    for n_rows in 1, 16:
        cdist(wide[:n_rows], wide[:99], metric, **options)
    cdist(wide[:300], wide[:300], metric, **options)
    for n_queries, n_rows in (1, 99), (9, 99), (99, 99), (99, 300):
        nearest(wide[:n_rows], wide[:n_queries], 2, metric, **options)
    if "correlation" not in metric:
        nearest(wide[:, :3], None, 2, metric, **options)


def _warm_linkage(wide: Array, method: str) -> None:
    for rows in wide, wide[:, :3], wide[:99], wide[:500], wide[:200, :3]:
        cut(linkage(rows, method), 2)


def _warm_models(wide: Array) -> None:
    # Here, because they load scikit-learn.
    from fastpr import classify, features, neural, regress

    rows, labels = wide[:300, :8], np.arange(300) % 3
    as_labels(np.zeros(len(wide) * 3, np.int64), len(wide) * 3)
    features.FeatureSelector(4, search="branch_and_bound").fit_transform(rows.copy(), labels)
    features.fuzzy_index(rows, labels)
    for transformer in features.PCA(2), features.PCA(9), features.Fuzzifier():
        transformer.fit_transform(wide[:20]), transformer.fit_transform(wide[:99])
    features.PCA(2).fit(rows).score(rows)
    for integers in wide.astype(np.int64), wide.astype(np.int32):
        features.PCA(2).fit(integers).transform(integers)
    for kind in "full", "pooled", "diagonal":
        model = classify.GaussianBayes(kind).fit(rows, labels)
        model.predict(rows), model.predict_proba(rows), model.decision_function(rows)
    classify.GaussianBayes().fit(np.tile(rows, 2), labels)  # redundant columns need a shear
    models = [
        classify.KNeighborsClassifier(),
        regress.LeastSquaresRegressor("polynomial"),
        neural.RBFClassifier(random_state=0),
        neural.Perceptron(max_iter=1, random_state=0),
        *(
            neural.MLPClassifier(4, solver=solver, max_iter=1, random_state=0)
            for solver in ("adam", "lm")
        ),
    ]
    with warnings.catch_warnings(action="ignore"):  # that they have not converged
        for each in models:
            each.fit(rows, labels).score(rows, labels)
        perceptron = neural.Perceptron(max_iter=1, random_state=0).fit(wide[:300], labels)
        perceptron.predict(wide.astype(np.int64))


def warmup(verbose: bool = False) -> None:
    """Compile the kernels now, or load them from the disk cache, so that later calls do not wait.

    It covers K-means and ISODATA in memory, `cdist`, `pdist` and `nearest` with every named metric
    but no ``w``, linkage and the scores with Euclidean distance, and the usual settings of the
    feature methods, classifiers and feed-forward networks. Anything else compiles at its first use.

    Parameters
    ----------
    verbose : bool, default False
        Show a progress bar.

    Examples
    --------
    >>> import fastpr
    >>> fastpr.warmup()  # doctest: +SKIP
    """
    with pool.team(tasks=2):
        pass
    values, steps = np.random.default_rng(0).integers(1, 256, (4096, 40)), []
    for dtype in np.float64, np.float32, np.uint8:
        table = values.astype(dtype)
        steps.append(functools.partial(_warm_kmeans, table))
        steps.append(functools.partial(_warm_models, table))
        steps += [functools.partial(_warm_metric, table, *metric) for metric in _METRICS]
    for method in "single", "average", "ward", "centroid":
        steps.append(functools.partial(_warm_linkage, values, method))
    with progress_bar("compiling", verbose) as progress:
        for done, step in enumerate(steps, 1):
            step()
            if progress:
                progress(done / len(steps))
