"""The scores of a partition against exact arithmetic, and with rows left out."""

import functools
from decimal import Decimal

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform

from fastpr import metrics, plot
from fastpr.classify import KNeighborsClassifier
from fastpr.cluster import kmeans
from fastpr.metrics._partition import Partition
from tests import dirty

N, D = 60, 4
SCORES = {
    "sum_of_squares": metrics.sum_of_squares,
    "calinski_harabasz": metrics.calinski_harabasz_score,
    "davies_bouldin": metrics.davies_bouldin_score,
    "silhouette": metrics.silhouette_score,
}
CRITERIA = "trace_between", "log_determinant", "trace_ratio"


def _criterion(name, *args, **options):
    return getattr(metrics.scatter_criteria(*args, **options), name)


SCORES |= {name: functools.partial(_criterion, name) for name in CRITERIA}
scores = pytest.mark.parametrize("score", SCORES.values(), ids=SCORES)


def _lengths(vectors):
    return np.frompyfunc(Decimal.sqrt, 1, 1)((vectors * vectors).sum(axis=-1))


def _eliminated(W, B):
    """log det W and tr(W^-1 B), by Gauss and Jordan."""
    table, log_determinant = np.hstack([W, B]), 0
    for at in range(len(W)):
        log_determinant += table[at, at].ln()
        pivot = table[at] / table[at, at]
        table = table - np.outer(table[:, at], pivot)
        table[at] = pivot
    return log_determinant, table[:, len(W) :].trace()


def _silhouettes(X, labels):
    for row, label in zip(X, labels, strict=True):
        distances = _lengths(X - row)
        inside = distances[labels == label].sum() / (int(np.sum(labels == label)) - 1 or 1)
        outside = min(distances[labels == other].mean() for other in set(labels) - {label})
        yield 0 if np.sum(labels == label) == 1 else (outside - inside) / max(outside, inside)


def oracle(X, labels):
    with dirty.precise():
        X, k = dirty.exact(X), int(labels.max()) + 1
        means = np.array([X[labels == c].sum(axis=0) / int(np.sum(labels == c)) for c in range(k)])
        residuals, spread = X - means[labels], means[labels] - X.sum(axis=0) / len(X)
        W, B = residuals.T @ residuals, spread.T @ spread
        sizes = [_lengths(residuals[labels == c]).mean() for c in range(k)]
        gaps = _lengths(means[:, None] - means)
        worst = [
            max((sizes[i] + sizes[j]) / gaps[i, j] for j in {*range(k)} - {i}) for i in range(k)
        ]
        found = {
            "sum_of_squares": W.trace(),
            "trace_between": B.trace(),
            "calinski_harabasz": B.trace() / W.trace() * (len(X) - k) / (k - 1),
            "davies_bouldin": sum(worst) / k,
            "silhouette": sum(_silhouettes(X, labels)) / len(X),
        }
        found["log_determinant"], found["trace_ratio"] = _eliminated(W, B)
    return {name: float(value) for name, value in found.items()}


def assert_scores(X, labels, true, names=SCORES, inverse_error=1e-9):
    for name in names:
        # A logarithm and a mean of signed values have an absolute error.
        slack = {"silhouette": 1e-12, "log_determinant": inverse_error}.get(name, 0)
        share = inverse_error if name == "trace_ratio" else 1e-10
        assert SCORES[name](X, labels) == pytest.approx(true[name], rel=share, abs=slack), name


def partitions(kind):
    """Classes that cut across the dirt, and clusters that follow it."""
    X, labels = dirty.labelled(kind, N, D, 3)
    if kind in ("fill_in_one_column", "tight_and_far"):
        groups = np.unique(np.round(X[:, 0] / 1e3), return_inverse=True)[1]
        return X, [labels, np.unique(2 * groups + (labels > 0), return_inverse=True)[1]]
    return X, [labels, X[:, 0].argsort().argsort() * 4 // N]


@pytest.mark.parametrize("kind", dirty.KINDS)
def test_scores_are_exact(kind):
    X, choices = partitions(kind)
    near, moved = dirty.other_origin(X)
    # Where W is this nearly singular, its inverse is as good as the rows' own last digits.
    faint = {"tight_and_far": 1e-4, "nearly_collinear": 1e-7}.get(kind, np.inf)
    errors = [1e-9 + 4 * np.spacing(abs(rows).max()) / faint for rows in (X, moved)]
    for labels in choices:
        true = oracle(X, labels)
        assert_scores(X, labels, true, SCORES, errors[0])
        assert_scores(dirty.other_order(X)[0], labels, true, SCORES, errors[0])
        other, factors = dirty.other_units(X)
        true["log_determinant"] += 2 * np.log(factors).sum()
        assert_scores(other, labels, true, ["log_determinant", "trace_ratio"], errors[0])
        assert_scores(moved, labels, oracle(near, labels), SCORES, errors[1])


def test_a_computed_column_leaves_the_scatter_singular():
    X, labels = dirty.labelled("timestamps", N, D, 3)
    X[:, -1] = 0.3 * X[:, 0] + X[:, 2]
    assert metrics.scatter_criteria(X, labels).determinant == 0


def test_events_in_nanoseconds_keep_their_durations(rng):
    starts, labels = dirty.NANOSECONDS + rng.integers(10**15, size=N), np.arange(N) % 3
    X = np.column_stack([starts, starts + 1000 * labels + rng.integers(500, size=N)])
    assert_scores(X, labels, oracle(X, labels))


def test_the_gaps_between_means_far_from_the_origin_keep_their_digits(rng):
    """Each cluster has half of its rows at either end, so the means are nearly equal."""
    X = rng.normal(size=(N, 2)) + 1e12 * (np.arange(N) % 2)[:, None] * [1, 0]
    labels = np.arange(N) // 20
    names = "trace_between", "calinski_harabasz", "davies_bouldin"
    assert_scores(X, labels, oracle(X, labels), names)


@scores
def test_clean_rows_are_not_measured_twice(score, rng, monkeypatch):
    monkeypatch.delattr(Partition, "_anchor")
    monkeypatch.delattr("fastpr.metrics._scatter.resolved_moments")
    score(rng.normal(3, size=(500, D)), rng.integers(4, size=500))


def test_large_integers_keep_their_digits():
    (small, large), labels = dirty.large_integers(N, D), np.arange(N) % 3
    true = oracle(small, labels)
    for container in dirty.containers(large).values():
        assert_scores(container, labels, true)
    large[:, 0] += labels * 10**17  # no one origin serves all the clusters
    assert_scores(large, labels, oracle(large, labels), set(SCORES) - {"silhouette"})


ROWS, LABELS = dirty.labelled("sorted_rows", N, D, 3)
OUT = np.arange(N) % 7 == 0
SPOILT = np.where(OUT[:, None], [np.nan, dirty.NETCDF_FILL, np.inf, 0], ROWS)
MASKED = np.ma.masked_invalid(SPOILT)
MARKED = np.where(OUT, -1, LABELS)
LEAVING_OUT = {
    "-1": (SPOILT, MARKED, {}),
    "-1 in floats": (SPOILT, MARKED.astype(float), {}),
    "-1 in objects": (SPOILT, MARKED.astype(object), {}),
    "masked rows": (MASKED, np.where(OUT, np.nan, LABELS), {"ignore_label": None}),
    "masked labels": (SPOILT, np.ma.array(LABELS, mask=OUT), {}),
    "masks and -1": (SPOILT, np.ma.array(MARKED, mask=np.arange(N) % 14 == 0), {}),
    "a number": (SPOILT, MARKED + 1, {"ignore_label": 0}),
    "a word": (SPOILT, np.array([*"abc", "noise"])[MARKED], {"ignore_label": "noise"}),
    "NaN": (SPOILT, np.where(OUT, np.nan, LABELS), {"ignore_label": np.nan}),
    "an image": (MASKED.reshape(6, 10, D), LABELS.reshape(6, 10), {}),
    "bands first": (SPOILT.T.reshape(D, 6, 10), MARKED.reshape(6, 10), {}),
    "dask": (da.from_array(MASKED, 20), da.from_array(LABELS, 30), {}),
}


@pytest.mark.parametrize(("X", "labels", "options"), LEAVING_OUT.values(), ids=LEAVING_OUT)
def test_rows_are_left_out(X, labels, options):
    for name, score in SCORES.items():
        assert score(X, labels, **options) == score(ROWS[~OUT], LABELS[~OUT]), name
    values = metrics.silhouette_samples(X, labels, metric="seuclidean", **options)
    true = metrics.silhouette_samples(ROWS[~OUT], LABELS[~OUT], metric="seuclidean")
    assert_array_equal(values.mask, OUT.reshape(labels.shape), strict=True)
    assert_array_equal(values.compressed(), true)
    assert np.isnan(values.data[values.mask]).all()


@scores
def test_minus_one_counts_unless_it_means_no_cluster(score):
    assert score(ROWS, LABELS - 1, ignore_label=None) == score(ROWS, LABELS)
    assert score(ROWS, np.where(LABELS, 1, -1)) == score(ROWS, LABELS > 0)
    assert score(ROWS, LABELS - 2) == score(ROWS, LABELS)


def test_the_scores_of_kmeans_are_those_of_the_rows_that_it_clustered():
    result = kmeans(SPOILT, 3, nodata=np.nan, random_state=0)
    assert metrics.sum_of_squares(SPOILT, result.labels) == pytest.approx(result.inertia)


def test_a_matrix_or_a_sample_has_rows_left_out():
    true = metrics.silhouette_score(ROWS[~OUT], LABELS[~OUT])
    for matrix in pdist(SPOILT), squareform(pdist(SPOILT)):
        assert metrics.silhouette_score(matrix, MARKED, metric="precomputed") == pytest.approx(true)
    sampled = functools.partial(metrics.silhouette_score, sample_size=20, random_state=0)
    assert sampled(SPOILT, MARKED) == sampled(ROWS[~OUT], LABELS[~OUT])


@scores
def test_an_error_numbers_a_row_among_all(score):
    X = SPOILT.copy()
    X[30, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 30, column 2"):
        score(X, MARKED)
    with pytest.raises(ValueError, match="no rows in any cluster"):
        score(X, np.full(N, -1))


@pytest.mark.usefixtures("figures")
def test_plots_leave_rows_out():
    for labels in MARKED, MARKED.reshape(6, 10):
        X = SPOILT.reshape(*labels.shape, D)
        values = metrics.silhouette_samples(X, labels)
        ax = plot.silhouette(values, labels)
        assert len(ax.collections[0].get_paths()) == 3
        assert ax.lines[0].get_xdata()[0] == pytest.approx(metrics.silhouette_score(X, labels))
        assert len(plot.clusters(X, labels).collections[0].get_offsets()) == np.sum(~OUT)
    filled = np.where(OUT[:, None], -9999, ROWS)
    assert abs(plot.clusters(filled, MARKED).collections[0].get_offsets()).max() < 999
    assert len(plot.clusters(ROWS, MARKED).collections[0].get_offsets()) == N


@pytest.mark.usefixtures("figures")
def test_the_principal_plane_shows_the_rows_beside_a_fill_value():
    X = dirty.rows("fill_in_one_column", N, D)
    spread = plot.clusters(X, LABELS).collections[0].get_offsets()[:, 1].var()
    is_filled = X[:, 0] > 1e30
    rest = np.vstack([part - part.mean(axis=0) for part in (X[is_filled, 1:], X[~is_filled, 1:])])
    assert spread == pytest.approx(np.linalg.eigvalsh(rest.T @ rest / N)[-1])


@pytest.mark.usefixtures("figures")
@pytest.mark.parametrize("form", ["array", "pandas", "polars"])
def test_plots_draw_large_integers_from_an_origin(form):
    small, large = dirty.large_integers(N, 3)
    X = dirty.containers(large)[form]
    draws = [
        lambda rows: plot.class_scatter(rows, LABELS, (0, 2)),
        lambda rows: plot.clusters(rows, LABELS),
    ]
    for draw in draws:
        found, true = (pdist(draw(rows).collections[0].get_offsets()) for rows in (X, small))
        assert_allclose(found, true, atol=1e-9)
    edges = np.arange(-100, 101, 10)
    ax = plot.class_histograms(X, LABELS, bins=edges + (large - small)[0, 0])
    assert " - 17000000000000" in ax.get_xlabel()
    assert_array_equal(ax.patches[0].get_data()[0], np.histogram(small[LABELS == 0, 0], edges)[0])
    model = KNeighborsClassifier(1).fit(X, small[:, 0] > np.median(small[:, 0]))
    regions = plot.decision_regions(model, X, features=(0, 2), resolution=20).images[0].get_array()
    assert (regions[:, 0] != regions[:, -1]).any(axis=1).mean() > 0.8
