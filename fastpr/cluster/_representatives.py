"""A few points that stand for some rows: prototypes, or the centres of radial functions."""

from typing import Any

import numpy as np

from fastpr._core.checks import FLOAT64, Array, as_floats
from fastpr.cluster._kmeans import kmeans


def representatives(rows: Array, count: int, weights: Array | None, random: Any) -> Array:
    """float64 K-means centres, or the distinct rows if there are no more than `count`."""
    rows = rows if rows.dtype.kind in "biuf" else as_floats(rows, FLOAT64, "X")
    size = 2 * count
    while len(distinct := np.unique(rows[:size], axis=0)) <= count:
        if size >= len(rows):
            return distinct.astype(np.float64)
        size *= 8
    return kmeans(rows, count, sample_weight=weights, random_state=random).centers.astype(
        np.float64
    )
