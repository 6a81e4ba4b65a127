"""Coordinates in which a scatter matrix keeps its digits, and the search for them.

Moments square the data, so they cannot tell a variance below 1e-16 of the columns' own from none.
That happens to the duration between two timestamps, and to every column once a row of fill values
dominates them all. A shear takes from each such column the part that other columns explain. It is
applied to the rows, where the digits still are, and the moments of the result are well conditioned.
A shear has determinant 1, so densities and Mahalanobis distances are those of the rows themselves.

A fill value may be so large that no float64 slope cancels it. What is left of it, if within its own
rounding, is replaced by a multiple of the fill that brings the greatest fills to an ordinary row's
value. That tilts the fill rows' direction by about 1e-16, which is harmless so long as it is done
alike wherever those rows are met.

Call everything here under `serial_blas`.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import scipy  # its submodules load when they are first used

from fastpr._core.checks import Array
from fastpr._core.discriminants import evaluate
from fastpr._core.linalg import FAINT, lengths_of, pivoted_cholesky
from fastpr._core.shear_tile import Shear

# Tolerances for cancelling terms. A shear is fitted to the rows' own rounding. One that is derived
# from it may be off by as much, and then by its own tolerance, so each later use allows more.
FITTED, CARRIED, APPLIED = 2.0**-52, 2.0**-48, 2.0**-44
TILT = 1e-12  # of a spread: how far a factor from few rows may lean out of their span
_NEGLIGIBLE = 1e-9  # a standardised slope below this may be rounding, so it waits for a later round
_SLIGHT = 1e-3  # and one above this never waits
_TIER_DIGITS = 2
_LEAST_FLAGGED = 8  # rows. In fewer, any column may have only two values
_HOPELESS = 1e-13  # a share of variance that has no digit left
_MOST_ROUNDS = 64  # each gains about eight digits, and float64 spans 600
ORDINARY = 32  # times a column's typical size: larger values do not set its rounding
_TAIL_ERROR = 1e-10  # of that size: the most that a long tail counts for
_RELATED_ERROR = 1e-6  # and the most for a column that is known to be redundant
MOST_ROUNDED = 1e9  # times that size: the greatest value whose rounding stays within that
_HUGE = 1e6  # times that size: such a value is taken for a marker
_UNDER_FAINTEST = 1e-3  # of the whole's spread: a class's own, in few rows, may be as small


class Anchor(NamedTuple):
    """An ordinary row, and the columns' typical magnitudes."""

    row: Array
    sizes: Array
    # The row's values in columns that have only two, such as flags, and zeros elsewhere. A flag
    # that cancels fill values must be zero in ordinary rows, or it would round their values away.
    flags: Array
    faintest: Array  # of the `faint_spreads` of ordinary rows, in which each column has a part
    is_related: Array  # the column has a part in a relation that ordinary rows obey


def distinct_medians(table: Array, floor: float = -np.inf) -> Array:
    """The lower median of each column's distinct values above `floor`.

    A fill value counts once, however many rows have it.
    """
    ordered = np.sort(table, axis=0)
    is_new = ordered > floor
    is_new[1:] &= ordered[1:] > ordered[:-1]
    ranks = is_new.cumsum(axis=0)
    places = (2 * ranks >= ranks[-1]).argmax(axis=0)
    return ordered[places, np.arange(table.shape[1])]


def faint_spreads(ordinary: Array, is_centred: bool = True) -> tuple[Array, Array]:
    """The spreads of some rows that are above rounding, and their axes. Columns have length 1."""
    lengths = lengths_of(ordinary)
    gaps = (ordinary - ordinary[:1] * is_centred) / np.where(lengths > 0, lengths, 1)
    _, spreads, axes = np.linalg.svd(gaps, full_matrices=False)
    is_real = spreads > APPLIED * np.sqrt(len(lengths))
    return spreads[is_real], axes[is_real]


def related_columns(ordinary: Array, axes: Array) -> Array:
    """Flags of the columns that vary, and yet have a part outside the axes of `faint_spreads`."""
    varies = (ordinary != ordinary[:1]).any(axis=0)
    return varies & (np.square(axes).sum(axis=0) < 1 - _NEGLIGIBLE) & (len(ordinary) > len(varies))


def _relations(sample: Array, sizes: Array) -> tuple[Array, Array]:
    """The last two parts of an `Anchor`."""
    ordinary = sample[((np.abs(sample) <= ORDINARY * sizes) | (sizes == 0)).all(axis=1)]
    if len(ordinary) <= len(sizes):  # so few rows cannot show a relation
        return np.ones(len(sizes)), np.zeros(len(sizes), np.bool_)
    spreads, axes = faint_spreads(ordinary)
    faintest = np.where(np.abs(axes) > _SLIGHT, spreads[:, None], 1).min(axis=0, initial=1)
    return faintest, related_columns(ordinary, axes)


def anchor_of(sample: Array) -> Anchor:
    """A real row is best, because it obeys every relation that holds among the columns."""
    sizes = distinct_medians(np.abs(sample))
    is_huge = (np.abs(sample) > _HUGE * sizes) & (sizes > 0)
    reaches = (np.abs(sample) / np.where(sizes > 0, sizes, np.inf)).max(axis=1)
    best = np.lexsort((reaches, is_huge.sum(axis=1)))[0]
    row = sample[best].copy()
    for column in np.flatnonzero(is_huge[best]):
        row[column] = distinct_medians(sample[~is_huge[:, column], column, None])[0]
    is_flag = ((sample == sample.min(axis=0)) | (sample == sample.max(axis=0))).all(axis=0)
    is_flag &= (len(sample) >= _LEAST_FLAGGED) & ~is_huge.any(axis=0)
    return Anchor(row, sizes * ~is_flag, row * is_flag, *_relations(sample, sizes))


class Stage(NamedTuple):
    """A shear, with what it takes to treat fill values as they were treated when it was fitted."""

    shear: Array
    anchor: Array  # an ordinary row, in the coordinates that the shear is applied to
    tilts: Array  # the anchor over each column's greatest fill value, or zero if it has none
    tolerance: float = FITTED
    shifts: Array | None = None  # taken from the rows first, and already from the anchor

    def scaled(self, scale: float) -> "Stage":
        """For rows times `scale`."""
        shifts = None if self.shifts is None else self.shifts * scale
        return self._replace(anchor=self.anchor * scale, shifts=shifts)

    def apply(self, rows: Any, origin: Array | None = None, start: int = 0) -> Any:
        """`(rows - origin - shifts) @ shear`. An error numbers the rows from `start`."""
        width, count = self.shear.shape
        outputs, features = np.divmod(np.flatnonzero(self.shear.T != 0), width)
        model = Shear(
            centre=self.anchor,
            weights=self.shear[features, outputs],
            constants=np.zeros(count),
            tilts=self.tilts,
            shifts=np.zeros(width) if self.shifts is None else self.shifts,
            tolerance=np.array([self.tolerance]),
            features=features,
            starts=outputs.searchsorted(np.arange(count + 1)),
        )
        return evaluate(model, rows, origin=origin, start=start)


def sheared(rows: Array, shear: Array, tolerance: float = 0.0) -> Array:
    """`rows @ shear`, with no digit lost. Terms that cancel to within `tolerance` give zero."""
    zeros = np.zeros(len(shear))
    return Stage(shear, zeros, zeros, tolerance).apply(rows)


def staged(rows: Any, stages: Iterable[Any], origin: Array | None = None, start: int = 0) -> Any:
    """The rows through each `Stage` in turn. The `origin` is subtracted only by a stage."""
    for stage in stages:
        rows = Stage(*stage).apply(rows, origin, start)
        origin = None
    return rows


def unshear(shear: Array) -> Array:
    """The inverse, with exact zeros where terms cancel."""
    identity = np.eye(len(shear))
    steps = identity - shear
    sources = np.flatnonzero(steps.any(axis=1))
    inverse = identity + steps
    # A shear is a permuted triangle, so substitution ends after one round for each of its levels.
    for _ in range(len(sources) if steps[np.ix_(sources, sources)].any() else 0):
        found = sheared(inverse[sources], steps, CARRIED) + identity[sources]
        if np.array_equal(found, inverse[sources]):
            break
        inverse[sources] = found
    return inverse


class Rounding(NamedTuple):
    """How far each column's values may be off: over all the rows, and in ordinary ones."""

    overall: Array
    ordinary: Array
    sizes: Array  # typical ones, or zeros if those are not known

    def after(self, shear: Array) -> Array:
        """That of the sheared columns. One that mixes nothing is taken as it stands.

        Only the shear's first rows are read, so more can be carried below them.
        """
        shear = shear[: len(self.overall)]
        sizes = np.abs(shear)
        overall = self.overall @ sizes
        ordinary = np.minimum(self.overall, self.ordinary) @ sizes
        # A mix of flags alone has no ordinary size, whatever traces of other columns are in it.
        has_ordinary = (self.overall * (self.ordinary > 0)) @ sizes > _SLIGHT * overall
        errors = np.where(has_ordinary, ordinary, overall)
        return errors * (np.count_nonzero(shear, axis=0) > 1)


def rounding_of(errors: Array, magnitudes: Array, anchor: Anchor, scale: float = 1) -> Rounding:
    """From the root mean squares of the columns' errors and values, which are times `scale`."""
    sizes = anchor.sizes * scale
    shares = errors / np.where(magnitudes > 0, magnitudes, 1)
    # The rows of a long tail leave their rounding, where that of fill values is taken out, and so
    # does a column that was computed from fill values.
    most = np.where(anchor.is_related, _RELATED_ERROR, _TAIL_ERROR)
    most *= magnitudes < np.where(anchor.is_related, MOST_ROUNDED, _HUGE) * sizes
    # Neither may hide what ordinary rows show to be real.
    most = np.minimum(most, _UNDER_FAINTEST * anchor.faintest)
    return Rounding(errors, np.maximum(shares * ORDINARY, most) * sizes, sizes)


class ShearSearch:
    """Refines a shear, a round at a time, until each column is resolved or flat.

    Afterwards `kept` lists the resolved columns, and `factor` has a row for each. Its scatter is
    that of the sheared rows, and `factor[:, kept]` is upper triangular.
    """

    def __init__(
        self,
        start: Array,
        rounding: Rounding,
        weight: float,
        most_rank: float,
        sources: Array | None = None,
    ) -> None:
        """The rows have this total `weight`, and are too few for a rank above `most_rank`.

        With flags for `sources`, only those columns are kept, and others are resolved from them.
        """
        self._is_source = np.ones(start.shape[1], np.bool_) if sources is None else sources
        self.shear = start.copy()
        self.kept = np.empty(0, np.intp)
        self.factor = np.empty((0, start.shape[1]))
        self.is_done = False
        self.tilt = 0.0  # of a spread: the error of columns that were left as a regression
        self._rounding = rounding
        self._weight = weight
        self._most_rank = most_rank
        self._before = np.full(start.shape[1], np.inf)
        self._rounds = 0

    def step(self, scatter: Array) -> bool:
        """Takes the scatter of the rows under `shear`, and gives whether that shear is final."""
        if self.is_done:
            return True
        self._rounds += 1
        if self._rounds > _MOST_ROUNDS:
            raise _unresolvable()
        noise = self._weight * self._rounding.after(self.shear) ** 2
        variances = scatter.diagonal()
        is_open = variances > noise
        is_open[self.kept] = False
        # Refining such a column has stopped paying, so it must do with the digits that it has.
        is_stuck = is_open & (variances > self._before / 4)
        least = np.maximum(noise, np.where(is_stuck, _HOPELESS, FAINT) * variances)
        for is_allowed in self._tiers(variances):
            self._accept(scatter, np.flatnonzero(is_open), least, is_allowed & self._is_source)
            is_open[self.kept] = False
        own = variances - np.square(self.factor).sum(axis=0)
        left = np.flatnonzero(is_open & (self._is_source | (own <= least)))
        if len(self.kept) >= self._most_rank or is_stuck[left].all():
            is_unknown = _HOPELESS * variances[left] > noise[left]
            if is_unknown.any() and self._most_rank > 4 * len(scatter):
                raise _unresolvable()
            self.tilt = TILT * bool(len(left))
            self.is_done = True
            return True
        self._before[left] = variances[left]
        self._refine(left, variances)
        return False

    def _tiers(self, variances: Array) -> list[Array]:
        """Flags of ever more columns, from those that fill values dominate most.

        Those are kept first, or the slopes on them would swamp the other columns' ordinary values.
        """
        sizes = self._rounding.sizes @ np.abs(self.shear[: len(self._rounding.sizes)])
        sizes = np.where(sizes > 0, sizes, np.inf)
        deviations = np.sqrt(variances / (self._weight or 1))
        levels = np.log10(np.maximum(deviations / sizes, 1)) // _TIER_DIGITS
        return [levels >= level for level in np.unique(levels)[::-1]]

    def _accept(self, scatter: Array, waiting: Array, least: Array, is_allowed: Array) -> None:
        """Keep the allowed columns whose own variance passes `least`."""
        kept = self.kept
        factor = np.zeros((len(kept), len(scatter)))
        if len(kept):
            upper = scipy.linalg.cholesky(scatter[np.ix_(kept, kept)], check_finite=False)
            factor[:, kept] = upper
            factor[:, waiting] = scipy.linalg.solve_triangular(
                upper, scatter[np.ix_(kept, waiting)], trans="T", check_finite=False
            )
        rest = scatter[np.ix_(waiting, waiting)] - factor[:, waiting].T @ factor[:, waiting]
        units = np.sqrt(least[waiting])
        rest /= units
        rest /= units[:, None]
        barred = np.flatnonzero(~is_allowed[waiting])
        rest[barred, barred] = 0
        order, rows = pivoted_cholesky(rest, 1.0)
        more = np.zeros((len(rows), len(scatter)))
        more[:, waiting] = rows * units
        self.kept = np.concatenate([kept, waiting[order[: len(rows)]]])
        self.factor = np.vstack([factor, more])

    def _slopes(self, columns: Array) -> Array:
        if not len(self.kept):
            return np.zeros((0, len(columns)))
        upper = self.factor[:, self.kept]
        return scipy.linalg.solve_triangular(upper, self.factor[:, columns], check_finite=False)

    def null_vectors(self) -> Array:
        """Once it is done: a mix of the columns that is constant, for each that was not kept."""
        flat = np.setdiff1d(np.arange(self.shear.shape[1]), self.kept)
        return self.shear[:, flat] - self.shear[:, self.kept] @ self._slopes(flat)

    def _refine(self, columns: Array, variances: Array) -> None:
        """Take from these columns their regression on the resolved ones."""
        kept, slopes = self.kept, self._slopes(columns)
        deviations = np.sqrt(variances)
        own = variances[columns] - np.square(self.factor[:, columns]).sum(axis=0)
        # A term that is hardly above the column's own variation need not be taken out.
        least = np.maximum(_NEGLIGIBLE * deviations[columns], 10 * np.sqrt(own.clip(0)))
        least = np.minimum(least, _SLIGHT * deviations[columns])
        slopes *= np.abs(slopes) * deviations[kept, None] > least
        self.shear[:, columns] -= self.shear[:, kept] @ slopes

    def finish(self, scatter_under: Callable[[Array], Array]) -> "ShearSearch":
        """Take every step, with a function that gives the scatter under any shear."""
        while not self.step(scatter_under(self.shear)):
            pass
        return self


def _unresolvable() -> ValueError:
    return ValueError(
        "X has huge values beside differences so small that float64 cannot tell them from none. "
        "If the huge values mark missing data, drop those rows"
    )
