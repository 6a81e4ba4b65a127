"""The basis in which Mahalanobis distance is Euclidean, as accurate as its conditioning needs.

An eigendecomposition in float64 serves a well-conditioned matrix. Otherwise the basis is held in
pairs of floats and refined, and rows meet it in compensated dot products (Ogita, Rump and Oishi).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastpr._core.checks import (
    FLOAT64,
    Array,
    as_floats,
    as_table,
    finite_extent,
    frozen,
    in_range,
)
from fastpr._core.column_names import column_text
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.linalg import is_singular, unit_diagonal_eigh
from fastpr._core.simd import (
    F64,
    Memory,
    Value,
    Variable,
    call,
    full,
    loop,
    muladd,
    strips,
    traced,
    when,
)
from fastpr._core.sums import two_sum
from fastpr._core.target import LANES_64
from fastpr.distance._operands import centred_values

ROUNDING = 2.0**-53
_MOST_CONDITION = 1e4  # up to this, float64 finds every eigenvalue to about 1e-12 of itself
_MOST_PLAIN_ERROR = 1e-11  # with more, too many pairs would have to be measured again
_MOST_ERROR = 5e-11  # half of what distances promise
_LEAST_EIGENVALUE = 1e-15  # of the largest. Any that is less is rounding.
_MOST_REFINEMENTS = 6  # each gains about seven digits
_LEAST_STEPS = 16  # of the values' last digits: rows that spread over fewer are only rounding
_SAMPLE_ROWS = 63
_TASK_TERMS = 1 << 16


class DependentColumnsError(ValueError):
    """The covariance is singular, or far rows make it look so."""


class Basis(NamedTuple):
    """A row times `matrix` is its whitened row."""

    matrix: Array  # (features, 2 * axes), extended with residues
    growth: float  # bounds the sum of a product's terms, over the whitened row's norm
    is_refined: bool

    @property
    def plain_error(self) -> float:
        """The most that whitening in float64 moves two rows' distance, over their norm."""
        return 2 * (len(self.matrix) + 1) * ROUNDING * self.growth

    @property
    def extended_error(self) -> float:
        """The same for `whiten_gap`."""
        return 4 * ROUNDING * self.plain_error


def _parts(rows: Memory, row: Value, feature: Value, width: Value) -> tuple[Value, Value]:
    """A value and its residue, which is zero unless the rows are extended."""
    at = row * rows.shape[1] + feature
    residue = Variable(full(0, F64))
    with when(rows.shape[1] > width):
        residue.value = rows[at + width]
    return rows[at].astype(F64), residue.value


@traced()
def whiten_gap(
    tables: tuple[Memory, Memory], row: Value, column: Value, matrix: Memory, out: Memory
) -> None:
    """`out` gets the difference of two rows times the extended matrix, as an extended row."""
    width = matrix.shape[0]
    for at, mask in strips(out.size, LANES_64):
        out.store(at, full(0, F64, LANES_64), mask)
    for feature in loop(0, width):
        a, a_residue = _parts(tables[0], row, feature, width)
        b, b_residue = _parts(tables[1], column, feature, width)
        rough, error = two_sum(a, -b)
        gap, gap_residue = two_sum(rough, error + (a_residue - b_residue))
        with when(gap.differs(0)):
            _add_multiple(gap, gap_residue, matrix, feature, out)
    for at, mask in strips(width, LANES_64):
        total, residue = two_sum(out.load(at, LANES_64, mask), out.load(width + at, LANES_64, mask))
        out.store(at, total, mask)
        out.store(width + at, residue, mask)


def _add_multiple(factor: Value, residue: Value, matrix: Memory, row: Value, out: Memory) -> None:
    width = matrix.shape[0]
    for at, mask in strips(width, LANES_64):
        high = matrix.load(2 * row * width + at, LANES_64, mask)
        low = matrix.load((2 * row + 1) * width + at, LANES_64, mask)
        product = high * factor
        lost = call("llvm.fma", high, factor, -product) + muladd(low, factor, high * residue)
        total, error = two_sum(out.load(at, LANES_64, mask), product)
        out.store(at, total, mask)
        out.store(width + at, out.load(width + at, LANES_64, mask) + (error + lost), mask)


@kernel
def _multiply(job: Job, tables: tuple[Array, Array], matrix: Array, size: int, out: Array) -> None:
    for task in job:
        for row in range(task * size, min((task + 1) * size, len(out))):
            whiten_gap(tables, row, 0, matrix, out[row])


def extended_product(rows: Array, matrix: Array, origin: Array | None = None) -> Array:
    """`(rows - origin) @ matrix` as extended rows. The rows and the origin may be extended."""
    origin = np.zeros(len(matrix)) if origin is None else origin
    tables = as_floats(rows, FLOAT64, "X"), frozen(origin[None])
    out = np.empty((len(rows), matrix.shape[1]))
    size = max(1, _TASK_TERMS // matrix.size)
    cost = len(rows) * (20 + matrix.size / 2)
    _multiply(math.ceil(len(rows) / size), cost, tables, frozen(matrix), size, out)
    return out


def _extended(matrix: Array) -> Array:
    out = np.zeros((len(matrix), 2 * len(matrix)))
    out[:, : len(matrix)] = matrix
    return out


def _is_tame(eigenvalues: Array) -> bool:
    return bool(0 < eigenvalues[-1] <= _MOST_CONDITION * eigenvalues[0])


def _is_plain(basis: Basis, eigenvalues: Array) -> bool:
    return _is_tame(eigenvalues) and basis.plain_error <= _MOST_PLAIN_ERROR


def _checked_inverse(VI: Any, width: int) -> Array:
    inverse = as_floats(as_table(VI, "VI"), FLOAT64, "VI")
    if inverse.shape != (width, width):
        raise ValueError(f"VI must have shape {width, width}, got {inverse.shape}")
    finite_extent(inverse, "VI")
    return inverse


def basis_from_inverse(VI: Any, width: int) -> Basis:
    """A square root of VI. If it must be refined, it is corrected for what its square lacks."""
    inverse = _checked_inverse(VI, width)
    symmetric, residues = two_sum(inverse / 2, inverse.T / 2)
    # A column that VI ignores is given a weight for now, so that it does not count as flat.
    is_ignored = ~symmetric.any(axis=0)
    symmetric += np.diag(is_ignored)
    scales, values, vectors = unit_diagonal_eigh(symmetric)
    # A pseudo-inverse, perhaps from float32, has eigenvalues that rounding made just negative.
    if values[0] < -1e-6 * abs(values[-1]):
        raise ValueError("VI is not positive semi-definite, so it is no inverse covariance matrix")
    roots = np.sqrt(np.maximum(np.abs(values), _LEAST_EIGENVALUE * values[-1]))
    factor = scales[:, None] * vectors.T * roots
    basis = Basis(_extended(factor), math.sqrt(width) / roots.min(), False)
    if not _is_plain(basis, values):
        square = extended_product(factor, _extended(factor.T))
        shortfall = (symmetric - square[:, :width]) + (residues - square[:, width:])
        undo = vectors / roots[:, None] / scales
        correction = _square_root(np.eye(width) + undo @ shortfall @ undo.T)
        basis = Basis(extended_product(factor, _extended(correction)), basis.growth, True)
    basis.matrix[is_ignored] = 0
    return basis


def _square_root(matrix: Array) -> Array:
    """Of a matrix of about unit size. Directions that are flat but for rounding get zero."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.where(values > 16 * len(values) * ROUNDING, values, 0))


class _Spectrum(NamedTuple):
    """Of some rows' correlations."""

    matrix: Array  # whitens them, as far as float64 can tell
    eigenvalues: Array
    deviations: Array
    flattest: int  # the column that counts most in the direction of least variance


def _spectrum(rows: Array) -> _Spectrum:
    """It overwrites the float64 rows."""
    rows -= rows[0].copy()
    spans = np.abs(rows).max(axis=0)
    spans[spans == 0] = 1
    rows /= spans
    rows -= rows.mean(axis=0)
    scales, values, vectors = unit_diagonal_eigh(rows.T @ rows / (len(rows) - 1))
    roots = np.sqrt(np.maximum(values, _LEAST_EIGENVALUE * max(values[-1], 1)))
    matrix = (vectors / roots[:, None] / scales / spans).T
    return _Spectrum(matrix, values, scales * spans, int(np.abs(vectors[0]).argmax()))


def _basis_of(matrix: Array, first: _Spectrum, is_refined: bool) -> Basis:
    size = np.linalg.norm(first.deviations[:, None] * matrix[:, : len(matrix)])
    return Basis(matrix, float(size * math.sqrt(first.eigenvalues[-1])), is_refined)


def _refined(rows: Array, origin: Array, first: _Spectrum) -> Basis | None:
    """Whitens the whitened rows again, until they are well conditioned. None if they never are."""
    matrix = _extended(first.matrix)
    for _ in range(_MOST_REFINEMENTS):
        whitened = extended_product(rows, matrix, origin)[:, : len(matrix)]
        step = _spectrum(np.ascontiguousarray(whitened))
        matrix = extended_product(matrix, _extended(step.matrix))
        basis = _basis_of(matrix, first, True)
        if basis.extended_error > _MOST_ERROR:
            return None
        if _is_tame(step.eigenvalues):
            return basis
    return None


def _typical_sizes(table: Array) -> Array:
    """Each column's median magnitude, zeros aside."""
    sizes = [np.abs(column[column != 0]) for column in table.T]
    return np.array([np.median(column) if len(column) else 0 for column in sizes], FLOAT64)


def _whitens_rounding(basis: Basis, rows: Array, origin: Array) -> bool:
    """Whether only their last digits keep the columns from being dependent."""
    width = len(basis.matrix)
    last_digits = _typical_sizes(rows[:, :width]) * float(np.finfo(rows.dtype).eps)
    if rows.shape[1] > width:
        last_digits[rows[:, width:].any(axis=0)] = 0  # large integers are exact
    steps = last_digits[:, None] * basis.matrix[:, :width]
    direction = steps[np.linalg.norm(steps, axis=1).argmax()]
    places = extended_product(rows, basis.matrix, origin)[:, :width] @ direction
    spread = _typical_sizes((places - np.median(places))[:, None]).item()
    return bool(spread < _LEAST_STEPS * np.abs(steps @ direction).sum())


def central_member(rows: Array) -> Array:
    """A row of middling ranks. The columns' medians could lie far off a thin cloud of rows."""
    sample = rows[:: max(1, len(rows) // _SAMPLE_ROWS)].astype(FLOAT64)
    ranks = sample.argsort(axis=0).argsort(axis=0)
    return sample[np.abs(2 * ranks - len(sample)).max(axis=1).argmin()].copy()


def _require_varied(rows: Array, table: Array) -> None:
    is_varied = (rows != rows[0]).any(axis=0).reshape(-1, table.shape[1]).any(axis=0)
    if not is_varied.all():
        raise ValueError(
            f"{column_text(table, int(is_varied.argmin()))} is constant, so the covariance is "
            "singular: drop the column, or pass VI"
        )


@in_range("the data")
def basis_from_samples(samples: list[Array], table: Array) -> Basis:
    """The samples may be extended. `table` names the columns."""
    n_rows, width = sum(map(len, samples)), table.shape[1]
    if n_rows <= width:
        raise ValueError(
            f"the covariance of {n_rows} rows in {width} columns is singular: "
            f"pass at least {width + 1} rows, or pass VI"
        )
    centred = np.concatenate(samples, dtype=FLOAT64)
    if centred.shape[1] > width:
        centred = centred_values(centred, centred[0])
    first = _spectrum(centred)
    plain = _basis_of(_extended(first.matrix), first, False)
    if _is_plain(plain, first.eigenvalues):
        return plain
    rows = np.concatenate(samples)
    _require_varied(rows, table)
    origin = central_member(rows)
    basis = _refined(rows, origin, first)
    if basis is None or (is_singular(first.eigenvalues) and _whitens_rounding(basis, rows, origin)):
        raise DependentColumnsError(
            f"the covariance is singular, because {column_text(table, first.flattest)} is a linear "
            "combination of others, or a far row such as one of fill values makes it look like "
            "one: drop that column or row, or pass VI"
        )
    return basis
