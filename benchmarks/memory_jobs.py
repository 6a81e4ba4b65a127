"""Jobs of associative memory, in the form that `jobs.py` describes. The patterns are random."""

from dataclasses import dataclass

import numpy as np


def hebb(X):
    return X.T @ X


def projection(X):
    return X.T @ np.linalg.solve(X @ X.T, X)


def storkey(X):
    n = X.shape[1]
    W = np.zeros((n, n), X.dtype)
    for x in X:
        partner = (x / 2 - W @ x) / n
        W *= 1 + 2 / n
        W += np.stack([x, partner], axis=1) @ np.stack([partner, x])
        np.fill_diagonal(W, 0)
    return W


def recall_sync(W, cues):
    states, before, rows = cues.copy(), np.zeros_like(cues), np.arange(len(cues))
    while len(rows):
        old = states[rows]
        new = np.sign(old @ W)
        states[rows] = new = np.where(new == 0, old, new)
        moving = (new != old).any(axis=1) & (new != before).any(axis=1)
        rows, before = rows[moving], old[moving]
    return states


def recall_async(W, cues):
    states = cues.T.copy()
    fields, is_moving = cues @ W, True
    while is_moving:
        is_moving = False
        for unit, spins in enumerate(states):
            if len(flips := np.flatnonzero(fields[:, unit] * spins < 0)):
                spins[flips] *= -1
                fields[flips] += 2 * spins[flips, None] * W[unit]
                is_moving = True
    return states.T


@dataclass(frozen=True)
class Memory:
    """The input gives only the shape, (patterns, units), and the type."""

    rule: str
    update: str
    n_cues: int = 1000
    loss_name = "share wrong"

    def __str__(self):
        return f"`Hopfield`, {self.rule}, {self.update}, store and recall {self.n_cues} cues"

    def problem(self, X):
        random = np.random.default_rng(0)
        patterns = random.choice(np.array([-1, 1], X.dtype), X.shape)
        wanted = patterns[np.arange(self.n_cues) % len(X)]
        return patterns, np.where(random.random(wanted.shape) < 0.1, -wanted, wanted), wanted

    def run_fastpr(self, X):
        from fastpr.neural import Hopfield

        patterns, cues, _ = self.problem(X)
        return lambda: Hopfield(self.rule, self.update).fit(patterns).recall(cues)

    def run_numpy(self, X):
        patterns, cues, _ = self.problem(X)
        store = {"hebb": hebb, "projection": projection, "storkey": storkey}[self.rule]

        def call():
            W = store(patterns)
            np.fill_diagonal(W, 0)
            return (recall_sync if self.update == "sync" else recall_async)(W, cues)

        return call

    def loss(self, X, states):
        return float((states != self.problem(X)[2]).mean())


@dataclass(frozen=True)
class Salesman:
    """The input's rows are the cities."""

    n_starts: int = 64
    n_steps: int = 1000
    width, step, loss_name = 0.02, 0.002, "cost"

    def __str__(self):
        starts = "one start" if self.n_starts == 1 else f"{self.n_starts} starts"
        return f"`ContinuousHopfield`, a tour, {starts}, {self.n_steps} steps"

    def problem(self, X):
        distances, same = np.linalg.norm(X[:, None] - X, axis=2), np.eye(len(X))
        ring = np.roll(same, 1, 0) + np.roll(same, -1, 0)
        W = -np.kron(same, 1 - same) - np.kron(1 - same, same)
        W -= np.kron(distances / distances.max(), ring) / 2
        return W, np.random.default_rng(0).uniform(0, 2 / len(X), (self.n_starts, len(W)))

    def run_fastpr(self, X):
        from fastpr.neural import ContinuousHopfield

        W, starts = self.problem(X)
        network = ContinuousHopfield(
            W, 1, width=self.width, step=self.step, tol=0, max_steps=self.n_steps
        )
        return lambda: network.relax(starts, details=True).states

    def run_numpy(self, X):
        W, starts = self.problem(X)
        rate = self.step / self.width
        weights, biases = W * rate / 2, (1 + W.sum(axis=1) / 2) * rate

        def call():
            x = np.arctanh(2 * starts - 1)
            for _ in range(self.n_steps):
                x = (1 - self.step) * x + np.tanh(x) @ weights + biases
            return (1 + np.tanh(x)) / 2

        return call

    def loss(self, X, v):
        return float(len(X) - (v * (v @ self.problem(X)[0] / 2 + 1)).sum(axis=1).mean())
