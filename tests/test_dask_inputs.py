"""Dask input: its blocks are checked, it is computed once, and no CPU's layout travels."""

import gc
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastpr._core import dask_blocks, dask_held
from fastpr._core.sums import Totals
from fastpr._core.target import FEATURES
from fastpr.classify import GaussianBayes, PrototypeClassifier
from fastpr.cluster import ISODATA, KMeans, _layout, approximate_linkage, isodata, kmeans, score_k
from fastpr.features import PCA, Fuzzifier
from fastpr.neural import MLPClassifier
from tests import dirty
from tests.test_targets import AVX2

X = np.random.default_rng(0).normal(size=(300, 4))
Y = np.arange(300) % 3
MODELS = {
    "kmeans": (lambda: KMeans(3, init=X[:3]), "predict"),
    "isodata": (lambda: ISODATA(3, init=X[:3], max_iter=3), "transform"),
    "pca": (lambda: PCA(2), "transform"),
    "bayes": (GaussianBayes, "predict"),
    "prototypes": (PrototypeClassifier, "decision_function"),
    "fuzzifier": (Fuzzifier, "transform"),
}
CHANGES = {
    "fewer rows": lambda block: block[1:],
    "more rows": lambda block: np.concatenate([block, block]),
    "fewer columns": lambda block: block[..., 1:],
    "more columns": lambda block: np.hstack([block, block]),
    "more axes": lambda block: block[None],
    "another type": lambda block: block.astype(complex),
}


def changed(values, change, chunks=100):
    """Dask is not told what the change does."""
    return da.from_array(values, chunks).map_blocks(change, meta=values[:0])


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", MODELS)
def test_a_block_that_is_not_as_declared_is_refused(name, change):
    make, method = MODELS[name]
    for chunks in 100, (100, 2):
        rows = changed(X, CHANGES[change], chunks)
        with pytest.raises(ValueError, match="a block of X"):
            make().fit(rows, Y)
        lazy = getattr(make().fit(X, Y), method)(rows)
        with pytest.raises(ValueError, match="a block of X"):
            lazy.compute()


def test_a_block_of_another_type_is_taken_only_if_no_digit_is_lost():
    rows, narrow = changed(X, np.float32), X.astype(np.float32).astype(float)
    found, true = (KMeans(3, init=X[:3]).fit(given) for given in (rows, narrow))
    assert_allclose(found.cluster_centers_, true.cluster_centers_, rtol=1e-14, strict=True)
    assert_array_equal(true.transform(rows).compute(), true.transform(narrow), strict=True)
    for lossy in (
        changed(X.astype(np.float32), lambda block: block.astype(float) / 3),
        changed(Y[:, None], lambda block: block / 2),
        changed(X, lambda block: block.astype(np.int64) + dirty.NANOSECONDS),
    ):
        with pytest.raises(ValueError, match="a block of X has dtype"):
            kmeans(lossy, 2)


@pytest.mark.filterwarnings("ignore:.*(converge|max_iter)")
def test_other_takers_of_dask_refuse_it_too():
    rows = changed(X, CHANGES["more columns"])
    network = MLPClassifier(2, max_iter=1).fit(X, Y)
    for call in approximate_linkage, score_k, lambda rows: network.predict(rows).compute():
        with pytest.raises(ValueError, match="a block of X"):
            call(rows)


@pytest.mark.parametrize("form", [np.asarray, lambda rows: da.from_array(rows, 70)])
def test_blocks_of_weights_are_checked(form):
    weights = np.arange(300.0)
    with pytest.raises(ValueError, match="a block of sample_weight"):
        kmeans(form(X), 2, sample_weight=changed(weights, CHANGES["fewer rows"]))
    masked = changed(weights, lambda block: np.ma.masked_equal(block, 150))
    for given in masked, np.ma.masked_equal(weights, 150):
        with pytest.raises(ValueError, match=r"sample_weight\[150\]"):
            kmeans(form(X), 2, sample_weight=given)


def test_masks_that_dask_does_not_know_of_count():
    hide = lambda block: np.ma.masked_greater(block, 2)  # noqa: E731
    rows, true = changed(X, hide, (100, 2)), KMeans(3, init=X[:3]).fit(hide(X))
    assert_array_equal(KMeans(3, init=X[:3]).fit(rows).labels_, true.labels_)
    assert_array_equal(np.asarray(true.transform(rows)), np.asarray(true.transform(hide(X))))
    found, expected = (score_k(given, [2], random_state=0).scores for given in (rows, hide(X)))
    assert found == expected
    for name in "pca", "bayes", "prototypes":
        make, method = MODELS[name]
        with pytest.raises(ValueError, match="X has masked values"):
            make().fit(rows, Y)
        with pytest.raises(ValueError, match="X has masked values"):
            getattr(make().fit(X, Y), method)(rows).compute()


def counted(values, calls):
    def count(block):
        calls.append(None)
        return block.copy()

    return changed(values, count)


@pytest.mark.parametrize("share", [0.1, 0], ids=["in memory", "on disk"])
@pytest.mark.parametrize("fit", [kmeans, isodata, approximate_linkage])
def test_work_upstream_is_done_once(monkeypatch, tmp_path, fit, share):
    monkeypatch.setattr(dask_held, "_MEMORY_SHARE", share)
    loads, plain_load, calls = [], dask_held._Folder.load, []
    monkeypatch.setattr(dask_held._Folder, "load", lambda *a: loads.append(0) or plain_load(*a))
    small, large = dirty.large_integers(300, 3)
    rows = counted(large, calls)
    rows = rows[rows[:, 1] > -15]
    kept = da.from_array(small, 100)
    kept = kept[kept[:, 1] > -15]
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        found = fit(rows, 3, sample_weight=abs(rows[:, 1]), max_iter=3, random_state=0)
        true = fit(kept, 3, sample_weight=abs(kept[:, 1]), max_iter=3, random_state=0)
    assert len(calls) == 3
    assert bool(loads) == (not share)
    assert_array_equal(found.centers[:, 1], true.centers[:, 1])
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_work_upstream_of_prototypes_weights_is_done_once():
    calls = []
    PrototypeClassifier(2).fit(da.from_array(X, 100), Y, sample_weight=counted(1.0 + Y, calls))
    assert len(calls) == 3


@pytest.mark.parametrize("share", [0.1, 0], ids=["in memory", "too large"])
def test_a_fit_needs_no_writable_folder(monkeypatch, tmp_path, share):
    monkeypatch.setattr(dask_held, "_MEMORY_SHARE", share)
    (tmp_path / "file").touch()
    with dask.config.set({"temporary-directory": str(tmp_path / "file" / "folder")}):
        found = kmeans(changed(X, np.copy), 3, init=X[:3])
    assert_array_equal(found.labels, kmeans(X, 3, init=X[:3]).labels)


def test_masks_are_kept_on_disk(monkeypatch):
    monkeypatch.setattr(dask_held, "_MEMORY_SHARE", 0)
    found = kmeans(da.ma.masked_greater(da.from_array(X, 100), 2), 3, init=X[:3])
    assert_array_equal(found.centers, kmeans(np.ma.masked_greater(X, 2), 3, init=X[:3]).centers)


def test_blocks_that_fit_nowhere_are_computed_again(monkeypatch):
    monkeypatch.setattr(dask_held, "_MEMORY_SHARE", 0)
    monkeypatch.setattr(dask_held, "_DISK_SHARE", -1)
    calls = []
    found = kmeans(counted(X, calls), 3, init=X[:3])
    assert len(calls) > 3
    assert_array_equal(found.labels, kmeans(X, 3, init=X[:3]).labels)


def test_a_lazy_result_computes_nothing():
    calls = []
    rows = counted(X, calls)
    model = KMeans(3, init=X[:3]).fit(X)
    lazy = model.predict(rows[rows[:, 0] > 0])
    assert not calls
    assert_array_equal(lazy.compute(), model.labels_[X[:, 0] > 0])


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("container", ["pandas", "nullable"])
def test_a_dask_frame_is_not_collected(monkeypatch, container):
    small, large = dirty.large_integers(300, 3)
    frame = dd.from_pandas(dirty.containers(large)[container], npartitions=3)
    for name in "compute", "__array__":
        monkeypatch.setattr(dd.DataFrame, name, lambda *_, **__: pytest.fail("collected"))
    true = KMeans(3, init=small[:3]).fit(small, sample_weight=abs(small[:, 1]))
    found = KMeans(3, init=large[:3]).fit(frame, sample_weight=frame["x1"].abs())
    assert_array_equal(found.labels_.compute(), true.labels_)
    assert_allclose(found.transform(frame).compute(), true.transform(small))


def test_a_dask_frames_bad_column_is_named():
    frame = pd.DataFrame({"size": [1.0, 2], "when": pd.to_datetime(["2020", "2021"])})
    with pytest.raises(ValueError, match="'when'"):
        kmeans(dd.from_pandas(frame, npartitions=1), 1)
    frame = dd.from_pandas(pd.DataFrame(X), npartitions=2)
    swapped = frame.map_partitions(lambda p: p.iloc[:, ::-1], meta=frame, enforce_metadata=False)
    with pytest.raises(ValueError, match="a partition of X"):
        kmeans(swapped, 1)


def test_no_layout_travels(monkeypatch, rng):
    plain_run, widths = dask_blocks.DaskBlocks._run, set()

    class Inspector(pickle.Pickler):
        def reducer_override(self, value):
            assert not isinstance(value, _layout.Layout)
            if isinstance(value, Totals):
                widths.add(value.sums.shape[2])
            if isinstance(value, _layout.Arrangement) and value.group_size:
                widths.add(value.group_size % 8)
            return NotImplemented

    class Sink:
        write = staticmethod(id)

    def inspected(source, call, merge):
        results = plain_run(source, call, merge)
        Inspector(Sink()).dump((call, results))
        return results

    monkeypatch.setattr(dask_blocks.DaskBlocks, "_run", inspected)
    rows = da.from_array(rng.random((3000, 3)), 1500)
    KMeans(450, init=rng.random((450, 3)), max_iter=3).fit(rows).score(rows)
    KMeans(2, refine=True, max_iter=2, random_state=0).fit(rows)
    assert widths == {0, 8}


MIXED_CLUSTER = """
    import dask.array as da, distributed, numpy as np
    from fastpr.classify import GaussianBayes
    from fastpr.cluster import KMeans, kmeans

    def register_bytes():
        from fastpr._core.target import REGISTER_BYTES
        return REGISTER_BYTES

    X = np.random.default_rng(0).random((6000, 3))
    y, rows = np.arange(6000) % 3, da.from_array(X, 2000)
    seeded = kmeans(rows, 30, max_iter=4, random_state=0).centers
    options = dict(host="127.0.0.1", dashboard_address=None, threads_per_worker=1)
    loopback = dict(dashboard_address="127.0.0.1:0")
    with distributed.Client(n_workers=1, env=ENV, scheduler_kwargs=loopback, **options) as client:
        assert client.submit(register_bytes).result() != register_bytes()
        for k in 30, 450:
            init = np.vstack([X[: k - 1], X[:1]])
            found, true = (KMeans(k, init=init, max_iter=5).fit(given) for given in (rows, X))
            assert (found.labels_.compute() == true.labels_).all()
            assert (found.cluster_centers_ == true.cluster_centers_).all()
            assert np.isclose(found.score(rows), -true.inertia_)
        assert np.allclose(kmeans(rows, 30, max_iter=4, random_state=0).centers, seeded)
        found = GaussianBayes().fit(rows, y).predict_proba(rows).compute()
        assert np.allclose(found, GaussianBayes().fit(X, y).predict_proba(X))
"""


@pytest.mark.cold
@pytest.mark.skipif("avx512bw" not in FEATURES, reason="there is no wider CPU than AVX2's")
@pytest.mark.parametrize("narrow_side", ["workers", "client"])
def test_a_cluster_of_mixed_cpus(python, narrow_side):
    from numba.core import codegen

    own = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": codegen.get_host_cpu_features()}
    client, workers = ({}, AVX2) if narrow_side == "workers" else (AVX2, own)
    python(MIXED_CLUSTER.replace("ENV", repr(workers)), **client)
