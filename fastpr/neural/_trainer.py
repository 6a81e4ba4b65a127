"""A network with its examples and working memory: what every solver drives."""

import contextlib
import functools
import math
import weakref
from collections.abc import Callable

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.memory import aligned_empty, aligned_zeros
from fastpr._core.outer import part_count
from fastpr._core.pool import SERIAL, pool
from fastpr.neural._activations import Examples
from fastpr.neural._layout import PRELU, Layout, Net
from fastpr.neural._steps import LOSS, MEASURE, PENALTY, POSITION, SQUARE, Plan, Room, train

# In nanoseconds of one core.
_PART_COST, _CALL_COST = 12e3, 100e6
_LEAST_PART_ROWS, _MOST_PARTS, _PARTS_BYTES = 48, 16, 1 << 27
_BLOCK_ITEMS = 1 << 11
_NO_HISTORY = np.empty((0, 3))


def _blocks(layout: Layout) -> Array:
    found = []
    for at, layer in enumerate(layout.layers):
        size = layout.unit * max(
            1, max(_BLOCK_ITEMS, layout.size // 64) // (layout.unit * layer.stride)
        )
        tops = range(0, layer.n_inputs + 1, size)
        found += [(at, top, min(top + size, layer.n_inputs + 1)) for top in tops]
        if layer.kind == PRELU:
            row = (layer.slopes - layer.weights) // layer.stride
            found.append((at, row, row + 1))
    return np.array(found, np.int64)


def _room(layout: Layout, parts: int, n_rows: int) -> Room:
    """In one block, which the allocator keeps between calls. A short fit pays for each new page."""
    blocks, first, split = _blocks(layout), layout.layers[0], parts * layout.work_size
    floats = aligned_empty((split + (parts + 4) * layout.size,), layout.dtype)
    work, rest = floats[:split].reshape(parts, -1), floats[split:].reshape(parts + 4, -1)
    # Tiles read some items that nothing writes, and leftover bits there could be slow subnormals.
    work[:, : (n_rows // parts + 16) * first.input_stride] = work[:, first.sums :] = 0
    rest[parts : parts + 2] = 0  # the others are written before they are read
    sums, squares = (aligned_zeros((count, 8)) for count in (parts, len(blocks)))
    return Room(work, rest[:parts], sums, blocks, squares, rest[parts:])


class Trainer:
    def __init__(
        self,
        layout: Layout,
        weights: Array,
        examples: Examples,
        batch_rows: int,
        alpha: float,
        scale: float,
    ) -> None:
        """It minimises `scale` times (the rows' losses + alpha |W|^2 / 2) over their weight."""
        self.layout, self.weights, self.examples = layout, weights, examples
        self.net = Net(layout.table, weights, aligned_zeros((layout.n_transposed,), layout.dtype))
        self._row_cost, self.state = 3 * layout.row_cost + 15, np.zeros(8)
        most = min(batch_rows / _LEAST_PART_ROWS, batch_rows * self._row_cost / _PART_COST)
        parts = part_count(min(most, _MOST_PARTS, _PARTS_BYTES / weights.nbytes))
        self.room = _room(layout, parts, len(examples.order))
        slice_rows = max(parts * _LEAST_PART_ROWS, int(_CALL_COST / self._row_cost))
        self.plan = Plan(MEASURE, batch_rows, slice_rows, alpha, scale)

    def advance(
        self,
        plan: Plan,
        last_epoch: int = 0,
        history: Array = _NO_HISTORY,
        examples: Examples | None = None,
    ) -> None:
        """To the end of an epoch or, when descending, of as many as fit in one call."""
        cost = min(plan.batch_rows, plan.slice_rows) * self._row_cost + self.layout.size + 300
        work, parts = (max(1, int(_CALL_COST / cost)), last_epoch, history), len(self.room.work)
        while True:
            with pool.team(parts) if parts > 1 else contextlib.nullcontext(SERIAL) as team:
                train(
                    1,
                    0,
                    team,
                    self.net,
                    examples or self.examples,
                    self.room,
                    plan,
                    self.state,
                    work,
                )
            if not self.state[POSITION]:
                return

    def means(self, n_rows: int) -> tuple[float, float, float]:
        """The last epoch's loss, its penalty, and its gradients' root mean square length."""
        state = self.state.tolist()
        return state[LOSS] / n_rows, state[PENALTY] / n_rows, math.sqrt(state[SQUARE] / n_rows)

    def measure(self, order: Array | None = None) -> tuple[float, float, float]:
        """`means` of one batch of all the examples, or of some. `gradient` gets the gradient."""
        if order is not None:
            some = self.examples._replace(order=order)
            self.advance(self.plan._replace(batch_rows=len(order)), examples=some)
            return self.means(len(order))
        self._measure_all()
        return self.means(len(self.examples.order))

    @functools.cached_property
    def _measure_all(self) -> Callable[[], None]:
        """Solvers call it at every step, so a small one is prepared once."""
        plan = self.plan._replace(batch_rows=len(self.examples.order))
        if len(self.room.work) > 1 or plan.batch_rows > plan.slice_rows:
            return functools.partial(Trainer.advance, weakref.proxy(self), plan)
        args = self.net, self.examples, self.room, plan, self.state, (1, 0, _NO_HISTORY)
        return train.prepare(1, 0, SERIAL, *args)

    @property
    def gradient(self) -> Array:
        return self.room.vectors[0]
