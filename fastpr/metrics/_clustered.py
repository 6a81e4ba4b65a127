"""The rows that a score of a partition counts: those that are not masked, and are in a cluster."""

import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastpr._core.checks import Array, as_table
from fastpr._core.column_names import named_like
from fastpr._core.dask_input import collected
from fastpr._core.labels import Labels, as_decisions, as_labels, label_array
from fastpr._core.pieces import left_out

AUTO = "auto"


class Clustered(NamedTuple):
    labels: Labels  # of the rows that count
    kept: Array | None  # their numbers among all the rows, or None if all count
    shape: tuple[int, ...]  # of the labels as they were given

    def take(self, table: Array) -> Array:
        return table if self.kept is None else named_like(table[self.kept], table)

    def spread(self, values: Array) -> Array:
        """A value for every row, from those for the rows that count. The others are masked."""
        if self.kept is None:
            return values.reshape(self.shape)
        whole = np.ma.MaskedArray(np.full(math.prod(self.shape), np.nan), True, fill_value=np.nan)
        whole[self.kept] = values
        return whole.reshape(self.shape)

    @contextlib.contextmanager
    def numbering_rows(self) -> Iterator[None]:
        """An error about one of the rows that count gives its number among them all."""
        kept = self.kept
        try:
            yield
        except ValueError as error:
            if kept is not None:
                error.args = (re.sub(r"(?<=row )\d+", lambda n: str(kept[int(n[0])]), str(error)),)
            raise

    def require_partition(self) -> None:
        """For scores that compare the spread between clusters with that within them."""
        names, codes, _ = self.labels
        if 1 < len(names) < len(codes):
            return
        hint = "" if self.kept is None else " that are not left out (ignore_label=None counts -1)"
        raise ValueError(
            f"Number of labels is {len(names)}, and this score needs from 2 to one fewer than the "
            f"{len(codes)} rows{hint}"
        )


def has_no_cluster_label(names: Array) -> bool:
    """Whether the first of some ascending labels is -1, and the others are numbers from 0."""
    if names.dtype.kind not in "if" or names[:2].tolist() not in ([-1], [-1, 0]):
        return False
    return bool((names == np.round(names)).all())


def _without_first(labels: Labels) -> Labels:
    """Its rows join any others that are left out, whose code comes after the last label's."""
    count = len(labels.names) - 1
    places = np.array([count, *range(count), count], np.int32)
    return Labels(labels.names[1:], places.take(labels.codes), labels.counts[1:])


def clustered(labels: Any, shape: tuple[int, ...], absent: Array | None, ignore: Any) -> Clustered:
    """`shape` is (n,) for a table, or an image's. `absent` marks rows whatever their labels."""
    if np.ndim(ignore):
        raise ValueError(f"ignore_label must be one label, 'auto' or None, got {ignore!r}")
    is_auto = isinstance(ignore, str) and ignore == AUTO
    n_rows = math.prod(shape)
    labels = collected(labels, "labels")
    if len(shape) > 1:
        labels = np.asanyarray(labels).reshape(-1)
    if absent is not None:
        values = label_array(labels, n_rows)
        mask = np.ravel(np.ma.getmask(labels) if np.ma.isMaskedArray(labels) else False)
        labels = np.ma.MaskedArray(values, absent | mask)
    if np.ma.isMaskedArray(labels) or not (is_auto or ignore is None):
        coded = as_decisions(labels, n_rows, None if is_auto else ignore, "labels")
    else:
        coded = as_labels(labels, n_rows)
    if is_auto and has_no_cluster_label(coded.names):
        coded = _without_first(coded)
    if not len(coded.names):
        raise ValueError("X has no rows in any cluster: all are masked, or have the label left out")
    if coded.counts.sum() == n_rows:
        return Clustered(coded, None, shape)
    kept = np.flatnonzero(coded.codes < len(coded.names))
    return Clustered(coded._replace(codes=coded.codes.take(kept)), kept, shape)


def _pixels(image: Any, labels: Any) -> tuple[Any, tuple[int, ...]]:
    """The image as a table, and its shape. The map of labels shows which axis holds the bands."""
    shape = np.shape(labels)
    for axis in 2, 0, 1:
        moved = np.moveaxis(np.asanyarray(image), axis, -1)
        if moved.shape[:-1] == shape:
            return moved.reshape(math.prod(shape), moved.shape[-1]), shape
    raise ValueError(
        f"X is an image of shape {image.shape}, so labels must be a map of its pixels, but have "
        f"shape {shape}. Otherwise X must be a 2D array of rows"
    )


def clustered_rows(X: Any, labels: Any, ignore: Any) -> tuple[Array, Clustered]:
    """The whole table, or an image's pixels, without any mask, and the rows of it that count."""
    X, labels, shape = collected(X, "X"), collected(labels, "labels"), None
    if getattr(X, "ndim", 2) == 3:
        X, shape = _pixels(X, labels)
    is_masked = np.ma.isMaskedArray(X)
    table = as_table(np.asarray(X) if is_masked else X, "X")
    if not len(table):
        raise ValueError("X has no rows")
    absent = left_out(X, ()) if is_masked else None
    return table, clustered(labels, shape or (len(table),), absent, ignore)


def _among(distances: Any, n_rows: int, kept: Array) -> Any:
    """The distances among some rows, in the form that they came in."""
    matrix = distances if np.ma.isMaskedArray(distances) else np.asarray(distances)
    if matrix.shape == (n_rows, n_rows):
        return matrix[np.ix_(kept, kept)]
    if matrix.shape != (math.comb(n_rows, 2),):
        raise ValueError(
            f"X has shape {matrix.shape}, which is not that of a square or condensed distance "
            f"matrix for the {n_rows} labels"
        )
    is_kept = np.isin(np.arange(n_rows), kept)
    return matrix[np.concatenate([is_kept[row + 1 :] & is_kept[row] for row in range(n_rows)])]


def clustered_distances(distances: Any, labels: Any, ignore: Any) -> tuple[Any, Clustered]:
    """The distances among the rows that count. Only the labels can leave a row out."""
    distances, labels = collected(distances, "X"), collected(labels, "labels")
    n_rows = len(label_array(labels))
    found = clustered(labels, (n_rows,), None, ignore)
    return distances if found.kept is None else _among(distances, n_rows, found.kept), found
