"""The command's methods, options and failures."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.cluster import hierarchy

from benchmarks.command_jobs import Command
from fastpr import cluster, features
from fastpr.cli import main
from tests.conftest import ROOT
from tests.test_cli_support import ROWS, X, read, text_of, write
from tests.test_cli_support import command as command


def test_demo_clusters_the_whole_scene(capsys):
    assert main(["demo", "-k", "5"]) == 0
    out = capsys.readouterr().out
    sizes = [int(size.replace(",", "")) for size in re.findall(r"^ +\d +([\d,]+)", out, re.M)]
    assert len(sizes) == 5
    assert sum(sizes) == 352 * 349
    assert "USGS" in out
    assert re.search(r"took [\d.]+ ms", out)


def test_a_mistake_gets_one_line(capsys):
    assert main(["demo", "-k", "0"]) == 1
    assert capsys.readouterr().err == "fastpr: n_clusters must be an integer of at least 1, got 0\n"


@pytest.fixture
def cloud(fastpr, rng):
    rows = rng.normal(size=(80, 4)) * [1, 2, 3, 50] + 7
    np.savetxt("cloud.csv", rows, delimiter=",", header="a,b,c,d", comments="")
    return rows


def labels():
    return np.array([row[-1] for row in read()[1:]], int)


@pytest.mark.parametrize(
    ("options", "method", "keywords"),
    [
        ("", "kmeans", {"random_state": 0}),
        (
            "--seed 3 --n-init 2 --max-iter 1",
            "kmeans",
            {"random_state": 3, "n_init": 2, "max_iter": 1},
        ),
        ("--metric cosine", "kmeans", {"random_state": 0, "metric": "cosine"}),
        (
            "--method isodata --max-clusters 5 --split-std 1",
            "isodata",
            {"random_state": 0, "max_clusters": 5, "split_std": 1},
        ),
    ],
)
def test_options_reach_the_method(fastpr, cloud, options, method, keywords):
    report = fastpr.report(f"cluster cloud.csv -k 4 -o out.csv {options}")
    expected = getattr(cluster, method)(cloud, 4, **keywords)
    assert labels().tolist() == expected.labels.tolist()
    assert report["inertia"] == expected.inertia
    assert report["sizes"] == np.bincount(expected.labels).tolist()


@pytest.mark.parametrize(("option", "rule"), [("-k", "maxclust"), ("--height", "distance")])
def test_a_standardised_linkage_agrees_with_scipy(fastpr, cloud, option, rule):
    report = fastpr.report(f"cluster cloud.csv --method ward --standardize -o out.csv {option} 5")
    tree = hierarchy.linkage((cloud - cloud.mean(axis=0)) / cloud.std(axis=0), "ward")
    ours, theirs = labels(), hierarchy.fcluster(tree, 5, rule)
    assert ((ours == ours[:, None]) == (theirs == theirs[:, None])).all()
    np.testing.assert_allclose(report["centers"][1], cloud[ours == 1].mean(axis=0))


@pytest.mark.parametrize("scale", [1e300, 1e-300])
def test_standardising_does_not_depend_on_scale(fastpr, cloud, scale):
    np.save("scaled.npy", cloud * scale)
    plain, scaled = (
        fastpr.report(f"cluster {name} -k 3 --standardize") for name in ("cloud.csv", "scaled.npy")
    )
    assert scaled["inertia"] == pytest.approx(plain["inertia"])


def test_select_names_the_columns_that_the_library_chooses(fastpr, rng):
    y = np.arange(60) % 3
    rows = (rng.normal(size=(60, 5)) + y[:, None] * [0, 2, 0, 0, 1]).round(3)
    lines = [
        [" xyz"[c + 1] + " " * (i % 2), *map(str, row)]
        for i, (c, row) in enumerate(zip(y, rows, strict=True))
    ]
    write(text_of([["class", *"abcde"], *lines, ["NA", *"12345"]]))
    report = fastpr.report("select in.csv --label Class -n 2 --search exhaustive -o out.csv")
    assert (report["features"], report["feature_numbers"]) == (["b", "e"], [3, 6])
    assert report["score"] == pytest.approx(features.select(rows, y, 2).score)
    assert (report["optimal"], report["rows_missing"]) == (True, 1)
    assert report["classes"] == {"x": 20, "y": 20, "z": 20}
    assert read()[:2] == [["b", "e", "class"], [lines[0][2], lines[0][5], "x"]]
    assert fastpr.report("select in.csv --label 1 -n 2 --include a")["features"] == ["a", "b"]
    np.savez("in.npz", X=rows, y=y)
    assert fastpr.report("select in.npz --label y -n 2")["feature_numbers"] == [2, 5]
    np.save("in.npy", np.column_stack([rows, y]))
    assert fastpr.report("select in.npy --label 6 -n 2")["feature_numbers"] == [2, 5]


def test_an_infinite_score_is_null_in_json(fastpr):
    write(text_of([["a", "b", "y"], *([str(i % 2), row[1], row[3]] for i, row in enumerate(ROWS))]))
    report = fastpr.report("select in.csv --label y -n 1")
    assert (report["features"], report["score"]) == (["a"], None)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required"),
        ("cluster in.csv", "-k"),
        ("cluster in.csv -k 0", "-k must"),
        ("cluster in.csv -k two", "'two'"),
        ("cluster in.csv -k 13", "12 complete rows"),
        ("cluster in.csv -k 2 --n-init 0", "fastpr: --n-init"),
        ("cluster in.csv -k 2 --seed -1", "--seed"),
        ("cluster in.csv -k 2 --beta 0", "--beta does not apply"),
        ("cluster in.csv -k 2 --method ward --seed 0 --tol 1", "--tol does not apply"),
        ("cluster in.csv -k 2 --method isodata --refine", "--refine does not apply"),
        ("cluster in.csv -k 2 --method ward --height 1", "not both"),
        ("cluster in.csv -k 2 --method single --metric nope", "nope"),
        ("cluster in.csv -k 2 --method single --metric precomputed", "rows"),
        ("cluster in.csv -k 2 --method flexible --max-memory 10", "raise --max-memory"),
        ("cluster in.csv -k 2 --array X", "--array does not apply"),
        ("cluster in.csv -k 2 --columns width", "length, mass"),
        ("cluster in.csv -k 2 --columns 0", "from 1 to 4"),
        ("cluster in.csv -k 2 --columns name", "line 2: 'n0'"),
        ("cluster in.csv -k 2 --exclude 2-3", "no column of measurements"),
        ("cluster in.csv -k 2 --encoding nope", "nope"),
        ("cluster in.csv -k 2 --skip-lines 14", "has 13"),
        ("cluster none.csv -k 2", "none.csv"),
        ("cluster . -k 2", "."),
        ("cluster in.xlsx -k 2", ".xlsx"),
        ("select in.csv --label name", "12 distinct values"),
        ("select in.csv --label kind -n 3", "cannot choose 3"),
        ("select in.csv --label kind --time-limit 1", "--time-limit"),
        ("select in.csv --label kind --criterion nope", "fisher"),
        ("select in.csv --label kind --include kind", "the label"),
    ],
)
def test_mistakes_name_their_cause(fastpr, line, cause):
    assert cause in fastpr.error(line)


@pytest.mark.parametrize(
    ("error", "code", "text"),
    [
        (MemoryError(), 1, "memory"),
        (KeyboardInterrupt(), 130, "interrupted"),
        (KeyError(1), 1, "KeyError"),
    ],
)
def test_no_failure_gives_a_traceback(fastpr, monkeypatch, error, code, text):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(cluster, "kmeans", fail)
    found, _, err = fastpr("cluster in.csv -k 2")
    assert (found, err.count("\n")) == (code, 1)
    assert text in err


def test_overflow_and_warnings_get_one_line(fastpr):
    np.save("huge.npy", X * 1e300)
    assert "overflow" in fastpr.error("cluster huge.npy -k 2")
    code, out, err = fastpr("cluster", write("x\n2\n2\n9\n9\n"), "-k", "3", "--json")
    assert (code, out[0]) == (0, "{")
    assert re.fullmatch(r"fastpr: warning: .*\n", err)


def test_names_reach_the_terminal_as_text(fastpr):
    write(text_of([["\x1b[2J", "[/red]:smile:", "\x1b]0;x\x07", "kind"], *ROWS]))
    out = fastpr("cluster in.csv -k 2")[1] + fastpr.error("cluster in.csv -k 2 --columns nope")
    assert out.count("[/red]:smile:") == 3
    assert out.replace("\n", "").isprintable()


def test_a_terminal_gets_a_progress_bar(fastpr, monkeypatch):
    assert not fastpr("cluster in.csv -k 2")[2]
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "100%" in fastpr("cluster in.csv -k 2")[2]


def test_a_closed_pipe_is_quiet(fastpr):
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, "-m", "fastpr", "cluster", Path("in.csv").resolve(), "-k", "2"]
    done = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE, cwd=ROOT)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_plain_install_runs_the_demo_and_names_the_extra(python):
    out = python("""
        import sys
        sys.modules.update(polars=None, rich=None, matplotlib=None)
        sys.stderr = sys.stdout
        from fastpr.cli import main
        lines = "--version", "demo", "cluster a.csv -k 2", "select a.csv --label b"
        print([main(line.split()) for line in lines])
    """)
    assert out.endswith("[0, 0, 1, 1]")
    assert out.count("install fastpr's cli extra") == 2


def test_slow_imports_are_avoided(fastpr, python, tmp_path):
    out = python(f"""
        import os, sys
        from fastpr.cli import main
        os.chdir({str(tmp_path)!r})
        assert not main("cluster in.csv -k 2 -o out.csv".split())
        assert not main("select in.csv --label kind".split())
        print(sys.modules.keys() & {{"sklearn", "pandas", "matplotlib", "pyarrow"}})
    """)
    assert out.endswith("set()")


def test_the_benchmark_and_its_peer_write_the_same_partition():
    job = Command(2)
    ours, theirs = (job.loss(X, run(X)()) for run in (job.run_fastpr, job.run_sklearn))
    assert ours == pytest.approx(theirs)
