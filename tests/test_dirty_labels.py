"""Labels mean the same in every container, and Dask's are checked as NumPy's are."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import DataConversionWarning
from sklearn.model_selection import KFold, cross_val_score
from sklearn.naive_bayes import GaussianNB

from fastpr._core.labels import class_codes
from fastpr.classify import DecisionRule, GaussianBayes, KNeighborsClassifier
from fastpr.distance import pdist
from fastpr.metrics import confusion_report
from fastpr.regress import LeastSquaresRegressor
from tests import dirty

Y = np.arange(60) % 2
X = np.random.default_rng(0).normal(size=(60, 2)) + Y[:, None]
LAZY_X = da.from_array(X, (20, 2))
FORMS = {
    "objects": Y.astype(object),
    "boolean objects": Y.astype(bool).astype(object),
    "float objects": Y.astype(float).astype(object),
    "large objects": (Y + dirty.NANOSECONDS).astype(object),
    "series": pd.Series(Y, dtype=object),
    "nullable": pd.Series(Y, dtype="Int64"),
    "nullable flags": pd.Series(Y, dtype="boolean"),
    "categories": pd.Series(pd.Categorical(Y, [1, 0])),
    "named categories": pd.Series(pd.Categorical.from_codes(Y, ["a", "b"])),
    "polars": pl.Series(Y),
    "polars text": pl.Series(np.array(["a", "b"])[Y]),
    "dates": np.array(["2020", "2021"], "M8[ns]")[Y],
}


@pytest.mark.parametrize("y", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("model", [GaussianBayes(), DecisionRule(GaussianNB(), "minimax")])
def test_labels_in_any_container_give_the_same_scores(model, y):
    weights, folds = np.arange(60.0), KFold(3)
    right = model.fit(X, Y).predict(X) == Y
    assert model.fit(X, y).score(X, y) == right.mean()
    assert model.score(X, y, weights) == pytest.approx(np.average(right, weights=weights))
    assert confusion_report(y, model.predict(X)).accuracy == right.mean()
    found = cross_val_score(model, X, y, cv=folds, error_score="raise")
    assert_array_equal(found, cross_val_score(model, X, Y, cv=folds))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.ma.masked_where(np.arange(60) == 45, Y), "missing values"),
        (np.where(np.arange(60) == 45, np.nan, Y), "NaN|missing values"),
        (np.where(np.arange(60) == 45, None, Y), "missing values"),
        (X[:, 0], "continuous"),
        (X[:, 0].astype(object), "continuous"),
        (np.ma.array(X[:, 0]), "continuous"),
    ],
)
def test_bad_labels_are_refused_wherever_they_are(y, message):
    fitted = GaussianBayes().fit(X, Y)
    for rows, labels in (X, y), (X, da.from_array(y, 20)), (LAZY_X, da.from_array(y, 20)):
        for call in GaussianBayes().fit, KNeighborsClassifier().fit, fitted.score:
            with pytest.raises(ValueError, match=message):
                call(rows, labels)


@pytest.mark.parametrize("y", [pl.Series(["a", None] * 30), pd.Series(["a", None] * 30)])
def test_a_null_among_text_is_no_class(y):
    with pytest.raises(ValueError, match="missing values"):
        GaussianBayes().fit(X, y)


def test_blocks_of_labels_must_have_their_declared_lengths():
    """The lengths still add up, so only the blocks can tell."""
    cuts = [slice(0, 25), slice(25, 40), slice(40, 60)]
    y = da.zeros(60, chunks=20).map_blocks(lambda _, block_id: Y[cuts[block_id[0]]], dtype=int)
    for model in GaussianBayes(), KNeighborsClassifier(), LeastSquaresRegressor():
        with pytest.raises(ValueError, match=r"of y has shape \(\d+,\), but its Dask array decl"):
            model.fit(LAZY_X, y)


def test_blocks_of_text_may_differ_in_width():
    words = ["a"] * 30 + ["ab"] * 30
    y = da.arange(60, chunks=20).map_blocks(
        lambda rows: np.array(words[rows[0] : rows[-1] + 1]), meta=np.array(["a"])
    )
    for model in GaussianBayes(), KNeighborsClassifier():
        assert model.fit(LAZY_X, y).classes_.tolist() == ["a", "ab"]


def test_a_mask_survives_where_dask_input_is_collected():
    masked = da.ma.masked_greater(LAZY_X, 2)
    with pytest.raises(ValueError, match="masked"):
        pdist(masked)
    with pytest.raises(ValueError, match="NaN"):
        LeastSquaresRegressor().fit(X, masked[:, 0])
    with pytest.raises(ValueError, match="is nan"):
        LeastSquaresRegressor().fit(X, Y, abs(masked[:, 0]))


def test_dask_labels_are_computed_once_and_stay_lazy():
    calls, names = [], np.array(["z", "a", "m"])[np.arange(60) // 20]
    y = da.from_array(names, ((20, 0, 30, 10),))
    y = y.map_blocks(lambda block: calls.append(1) or block, meta=names[:0])
    classes, codes = class_codes(y, LAZY_X)
    assert isinstance(codes, da.Array)
    assert_array_equal(classes[codes.compute()], names)
    assert len(calls) == 4


@pytest.mark.parametrize("dtype", ["int64", "Int64", "string", "category"])
def test_a_dask_series_or_column_serves_as_y(dtype):
    frames = pytest.importorskip("dask.dataframe")
    true = GaussianBayes().fit(X, Y).predict_proba(X)
    y = frames.from_pandas(pd.Series(Y).astype(dtype), 4)
    model = GaussianBayes().fit(LAZY_X, y)
    assert_allclose(model.predict_proba(X), true)
    assert model.score(X, y) == np.mean(true.argmax(axis=1) == Y)
    with pytest.warns(DataConversionWarning):
        assert_allclose(model.fit(LAZY_X, da.from_array(Y[:, None], 60)).predict_proba(X), true)


def test_a_dask_frame_gives_its_names():
    frames = pytest.importorskip("dask.dataframe")
    frame = frames.from_pandas(pd.DataFrame(X, columns=["a", "b"]).assign(y=Y), 3)
    model = GaussianBayes().fit(frame[["a", "b"]], frame["y"])
    assert model.feature_names_in_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[["b", "a"]])


def test_a_labelled_loss_gives_its_risk():
    names = ["ok", "faulty"]
    loss = pd.DataFrame([[0, 1], [100, 0]], index=names, columns=names)
    for labels in None, names:
        assert confusion_report(names, ["ok", "ok"], loss=loss, labels=labels).risk == 50
    y = np.array(names)[Y]
    rule = DecisionRule(GaussianNB(), "minimum_risk", loss=loss).fit(X, y)
    assert (rule.predict(X[Y == 1]) == "faulty").all()


@pytest.mark.parametrize("classes", [["a", "b"], [1, 2], [False, True]])
def test_a_null_may_mark_a_rejection(classes):
    decided = pd.Series([classes[0], None]).convert_dtypes()
    assert confusion_report(classes, decided, reject_label=pd.NA).reject_rate == 0.5
