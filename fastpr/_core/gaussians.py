"""Gaussian classes from their moments, as discriminants: the log of prior times density."""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from fastpr._core.checks import Array, greatest, in_range
from fastpr._core.class_moments import ClassMoments
from fastpr._core.class_space import ClassSpace, Standardised, class_space, standardised
from fastpr._core.linalg import FAINT, inverse_factors, ranks
from fastpr._core.resolved import Resolved, scatter_weights
from fastpr._core.shears import APPLIED, FITTED
from fastpr._core.shrinkage import NEGLIGIBLE, Evidence, is_given, shrunk
from fastpr._core.staged import StagedModel, plain_stages
from fastpr._core.threads import serial_blas

# In deviations. Linear discriminants of classes further apart cancel more than seven digits.
_FAR = 3e3


def space_for(
    resolved: Resolved, priors: Array, raw: Standardised, shrinkage: float | None
) -> ClassSpace:
    """Shrinkage that is asked for swamps all that the plain moments lose."""
    if is_given(shrinkage):
        return ClassSpace(resolved.moments, raw)
    return class_space(resolved, priors, raw)


def rows_behind(moments: ClassMoments) -> Array:
    """Each covariance's rows. A pooled one loses a row for each further mean."""
    rows = moments.copies
    is_pooled = len(moments.scatters) < len(rows)
    return np.maximum(rows - 1, 0).sum(keepdims=True) + 1 if is_pooled else rows


def evidence_of(resolved: Resolved, space: ClassSpace, n_columns: int) -> Evidence:
    weights, rows = scatter_weights(resolved.moments), rows_behind(resolved.moments)
    return Evidence(weights, rows, resolved.ranks, len(space.standard.units), n_columns)


def _triangles(weights: Array) -> Array:
    """Lower triangles that give each row the same length as these weights, padded for the tile."""
    count, height, width = weights.shape
    out = np.zeros((count, -(-width // 8) * 8, width))
    ends = width - 1 - np.asarray(weights[..., ::-1].any(axis=0)).argmax(axis=1)
    if (ends[1:] > ends[:-1]).all():
        out[:, ends] = weights
    else:
        out[:, width - height : width] = np.flip(np.linalg.qr(weights[..., ::-1], "r"), (1, 2))
    return out


class _Fit(NamedTuple):
    resolved: Resolved
    space: ClassSpace
    priors: Array
    constants: Array  # the logarithms of the priors
    covariances: Array  # shrunk
    amounts: Array

    def in_inputs(self, weights: Array) -> Array:
        """From the standard coordinates to the model's inputs."""
        return self.space.in_inputs(weights, self.resolved.width)

    def built(self, discriminants: Any, linear: Any = None) -> StagedModel:
        stages = () if self.space.basis is None else plain_stages(self.resolved.stages)
        return StagedModel(discriminants, stages, (), linear)

    def input_moments(self) -> ClassMoments:
        resolved = self.resolved
        if self.space.basis is None or not resolved.stages:
            return resolved.moments
        return resolved.under(resolved.inner_basis())


def _means(moments: ClassMoments) -> Array:
    return moments.means / moments.scale


def _diagonal(fit: _Fit) -> StagedModel:
    weights = fit.in_inputs(1 / np.sqrt(fit.covariances))
    return StagedModel(
        (_means(fit.resolved.moments), weights, fit.constants - np.log(fit.covariances).sum(1) / 2)
    )


def _pooled(fit: _Fit) -> StagedModel:
    factor, moments = inverse_factors(fit.covariances)[0], fit.input_moments()
    whitened = fit.space.standard.gaps * (moments.weights > 0)[:, None] @ factor.T
    squares = (whitened**2).sum(axis=1)
    centre = moments.centred(fit.priors)[0] / moments.scale
    linear = centre, fit.in_inputs(whitened @ factor), fit.constants - squares / 2
    if len(squares) < 3 or greatest(squares) < _FAR**2:
        return fit.built(linear)
    weights = _triangles(fit.in_inputs(factor[None])).repeat(len(squares), axis=0)
    return fit.built((_means(moments), weights, fit.constants), linear)


def _full(fit: _Fit) -> StagedModel:
    resolved, width = fit.resolved, fit.covariances.shape[1]
    if resolved.own is not None or fit.space.basis is not None:
        is_faint = (ranks(fit.covariances, FAINT) < width) & (fit.amounts < NEGLIGIBLE)
        if is_faint.any():
            return _each_sheared(fit, is_faint)
    factors = inverse_factors(fit.covariances)
    constants = fit.constants + np.log(np.einsum("cii->ci", factors)).sum(1)
    return fit.built((_means(fit.input_moments()), _triangles(fit.in_inputs(factors)), constants))


def _each_sheared(fit: _Fit, is_faint: Array) -> StagedModel:
    """For classes that are nearly singular each in its own way."""
    resolved, (columns, units, *_) = fit.resolved.factored(), fit.space.standard
    moments, width, own = resolved.moments, resolved.width, resolved.coordinates()
    start = resolved.inner_basis()[:, columns] if fit.space.basis is None else fit.space.basis
    bases, covariances = start[None].repeat(len(is_faint), axis=0), fit.covariances.copy()
    # The shears that were fitted serve as they are, unless the rows are projected first.
    is_fitted = np.count_nonzero(start[-width:]) == start.shape[1]
    for label in np.flatnonzero(is_faint):
        shear = own.shears[label]
        if is_fitted and shear is not None:
            bases[label] = resolved.inner_basis() @ shear @ start[-width:]
        found = resolved.mixture(bases[label], np.arange(len(is_faint)) == label)
        bases[label], factor = found.shear, found.factor / units
        covariances[label] = factor.T @ factor / moments.weights[label]
    factors = inverse_factors(covariances)
    constants = fit.constants + np.log(np.einsum("cii->ci", factors)).sum(1)
    weights = _triangles(factors / (units / moments.scale))
    stage = resolved.next_stage(start, FITTED if is_fitted else APPLIED)
    last = (stage._replace(shear=basis[-width:]) for basis in bases)
    discriminants = _means(resolved.under(bases)), weights, constants
    return StagedModel(discriminants, plain_stages(resolved.stages), plain_stages(last))


@in_range("X")
def gaussian_model(
    resolved: Resolved, priors: Array, kind: str, shrinkage: float | None = 0.0
) -> tuple[StagedModel, Array]:
    """The classes, for rows in the user's units, and each covariance's shrinkage."""
    moments = resolved.moments
    raw = standardised(moments, priors)
    with np.errstate(divide="ignore"):
        constants = np.log(np.where(moments.weights > 0, priors, 0))
    if not len(raw.columns):
        flat = moments.centred(priors)[0] / moments.scale, np.zeros(moments.origins.shape)
        return StagedModel((*flat, constants)), np.zeros(len(moments.scatters))
    with contextlib.nullcontext() if kind == "diagonal" else serial_blas():
        space = space_for(resolved, priors, raw, shrinkage)
        evidence = evidence_of(resolved, space, len(raw.columns))
        covariances, amounts = shrunk(space.standard.covariances, shrinkage, evidence, space.sphere)
        build = {"diagonal": _diagonal, "pooled": _pooled, "full": _full}[kind]
        return build(_Fit(resolved, space, priors, constants, covariances, amounts)), amounts
