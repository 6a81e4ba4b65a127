"""Exact principal axes, from a symmetric eigenproblem. Call under `serial_blas`.

A function may give more than the `count` that it was asked for. It gives None if the last of those
has lost its digits, and `_graded` then finds them.
"""

import contextlib

import numpy as np
import scipy.linalg
from scipy.linalg.blas import dsymv, dsyrk
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from fastpr._core.checks import Array
from fastpr._core.linalg import eigh
from fastpr._core.outer import lower_gram, mixed_rows
from fastpr.features._graded import Axes, completed

RESOLVED = 1e-7  # an eigenvalue this far below the first has lost seven digits


def _by_lanczos(lower: Array, count: int) -> tuple[Array, Array]:
    """Raises unless a Cholesky factor shows that no greater eigenvalue was missed."""
    size, upper = len(lower), np.ascontiguousarray(lower).T
    product = LinearOperator(lower.shape, lambda x: dsymv(1.0, upper, x), dtype=float)
    start = np.random.default_rng(0).normal(size=size)
    values, axes = eigsh(
        product, count, which="LA", v0=start, ncv=2 * count + 24, tol=1e-13, maxiter=40
    )
    if not values[0] > RESOLVED * values[-1]:
        raise np.linalg.LinAlgError
    rest = dsyrk(1.0, axes * np.sqrt(values), -1.0, upper)
    rest[np.diag_indices(size)] += values[0] + 1e-12 * values[-1]
    scipy.linalg.cho_factor(rest, overwrite_a=True, check_finite=False)
    return values, axes


def _leading(lower: Array, count: int) -> tuple[Array, Array]:
    size, found = len(lower), None
    largest = float(lower.diagonal().max()) or 1.0
    if size >= 200 and count <= size // (16 if size < 600 else 10):
        with contextlib.suppress(ArpackError, np.linalg.LinAlgError):
            found = _by_lanczos(lower / largest, count)
    if found is None and size >= 100 and count <= size // 6:
        found = scipy.linalg.eigh(lower / largest, subset_by_index=(size - count, size - 1))
    values, axes = eigh(lower / largest) if found is None else found
    return np.maximum(values[::-1], 0) * largest, axes.T[::-1]


def axes_of_scatter(scatter: Array, count: int) -> Axes | None:
    values, directions = _leading(scatter, count)
    return Axes(values, directions) if values[count - 1] > RESOLVED * values[0] else None


def axes_of_rows(rows: Array, origin: Array, offset: Array, count: int) -> Axes | None:
    """Of fewer rows than columns, less `origin` and `offset`, through their Gram matrix."""
    is_centred = bool(origin.any() or offset.any())
    known = min(count, len(rows) - is_centred)  # centring costs one dimension
    values, mixes = _leading(lower_gram(rows, origin, offset), max(1, known))
    if not known or values[known - 1] <= RESOLVED * values[0]:
        return None
    directions = mixed_rows(mixes[:known] / np.sqrt(values[:known, None]), rows, origin, offset)
    values[known:] = 0
    return Axes(values[:count], completed(directions, count))


def peak_signs(axes: Array) -> Array:
    """Of each axis's entries that tie for the greatest magnitude, the sign of the first."""
    sizes = np.abs(axes)
    peaks = (sizes >= sizes.max(axis=1, keepdims=True) * (1 - 1e-9)).argmax(axis=1)
    return np.copysign(1, axes[np.arange(len(axes)), peaks])
