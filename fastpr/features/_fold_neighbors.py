"""A fold's nearest neighbours with each of many columns toggled, from one sum over the subset.

The toggled columns sit in the lanes. Sums in another order round otherwise, so a result that a
near tie could change is marked, and left to the plain search.
"""

import math
from typing import Any

import numpy as np

from fastpr._core.checks import Array, frozen
from fastpr._core.jit import kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.simd import F64, Memory, Value, Variable, full, loop, muladd, traced, when, where
from fastpr._core.target import LANES_64
from fastpr.classify._votes import inverse_weights, vote
from fastpr.distance._nearest import nearest

_CHUNK_ITEMS, _CLOSE = 1 << 20, 1e-12
_SQUARED = {"euclidean": True, "l2": True, "cityblock": False, "manhattan": False, "l1": False}


def _term(gap: Value, is_squared: Value) -> Value:
    return where(is_squared, gap * gap, abs(gap))


@traced()
def _sum_subset(own: Memory, train: Memory, is_squared: Value, sums: Memory) -> None:
    """`train` is by column, padded to whole registers."""
    for at in loop(0, train.shape[1], LANES_64):
        total = Variable(full(0, F64, LANES_64))
        for column in loop(0, own.size):
            gap = train.load(column * train.shape[1] + at, LANES_64) - own[column]
            total.value += _term(gap, is_squared)
        sums.store(at, total.value)


@traced()
def _keep_nearest(own: Memory, train: Memory, signs: Memory, work: Any, best: Memory) -> None:
    """`best` gets ascending totals and then their classes: (2, k + 1, lanes)."""
    (sums, codes, is_squared), half = work, best.size // 2
    for at in loop(0, half, LANES_64):
        best.store(at, full(math.inf, F64, LANES_64))
        best.store(half + at, full(0, F64, LANES_64))
    values, sign = own.load(0, LANES_64), signs.load(0, LANES_64)
    for row in loop(0, codes.size):
        total = muladd(
            _term(train.load(row * LANES_64, LANES_64) - values, is_squared), sign, sums[row]
        )
        with when((total < best.load(half - LANES_64, LANES_64)).any()):
            carried = Variable(total), Variable(full(codes[row], F64, LANES_64))
            for at in loop(0, half, LANES_64):
                moves = total < best.load(at, LANES_64)
                for place, item in zip((at, half + at), carried, strict=True):
                    held = best.load(place, LANES_64)
                    best.store(place, where(moves, item.value, held))
                    item.value = where(moves, held, item.value)


@kernel
def _search(
    job: Job, subset: Any, toggled: Any, codes: Array, is_squared: bool, out: Array
) -> None:
    sums = scratch(job, subset[1].shape[1], np.float64)
    tests, train, signs = toggled
    for row in job:
        _sum_subset(subset[0][row], subset[1], is_squared, sums)
        for strip in range(len(train)):
            work = sums, codes, is_squared
            _keep_nearest(tests[strip, row], train[strip], signs[strip], work, out[row, strip])


def _in_strips(table: Array) -> Array:
    padded = np.zeros((len(table), -(-table.shape[1] // LANES_64), LANES_64))
    padded.reshape(len(table), -1)[:, : table.shape[1]] = table
    return frozen(np.ascontiguousarray(padded.swapaxes(0, 1)))


class FoldNeighbors:
    def __init__(self, model: Any, train: Array, _: Array, tests: Array, truth: Array) -> None:
        """`model` is fitted, and `serves` it. `truth` has the tests' classes in its numbering."""
        self._model, self._train, self._tests, self._truth = model, train, tests, truth
        self._is_squared = _SQUARED.get(model.metric, model.p == 2)
        both = np.concatenate([train, tests], dtype=float)
        self._spans = np.ptp(both, axis=0) ** (1 + self._is_squared)
        self._is_whole = (both == both.round()).all(axis=0) & (self._spans < 2**52 / both.shape[1])

    @staticmethod
    def serves(model: Any, rows: Array) -> bool:
        is_summed = model.metric in _SQUARED or (model.metric == "minkowski" and model.p in (1, 2))
        if not is_summed or model.metric_params or callable(model.weights):
            return False
        sizes = np.abs(rows[rows != 0].astype(float))
        return bool(sizes.min(initial=1) > 1e-100 and sizes.max(initial=1) < 2**53)

    def predict(self, columns: Array) -> Array:
        model, tables = self._model, (self._train[:, columns], self._tests[:, columns])
        distances, rows = nearest(*tables, model.n_neighbors, model.metric, **model._options())
        weights = inverse_weights(distances) if model.weights == "distance" else None
        return vote(model._codes[rows], weights, len(model.classes_), False)

    def _judge(self, totals: Array, codes: Array, blur: Array) -> tuple[Array, Array]:
        """Each search's class, and whether rounding could change it. They have k + 1 entries."""
        weights, is_close = None, np.diff(totals) < blur[:, None]
        if self._model.weights == "distance":
            weights = inverse_weights(totals[:, :-1].clip(0) ** (1 / (1 + self._is_squared)))
        shares = vote(codes[:, :-1], weights, len(self._model.classes_), True)
        is_tied = (shares > shares.max(axis=1, keepdims=True) - 1e-6).sum(axis=1) > 1
        if weights is not None:
            return shares.argmax(axis=1), is_close[:, -1] | is_tied | (totals[:, 0] < 1e6 * blur)
        is_mixed = (is_close & (np.diff(codes) != 0)).any(axis=1)
        return shares.argmax(axis=1), is_close[:, -1] | (is_tied & is_mixed)

    def hits(self, members: Array, others: Array) -> Array:
        """The tests that are right with each of `others` toggled, or -1 if that is unsure."""
        model, count, k = self._model, len(others), self._model.n_neighbors
        if k >= len(self._train):
            return np.full(count, -1)
        is_dropped = np.isin(others, members)
        hits = np.zeros(count, int)
        is_unsure = np.zeros(count, bool)
        is_rounded = ~(self._is_whole[others] & self._is_whole[members].all()) & bool(len(members))
        by_column = np.zeros((len(members), -(-len(self._train) // LANES_64) * LANES_64))
        by_column[:, : len(self._train)] = self._train[:, members].T
        toggled = (
            _in_strips(self._train[:, others]),
            _in_strips(1 - 2 * is_dropped[None])[:, 0].copy(),
        )
        size = max(1, _CHUNK_ITEMS // (count * (k + len(model.classes_))))
        for top in range(0, len(self._tests), size):
            tests = self._tests[top : top + size]
            out = np.empty((len(tests), len(toggled[0]), 2, k + 1, LANES_64))
            subset = np.ascontiguousarray(tests[:, members], float), by_column
            cost = len(tests) * len(self._train) * (len(members) + 3 * count + 16) / 16
            args = subset, (_in_strips(tests[:, others]), *toggled), frozen(model._codes)
            _search(len(tests), cost, *args, self._is_squared, out)
            found = out.transpose(2, 0, 1, 4, 3).reshape(2, len(tests), -1, k + 1)[:, :, :count]
            reach = found[0, :, :, -1] + is_dropped * self._spans[others] * 1e-2
            blur = (_CLOSE * reach + 1e-300) * is_rounded
            totals, codes = found.reshape(2, -1, k + 1)
            winners, doubts = self._judge(totals, codes.astype(np.int32), blur.ravel())
            hits += (winners.reshape(-1, count) == self._truth[top : top + size, None]).sum(axis=0)
            is_unsure |= doubts.reshape(-1, count).any(axis=0)
        return np.where(is_unsure, -1, hits)
