"""The folds that a rule holds out: stratified and shuffled, and the same in every fit.

Files are often sorted, and then runs of rows are no sample of the whole. But shuffling must not
part a row from its copies, or the held-out rows would have been seen.
"""

import math
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, check_cv

from fastpr._core.checks import FLOAT64, INTEGER, Array, as_count, as_floats
from fastpr._core.frames import as_array, frame_library
from fastpr.distance._duplicates import first_equals

Splits = list[tuple[Array, Array]]
_FOLDS = 5
_MOST_DISPUTED = 0.02  # the share of repeats whose class may differ, if repeats are copies
_MOST_SHARE = 0.2  # of a class's repeated rows, that the copies of one row make up
_MOST_MULTIPLE = 5  # of the usual number of copies in that class
_LEAST_ROOM = 10  # possible rows for each distinct one, if rows are not to repeat by chance
_SAMPLE_ROWS = 1000


def is_count(cv: Any) -> bool:
    """Whether `cv` leaves the choice of folds to the rule."""
    return cv is None or isinstance(cv, INTEGER)


def _repeat_by_chance(table: Array, distinct: Array) -> bool:
    """Whether the columns have so few values that the distinct rows nearly exhaust them."""
    sample = table[distinct[:: 1 + len(distinct) // _SAMPLE_ROWS]]
    room = 0.0
    for column in sample.T:
        shares = np.unique(column, return_counts=True)[1] / len(sample)
        room -= math.log(np.square(shares).sum())
    return table.shape[1] > 1 and room < math.log(_LEAST_ROOM * len(distinct))


def _are_common(firsts: Array, codes: Array) -> Array:
    """Which originals repeat far more than others, as fill rows do. New rows will have them too."""
    sizes = np.bincount(firsts, minlength=len(firsts))
    repeated = np.flatnonzero(sizes > 1)
    is_common = np.zeros(len(firsts), bool)
    for code in np.unique(codes[repeated]):
        own = repeated[codes[repeated] == code]
        most = min(_MOST_SHARE * sizes[own].sum(), _MOST_MULTIPLE * np.median(sizes[own]))
        is_common[own] = sizes[own] > most
    return is_common


def _originals(X: Any, codes: Array) -> Array:
    """For each row, the first of which it is a copy, or else itself.

    Equal rows are no copies if they differ in class, or if the features are few and discrete. New
    rows will then repeat the old ones too, and the held-out rows should.
    """
    rows = np.arange(len(codes))
    table = as_array(X) if isinstance(X, np.ndarray | list) or frame_library(X) else rows
    if table.ndim != 2 or table.dtype.kind not in "biuf":
        return rows
    firsts = first_equals(as_floats(table, FLOAT64, "X"))
    n_repeats = np.count_nonzero(firsts != rows)
    if not n_repeats or np.count_nonzero(codes[firsts] != codes) > _MOST_DISPUTED * n_repeats:
        return rows
    if _repeat_by_chance(table, np.flatnonzero(firsts == rows)):
        return rows
    return np.where(_are_common(firsts, codes)[firsts], rows, firsts)


def _dealt(codes: Array, originals: Array, n_folds: int) -> Splits:
    """Each class's originals are dealt out in a random order, and copies follow them."""
    units = np.flatnonzero(originals == np.arange(len(codes)))
    units = np.random.RandomState(0).permutation(units)
    narrow = codes[units].astype(np.min_scalar_type(codes.max()))  # which NumPy sorts by radix
    folds = np.empty(len(codes), np.intp)
    folds[units[np.argsort(narrow, kind="stable")]] = np.arange(len(units)) % n_folds
    folds = folds[originals]
    tests = [folds == fold for fold in range(min(n_folds, len(units)))]
    return [(np.flatnonzero(~test), np.flatnonzero(test)) for test in tests]


def _checked(splits: Splits) -> Splits:
    if not splits or any(np.isin(test, train).any() for train, test in splits):
        raise ValueError("cv must give at least one split, and none may test on its training rows")
    tested = np.concatenate([test for _, test in splits])
    if len(np.unique(tested)) < len(tested):
        raise ValueError("cv holds a row out twice, which overstates the evidence: use k folds")
    return splits


def splits_for(cv: Any, X: Any, codes: Array, split_params: dict[str, Any]) -> Splits:
    """Training and test rows. No row is tested twice, or by a model that was fitted on it."""
    if not is_count(cv):
        return _checked(list(check_cv(cv, codes, classifier=True).split(X, codes, **split_params)))
    n_folds = _FOLDS if cv is None else as_count(cv, "cv", 2)
    groups = split_params.get("groups")
    if groups is None:
        return _dealt(codes, _originals(X, codes), n_folds)
    n_groups = len(np.unique(groups))
    if n_groups < 2:
        raise ValueError("groups must name at least two groups, so that one can be held out")
    splitter = StratifiedGroupKFold(min(n_folds, n_groups), shuffle=True, random_state=0)
    return [(train, test) for train, test in splitter.split(X, codes, groups) if len(test)]
