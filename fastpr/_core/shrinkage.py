"""How far covariances are shrunk, and toward what. Call under `serial_blas`.

The target is a sphere in units of the pooled variances. By default it is pressed flat along any
direction in which the pooled covariance is far narrower than chance could make it. Otherwise a
little shrinkage would erase such a feature as the duration between two timestamps.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy  # its submodules load when they are first used

from fastpr._core.checks import Array
from fastpr._core.linalg import inverse_factors, unit_diagonals

NEGLIGIBLE = 1e-8  # so little does not cure a singular covariance
_LEAST, _MOST = 0.05, 0.5  # for a singular covariance
AMPLE_ROWS = 3  # for each column. With as many, a covariance of full rank is left alone
_FOR_FEW_ROWS = 0.3  # at one row for each column
_NARROWER = 100.0  # than the sphere, beyond chance: there the target starts to give way
_NEARLY_FLAT = 0.01  # of the target


class Evidence(NamedTuple):
    """What is known of a stack of covariances."""

    weights: Array  # zero for a class that has no rows
    rows: Array  # behind each
    ranks: Array
    width: int  # of the space, which may have more directions than the covariances show
    n_columns: int  # that vary, with any redundant ones


def is_given(shrinkage: float | None) -> bool:
    """Whether it is enough to be the amount for every covariance, singular or not."""
    return shrinkage is not None and shrinkage >= NEGLIGIBLE


def _default_amounts(evidence: Evidence) -> tuple[Array, Array]:
    """For being singular, and for having few rows."""
    flat = (evidence.width - evidence.ranks).clip(0)
    singular = np.where(flat > 0, (flat / evidence.width).clip(_LEAST, _MOST), 0)
    lack = (AMPLE_ROWS - evidence.rows / evidence.width) / (AMPLE_ROWS - 1)
    return singular, _FOR_FEW_ROWS * lack.clip(0, 1) * (evidence.width > 1)


def _pressed(sphere: Array | None, covariances: Array, evidence: Evidence) -> Array | None:
    """The sphere, giving way to the pooled covariance where that is far the narrower.

    Along an axis whose pooled variance is v times the sphere's, it is v + (1 - v) h^2 times that,
    with h = k v / (1 + k v). This form needs no eigenvectors, which would lose the narrowest axes.
    """
    pooled = np.tensordot(evidence.weights / evidence.weights.sum(), covariances, 1)
    varying = np.flatnonzero(pooled.diagonal())
    spare_rows = np.maximum(evidence.rows - 1, 0).sum()
    if not 0 < len(varying) < spare_rows:
        return sphere
    # Marchenko and Pastur's lower edge says how far sampling alone can narrow a direction.
    k = _NARROWER / (1 - math.sqrt(len(varying) / spare_rows)) ** 2
    target = np.eye(len(pooled)) if sphere is None else sphere.copy()
    block = np.ix_(varying, varying)
    pooled, sphere = pooled[block], target[block]
    scales, both = unit_diagonals(sphere + k * pooled)
    factor = scipy.linalg.cho_factor(both, check_finite=False)
    h = scipy.linalg.cho_solve(factor, k * pooled / scales[:, None]) / scales[:, None]
    target[block] = pooled + h.T @ (sphere - pooled) @ h
    return target


def _sizes(covariances: Array, target: Array | None, n_columns: int) -> Array:
    """Each covariance's mean variance, as a multiple of the target's."""
    if target is None:
        sizes = np.einsum("cii->c" if covariances.ndim == 3 else "ci->c", covariances)
    else:
        root = inverse_factors(target[None])[0]
        sizes = np.tensordot(covariances, root.T @ root, 2)
    return np.where(sizes > 0, sizes / n_columns, 1)


def shrunk(
    covariances: Array, shrinkage: float | None, evidence: Evidence, sphere: Array | None = None
) -> tuple[Array, Array]:
    """Each moved toward a target of its own size, and by how much.

    A `shrinkage` of None moves those that are singular or have few rows, and 0 only the singular
    ones. A `sphere` of None is the identity.
    """
    is_full = covariances.ndim == 3
    amounts = np.full(len(covariances), shrinkage or 0.0)
    is_chosen = not is_given(shrinkage)
    if is_chosen:
        singular, few = _default_amounts(evidence)
        amounts = np.maximum(np.maximum(amounts, singular), few * (is_full and shrinkage is None))
    if not amounts.any():
        return covariances, amounts
    if not is_full:
        sizes = _sizes(covariances, None, evidence.n_columns)
        return covariances * (1 - amounts[:, None]) + (amounts * sizes)[:, None], amounts
    target = _pressed(sphere, covariances, evidence) if is_chosen else sphere
    sizes = _sizes(covariances, target, evidence.n_columns)
    target = np.eye(covariances.shape[1]) if target is None else target
    if is_chosen and (amounts * evidence.weights).any():
        # A covariance that only just has full rank would lose every row to a shrunk one.
        for at in np.flatnonzero(amounts < _LEAST):
            margin = covariances[at] - _NEARLY_FLAT * sizes[at] * target
            amounts[at] = _LEAST if scipy.linalg.lapack.dpotrf(margin.T)[1] else amounts[at]
    kept = covariances * (1 - amounts[:, None, None])
    return kept + (amounts * sizes)[:, None, None] * target, amounts
