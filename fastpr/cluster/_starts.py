"""First centres: given, at random, by k-means++ in memory, or by k-means|| over passing blocks."""

import functools
import operator
from typing import Any, TypeAlias

import numpy as np

from fastpr._core.blocks import Block, RowBlocks, Source
from fastpr._core.checks import FLOAT32, FLOAT64, Array, as_floats, as_table, finite_extent, frozen
from fastpr._core.data import Data
from fastpr._core.integers import less_origin
from fastpr._core.moments import squared_errors
from fastpr._core.norms import inverse_norms, require_directions
from fastpr._core.points import Points
from fastpr._core.progress import Progress
from fastpr._core.screen import Frame, frame_for
from fastpr.cluster._labels import block_labels
from fastpr.cluster._layout import screen_pays
from fastpr.cluster._lloyd import lloyd
from fastpr.cluster._passes import Assignment, Space
from fastpr.cluster._seeding import greedy_rows, random_rows

_ROUNDS, _OVERSAMPLING = 4, 2
_Drawn: TypeAlias = tuple[Array, Array]  # keys, and their rows


def space_for(data: Data, reach: float = 0.0) -> Space:
    frame = frame_for(data.source.origin, max(data.largest, reach))
    return Space(frame, data.spherical, data.precision == FLOAT32)


def check_init(init: Any) -> None:
    if isinstance(init, str) and init not in ("k-means++", "random"):
        raise ValueError(
            f"init must be 'k-means++', 'random', an array or a function, got {init!r}"
        )


def _given_centers(
    data: Data, space: Space, init: Any, n_centers: int | None
) -> tuple[Array, Space]:
    centers = as_table(init, "init")
    shape = n_centers or max(1, len(centers)), data.n_features
    if centers.shape != shape:
        raise ValueError(
            f"init must have shape (n_clusters, n_features) = {shape}, got {centers.shape}"
        )
    centers = as_floats(less_origin(centers, data.reading.origin), FLOAT64, "init")
    extent = finite_extent(centers, "init")
    if data.spherical:
        centers, gains = inverse_norms(centers)
        require_directions(gains, "init")
        return centers * gains[:, None], space
    reach = extent.largest * data.scale
    if reach > 1e140 or extent.largest > float(np.finfo(data.precision).max):
        raise OverflowError("overflow: init is too far outside the range of X")
    return centers * data.scale, space_for(data, reach) if reach > data.largest else space


def _lowest(count: int, *parts: _Drawn) -> _Drawn:
    keys, rows = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(keys, kind="stable")[:count]
    return keys[order], rows[order]


def _draw(
    block: Block, frame: Frame, centers: Array, screened: bool, count: int, seed: tuple[int, int]
) -> _Drawn:
    """Rows in proportion to weight times squared distance, as those of the lowest exponential keys.

    That needs no total over the blocks, so one pass is enough (Efraimidis and Spirakis).
    """
    masses = block.weights if len(block.weights) else np.ones(block.points.n_rows)
    if len(centers):
        labels = block_labels(block, frame, centers, screened)
        masses = masses * squared_errors(block.points, frozen(centers), labels)
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        keys = (
            np.random.default_rng([*seed, block.start]).standard_exponential(len(masses)) / masses
        )
    rows = np.argpartition(keys, count)[:count] if count < len(keys) else np.arange(len(keys))
    rows = rows[masses[rows] > 0]
    return _lowest(count, (keys[rows], block.points.take(rows)))


def _weigh(block: Block, frame: Frame, centers: Array, screened: bool) -> Array:
    weights = block.weights if len(block.weights) else None
    labels = block_labels(block, frame, centers, screened)
    return np.bincount(labels, weights, len(centers)).astype(FLOAT64)


def _scalable_centers(
    source: Source, space: Space, init: str, n_centers: int, seed: int, progress: Progress
) -> Array:
    """Bahmani et al.'s k-means||: a few passes draw candidates, which are then clustered here."""
    frame = space.frame

    def against(rows: Array) -> tuple[Frame, Array, bool]:
        return frame, rows, screen_pays(source.n_rows, source.n_features, len(rows), 1)

    def draw(rows: Array, count: int, turn: int) -> Array:
        merge = functools.partial(_lowest, count)
        return source.reduce(_draw, merge, *against(rows), count, (seed, turn))[1]

    no_rows = np.empty((0, source.n_features))
    if init == "random":
        return np.resize(draw(no_rows, n_centers, 0), (n_centers, source.n_features))
    rows = draw(no_rows, 1, 0)
    for turn in range(1, _ROUNDS + 1):
        rows = np.concatenate([rows, draw(rows, _OVERSAMPLING * n_centers, turn)])
        if progress:
            progress((turn / (_ROUNDS + 1)) ** 2)
    weights = source.reduce(_weigh, operator.add, *against(rows))
    points, weights = Points(frozen(rows)), frozen(weights / weights.max())
    chosen = greedy_rows(points, weights, frame, n_centers, np.random.default_rng(seed), None)
    with Assignment(RowBlocks(points, weights), space) as candidates:
        lloyd(candidates, rows[chosen], 30)
        return candidates.centers


def first_centers(
    data: Data,
    space: Space,
    init: Any,
    n_centers: int,
    random: Any,
    progress: Progress,
    any_count: bool = False,
) -> tuple[Array, Space]:
    """Centres in the terms of the data's points, and a space that reaches them."""
    source = data.source
    if callable(init):
        return _given_centers(
            data, space, init(data.rows_for_user(), n_centers, random_state=random), n_centers
        )
    if not isinstance(init, str):
        return _given_centers(data, space, init, None if any_count else n_centers)
    if not isinstance(source, RowBlocks):
        seed = int(random.random() * 2**53)
        return _scalable_centers(source, space, init, n_centers, seed, progress), space
    if init == "random":
        rows = random_rows(source.weights, source.n_rows, n_centers, random)
    else:
        rows = greedy_rows(source.points, source.weights, space.frame, n_centers, random, progress)
    return source.points.take(rows), space
