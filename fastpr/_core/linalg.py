"""Symmetric matrices, whatever the features' units. Call under `serial_blas`."""

import numpy as np
import scipy  # its submodules load when they are first used

from fastpr._core.checks import Array

_EPSILON = float(np.finfo(np.float64).eps)
FLAT = 1e-10  # a variance below this share of its columns' own is taken for rounding
FAINT = 1e-7  # moments keep nine digits of a variance that is this share of its columns' own


def lengths_of(columns: Array) -> Array:
    """No square overflows or underflows."""
    return np.hypot.reduce(columns, axis=0, initial=0)


def eigh(lower: Array) -> tuple[Array, Array]:
    """NumPy's, less the checks that outlast a small matrix's solution."""
    values, vectors, failed = scipy.linalg.lapack.dsyevd(lower.T)
    if failed:
        raise np.linalg.LinAlgError("the eigenvalues did not converge")
    return values, vectors


def unit_diagonal_eigh(matrix: Array) -> tuple[Array, Array, Array]:
    """Scales, ascending eigenvalues and eigenvectors (rows) of the matrix with a diagonal of 1."""
    scales = np.sqrt(np.abs(np.diag(matrix)))
    scales[scales == 0] = 1
    values, vectors = eigh(matrix / scales / scales[:, None])
    return scales, values, vectors.T


def is_singular(eigenvalues: Array) -> bool:
    return bool(eigenvalues[0] <= 4 * len(eigenvalues) * _EPSILON * eigenvalues[-1])


def unit_diagonals(matrices: Array) -> tuple[Array, Array]:
    """The scales of each matrix in a stack, and the matrices over them. A zero stays zero."""
    scales = np.sqrt(matrices.diagonal(0, -2, -1))
    scales[scales == 0] = 1
    units = matrices / scales[..., None]
    units /= scales[..., None, :]
    return scales, units


def ranks(matrices: Array, least: float) -> Array:
    """How many columns of each matrix in a stack keep `least` of their variance from the others."""
    units = unit_diagonals(matrices)[1]
    return np.array([scipy.linalg.lapack.dpstrf(unit.T, tol=least)[2] for unit in units])


def pivoted_cholesky(matrix: Array, least: float) -> tuple[Array, Array]:
    """The order of the columns, and a row of the factor for each pivot above `least`."""
    if not matrix.diagonal().max(initial=0) > least:
        return np.arange(len(matrix)), np.empty((0, len(matrix)))
    upper, order, rank, _ = scipy.linalg.lapack.dpstrf(matrix.T, tol=least)
    rows = np.empty((rank, len(matrix)))
    rows[:, order - 1] = np.triu(upper[:rank])
    return order.astype(np.intp) - 1, rows


def semidefinite_factor(matrix: Array, rank: int) -> tuple[Array, Array]:
    """For a matrix of known rank: its pivots' columns, and rows R such that R'R is the matrix."""
    scales, unit = unit_diagonals(matrix)
    order, rows = pivoted_cholesky(unit, FAINT / 2)
    return order[: min(rank, len(rows))], rows[:rank] * scales


def inverse_factors(matrices: Array) -> Array:
    """For each positive definite matrix of a stack, the lower triangle W with W'W its inverse."""
    inverses = np.empty(matrices.shape)
    for matrix, inverse in zip(matrices, inverses, strict=True):
        factor, failed = scipy.linalg.lapack.dpotrf(matrix.T)
        if failed:
            raise ValueError(
                "a covariance is singular to float64's precision: drop far outliers, or use "
                "shrinkage"
            )
        inverse[...] = scipy.linalg.lapack.dtrtri(factor, overwrite_c=True)[0].T
    return inverses
