"""How far each cluster's rows lie from its centre, feature by feature."""

from fastpr._core.blocks import Block
from fastpr._core.checks import Array, frozen
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.memory import aligned_zeros
from fastpr._core.points import Points, point_strip
from fastpr._core.simd import F64, Memory, Value, Variable, full, loop, muladd, sqrt, strips, traced
from fastpr._core.target import LANES_64

_MOST_PARTS, _PART_ITEMS = 32, 1 << 15


@traced()
def _spread_rows(
    data: tuple[Points, Memory, Memory], centers: Memory, start: Value, stop: Value, out: Memory
) -> None:
    (points, weights, labels), width, padded = data, centers.shape[1], out.shape[1]
    for row in loop(start, stop):
        read = point_strip(points, row, in_order=True)
        label, weight = labels[row], weights.get(row, 1)
        total = Variable(full(0, F64, LANES_64))
        for at, mask in strips(width, LANES_64):
            gap = read(at, LANES_64, mask) - centers.load(label * width + at, LANES_64, mask)
            total.value += gap * gap
            out.store(
                label * padded + at,
                muladd(gap * gap, weight, out.load(label * padded + at, LANES_64)),
            )
        out[label * padded + padded - 1] += sqrt(total.value.sum()) * weight


@kernel
def _spread(job: Job, data: tuple[Points, Array, Array], centers: Array, out: Array) -> None:
    n_rows = len(data[2])
    for part in job:
        _spread_rows(
            data, centers, part * n_rows // len(out), (part + 1) * n_rows // len(out), out[part]
        )


def spread_by_label(block: Block, labels: Array, centers: Array) -> Array:
    """By centre, the weighted sums of each feature's squared gap, and then of the distance."""
    (n_centers, width), n_rows = centers.shape, len(labels)
    parts = max(1, min(_MOST_PARTS, n_rows * width // _PART_ITEMS, n_rows // (8 * n_centers)))
    out = aligned_zeros((parts, n_centers, (-(-width // LANES_64) + 1) * LANES_64))
    _spread(
        parts, n_rows * (3 + width / 5), (block.points, block.weights, labels), frozen(centers), out
    )
    return out.sum(axis=0)[:, [*range(width), -1]]
