"""Blocks that are read afresh in each pass, for data on disk or too large to convert at once."""

import functools
import math
import mmap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastpr._core.blocks import Block, Result, Source
from fastpr._core.checks import Array
from fastpr._core.pieces import OpenPiece, Piece, Reading, Survey, is_read_directly, left_out

STATE_BYTES = 900e6  # for all the rows together
_DIRECT_ITEMS, _CONVERTED_ITEMS, _MOST_ROWS = 1 << 26, 1 << 23, 1 << 20


def is_mapped(values: Array) -> bool:
    """Whether the array is a view of a file."""
    base: Any = values
    while getattr(base, "base", None) is not None:
        base = base.base
    return isinstance(base, mmap.mmap)


def split(piece: Piece) -> list[Piece]:
    """Pieces of whole lines along the first axis, each small enough to convert."""
    shape = piece.values.shape
    line = math.prod(shape[1:-1])
    items = _DIRECT_ITEMS if is_read_directly(piece.values) else _CONVERTED_ITEMS
    size = max(1, min(_MOST_ROWS, items // shape[-1]) // max(1, line))
    return [
        Piece(
            piece.start + at * line,
            *(None if part is None else part[at : at + size] for part in piece[1:]),
        )
        for at in range(0, shape[0] if line else 0, size)
    ]


@dataclass(slots=True)
class Memo:
    """What is remembered of a piece between passes."""

    absent: Array | None  # a bit a row
    state: Any = None


def open_piece(piece: Piece, reading: Reading, memos: dict[int, Memo]) -> OpenPiece:
    if piece.start not in memos:
        absent = left_out(piece.values, reading.nodata)
        memos[piece.start] = Memo(None if absent is None else np.packbits(absent))
    bits, n_rows = memos[piece.start].absent, math.prod(piece.values.shape[:-1])
    absent = None if bits is None else np.unpackbits(bits, count=n_rows).view(np.bool_)
    return OpenPiece(piece, absent, reading.origin, directly=True)


def surveys(whole: Piece, reading: Reading, memos: dict[int, Memo]) -> Iterator[Survey]:
    return (open_piece(piece, reading, memos).survey() for piece in split(whole))


def blocks_of(whole: Piece, reading: Reading, memos: dict[int, Memo]) -> Iterator[Block]:
    """Each block with its state, which is taken back when the caller asks for the next."""
    for piece in split(whole):
        opened = open_piece(piece, reading, memos)
        if opened.n_rows:
            block, memo = opened.block(reading), memos[piece.start]
            block.state, memo.state, block.is_resident = memo.state, None, False
            yield block
            memo.state = block.state


class StreamedBlocks(Source):
    def __init__(self, whole: Piece, reading: Reading, n_rows: int, memos: dict[int, Memo]) -> None:
        self._whole, self._reading, self._memos = whole, reading, memos
        self.n_rows, self.n_features = n_rows, whole.values.shape[-1]
        self.state_bytes = STATE_BYTES / max(1, n_rows)

    def reduce(
        self, function: Callable[..., Result], merge: Callable[[Result, Result], Result], *args: Any
    ) -> Result:
        blocks = blocks_of(self._whole, self._reading, self._memos)
        return functools.reduce(merge, (function(block, *args) for block in blocks))

    def drop_state(self) -> None:
        for memo in self._memos.values():
            memo.state = None

    def labels(self, function: Callable[..., Array], *args: Any) -> Array:
        out = np.full(math.prod(self._whole.values.shape[:-1]), -1, np.int32)
        for block in blocks_of(self._whole, self._reading, self._memos):
            index, part = block.points.index, out[block.start :]
            part[index if len(index) else slice(block.points.n_rows)] = function(block, *args)
        return out
