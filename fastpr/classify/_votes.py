"""The neighbours' vote. Of classes that tie, the one with the nearest row wins."""

import numpy as np

from fastpr._core.checks import Array, frozen
from fastpr._core.jit import kernel
from fastpr._core.launch import Job, scratch

_TASK_ROWS = 1024
_NONE = np.empty((0, 0))


@kernel
def _count(job: Job, codes: Array, weights: Array, winners: Array, shares: Array) -> None:
    votes = scratch(job, shares.shape[1], np.float64)
    for task in job:
        for row in range(task * _TASK_ROWS, min((task + 1) * _TASK_ROWS, len(codes))):
            own, total = codes[row], 0.0
            for code in own:
                votes[code] = 0
            for at in range(len(own)):
                weight = weights[row, at] if len(weights) else 1.0
                votes[own[at]] += weight
                total += weight
            winner, is_tied = own[0], False
            for code in own:
                if votes[code] > votes[winner]:
                    winner = code
            winners[row] = winner
            if len(shares):
                for code in own:
                    shares[row, code] = votes[code] / total
                    is_tied |= code < winner and votes[code] / total == votes[winner] / total
                if is_tied:  # by the last digit, so that the greatest share is the winner's
                    shares[row, winner] *= 1 + 2.0**-52


def vote(codes: Array, weights: Array | None, n_classes: int, with_shares: bool) -> Array:
    """Each row's winner, or each class's share. `codes` has int32 classes, the nearest first."""
    winners, shares = np.empty(len(codes), np.intp), np.zeros((len(codes) * with_shares, n_classes))
    weights = _NONE if weights is None else np.ascontiguousarray(weights, np.float64)
    args = frozen(np.ascontiguousarray(codes)), frozen(weights), winners, shares
    _count(-(-len(codes) // _TASK_ROWS), 5 * codes.size, *args)
    return shares if with_shares else winners


def inverse_weights(distances: Array) -> Array:
    """Relative to the nearest, so that none overflows. Rows at distance zero share the vote."""
    if distances.size and not 0 <= distances.min() <= distances[:, 0].max() < np.inf:
        raise ValueError("weights='distance' needs distances that are finite and not negative")
    return np.divide(distances[:, :1], distances, out=np.ones(distances.shape), where=distances > 0)
