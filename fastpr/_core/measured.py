"""Class moments from the rows, which are read again under shears if their ranks are in doubt."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator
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
from fastpr._core.continuing import binding_shears, require_continuation
from fastpr._core.data import computed_once, is_dask
from fastpr._core.integers import find_origin, may_round
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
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
_FILL = 1e7  # times a column's typical size. A slope's rounding leaves no trace of a smaller value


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


def _chunks(
    block: Block, stages: list[Stage], least_rows: int = 1
) -> Iterator[tuple[slice, Array]]:
    """Runs of the block's rows in float64, after the stages. With none they may be read-only."""
    size = max(_CHUNK_ITEMS // block.points.n_features, least_rows)
    for top in range(0, block.points.n_rows, size):
        points = block.points.span(top, top + size)
        is_whole = not (len(points.index) or len(points.gains))
        is_direct = is_whole and (stages or points.values.dtype == np.float64)
        rows = points.values if is_direct else points.take(slice(None))
        yield slice(top, top + size), staged(rows, stages)


def _greater(first: Array, second: Array) -> Array:
    return np.where(np.abs(second) > np.abs(first), second, first)


@kernel
def _raise_peaks(job: Job, rows: Array, weights: Array, peaks: Array) -> None:
    for _ in job:
        for row in range(len(rows)):
            if not len(weights) or weights[row] > 0:
                for at in range(len(peaks)):
                    value = rows[row, at]
                    peaks[at] = value if abs(value) > abs(peaks[at]) else peaks[at]


def _block_peaks(block: Block, stages: list[Stage]) -> Array:
    """Each column's value of greatest magnitude, after the stages."""
    peaks = np.zeros(block.points.n_features)
    for span, rows in _chunks(block, stages):
        _raise_peaks(1, 0, frozen(rows), frozen(block.weights[span]), peaks)
    return peaks


def _block_under(
    block: Block, n_classes: int, kind: str, shared: list[Stage], own: dict[int, Stage]
) -> ClassMoments:
    """The moments after the `shared` stages, of which a class may have its `own` too."""
    labels = block.labels(n_classes)

    def chunk_moments(span: slice, rows: Array) -> ClassMoments:
        rows = rows.copy() if own and not shared else rows
        for label, stage in own.items():
            members = np.flatnonzero(labels[span] == label)
            rows[members] = stage.apply(rows.take(members, axis=0))
        targets = labels[span] if len(labels) else None
        chunk = Block(0, Points(frozen(rows)), block.weights[span], targets)
        return block_moments(chunk, n_classes, kind)

    # A chunk's rows must outweigh its scatters, which are merged.
    least_rows = 8 * block.points.n_features * (n_classes if kind == "full" else 1)
    chunks = _chunks(block, shared, least_rows)
    return functools.reduce(merge_moments, itertools.starmap(chunk_moments, chunks))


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


def _levelled_means(
    frame: Resolved, moments: ClassMoments, pooled: ShearSearch
) -> tuple[Array, Array]:
    """Both parts, made equal for all classes in each flat coordinate that only rounding parts.

    A later mix could otherwise take that rounding for a difference between the classes.
    """
    present = np.flatnonzero(moments.weights)
    gaps = np.abs(moments.differences(present, present[0])).max(axis=0)
    with serial_blas():
        is_level = ~pooled.factor.any(axis=0) & (gaps <= 4 * frame.rounding().after(pooled.shear))
    origins = np.where(is_level, moments.origins[present[0]], moments.origins)
    return origins, np.where(is_level, moments.offsets[present[0]], moments.offsets)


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
        earlier = self._earlier
        if earlier is not None:
            error, tilt = max(error, earlier.error), max(tilt, earlier.tilt)
        plain = plain._replace(error=error, tilt=tilt)
        if plain.is_settled:
            return plain
        if is_dask(rows):  # several passes follow
            rows, codes, weights = computed_once(rows, codes, weights)
            self._arguments = rows, kind, codes, n_classes, weights, origin
            self._batch, self._source = moments_and_source(*self._arguments)
        try:
            found = self._by_class(*self._shared(self._anchored(plain)))
        finally:
            self._source.drop_state()
        if earlier is not None:
            with serial_blas():
                require_continuation(earlier, found)
        return found

    def _anchored(self, plain: Resolved) -> Resolved:
        """Later rows go through the stages of the earlier ones, so that both are moved alike."""
        earlier = self._earlier
        sample = self._source.reduce(_block_sample, _join_samples) / self._batch.scale
        with serial_blas():
            anchor = anchor_of(sample)
        if earlier is not None and earlier.anchor is not None:
            faintest = np.minimum(anchor.faintest, earlier.anchor.faintest)
            return plain._replace(
                anchor=earlier.anchor._replace(faintest=faintest),
                stages=earlier.stages,
                inverse=earlier.inverse,
                peaks=earlier.peaks,
            )
        if not self._is_centred:
            anchor = anchor._replace(row=0 * anchor.row, flags=0 * anchor.flags)
        return plain._replace(anchor=anchor)

    def _scaled(self, stage: Stage) -> Stage:
        return stage.scaled(self._batch.scale)

    def _with_peaks(self, frame: Resolved, moments: ClassMoments) -> Resolved:
        """`moments` are in the inner coordinates. A pass is made only if they show fill values."""
        assert frame.anchor is not None
        usual = np.einsum("i,ij->j", frame.anchor.sizes, np.abs(frame.inner_basis()[: frame.width]))
        reaches = np.sqrt(np.einsum("cii->i", moments.scatters) / moments.weight_scale)
        reaches += np.abs(moments.origins).max(axis=0)
        known = np.zeros(frame.width) if frame.peaks is None else frame.peaks
        least = _FILL * usual
        if not ((reaches > least * moments.scale) & (usual > 0) & (known == 0)).any():
            return frame
        stages = list(map(self._scaled, frame.stages))
        peaks = self._source.reduce(_block_peaks, _greater, stages) / self._batch.scale
        return frame._replace(peaks=np.where(known == 0, peaks * (np.abs(peaks) > least), known))

    def _measure(self, frame: Resolved, own: list[Array | None]) -> ClassMoments:
        """In the inner coordinates of `frame`, and then under each class's `own` shear."""
        batch, earlier = self._batch, self._earlier
        identity = np.eye(frame.width)
        last = self._scaled(frame.next_stage(identity))
        each = {at: last._replace(shear=shear) for at, shear in enumerate(own) if shear is not None}
        options = (
            len(batch.weights),
            self._arguments[1],
            list(map(self._scaled, frame.stages)),
            each,
        )
        found = self._source.reduce(_block_under, merge_moments, *options)
        found = found._replace(scale=batch.scale, weight_scale=batch.weight_scale)
        if earlier is None:
            return self._joined(found, None)
        step = identity
        if len(frame.stages) > len(earlier.stages):
            step, shifts = frame.stages[-1].shear, frame.stages[-1].shifts
            earlier = earlier if shifts is None else earlier.less_flags(shifts)
        bases = [step if shear is None else sheared(step, shear, CARRIED) for shear in own]
        with serial_blas():
            return self._joined(found, earlier.under(np.array(bases)))

    def _shared(self, frame: Resolved) -> tuple[Resolved, ClassMoments, ShearSearch]:
        """With one more stage, if the pooled scatter needs it; the moments then; and the search."""
        plain: list[Array | None] = [None] * len(frame.moments.scatters)
        first = self._measure(frame, plain) if frame.stages else frame.moments
        frame = self._with_peaks(frame, first)
        if self._earlier is not None:
            with serial_blas():
                earlier = self._earlier._replace(anchor=frame.anchor, peaks=frame.peaks)
                self._earlier = earlier.factored()
        totals = first.weights.sum(), most_ranks(first).sum()
        search = ShearSearch(frame.inner_basis(), frame.rounding(), *totals)

        def extended() -> Resolved:
            shear = _unless_identity(search)
            if shear is None:
                return frame
            return frame._replace(
                stages=(*frame.stages, frame.next_stage(shear.copy(), is_shared=True)), peaks=None
            )

        def pooled(moments: ClassMoments) -> Array:
            return moments.scatters.sum(axis=0, keepdims=True)

        found = _stepped([search], first, pooled, lambda: self._measure(extended(), plain))
        shear = _unless_identity(search)
        if shear is None:
            return frame, found, search
        inverse = unshear(shear)
        if frame.inverse is not None:
            inverse = sheared(inverse, frame.inverse, CARRIED)
        return extended()._replace(inverse=inverse), found, search

    def _start_as_before(self, frame: Resolved, searches: list[ShearSearch]) -> bool:
        """Give each search any shear that its class is bound to, and tell whether there was one."""
        if self._earlier is None or len(frame.stages) > len(self._earlier.stages):
            return False
        shears = binding_shears(self._earlier)
        for search, shear in zip(searches, shears, strict=True):
            if shear is not None:
                search.shear = sheared(search.shear, shear)
        return any(shear is not None for shear in shears)

    def _by_class(self, frame: Resolved, moments: ClassMoments, pooled: ShearSearch) -> Resolved:
        """`moments` are in the inner coordinates."""
        searches, shears = [pooled], list[Array | None]([None])
        if len(moments.scatters) > 1:
            with serial_blas():
                is_settled = from_moments(moments).is_settled
            frame = frame if is_settled else self._with_peaks(frame, moments)
            start, rounding = frame.inner_basis(), frame.rounding()
            limits = zip(scatter_weights(frame.moments), most_ranks(moments), strict=True)
            searches = [ShearSearch(start, rounding, weight, most) for weight, most in limits]

            def measure() -> ClassMoments:
                return self._measure(frame, list(map(_unless_identity, searches)))

            if self._start_as_before(frame, searches):
                moments = measure()
            moments = _stepped(searches, moments, lambda own: own.scatters, measure)
            shears = list(map(_unless_identity, searches))
        inverses = [None if shear is None else unshear(shear) for shear in shears]
        factors = [search.factor for search in searches]
        kept = [search.kept for search in searches]
        own = Factors(*_levelled_means(frame, moments, pooled), shears, inverses, factors, kept)
        tilt = max(frame.tilt, max(search.tilt for search in searches))
        return frame._replace(
            ranks=np.array(list(map(len, kept))), is_settled=True, tilt=tilt, own=own
        )


def resolved_moments(*arguments: Any) -> Resolved:
    """`Measured(...).resolved()`."""
    return Measured(*arguments).resolved()
