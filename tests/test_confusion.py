import pickle
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import confusion_matrix

from fastpr._core.labels import as_labels
from fastpr.metrics import confusion_report

NAMES = [
    np.array([7, -3, 2**62]),
    np.array([2, 0, 1], ">i2"),
    np.array([True, False, True]),
    np.array([0.0, -0.0, 2.5]),
    np.array(["versicolor", "versicolos", "é"]),
    np.array(["abc", "ab", ""]),
    np.array([b"abc", b"abd", b"a"]),
    np.array(["b", "a", "c"], object),
    np.array([1000, 1000.0, 3], object),
    np.array(["b", "a", "c"], np.dtypes.StringDType()),
    np.array(["2020-01-02", "2020-01-01", "1999-01-01"], "M8[ns]"),
]


def check_labels(values):
    found, counts = as_labels(values, len(values)), Counter(values.tolist())
    assert found.names.tolist() == sorted(counts)
    assert found.counts.tolist() == [counts[name] for name in sorted(counts)]
    assert (found.names[found.codes] == values).all()
    assert found.codes.dtype == np.int32


@pytest.mark.parametrize("size", [0, 50, 2**17 + 1])
@pytest.mark.parametrize("names", NAMES, ids=lambda names: str(names.dtype))
def test_labels_of_any_type(rng, names, size):
    values = names[rng.integers(2, size=2 * size)][::2]
    values[-1:] = names[2]  # seen only by the last part
    check_labels(values)


@pytest.mark.parametrize("count", [4095, 4096, 4097, 20_000])
def test_many_distinct_labels(rng, count):
    values = rng.permutation(20_000) % count
    for form in values, values / 3, values.astype("U7"), values.astype(str).astype(object):
        check_labels(form)


@pytest.mark.parametrize("size", [1, 20_000])
@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, pd.NaT])
@pytest.mark.parametrize("other", ["a", 1])
def test_missing_labels_are_refused(size, missing, other):
    values = [other] * size + [missing]
    for form in values, np.array(values, object):
        with pytest.raises(ValueError, match="labels has missing values"):
            as_labels(form, size + 1)


ROW = st.tuples(st.integers(0, 2), st.integers(0, 3), st.integers(1, 5))


@given(st.lists(ROW, min_size=1), st.permutations("abc"), st.booleans())
def test_against_a_plain_count(rows, order, is_masked):
    loss, table, cost = np.arange(9).reshape(3, 3) - 1, np.zeros((3, 4)), 0
    for true, decided, weight in rows:
        table[true, decided] += weight
        cost += weight * (0.5 if decided == 3 else loss[true, decided])
    true, decided, weights = np.array(rows).T
    y_pred = np.array([*order, None if is_masked else -1], object)[decided]
    report = confusion_report(
        np.array(order)[true],
        np.ma.MaskedArray(y_pred, decided == 3) if is_masked else y_pred,
        labels=order,
        loss=loss,
        reject_cost=0.5,
        reject_label=-1,
        sample_weight=weights,
    )
    assert report.classes.tolist() == order
    assert_array_equal(np.column_stack([report.matrix, report.rejections]), table)
    outcomes = true == decided, (true != decided) & (decided < 3), decided == 3
    right, wrong, rejected = (np.average(outcome, weights=weights) for outcome in outcomes)
    assert_allclose(
        [report.accuracy, report.error_rate, report.reject_rate, report.risk],
        [right, wrong, rejected, cost / weights.sum()],
        atol=1e-14,
    )
    assert_allclose(report.accepted_accuracy, right / (right + wrong) if rejected < 1 else np.nan)


@pytest.mark.parametrize("form", [np.array, list, pd.Series, pd.Categorical, pl.Series])
@pytest.mark.parametrize("names", [[5, -2, 9, 0], ["b", "a", "dd", "c"]])
def test_matches_scikit_learn(rng, form, names):
    true, predicted = (np.array(names)[rng.integers(low, low + 3, 12_000)] for low in (0, 1))
    report = confusion_report(form(true.tolist()), predicted)
    assert_array_equal(report.matrix, confusion_matrix(true, predicted), strict=True)
    assert report.risk == report.error_rate == np.mean(true != predicted)


@pytest.mark.parametrize("mark", ["no", -1, np.nan])
def test_any_reject_label(mark):
    report = confusion_report([0, 1, 1], [0, mark, 0], reject_label=mark)
    assert (report.matrix.tolist(), report.rejections.tolist()) == ([[1, 0], [1, 0]], [0, 1])
    assert np.isnan(report.risk)
    assert "needs reject_cost" in str(report)


def test_everything_rejected():
    report = confusion_report(["a", "b"], np.ma.masked_all(2), reject_cost=2)
    assert (report.accuracy, report.reject_rate, report.risk) == (0, 1, 2)
    assert "nan" not in str(report)


def test_large_integers_stay_apart():
    true = np.array([2**62, 2**62 + 1])
    assert confusion_report(true, true[::-1].astype(np.uint64)).matrix.tolist() == [[0, 1], [1, 0]]


def test_text_is_printable_and_bounded():
    names = ["a\x1b[2J", "b\nc", "d\u202e\x9b"]
    lines = str(confusion_report(names, names)).split("\n")
    assert len(lines) == 7
    assert all(line.isprintable() for line in lines)
    assert "and 70 more classes" in str(confusion_report(range(100), range(100)))


def test_pickle_names_the_public_module():
    stored = pickle.dumps(confusion_report([0, 1], [0, 0]))
    assert b"_confusion" not in stored
    assert pickle.loads(stored).accuracy == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y_true": [], "y_pred": []}, "empty"),
        ({"y_true": np.eye(2)}, "y_true must have shape"),
        ({"y_true": np.ma.MaskedArray([0, 1], [0, 1])}, "y_true has missing"),
        ({"y_pred": [0]}, "y_pred must have shape"),
        ({"y_pred": [0, None]}, "y_pred has missing"),
        ({"y_pred": ["0", "1"]}, "of one type"),
        ({"y_pred": [0.2, 0.9]}, "continuous"),
        ({"labels": [0]}, "add it to labels"),
        ({"labels": [0, 1, 1]}, "once"),
        ({"loss": np.ones((3, 3))}, "loss must have shape"),
        ({"loss": [[0, np.inf], [1, 0]]}, "finite"),
        ({"reject_cost": np.nan}, "finite"),
        ({"reject_label": 1}, "also a class"),
        ({"reject_label": [2, 3]}, "one label"),
        ({"sample_weight": [1, -1]}, "non-negative"),
        ({"sample_weight": [1e308, 1e308]}, "overflow"),
        ({"y_true": np.arange(10**6), "y_pred": np.arange(10**6)}, "1,000,000 classes"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((ValueError, OverflowError, MemoryError), match=message):
        confusion_report(**{"y_true": [0, 1], "y_pred": [0, 1]} | options)


@pytest.mark.parametrize(
    "values",
    [
        np.array([-(2**63), 2**63 - 1, 0]),
        np.array([2**63 - 1, 2**63 - 2]),
        np.array([-(2**63) + 1, -(2**63)]),
        np.array([2**64 - 1, 0], np.uint64),
        np.arange(-128, 128).astype(np.int8)[::-1],
        np.array([2027, 2025, 2027], np.uint32),
    ],
)
def test_integer_labels_at_the_ends_of_their_types(values):
    check_labels(values)
    assert as_labels(values, len(values)).names.dtype == values.dtype
