"""The labels that a rule can give: the classes, and one for a rejection that is none of them."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastpr._core.checks import INTEGER, Array


def _spare_labels(classes: Array) -> Iterator[Any]:
    """Of the classes' own sort, so that metrics can compare and order them."""
    if classes.dtype.kind in "mM":
        return iter([classes.dtype.type("NaT")])
    if not isinstance(classes[0], str | bytes):
        return itertools.count(-1, -1)
    words = ("rejected" + "_" * length for length in itertools.count())
    return words if isinstance(classes[0], str) else map(str.encode, words)


def _type_for(classes: Array, label: Any) -> np.dtype[Any]:
    """Integers and strings widen to hold one more of their sort."""
    kind = classes.dtype.kind
    if kind in "biu" and isinstance(label, INTEGER):
        low, high = min(int(classes.min()), int(label)), max(int(classes.max()), int(label))
        options: list[Any] = [classes.dtype, *map(np.dtype, ("i1", "i2", "i4", "i8"))]
        for dtype in options:
            if dtype.kind != "b" and np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return dtype
        return np.dtype(object)
    if kind in "US" and np.asarray(label).dtype.kind == kind:
        return np.promote_types(classes.dtype, np.asarray(label).dtype)
    return classes.dtype


def outcomes_of(classes: Array, label: Any) -> Array:
    """The classes followed by `label` or, if that is None, by a spare one."""
    names = classes.tolist()
    if label is None:
        label = next(spare for spare in _spare_labels(classes) if spare not in names)
    if np.ndim(label):
        raise ValueError(f"reject_label must be a single label, got {label!r}")
    outcomes = np.append(classes, classes[:1]).astype(_type_for(classes, label))
    try:
        with np.errstate(all="ignore"):
            outcomes[-1] = label
        kept = outcomes[-1:].tolist()[0] if classes.dtype.kind not in "mM" else outcomes[-1]
        is_intact = bool(kept == label or (kept != kept and label != label))
    except (TypeError, ValueError, OverflowError):
        is_intact = False
    if not is_intact:
        raise ValueError(
            f"reject_label={label!r} would be changed by the classes' dtype, {classes.dtype}: "
            "choose a label of their type, or leave it out for a masked array"
        )
    if (outcomes[:-1] == outcomes[-1:]).any():
        raise ValueError(f"reject_label={label!r} equals a class: choose another")
    return outcomes
