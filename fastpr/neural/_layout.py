"""Where a network's numbers sit in memory.

A layer's weights are a matrix with the units in the lanes: a row for each input, then the biases,
which meet a constant input of 1. Rows are padded with zeros to whole registers.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastpr._core.checks import Array, frozen
from fastpr._core.jit import helper
from fastpr._core.memory import aligned_zeros, require_memory
from fastpr._core.simd import Field
from fastpr._core.target import REGISTER_BYTES

ACTIVATIONS = (
    *("identity", "logistic", "tanh", "relu", "leaky_relu", "prelu", "elu"),
    *("threshold", "bipolar", "maxout", "softmax"),
)
PRELU, MAXOUT, SOFTMAX = map(ACTIVATIONS.index, ("prelu", "maxout", "softmax"))
CHUNK_ROWS = 128  # that go through the layers together


class Layer(NamedTuple):
    kind: Field
    n_inputs: Field
    n_units: Field
    padded: Field  # the units, up to whole registers
    n_sums: Field  # `padded`, times the pieces of a maxout unit
    stride: Field  # of the rows of its weights, sums, deltas and outputs
    input_stride: Field
    # In the weights, or in their transposes:
    weights: Field
    slopes: Field  # PReLU's row
    transposed: Field
    # In a chunk's work:
    inputs: Field
    sums: Field
    outputs: Field
    deltas: Field
    slope_terms: Field  # each row's part of the slopes' gradient


class Net(NamedTuple):
    layers: Field  # a row of `Layer` fields for each
    weights: Field
    transposed: Field  # of every layer but the first


@helper
def layer_at(net: Net, at: int) -> Layer:
    row = net.layers[at]
    # fmt: off
    return Layer(
        row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7],
        row[8], row[9], row[10], row[11], row[12], row[13], row[14],
    )
    # fmt: on


class Layout:
    def __init__(
        self, sizes: tuple[int, ...], kinds: tuple[str, ...], pieces: int, dtype: Any
    ) -> None:
        """`sizes` has the inputs and then each layer's units."""
        self.dtype, self.unit = np.dtype(dtype), max(8, REGISTER_BYTES // np.dtype(dtype).itemsize)
        self.layers: list[Layer] = []
        self.size = self.n_transposed = inputs = 0
        input_stride = self._padded(sizes[0] + 1)
        self.work_size = CHUNK_ROWS * input_stride
        for name, n_inputs, n_units in zip(kinds, sizes, sizes[1:], strict=False):
            kind, padded = ACTIVATIONS.index(name), self._padded(n_units)
            n_sums = padded * (pieces if kind == MAXOUT else 1)
            stride = max(n_sums, self._padded(n_units + 1))
            slopes = self.size + self._padded(n_inputs + 1) * stride
            work = [self.work_size + at * CHUNK_ROWS * stride for at in range(4)]
            shape = kind, n_inputs, n_units, padded, n_sums, stride, input_stride
            self.layers.append(Layer(*shape, self.size, slopes, self.n_transposed, inputs, *work))
            self.n_transposed += n_sums * input_stride * (len(self.layers) > 1)
            self.size, inputs, input_stride = slopes + stride, work[1], stride
            self.work_size = work[3] + CHUNK_ROWS * stride * (kind == PRELU)
        require_memory(8 * self.size * self.dtype.itemsize, "the network", "Use fewer units.")
        self.table = frozen(np.array(self.layers, np.int64))
        self.row_cost = (
            sum((a.n_inputs + 12) * a.n_sums for a in self.layers) * self.dtype.itemsize / 400
        )

    def _padded(self, count: int) -> int:
        return -(-count // self.unit) * self.unit

    def views(self, flat: Array) -> list[Array]:
        """For each layer its weights and its biases, by input, piece and unit, and its slopes."""
        found = []
        for a in self.layers:
            rows = flat[a.weights : a.slopes].reshape(-1, a.stride)[:, : a.n_sums]
            rows = rows.reshape(len(rows), -1, a.padded)[..., : a.n_units]
            slopes = flat[a.slopes : a.slopes + a.n_units * (a.kind == PRELU)]
            found += [rows[: a.n_inputs], rows[a.n_inputs], slopes]
        return found

    def packed(self, parts: Sequence[Array]) -> Array:
        flat = aligned_zeros((self.size,), self.dtype)
        for view, part in zip(self.views(flat), parts, strict=True):
            view[...] = part.reshape(view.shape)
        return flat

    def unpacked(self, flat: Array) -> list[Array]:
        """In a form that does not depend on the CPU."""
        return [
            view.copy().reshape((len(view), -1) if view.ndim == 3 else -1)
            for view in self.views(flat)
        ]

    @functools.cached_property
    def places(self) -> Array:
        """Of the parameters, without the padding."""
        return np.concatenate([view.ravel() for view in self.views(np.arange(self.size))])


layout_for = functools.lru_cache(maxsize=16)(Layout)
