"""Euler steps of the continuous Hopfield network.

In the units used here, with x = u / width and time in units of tau, every network is
dx/dt = -x + W tanh(x) + b.

The lanes hold a panel of starts or, if those are few, the units of one. Either can skip the zeros
of sparse weights, such as a tour's. Each way sums in the same order, so all give the same bits.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastpr._core.checks import Array, greatest
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job, fan_out, scratch
from fastpr._core.memory import aligned_zeros
from fastpr._core.pool import SERIAL, pool, worker_count
from fastpr._core.simd import (
    BOOL,
    F64,
    Field,
    Memory,
    Value,
    Variable,
    full,
    join,
    loop,
    muladd,
    traced,
    when,
    where,
)
from fastpr._core.target import COLUMNS, LANES_64, PANEL_64
from fastpr._core.terms import Product
from fastpr._core.tile import panel_tile, row_starts
from fastpr._core.vmath import tanh

_STRETCH = 1e6  # nanoseconds of a task's steps, after which the unsettled starts are repacked
_SHARE = 5e3  # nanoseconds: the least part of one start's step that repays a thread
_STRIP = 4 * LANES_64  # of one start's units


class Flow(NamedTuple):
    weights: Field
    biases: Field
    step: Field
    tol: Field


class _Dense(NamedTuple):
    weights: Field

    def panel_totals(self, outputs: Memory, first: Value) -> list[Value]:
        starts = row_starts(self.weights, first, self.weights.shape[0])
        return panel_tile(Product(), outputs, 0, PANEL_64, self.weights, starts)


class _Strips(NamedTuple):
    weights: Field  # [strip][source][lane]

    def own_totals(self, outputs: Memory, first: Value) -> Value:
        units, total = self.weights.shape[1], Variable(full(0, F64, _STRIP))
        for source in loop(0, units):
            weights = self.weights.load(first * units + source * _STRIP, _STRIP)
            total.value = muladd(outputs[source], weights, total.value)
        return total.value


class _Sparse(NamedTuple):
    """Groups of `COLUMNS` rows, each filled with zeros to the length of its longest."""

    values: Field  # (groups, terms, COLUMNS)
    places: Field  # likewise: where each term's source is among the outputs
    lengths: Field  # (groups,)

    def panel_totals(self, outputs: Memory, first: Value, lanes: int = PANEL_64) -> list[Value]:
        totals = [Variable(full(0, F64, lanes)) for _ in range(COLUMNS)]
        start = first * self.values.shape[1]
        for at in loop(start, start + self.lengths[first // COLUMNS] * COLUMNS, COLUMNS):
            for row, total in enumerate(totals):
                sources = outputs.load(self.places[at + row], lanes)
                total.value = muladd(sources, self.values[at + row], total.value)
        return [total.value for total in totals]

    def own_totals(self, outputs: Memory, first: Value) -> Value:
        groups = (self.panel_totals(outputs, first + at, 1) for at in range(0, _STRIP, COLUMNS))
        return join([total for group in groups for total in group])


@kernel
def _count_terms(job: Job, weights: Array, counts: Array) -> None:
    for group in job:
        for row in range(group * COLUMNS, min((group + 1) * COLUMNS, len(weights))):
            count = 0
            for column in range(len(weights)):
                count += weights[row, column] != 0
            counts[row] = count


@kernel
def _list_terms(job: Job, weights: Array, lanes: int, out: _Sparse) -> None:
    for group in job:
        for offset, row in enumerate(weights[group * COLUMNS : (group + 1) * COLUMNS]):
            count = 0
            for column in range(len(row)):
                if row[column]:
                    out.values[group, count, offset] = row[column]
                    out.places[group, count, offset], count = column * lanes, count + 1
            out.lengths[group] = max(out.lengths[group], count)


def _sparse(weights: Array, longest: int, size: int, lanes: int) -> _Sparse:
    shape = size // COLUMNS, longest, COLUMNS
    out = _Sparse(np.zeros(shape), np.zeros(shape, np.int32), np.zeros(shape[0], np.int64))
    _list_terms(shape[0], weights.size, weights, lanes, out)
    return out


def _euler(flow: Flow, drive: Value, old: Value) -> tuple[Value, Value]:
    """The new potentials, and whether the old were outside `tol`."""
    slope = drive - old
    return muladd(slope, flow.step, old), abs(slope) > muladd(abs(old), flow.tol, flow.tol)


def _activate(x: Memory, outputs: Memory) -> None:
    for at in loop(0, x.size, PANEL_64):
        outputs.store(at, tanh(x.load(at, PANEL_64)))


@traced(types.int64)
def _step(flow: Flow, x: Memory, outputs: Memory, moving: Memory, taken: Memory) -> Value:
    """Step the lanes that are `moving`, and stop those within `tol`. Gives 1 if any go on."""
    units, is_live = flow.biases.size, moving.load(0, PANEL_64).differs(0)
    _activate(x, outputs)
    is_far = Variable(full(0, BOOL, PANEL_64))
    for first in loop(0, units, COLUMNS):
        for offset, total in enumerate(flow.weights.panel_totals(outputs, first)):
            with when(first + offset < units):
                old = x.load((first + offset) * PANEL_64, PANEL_64)
                new, is_outside = _euler(flow, total + flow.biases[first + offset], old)
                is_far.value |= is_outside
                x.store((first + offset) * PANEL_64, where(is_live, new, old))
    moving.store(0, is_live & is_far.value)
    taken.store(0, taken.load(0, PANEL_64) + is_live)
    return (is_live & is_far.value).any()


@kernel
def _advance_panels(
    job: Job, flow: Flow, rows: Array, limit: int, X: Array, n_steps: Array, ended: Array
) -> None:
    units = X.shape[1]
    x = scratch(job, units * PANEL_64, np.float64)
    outputs, moving = scratch(job, x.size, np.float64), scratch(job, PANEL_64, np.int64)
    taken = scratch(job, PANEL_64, np.int64)
    for task in job:
        own = rows[task * PANEL_64 : (task + 1) * PANEL_64]
        for lane in range(PANEL_64):
            moving[lane] = lane < len(own)
            for unit in range(units):
                x[unit * PANEL_64 + lane] = X[own[min(lane, len(own) - 1)], unit]
            taken[lane] = 0
        for _ in range(limit):
            if not _step(flow, x, outputs, moving, taken):
                break
        for lane, row in enumerate(own):
            n_steps[row] += taken[lane]
            ended[row] = not moving[lane]
            for unit in range(units):
                X[row, unit] = x[unit * PANEL_64 + lane]


@traced(types.int64)
def _step_strip(flow: Flow, x: Memory, outputs: Memory, at: Value) -> Value:
    """The units are padded with ones that rest at 0."""
    drive = flow.weights.own_totals(outputs, at) + flow.biases.load(at, _STRIP)
    new, is_outside = _euler(flow, drive, x.load(at, _STRIP))
    x.store(at, new)
    return is_outside.any()


_activate_all = traced()(_activate)


@helper
def _step_strips(job: Job, flow: Flow, x: Array, outputs: Array, is_far: Array, each: int) -> None:
    for task in job:
        found = 0
        for at in range(task * each, min((task + 1) * each, len(x)), _STRIP):
            found |= _step_strip(flow, x, outputs, at)
        is_far[task] = found


@kernel
def _advance_each(
    job: Job, team: Any, flow: Flow, rows: Array, limit: int, X: Array, n_steps: Array, ended: Array
) -> None:
    """The `team` shares each step."""
    units, size = X.shape[1], len(flow.biases)
    x, outputs = scratch(job, size, np.float64), scratch(job, size, np.float64)
    flags, each = scratch(job, team[1], np.int64), -(-size // (_STRIP * team[1])) * _STRIP
    for task in job:
        row, taken, is_far = rows[task], 0, 1
        for unit in range(size):
            x[unit] = X[row, unit] if unit < units else 0
        while is_far and taken < limit:
            _activate_all(x, outputs)
            fan_out(team, _step_strips, len(flags), (flow, x, outputs, flags, each))
            is_far, taken = 0, taken + 1
            for flag in flags:
                is_far |= flag
        n_steps[row], ended[row] = n_steps[row] + taken, not is_far
        for unit in range(units):
            X[row, unit] = x[unit]


def _in_strips(weights: Array, size: int) -> _Strips:
    strips = aligned_zeros((size // _STRIP, len(weights), _STRIP))
    for left, strip in zip(range(0, size, _STRIP), strips, strict=True):
        part = weights[:, left : left + _STRIP]
        strip[:, : part.shape[1]] = part
    return _Strips(strips)


class _Way:
    """To take steps with `lanes` starts a task, on whichever form of the weights is quicker."""

    def __init__(self, flow: Flow, longest: int, lanes: int) -> None:
        """`longest` is the most terms in any row of the weights."""
        units, self._flow, self.lanes = len(flow.biases), flow, lanes
        self._longest, n_terms = longest, longest * units
        # In nanoseconds. Outputs or weights that outgrow the near caches cost more.
        if lanes > 1:
            dense, sparse = units**2 / 4, n_terms * (0.45 if units < 350 else 0.8)
        else:
            dense, sparse = units**2 / (22 if units < 350 else 9), n_terms * 0.3
        self._is_sparse, self.step_cost = (
            sparse < dense,
            min(dense, sparse) + units * lanes / 2 + 40,
        )

    def tasks(self, n_starts: int) -> int:
        return -(-n_starts // self.lanes)

    @functools.cached_property
    def flow(self) -> Flow:
        weights, biases = self._flow[:2]
        size = -(-len(biases) // _STRIP) * _STRIP
        if self._is_sparse:
            weights = _sparse(weights, self._longest, size, self.lanes)
        else:
            weights = _Dense(weights) if self.lanes > 1 else _in_strips(weights, size)
        if self.lanes == 1:
            biases = np.append(biases, np.zeros(size - len(biases)))
        return self._flow._replace(weights=weights, biases=biases)


def relax(flow: Flow, X: Array, max_steps: int) -> tuple[Array, Array]:
    """Step the rows of `X` in place. Gives each one's number of steps, and whether it settled."""
    n_steps, ended, done = np.zeros(len(X), np.int64), np.zeros(len(X), bool), 0
    counts, workers = np.empty(X.shape[1], np.int64), worker_count()
    _count_terms(-(-len(counts) // COLUMNS), flow.weights.size / 4, flow.weights, counts)
    ways = _Way(flow, greatest(counts), 1), _Way(flow, greatest(counts), PANEL_64)
    while done < max_steps and len(rows := np.flatnonzero(~ended)):
        way = min(ways, key=lambda way: -(-way.tasks(len(rows)) // workers) * way.step_cost)
        tasks = way.tasks(len(rows))
        limit = min(math.ceil(_STRETCH / way.step_cost), max_steps - done)
        cost, args = tasks * limit * way.step_cost, (way.flow, rows, limit, X, n_steps, ended)
        if way.lanes > 1:
            _advance_panels(tasks, cost, *args)
        elif tasks >= workers or way.step_cost < 2 * _SHARE:
            _advance_each(tasks, cost, SERIAL, *args)
        else:
            with pool.team(int(way.step_cost / _SHARE)) as team:
                _advance_each(tasks, 0, team, *args)
        done += limit
    return n_steps, ended
