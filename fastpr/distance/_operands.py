"""The two tables whose rows are compared, from the user's arguments to checked floats."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastpr._core.checks import (
    Array,
    Extent,
    as_floats,
    as_table,
    as_weights,
    finite_extent,
    frozen,
    result_type,
    storage_type,
)

_EXACT_INTEGERS = 2**53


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

    def has_huge_integers(self) -> bool:
        """Whether float64 would round some of the values."""
        return any(
            table.dtype.kind in "iu"
            and table.itemsize == 8
            and table.size
            and max(int(table.max()), -int(table.min())) > _EXACT_INTEGERS
            for table in (self.A, self.B)
        )

    def _shifted_integers(self) -> tuple[Array, Array]:
        """Both tables less each column's least value. Timestamps then keep their last digits."""
        tables = [table for table in (self.A, self.B) if len(table)]
        if any(table.dtype.kind not in "iu" for table in tables):
            return self.A, self.B
        # As Python's integers, because no NumPy type holds both int64 and uint64.
        lows = np.min([table.min(axis=0).astype(object) for table in tables], axis=0)
        highs = np.max([table.max(axis=0).astype(object) for table in tables], axis=0)
        is_near = np.array(highs - lows <= _EXACT_INTEGERS, bool)  # else the shift rounds the rest
        least = (lows % 2**64).astype(np.uint64)

        def shifted(table: Array, _: str) -> Array:
            return np.where(is_near, (table.astype(np.uint64) - least).astype(float), table)

        return self.transform(shifted, self.A, self.B)

    def floats(self, shift_invariant: bool = False) -> tuple[Array, Array, Extent]:
        """A and B in one float type that holds them, checked to be finite."""
        A, B, extent = self._checked(self.A, self.B)
        if shift_invariant and extent.largest >= _EXACT_INTEGERS and self.has_huge_integers():
            return self._checked(*self._shifted_integers())
        return A, B, extent

    def _checked(self, A: Array, B: Array) -> tuple[Array, Array, Extent]:
        dtype = storage_type(A, B)
        A, B = self.transform(lambda table, name: as_floats(table, dtype, name), A, B)
        if self.known_extent is None:
            first, second = self.transform(finite_extent, A, B)
        else:
            first, second = finite_extent(A, self.names[0]), self.known_extent
        return A, B, first.union(second)

    def weighted_floats(
        self, w: Any, shift_invariant: bool = False
    ) -> tuple[Array, Array, Extent, Array | None]:
        """As `floats`, without the columns of zero weight, and with the others' weights."""
        A, B, extent = self.floats(shift_invariant)
        if w is None:
            return A, B, extent, None
        weights = as_weights(w, A.shape[1], "w")
        kept = weights > 0
        if not kept.all():
            A, B = self.transform(lambda rows, _: frozen(rows.compress(kept, axis=1)), A, B)
        return A, B, extent, weights[kept]
