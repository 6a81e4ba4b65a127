"""The training kernel: gradients of batches, and the steps of Adam, SGD and MATLAB's descents.

A batch's rows are shared among parts, each with a gradient of its own, which are summed in order.
The parts depend on the shapes alone, so the weights do not depend on threads. A long batch goes in
slices, between which the kernel can return to Python.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job, fan_out
from fastpr._core.simd import (
    F32,
    Field,
    Memory,
    Value,
    Variable,
    full,
    loop,
    minimum,
    muladd,
    register_lanes,
    sqrt,
    traced,
    when,
    where,
)
from fastpr._core.tile import transpose
from fastpr.neural._activations import Examples, compare
from fastpr.neural._layout import CHUNK_ROWS, Layer, Net, layer_at
from fastpr.neural._propagate import add_gradient, backward, forward

ADAM, SGD, DESCEND, MEASURE = range(4)
# The entries of `state`. The loss and the gradient's square are sums over the epoch's rows.
POSITION, STEP, RATE, LOSS, PENALTY, SQUARE, EPOCH = range(7)


class Plan(NamedTuple):
    mode: Field
    batch_rows: Field
    slice_rows: Field
    alpha: Field
    scale: Field  # of the mean loss and its gradient
    momentum: Field = 0.0  # or Adam's first beta
    beta_2: Field = 0.0
    epsilon: Field = 0.0
    is_nesterov: Field = False
    # For DESCEND. A step is undone if the error grows by more than `most_growth`.
    rate_up: Field = 1.0
    rate_down: Field = 1.0
    most_growth: Field = math.inf
    goal: Field = 0.0
    least_gradient: Field = 0.0


class Room(NamedTuple):
    work: Field  # by part
    gradients: Field  # by part
    sums: Field  # by part: the loss and the weight
    blocks: Field  # the update's tasks: a layer, and its first and last row of weights
    squares: Field  # by block: of the weights and of the gradient
    # Adam's two moments, SGD's velocity, or the gradient. DESCEND adds its velocity, and the
    # weights and gradient that it last accepted.
    vectors: Field


@helper
def _sum_parts(
    job: Job, net: Net, examples: Examples, room: Room, start: int, stop: int, adds: int
) -> None:
    tiles, last = (stop - start + 7) // 8, layer_at(net, len(net.layers) - 1)
    for part in job:
        first = start + part * tiles // len(room.work) * 8
        end, work = min(stop, start + (part + 1) * tiles // len(room.work) * 8), room.work[part]
        if not adds:
            room.sums[part, 0] = room.sums[part, 1] = 0
        for top in range(first, max(end, first + 1), CHUNK_ROWS):  # with no rows, it writes zeros
            chosen = examples.order[top : min(top + CHUNK_ROWS, end)]
            forward(net, examples.rows, examples.order, top, len(chosen), work)
            room.sums[part, 0] += compare(last, examples, chosen, work)
            backward(net, len(chosen), work, examples.is_entropy)
            add_gradient(net, len(chosen), work, adds + top - first, room.gradients[part])
            for example in chosen:
                room.sums[part, 1] += examples.weights[example] if len(examples.weights) else 1


def _flushed(value: Value) -> Value:
    """Idle weights and moments decay toward subnormal numbers, which are slow on many CPUs."""
    return where(abs(value) < (1e-36 if value.element == F32 else 1e-300), 0, value)


def _moved(
    plan: Plan, mode: int, rate: Value, gradient: Value, vectors: Memory, at: Value
) -> Value:
    """The step, with the optimiser's own vectors brought up to date."""
    first = vectors.load(at, gradient.lanes) * plan.momentum
    if mode == SGD:
        vectors.store(at, velocity := _flushed(first - gradient * rate))
        return where(plan.is_nesterov, velocity * plan.momentum - gradient * rate, velocity)
    first = muladd(gradient, 1 - plan.momentum, first)
    second = vectors.load(vectors.shape[1] + at, gradient.lanes) * plan.beta_2
    second = muladd(gradient * gradient, 1 - plan.beta_2, second)
    vectors.store(at, _flushed(first))
    vectors.store(vectors.shape[1] + at, _flushed(second))
    return first * -rate / (sqrt(second) + plan.epsilon)


@traced()
def _update_block(a: Layer, weights: Memory, room: Room, plan: Plan, block: Value, by: Any) -> None:
    lanes, (gain, rate) = register_lanes(weights.element), by
    squares = [Variable(full(0, weights.element, lanes)) for _ in range(2)]
    for mode, is_mode in (
        (ADAM, plan.mode.equals(ADAM)),
        (SGD, plan.mode.equals(SGD)),
        (MEASURE, plan.mode > SGD),
    ):
        with when(is_mode):
            for row in loop(room.blocks[3 * block + 1], room.blocks[3 * block + 2]):
                start = a.weights + row * a.stride
                decay = where(row < a.n_inputs, plan.alpha, 0).astype(weights.element)
                for at in loop(start, start + a.n_sums, lanes):
                    weight = weights.load(at, lanes)
                    total = Variable(room.gradients.load(at, lanes))
                    for part in loop(weights.size, room.gradients.size, weights.size):
                        total.value += room.gradients.load(part + at, lanes)
                    gradient = muladd(weight, decay, total.value) * gain
                    squares[0].value = muladd(weight * decay, weight, squares[0].value)
                    squares[1].value = muladd(gradient, gradient, squares[1].value)
                    if mode == MEASURE:
                        room.vectors.store(at, gradient)
                    else:
                        step = _moved(plan, mode, rate, gradient, room.vectors, at)
                        weights.store(at, _flushed(weight + step))
    for which, square in enumerate(squares):
        room.squares[8 * block + which] = square.value.sum()


@traced()
def _transpose_block(a: Layer, net: Net, first: Value, stop: Value) -> None:
    lanes = register_lanes(net.weights.element)
    for top in loop(first, minimum(stop, a.n_inputs), lanes):
        for left in loop(0, a.n_sums, lanes):
            square = [
                net.weights.load(a.weights + (top + row) * a.stride + left, lanes)
                for row in range(lanes)
            ]
            for row, vector in enumerate(transpose(square)):
                net.transposed.store(a.transposed + (left + row) * a.input_stride + top, vector)


@helper
def _refresh(net: Net, block: Array) -> None:
    if block[0]:
        _transpose_block(layer_at(net, block[0]), net, block[1], block[2])


@helper
def _update(job: Job, net: Net, room: Room, plan: Plan, gain: float, rate: float) -> None:
    for block in job:
        a = layer_at(net, room.blocks[block, 0])
        _update_block(a, net.weights, room, plan, block, (gain, rate))
        if plan.mode <= SGD:
            _refresh(net, room.blocks[block])


@helper
def _finish_batch(team: Any, net: Net, room: Room, plan: Plan, state: Array, count: int) -> None:
    loss = weight = 0.0
    for part in range(len(room.sums)):
        loss, weight = loss + room.sums[part, 0], weight + room.sums[part, 1]
    gain, rate = plan.scale / weight if weight else 0.0, state[RATE]
    if plan.mode == ADAM:
        state[STEP] += 1
        rate *= math.sqrt(1 - plan.beta_2 ** state[STEP]) / (1 - plan.momentum ** state[STEP])
    fan_out(team, _update, len(room.blocks), (net, room, plan, gain, rate))
    state[LOSS] += count * gain * loss
    for block in range(len(room.blocks)):
        state[PENALTY] += count * gain * room.squares[block, 0] / 2
        state[SQUARE] += count * room.squares[block, 1]


@helper
def _descend(net: Net, room: Room, plan: Plan, state: Array, n_rows: int, history: Array) -> bool:
    """Judge the weights just measured, and set the next. Gives whether to go on."""
    epoch, (gradient, velocity) = int(state[EPOCH]), (room.vectors[0], room.vectors[1])
    kept, kept_gradient = room.vectors[2], room.vectors[3]
    error, norm = (state[LOSS] + state[PENALTY]) / n_rows, math.sqrt(state[SQUARE] / n_rows)
    last = history[(epoch - 1) % len(history)]
    is_undone = (
        epoch > 0 and plan.most_growth < math.inf and not error <= plan.most_growth * last[0]
    )
    if is_undone:
        error, norm, state[RATE] = last[0], last[1], state[RATE] * plan.rate_down
    else:
        state[RATE] *= plan.rate_up if epoch and error < last[0] else 1
        for at in range(len(kept)):
            kept[at], kept_gradient[at] = net.weights[at], gradient[at]
    record = history[epoch % len(history)]
    momentum = 0.0 if is_undone or not epoch else plan.momentum
    record[0], record[1], record[2] = error, norm, state[RATE]
    for at in range(len(kept)):
        velocity[at] = momentum * velocity[at] - (1 - momentum) * record[2] * kept_gradient[at]
        net.weights[at] = kept[at] + velocity[at]
    state[EPOCH] += 1
    return plan.goal < error < math.inf and norm >= plan.least_gradient


@kernel
def train(
    job: Job,
    team: Any,
    net: Net,
    examples: Examples,
    room: Room,
    plan: Plan,
    state: Array,
    work: Any,
) -> None:
    """`work` has the most slices to do, and for DESCEND the epoch to stop at and a ring of records.

    In the other modes it stops at the end of the epoch, when `state[POSITION]` is zero again.
    """
    n_rows, (n_slices, last_epoch, history) = len(examples.order), work
    for _ in job:
        for _turn in range(n_slices):
            start = np.int64(state[POSITION])
            if not start:
                state[LOSS] = state[PENALTY] = state[SQUARE] = 0
                for block in range(len(room.blocks)):
                    _refresh(net, room.blocks[block])
            first = start - start % plan.batch_rows
            end = min(first + plan.batch_rows, n_rows)
            stop = min(start + plan.slice_rows, end)
            fan_out(
                team, _sum_parts, len(room.work), (net, examples, room, start, stop, start - first)
            )
            if stop == end:
                _finish_batch(team, net, room, plan, state, end - first)
            state[POSITION] = stop % n_rows
            if stop == n_rows and not (
                plan.mode == DESCEND
                and _descend(net, room, plan, state, n_rows, history)
                and state[EPOCH] < last_epoch
            ):
                break
