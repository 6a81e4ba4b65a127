"""A file's cells as they were read, and the names that the user has for them."""

import collections
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from fastpr._core.checks import Array
from fastpr.cli._arguments import numbers_in


class Dialect(NamedTuple):
    separator: str = ","
    line_end: str = "\n"
    has_mark: bool = False  # a byte-order mark, without which Excel does not read UTF-8
    has_header: bool = True
    has_row_names: bool = False
    may_group: bool = True  # whether any cell can have a mark between thousands


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(cell: object) -> str:
    text = str(cell)
    return repr(text if len(text) <= 40 else f"{text[:37]}...")


def listed(names: list[str], most: int = 30) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def spans(numbers: Iterable[int]) -> str:
    """Ascending numbers as an option takes them, such as 1,3-7."""
    pairs = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in run] for _, run in pairs]
    return ",".join(str(run[0]) + f"-{run[-1]}" * (len(run) > 1) for run in runs)


def numbered(width: int) -> list[str]:
    return [f"column_{number + 1}" for number in range(width)]


def _loose(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


@dataclass
class Table:
    """Columns go by position, because a header's names may be empty or repeated."""

    header: list[str]
    cells: pl.DataFrame | Array  # an array stays as it is, and may be on disk
    dialect: Dialect | None = None  # of a text file
    lines: Array | None = None  # where each row starts in a text file
    shape: tuple[int, ...] = (-1,)  # of the labels: an image's are a map
    labels: Array | None = None  # classes from another array of a .npz file
    notes: list[str] = field(default_factory=list)

    @functools.cached_property
    def names(self) -> list[str]:
        """Distinct and not empty."""
        names = [name.strip() for name in self.header]
        uses, taken = collections.Counter(names), set(names)
        for column, name in enumerate(names):
            if not name or uses[name] > 1:
                while names[column] in taken:
                    names[column] = f"{names[column] or 'column'}_{column + 1}"
                taken.add(names[column])
        return names

    def place(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"

    def cell(self, row: int, column: int) -> str:
        """As it was written, or with the fewest digits that its type needs."""
        if isinstance(self.cells, pl.DataFrame):
            return str(self.cells.to_series(column)[int(row) :][:1].to_numpy()[0]).strip()
        return str(self.cells[row, column])

    def _named(self, text: str) -> list[int]:
        exact = [i for i, name in enumerate(self.names) if name == text]
        found = exact or [i for i, name in enumerate(self.header) if _loose(name) == _loose(text)]
        if len(found) > 1:
            numbers = " or ".join(str(column + 1) for column in found)
            names = " or ".join(repr(self.names[column]) for column in found)
            raise ValueError(f"{quoted(text)} may be column {numbers}: give {names}")
        return found

    def find(self, lists: list[str] | None, option: str) -> list[int]:
        """The columns that an option names. A name goes before a list, and before a number."""
        found: list[int] = []
        for text in lists or ():
            for part in [text] if self._named(text) else text.split(","):
                span = numbers_in(part)
                if named := self._named(part.strip()):
                    found += named
                elif span and span[0] >= 1 and span[-1] <= len(self.header):
                    found += [number - 1 for number in span]
                else:
                    raise ValueError(
                        f"{option}: there is no column {quoted(part)}. Give a number from 1 to "
                        f"{len(self.header)}, or one of {listed(self.names)}"
                    )
        return sorted(set(found))

    def frame(self) -> pl.DataFrame:
        if isinstance(self.cells, pl.DataFrame):
            return self.cells
        return pl.DataFrame(
            [as_series(*pair) for pair in zip(self.names, self.cells.T, strict=True)]
        )


def as_series(name: str, values: Array) -> pl.Series:
    if values.dtype.kind == "S":
        values = values.astype(str)
    return pl.Series(name, values.astype(values.dtype.newbyteorder("=")))
