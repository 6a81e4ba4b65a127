"""The driver of discrete recall: sweeps of the cues that have not yet settled."""

from typing import Any, NamedTuple

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr.neural._sweep import Net, Step, sweep


class Recall(NamedTuple):
    """The details of a recall. `Hopfield.recall` describes the fields."""

    states: Any
    n_sweeps: Any
    converged: Any
    cycled: Any
    energies: Any


class Plan(NamedTuple):
    step: Step
    max_sweeps: int
    temperatures: Array  # of the first sweeps, and zero after them
    is_shuffled: bool
    random: Any

    def step_at(self, number: int) -> Step:
        step = self.step
        if self.is_shuffled:
            step = step._replace(order=self.random.permutation(len(step.order)))
        if number < len(self.temperatures) and self.temperatures[number]:
            seed = int.from_bytes(self.random.bytes(8), "little", signed=True)
            step = step._replace(temperature=float(self.temperatures[number]), seed=seed)
        return step


def energies_of(net: Net, thresholds: Array, states: Array) -> Array:
    step = Step(thresholds, np.arange(len(thresholds)), is_exact=True)
    return sweep(net, step, states, np.arange(len(states)), states.copy())


@kernel
def _retire(job: Job, turns: tuple[Array, ...], depth: int, rows: Array, found: Any) -> None:
    """Copy the new states to the cues, and keep those that equal none of `depth` before them.

    `turns` has the new states, the old and the older, and moves on by one. The last of `rows`
    counts those kept.
    """
    (new, old, older), (cues, n_sweeps, flags) = turns, found
    for _ in job:
        left = 0
        for at in range(rows[-1]):
            row, from_old, from_older = rows[at], 0, 0
            for word in range(new.shape[1]):
                cues[row, word] = new[at, word]
                from_old |= new[at, word] ^ old[at, word]
                from_older |= new[at, word] ^ older[at, word]
            n_sweeps[row] += 1
            flags[0, row] = depth > 0 and not from_old
            flags[1, row] = depth > 1 and from_old != 0 and not from_older
            if not (flags[0, row] or flags[1, row]):
                for word in range(new.shape[1]):
                    older[left, word] = old[at, word]
                    old[left, word] = new[left, word] = cues[row, word]
                rows[left], left = row, left + 1
        rows[-1] = left


def settle(net: Net, plan: Plan, cues: Array, is_traced: bool) -> Recall:
    """Recall packed cues, in place. `energies` is None unless `is_traced`."""
    count, thresholds, words = len(cues), plan.step.thresholds, 2 * cues.shape[2]
    n_sweeps, flags = np.zeros(count, np.int64), np.zeros((2, count), bool)
    trace = [energies_of(net, thresholds, cues)] if is_traced else []
    rows, states = np.arange(count + 1), cues[None].repeat(3, axis=0)
    flat, found = states.reshape(3, count, words), (cues.reshape(count, words), n_sweeps, flags)
    turns = flat[0], flat[1], flat[2]
    for number in range(plan.max_sweeps):
        if not (count := rows.item(-1)):
            break
        sweep(net, plan.step_at(number), states[1, :count], rows[:count], states[0, :count])
        if is_traced:
            trace.append(trace[-1].copy())
            trace[-1][rows[:count]] = energies_of(net, thresholds, states[0, :count])
        cold_sweeps = number + 1 - len(plan.temperatures)
        _retire(1, 0, turns, min(cold_sweeps, 1 if plan.step.is_async else 2), rows, found)
    return Recall(cues, n_sweeps, flags[0], flags[1], np.stack(trace, axis=1) if trace else None)
