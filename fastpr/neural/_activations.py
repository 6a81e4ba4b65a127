"""Each activation and its derivative, and the losses, over a chunk of rows."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from numba import types

from fastpr._core.simd import (
    F64,
    I32,
    I64,
    Field,
    Memory,
    Value,
    Variable,
    full,
    iota,
    loop,
    maximum,
    minimum,
    muladd,
    register_lanes,
    traced,
    when,
    where,
)
from fastpr._core.vmath import exp, expm1, log, tanh
from fastpr.neural._layout import ACTIVATIONS, MAXOUT, PRELU, SOFTMAX, Layer

LEAK = 0.01
# The output from the sum z, and the derivative from z and that output a. s is PReLU's slope.
_UNITS: dict[str, tuple[Callable[..., Value], Callable[..., Value | float]]] = {
    "identity": (lambda z, s: z, lambda z, a, s: 1),
    "logistic": (lambda z, s: 1 / (exp(-z) + 1), lambda z, a, s: a * (1 - a)),
    "tanh": (lambda z, s: tanh(z), lambda z, a, s: 1 - a * a),
    "relu": (lambda z, s: where(z < 0, 0, z), lambda z, a, s: (z > 0).astype(z.element)),
    "leaky_relu": (
        lambda z, s: where(z > 0, z, z * LEAK),
        lambda z, a, s: where(z > 0, full(1, z.element), LEAK),
    ),
    "prelu": (lambda z, s: where(z > 0, z, z * s), lambda z, a, s: where(z > 0, 1, s)),
    "elu": (lambda z, s: where(z > 0, z, expm1(z)), lambda z, a, s: where(z > 0, 1, a + 1)),
    "threshold": (lambda z, s: (z > 0).astype(z.element), lambda z, a, s: 0),
    "bipolar": (lambda z, s: where(z > 0, full(1, z.element), -1), lambda z, a, s: 0),
}


class Examples(NamedTuple):
    rows: Field
    targets: Field  # a column for each output or, if there are fewer, one of class numbers
    weights: Field  # empty if all are 1
    order: Field  # the rows that count, as they are to be met
    is_entropy: Field  # the loss is cross-entropy, and not half the squared error


def _strips(layer: Layer, lanes: int) -> Iterator[tuple[Value, Value]]:
    """Each register of a row, and which of its lanes are units."""
    for at in loop(0, layer.padded, lanes):
        yield at, iota(I32, lanes) < layer.n_units - at


def _exponentiate(layer: Layer, work: Memory, row: Value) -> tuple[Value, Value]:
    """Softmax's greatest sum, and the total of the exponentials, which it leaves as outputs."""
    lanes = register_lanes(work.element)
    best, total = (Variable(full(first, work.element, lanes)) for first in (-math.inf, 0))
    for at, is_unit in _strips(layer, lanes):
        best.value = maximum(
            where(is_unit, work.load(layer.sums + row + at, lanes), -math.inf), best.value
        )
    peak = best.value.fold(maximum)
    for at, is_unit in _strips(layer, lanes):
        odds = where(is_unit, exp(work.load(layer.sums + row + at, lanes) - peak), 0)
        work.store(layer.outputs + row + at, odds)
        total.value += odds
    return peak, total.value.sum()


@traced()
def activate(layer: Layer, weights: Memory, work: Memory, count: Value) -> None:
    """From the sums to the outputs, and the constant input of the next layer."""
    lanes, stop = register_lanes(work.element), count * layer.stride
    for name, (function, _) in _UNITS.items():
        with when(layer.kind.equals(ACTIVATIONS.index(name))):
            for at, is_unit in _strips(layer, lanes):
                slope = weights.load(layer.slopes + at, lanes)
                for row in loop(at, stop, layer.stride):
                    output = function(work.load(layer.sums + row, lanes), slope)
                    work.store(layer.outputs + row, where(is_unit, output, 0))
    with when(layer.kind.equals(MAXOUT)):
        for at, _ in _strips(layer, lanes):
            for row in loop(at, stop, layer.stride):
                best = Variable(work.load(layer.sums + row, lanes))
                for piece in loop(layer.padded, layer.n_sums, layer.padded):
                    best.value = maximum(work.load(layer.sums + row + piece, lanes), best.value)
                work.store(layer.outputs + row, best.value)
    with when(layer.kind.equals(SOFTMAX)):
        for row in loop(0, stop, layer.stride):
            peak, total = _exponentiate(layer, work, row)
            for at in loop(row, row + layer.padded, lanes):
                work.store(layer.outputs + at, work.load(layer.outputs + at, lanes) * (1 / total))
            # The sums become log posteriors, which the loss needs.
            shift = log(full(total, work.element, lanes))
            for at in loop(row, row + layer.padded, lanes):
                work.store(layer.sums + at, work.load(layer.sums + at, lanes) - peak - shift)
    for row in loop(0, stop, layer.stride):
        work[layer.outputs + row + layer.n_units] = 1


@traced()
def differentiate(layer: Layer, weights: Memory, work: Memory, count: Value) -> None:
    """Turn the loss's derivatives by the outputs, in the deltas, into those by the sums."""
    lanes, stop = register_lanes(work.element), count * layer.stride
    for name, (_, derivative) in _UNITS.items():
        with when(layer.kind.equals(ACTIVATIONS.index(name))):
            for at, is_unit in _strips(layer, lanes):
                slope = weights.load(layer.slopes + at, lanes)
                for row in loop(at, stop, layer.stride):
                    z, a, error = (
                        work.load(part + row, lanes)
                        for part in (layer.sums, layer.outputs, layer.deltas)
                    )
                    error = where(is_unit, error, 0)
                    work.store(layer.deltas + row, error * derivative(z, a, slope))
                    if ACTIVATIONS.index(name) == PRELU:
                        work.store(layer.slope_terms + row, error * minimum(z, 0))
    with when(layer.kind.equals(MAXOUT)):
        for at, is_unit in _strips(layer, lanes):
            for row in loop(at, stop, layer.stride):
                best = work.load(layer.outputs + row, lanes)
                rest = Variable(where(is_unit, work.load(layer.deltas + row, lanes), 0))
                for piece in loop(row, row + layer.n_sums, layer.padded):
                    wins = work.load(layer.sums + piece, lanes).equals(best)
                    work.store(layer.deltas + piece, where(wins, rest.value, 0))
                    rest.value = where(wins, 0, rest.value)


@traced(types.float64)
def compare(layer: Layer, examples: Examples, chosen: Memory, work: Memory) -> Value:
    """The chosen rows' weighted loss. The deltas get the weighted outputs less the targets."""
    lanes, targets = register_lanes(work.element), examples.targets
    total, is_coded = Variable(full(0, F64, lanes)), targets.shape[1] < layer.n_units
    for place in loop(0, chosen.size):
        example, row = chosen[place], place * layer.stride
        weight, first = examples.weights.get(example, 1), example * targets.shape[1]
        for at, is_unit in _strips(layer, lanes):
            target = Variable(
                (iota(I32, lanes) + at).equals(targets[first].astype(I64)).astype(work.element)
            )
            with when(~is_coded):
                target.value = targets.load(first + at, lanes, is_unit)
            z, a = (work.load(part + row + at, lanes) for part in (layer.sums, layer.outputs))
            gap = where(is_unit, a - target.value, 0)
            loss = Variable(gap * gap * 0.5)
            with when(layer.kind.equals(SOFTMAX)):
                loss.value = where(target.value > 0, -z, 0)
            with when(examples.is_entropy & layer.kind.differs(SOFTMAX)):
                softplus = maximum(z, 0) - log(maximum(a, 1 - a))
                loss.value = where(is_unit, muladd(-z, target.value, softplus), 0)
            work.store(layer.deltas + row + at, gap * weight)
            total.value = muladd(loss.value.astype(F64), weight, total.value)
    return total.value.sum()
