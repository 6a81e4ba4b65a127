"""Discriminants that may need a shear of the rows before them."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastpr._core.checks import FLOAT64, Array
from fastpr._core.data import is_dask
from fastpr._core.discriminants import LABELS, VALUES, Diagonal, Linear, Quadratic, evaluate
from fastpr._core.linear import coefficients
from fastpr._core.memory import require_memory
from fastpr._core.shears import Stage, staged

_BATCH_ITEMS = 1 << 20


def plain_stages(stages: Iterable[Stage]) -> tuple[tuple[Any, ...], ...]:
    """So that a pickle names no private class."""
    return tuple(map(tuple, stages))


class StagedModel(NamedTuple):
    """Plain arrays and tuples, so that it can be stored as it is."""

    discriminants: tuple[Array, Array, Array]  # of the rows less any origin, after the stages
    stages: tuple[tuple[Any, ...], ...] = ()  # each a `Stage`
    own: tuple[tuple[Any, ...], ...] = ()  # if there are any, a last stage for each class
    linear: tuple[Array, Array, Array] | None = None  # pooled classes that are too far apart for it

    def model(self) -> Linear | Quadratic | Diagonal:
        centre, weights, constants = self.discriminants
        kind: Any = Linear if centre.ndim == 1 else Quadratic if weights.ndim == 3 else Diagonal
        return kind(centre, weights, constants)

    def coefficients(self, origin: Array | None) -> tuple[Array, Array]:
        """`coef_` and `intercept_` of pooled classes."""
        slopes, intercepts = coefficients(Linear(*(self.linear or self.discriminants)))
        for stage in itertools.starmap(Stage, reversed(self.stages)):
            slopes = np.einsum("ck,ik->ci", slopes, stage.shear)
            if stage.shifts is not None:
                intercepts = intercepts - (slopes * stage.shifts).sum(axis=1)
        return slopes, intercepts if origin is None else intercepts - (slopes * origin).sum(axis=1)

    def evaluate(
        self, rows: Any, mode: int = VALUES, dtype: Any = FLOAT64, origin: Array | None = None
    ) -> Any:
        """As `discriminants.evaluate`."""
        if not (self.stages or self.own):
            return evaluate(self.model(), rows, mode, dtype, origin)
        count = None if mode == LABELS else len(self.discriminants[2])
        kind = np.dtype(np.intp if count is None else dtype)
        if is_dask(rows):
            from fastpr._core.dask_arrays import map_rows

            work = functools.partial(self.evaluate, mode=mode, dtype=dtype, origin=origin)
            return map_rows(work, rows, count, kind)
        require_memory(len(rows) * (count or 1) * kind.itemsize, "the result", "Pass fewer rows.")
        out = np.empty(len(rows) if count is None else (len(rows), count), kind)
        size = max(1, _BATCH_ITEMS // rows.shape[1])
        for top in range(0, len(rows), size):
            model, inputs = self._last_stage(rows[top : top + size], origin, top)
            out[top : top + size] = evaluate(model, inputs, mode, dtype)
        return out

    def _last_stage(self, rows: Array, origin: Array | None, start: int) -> tuple[Any, Array]:
        """A model that gives the discriminants, and its input."""
        rows = staged(rows, self.stages, origin, start)
        if not self.own:
            return self.model(), rows
        origin = None if self.stages else origin
        each = (staged(rows, [stage], origin, start) for stage in self.own)
        centres, weights, constants = self.discriminants
        scores = [
            evaluate(Quadratic(centres[[label]], weights[[label]], np.zeros(1)), own)
            for label, own in enumerate(each)
        ]
        return Linear(np.zeros(len(scores)), np.eye(len(scores)), constants), np.hstack(scores)
