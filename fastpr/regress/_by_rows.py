"""Least squares by QR, for what moments cannot resolve. Giant rows are eliminated first.

The factor is updated a run of rows at a time, so the terms are never all held.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from fastpr._core.checks import (
    FLOAT64,
    Array,
    as_floats,
    finite_extent,
    in_range,
    is_finite,
    storage_type,
)
from fastpr._core.discriminants import Linear
from fastpr._core.threads import serial_blas
from fastpr.regress._bases import CURVED, expand, monomials, rows_at
from fastpr.regress._elimination import GIANT, Pivots, find_pivots, no_pivots
from fastpr.regress._least_norm import Triangle, best_slopes, lengths_of
from fastpr.regress._ordinary import least_values, spaced, typical_sizes
from fastpr.regress._problem import Fit, Solution

_QR_ITEMS = 1 << 15
_SAMPLE_ROWS = 128


class Factored(NamedTuple):
    triangle: Triangle
    origin: Array  # of the terms and then the targets
    means: Array  # of those, less the origin and once eliminated


def has_giant_weights(weights: Array | None) -> bool:
    if weights is None:
        return False
    return bool(weights.max() / GIANT**2 > weights.min(where=weights > 0, initial=math.inf))


def grain_of(fit: Fit, lengths: Array) -> Array:
    """The length of each column's own rounding."""
    is_narrow = fit.basis["kind"] == "linear" and fit.rows.dtype == np.float32
    epsilon = float(np.finfo(np.float32 if is_narrow else np.float64).eps)
    return lengths * (epsilon / 2 * fit.basis.get("blur", 1))


def _table(fit: Fit, terms: Array, targets: Array) -> Array:
    """The terms and then the targets, in a new C-ordered array."""
    table = np.empty((len(terms), terms.shape[1] + fit.n_targets))
    table[:, : terms.shape[1]] = terms
    table[:, terms.shape[1] :] = fit.as_columns(targets)
    if not is_finite(table):
        if isinstance(fit.rows, np.ndarray):
            finite_extent(as_floats(fit.rows, storage_type(fit.rows), "X"), "X")
        raise ValueError("the basis gave NaN or infinity: lower its degree, or check its input")
    return table


def _sample(fit: Fit, weights: Array | None) -> Array:
    some = spaced(len(fit.targets), weights, _SAMPLE_ROWS + 4 * fit.basis["size"])
    terms = as_floats(expand(fit.basis, rows_at(fit.rows, some)), FLOAT64, "X")
    return _table(fit, terms, fit.targets[some])


def _origin(fit: Fit, sample: Array) -> Array:
    """Not the mean, which one fill value drags so far that it wipes out the others' digits."""
    if not fit.has_intercept:
        return np.zeros(sample.shape[1])
    if fit.weights is None or not has_giant_weights(fit.weights):
        return least_values(sample)
    # Subtracting a heavy row eliminates it from all but the intercept's column.
    heaviest = _sample(fit, fit.weights >= fit.weights.max() / 2)
    return heaviest[np.abs(heaviest).max(axis=1).argmin()]


def _tables(fit: Fit, origin: Array) -> Iterator[tuple[Array, Array]]:
    """Runs of the rows that count, less the origin, and the roots of their weights."""
    size = max(4 * len(origin), _QR_ITEMS // len(origin))
    for terms, targets, weights in fit.runs():
        for top in range(0, len(terms), size):
            run = slice(top, top + size)
            table = _table(fit, terms[run], targets[run])
            table -= origin
            if len(weights):
                yield table[weights[run] > 0], np.sqrt(weights[run][weights[run] > 0])
            else:
                yield table, np.ones(len(table))


def _factor(fit: Fit, origin: Array, pivots: Pivots) -> Array:
    """The R factor of [1, terms, targets]."""
    factor = np.empty((0, 1 + len(origin)))
    for table, roots in _tables(fit, origin):
        block = np.column_stack([np.full(len(table), fit.has_intercept), pivots.eliminate(table)])
        with serial_blas(), np.errstate(all="ignore"):
            stacked = np.vstack([factor, block * roots[:, None]])
            factor = cast(Any, np.linalg.qr(stacked, mode="r")) if len(block) else factor
    if not np.isfinite(factor).all():
        raise OverflowError("overflow: X or y is too large for float64: scale it down")
    return factor


def _typical_terms(fit: Fit, gaps: Array) -> Array:
    if fit.basis["kind"] in CURVED:
        return np.ones(fit.basis["size"])
    typical = typical_sizes(gaps[:, : fit.basis["size"]])
    if fit.basis["kind"] != "polynomial":
        return typical
    # A fill value's products with another column are all distinct, and so would seem ordinary.
    return monomials(fit.basis, typical[None, : fit.rows.shape[1]])[0]


def _limits(fit: Fit, typical: Array) -> Array:
    """Past these, a term times the root of its row's weight is giant."""
    lightest = 1 if fit.weights is None else fit.weights[fit.weights > 0].min()
    with np.errstate(over="ignore"):
        limits = typical * (GIANT * math.sqrt(lightest))
    return np.where(limits > 0, limits, math.inf)


@in_range("X, y or sample_weight")
def factored(fit: Fit, spreads: Array | None = None) -> Factored:
    """`spreads` are the roots of the terms' scatters. They can show that no row is giant."""
    size = fit.basis["size"]
    sample = _sample(fit, fit.weights)
    origin = _origin(fit, sample)
    typical = _typical_terms(fit, sample - origin)
    limits = _limits(fit, typical)
    pivots = no_pivots(len(origin))
    if spreads is None or (spreads > limits).any():
        pivots = find_pivots(_tables(fit, origin), limits, len(origin))
    factor = _factor(fit, origin, pivots)
    # Eliminations shorten a column, but leave the rounding of what its ordinary rows were.
    sizes = np.abs(origin[:size]) + typical * (len(pivots.columns) > 0)
    ordinary = sizes * math.sqrt(_ordinary_weight(fit))
    grain = grain_of(fit, np.hypot(lengths_of(factor[:, 1 : 1 + size]), ordinary))
    means = factor[0, 1:] / factor[0, 0] if fit.has_intercept else np.zeros(len(origin))
    centred = factor[int(fit.has_intercept) :, 1:]
    sample = (pivots.eliminate(sample - origin) - means)[:, :size]
    sample *= math.sqrt(fit.total_weight / len(sample))
    terms, targets = np.hsplit(centred, [size])
    triangle = Triangle(terms, targets, grain, len(fit.targets), pivots, sample)
    return Factored(triangle, origin, means)


def _ordinary_weight(fit: Fit) -> float:
    """The total but for giant weights, whose rows are eliminated along with their rounding."""
    if fit.weights is None:
        return len(fit.targets)
    weights = fit.weights[fit.weights > 0]
    return float(weights[weights / GIANT**2 <= weights.min()].sum())


@in_range("X, y or sample_weight")
def by_rows(fit: Fit, spreads: Array | None) -> Solution:
    triangle, origin, means = factored(fit, spreads)
    size = fit.basis["size"]
    pivots = triangle.pivots
    with serial_blas():
        slopes = best_slopes(triangle, fit.ridge)
        constants = origin[size:] + (means[size:] - means[:size] @ slopes)
        if not len(pivots.columns):
            return Solution(fit.basis, fit.ridge, Linear(origin[:size], slopes.T, constants))
        slopes[pivots.columns] += pivots.ratios[:, size:]  # what was taken from the targets
        model = Linear(origin[:size], pivots.restored(slopes).T, constants)
    eliminated = pivots, Linear(np.zeros(size), slopes.T, constants)
    return Solution(fit.basis, fit.ridge, model, eliminated)
