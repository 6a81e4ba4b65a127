"""Euler steps of the continuous Hopfield network, for a panel of starts held in vector lanes.

In the units used here, with x = u / width and time in units of tau, every network is
dx/dt = -x + W tanh(x) + b.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from fastpr._core.checks import Array
from fastpr._core.jit import kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.simd import (
    BOOL,
    Field,
    Memory,
    Value,
    Variable,
    full,
    loop,
    muladd,
    traced,
    when,
    where,
)
from fastpr._core.target import COLUMNS, PANEL_64
from fastpr._core.terms import Product
from fastpr._core.tile import panel_tile, row_starts
from fastpr._core.vmath import tanh

_STRETCH = 1e6  # nanoseconds of a panel's steps, after which the unsettled starts are repacked


class Flow(NamedTuple):
    weights: Field
    biases: Field
    step: Field
    tol: Field


@traced(types.int64)
def _step(flow: Flow, x: Memory, outputs: Memory, moving: Memory, taken: Memory) -> Value:
    """Step the lanes that are `moving`, and stop those within `tol`. Gives 1 if any go on."""
    units, is_live = flow.biases.size, moving.load(0, PANEL_64).differs(0)
    for at in loop(0, units * PANEL_64, PANEL_64):
        outputs.store(at, tanh(x.load(at, PANEL_64)))
    is_far = Variable(full(0, BOOL, PANEL_64))
    for first in loop(0, units, COLUMNS):
        starts = row_starts(flow.weights, first, units)
        totals = panel_tile(Product(), outputs, 0, PANEL_64, flow.weights, starts)
        for offset, total in enumerate(totals):
            with when(first + offset < units):
                old = x.load((first + offset) * PANEL_64, PANEL_64)
                slope = total + flow.biases[first + offset] - old
                is_far.value |= abs(slope) > muladd(abs(old), flow.tol, flow.tol)
                new = where(is_live, muladd(slope, flow.step, old), old)
                x.store((first + offset) * PANEL_64, new)
    moving.store(0, is_live & is_far.value)
    taken.store(0, taken.load(0, PANEL_64) + is_live)
    return (is_live & is_far.value).any()


@kernel
def _advance(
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


def relax(flow: Flow, X: Array, max_steps: int) -> tuple[Array, Array]:
    """Step the rows of `X` in place. Gives each one's number of steps, and whether it settled."""
    n_steps, ended = np.zeros(len(X), np.int64), np.zeros(len(X), bool)
    step_cost = flow.weights.size / 3 + 10 * X.shape[1]
    stretch = max(1, int(_STRETCH / step_cost))
    for done in range(0, max_steps, stretch):
        rows, limit = np.flatnonzero(~ended), min(stretch, max_steps - done)
        if not len(rows):
            break
        tasks = -(-len(rows) // PANEL_64)
        _advance(tasks, tasks * limit * step_cost, flow, rows, limit, X, n_steps, ended)
    return n_steps, ended
