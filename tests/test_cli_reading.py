"""Files as people save them give the clean file's result, or a message that settles it."""

import csv
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastpr.cli import _dataset
from tests.test_cli_support import CLEAN, HEADER, ROWS, X, read, text_of, with_cell, write
from tests.test_cli_support import command as command

MEANS = [X[::2].mean(axis=0), X[1::2].mean(axis=0)]
BODY = text_of(ROWS)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SUMS = f"{X[:, 0].sum():.2f},{X[:, 1].sum():.0f},\n"


def thousands(text, pattern):
    return re.sub(r"\b(\d)(\d{3})\b", pattern, text)


def assert_clean(report):
    assert report["rows_used"] == 12
    np.testing.assert_allclose(sorted(report["centers"]), MEANS)


SAME = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands": thousands(CLEAN, r'"\1,\2"'),
    "thousands with points": thousands(EUROPEAN, r"\1.\2"),
    "thousands with spaces": thousands(EUROPEAN, "\\1\u202f\\2"),
    "currency": thousands(CLEAN, r'"$\1,\2"'),
    "per cent": thousands(CLEAN, r"\1\2%"),
    "units": thousands(CLEAN, r"\1\2 g"),
    "units and decimal commas": re.sub(r",\d+", r"\g<0>mm", EUROPEAN),
    "title with a year": "Survey,of,2024,birds\n" + CLEAN,
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "padded quotes": re.sub(r"\w+$", r'"\g<0>, c"', CLEAN.replace(",", ", "), flags=re.M),
    "all quoted": re.sub(r"[\w.]+", r'"\g<0>"', CLEAN),
    "title": "Weights, 2024\n\n" + CLEAN,
    "padded titles": "Survey,,,\nRows,12,,\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "group names": ",Size,Size,\n" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("n3", "\n  \n,,,\nn3") + ",,,\n\n",
    "no header": BODY,
    "no header, decimal commas": EUROPEAN.partition("\n")[2],
    "comment": "# field notes\n" + BODY,
    "empty last column": CLEAN.replace("\n", ",\n"),
    "extra separators": text_of([HEADER]) + BODY.replace("\n", ",\n"),
    "stray quotes": CLEAN.replace("n2", '5" nail').replace("n7", '6" nail'),
    "line break": CLEAN.replace("n2", '"two\nlines"'),
    "totals": f"{CLEAN}Total,{SUMS}",
    "row numbers": text_of([["", *HEADER], *([str(i), *row] for i, row in enumerate(ROWS))]),
    "identifiers": text_of(
        [
            ["customerID", "area", *HEADER],
            *([str(i * i), f"0{i * 7:03}", *row] for i, row in enumerate(ROWS)),
        ]
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_reads_as_the_clean_one(fastpr, name):
    write(SAME[name])
    assert_clean(fastpr.report("cluster in.csv -k 2"))


UNCLEAR = {
    "units": (CLEAN.replace("kind\n", "kind\n,mm,g,\n"), "line 2: 'mm'", "--skip-lines 2"),
    "footer": (CLEAN + "Source: us\n", "line 14", "--skip-lines 14"),
    "short row": (CLEAN + "n,3000,a\n", "line 14", "--skip-lines 14"),
    "long row": (CLEAN + "n,1,5,3000,a\n", "line 14", "--skip-lines 14"),
    "open quote": (CLEAN + '"n,1,2,a\n', "line 14", "--skip-lines 14"),
    "years": ("name,2019,2020,kind\n" + BODY, "line 1", "--header"),
    "title, no header": ("Survey\n" + BODY, "line 1", "--skip-lines 1-1"),
    "bare sums": (f"{CLEAN}Mean,5.7,2040,\n", "line 14", "--totals"),
    "stray": (CLEAN + "n,oops,1,a\n", "line 14: 'oops'", "--na"),
}


@pytest.mark.parametrize("name", UNCLEAR)
def test_the_option_in_the_message_settles_a_file(fastpr, name):
    text, place, option = UNCLEAR[name]
    message = fastpr.error("cluster -k 2", write(text))
    assert place in message
    assert option in message
    assert_clean(fastpr.report(f"cluster in.csv -k 2 {option}" + " oops" * (option == "--na")))


@pytest.mark.parametrize(
    "cell", ["1.5O", "<5", "inf", "1e999", '"2,5"', "#DIV/0!", "5%", "$5", "5 cm", "(3)"]
)
@pytest.mark.parametrize("row", [0, 7, 11])
def test_a_stray_cell_is_never_passed_over(fastpr, row, cell):
    write(with_cell(row, 1, cell).replace("kind\n", "kind\n\n"))
    message = fastpr.error("cluster in.csv -k 2")
    assert f"line {row + 3}: {cell.strip(chr(34))!r} in column 'length'" in message


@pytest.mark.parametrize(("mark", "mean"), [(".", 2000), (",", 2)])
def test_an_unclear_decimal_mark_is_asked_for(fastpr, mark, mean):
    write("a;b\n1,500;7\n2,500;7\n")
    assert "line 2: '1,500'" in fastpr.error("cluster in.csv -k 1")
    assert fastpr.report(f"cluster in.csv -k 1 --decimal {mark}")["centers"] == [[mean]]


def test_mixed_units_are_not_taken_for_text(fastpr):
    write("a,b\n1,2 kg\n2,900 g\n")
    assert "line 2: '2 kg'" in fastpr.error("cluster in.csv -k 1")


def test_one_column_of_decimal_commas_is_not_cut_in_two(fastpr):
    write("x\n1,5\n2,25\n3,75\n")
    assert "--separator" in fastpr.error("cluster in.csv -k 1")
    assert fastpr.report("cluster in.csv -k 1 --separator semicolon")["centers"] == [[2.5]]


@pytest.mark.parametrize("cell", ["", " ", '""', "NA", " n/a", "NaN", "null", "?", "-", "-999.0"])
def test_missing_values_get_minus_one(fastpr, cell):
    write(with_cell(4, 1, cell))
    report = fastpr.report("cluster in.csv -k 2 -o out.csv --na -999")
    assert (report["rows_missing"], report["missing_by_column"]) == (1, {"length": 1})
    assert [row[-1] == "-1" for row in read()[1:]] == [i == 4 for i in range(12)]
    assert read()[5][1] == cell.strip('"')


def test_columns_are_accounted_for_and_can_be_overruled(fastpr):
    write(
        text_of(
            [
                ["n", "same", "none", *HEADER],
                *([str(i), "4", "", *row] for i, row in enumerate(ROWS)),
            ]
        )
    )
    reasons = {"n": "a row number", "same": "constant", "none": "empty", "name": "text"}
    report = fastpr.report("cluster in.csv -k 2 --exclude kind")
    assert report["columns_left_out"] == reasons | {"kind": "in --exclude"}
    assert "Left out (a row number): n\n" in fastpr("cluster in.csv -k 2")[1]
    assert fastpr.report("cluster in.csv -k 2 --columns n,5-6")["columns_used"] == [
        "n",
        "length",
        "mass",
    ]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_is_named_and_not_guessed(fastpr, encoding):
    write(CLEAN.replace("mass", "Größe"), encoding=encoding)
    assert "--encoding" in fastpr.error("cluster in.csv -k 2")
    assert fastpr.report(f"cluster in.csv -k 2 --encoding {encoding}")["columns_used"][1] == "Größe"


@given(
    st.lists(st.text('a0 ,;"\n\r\t\0é=#', max_size=5), min_size=12, max_size=12),
    st.sampled_from(",;\t"),
)
def test_any_text_comes_through_unchanged(fastpr, texts, separator):
    rows = [HEADER, *([*row[:3], text] for row, text in zip(ROWS, texts, strict=True))]
    with open("in.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    assert_clean(fastpr.report("cluster in.csv -k 2 --exclude kind -o out.txt --verbatim"))
    assert [row[:-1] for row in read("out.txt", separator)] == rows


def test_binary_formats_read_as_the_text(fastpr):
    pl.read_csv("in.csv").rename({"mass": "^.*$"}).write_parquet("in[1].parquet")
    np.save("big.npy", np.asfortranarray(X).astype(">f8"))
    np.save("fields.npy", np.rec.fromarrays([*X.T, np.array(ROWS, "S")[:, 0]]))
    np.savez_compressed("two.npz", a=X[:3], b=X)
    for name in "in[1].parquet", "big.npy", "fields.npy", "two.npz --array b":
        assert_clean(fastpr.report(f"cluster -k 2 -o out.csv {name}"))
        assert len(read()) == 13
    assert "a, b" in fastpr.error("cluster two.npz -k 2")
    assert "--header does not apply" in fastpr.error("cluster big.npy -k 2 --header")


@pytest.mark.parametrize("most_copied", [0, 1 << 30])
def test_an_image_gives_a_map(fastpr, monkeypatch, most_copied):
    monkeypatch.setattr(_dataset, "_MOST_COPIED", most_copied)
    monkeypatch.setattr(_dataset, "_BLOCK_ITEMS", 10)
    image = X.reshape(3, 4, 2).copy()
    image[0, 1, 0], image[2, 2, 1] = np.nan, -1
    np.save("in.npy", image)
    fastpr.report("cluster in.npy -k 2 --na -1 --standardize -o out.npy")
    found = np.load("out.npy")
    a, b = found[0, 0], 1 - found[0, 0]
    assert found.tolist() == [[a, -1, a, b], [a, b, a, b], [a, b, -1, b]]


def test_bad_binary_files_are_refused(fastpr):
    np.save("objects.npy", np.array([{}]))
    np.savez("objects.npz", X=np.array([{}]))
    np.save("complex.npy", X + 1j)
    np.save("inf.npy", np.append(X, [[1, np.inf]], axis=0))
    for name, cause in {
        "objects.npy": "Python objects",
        "objects.npz": "Python objects",
        "complex.npy": "real numbers",
        "inf.npy": "row 13 has inf",
        write("text", "text.npy"): "not a NumPy file",
        write("PK", "cut.npz"): "cut.npz",
        write("text", "text.parquet"): "Parquet",
        write("", "empty.csv"): "empty",
        write("a,b\n", "header.csv"): "no rows",
    }.items():
        assert cause in fastpr.error(f"cluster {name} -k 2")
