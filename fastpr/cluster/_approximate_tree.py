"""A tree for data of any size: weighted Ward linkage of K-means' summaries."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import Array, as_count
from fastpr._core.data import Data, as_pixels, is_dask
from fastpr._core.integers import plus_origin
from fastpr._core.nodata import as_nodata
from fastpr._core.pieces import Reading
from fastpr._core.seeds import random_source
from fastpr._core.sums import means_of, weights_of
from fastpr.cluster._hierarchy.cuts import cut
from fastpr.cluster._hierarchy.linkage import linkage
from fastpr.cluster._kmeans import Options, attempt
from fastpr.cluster._predict import final_centers_and_labels
from fastpr.cluster._starts import space_for
from fastpr.cluster._stopping import Tolerance
from fastpr.distance._nearest import nearest


def _relabel(labels: Any, names: Array) -> Any:
    """Label -1 stays."""
    table = np.append(names, -1).astype(np.int32)
    return (
        labels.map_blocks(functools.partial(np.take, table), dtype=np.int32)
        if is_dask(labels)
        else table[labels]
    )


@dataclass(frozen=True, eq=False)
class ApproximateTree:
    """What `approximate_linkage` found.

    Attributes
    ----------
    linkage : ndarray of shape (m - 1, 4)
        The Ward tree whose leaves are the summaries. Its fourth column counts them, not rows.
    centers : ndarray of shape (m, d)
    sizes : ndarray of shape (m,)
        Each summary's mean, and its number of rows or their weight.
    leaves : int32 array
        Each row's summary, or -1 for a row left out. It is lazy for a Dask array.
    """

    linkage: Array
    centers: Array
    sizes: Array
    leaves: Any

    def cut(self, n_clusters: int | None = None, height: float | None = None) -> Any:
        """Each row's cluster, from `cut` of the summaries. It has the form of `leaves`."""
        return _relabel(self.leaves, cut(self.linkage, n_clusters, height))


ApproximateTree.__module__ = "fastpr.cluster"  # a pickle names only public modules


def approximate_linkage(
    X: ArrayLike,
    n_summaries: int = 1000,
    *,
    max_iter: int = 10,
    sample_weight: ArrayLike | None = None,
    nodata: ArrayLike | None = None,
    band_axis: int | None = None,
    random_state: int | np.random.RandomState | np.random.Generator | None = None,
    verbose: bool = False,
) -> ApproximateTree:
    """An approximate Ward tree. Rows that K-means puts in one summary are never parted.

    Parameters
    ----------
    X : array-like
        As for `kmeans`: rows or an image, in memory, on disk or in a Dask array.
    n_summaries : int, default 1000
        The most leaves. More of them give a tree nearer to the exact one, and take longer.
    max_iter : int, default 10
        For K-means. Summaries need not have converged.
    sample_weight, nodata, band_axis, random_state, verbose
        As for `kmeans`.

    Examples
    --------
    >>> from fastpr.cluster import approximate_linkage
    >>> tree = approximate_linkage([[0], [0], [1], [9], [9], [10]], 4, random_state=0)
    >>> tree.cut(2).tolist()
    [1, 1, 1, 0, 0, 0]
    """
    n_summaries, max_iter = as_count(n_summaries, "n_summaries", 2), as_count(max_iter, "max_iter")
    rows = as_pixels(X, band_axis)
    data = Data(rows, sample_weight, Reading(as_nodata(nodata)), finds_origin=True)
    data.require_rows(1)
    random, count = random_source(random_state), min(n_summaries, data.n_rows)
    options = Options(count, "k-means++", max_iter, Tolerance(), False, random, verbose)
    fit = attempt(data, space_for(data), options, "summaries")
    seeds, leaves = final_centers_and_labels(data, fit.centers, fit.labels)
    totals, used = fit.run.totals, fit.run.totals.counts > 0
    centers = means_of(totals, data.n_features)[used] / data.scale
    sizes = weights_of(totals, data.n_features)[used] / data.weight_scale
    if not used.all():  # an empty summary can still be nearest to rows of no weight
        leaves = _relabel(leaves, nearest(seeds[used], seeds)[1][:, 0])
    Z = linkage(centers, "ward", sample_weight=sizes) if len(centers) > 1 else np.empty((0, 4))
    return ApproximateTree(Z, plus_origin(centers, data.reading.origin), sizes, leaves)
