"""Output files: checked before the work, written whole or not at all, and never the input."""

import argparse
import contextlib
import importlib
import io
import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

import polars as pl

from fastpr.cli._arguments import UsageError, refuse
from fastpr.cli._numbers import NUMBER_LIKE
from fastpr.cli._table import Dialect, Table, counted, numbered

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TEXTS = (".csv", ".tsv", ".txt")
TABLES = (*_TEXTS, ".parquet")
_PICTURES = (".png", ".svg", ".pdf")
_FORMULA = r"^\s*[-+=@]"
_HARMLESS = r"(?i)^\s*([-+=@]+|[-+](inf|infinity|nan))\s*$"


def _is_same(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)


@contextlib.contextmanager
def _draft(path: Path) -> Iterator[tuple[Path, Path]]:
    """The file that `path` leads to, and an empty one beside it that does not outlast the block."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".fastpr-{uuid.uuid4().hex}.tmp")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield target, draft
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    with _draft(path) as (target, draft):
        with draft.open("wb") as file:
            yield file
        draft.replace(target)


def _check(option: str, path: Path, suffixes: Collection[str], source: Path) -> None:
    if _is_same(path, source):
        raise UsageError(f"{option} {path} is the input file: choose another name")
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"{option} must end in one of {', '.join(suffixes)}, got {path}")
    with _draft(path) as (target, _):
        if target.exists() and not target.is_file():
            raise OSError("it is not an ordinary file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError("it is read-only")


def _is_text(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in _TEXTS


def check_paths(args: argparse.Namespace, suffixes: Collection[str]) -> None:
    if not _is_text(args.output):
        refuse(args, ["verbatim"], "a run that writes no CSV or TSV")
    if args.output:
        _check("--output", args.output, suffixes, args.file)
    if args.plot:
        _check("--plot", args.plot, _PICTURES, args.file)
        if args.output and _is_same(args.plot, args.output):
            raise UsageError("--plot and --output are the same file")
        importlib.import_module("matplotlib")


def check_cells(table: Table, path: Path | None) -> None:
    """Whether the output's format can hold them."""
    if _is_text(path) and isinstance(table.cells, pl.DataFrame) and not table.dialect:
        for name, cells in zip(table.names, table.cells[:1], strict=True):
            try:
                cells.to_frame().write_csv(io.BytesIO())
            except pl.exceptions.PolarsError:
                raise ValueError(
                    f"text cannot hold column {name!r}, of type {cells.dtype}: write .parquet"
                ) from None


def _defused(cells: pl.Series) -> tuple[pl.Series, int]:
    """With an apostrophe before each text that a spreadsheet would run, and how many those are."""
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells, 0
    cells = cells.cast(pl.String)
    rows = cells.str.contains(_FORMULA).arg_true()
    texts = cells.gather(rows).str.strip_chars()
    rows = rows.filter(~(texts.str.contains(NUMBER_LIKE) | texts.str.contains(_HARMLESS)))
    return cells.clone().scatter(rows, "'" + cells.gather(rows)) if len(rows) else cells, len(rows)


def _typed(cells: pl.Series) -> pl.Series:
    """As numbers, if those would be written as the same text again."""
    for dtype in pl.Int64, pl.Float64:
        values = cells.cast(dtype, strict=False)
        if values.cast(pl.String).equals(cells):
            return values
    return cells


def _write_text(
    file: IO[bytes], table: Table, measured: Collection[int], args: argparse.Namespace
) -> int:
    header, columns, count = pl.Series(table.header), table.frame().get_columns(), 0
    if not args.verbatim:
        header, count = _defused(header)
        for column in set(range(len(columns))).difference(measured):
            columns[column], more = _defused(columns[column])
            count += more
    separator, line_end, has_mark, *_ = table.dialect or Dialect()
    if (suffix := args.output.suffix.lower()) == ".tsv":
        separator = "\t"
    elif suffix == ".csv" and separator in "\t ":
        separator = ","
    first = pl.DataFrame(
        [[name or None for name in header]],
        dict.fromkeys(numbered(len(header)), pl.String),
        orient="row",
    )
    for part, mark in (first, has_mark), (pl.DataFrame(columns), False):
        part.write_csv(
            file,
            include_header=False,
            include_bom=mark,
            separator=separator,
            line_terminator=line_end,
        )
    return count


def write_table(
    table: Table,
    columns: list[int],
    added: dict[str, pl.Series],
    measured: Collection[int],
    args: argparse.Namespace,
) -> None:
    """Some columns and then the `added` ones. Those `measured` are known to hold only numbers."""
    source = table.frame()
    cells = [*(source.to_series(column) for column in columns), *added.values()]
    frame = pl.DataFrame(dict(zip(numbered(len(cells)), cells, strict=True)))
    out = Table([*(table.header[column] for column in columns), *added], frame, table.dialect)
    with replacing(args.output) as file:
        if _is_text(args.output):
            places = [place for place, column in enumerate(columns) if column in measured]
            if count := _write_text(file, out, places, args):
                table.notes.append(
                    f"An apostrophe was put before {counted(count, 'cell')} that a spreadsheet "
                    "would run as a formula. --verbatim turns that off."
                )
            return
        if table.dialect:
            frame = pl.DataFrame([_typed(c) if c.dtype == pl.String else c for c in frame])
        frame.columns = out.header if len(set(out.header)) == frame.width else out.names
        frame.write_parquet(file)


@contextlib.contextmanager
def picture(path: Path) -> Iterator["Axes"]:
    """Axes that need no display, saved when the block ends."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5.5), layout="constrained")
    yield figure.subplots()
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
