"""Exact principal axes, by the quickest route that keeps their digits. Call under `serial_blas`.

Each function gives descending sums of squares, and their axes as rows. It may give more than the
`count` that it was asked for.
"""

import contextlib

import numpy as np
import scipy.linalg
from scipy.linalg.blas import dsymv, dsyrk
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from fastpr._core.checks import Array
from fastpr._core.linalg import eigh, unit_diagonal_eigh
from fastpr._core.outer import lower_gram, mixed_rows

_EPSILON = float(np.finfo(np.float64).eps)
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


def _by_svd(factor: Array) -> tuple[Array, Array]:
    """Columns go in by falling size, which keeps the digits of the small axes."""
    order = np.argsort(-np.abs(factor).max(axis=0), kind="stable")
    axes, roots, _ = np.linalg.svd(factor.T[order], full_matrices=False)
    return roots**2, axes[order.argsort()].T


def _completed(axes: Array, rank: int, count: int) -> Array:
    """Any axes serve past the rank. These depend only on the others' span, not on rounding."""
    if rank < count:
        rest = np.random.default_rng(0).normal(size=(count - rank, axes.shape[1]))
        for _ in range(2):
            rest = np.linalg.qr((rest - rest @ axes[:rank].T @ axes[:rank]).T)[0].T
        axes[rank:count] = rest
    return axes


def axes_of_scatter(scatter: Array, count: int) -> tuple[Array, Array]:
    """An axis along which only rounding varies gets exactly zero."""
    values, axes = _leading(scatter, count)
    if values[count - 1] > RESOLVED * values[0]:
        return values, axes
    varies = np.flatnonzero(scatter.diagonal())
    scales, shares, axes = unit_diagonal_eigh(scatter)
    rank = min(len(varies), int((shares > 4 * len(shares) * _EPSILON * shares[-1]).sum()))
    factor = np.sqrt(shares.clip(0))[:, None] * axes * scales
    factor[: len(shares) - rank] = 0
    values, axes = _by_svd(factor[::-1])
    values[rank:] = 0
    return values, _completed(axes, rank, count)


def axes_of_rows(rows: Array, origin: Array, offset: Array, count: int) -> tuple[Array, Array]:
    """Of fewer rows than columns, less `origin` and `offset`, through their Gram matrix."""
    is_centred = bool(origin.any() or offset.any())
    known = min(count, len(rows) - is_centred)  # centring costs one dimension
    values, mixes = _leading(lower_gram(rows, origin, offset), max(1, known))
    if not known or values[known - 1] <= RESOLVED * values[0]:
        values, axes = _by_svd((rows - origin) - offset)
        values *= values > (8 * _EPSILON) ** 2 * rows.shape[1] * values[0]
        return values, _completed(axes, int(np.count_nonzero(values)), count)
    axes = np.empty((count, rows.shape[1]))
    axes[:known] = mixed_rows(mixes[:known] / np.sqrt(values[:known, None]), rows, origin, offset)
    values[known:] = 0
    return values, _completed(axes, known, count)


def with_positive_peaks(axes: Array) -> Array:
    """Of entries that tie for the greatest magnitude, the first is made positive."""
    sizes = np.abs(axes)
    peaks = (sizes >= sizes.max(axis=1, keepdims=True) * (1 - 1e-9)).argmax(axis=1)
    return axes * np.copysign(1, axes[np.arange(len(axes)), peaks, None]) + 0.0
