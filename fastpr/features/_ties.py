"""How scores compare, given that rounding must not decide between them."""

import math
from typing import Any

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job

TIE = 1e-12  # scores this close, relatively, differ only by rounding


def slack(score: float, share: float = TIE) -> float:
    return share * abs(score) if math.isfinite(score) else 0.0


_slack = helper(slack)


def beats(score: Any, other: float) -> Any:
    return score > other + slack(other)


@helper
def first_tied(scores: Array) -> int:
    """The lowest place of those that tie for the highest score."""
    best = -math.inf
    for at in range(len(scores)):
        best = scores[at] if scores[at] > best else best
    least = best - _slack(best, TIE)
    for at in range(len(scores)):
        if scores[at] >= least:
            return at
    return 0


@kernel
def _first_tied(job: Job, scores: Array, out: Array) -> None:
    for _ in job:
        out[0] = first_tied(scores)


def first_best(scores: Array, allowed: Array | None = None) -> int:
    """`first_tied` or, if no score is above minus infinity, the first place allowed."""
    _first_tied(1, 0, np.ascontiguousarray(scores, float), out := np.empty(1, np.int64))
    at: int = out.item()
    return int(allowed.argmax()) if allowed is not None and scores[at] == -math.inf else at
