"""Classes in coordinates that suit their pooled covariance, whatever the columns' units and order.

Columns are measured by their spread within the classes. Where the pooled covariance is nearly
singular, a shear resolves it, and rows are projected onto the directions that vary. No column is
singled out as the redundant one.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy  # its submodules load when they are first used

from fastpr._core.checks import Array, greatest, in_range, out_of_range
from fastpr._core.class_moments import ClassMoments, centre_means
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.linalg import FAINT, FLAT, ranks, unit_diagonals
from fastpr._core.resolved import Resolved, scatter_weights
from fastpr._core.shears import ShearSearch

CLOSE = 1e-5  # one less the correlation. Even a million pairs of columns do not reach it by chance
_ROWS_FOR_A_GROUP = 3  # for each of its columns


class Standardised(NamedTuple):
    """Moments of the columns that vary, in units of their spread within the classes."""

    columns: Array
    units: Array  # in the units of the moments
    gaps: Array  # the class means less the overall mean
    covariances: Array  # divisor n


def pooled_covariance(moments: ClassMoments, priors: Array) -> Array:
    """The classes' covariances, weighted by the priors. Pooled moments have no other weights."""
    if len(moments.scatters) < len(priors):
        return moments.scatters[0] / moments.weights.sum()
    factors = np.divide(priors, moments.weights, out=priors * 0, where=moments.weights > 0)
    return np.einsum("c,c...->...", factors, moments.scatters)


@kernel
def _find_units(
    job: Job, moments: tuple[Array, ...], priors: Array, columns: Array, gaps: Array, out: Array
) -> None:
    """The columns that vary come first in `columns`, whose last item counts them.

    `out` gets their units, and then each scatter's weight times those.
    """
    weights, shares, origins, offsets, squares = moments
    for _ in job:
        total = 0.0
        for label in range(len(weights)):
            total += weights[label]
        centre_means(origins, offsets, shares, out[0], gaps)
        count = 0
        for at in range(out.shape[1]):
            within = between = 0.0
            for label in range(len(weights)):
                within += squares[label, at] if label < len(squares) else 0
                between += shares[label] * gaps[label, at] ** 2 if weights[label] > 0 else 0
            within /= total
            if within + between != 0:
                is_spread = within > 1e-200 * between or not between < math.inf
                unit = math.sqrt(within + 0 * between if is_spread else between)
                columns[count], out[0, count], count = at, unit, count + 1
        centre_means(origins, offsets, priors, out[1], gaps)
        for label in range(len(squares)):
            weight = weights[label] if len(squares) == len(weights) else total
            for at in range(count):
                out[1 + label, at] = (weight if weight > 0 else 1) * out[0, at]
        columns[-1] = count


def standardised(moments: ClassMoments, priors: Array) -> Standardised:
    scatters, width = moments.scatters, moments.origins.shape[1]
    is_full = scatters.ndim == 3
    squares = (scatters.diagonal(0, 1, 2) if is_full else scatters).copy()
    columns, gaps = np.empty(width + 1, np.intp), np.empty((len(priors), width))
    out = np.empty((1 + len(squares), width))
    parts = moments.weights.copy(), moments.shares, *moments.mean_parts()
    _find_units(1, 0, (*parts, squares), np.array(priors), columns, gaps, out)
    columns = columns[: columns[-1]]
    if len(columns) < width:
        out, gaps = out[:, : len(columns)], gaps[:, columns]
        scatters = moments.of_columns(columns).scatters
    if len(columns) and not greatest(out) < math.inf:
        raise out_of_range("X or sample_weight")
    with in_range("X or sample_weight"):
        covariances = scatters / (out[1:, :, None] if is_full else out[1:])
        covariances /= out[0]
        return Standardised(columns, out[0], gaps / out[0], covariances)


class ClassSpace(NamedTuple):
    moments: ClassMoments  # in the basis
    standard: Standardised  # of those moments
    basis: Array | None = None  # as in `resolved`, or None for the columns themselves
    # Independent columns with their pooled variances, as a covariance in the standard coordinates.
    sphere: Array | None = None  # None for the identity

    def in_inputs(self, weights: Array, width: int) -> Array:
        """From the standard coordinates to the inner ones or, without a basis, the user's."""
        columns, units, *_ = self.standard
        weights = weights / (units / self.moments.scale)
        if self.basis is not None:
            return weights @ self.basis[-width:].T
        if len(columns) == width:
            return weights
        spread = np.zeros((*weights.shape[:-1], width))
        spread[..., columns] = weights
        return spread


def _projected(varying: Array, flat: Array, units: Array) -> Array:
    """Coordinates that agree with `varying` on the data, and ignore the shortest way off it."""
    across = flat[: len(units)] * units[:, None]
    scales, products = unit_diagonals(across.T @ across)
    # Unlike a QR factor, these products keep an exact zero between unrelated columns.
    overlaps = across.T @ (varying[: len(units)] * units[:, None]) / scales[:, None]
    slopes = np.linalg.pinv(products, FLAT, hermitian=True) @ overlaps / scales[:, None]
    return varying - flat @ slopes


def _means_differ(resolved: Resolved, flat: Array) -> bool:
    """Whether some direction in which no class varies still parts the classes."""
    moments = resolved.under(flat)
    present = np.flatnonzero(moments.weights)
    gaps = np.abs(moments.differences(present, present[0])).max(axis=0)
    return bool((gaps > 4 * resolved.rounding().after(flat)).any())


def _space_of(
    resolved: Resolved, priors: Array, raw: Standardised, found: ShearSearch
) -> ClassSpace:
    kept = np.sort(found.kept)
    basis, flat = found.shear[:, kept], found.null_vectors()
    units = np.zeros(resolved.width)
    units[raw.columns] = raw.units
    if flat.size:
        basis = _projected(basis, flat, units)
        basis = np.hstack([basis, flat]) if _means_differ(resolved, flat) else basis
    moments = resolved.under(basis)
    moments.scatters[:, len(kept) :] = 0
    moments.scatters[:, :, len(kept) :] = 0
    # A flat coordinate has no spread of its own, so it is measured as the sphere measures it.
    roots = basis[: len(units)] * units[:, None]
    spreads = np.linalg.norm(roots, axis=0)
    variances = np.einsum("cii->i", moments.scatters) / moments.weights.sum()
    spreads = np.where(variances > 0, np.sqrt(variances), spreads)
    weights = scatter_weights(moments)
    covariances = moments.scatters / np.where(weights > 0, weights, 1)[:, None, None]
    covariances = covariances / spreads / spreads[:, None]
    gaps = moments.centred(priors)[1] / spreads
    standard = Standardised(np.arange(len(spreads)), spreads, gaps, covariances)
    roots /= spreads
    sphere = roots.T @ roots
    sphere[np.diag_indices(len(sphere))] *= 1 + FLAT  # flat coordinates may be nearly parallel
    return ClassSpace(moments, standard, basis, sphere)


def _close_groups(pooled: Array, spare_rows: float) -> list[Array]:
    """Sets of columns that follow each other more closely than chance allows, even in few rows."""
    is_close = np.abs(unit_diagonals(pooled)[1]) > 1 - CLOSE
    if np.count_nonzero(is_close) <= np.count_nonzero(is_close.diagonal()):
        return []
    labels = scipy.sparse.csgraph.connected_components(is_close, directed=False)[1]
    sizes = np.bincount(labels)
    is_resolvable = (sizes > 1) & (sizes * _ROWS_FOR_A_GROUP <= spare_rows)
    return [np.flatnonzero(labels == label) for label in np.flatnonzero(is_resolvable)]


def _of_few_rows(resolved: Resolved, priors: Array, plain: ClassSpace, spare: float) -> ClassSpace:
    """Only close columns can be resolved. Each such group is whitened, and the others stay."""
    moments, columns = resolved.moments, plain.standard.columns
    groups = _close_groups(moments.scatters.sum(axis=0), spare)
    if not groups:
        return plain
    resolved = resolved.factored()
    basis, is_changed = resolved.picking(columns), False
    for group in groups:
        found = resolved.mixture(resolved.picking(group), np.ones(len(moments.scatters)))
        if len(found.kept) > 1:  # the others are copies
            upper, own = found.factor[:, found.kept], found.shear[:, found.kept]
            whitened = scipy.linalg.solve_triangular(upper, own.T, trans="T").T
            basis[:, columns.searchsorted(group)] = 0
            basis[:, columns.searchsorted(group[found.kept])], is_changed = whitened, True
    if not is_changed:
        return plain
    basis = basis[:, basis.any(axis=0)]
    inner = resolved.under(basis)
    return ClassSpace(inner, standardised(inner, priors), basis)


def class_space(resolved: Resolved, priors: Array, raw: Standardised) -> ClassSpace:
    """`raw` is the `standardised` form of the plain moments. Call under `serial_blas`."""
    moments, width = resolved.moments, len(raw.columns)
    plain = ClassSpace(moments, raw)
    if raw.covariances.ndim == 2 or (resolved.own is None and resolved.ranks.min() == width):
        return plain
    most = min(width, np.maximum(moments.copies - 1, 0).sum())
    pooled = moments.scatters.sum(axis=0, keepdims=True)
    if not resolved.stages and ranks(pooled, FAINT)[0] >= most:
        return plain if most == width else _of_few_rows(resolved, priors, plain, most)
    resolved = resolved.factored()
    start = resolved.inner_basis()[:, raw.columns]
    found = resolved.mixture(start, np.ones(len(moments.scatters)))
    # With few rows, columns are combinations of others by chance, and none is redundant.
    if most < width and len(found.kept) >= most:
        return _of_few_rows(resolved, priors, plain, most)
    return _space_of(resolved, priors, raw, found)
