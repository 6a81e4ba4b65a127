from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, LogisticRegression

from fastpr import plot
from fastpr.metrics import confusion_report
from fastpr.plot import _classifier

pytestmark = pytest.mark.usefixtures("figures")


@pytest.fixture
def data(rng):
    y = np.arange(90) % 3
    return rng.normal(size=(90, 3)) @ rng.normal(size=(3, 3)) + 2 * y[:, None], y


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("reject_label", [None, "?"])
def test_regions_lie_where_the_model_puts_them(monkeypatch, reject_label):
    def predict(rows):
        assert (rows[:, 1] == 2).all()
        decided = np.where(rows[:, 0] > 7, "?", np.where(rows[:, 2] > 30, "right", "left"))
        return decided if reject_label else np.ma.masked_equal(decided, "?")

    monkeypatch.setattr(_classifier, "_BATCH_ITEMS", 100)
    X, y = [[0, 1, 0], [10, 2, 100], [5, 90, 50]], ["left", "right", "absent"]
    options = {"features": (2, 0), "resolution": 11, "reject_label": reject_label}
    ax = plot.decision_regions(SimpleNamespace(predict=predict), X, y, **options)
    assert legend(ax) == ["absent", "left", "right", "(rejected)"]
    assert (*ax.get_xlim(), *ax.get_ylim()) == (-5, 105, -0.5, 10.5)
    pixels, points = ax.images[0].get_array(), ax.collections[0]
    assert not pixels[8:].any()
    for x, region in (0, pixels[:8, :3]), (100, pixels[:8, 4:]):
        [colour] = points.get_facecolors()[points.get_offsets()[:, 0] == x]
        assert np.allclose(region, 0.7 + 0.3 * colour)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_regions_of_a_data_frame(data, frame):
    X, y = data
    table = frame(dict(zip("abc", X.T, strict=True)))
    ax = plot.decision_regions(LogisticRegression().fit(table, y), table, features=["c", "a"])
    plain = plot.decision_regions(LogisticRegression().fit(X, y), X, y, features=(-1, 0))
    assert (ax.get_xlabel(), ax.get_ylabel(), legend(ax)) == ("c", "a", ["0", "1", "2"])
    assert_array_equal(ax.images[0].get_array(), plain.images[0].get_array())


def test_regions_when_everything_is_rejected(data):
    model = SimpleNamespace(predict=lambda rows: np.ma.masked_all(len(rows), object))
    assert legend(plot.decision_regions(model, data[0])) == ["(rejected)"]


def test_confusion_cells():
    report = confusion_report(list("aaaab"), list("aac?b"), reject_label="?")
    assert "".join(text.get_text() for text in plot.confusion(report).texts) == "201101000000"
    shares = [text.get_text() for text in plot.confusion(report, normalize=True).texts]
    assert shares == ["0.5", "0", "0.25", "0.25", "0", "1", "0", "0"]
    assert plot.confusion(confusion_report([0, 1], [0, 1])).images[0].get_array().shape == (2, 2)


def test_a_large_matrix_keeps_the_name_of_its_rejections():
    ax = plot.confusion(confusion_report(range(101), range(-1, 100), reject_label=-1))
    assert ax.get_xticklabels()[-1].get_text() == "(rejected)"


@pytest.mark.parametrize("density", [False, True])
def test_histograms(data, density):
    X, y = data
    ax = plot.class_histograms(X, y, 1, bins=7, density=density)
    for label in range(3):
        part, (heights, edges, _) = X[y == label, 1], ax.patches[label].get_data()
        assert_allclose(edges, np.linspace(X[:, 1].min(), X[:, 1].max(), 8))
        assert_allclose(heights, np.histogram(part, edges, density=density)[0])
        assert_allclose(ax.lines[label].get_xdata(), part.mean())


def test_statistics_keep_their_digits_and_skip_masked_rows():
    X = np.ma.masked_invalid(1.7e9 + np.array([[1], [4], [np.nan], [7]]))
    ax = plot.class_histograms(X, ["a", "a", None, "b"])
    assert legend(ax) == ["a (2)\n1700000002.5 ± 1.5", "b (1)\n1.7e+09 ± 0"]


@pytest.mark.parametrize("units", [(1, 1), (1e-9, 1e12), (1e200, 1e200)])
def test_ellipses_are_at_the_mahalanobis_radius_of_all_rows(data, units):
    X, y = data[0][:, :2], data[1]
    ax = plot.class_scatter(X * units, y, n_std=1.5, max_points=10)
    assert len(ax.lines) == 3
    for label, line in enumerate(ax.lines):
        gaps = line.get_xydata() / units - X[y == label].mean(axis=0)
        inverse = np.linalg.inv(np.cov(X[y == label].T, bias=True))
        assert_allclose((gaps @ inverse * gaps).sum(axis=1), 1.5**2)


@pytest.mark.filterwarnings("error")
def test_constant_columns_and_awkward_names_draw():
    X, y = pd.DataFrame({"$\\no$": [1.0, 1.0, 1.0], "b\x1b": [0, 1, 2]}), ["$\\no$", "_a", "_a"]
    model = SimpleNamespace(predict=lambda rows: ["_a"] * len(rows))
    for ax in (
        plot.class_histograms(X, y),
        plot.class_scatter(X, y),
        plot.decision_regions(model, X, y),
    ):
        ax.figure.canvas.draw()
        assert [text[:2] for text in legend(ax)] == ["$\\", "_a"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: plot.class_scatter(X, y, (0, 3)), "from 0 to 2"),
        (lambda X, y: plot.class_scatter(X, y, (1, -2)), "two different"),
        (lambda X, y: plot.class_scatter(X[:, :1], y), "one column"),
        (lambda X, y: plot.class_scatter(X, y[1:]), "y must have shape"),
        (lambda X, y: plot.class_scatter(X, y, n_std=-1), "n_std"),
        (lambda X, y: plot.class_histograms(X, y, "a"), "name of one column"),
        (lambda X, y: plot.class_histograms(X * np.nan, y, 2), "NaN at row 0 of 'feature 2'"),
        (lambda X, y: plot.class_histograms(X, y, bins=[2, 1]), "ascending"),
        (lambda X, y: plot.class_histograms(X, y, bins=10**9), "at most"),
        (lambda X, y: plot.decision_regions(X, X, y), "predict"),
        (lambda X, y: plot.decision_regions(LinearRegression().fit(X, y), X, y), "continuous"),
        (lambda X, y: plot.confusion(X), "confusion_report"),
    ],
)
def test_bad_input(data, call, message):
    with pytest.raises(ValueError, match=message):
        call(*data)
