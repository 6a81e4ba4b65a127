"""Principal axes whose variances differ by more than a symmetric eigensolver can hold.

The rows are written as a product of two matrices, each well conditioned apart from its scaling.
The singular values of such a product can be found to full relative accuracy (Demmel and others,
Linear Algebra and its Applications 299, 1999). Call under `serial_blas`.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from fastpr._core.checks import Array
from fastpr._core.linalg import lengths_of
from fastpr._core.resolved import Resolved
from fastpr._core.shears import (
    Rounding,
    ShearSearch,
    Stage,
    anchor_of,
    rounding_of,
    unshear,
)
from fastpr._core.staged import StagedModel, plain_stages

EVEN = 1e-5  # singular values within this ratio keep eleven digits in any method
_GRADED = 1e-7  # and within this nine, so that Jacobi's slower method is not needed


class Axes(NamedTuple):
    squares: Array  # descending sums of squares
    directions: Array  # as rows
    # The coordinates along them, where the directions and the mean would not keep their digits.
    exact: StagedModel | None = None
    is_whole: bool = False  # all the axes are here, and each has its digits

    def taken(self, order: Array | slice, signs: Array | float = 1.0) -> "Axes":
        """Some of them, with any that have a sign of -1 turned round."""
        squares, directions, exact = self.squares[order], self.directions[order], self.exact
        turns = np.broadcast_to(signs, squares.shape)
        if exact is not None:
            centre, weights, constants = exact.discriminants
            parts = centre, weights[order] * turns[:, None], constants[order] * turns
            exact = exact._replace(discriminants=parts)
        return Axes(squares, directions * turns[:, None] + 0.0, exact, self.is_whole)


def _jacobi_svd(rows: Array) -> tuple[Array, Array, Array]:
    """LAPACK's, with pivoting in both directions and no small value set to zero."""
    roots, right, left, work, _, failed = scipy.linalg.lapack.dgejsv(rows.T, 2, jobr=0, jobp=0)
    if failed:
        raise np.linalg.LinAlgError("the singular values did not converge")
    return left, roots * (work[0] / work[1]), right.T


def product_svd(left: Array, right: Array | None = None) -> tuple[Array, Array, Array]:
    """The thin SVD of `left @ right`, less the singular values that are plainly zero."""
    lengths = np.ones(left.shape[1]) if right is None else lengths_of(right.T)
    turn, upper, order = scipy.linalg.qr(left * lengths, mode="economic", pivoting=True)
    sizes = np.abs(upper.diagonal())
    rank = int(np.count_nonzero(sizes))
    rows = upper[:rank, order.argsort()]
    if right is not None:
        rows = rows @ (right / np.where(lengths > 0, lengths, 1)[:, None])
    if not rank or sizes[rank - 1] > _GRADED * sizes[0]:
        mixes, roots, directions = np.linalg.svd(rows, full_matrices=False)
        if not rank or roots[-1] > _GRADED * roots[0]:
            return turn[:, :rank] @ mixes, roots, directions
    mixes, roots, directions = _jacobi_svd(rows)
    return turn[:, :rank] @ mixes, roots, directions


def completed(directions: Array, count: int) -> Array:
    """Any axes serve past the rank. These depend only on the others' span, not on rounding."""
    if len(directions) >= count:
        return directions
    rest = np.random.default_rng(0).normal(size=(count - len(directions), directions.shape[1]))
    for _ in range(2):
        rest = np.linalg.qr((rest - rest @ directions.T @ directions).T)[0].T
    return np.concatenate([directions, rest])


def zero_padded(values: Array, count: int) -> Array:
    return np.concatenate([values, np.zeros((max(0, count - len(values)), *values.shape[1:]))])


def _is_even(roots: Array) -> bool:
    return not len(roots) or bool(roots[-1] > EVEN * roots[0])


def axes_of_factor(resolved: Resolved, count: int) -> Axes:
    """At least `count` axes of the one scatter."""
    own, moments = resolved.coordinates(), resolved.moments
    factor, kept, inverse = own.factors[0], own.kept[0], resolved.inverse
    mixes, roots, directions = product_svd(factor, inverse)
    if _is_even(roots):
        return Axes(zero_padded(roots**2, count), completed(directions, count))
    width = factor.shape[1]
    directions = completed(directions, width)
    # A large column's weight in a small axis is lost to cancellation here, but not in the solution.
    weights = directions if inverse is None else directions @ inverse.T
    coordinates = (
        zero_padded((mixes * roots).T, width)
        - np.delete(weights, kept, axis=1) @ np.delete(factor, kept, axis=1).T
    )
    solved = scipy.linalg.solve_triangular(factor[:, kept], coordinates.T).T
    roots, weights = zero_padded(roots, width), weights.copy()
    is_large = np.linalg.norm(factor[:, kept], axis=0) > roots[:, None]
    weights[:, kept] = np.where(is_large, solved, weights[:, kept])
    centre = moments._replace(origins=own.origins, offsets=own.offsets).overall_mean / moments.scale
    linear = centre, weights, np.zeros(width)
    return Axes(roots**2, directions, StagedModel(linear, plain_stages(resolved.stages)))


def _independent_rows(rows: Array, start: Array, sizes: Array) -> tuple[Array, Array]:
    """The rows less `start`, as a square matrix times rows that are far from parallel or zero.

    It is a shear of the transposed table. `start` joins it as a row, because subtracting it from
    fill values would round it away. `sizes` are the columns' typical ones.
    """
    count = len(rows)
    units = np.ldexp(1.0, np.frexp(sizes)[1])[:, None]
    columns = np.vstack([rows, start]).T / units
    parts = columns

    def products(shear: Array) -> Array:
        nonlocal parts
        parts = Stage(shear, np.ones(count + 1), np.zeros(count + 1)).apply(columns) * units
        return parts.T @ parts

    less_start = np.vstack([np.eye(count), -np.ones(count)])
    found = ShearSearch(less_start, Rounding(*np.zeros((3, count))), 1, count).finish(products)
    return unshear(found.shear[:count]).T, parts.T


def axes_of_few_rows(rows: Array, is_centred: bool, count: int, error: float, scale: float) -> Axes:
    """Of float64 rows times `scale`, fewer than the columns, with a relative `error`."""
    anchor = anchor_of(rows)
    start = anchor.row * is_centred
    left, right = _independent_rows(rows, start, anchor.sizes)
    mixes, roots, directions = product_svd(left - left.mean(axis=0) * is_centred, right)
    magnitudes = lengths_of(rows) * (np.ptp(rows, axis=0) > 0 if is_centred else 1)
    magnitudes /= len(rows) ** 0.5
    rounding = rounding_of(error * magnitudes, magnitudes, anchor)
    is_real = roots > rounding.after(directions.T) * len(rows) ** 0.5
    is_real[len(rows) - is_centred :] = False
    mixes, roots, directions = mixes[:, is_real], roots[is_real], directions[is_real]
    squares, directions = zero_padded(roots**2, count), completed(directions, count)
    if _is_even(roots):
        return Axes(squares, directions)
    # A far row drags the mean away, so coordinates are measured from an ordinary row.
    row = int(np.abs(rows - anchor.row).max(axis=1).argmin())
    constants = zero_padded(mixes[row] * roots, len(squares)) * is_centred
    linear = rows[row] * is_centred / scale, directions, constants / scale
    return Axes(squares, directions, StagedModel(linear))
