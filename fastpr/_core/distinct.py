"""The distinct values of an array: by counting close integers, or by hashing if there are few.

In hashing, each part of the array numbers its items in order of appearance. Only the parts' first
appearances are compared as values, so equal values with different bytes, such as 0.0 and -0.0,
still meet.
"""

import math
from collections.abc import Callable

import numpy as np

from fastpr._core.checks import Array, frozen
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.noise import GOLDEN

Distinct = tuple[Array, Array, Array]  # the values in order, each item's place, and the counts

_PART, _MOST_DISTINCT, _SLOT_BITS = 1 << 17, 1 << 12, 14
_SLOTS, _SHIFT = 1 << _SLOT_BITS, np.uint64(64 - _SLOT_BITS)
_GOLDEN = np.uint64(GOLDEN % 2**64)  # its products have well mixed high bits


@kernel
def _count(job: Job, values: Array, codes: Array, found: Array) -> None:
    """`found` gets the values in one row and their counts in another, and last of all how many."""
    for _ in job:
        low = high = values[0]
        for at in range(len(values)):
            low, high = min(low, values[at]), max(high, values[at])
        span = high - low + 1 if 0 <= high - low < 2 * len(values) else 0  # it may have wrapped
        table, count = scratch(job, span, np.int64), 0
        for at in range(span):
            table[at] = 0
        for at in range(len(values) if span else 0):
            table[np.uint64(values[at] - low)] += 1
        for at in range(span):
            if table[at]:
                found[0, count], found[1, count] = low + at, table[at]
                table[at], count = count, count + 1
        for at in range(len(values) if span else 0):
            codes[at] = table[np.uint64(values[at] - low)]
        found[-1, -1] = count


def close_distinct(values: Array) -> Distinct | None:
    """Of integers that int64 holds. None if their range is far wider than their number."""
    codes, found = np.empty(len(values), np.int32), np.empty((2, len(values) + 1), np.int64)
    _count(1, 0, frozen(values.astype(np.int64, "C", copy=not values.flags.aligned)), codes, found)
    count = found.item(-1)
    return (
        (found[0, :count].astype(values.dtype), codes, found[1, :count].copy()) if count else None
    )


def _slot_for(words: Array, row: int, width: int, slots: Array, firsts: Array) -> int:
    """The slot that holds this row's number, or the empty one where it belongs."""
    key = np.uint64(0)
    for at in range(width):
        key = ((key ^ (key >> np.uint64(32))) + words[row, at]) * _GOLDEN
    slot = np.int64(key >> _SHIFT)
    while slots[slot] >= 0:
        first, at = firsts[slots[slot]], 0
        while at < width and words[row, at] == words[first, at]:
            at += 1
        if at == width:
            break
        slot = (slot + 1) & (_SLOTS - 1)
    return slot  # type: ignore[return-value]


_find_slot = helper(_slot_for, forceinline=True)


@kernel
def _number_parts(job: Job, words: Array, codes: Array, firsts: Array, counts: Array) -> None:
    """`firsts` and the zeroed `counts` are by part and number. A part stops when they are full."""
    slots, width = scratch(job, _SLOTS, np.int16), words.shape[1]
    for part in job:
        own_firsts, own_counts, found = firsts[part], counts[part], 0
        for slot in range(_SLOTS):
            slots[slot] = -1
        for row in range(part * _PART, min((part + 1) * _PART, len(words))):
            if width == 1:  # as a constant, it removes the loops over words
                slot = _find_slot(words, row, 1, slots, own_firsts)
            else:
                slot = _find_slot(words, row, width, slots, own_firsts)
            if slots[slot] < 0:
                if found == _MOST_DISTINCT:
                    break
                slots[slot], own_firsts[found] = found, row
                found += 1
            codes[row] = slots[slot]
            own_counts[slots[slot]] += 1


@kernel
def _renumber_parts(job: Job, places: Array, codes: Array) -> None:
    for part in job:
        own_places, own_codes = places[part], codes[part * _PART : (part + 1) * _PART]
        for at in range(len(own_codes)):
            own_codes[at] = own_places[np.uint32(own_codes[at])]


def _as_words(values: Array) -> Array:
    """Each item as a row of unsigned integers. An object's bytes are its address."""
    word = np.dtype(f"u{math.gcd(values.itemsize, 8)}")
    if values.dtype == object:
        words = np.frombuffer(values.tobytes(), word)
    else:
        words = np.ascontiguousarray(values).view(word)
    return frozen(np.require(words, requirements="A").reshape(len(values), -1))


def few_distinct(values: Array, distinct: Callable[[Array], Distinct]) -> Distinct | None:
    """What `distinct` gives, from a call on a few of the values. None if they vary too much."""
    n_parts, cost = -(-len(values) // _PART), len(values) + values.nbytes / 8
    codes = np.empty(len(values), np.int32)
    firsts = np.empty((n_parts, _MOST_DISTINCT), np.int64)
    counts = np.zeros(firsts.shape, np.int32)
    _number_parts(n_parts, cost, _as_words(values), codes, firsts, counts)
    if counts[:, -1].any():
        return None
    used, places = np.flatnonzero(counts > 0), np.empty_like(counts)
    names, found, _ = distinct(values[firsts.take(used)])
    places.put(used, found)
    _renumber_parts(n_parts, len(values) / 3, frozen(places), codes)
    return names, codes, np.bincount(found, counts.take(used)).astype(np.intp)
