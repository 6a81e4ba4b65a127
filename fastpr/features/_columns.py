"""Which of the user's columns a search sees."""

from typing import Any, NamedTuple

import numpy as np

from fastpr._core.checks import Array


def as_flags(chosen: Any, name: str, names: Array | None, width: int) -> Array:
    flags, known = np.zeros(width, np.bool_), [] if names is None else names.tolist()
    if chosen is None:
        return flags
    chosen = list(chosen) if isinstance(chosen, set | frozenset) else chosen
    items = np.ravel(np.array(chosen, object)).tolist()
    if len(items) == width and all(isinstance(item, bool | np.bool_) for item in items):
        return np.array(items, np.bool_)
    for item in items:
        if isinstance(item, str) and item in known:
            flags |= names == item
        elif (
            isinstance(item, int | np.integer) and type(item) is not bool and -width <= item < width
        ):
            flags[item] = True
        else:
            raise ValueError(f"{name} has {item!r}, which is none of the {width} columns of X")
    return flags


def best_alone(ratios: Array, always: Array, never: Array, size: int) -> Array:
    """The columns that a ranking by `ratios` can choose, with any that tie but for rounding.

    One more is kept, because a search that had no choice would count as a proof.
    """
    is_free = ~(always | never | np.isnan(ratios))
    ranked = np.sort(ratios[is_free])[-size - 1 :]
    kept = np.flatnonzero(always | is_free & (ratios >= ranked[:1].sum() * (1 - 1e-9)))
    return kept if len(ranked) else np.arange(len(ratios))


class Columns(NamedTuple):
    searched: Array  # with those that are forced in first
    n_forced: int
    size: int  # to choose of those, or 0 if the search decides
    aside: Array  # flags of the columns that are chosen without being scored

    def supports(self, subsets: Any) -> Array:
        flags = self.aside[None].repeat(len(subsets), 0)
        flags[:, self.searched] = subsets
        return flags


def plan_columns(
    varies: Array, separates: Array, always: Array, never: Array, size: int
) -> Columns:
    """Columns that separate without error are taken first. A search ranks what could join them."""
    if not np.count_nonzero(always | never | separates) and np.count_nonzero(varies) >= (size or 1):
        return Columns(varies.nonzero()[0], 0, size, always)
    if (always & never).any():
        raise ValueError(f"column {(always & never).argmax()} is in both include and exclude")
    if 0 < size < always.sum():
        raise ValueError(f"include has {always.sum()} columns, more than n_features={size}")
    count = int((varies & ~never | always).sum())
    if size > count or not (varies & ~never).any():
        raise ValueError(
            f"cannot choose {size or 'any'} of the {len(varies)} feature(s): {count} are neither "
            "constant nor excluded"
        )
    if (separates & ~never).any():
        size = size or int(always.sum()) + (not (always & separates).any())
        spare = separates & ~never & ~always
        always = always | spare & (spare.cumsum() <= size - always.sum())
        varies = varies & ~separates
    aside, forced = always & ~varies, np.flatnonzero(always & varies)
    if size and size == aside.sum():
        if not (aside & separates).any():
            raise ValueError("every column in include is constant, and n_features allows no other")
        return Columns(forced, 0, 0, aside)
    searched = np.concatenate([forced, np.flatnonzero(varies & ~always & ~never)])
    return Columns(searched, len(forced), max(0, size - int(aside.sum())), aside)
