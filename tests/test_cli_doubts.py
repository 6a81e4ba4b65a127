"""Where a file can be read in two ways, the command asks, or says which way it took."""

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
