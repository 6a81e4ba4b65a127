"""What every search is given, and the record that it leaves."""

import functools
import math
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.progress import Progress
from fastpr._core.seeds import random_source
from fastpr.features._criteria import Criterion
from fastpr.features._ties import TIE, beats, first_best, slack


@dataclass
class Run:
    criterion: Criterion
    size: int  # of the subset wanted, or 0 if the search chooses
    n_forced: int = 0  # every subset has this many of the first columns
    tol: float = 0.0
    random_state: Any = None
    is_private: bool = True  # no code of the user's runs during the search
    deadline: float = math.inf
    progress: Progress = None
    steps: list[tuple[Array, float]] = field(default_factory=list)
    best: dict[int, tuple[Array, float]] = field(default_factory=dict)  # by size

    @functools.cached_property
    def random(self) -> Any:
        return random_source(self.random_state, self.is_private)

    @property
    def width(self) -> int:
        return self.criterion.width

    @property
    def forced(self) -> Array:
        return np.arange(self.width) < self.n_forced

    def score(self, subset: Array) -> float:
        return float(self.criterion.scores(subset[None])[0])

    def improves(self, subset: Array, score: float) -> bool:
        known = self.best.get(int(np.count_nonzero(subset)))
        return known is None or (beats(score, known[1]) and subset.tobytes() != known[0].tobytes())

    def record(self, subset: Array, score: float) -> None:
        self.steps.append((subset.copy(), float(score)))
        if self.improves(subset, score):
            self.best[int(np.count_nonzero(subset))] = self.steps[-1]

    def goes_on(self, share: float) -> bool:
        """Shows the share done, and gives whether there is time for more."""
        if self.progress:
            self.progress(min(share, 1))
        return time.monotonic() < self.deadline

    def chosen_size(self) -> int:
        """If none was asked for, the least whose score is within `tol` of the best."""
        if self.size:
            return self.size
        sizes = sorted(self.best)
        scores = np.array([self.best[size][1] for size in sizes])
        values = self.criterion.shown(scores).tolist()
        top = values[first_best(scores)]
        reach = slack(top, max(self.tol, TIE))
        return next(
            n for n, v in zip(sizes, values, strict=True) if v == top or abs(v - top) <= reach
        )

    def aside(self) -> "Run":
        """The same problem with a record of its own, to find a start."""
        return Run(self.criterion, self.size, self.n_forced, deadline=self.deadline)
