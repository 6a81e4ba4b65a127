"""`kmeans`: the checks, the starts and the choice of the best run."""

import operator
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import Array, as_count, as_flag, as_number
from fastpr._core.data import Data, as_pixels, is_spherical
from fastpr._core.moments import column_scatter
from fastpr._core.nodata import as_nodata
from fastpr._core.pieces import Reading
from fastpr._core.progress import progress_bar
from fastpr._core.seeds import random_source
from fastpr._core.sums import weights_of
from fastpr.cluster._lloyd import Run, lloyd
from fastpr.cluster._passes import Assignment, Space
from fastpr.cluster._positions import Shifted, published
from fastpr.cluster._predict import final_centers_and_labels
from fastpr.cluster._refine import refine
from fastpr.cluster._starts import check_init, first_centers, space_for
from fastpr.cluster._stopping import Tolerance

_POLISH = 0.01  # of the tolerance, for the last run after a search


@dataclass(frozen=True, eq=False)
class KMeansResult:
    """What `kmeans` found.

    Attributes
    ----------
    centers : ndarray of shape (n_clusters, d)
    labels : int32 ndarray of shape (n,)
        Each row's nearest centre, the lowest of any that tie. A row left out has -1. An image
        gives a map, and a Dask array a lazy one.
    inertia : float
        The weighted sum of squared distances to those centres, or of 1 - cos for "cosine".
    n_iter : int
        The iterations of the run that was kept or, after `refine`, of its last stage.
    history : dict of ndarray of shape (n_iter,)
        By iteration: "moved", the rows that changed cluster, and "shift", the Euclidean norm of
        the change in `centers`.
    sizes : ndarray of shape (n_clusters,)
        Each cluster's number of rows, or their total weight.
    """

    centers: Array
    labels: Any
    inertia: float
    n_iter: int
    history: dict[str, Array]
    sizes: Array
    _shifted: Shifted = field(default=None, repr=False)


KMeansResult.__module__ = "fastpr.cluster"  # a pickle names only public modules


def _count_starts(n_init: Any, init: Any, stacklevel: int) -> int:
    check_init(init)
    if isinstance(n_init, str) and n_init == "auto":
        return 10 if callable(init) or (isinstance(init, str) and init == "random") else 1
    n_init = as_count(n_init, "n_init, if not 'auto',")
    if n_init > 1 and not (callable(init) or isinstance(init, str)):
        message = f"init gives the centres, so there is one run and not n_init={n_init}"
        warnings.warn(message, RuntimeWarning, stacklevel=stacklevel)
        return 1
    return int(n_init)


class Options(NamedTuple):
    n_clusters: int
    init: Any
    max_iter: int
    tolerance: Tolerance
    refine: bool
    random: Any
    verbose: Any


class Attempt(NamedTuple):
    inertia: float
    centers: Array
    labels: Array | None
    run: Run


def attempt(data: Data, space: Space, options: Options, title: str) -> Attempt:
    n_clusters, init, max_iter, tolerance, _, random, verbose = options
    with progress_bar(f"{title}, seeding", verbose and isinstance(init, str)) as progress:
        centers, space = first_centers(data, space, init, n_clusters, random, progress)
    with Assignment(data.source, space) as assignment:
        if options.refine:
            with progress_bar(f"{title}, refining", verbose) as progress:
                centers = refine(assignment, centers, max_iter, tolerance, random, progress)
            tolerance = tolerance._replace(share=tolerance.share * _POLISH)
        with progress_bar(title, verbose) as progress:
            run = lloyd(assignment, centers, max_iter, tolerance, progress)
        return Attempt(assignment.inertia(), assignment.centers, assignment.labels(), run)


def fit_kmeans(
    rows: Any,
    n_clusters: Any,
    sample_weight: Any,
    warning: type[Warning],
    *,
    init: Any,
    n_init: Any,
    max_iter: Any,
    tol: Any,
    metric: Any,
    refine: Any,
    nodata: Any,
    random_state: Any,
    verbose: Any,
) -> KMeansResult:
    """What `kmeans` and `KMeans.fit` share. `warning` is the category for missing clusters."""
    n_clusters, max_iter = as_count(n_clusters, "n_clusters"), as_count(max_iter, "max_iter")
    tol = as_number(tol, "tol", sys.float_info.max)
    n_init = _count_starts(n_init, init, stacklevel=4)
    as_flag(refine, "refine")
    random = random_source(random_state, not callable(init))
    reading = Reading(as_nodata(nodata), is_spherical(metric))
    data = Data(rows, sample_weight, reading, finds_origin=True)
    data.require_rows(n_clusters)
    variance = float(column_scatter([data.source]).mean()) / data.n_rows if tol else 0.0
    tolerance = Tolerance(tol, variance)
    options = Options(n_clusters, init, max_iter, tolerance, bool(refine), random, verbose)
    space = space_for(data)
    attempts = (attempt(data, space, options, f"k-means {i + 1}/{n_init}") for i in range(n_init))
    inertia, centers, labels, run = min(attempts, key=operator.attrgetter("inertia"))
    if (occupied := np.count_nonzero(run.totals.counts)) < n_clusters:
        message = (
            f"Number of distinct clusters ({occupied}) is below n_clusters={n_clusters}: "
            "X has too few distinct rows of positive weight, or max_iter was too low"
        )
        warnings.warn(message, warning, stacklevel=3)
    history = {"moved": np.array(run.moved), "shift": np.sqrt(run.shifts) / data.scale}
    sizes = weights_of(run.totals, data.n_features) / data.weight_scale
    centers, labels = final_centers_and_labels(data, centers, labels)
    centers, shifted = published(centers, data.reading.origin)
    inertia = data.true_inertia(inertia)
    return KMeansResult(centers, labels, inertia, len(run.moved), history, sizes, shifted)


def kmeans(
    X: ArrayLike,
    n_clusters: int,
    *,
    init: str | ArrayLike | Callable[..., ArrayLike] = "k-means++",
    n_init: int | str = "auto",
    max_iter: int = 300,
    tol: float = 1e-4,
    sample_weight: ArrayLike | None = None,
    metric: str = "euclidean",
    refine: bool = False,
    nodata: ArrayLike | None = None,
    band_axis: int | None = None,
    random_state: int | np.random.RandomState | np.random.Generator | None = None,
    verbose: bool = False,
) -> KMeansResult:
    """Cluster the rows of `X` by Lloyd's K-means.

    The result is exactly Lloyd's, whatever is pruned. A row goes to the lowest of the centres that
    tie, and an empty cluster takes the worst-fitted row.

    Parameters
    ----------
    X : array-like of shape (n, d), or an image of shape (rows, columns, d)
        In memory, a memmap or a Dask array. A row that has a masked value is left out, and
        labelled -1.
    n_clusters : int
    init : {"k-means++", "random"}, array-like of shape (n_clusters, d) or callable
        The first centres. A function is called as ``init(X, n_clusters, random_state=...)``.
        Streamed and Dask data is passed as it was given, with any rows that are to be left out.
    n_init : int or "auto", default "auto"
        The number of runs, of which the one with the lowest inertia is kept. "auto" is 10 for
        "random" or a function, and otherwise 1.
    max_iter : int, default 300
    tol : float, default 1e-4
        Stop when the centres' squared moves sum to at most `tol` times the features' mean
        variance. Where fill values or far-apart clusters make that variance no measure of the
        clusters, their own spread takes its place. With 0, stop only when no centre moves.
    sample_weight : array-like of shape (n,), optional
        Non-negative.
    metric : {"euclidean", "cosine"}, default "euclidean"
        "cosine" clusters the rows' directions, and gives centres of length 1.
    refine : bool, default False
        Search for a better optimum, by moving centres from where they are least useful to where the
        error is largest.
    nodata : number or list of numbers, optional
        A row that has one of these values is left out, like a masked one. NaN may be among them.
        A rounded print of a well-known fill value, such as -3.40282e38, matches that value too.
    band_axis : int, optional
        The axis of an image that holds its bands: 0 for one that rasterio has read. By default it
        is the last, and an image whose first axis is plainly its bands is refused.
    random_state : int, RandomState or Generator, optional
    verbose : bool, default False
        Show a progress bar.

    Returns
    -------
    KMeansResult
        With `centers`, `labels`, `inertia`, `n_iter` and `history`.

    Examples
    --------
    >>> from fastpr.cluster import kmeans
    >>> result = kmeans([[0], [2], [10], [12]], 2, init=[[0], [1]])
    >>> result.centers.ravel(), result.labels.tolist(), result.inertia
    (array([ 1., 11.]), [0, 0, 1, 1], 4.0)
    """
    return fit_kmeans(
        as_pixels(X, band_axis),
        n_clusters,
        sample_weight,
        UserWarning,
        init=init,
        n_init=n_init,
        max_iter=max_iter,
        tol=tol,
        metric=metric,
        refine=refine,
        nodata=nodata,
        random_state=random_state,
        verbose=verbose,
    )
