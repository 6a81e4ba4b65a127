"""Pal and Chakraborty's index for feature evaluation (IEEE Trans. SMC 16, 1986).

One pass finds the classes' ranges and means, and a second sums each row's fuzziness in its own
class and in that class pooled with each other one: rows x features x classes terms. Every measure
depends only on min(mu, 1 - mu), which for an S function is (1 - |x - mean| / reach)^2 / 2.
"""

import math
import operator
import sys
from collections.abc import Callable

import numpy as np
from numba import types
from numpy.typing import ArrayLike

from fastpr._core.blocks import Block
from fastpr._core.checks import Array, as_choice, frozen
from fastpr._core.data import as_rows
from fastpr._core.jit import helper, kernel
from fastpr._core.labels import class_codes
from fastpr._core.launch import Job, scratch
from fastpr._core.memory import require_memory
from fastpr._core.simd import F64, Memory, Value, Variable, full, muladd, strips, traced, when
from fastpr._core.target import PANEL_64
from fastpr._core.vmath import log2
from fastpr.features._spans import (
    RUN_ROWS,
    Runs,
    Spans,
    class_spans,
    copy_column,
    masked,
    merge_spans,
    opened,
    runs_of,
    task_columns,
)

# From the lesser of mu and 1 - mu to a term whose mean is 1 at the fuzziest.
_TERMS: dict[str, Callable[[Value], Value]] = {
    "entropy": lambda lesser: (lesser - 1) * log2(1 - lesser) - lesser * log2(lesser),
    "linear": lambda lesser: lesser * 2,
    "quadratic": lambda lesser: lesser * lesser * 4,
}
_KINDS = tuple(_TERMS)
_CRISP = 1e-22  # fuzziness has no units. Less than this is the rounding of a mean.
_PAIR_TABLES = 12  # of classes x classes x features, alive at once
_CURE = "Pass fewer features at a time, or check that y holds classes."


@traced(types.float64)
def _sum_terms(values: Memory, fuzzy_set: Memory, kind: Value) -> Value:
    low, mean, gain = (fuzzy_set[at] for at in range(3))
    total = Variable(full(0, F64, PANEL_64))
    for number, term in enumerate(_TERMS.values()):
        with when(kind.equals(number)):
            for at, mask in strips(values.size, PANEL_64):
                nearness = muladd(abs(values.load(at, PANEL_64, mask) - low - mean), -gain, 1)
                total.value += masked(term(nearness * nearness * 0.5), mask, 0)
    return total.value.sum()


@kernel
def _sum_runs(job: Job, runs: Runs, sets: Array, kind: int, out: Array) -> None:
    """`sets` is (classes, classes, features, 3), and `out` is (runs, classes, features)."""
    buffer = scratch(job, RUN_ROWS, np.float64)
    for task in job:
        run, start, stop = task_columns(runs, task)
        for column in range(start, stop):
            values = buffer[: copy_column(runs, run, column, buffer)]
            for other in range(len(sets)):
                fuzzy_set = sets[runs.classes[run], other, column]
                out[run, other, column] = _sum_terms(values, fuzzy_set, kind)


@kernel
def _add_by_class(job: Job, rows: Array, classes: Array, out: Array) -> None:
    for _ in job:
        for run, label in enumerate(classes):
            for at in range(rows.shape[1]):
                out[label, at] += rows[run, at]


def _block_sums(block: Block, sets: Array, kind: int) -> Array:
    """At [j, k], the sum over the rows of class j in the set of classes j and k."""
    runs, sums = runs_of(block, len(sets)), np.zeros(sets.shape[:3])
    require_memory(len(runs.classes) * sums[0].nbytes, "The sums by class", _CURE)
    out = np.empty((len(runs.classes), *sums.shape[1:]))
    cost = sums[0].size * (len(runs.rows) + 10 * len(out))
    _sum_runs(runs.n_tasks, cost, runs, frozen(sets), kind, out)
    _add_by_class(1, 0, out.reshape(len(out), -1), runs.classes, sums.reshape(len(sums), -1))
    return sums


def _pair_sets(pairs: Spans) -> Array:
    """Each set's low, its mean from there, and one over its reach: zero if it has none."""
    sets = np.empty((*pairs.lows.shape, 3))
    sets[..., 0], sets[..., 1] = pairs.lows, (means := pairs.sums / np.maximum(pairs.counts, 1))
    reaches = np.maximum(means, pairs.highs - pairs.lows - means)
    sets[..., 2] = (reaches > 0) / np.maximum(reaches, sys.float_info.min)
    return sets


@helper
def _fuzziness(mean: float, is_quadratic: bool) -> float:
    value = math.sqrt(mean) if is_quadratic else mean
    return 0.0 if value < _CRISP else value


@kernel
def _mean_index(job: Job, sums: Array, counts: Array, is_quadratic: bool, out: Array) -> None:
    """Add each pair's weighted index to `out`, whose last item gets the weights."""
    for _ in job:
        for j in range(len(counts)):
            for k in range(j + 1, len(counts)):
                a, b = counts[j, 0], counts[k, 0]
                out[-1] += a * b
                for at in range(sums.shape[2] if a * b else 0):  # all of a class may be masked
                    pooled = _fuzziness((sums[j, k, at] + sums[k, j, at]) / (a + b), is_quadratic)
                    within = _fuzziness(sums[j, j, at] / a, is_quadratic)
                    within += _fuzziness(sums[k, k, at] / b, is_quadratic)
                    # Crisp classes are crisp when pooled only if they are alike.
                    out[at] += a * b * (pooled / within if pooled or within else 0.5)


def fuzzy_index(X: ArrayLike, y: ArrayLike, kind: str = "entropy") -> Array:
    """Pal and Chakraborty's fuzzy evaluation index of each feature. Smaller is better.

    For two classes it is the fuzziness of both pooled, over the sum of their own. For more, it is
    the mean over the pairs, weighted by the products of the classes' sizes.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        It may be a memmap or a Dask array. Rows with a masked value are left out.
    y : array-like of shape (n_samples,)
        Labels of any type, of at least two classes.
    kind : {"entropy", "linear", "quadratic"}, default "entropy"
        The measure of fuzziness.

    Returns
    -------
    ndarray of shape (n_features,)
        Identical classes and constant columns give 0.5. It is infinite if two classes differ and
        neither has any fuzziness, as when each has just two values, equally often.

    Examples
    --------
    >>> from fastpr.features import fuzzy_index
    >>> X = [[0, 1], [1, 2], [2, 3], [10, 1], [11, 2], [12, 3]]
    >>> fuzzy_index(X, ["a", "a", "a", "b", "b", "b"]).round(3)
    array([0.208, 0.5  ])
    """
    as_choice(kind, "kind", _KINDS)
    rows = as_rows(X)
    classes, codes = class_codes(y, rows)
    n_classes = len(classes)
    needed = 8 * _PAIR_TABLES * n_classes**2 * rows.shape[1]
    require_memory(needed, f"Comparing every pair of {n_classes} classes", _CURE)
    with opened(rows, codes) as data:
        spans = class_spans(data.source, n_classes)
        if np.count_nonzero(spans.counts) < 2:
            raise ValueError("y has 1 class, and the index needs at least 2")
        sets = _pair_sets(merge_spans(Spans(*(part[:, None] for part in spans)), spans))
        sums = data.source.reduce(_block_sums, operator.add, sets, _KINDS.index(kind))
    _mean_index(1, 0, sums, spans.counts, kind == "quadratic", out := np.zeros(rows.shape[1] + 1))
    return np.asarray(out[:-1] / out[-1], data.precision)
