"""Searches among subsets of one size: genetic, annealing and tabu.

Each starts from the forward search's subset, so none ends below it. Each records its best so far
at every step.
"""

from collections.abc import Iterator

import numpy as np

from fastpr._core.checks import Array, as_count, as_number
from fastpr.features._run import Run
from fastpr.features._sequential import greedy_start, swap_scores
from fastpr.features._ties import beats, first_best

_USUAL_WORK = 3e5  # to score a subset. Beyond it, searches take fewer steps by default.


def _start(run: Run) -> tuple[Array, float]:
    greedy_start(run)
    return run.best[run.size]


def _setting(run: Run, value: int | None, name: str, quick: int, slow: int, least: int = 1) -> int:
    if value is None:
        work = run.criterion.n_matrices * run.width * run.size**2
        share = max(0.1, min(1, _USUAL_WORK / work)) if name == "max_iter" else 1
        return int(quick * share) if run.criterion.is_quick else slow
    return as_count(value, name, least)


def _steps(run: Run, count: int) -> Iterator[int]:
    for step in range(count):
        if not run.goes_on(step / count):
            return
        yield step


def _record_best(run: Run, subsets: Array, scores: Array) -> None:
    at = first_best(scores)
    is_better = run.improves(subsets[at], scores[at])
    run.record(*((subsets[at], scores[at]) if is_better else run.best[run.size]))


def _highest(run: Run, keys: Array) -> Array:
    """For each row of keys, the subset of the forced columns and those with the highest."""
    keys[:, : run.n_forced] = np.inf
    subsets = np.zeros(keys.shape, np.bool_)
    np.put_along_axis(subsets, keys.argpartition(-run.size, axis=1)[:, -run.size :], True, axis=1)
    return subsets


def _swapped(run: Run, subsets: Array) -> Array:
    """Each with one random member exchanged for one random other column."""
    keys, rows = run.random.random(subsets.shape) + subsets, np.arange(len(subsets))
    keys, swapped = keys[:, run.n_forced :], subsets.copy()
    swapped[rows, run.n_forced + keys.argmax(axis=1)] = False
    swapped[rows, run.n_forced + keys.argmin(axis=1)] = True
    return swapped


def genetic(
    run: Run, max_iter: int | None = None, population: int | None = None, mutation: float = 0.7
) -> None:
    count = _setting(run, max_iter, "max_iter", 120, 20)
    population = _setting(run, population, "population", 400, 20, 2)
    mutation = as_number(mutation, "mutation", 1)
    subsets = _highest(run, run.random.random((population, run.width)))
    subsets[0] = _start(run)[0]
    if not run.goes_on(0):
        return
    scores = run.criterion.scores(subsets)
    for _ in _steps(run, count):
        rivals = (run.random.random((2, 2, population)) * len(subsets)).astype(np.intp)
        parents = subsets[np.where(scores[rivals[0]] >= scores[rivals[1]], *rivals)]
        # A child has what both parents have, and a random part of the rest.
        children = _highest(run, run.random.random(parents.shape[1:]) + parents[0] + parents[1])
        mutants = run.random.random(population) < mutation
        children[mutants] = _swapped(run, children[mutants])
        subsets = np.concatenate([subsets, children])
        scores = np.concatenate([scores, run.criterion.scores(children)])
        # Copies do not survive, or one subset would soon be the whole population.
        packed = np.packbits(subsets, axis=1)
        distinct = np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True)[1]
        fittest = distinct[np.argsort(-scores[distinct], kind="stable")[:population]]
        subsets, scores = subsets[fittest], scores[fittest]
        _record_best(run, subsets, scores)


def annealing(
    run: Run,
    max_iter: int | None = None,
    chains: int | None = None,
    temperature: float | None = None,
    cooling: float | None = None,
) -> None:
    count = _setting(run, max_iter, "max_iter", 2000, 400)
    chains = _setting(run, chains, "chains", 16, 1)
    cooling = 0.02 ** (1 / count) if cooling is None else as_number(cooling, "cooling", 1)
    start, score = _start(run)
    if not run.goes_on(0):
        return
    if temperature is None:  # at first, a typical swap is accepted now and then
        trials = run.criterion.scores(_swapped(run, np.tile(start, (8 + 4 * chains, 1))))
        changes = np.abs(trials[np.isfinite(trials)] - score)
        temperature = float(np.median(changes)) / 2 if len(changes) and np.isfinite(score) else 0.0
    else:
        temperature = as_number(temperature, "temperature", 1e300)
    subsets, scores = np.tile(start, (chains, 1)), np.full(chains, score)
    for step in _steps(run, count):
        trials = _swapped(run, subsets)
        found = run.criterion.scores(trials)
        slack = temperature * cooling**step * run.random.standard_exponential(chains)
        taken = found >= scores - slack
        subsets[taken], scores[taken] = trials[taken], found[taken]
        _record_best(run, subsets, scores)


def tabu(run: Run, max_iter: int | None = None, tenure: int | None = None) -> None:
    """A column that entered or left may not move again for `tenure` steps."""
    count, room = _setting(run, max_iter, "max_iter", 1500, 5), run.size - run.n_forced
    longest = np.array([room, run.width - run.size]) // 2
    tenures = longest.clip(0, 12) if tenure is None else [as_count(tenure, "tenure", 0)] * 2
    subset, free_at = _start(run)[0].copy(), np.zeros(run.width, np.int64)
    for step in _steps(run, count):
        members, scores = swap_scores(run, subset)
        is_free = (free_at <= step) & (free_at[members, None] <= step)
        allowed = ~subset & (is_free | beats(scores, run.best[run.size][1]))
        if allowed.any():
            at = first_best(np.where(allowed, scores, -np.inf).ravel(), allowed.ravel())
            row, column = divmod(at, run.width)
            subset[members[row]], subset[column] = False, True
            # A tenure that varies a little keeps the walk out of cycles.
            jitter = 1 if tenure is not None else 0.3 + run.random.random(2)
            free_at[[column, members[row]]] = step + 1 + np.multiply(tenures, jitter)
            _record_best(run, subset[None], scores[row, column, None])
