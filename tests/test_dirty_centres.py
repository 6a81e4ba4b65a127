"""K-means, ISODATA and prototypes on dirty data, against arithmetic in extended precision."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster as reference
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastpr._core import data, streams
from fastpr._core.blocks import RowBlocks
from fastpr._core.checks import frozen
from fastpr._core.moments import column_scatter
from fastpr._core.points import NO_FLOATS, Points
from fastpr._core.sums import empty_totals, means_of, prepare_update
from fastpr.classify import PrototypeClassifier
from fastpr.cluster import (
    ISODATA,
    KMeans,
    _lloyd,
    _passes,
    approximate_linkage,
    isodata,
    kmeans,
    score_k,
)
from tests import dirty

F = dirty.NETCDF_FILL
ROUTES = ["plain", "screened", "grouped", "streamed", "dask"]


@pytest.fixture
def routed(tmp_path, monkeypatch):
    """Gives the rows in the form that takes a route, and forces that route."""

    def force(X, route):
        monkeypatch.setattr(_passes, "screen_pays", lambda *_: route in ("screened", "grouped"))
        if route == "grouped":
            monkeypatch.setattr(_lloyd, "group_size_for", lambda *_: 8)
        if route == "streamed":
            monkeypatch.setattr(data, "_MOST_FROM_DISK", 0)
            monkeypatch.setattr(streams, "_MOST_ROWS", 250)
            np.save(tmp_path / "rows.npy", X)
            return np.load(tmp_path / "rows.npy", mmap_mode="r")
        return da.from_array(X, (350, -1)) if route == "dask" else X

    return force


def true_means(X, labels, weights=None):
    with dirty.precise():
        rows = dirty.exact(X)
        weights = dirty.exact(np.ones(len(X)) if weights is None else weights)
        owns = [labels == label for label in range(labels.max() + 1)]
        return dirty.rounded([weights[own] @ rows[own] / weights[own].sum() for own in owns])


def true_squares(X, centers):
    """No term cancels, so a long double is enough."""
    return ((X[:, None].astype(np.longdouble) - centers) ** 2).sum(axis=2)


def assert_nearest(X, centers, labels):
    squares = true_squares(X, centers)
    assert (squares[np.arange(len(X)), labels] <= squares.min(axis=1) * (1 + 1e-14)).all()


def assert_converged(X, found, weights=None):
    labels = np.asarray(found.labels)
    means = true_means(X, labels, weights).astype(found.centers.dtype)
    assert_allclose(found.centers, means, rtol=3e-16)
    assert_nearest(X, found.centers, labels)
    errors = true_squares(X, found.centers).min(axis=1) * (1 if weights is None else weights)
    assert found.inertia == pytest.approx(float(errors.sum()), rel=1e-12, abs=0)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", dirty.KINDS)
def test_centres_are_the_means_of_their_nearest_rows(routed, kind, route):
    X = dirty.rows(kind, 600, 5)
    assert_converged(X, kmeans(routed(X, route), 11, init=X[:11], tol=0))


@pytest.mark.parametrize("route", ["plain", "streamed"])
@pytest.mark.parametrize("kind", dirty.KINDS)
def test_weights_of_very_different_sizes(rng, routed, kind, route):
    X = dirty.rows(kind, 600, 4)
    weights = rng.random(600) * rng.choice([1e-25, 1, 1e30], 600, p=[0.3, 0.68, 0.02])
    found = kmeans(routed(X, route), 9, init=X[:9], tol=0, sample_weight=weights)
    assert_converged(X, found, weights)
    assert_allclose(found.sizes, np.bincount(found.labels, weights), rtol=1e-13)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_fill_values_leave_no_trace_in_the_sums(dtype):
    rng = np.random.default_rng(25)
    X = rng.normal(20, 1, (4000, 8))
    X[rng.random(X.shape) < 0.05] = F
    assert_converged(X.astype(dtype), kmeans(X.astype(dtype), 8, tol=0, random_state=25))


@pytest.mark.parametrize("n_rows", [100, 200_000], ids=["by clusters", "by rows"])
def test_sums_are_rebuilt_when_huge_rows_that_cancelled_leave(n_rows):
    X = np.full((n_rows, 2), 0.1)
    X[:7, 0], X[-7:, 0] = F, -F
    labels, previous = np.zeros(n_rows, np.int32), np.full(n_rows, -1, np.int32)
    totals = empty_totals(2, 2)
    update = prepare_update(Points(frozen(X)), NO_FLOATS, labels, previous, totals)
    update()
    previous[:] = labels
    labels[abs(X[:, 0]) == F] = 1
    assert update() == 14
    assert_array_equal(means_of(totals, 2)[0], [0.1, 0.1])
    assert totals.counts.tolist() == [n_rows - 14, 14]


def test_a_columns_scatter_when_a_run_begins_with_a_fill_value(rng):
    X = rng.normal(size=(9000, 2))
    X[0, 0] = F
    found = column_scatter([RowBlocks(Points(frozen(X)))])
    assert_allclose(found, (X.astype(np.longdouble).var(axis=0) * 9000).astype(float), rtol=1e-12)


def test_rows_that_fill_empty_clusters_leave_no_trace():
    X = np.array([[F], [3.3 * F], [1.7 * F], [0.1], [0.2], [0.3]])
    found = kmeans(X, 4, init=np.zeros((4, 1)), max_iter=1)
    assert found.centers[0, 0] == pytest.approx(0.2, rel=1e-15)


@pytest.mark.parametrize("route", ["plain", "streamed", "dask"])
@pytest.mark.parametrize("kind", [kind for kind in dirty.KINDS if "fill" in kind or "far" in kind])
def test_the_default_tolerance_is_not_blinded(routed, kind, route):
    X = dirty.rows(kind, 600, 4)
    assert_converged(X, kmeans(routed(X, route), 14, random_state=0))


@pytest.mark.parametrize(("width", "deviation"), [(1, 1), (1, 0.3), (2, 0.1), (10, 0.1)])
def test_well_parted_blobs_stop_as_in_scikit_learn(width, deviation):
    for seed in range(3):
        X = make_blobs(1000, width, cluster_std=deviation, random_state=seed)[0]
        found = KMeans(8, init=X[:8]).fit(X)
        true = reference.KMeans(8, init=X[:8]).fit(X)
        assert found.n_iter_ == true.n_iter_
        assert_allclose(found.cluster_centers_, true.cluster_centers_, atol=1e-12)


@pytest.mark.parametrize("route", ["plain", "dask"])
@pytest.mark.parametrize(("fill", "count"), [(-9999, 1), (-999, 1600), (-999, 3000)])
def test_modest_fill_values_do_not_blind_the_tolerance(rng, routed, route, fill, count):
    X = rng.normal(size=(4000, 3))
    X[:count, 0] = fill
    found, true = (kmeans(routed(X, route), 8, init=X[::500], tol=tol) for tol in (1e-4, 0))
    assert found.inertia == pytest.approx(true.inertia, rel=1e-3)


def test_a_fill_value_of_no_weight_changes_no_stop(rng):
    X = rng.normal(size=(600, 3))
    weights = np.append(np.ones(600), 0)
    found = kmeans(np.vstack([X, [[F] * 3]]), 6, init=X[:6], sample_weight=weights)
    assert_array_equal(found.centers, kmeans(X, 6, init=X[:6], tol=0).centers)


def test_refining_works_beside_a_fill_value(rng):
    means = np.vstack([np.indices((6, 6)).reshape(2, -1).T, [[F, F]]])
    X = means.repeat(20, axis=0) + 0.03 * rng.normal(size=(740, 2))
    best = kmeans(X, 37, init=means).inertia
    found = kmeans(X, 37, init=X[-38:-1][::-1] * np.c_[[1] + [0] * 36], refine=True, random_state=0)
    assert found.inertia == pytest.approx(best)


@pytest.mark.parametrize("kind", dirty.KINDS)
def test_units_origin_and_order_change_only_the_mathematics(kind):
    near, far = dirty.other_origin(dirty.rows(kind, 400, 4))
    reordered, order = dirty.other_order(near)
    for fit in kmeans, isodata:
        true = fit(near, 6, random_state=0)
        assert_array_equal(fit(near * 2.0**-40, 6, random_state=0).centers, true.centers * 2.0**-40)
        assert_array_equal(fit(reordered, 6, random_state=0).centers, true.centers[:, order])
        assert_array_equal(fit(far, 6, random_state=0).labels, true.labels)


@pytest.mark.parametrize("kind", dirty.KINDS)
def test_new_rows_on_every_route(kind):
    X = dirty.rows(kind, 3000, 4)
    for k in 2, 40:
        model = KMeans(k, random_state=0, max_iter=3).fit(X[:500])
        for rows in X[:9], X[::2], X, X.astype(np.float32):
            assert_nearest(rows, model.cluster_centers_, model.predict(rows))
            squares = true_squares(rows, model.cluster_centers_)
            assert_allclose(model.transform(rows), np.sqrt(squares).astype(float), rtol=1e-10)
            assert -model.score(rows) == pytest.approx(float(squares.min(axis=1).sum()), rel=1e-12)


@pytest.mark.parametrize("kind", dirty.KINDS)
def test_summaries_are_means(kind):
    X = dirty.rows(kind, 500, 4)
    tree = approximate_linkage(X, 20, random_state=0)
    assert_allclose(tree.centers, true_means(X, tree.leaves), rtol=3e-16)


def three_groups(rng):
    groups = np.arange(1500) % 3
    return rng.normal(size=(1500, 3)) + 12 * np.eye(3)[groups], groups


@pytest.mark.parametrize("fill", [-999, 1e20, F])
def test_isodata_keeps_one_row_of_fill_apart(rng, fill):
    X, groups = three_groups(rng)
    X[7], groups[7] = fill, 3
    found = isodata(X, 4, random_state=0)
    assert found.stop_reason == "converged"
    assert len(set(zip(found.labels, groups, strict=True))) == len(found.centers) == 4
    assert_converged(X, found)


def test_splits_stay_within_float32(rng):
    X = rng.normal(size=(200, 2)).astype(np.float32)
    X[20:, 0] = np.finfo(np.float32).max
    assert_converged(X, isodata(X, 2, init=X[:1], split_std=5, merge_distance=0))


def test_a_border_with_strays_does_not_set_isodatas_scale(rng):
    X = np.vstack([np.zeros((3000, 3)), [[0.1, 0, 0]], three_groups(rng)[0] + 50])
    assert isodata(X, 4, random_state=0).split_std == pytest.approx(1.5, rel=0.2)


def test_isodatas_thresholds_follow_the_ordinary_rows():
    X = dirty.rows("fill_in_cells", 1500, 5)
    assert isodata(X, 8, random_state=0).merge_distance < 100


@pytest.mark.parametrize("route", ["plain", "streamed", "dask"])
@pytest.mark.parametrize("model", [KMeans, ISODATA])
def test_large_integers_keep_their_digits(routed, model, route):
    small, large = dirty.large_integers(600, 3)
    true = model(4, init=small[:4], max_iter=9).fit(small)
    given = routed(large, route)
    found = model(4, init=large[:4], max_iter=9).fit(given)
    assert_array_equal(found.labels_, true.labels_)
    assert found.inertia_ == pytest.approx(true.inertia_, rel=1e-12)
    assert_allclose(found.cluster_centers_, true.cluster_centers_ + (large - small)[0], rtol=1e-15)
    found = pickle.loads(pickle.dumps(found))
    assert_array_equal(found.predict(given), true.labels_)
    assert_array_equal(found.predict(large[:3]), true.labels_[:3])
    assert_allclose(found.transform(given), true.transform(small), rtol=1e-12)
    assert found.score(given) == pytest.approx(true.score(small), rel=1e-12)


def test_large_integers_in_every_container():
    small, large = dirty.large_integers(120, 3)
    y = small[:, 0] > np.median(small[:, 0])

    def results(X):
        machine = PrototypeClassifier(2, random_state=0).fit(X, y)
        return [
            KMeans(3, random_state=0).fit(X).transform(X),
            approximate_linkage(X, 9, random_state=0).linkage,
            list(score_k(X, [2], refine=False, random_state=0).scores.values()),
            machine.decision_function(X),
            machine.predict(X),
        ]

    for X in dirty.containers(large).values():
        for found, true in zip(results(X), results(small), strict=True):
            assert_allclose(found, true, rtol=1e-9)


def test_large_integers_with_rows_left_out():
    X = np.array([[0], [1], [3], [0], [0], [0], [0]]) + dirty.NANOSECONDS
    X[3:] = np.iinfo(np.int64).min
    assert kmeans(X, 1, nodata=-9.22337e18).inertia == pytest.approx(14 / 3)
    assert kmeans(np.ma.masked_less(X, 0), 1).inertia == pytest.approx(14 / 3)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kind", dirty.KINDS)
def test_prototypes_decide_as_they_predict(kind, n_classes):
    X, y = dirty.labelled(kind, 300, 4, n_classes)
    assert_allclose(PrototypeClassifier().fit(X, y).prototypes_, true_means(X, y), rtol=1e-11)
    model = PrototypeClassifier(6, random_state=0).fit(X, y)
    with dirty.precise():
        rows, Z = dirty.exact(X), dirty.exact(model.prototypes_)
        each = rows @ Z.T - (Z * Z).sum(axis=1) / 2
        best = np.transpose([each[:, model.prototype_classes_ == c].max(axis=1) for c in set(y)])
        true = dirty.rounded(best if n_classes > 2 else best[:, 1] - best[:, 0])
    squares = true_squares(X, model.prototypes_)
    ranked = np.sort(squares, axis=1)
    clear = ranked[:, 1] > ranked[:, 0] * (1 + 1e-9)
    found = model.decision_function(X)
    decided = found.argmax(axis=1) if n_classes > 2 else found > 0
    assert_array_equal(decided[clear], model.prototype_classes_[squares.argmin(axis=1)][clear])
    assert_array_equal(decided[clear], model.predict(X)[clear])
    assert_allclose(found[clear], true[clear], rtol=1e-7)


@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
@pytest.mark.parametrize("model", [KMeans, ISODATA])
def test_a_row_left_out_is_nan_in_a_pipeline(rng, model, output):
    X = three_groups(rng)[0][:90]
    X[4, 1] = -9999
    steps = make_pipeline(model(3, nodata=-9999, random_state=0), StandardScaler())
    found = np.asarray(steps.set_output(transform=output).fit_transform(X))
    assert np.isnan(found[4]).all()
    assert np.isfinite(np.delete(found, 4, axis=0)).all()


def test_assigned_centres_and_a_new_metric_are_used():
    X = np.array([[1.0, 0], [1, 0.1], [50, 60], [50, 61]])
    model = KMeans(2, init=X[::2]).fit(X).set_params(metric="cosine")
    assert_array_equal(model.predict(X), model.transform(X).argmin(axis=1))
    assert -model.score(X) == pytest.approx(model.transform(X).min(axis=1).sum())
    large = np.array([[0], [2], [10], [12]]) + dirty.NANOSECONDS
    model = KMeans(2, init=large[::2]).fit(large)
    model.cluster_centers_ = large[[3, 0]]
    assert model.transform(large[:1]).tolist() == [[12, 0]]
    model.cluster_centers_ = np.array([[0.5], [2.0]])
    assert model.transform([[1]]).tolist() == [[0.5, 1]]


def test_assigned_classes_of_prototypes_are_used_or_refused():
    X = [[0], [5], [9]]
    model = PrototypeClassifier().fit(X, [0, 1, 2])
    model.prototype_classes_ = np.array([2, 0, 1])
    assert model.predict(X).tolist() == [2, 0, 1]
    assert model.decision_function(X).argmax(axis=1).tolist() == [2, 0, 1]
    assert model.coef_.ravel().tolist() == [5, 9, 0]
    model.classes_ = np.array(list("abc"))
    with pytest.raises(ValueError, match="not in classes_"):
        model.predict(X)


def test_score_k_leaves_out_the_rows_left_out(rng):
    X = three_groups(rng)[0][:200]
    true = score_k(X, [2, 3], random_state=0).scores
    padded = np.vstack([X, np.full((50, 3), F)])
    found = score_k(padded, [2, 3], nodata=F, random_state=0).scores
    assert_array_equal(list(found.values()), list(true.values()))
