"""The searches that prove their subset the best: exhaustive, and Narendra and Fukunaga's branch
and bound. Each gives whether it finished.

Branch and bound drops columns from the full set, and a monotone score can only fall. Walks share
the tree, and run in rounds of a fixed number of nodes. Bounds and subtrees change hands only
between rounds, so the result does not depend on threads.
"""

import contextlib
import itertools
import math
from typing import NamedTuple

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job
from fastpr._core.simd import Field
from fastpr.features._criteria import Swept, UnboundedError
from fastpr.features._forms import Walker
from fastpr.features._guarded import Guarded
from fastpr.features._run import Run
from fastpr.features._sequential import float_up, greedy_start, individual
from fastpr.features._sweep import Form, Path, add_column, look_ahead, path_at
from fastpr.features._ties import first_best

_MOST_QUICK, _MOST_SLOW = 2e9, 1e5  # subsets in an exhaustive search with no time limit
_FEW = 5e6  # subsets: an exhaustive search takes about a second
_WALKS, _ROUND_COST = 32, 500e3  # nanoseconds a walk
_PROVED_TO = 1e-10  # relatively. With no such slack, every subset that ties would be visited.


def _count(run: Run) -> int:
    return math.comb(run.width - run.n_forced, run.size - run.n_forced)


def exhaustive(run: Run) -> bool:
    """Each subset is a stem and one later column, and one update scores all of a stem's."""
    count, is_quick = _count(run), run.criterion.is_quick
    if count > (_MOST_QUICK if is_quick else _MOST_SLOW) and run.deadline == math.inf:
        cure = "branch_and_bound" if run.criterion.is_monotone else "floating"
        raise ValueError(
            f"an exhaustive search would score about 10^{math.log10(count):.0f} subsets: use "
            f"search={cure!r}, or pass time_limit"
        )
    length, done = run.size - run.n_forced - 1, 0
    stems = itertools.combinations(range(run.n_forced, run.width - 1), length)
    while batch := list(itertools.islice(stems, max(1, 2**17 // run.width) if is_quick else 1)):
        if done and not run.goes_on(done / count):
            return False
        members = np.fromiter(itertools.chain(*batch), np.intp).reshape(len(batch), length)
        subsets = np.tile(run.forced, (len(batch), 1))
        np.put_along_axis(subsets, members, True, axis=1)
        later = np.arange(run.width) > members.max(axis=1, initial=run.n_forced - 1)[:, None]
        scores = run.criterion.toggled(subsets, later).ravel()
        row, column = divmod(at := first_best(scores, later.ravel()), run.width)
        subsets[row, column], done = True, done + int(np.count_nonzero(later))
        if run.improves(subsets[row], scores[at]):
            run.record(subsets[row], scores[at])
    return True


class _Walks(NamedTuple):
    """By walk. A level's children drop one column each, and may go on to drop those after it."""

    levels: Field  # (walks, 8): the level, or -1 if the walk is done; and 1 if it is at a leaf
    orders: Field  # (walks, levels, p): the columns, the most damaging first
    counts: Field  # (walks, levels): of those
    cursors: Field  # (walks, levels): the next child, counting down


@helper
def _sort_survivors(columns: Array, scores: Array, limit: float, out: Array) -> int:
    """By insertion, because the parent's order is nearly right."""
    count = 0
    for column in columns:
        if scores[column] > limit:
            at, count = count, count + 1
            while at and scores[out[at - 1]] > scores[column]:
                out[at], at = out[at - 1], at - 1
            out[at] = column
    return count


@kernel
def _descend(job: Job, form: Form, paths: Path, walks: _Walks, limit: float, nodes: int) -> None:
    """Each walk stops after `nodes` nodes, or at a leaf that scores above `limit`."""
    _, height, width = walks.orders.shape
    for walk in job:
        path, level, left = path_at(paths, walk), walks.levels[walk, 0], nodes
        orders, counts, cursors = walks.orders[walk], walks.counts[walk], walks.cursors[walk]
        for above in range(level + 1):  # the walk may have been handed another's subtree
            if above:
                add_column(form, path, above - 1, path.members[above - 1])
            look_ahead(form, path, above, 0, width)
        while level >= 0 and left:
            child = cursors[level]
            if child < 0 or path.values[level, 0, orders[level, child]] <= limit:
                level -= 1
                continue
            cursors[level], left = child - 1, left - 1
            if level == height - 1:
                path.members[level], walks.levels[walk, 1] = orders[level, child], 1
                break
            add_column(form, path, level, orders[level, child])
            later, level = orders[level, child + 1 : counts[level]], level + 1
            look_ahead(form, path, level, 0, width)
            counts[level] = _sort_survivors(later, path.values[level, 0], limit, orders[level])
            cursors[level] = counts[level] - (height - level)
        walks.levels[walk, 0] = level


def _open_levels(walks: _Walks) -> Array:
    return (walks.cursors >= 0) & (np.arange(walks.cursors.shape[1]) <= walks.levels[:, :1])


def _share_out(walks: _Walks, members: Array) -> None:
    """Each idle walk takes the untried children of one of the highest open nodes."""
    is_open = _open_levels(walks)
    is_spare = is_open & (is_open[:, ::-1].cumsum(axis=1)[:, ::-1] > 1)  # the deepest stays
    idle, (levels, owners) = np.flatnonzero(walks.levels[:, 0] < 0), np.nonzero(is_spare.T)
    idle, levels, owners = (part[: min(len(idle), len(owners))] for part in (idle, levels, owners))
    members[idle], walks.levels[idle, 0], walks.cursors[idle] = members[owners], levels, -1
    for field in walks[1:]:
        field[idle, levels] = field[owners, levels]
    walks.cursors[owners, levels] = -1


def _share_left(walks: _Walks, total: int) -> float:
    left = 0
    for walk, level in np.argwhere(_open_levels(walks)).tolist():
        count, drops = int(walks.counts[walk, level]), walks.counts.shape[1] - level
        left += math.comb(count, drops) - math.comb(
            count - int(walks.cursors[walk, level]) - 1, drops
        )
    return left / total


def _bound(run: Run, backward: Walker, drift: float) -> bool:
    """The walks' scores may be off by `drift`, so they only nominate subsets for a fresh score."""
    height, free = run.width - run.size, run.width - run.n_forced
    paths = backward.new_paths(_WALKS, height + 1)
    n, nodes = len(paths.depth), int(_ROUND_COST / backward.step_cost(height / 2)) + 4 * height
    shapes = (n, 8), (n, height, run.width), (n, height), (n, height)
    walks = _Walks(*(np.zeros(shape, np.int64) for shape in shapes))
    singles = backward.walk(np.zeros((1, run.width), np.bool_), True)[0, 1 + run.n_forced :]
    walks.orders[0, 0, :free] = run.n_forced + singles.argsort(kind="stable")
    walks.counts[0, 0], walks.cursors[0, 0], walks.levels[1:, 0] = free, free - height, -1
    while busy := np.count_nonzero(walks.levels[:, 0] >= 0):
        if not run.goes_on(1 - _share_left(walks, _count(run)) if run.progress else 0):
            return False
        best = run.best[run.size][1]
        limit = best + _PROVED_TO * max(abs(best), 0.01) - drift  # scores have no units
        cost = busy * nodes * backward.step_cost(height / 2)
        _descend(n, cost, backward.form, paths, walks, limit, nodes)
        for walk in np.flatnonzero(walks.levels[:, 1]):
            subset, walks.levels[walk, 1] = np.ones(run.width, np.bool_), 0
            subset[paths.members[walk, :height]] = False
            if run.improves(subset, score := _fresh_score(run, subset)):
                run.record(subset, score)
        _share_out(walks, paths.members)
    return True


def _fresh_score(run: Run, subset: Array) -> float:
    assert isinstance(run.criterion, Swept)
    score = float(run.criterion.forward.walk(subset[None], False)[0, 0])
    return run.score(subset) if math.isnan(score) else score


def _singular(criterion: Guarded) -> ValueError:
    criterion.whole()  # refuses an infinite criterion
    is_needed = criterion.spanning_columns()
    titles = [
        title for title, needed in zip(criterion.titles, is_needed, strict=True) if not needed
    ]
    if not titles:
        return ValueError(
            "branch and bound cannot bound its rounding, because some columns differ by very "
            "little beside their spread, as two timestamps do, or as all do beside a row of fill "
            "values. Use search='floating', or replace such a column by its difference from another"
        )
    return ValueError(
        f"branch and bound needs independent columns, but {len(titles)} are duplicates or linear "
        f"combinations of others. Pass exclude={titles}, or use search='floating'"
    )


def branch_and_bound(run: Run) -> bool:
    criterion, count = run.criterion, _count(run)
    if criterion.is_additive:
        individual(ranked := run.aside())
        run.record(*ranked.best[run.size])
        return True
    assert isinstance(criterion, Guarded)
    # Far from the full set the bounds are weak.
    is_shallow = 6 * (run.size - run.n_forced) <= run.width - run.n_forced
    is_scanned = (is_shallow and count < 20 * _FEW) or (criterion.backward is None and count < _FEW)
    if criterion.backward is None and not is_scanned:
        raise _singular(criterion)
    greedy_start(start := run.aside())
    with contextlib.suppress(UnboundedError):  # past the size
        float_up(start)
    subset = start.best[run.size][0]
    run.record(subset, _fresh_score(run, subset))
    if is_scanned:
        return exhaustive(run)
    assert criterion.backward
    return _bound(run, *criterion.backward)
