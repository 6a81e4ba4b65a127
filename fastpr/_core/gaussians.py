"""Gaussian classes from their moments, as discriminants that give the log of prior times density.

Everything is worked out in units of each column's spread, so the features' own units do not matter.
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from fastpr._core.checks import Array, greatest, in_range, out_of_range
from fastpr._core.class_moments import ClassMoments, centre_means
from fastpr._core.discriminants import Diagonal, Linear, Model, Quadratic
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.linalg import are_nearly_flat, independent_columns, inverse_factors, nullities
from fastpr._core.threads import serial_blas

_LEAST_SHRINKAGE, _MOST_SHRINKAGE = 0.05, 0.5  # for a singular covariance


class Standardised(NamedTuple):
    """Moments of the columns that vary, in units of their spread within the classes."""

    columns: Array
    units: Array  # in the units of the moments
    gaps: Array  # the class means less the overall mean
    covariances: Array  # divisor n


def pooled_covariance(moments: ClassMoments, priors: Array) -> Array:
    """The classes' covariances, weighted by the priors. Pooled moments have no other weights."""
    if len(moments.scatters) < len(priors):
        return moments.scatters[0] / moments.weights.sum()
    factors = np.divide(priors, moments.weights, out=priors * 0, where=moments.weights > 0)
    return np.einsum("c,c...->...", factors, moments.scatters)


@kernel
def _find_units(
    job: Job, moments: tuple[Array, ...], priors: Array, columns: Array, gaps: Array, out: Array
) -> None:
    """The columns that vary come first in `columns`, whose last item counts them.

    `out` gets their units, and then each scatter's weight times those.
    """
    weights, shares, origins, offsets, squares = moments
    for _ in job:
        total = 0.0
        for label in range(len(weights)):
            total += weights[label]
        centre_means(origins, offsets, shares, out[0], gaps)
        count = 0
        for at in range(out.shape[1]):
            within = between = 0.0
            for label in range(len(weights)):
                within += squares[label, at] if label < len(squares) else 0
                between += shares[label] * gaps[label, at] ** 2 if weights[label] > 0 else 0
            within /= total
            if within + between != 0:
                is_spread = within > 1e-200 * between or not between < math.inf
                unit = math.sqrt(within + 0 * between if is_spread else between)
                columns[count], out[0, count], count = at, unit, count + 1
        centre_means(origins, offsets, priors, out[1], gaps)
        for label in range(len(squares)):
            weight = weights[label] if len(squares) == len(weights) else total
            for at in range(count):
                out[1 + label, at] = (weight if weight > 0 else 1) * out[0, at]
        columns[-1] = count


def standardised(moments: ClassMoments, priors: Array) -> Standardised:
    scatters, is_full, width = (
        moments.scatters,
        moments.scatters.ndim == 3,
        moments.origins.shape[1],
    )
    squares = (scatters.diagonal(0, 1, 2) if is_full else scatters).copy()
    columns, gaps = np.empty(width + 1, np.intp), np.empty((len(priors), width))
    out, parts = (
        np.empty((1 + len(squares), width)),
        (moments.weights.copy(), moments.shares, *moments.mean_parts()),
    )
    _find_units(1, 0, (*parts, squares), np.array(priors), columns, gaps, out)
    columns = columns[: columns[-1]]
    if len(columns) < width:
        out, gaps = out[:, : len(columns)], gaps[:, columns]
        scatters = moments.of_columns(columns).scatters
    if len(columns) and not greatest(out) < math.inf:
        raise out_of_range("X or sample_weight")
    with in_range("X or sample_weight"):
        covariances = scatters / (out[1:, :, None] if is_full else out[1:])
        covariances /= out[0]
        return Standardised(columns, out[0], gaps / out[0], covariances)


def shrunk(
    covariances: Array, shrinkage: float, is_present: Array | bool = True, unseen: int = 0
) -> tuple[Array, Array]:
    """Each moved toward a sphere of its own size, by `shrinkage` or, if singular, by enough.

    Also gives those amounts. There may be `unseen` more directions, in which nothing varies.
    """
    is_full, width = covariances.ndim == 3, covariances.shape[1]
    variances = np.einsum("cii->ci", covariances) if is_full else covariances
    sizes = variances.sum(axis=1) / (width + unseen)
    amounts = np.full(len(sizes), shrinkage)
    if shrinkage < 1e-8:
        flat = nullities(covariances) if is_full else (variances == 0).sum(axis=1)
        flat += unseen
        if flat.any():
            enough = (flat / (width + unseen)).clip(_LEAST_SHRINKAGE, _MOST_SHRINKAGE)
            amounts = np.where(flat, enough, amounts)
        # A covariance that only just has full rank would lose every row to a shrunk one.
        if is_full and (flat * is_present).any() and not flat.all():
            amounts = np.maximum(amounts, _LEAST_SHRINKAGE * are_nearly_flat(covariances, 0.01))
    if not amounts.any():
        return covariances, amounts
    sphere = (amounts * np.where(sizes > 0, sizes, 1))[:, None]
    if not is_full:
        return covariances * (1 - amounts[:, None]) + sphere, amounts
    return covariances * (1 - amounts[:, None, None]) + sphere[..., None] * np.eye(width), amounts


def without_redundancy(standard: Standardised, moments: ClassMoments) -> Standardised:
    """Less the columns that are linear combinations of others, if the rows suffice to tell."""
    columns, units, gaps, covariances = standard
    if not nullities(covariances).all():
        return standard
    present = gaps[moments.weights > 0]
    kept = independent_columns(covariances.mean(axis=0), present - present[0])
    covariances = covariances[:, kept][:, :, kept]
    # With few rows, columns are combinations of others by chance. The rest are then still flat.
    if nullities(covariances.sum(axis=0, keepdims=True)).any():
        return standard
    return Standardised(columns[kept], units[kept], gaps[:, kept], covariances)


@in_range("X")
def gaussian_model(
    moments: ClassMoments, priors: Array, kind: str, shrinkage: float = 0.0
) -> tuple[Model, Array]:
    """The discriminants for rows in the user's units, and each covariance's shrinkage."""
    (n_classes, width), standard = moments.origins.shape, standardised(moments, priors)
    with np.errstate(divide="ignore"):
        constants = np.log(np.where(moments.weights > 0, priors, 0))
    centre, weights = moments.centred(priors)[0] / moments.scale, np.zeros((n_classes, width))
    if not len(standard.columns):
        return Linear(centre, weights, constants), np.zeros(len(moments.scatters))
    with contextlib.nullcontext() if kind == "diagonal" else serial_blas():
        if kind != "diagonal" and not shrinkage:
            standard = without_redundancy(standard, moments)
        columns, units, gaps, covariances = standard
        covariances, amounts = shrunk(covariances, shrinkage, moments.weights > 0)
        units, means = units / moments.scale, moments.means / moments.scale
        if kind == "diagonal":
            weights[:, columns] = 1 / np.sqrt(covariances) / units
            return Diagonal(means, weights, constants - np.log(covariances).sum(1) / 2), amounts
        factors = inverse_factors(covariances)
        if kind == "pooled":
            whitened = gaps * (moments.weights > 0)[:, None] @ factors[0].T
            weights[:, columns] = whitened @ factors[0] / units
            return Linear(centre, weights, constants - (whitened**2).sum(axis=1) / 2), amounts
    weights = np.zeros((n_classes, -(-width // 8) * 8, width))
    weights[:, columns[:, None], columns] = factors / units
    return Quadratic(
        means, weights, constants + np.log(np.einsum("cii->ci", factors)).sum(1)
    ), amounts
