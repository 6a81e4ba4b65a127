"""Searches that add or drop one column at a time. The floating one is Pudil's."""

import time
from collections.abc import Iterator

import numpy as np

from fastpr._core.checks import Array, as_count
from fastpr.features._criteria import UnboundedError
from fastpr.features._run import Run
from fastpr.features._ties import beats, first_best

_PATIENCE = 5  # sizes that a search tries beyond the one that it would choose
_DEEPEST_SWING = 6


def _steps(
    run: Run, subset: Array, adds: bool, count: int, barred: Array | bool = False
) -> Iterator[tuple[Array, float]]:
    while count:
        candidates = ~(subset | barred) if adds else subset & ~run.forced
        columns, scores = run.criterion.climb(subset, candidates, count)
        for column, score in zip(columns.tolist(), scores.tolist(), strict=False):
            subset, count = subset.copy(), count - 1
            subset[column] = adds
            yield subset, score


def _step(run: Run, subset: Array, adds: bool) -> tuple[Array, float]:
    return next(_steps(run, subset, adds, 1))


def _size(subset: Array) -> int:
    return int(np.count_nonzero(subset))


def _start(run: Run, grows: bool) -> Array:
    subset = run.forced | (not grows)
    if _size(subset):
        run.record(subset, run.score(subset))
    return subset


def _least(run: Run) -> int:
    return max(1, run.n_forced)


def _has_arrived(run: Run, size: int, grows: bool, beyond: int = 0) -> bool:
    end, sign = (run.width, 1) if grows else (_least(run), -1)
    if run.size:
        end = min(end, run.size + beyond) if grows else max(end, run.size - beyond)
    run.goes_on(size / end if grows else (run.width - size + 1) / (run.width - end + 1))
    if size == end:
        return True
    return bool(not run.size and run.best and sign * (size - run.chosen_size()) >= _PATIENCE)


def forward(run: Run) -> None:
    plus_minus(run, 1, 0)


def backward(run: Run) -> None:
    plus_minus(run, 0, 1)


def greedy_start(run: Run) -> None:
    """Record forward selection's subset. Once time is up, its last ranking gives the rest."""
    subset = run.forced
    while (missing := run.size - _size(subset)) > 0:
        scores = run.criterion.toggled(subset[None], ~subset[None])[0]
        for _ in range(1 if run.goes_on(0) else missing):
            column = first_best(scores, ~subset)
            subset[column], scores[column] = True, -np.inf
    run.record(subset, run.score(subset))


def plus_minus(run: Run, plus: int = 2, minus: int = 1) -> None:
    plus, minus = as_count(plus, "plus", 0), as_count(minus, "minus", 0)
    if plus == minus:
        raise ValueError(f"plus and minus are both {plus}, so the search would never arrive")
    grows, subset = plus > minus, _start(run, plus > minus)
    (ahead, back), sign = sorted((plus, minus), reverse=True), 1 if grows else -1
    end = run.width if grows else _least(run)
    while not _has_arrived(run, size := _size(subset), grows):
        # With no steps back and no progress to show, the way to a given size is one cycle.
        is_straight = run.size and not (back or run.progress)
        stride = run.width if is_straight else ahead - back
        gain = min(stride, sign * ((run.size or end) - size))  # the last cycle is shorter
        out = min(gain + back, sign * (end - size))
        for adds, count in (grows, out), (not grows, out - gain):
            for step in _steps(run, subset, adds, count):
                run.record(*step)
            subset = run.steps[-1][0]


def swap_scores(run: Run, subset: Array) -> tuple[Array, Array]:
    """The members that may leave, and for each the score with any other column in its place."""
    members = subset.nonzero()[0][run.n_forced :]
    lesser = subset & (members[:, None] != np.arange(run.width))
    return members, run.criterion.toggled(lesser, ~subset[None].repeat(len(members), 0))


def _best_swap(run: Run, subset: Array) -> tuple[Array, float]:
    (members, scores), subset = swap_scores(run, subset), subset.copy()
    row, column = divmod(first_best(scores.ravel()), run.width)
    subset[members[row]], subset[column] = False, True
    return subset, scores[row, column]


def float_up(run: Run, beyond: int = _PATIENCE) -> None:
    subset = _start(run, True)
    while not _has_arrived(run, _size(subset), True, beyond) and time.monotonic() < run.deadline:
        run.record(*_step(run, subset, True))
        subset = run.best[_size(subset) + 1][0]
        while _size(subset) > _least(run):
            lesser, score = _step(run, subset, False)
            if not run.improves(lesser, score):
                break
            run.record(subset := lesser, score)


def _swing(run: Run, subset: Array, barred: Array) -> tuple[Array, float]:
    """Replace the barred members by forward steps, and then swap for as long as that gains."""
    subset = subset & ~barred
    *_, (subset, score) = _steps(run, subset, True, run.size - _size(subset), barred)
    while beats((swapped := _best_swap(run, subset))[1], score):
        subset, score = swapped
    return subset, score


def _oscillate(run: Run) -> None:
    """After Somol and Pudil: replace each member of the best subset in turn, then each few."""
    free, depth = min(run.size - run.n_forced, run.width - run.size), 1
    while depth <= min(free, _DEEPEST_SWING):
        subset, depth = run.best[run.size][0], depth + 1
        members = subset.nonzero()[0][run.n_forced :]
        for first in range(len(members)):
            barred = np.zeros(run.width, np.bool_)
            barred[members.take(range(first, first + depth - 1), mode="wrap")] = True
            if run.improves(*(found := _swing(run, subset, barred))):
                run.record(*found)
                depth = 1
                break


def floating(run: Run, beyond: int | None = None) -> None:
    """Where steps are cheap, it ends by oscillating about the size."""
    criterion = run.criterion
    try:
        float_up(run, _PATIENCE if beyond is None else as_count(beyond, "beyond", 0))
        if run.size and criterion.is_quick and criterion.n_matrices * run.width**2 * run.size < 1e6:
            _oscillate(run)
    except UnboundedError:  # past the size, or aside from a subset that has a score
        if run.size not in run.best:
            raise


def individual(run: Run) -> None:
    subset = _start(run, True)
    scores = run.criterion.toggled(np.zeros_like(subset)[None], ~subset[None])[0]
    while not _has_arrived(run, _size(subset), True):
        column = first_best(scores, ~subset)
        subset[column], scores[column] = True, -np.inf
        run.record(subset, run.score(subset))
