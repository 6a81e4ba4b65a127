"""The command's numbers are right beside fill values, timestamps and large integers."""

import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from fastpr.cli import _columns, _dataset
from tests import dirty
from tests.test_cli_support import command as command
from tests.test_cli_support import prepared, write

KEPT = "--not-na 9.96921e36 --not-na 1e20 --not-na 999999999"


def exact_means(rows, labels):
    exact = np.frompyfunc(Fraction, 1, 1)(rows.astype(object))
    return np.array([exact[labels == label].mean(axis=0) for label in range(labels.max() + 1)])


@pytest.mark.parametrize("kind", dirty.KINDS)
def test_standardising_keeps_the_gaps_between_rows(fastpr, kind):
    rows = dirty.rows(kind, 200, 3)
    np.save("in.npy", rows)
    found = prepared(f"in.npy --standardize {KEPT}").rows
    with dirty.precise():
        exact = dirty.exact(rows)
        spread = [value.sqrt() for value in ((exact - exact.mean(axis=0)) ** 2).mean(axis=0)]
        gaps, sizes = (
            dirty.rounded(part / spread) for part in (np.diff(exact, axis=0), abs(exact))
        )
    # The values' own last digits are all that may be lost.
    allowed = 1e-12 * abs(gaps) + 1e-15 * (sizes[1:] + sizes[:-1])
    assert (abs(np.diff(found, axis=0) - gaps) <= allowed).all()


@pytest.mark.parametrize("method", ["kmeans --standardize", "ward --standardize", "single"])
@pytest.mark.parametrize("kind", dirty.KINDS)
def test_the_centres_are_the_means_of_their_rows(fastpr, kind, method):
    rows = dirty.rows(kind, 200, 3)
    np.save("in.npy", rows)
    report = fastpr.report(f"cluster in.npy -k 4 -o out.npy --method {method} {KEPT}")
    expected = exact_means(rows, np.load("out.npy")).astype(float)
    np.testing.assert_allclose(report["centers"], expected, rtol=1e-11)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_groups_beside_a_kept_fill_value_stay_apart_when_standardised(fastpr, dtype):
    np.save("in.npy", np.array([1, 2, 50, 51, 1e30, 1e30], dtype))
    report = fastpr.report("cluster in.npy -k 3 --method ward --standardize --not-na 1e30")
    assert sorted(report["centers"])[:2] == [[1.5], [50.5]]


def test_a_cosine_is_taken_about_the_mean_when_standardised(fastpr, rng):
    rows = rng.normal(9, 1, (20, 2))
    np.save("in.npy", rows)
    found = prepared("in.npy --standardize --metric cosine").rows
    np.testing.assert_allclose(found, (rows - rows.mean(axis=0)) / rows.std(axis=0))


@pytest.mark.parametrize("scaling", ["", "--standardize"])
@pytest.mark.parametrize("method", ["kmeans", "average"])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "npy"])
def test_large_integers_keep_their_digits(fastpr, suffix, method, scaling):
    labels = []
    for rows in dirty.large_integers(60, 3):
        frame = pl.DataFrame(rows, orient="row").cast({"column_1": pl.Float64})
        frame = pl.concat([frame, frame.clear(1).with_columns(column_1=1.0)])
        np.save("in.npy", rows)
        frame.write_parquet("in.parquet")
        frame.write_csv("in.csv", null_value="NA")
        line = f"cluster in.{suffix} -k 3 --columns 1-3 --method {method} -o out.npy {scaling}"
        report = fastpr.report(line, *["--tol", "0"] * (method == "kmeans"))
        labels.append(np.load("out.npy")[:60].tolist())
    assert labels[0] == labels[1]
    errors = np.array(report["centers"], object) - exact_means(rows, np.array(labels[1]))
    assert abs(errors).max() <= 0.5


@pytest.mark.parametrize("spelling", ["{}", "{}.0", '"{:,}"', " {} "])
@pytest.mark.parametrize("origin", [dirty.NANOSECONDS, 2**64 - 1000])
def test_large_integers_are_reported_in_full(fastpr, origin, spelling):
    cells = [spelling.format(origin + step) for step in (0, 2, 3, 30, 32)]
    write("t,x\n" + "".join(f"{cell},1.5\n" for cell in cells))
    out = fastpr(f"cluster in.csv -k 2 --columns t --na {origin + 3}")[1]
    assert f"{origin + 1:,}" in out
    assert f"{origin + 31:,}" in out
    assert "inertia 4\n" in out


def test_large_integers_keep_their_digits_where_a_long_double_is_a_double(fastpr, monkeypatch):
    for module in _columns, _dataset:
        monkeypatch.setattr(module, "EXACT_MIXTURE", np.dtype(object))
    steps = [0, 2, 3, 30, 32]
    write("t,x\nNA,1\n" + "".join(f"{dirty.NANOSECONDS + step},{step / 4}\n" for step in steps))
    report = fastpr.report("cluster in.csv -k 2 --columns t,x --na 0.75 --standardize")
    assert sorted(report["centers"]) == [[dirty.NANOSECONDS + at, at / 4] for at in (1, 31)]


@pytest.mark.parametrize(
    ("columns", "text"), [("1-2", "less 1700000000"), ("1-3", "principal axis")]
)
def test_large_integers_are_drawn_from_their_origin(fastpr, columns, text):
    np.save("in.npy", dirty.large_integers(30, 3)[1])
    fastpr.report(f"cluster in.npy -k 2 --standardize --columns {columns} --plot out.svg")
    assert text in Path("out.svg").read_text(encoding="utf-8")


def test_select_sees_the_last_digits(fastpr, rng):
    y = np.arange(40) % 2
    times = dirty.NANOSECONDS + 20 * y + rng.integers(5, size=40)
    pl.DataFrame({"x": rng.normal(size=40) + y, "t": times, "y": y}).write_parquet("in.parquet")
    assert fastpr.report("select in.parquet --label y -n 1 --columns x,t")["features"] == ["t"]


def test_integers_that_no_origin_keeps_apart_are_refused_by_name(fastpr):
    values = [sign * dirty.NANOSECONDS + step for sign in (-1, 1) for step in (0, 1, 3)]
    pl.DataFrame({"t": values}).write_parquet("in.parquet")
    assert "'t' has integers from" in fastpr.error("cluster in.parquet -k 2 --columns t")


def test_the_report_tells_near_centres_apart(fastpr):
    write("ms,lat\n1700000000000,51.50120\n1700000000500,51.50340\n")
    out = fastpr("cluster in.csv -k 2")[1]
    assert set(re.findall(r"1,700\S+ +(\S+)", out)) == {"51.501", "51.503"}
    assert "1,700,000,000,500" in out


def test_the_dominant_column_is_named_from_all_the_rows(fastpr, rng):
    rows = rng.normal(size=(9000, 2)) * [100, 1]
    rows[1, 1] = 1e9
    np.save("in.npy", rows)
    assert "'column_2' has over 90%" in fastpr.report("cluster in.npy -k 2")["notes"][0]


def test_rows_that_are_left_out_count_in_no_figure(fastpr):
    write("n,a,b\nA,1,2\nB,3,4\nSubtotal,4,6\nC,-9999,70\nD,,90\nE,11,12\nF,13,14\n")
    report = fastpr.report("cluster in.csv -k 2 --na -9999 --totals")
    assert (report["sizes"], report["inertia"]) == ([2, 2], 8)
    assert (report["rows_missing"], report["missing_by_column"]) == (2, {"a": 2})
    assert fastpr("cluster in.csv -k 2 --na -9999 --totals")[1].count("50.0%") == 2
