"""Each Gaussian criterion as a `Form`, and the paths that walk one."""

import functools
import math
from typing import Any

import numpy as np

from fastpr._core.checks import Array, frozen
from fastpr._core.jit import kernel, paced
from fastpr._core.launch import Job, scratch
from fastpr._core.linalg import FAINT, inverse_factors, unit_diagonals
from fastpr._core.memory import aligned_empty, require_memory
from fastpr._core.target import LANES_64
from fastpr._core.threads import serial_blas
from fastpr.features._sweep import Form, Path, climb, score_subsets

SCATTER_FORMS = ("fisher", "pillai", "wilks")
DENSITY_FORMS = ("bhattacharyya", "chernoff", "divergence", "jeffries_matusita")
_NO_PAIRS = np.empty((0, 2), np.int64)
_LEVEL_BYTES, _PATHS_BYTES = 1 << 25, 1 << 27


@kernel
def _fill_form(job: Job, matrices: Array, vectors: Array, form: Form) -> None:
    width, side = form.matrices.shape[1:]
    scales = scratch(job, width, np.float64)
    for which in job:
        matrix, start, offsets = matrices[which], form.start[which], form.offsets[which]
        for at in range(width):
            scales[at] = math.sqrt(matrix[at, at]) if matrix[at, at] else 1
            offsets[at] = 2 * form.log_weights[which] * math.log(scales[at])
        for row in range(width + vectors.shape[1]):
            is_vector = row >= width
            source = vectors[which, row - width] if is_vector else matrix[row]
            out = start[1 + row - width] if is_vector else form.matrices[which, row]
            own = 1 if is_vector else 1 / scales[row]
            for at in range(width):
                out[at] = source[at] * own / scales[at]
            for at in range(width, side):
                out[at] = 0
        for at in range(side):
            start[0, at] = form.matrices[which, at, at] if at < width else 1
            offsets[at] = offsets[at] if at < width else 0


def _form(
    matrices: Array,
    vectors: Array,
    log_weights: Any,
    mix: Any,
    pairs: Array = _NO_PAIRS,
    sign: float = 1.0,
) -> Form:
    count, width, _ = matrices.shape
    side = -(-width // LANES_64) * LANES_64
    shapes = (count, width, side), (count, 1 + vectors.shape[1], side), (count, side)
    padded, start, offsets = (aligned_empty(shape, np.float64) for shape in shapes)
    weights = np.array(log_weights, float), np.array(mix, float)
    form = Form(padded, start, offsets, *weights, pairs, sign)
    _fill_form(count, padded.size / 2, *map(np.ascontiguousarray, (matrices, vectors)), form)
    return form


@functools.lru_cache(4)
def class_pairs(n_classes: int) -> tuple[Array, Array]:
    """Each pair i < j."""
    first, second = np.triu_indices(n_classes, 1)
    return frozen(first), frozen(second)


def pair_weights(priors: Array) -> Array:
    """Two classes are scored by their plain distance."""
    first, second = class_pairs(len(priors))
    return priors[first] * priors[second] if len(priors) > 2 else np.ones(1)


def all_gaps(pair_gaps: Array, n_classes: int) -> Array:
    """From the differences of the pairs i < j to a table of every class less every other."""
    table = np.zeros((n_classes, n_classes, pair_gaps.shape[1]))
    table[class_pairs(n_classes)] = pair_gaps
    return table - table.swapaxes(0, 1)


def scatter_form(name: str, within: Array, spread: Array) -> Form:
    """`spread` has rows whose scatter is the between-class one."""
    if name == "fisher":
        return _form(within[None], spread[None], [0], [1])
    with serial_blas():
        total = within + spread.T @ spread
    if name == "pillai":
        return _form(total[None], spread[None], [0], [1])
    return _form(np.stack([total, within]), np.empty((2, 0, len(total))), [1, 1], [1, -1])


def _divergence_form(pair_gaps: Array, covariances: Array, priors: Array) -> Form:
    """Class i meets all the others at once, as tr(S_i^-1 F'F) with F'F their second moments."""
    weights = np.zeros((len(priors), len(priors)))
    weights[class_pairs(len(priors))] = pair_weights(priors)
    weights += weights.T
    shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    with serial_blas():
        scales, others = unit_diagonals(np.tensordot(shares, covariances, 1))
        values, axes = np.linalg.eigh(others)
    roots = (axes * np.sqrt(values.clip(0))[:, None] * scales[..., None]).swapaxes(1, 2)
    means = all_gaps(pair_gaps, len(priors)) * np.sqrt(shares)[..., None]
    form = _form(covariances, np.hstack([roots, means]), priors * 0, weights.sum(axis=1) / 2)
    form.offsets[:, : pair_gaps.shape[1]] = -1
    return form


@kernel
def _pair_up(job: Job, gaps: Array, covariances: Array, s: float, out: tuple[Array, ...]) -> None:
    """`weights` has a form's `log_weights` and its `mix`, in which the pairs' are given."""
    matrices, vectors, weights, pairs = out
    n_classes, width, _ = covariances.shape
    for i in job:
        for j in range(n_classes):
            low, high = min(i, j), max(i, j)
            pair = low * n_classes + high - (low + 1) * (low + 2) // 2
            which, share = (i, 0.0) if i == j else (n_classes + pair, s)
            if i != j:
                weights[1, i] -= weights[1, which] * (1 - s if i < j else s) / 2
            if i < j:
                pairs[pair, 0], pairs[pair, 1] = i, j
            for row in range(width if i <= j else 0):
                a, b, mixed = covariances[i, row], covariances[j, row], matrices[which, row]
                for at in range(width):
                    mixed[at] = (1 - share) * a[at] + share * b[at]
                vectors[which, 0, row] = gaps[pair, row] * (s * (1 - s) / 2) ** 0.5 if i < j else 0
                weights[0, which] = 1 if i == j else 0.5


def density_form(name: str, gaps: Array, covariances: Array, priors: Array, s: float) -> Form:
    """`gaps` has the difference of the means of each pair i < j.

    Except for the divergence, the matrices are those of the classes and then of the pairs.
    """
    n_classes, width, _ = covariances.shape
    count = 3 * n_classes if name == "divergence" else n_classes * (n_classes + 1) // 2
    cure = "Use fewer columns or classes, or a scatter criterion such as 'fisher'."
    require_memory(40 * count * width**2, f"{name!r} for {n_classes} classes", cure)
    is_soft = name == "jeffries_matusita"
    if name == "divergence":
        return _divergence_form(gaps, covariances, priors)
    matrices, vectors = np.empty((count, width, width)), np.zeros((count, 1, width))
    weights, pairs = np.zeros((2, count)), np.empty((count - n_classes, 2), np.int64)
    weights[1, n_classes:] = pair_weights(priors)
    classes = np.ascontiguousarray(gaps), np.ascontiguousarray(covariances)
    _pair_up(n_classes, matrices.size, *classes, float(s), (matrices, vectors, weights, pairs))
    return _form(matrices, vectors, weights[0], weights[1], pairs if is_soft else _NO_PAIRS)


class Walker:
    """Scores subsets from a start, which is the empty subset unless its totals are given."""

    def __init__(self, form: Form, totals: Any = 0.0, score: float = 0.0) -> None:
        self.form, self.width, self._start = form, form.matrices.shape[1], (totals, score)
        levels = min(self.width + 1, max(2, _LEVEL_BYTES // form.start.nbytes))
        self.paths, self._is_shared = self.new_paths(1, levels), False

    def new_paths(self, most: int, levels: int) -> Path:
        """As many as fit in a fixed budget, and at least one."""
        form, (count, width, side) = self.form, self.form.matrices.shape
        size = form.matrices.nbytes + 2 * levels * form.start.nbytes
        require_memory(size, "the search", "Use fewer columns.")
        n = max(1, min(most, _PATHS_BYTES // size))
        shapes = [(count, width, side), (width + 8, count), (width + 8,)]
        shapes += [(levels, *form.start.shape), (levels, count, side), (levels, 2, side)]
        floats = [aligned_empty((n, *shape), np.float64) for shape in shapes]
        paths = Path(np.zeros((n, 8), np.int64), np.zeros((n, width + 8), np.int64), *floats)
        paths.rows[:, 0], (paths.totals[:, 0], paths.scores[:, 0]) = form.start, self._start
        return paths

    def step_cost(self, depth: float) -> float:
        """Nanoseconds."""
        count, height, side = self.form.start.shape
        return count * (20 + side * (depth + 4 * height + 8) / 25)

    def walk(self, subsets: Array, toggles: bool) -> Array:
        """Each subset's score and, on request, that with each column toggled."""
        out = np.empty((len(subsets), 1 + toggles * self.width))
        if len(out) > 1 and not self._is_shared:
            self.paths, self._is_shared = self.new_paths(8, self.paths.rows.shape[1]), True
        depth = np.count_nonzero(subsets[0])
        cost = self.step_cost(depth / 2) * (1 + depth)
        for start, stop in paced(len(out), 1e8 / cost) if len(out) > 1 else [(0, 1)]:
            tasks = min(len(self.paths.depth), stop - start)
            args = self.form, self.paths, subsets[start:stop], tasks, out[start:stop]
            score_subsets(tasks, cost * (stop - start), *args)
        return out

    def climb(self, subset: Array, candidates: Array, count: int) -> tuple[Array, Array]:
        """Up to `count` steps that each toggle the best candidate left: the columns and scores.

        It stops short of a step at which some candidate's score is infinite.
        """
        depth = int(np.count_nonzero(subset))
        each = self.step_cost(depth + count) * (1 + depth)
        count = min(count, 1 + int(1e8 / each))
        columns, scores = np.empty(count + 1, np.int64), np.empty(count)
        climb(1, 0, self.form, self.paths, subset.copy(), candidates.copy(), columns, scores)
        return columns[: columns[-1]], scores

    def whole(self) -> tuple[Array, float]:
        """The totals and the score of all the columns."""
        subset = np.zeros((1, self.width), np.bool_)
        for _, stop in paced(self.width, 1e8 / self.step_cost(self.width)):
            subset[0, :stop] = True
            score = self.walk(subset, False)[0, 0]
        return self.paths.totals[0, self.width].copy(), float(score)

    def is_resolved(self) -> bool:
        """After `whole`: whether each column keeps enough of its variance from all the others."""
        level = min(self.width, self.paths.rows.shape[1] - 1)
        return bool(self.paths.rows[0, level, :, 0, : self.width].min() > -1 / FAINT)

    def reversed(self) -> "tuple[Walker, float] | None":
        """A walker whose subsets are the columns left out, and a bound on its rounding error.

        It walks the inverses, so there is none if a matrix is nearly singular.
        """
        form, width = self.form, self.width
        with serial_blas():
            try:
                factors = inverse_factors(form.matrices[..., :width])
            except ValueError:
                return None
            inverses = factors.swapaxes(1, 2) @ factors
            vectors = form.start[:, 1:, :width] @ inverses
        if not np.einsum("cii->ci", inverses).max() < 1e9:
            return None
        # To first order, an error E in M changes v'M^-1 v by b'E b, where b = M^-1 v, and
        # changes log det M by tr(M^-1 E). The inverse has errors of its own, of like size.
        condition = np.einsum("cii->c", inverses)
        sizes = np.einsum("cvi,cvi->c", vectors, form.start[:, 1:, :width]) + abs(form.log_weights)
        errors = 8 * np.finfo(float).eps * condition * sizes
        drift = 1.5 * errors.max() if len(form.pairs) else (errors * abs(form.mix)).sum()
        backward = _form(inverses, vectors, form.log_weights, form.mix, form.pairs, -1.0)
        backward.offsets[:] -= form.offsets
        return Walker(backward, *self.whole()), float(drift)
