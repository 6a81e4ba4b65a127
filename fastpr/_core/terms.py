"""The terms that all metrics reduce to. Each is written once, for tiles, pairs and tree boxes.

`reduce` gives totals that rank like the distance, and `finish` turns them into distances.
`scales` is None, or one factor a feature. It multiplies the difference and not the rows, so that
close rows keep their relative accuracy.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from fastpr._core.simd import (
    F32,
    I16,
    I32,
    Field,
    Value,
    Variable,
    call_exactly,
    full,
    join,
    maximum,
    minimum,
    muladd,
    split,
    sqrt,
    when,
    where,
)
from fastpr._core.target import FEATURES, LANES_32
from fastpr._core.vmath import exp2, log2

Combine: TypeAlias = Callable[[Value, Value], Value]
# (total, a, b, the feature's scale, which of the walk's totals this is) -> the new total
Step: TypeAlias = Callable[[Value, Value, Value, Value | None, int], Value]
# Runs a step over the features. Partial totals are joined by the second argument.
Walk: TypeAlias = Callable[[Step, Combine], list[Value]]


class Term(Protocol):
    @property
    def scales(self) -> Field: ...
    def reduce(self, walk: Walk) -> list[Value]: ...
    def finish(self, total: Value) -> Value: ...


def _gap(a: Value, b: Value, scale: Value | None) -> Value:
    return a - b if scale is None else (a - b) * scale


def _sum_squares(walk: Walk) -> list[Value]:
    def step(total: Value, a: Value, b: Value, scale: Value | None, _: int) -> Value:
        gap = _gap(a, b, scale)
        return muladd(gap, gap, total)

    return walk(step, Value.__add__)


def _largest_gap(walk: Walk) -> list[Value]:
    return walk(lambda total, a, b, scale, _: maximum(abs(_gap(a, b, scale)), total), maximum)


class Squared(NamedTuple):
    """The sum of squared differences, then its root or `factor` times it."""

    scales: Field = None
    root: Field = False
    factor: Field = 1.0

    def reduce(self, walk: Walk) -> list[Value]:
        return _sum_squares(walk)

    def finish(self, total: Value) -> Value:
        result = Variable(total * self.factor)
        with when(self.root):
            result.value = sqrt(total)
        return result.value


class Unsigned(NamedTuple):
    """1 - |a.b| for unit rows, as half the squared distance from a to the nearer of b and -b."""

    scales: Field = None

    def reduce(self, walk: Walk) -> list[Value]:
        return [maximum(minimum(total, 4 - total), 0) for total in _sum_squares(walk)]

    def finish(self, total: Value) -> Value:
        return total * 0.5


class Absolute(NamedTuple):
    """The sum of absolute differences."""

    scales: Field = None

    def reduce(self, walk: Walk) -> list[Value]:
        return walk(lambda total, a, b, scale, _: total + abs(_gap(a, b, scale)), Value.__add__)

    def finish(self, total: Value) -> Value:
        return total


class Largest(NamedTuple):
    """The largest absolute difference."""

    scales: Field = None

    def reduce(self, walk: Walk) -> list[Value]:
        return _largest_gap(walk)

    def finish(self, total: Value) -> Value:
        return total


class Power(NamedTuple):
    """The p-norm of the difference, squared on request.

    Differences are divided by the pair's largest, so that no power overflows or underflows.
    """

    scales: Field
    p: Field
    square: Field = False

    def reduce(self, walk: Walk) -> list[Value]:
        largest = _largest_gap(walk)
        tiny = float(np.finfo(np.float32 if largest[0].element == F32 else np.float64).tiny)
        units = [maximum(gap, tiny) for gap in largest]
        inverses = [1 / unit for unit in units]

        def step(total: Value, a: Value, b: Value, scale: Value | None, which: int) -> Value:
            # The largest must give exactly 1, or a huge p would magnify the rounding.
            gap = abs(_gap(a, b, scale))
            ratio = where(gap < units[which], gap * inverses[which], 1)
            return where(gap > 0, total + exp2(log2(ratio) * self.p), total)

        return [
            where(total > 0, unit * exp2(log2(total) / self.p), 0)
            for unit, total in zip(units, walk(step, Value.__add__), strict=True)
        ]

    def finish(self, total: Value) -> Value:
        return where(self.square, total * total, total)


class Mismatch(NamedTuple):
    """The count, or total scale, of the features that differ, over `divisor`."""

    scales: Field
    divisor: Field

    def reduce(self, walk: Walk) -> list[Value]:
        def step(total: Value, a: Value, b: Value, scale: Value | None, _: int) -> Value:
            return where(a.differs(b), total + (1 if scale is None else scale), total)

        return walk(step, Value.__add__)

    def finish(self, total: Value) -> Value:
        return total / self.divisor


class Product(NamedTuple):
    """The dot product."""

    scales: Field = None

    def reduce(self, walk: Walk) -> list[Value]:
        return walk(lambda total, a, b, _scale, _: muladd(a, b, total), Value.__add__)

    def finish(self, total: Value) -> Value:
        return total


class Extended(NamedTuple):
    """Another term, between rows that float64 alone would round, such as large integers.

    An extended row is twice as wide: its rounded values, and then the residue that rounding took
    from each. The loops give `inner` the difference of the values plus that of the residues.
    """

    inner: Field

    @property
    def scales(self) -> Field:
        return self.inner.scales

    def reduce(self, walk: Walk) -> list[Value]:
        return self.inner.reduce(walk)

    def finish(self, total: Value) -> Value:
        return self.inner.finish(total)


def inner_term(term: Term) -> Term:
    """The term that says which metric it is, whether or not the rows are extended."""
    return term.inner if isinstance(term, Extended) else term


def add_pair_products(total: Value, a: Value, b: Value) -> Value:
    """For each word, total + a.low * b.low + a.high * b.high."""
    b = full(b, I32, LANES_32)
    bits = 32 * LANES_32
    results = []
    for part, words in zip(split(total, LANES_32), split(a, LANES_32), strict=True):
        x, y = words.view(I16), b.view(I16)
        if bits > 128 and ("avx512vnni" if bits == 512 else "avxvnni") in FEATURES:
            results.append(call_exactly(f"llvm.x86.avx512.vpdpwssd.{bits}", part, part, x, y))
        elif bits > 128:
            name = "llvm.x86.avx512.pmaddw.d.512" if bits == 512 else "llvm.x86.avx2.pmadd.wd"
            results.append(part + call_exactly(name, part, x, y))
        else:
            products = x.astype(I32) * y.astype(I32)
            even, odd = (products.pick(range(first, x.lanes, 2)) for first in (0, 1))
            results.append(part + (even + odd))
    return join(results)


class PairProduct:
    """The dot product of 16-bit integers, two to a 32-bit word."""

    scales = None

    def reduce(self, walk: Walk) -> list[Value]:
        return walk(lambda total, a, b, _scale, _: add_pair_products(total, a, b), Value.__add__)

    def finish(self, total: Value) -> Value:
        return total
