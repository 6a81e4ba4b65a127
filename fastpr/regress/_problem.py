"""A least-squares problem, its moments, and the form of its solution."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastpr._core.blocks import Block
from fastpr._core.checks import Array, as_floats, frozen, storage_type
from fastpr._core.class_moments import ClassMoments, block_moments, merge_moments
from fastpr._core.discriminants import Linear
from fastpr._core.points import NO_FLOATS, Points
from fastpr.regress._bases import Basis, expanded
from fastpr.regress._elimination import Pivots


class Fit(NamedTuple):
    basis: Basis
    rows: Any
    targets: Array  # float64 columns, or class numbers that stand for columns of 0 and 1
    n_targets: int
    weights: Array | None
    ridge: float
    has_intercept: bool
    moments: ClassMoments | None = None  # those from which the ridge was chosen

    def as_columns(self, targets: Array) -> Array:
        """Some of the targets, with class numbers spread into columns of 0 and 1."""
        return targets if targets.ndim == 2 else targets[:, None] == np.arange(self.n_targets)

    @property
    def total_weight(self) -> float:
        return len(self.targets) if self.weights is None else float(self.weights.sum())

    def runs(self) -> Iterator[tuple[Array, Array, Array]]:
        for span, terms in expanded(self.basis, self.rows, 2 * self.basis["size"]):
            weights = NO_FLOATS if self.weights is None else frozen(self.weights[span])
            yield as_floats(terms, storage_type(terms), "X"), self.targets[span], weights


class Solution(NamedTuple):
    basis: Basis
    ridge: float
    model: Linear  # of the basis's terms
    # Beside giant rows: the same function, of what `Pivots.of_terms` gives.
    eliminated: tuple[Pivots, Linear] | None = None


class NormalEquations(NamedTuple):
    scatter: Array  # of the terms
    cross: Array  # of the terms with the targets
    centre: Array
    levels: Array  # the targets' means


def moments_of(fit: Fit) -> ClassMoments:
    def of_run(terms: Array, targets: Array, weights: Array) -> ClassMoments:
        if targets.ndim == 2:
            return block_moments(Block(0, Points(terms), weights), 1, "pooled", frozen(targets))
        return block_moments(Block(0, Points(terms), weights, targets), fit.n_targets, "pooled")

    return fit.moments or functools.reduce(merge_moments, (of_run(*run) for run in fit.runs()))


def normal_equations(fit: Fit, moments: ClassMoments) -> NormalEquations:
    """About the means or, with no intercept, about zero."""
    size = fit.basis["size"]
    scatter = moments.scatters[0]
    if fit.targets.ndim == 2:
        means = moments.overall_mean
        centre, levels = means[:size], means[size:]
        scatter, cross = scatter[:size, :size], scatter[:size, size:]
    else:
        levels = moments.shares
        centre, gaps = moments.centred(levels)
        cross = gaps.T * moments.weights
        scatter = scatter + cross @ gaps
    if fit.has_intercept:
        return NormalEquations(scatter, cross, centre, levels)
    total = moments.weights.sum()
    scatter = scatter + total * np.outer(centre, centre)
    cross = cross + total * np.outer(centre, levels)
    return NormalEquations(scatter, cross, centre * 0, levels * 0)
