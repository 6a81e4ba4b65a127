"""`fastpr cluster`."""

import argparse
import itertools
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from fastpr import cluster
from fastpr._core.checks import Array
from fastpr.cli._arguments import UsageError, given, options_named, refuse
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
_SAMPLE_ROWS, _DOMINANT_SHARE = 2000, 0.9


class Found(NamedTuple):
    labels: Array
    centers: Array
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


def _means(rows: Array, labels: Array) -> Array:
    sizes = np.bincount(labels)
    means = np.zeros((len(sizes), rows.shape[1]))
    for block in blocks(rows):
        np.add.at(means, labels[block], rows[block] / sizes[labels[block], None])
    return means


def _fit(rows: Array, args: argparse.Namespace, options: dict[str, Any]) -> Found:
    verbose = sys.stderr.isatty()
    if args.method in ("kmeans", "isodata"):
        options = {"random_state": 0, **options}
        result = getattr(cluster, args.method)(rows, args.n_clusters, verbose=verbose, **options)
        details = {"inertia": result.inertia, "iterations": result.n_iter}
        return Found(result.labels, result.centers, details | {"seed": options["random_state"]})
    tree = cluster.linkage(rows, args.method, verbose=verbose, **options)
    labels = cluster.cut(tree, args.n_clusters, args.height)
    return Found(labels, _means(rows, labels), {}, tree)


def _note_dominance(data: Dataset) -> None:
    some = data.rows[:: 1 + len(data.rows) // _SAMPLE_ROWS].astype(float)
    with np.errstate(all="ignore"):
        variances = (some / np.abs(some).max()).var(axis=0)
        shares = variances / variances.sum()
    if len(shares) > 1 and shares.max() > _DOMINANT_SHARE:
        data.table.notes.append(
            f"{quoted(data.names[shares.argmax()])} has over {_DOMINANT_SHARE:.0%} of the variance."
            " --standardize gives the columns equal weight."
        )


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
    else:
        centers = None if args.metric == "cosine" else found.centers
        plot.clusters(data.rows, found.labels, centers=centers, ax=ax)
        if len(data.used) <= 2:
            names = [name + ", standardised" * args.standardize for name in data.names]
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
    measured = () if data.n_totals or args.na else set(data.used)
    write_table(
        table, list(range(len(table.header))), {name: pl.Series(labels.ravel())}, measured, args
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def _report(data: Dataset, found: Found, args: argparse.Namespace) -> None:
    sizes = np.bincount(found.labels, minlength=len(found.centers))
    is_direction = args.metric == "cosine" and found.tree is None
    centers = _means(data.rows, found.labels) if is_direction else found.centers
    centers = centers * data.scale + data.origin
    grid = [["cluster", "rows", "share", *data.names[:_SHOWN_COLUMNS]]]
    for number, (size, center) in enumerate(zip(sizes[:_SHOWN_CLUSTERS], centers, strict=False)):
        share, means = size / len(data.rows), map(_number, center[:_SHOWN_COLUMNS])
        grid.append([str(number), f"{size:,}", f"{share:.1%}", *means])
    lines = [f"{args.method} found {counted(len(sizes), 'cluster')}"]
    if found.details:
        steps, inertia = counted(found.details["iterations"], "iteration"), found.details["inertia"]
        lines[0] += f" in {steps}, with inertia {_number(inertia)}"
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
    with options_named(args):
        found = _fit(data.rows, args, options)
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
