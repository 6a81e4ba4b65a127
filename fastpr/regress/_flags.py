"""Fill values that other columns explain, as a flag for the missing rows does.

Such a column equals a multiple of the flag to float64's eye, and would be dropped as redundant
with all its ordinary values. So that multiple is taken from it, in more steps of elimination.
Call under `serial_blas`.
"""

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.linalg import lengths_of
from fastpr.regress._elimination import Pivots

_EXPLAINED = 5e-7  # of a column's length. In float32, a lesser residual would pass for rounding
_SLIGHT = 1e-5  # a standardised slope below this comes from the ordinary values
_TOLERANCE = 1e-8  # for what is left of a fill value, since the slopes are only fitted


def _relation(units: Array, column: int) -> Array:
    """The slopes on the other columns that give this one, or zeros if none do."""
    slopes = np.zeros(units.shape[1])
    is_used = np.arange(len(slopes)) != column
    for _ in range(2):  # the second fit has only the columns that matter
        slopes[is_used] = np.linalg.lstsq(units[:, is_used], units[:, column], _SLIGHT)[0]
        is_used = np.abs(slopes) > _SLIGHT
        slopes *= is_used
    return slopes * (lengths_of(units @ slopes - units[:, column]) < _EXPLAINED)


def flag_steps(terms: Array, pivots: Pivots, least_root: float, is_related: Array) -> list[Pivots]:
    """From the factor of the eliminated terms. The steps hold about any origin that is a row.

    A relation among filled columns that `is_related` shows in ordinary rows too is only redundancy.
    """
    lengths = lengths_of(terms)
    units = terms / np.where(lengths > 0, lengths, 1)
    _, values, axes = np.linalg.svd(units, full_matrices=False)
    is_dependent = lengths_of(axes[values < _EXPLAINED]) > _SLIGHT
    is_giant = lengths / least_root > pivots.bounds[: len(lengths)]
    had_fills = np.count_nonzero(pivots.tails, axis=0)[: len(lengths)] > 0
    steps = []
    for column in np.intersect1d(pivots.sources, np.flatnonzero(is_dependent & is_giant)):
        slopes = _relation(units, column)
        shares_fills = is_related[column] or had_fills[slopes != 0].any()
        if shares_fills and is_related[slopes != 0].all():
            continue
        for flag in np.flatnonzero(slopes).tolist():
            tail = np.zeros(len(pivots.bounds))
            tail[column] = slopes[flag] * lengths[column]
            steps.append(pivots.step(flag, lengths[flag], tail, _TOLERANCE))
            units[:, column] = 0
    return steps
