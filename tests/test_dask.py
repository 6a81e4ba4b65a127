"""K-means and ISODATA on worker processes, which listen on the loopback address only."""

import os
import pickle
import signal
import uuid

import dask
import dask.array as da
import distributed
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from fastpr._core import dask_blocks
from fastpr._core.class_moments import class_moments
from fastpr._core.pieces import Reading
from fastpr.cluster import ISODATA, KMeans, approximate_linkage, isodata, kmeans
from tests import dirty, oracles

N, D = 6000, 20


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.Client(
        n_workers=2, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **options
    ) as client:
        yield client


@pytest.fixture
def X(rng):
    return oracles.blobs(rng, N, D)


def assert_same_model(found, true):
    assert isinstance(found.labels_, da.Array)
    assert_array_equal(found.labels_.compute(), true.labels_, strict=True)
    assert_allclose(found.cluster_centers_, true.cluster_centers_, rtol=1e-14)
    assert found.inertia_ == pytest.approx(true.inertia_, rel=1e-12)
    assert_array_equal(found.history_["moved"], true.history_["moved"])


def models(X):
    init = np.vstack([X[:139], X[:1]])  # several groups, and an empty cluster
    thresholds = {"min_size": 9, "split_std": 1.1, "merge_distance": 3}
    return [
        lambda: KMeans(140, init=init, max_iter=8),
        lambda: ISODATA(12, init=X[:5], tol=0.01, max_iter=12, **thresholds),
    ]


def test_without_a_cluster(X):
    for model in models(X):
        assert_same_model(model().fit(da.from_array(X, 900)), model().fit(X))
    assert not dask_blocks._MEMOS


@pytest.mark.parametrize("chunks", [(N, D), (250, 7), ((1, 0, 4000, 1999), (D,))])
def test_any_chunking_gives_one_machines_result(client, X, chunks):
    for model in models(X):
        assert_same_model(model().fit(da.from_array(X, chunks)), model().fit(X))
    assert set(client.run(lambda: len(dask_blocks._MEMOS)).values()) == {0}


def test_blocks_of_a_narrower_type_than_declared(client, X, rng):
    weights = np.append(np.ones(500), rng.random(N - 500))
    narrowed = da.from_array(weights, 500).map_blocks(
        lambda block: block.astype(int) if (block == 1).all() else block, dtype=float
    )
    found = KMeans(5, init=X[:5]).fit(da.from_array(X, 1000), sample_weight=narrowed)
    assert_same_model(found, KMeans(5, init=X[:5]).fit(X, sample_weight=weights))


def test_unknown_chunk_sizes_weights_and_new_rows(client, X, rng):
    whole, weights = da.from_array(X, 1000), rng.random(np.sum(X[:, 0] > 0))
    rows, kept = whole[whole[:, 0] > 0], X[X[:, 0] > 0]
    found, true = (
        KMeans(5, init=X[:5]).fit(given, sample_weight=weights) for given in (rows, kept)
    )
    assert_same_model(found, true)
    assert_array_equal(found.predict(whole).compute(), true.predict(X))
    assert_allclose(found.transform(whole).compute(), true.transform(X))
    assert found.score(whole) == pytest.approx(true.score(X))


def test_an_image_with_nodata(client, rng):
    image = rng.integers(1, 256, size=(40, 30, 3), dtype=np.uint8)
    image[:11] = 0
    chunked = da.from_array(image, (10, 20, 2))
    options = {"init": image[-1, :4], "min_size": 5, "split_std": 60, "merge_distance": 50}
    true = isodata(image, 4, nodata=0, **options).labels
    assert_array_equal(isodata(chunked, 4, nodata=0, **options).labels.compute(), true)
    assert_array_equal(isodata(da.ma.masked_equal(chunked, 0), 4, **options).labels.compute(), true)


def test_seeding_and_the_tree_gather_no_rows(client, rng, monkeypatch):
    labels = np.sort(rng.integers(6, size=60_000))
    X = da.from_array(rng.normal(size=(60_000, 6)) + 40 * np.eye(6)[labels], 10_000).persist()
    sizes, plain_run = [], dask_blocks.DaskBlocks._run

    def measured(*args):
        sizes.append(len(distributed.protocol.pickle.dumps(result := plain_run(*args))))
        return result

    monkeypatch.setattr(dask_blocks.DaskBlocks, "_run", measured)
    assert adjusted_rand_score(kmeans(X, 6, random_state=0).labels.compute(), labels) == 1
    assert (
        adjusted_rand_score(approximate_linkage(X, 20, random_state=0).cut(6).compute(), labels)
        == 1
    )
    assert 0 < max(sizes) < 10_000


def test_a_pickled_model_holds_no_rows(X):
    rows = da.from_array(X, 900).map_blocks(lambda block: 2 * block)
    model = KMeans(3, init=X[:3], max_iter=2).fit(rows)
    stored = pickle.dumps(model)
    assert len(stored) < 5000
    assert_array_equal(pickle.loads(stored).predict(2 * X), model.labels_.compute())


@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
def test_state_left_by_an_earlier_run_is_never_read(X, monkeypatch):
    """As in a pool of processes, which is not told when a run ends."""
    monkeypatch.setattr(dask_blocks, "_MEMOS", {})
    tokens, plain_chunk = [], dask_blocks._reduce_chunk
    monkeypatch.setattr(
        dask_blocks, "_reduce_chunk", lambda *a: tokens.append(a[0]) or plain_chunk(*a)
    )
    with dask.config.set(scheduler="sync"):
        kmeans(da.from_array(X, 3000), 3, init="random", n_init=6, max_iter=2, random_state=0)
    assert len(set(tokens)) == 6
    for token in range(9):
        plain_chunk(str(token), Reading(), (lambda block: 0, max, ()), 0, X)
    assert list(dask_blocks._MEMOS) == ["5", "6", "7", "8"]


def test_class_moments(client, X):
    y = np.arange(N) % 3
    found = class_moments(da.from_array(X, 700), "full", y, 3)
    assert_allclose(found.scatters[1], np.cov(X[y == 1].T, ddof=0) * N / 3, atol=1e-8)


def test_a_cluster_does_the_work_upstream_once(client, X, tmp_path):
    def logged(block):
        (tmp_path / uuid.uuid4().hex).touch()
        return (block * 100).astype(np.int64) + dirty.NANOSECONDS

    whole = da.from_array(X, 2000).map_blocks(logged, meta=np.empty((0, 0), np.int64))
    found = kmeans(whole[whole[:, 0] > dirty.NANOSECONDS], 3, max_iter=4, random_state=0)
    assert len(list(tmp_path.iterdir())) == 3
    assert_array_equal(np.bincount(found.labels.compute()), found.sizes)


@pytest.mark.parametrize("chunks", [(2000, D), (2000, 7)])
def test_a_cluster_checks_the_blocks(client, X, chunks):
    rows = da.from_array(X, chunks).map_blocks(lambda block: block[1:], meta=X[:0])
    for given in rows, rows.persist():
        with pytest.raises(ValueError, match="a block of X has shape"):
            kmeans(given, 3)


def test_bad_rows_are_named(client, X):
    X[4321, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 4321, column 2"):
        kmeans(da.from_array(X, 1000), 3)


@pytest.mark.parametrize("which", [0, 1])
def test_a_worker_killed_in_mid_fit(client, X, monkeypatch, which):
    client.wait_for_workers(2)
    model, plain_run, calls = models(X)[which], dask_blocks.DaskBlocks._run, []
    pids = set(client.run(os.getpid).values())

    def kill_then_run(*args):
        calls.append(None)
        if len(calls) == 8:
            os.kill(
                max(client.run(lambda: (len(str(dask_blocks._MEMOS)), os.getpid())).values())[1],
                signal.SIGKILL,
            )
        return plain_run(*args)

    monkeypatch.setattr(dask_blocks.DaskBlocks, "_run", kill_then_run)
    assert_same_model(model().fit(da.from_array(X, 750)), model().fit(X))
    client.wait_for_workers(2)
    assert set(client.run(os.getpid).values()) != pids
