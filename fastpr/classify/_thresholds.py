"""From posteriors to decisions, and from held-out decisions to thresholds.

Rejection follows Chow (1970). A rate is held by an order statistic of the held-out scores, which
assumes nothing about the classifier: its posteriors need only rank the rows.
"""

import math

import numpy as np
from scipy.special import bdtr

from fastpr._core.checks import Array, frozen
from fastpr._core.jit import kernel
from fastpr._core.launch import Job

_TASK_ROWS = 4096
# Relative. Votes of 0.1 and 0.2 make a risk of 0.3, though their rounded sum is above it.
_ROUNDING = 1e-12
_SUM_TOLERANCE = 0.01  # allows for float16
_RESTARTS, _STEPS = 4, 80
_LOG_RANGE = 600.0  # weights that differ by more would underflow


@kernel
def _find_improper(job: Job, proba: Array, found: Array) -> None:
    for task in job:
        for row in range(task * _TASK_ROWS, min(len(proba), (task + 1) * _TASK_ROWS)):
            total, lowest = 0.0, 0.0
            for choice in range(proba.shape[1]):
                total += proba[row, choice]
                lowest = min(lowest, proba[row, choice])
            if lowest < 0 or not abs(total - 1) < _SUM_TOLERANCE:
                found[task] = row
                break


@kernel
def _most_probable(job: Job, proba: Array, codes: Array, risks: Array) -> None:
    for task in job:
        for row in range(task * _TASK_ROWS, min(len(proba), (task + 1) * _TASK_ROWS)):
            # Summing the others keeps the digits that 1 - top would lose.
            best, top, others = 0, proba[row, 0], 0.0
            for choice in range(1, proba.shape[1]):
                value = proba[row, choice]
                best = choice if value > top else best
                others += min(value, top)
                top = max(value, top)
            codes[row], risks[row] = best, others


@kernel
def _least_costly(job: Job, proba: Array, costs: Array, codes: Array, risks: Array) -> None:
    """`costs` is the transposed loss."""
    for task in job:
        for row in range(task * _TASK_ROWS, min(len(proba), (task + 1) * _TASK_ROWS)):
            best, least = 0, np.inf
            for choice in range(len(costs)):
                risk = 0.0
                for truth in range(len(costs)):
                    risk += costs[choice, truth] * proba[row, truth]
                best = choice if risk < least else best
                least = min(risk, least)
            codes[row], risks[row] = best, least


def require_posteriors(proba: Array) -> None:
    """A row of zeros, which some classifiers give to outliers, would seem to carry no risk."""
    found = np.full(len(proba) // _TASK_ROWS + 1, len(proba))
    _find_improper(len(found), proba.size, proba, found)
    if (row := found.min()) < len(proba):
        raise ValueError(
            f"predict_proba gave {proba[row]} for row {row}, but a decision needs probabilities "
            "that sum to 1: drop that row, or change the classifier"
        )


def zero_one(n_classes: int) -> Array:
    return 1 - np.eye(n_classes)


def least_risk(proba: Array, loss: Array | None) -> tuple[Array, Array]:
    """Each row's best class and its conditional risk. No `loss` means 0-1 loss."""
    codes, risks = np.empty(len(proba), np.intp), np.empty(len(proba))
    tasks = -(-len(proba) // _TASK_ROWS)
    if loss is None:
        _most_probable(tasks, proba.size, frozen(proba), codes, risks)
    else:
        costs = frozen(np.ascontiguousarray(loss.T))
        _least_costly(tasks, proba.size * len(loss), frozen(proba), costs, codes, risks)
    return codes, risks


def odds_of(proba: Array, positive: int) -> Array:
    """Odds still rank the rows whose posterior has rounded to 1."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.divide(proba[:, positive], proba[:, 1 - positive], dtype=np.float64)


def highest_accepted(threshold: float | Array) -> float | Array:
    """A loss with gains in it makes risks negative."""
    return threshold * (1 + np.copysign(_ROUNDING, threshold))


def allowed_count(rate: float, n_rows: int, confidence: float | None, name: str) -> int:
    """How many held-out rows may lie past a threshold, if at most `rate` of new rows are to.

    The share of new rows past the (k+1)th most extreme of n is at most Beta(k + 1, n - k).
    """
    if confidence is None:
        count, needed = math.floor(highest_accepted(rate * (n_rows + 1))) - 1, 1 / rate - 1
    else:
        chances = bdtr(np.arange(n_rows), n_rows, rate)
        count = int(np.count_nonzero(chances <= 1 - confidence)) - 1
        needed = math.log1p(-confidence) / math.log1p(-rate)
    if count < 0:
        rows = "rows of the negative class" if name == "false_alarm_rate" else "rows"
        raise ValueError(
            f"{name}={rate:g} needs at least {np.ceil(needed):.0f} held-out {rows}, but there "
            f"are {n_rows}: give more rows, or allow a higher rate"
        )
    return min(count, n_rows - 1)


def exceeded_by(scores: Array, count: int) -> float:
    """The smallest threshold with at most `count` scores above it."""
    return float(np.partition(scores, -count - 1)[-count - 1])


def accepting_at_most(risks: Array, count: int) -> float:
    """The largest reject threshold that accepts at most `count` of these risks."""
    if count >= len(risks):
        return math.inf
    first_rejected = float(np.partition(risks, count)[count])
    below = first_rejected - 2 * _ROUNDING * abs(first_rejected)
    return min(below, math.nextafter(first_rejected, -math.inf))  # the margin may underflow


def class_risks(truth: Array, codes: Array, loss: Array) -> Array:
    """The mean loss on each true class."""
    table = np.bincount(truth * len(loss) + codes, minlength=loss.size).reshape(loss.shape)
    return (table / table.sum(axis=1, keepdims=True) * loss).sum(axis=1)


def risks_by_threshold(odds: Array, truth: Array, loss: Array) -> tuple[Array, Array]:
    """Every distinct threshold on the odds of class 1, and the two classes' risks at each."""
    thresholds = np.append(-np.inf, np.unique(odds))
    risks = np.empty((2, len(thresholds)))
    for code in range(2):
        own = np.sort(odds[truth == code])
        below = own.searchsorted(thresholds, "right") / len(own)
        risks[code] = loss[code, 0] * below + loss[code, 1] * (1 - below)
    return thresholds, risks


def minimax_odds(odds: Array, truth: Array, loss: Array) -> float:
    """The threshold with the least maximum risk and, among those, the least total."""
    thresholds, risks = risks_by_threshold(odds, truth, loss)
    worst = risks.max(axis=0)
    tied = np.flatnonzero(worst == worst.min())
    best = tied[risks[:, tied].sum(axis=0).argmin()]
    gap = thresholds[best : best + 2]
    if best == 0 or len(gap) == 1:
        return float(gap[0])
    with np.errstate(divide="ignore", over="ignore"):
        halfway = (1 / (1 + 1 / gap)).sum() / (1 / (1 + gap)).sum()  # between the posteriors
    return float(halfway if gap[0] <= halfway < gap[1] else gap[0])


def weights_for_odds(threshold: float, loss: Array) -> Array:
    """The two class weights under which least risk means odds above `threshold`."""
    regrets = loss[[0, 1], [1, 0]] - loss.diagonal()
    with np.errstate(divide="ignore", over="ignore"):
        ratio = max(threshold, 0.0) * regrets[1] / regrets[0]
        return np.array([1 / (1 + 1 / ratio), 1 / (1 + ratio)])


def minimax_weights(proba: Array, truth: Array, loss: Array) -> Array:
    """Weights on the posteriors whose Bayes rule has the least maximum risk that a search finds.

    The Bayes risk is concave in the prior, and its gradient is the classes' risks. So a class
    gains weight while its risk is above the Bayes risk. Each has its own step, which grows until
    it overshoots, because a well-separated class must move much further than the others.
    """
    counts = np.bincount(truth)
    best, least = np.log(counts.min() / counts), (math.inf, math.inf)
    for restart in range(_RESTARTS):
        logs, steps, last = best, np.full(len(loss), 0.5 / 2**restart), np.zeros(len(loss))
        for _ in range(_STEPS):
            weights = np.exp(logs)
            risks = class_risks(truth, least_risk(proba, weights[:, None] * loss)[0], loss)
            if (risks.max(), risks.sum()) < least:
                best, least = logs, (risks.max(), risks.sum())
            prior = weights * counts / (weights * counts).sum()
            signs = np.sign(((risks[:, None] - risks) * prior).sum(axis=1))
            steps = np.minimum(steps * np.where(signs * last < 0, 0.5, 1.2), 10)
            logs, last = logs + steps * signs, signs
            logs = np.maximum(logs - logs.max(), -_LOG_RANGE)
    return np.exp(best) / np.exp(best).sum()
