"""Least squares, from moments or the rows' products where that loses few digits, and else by QR."""

import math
from typing import cast

import numpy as np
from scipy.linalg import lapack

from fastpr._core.blocks import Block
from fastpr._core.checks import Array, greatest
from fastpr._core.class_moments import ClassMoments, block_moments
from fastpr._core.discriminants import Linear
from fastpr._core.linalg import unit_diagonals
from fastpr._core.memory import require_memory
from fastpr._core.outer import lower_gram, mixed_rows
from fastpr._core.points import NO_FLOATS, Points
from fastpr._core.threads import serial_blas
from fastpr.regress._bases import conditioned
from fastpr.regress._by_rows import by_rows, grain_of, has_giant_weights
from fastpr.regress._elimination import GIANT
from fastpr.regress._ordinary import typical_sizes
from fastpr.regress._problem import Fit, NormalEquations, Solution, moments_of, normal_equations

_WELL_POSED = 1e-6  # the least eigenvalue at which the normal equations keep ten digits
_SAMPLE_TARGETS = 64
_TINY = 1e-100  # the products of smaller targets may underflow


def _solved(lower: Array, right: Array, least: float) -> Array | None:
    """It overwrites the matrix. None if 1 over its inverse's norm seems to be below `least`."""
    factor, failed = lapack.dpotrf(lower.T, clean=False, overwrite_a=True)
    if failed or (least and lapack.dpocon(factor, 1.0)[0] < least):
        return None
    return cast(Array, lapack.dpotrs(factor, right)[0])


def _has_extreme_targets(fit: Fit, moments: ClassMoments) -> bool:
    """Whether their products underflow, or giant ones may hide the rest in the cross moments.

    That matters only if giant terms explain them. Otherwise they decide every slope anyway.
    """
    if fit.targets.ndim == 1:
        return False
    sample = np.abs(fit.targets[:: 1 + len(fit.targets) // _SAMPLE_TARGETS])
    scatters = moments.scatters[0].diagonal()[fit.basis["size"] :]
    widest = math.sqrt(greatest(scatters) / moments.weights.item(0))
    if widest / GIANT + _TINY < sample.min(where=sample > 0, initial=math.inf):
        return False
    typical = typical_sizes(sample)
    spreads = np.sqrt(scatters / moments.weights[0])
    return bool(((typical > 0) & (typical < spreads / GIANT + _TINY)).any())


def _centre_error(moments: ClassMoments, centre: Array) -> Array:
    """What rounding took from the mean. Far from zero, it is a fair part of the deviation."""
    size = len(centre)
    if len(moments.weights) == 1:
        return (moments.origins[0, :size] - centre) + moments.offsets[0, :size]
    return moments.shares @ ((moments.origins - centre) + moments.offsets)


def _by_moments(fit: Fit, moments: ClassMoments, equations: NormalEquations) -> Linear | None:
    """None if the terms are nearly dependent."""
    scatter, cross, centre, levels = equations
    size = len(centre)
    scales, unit = unit_diagonals(scatter + fit.ridge * np.eye(size) if fit.ridge else scatter)
    unit.flat[:: size + 1] = 1  # a constant term then gets a weight of zero
    # A ridge from cross-validation is far less certain than the digits that it may cost.
    least = 0 if fit.moments else _WELL_POSED / size**0.5
    slopes = _solved(unit, cross / scales[:, None], least)
    if slopes is None:
        return None
    weights = slopes.T / scales
    if fit.has_intercept:
        levels = levels - weights @ _centre_error(moments, centre)
    return Linear(centre, weights, levels)


def _by_gram(fit: Fit) -> Linear | None:
    """For fewer rows than terms. None if they are weighted, out of range or nearly dependent."""
    if fit.weights is not None:
        return None
    (terms, *_), targets = next(fit.runs()), fit.as_columns(fit.targets).astype(float)
    moments = block_moments(Block(0, Points(terms), NO_FLOATS), 1, "diagonal")
    if len(terms) < len(targets) or not (moments.is_sound() and np.abs(targets).max() < 1e100):
        return None
    origin, offset = moments.origins[0] * fit.has_intercept, moments.offsets[0] * fit.has_intercept
    gram, levels = lower_gram(terms, origin, offset), targets.mean(axis=0) * fit.has_intercept
    size = gram.diagonal().max()
    gram += fit.has_intercept * size / len(gram)  # fills the one direction that centring empties
    gram.flat[:: len(gram) + 1] += fit.ridge
    peaks = np.abs(targets).max(axis=0) + ~targets.any(axis=0)  # so that no mix underflows
    lengths = np.sqrt(moments.scatters[0] + len(gram) * moments.means[0] ** 2)
    least = max(size * _WELL_POSED, 100 * np.square(grain_of(fit, lengths)).sum(), 1e-200)
    with serial_blas():
        mixes = _solved(gram, (targets - levels) / peaks, least)
        if mixes is None:
            return None
        centre = origin + offset
        weights = mixed_rows(mixes.T, terms, origin, offset) * peaks[:, None]
        return Linear(centre, weights, levels - weights @ ((origin - centre) + offset))


def _quickly(fit: Fit) -> tuple[Linear | None, Array | None]:
    """The model if products can give it, and the roots of the terms' scatters if they are known."""
    surplus = len(fit.targets) - fit.basis["size"]
    model = spreads = None
    if surplus >= 0 and not has_giant_weights(fit.weights):
        moments = moments_of(fit)
        if moments.is_sound():
            with serial_blas():
                equations = normal_equations(fit, moments)
                if not _has_extreme_targets(fit, moments):
                    model = _by_moments(fit, moments, equations)
            spreads = None if model else np.sqrt(equations.scatter.diagonal())
    return model or (_by_gram(fit) if surplus <= 0 else None), spreads


def least_squares(fit: Fit) -> Solution:
    """The intercept is not penalised. Of solutions that tie, it gives the one of least norm."""
    size, n_rows = fit.basis["size"] + fit.n_targets, len(fit.targets)
    require_memory(48 * size * min(size, n_rows), f"a fit of {size:,} terms", "Use fewer.")
    model, spreads = _quickly(fit)
    if model:
        return Solution(fit.basis, fit.ridge, model)
    # A ridge is defined on the terms as they are. Without one, only their span matters.
    if fit.basis["kind"] == "polynomial" and not fit.ridge:
        basis = conditioned(fit.basis, fit.rows, fit.weights, fit.has_intercept)
        if basis is not fit.basis:
            return by_rows(fit._replace(basis=basis), None)
    return by_rows(fit, spreads)
