"""From a triangular factor to slopes: the rank, the ridge, and the least norm among ties.

The rank is judged with the columns at one length, so that their units do not decide it. Call under
`serial_blas`.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg

from fastpr._core.checks import Array
from fastpr._core.linalg import lengths_of
from fastpr.regress._elimination import Pivots

_EPSILON = float(np.finfo(np.float64).eps)
_ALIKE = (
    1e3  # the greatest ratio of lengths at which plain rotations keep the short columns' digits
)
_FAVOUR = 1e4  # of the longest column over the shortest: too little to make noise lead
_MOST_STACKED = 512  # columns, for a ridge of a row each if the data has fewer rows
# The least norm may move the fit by these shares of the targets' length and of the residuals'.
_OF_TARGETS = 1e-5
_OF_RESIDUALS = 1e-3


class Triangle(NamedTuple):
    """The R factor of the centred terms and targets, after the pivots' eliminations."""

    terms: Array
    targets: Array
    grain: Array  # the length of each term's own rounding
    n_rows: int  # of the data
    pivots: Pivots
    sample: Array | None = None  # a few rows of those terms, scaled to the whole's weight


def _are_alike(lengths: Array, pivots: Pivots) -> bool:
    shortest = lengths.min(where=lengths > 0, initial=math.inf)
    return not len(pivots.columns) and lengths.max() / _ALIKE <= shortest


def _echelon(axes: Array, sides: Array, lengths: Array, noise: float) -> tuple[Array, Array]:
    """The same equations, with exact zeros for the columns that take no part in a dependence.

    Left as noise, these would let huge slopes on long columns stand in for a short column's. Long
    columns are favoured to lead an equation, so that they are absent from the others.
    """
    logs = np.log(lengths.clip(lengths[lengths > 0].min()))
    favour = _FAVOUR ** ((logs - logs.min()) / (np.ptp(logs) or 1))
    rotation, mix, order = scipy.linalg.qr(axes * favour, mode="economic", pivoting=True)
    mix /= favour[order]
    square = mix[:, : len(axes)]
    echelon = np.empty(axes.shape)
    echelon[:, order] = scipy.linalg.solve_triangular(square, mix)
    echelon[np.abs(echelon) <= noise] = 0
    return echelon, scipy.linalg.solve_triangular(square, rotation.T @ sides)


def _shortest(equations: Array, sides: Array, pivots: Pivots) -> Array:
    """The solution of least norm in the given columns, of equations in the eliminated ones."""
    size = equations.shape[1]
    shifts = equations[:, pivots.columns] @ pivots.ratios
    equations = equations + shifts[:, :size]
    # By falling size, and with pivoting, the QR factors keep the small columns' digits.
    order = np.argsort(-np.abs(equations).max(axis=0), kind="stable")
    span, mix, turns = scipy.linalg.qr(equations.T[order], mode="economic", pivoting=True)
    sides = (sides + shifts[:, size:])[turns]
    slopes = np.empty((size, sides.shape[1]))
    slopes[order] = span @ scipy.linalg.solve_triangular(mix, sides, trans="T")
    return slopes


def _refit_pivots(units: Array, targets: Array, slopes: Array, columns: Array) -> None:
    """An eliminated column's slope is too small to be found as a sum of the others."""
    if len(columns):
        slopes[columns] = 0
        slopes[columns] = np.linalg.lstsq(units[:, columns], targets - units @ slopes)[0]


def _is_harmless(units: Array, targets: Array, steady: Array, other: Array) -> bool:
    """Whether the other slopes give the steady ones' fit, even after their products' rounding."""
    harm = lengths_of(units @ (other - steady)) + _EPSILON * np.abs(other).sum(axis=0)
    allowed = 4 * _EPSILON * np.abs(steady).sum(axis=0) + _OF_TARGETS * lengths_of(targets)
    return bool((harm <= allowed + _OF_RESIDUALS * lengths_of(targets - units @ steady)).all())


def _are_confirmed(scores: Array, values: Array, is_real: Array) -> Array:
    """Which singular values a sample shows too, from its scores along their axes.

    A factor's rounding grows with its rows, and can reach a real difference between two columns of
    timestamps. A few rows have far less.
    """
    known = scores[:, is_real]
    seen = lengths_of(scores - known @ np.linalg.lstsq(known, scores)[0])
    floor = 32 * _EPSILON * math.sqrt(len(values)) * values[0]
    return (seen > floor) & (values < 2 * seen) & (seen < 2 * values)


def _unpenalised(triangle: Triangle) -> Array:
    """Where the least norm would cost the fit, ties go to the least norm at one length."""
    terms, targets, grain, n_rows, pivots, sample = triangle
    lengths = lengths_of(terms)
    lengths[lengths <= grain] = 0  # a constant, but for rounding
    if not lengths.any():
        return np.zeros((len(lengths), targets.shape[1]))
    divisors = np.where(lengths > 0, lengths, math.inf)
    units = terms / divisors
    left, values, axes = np.linalg.svd(units, full_matrices=False)
    noise = 8 * _EPSILON * max(len(lengths), math.sqrt(n_rows)) * values[0]
    floors = np.abs(axes) @ (grain / divisors)
    is_real = values > np.maximum(noise, floors)
    if sample is not None and len(sample) > 2 * len(lengths) and not is_real.all():
        is_real |= (values > floors) & _are_confirmed(sample / divisors @ axes.T, values, is_real)
    axes = axes[is_real]
    sides = left[:, is_real].T @ targets / values[is_real, None]
    steady = axes.T @ sides
    if len(axes) in (0, len(lengths)):
        return steady / divisors[:, None]
    if not _are_alike(lengths, pivots):
        axes, sides = _echelon(axes, sides, lengths, values.max(where=~is_real, initial=noise))
    slopes = _shortest(axes * lengths, sides, pivots)
    scaled = slopes * lengths[:, None]
    _refit_pivots(units, targets, scaled, pivots.columns)
    slopes[pivots.columns] = (scaled / divisors[:, None])[pivots.columns]
    return slopes if _is_harmless(units, targets, steady, scaled) else steady / divisors[:, None]


def _widened_ridge(triangle: Triangle, ridge: float) -> Array:
    """With a column for each residual, the ridge's solution is that of least norm."""
    terms, targets, _, n_rows, pivots, _ = triangle
    height, size = terms.shape
    widened = np.hstack([terms, math.sqrt(ridge) * np.eye(height)])
    pivots = pivots._replace(tails=np.insert(pivots.tails, [size] * height, 0, axis=1))
    return _unpenalised(Triangle(widened, targets, np.zeros(size + height), n_rows, pivots))[:size]


def best_slopes(triangle: Triangle, ridge: float = 0) -> Array:
    """A row for each eliminated term, and a column for each eliminated target."""
    terms, targets, _, _, pivots, _ = triangle
    size = terms.shape[1]
    if not ridge:
        return _unpenalised(triangle)
    if len(terms) < size and _are_alike(lengths_of(terms), pivots):
        left, values, axes = np.linalg.svd(terms, full_matrices=False)
        is_real = values > _EPSILON * size * values.max(initial=0)
        return axes.T * (is_real * values / (values**2 + ridge)) @ (left.T @ targets)
    if max(len(terms), _MOST_STACKED) < size:
        return _widened_ridge(triangle, ridge)
    penalties = pivots.of_terms(math.sqrt(ridge) * np.eye(size), np.zeros(size))
    stacked = np.vstack([np.hstack([terms, targets]), penalties])
    return _unpenalised(triangle._replace(terms=stacked[:, :size], targets=stacked[:, size:]))
