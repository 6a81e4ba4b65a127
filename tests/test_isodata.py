import pickle
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastpr.cluster import ISODATA, isodata
from tests import oracles


def separate_blobs(rng, count, d):
    labels = np.arange(4000) % count
    return rng.normal(size=(4000, d)) + 14 * np.column_stack(
        [labels % 3, labels // 3, *[0 * labels] * (d - 2)]
    )


@given(
    st.sampled_from([(60, 1), (300, 2), (3000, 24)]),
    st.integers(1, 12),
    st.integers(1, 20),
    st.sampled_from([0, 5, 40, 10**6]),
    st.sampled_from([0.3, 1.2, 3]),
    st.sampled_from([0, 2, 6]),
    st.integers(0, 3),
    st.integers(1, 14),
)
def test_equals_the_step_by_step_oracle(
    shape, K, first, min_size, split_std, distance, merges, max_iter
):
    X = oracles.blobs(np.random.default_rng(K), *shape)
    found = isodata(X, K, min_size, split_std, distance, merges, init=X[:first], max_iter=max_iter)
    centers, events = oracles.isodata(
        X, X[:first], K, min_size, split_std, distance, merges, max_iter
    )
    labels = oracles.squared_distances(X, centers).argmin(axis=1)
    used, labels = np.unique(labels, return_inverse=True)
    assert_allclose(found.centers, centers[used], atol=1e-12)
    assert_array_equal(found.labels, labels)
    assert found.events["kind"].tolist() == events + ["discard"] * (len(centers) - len(used))


@pytest.mark.parametrize("d", [2, 10])
@pytest.mark.parametrize("desired", [5, 6, 9])
def test_the_defaults_find_clear_clusters_in_any_units(rng, d, desired):
    X = separate_blobs(rng, 6, d)
    found = isodata(X, desired, random_state=0)
    assert (len(found.centers), found.stop_reason) == (6, "converged")
    for scale in 2.0**-600, 2.0**450:
        scaled = isodata(X * scale, desired, random_state=0)
        assert_array_equal(scaled.labels, found.labels)
        assert scaled.split_std == pytest.approx(found.split_std * scale, abs=0)


@given(
    st.integers(1, 9),
    st.integers(0, 3),
    st.sampled_from([0, 10**6]),
    st.sampled_from([0, np.inf]),
    st.integers(1, 12),
)
def test_the_limits_are_hard(fewest, more, min_size, distance, K):
    X = oracles.blobs(np.random.default_rng(K), 200, 2)
    found = isodata(
        X, K, min_size, 0, distance, 9, fewest, fewest + more, max_iter=9, random_state=0
    )
    counts = [*found.history["n_clusters"], len(found.centers)]
    assert fewest <= min(counts) <= max(counts) <= fewest + more


def test_the_log_and_the_reasons():
    X = [[0], [1], [10], [11], [99]]
    found = isodata(X, 4, 2, 1, 2, init=[[0], [1], [99]])
    assert found.events.tolist()[:2] == [(1, "discard", 0, -1, 1), (1, "discard", 2, -1, 1)]
    assert isodata(X, 2, 1, 1, 0, init=[[0]], max_iter=2).events["kind"].tolist() == ["split"]
    assert isodata(X, 2, max_iter=1).stop_reason == "max_iter"


def test_it_stops_on_the_share_of_rows_that_changed(rng):
    X, calm = rng.random((5000, 2)), {"split_std": np.inf, "merge_distance": 0, "random_state": 0}
    early, late = (isodata(X, 12, tol=tol, max_iter=500, **calm) for tol in (0.02, 0))
    assert early.history["moved"][-1] <= 100 < early.history["moved"][-3]
    assert (late.history["moved"][-1], late.stop_reason) == (0, "converged")


def test_weights_count_as_repeats(rng):
    X, counts = oracles.blobs(rng, 300, 2), rng.integers(4, size=300)
    options = {
        "n_clusters": 8,
        "min_size": 20,
        "split_std": 1,
        "merge_distance": 1.5,
        "init": X[:3],
    }
    weighted = isodata(X, sample_weight=counts, **options)
    repeated = isodata(X.repeat(counts, axis=0), **options)
    assert_allclose(weighted.centers, repeated.centers)


def test_normalised_weights_change_nothing(rng):
    X = separate_blobs(rng, 8, 2)
    plain, weighted = (isodata(X, 8, init=X[:5], sample_weight=w) for w in (None, 2.0**-12))
    assert "split" in plain.events["kind"]
    assert_array_equal(weighted.labels, plain.labels)


def test_the_landsat_scene_gets_a_map_that_parts_sea_from_land():
    with (resources.files("fastpr") / "data" / "landsat7_olinda.npz").open("rb") as file:
        image = np.load(file)["image"]
    found = isodata(image, random_state=0)
    assert found.labels.shape == image.shape[:2]
    assert 5 <= len(found.centers) <= 16
    is_water = found.centers[found.labels, 4] < 30  # water absorbs short-wave infrared
    assert np.mean(is_water == (image[..., 4] < 30)) > 0.99
    model = ISODATA(random_state=0).fit(image.reshape(-1, 6))
    assert_array_equal(model.predict(image.reshape(-1, 6)), found.labels.ravel())


def expected_failures(_):
    reason = "the check shuffles the rows, and random seeding depends on their order"
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@parametrize_with_checks([ISODATA()], expected_failed_checks=expected_failures)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_stored_pickles_still_open():
    stored = (Path(__file__).parent / "stored" / "isodata-0.1.pickle").read_bytes()
    model, result, tree, scores = pickle.loads(stored)
    assert model.predict([[9]]).tolist() == [1]
    assert model.events_["kind"].tolist() == result.events["kind"].tolist() == ["merge"]
    assert (len(set(tree.cut(2))), scores.best["silhouette"]) == (2, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 9}, "n_samples=3"),
        ({"min_size": -1}, "min_size"),
        ({"split_std": np.nan}, "split_std"),
        ({"max_merges": -1}, "max_merges"),
        ({"min_clusters": 3, "max_clusters": 2}, "above max_clusters"),
        ({"max_clusters": 1, "init": [[0], [1]]}, "outside"),
        ({"init": [[0, 1]]}, "shape"),
        ({"tol": 2}, "tol"),
        ({"split_fraction": 0}, "split_fraction"),
        ({"nodata": "none"}, "nodata"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        isodata(**{"X": [[0], [1], [2]], "n_clusters": 2} | options)
