"""`isodata`: the checks, the default thresholds and the result."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import Array, as_count, as_number
from fastpr._core.data import Data, as_pixels
from fastpr._core.nodata import as_nodata
from fastpr._core.pieces import Reading
from fastpr._core.progress import progress_bar
from fastpr._core.seeds import random_source
from fastpr._core.sums import weights_of
from fastpr.cluster._isodata_steps import EVENT, Isodata, Rules, spreads
from fastpr.cluster._lloyd import lloyd
from fastpr.cluster._passes import Assignment, Space
from fastpr.cluster._positions import Shifted, published
from fastpr.cluster._predict import final_centers_and_labels
from fastpr.cluster._starts import check_init, first_centers, space_for

_PILOT_PASSES = 5
# In units of a typical cluster's largest standard deviation. The halves of a split Gaussian lie 1.6
# of its deviations apart, so a needless split merges again, and one that the rule makes does not.
_SPLIT, _MERGE = 1.5, 1.8
_SMALL_SHARE = 0.02  # of the mean size
# Clusters this many times tighter than the median set the scale, if they hold this share of rows.
_OUT_OF_SCALE, _TIGHT_SHARE = 100, 0.25
_LEAST_DISTANCE = 0.3  # a Gaussian's mean distance is at least 0.8 of its deviation


@dataclass(frozen=True, eq=False)
class ISODATAResult:
    """What `isodata` found.

    Attributes
    ----------
    centers : ndarray of shape (clusters, d)
    labels : int32 array
        Each row's nearest centre, or -1 for a row left out. An image gives a map.
    inertia : float
        The weighted sum of squared distances to those centres.
    n_iter : int
    stop_reason : {"converged", "max_iter"}
    events : structured ndarray
        One record for each "split", "merge" and "discard", with the fields ``iteration``, ``kind``,
        ``cluster``, ``other`` and ``value``. Clusters go by their numbers at the time. `other` is
        the new or the absorbed cluster, and `value` is the deviation, the distance or the size.
    history : dict of ndarray of shape (n_iter,)
        By iteration: "n_clusters", and "moved", the rows that changed cluster. After an event all
        rows count as moved.
    min_size, split_std, merge_distance : float
        The thresholds that were used.
    """

    centers: Array
    labels: Any
    inertia: float
    n_iter: int
    stop_reason: str
    events: Array
    history: dict[str, Array]
    min_size: float
    split_std: float
    merge_distance: float
    _shifted: Shifted = field(default=None, repr=False)


ISODATAResult.__module__ = "fastpr.cluster"  # a pickle names only public modules


def _limits(min_clusters: Any, max_clusters: Any) -> tuple[int, float]:
    fewest = 1 if min_clusters is None else as_count(min_clusters, "min_clusters")
    most = math.inf if max_clusters is None else as_count(max_clusters, "max_clusters")
    if fewest > most:
        raise ValueError(f"min_clusters={fewest} is above max_clusters={most}")
    return fewest, most


def _typical(deviations: Array, distances: Array, sizes: Array) -> float:
    """The median of the clusters' deviations, unless it says nothing of where the rows are.

    A few rows with fill values can take most of the centres, and make those clusters enormous.
    """
    spread = deviations[deviations > 0]  # lone rows and repeats say nothing of the scale
    median = float(np.median(spread)) if len(spread) else 0.0
    # Nor do repeats with a few strays, whose mean distance is far below their deviation.
    is_tight = (deviations * _OUT_OF_SCALE < median) & (distances > _LEAST_DISTANCE * deviations)
    if sizes[is_tight].sum() < _TIGHT_SHARE * sizes.sum():
        return median
    return float(np.median(deviations[is_tight]))


def _pilot(data: Data, space: Space, centers: Array) -> dict[str, float]:
    """The default thresholds, in the user's units, from a short K-means."""
    with Assignment(data.source, space) as assignment:
        totals = lloyd(assignment, centers, _PILOT_PASSES).totals
        deviations, distances = spreads(assignment, totals)
        sizes = weights_of(totals, data.n_features)
    typical = _typical(deviations.max(axis=1), distances, sizes) / data.scale
    return {
        "min_size": _SMALL_SHARE * float(sizes.mean()) / data.weight_scale,
        "split_std": _SPLIT * typical,
        "merge_distance": _MERGE * typical,
    }


def isodata(
    X: ArrayLike,
    n_clusters: int = 8,
    min_size: float | None = None,
    split_std: float | None = None,
    merge_distance: float | None = None,
    max_merges: int = 2,
    min_clusters: int | None = None,
    max_clusters: int | None = None,
    init: str | ArrayLike | Callable[..., ArrayLike] = "k-means++",
    max_iter: int = 50,
    *,
    tol: float = 0.0,
    split_fraction: float = 0.5,
    sample_weight: ArrayLike | None = None,
    nodata: ArrayLike | None = None,
    band_axis: int | None = None,
    random_state: int | np.random.RandomState | np.random.Generator | None = None,
    verbose: bool = False,
) -> ISODATAResult:
    """K-means that also splits wide clusters, merges close ones and discards small ones.

    Parameters
    ----------
    X : array-like
        As for `kmeans`: rows or an image, in memory, on disk or in a Dask array.
    n_clusters : int, default 8
        The desired number. The result may have more or fewer.
    min_size : float, optional
        Clusters of fewer rows, or less weight, are discarded. By default that is 2% of the mean
        size, and a small cluster stays if it is too far away for another to absorb.
    split_std : float, optional
        A cluster may split if one feature's standard deviation is above this.
    merge_distance : float, optional
        Centres closer than this may merge. By default, these two are 1.5 and 1.8 times a typical
        cluster's largest standard deviation, after a short K-means with `n_clusters`.
    max_merges : int, default 2
        The most pairs to consider in one iteration.
    min_clusters, max_clusters : int, optional
        Hard limits. No split, merge or discard crosses them.
    init : {"k-means++", "random"}, array-like or callable
        As for `kmeans`, but an array may have any number of centres within the limits.
    max_iter : int, default 50
    tol : float, default 0
        Stop early once no rule applies and at most this share of the rows changed cluster. With 0,
        that is only when further iterations would change nothing.
    split_fraction : float, default 0.5
        A split puts two centres this many standard deviations either side. Above 0, and at most 1.
    sample_weight, nodata, band_axis, random_state, verbose
        As for `kmeans`.

    Returns
    -------
    ISODATAResult

    Examples
    --------
    >>> from fastpr.cluster import isodata
    >>> X = [[0], [1], [10], [11], [20], [21]]
    >>> result = isodata(X, 4, min_size=1, split_std=1, merge_distance=2, init=[[10]])
    >>> sorted(result.centers.ravel().tolist()), result.events["kind"].tolist()
    ([0.5, 10.5, 20.5], ['split', 'split', 'split', 'merge'])
    """
    n_clusters = as_count(n_clusters, "n_clusters")
    fewest, most = _limits(min_clusters, max_clusters)
    given = {"min_size": min_size, "split_std": split_std, "merge_distance": merge_distance}
    thresholds = {
        name: as_number(value, name, math.inf) for name, value in given.items() if value is not None
    }
    max_merges, max_iter = as_count(max_merges, "max_merges", 0), as_count(max_iter, "max_iter")
    tol = as_number(tol, "tol", 1)
    if not as_number(split_fraction, "split_fraction", 1):
        raise ValueError("split_fraction must be above 0")
    check_init(init)
    random = random_source(random_state, not callable(init))
    n_first = int(min(max(n_clusters, fewest), most))
    rows = as_pixels(X, band_axis)
    data = Data(rows, sample_weight, Reading(as_nodata(nodata)), finds_origin=True)
    data.require_rows(n_first if isinstance(init, str) else fewest)
    with progress_bar("ISODATA, seeding", verbose) as progress:
        centers, space = first_centers(
            data, space_for(data), init, n_first, random, progress, any_count=True
        )
    if not fewest <= len(centers) <= most:
        raise ValueError(f"init has {len(centers)} centres, outside min_clusters and max_clusters")
    most_widening = math.inf
    if len(thresholds) < len(given):
        seeds = centers
        if not isinstance(init, str):  # a fixed seed, so that given centres give one result
            seeds, _ = first_centers(
                data, space, "k-means++", min(n_first, data.n_rows), np.random.default_rng(0), None
            )
        defaults = _pilot(data, space, seeds)
        if min_size is None:
            most_widening = defaults["split_std"] * data.scale
        thresholds = defaults | thresholds
    min_size, split_std, merge_distance = (thresholds[name] for name in given)
    scaled = min_size, split_std * data.scale, merge_distance * data.scale
    rules = Rules(
        n_clusters,
        *scaled,
        max_merges,
        float(split_fraction),
        fewest,
        most,
        max_iter,
        tol,
        most_widening,
    )
    with Assignment(data.source, space) as assignment, progress_bar("ISODATA", verbose) as progress:
        run = Isodata(assignment, rules, data.scale, data.weight_scale)
        reason, inertia = run.run(centers, progress), data.true_inertia(assignment.inertia())
        centers, labels = final_centers_and_labels(data, assignment.centers, assignment.labels())
    history = {"n_clusters": np.array(run.counts), "moved": np.array(run.moved)}
    events = np.array(run.events, EVENT)
    centers, shifted = published(centers, data.reading.origin)
    return ISODATAResult(
        centers,
        labels,
        inertia,
        len(run.moved),
        reason,
        events,
        history,
        **thresholds,
        _shifted=shifted,
    )
