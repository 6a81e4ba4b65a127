"""Ordinary forms of text files are read cell for cell, whichever row shows the form."""

import csv
import io
import itertools
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.test_cli_support import command as command
from tests.test_cli_support import read, table_of, write

AB = {"a": [1, 9], "b": [2, 8]}
ABC = {"a": [1.5, 9.5], "b": [2, 8], "c": [1, 2]}
UNNAMED = {f"column_{at + 1}": values for at, values in enumerate(ABC.values())}
FORMS = {
    "R": ('"a" "b"\n"701" 1 2\n"705" 9 8\n', AB),
    "R with commas": ('"a","b"\n"701",1,2\n"705",9,8\n', AB),
    "R with decimal commas": ('"a";"b";"c"\n"r1";1,5;2;1\n"r2";9,5;8;2\n', ABC),
    "R with no quotes": ("a\tb\n701\t1\t2\n705\t9\t8\n", AB),
    "R as it prints": ("    a b\nAnn 1 2\nBo  9 8\n", AB),
    "R with one column": ('"a"\n"701" 1\n"705" 9\n', {"a": [1, 9]}),
    "R with years": ('"2019" "2020"\n"7" 1 2\n"5" 9 8\n', {"2019": [1, 9], "2020": [2, 8]}),
    "R with repeated rows": ('"a" "b"\n"1" 1 2\n"1.1" 9 8\n', AB),
    "R with a title": ('Birds\n"a" "b"\n"701" 1 2\n"705" 9 8\n', AB),
    "R with text last": ('"a" "b" "k"\n"701" 1 2 "x y"\n"705" 9 8 "z"\n', AB),
    "header ends in a comma": ("a,b,\n1,2\n9,8\n", AB),
    "header ends in two": ("a;b;;\n1;2\n9;8\n", AB),
    "header ends in a tab": ("a\tb\t\n1\t2\n9\t8\n", AB),
    "header ends in a comma and a space": ("a, b, \r\n1, 2\r\n9, 8\r\n", AB),
    "one name ends in a comma": ("a,\n1\n9\n", {"a": [1, 9]}),
    "rows end in a comma": ("a,b\n1,2,\n9,8,\n", AB),
    "rows end in two": ("a,b\n1,2,,\n9,8,,\n", AB),
    "rows end in a tab": ("a\tb\n1\t2\t\n9\t8\t\n", AB),
    "rows of one end in a comma": ("a\n1,\n9,\n", {"a": [1, 9]}),
    "one row ends in a comma": ("a,b\n1,2,\n9,8\n", AB),
    "quoted rows end in a comma": ('"n","a","b"\n"x",1,2,\n"y",9,8,\n', AB),
    "lined up with tabs": ("1.5\t2\t1\n9.5\t\t8\t2\n", UNNAMED),
    "evenly lined up with tabs": ("1.5\t\t2\t1\n9.5\t8\t\t2\n", UNNAMED),
    "header lined up with tabs": ("a\t\tb\tc\n1.5\t2\t1\n9.5\t8\t2\n", ABC),
    "rows lined up with tabs": ("name\ta\tb\nBo\t\t1\t2\nAl\t\t9\t8\n", AB),
    "names lined up with tabs": ("name\t\ta\tb\nNew York\t1\t2\nRome\t\t9\t8\n", AB),
    "indented with tabs": ("a\tb\n\t1\t2\n9\t8\n", AB),
    "lined up with spaces": ("  a   b  c \n1.5   2  1\n9.5   8  2  \n", ABC),
    "an empty column between tabs": ("\ta\tx\tb\n0\t1\t\t2\n1\t9\t\t8\n", AB),
    "like zlib": ("x^2,y\n1.5,2\n2,3\n", {"x^2": [1.5, 2], "y": [2, 3]}),
    "like zlib, one column": ("x^2\n1\n2", {"x^2": [1, 2]}),
    "like zlib, uneven": ("x^2,y\n1.5,2,\n2,3\n", {"x^2": [1.5, 2], "y": [2, 3]}),
    "like zlib, under a title": ("T\nx^2,y\n1.5,2\n2,3\n", {"x^2": [1.5, 2], "y": [2, 3]}),
    "a long preamble": ("# gain 5, range 7, on\n" * 300 + "a;b\n" + "1;2\n9;8\n" * 2000, None),
    "a spreadsheet's dates": ("start date,a,b\n43832,1,2\n44322,9,8\n", AB),
    "a day's takings": ("per day\n43832\n44322\n", {"per day": [43832, 44322]}),
    "spaces under a title with a comma": ("Birds, 2020\na b\n1 2\n9 8\n", AB),
    "padded months": ("month,obs_hr\n01,09\n12,23\n", {"month": [1, 12], "obs_hr": [9, 23]}),
    "a row with no name": ("n,a,b\nA,1,2\nB,2,2\n,3,8\n", {"a": [1, 2, 3], "b": [2, 2, 8]}),
    "one column with doubled CRs": ("a\r\r\n1\r\r\n9\r\r\n", {"a": [1, 9]}),
    "codes": ("dept,a,b\n01,1,2\n2A,9,8\n", AB),
    "no header, one decimal comma": ("Ann B;1,5\nBo C;9,5\n", {"column_2": [1.5, 9.5]}),
    "no header, commas in names": ("Lee, K\t1,5\nLi, J\t9,5\n", {"column_2": [1.5, 9.5]}),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_is_read_without_a_question(fastpr, name):
    text, expected = FORMS[name]
    expected = expected or {key: values * 2000 for key, values in AB.items()}
    assert table_of(write(text)) == expected


def test_row_names_are_written_under_an_empty_name(fastpr):
    fastpr.report("cluster -k 1 -o out.csv", write(FORMS["R"][0]))
    assert read() == [["", "a", "b", "cluster"], ["701", "1", "2", "0"], ["705", "9", "8", "0"]]


@pytest.mark.parametrize(
    ("separator", "decimal", "has_header", "name"),
    [
        case
        for case in itertools.product(",;\t| ", ".,", [True, False], ["Ann", "Lee, K", "O'Neil"])
        if case[:2] != (",", ",")
    ],
)
def test_what_the_csv_module_writes_is_read(fastpr, rng, separator, decimal, has_header, name):
    values = rng.normal(5, 9, (6, 2)).round(2)
    rows = [[name, *(str(value).replace(".", decimal) for value in row)] for row in values]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["n", "a", "b (mm)"]] * has_header + rows)
    assert list(table_of(write(text.getvalue())).values()) == values.T.tolist()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("lines", "is_missing"),
    [
        (["x", "1.5", "", "2", "9"], "-+--"),
        (["x", "", "1.5", " ", "", "9", "", ""], "+-++-"),
        (["", "1.5", "2", "", "9"], "+--+-"),
        (["x", "1.5", '""', "9", '""'], "-+-+"),
    ],
)
def test_a_blank_line_in_one_column_is_a_row(fastpr, lines, is_missing, end):
    fastpr.report("cluster -k 2 -o out.npy", write(end.join(lines) + end))
    assert "".join("-+"[int(label < 0)] for label in np.load("out.npy")) == is_missing


def test_a_skipped_line_in_one_column_is_no_row(fastpr):
    write("x\nmm\n1.5\n\n9\n")
    assert table_of("in.csv --skip-lines 2") == {"x": [1.5, None, 9]}


def long_file(separator, cells, row, odd):
    """20,000 rows, of which one has the `odd` first cell."""
    lines = [f"{cells(i)}{separator}{i % 7}" for i in range(20_000)]
    lines[row] = f"{odd}{separator}3"
    return write("\n".join([f"a{separator}b", *lines]))


@pytest.mark.parametrize("row", [1, 19_997])
def test_every_row_has_a_say(fastpr, row):
    def first_column(separator, cells, odd):
        return table_of(long_file(separator, cells, row, odd)).get("a")

    assert first_column(";", lambda i: i % 900, "12,5")[row] == 12.5
    assert first_column(";", lambda i: f"1.{i % 900:03}", "12,5")[0] == 1000
    assert first_column(";", lambda i: f"1.{i % 900:03}", "12.5")[0] == 1
    assert first_column(",", lambda i: i % 900, '"1,200.5"')[row] == 1200.5
    assert first_column(", ", lambda i: i % 900, '"7"')[row] == 7
    assert first_column(",", lambda i: 10 + i % 900, "007") is None
    for separator in ";\t":
        message = fastpr.error("cluster -k 2", long_file(separator, lambda i: i % 9, row, "12.500"))
        assert f"line {row + 2}: '12.500' is 12.5 with --decimal . and 12500 with" in message


def test_a_late_fraction_makes_a_key_a_measurement(fastpr):
    write("key\n" + "".join(f"{i * 7 % 90}\n" for i in range(3000)) + "2.5\n")
    assert table_of("in.csv")["key"][-1] == 2.5


@pytest.mark.parametrize("separator", ",\t ")
def test_three_decimals_throughout_are_no_thousands(fastpr, separator):
    write(f"a{separator}b\n1.250{separator}7\nNA{separator}8\n45.300{separator}9\n")
    assert table_of("in.csv")["a"] == [1.25, None, 45.3]


def test_lines_are_counted_past_breaks_in_cells(fastpr):
    write('a,n\n1,"x\ny\r\nz"\n2,b\noops,c\n3,d\n')
    assert "line 6: 'oops'" in fastpr.error("cluster in.csv -k 1")


def test_a_cell_pushed_along_is_not_taken_for_a_spare_separator(fastpr):
    write("a,b,note\n1.5,2,x\n1,5,2,\n2.5,3,\n9.5,8,\n")
    assert "line 3 ('1,5,2,') has 4 cells" in fastpr.error("cluster in.csv -k 1")


def test_one_note_after_a_last_separator_makes_no_row_names(fastpr):
    write("a;b\n1;2;\n3;4;\n5;6;late\n")
    assert "line 1 ('a;b') has 2 cells" in fastpr.error("cluster in.csv -k 1")


IDS = [1234567890123456789, 8234567890123456001, -4234567890123456555]


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Decimal(38, 0), pl.String])
def test_long_integers_are_identifiers_in_any_file(fastpr, dtype):
    frame = pl.DataFrame({"user": pl.Series([*IDS, None]).cast(dtype), "x": [1.5, 2, 9, 8]})
    frame.write_parquet("in.parquet")
    frame.write_csv("in.csv")
    for name in "in.parquet", "in.csv":
        report = fastpr.report(f"cluster {name} -k 2")
        assert report["columns_left_out"] == {"user": "an identifier"}
        assert report["rows_used"] == 4


def test_huge_floats_are_measurements(fastpr):
    pl.DataFrame({"mass": [2e18, 3e19, 7e18]}).write_parquet("in.parquet")
    write("mass\n2e18\n3e19\n7e18\n")
    assert table_of("in.parquet") == table_of("in.csv") == {"mass": [2e18, 3e19, 7e18]}


@pytest.mark.parametrize("suffix", ["parquet", "npy", "csv"])
@pytest.mark.parametrize(
    ("stored", "printed"),
    [(-9999.9, "-9999.9"), (np.finfo("f4").min, "-3.40282e38"), (9.96921e36, "9.96921e+36")],
)
def test_na_matches_float32_as_it_is_printed(fastpr, suffix, stored, printed):
    values = np.array([1.5, stored, 2, 9], "f4")
    np.save("in.npy", values)
    pl.DataFrame({"x": values}).write_parquet("in.parquet")
    Path("in.csv").write_text("\n".join(["x", *map(repr, values.tolist())]))
    assert list(table_of(f"in.{suffix} --na {printed}").values()) == [[1.5, None, 2, 9]]


def test_na_matches_a_float32_label(fastpr, rng):
    labels = np.array([1, 2, np.finfo("f4").min] * 4, "f4")
    pl.DataFrame({"x": rng.normal(size=12), "y": labels}).write_parquet("in.parquet")
    report = fastpr.report("select in.parquet --label y --na=-3.40282e38")
    assert report["classes"] == {"1": 4, "2": 4}
