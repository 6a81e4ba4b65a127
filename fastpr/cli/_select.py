"""`fastpr select`."""

import argparse
import collections
import math
import sys
import unicodedata

import numpy as np
import polars as pl

from fastpr import features
from fastpr._core.checks import Array
from fastpr._core.nodata import is_nodata
from fastpr.cli._arguments import UsageError, given, options_named
from fastpr.cli._dataset import Dataset, prepare
from fastpr.cli._fills import numbers_given
from fastpr.cli._numbers import NO_CLASS, tidied
from fastpr.cli._read import read_table
from fastpr.cli._report import show
from fastpr.cli._table import Table, as_series, counted, listed, quoted
from fastpr.cli._write import TABLES, check_paths, picture, write_table


class _Named(np.ndarray):
    """So that the library's errors name the columns as the file does."""

    columns: list[str]


def _label_cells(table: Table, name: str) -> tuple[int | None, pl.Series]:
    """The label's column, unless it is an array of its own, and its cells."""
    if table.labels is not None:
        if len(table.labels) != len(table.cells):
            raise ValueError(
                f"--label has {counted(len(table.labels), 'value')} for {len(table.cells):,} rows"
            )
        return None, as_series("label", table.labels)
    column, *others = table.find([name], "--label")
    if others:
        raise UsageError("--label must be one column")
    if isinstance(table.cells, pl.DataFrame):
        return column, table.cells.to_series(column)
    return column, as_series("label", table.cells[:, column])


def _class_names(cells: pl.Series, args: argparse.Namespace) -> pl.Series:
    """One spelling for each class, and null for a row that has none."""
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        raise ValueError(f"--label must hold text or numbers, and it is of type {cells.dtype}")
    texts = tidied(cells.cast(pl.String), [*NO_CLASS, *(args.na or ())]).str.normalize("NFC")
    texts = texts.str.replace(r"^(-?\d+)[.,]0+$", "${1}")
    numbers = cells if cells.dtype.is_float() else texts.cast(pl.Float64, strict=False)
    is_gap = is_nodata(numbers.to_numpy(), numbers_given(args.na))
    return texts.scatter(np.flatnonzero(is_gap), None)


def _count_classes(classes: pl.Series, table: Table, label: str) -> tuple[Array, dict[str, int]]:
    names = classes.unique().sort()
    if len(names) < 2 or 2 * len(names) > len(classes):
        raise ValueError(
            f"--label {quoted(label)} has {counted(len(names), 'distinct value')} in "
            f"{counted(len(classes), 'complete row')}: it needs two or more classes that repeat"
        )
    codes = classes.cast(pl.Enum(names)).to_physical().to_numpy()
    spellings = collections.defaultdict(list)
    for name in names.to_list():
        spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(name)
    table.notes += [
        f"{' and '.join(map(quoted, alike))} are taken as different classes."
        for alike in spellings.values()
        if len(alike) > 1
    ]
    return codes, dict(zip(names, np.bincount(codes).tolist(), strict=True))


def _search(data: Dataset, codes: Array, args: argparse.Namespace) -> "features.Selection":
    options = given(args, ["n_features", "ridge", "time_limit", "random_state"])
    include = data.table.find(args.include, "--include")
    for column in data.left_out.keys() & include:
        name, reason = quoted(data.table.names[column]), data.left_out[column]
        raise UsageError(f"--include has {name}, which is {reason}")
    rows = data.rows.view(_Named)
    rows.columns = data.names
    with options_named(args):
        return features.select(
            rows,
            codes,
            criterion=args.criterion,
            search=args.search,
            include=[data.used.index(column) for column in include],
            verbose=sys.stderr.isatty(),
            **{"random_state": 0, **options},
        )


def _report(
    data: Dataset, found: "features.Selection", classes: dict[str, int], args: argparse.Namespace
) -> None:
    numbers = [data.used[feature] + 1 for feature in found.features]
    names = [data.table.names[number - 1] for number in numbers]
    if math.isinf(found.score):
        data.table.notes.append("The score is infinite: a column tells the classes apart exactly.")
    lines = [
        f"Classes: {listed([f'{name} ({size:,})' for name, size in classes.items()], 12)}",
        f"{args.search} search chose {counted(len(names), 'feature')}, with {args.criterion} "
        f"{found.score:.6g}{', which is proved optimal' * found.optimal}",
    ]
    grid = [
        ["column", "feature"],
        *([str(i), name] for i, name in zip(numbers, names, strict=True)),
    ]
    result = {
        "features": names,
        "feature_numbers": numbers,
        "score": found.score,
        "optimal": found.optimal,
        "criterion": args.criterion,
        "search": args.search,
        "classes": classes,
    }
    show(data, args, result, "left out", lines, grid)


def run(args: argparse.Namespace) -> None:
    check_paths(args, TABLES)
    table = read_table(args)
    label, cells = _label_cells(table, args.label)
    classes = _class_names(cells, args)
    data = prepare(table, args, label, classes.is_not_null().to_numpy())
    if unlabelled := classes.null_count() - classes.gather(data.totals).null_count():
        table.notes.append(f"The label is missing in {counted(unlabelled, 'row')}.")
    codes, sizes = _count_classes(classes.filter(data.complete), table, args.label)
    found = _search(data, codes, args)
    if args.plot:
        from fastpr import plot

        with picture(args.plot) as ax:
            plot.selection(found, ax=ax)
    if args.output:
        name = args.label if label is None else table.header[label]
        write_table(table, [data.used[i] for i in found.features], {name: cells}, (), args)
    _report(data, found, sizes, args)
