"""Class moments that can tell a small variance from none.

Most data needs only the plain moments. Otherwise the rows were read again under shears (see
`shears` and `measured`): first one that all the classes share, whose results are the "inner"
coordinates, and then one of its own for any class that needs it. From those, any mix of the columns
can be measured without the rows.

Such a mix is a basis: a matrix with a column for each new coordinate. Its first rows weigh the
user's columns. If there are inner coordinates, as many more rows weigh those, and give the same mix
with digits that the first rows cannot hold. Column operations keep the two parts in step.
"""

from typing import Any, NamedTuple

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.class_moments import ClassMoments
from fastpr._core.linalg import FAINT, ranks, semidefinite_factor
from fastpr._core.shears import (
    CARRIED,
    FITTED,
    TILT,
    Anchor,
    Rounding,
    ShearSearch,
    Stage,
    rounding_of,
    sheared,
    staged,
)

ERROR_64 = 8 * float(np.finfo(np.float64).eps)  # relative, of a value computed from a few others
_BLIND_ERROR = 1e-9  # as `TILT`, for a factor from moments that are nearly singular


class Factors(NamedTuple):
    """The moments in each scatter's own coordinates. Lists have an entry for each scatter."""

    origins: Array
    offsets: Array
    shears: list[Array | None]  # from the inner coordinates. None is the identity
    inverses: list[Array | None]
    factors: list[Array]  # with a row for each direction that varies
    kept: list[Array]  # the columns in which the factor is triangular


class Resolved(NamedTuple):
    """Call the methods under `serial_blas`."""

    moments: ClassMoments  # plain: right in each entry, but not in every direction
    ranks: Array  # of each scatter
    is_settled: bool  # the ranks are known to be those of the rows
    error: float = ERROR_64  # relative, of the rows' values
    tilt: float = 0.0  # relative to the spread, of the factors
    anchor: Anchor | None = None  # in the user's units, less any origin
    stages: tuple[Stage, ...] = ()  # to the inner coordinates, in the same units
    inverse: Array | None = None  # of all the stages
    peaks: Array | None = None  # each inner coordinate's greatest fill value, or zero
    own: Factors | None = None  # None if the plain moments will do

    def coordinates(self) -> Factors:
        """`own`, or the same for plain moments."""
        if self.own is not None:
            return self.own
        moments = self.moments
        identities: list[Array | None] = [None] * len(moments.scatters)
        kept, factors = zip(*map(semidefinite_factor, moments.scatters, self.ranks), strict=True)
        parts = identities, identities, list(factors), list(kept)
        return Factors(moments.origins, moments.offsets, *parts)

    def factored(self) -> "Resolved":
        """The same, ready for many changes of coordinates."""
        return self._replace(own=self.coordinates())

    @property
    def width(self) -> int:
        return int(self.moments.origins.shape[1])

    def picking(self, columns: Array) -> Array:
        """The basis of some of the user's columns."""
        picked = (np.arange(self.width)[:, None] == columns).astype(float)
        return picked if self.inverse is None else np.vstack([picked, self.inverse[:, columns]])

    def inner_basis(self) -> Array:
        """The basis of the inner coordinates."""
        identity = np.eye(self.width)
        if not self.stages:
            return identity
        shear = self.stages[0].shear
        for stage in self.stages[1:]:
            shear = sheared(shear, stage.shear)
        return np.vstack([shear, identity])

    def next_stage(self, shear: Array, tolerance: float = FITTED, is_shared: bool = False) -> Stage:
        """One that starts from the inner coordinates, in the user's units.

        Only the first that all the classes share moves the flags, so their means stay comparable.
        """
        anchor, tilts = np.zeros((2, self.width))
        shifts = None
        if self.anchor is not None:
            anchor = staged(self.anchor.row[None], self.stages)[0]
            if is_shared and not self.stages:
                shifts = self.anchor.flags
                anchor = anchor - shifts
        if self.peaks is not None:
            np.divide(anchor, self.peaks, out=tilts, where=self.peaks != 0)
        return Stage(shear, anchor, tilts, tolerance, shifts)

    def less_flags(self, shifts: Array) -> "Resolved":
        """Moments that have no stage yet, of the rows less `shifts`, in the user's units."""
        own, moved = self.coordinates(), shifts[None] * self.moments.scale
        moves = [moved if shear is None else sheared(moved, shear) for shear in own.shears]
        assert self.anchor is not None
        anchor = self.anchor._replace(row=self.anchor.row - shifts)
        return self._replace(
            anchor=anchor, own=own._replace(origins=own.origins - np.vstack(moves))
        )

    def rounding(self) -> Rounding:
        moments = self.moments
        variances = np.einsum("cii->i", moments.scatters) / moments.weights.sum()
        magnitudes = np.sqrt(variances + np.einsum("c,ci->i", moments.shares, moments.means**2))
        errors = self.error * magnitudes + self.tilt * np.sqrt(variances)
        if self.anchor is None:
            return Rounding(errors, 0 * errors, 0 * errors)
        return rounding_of(errors, magnitudes, self.anchor, moments.scale)

    def _step(self, own: Factors, group: int, basis: Array) -> tuple[Array, float]:
        """From a scatter's own coordinates to the basis, and the tolerance for what cancels."""
        inner, inverse = basis[-self.width :], own.inverses[group]
        if inverse is None:
            return inner, CARRIED * bool(self.tilt)
        return sheared(inverse, inner, CARRIED), CARRIED

    def factor_under(self, basis: Array, group: int) -> Array:
        """Rows whose scatter is one of the scatters, in a basis."""
        own = self.coordinates()
        step, tolerance = self._step(own, group, basis)
        return sheared(own.factors[group], step, tolerance)

    def under(self, bases: Array) -> ClassMoments:
        """The moments in a basis, or in one for each scatter."""
        own = self.coordinates()
        bases = np.broadcast_to(bases, (len(own.factors), *bases.shape[-2:]))
        origins, offsets = np.empty((2, len(own.origins), bases.shape[2]))
        scatters = np.empty((len(bases), bases.shape[2], bases.shape[2]))
        for group, basis in enumerate(bases):
            classes = slice(group, group + 1 if len(bases) > 1 else None)
            step, tolerance = self._step(own, group, basis)
            if tolerance and own.shears[group] is None:  # an origin may be a row of fill values
                stage = self.next_stage(step, tolerance)
                stage = stage.scaled(self.moments.scale)
                origins[classes] = stage.apply(own.origins[classes])
            else:
                origins[classes] = sheared(own.origins[classes], step, tolerance)
            count = len(origins[classes])
            moves = np.concatenate([own.offsets[classes], own.factors[group]])
            moves = sheared(moves, step, tolerance)
            offsets[classes] = moves[:count]
            scatters[group] = moves[count:].T @ moves[count:]
        return self.moments._replace(origins=origins, offsets=offsets, scatters=scatters)

    def mixture(
        self,
        start: Array,
        multiples: Array,
        priors: Array | None = None,
        ridges: Array | None = None,
        sources: Array | None = None,
    ) -> ShearSearch:
        """Resolve a sum of multiples of the scatters, from the basis `start`.

        With `priors`, the covariance of the class means is added, and so are the squares of any
        `ridges` to the diagonal. `sources` is as in `ShearSearch`.
        """
        moments, groups = self.moments, np.flatnonzero(multiples).tolist()

        def scatter_under(basis: Array) -> Array:
            parts = [self.factor_under(basis, at) * multiples[at] ** 0.5 for at in groups]
            if priors is not None:
                parts.append(self.under(basis).centred(priors)[1] * np.sqrt(priors)[:, None])
            if ridges is not None:
                parts.append(ridges[:, None] * basis[: self.width])
            rows = np.concatenate(parts)
            return rows.T @ rows

        weight = multiples @ scatter_weights(moments) + (priors is not None)
        most_rank = most_ranks(moments)[groups].sum() + (0 if priors is None else len(priors) - 1)
        most_rank += 0 if ridges is None else len(ridges)
        return ShearSearch(start, self.rounding(), weight, most_rank, sources).finish(scatter_under)

    def of_classes(self, is_kept: Array) -> "Resolved":
        if is_kept.all():
            return self
        groups = np.flatnonzero(is_kept) if len(self.ranks) == len(is_kept) else [0]
        own = self.own
        if own is not None:
            lists: Any = ([part[group] for group in groups] for part in own[2:])
            own = Factors(own.origins[is_kept], own.offsets[is_kept], *lists)
        moments = self.moments.of_classes(is_kept)
        return self._replace(moments=moments, ranks=self.ranks[groups], own=own)

    def stored(self) -> dict[str, Any]:
        """As plain containers and arrays, so that a pickle names no private class."""
        return self._asdict() | {
            "moments": self.moments._asdict(),
            "anchor": self.anchor and self.anchor._asdict(),
            "stages": [stage._asdict() for stage in self.stages],
            "own": self.own and self.own._asdict(),
        }


def restored(stored: dict[str, Any]) -> Resolved:
    """The inverse of `Resolved.stored`."""
    return Resolved(**stored)._replace(
        moments=ClassMoments(**stored["moments"]),
        anchor=stored["anchor"] and Anchor(**stored["anchor"]),
        stages=tuple(Stage(**stage) for stage in stored["stages"]),
        own=stored["own"] and Factors(**stored["own"]),
    )


def scatter_weights(moments: ClassMoments) -> Array:
    """The weight of the rows behind each scatter."""
    is_pooled = len(moments.scatters) < len(moments.weights)
    return moments.weights.sum(keepdims=True) if is_pooled else moments.weights


def most_ranks(moments: ClassMoments) -> Array:
    """The greatest rank that each scatter's rows allow."""
    spare = np.maximum(moments.counts - 1, 0)
    return spare if len(moments.scatters) == len(spare) else spare.sum(keepdims=True)


def _has_all_rank(scatters: Array, found: Array, most: Array) -> bool:
    varying = np.count_nonzero(scatters.diagonal(0, 1, 2), axis=1)
    return bool((found >= np.minimum(varying, most)).all())


def from_moments(moments: ClassMoments) -> Resolved:
    """Settled if each scatter, and their sum, has all the rank that its columns and rows allow.

    Otherwise any direction that the moments cannot resolve counts as flat.
    """
    scatters, most = moments.scatters, most_ranks(moments)
    if scatters.ndim == 2:
        return Resolved(moments, np.count_nonzero(scatters, axis=1), True)
    found = ranks(scatters, FAINT)
    if _has_all_rank(scatters, found, np.array(np.inf)):
        return Resolved(moments, found, True)
    is_settled = _has_all_rank(scatters, found, most)
    if is_settled and len(scatters) > 1:
        pooled = scatters.sum(axis=0, keepdims=True)
        is_settled = _has_all_rank(pooled, ranks(pooled, FAINT), most.sum())
    return Resolved(moments, found, is_settled, tilt=TILT if is_settled else _BLIND_ERROR)
