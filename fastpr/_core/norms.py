"""Row norms and unit rows, which turn cosine and correlation into Euclidean distance."""

import math

import numpy as np

from fastpr._core.checks import Array, frozen, storage_type
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.simd import (
    F64,
    Memory,
    Value,
    Variable,
    full,
    sqrt,
    strips,
    traced,
    when,
    where,
)
from fastpr._core.target import LANES_64
from fastpr._core.terms import Product
from fastpr._core.tile import pair, row_strip

_TASK_ITEMS = 1 << 15
_SAFE = 1e100  # the squares of magnitudes within this factor of 1 are normal numbers


@traced()
def _normalise_row(
    rows: Memory, row: Value, roots: Memory, centre: Value, gains: Memory, out: Memory
) -> None:
    """`roots` has the square roots of the features' weights, which sum to 1 for centring."""
    width, read = rows.shape[1], row_strip(rows, row, in_order=True)
    # The first value goes before the mean does, so that a large offset costs no digits.
    first = where(centre, rows[row * width], 0).astype(F64)
    mean = Variable(full(0, F64))

    def centred(at: Value, lanes: int, mask: Value | None) -> Value:
        values = read(at, lanes, mask).astype(F64) - first - mean.value
        return values * roots.load(at, lanes, mask)

    with when(centre):
        mean.value = pair(Product(), width, centred, roots.load)
    gain = 1 / sqrt(pair(Product(), width, centred, centred))
    gains[row] = gain
    with when(out.size > 0):
        for at, mask in strips(width, LANES_64):
            out.store(row * width + at, centred(at, LANES_64, mask) * gain, mask)


@kernel
def normalise(
    job: Job, rows: Array, task_rows: int, roots: Array, centre: bool, gains: Array, out: Array
) -> None:
    for task in job:
        for row in range(task * task_rows, min((task + 1) * task_rows, len(rows))):
            _normalise_row(rows, row, roots, centre, gains, out)


def inverse_norms(
    rows: Array,
    roots: Array | None = None,
    centre: bool = False,
    out: Array | None = None,
    kept: Array | None = None,
) -> tuple[Array, Array]:
    """The rows, and one over the norm of each (or each one `kept`), which may be infinite.

    `out` gets the unit rows. If a norm nears the float limits, the rows are a rescaled copy.
    """
    gains, task_rows = np.empty(len(rows)), max(1, _TASK_ITEMS // rows.shape[1])
    roots = np.ones(rows.shape[1]) if roots is None else roots
    if centre:
        roots = roots / math.sqrt(np.square(roots).sum())
    out = np.empty((0, 0), storage_type(rows)) if out is None else out

    def measure(rows: Array) -> Array:
        cost = len(rows) * 8 + rows.size / 4
        normalise(-(-len(rows) // task_rows), cost, rows, task_rows, roots, centre, gains, out)
        return frozen(gains if kept is None else gains[kept])

    found = measure(rows)
    if (
        not len(found)
        or rows.dtype != np.float64
        or (found.min() > 1 / _SAFE and found.max() < _SAFE)
    ):
        return rows, found
    rows = frozen(np.ldexp(rows, -np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1]))
    return rows, measure(rows)


def require_directions(
    gains: Array, name: str, centre: bool = False, row_numbers: Array | range | None = None
) -> None:
    if len(gains) and not gains.max() < math.inf:
        row = int(np.argmin(np.isfinite(gains)))
        what, metric = ("constant", "correlation") if centre else ("all zero", "cosine")
        raise ValueError(
            f"row {row if row_numbers is None else row_numbers[row]} of {name} is {what}, so its "
            f"{metric} distance is undefined: drop the row, or use another metric"
        )
