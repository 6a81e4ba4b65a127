import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastpr.cluster import KMeans, kmeans
from tests import oracles


def expected_failures(_):
    reason = "the check shuffles the rows, and random seeding depends on their order"
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([KMeans(n_init=2)], expected_failed_checks=expected_failures)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_has_every_parameter_of_scikit_learns():
    assert KMeans().get_params() == sklearn.cluster.KMeans().get_params() | {
        "metric": "euclidean",
        "refine": False,
        "nodata": None,
    }


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"init": "random"}, {"n_init": 3}, {"tol": 0}, {"tol": 0.05}, {"max_iter": 2}]
)
def test_one_seed_gives_scikit_learns_model(rng, options, weighted):
    X, new = oracles.blobs(rng, 2000, 12), oracles.blobs(rng, 300, 12)
    weights = rng.random(len(X)) if weighted else None
    ours, theirs = (
        kind(20, random_state=3, **options).fit(X, sample_weight=weights)
        for kind in (KMeans, sklearn.cluster.KMeans)
    )
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.n_iter_ == theirs.n_iter_
    assert_array_equal(ours.predict(new), theirs.predict(new))
    assert_allclose(ours.transform(new), theirs.transform(new))
    assert ours.score(X, None, weights) == pytest.approx(theirs.score(X, None, weights))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
@pytest.mark.parametrize(("n", "d", "k"), [(400, 2, 7), (20_000, 3, 40), (9000, 300, 40)])
def test_predict_gives_the_labels_in_any_batch(rng, n, d, k, dtype, metric):
    X = rng.integers(1, 9, size=(n, d)).astype(dtype)
    model = KMeans(k, max_iter=3, metric=metric, random_state=0).fit(X)
    assert_array_equal(model.predict(X), model.labels_)
    assert_array_equal([model.predict(row[None])[0] for row in X[:400]], model.labels_[:400])
    assert model.score(X) == pytest.approx(-model.inertia_)


def test_cosine_transform_is_the_cosine_distance(rng):
    X = oracles.blobs(rng, 200, 4)
    model = KMeans(3, metric="cosine", random_state=0).fit(X)
    assert_allclose(
        model.transform(X), oracles.distances(X, model.cluster_centers_, "cosine"), atol=1e-12
    )
    assert model.inertia_ == pytest.approx(model.transform(X).min(axis=1).sum())


@pytest.mark.parametrize("scale", [1e-250, 1, 1e140])
def test_predict_at_any_scale_and_on_ties(scale):
    model = KMeans(2, init=[[2 * scale], [0]]).fit([[0], [2 * scale]])
    assert model.predict(np.array([[0.9], [1.0], [1.1]]) * scale).tolist() == [1, 0, 0]


@pytest.mark.parametrize("scale", [1e-250, 1e250])
def test_cosine_predict_ignores_length(rng, scale):
    X = oracles.blobs(rng, 50, 3, dtype=np.float32)
    model = KMeans(4, metric="cosine", random_state=0).fit(X)
    assert_array_equal(model.predict(X.astype(float) * scale), model.labels_)


def test_masked_rows():
    X = np.ma.masked_invalid([[1.0], [3], [np.nan]])
    model = KMeans(1).fit(X)
    assert model.predict(X).tolist() == model.fit_predict(X).tolist() == [0, 0, -1]
    assert model.transform(X).tolist() == [[1], [1], [None]]
    assert model.score(X) == -2
    assert model.predict(X[2:]).tolist() == [-1]


def test_column_names(rng):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(rng.normal(size=(30, 2)), columns=["a", "b"])
    model = KMeans(2).set_output(transform="pandas")
    assert list(model.fit_transform(frame)) == ["kmeans0", "kmeans1"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["b", "a"]])
    assert not hasattr(model.fit(frame.to_numpy()), "feature_names_in_")


def test_warnings_have_scikit_learns_categories():
    with pytest.warns(ConvergenceWarning):
        KMeans(2).fit(np.ones((5, 1)))
    with pytest.warns(RuntimeWarning, match="one run"):
        KMeans(1, init=[[0]], n_init=2).fit(np.ones((5, 1)))


def test_predict_checks_its_input_and_the_centres():
    with pytest.raises(NotFittedError):
        KMeans().predict([[0]])
    model = KMeans(2).fit(np.eye(3))
    with pytest.raises(ValueError, match="NaN at row 0, column 1"):
        model.predict([[0, np.nan, 0]])
    model.cluster_centers_[1, 1] = np.inf
    with pytest.raises(ValueError, match="cluster_centers_ contains infinity"):
        model.predict(np.ones((1, 3)))
    model.cluster_centers_ = np.eye(2)
    with pytest.raises(ValueError, match="expecting 2 features"):
        model.predict(np.eye(3))


@pytest.mark.parametrize("fit", [lambda X: KMeans(2).fit(X), lambda X: kmeans(X, 2)])
def test_a_pickle_names_only_public_modules(fit):
    words = {argument for _, argument, _ in pickletools.genops(pickle.dumps(fit(np.eye(3))))}
    assert {word for word in words if str(word).startswith("fastpr")} == {"fastpr.cluster"}


def test_stored_pickles_still_open():
    model, result = pickle.loads(
        (Path(__file__).parent / "stored" / "kmeans-0.1.pickle").read_bytes()
    )
    assert model.predict([[3], [9]]).tolist() == [0, 1]
    assert model.get_params()["n_clusters"] == 2
    assert model.history_["moved"].tolist() == result.history["moved"].tolist() == [4, 1, 0]
    assert (result.centers.tolist(), result.inertia) == ([[1], [11]], 4)


@pytest.mark.parametrize(
    ("metric", "bad", "message"),
    [
        ("euclidean", np.nan, "^X contains NaN at row 90"),
        ("cosine", 0, "^row 90 of X is all zero"),
    ],
)
@pytest.mark.parametrize("nodata", [None, -1])
def test_transform_numbers_a_bad_row_among_them_all(rng, monkeypatch, metric, bad, message, nodata):
    monkeypatch.setattr("fastpr.cluster._predict._RUN_ITEMS", 50)
    X = rng.random((99, 2))
    X[80] = -1
    model = KMeans(2, metric=metric, nodata=nodata).fit(X)
    assert_allclose(
        model.transform(X)[81:],
        oracles.distances(X[81:], model.cluster_centers_, metric),
        atol=1e-12,
    )
    X[90] = bad
    with pytest.raises(ValueError, match=message):
        model.transform(X)
