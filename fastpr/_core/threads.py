"""How many threads a kernel may use, and the one limit on BLAS. Imports no numba."""

import contextlib
import functools
import operator
import os
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

_limit: ContextVar[int | None] = ContextVar("fastpr_threads", default=None)
_blas_turn = threading.RLock()
_blas_holder: int | None = None
_HELD_ALREADY = contextlib.nullcontext()


@contextlib.contextmanager
def threads(n: int) -> Iterator[None]:
    """Use at most `n` threads for the fastpr calls that this thread makes inside the block.

    Results are the same for any `n`.

    Parameters
    ----------
    n : int
        At least 1. It cannot raise the count above ``NUMBA_NUM_THREADS`` or the CPUs that the
        process may run on.

    Examples
    --------
    >>> import fastpr
    >>> with fastpr.threads(1):
    ...     fastpr.distance.pdist([[0, 0], [3, 4]])
    array([5.])
    """
    if operator.index(n) < 1:
        raise ValueError(f"the number of threads must be at least 1, got {n}")
    token = _limit.set(operator.index(n))
    try:
        yield
    finally:
        _limit.reset(token)


def allowed_threads(pool_size: int) -> int:
    """The share of numba's pool that `threads`, the environment and CPU affinity leave."""
    limit = _limit.get()
    if limit is None and "NUMBA_NUM_THREADS" not in os.environ:
        outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        limit = int(outermost) if outermost.isdecimal() else None
    if hasattr(os, "sched_getaffinity"):
        pool_size = min(pool_size, len(os.sched_getaffinity(0)))
    return min(pool_size, limit or pool_size)


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (its own BLAS must be loaded, to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def _held_blas() -> Iterator[None]:
    global _blas_holder
    with _blas_turn, _blas().limit(limits=1):
        _blas_holder = threading.get_ident()
        try:
            yield
        finally:
            _blas_holder = None


def serial_blas() -> contextlib.AbstractContextManager[None]:
    """Hold BLAS and LAPACK at one thread, because their bits vary with their threads.

    Callers take turns. Some libraries keep the limit by thread and others by process, and only
    setting and restoring it on one thread is right for both.
    """
    return _HELD_ALREADY if _blas_holder == threading.get_ident() else _held_blas()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_blas_turn.acquire,
        after_in_parent=_blas_turn.release,
        after_in_child=_blas_turn.release,
    )
