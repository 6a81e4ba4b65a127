"""Each class's weight, mean and scatter, in one pass over any source of blocks.

A chunk of one class's rows is centred on its own mean while it is in the cache. Chunks, parts and
blocks merge by Chan, Golub and LeVeque's formula.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastpr._core.blocks import Block, RowBlocks, Source, block_rows
from fastpr._core.checks import (
    Array,
    as_floats,
    extent_of,
    frozen,
    greatest,
    require_samples,
    scale_for_squares,
    single_pass_type,
)
from fastpr._core.class_chunks import accumulate
from fastpr._core.data import Data
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job
from fastpr._core.memory import aligned_zeros, require_memory
from fastpr._core.outer import (
    band_count,
    outer_cost,
    padded,
    part_count,
    symmetric_sums,
)
from fastpr._core.pieces import Reading
from fastpr._core.points import NO_FLOATS, Points

_MOST_PARTS, _PART_COST = 16, 50e3
_MOST_DIRECT = 1 << 20  # items that are converted at once, with no source
_NO_COLUMNS = frozen(np.empty((0, 0)))
_TINY = 1e-260  # a scatter below this may have lost terms to underflow
_JUDGED_WEIGHTS = 1024  # of a block, to find whether they are in whole proportions


@helper
def centre_means(origins: Array, offsets: Array, priors: Array, centre: Array, gaps: Array) -> None:
    """Fill in the overall mean, and the class means less it."""
    first = 0
    for label in range(len(priors)):
        first = label if priors[label] > priors[first] else first
    for at in range(len(centre)):
        origin, offset, middle = origins[first, at], offsets[first, at], 0.0
        for label in range(len(priors)):
            gaps[label, at] = (origins[label, at] - origin) + (offsets[label, at] - offset)
            middle += priors[label] * gaps[label, at]
        for label in range(len(priors)):
            gaps[label, at] -= middle
        centre[at] = origin + (offset + middle)


@kernel
def _centre(
    job: Job, origins: Array, offsets: Array, priors: Array, centre: Array, gaps: Array
) -> None:
    for _ in job:
        centre_means(origins, offsets, priors, centre, gaps)


class ClassMoments(NamedTuple):
    """Of the rows times `scale`, with weights times `weight_scale`. Both are powers of two."""

    weights: Array  # (classes,)
    # The means in two parts, so that their differences keep every digit wherever the data sit.
    origins: Array  # (classes, features): one of the class's rows, or zeros if it has none
    offsets: Array
    # Sums about the means: full (classes, d, d), pooled (1, d, d) or diagonal (classes, d).
    scatters: Array
    scale: float = 1.0
    weight_scale: float = 1.0
    counts: Array = NO_FLOATS  # (classes,): of the rows of positive weight
    weight_unit: float = 1.0  # every weight is a whole multiple of it, or it is zero

    @property
    def means(self) -> Array:
        return self.origins + self.offsets

    @property
    def shares(self) -> Array:
        return self.weights / math.fsum(self.weights.tolist())

    @property
    def copies(self) -> Array:
        """The rows in each class, where weights in whole proportions count as copies of rows."""
        return self.weights / self.weight_unit if self.weight_unit else self.counts

    @property
    def overall_mean(self) -> Array:
        return self.means[0] if len(self.weights) == 1 else self.centred(self.shares)[0]

    def mean_parts(self) -> tuple[Array, Array]:
        """Copies, in the one form that kernels compile for."""
        return self.origins.copy(), self.offsets.copy()

    def centred(self, priors: Array) -> tuple[Array, Array]:
        """The overall mean, and the class means less it."""
        centre, gaps = np.empty(self.origins.shape[1]), np.empty(self.origins.shape)
        _centre(1, 0, *self.mean_parts(), np.array(priors), centre, gaps)
        return centre, gaps

    def is_sound(self) -> bool:
        """Whether no value was NaN, and no sum came near the ends of the float range."""
        is_small = greatest(self.scatters) < 1e260 and greatest(abs(self.origins)) < 1e120
        return bool(is_small and 1e-20 < sum(self.weights.tolist()) < 1e40)

    def of_classes(self, kept: Array) -> "ClassMoments":
        if np.count_nonzero(kept) == len(kept):
            return self
        scatters = self.scatters[kept] if len(self.scatters) == len(kept) else self.scatters
        weights, origins, offsets = (part[kept] for part in self[:3])
        scales = self.scale, self.weight_scale
        parts = weights, origins, offsets, scatters
        return ClassMoments(*parts, *scales, self.counts[kept], self.weight_unit)

    def of_columns(self, columns: Array) -> "ClassMoments":
        scatters = self.scatters.take(columns, axis=1)
        return self._replace(
            origins=self.origins[:, columns],
            offsets=self.offsets[:, columns],
            scatters=scatters.take(columns, axis=2) if scatters.ndim == 3 else scatters,
        )

    def rescaled(self, scale: float, weight_scale: float) -> "ClassMoments":
        by, heavier = scale / self.scale, weight_scale / self.weight_scale
        parts = self.origins * by, self.offsets * by, self.scatters * by * by * heavier
        unit = self.weight_unit * heavier
        return ClassMoments(self.weights * heavier, *parts, scale, weight_scale, self.counts, unit)

    def differences(self, first: Any, second: Any) -> Array:
        """Of classes' means. No third class costs them a digit, however far away it is."""
        origins, offsets = self.origins, self.offsets
        return (origins[first] - origins[second]) + (offsets[first] - offsets[second])


@np.errstate(all="ignore")
def _joined(
    weights: Array, origins: Array, offsets: Array, scatters: Array
) -> tuple[Array, Array, Array, Array]:
    """Merges along the first axis of each. The scatters are diagonals or triangles."""
    total, classes, heaviest = weights.sum(axis=0), np.arange(weights.shape[1]), weights.argmax(0)
    origin = origins[heaviest, classes]
    gaps = np.where(weights[..., None] > 0, (origins - origin) + offsets, 0)
    offset = (gaps * (weights / np.where(total > 0, total, 1))[..., None]).sum(axis=0)
    gaps = (gaps - offset) * np.sqrt(weights)[..., None]
    if scatters.ndim == 3:
        return total, origin, offset, scatters.sum(axis=0) + (gaps * gaps).sum(axis=0)
    gaps = np.ascontiguousarray(gaps).reshape(-1, scatters.shape[1], gaps.shape[2])
    return total, origin, offset, symmetric_sums(scatters, gaps)


def block_moments(
    block: Block, n_classes: int, kind: str, extra: Array = _NO_COLUMNS
) -> ClassMoments:
    """`extra` has float64 columns to put after the points' own. Unsound sums are not finite."""
    n_rows, width = block.points.n_rows, block.points.n_features + extra.shape[1]
    side, triangles = padded(width), {"full": n_classes, "pooled": 1, "diagonal": 0}[kind]
    cost = outer_cost(n_rows, width) if triangles else n_rows * (4 + width / 3)
    # A part has results of its own, so its rows must outweigh those, the more so the more parts.
    repaid = min(n_rows / (16 * n_classes), math.sqrt(1.5 * n_rows / (triangles * width + 1)))
    parts = part_count(min(cost / _PART_COST, repaid, _MOST_PARTS))
    n_bands = band_count(width, cost, parts) if triangles else 1
    running = aligned_zeros((parts, n_bands, n_classes, 4, side))
    out = aligned_zeros((parts, triangles, side, side))
    data = block.points, block.weights, extra
    accumulate(parts * n_bands, cost, data, block.labels(n_classes), n_rows, running, out)
    origins, offsets, squares, weights = running[:, 0, :, :, :width].transpose(2, 0, 1, 3)
    if _may_have_underflowed(squares, block.points):
        weights.fill(math.nan)
    unit = _common_unit(block.weights[:_JUDGED_WEIGHTS]) if len(block.weights) else 1.0
    if parts > 1:
        found = _joined(weights[..., 0], origins, offsets, out if triangles else squares)
        return ClassMoments(*found, 1.0, 1.0, running[:, 0, :, 3, 1].sum(axis=0), unit)
    scatters = symmetric_sums(out, np.empty((0, triangles, width))) if triangles else squares[0]
    found = weights[0, :, 0].copy(), origins[0], offsets[0], scatters
    return ClassMoments(*found, 1.0, 1.0, running[0, 0, :, 3, 1].copy(), unit)


def _common_unit(weights: Array) -> float:
    """Euclid's greatest common divisor. It is zero if tiny, and infinite for no weights."""
    rests = weights[weights > 0]
    unit, least = math.inf, 1e-6 * rests.max(initial=0)
    while len(rests):
        rests = np.append(rests, unit) if unit < math.inf else rests
        unit = float(rests.min())
        if unit < least:
            return 0.0
        rests = np.fmod(rests, unit)
        rests = rests[rests > 0]
    return unit


def _may_have_underflowed(squares: Array, points: Points) -> bool:
    if points.values.dtype != np.float64 or len(points.gains) or -greatest(-squares) >= _TINY:
        return False
    if squares.max(axis=(0, 1)).min() >= _TINY:
        return False
    extent = extent_of(points.values)
    return extent.smallest < 1 and scale_for_squares(extent._replace(largest=1), "X") != 1


def merge_moments(a: ClassMoments, b: ClassMoments) -> ClassMoments:
    scales = min(a.scale, b.scale), min(a.weight_scale, b.weight_scale)
    with np.errstate(all="ignore"):
        a, b = (
            part if (part.scale, part.weight_scale) == scales else part.rescaled(*scales)
            for part in (a, b)
        )
    unit, other = sorted((a.weight_unit, b.weight_unit))
    if 0 < unit < other < math.inf:
        unit = _common_unit(np.array([unit, other]))
    found = _joined(*map(np.stack, zip(a[:4], b[:4], strict=True)))
    return ClassMoments(*found, *scales, a.counts + b.counts, unit)


def _needs_no_source(rows: Any) -> bool:
    """Whether they are one block, of few items or of integers that are read in place."""
    if type(rows) is not np.ndarray or len(rows) > block_rows(rows.shape[1]):
        return False
    return rows.size <= _MOST_DIRECT or (
        rows.flags.c_contiguous and single_pass_type(rows).kind == "i"
    )


def moments_and_source(
    rows: Any, kind: str, codes: Any, n_classes: int, sample_weight: Any, origin: Array | None
) -> tuple[ClassMoments, Source]:
    """`class_moments`, and the rows in the moments' units, for more passes."""
    require_samples(rows)
    width = rows.shape[1]
    needed = 24 * width * {"full": n_classes * width, "pooled": width, "diagonal": n_classes}[kind]
    require_memory(needed, "the covariances", "Use fewer columns.")
    is_plain = sample_weight is None and origin is None and _needs_no_source(rows)
    if is_plain:
        source = RowBlocks(Points(as_floats(rows, single_pass_type(rows), "X")), targets=codes)
        found = source.reduce(block_moments, merge_moments, n_classes, kind)
        if found.is_sound():
            return found, source
    for is_surveyed in [True] if is_plain else [False, True]:
        reading = Reading(origin=origin)
        data = Data(rows, sample_weight, reading, targets=codes, is_surveyed=is_surveyed)
        try:
            found = data.source.reduce(block_moments, merge_moments, n_classes, kind)
        finally:
            data.source.drop_state()
        if found.is_sound():
            break
    return found._replace(scale=data.scale, weight_scale=data.weight_scale), data.source


def class_moments(
    rows: Any,
    kind: str,
    codes: Any = None,
    n_classes: int = 1,
    sample_weight: Any = None,
    origin: Array | None = None,
) -> ClassMoments:
    """The "full", "pooled" or "diagonal" moments of rows from `whole_rows`, less any `origin`.

    The rows are checked and scaled only if the first try shows that they need it.
    """
    return moments_and_source(rows, kind, codes, n_classes, sample_weight, origin)[0]
