"""The jit decorator: `@kernel` for what Python calls, and `@helper` for what kernels call.

A kernel's body takes a `Job` first, and loops over the tasks that it claims from it. Tasks write
to separate places, so the result does not depend on which thread ran them. Bodies are compiled
without reference counting and get working memory from `scratch`.
"""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba
from numba import _dispatcher
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from fastpr._core.cache import KernelCache, short_hash
from fastpr._core.launch import JOB_TYPE, emit_launch
from fastpr._core.pool import SERIAL, pool
from fastpr._core.progress import Progress

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

# In nanoseconds of one core.
WORTH_THREADS = 40e3  # below this, waking the pool costs more than it saves
_WAVE = 100e6  # Python regains control this often, so that Ctrl-C is prompt


def helper(function: _Function, **options: Any) -> _Function:
    """Compile a function that only kernels call."""
    options = {**_OPTIONS, "no_cpython_wrapper": True, **options}
    return cast(_Function, numba.njit(**options)(function))


def _entry_for(name: str, symbol_for: Callable[[Any], str]) -> Any:
    """A function that unboxes a call's arguments and launches the body.

    It reaches the body by symbol. A plain call would make numba optimise the body a second time.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kinds = signature.args[-1]
        emit_launch(context, builder, symbol_for(kinds), kinds, args)
        return context.get_dummy_value()

    def define(_: Any, shell: Any, workers: Any, start: Any, stop: Any, args: Any) -> Any:
        return types.none(shell, workers, start, stop, args), emit

    launch: Any = intrinsic(define)

    def enter(shell: int, workers: int, start: int, stop: int, args: Any) -> None:
        launch(shell, workers, start, stop, args)

    enter.__qualname__ = f"enter.{name}"
    return numba.njit(nogil=True, **_OPTIONS)(enter)


def paced(count: int, first: float = 32, multiple: int = 1) -> Iterator[tuple[int, int]]:
    """Spans of range(count), sized by the clock so that the caller's work on each takes a wave."""
    done, size = 0, first
    while done < count:
        span, started = min(count - done, multiple * max(1, int(size))), time.perf_counter_ns()
        yield done, done + span
        size = span / multiple * min(4.0, _WAVE / (time.perf_counter_ns() - started + 1))
        done += span


def _run_in_waves(entry: Any, tasks: int, cost: float, args: Any, progress: Progress) -> None:
    with pool.team(tasks) as (shell, workers):
        for start, stop in paced(tasks, tasks * _WAVE / cost, workers):
            entry(shell, workers, start, stop, args)
            if progress:
                progress(stop / tasks)


class Kernel:
    """A compiled loop over tasks, which runs on the pool or on the calling thread."""

    def __init__(self, function: Callable[..., None], calls_user_code: bool = False) -> None:
        """Code that calls a user's function may allocate. Only fastpr's own is kept on disk."""
        module, name = function.__module__, function.__name__
        is_kept = module.startswith("fastpr.") and not calls_user_code
        self._name = f"{module}.{name}{'' if is_kept else id(self)}"
        self.body = cast(Any, helper(function, _nrt=calls_user_code))
        self._entry = _entry_for(self._name, self._symbol_for)
        # The fingerprint is far quicker, but knows only the types that our own code passes.
        self._key_for: Any = numba.typeof if calls_user_code else _dispatcher.compute_fingerprint
        self._compiled: dict[Any, Any] = {}
        if is_kept:
            self.body._cache = KernelCache(module, name)
            self._entry._cache = KernelCache(module, f"{name}.entry")

    def _symbol_for(self, kinds: Any) -> str:
        return f"{self._name}.{short_hash(str(kinds))}"

    def _compile(self, args: tuple[Any, ...]) -> Any:
        kinds: Any = numba.typeof(args)
        with global_compiler_lock:
            self.body.compile((JOB_TYPE, *kinds))
            body = self.body.overloads[JOB_TYPE, *kinds]
            address = body.library.get_pointer_to_function(body.fndesc.llvm_func_name)
            llvmlite.binding.add_symbol(self._symbol_for(kinds), address)
            return self._entry.compile((*[types.int64] * 4, kinds))

    def entry_for(self, args: tuple[Any, ...]) -> Any:
        """`entry(shell, workers, start, stop, args)`. It trusts later calls to have these types."""
        key = self._key_for(args)
        return self._compiled.get(key) or self._compiled.setdefault(key, self._compile(args))

    def prepare(
        self, tasks: int, cost: float, *args: Any, progress: Progress = None
    ) -> Callable[[], None]:
        """The call, ready to be made any number of times with almost no overhead."""
        entry = self.entry_for(args)
        if cost < WORTH_THREADS or tasks < 2:
            return functools.partial(entry, *SERIAL, 0, tasks, args)
        return functools.partial(_run_in_waves, entry, tasks, cost, args, progress)

    def __call__(self, tasks: int, cost: float, *args: Any, progress: Progress = None) -> None:
        """Run `tasks` tasks, which together take about `cost` nanoseconds on one core."""
        entry = self.entry_for(args)
        if cost < WORTH_THREADS or tasks < 2:
            entry(*SERIAL, 0, tasks, args)
        else:
            _run_in_waves(entry, tasks, cost, args, progress)


kernel = Kernel
