"""What the tests of the command share."""

import csv
import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from fastpr.cli import main
from fastpr.cli._arguments import parser
from fastpr.cli._dataset import prepare
from fastpr.cli._read import read_table

HEADER = ["name", "length", "mass", "kind"]
ROWS = [
    [
        f"n{i}",
        f"{1.25 + i % 2 * 8 + i * 7 % 5 / 4:.2f}",
        str(1000 + i % 2 * 2000 + i * 37 % 90),
        "ab"[i % 2],
    ]
    for i in range(12)
]
X = np.array([row[1:3] for row in ROWS], float)


def text_of(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


CLEAN = text_of([HEADER, *ROWS])


def write(text, name="in.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def read(name="out.csv", separator=","):
    with open(name, newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file, delimiter=separator))


def with_cell(row, column, cell):
    rows = [list(cells) for cells in ROWS]
    rows[row][column] = cell
    return text_of([HEADER, *rows])


def prepared(line):
    """What `fastpr cluster` would hand to its method."""
    args = parser().parse_args(["cluster", *shlex.split(line)])
    return prepare(read_table(args), args)


def table_of(line):
    """Each used column's values, with None in the rows that are left out."""
    data = prepared(line)
    values = np.full((len(data.complete), len(data.used)), None)
    values[data.complete] = data.rows
    return dict(zip(data.names, values.T.tolist(), strict=True))


class Command:
    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, line, *more):
        code = main([*line.split(), *more])
        return code, *self.capsys.readouterr()

    def report(self, line, *more):
        code, out, err = self(line, *more, "--json")
        assert code == 0, err
        return json.loads(out, parse_constant=pytest.fail)

    def error(self, line, *more):
        code, out, err = self(line, *more)
        assert code in (1, 2)
        assert not out
        assert err.count("\n") == 1
        assert "FASTPR_TRACEBACK" not in err
        return err


@pytest.fixture(name="fastpr")
def command(capsys, tmp_path, monkeypatch):
    """Runs in an empty folder, apart from a clean in.csv."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FASTPR_TRACEBACK", raising=False)
    write(CLEAN)
    return Command(capsys)
