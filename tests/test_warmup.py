import pytest


@pytest.mark.cold
def test_after_warmup_nothing_compiles(python, tmp_path):
    assert str(tmp_path) in python(
        "from fastpr.cli import main; main(['warmup'])", NUMBA_CACHE_DIR=tmp_path
    )
    code = """
        import numba.core.event, numpy as np
        from fastpr.classify import GaussianBayes, LeastSquaresClassifier
        from fastpr.cluster import KMeans, linkage
        from fastpr.distance import nearest, pdist
        from fastpr.features import PCA, select
        from fastpr.neural import MLPRegressor
        with numba.core.event.install_recorder("numba:compile") as compiled:
            for shape in (50, 2), (9000, 2), (3000, 70):
                for dtype in "f4", "f8", "u1", "i8":
                    X = np.random.default_rng(0).uniform(1, 255, shape).astype(dtype)
                    model = KMeans(9, n_init=2).fit(X, sample_weight=X[:, 0])
                    y = model.predict(X)
                    model.predict(X[:1]), model.transform(X), model.score(X)
                    for metric in "euclidean", "cosine", "cityblock", "mahalanobis":
                        pdist(X[:500], metric), nearest(X, k=3, metric=metric)
                    for method in "single", "complete", "ward", "median":
                        linkage(X, method)
                    PCA(2).fit_transform(X), select(X, y, 1), MLPRegressor().partial_fit(X, y)
                    for model in GaussianBayes(), LeastSquaresClassifier():
                        model.fit(X, y).predict(X)
        print([event.data["dispatcher"] for _, event in compiled.buffer])
    """
    assert python(code, NUMBA_CACHE_DIR=tmp_path) == "[]"
