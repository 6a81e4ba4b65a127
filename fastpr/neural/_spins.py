"""States of +1, -1 and 0 (unknown), packed as bits.

A packed row is two planes of 32-bit words: the units that are +1, and the units that are known.
"""

import functools
import operator
import warnings
from typing import Any

import numpy as np
from numba import types

from fastpr._core.checks import Array, as_floats, as_table, frozen, storage_type
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.memory import require_memory
from fastpr._core.simd import (
    I16,
    I32,
    I64,
    Memory,
    Value,
    Variable,
    call,
    full,
    iota,
    loop,
    minimum,
    strips,
    traced,
    where,
)
from fastpr._core.target import LANES_32

WORD = 32
_INVALID, _HAS_ZERO, _HAS_MINUS = 1, 2, 4
_READ_AS_THEY_ARE = (np.dtype(np.int8), np.dtype(np.int64))
_TASK_ITEMS = 1 << 16


def spins_at(plus: Value, known: Value, bit: Value) -> Value:
    return where(((plus >> bit) & 1).differs(0), 1, -((known >> bit) & 1))


@traced(types.int64)
def _pack_row(row: Memory, minus_value: Value, out: Memory) -> Value:
    found = Variable(full(0, I64))
    for at, mask in strips(row.size, WORD):
        values, present = row.load(at, WORD, mask), 2**WORD - 1 if mask is None else mask.bits()
        plus, minus, zero = (values.equals(v).bits() & present for v in (1, minus_value, 0))
        out[at // WORD], out[out.shape[1] + at // WORD] = plus, plus | minus
        found.value |= where((plus | minus | zero).differs(present), _INVALID, 0)
        found.value |= where((zero & ~minus).differs(0), _HAS_ZERO, 0)
        found.value |= where(minus.differs(0), _HAS_MINUS, 0)
    return found.value


@kernel
def _pack(job: Job, rows: Array, minus_value: int, size: int, out: Array, found: Array) -> None:
    for task in job:
        for row in range(task * size, min((task + 1) * size, len(rows))):
            found[task] |= _pack_row(rows[row], minus_value, out[row])


@traced()
def _unpack_row(packed: Memory, out: Memory) -> None:
    for at, mask in strips(out.size, WORD):
        plus, known = packed[at // WORD], packed[packed.shape[1] + at // WORD]
        out.store(at, spins_at(plus, known, iota(I32, WORD)), mask)


@kernel
def _unpack(job: Job, packed: Array, size: int, out: Array) -> None:
    for task in job:
        for row in range(task * size, min((task + 1) * size, len(out))):
            _unpack_row(packed[row], out[row])


@traced()
def _write_units(words: Memory, first: Value, out: Memory) -> None:
    """`words` has each pattern's word for the units from `first`."""
    for unit in loop(first, minimum(first + WORD, out.shape[0])):
        for at, mask in strips(words.size, WORD):
            spins = ((words.load(at, WORD, mask) >> unit - first) & 1) * 2 - 1
            spins = spins if mask is None else where(mask, spins, 0)
            is_inside = iota(I32, WORD // 2) < out.shape[1] - at // 2
            out.store(unit * out.shape[1] + at // 2, spins.astype(I16).view(I32), is_inside)


@kernel
def _transpose(job: Job, words: Array, out: Array) -> None:
    for word in job:
        _write_units(words[word], word * WORD, out)


def paired_columns(packed: Array, units: int) -> Array:
    """Each unit's spins in all the patterns, as pairs of int16."""
    out = np.empty((units, -(-len(packed) // 2)), np.int32)
    _transpose(packed.shape[2], out.size / 4, packed[:, 0].T.copy(), out)
    return out


@traced(types.int64)
def _count_unlike(a: Memory, b: Memory) -> Value:
    count = Variable(full(0, I32, LANES_32))
    for at, mask in strips(a.size, LANES_32):
        count.value += call("llvm.ctpop", a.load(at, LANES_32, mask) ^ b.load(at, LANES_32, mask))
    return count.value.sum()


@kernel
def _find_products(job: Job, packed: Array, units: int, out: Array) -> None:
    for i in job:
        for j in range(i + 1):
            out[i, j] = out[j, i] = units - 2 * _count_unlike(packed[i, 0], packed[j, 0])


def gram_of(packed: Array, units: int) -> Array:
    """The patterns' products with one another, from counts of bits."""
    out = np.empty((len(packed), len(packed)))
    _find_products(len(out), out.size * (1 + units / 1000), packed, units, out)
    return out


def unknown_states(count: int, units: int) -> Array:
    return np.zeros((count, 2, -(-units // WORD)), np.int32)


def as_rows_of_units(data: Any, name: str, units: int | None = None) -> tuple[Array, bool]:
    """A table, and whether it was given as one flat row."""
    is_flat = np.ndim(data[:1] if isinstance(data, list | tuple) else data) == 1
    if is_flat:
        data = np.asanyarray(data)[None]
    elif getattr(data, "ndim", 2) > 2:
        raise ValueError(f"{name} has shape {data.shape}: use {name}.reshape(len({name}), -1)")
    rows = as_table(data, name)
    if units not in (None, rows.shape[1]):
        raise ValueError(f"{name} has {rows.shape[1]} units, but the network has {units}")
    return rows, is_flat


def _packed(rows: Array, name: str) -> tuple[Array, int]:
    """The planes, and which kinds of value were found."""
    is_bool = rows.dtype == bool
    if is_bool or rows.dtype in _READ_AS_THEY_ARE:
        rows = frozen(np.require(rows, np.int8 if is_bool else rows.dtype, ["C", "A"]))
    else:
        rows = as_floats(rows, storage_type(rows), name)
    size = max(1, _TASK_ITEMS // rows.shape[1])
    packed, found = unknown_states(*rows.shape), np.zeros(-(-len(rows) // size), np.int64)
    _pack(len(found), rows.size / 8, rows, 0 if is_bool else -1, size, packed, found)
    kinds = functools.reduce(operator.or_, found.tolist(), 0)
    if kinds & _INVALID:
        row, unit = np.argwhere(~np.isin(rows, (-1, 0, 1)))[0]
        raise ValueError(
            f"{name} must hold +1 and -1, but has {rows[row, unit]} at row {row}, column {unit}: "
            f"compare with a level, as in {name} > 0. A cue's unknown units are 0 or masked"
        )
    return packed, kinds


def pack_patterns(patterns: Any, name: str) -> tuple[Array, int]:
    """Packed patterns, in which every unit is known, and the number of units."""
    rows = as_rows_of_units(patterns, name)[0]
    if not len(rows):
        raise ValueError(f"{name} has no rows: at least one pattern is required")
    packed, kinds = _packed(rows, name)
    if kinds & _HAS_ZERO:
        raise ValueError(
            f"{name} must hold +1 and -1, but has zeros: convert 0/1 patterns with {name} > 0, "
            "or with 2 * x - 1 in a signed type"
        )
    return packed, rows.shape[1]


def unmasked(states: Any) -> Array:
    """With 0 where masked, and therefore -1 for False."""
    values = np.ma.asarray(states)
    return np.asarray((2 * values - 1 if values.dtype == bool else values).filled(0))


def pack_cues(cues: Any, name: str, units: int) -> tuple[Array, Array, bool]:
    if isinstance(cues, list | tuple) and any(map(np.ma.isMaskedArray, cues)):
        cues = np.ma.stack(cues)
    is_masked = np.ma.isMaskedArray(cues)
    if is_masked:
        cues = unmasked(cues)
    rows, is_flat = as_rows_of_units(cues, name, units)
    packed, kinds = _packed(rows, name)
    if kinds == _HAS_ZERO and not is_masked and packed.any():
        warnings.warn(
            f"{name} holds only 0 and 1, and 0 means unknown. If it means off, pass {name} > 0. "
            "If it does mean unknown, mask it",
            stacklevel=4,
        )
    return packed, rows, is_flat


def unpack(packed: Array, units: int, dtype: Any = np.float64) -> Array:
    items = len(packed) * units
    require_memory(items * np.dtype(dtype).itemsize, "the states", "Pass fewer rows.")
    out, size = np.empty((len(packed), units), dtype), max(1, _TASK_ITEMS // units)
    _unpack(-(-len(out) // size), items / 4, frozen(packed), size, out)
    return out
