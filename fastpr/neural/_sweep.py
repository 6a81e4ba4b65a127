"""One sweep of threshold units, for a panel of cues held in vector lanes.

Stored patterns stay factored. A cue's overlaps with them come from counting bits, and a unit's
field is its row of a table times those overlaps. So a sweep costs units x patterns, not units
squared. Hebbian tables and overlaps are pairs of 16-bit integers, whose products are exact. Dense
weights are the case in which the table is the weights and the "overlaps" are the state itself.

Real tables are rounded to such integers too, as a screen with a proven slack. Where that leaves a
field's sign in doubt, the fields of those few units are taken again in float64.

An asynchronous sweep takes the fields of a few units at once too. Only a flip then costs more: it
corrects the overlaps, and the fields of the rest of those few.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.jit import kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.noise import GOLDEN, mixed
from fastpr._core.simd import (
    BOOL,
    F64,
    I16,
    I32,
    Field,
    Memory,
    Operand,
    Value,
    Variable,
    call,
    full,
    iota,
    loop,
    minimum,
    muladd,
    register_lanes,
    strips,
    traced,
    when,
    where,
)
from fastpr._core.target import COLUMNS, PANEL_BYTES
from fastpr._core.terms import add_pair_products
from fastpr._core.vmath import log
from fastpr.neural._spins import WORD, spins_at


class Net(NamedTuple):
    """`scale` times the fields is table @ overlaps - diagonal * state."""

    keys: Field  # (patterns, words): the bits that are +1. None for dense weights
    pushes: Field  # (units, width): the patterns' columns, in the overlaps' type. None likewise
    table: Field  # (units, width): float64, or int32 that holds pairs of int16
    diagonal: Field
    noise_floor: Field  # a field within this of zero is zero but for rounding
    scale: Field
    words: Field = None  # a float64 table's screen, as pairs of int16
    steps: Field = None  # (units,): what 1 stands for in a row of `words`
    slacks: Field = None  # (units,): the most by which a screened field can be wrong


class Step(NamedTuple):
    """How to update. Thresholds and temperature are in the units of the net's table."""

    thresholds: Field
    order: Field
    is_async: Field = False
    temperature: Field = 0.0
    seed: Field = 0
    is_exact: Field = False  # for the energies' sake


def _logistic_noise(streams: Value, unit: Value) -> Value:
    uniform = ((mixed(streams + unit * GOLDEN) & (2**52 - 1)).astype(F64) + 0.5) * 2.0**-52
    return log(uniform / (1 - uniform))


def _add_product(total: Value, a: Value, b: Value) -> Value:
    return muladd(a, b, total) if total.is_float else add_pair_products(total, a, b)


class _Panel:
    """Each array holds one vector of cues after another."""

    def __init__(self, net: Net, planes: Memory, overlaps: Memory) -> None:
        self.net, self.planes, self.overlaps = net, planes, overlaps
        self.table = net.table if net.words is None else net.words
        self.element, self.width = self.table.element, self.table.shape[1]
        self.each = 2 if self.element == I32 else 1  # numbers in an entry
        self.lanes = 2 * register_lanes(self.element)

    def read(self, array: Memory, at: Operand) -> Value:
        return array.load(at * self.lanes, self.lanes)

    def words(self, word: Value) -> tuple[Value, Value]:
        return self.read(self.planes, 2 * word), self.read(self.planes, 2 * word + 1)

    def spins(self, unit: Value) -> Value:
        return spins_at(*self.words(unit // WORD), unit % WORD)

    def _write_entry(self, at: Value, numbers: list[Value]) -> None:
        entry = numbers[0] & 0xFFFF | numbers[1] << 16 if self.each == 2 else numbers[0]
        self.overlaps.store(at * self.lanes, entry)

    def _copy_spins(self, at: Value) -> None:
        self._write_entry(at, [self.spins(at * self.each + i) for i in range(self.each)])

    def set_spins(self, unit: Value, is_plus: Value, chosen: Value) -> None:
        (plus, known), at = self.words(unit // WORD), unit // WORD * 2 * self.lanes
        bit = full(1, I32, self.lanes) << unit % WORD
        self.planes.store(at, where(chosen, where(is_plus, plus | bit, plus & ~bit), plus))
        self.planes.store(at + self.lanes, where(chosen, known | bit, known))

    def _counted(self, patterns: Iterable[Value], n_known: Value) -> list[Value]:
        keys = self.net.keys
        starts = [minimum(pattern, keys.shape[0] - 1) * keys.shape[1] for pattern in patterns]
        misses = [Variable(full(0, I32, self.lanes)) for _ in starts]
        for word in loop(0, keys.shape[1]):
            plus, known = self.words(word)
            for start, count in zip(starts, misses, strict=True):
                count.value += call("llvm.ctpop", (plus ^ keys[start + word]) & known)
        return [n_known - 2 * count.value for count in misses]

    def find_overlaps(self) -> None:
        if self.net.keys is None:
            for at in loop(0, self.width):
                self._copy_spins(at)
            return
        n_known, each = Variable(full(0, I32, self.lanes)), self.each
        for word in loop(0, self.net.keys.shape[1]):
            n_known.value += call("llvm.ctpop", self.words(word)[1])
        for first in loop(0, self.width, 4 // each):
            found = self._counted((first * each + i for i in range(4)), n_known.value)
            for offset in range(4 // each):
                self._write_entry(first + offset, found[offset * each :])

    def find_fields(self, units: list[Value], fields: Memory) -> None:
        totals = [Variable(full(0, self.element, self.lanes)) for _ in units]
        starts = [unit * self.width for unit in units]
        for at in loop(0, self.width):
            overlap = self.read(self.overlaps, at)
            for start, total in zip(starts, totals, strict=True):
                total.value = _add_product(total.value, overlap, self.table[start + at])
        for column, (unit, total) in enumerate(zip(units, totals, strict=True)):
            step = 1 if self.net.steps is None else self.net.steps[unit]
            fields.store(column * self.lanes, total.value.astype(F64) * step)

    def find_exact_fields(self, units: list[Value], fields: Memory) -> None:
        """Of a screened net."""
        table, lanes = self.net.table, self.lanes // 2
        for half in loop(0, self.lanes, lanes):
            totals = [Variable(full(0, F64, lanes)) for _ in units]
            for at in loop(0, table.shape[1]):
                pairs = self.overlaps.load(at // 2 * self.lanes + half, lanes)
                overlap = (pairs << (~at & 1) * 16 >> 16).astype(F64)
                for unit, total in zip(units, totals, strict=True):
                    total.value = muladd(overlap, table[unit * table.shape[1] + at], total.value)
            for column, total in enumerate(totals):
                fields.store(column * self.lanes + half, total.value)

    def weight(self, unit: Value, source: Value) -> Value:
        table, pushes = self.net.table, self.net.pushes
        if self.net.keys is None:
            return table[unit * table.shape[1] + source]
        lanes, spread = self.lanes // 2, 1 if self.net.words is None else 2
        total = Variable(full(0, table.element, lanes))
        for at, mask in strips(table.shape[1], lanes):
            row = table.load(unit * table.shape[1] + at, lanes, mask)
            if spread == 2:
                mask = None if mask is None else iota(I32, lanes // 2) < self.width - at // 2
            column = pushes.load(source * self.width + at // spread, lanes // spread, mask)
            total.value = _add_product(
                total.value, row, column.view(I16) if spread == 2 else column
            )
        return total.value.sum()

    def push(self, unit: Value, change: Value) -> None:
        """Correct the overlaps for a change in one unit."""
        if self.net.keys is None:
            self._copy_spins(unit // self.each)
            return
        if self.element == I32:
            change = ((change.astype(I32) & 0xFFFF) * 0x10001).view(I16)
        for at in loop(0, self.width):
            entry = full(self.net.pushes[unit * self.width + at], self.element, self.lanes)
            old = self.read(self.overlaps, at).view(change.element)
            new = old + change * entry.view(change.element)
            self.overlaps.store(at * self.lanes, new.view(self.element))


@traced()
def _find_overlaps(net: Net, planes: Memory, overlaps: Memory) -> None:
    _Panel(net, planes, overlaps).find_overlaps()


@traced()
def _update_units(net: Net, step: Step, work: tuple[Memory, ...], energies: Memory) -> None:
    planes, overlaps, fields, rows = work
    panel, count = _Panel(net, planes, overlaps), step.order.size
    streams = mixed(panel.read(rows, 0) * GOLDEN + step.seed)
    energy, is_screened = Variable(full(0, F64, panel.lanes)), Variable(full(0, BOOL))
    for first in loop(0, count, COLUMNS):
        units = [step.order[minimum(first + offset, count - 1)] for offset in range(COLUMNS)]
        with when(~step.is_exact | full(net.words is None, BOOL)):
            panel.find_fields(units, fields)
        size, is_screened.value = minimum(count - first, COLUMNS), full(1, BOOL)
        for offset in loop(0, size):
            unit = step.order[first + offset]
            spin, threshold = panel.spins(unit).astype(F64), step.thresholds[unit]
            rest = Variable(muladd(spin, -net.diagonal[unit], -threshold))
            floor = Variable(muladd(abs(threshold), 2.0**-50, net.noise_floor[unit]))
            with when(step.temperature > 0):
                rest.value += _logistic_noise(streams, unit) * (step.temperature * 0.5)
                floor.value = 0 * floor.value
            if net.words is not None:
                margin, slack = abs(panel.read(fields, offset) + rest.value), net.slacks[unit]
                is_doubtful = (margin <= slack + floor.value).any() & (slack > 0)
                with when(is_screened.value & (is_doubtful | step.is_exact)):
                    panel.find_exact_fields(units, fields)
                    is_screened.value = full(0, BOOL)
            field = panel.read(fields, offset) + rest.value
            energy.value = muladd(spin, threshold - field, energy.value)
            flips = (abs(field) > floor.value) & (field * spin <= 0)
            with when(flips.any()):
                panel.set_spins(unit, field > 0, flips)
                with when(step.is_async):
                    change = panel.spins(unit).astype(F64) - spin
                    panel.push(unit, change)
                    for later in loop(offset + 1, size):
                        weight = panel.weight(step.order[first + later], unit)
                        corrected = muladd(change, weight, panel.read(fields, later))
                        fields.store(later * panel.lanes, corrected)
    energies.store(0, energy.value / (2 * net.scale))


@traced()
def _move_planes(packed: Memory, first: Value, lanes: Value, planes: Memory, back: Value) -> None:
    """Between packed rows and the panel's [word][plane][lane]. Spare lanes repeat the last row."""
    count, _, words = packed.shape
    for lane in loop(0, lanes):
        start = minimum(first + lane, count - 1) * 2 * words
        for is_back in (False, True):
            for word in loop(0, where(back if is_back else ~back, words, 0)):
                for plane in (0, 1):
                    here, there = (2 * word + plane) * lanes + lane, start + plane * words + word
                    if is_back:
                        packed[there] = planes[here]
                    else:
                        planes[here] = packed[there]


@kernel
def _sweep(
    job: Job,
    net: Net,
    step: Step,
    table: Array,
    cues: Array,
    rows: Array,
    states: Array,
    energies: Array,
) -> None:
    lanes = energies.shape[1]
    planes = scratch(job, 2 * max(cues.shape[2], states.shape[2]) * lanes, np.int32)
    overlaps = scratch(job, (table.shape[1] + 3) * lanes, table.dtype)
    fields, own_rows = scratch(job, COLUMNS * lanes, np.float64), scratch(job, lanes, np.int64)
    for task in job:
        first = task * lanes
        for lane in range(lanes):
            own_rows[lane] = rows[min(first + lane, len(rows) - 1)]
        _move_planes(cues, first, lanes, planes, False)
        _find_overlaps(net, planes, overlaps)
        _move_planes(states, first, lanes, planes, False)
        _update_units(net, step, (planes, overlaps, fields, own_rows), energies[task])
        _move_planes(states, first, lanes, planes, True)


def sweep(net: Net, step: Step, cues: Array, rows: Array, states: Array) -> Array:
    """Update packed `states` by the fields that packed `cues` give.

    `rows` number the cues, for their random streams. If `states` start as a copy of `cues` and
    the step is synchronous, cold and exact, the result is the cues' energies.
    """
    table = net.table if net.words is None else net.words
    lanes = PANEL_BYTES // table.itemsize
    tasks = -(-len(cues) // lanes)
    energies = np.empty((tasks, lanes))
    cost = tasks * (table.size / 3 + 8 * len(table))
    _sweep(tasks, cost, net, step, table, cues, rows, states, energies)
    return energies.ravel()[: len(cues)]
