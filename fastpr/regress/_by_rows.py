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
from fastpr._core.linalg import lengths_of
from fastpr._core.shears import MOST_ROUNDED, ORDINARY, faint_spreads, related_columns
from fastpr._core.threads import serial_blas
from fastpr.regress._bases import CURVED, expand, monomials, rows_at
from fastpr.regress._elimination import GIANT, Pivots, find_pivots, no_pivots
from fastpr.regress._flags import flag_steps
from fastpr.regress._least_norm import Triangle, best_slopes
from fastpr.regress._ordinary import least_values, spaced, typical_sizes
from fastpr.regress._problem import Fit, Solution

_QR_ITEMS = 1 << 15
_SAMPLE_ROWS = 128
_MOST_ROUNDS = 4  # of the search for flags. Each takes one size of fill value from a column
_UNCENTRED = 1e-3  # of a column's size: its least typical gap, so that no ordinary row is giant
_ROUNDINGS = 4  # that a value may have had, if it was computed from a few others
_IN_DOUBT = 1e-10  # a singular value of unit columns, of which a modest fill may have taken digits


class Factored(NamedTuple):
    triangle: Triangle
    origin: Array  # of the terms and then the targets
    means: Array  # of those, less the origin and once eliminated
    pivots: Pivots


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
    return _least_row(_sample(fit, fit.weights >= fit.weights.max() / 2))


def _least_row(sample: Array) -> Array:
    return sample[np.abs(sample).max(axis=1).argmin()]


def _least_root(fit: Fit) -> float:
    return 1 if fit.weights is None else math.sqrt(fit.weights[fit.weights > 0].min())


def _tables(fit: Fit) -> Iterator[tuple[Array, Array]]:
    """Runs of the rows that count, and the roots of their weights."""
    width = fit.basis["size"] + fit.n_targets
    size = max(4 * width, _QR_ITEMS // width)
    for terms, targets, weights in fit.runs():
        for top in range(0, len(terms), size):
            run = slice(top, top + size)
            table = _table(fit, terms[run], targets[run])
            if len(weights):
                yield table[weights[run] > 0], np.sqrt(weights[run][weights[run] > 0])
            else:
                yield table, np.ones(len(table))


def _factor(fit: Fit, origin: Array, pivots: Pivots) -> Array:
    """The R factor of [1, terms, targets]."""
    factor = np.empty((0, 1 + len(origin)))
    for table, roots in _tables(fit):
        ones = np.full(len(table), fit.has_intercept)
        block = np.column_stack([ones, pivots.applied(table, origin)])
        with serial_blas(), np.errstate(all="ignore"):
            stacked = np.vstack([factor, block * roots[:, None]])
            factor = cast(Any, np.linalg.qr(stacked, mode="r")) if len(block) else factor
    if not np.isfinite(factor).all():
        raise OverflowError("overflow: X or y is too large for float64: scale it down")
    return factor


def _with_rare_gaps(fit: Fit, gaps: Array, least: Array) -> Array:
    """A sample's gaps, and a row with the least in all the data for columns that hardly vary.

    The sample may have missed the ordinary values of a sparse column, and met only its fill value.
    """
    sizes = np.abs(gaps)
    columns = np.flatnonzero(((sizes == 0) | (sizes == sizes.max(axis=0))).all(axis=0))
    if not len(columns) or len(gaps) == len(fit.targets):
        return gaps
    rare = np.full(len(least), math.inf)
    for table, _ in _tables(fit):
        sizes = np.abs(table[:, columns] - least[columns])
        rare[columns] = np.minimum(rare[columns], sizes.min(0, where=sizes > 0, initial=math.inf))
    return np.vstack([gaps, np.where(rare < math.inf, rare, 0)])


def _typical_gaps(fit: Fit, gaps: Array) -> Array:
    """Of the terms and then the targets."""
    size = fit.basis["size"]
    typical = typical_sizes(gaps)
    if fit.basis["kind"] in CURVED:
        typical[:size] = 1
    if fit.basis["kind"] == "polynomial":
        # A fill value's products with another column are all distinct, and so would seem ordinary.
        typical[:size] = monomials(fit.basis, typical[None, : fit.rows.shape[1]])[0]
    return typical


@np.errstate(over="ignore")
def _pivots(fit: Fit, origin: Array, typical: Array, spreads: Array | None) -> Pivots:
    size = fit.basis["size"]
    bounds = np.where(typical > 0, typical * GIANT, math.inf)
    least_root = _least_root(fit)
    if spreads is not None and (spreads / least_root <= bounds[:size]).all():
        return no_pivots(len(origin))
    runs = ((table, roots / least_root) for table, roots in _tables(fit))
    return find_pivots(runs, origin, bounds, size)


def _hides_a_direction(fit: Fit, terms: Array, ordinary: Array) -> bool:
    """Whether some ordinary rows vary in more directions than the factor's terms clearly show."""
    lengths = lengths_of(terms)
    is_seen = (ordinary != ordinary[:1] * fit.has_intercept).any(axis=0) & (lengths > 0)
    with serial_blas():
        values = np.linalg.svd(terms[:, is_seen] / lengths[is_seen], compute_uv=False)
        spreads, _ = faint_spreads(ordinary[:, is_seen], fit.has_intercept)
    return len(spreads) > int(np.count_nonzero(values > _IN_DOUBT))


@np.errstate(all="ignore")
def _typical_under_fills(
    fit: Fit, ordinary: Array, origin: Array, typical: Array, factor: Array
) -> Array:
    """Lowered so that modest fill values count as giant, if they hide a faint direction."""
    size = fit.basis["size"]
    terms = factor[int(fit.has_intercept) :, 1 : 1 + size]
    excess = lengths_of(factor[int(fit.has_intercept) :, 1:]) / typical
    excess /= math.sqrt(fit.total_weight)
    is_modest = (excess > ORDINARY) & (excess < GIANT)
    is_resolvable = fit.basis["kind"] == "linear" and len(fit.targets) > size + 1
    if not (is_resolvable and is_modest[:size].any()):
        return typical
    lowered = np.minimum(typical, (ORDINARY * typical + np.abs(origin)) / GIANT)
    return np.where(is_modest & _hides_a_direction(fit, terms, ordinary), lowered, typical)


def _relations(fit: Fit, usual: Array) -> tuple[Array, float]:
    """Flags of the terms that are redundant in some ordinary rows, and how many times their usual
    size a value may be before its rounding hides a real direction of those rows.
    """
    if fit.basis["kind"] != "linear":
        return np.zeros(usual.shape[1], np.bool_), 0
    with serial_blas():
        faint, axes = faint_spreads(usual, fit.has_intercept)
    return related_columns(usual, axes), min(MOST_ROUNDED, faint.min(initial=1) / _IN_DOUBT)


def _may_have_flags(fit: Fit) -> bool:
    """A ridge forbids a flag's giant slope, and with few rows any columns explain any other.

    A fill value's products are rounded, so in a polynomial a flag would leave only that rounding.
    """
    has_rows = len(fit.targets) > fit.basis["size"] + 1
    return has_rows and not fit.ridge and fit.basis["kind"] != "polynomial"


def _with_flags(
    fit: Fit, sample: Array, origin: Array, pivots: Pivots, factor: Array, is_related: Array
) -> tuple[Array, Pivots, Array]:
    """The origin, pivots and factor again, without fill values that other columns explain."""
    for _ in range(_MOST_ROUNDS):
        terms = factor[int(fit.has_intercept) :, 1 : 1 + fit.basis["size"]]
        with serial_blas():
            steps = flag_steps(terms, pivots, _least_root(fit), is_related)
        if not steps:
            break
        if fit.has_intercept and not has_giant_weights(fit.weights):
            origin = _least_row(sample)
        pivots = pivots.followed_by(steps)
        factor = _factor(fit, origin, pivots)
    return origin, pivots, factor


@in_range("X, y or sample_weight")
def factored(fit: Fit, spreads: Array | None = None) -> Factored:
    """`spreads` are the roots of the terms' scatters. They can show that no row is giant."""
    size = fit.basis["size"]
    sample = _sample(fit, fit.weights)
    origin = _origin(fit, sample)
    least = least_values(sample)  # unlike a heavy origin, it has no fill values
    gaps = sample - least
    if spreads is None or spreads.max() > GIANT:
        gaps = _with_rare_gaps(fit, gaps, least)
    typical = _typical_gaps(fit, gaps)
    if not fit.has_intercept:
        typical = np.maximum(typical, _typical_gaps(fit, sample) * _UNCENTRED)
    pivots = _pivots(fit, origin, typical, spreads)
    factor = _factor(fit, origin, pivots)
    usual = sample[(np.abs(sample - least) <= ORDINARY * typical)[:, :size].all(axis=1), :size]
    lowered = _typical_under_fills(fit, usual, origin, typical, factor)
    if (lowered < typical).any():
        pivots = _pivots(fit, origin, lowered, spreads)
        factor = _factor(fit, origin, pivots)
    ordinary = np.abs(least[:size]) * math.sqrt(_ordinary_weight(fit))
    if len(pivots.sources):
        is_related, reach = _relations(fit, usual)
        if _may_have_flags(fit):
            origin, pivots, factor = _with_flags(fit, sample, origin, pivots, factor, is_related)
        # Eliminations shorten a column, but leave the rounding of what its ordinary rows were.
        ordinary += typical[:size] * math.sqrt(_ordinary_weight(fit))
        if spreads is not None:  # a column that was computed from fill values has theirs too
            ordinary += _ROUNDINGS * spreads * (is_related & (spreads < reach * ordinary))
    grain = grain_of(fit, np.hypot(lengths_of(factor[:, 1 : 1 + size]), ordinary))
    means = factor[0, 1:] / factor[0, 0] if fit.has_intercept else np.zeros(len(origin))
    centred = factor[int(fit.has_intercept) :, 1:]
    sample = (pivots.applied(sample, origin) - means)[:, :size]
    sample *= math.sqrt(fit.total_weight / len(sample))
    terms, targets = np.hsplit(centred, [size])
    # Beside flags, ties go to the least norm in the eliminated columns.
    undone = no_pivots(len(origin)) if pivots.has_flags else pivots
    triangle = Triangle(terms, targets, grain, len(fit.targets), undone, sample)
    return Factored(triangle, origin, means, pivots)


def _ordinary_weight(fit: Fit) -> float:
    """The total but for giant weights, whose rows are eliminated along with their rounding."""
    if fit.weights is None:
        return len(fit.targets)
    weights = fit.weights[fit.weights > 0]
    return float(weights[weights / GIANT**2 <= weights.min()].sum())


@in_range("X, y or sample_weight")
def by_rows(fit: Fit, spreads: Array | None) -> Solution:
    triangle, origin, means, pivots = factored(fit, spreads)
    size = fit.basis["size"]
    with serial_blas():
        slopes = best_slopes(triangle, fit.ridge)
        constants = origin[size:] + (means[size:] - means[:size] @ slopes)
        if not len(pivots.sources):
            return Solution(fit.basis, fit.ridge, Linear(origin[:size], slopes.T, constants))
        # What was taken from the targets is put back.
        weights = np.hstack([slopes.T, -np.eye(fit.n_targets)])
        model = Linear(origin[:size], pivots.restored(weights.T)[:size].T, constants)
    eliminated = pivots, Linear(np.zeros(len(origin)), weights, constants)
    return Solution(fit.basis, fit.ridge, model, eliminated)
