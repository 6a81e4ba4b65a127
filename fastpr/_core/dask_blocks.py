"""The blocks of a Dask array. Functions run where the chunks are, and results merge on the way.

State stays in the process that last saw a chunk. If the chunk moves or its worker is lost, the
state is rebuilt, so no task depends on it. Workers may have other CPUs than the client, so neither
the arguments nor the results may hold anything that is laid out for one.
"""

import functools
import itertools
import math
import uuid
from collections.abc import Callable, Iterable
from typing import Any

import dask
import dask.array
import dask.base
import numpy as np

from fastpr._core.blocks import Result, Source
from fastpr._core.dask_arrays import Held
from fastpr._core.dask_held import client_in_use
from fastpr._core.pieces import Piece, Reading, Survey
from fastpr._core.streams import Memo, blocks_of, surveys

_FAN_IN = 16
_STATE_BYTES = 24  # a row. It is outside Dask's accounting of memory, so it stays small.
# A process keeps the state of this many. No message tells a plain pool that a fit has ended.
_MOST_FITS = 4
_MEMOS: dict[str, dict[int, Memo]] = {}


class _Call:
    """A call that Dask passes on whole. It would search lists and tuples for its own objects."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._function, self._args = function, args

    def __call__(self, *more: Any) -> Any:
        return self._function(*self._args, *more)


def _merge_all(merge: Callable[[Any, Any], Any], results: Iterable[Any]) -> list[Any]:
    """The merged result in a list, which is empty if there was none."""
    merged: list[Any] = []
    for result in results:
        merged = [merge(merged[0], result) if merged else result]
    return merged


def _merge_lists(merge: Callable[[Any, Any], Any], *lists: list[Any]) -> list[Any]:
    return _merge_all(merge, itertools.chain(*lists))


def _survey_chunk(reading: Reading, *piece: Any) -> list[Survey]:
    return _merge_all(Survey.union, surveys(Piece(*piece), reading, {}))


def _reduce_chunk(token: str, reading: Reading, work: tuple[Any, ...], *piece: Any) -> list[Any]:
    (function, merge, args), memos = work, _MEMOS.setdefault(token, {})
    for abandoned in list(_MEMOS)[:-_MOST_FITS]:
        _forget(abandoned)
    return _merge_all(
        merge, (function(block, *args) for block in blocks_of(Piece(*piece), reading, memos))
    )


def _forget(token: str) -> None:
    _MEMOS.pop(token, None)


class DaskBlocks(Source):
    state_bytes, loses_state = _STATE_BYTES, True

    def __init__(self, whole: Piece) -> None:
        """`whole.values` is split by lines. Set `reading` and `n_rows` after the `survey`."""
        values, lines = whole.values, whole.values.chunks[:-1]
        parts = [
            None if part is None else dask.array.asanyarray(part).rechunk(lines)
            for part in whole[2:]
        ]
        if isinstance(values, Held) and client_in_use() is not None:  # or each pass would send them
            parts = list(dask.base.persist(*parts))
        arrays = [values, *parts]
        self._arrays, self._token = arrays, uuid.uuid4().hex
        self._starts = (np.cumsum([0, *lines[0][:-1]]) * math.prod(values.shape[1:-1])).tolist()
        self.n_rows, self.n_features, self.reading = 0, values.shape[-1], Reading()
        self._graph: dict[Any, Any] = {}
        for array in arrays:
            self._graph |= {} if array is None else dict(array.__dask_graph__())

    def _run(self, call: _Call, merge: Callable[[Any, Any], Any]) -> list[Any]:
        name, graph = f"fastpr-{uuid.uuid4().hex}", dict(self._graph)
        keys = [(name, 0, at) for at in range(len(self._starts))]
        for at, (key, start) in enumerate(zip(keys, self._starts, strict=True)):
            parts = [None if a is None else (a.name, at, *[0] * (a.ndim - 1)) for a in self._arrays]
            graph[key] = (functools.partial(call, start), *parts)
        join, level = _Call(_merge_lists, merge), 0
        while len(keys) > _FAN_IN:
            level = level + 1
            groups = [keys[at : at + _FAN_IN] for at in range(0, len(keys), _FAN_IN)]
            keys = [(name, level, at) for at in range(len(groups))]
            graph |= {key: (join, *group) for key, group in zip(keys, groups, strict=True)}
        get = dask.base.get_scheduler(collections=[self._arrays[0]])
        return join(*get(graph, keys))

    def survey(self, reading: Reading) -> list[Survey]:
        return self._run(_Call(_survey_chunk, reading), Survey.union)

    def reduce(
        self, function: Callable[..., Result], merge: Callable[[Result, Result], Result], *args: Any
    ) -> Result:
        return self._run(
            _Call(_reduce_chunk, self._token, self.reading, (function, merge, args)), merge
        )[0]

    def drop_state(self) -> None:
        ended, self._token = self._token, uuid.uuid4().hex  # so that leftovers are never read
        _forget(ended)
        if (client := client_in_use()) is not None:
            client.run(_forget, ended, on_error="ignore")
