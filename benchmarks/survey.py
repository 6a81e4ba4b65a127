"""Times every entry beside its peer over a grid of inputs, or its first call from an empty cache.

python -m benchmarks.survey [--compile] [ENTRY_PATTERN]...
"""

import argparse
import fnmatch
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np

from benchmarks.datasets import mixture
from benchmarks.race import BLAS_OVERRIDES
from benchmarks.survey_entries import ENTRIES, QUADRATIC

_SHAPES = {
    "Tiny": [(30, 3), (30, 100)],
    "Usual": [(3000, 3), (3000, 100)],
    "Ten times": [(30_000, 3), (30_000, 100)],
    "Wide": [(200, 1000)],
}
_SIZES = {shape: size for size, shapes in _SHAPES.items() for shape in shapes}
_GRID = [(*shape, dtype) for shape in _SIZES for dtype in ("float32", "float64", "int64")]
_SECONDS, _ROUNDS = 0.01, 3  # the sides take turns, so that a noisy spell spoils only one round


def _call_for(name, is_peer, n_rows, width, dtype):
    n_rows = n_rows // 10 if name in QUADRATIC and n_rows > 1000 else n_rows
    X, y = mixture(n_rows, width, "float64")
    y[:12] = np.arange(12)  # so that each of the three classes has rows
    return ENTRIES[name](is_peer, (X * (2000 if dtype == "int64" else 1)).astype(dtype), y % 3)


def _seconds(call):
    call()
    times, deadline = [], time.perf_counter() + _SECONDS
    while not times or time.perf_counter() < deadline:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median_low(times)


def _measure(side, names):
    warnings.simplefilter("ignore")
    if side != "compile":
        return {n: [_seconds(_call_for(n, side == "peer", *cell)) for cell in _GRID] for n in names}
    started = time.perf_counter()
    _call_for(names[0], False, 30_000, 100, "float64")()
    return time.perf_counter() - started


def _in_new_process(side, names, **variables):
    environment = {k: v for k, v in os.environ.items() if k not in BLAS_OVERRIDES} | variables
    command = [sys.executable, "-m", "benchmarks.survey", "--measure", side, *names]
    return json.loads(subprocess.check_output(command, env=environment))


def _survey(names):
    ratios = {name: [] for name in names}
    for threads in {"OMP_NUM_THREADS": "1"}, {}:
        runs = [_in_new_process(side, names, **threads) for side in ("fastpr", "peer") * _ROUNDS]
        for name in names:
            ours, peer = (np.min([run[name] for run in runs[side::2]], axis=0) for side in (0, 1))
            for cell, mine, theirs in zip(_GRID, ours, peer, strict=True):
                place = "{} x {}, {}".format(*cell) + (", 1 thread" if threads else "")
                ratios[name].append(
                    (_SIZES[cell[:2]], theirs / mine, f"{place}: {mine * 1e3:.3f} ms")
                )
    print(f"| Entry | {' | '.join(_SHAPES)} | The worst of all |\n|---|{'--:|' * len(_SHAPES)}---|")
    for name, found in ratios.items():
        by_size = [[r for n, r, _ in found if n == size] for size in _SHAPES]
        cells = [f"{min(each):.1f} / {statistics.median(each):.1f}" for each in by_size]
        print(f"| {name} | {' | '.join(cells)} | {min(found, key=lambda cell: cell[1])[2]} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("entries", nargs="*", default=["*"])
    parser.add_argument("--compile", action="store_true", help="time first calls instead")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parser.parse_args()
    names = [name for name in ENTRIES if any(fnmatch.fnmatch(name, p) for p in args.entries)]
    if args.measure:
        print(json.dumps(_measure(args.measure, names)))
    elif args.compile:
        for name in names:
            with tempfile.TemporaryDirectory() as folder:
                seconds = _in_new_process("compile", [name], NUMBA_CACHE_DIR=folder)
            print(f"| {name} | {seconds:.1f} |", flush=True)
    else:
        _survey(names)


if __name__ == "__main__":
    main()
