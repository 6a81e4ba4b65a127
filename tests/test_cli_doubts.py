"""Where a file can be read in two ways, the command asks, or says which way it took."""

import numpy as np
import pytest

from tests.test_cli_support import command as command
from tests.test_cli_support import read, write

BELOW = "A,1.5,2,1\nB,2.5,3,2\nC,9.5,8,3\n"


@pytest.mark.parametrize("text", ["x,y\n1.5,2\n,\n2,3\n9,8\n,\n", 'x\n1.5\n""\n2\n9\n""\n'])
def test_rows_of_empty_cells_are_counted_and_can_be_kept(fastpr, text):
    write(text)
    assert "2 rows of empty cells, from line 3" in fastpr.report("cluster in.csv -k 2")["notes"][0]
    assert fastpr.report("cluster in.csv -k 2 --keep-empty --output out.csv")["rows_missing"] == 2
    assert [row[-1] == "-1" for row in read()[1:]] == [False, True, False, False, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s,2021,2020,2019\n" + BELOW, "may be a header or a row"),
        ("gene,0,6,24\n" + BELOW, "may be a header or a row"),
        (
            "sample,0.1,0.5,2.5\ng1,4.2,3.3,1.2\ng2,5.1,3.1,1.1\ng3,9.2,1.3,7.2\n",
            "a header or a row",
        ),
        ("A,1.2x\nB,3.5\nC,1.2\nD,8.8\n", "may be a header or a row"),
        ("bill\n1,9\n1,1\n2,9\n2,1\n", "--decimal ,"),
        ("By,Lab\nSite,Leeds\n\na,b\n1.5,2\n2,3\n9,8\n8,9\n", "--skip-lines 1-3 if line 4 is"),
        ("name,x,x\nA,ND,err\nB,1.5,2\nC,2.5,3\nD,9,8\n", "line 2: 'ND'"),
        ("w,x\n5kg,1.5\n500g,2.5\n7kg,9\n8kg,8\n", "'5kg' in column 'w'"),
        ("n,x\nA,1.5\nB,2.5\nC,8\nTotal,12\nMean,4\n", "--skip-lines 5-6"),
    ],
)
def test_a_doubt_is_named(fastpr, text, message):
    assert message in fastpr.error("cluster", write(text), "-k", "2")


@pytest.mark.parametrize(
    "text", ["name,x,\nA,ND,ok\nB,1.5,\nC,2.5,\nD,9,\n", "ND,ND\n1.5,2\n2.5,3\n9,8\n"]
)
def test_a_first_row_of_missing_values_stays_a_row(fastpr, text):
    report = fastpr.report("cluster", write(text), "-k", "2", "--na", "ND")
    assert (report["rows"], report["rows_missing"]) == (4, 1)


def test_only_plain_units_are_dropped(fastpr):
    write(
        "power,seat,pay,w,NO\n10²,12A,5k,5kg,7\n10³,14A,6k,6kg,3\n10⁵,3A,9k,9kg,-3.4e38\n10²,4A,9k,1kg,4\n"
    )
    report = fastpr.report("cluster in.csv -k 2 --na -3.4e38")
    assert (report["columns_used"], report["rows_missing"]) == (["w", "NO"], 1)
    assert report["notes"] == ["The unit 'kg' was dropped from 'w'."]


def test_an_error_of_select_names_the_files_column(fastpr):
    rows = [f"n{i},{i * 7 % 11}.5,{i * 5 % 7}.5,{i % 2 * i}.5,{'ab'[i % 2]}\n" for i in range(12)]
    write("name,a,b,c,kind\n" + "".join(rows))
    assert "exclude 'c'" in fastpr.error("select in.csv --label kind -n 1 --criterion divergence")


@pytest.mark.parametrize(
    ("text", "options", "width", "labels"),
    [
        (
            "Birds, Leeds, 2020\nbill, mm;wing, mm\n1,5;2,9\n1,6;2,1\n8,1;9,9\n8,3;9,1\n",
            [],
            2,
            "aabb",
        ),
        ("1,5 2,9\n1,6 2,1\n8,1 9,9\n8,3 9,1\n", [], 2, "aabb"),
        ("1,9\n1,1\n4,9\n4,1\n", ["--decimal", ","], 1, "aabb"),
        ("bill\n1,9\n1,1\n4,9\n4,1\n", ["--decimal", ","], 1, "aabb"),
        ("room,size\nRoom 1,5\nRoom 2,90\nRoom 8,6\nRoom 9,91\n", [], 1, "abab"),
        ("1, 5\n2, 90\n8, 6\n9, 91\n", [], 2, "abab"),
        ("A,7.9 kg\nB,3.5 kg\nC,1.2 kg\nD,8.8 kg\n", [], 1, "abba"),
        ("day,x\n3 Jan,1.5\n30 Jan,1.6\n4 Jan,2.5\n29 Jan,2.6\n", [], 1, "aabb"),
    ],
)
def test_commas_units_and_days_are_read_as_meant(fastpr, text, options, width, labels):
    args = "cluster", write(text), "-k", "2", "--seed", "0", "--output", "out.npy", *options
    assert len(fastpr.report(*args)["columns_used"]) == width
    found = np.load("out.npy")
    assert "".join("ab"[int(label != found[0])] for label in found) == labels
