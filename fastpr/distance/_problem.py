"""A distance problem in the form that the kernels solve, and the choice of a safe precision."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from fastpr._core.checks import FLOAT32, FLOAT64, Array, frozen, is_finite
from fastpr._core.neighbors import Heaps
from fastpr._core.progress import Progress
from fastpr._core.terms import Extended, Power, Squared, Term
from fastpr.distance._fill import fill
from fastpr.distance._operands import Tables


@dataclass
class Problem:
    """The distances between the rows of A and of B are the term's."""

    term: Term
    A: Array
    B: Array
    largest: float  # no value in A or B has a greater magnitude
    float32_suffices: bool = False
    ceiling: float = 0.0  # no distance is greater, where that may be beyond the float range

    has_term: ClassVar[bool] = True  # if not, only `fill` gives the distances

    @property
    def n_features(self) -> int:
        """The rows' width, without any residues."""
        return self.B.shape[1] // (2 if isinstance(self.term, Extended) else 1)

    def between(self, A: Array, B: Array) -> Self:
        """The same metric on other rows, which are already in this problem's form."""
        return dataclasses.replace(self, A=frozen(A), B=frozen(B))

    def fill(self, rows: slice, columns: slice, out: Array, progress: Progress = None) -> None:
        """Write part of the matrix. An `out` of one dimension is condensed."""
        narrow = self.float32_suffices and self.A.dtype == out.dtype == FLOAT32
        fill(
            self.term, self.A[rows], self.B[columns], FLOAT32 if narrow else FLOAT64, out, progress
        )

    def polish(self, distances: Array) -> None:
        """Bring the filled matrix to full accuracy."""

    def polished(self) -> "Problem":
        """The same distances among the rows of B, in a form that needs no `polish`."""
        return self

    def nearest(self, k: int, search: Callable[["Problem", int], Heaps]) -> Heaps:
        """The k nearest rows, given a search that ranks by the term."""
        return search(self, k)

    def refuse_overflow(self, distances: Array) -> None:
        if self.ceiling < _LIMITS[distances.dtype][1]:
            return
        if not is_finite(distances):
            cure = "pass float64 data" if distances.dtype == FLOAT32 else "scale the data down"
            raise OverflowError(f"overflow: a distance is too large for {distances.dtype}: {cure}")


# The least and greatest magnitude that keep full precision with room to spare, and the spacing.
_LIMITS: dict[np.dtype[Any], tuple[float, float, float]] = {
    FLOAT32: (1e-35, 1e37, 2.0**-24),
    FLOAT64: (1e-300, 1e307, 2.0**-53),
}


def term_for(term: Term, rows: Array, width: int) -> Term:
    """The term that suits these rows of `width` features, which may be extended."""
    return Extended(term) if rows.shape[1] > width else term


def norm_problem(term: Any, p: float, tables: Tables, width: int) -> Problem:
    """The problem for a term that is a p-norm of scaled differences, or its square.

    The extent bounds every difference that is not zero, and so tells whether a sum of them, or of
    their squares, could leave the range of a float type.
    """
    A, B, extent = tables
    is_squared = isinstance(term, Squared)
    low, high = (
        (1, 1) if term.scales is None else (term.scales.min().item(), term.scales.max().item())
    )
    widest, narrowest = 2 * extent.largest * high, extent.smallest * _LIMITS[A.dtype][2] * low

    def fits(dtype: np.dtype[Any]) -> bool:
        least, greatest, _ = _LIMITS[dtype]
        if not (least < low and high < greatest and 2 * extent.largest < greatest):
            return False
        if is_squared:
            return bool(least < narrowest * narrowest and widest * widest * width < greatest)
        return bool(least < narrowest and widest * width < greatest)

    ceiling = widest * math.exp(min(math.log(width) / p, 700))
    if is_squared and not term.root:
        ceiling *= ceiling
    if is_squared and not fits(FLOAT64):
        term = Power(term.scales, 2.0, not term.root)
    # Below p = 1 the final root magnifies rounding errors.
    float32_suffices = p >= 1 and fits(FLOAT32)
    return Problem(term_for(term, A, width), A, B, extent.largest, float32_suffices, ceiling)
