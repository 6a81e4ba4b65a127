"""The kernels that update a subset's score, for every criterion made of Gaussian moments.

Such a criterion sums log det M and v'M^-1 v over a few matrices M, each cut down to the subset. A
path adds one column at a time by Beaton's sweep, in the left-looking form of Cholesky's method. At
depth t a step costs O(t p) a matrix, and gives the score of adding or dropping any one column.
Earlier steps are kept, not undone, so rounding does not build up as a search wanders.
"""

import math
from typing import NamedTuple

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.linalg import FLAT
from fastpr._core.simd import (
    F64,
    I64,
    Field,
    Value,
    Variable,
    full,
    iota,
    loop,
    maximum,
    minimum,
    muladd,
    sqrt,
    traced,
    when,
    where,
)
from fastpr._core.target import LANES_64
from fastpr._core.vmath import exp, log, log2
from fastpr.features._ties import first_tied

_NEARLY_FLAT = 1e3 * FLAT  # rounding may put a redundant column just above FLAT in some matrices


class Form(NamedTuple):
    """A matrix's total is log_weight * log det M + sign * sum(v'M^-1 v) + the subset's offsets.

    The score is the totals times `mix`. With `pairs`, it is the soft minimum of the Bhattacharyya
    distances, which ranks as Jeffries-Matusita does but never rounds to its ceiling.
    """

    matrices: Field  # (matrices, p, padded), with unit diagonals
    start: Field  # (matrices, 1 + vectors, padded): the diagonal, and then each v
    offsets: Field  # (matrices, padded)
    log_weights: Field
    mix: Field
    pairs: Field  # (pairs, 2): the matrices of the classes behind each of the last matrices
    sign: Field
    faint: Field = 0.0  # if positive, a column that keeps less of its variance is scored as NaN


class Path(NamedTuple):
    """In Python each field has a first axis more, for paths that run side by side.

    The last three have a limited number of levels, and deeper ones overwrite the last.
    """

    depth: Field  # (1,)
    members: Field  # (p,), in the order added
    columns: Field  # (matrices, p, padded): each step's column of the factor
    totals: Field  # (p + 1, matrices)
    scores: Field  # (p + 1,)
    rows: Field  # (levels, *start.shape). A member's diagonal entry is below -1.
    after: Field  # (levels, matrices, padded): the totals with each column toggled
    values: Field  # (levels, 2, padded): those scores, NaN if infinite; and 1 for a flat column


@helper
def path_at(paths: Path, at: int) -> Path:
    depth, members, columns, totals, scores, rows, after, values = paths
    return Path(
        depth[at], members[at], columns[at], totals[at], scores[at], rows[at], after[at], values[at]
    )


def _combined(form: Form, path: Path, at: Value) -> Value:
    (count, _, side), n_pairs = form.start.shape, form.pairs.shape[0]
    score = Variable(full(0, F64, LANES_64))

    def total(matrix: Value) -> Value:
        return path.after.load(at + matrix * side, LANES_64)

    def distance(pair: Value) -> Value:
        classes = total(form.pairs[2 * pair]) + total(form.pairs[2 * pair + 1])
        return muladd(classes, -0.25, total(count - n_pairs + pair))

    with when(n_pairs.equals(0)):
        for matrix in loop(0, count):
            score.value = muladd(total(matrix), form.mix[matrix], score.value)
    with when(n_pairs > 0):
        least = Variable(full(math.inf, F64, LANES_64))
        for pair in loop(0, n_pairs):
            least.value = minimum(distance(pair), least.value)
        for pair in loop(0, n_pairs):
            overlap = exp(least.value - distance(pair))
            score.value = muladd(overlap, form.mix[count - n_pairs + pair], score.value)
        score.value = least.value - log(score.value)
    return score.value


@traced()
def _look_ahead(form: Form, path: Path, depth: Value, start: Value, stop: Value) -> None:
    (count, height, side), level = form.start.shape, minimum(depth, path.rows.shape[0] - 1)
    for at in loop(start, stop, LANES_64):
        least, most = (Variable(full(first, F64, LANES_64)) for first in (1, 0))
        for matrix in loop(0, count):
            top, squares = (level * count + matrix) * height * side + at, Variable(most.value * 0)
            for vector in loop(1, height):
                part = path.rows.load(top + vector * side, LANES_64)
                squares.value = muladd(part, part, squares.value)
            pivot = path.rows.load(top, LANES_64)
            offset = form.offsets.load(matrix * side + at, LANES_64)
            size = where(pivot < -0.5, 1, pivot)
            least.value = minimum(size, least.value)
            most.value = maximum(maximum(size, squares.value), most.value)
            change = Variable(
                muladd(squares.value / pivot, form.sign, where(pivot < 0, -offset, offset))
            )
            with when(form.log_weights[matrix].differs(0)):
                change.value += log2(abs(pivot)) * (form.log_weights[matrix] * math.log(2))
            total = path.totals[depth * count + matrix]
            path.after.store((level * count + matrix) * side + at, change.value + total)
        # Flat everywhere, a column adds nothing. Flat only somewhere, it separates without error.
        is_flat = least.value <= maximum(form.faint, FLAT)
        with when(is_flat.any()):
            gain = where(
                (most.value <= _NEARLY_FLAT) & form.faint.equals(0), full(0, F64), math.nan
            )
            for matrix in loop(0, count):
                place = (level * count + matrix) * side + at
                total = path.totals[depth * count + matrix]
                path.after.store(
                    place, where(is_flat, gain + total, path.after.load(place, LANES_64))
                )
        path.values.store(2 * level * side + at, _combined(form, path, level * count * side + at))
        path.values.store((2 * level + 1) * side + at, is_flat.astype(F64))


@traced()
def _add_column(form: Form, path: Path, depth: Value, column: Value) -> None:
    (count, height, side), last = form.start.shape, path.rows.shape[0] - 1
    level, width = minimum(depth, last), form.matrices.shape[1]
    deeper = (minimum(depth + 1, last) - level) * count * height * side
    path.members[depth], path.scores[depth + 1] = column, path.values[2 * level * side + column]
    is_flat = path.values[(2 * level + 1) * side + column] > 0
    for matrix in loop(0, count):
        top, first = (level * count + matrix) * height * side, matrix * width * side
        path.totals[(depth + 1) * count + matrix] = path.after[
            (level * count + matrix) * side + column
        ]
        gain, new = where(is_flat, 0, 1 / sqrt(path.rows[top + column])), first + depth * side
        wide = side - side % (4 * LANES_64)
        for start, stop, lanes in (0, wide, 4 * LANES_64), (wide, side, LANES_64):
            for at in loop(start, stop, lanes):
                rest = Variable(form.matrices.load(first + column * side + at, lanes))
                for earlier in loop(first, new, side):
                    factor = -path.columns[earlier + column]
                    rest.value = muladd(path.columns.load(earlier + at, lanes), factor, rest.value)
                own = (iota(I64, lanes).equals(column - at) & ~is_flat).astype(F64)
                step = (rest.value - own) * gain
                path.columns.store(new + at, step)
                diagonal = muladd(own, -2, path.rows.load(top + at, lanes))
                path.rows.store(top + deeper + at, muladd(-step, step, diagonal))
        for vector in loop(top + side, top + height * side, side):
            factor = -path.rows[vector + column] * gain
            for at in loop(0, side, LANES_64):
                old = path.rows.load(vector + at, LANES_64)
                step = path.columns.load(new + at, LANES_64)
                path.rows.store(vector + deeper + at, muladd(step, factor, old))


@helper
def look_ahead(form: Form, path: Path, depth: int, start: int, stop: int) -> None:
    """Fill `after` and `values` for the columns from `start`, a multiple of the lanes."""
    _look_ahead(form, path, depth, start, stop)


@helper
def add_column(form: Form, path: Path, depth: int, column: int) -> None:
    """`look_ahead` has seen the column at this depth."""
    _add_column(form, path, depth, column)


@helper
def _move_to(form: Form, path: Path, subset: Array, is_held: Array) -> int:
    depth = 0
    while depth < path.depth[0] and subset[path.members[depth]]:
        depth += 1
    if depth < path.depth[0]:
        depth = min(depth, len(path.rows) - 2)
    for column in range(len(subset)):
        is_held[column] = False
    for at in range(depth):
        is_held[path.members[at]] = True
    for column in range(len(subset)):
        if subset[column] and not is_held[column]:
            look_ahead(form, path, depth, column - column % LANES_64, column + 1)
            add_column(form, path, depth, column)
            depth += 1
    path.depth[0] = depth
    return depth


@kernel
def score_subsets(
    job: Job, form: Form, paths: Path, subsets: Array, tasks: int, out: Array
) -> None:
    """A row of `out` gets the subset's score and, if it has room, that with each column toggled."""
    is_held = scratch(job, subsets.shape[1], np.bool_)
    for task in job:
        path = path_at(paths, task)
        for row in range(task * len(out) // tasks, (task + 1) * len(out) // tasks):
            depth = _move_to(form, path, subsets[row], is_held)
            out[row, 0] = path.scores[depth]
            look_ahead(form, path, depth, 0, out.shape[1] - 1)
            for column in range(1, out.shape[1]):
                out[row, column] = path.values[min(depth, len(path.rows) - 1), 0, column - 1]


@kernel
def climb(
    job: Job, form: Form, paths: Path, subset: Array, free: Array, columns: Array, scores: Array
) -> None:
    """Toggle the best `free` column, once for each score. The last of `columns` counts them."""
    width, path = len(subset), path_at(paths, 0)
    is_held, allowed = scratch(job, width, np.bool_), scratch(job, width, np.float64)
    for _ in job:
        for step in range(len(scores)):
            columns[-1], depth = step, _move_to(form, path, subset, is_held)
            look_ahead(form, path, depth, 0, width)
            values = path.values[min(depth, len(path.rows) - 1), 0]
            for at in range(width):
                allowed[at] = values[at] if free[at] else -math.inf
                if math.isnan(allowed[at]):
                    return
            best = first_tied(allowed)
            columns[step], scores[step] = best, allowed[best]
            subset[best], free[best] = not subset[best], False
        columns[-1] = len(scores)
