"""Large allocations: refused at once if they cannot fit, and aligned where kernels stream them."""

import contextlib
import ctypes
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ALWAYS_FITS = 1 << 26  # spares small calls the file reads
_UNALIGNED_ITEMS = 256
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def usable_bytes() -> float:
    """The most that this process may use: physical memory, or a container's limit."""
    limits = [float("inf")]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    files = [_CGROUPS / "memory" / "memory.limit_in_bytes"]
    with contextlib.suppress(OSError):
        group = Path(_MEMBERSHIP.read_text().rpartition("::/")[2].strip())
        files += [_CGROUPS / folder / "memory.max" for folder in (group, *group.parents)]
    for file in files:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    return min(limits)


def require_memory(needed: int, what: str, cure: str) -> None:
    if needed > ALWAYS_FITS and needed > (usable := usable_bytes()):
        raise MemoryError(
            f"{what} would need {needed:,} bytes, and this process may use {usable:,.0f}. {cure}"
        )


def _lines(size: int) -> tuple[NDArray[Any], int]:
    """A buffer with `size` bytes from a cache line on, and the place of that line."""
    buffer = np.empty(size + 64, np.uint8)
    return buffer, -ctypes.addressof(ctypes.c_char.from_buffer(buffer.data)) % 64


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Starts on a cache line, unless tiny. A vector that straddles two lines costs two loads."""
    if (size := math.prod(shape)) <= _UNALIGNED_ITEMS:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, *_lines(size * np.dtype(dtype).itemsize))


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> NDArray[Any]:
    """Written at once: a fresh page that a kernel reads and then writes would fault twice."""
    zeros = aligned_empty(shape, dtype)
    zeros.fill(0)
    return zeros
