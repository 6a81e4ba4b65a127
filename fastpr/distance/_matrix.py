"""`cdist` and `pdist`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import FLOAT32, FLOAT64, Array
from fastpr._core.memory import require_memory
from fastpr._core.progress import progress_bar
from fastpr.distance._metrics import problem_for
from fastpr.distance._operands import Operands
from fastpr.distance._small import small_matrix

_ALL = slice(None)


def _check_out(out: Any, shape: tuple[int, ...], operands: Operands) -> None:
    if not isinstance(out, np.ndarray) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out must be a NumPy array or memmap, got {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"out must have shape {shape}, got {out.shape}")
    if out.dtype not in (FLOAT32, FLOAT64):
        raise ValueError(f"out must be float32 or float64 in native byte order, got {out.dtype}")
    if not out.flags.carray:
        raise ValueError("out must be writable, aligned and C-contiguous")
    if any(np.may_share_memory(out, table) for table in (operands.A, operands.B)):
        raise ValueError("out must not share memory with the input")


def _matrix(
    operands: Operands,
    shape: tuple[int, ...],
    metric: Any,
    options: dict[str, Any],
    out: Array | None,
    verbose: bool,
) -> Array:
    if out is None:
        require_memory(
            math.prod(shape) * operands.precision.itemsize,
            "the distance matrix",
            "Pass a memmap as out=, or use nearest(), which never holds the matrix.",
        )
        out = np.empty(shape, operands.precision)
    else:
        _check_out(out, shape, operands)
        operands.precision = np.promote_types(operands.precision, out.dtype)
    problem, plain = problem_for(operands, metric, options), np.asarray(out)
    with progress_bar("distances", verbose) as progress:
        problem.fill(_ALL, _ALL, plain, progress)
    problem.polish(plain)
    problem.refuse_overflow(plain)
    return out


def cdist(
    XA: ArrayLike,
    XB: ArrayLike,
    metric: str | Callable[..., float] = "euclidean",
    *,
    out: Array | None = None,
    verbose: bool = False,
    **kwargs: Any,
) -> Array:
    """The distance from each row of `XA` to each row of `XB`.

    Parameters
    ----------
    XA : array-like of shape (m, d)
    XB : array-like of shape (n, d)
    metric : str or callable, default "euclidean"
        One of "euclidean", "sqeuclidean", "cityblock", "chebyshev", "minkowski", "seuclidean",
        "mahalanobis", "cosine", "correlation" (1 - r), "abs_correlation" (1 - abs(r)) and
        "hamming", which also takes strings and other nominal values. A function is called with
        two rows; an ``njit`` one runs compiled, on all threads.
    out : ndarray or memmap of shape (m, n), optional
        Receives the result. It must be C-contiguous float32 or float64.
    verbose : bool, default False
        Show a progress bar.
    **kwargs
        ``p`` for "minkowski" (above 0, default 2); ``V``, the variances, for "seuclidean"; ``VI``,
        the inverse covariance, for "mahalanobis"; ``w``, the features' weights, for the others.
        ``V`` and ``VI`` default to estimates from both inputs together. Labelled ones are aligned
        with a frame's columns. A function gets them all as they were given.

    Returns
    -------
    ndarray of shape (m, n)
        float32 if both inputs are float32 or float16, and otherwise float64.

    Examples
    --------
    >>> from fastpr.distance import cdist
    >>> cdist([[0, 0], [3, 0]], [[3, 4]])
    array([[5.],
           [4.]])
    """
    if (
        out is None
        and not (verbose or kwargs)
        and (found := small_matrix(XA, XB, metric, False)) is not None
    ):
        return found.reshape(len(XA), -1)  # type: ignore[arg-type]
    operands = Operands(XA, XB, ("XA", "XB"), pooled=True)
    return _matrix(operands, (len(operands.A), len(operands.B)), metric, kwargs, out, verbose)


def pdist(
    X: ArrayLike,
    metric: str | Callable[..., float] = "euclidean",
    *,
    out: Array | None = None,
    verbose: bool = False,
    **kwargs: Any,
) -> Array:
    """The distance of each pair of rows, in SciPy's condensed order.

    Parameters
    ----------
    X : array-like of shape (n, d)
    metric, out, verbose, **kwargs
        As for `cdist`. `out` has shape (n * (n - 1) // 2,).

    Returns
    -------
    ndarray of shape (n * (n - 1) // 2,)
        The pairs (0, 1), (0, 2), ..., (1, 2), ..., as ``scipy.spatial.distance.squareform`` takes.

    Examples
    --------
    >>> from fastpr.distance import pdist
    >>> pdist([["red", "round"], ["red", "long"], ["green", "long"]], "hamming")
    array([0.5, 1. , 0.5])
    """
    if (
        out is None
        and not (verbose or kwargs)
        and (found := small_matrix(X, X, metric, True)) is not None
    ):
        return found
    operands = Operands(X, X, ("X", "X"), pooled=False)
    return _matrix(operands, (math.comb(len(operands.A), 2),), metric, kwargs, out, verbose)
