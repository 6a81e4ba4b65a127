"""Symmetric matrices, whatever the features' units. Call under `serial_blas`."""

import numpy as np
import scipy  # its submodules load when they are first used

from fastpr._core.checks import Array

_EPSILON = float(np.finfo(np.float64).eps)
FLAT = 1e-10  # a variance below this share of its columns' own is taken for rounding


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


def nullities(matrices: Array) -> Array:
    """In how many directions each positive semi-definite matrix of a stack is flat."""
    return np.array(
        [
            len(unit) - scipy.linalg.lapack.dpstrf(unit.T, tol=FLAT)[2]
            for unit in unit_diagonals(matrices)[1]
        ]
    )


def are_nearly_flat(matrices: Array, least: float) -> Array:
    """Whether each, at a unit diagonal, has an eigenvalue below `least`."""
    shifted = unit_diagonals(matrices)[1] - least * np.eye(matrices.shape[1])
    return np.array([scipy.linalg.lapack.dpotrf(matrix.T)[1] > 0 for matrix in shifted])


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


def independent_columns(within: Array, gaps: Array, flat: float = FLAT) -> Array:
    """Ascending columns that span all the variation, within the classes and among their means."""
    # Only the span of the means matters, and far ones would swamp the rest.
    lengths = np.maximum(np.abs(gaps).max(axis=1, keepdims=True), 1)
    total = unit_diagonals(within + (gaps / lengths).T @ (gaps / lengths))[1]
    _, order, rank, _ = scipy.linalg.lapack.dpstrf(total, tol=flat)
    return np.sort(order[:rank] - 1)
