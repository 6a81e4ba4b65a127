"""Row blocks: how drivers reach the data, whether it is in memory, on disk or on Dask workers.

A driver maps a function over the blocks and merges the results in order. Blocks depend on the
data's shape alone, so results do not depend on threads. A function may keep `state` on a block to
save work in the next pass, and must be able to rebuild it: a source may lose it at any time.
"""

import abc
import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from fastpr._core.checks import Array, frozen, greatest
from fastpr._core.points import NO_FLOATS, Points

Result = TypeVar("Result")
# One thread passes over a block well within a second, and its row numbers fit in int32.
_BLOCK_ITEMS = 1 << 27
_BLOCK_ROWS = 1 << 23
_NO_LABELS = frozen(np.empty(0, np.int32))


@dataclass(slots=True)
class Block:
    """Never empty."""

    start: int  # orders the blocks' rows: no row's place in the whole is below start + its own
    points: Points
    weights: Array  # empty if all are 1
    targets: Array | None = None
    state: Any = None
    is_resident: bool = True  # if not, `state` must not refer to the points, which are passing by

    def labels(self, n_classes: int) -> Array:
        """The targets, safe for a kernel to index with. Empty if there are none."""
        if self.targets is None:
            return _NO_LABELS
        labels = np.ascontiguousarray(self.targets, np.int32)
        if greatest(labels.view(np.uint32)) >= n_classes:
            raise ValueError(f"class numbers must be from 0 to {n_classes - 1}")
        return frozen(labels)


def _listed(block: Block, function: Callable[..., Result], *args: Any) -> list[Result]:
    return [function(block, *args)]


class Source(abc.ABC):
    n_rows: int
    n_features: int
    state_bytes: float = float("inf")  # that a row's state may take
    loses_state = False  # in ordinary use

    @abc.abstractmethod
    def reduce(
        self, function: Callable[..., Result], merge: Callable[[Result, Result], Result], *args: Any
    ) -> Result:
        """`function(block, *args)` for each block, merged in order."""

    @abc.abstractmethod
    def drop_state(self) -> None: ...

    def labels(self, function: Callable[..., Array], *args: Any) -> Array | None:
        """`function`'s label for each row, or -1 for one left out. None if they stay on workers."""
        return None

    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        return self.reduce(_listed, operator.add, function, *args)

    @functools.cached_property
    def origin(self) -> Array:
        """A point amid the rows."""
        rows = self.map(_central_row)
        return rows[0] if len(rows) == 1 else np.sort(rows, axis=0)[len(rows) // 2]


def _central_row(block: Block) -> Array:
    return block.points.central_row()


def block_rows(width: int) -> int:
    """The most rows in one block of a table in memory."""
    return max(1, min(_BLOCK_ROWS, _BLOCK_ITEMS // width))


class RowBlocks(Source):
    """The blocks of rows that are in memory."""

    def __init__(
        self, points: Points, weights: Array = NO_FLOATS, targets: Array | None = None
    ) -> None:
        self.points, self.weights = points, weights
        self.n_rows, self.n_features = points.n_rows, points.n_features
        size = block_rows(self.n_features)
        self.blocks = [
            Block(
                at,
                points.span(at, at + size),
                weights[at : at + size],
                None if targets is None else targets[at : at + size],
            )
            for at in range(0, self.n_rows, size)
        ]

    def reduce(
        self, function: Callable[..., Result], merge: Callable[[Result, Result], Result], *args: Any
    ) -> Result:
        result = function(self.blocks[0], *args)
        for block in self.blocks[1:]:
            result = merge(result, function(block, *args))
        return result

    def drop_state(self) -> None:
        for block in self.blocks:
            block.state = None

    def labels(self, function: Callable[..., Array], *args: Any) -> Array:
        parts = self.map(function, *args)
        labels = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if not len(self.points.index):
            return labels
        spread = np.full(len(self.points.values), -1, np.int32)
        spread[self.points.index] = labels
        return spread
