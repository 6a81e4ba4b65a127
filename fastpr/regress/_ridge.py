"""The default ridge of radial and sigmoidal functions, chosen by leave-one-out error.

One decomposition gives that error for every ridge. It cannot see the gaps in a long tail, where
large weights that cancel on the training rows give wild outputs. So each ridge is also tried on
probes around the outermost rows, and pays for outputs outside the targets' range.
"""

import math
from typing import NamedTuple

import numpy as np

from fastpr._core.checks import Array, power_of_two_below
from fastpr._core.threads import serial_blas
from fastpr.regress._bases import expand, expanded
from fastpr.regress._by_rows import factored
from fastpr.regress._elimination import GIANT
from fastpr.regress._ordinary import spaced
from fastpr.regress._problem import Fit, moments_of, normal_equations

UNINFORMED_RIDGE = 1e-3  # for rows that say nothing of the noise
# Shares of the greatest eigenvalue: those that moments resolve, and those that need the rows.
_RIDGES = np.geomspace(1, 1e-10, 21)
_FINE_RIDGES = np.geomspace(1e-10, 1e-26, 17)
_JUDGED_ROWS = 2048
_TOLERANCE = 1.02  # the greatest ridge whose score is within this factor of the least is taken
_FEWEST_MEASURED = 16  # fewer distinct rows are taken for a table of all the cases
_WORST_CLASS_ERROR = 2  # that of a sure output for the wrong class. A wilder one costs no more
_PROBED_ROWS = 16
# The logarithms of the factors on a probed row's offset, in units of the tail's heaviness.
_STRETCHES = np.array([-0.9, -0.5, -0.2, 0.3, 0.8, 1.5, 3])
_HEAVIEST = 1.5
_WILDNESS_COST = 20  # less lets small skewed samples score below 0, and more flattens trends
_NOISE_FREE = 0.03  # a score below this may come from the ridge itself
_CLEAR_GAIN = 2


class _Spectrum(NamedTuple):
    values: Array  # the eigenvalues of the terms' scatter
    axes: Array  # its eigenvectors, as columns
    pulls: Array  # (targets, axes): the cross moments along them
    centre: Array
    levels: Array


class _Trial(NamedTuple):
    """The rows on which ridges are judged."""

    terms: Array
    targets: Array
    weights: Array
    copies: Array  # how many of them equal each
    probes: Array | None  # their terms. Classes need none


def _copies(rows: Array, targets: Array) -> Array:
    table = np.ascontiguousarray(np.column_stack([rows, targets]), np.float64)
    keys = table.view(f"V{table[0].nbytes}").ravel()
    _, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[places] if len(counts) >= _FEWEST_MEASURED else np.ones(len(keys), int)


def _probes(fit: Fit, sample: Array) -> Array:
    """Points on the lines from the middle of the rows through the outermost ones.

    They reach as far as new rows will, which Hill's estimate of the tail's heaviness tells.
    """
    middle = np.median(sample[:: 1 + len(sample) // 128].astype(np.float64), axis=0)
    offsets = (fit.rows if fit.weights is None else fit.rows[fit.weights > 0]) - middle
    felt = offsets * np.abs(fit.basis["slopes"]).max(axis=0) if "slopes" in fit.basis else offsets
    reaches = np.einsum("ij,ij->i", felt, felt).clip(1e-300, 1e300)
    count = min(_PROBED_ROWS, 1 + len(reaches) // 4)
    outermost = np.argpartition(reaches, -count)[-count:]
    logs = np.log(reaches[outermost]) / 2
    factors = np.exp(_STRETCHES * min(logs.mean() - logs.min(), _HEAVIEST))
    return (middle + factors[:, None, None] * offsets[outermost]).reshape(-1, len(middle))


def _trial(fit: Fit) -> _Trial:
    some = spaced(len(fit.targets), fit.weights, _JUDGED_ROWS)
    rows = fit.rows[some]
    weights = np.ones(len(some)) if fit.weights is None else fit.weights[some]
    return _Trial(
        expand(fit.basis, rows),
        fit.as_columns(fit.targets[some]).astype(np.float64),
        weights,
        _copies(rows, fit.targets[some]),
        expand(fit.basis, _probes(fit, rows)) if fit.targets.ndim == 2 else None,
    )


def _held_out_errors(fit: Fit, trial: _Trial, spectrum: _Spectrum, gains: Array) -> Array:
    """The mean squared error for each ridge.

    A copy of a row gives its target away. A new row may be one more copy or not, so the error is
    the mean of those with the copies kept and left out.
    """
    places = spectrum.axes.T @ (trial.terms - spectrum.centre).T
    leverages = (gains @ places**2 + fit.has_intercept / fit.total_weight) * trial.weights
    squares = np.zeros(leverages.shape)  # by ridge and row
    for pull, level, target in zip(spectrum.pulls, spectrum.levels, trial.targets.T, strict=True):
        gaps = gains * pull @ places
        gaps += level - target
        squares += np.square(gaps, out=gaps)
    shares = trial.weights / trial.weights.sum()
    most = _WORST_CLASS_ERROR if fit.targets.ndim == 1 else math.inf
    errors = [
        np.minimum(squares / np.square(np.maximum(1 - leverages * count, 1e-12)), most) @ shares
        for count in ([1, trial.copies] if trial.copies.max() > 1 else [1])
    ]
    return np.mean(errors, axis=0)


def _wildness(fit: Fit, trial: _Trial, spectrum: _Spectrum, gains: Array) -> Array:
    """For each ridge, the mean square that new rows among the outermost would add."""
    squares = np.zeros(len(gains))
    if trial.probes is None:
        return squares
    places = spectrum.axes.T @ (trial.probes - spectrum.centre).T
    for pull, level, target in zip(spectrum.pulls, spectrum.levels, fit.targets.T, strict=True):
        outputs = gains * pull @ places + level
        squares += np.square(outputs - outputs.clip(target.min(), target.max())).sum(axis=1)
    return squares / len(_STRETCHES) / len(fit.targets)


def _scores(fit: Fit, trial: _Trial, spectrum: _Spectrum, ridges: Array) -> Array:
    """As shares of the targets' variance. Wildness is a factor, so that an exact fit stays best."""
    gains = 1 / (spectrum.values.clip(0) + ridges[:, None])
    variance = float(trial.targets.var(axis=0).sum()) or 1
    wildness = _wildness(fit, trial, spectrum, gains) / variance
    return (
        _held_out_errors(fit, trial, spectrum, gains) / variance * (1 + _WILDNESS_COST * wildness)
    )


def _best(ridges: Array, scores: Array) -> float:
    return float(ridges[(scores <= _TOLERANCE * scores.min()).argmax()])


def _finer_ridge(fit: Fit, trial: _Trial) -> tuple[float, float]:
    """The best and its score, from the singular values that moments would lose."""
    size = fit.basis["size"]
    triangle, origin, means, _ = factored(fit, np.zeros(size))
    means = origin + means
    with serial_blas():
        left, values, axes = np.linalg.svd(triangle.terms, full_matrices=False)
        pulls = triangle.targets.T @ left * values
        spectrum = _Spectrum(values**2, axes.T, pulls, means[:size], means[size:])
        ridges = _FINE_RIDGES * values[0] ** 2
        scores = _scores(fit, trial, spectrum, ridges)
    return _best(ridges, scores), scores.min()


def _of_ordinary_rows(fit: Fit, is_fine: bool) -> float:
    """Unbounded functions give a far row terms that would set the scale of every ridge."""
    is_near = np.concatenate(
        [np.abs(terms).max(axis=1) < math.sqrt(GIANT) for _, terms in expanded(fit.basis, fit.rows)]
    )
    weights = is_near * (1.0 if fit.weights is None else fit.weights)
    if is_near.all() or np.count_nonzero(weights) < 2 * fit.basis["size"]:
        return UNINFORMED_RIDGE * fit.total_weight / len(weights)
    kept = weights > 0
    ordinary = fit._replace(rows=fit.rows[kept], targets=fit.targets[kept], weights=weights[kept])
    return with_best_ridge(ordinary, is_fine).ridge


def with_best_ridge(fit: Fit, is_fine: bool = False) -> Fit:
    """If `is_fine`, targets with no noise may get a ridge so small that the fit needs QR."""
    if (peak := float(np.abs(fit.targets).max())) and not 1e-50 < peak < 1e50:
        moderate = fit._replace(targets=fit.targets * power_of_two_below(peak))
        return fit._replace(ridge=with_best_ridge(moderate, is_fine).ridge)
    if fit.weights is not None and not 1e-15 < fit.total_weight < 1e30:
        factor = power_of_two_below(fit.total_weight)
        moderate = fit._replace(weights=fit.weights * factor)
        return fit._replace(ridge=with_best_ridge(moderate, is_fine).ridge / factor)
    moments = moments_of(fit)
    size = fit.basis["size"]
    if not moments.is_sound() or moments.scatters[0].diagonal()[:size].max() > (
        GIANT * fit.total_weight
    ):
        return fit._replace(ridge=_of_ordinary_rows(fit, is_fine))
    trial = _trial(fit)
    with serial_blas():
        scatter, cross, centre, levels = normal_equations(fit, moments)
        values, axes = np.linalg.eigh(scatter)
        ridges = _RIDGES * (values[-1] or 1)
        spectrum = _Spectrum(values, axes, cross.T @ axes, centre, levels)
        scores = _scores(fit, trial, spectrum, ridges)
    ridge = _best(ridges, scores)
    if is_fine and values[-1] > 0 and 0 < scores.min() < _NOISE_FREE:
        finer, score = _finer_ridge(fit, trial)
        if score * _CLEAR_GAIN < scores.min():
            return fit._replace(ridge=finer)
    return fit._replace(ridge=ridge, moments=moments)
