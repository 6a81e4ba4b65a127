"""A user's own function as the metric: in a kernel if it is an `njit` one, and else in Python."""

import functools
import inspect
import itertools
import math
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.extending import is_jitted

from fastpr._core.checks import Array, as_floats, extent_of, frozen
from fastpr._core.integers import EXACT_FLOAT64, EXACT_MIXTURE, may_round
from fastpr._core.jit import Kernel
from fastpr._core.launch import Job
from fastpr._core.progress import Progress
from fastpr._core.terms import Product
from fastpr.distance._fill import Grid, first_column, grid_for, place_of, task_area
from fastpr.distance._operands import Operands, residues_of
from fastpr.distance._problem import Problem


@functools.lru_cache(maxsize=64)
def _kernel_for(metric: Any) -> Kernel:
    def fill_custom(job: Job, grid: Grid, A: Array, B: Array, extra: Any, out: Array) -> None:
        for task in job:
            top, bottom, left, right = task_area(grid, task, len(A), len(B))
            for row in range(top, bottom):
                for column in range(first_column(grid, row, left), right):
                    out[place_of(grid, row, column, len(B))] = metric(A[row], B[column], *extra)

    return Kernel(fill_custom, calls_user_code=True)


@dataclass
class Custom(Problem):
    metric: Callable[..., float] = math.dist
    extra: tuple[Any, ...] | None = None  # the arguments after the rows, if it is compiled
    is_checked: bool = False  # refuse results that are no distances
    pair_cost: float = 0.0  # in nanoseconds, once it is measured
    has_term = False

    def fill(self, rows: slice, columns: slice, out: Array, progress: Progress = None) -> None:
        self._call(rows, columns, out, progress)
        if self.is_checked and out.size:
            # Rounding can take a distance such as 1 - cos just below zero.
            for value in out.min(), out.max():
                if not -1e-12 <= value < math.inf:
                    raise ValueError(f"the metric gave {value}, which is not a distance")
            np.maximum(out, 0, out=out)

    def _call(self, rows: slice, columns: slice, out: Array, progress: Progress) -> None:
        A, B, condensed, flat = self.A[rows], self.B[columns], out.ndim == 1, out.reshape(-1)
        if not out.size:
            return
        if self.extra is not None:
            # Copies, because a function with a fixed signature refuses read-only rows.
            A, B, fill_custom = A.copy(), B.copy(), _kernel_for(self.metric)
            if not self.pair_cost:  # sizes the tasks, so that a slow function can be interrupted
                args = Grid(False, 1, 1), A[:1], B[-1:], self.extra, flat
                trial = fill_custom.prepare(1, 0, *args)
                self.pair_cost = min(timeit.repeat(trial, number=1, repeat=2)) * 1e9
            grid, tasks = grid_for(len(A), len(B), condensed, self.pair_cost)
            cost = out.size * self.pair_cost
            fill_custom(tasks, cost, grid, A, B, self.extra, flat, progress=progress)
            return
        pairs = itertools.combinations(A, 2) if condensed else itertools.product(A, B)
        values = itertools.starmap(self.metric, pairs)
        for start in range(0, out.size, _PYTHON_BATCH):
            flat[start : start + _PYTHON_BATCH] = list(
                map(float, itertools.islice(values, _PYTHON_BATCH))
            )
            if progress:
                progress(start / out.size)


_PYTHON_BATCH = 4096


def _is_rounded(table: Array, floats: Array, name: str) -> bool:
    """NaN is for the function to handle, so it does not count."""
    if not may_round(table.dtype) or extent_of(floats).largest < EXACT_FLOAT64:
        return False
    return bool((np.abs(residues_of(table, floats, name)) > 0).any())


def custom_problem(operands: Operands, metric: Any, options: dict[str, Any]) -> Problem:
    compiled = is_jitted(metric)

    def prepare(table: Array, name: str) -> Array:
        # Integers become floats, so that the function's differences cannot wrap.
        if table.dtype.kind not in "iuf" and (not compiled or table.dtype.kind == "b"):
            return frozen(table)
        floats = as_floats(table, operands.precision, name)
        if not _is_rounded(table, floats, name):
            return floats
        if compiled:
            raise ValueError(
                f"{name} has integers past 2**53, which a compiled function would get rounded to "
                "float64: subtract an origin, convert them to floats, or pass a Python function"
            )
        return frozen(table.astype(EXACT_MIXTURE))

    A, B = operands.transform(prepare, operands.A, operands.B)
    if not compiled:
        return Custom(Product(), A, B, math.inf, metric=functools.partial(metric, **options))
    arguments = inspect.signature(metric.py_func).bind(None, None, **options)
    arguments.apply_defaults()
    return Custom(
        Product(),
        A,
        B,
        math.inf,
        metric=metric,
        extra=(*arguments.args[2:], *arguments.kwargs.values()),
    )
