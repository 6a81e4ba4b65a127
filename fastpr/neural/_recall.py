"""The driver of discrete recall: sweeps of the cues that have not yet settled."""

from typing import Any, NamedTuple

import numpy as np

from fastpr._core.checks import Array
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


def _are_equal(a: Array, b: Array) -> Array:
    whole_row = f"S{a[0].nbytes}"
    equal: Array = a.reshape(len(a), -1).view(whole_row) == b.reshape(len(b), -1).view(whole_row)
    return equal[:, 0]


def settle(net: Net, plan: Plan, cues: Array, is_traced: bool) -> Recall:
    """Recall packed cues, in place. `energies` is None unless `is_traced`."""
    count, thresholds = len(cues), plan.step.thresholds
    n_sweeps, (converged, cycled) = np.full(count, plan.max_sweeps), np.zeros((2, count), bool)
    trace = [energies_of(net, thresholds, cues)] if is_traced else []
    rows, states, before = np.arange(count), cues, None
    for number in range(plan.max_sweeps if count else 0):
        old, states = states, states.copy()
        sweep(net, plan.step_at(number), old, rows, states)
        if is_traced:
            trace.append(trace[-1].copy())
            trace[-1][rows] = energies_of(net, thresholds, states)
        if number < len(plan.temperatures):
            continue
        ended = converged[rows] = _are_equal(states, old)
        if before is not None and not plan.step.is_async:
            cycled[rows] = repeated = _are_equal(states, before) & ~ended
            ended = ended | repeated
        before = old
        if ended.all():
            n_sweeps[rows] = number + 1
            break
        if ended.any():
            left, done = ~ended, rows[ended]
            cues[done], n_sweeps[done] = states[ended], number + 1
            rows, states, before = rows[left], states[left], old[left]
    cues[rows] = states
    return Recall(cues, n_sweeps, converged, cycled, np.stack(trace, axis=1) if trace else None)
