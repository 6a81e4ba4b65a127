"""Frames, series and lists keep their values, and an error names the column."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from fastpr._core.checks import as_loss, as_priors, as_table, as_weights
from fastpr._core.integers import EXACT_MIXTURE
from fastpr.cluster import kmeans
from fastpr.distance import pdist
from tests import dirty
from tests.test_inputs import VALUES, entries

LARGE = [dirty.NANOSECONDS + step for step in (0, 1, 3)]
HALVES = [0.5, 1.5, 2.5]
DAYS = pd.date_range("2020-01-01", periods=len(VALUES))


def _arrow(**columns):
    return pytest.importorskip("pyarrow").table(columns)


def _arrow_backed(**columns):
    return _arrow(**columns).to_pandas(types_mapper=pd.ArrowDtype)


def _nullable(**columns):
    return pd.DataFrame({name: pd.array(values) for name, values in columns.items()})


MAKERS = {
    "objects": lambda **columns: pd.DataFrame(columns, dtype=object),
    "nullable": _nullable,
    "arrow-backed": _arrow_backed,
    "polars": lambda **columns: pl.DataFrame(columns),
    "pyarrow": _arrow,
}
makers = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


@pytest.mark.parametrize(
    "make", [*MAKERS.values(), lambda **columns: pd.DataFrame(columns)], ids=[*MAKERS, "pandas"]
)
@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [
        ([True, False, True], HALVES, np.float64),
        ([True, False, True], [False, False, True], bool),
        ([True, False, True], LARGE, np.int64),
        ([1, 2, 3], HALVES, np.float64),
        ([1e18, 2e18, 3e18], [1, 2, 3], np.float64),
        (LARGE, HALVES, EXACT_MIXTURE),
        ([Decimal("0.5"), Decimal("1.5"), Decimal("2.5")], [1, 2, 3], np.float64),
        (list(map(Decimal, LARGE)), HALVES, EXACT_MIXTURE),
    ],
)
def test_columns_keep_their_values(make, first, second, dtype):
    table = as_table(make(a=first, b=second), "X")
    assert table.dtype == dtype
    assert [int(2 * cell) for cell in table.T.flat] == [int(2 * cell) for cell in first + second]


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("unsigned", "signed", "dtype"),
    [(2**62 + 1, -1, np.int64), (2**63 + 1, 1, np.uint64), (2**63 + 1, -1, EXACT_MIXTURE)],
)
def test_signed_and_unsigned_columns_meet_exactly(library, unsigned, signed, dtype):
    frame = library.DataFrame({"a": np.array([unsigned], "u8"), "b": np.array([signed], "i8")})
    for table in as_table(frame, "X"), as_table([[unsigned, signed]], "X"):
        assert table.dtype == dtype
        assert list(map(int, table[0])) == [unsigned, signed]


def test_every_container_keeps_large_integers():
    large = dirty.large_integers(20, 4)[1]
    for name, container in dirty.containers(large).items():
        assert_array_equal(as_table(container, "X").astype(np.int64), large, err_msg=name)
    assert as_table([[1e18, 0.5]], "X").dtype == np.float64


def test_float32_stays_so_and_one_type_is_not_copied():
    frame = pd.DataFrame(VALUES.astype(np.float32))
    assert np.shares_memory(as_table(frame, "X"), frame.to_numpy())
    for other in frame.assign(flag=True), frame.astype("Float32"), pl.DataFrame(frame.to_numpy()):
        assert as_table(other, "X").dtype == np.float32


@makers
def test_a_null_is_nan_beside_exact_integers(make):
    table = as_table(make(a=[*LARGE, None], b=[True, None, False, True]), "X")
    assert list(map(int, table[:3, 0])) == LARGE
    assert np.argwhere(table != table).tolist() == [[1, 1], [3, 0]]


@makers
def test_nodata_leaves_out_the_rows_with_nulls(make):
    result = kmeans(make(a=[1, 3, None], b=[0.5, 0.5, 7.0]), 1, nodata=np.nan)
    assert result.labels.tolist() == [0, 0, -1]
    assert result.centers.tolist() == [[2, 0.5]]


def _with_gap(value):
    return [None if row == 7 else value for row in range(len(VALUES))]


ODD_COLUMNS = {
    "dates": (pd, DAYS),
    "zoned dates": (pd, DAYS.tz_localize("UTC")),
    "durations": (pd, DAYS - DAYS[0]),
    "periods": (pd, DAYS.to_period()),
    "digits": (pd, ["01"] * len(VALUES)),
    "categories": (pd, pd.Categorical(["a", "b"] * (len(VALUES) // 2))),
    "complex": (pd, VALUES[:, 0] * 1j),
    "NA": (pd, pd.array(_with_gap(1))),
    "NA flag": (pd, pd.array(_with_gap(True))),
    "NaN": (pd, np.array(_with_gap(1), float)),
    "polars dates": (pl, [datetime.date(2020, 1, 1)] * len(VALUES)),
    "polars times": (pl, [datetime.time(12)] * len(VALUES)),
    "polars stamps": (pl, DAYS.to_numpy()),
    "polars durations": (pl, (DAYS - DAYS[0]).to_numpy()),
    "polars categories": (pl, pl.Series(["a"] * len(VALUES), dtype=pl.Categorical)),
    "polars lists": (pl, [[1, 2]] * len(VALUES)),
    "polars null": (pl, _with_gap(1)),
}


@entries
def test_an_error_names_the_column(entry):
    for library, column in ODD_COLUMNS.values():
        frame = library.DataFrame({"a": VALUES[:, 0], "odd": column, "c": VALUES[:, 1]})
        with pytest.raises(ValueError, match=r"column 1 \('odd'\)"):
            entry(frame)


@makers
def test_hamming_takes_text_and_dates(make):
    days = [datetime.date(2020, 1, day) for day in (1, 1, 2)]
    frame = make(a=["x", "y", "x"], b=days, c=LARGE, d=[0.5] * 3)
    assert pdist(frame, "hamming").tolist() == [0.5, 0.5, 0.75]


@makers
def test_weights_come_as_series(make):
    assert as_weights(make(w=[True, False])["w"], 2, "w").tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"w\[1\] is nan"):
        as_weights(make(w=[True, None])["w"], 2, "w")


NAMES = ["ok", "faulty"]
CLASSES = np.array(sorted(NAMES))
LOSS = pd.DataFrame([[0, 1], [100, 0]], index=NAMES, columns=NAMES)


@pytest.mark.parametrize(
    "loss",
    [
        LOSS,
        LOSS[NAMES[::-1]],
        LOSS.to_dict("index"),
        LOSS.reset_index(drop=True),
        pl.DataFrame(LOSS.to_dict("list")),
        pd.DataFrame([[0, 100], [1, 0]]),
        pl.DataFrame(np.array([[0, 100], [1, 0]])),
    ],
)
def test_a_loss_is_aligned_by_label(loss):
    assert as_loss(loss, CLASSES).tolist() == [[0, 100], [1, 0]]


@pytest.mark.parametrize(
    ("priors", "classes"),
    [
        (pd.Series([0.75, 0.25], NAMES), CLASSES),
        ({"ok": 0.75, "faulty": 0.25}, CLASSES),
        (pd.Series([1, 1, 1, 0]).value_counts(normalize=True), [0, 1]),
        (pd.Series([0.75, 0.25], [True, False]), [False, True]),
        (pd.Series([0.75, 0.25], ["2", "1"]), [1, 2]),
        (pd.Series([0.25, 0.75]), [1, 2]),
        (pd.Series([0.75, 0.25]), [1, 0]),
        (pl.Series([0.25, 0.75]), CLASSES),
    ],
)
def test_priors_are_aligned_by_label(priors, classes):
    assert as_priors(priors, np.array(classes)).tolist() == [0.25, 0.75]


@pytest.mark.parametrize("labels", [["ok", "bad"], ["ok", "ok"], [5, 0]])
def test_labels_that_are_not_the_classes_are_refused(labels):
    with pytest.raises(ValueError, match=r"but the classes are \['faulty', 'ok'\]"):
        as_priors(pd.Series([0.5, 0.5], labels), CLASSES)
    with pytest.raises(ValueError, match="the rows of loss are labelled"):
        as_loss(LOSS.set_axis(labels), CLASSES)
