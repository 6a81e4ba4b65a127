"""Every entry takes any ordinary array, leaves it alone, and names what is wrong with others."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import fastpr
from fastpr.classify import GaussianBayes
from fastpr.cluster import KMeans, kmeans, linkage
from fastpr.distance import cdist, nearest, pdist
from fastpr.features import PCA, separability
from fastpr.metrics import silhouette_samples, sum_of_squares
from fastpr.neural import MLPRegressor

VALUES = np.random.default_rng(0).integers(1, 100, size=(60, 4)).astype(np.float64)
ENTRIES = {
    "cdist": lambda X: cdist(X, X),
    "pdist": lambda X: pdist(X, "cosine"),
    "nearest": lambda X: nearest(X, k=2)[0],
    "kmeans": lambda X: kmeans(X, 3, random_state=0).centers,
    "transform": lambda X: KMeans(3, random_state=0).fit(X).transform(X),
    "pca": lambda X: PCA(2).fit_transform(X),
    "bayes": lambda X: GaussianBayes().fit(X, LABELS).predict_proba(X),
    "network": lambda X: MLPRegressor(3, random_state=0).partial_fit(X, LABELS).predict(X),
}
LABELS = np.arange(len(VALUES)) % 3
ALWAYS_FLOAT64 = {
    "linkage": lambda X: linkage(X, "average"),
    "silhouette": lambda X: silhouette_samples(X, LABELS),
    "separability": lambda X: separability(X, LABELS),
    "sum_of_squares": lambda X: sum_of_squares(X, LABELS),
}
EVERY = ENTRIES | ALWAYS_FLOAT64
entries = pytest.mark.parametrize("entry", EVERY.values(), ids=EVERY)


def _unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


def _memmap(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


FORMS = {
    "list": lambda X, _: X.tolist(),
    "strided": lambda X, _: X.repeat(2, axis=1)[:, ::2],
    "reversed": lambda X, _: X[::-1].copy()[::-1],
    "fortran": lambda X, _: np.asfortranarray(X),
    "big-endian": lambda X, _: X.astype(">f8"),
    "unaligned": lambda X, _: _unaligned(X),
    "uint8": lambda X, _: X.astype(np.uint8),
    "int64": lambda X, _: X.astype(np.int64),
    "longdouble": lambda X, _: X.astype(np.longdouble),
    "object": lambda X, _: X.astype(object),
    "unmasked": lambda X, _: np.ma.array(X),
    "memmap": _memmap,
    "pandas": lambda X, _: pytest.importorskip("pandas").DataFrame(X).convert_dtypes(),
    "polars": lambda X, _: pytest.importorskip("polars").DataFrame(X),
}


@entries
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_form_gives_the_same_bits(entry, form, tmp_path):
    assert_array_equal(entry(form(VALUES, tmp_path)), entry(VALUES), strict=True)


@entries
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4"])
def test_narrow_floats_give_float32(entry, dtype):
    found = entry(VALUES.astype(dtype))
    assert np.asarray(found).dtype == (np.float32 if entry in ENTRIES.values() else np.float64)
    assert found == pytest.approx(entry(VALUES), rel=1e-5, abs=1e-5)


@entries
def test_the_input_is_left_alone(entry):
    X = VALUES.copy()
    entry(X)
    assert_array_equal(X, VALUES)
    assert X.flags.writeable


def _spoilt(value):
    X = VALUES.copy()
    X[7, 2] = value
    return X


@entries
@pytest.mark.parametrize(
    ("X", "message"),
    [
        (_spoilt(np.nan), "NaN at row 7, column 2"),
        (_spoilt(-np.inf), "infinity at row 7, column 2"),
        (VALUES[0], "2D|reshape"),
        (VALUES[None, None], "2D"),
        (None, "2D"),
        (VALUES[:, :0], "0 feature"),
        ([[1, 2], [3]], "equal length"),
        (VALUES * 1j, "Complex"),
        (VALUES.astype(str), "must hold numbers"),
        (VALUES.astype("m8[s]"), "must hold numbers"),
        (scipy.sparse.csr_array(VALUES), "sparse"),
    ],
)
def test_bad_input_is_named(entry, X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        entry(X)


def test_distances_refuse_masked_values_and_unequal_widths():
    with pytest.raises(ValueError, match="masked"):
        pdist(np.ma.masked_equal(VALUES, VALUES[0, 0]))
    with pytest.raises(ValueError, match="XA has 4 columns and XB has 3"):
        cdist(VALUES, VALUES[:, :3])


@pytest.mark.parametrize(
    "call",
    [
        lambda **verbose: pdist(VALUES, **verbose),
        lambda **verbose: linkage(VALUES, **verbose),
        lambda **verbose: silhouette_samples(VALUES, LABELS, **verbose),
        lambda **verbose: nearest(VALUES, **verbose),
        lambda **verbose: KMeans(3, **verbose).fit(VALUES),
    ],
)
def test_verbose_shows_a_bar(call, capsys):
    call()
    assert capsys.readouterr() == ("", "")
    call(verbose=True)
    assert f"[{'#' * 30}] 100%" in capsys.readouterr().err


def test_a_bad_thread_count_is_named():
    with pytest.raises(ValueError, match="at least 1"), fastpr.threads(0):
        pass
