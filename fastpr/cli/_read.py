"""From a path to a table, by the file's extension. Nothing is ever unpickled."""

import argparse
import zipfile
import zlib

import numpy as np
import polars as pl

from fastpr._core.checks import Array
from fastpr._core.images import bands_last, has_bands_first
from fastpr.cli._arguments import refuse
from fastpr.cli._table import Table, as_series, listed, numbered, quoted
from fastpr.cli._text import read_text

_TEXT_OPTIONS = ("encoding", "separator", "decimal", "header", "totals", "skip_lines", "keep_empty")
_UNREAD = ".xlsx .xls .ods .json .jsonl .pkl .pickle .mat .h5 .gz .bz2 .xz .zip .png .jpg .tif"


def _array_table(values: Array, band_axis: int | None) -> Table:
    if values.dtype.names and values.ndim == 1:
        names = list(values.dtype.names)
        return Table(names, pl.DataFrame([as_series(name, values[name]) for name in names]))
    if values.dtype.kind not in "biuf" or not 1 <= values.ndim <= 3 or not values.size:
        raise ValueError(
            f"the array is {values.dtype} of shape {values.shape}, and it must hold real numbers "
            "as (rows, columns) or (height, width, bands)"
        )
    if values.ndim == 3 and band_axis is None and has_bands_first(values.shape):
        raise ValueError(
            f"the image has shape {values.shape}, so its first axis looks like its bands: pass "
            "--band-axis 0 if it is, or --band-axis -1 if the bands are last"
        )
    values = bands_last(values, band_axis) if values.ndim == 3 else values.reshape(len(values), -1)
    width = values.shape[-1]
    return Table(numbered(width), values.reshape(-1, width), shape=values.shape[:-1])


def _from_archive(archive: np.lib.npyio.NpzFile, args: argparse.Namespace) -> Table:
    name, label = args.array, getattr(args, "label", None)
    names = [key for key in archive.files if key != label]
    if name is None and (len(names) == 1 or "X" in names):
        name = "X" if "X" in names else names[0]
    if name is None or name not in names:
        raise ValueError(f"choose an array with --array: the file has {listed(names) or 'none'}")
    table = _array_table(np.asarray(archive[name]), args.band_axis)
    if len(names) > 1:
        table.notes.append(f"The array is {quoted(name)}, of {listed(archive.files)}.")
    if label is not None and label in archive.files:
        table.labels = np.ravel(archive[label])
    return table


def _read_arrays(args: argparse.Namespace) -> Table:
    with args.file.open("rb") as file:
        start = file.read(6)
        file.seek(0)
        try:
            if start == np.lib.format.MAGIC_PREFIX:
                values = np.load(args.file, mmap_mode="r", allow_pickle=False)
                return _array_table(values, args.band_axis)
            if not start.startswith(b"PK"):
                raise ValueError("it is not a NumPy file")
            with np.load(file, allow_pickle=False) as archive:
                return _from_archive(archive, args)
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            is_pickled = "allow_pickle" in str(error) or "Python objects" in str(error)
            cause = "it holds Python objects, which are not safe to load" if is_pickled else error
            raise ValueError(f"cannot read {args.file}: {cause}") from error


def _read_parquet(args: argparse.Namespace) -> Table:
    with args.file.open("rb") as file:  # polars would take a path for a pattern or an address
        try:
            cells = pl.read_parquet(file)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise ValueError(f"cannot read {args.file} as Parquet: {error}") from error
    header = cells.columns
    cells.columns = numbered(cells.width)  # and a name such as ^a$ for a pattern too
    return Table(header, cells)


def read_table(args: argparse.Namespace) -> Table:
    suffix = args.file.suffix.lower()
    if suffix in _UNREAD.split():
        raise ValueError(f"cannot read {suffix} files: give CSV, TSV, Parquet, .npy or .npz")
    if suffix != ".npz":
        refuse(args, ["array"], "a file that is not .npz")
    if suffix in (".npy", ".npz", ".parquet", ".pq"):
        refuse(args, _TEXT_OPTIONS, f"a {suffix} file")
        table = _read_arrays(args) if suffix.startswith(".np") else _read_parquet(args)
    else:
        table = read_text(args)
    if len(table.shape) != 2:
        refuse(args, ["band_axis"], "a file that is not an image")
    if not len(table.cells):
        raise ValueError("the file has a header, and no rows")
    return table
