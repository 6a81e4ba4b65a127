"""Data on disk, images, no-data values, and the approximate tree."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from fastpr._core import data, streams
from fastpr._core.class_moments import class_moments
from fastpr.cluster import KMeans, approximate_linkage, cut, isodata, kmeans, linkage
from tests import oracles
from tests.conftest import allocated


@pytest.fixture
def on_disk(tmp_path, monkeypatch):
    """Saves an array as a read-only memmap that is streamed in small blocks."""
    monkeypatch.setattr(data, "_MOST_FROM_DISK", 0)
    monkeypatch.setattr(streams, "_MOST_ROWS", 700)

    def save(array):
        np.save(tmp_path / "rows.npy", array)
        return np.load(tmp_path / "rows.npy", mmap_mode="r")

    return save


def pixels(rng, n, d):
    return (oracles.blobs(rng, n, d) * 6 + 60).clip(1, 120).round()


def assert_same_fit(found, true):
    assert_array_equal(found.labels, true.labels, strict=True)
    assert_array_equal(found.centers, true.centers, strict=True)
    assert found.inertia == pytest.approx(true.inertia, rel=1e-12)
    assert_array_equal(found.history["moved"], true.history["moved"])


@pytest.mark.parametrize(
    "dtype", ["uint8", "int16", ">u2", "int64", "float16", "float32", "float64"]
)
@pytest.mark.parametrize(("d", "k"), [(3, 4), (21, 150)])
def test_a_memmap_gives_the_result_of_memory(rng, on_disk, dtype, d, k):
    X = (pixels(rng, 3000, d) * (2 if dtype == "uint8" else -99 if dtype == "int16" else 1)).astype(
        dtype
    )
    assert_same_fit(kmeans(on_disk(X), k, init=X[:k]), kmeans(X, k, init=X[:k]))


@pytest.mark.parametrize("state_bytes", [0, 3000 * 12])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_uint8_memmap_with_little_room_for_state(rng, on_disk, monkeypatch, state_bytes, metric):
    monkeypatch.setattr(streams, "STATE_BYTES", state_bytes)
    X, weights = pixels(rng, 3000, 21).astype(np.uint8), rng.random(3000)
    X[600:1500, 3] = 0
    options = {
        "init": np.vstack([X[:149], X[:1]]),
        "nodata": 0,
        "sample_weight": weights,
        "metric": metric,
    }
    found, true = kmeans(on_disk(X), 150, **options), kmeans(X, 150, **options)
    assert_array_equal(found.labels, true.labels)
    assert (found.labels[600:1500] == -1).all()


@pytest.mark.parametrize("bands_first", [False, True])
@pytest.mark.parametrize("streamed", [False, True])
def test_an_image_gives_a_map(rng, on_disk, bands_first, streamed):
    image = pixels(rng, 60 * 50, 4).reshape(60, 50, 4).astype(np.float32)
    weights = rng.random((60, 50))
    image[:20, :30], image[40, 7, 1] = -9999, np.nan
    absent, store = ~(image > 0).all(axis=2), on_disk if streamed else np.array
    given = (
        np.moveaxis(store(np.moveaxis(image, 2, 0).copy()), 0, 2) if bands_first else store(image)
    )
    rows, init = image[~absent], image[-1, :5]
    for fit, options in (
        (kmeans, {}),
        (isodata, {"min_size": 9, "split_std": 9, "merge_distance": 12}),
    ):
        found = fit(given, 5, init=init, nodata=[-9999, np.nan], sample_weight=weights, **options)
        true = fit(rows, 5, init=init, sample_weight=weights[~absent], **options)
        assert_array_equal(found.labels[~absent], true.labels)
        assert (found.labels[absent] == -1).all()
        masked = fit(
            np.ma.array(given, mask=~(image > 0)), 5, init=init, sample_weight=weights, **options
        )
        assert_array_equal(masked.labels, found.labels)
    with pytest.raises(ValueError, match="NaN at row 2007, column 1"):
        kmeans(given, 5, nodata=-9999)


def test_nodata_is_compared_in_the_datas_own_type():
    X = np.float32([[1], [3], [-3.4028235e38], [0.1]])
    assert kmeans(X, 1, nodata=np.array([-3.4028235e38, 0.1])).labels.tolist() == [0, 0, -1, -1]
    assert kmeans(np.uint8([[1], [241]]), 1, nodata=-9999).labels.tolist() == [0, 0]


def test_the_estimator_on_a_memmap(rng, on_disk):
    X = pixels(rng, 3000, 5).astype(np.uint8)
    X[5] = 0
    model, stored = KMeans(6, nodata=0, random_state=0).fit(X), on_disk(X)
    assert_array_equal(model.predict(stored), model.labels_)
    assert model.score(stored) == pytest.approx(-model.inertia_)
    assert_array_equal(model.transform(stored).argmin(axis=1)[6:], model.labels_[6:])
    assert model.transform(stored).mask.sum() == 6


@pytest.mark.parametrize(
    "options", [{}, {"refine": True}, {"init": "random", "n_init": 1, "refine": True}]
)
def test_seeding_a_stream_finds_every_clump(rng, on_disk, options):
    labels = np.sort(rng.choice(12, 3000, p=np.arange(1, 13) / 78))
    stored = on_disk(rng.normal(size=(3000, 12)) + 50 * np.eye(12)[labels])
    assert adjusted_rand_score(kmeans(stored, 12, random_state=0, **options).labels, labels) == 1


def test_a_stream_with_too_few_distinct_rows(on_disk):
    with pytest.warns(UserWarning, match="distinct clusters"):
        assert kmeans(on_disk(np.arange(2000)[:, None] % 2), 5, random_state=0).inertia == 0


@pytest.mark.parametrize("dtype", ["u1", "i4"])
def test_a_memmap_takes_about_16_bytes_a_row(rng, on_disk, monkeypatch, dtype):
    monkeypatch.setattr(streams, "_MOST_ROWS", 2000)
    X = on_disk(rng.integers(256, size=(400_000, 32)).astype(dtype))
    assert allocated(lambda: kmeans(X, 8, nodata=0, max_iter=3, random_state=0)) < 16 * len(X) + 3e6


@pytest.mark.parametrize("is_full", [False, True])
def test_class_moments_merge_across_blocks(rng, on_disk, is_full):
    X = rng.normal(size=(3000, 3)) + 1e6
    y = np.sort(rng.integers(3, size=3000))
    weights = rng.random(3000)
    found = class_moments(on_disk(X), "full" if is_full else "diagonal", y, 4, weights)
    assert_allclose(found.weights / found.weight_scale, np.bincount(y, weights, 4))
    for label in range(3):
        rows, w = X[y == label], weights[y == label]
        true = np.cov(rows.T, aweights=w, ddof=0)
        assert_allclose(found.means[label], np.average(rows, axis=0, weights=w))
        assert_allclose(
            found.scatters[label] / found.weights[label],
            true if is_full else true.diagonal(),
            atol=1e-9,
        )


def test_the_approximate_tree_is_exact_on_the_summaries(rng, on_disk):
    X = rng.normal(size=(3000, 2)) + 9 * rng.integers(2, size=(3000, 2))
    tree = approximate_linkage(on_disk(X), 60, random_state=0)
    assert_allclose(tree.linkage[:, 2], linkage(tree.centers[tree.leaves], "ward")[-59:, 2])
    assert_allclose(tree.centers[7], X[tree.leaves == 7].mean(axis=0))
    assert adjusted_rand_score(tree.cut(4), cut(linkage(X, "ward"), 4)) > 0.99


def test_the_approximate_tree_of_few_distinct_rows():
    image = np.array([[[1], [1], [5]], [[5], [0], [5]]])
    tree = approximate_linkage(image, 4, nodata=0, random_state=0)
    assert sorted(tree.sizes) == [2, 3]
    assert tree.cut(1).tolist() == [[0, 0, 0], [0, -1, 0]]
    assert approximate_linkage(image, 1000).linkage.shape == (2, 4)
