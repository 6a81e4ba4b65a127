"""Small matrices in one compiled call, because the general route's Python would outlast them.

It runs the general route's own kernels, so the bits are the same, apart from the last of estimated
variances. Anything out of the ordinary, such as NaN or a value that needs scaling, is left to
that route.
"""

import functools
from typing import Any

import numpy as np

from fastpr._core.checks import FLOAT32, FLOAT64, Array, frozen, scan_run
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job, fan_out, scratch
from fastpr._core.norms import normalise
from fastpr._core.terms import Absolute, Largest, Mismatch, Squared
from fastpr.distance._fill import Grid, fill_tiles, goes_by_pairs

_MOST_WORK = 1 << 20  # pairs times (features + 12)
_ANGULAR = Squared(None, False, 0.5)
_TERMS: dict[str, Any] = {
    "euclidean": Squared(None, True),
    "sqeuclidean": Squared(None, False),
    "cityblock": Absolute(),
    "chebyshev": Largest(),
    "hamming": Mismatch,
    "seuclidean": Squared,
    "cosine": _ANGULAR,
    "correlation": _ANGULAR,
}
_calls: dict[tuple[Any, ...], Any] = {}


@helper
def are_moderate(job: Job, A: Array, B: Array) -> bool:
    """Whether any sum of squared differences is safe in their type, and integers were exact."""
    extents = scratch(job, 6, np.float64)
    scan_run(A, 0, A.size, extents, 0)
    scan_run(B, 0, B.size, extents, 3)
    least = 1e-10 if A.itemsize == 4 else 1e-100
    return extents[0] + extents[3] < 1e14 and min(extents[1], extents[4]) > least


_fill_body, _normalise_body = fill_tiles.body, normalise.body


@helper
def fill_serially(term: Any, is_condensed: bool, A: Array, B: Array, out: Array) -> None:
    grid = Grid(is_condensed, len(A), (len(B) + 31) // 32 * 32)
    fan_out((0, 1), _fill_body, 1, (term, grid, A, B, out, out))


@kernel
def _fill(job: Job, term: Any, is_condensed: bool, A: Array, B: Array, out: Array) -> None:
    out[0] = -1
    if are_moderate(job, A, B):
        fill_serially(term, is_condensed, A, B, out)


@kernel
def _fill_angles(job: Job, term: Any, options: Any, A: Array, B: Array, out: Array) -> None:
    (is_condensed, centre, roots, units), out[0] = options, -1
    if are_moderate(job, A, B):
        gains = scratch(job, len(units), np.float64)
        for rows, top in (A, 0), (B, len(A)):
            args = rows, len(rows), roots, centre, gains[top:], units[top:]
            fan_out((0, 1), _normalise_body, 1, args)
        for gain in gains:
            if not gain < 1e100:
                return
        fill_serially(term, is_condensed, units[: len(A)], units[len(A) :], out)


@kernel
def _fill_standardised(
    job: Job, term: Any, is_condensed: bool, A: Array, B: Array, out: Array
) -> None:
    """It writes the term's scales first, from the rows of B and, unless they are the same, of A."""
    out[0], extra = -1, 0 if is_condensed else len(A)
    if not are_moderate(job, A, B):
        return
    for column in range(A.shape[1]):
        origin, mean, squares = np.float64(B[0, column]), 0.0, 0.0
        for row in range(len(B) + extra):
            mean += (B[row, column] if row < len(B) else A[row - len(B), column]) - origin
        mean /= len(B) + extra
        for row in range(len(B) + extra):
            gap = (B[row, column] if row < len(B) else A[row - len(B), column]) - origin - mean
            squares += gap * gap
        if not squares:
            return
        term.scales[column] = np.sqrt((len(B) + extra - 1) / squares)
    fill_serially(term, is_condensed, A, B, out)


@functools.lru_cache(maxsize=8)
def _roots(width: int, centre: bool) -> Array:
    return np.ones(width) / (width**0.5 if centre else 1)


def plain_floats(rows: Any, dtype: np.dtype[Any]) -> Array | None:
    """The rows as kernels take them, if they are an ordinary small table."""
    if type(rows) is not np.ndarray or rows.ndim != 2 or not 0 < rows.size < _MOST_WORK:
        return None
    if rows.dtype is dtype and (flags := rows.flags).c_contiguous and flags.aligned:
        return rows
    return rows.astype(dtype, "C") if rows.dtype.kind in "iuf" and rows.itemsize <= 8 else None


def small_matrix(XA: Any, XB: Any, metric: Any, is_condensed: bool) -> Array | None:
    """The flat matrix, or None if this route does not serve."""
    if type(metric) is not str or (term := _TERMS.get(metric)) is None:
        return None
    if type(XA) is not np.ndarray or type(XB) is not np.ndarray or XA.ndim != 2 or XB.ndim != 2:
        return None
    (m, width), (n, other) = XA.shape, XB.shape
    if width != other or n < 2 or m * n * (width + 12) > _MOST_WORK or goes_by_pairs(m, n, width):
        return None
    dtype: np.dtype[Any] = FLOAT64
    if XA.itemsize < 8 and XB.itemsize < 8 and XA.dtype.kind == XB.dtype.kind == "f":
        dtype = FLOAT32
    A, B = plain_floats(XA, dtype), plain_floats(XB, dtype)
    if A is None or B is None:
        return None
    out = np.empty(n * (n - 1) // 2 if is_condensed else m * n, dtype)
    options: Any = is_condensed
    if term is _ANGULAR:
        centre = metric == "correlation"
        options = is_condensed, centre, _roots(width, centre), np.empty((m + n, width), dtype)
    elif term is Mismatch:
        term = Mismatch(None, float(width))
    elif term is Squared:
        term = Squared(np.empty(width), True)
    if (call := _calls.get((metric, dtype))) is None:
        chosen = _fill_standardised if metric == "seuclidean" else _fill
        chosen = _fill_angles if term is _ANGULAR else chosen
        call = _calls[metric, dtype] = chosen.entry_for((term, options, frozen(A), frozen(B), out))
    call(0, 1, 0, 1, (term, options, A, B, out))
    return out if out.item(0) >= 0 else None
