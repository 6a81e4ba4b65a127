"""Computes Dask arrays once, so that many passes do not repeat the work upstream of them.

A cluster keeps the blocks on its workers, which spill to disk by themselves. Without one, blocks
stay in this process up to a share of its memory, and otherwise go to a temporary folder. A block
that cannot go to disk either is computed again whenever it is needed.
"""

import functools
import math
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import dask
import dask.array
import dask.base
import numpy as np

from fastpr._core.checks import Array
from fastpr._core.dask_arrays import Checked, Held, by_lines, checked, is_same_type
from fastpr._core.memory import usable_bytes
from fastpr._core.streams import is_mapped

_MEMORY_SHARE = 1 / 8  # the work upstream needs memory too
_MOST_BYTES = 2**29
_DISK_SHARE = 1 / 2  # of the free space
_Index: TypeAlias = tuple[int, ...]


def client_in_use() -> Any:
    """The distributed client, or None if there is none."""
    return getattr(dask.base.get_scheduler(), "__self__", None)


class _Kept(NamedTuple):
    shape: tuple[int, ...]
    block: Array | None = None
    file: str | None = None


class _Folder:
    """A private folder that is removed when no graph refers to it. Pickled copies do not own it."""

    def __init__(self) -> None:
        parent = dask.config.get("temporary-directory", None)
        try:
            if parent:
                Path(parent).mkdir(parents=True, exist_ok=True)
            self.path = Path(tempfile.mkdtemp(prefix="fastpr-", dir=parent))
        except OSError:  # a read-only system must still fit
            self._least_free = math.inf
            return
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        self._least_free = shutil.disk_usage(self.path).free * (1 - _DISK_SHARE)

    def _has_room(self, size: int) -> bool:
        if self._least_free == math.inf:
            return False
        return shutil.disk_usage(self.path).free - size >= self._least_free

    def keep(self, most_bytes: float, block: Array) -> _Kept:
        if block.nbytes <= most_bytes or is_mapped(block) or block.dtype.hasobject:
            return _Kept(block.shape, block)
        if not self._has_room(block.nbytes):
            return _Kept(block.shape)
        name = uuid.uuid4().hex
        np.save(self.path / f"{name}.npy", np.asarray(block))
        if np.ma.is_masked(block):
            np.save(self.path / f"{name}-mask.npy", np.ma.getmask(block))
        return _Kept(block.shape, file=name)

    def load(self, name: str) -> Array:
        """The files are mapped, so a pass copies nothing while the system has them cached."""
        values: Array = np.load(self.path / f"{name}.npy", mmap_mode="r")
        mask = self.path / f"{name}-mask.npy"
        return np.ma.array(values, mask=np.load(mask, mmap_mode="r")) if mask.exists() else values


def _on_each_block(
    arrays: list[Any], functions: list[Callable[[Array], Any]]
) -> list[dict[_Index, Any]]:
    """Each array's function of each of its blocks. They run together, to share work upstream."""
    name = f"hold-{uuid.uuid4().hex}"
    graph: dict[Any, Any] = {}
    keys = []
    for number, array in enumerate(arrays):
        indices = list(np.ndindex(array.numblocks))
        keys.append([(name, number, *index) for index in indices])
        graph |= dict(array.__dask_graph__())
        for key, index in zip(keys[-1], indices, strict=True):
            graph[key] = (functions[number], (array.name, *index))
    results = dask.base.get_scheduler(collections=arrays)(graph, keys)
    return [
        dict(zip(np.ndindex(array.numblocks), own, strict=True))
        for array, own in zip(arrays, results, strict=True)
    ]


def _as_held(graph: Any, name: str, like: Any, shapes: Iterable[tuple[int, ...]]) -> Held:
    chunks = tuple(shape[0] for shape in shapes), *like.chunks[1:]
    return Held(graph, name, chunks, meta=like)  # type: ignore[no-untyped-call]


def _type_of(block: Any) -> np.dtype[Any]:
    return np.asarray(block).dtype


def _on_cluster(arrays: list[Any]) -> list[Any]:
    """The blocks are checked after they are persisted, or Dask would count their memory twice."""
    stored = dask.base.persist(*(getattr(array, "source", array) for array in arrays))
    checks = [
        checked(own, array.title, array.takes_masks) if isinstance(array, Checked) else own
        for array, own in zip(arrays, stored, strict=True)
    ]
    count = len(arrays)
    found = _on_each_block([*checks, *stored], [np.shape] * count + [_type_of] * count)
    results = []
    for own, check, shapes, types in zip(stored, checks, found[:count], found[count:], strict=True):
        # The check converts a block of another type, so then it has to stay.
        kept = own if all(is_same_type(dtype, own.dtype) for dtype in types.values()) else check
        results.append(_as_held(kept.dask, kept.name, kept, shapes.values()))
    return results


def _is_in_graph(array: Any) -> bool:
    """Whether the blocks are in memory already, as after `persist` or `from_array`."""
    source = getattr(array, "source", array)
    return isinstance(source.dask.get((source.name, *[0] * source.ndim)), np.ndarray)


def _from_kept(array: Any, kept: dict[_Index, _Kept], folder: _Folder) -> Any:
    name = f"held-{uuid.uuid4().hex}"
    graph: dict[Any, Any] = {}
    if any(own.block is None and own.file is None for own in kept.values()):
        graph |= dict(array.dask)
    for index, own in kept.items():
        if own.file is not None:
            graph[(name, *index)] = (functools.partial(folder.load, own.file),)
        else:
            graph[(name, *index)] = (array.name, *index) if own.block is None else own.block
    return _as_held(graph, name, array, (own.shape for own in kept.values()))


def _in_process(arrays: list[Any]) -> list[Any]:
    folder = _Folder()
    budget = min(usable_bytes() * _MEMORY_SHARE, _MOST_BYTES)
    limits = [math.inf if _is_in_graph(array) else budget / array.npartitions for array in arrays]
    keepers: list[Callable[[Array], Any]] = [functools.partial(folder.keep, n) for n in limits]
    kept = _on_each_block(list(dask.base.optimize(*arrays)), keepers)
    return [_from_kept(array, own, folder) for array, own in zip(arrays, kept, strict=True)]


def held(*arrays: Any) -> list[Any]:
    """The Dask arrays among these as `Held` ones, and the others as they are."""
    found = list(arrays)
    places = [
        at
        for at, array in enumerate(arrays)
        if isinstance(array, dask.array.Array) and not isinstance(array, Held)
    ]
    if places:
        hold = _in_process if client_in_use() is None else _on_cluster
        for at, array in zip(places, hold([by_lines(arrays[at]) for at in places]), strict=True):
            found[at] = array
    return found


def sized_like(array: Any, known: Any) -> Any:
    """The array, still lazy, with the chunk sizes that holding it showed."""
    lined = by_lines(array)
    return dask.array.Array(lined.dask, lined.name, known.chunks, meta=lined)
