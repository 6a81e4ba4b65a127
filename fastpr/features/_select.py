"""`select`: the checks, and the choice of a criterion and a search."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import Array, as_choice, as_count, as_number, as_table, frozen
from fastpr._core.dask_input import collected
from fastpr._core.frames import as_array, frame_library
from fastpr._core.labels import is_missing
from fastpr._core.progress import progress_bar
from fastpr._core.seeds import require_random_state
from fastpr._core.signatures import parameters_of
from fastpr.features._classes import Classes, column_names
from fastpr.features._columns import as_flags, best_alone, plan_columns
from fastpr.features._criteria import Criterion
from fastpr.features._exact import branch_and_bound, exhaustive
from fastpr.features._folds import cross_validated
from fastpr.features._run import Run
from fastpr.features._sequential import backward, floating, forward, individual, plus_minus
from fastpr.features._stochastic import annealing, genetic, tabu
from fastpr.features._wrappers import Function

_SEQUENTIAL = individual, forward, backward, plus_minus, floating
SEARCHES: dict[str, Callable[..., bool | None]] = {
    search.__name__: search
    for search in (branch_and_bound, exhaustive, *_SEQUENTIAL, genetic, annealing, tabu)
}


@dataclass(frozen=True, eq=False)
class Selection:
    """What `select` gives.

    Attributes
    ----------
    features : ndarray of int
        Ascending.
    names : ndarray of str or None
        Theirs, if the columns had names.
    score : float
    optimal : bool
        Whether it is proved that no subset of this size scores better, by more than rounding.
    history : dict of ndarray
        The "size", "score" and "support" (a flag for each column) of each step. For the exact
        searches a step is an improvement, and for the random ones it has the best so far.
    criterion : str
    """

    features: Array
    names: Array | None
    score: float
    optimal: bool
    history: dict[str, Array]
    criterion: str


Selection.__module__ = "fastpr.features"  # a pickle names only public modules


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _unmasked(y: Any) -> Array:
    if np.ma.isMaskedArray(y) and np.ma.is_masked(y):
        raise ValueError("y has missing values (masked): drop those rows")
    return np.asarray(as_array(y))


def _varies(rows: Array) -> Array:
    """Flags of the columns that do. All missing values count as one."""
    if rows.dtype == object:  # pandas' NA cannot be compared
        rows = np.frompyfunc(lambda cell: None if is_missing(cell) else cell, 1, 1)(rows)
    return ((rows != rows[:1]) & ((rows == rows) | (rows[:1] == rows[:1]))).any(axis=0)


def _prepare(
    X: Any, y: Any, criterion: Any, filters: dict[str, Any], folds: dict[str, Any], shortlist: Any
) -> tuple[Array, Array, Callable[[Array], Criterion]]:
    """Which columns vary, which separate alone, and a maker of the criterion over any."""
    is_named, is_model = isinstance(criterion, str), hasattr(criterion, "fit")
    if not (is_named or is_model or callable(criterion)) or isinstance(criterion, type):
        raise ValueError(f"criterion must be a name, a function or an estimator, got {criterion!r}")
    if filters and not is_named:
        raise ValueError(f"{', '.join(filters)} can be used only with a named criterion")
    if folds and not is_model:
        raise ValueError(f"{', '.join(folds)} can be used only with an estimator as the criterion")
    if is_named:
        classes = Classes(X, y, criterion, **filters, shortlist=shortlist)
        varies = np.bincount(classes.standard.columns, minlength=len(classes.titles)) > 0
        return varies, classes.separators(), classes.criterion
    rows = as_table(X, "X")
    y = None if y is None and not is_model else frozen(_unmasked(collected(y, "y")))
    if y is not None and y.shape[:1] != rows.shape[:1]:
        raise ValueError(f"y must have one entry for each of the {len(rows)} rows, got {y.shape}")
    varies = _varies(rows)
    if is_model:
        frame = X if frame_library(X) else None
        make: Any = functools.partial(cross_validated, criterion, rows, y, frame=frame, **folds)
    else:
        make = functools.partial(Function, criterion, rows, y)
    return varies, np.zeros_like(varies), make


def _search_for(name: str, options: dict[str, Any], is_counted: bool, is_timed: bool) -> Any:
    search = SEARCHES[as_choice(name, "search", SEARCHES)]
    known = list(parameters_of(search))[1:]
    if unknown := sorted(options.keys() - known):
        raise TypeError(
            f"search {name!r} takes {', '.join(known) or 'no options'}, not {unknown[0]}"
        )
    if not is_counted and search not in _SEQUENTIAL:
        raise ValueError(f"search {name!r} needs n_features: only the sequential ones choose it")
    if is_timed and search in _SEQUENTIAL:
        raise ValueError(f"search {name!r} has no subset to give early, so it takes no time_limit")
    return functools.partial(search, **options)


def _wanted(n_features: Any, width: int) -> int:
    if n_features is None or (isinstance(n_features, str) and n_features == "auto"):
        return 0
    if isinstance(n_features, float) and 0 < n_features < 1:
        return max(1, int(n_features * width))
    return as_count(n_features, "n_features")


def _carry_out(run: Run, search: str, find: Callable[[Run], Any], title: str) -> bool:
    """Gives whether the best subset is proved so."""
    if search == "branch_and_bound" and not run.criterion.is_monotone:
        raise ValueError(
            f"branch and bound needs a criterion that is known to be monotone, and {title!r} is "
            "not: use search='floating' or 'exhaustive', or a criterion such as 'fisher'"
        )
    if run.size and run.size in (run.n_forced, run.width):
        run.record(subset := np.arange(run.width) < run.size, run.score(subset))
        return True
    return bool(find(run) or (run.criterion.is_additive and search == "individual"))


def select(
    X: ArrayLike,
    y: ArrayLike | None,
    n_features: int | float | str | None = "auto",
    criterion: Any = "fisher",
    search: str = "floating",
    *,
    include: Any = None,
    exclude: Any = None,
    tol: float | None = None,
    time_limit: float | None = None,
    cv: Any = None,
    scoring: Any = None,
    groups: ArrayLike | None = None,
    n_jobs: int | None = None,
    priors: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    s: float | None = None,
    ridge: float | None = None,
    random_state: Any = None,
    verbose: bool = False,
    **options: Any,
) -> Selection:
    """Choose the columns of `X` that best tell the classes apart.

    Constant columns are passed over. Of steps that tie, the lowest column's is taken.

    Parameters
    ----------
    X : array-like of shape (n, d)
        With a named criterion, also a memmap or a Dask array.
    y : array-like of shape (n,)
    n_features : int, float or "auto", default "auto"
        A count, or a share below 1. With "auto" or None, a sequential search takes the fewest
        columns whose score is within `tol` of the best, and looks five sizes further to be sure.
    criterion : str, callable or estimator, default "fisher"
        A name from `separability`; ``criterion(X[:, subset], y)``, where higher is better; or a
        scikit-learn estimator, scored by cross-validation. An estimator is given a frame's columns
        as a frame, and a function as an array.
    search : str, default "floating"
        Exact: "branch_and_bound" (for monotone criteria) and "exhaustive". Sequential:
        "individual", "forward", "backward", "plus_minus" and "floating". Random: "genetic",
        "annealing" and "tabu".
    include, exclude : numbers, names or flags of columns, optional
        Those included count toward `n_features`.
    tol : float, optional
        Relative. The default is 0.01 for a named criterion, and otherwise 0.
    time_limit : float, optional
        Seconds, after which an exact or a random search gives its best subset so far.
    cv, scoring, groups, n_jobs : optional
        For an estimator, as in `sklearn.model_selection.cross_val_score`.
    priors, sample_weight, s, ridge : optional
        For a named criterion, as in `separability`.
    random_state : int, RandomState or Generator, optional
    verbose : bool, default False
        Show a progress bar.
    **options
        "plus_minus" takes ``plus=2`` and ``minus=1``. "floating" takes ``beyond``, the sizes to go
        past `n_features`. The random searches take ``max_iter``; "genetic" also ``population`` and
        ``mutation``; "annealing" ``chains``, ``temperature`` and ``cooling``; "tabu" ``tenure``.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastpr.features import select
    >>> best = select(*load_wine(return_X_y=True), 3, "fisher", "branch_and_bound")
    >>> best.features, round(best.score, 3), best.optimal
    (array([ 6,  9, 12]), 7.967, True)
    """
    limit = math.inf if time_limit is None else as_number(time_limit, "time_limit", math.inf)
    deadline, is_named = time.monotonic() + limit, isinstance(criterion, str)
    is_counted = bool(_wanted(n_features, 1))
    require_random_state(random_state)
    find = _search_for(search, options, is_counted, time_limit is not None)
    if is_counted and tol is not None:
        raise ValueError("tol is for choosing the count: leave it out, or pass n_features='auto'")
    filters = _given({"priors": priors, "sample_weight": sample_weight, "s": s, "ridge": ridge})
    folds = _given({"cv": cv, "scoring": scoring, "groups": groups, "n_jobs": n_jobs})
    names = column_names(X)

    def wishes(width: int) -> tuple[Array, Array, int]:
        always = as_flags(include, "include", names, width)
        never = as_flags(exclude, "exclude", names, width)
        return always, never, _wanted(n_features, width)

    def shortlist(ratios: Array) -> Array:
        return best_alone(ratios, *wishes(len(ratios)))

    is_ranking = is_counted and search == "individual"
    varies, separates, make = _prepare(
        X, y, criterion, filters, folds, shortlist if is_ranking else None
    )
    columns = plan_columns(varies, separates, *wishes(len(varies)))
    tol = (0.01 if is_named else 0.0) if tol is None else as_number(tol, "tol", 1)
    title = criterion if is_named else getattr(criterion, "__name__", type(criterion).__name__)
    supports, scores, is_proved = columns.aside[None].repeat(2, 0), np.zeros(2), True
    if len(columns.searched):
        sizes = columns.size, columns.n_forced
        run = Run(make(columns.searched), *sizes, tol, random_state, is_named, deadline)
        with progress_bar(search, verbose) as run.progress:
            is_proved = _carry_out(run, search, find, title)
        subsets, found = zip(*run.steps, run.best[run.chosen_size()], strict=True)
        supports, scores = columns.supports(subsets), run.criterion.shown(np.array(found))
    if np.count_nonzero(columns.aside & separates):
        scores.fill(math.inf)
    history = {"size": supports[:-1].sum(axis=1), "score": scores[:-1], "support": supports[:-1]}
    features = supports[-1].nonzero()[0]
    names = None if names is None else names[features]
    return Selection(features, names, float(scores[-1]), is_proved, history, title)
