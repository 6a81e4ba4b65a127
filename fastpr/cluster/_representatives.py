"""A few points that stand for some rows: prototypes, or the centres of radial functions."""

from typing import Any

import numpy as np

from fastpr._core.checks import FLOAT64, Array, as_floats
from fastpr.cluster._kmeans import kmeans


def distinct_rows(rows: Array, order: Array, count: int) -> Array:
    """The first `count` different rows, taken in this order."""
    size = count
    while True:
        firsts = np.unique(rows[order[:size]], axis=0, return_index=True)[1]
        if len(firsts) >= count or size >= len(order):
            return rows[order[np.sort(firsts)[:count]]]
        size *= 4


def representatives(rows: Array, count: int, weights: Array | None, random: Any) -> Array:
    """float64 K-means centres, or the distinct rows if there are no more than `count`."""
    rows = rows if rows.dtype.kind in "biuf" else as_floats(rows, FLOAT64, "X")
    if len(distinct := distinct_rows(rows, np.arange(len(rows)), count + 1)) <= count:
        return np.unique(distinct, axis=0).astype(np.float64)
    found = kmeans(rows, count, sample_weight=weights, random_state=random)
    return found.centers.astype(np.float64)
