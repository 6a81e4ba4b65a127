"""`score_k`: K-means over a range of cluster counts, scored by several criteria."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import Array, as_count
from fastpr._core.column_names import named_like
from fastpr._core.data import as_pixels, is_dask
from fastpr._core.integers import find_origin, less_origin
from fastpr._core.nodata import as_nodata
from fastpr._core.pieces import left_out
from fastpr._core.progress import progress_bar
from fastpr._core.seeds import random_source
from fastpr.cluster._kmeans import kmeans
from fastpr.metrics._scatter import calinski_harabasz_score, davies_bouldin_score
from fastpr.metrics._silhouette import silhouette_score

_SIGNS = {"silhouette": 1, "calinski_harabasz": 1, "davies_bouldin": -1}  # 1 if higher is better


@dataclass(frozen=True, eq=False)
class KScores:
    """What `score_k` found.

    Attributes
    ----------
    k : ndarray
        The cluster counts, ascending.
    scores : dict of ndarray
        By count: "silhouette", "calinski_harabasz", "davies_bouldin" and "sum_of_squares".
    best : dict of int
        The count that each of the first three prefers. The sum of squares only falls as k grows.
    """

    k: Array
    scores: dict[str, Array]
    best: dict[str, int]


KScores.__module__ = "fastpr.cluster"  # a pickle names only public modules


def score_k(
    X: ArrayLike,
    k: Iterable[int] = range(2, 11),
    *,
    sample_size: int | None = 10_000,
    refine: bool = True,
    nodata: ArrayLike | None = None,
    band_axis: int | None = None,
    random_state: int | np.random.RandomState | np.random.Generator | None = None,
    verbose: bool = False,
) -> KScores:
    """Run `kmeans` for each number of clusters, and score the partitions.

    Parameters
    ----------
    X : array-like of shape (n, d), or an image
        It is loaded into memory. Masked rows are left out.
    k : iterable of int, default 2 to 10
    sample_size : int or None, default 10,000
        The silhouette takes quadratic time, so it is estimated from at most this many rows, the
        same for each count. None uses them all.
    refine, nodata, band_axis, random_state, verbose
        As for `kmeans`. Refining keeps a poor optimum from spoiling a count's scores.

    Examples
    --------
    >>> from fastpr.cluster import score_k
    >>> score_k([[0], [1], [10], [11], [20], [21]], [2, 3, 4], random_state=0).best["silhouette"]
    3
    """
    if not isinstance(k, Iterable) or not (
        counts := sorted({as_count(count, "each k", 2) for count in k})
    ):
        raise ValueError(f"k must be some numbers of clusters, such as range(2, 11), got {k!r}")
    given = as_pixels(X, band_axis)
    given = given.compute() if is_dask(given) else given
    absent = left_out(given, as_nodata(nodata))
    rows = np.asarray(given).reshape(-1, given.shape[-1])
    rows = named_like(rows if absent is None else rows[~absent], np.asarray(given))
    rows = less_origin(rows, find_origin(rows))
    if counts[-1] >= len(rows):
        raise ValueError(f"each k must be below the {len(rows)} rows, got {counts[-1]}")
    random = random_source(random_state, private=False)
    size = len(rows) if sample_size is None else as_count(sample_size, "sample_size")
    drawn = random.choice(len(rows), min(len(rows), max(size, counts[-1] + 1)), replace=False)
    table = []
    with progress_bar("scoring k", verbose) as progress:
        for done, count in enumerate(counts, 1):
            fit = kmeans(rows, count, refine=refine, random_state=random)
            others = (
                calinski_harabasz_score(rows, fit.labels),
                davies_bouldin_score(rows, fit.labels),
            )
            members = np.full(
                count, drawn[0]
            )  # one of each cluster, or an outlier's could be missed
            members[fit.labels] = np.arange(len(rows))
            members[fit.labels[drawn]] = drawn
            sample = np.union1d(drawn, members)
            table.append([silhouette_score(rows[sample], fit.labels[sample]), *others, fit.inertia])
            if progress:
                progress(done / len(counts))
    scores = dict(zip([*_SIGNS, "sum_of_squares"], np.transpose(table), strict=True))
    best = {name: counts[int(np.argmax(sign * scores[name]))] for name, sign in _SIGNS.items()}
    return KScores(np.array(counts), scores, best)
