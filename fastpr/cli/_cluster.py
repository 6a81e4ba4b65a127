"""`fastpr cluster`."""

import argparse
import itertools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from fastpr import cluster
from fastpr._core.checks import Array
from fastpr.cli._arguments import UsageError, given, is_angular, options_named, refuse
from fastpr.cli._dataset import Dataset, blocks, prepare
from fastpr.cli._read import read_table
from fastpr.cli._report import show
from fastpr.cli._table import counted, quoted
from fastpr.cli._write import TABLES, check_cells, check_paths, picture, replacing, write_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ITERATIVE = ("random_state", "max_iter", "tol")
_RULES = ("min_size", "split_std", "merge_distance", "max_merges", "min_clusters", "max_clusters")
_LINKAGE = ("metric", "height", "max_memory")
_OPTIONS = {
    "kmeans": (*_ITERATIVE, "metric", "n_init", "refine"),
    "isodata": (*_ITERATIVE, *_RULES),
    "flexible": (*_LINKAGE, "beta"),
    "flexible_average": (*_LINKAGE, "beta"),
}
_SHOWN_CLUSTERS, _SHOWN_COLUMNS = 50, 6
_MOST_DIGITS = 12  # Centres that agree in as many may differ only by rounding.
_SAMPLE_ROWS, _DOMINANT_SHARE = 2000, 0.9


class Found(NamedTuple):
    labels: Array
    centers: Array  # in the units of `Dataset.values`
    details: dict[str, Any]
    tree: Array | None = None


def _method_options(args: argparse.Namespace) -> dict[str, Any]:
    own = _OPTIONS.get(args.method, _LINKAGE)
    others = [name for names in _OPTIONS.values() for name in names if name not in own]
    # A linkage repeats under any seed, so one command line serves every method.
    refuse(args, [name for name in others if name != "random_state"], f"--method {args.method}")
    if args.metric == "precomputed":
        raise UsageError("the file must hold rows: for distances, call fastpr.cluster.linkage")
    if args.n_clusters is not None and args.height is not None:
        raise UsageError("give -k or --height, not both")
    if args.n_clusters is None and args.height is None:
        raise UsageError(
            "give the number of clusters with -k" + ", or --height" * ("height" in own)
        )
    if args.n_clusters is not None and args.n_clusters < 1:
        raise UsageError(f"-k must be at least 1, got {args.n_clusters}")
    if args.height is not None and not args.height >= 0:
        raise UsageError(f"--height must be at least 0, got {args.height}")
    return given(args, [name for name in own if name != "height"])


def _means(rows: Array, labels: Array, count: int) -> Array:
    """NaN for a cluster that has no rows."""
    sizes, width = np.bincount(labels, minlength=count), rows.shape[1]
    sums = np.zeros(count * width)
    for block in blocks(rows):
        cells = labels[block, None].astype(np.intp) * width + np.arange(width)
        shares = rows[block] / sizes[labels[block], None]  # so that no sum overflows
        sums += np.bincount(cells.ravel(), shares.astype(float, copy=False).ravel(), len(sums))
    return np.where(sizes[:, None] > 0, sums.reshape(count, width), np.nan)


def _fit(data: Dataset, args: argparse.Namespace, options: dict[str, Any]) -> Found:
    rows, verbose = data.rows, sys.stderr.isatty()
    if args.method in ("kmeans", "isodata"):
        options = {"random_state": 0, **options}
        result = getattr(cluster, args.method)(rows, args.n_clusters, verbose=verbose, **options)
        details = {"inertia": result.inertia, "iterations": result.n_iter}
        centers = result.centers
        if args.standardize or is_angular(args):
            centers = _means(data.values, result.labels, len(centers))
        return Found(result.labels, centers, details | {"seed": options["random_state"]})
    tree = cluster.linkage(rows, args.method, verbose=verbose, **options)
    labels = cluster.cut(tree, args.n_clusters, args.height)
    return Found(labels, _means(data.values, labels, labels.max() + 1), {}, tree)


def _note_dominance(data: Dataset) -> None:
    some = data.rows[:: 1 + len(data.rows) // _SAMPLE_ROWS].astype(float)
    with np.errstate(all="ignore"):
        extremes = data.extremes.astype(float)
        size = np.abs(extremes).max()
        # A far value that the sample missed adds at least this much.
        least = np.square(extremes[1] / size - extremes[0] / size) / (2 * len(data.rows))
        variances = np.maximum((some / size).var(axis=0), least)
        shares = variances / variances.sum()
    if len(shares) > 1 and shares.max() > _DOMINANT_SHARE:
        data.table.notes.append(
            f"{quoted(data.names[shares.argmax()])} has over {_DOMINANT_SHARE:.0%} of the variance."
            " --standardize gives the columns equal weight."
        )


def _scatter(
    ax: "Axes", rows: Array, labels: Array, centers: Array, args: argparse.Namespace
) -> None:
    from fastpr import plot

    has_centers = not is_angular(args) and np.isfinite(centers).all()
    plot.clusters(rows, labels, centers=centers if has_centers else None, ax=ax)


def _draw(ax: "Axes", data: Dataset, found: Found, labels: Array, args: argparse.Namespace) -> None:
    from fastpr import plot
    from fastpr.plot._rows import add_legend, name_axes
    from fastpr.plot._style import colours_of

    if labels.ndim == 2:
        step, numbers = 1 + max(labels.shape) // 2000, np.arange(len(found.centers))
        colours = colours_of(np.append(numbers, -1))
        ax.imshow(colours[labels[::step, ::step]], interpolation="nearest")
        ax.set_axis_off()
        add_legend(ax, "cluster", [str(number) for number in numbers], colours[:-1])
    elif found.tree is not None:
        rows = np.flatnonzero(data.complete) + 1
        plot.dendrogram(found.tree, args.n_clusters, args.height, labels=rows, ax=ax)
    elif len(data.used) > 2:  # The plot turns the rows, so it needs them as they were used.
        centers = _means(data.rows, found.labels, len(found.centers))
        _scatter(ax, data.rows, found.labels, centers, args)
    else:
        _scatter(ax, data.values, found.labels, found.centers, args)
        starts = np.zeros(len(data.used)) if data.origin is None else data.origin
        pairs = zip(data.names, starts.tolist(), strict=True)
        names = [name + f", less {start:.0f}" * (start != 0) for name, start in pairs]
        name_axes(ax, *[*names, ax.get_ylabel()][:2])


def _save(data: Dataset, labels: Array, args: argparse.Namespace) -> None:
    if args.output.suffix.lower() == ".npy":
        with replacing(args.output) as file:
            np.save(file, labels)
        return
    table, taken = data.table, {name.lower() for name in data.table.names}
    names = itertools.chain(["cluster"], (f"cluster_{number}" for number in itertools.count(2)))
    if (name := next(name for name in names if name not in taken)) != "cluster":
        table.notes.append(f"The file has a cluster column already, so the new one is {name}.")
    measured = () if data.totals or args.na else set(data.used)
    write_table(
        table, list(range(len(table.header))), {name: pl.Series(labels.ravel())}, measured, args
    )


def _number(value: float, digits: int) -> str:
    """Large whole parts, such as timestamps, are written in full."""
    is_whole = 10 ** (digits - 1) <= abs(value) < 2**64
    return f"{round(value):,}" if is_whole else f"{value:,.{digits}g}"


def _numbers(values: Sequence[float]) -> list[str]:
    """With four digits, or the few more that tell them apart."""
    for digits in range(4, _MOST_DIGITS + 1):
        texts = [_number(value, digits) for value in values]
        if len(set(texts)) >= len({f"{value:.{_MOST_DIGITS}g}" for value in values}):
            break
    return texts


def _in_file_units(centers: Array, origin: Array | None) -> Array:
    """Those among large integers are the nearest integers, because floats would lose digits."""
    if origin is None:
        return centers
    exact = centers.astype(object)
    for row, column in np.argwhere(np.isfinite(centers) & (origin != 0)):
        exact[row, column] = int(origin[column]) + round(centers[row, column])
    return exact


def _report(data: Dataset, found: Found, args: argparse.Namespace) -> None:
    sizes = np.bincount(found.labels, minlength=len(found.centers))
    centers = _in_file_units(found.centers, data.origin)
    columns = map(_numbers, centers[:_SHOWN_CLUSTERS, :_SHOWN_COLUMNS].T.tolist())
    grid = [["cluster", "rows", "share", *data.names[:_SHOWN_COLUMNS]]]
    for number, (size, *means) in enumerate(zip(sizes, *columns, strict=False)):
        grid.append([str(number), f"{size:,}", f"{size / len(data.rows):.1%}", *means])
    lines = [f"{args.method} found {counted(len(sizes), 'cluster')}"]
    if found.details:
        steps, inertia = counted(found.details["iterations"], "iteration"), found.details["inertia"]
        lines[0] += f" in {steps}, with inertia {_numbers([inertia])[0]}"
    if len(sizes) > _SHOWN_CLUSTERS or len(data.used) > _SHOWN_COLUMNS:
        lines.append("The table has the first clusters and columns, and --json has them all.")
    result = {"method": args.method, "n_clusters": len(sizes), "sizes": sizes, "centers": centers}
    show(data, args, result | found.details, "given cluster -1", lines, grid)


def run(args: argparse.Namespace) -> None:
    options = _method_options(args)
    check_paths(args, (*TABLES, ".npy"))
    table = read_table(args)
    check_cells(table, args.output)
    data = prepare(table, args)
    if len(data.rows) < (args.n_clusters or 1):
        raise ValueError(
            f"-k is {args.n_clusters}, with only {counted(len(data.rows), 'complete row')}"
        )
    with options_named(args), data.naming_places():
        found = _fit(data, args, options)
    if not args.standardize and args.metric in (None, "euclidean"):
        _note_dominance(data)
    labels = np.full(len(data.complete), -1, np.int32)
    labels[data.complete] = found.labels
    labels = labels.reshape(table.shape)
    if args.plot:
        with picture(args.plot) as ax:
            _draw(ax, data, found, labels, args)
    if args.output:
        _save(data, labels, args)
    _report(data, found, args)
