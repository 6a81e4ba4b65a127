"""The Gaussian criteria of one subset, from factors that keep the digits that moments lose.

It takes about a millisecond a subset, so it serves only those that the sweep cannot vouch for.
Subsets are given as `start`, their basis (see `resolved`). Call under `serial_blas`.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy  # its submodules load when they are first used

from fastpr._core.checks import Array
from fastpr._core.class_moments import ClassMoments
from fastpr._core.resolved import Resolved, scatter_weights
from fastpr._core.shears import ShearSearch
from fastpr.features._forms import class_pairs, pair_weights

_MARGIN = 4.0  # times the rounding


class SingularError(Exception):
    """Holds the number of the class whose covariance is singular, or 0 for the pooled one."""


class Covariance(NamedTuple):
    shear: Array
    kept: Array
    upper: Array  # its Cholesky factor, in the sheared columns that are kept

    @property
    def log_determinant(self) -> float:
        return float(2 * np.log(self.upper.diagonal()).sum())

    def squared_lengths(self, rows: Array) -> float:
        """The sum of the squared Mahalanobis lengths of sheared rows."""
        whitened = scipy.linalg.solve_triangular(self.upper, rows[:, self.kept].T, trans="T")
        return float(np.square(whitened).sum())


def _regular(found: ShearSearch, group: int = 0) -> Covariance:
    if len(found.kept) < found.shear.shape[1]:
        raise SingularError(group)
    return Covariance(found.shear, found.kept, found.factor[:, found.kept])


class FactoredClasses:
    def __init__(self, resolved: Resolved, priors: Array, ridges: Array | None) -> None:
        """`ridges` are the deviations that a ridge adds to the columns."""
        self.resolved = resolved.factored()
        self._priors = priors
        self._weights = scatter_weights(resolved.moments)
        self._shares = priors if len(self._weights) == len(priors) else np.ones(1)
        self._ridges = ridges

    def mixture(
        self, start: Array, shares: Array, has_means: bool = False, sources: Array | None = None
    ) -> ShearSearch:
        """A mix of the classes' covariances, and on request of that of their means."""
        priors = self._priors if has_means else None
        ridges = self._ridges if shares.any() else None
        return self.resolved.mixture(start, shares / self._weights, priors, ridges, sources)

    def pooled(self, start: Array, has_means: bool, sources: Array | None = None) -> ShearSearch:
        return self.mixture(start, self._shares, has_means, sources)

    def terms(self, shear: Array, start: Array) -> Array:
        """The deviation of each column of `start` as a term of each sheared column."""
        moments, width = self.resolved.moments, self.resolved.width
        within = np.einsum("cii->i", moments.scatters) / moments.weights.sum()
        deviations = np.sqrt(within + self._priors @ moments.centred(self._priors)[1] ** 2)
        return (np.abs(shear[:width]) * deviations[:, None])[start[:width].argmax(axis=0)]

    def relations(self, total: ShearSearch, start: Array) -> Array:
        """For each mix that is constant, flags of the columns of `start` that it cannot do without.

        It can do without one whose term adds only rounding to what the other columns give.
        """
        places, kept = start[: self.resolved.width].argmax(axis=0), total.kept
        flat = total.null_vectors()
        whitener = scipy.linalg.solve_triangular(
            total.factor[:, kept], total.shear[places[kept]][:, kept].T, trans="T"
        )
        own_deviations = np.full(len(places), math.inf)
        own_deviations[kept] = 1 / np.linalg.norm(whitener, axis=0)
        least = _MARGIN * self.resolved.rounding().after(flat) / own_deviations[:, None]
        return (np.abs(flat[places]) > least).T

    def without_rounding(self, basis: Array) -> ClassMoments:
        """The moments in a basis, with zeros for any column in which a class has only rounding."""
        moments = self.resolved.under(basis)
        variances = moments.scatters.diagonal(0, 1, 2) / self._weights[:, None]
        is_real = variances.min(axis=0) > self.resolved.rounding().after(basis) ** 2
        scatters = moments.scatters * is_real * is_real[:, None]
        origins, offsets = moments.origins * is_real, moments.offsets * is_real
        return moments._replace(origins=origins, offsets=offsets, scatters=scatters)

    def _between(self, covariance: Covariance) -> float:
        gaps = self.resolved.under(covariance.shear).centred(self._priors)[1]
        return covariance.squared_lengths(gaps * np.sqrt(self._priors)[:, None])

    def scatter_score(self, name: str, start: Array) -> float:
        """Of independent columns. For "wilks" it is the logarithm."""
        if name == "pillai":
            return self._between(_regular(self.pooled(start, True)))
        within = _regular(self.pooled(start, False))
        if name == "fisher":
            return self._between(within)
        return _regular(self.pooled(start, True)).log_determinant - within.log_determinant

    def determinant_ratio(self, start: Array) -> float:
        try:
            between = _regular(self.mixture(start, self._shares * 0, True))
        except SingularError:
            return 0.0
        try:
            within = _regular(self.pooled(start, False))
        except SingularError:
            return math.inf
        return math.exp(min(between.log_determinant - within.log_determinant, 709))

    def _classes(self, start: Array) -> list[Covariance]:
        each = np.eye(len(self._priors))
        return [_regular(self.mixture(start, own), at) for at, own in enumerate(each)]

    def chernoff_distances(self, start: Array, s: float) -> Array:
        """For each pair i < j, of independent columns."""
        logs = [own.log_determinant for own in self._classes(start)]
        found = []
        for i, j in zip(*class_pairs(len(logs)), strict=True):
            shares = np.zeros(len(logs))
            shares[[i, j]] = 1 - s, s
            mixed = _regular(self.mixture(start, shares), i)
            gap = self.resolved.under(mixed.shear).differences([i], [j])
            shapes = mixed.log_determinant - (1 - s) * logs[i] - s * logs[j]
            found.append((s * (1 - s) * mixed.squared_lengths(gap) + shapes) / 2)
        return np.array(found).clip(0)

    def divergences(self, start: Array) -> Array:
        """For each pair i < j, of independent columns."""
        count = len(self._priors)
        table = np.zeros((count, count))
        for i, own in enumerate(self._classes(start)):
            moments = self.resolved.under(own.shear)
            for j in np.flatnonzero(np.arange(count) != i).tolist():
                rows = [self.resolved.factor_under(own.shear, j) / math.sqrt(self._weights[j])]
                rows.append(moments.differences([i], [j]))
                if self._ridges is not None:
                    rows.append(self._ridges[:, None] * own.shear[: len(self._ridges)])
                table[i, j] = own.squared_lengths(np.concatenate(rows)) - start.shape[1]
        return (table + table.T)[class_pairs(count)].clip(0) / 2

    def density_score(self, name: str, start: Array, s: float) -> float:
        """On the sweep's scale, which for Jeffries-Matusita is a soft minimum."""
        weights = pair_weights(self._priors)
        if name == "divergence":
            return float(weights @ self.divergences(start))
        distances = self.chernoff_distances(start, s)
        if name == "jeffries_matusita":
            return float(-scipy.special.logsumexp(-distances, b=weights))
        return float(weights @ distances)
