"""Class moments from the rows, which are read again under shears if their ranks are in doubt."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastpr._core.blocks import Block
from fastpr._core.checks import FLOAT32, Array, frozen, result_type
from fastpr._core.class_moments import (
    ClassMoments,
    block_moments,
    merge_moments,
    moments_and_source,
)
from fastpr._core.data import computed_once, is_dask
from fastpr._core.integers import find_origin, may_round
from fastpr._core.points import Points
from fastpr._core.resolved import (
    ERROR_64,
    Factors,
    Resolved,
    from_moments,
    most_ranks,
    scatter_weights,
)
from fastpr._core.shears import CARRIED, ShearSearch, Stage, anchor_of, sheared, staged, unshear
from fastpr._core.threads import serial_blas

_SAMPLE_ROWS = 256
_CHUNK_ITEMS = 1 << 20


def with_origin(rows: Any, codes: Any, weights: Any) -> tuple[Any, Any, Any, Array | None]:
    """The same, with a known number of rows, and then the rows' origin."""
    if may_round(rows.dtype) or math.isnan(rows.shape[0]):  # either would be a pass of its own
        rows, codes, weights = computed_once(rows, codes, weights)
    return rows, codes, weights, find_origin(rows)


def rounding_error(rows: Any) -> float:
    """The relative error of a value of their type that was computed from a few others."""
    return float(np.finfo(np.float32).eps) if result_type(rows) == FLOAT32 else ERROR_64


def _block_sample(block: Block) -> Array:
    points = block.points
    rows = np.flatnonzero(block.weights) if len(block.weights) else np.arange(points.n_rows)
    return points.take(rows[:: max(1, len(rows) // _SAMPLE_ROWS)])


def _join_samples(first: Array, second: Array) -> Array:
    both = np.concatenate([first, second])
    return both[:: 1 + len(both) // (4 * _SAMPLE_ROWS)]


def _block_under(
    block: Block, n_classes: int, kind: str, shared: list[Stage], own: dict[int, Stage]
) -> ClassMoments:
    """The moments after the `shared` stages, of which a class may have its `own` too."""
    labels, width = block.labels(n_classes), block.points.n_features
    size = max(_CHUNK_ITEMS // width, 8 * width * (n_classes if kind == "full" else 1))

    def chunk_moments(top: int) -> ClassMoments:
        span, points = slice(top, top + size), block.points.span(top, top + size)
        is_direct = shared and not (len(points.index) or len(points.gains))
        rows = staged(points.values if is_direct else points.take(slice(None)), shared)
        for label, stage in own.items():
            members = np.flatnonzero(labels[span] == label)
            rows[members] = staged(rows.take(members, axis=0), [stage])
        targets = labels[span] if len(labels) else None
        chunk = Block(0, Points(frozen(rows)), block.weights[span], targets)
        return block_moments(chunk, n_classes, kind)

    return functools.reduce(merge_moments, map(chunk_moments, range(0, block.points.n_rows, size)))


def _about_zero(moments: ClassMoments) -> ClassMoments:
    lifts = moments.means * np.sqrt(moments.weights)[:, None]
    squares = lifts**2 if moments.scatters.ndim == 2 else lifts[..., None] * lifts[:, None]
    return moments._replace(
        origins=np.zeros(lifts.shape),
        offsets=np.zeros(lifts.shape),
        scatters=moments.scatters + squares,
        counts=moments.counts + 1,  # no direction is spent on the mean
    )


def _unless_identity(search: ShearSearch) -> Array | None:
    """The search's shear, from the inner coordinates that it started in."""
    shear = search.shear[-search.shear.shape[1] :]
    return None if np.count_nonzero(shear) == len(shear) else shear


def _stepped(
    searches: list[ShearSearch],
    moments: ClassMoments,
    scatters_of: Callable[[ClassMoments], Array],
    measure: Callable[[], ClassMoments],
) -> ClassMoments:
    """Take the searches to their end, with one pass a round, and give the last moments."""
    while True:
        with serial_blas():
            for search, scatter in zip(searches, scatters_of(moments), strict=True):
                search.step(scatter)
        if all(search.is_done for search in searches):
            return moments
        moments = measure()


class Measured:
    """The plain `moments` of some rows, and the means to resolve them if that is needed.

    Arguments are as for `class_moments`. The rows of an `earlier` result count too. Unless
    `is_centred`, the one scatter is taken about zero, and the mean is given as zero.
    """

    def __init__(
        self,
        rows: Any,
        kind: str,
        codes: Any = None,
        n_classes: int = 1,
        sample_weight: Any = None,
        origin: Array | None = None,
        earlier: Resolved | None = None,
        is_centred: bool = True,
    ) -> None:
        self._arguments = rows, kind, codes, n_classes, sample_weight, origin
        self._earlier = earlier
        self._is_centred = is_centred
        self._batch, self._source = moments_and_source(*self._arguments)
        self.moments = self._joined(self._batch, earlier and earlier.moments)

    def _joined(self, batch: ClassMoments, earlier: ClassMoments | None) -> ClassMoments:
        moments = batch if earlier is None else merge_moments(earlier, batch)
        return moments if self._is_centred else _about_zero(moments)

    def resolved(self) -> Resolved:
        rows, kind, codes, n_classes, weights, origin = self._arguments
        with contextlib.nullcontext() if kind == "diagonal" else serial_blas():
            plain = from_moments(self.moments)
        error, tilt = rounding_error(rows), plain.tilt * plain.is_settled
        if self._earlier is not None:
            error, tilt = max(error, self._earlier.error), max(tilt, self._earlier.tilt)
        plain = plain._replace(error=error, tilt=tilt)
        if plain.is_settled:
            return plain
        if is_dask(rows):  # several passes follow
            rows, codes, weights = computed_once(rows, codes, weights)
            self._arguments = rows, kind, codes, n_classes, weights, origin
            self._batch, self._source = moments_and_source(*self._arguments)
        try:
            return self._by_class(*self._shared(self._anchored(plain)))
        finally:
            self._source.drop_state()

    def _anchored(self, plain: Resolved) -> Resolved:
        """Later rows go through the stages of the earlier ones, so that both are moved alike."""
        earlier = self._earlier
        if earlier is not None and earlier.anchor is not None:
            frame = earlier.anchor, earlier.stages, earlier.inverse
            return plain._replace(anchor=frame[0], stages=frame[1], inverse=frame[2])
        anchor = anchor_of(self._source.reduce(_block_sample, _join_samples) / self._batch.scale)
        anchor = anchor._replace(row=anchor.row * self._is_centred)
        with serial_blas():
            self._earlier = earlier and earlier._replace(anchor=anchor).factored()
        return plain._replace(anchor=anchor)

    def _measure(self, frame: Resolved, own: list[Array | None]) -> ClassMoments:
        """In the inner coordinates of `frame`, and then under each class's `own` shear."""
        batch, earlier, anchor = self._batch, self._earlier, frame.inner_anchor()
        shared = [Stage(shear, place * batch.scale) for shear, place in frame.stages]
        each = {
            label: Stage(shear, anchor * batch.scale)
            for label, shear in enumerate(own)
            if shear is not None
        }
        options = len(batch.weights), self._arguments[1], shared, each
        found = self._source.reduce(_block_under, merge_moments, *options)
        found = found._replace(scale=batch.scale, weight_scale=batch.weight_scale)
        if earlier is None:
            return self._joined(found, None)
        is_extended = len(frame.stages) > len(earlier.stages)
        step = frame.stages[-1].shear if is_extended else np.eye(frame.width)
        bases = [step if shear is None else sheared(step, shear, None, CARRIED) for shear in own]
        with serial_blas():
            return self._joined(found, earlier.under(np.array(bases)))

    def _shared(self, frame: Resolved) -> tuple[Resolved, ClassMoments, ShearSearch]:
        """With one more stage, if the pooled scatter needs it; the moments then; and the search."""
        moments, anchor = frame.moments, frame.inner_anchor()
        totals = moments.weights.sum(), most_ranks(moments).sum()
        search = ShearSearch(frame.inner_basis(), frame.rounding(), *totals)

        def extended() -> Resolved:
            shear = _unless_identity(search)
            more = () if shear is None else (Stage(shear.copy(), anchor),)
            return frame._replace(stages=frame.stages + more)

        def measure() -> ClassMoments:
            return self._measure(extended(), [None] * len(moments.scatters))

        first = measure() if frame.stages else moments
        found = _stepped([search], first, lambda own: own.scatters.sum(0, keepdims=True), measure)
        shear = _unless_identity(search)
        if shear is None:
            return frame, found, search
        inverse = unshear(shear)
        if frame.inverse is not None:
            inverse = sheared(inverse, frame.inverse, None, CARRIED)
        return extended()._replace(inverse=inverse), found, search

    def _by_class(self, frame: Resolved, moments: ClassMoments, pooled: ShearSearch) -> Resolved:
        """`moments` are in the inner coordinates."""
        searches, shears = [pooled], list[Array | None]([None])
        if len(moments.scatters) > 1:
            start, rounding = frame.inner_basis(), frame.rounding()
            limits = zip(scatter_weights(frame.moments), most_ranks(moments), strict=True)
            searches = [ShearSearch(start, rounding, weight, most) for weight, most in limits]

            def measure() -> ClassMoments:
                return self._measure(frame, list(map(_unless_identity, searches)))

            moments = _stepped(searches, moments, lambda own: own.scatters, measure)
            shears = list(map(_unless_identity, searches))
        inverses = [None if shear is None else unshear(shear) for shear in shears]
        factors = [search.factor for search in searches]
        kept = [search.kept for search in searches]
        own = Factors(moments.origins, moments.offsets, shears, inverses, factors, kept)
        tilt = max(frame.tilt, max(search.tilt for search in searches))
        return frame._replace(
            ranks=np.array(list(map(len, kept))), is_settled=True, tilt=tilt, own=own
        )


def resolved_moments(*arguments: Any) -> Resolved:
    """`Measured(...).resolved()`."""
    return Measured(*arguments).resolved()
