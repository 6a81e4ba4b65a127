"""Hamming distance: the share of nominal features that differ. Values may be of any type."""

import collections
import itertools
import math
from typing import Any

import numpy as np

from fastpr._core.checks import EXACT_FLOAT32, FLOAT32, FLOAT64, Array, as_weights, frozen
from fastpr._core.labels import is_missing
from fastpr._core.progress import Progress
from fastpr._core.terms import Mismatch
from fastpr.distance._fill import fill
from fastpr.distance._operands import Operands
from fastpr.distance._problem import Problem, term_for


class _Counting(Problem):
    """Without weights the totals are counts, which float32 holds exactly whatever the output."""

    def fill(self, rows: slice, columns: slice, out: Array, progress: Progress = None) -> None:
        fill(self.term, self.A[rows], self.B[columns], self.A.dtype, out, progress)


def _encode(operands: Operands) -> tuple[Array, Array]:
    """Numbers that are equal where the values are."""
    kinds = {operands.A.dtype.kind, operands.B.dtype.kind}
    comparable = "O" in kinds or any(kinds <= set(family) for family in ("biufc", "UT", "S"))
    if operands.A.dtype != operands.B.dtype and not comparable:
        raise TypeError(
            f"{operands.names[0]} holds {operands.A.dtype} and {operands.names[1]} holds "
            f"{operands.B.dtype}, which cannot be compared: convert one of them"
        )
    codes: dict[Any, int] = collections.defaultdict(itertools.count().__next__)

    def encode(table: Array, name: str) -> Array:
        values = table.ravel().tolist()
        if table.dtype == np.longdouble:  # one hashes as a float, and so unlike the equal integer
            values = [int(value) if value.is_integer() else value for value in values]
        coded = np.fromiter(map(codes.__getitem__, values), np.int64, len(values))
        missing = [code for value, code in codes.items() if is_missing(value)]
        if missing:
            row, column = divmod(int(np.argmax(coded == missing[0])), table.shape[1])
            raise ValueError(
                f"{name} has a missing value at row {row}, column {column}: "
                "drop the row, or give missing values a category of their own"
            )
        return coded.reshape(table.shape)

    A, B = operands.transform(encode, operands.A, operands.B)
    dtype = FLOAT32 if len(codes) <= EXACT_FLOAT32 else FLOAT64
    return operands.transform(lambda coded, _: frozen(coded.astype(dtype)), A, B)


def hamming(operands: Operands, w: Any = None) -> Problem:
    numeric = {operands.A.dtype.kind, operands.B.dtype.kind} <= set("biuf")
    A, B = operands.shifted_floats()[:2] if numeric else _encode(operands)
    width = operands.width
    if w is None:
        kind = _Counting if width <= EXACT_FLOAT32 else Problem
        return kind(term_for(Mismatch(None, float(width)), A, width), A, B, math.inf)
    weights = as_weights(w, width, "w")
    weights = weights / weights.max()
    return Problem(term_for(Mismatch(weights, float(weights.sum())), A, width), A, B, math.inf)
