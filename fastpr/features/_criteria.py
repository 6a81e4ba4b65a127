"""The one interface that searches use, and the named criteria that need only the class moments."""

import abc
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastpr._core.checks import Array, greatest
from fastpr._core.linalg import FAINT, ranks, unit_diagonals
from fastpr._core.threads import serial_blas
from fastpr.features._forms import Walker
from fastpr.features._sweep import Form
from fastpr.features._ties import first_best

_REVERSED_FROM = 64  # columns. With fewer, a fresh walk is as quick, and more accurate.


class UnboundedError(ValueError):
    """The classes are separated without error, so the criterion has no value."""


class Criterion(abc.ABC):
    """Subsets are rows of flags, never empty when scored. A higher score is always better."""

    width: int
    is_monotone = is_additive = False
    n_matrices = 1  # that a step updates
    is_quick = True  # microseconds a subset. If not, searches take fewer steps by default.

    @abc.abstractmethod
    def scores(self, subsets: Array) -> Array: ...

    def toggled(self, subsets: Array, candidates: Array) -> Array:
        """The score of each subset with each candidate added or dropped, and -inf elsewhere."""
        out = np.full(subsets.shape, -math.inf)
        for part in np.array_split(
            np.argwhere(candidates), 1 + candidates.size * self.width // 2**22
        ):
            if len(part):
                changed = subsets[part[:, 0]]
                changed[np.arange(len(part)), part[:, 1]] ^= True
                out[part[:, 0], part[:, 1]] = self.scores(changed)
        return out

    def climb(self, subset: Array, candidates: Array, most: int) -> tuple[Array, Array]:
        """From one to `most` steps that each toggle the best candidate left: columns and scores."""
        scores = self.toggled(subset[None], candidates[None])[0]
        columns = np.array([first_best(scores, candidates)])
        return columns, scores[columns]

    def shown(self, scores: Any) -> Any:
        """The criterion's own values."""
        return scores


class OneByOne(Criterion):
    """For criteria that are slow enough to be worth remembering."""

    is_quick = False

    def __init__(self, width: int) -> None:
        self.width = width
        self._known: dict[bytes, float] = {}

    @abc.abstractmethod
    def score(self, columns: Array) -> float: ...

    def score_all(self, subsets: Sequence[Array]) -> list[float]:
        return [self.score(np.flatnonzero(subset)) for subset in subsets]

    def scores(self, subsets: Array) -> Array:
        keys = [row.tobytes() for row in np.packbits(subsets, axis=1)]
        new = {
            key: subset for key, subset in zip(keys, subsets, strict=True) if key not in self._known
        }
        self._known.update(zip(new, self.score_all(list(new.values())), strict=True))
        return np.array([self._known[key] for key in keys])


class Swept(Criterion):
    is_monotone = True

    def __init__(self, name: str, form: Form) -> None:
        self.name, self.forward = name, Walker(form)
        self.width, self.n_matrices = self.forward.width, len(form.matrices)

    @functools.cached_property
    def backward(self) -> tuple[Walker, float] | None:
        return self.forward.reversed()

    def _backward_at(self, size: int) -> Walker | None:
        """The walker of the columns left out, if that is the better one for subsets of a size."""
        is_large = 2 * size > self.width + _REVERSED_FROM
        return self.backward[0] if is_large and self.backward and self.backward[1] < 1e-8 else None

    def _walk(self, subsets: Array, toggles: bool) -> Array:
        if backward := self._backward_at(int(np.count_nonzero(subsets[0]))):
            return backward.walk(~subsets, toggles)
        return self.forward.walk(subsets, toggles)

    def climb(self, subset: Array, candidates: Array, most: int) -> tuple[Array, Array]:
        size = int(np.count_nonzero(subset))
        # No more steps than one walker is sure to be the better for.
        most = min(most, max(1, abs(size - (self.width + _REVERSED_FROM) // 2)))
        backward = self._backward_at(size)
        walker, start = (backward, ~subset) if backward else (self.forward, subset)
        columns, scores = walker.climb(start, candidates, most)
        return (columns, scores) if len(columns) else super().climb(subset, candidates, 1)

    def scores(self, subsets: Array) -> Array:
        return self._finite(self._walk(subsets, False)[:, 0])

    def toggled(self, subsets: Array, candidates: Array) -> Array:
        """Where a subset has redundant columns, dropping one that they copy is scored too low."""
        return self._finite(np.where(candidates, self._walk(subsets, True)[:, 1:], -math.inf))

    def _finite(self, scores: Array) -> Array:
        if math.isnan(greatest(scores)):
            raise UnboundedError(f"{self.name!r} is infinite, because a covariance is singular")
        return scores

    def shown(self, scores: Any) -> Any:
        form = self.forward.form
        if self.name == "jeffries_matusita":
            total = form.mix[-len(form.pairs) :].sum()
            return np.maximum(-2 * total * np.expm1(-scores - math.log(total)), 0)
        if self.name != "wilks":
            return np.maximum(scores, 0)
        with np.errstate(over="ignore"):
            return np.exp(np.maximum(scores, 0))


class Traces(Criterion):
    """A sum over the subset, or the ratio of two."""

    def __init__(self, above: Array, below: Array | None = None) -> None:
        self._above, self._below, self.width = above, below, len(above)
        self.is_monotone = self.is_additive = below is None

    def scores(self, subsets: Array) -> Array:
        above = (subsets * self._above).sum(axis=1)
        with np.errstate(divide="ignore"):
            return above if self._below is None else above / (subsets * self._below).sum(axis=1)


class DeterminantRatio(OneByOne):
    def __init__(self, within: Array, spread: Array, by_factors: Callable[[Array], float]) -> None:
        """`by_factors` scores the columns that these moments cannot."""
        super().__init__(len(within))
        self._within = within
        self._spread = spread
        self._by_factors = by_factors

    def score(self, columns: Array) -> float:
        if len(columns) >= len(self._spread):
            return 0.0
        spread = self._spread[:, columns]
        with serial_blas():
            pair = np.stack([spread.T @ spread, self._within[columns][:, columns]])
            is_resolved = ranks(pair, FAINT).min() == len(columns)
            scales, units = unit_diagonals(pair)
            logs = np.linalg.slogdet(units)[1] + 2 * np.log(scales).sum(axis=1)
        return math.exp(min(logs[0] - logs[1], 709)) if is_resolved else self._by_factors(columns)
