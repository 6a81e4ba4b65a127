"""The tile loop: a panel of rows, held in vector lanes, against a few rows, held in registers.

A panel stores its rows transposed, as [feature][lane]. Each lane sums its features in order, so a
pair's total has the same bits wherever in a tile the pair falls. The layout follows Goto and van
de Geijn's matrix multiplication.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numba import types

from fastpr._core.jit import helper
from fastpr._core.simd import (
    F32,
    F64,
    Element,
    Memory,
    Operand,
    Value,
    Variable,
    bit_width,
    full,
    loop,
    minimum,
    register_lanes,
    strips,
    traced,
    when,
)
from fastpr._core.target import COLUMNS, LANES_32, LANES_64
from fastpr._core.terms import Combine, Extended, Step, Term

# float32 sums restart after a run of features, and go into float64 after a stretch of runs. So a
# term is rounded at most 160 times, which is within 1e-5.
_FLOAT32_RUN = 128
_FLOAT32_STRETCH = 30 * _FLOAT32_RUN


@helper
def panel_size(width: int, lanes: int) -> int:
    """The items that `pack` may write for one panel."""
    return (width + LANES_32) * lanes


def transpose(vectors: list[Value]) -> list[Value]:
    """Transpose a square of registers in log2(n) rounds of two-source shuffles."""
    n = len(vectors)
    # Shuffles inside 128 bits are the cheap ones on every CPU, so interleave there first.
    inner = min(n, 128 // bit_width(vectors[0].element))
    low = [at + i // 2 + n * (i % 2) for at in range(0, n, inner) for i in range(inner)]
    high = [lane + inner // 2 for lane in low]
    for _ in range(inner.bit_length() - 1):
        vectors = [
            vectors[at + i].pick(order, vectors[at + i + inner // 2])
            for at in range(0, n, inner)
            for i in range(inner // 2)
            for order in (low, high)
        ]
    even = [at + i for at in range(0, 2 * n, 2 * inner) for i in range(inner)]
    odd = [lane + inner for lane in even]
    for _ in range((n // inner).bit_length() - 1):
        vectors = [
            vectors[at + i].pick(order, vectors[at + i + inner])
            for order in (even, odd)
            for at in range(0, n, 2 * inner)
            for i in range(inner)
        ]
    return vectors


def lane_sums(vectors: list[Value]) -> Value:
    """Of a square of registers: lane i is the sum of vector i, in the same order for every i."""
    n = len(vectors)
    even, odd = range(0, 2 * n, 2), range(1, 2 * n, 2)
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [a.pick(even, b) + a.pick(odd, b) for a, b in pairs]
    return vectors[0]


def pack(
    source: Memory,
    starts_of: Callable[[Sequence[Value]], Iterable[Value]],
    width: Value,
    panel: Memory,
    at: Operand,
    lanes: int,
) -> None:
    """Transpose `lanes` rows of `source` into the panel at `at`, converting to its type.

    `starts_of(lanes)` is where those lanes' rows start. Zeros follow the last feature, up to a
    whole register of features: see `panel_size`.
    """
    side = min(lanes, register_lanes(source.element))
    for first in loop(0, lanes, side):
        starts = list(starts_of([first + lane for lane in range(side)]))
        for feature, mask in strips(width, side):
            square = [source.load(start + feature, side, mask) for start in starts]
            for offset, vector in enumerate(transpose(square)):
                panel.store((feature + offset) * lanes + first + at, vector)


def row_starts(rows: Memory, first: Value, stop: Value) -> Callable[[Operand], Value]:
    """Where row `first + i` starts. A ragged edge repeats the last row before `stop`."""
    return lambda offset: minimum(first + offset, stop - 1) * rows.shape[1]


def panel_lanes(panel: Memory) -> int:
    return 2 * register_lanes(panel.element)


def pack_run(rows: Memory, first: Value, stop: Value, panels: Memory, at: Operand) -> None:
    """Pack one panel of consecutive rows, starting at `first`."""
    start_of = row_starts(rows, first, stop)
    pack(rows, lambda lanes: map(start_of, lanes), rows.shape[1], panels, at, panel_lanes(panels))


pack_rows = traced()(pack_run)  # for kernels


def tile(
    term: Term,
    width: Value,
    lanes_at: Callable[[Value], Value],
    others_at: Callable[[Value, Value], Iterable[Value]],
    zeros: Sequence[Value],
) -> list[Value]:
    """The term's totals between one vector of rows and each of several other rows.

    `lanes_at(feature)` is the vector, and `others_at(feature, vector)` gives what it meets.
    `zeros` has a vector for each other row, of the type to compute in.
    """
    if isinstance(term, Extended):
        half = width // 2

        def gaps_at(feature: Value, _: Value) -> list[Value]:
            a, residue = lanes_at(feature), lanes_at(half + feature)
            others = zip(others_at(feature, a), others_at(half + feature, residue), strict=True)
            return [(b - a) + (b_residue - residue) for b, b_residue in others]

        return tile(term.inner, half, lambda _: zeros[0], gaps_at, zeros)

    def run(step: Step, first: Operand, stop: Operand) -> list[Value]:
        totals = [Variable(zero) for zero in zeros]
        for feature in loop(first, stop):
            a = lanes_at(feature)
            scale = None if term.scales is None else term.scales[feature]
            for which, b in enumerate(others_at(feature, a)):
                totals[which].value = step(totals[which].value, a, b, scale, which)
        return [total.value for total in totals]

    def walk(step: Step, combine: Combine) -> list[Value]:
        if zeros[0].element != F32:
            return run(step, 0, width)
        totals = [Variable(part) for part in run(step, 0, minimum(width, _FLOAT32_RUN))]
        with when(width > _FLOAT32_RUN):
            wide = [Variable(full(0, F64, zero.lanes)) for zero in zeros]
            for stretch in loop(_FLOAT32_RUN, width, _FLOAT32_STRETCH):
                for first in loop(
                    stretch, minimum(stretch + _FLOAT32_STRETCH, width), _FLOAT32_RUN
                ):
                    parts = run(step, first, minimum(first + _FLOAT32_RUN, width))
                    for total, part in zip(totals, parts, strict=True):
                        total.value = combine(total.value, part)
                for total, whole, zero in zip(totals, wide, zeros, strict=True):
                    whole.value, total.value = combine(whole.value, total.value), zero
            for total, whole in zip(totals, wide, strict=True):
                total.value = whole.value
        return [total.value for total in totals]

    return term.reduce(walk)


def panel_tile(
    term: Term,
    panel: Memory,
    at: Operand,
    lanes: int,
    rows: Memory,
    start_of: Callable[[int], Value],
    columns: int = COLUMNS,
) -> list[Value]:
    """The term's totals between the panel at `at` and `columns` rows of a matrix."""
    starts = [start_of(column) for column in range(columns)]
    return tile(
        term,
        rows.shape[1],
        lambda feature: panel.load(feature * lanes + at, lanes),
        lambda feature, _: (rows[start + feature] for start in starts),
        [full(0, panel.element, lanes)] * columns,
    )


Strip = Callable[[Value, int, Value | None], Value]


def row_strip(rows: Memory, row: Value, in_order: bool = False) -> Strip:
    """A reader of one row, for `pair`. It reads ahead if the rows are taken `in_order`."""

    def read(at: Value, lanes: int, mask: Value | None) -> Value:
        if in_order:
            rows.read_ahead(row * rows.shape[-1] + at, lanes)
        return rows.load(row * rows.shape[-1] + at, lanes, mask)

    return read


def read_block_ahead(rows: Memory, start: Value, at: Value) -> None:
    """For `LANES_64` rows from item `start`, read together: strip `at`'s share of the next ones."""
    rows.read_ahead(start + (rows.shape[1] + at) * LANES_64, LANES_64**2)


def pair(term: Term, width: Value, a: Strip, b: Strip, element: Element = F64) -> Value:
    """The term's total for one pair of rows, with the features in the lanes."""
    if isinstance(term, Extended):
        half = width // 2
        return extended_pair(term.inner, half, (a, _moved(a, half)), (b, _moved(b, half)))

    def walk(step: Step, combine: Combine) -> list[Value]:
        def advance(total: Variable, at: Value, mask: Value | None) -> None:
            lanes = total.value.lanes
            scale = None if term.scales is None else term.scales.load(at, lanes, mask)
            x, y = (read(at, lanes, mask).astype(element) for read in (a, b))
            total.value = step(total.value, x, y, scale, 0)

        lanes = register_lanes(element)
        total = Variable(full(0, element, lanes))
        # Long rows use four registers of totals, to hide the adder's latency.
        long_part = width - width % (4 * lanes)
        with when(long_part > 0):
            totals = [Variable(total.value) for _ in range(4)]
            for at in loop(0, long_part, 4 * lanes):
                for which, partial in enumerate(totals):
                    advance(partial, at + which * lanes, None)
            w, x, y, z = (partial.value for partial in totals)
            total.value = combine(combine(w, x), combine(y, z))
        for at, mask in strips(width - long_part, lanes):
            advance(total, long_part + at, mask)
        return [total.value.fold(combine)]

    return term.reduce(walk)[0]


def _moved(read: Strip, offset: Value) -> Strip:
    return lambda at, lanes, mask: read(offset + at, lanes, mask)


def extended_pair(
    term: Term, width: Value, a: tuple[Strip, Strip], b: tuple[Strip, Strip]
) -> Value:
    """As `pair`, for rows that each come as values and their residues."""

    def gap(*place: Any) -> Value:
        return (a[0](*place) - b[0](*place)) + (a[1](*place) - b[1](*place))

    return pair(term, width, gap, lambda _at, lanes, _mask: full(0, F64, lanes))


@traced(types.float64)
def pair_total(term: Term, A: Memory, row: Value, B: Memory, column: Value) -> Value:
    return pair(term, A.shape[1], row_strip(A, row), row_strip(B, column))


@traced(types.float64)
def finished(term: Term, total: Value) -> Value:
    return term.finish(total)
