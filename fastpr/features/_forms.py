"""Each Gaussian criterion as a `Form`, and the paths that walk one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.jit import paced
from fastpr._core.linalg import inverse_factors, unit_diagonals
from fastpr._core.memory import aligned_empty, aligned_zeros, require_memory
from fastpr._core.target import LANES_64
from fastpr._core.threads import serial_blas
from fastpr.features._sweep import Form, Path, score_subsets

SCATTER_FORMS = ("fisher", "pillai", "wilks")
DENSITY_FORMS = ("bhattacharyya", "chernoff", "divergence", "jeffries_matusita")
_NO_PAIRS = np.empty((0, 2), np.int64)
_LEVEL_BYTES, _PATHS_BYTES = 1 << 25, 1 << 27


def _form(
    matrices: Array,
    vectors: Array,
    log_weights: Any,
    mix: Sequence[float] | Array,
    offsets: Any = 0.0,
    pairs: Array = _NO_PAIRS,
    sign: float = 1.0,
) -> Form:
    count, width, _ = matrices.shape
    side, log_weights = -(-width // LANES_64) * LANES_64, np.zeros(count) + log_weights
    padded = aligned_empty((count, width, side), np.float64)
    start = aligned_zeros((count, 1 + vectors.shape[1], side))
    all_offsets = aligned_zeros((count, side))
    form = Form(padded, start, all_offsets, log_weights, np.array(mix, float), pairs, sign)
    scales, units = unit_diagonals(matrices, out=padded[..., :width])
    padded[..., width:], start[:, 0, width:] = 0, 1
    start[:, 0, :width] = units.diagonal(0, 1, 2)
    form.start[:, 1:, :width] = vectors / scales[:, None]
    form.offsets[:, :width] = offsets + 2 * log_weights[:, None] * np.log(scales)
    return form


def pair_weights(priors: Array) -> Array:
    """For each pair of classes i < j. Two classes are scored by their plain distance."""
    first, second = np.triu_indices(len(priors), 1)
    return priors[first] * priors[second] if len(priors) > 2 else np.ones(1)


def scatter_form(name: str, within: Array, spread: Array) -> Form:
    """`spread` has rows whose scatter is the between-class one."""
    if name == "fisher":
        return _form(within[None], spread[None], 0, [1])
    with serial_blas():
        total = within + spread.T @ spread
    if name == "pillai":
        return _form(total[None], spread[None], 0, [1])
    return _form(np.stack([total, within]), np.empty((2, 0, len(total))), 1, [1, -1])


def _divergence_form(gaps: Array, covariances: Array, priors: Array) -> Form:
    """Class i meets all the others at once, as tr(S_i^-1 F'F) with F'F their second moments."""
    weights = np.zeros((len(priors), len(priors)))
    weights[np.triu_indices(len(priors), 1)] = pair_weights(priors)
    weights += weights.T
    shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    with serial_blas():
        scales, others = unit_diagonals(np.tensordot(shares, covariances, 1))
        values, axes = np.linalg.eigh(others)
    roots = (axes * np.sqrt(values.clip(0))[:, None] * scales[..., None]).swapaxes(1, 2)
    means = (gaps - gaps[:, None]) * np.sqrt(shares)[..., None]
    return _form(covariances, np.hstack([roots, means]), 0, weights.sum(axis=1) / 2, -1.0)


def density_form(name: str, gaps: Array, covariances: Array, priors: Array, s: float) -> Form:
    """Except for the divergence, the matrices are those of the classes and then of the pairs."""
    n_classes, width = gaps.shape
    count = 3 * n_classes if name == "divergence" else n_classes * (n_classes + 1) // 2
    cure = "Use fewer columns or classes, or a scatter criterion such as 'fisher'."
    require_memory(40 * count * width**2, f"{name!r} for {n_classes} classes", cure)
    if name == "divergence":
        return _divergence_form(gaps, covariances, priors)
    (first, second), weights = np.triu_indices(n_classes, 1), pair_weights(priors)
    matrices = np.concatenate([covariances, (1 - s) * covariances[first] + s * covariances[second]])
    vectors = np.concatenate([gaps * 0, (gaps[first] - gaps[second]) * (s * (1 - s) / 2) ** 0.5])
    own = np.bincount(first, weights * (1 - s), n_classes) + np.bincount(second, weights * s)
    pairs = np.stack([first, second], axis=1) if name == "jeffries_matusita" else _NO_PAIRS
    log_weights = np.repeat([1, 0.5], [n_classes, len(first)])
    return _form(matrices, vectors[:, None], log_weights, [*own / -2, *weights], pairs=pairs)


class Walker:
    """Scores subsets from a start, which is the empty subset unless its totals are given."""

    def __init__(self, form: Form, totals: Any = 0.0, score: float = 0.0) -> None:
        self.form, self.width, self._start = form, form.matrices.shape[1], (totals, score)
        levels = min(self.width + 1, max(2, _LEVEL_BYTES // form.start.nbytes))
        self.paths = self.new_paths(8, levels)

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
        depth = np.count_nonzero(subsets[0])
        cost = self.step_cost(depth / 2) * (1 + depth)
        for start, stop in paced(len(out), 1e8 / cost) if len(out) > 1 else [(0, 1)]:
            tasks = min(len(self.paths.depth), stop - start)
            args = self.form, self.paths, subsets[start:stop], tasks, out[start:stop]
            score_subsets(tasks, cost * (stop - start), *args)
        return out

    def whole(self) -> tuple[Array, float]:
        """The totals and the score of all the columns."""
        subset = np.zeros((1, self.width), np.bool_)
        for _, stop in paced(self.width, 1e8 / self.step_cost(self.width)):
            subset[0, :stop] = True
            score = self.walk(subset, False)[0, 0]
        return self.paths.totals[0, self.width].copy(), float(score)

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
        offsets = -form.offsets[:, :width]
        backward = _form(inverses, vectors, form.log_weights, form.mix, offsets, form.pairs, -1.0)
        return Walker(backward, *self.whole()), float(drift)
