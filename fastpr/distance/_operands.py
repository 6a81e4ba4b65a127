"""The two tables whose rows are compared, from the user's arguments to checked floats.

Integers past 2**53 keep their digits in one of two ways. Where an origin makes every value fit
float64, it is subtracted. Otherwise the rows are extended with their residues: see `Extended`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastpr._core.checks import (
    Array,
    Extent,
    as_floats,
    as_table,
    as_weights,
    extent_of,
    finite_extent,
    frozen,
    result_type,
    storage_type,
)
from fastpr._core.column_names import column_text
from fastpr._core.integers import EXACT_FLOAT64, column_less, less_origin, may_round
from fastpr._core.points import Points
from fastpr._core.sums import two_sum

_LEAST_GAP = 1e-5  # of a residue: a smaller gap is not 1e11 times the residue's own rounding


class Tables(NamedTuple):
    A: Array
    B: Array
    extent: Extent  # of both

    @classmethod
    def of(cls, A: Array, B: Array) -> "Tables":
        """From float rows, which are scanned. NaN counts as infinite."""
        first = extent_of(frozen(A))
        second = first if B is A else extent_of(frozen(B))
        extent = first.union(second)
        if math.isnan(first.largest + second.largest):
            extent = extent._replace(largest=math.inf)
        return cls(frozen(A), frozen(B), extent)


def residues_of(table: Array, floats: Array, name: str) -> Array:
    """What the conversion to `floats` took from the table's large integers."""
    residues = np.zeros(floats.shape)
    if not may_round(table.dtype):
        return residues
    for at in np.flatnonzero((np.abs(floats) >= EXACT_FLOAT64).any(axis=0)).tolist():
        rows = np.isfinite(floats[:, at])  # a user's function may take the others
        residues[rows, at] = column_less(table[rows, at], floats[rows, at])
        if (largest := np.abs(residues[:, at]).max()) > EXACT_FLOAT64:
            _require_wide_gaps(table, at, _LEAST_GAP * largest, name)
    return residues


def centred_values(rows: Array, origin: Array) -> Array:
    """Extended rows less one such row, as plain rows. They round in proportion to their spread."""
    gaps = rows - origin
    width = gaps.shape[1] // 2
    return gaps[:, :width] + gaps[:, width:]


def _require_wide_gaps(table: Array, at: int, least: float, name: str) -> None:
    """Two floats hold only 106 bits of a Python integer."""
    values = np.unique([int(value) for value in table[:, at] if abs(value) > EXACT_FLOAT64**2])
    if (np.diff(values) < least).any():
        raise ValueError(
            f"{column_text(table, at)} of {name} has integers of over 31 digits that differ only "
            "in their last ones: subtract one of them from the column"
        )


class Operands:
    """Tables A and B, which may be one. Scales come from both if `pooled`, or else from B."""

    def __init__(self, A: Any, B: Any, names: tuple[str, str], pooled: bool) -> None:
        self.names, self._pooled, self._same = names, pooled, A is B
        self.A, self.B = self.transform(as_table, A, B)
        if self.A.shape[1] != self.B.shape[1]:
            raise ValueError(
                f"{names[0]} has {self.A.shape[1]} columns and {names[1]} has {self.B.shape[1]}: "
                "they must have the same number"
            )
        self.width: int = self.A.shape[1]
        self.precision = result_type(self.A, self.B)
        self.is_ranked = False  # near ties matter, so no transform may round to float32
        self.known_extent: Extent | None = None  # of B, which spares a scan

    def transform(self, function: Callable[[Any, str], Any], A: Any, B: Any) -> tuple[Any, Any]:
        """`function(table, name)` of each, worked out once if they are one."""
        first = function(A, self.names[0])
        return first, first if self._same else function(B, self.names[1])

    def samples(self, A: Array, B: Array) -> list[Array]:
        """The tables that a scale is estimated from."""
        return [A, B] if self._pooled else [B]

    def floats(self) -> Tables:
        """A and B rounded to one float type, and checked to be finite."""
        dtype = storage_type(self.A, self.B)
        A, B = self.transform(lambda table, name: as_floats(table, dtype, name), self.A, self.B)
        if self.known_extent is None:
            first, second = self.transform(finite_extent, A, B)
        else:
            first, second = finite_extent(A, self.names[0]), self.known_extent
        return Tables(A, B, first.union(second))

    def exact_floats(self) -> Tables:
        """As `floats`, but extended with their residues if there are any."""
        A, B, extent = rounded = self.floats()
        can_round = may_round(self.A.dtype) or may_round(self.B.dtype)
        if extent.largest < EXACT_FLOAT64 or not can_round:
            return rounded

        def extended(forms: tuple[Array, Array], name: str) -> Array:
            table, floats = forms
            return frozen(np.hstack([floats, residues_of(table, floats, name)]))

        A, B = self.transform(extended, (self.A, A), (self.B, B))
        if not (A[:, self.width :].any() or B[:, self.width :].any()):
            return rounded
        return Tables.of(A, B)

    def shifted_floats(self) -> Tables:
        """For a metric of differences: as `exact_floats`, or plain rows from an exact origin."""
        exact = self.exact_floats()
        if exact.A.shape[1] == self.width:
            return exact
        A, B, _ = exact
        moved = np.flatnonzero(A[:, self.width :].any(axis=0) | B[:, self.width :].any(axis=0))
        origin = np.zeros(self.width)
        origin[moved] = np.rint(Points(B if len(B) else A).central_row()[moved])
        shifted = self.transform(lambda table, _: less_origin(table, origin), self.A, self.B)
        # The shift is exact if undoing it gives every value and residue back.
        columns = np.concatenate([moved, moved + self.width])
        for rows, extended in zip(shifted, (A, B), strict=True):
            restored = np.hstack(two_sum(rows[:, moved], origin[moved]))
            if not np.array_equal(restored, extended[:, columns]):
                return exact
        return Tables.of(*shifted)

    def weighted(self, tables: Tables, w: Any) -> tuple[Tables, Array | None]:
        """The tables without the columns of zero weight, and the others' weights."""
        if w is None:
            return tables, None
        weights = as_weights(w, self.width, "w")
        if not weights.all():
            kept = np.resize(weights > 0, tables.A.shape[1])  # residues go with their column
            A, B = self.transform(lambda rows, _: frozen(rows.compress(kept, axis=1)), *tables[:2])
            tables = Tables(A, B, tables.extent)
        return tables, weights[weights > 0]
