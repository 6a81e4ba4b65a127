"""Labels of any type, as the numbers that kernels take."""

import collections
import functools
import itertools
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastpr._core.checks import FLOAT64, Array, as_floats, as_table
from fastpr._core.dask_input import collected, delayed_parts, is_lazy, joined_parts
from fastpr._core.data import is_dask
from fastpr._core.distinct import Distinct, close_distinct, few_distinct
from fastpr._core.frames import as_array, as_numbers

_LEAST_HASHED = 10_000  # fewer labels are not worth loading a kernel for


class Labels(NamedTuple):
    names: Array  # ascending
    codes: Array  # int32: each row's place in `names`
    counts: Array


class _MissingLabelError(Exception):
    """Holds the label. `as_labels` words the message."""


def label_array(labels: Any, n_rows: int | None = None, name: str = "labels") -> Array:
    """One label for each row, without any mask. A single column counts."""
    values = as_array(collected(labels, name))
    is_text = isinstance(labels, list | tuple) and values.dtype.kind in "US"
    if is_text and any(issubclass(kind, numbers.Number) for kind in set(map(type, labels))):
        values = np.array(labels, object)  # NumPy made strings of the numbers, and of NaN
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1 or n_rows not in (None, len(values)):
        size = "n" if n_rows is None else n_rows
        raise ValueError(f"{name} must have shape ({size},), one for each row, got {values.shape}")
    return values


def is_missing(label: Any) -> bool:
    is_itself = label == label  # pandas' NA answers NA
    return label is None or not (isinstance(is_itself, bool | np.bool_) and is_itself)


def _narrowed(names: Array) -> Array:
    """Plain numbers get a type of their own, since scikit-learn takes only text as objects."""
    is_plain = all(
        type(name) in (bool, int, float) or isinstance(name, np.generic) for name in names
    )
    numeric = as_numbers(names) if is_plain and len(names) else None
    return names if numeric is None else numeric


def _distinct_objects(values: Array) -> Distinct:
    """A dictionary finds the distinct ones, so that only they are sorted."""
    seen: dict[Any, int] = collections.defaultdict(itertools.count().__next__)
    order = np.fromiter(map(seen.__getitem__, values.tolist()), np.intp, len(values))
    for label in filter(is_missing, seen):
        raise _MissingLabelError(label)
    names, places = np.unique(np.fromiter(seen, object, len(seen)), return_inverse=True)
    codes = places.astype(np.int32).take(order)
    return _narrowed(names), codes, np.bincount(codes)


def _distinct(values: Array) -> Distinct:
    if values.dtype == object:
        return _distinct_objects(values)
    is_whole = values.dtype.kind in "ib" or (values.dtype.kind == "u" and values.itemsize < 8)
    if is_whole and len(values) and (found := close_distinct(values)):
        return found
    names, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    for label in names[names != names]:
        raise _MissingLabelError(label)
    return names, codes, counts


def as_labels(labels: Any, n_rows: int | None, name: str = "labels") -> Labels:
    labels = collected(labels, name)
    values = label_array(labels, n_rows, name)
    is_long = len(values) >= _LEAST_HASHED and values.dtype.kind in "biufmMSUO" and values.itemsize
    try:
        if isinstance(labels, np.ma.MaskedArray) and np.ma.is_masked(labels):
            raise _MissingLabelError("masked")
        names, codes, counts = (is_long and few_distinct(values, _distinct)) or _distinct(values)
    except _MissingLabelError as error:
        raise ValueError(f"{name} has missing values ({error}): drop those rows") from None
    except TypeError as error:
        raise ValueError(f"{name} must be of one type, with none missing: {error}") from error
    return Labels(names, codes.astype(np.int32, copy=False), counts)


def _differ(values: Array, label: Any) -> Array:
    """Which are not this label, which may be NaN or pandas' NA. Neither equals itself."""
    if not is_missing(label):
        return values != label
    if values.dtype == object and not isinstance(label == label, bool | np.bool_):
        return np.array([not is_missing(value) for value in values], bool)
    return values == values


def as_decisions(predicted: Any, n_rows: int, reject_label: Any, name: str) -> Labels:
    """Labels in which a rejection, which is masked or `reject_label`, has the code len(names)."""
    predicted = collected(predicted, name)
    values = label_array(predicted, n_rows, name)
    accepted = np.ones(n_rows, bool)
    if isinstance(predicted, np.ma.MaskedArray) and np.ma.is_masked(predicted):
        accepted = ~np.ma.getmaskarray(predicted).reshape(n_rows)
        values = values.compress(accepted)
    if reject_label is not None:
        if np.ndim(reject_label):
            raise ValueError(f"reject_label must be one label, got {reject_label!r}")
        try:
            is_class = _differ(values, reject_label)
        except TypeError as error:
            raise ValueError(f"{name} has missing values: mask them, or drop those rows") from error
        accepted[accepted.copy()], values = is_class, values.compress(is_class)
    labels = as_labels(values, len(values), name)
    if len(values) == n_rows:
        return labels
    codes = np.full(n_rows, len(labels.names), np.int32)
    codes[np.flatnonzero(accepted)] = labels.codes
    return labels._replace(codes=codes)


def _concatenated(*parts: Array) -> Array:
    """As objects if NumPy would change some labels to give them one type."""
    kinds = {part.dtype.kind for part in parts}
    is_alike = len(kinds) == 1 or (kinds <= set("biuf") and kinds != set("iu"))
    return np.concatenate(parts, dtype=None if is_alike else object)


def shared_classes(known: Array, predicted: Array, name: str) -> tuple[Array, Array, Array]:
    """The union of the known classes and those predicted, and the places of each in it."""
    both = known if len(known) else predicted
    if len(known) and len(predicted):
        both = _concatenated(known, predicted)
    names, places, _ = as_labels(both, len(both), name)
    new = np.delete(names, places[: len(known)])
    if predicted.dtype.kind == "f" and any(not float(label).is_integer() for label in new):
        raise ValueError("the predictions are continuous: pass classes, and not scores")
    return names, places[: len(known)], places[len(known) :]


def printable(label: Any) -> str:
    """The label's text, with escapes for control characters and others that do not print."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(label))


def looked_up(table: Array, codes: Any) -> Any:
    """`table[codes]`, lazily for Dask codes."""
    return codes.map_blocks(table.take, meta=table[:0]) if is_dask(codes) else table.take(codes)


def _without_codes(labels: Labels) -> tuple[Array, int]:
    return labels.names, len(labels.codes)


def _renumbered(labels: Labels, places: Array) -> Array:
    return places.take(labels.codes)


def _lazy_codes(y: Any) -> tuple[Array, Any]:
    """Each block is computed once and checked where it is. Only its classes travel."""
    from dask.base import compute, persist
    from dask.delayed import delayed

    parts = persist(*delayed_parts(y, "y", functools.partial(as_labels, n_rows=None, name="y")))
    found, lengths = zip(*compute(*map(delayed(_without_codes), parts)), strict=True)
    filled = [names for names in found if len(names)] or found
    classes = as_labels(_concatenated(*filled), None, "y")
    places = np.split(classes.codes, np.cumsum([len(names) for names in found[:-1]], dtype=int))
    codes = list(map(delayed(_renumbered), parts, places))
    return classes.names, joined_parts(codes, lengths, np.int32)


def class_codes(y: Any, rows: Any) -> tuple[Array, Any]:
    """The classes, and each row's number. Dask labels of Dask rows stay where they are."""
    if is_lazy(y) and is_dask(rows):
        return _lazy_codes(y)
    return as_labels(y, rows.shape[0] if rows.shape[0] >= 0 else None)[:2]  # Dask may not know


def checked_lazily(y: Any, check: Callable[[Any], Any]) -> Any:
    """A Dask array of what `check` gives for each block of Dask labels. They may have any type."""
    parts = delayed_parts(y, "y", check)
    lengths = y.chunks[0] if is_dask(y) else [math.nan] * len(parts)
    return joined_parts(parts, lengths, object)


def codes_in(classes: Array, y: Any, rows: Any) -> Any:
    """The place in `classes`, which need not be sorted, of each row's label."""
    names, codes = class_codes(y, rows)
    places = {name: place for place, name in enumerate(classes.tolist())}
    if unknown := [name for name in names.tolist() if name not in places]:
        raise ValueError(f"y has the label {unknown[0]!r}, which is not in classes={classes}")
    return looked_up(np.array([places[name] for name in names.tolist()], np.int32), codes)


def is_label_matrix(y: Any) -> bool:
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1


def label_matrix(y: Any, n_rows: int, classes: Any = None) -> Array:
    """Several labels a row, as int32 columns of 0 and 1. Their classes are their numbers."""
    table = as_floats(as_table(y.toarray() if hasattr(y, "toarray") else y, "y"), FLOAT64, "y")
    if len(table) != n_rows or not ((table == 0) | (table == 1)).all():
        raise ValueError(f"y with several columns must have {n_rows} rows of only 0 and 1")
    if classes is not None and not np.array_equal(classes, known := np.arange(table.shape[1])):
        raise ValueError(f"classes of a matrix y are its columns, {known}: leave them out")
    return table.astype(np.int32)


def require_countable(y: Array) -> None:
    """Float labels must fit an integer, which scikit-learn casts them to."""
    if y.dtype.kind == "f" and not (largest := float(np.abs(y).max(initial=0))) < 2.0**63:
        what = "NaN" if math.isnan(largest) else "infinity, or a value too large to be a label"
        raise ValueError(f"y contains {what}: drop those rows")
