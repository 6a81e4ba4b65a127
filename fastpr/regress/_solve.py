"""Least squares, from moments or the rows' products where that loses few digits, and else by QR.

The QR factor is updated a run of rows at a time, so neither route holds all the terms.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from fastpr._core.blocks import Block
from fastpr._core.checks import (
    Array,
    as_floats,
    finite_extent,
    frozen,
    in_range,
    power_of_two_below,
    storage_type,
)
from fastpr._core.class_moments import ClassMoments, block_moments, merge_moments
from fastpr._core.discriminants import Linear
from fastpr._core.linalg import unit_diagonals
from fastpr._core.memory import require_memory
from fastpr._core.outer import lower_gram, mixed_rows
from fastpr._core.points import NO_FLOATS, Points
from fastpr._core.threads import serial_blas
from fastpr.regress._bases import Basis, expand, expanded

_WELL_POSED = 1e-6  # the least eigenvalue at which the normal equations keep ten digits
_LEAST_RIDGE = 1e-10  # of the greatest eigenvalue
_JUDGED_ROWS = 2048
_QR_ITEMS = 1 << 15


class Fit(NamedTuple):
    basis: Basis
    rows: Any
    targets: Array  # float64 columns, or class numbers that stand for columns of 0 and 1
    n_targets: int
    weights: Array | None
    ridge: float
    has_intercept: bool
    moments: ClassMoments | None = None  # if they are known already

    def as_columns(self, targets: Array) -> Array:
        """Some of the targets, with class numbers spread into columns of 0 and 1."""
        return targets if targets.ndim == 2 else targets[:, None] == np.arange(self.n_targets)

    def runs(self) -> Iterator[tuple[Array, Array, Array]]:
        for span, terms in expanded(self.basis, self.rows, 2 * self.basis["size"]):
            weights = NO_FLOATS if self.weights is None else frozen(self.weights[span])
            yield as_floats(terms, storage_type(terms), "X"), self.targets[span], weights


def _moments(fit: Fit) -> ClassMoments:
    def of_run(terms: Array, targets: Array, weights: Array) -> ClassMoments:
        if targets.ndim == 2:
            return block_moments(Block(0, Points(terms), weights), 1, "pooled", frozen(targets))
        return block_moments(Block(0, Points(terms), weights, targets), fit.n_targets, "pooled")

    return fit.moments or functools.reduce(merge_moments, (of_run(*run) for run in fit.runs()))


def _normal_equations(fit: Fit, moments: ClassMoments) -> tuple[Array, Array, Array, Array]:
    """The terms' scatter, that with the targets, and both means."""
    (centre, gaps), scatter = moments.centred(moments.shares), moments.scatters[0]
    size, total = fit.basis["size"], moments.weights.sum()
    if fit.targets.ndim == 2:
        cross, levels, centre = scatter[:size, size:], centre[size:], centre[:size]
        scatter = scatter[:size, :size]
    else:
        cross, levels = gaps.T * moments.weights, moments.shares
        scatter = scatter + cross @ gaps
    if fit.has_intercept:
        return scatter, cross, centre, levels
    scatter = scatter + total * np.outer(centre, centre)
    cross = cross + total * np.outer(centre, levels)
    return scatter, cross, centre * 0, levels * 0


def with_best_ridge(fit: Fit) -> Fit:
    """The greatest whose leave-one-out error, on evenly spaced rows, is within 2% of the least."""
    if (peak := float(np.abs(fit.targets).max())) and not 1e-50 < peak < 1e50:
        moderate = fit._replace(targets=fit.targets * power_of_two_below(peak))
        return fit._replace(ridge=with_best_ridge(moderate).ridge)
    fit = fit._replace(moments=(moments := _moments(fit)))
    if not moments.is_sound():
        return fit._replace(ridge=_LEAST_RIDGE * len(fit.targets))
    some = slice(None, None, -(-len(fit.targets) // _JUDGED_ROWS))
    terms, targets = expand(fit.basis, fit.rows[some]), fit.as_columns(fit.targets[some])
    weights = np.ones(len(terms)) if fit.weights is None else fit.weights[some]
    with serial_blas():
        scatter, cross, centre, levels = _normal_equations(fit, moments)
        values, axes = np.linalg.eigh(scatter)
        ridges = np.geomspace(1, _LEAST_RIDGE, 21) * (values[-1] or 1)
        places, gains = axes.T @ (terms - centre).T, 1 / (values.clip(0) + ridges[:, None])
        leverages = (gains @ places**2 + fit.has_intercept / moments.weights.sum()) * weights
        errors = np.zeros(leverages.shape)  # by ridge and row
        for pull, level, target in zip(cross.T @ axes, levels, targets.T, strict=True):
            gaps = gains * pull @ places
            gaps += level - target
            errors += np.square(gaps, out=gaps)
        scores = errors / np.square(np.maximum(1 - leverages, 1e-12)) @ weights
    return fit._replace(ridge=float(ridges[(scores <= 1.02 * scores.min()).argmax()]))


def _solved(lower: Array, right: Array, least: float) -> Array | None:
    """It overwrites the matrix. None if 1 over its inverse's norm seems to be below `least`."""
    factor, failed = lapack.dpotrf(lower.T, clean=False, overwrite_a=True)
    if failed or (least and lapack.dpocon(factor, 1.0)[0] < least):
        return None
    return cast(Array, lapack.dpotrs(factor, right)[0])


def _by_moments(fit: Fit) -> Linear | None:
    """None if they are out of range, or the terms are nearly dependent."""
    moments, size = _moments(fit), fit.basis["size"]
    if not moments.is_sound() or 0 < np.abs(fit.targets[:99]).max() < 1e-100:
        return None
    with serial_blas():
        scatter, cross, centre, levels = _normal_equations(fit, moments)
        scales, unit = unit_diagonals(scatter + fit.ridge * np.eye(size) if fit.ridge else scatter)
        unit.flat[:: size + 1] = 1  # a constant term then gets a weight of zero
        # A ridge from cross-validation is far less certain than the digits that it may cost.
        slopes = _solved(
            unit, cross / scales[:, None], 0 if fit.moments else _WELL_POSED / size**0.5
        )
    return None if slopes is None else Linear(centre, slopes.T / scales, levels)


def _grain(fit: Fit, lengths: Array) -> Array:
    """The length of each column's own rounding."""
    is_narrow = fit.basis["kind"] == "linear" and fit.rows.dtype == np.float32
    return lengths * float(np.finfo(np.float32 if is_narrow else np.float64).eps) / 2


def _by_gram(fit: Fit) -> Linear | None:
    """For fewer rows than terms. None if they are weighted, out of range or nearly dependent."""
    if fit.weights is not None:
        return None
    (terms, *_), targets = next(fit.runs()), fit.as_columns(fit.targets).astype(float)
    moments = block_moments(Block(0, Points(terms), NO_FLOATS), 1, "diagonal")
    if len(terms) < len(targets) or not (moments.is_sound() and np.abs(targets).max() < 1e100):
        return None
    origin, offset = moments.origins[0] * fit.has_intercept, moments.offsets[0] * fit.has_intercept
    gram, levels = lower_gram(terms, origin, offset), targets.mean(axis=0) * fit.has_intercept
    size = gram.diagonal().max()
    gram += fit.has_intercept * size / len(gram)  # fills the one direction that centring empties
    gram.flat[:: len(gram) + 1] += fit.ridge
    peaks = np.abs(targets).max(axis=0) + ~targets.any(axis=0)  # so that no mix underflows
    noise = np.square(_grain(fit, np.sqrt(moments.scatters[0] + len(gram) * moments.means[0] ** 2)))
    with serial_blas():
        mixes = _solved(
            gram, (targets - levels) / peaks, max(size * _WELL_POSED, 100 * noise.sum(), 1e-200)
        )
        if mixes is None:
            return None
        return Linear(
            origin + offset, mixed_rows(mixes.T, terms, origin, offset) * peaks[:, None], levels
        )


def _triangle(fit: Fit) -> tuple[Array, Array]:
    """The R factor of [1, terms, targets] less an origin, and that origin."""
    width = 1 + fit.basis["size"] + fit.n_targets
    factor, origin, size = np.empty((0, width)), None, max(4 * width, _QR_ITEMS // width)
    for terms, targets, weights in fit.runs():
        if not np.isfinite(terms).all():
            if isinstance(fit.rows, np.ndarray):
                finite_extent(as_floats(fit.rows, storage_type(fit.rows), "X"), "X")
            raise ValueError("the basis gave NaN or infinity: lower its degree, or check its input")
        for top in range(0, len(terms), size):
            own = fit.as_columns(targets[top : top + size])
            block = np.hstack(
                [np.full((len(own), 1), float(fit.has_intercept)), terms[top : top + size], own]
            )
            roots = np.sqrt(weights[top : top + size]) if len(weights) else np.ones(len(own))
            if origin is None and roots.any():
                origin = block[roots.argmax()] * (np.arange(width) > 0) * fit.has_intercept
            if origin is not None:
                with serial_blas(), np.errstate(all="ignore"):
                    stacked = np.vstack([factor, (block - origin) * roots[:, None]])
                    factor = cast(Any, np.linalg.qr(stacked, mode="r"))
    assert origin is not None
    if not np.isfinite(factor).all():
        raise OverflowError("overflow: X or y is too large for float64: scale it down")
    return factor, origin[1:]


def _least_norm(terms: Array, targets: Array, ridge: float, noise: float, grain: Array) -> Array:
    """The rank is judged with the columns at one length, so that their units do not decide it.

    `noise` is the solve's relative rounding, and `grain` the length of each column's own.
    """
    size = terms.shape[1]
    if ridge and len(terms) < size:
        left, values, axes = np.linalg.svd(terms, full_matrices=False)
        return axes.T * (values / (values**2 + ridge)) @ (left.T @ targets)
    if ridge:
        terms = np.vstack([terms, math.sqrt(ridge) * np.eye(size)])
    scales = np.hypot.reduce(terms, axis=0, initial=0)
    varies, slopes = np.flatnonzero(scales), np.zeros((size, targets.shape[1]))
    if not len(varies):
        return slopes
    left, values, axes = np.linalg.svd(terms[:, varies] / scales[varies], full_matrices=False)
    is_real = values > np.maximum(
        noise * values[0], np.abs(axes) @ (grain[varies] / scales[varies])
    )
    left, values, axes = left[: len(targets), is_real], values[is_real], axes[is_real]
    rank = len(values)
    scales = scales[varies, None]
    coordinates = left.T @ targets / values[:, None]
    if rank == len(varies):
        slopes[varies] = axes.T @ coordinates / scales
    elif rank:  # by falling scale, the QR factors keep the small columns' digits
        order = np.argsort(-scales[:, 0], kind="stable")
        span, mix = np.linalg.qr((axes.T * scales)[order])
        slopes[varies[order]] = span @ scipy.linalg.solve_triangular(mix, coordinates, trans="T")
    return slopes


@in_range("X, y or sample_weight")
def _by_qr(fit: Fit) -> Linear:
    (factor, origin), size = _triangle(fit), fit.basis["size"]
    if fit.has_intercept:
        origin, factor = origin + factor[0, 1:] / factor[0, 0], factor[1:]
    noise = 8 * np.finfo(float).eps * max(size, len(fit.targets) ** 0.5)
    terms = factor[:, 1 : 1 + size]
    total = len(fit.targets) if fit.weights is None else fit.weights.sum()
    lengths = np.hypot(np.hypot.reduce(terms, axis=0, initial=0), origin[:size] * math.sqrt(total))
    with serial_blas():
        slopes = _least_norm(terms, factor[:, 1 + size :], fit.ridge, noise, _grain(fit, lengths))
    return Linear(origin[:size], slopes.T, origin[size:])


def least_squares(fit: Fit) -> Linear:
    """The intercept is not penalised. Of solutions that tie, it gives the one of least norm."""
    size, n_rows = fit.basis["size"] + fit.n_targets, len(fit.targets)
    require_memory(48 * size * min(size, n_rows), f"a fit of {size:,} terms", "Use fewer.")
    model = _by_moments(fit) if n_rows >= fit.basis["size"] else None
    return model or (_by_gram(fit) if n_rows <= fit.basis["size"] else None) or _by_qr(fit)
