"""What a column's ordinary values are like, where fill values or a long tail sit beside them.

A repeated value counts once, so a fill value is never ordinary, however many rows have it.
"""

import math

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.shears import distinct_medians

_SAMPLE_ROWS = 512
_FAR = 50  # typical gaps from the middle. Normal and exponential columns never reach this


def spaced(n_rows: int, weights: Array | None, most: int = _SAMPLE_ROWS) -> Array:
    """The numbers of evenly spaced rows that have some weight."""
    if weights is None:
        return np.arange(0, n_rows, math.ceil(n_rows / most))
    present = np.flatnonzero(weights)
    return present[:: math.ceil(len(present) / most)]


def typical_sizes(columns: Array) -> Array:
    """Of the values that are not zero. It is zero for a column of zeros."""
    return distinct_medians(np.abs(columns), floor=0)


def least_values(columns: Array) -> Array:
    """Each column's value nearest zero. As an origin, it costs no other value more than a bit."""
    return columns[np.abs(columns).argmin(axis=0), np.arange(columns.shape[1])]


@np.errstate(all="ignore")
def ordinary_moments(rows: Array, weights: Array | None) -> tuple[Array, Array]:
    """Each column's mean and deviation in a sample, without its far values.

    The deviation is zero if the sample cannot tell it.
    """
    some = spaced(len(rows), weights)
    sample = rows[some].astype(np.float64)
    middle = distinct_medians(sample)
    unit = typical_sizes(sample - middle)
    gaps = (sample - middle) / unit
    is_near = np.abs(gaps) <= _FAR
    gaps[~is_near] = 0
    shares = is_near * (1.0 if weights is None else weights[some, None])
    shares /= shares.sum(axis=0)
    mean = (shares * gaps).sum(axis=0)
    deviation = np.sqrt((shares * np.square(gaps - mean)).sum(axis=0))
    return middle + np.nan_to_num(mean * unit), np.nan_to_num(deviation * unit)
