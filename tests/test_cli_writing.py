"""The command's output keeps every cell, and never harms a file."""

import os
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from fastpr import cluster
from tests.test_cli_support import CLEAN, HEADER, ROWS, X, read, text_of, write
from tests.test_cli_support import command as command


def test_cells_and_dialect_are_kept(fastpr):
    header = ["", "x", "x", "cluster", "long"]
    rows = [
        [f"00{i}", row[1].replace(".", ","), row[2], str(i % 3), f"{10**24 + i}"]
        for i, row in enumerate(ROWS)
    ]
    write("\ufeff" + text_of([header, *rows], ";", "\r\n"))
    report = fastpr.report("cluster in.csv -k 2 -o out.csv")
    assert report["columns_used"] == ["x_2", "x_3"]
    labels = ["cluster_2", *map(str, cluster.kmeans(X, 2, random_state=0).labels)]
    lines = [[*row, label] for row, label in zip([header, *rows], labels, strict=True)]
    assert Path("out.csv").read_bytes().decode() == "\ufeff" + text_of(lines, ";", "\r\n")
    fastpr.report("cluster in.csv -k 2 -o out.parquet")
    first = "000", "1,25", 1000, 0, str(10**24), int(labels[1])
    assert pl.read_parquet("out.parquet").row(0) == first
    assert "2 or 3" in fastpr.error("cluster in.csv -k 2 --columns x")


@pytest.mark.parametrize("source", ["in.csv", "in.parquet"])
def test_text_is_not_written_as_a_formula(fastpr, source):
    live, safe = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =A1"], ["-5", "-1,5", "+1e3", "-", "a=b"]
    texts = [*live, *safe, "b", "c"]
    frame = pl.DataFrame({"=name": texts, "x": -X[:, 0]})
    frame.write_csv("in.csv")
    frame.write_parquet("in.parquet")
    report = fastpr.report(f"cluster {source} -k 2 -o out.csv --columns x")
    assert [row[0] for row in read()] == ["'=name", *(f"'{text}" for text in live), *safe, "b", "c"]
    assert read()[1][1] == "-1.25"
    assert "6 cells" in report["notes"][-1]
    fastpr.report(f"cluster {source} -k 2 -o out.csv --columns x --verbatim")
    assert [row[0] for row in read()] == ["=name", *texts]


def test_parquet_keeps_its_types(fastpr):
    frame = pl.read_csv("in.csv").with_columns(day=pl.date(2020, 1, 2), tags=pl.concat_list("kind"))
    frame.write_parquet("in.parquet")
    fastpr.report("cluster in.parquet -k 2 -o out.parquet")
    assert pl.read_parquet("out.parquet").drop("cluster").equals(frame)
    assert "'tags'" in fastpr.error("cluster in.parquet -k 2 -o out.csv")


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_the_input_is_never_written_over(fastpr, link):
    link("in.csv", "link.csv")
    link("in.csv", "link.png")
    for option in "-o ./in.csv", "-o link.csv", "--plot link.png":
        assert "is the input" in fastpr.error(f"cluster in.csv -k 2 {option}")
    assert Path("in.csv").read_text() == CLEAN


@pytest.mark.parametrize(
    "option", ["-o no/out.csv", "-o out.xlsx", "-o folder.csv", "--plot no/a.png"]
)
def test_the_output_is_checked_before_the_input_is_read(fastpr, option):
    os.mkdir("folder.csv")
    assert option.split()[1] in fastpr.error(f"cluster absent.csv -k 2 {option}")


def test_a_failed_write_leaves_the_old_file(fastpr, monkeypatch):
    def fail(_, file, **__):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(pl.DataFrame, "write_csv", fail)
    assert "No space" in fastpr.error("cluster in.csv -k 2 -o", write("old", "out.csv"))
    assert Path("out.csv").read_text() == "old"
    assert sorted(os.listdir()) == ["in.csv", "out.csv"]


def test_a_replaced_file_keeps_its_links_and_mode(fastpr):
    os.chmod(write("old", "real.csv"), 0o600)
    os.symlink("real.csv", "out.csv")
    fastpr.report("cluster in.csv -k 2 -o out.csv")
    assert read("real.csv")[0] == [*HEADER, "cluster"]
    assert os.stat("real.csv").st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("cluster in.csv -k 2", r"$\nope$"),
        ("cluster in.csv -k 2 --method ward", "2 clusters"),
        ("cluster in.npy -k 2", "cluster"),
        ("select in.csv --label kind -n 1", "fisher"),
    ],
)
def test_plots_are_drawn(fastpr, line, text):
    write(CLEAN.replace("mass", r"$\nope$"))
    np.save("in.npy", X.reshape(3, 4, 2))
    fastpr.report(f"{line} --plot out.svg")
    assert text in Path("out.svg").read_text(encoding="utf-8")


def test_a_plot_names_its_extra(fastpr, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "plot extra" in fastpr.error("cluster absent.csv -k 2 --plot out.png")
