"""Times every entry beside its peer over a grid of inputs, or its first call from an empty cache.

python -m benchmarks.survey [--compile | --large] [ENTRY_PATTERN]...
"""

import argparse
import fnmatch
import functools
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
_LARGE = {"Large": [(300_000, 100)], "Long": [(1_000_000, 5)]}  # past the caches
_DTYPES = "float32", "float64", "int64"
_SECONDS, _ROUNDS = 0.01, 3  # the sides take turns, so that a noisy spell spoils only one round


_mixture = functools.cache(mixture)


def _call_for(name, is_peer, n_rows, width, dtype):
    n_rows = n_rows // 10 if name in QUADRATIC and n_rows > 1000 else n_rows
    X, y = _mixture(n_rows, width, "float64")
    y[:12] = np.arange(12)  # so that each of the three classes has rows
    return ENTRIES[name](is_peer, (X * (2000 if dtype == "int64" else 1)).astype(dtype), y % 3)


def _seconds(call):
    call()
    times, deadline = [], time.perf_counter() + _SECONDS
    while not times or time.perf_counter() < deadline or (len(times) < 5 and sum(times) < 0.2):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median_low(times)


def _grid(is_large):
    """Each cell's column in the table, and its input."""
    sizes = (_LARGE if is_large else _SHAPES).items()
    return [(size, (*shape, t)) for size, shapes in sizes for shape in shapes for t in _DTYPES]


def _measure(side, names, grid):
    warnings.simplefilter("ignore")
    if side != "compile":
        return {
            n: [_seconds(_call_for(n, side == "peer", *cell)) for _, cell in grid] for n in names
        }
    started = time.perf_counter()
    _call_for(names[0], False, 30_000, 100, "float64")()
    return time.perf_counter() - started


def _in_new_process(side, arguments, **variables):
    environment = {k: v for k, v in os.environ.items() if k not in BLAS_OVERRIDES} | variables
    command = [sys.executable, "-m", "benchmarks.survey", "--measure", side, *arguments]
    return json.loads(subprocess.check_output(command, env=environment))


def _survey(names, is_large):
    ratios, grid = {name: [] for name in names}, _grid(is_large)
    arguments, rounds = (["--large", *names], 1) if is_large else (names, _ROUNDS)
    for threads in {"OMP_NUM_THREADS": "1"}, {}:
        runs = [_in_new_process(side, arguments, **threads) for side in ("fastpr", "peer") * rounds]
        for name in names:
            ours, peer = (np.min([run[name] for run in runs[side::2]], axis=0) for side in (0, 1))
            for (size, cell), mine, theirs in zip(grid, ours, peer, strict=True):
                place = "{} x {}, {}".format(*cell) + (", 1 thread" if threads else "")
                ratios[name].append((size, theirs / mine, f"{place}: {mine * 1e3:.3f} ms"))
    sizes = dict(grid)
    print(f"| Entry | {' | '.join(sizes)} | The worst of all |\n|---|{'--:|' * len(sizes)}---|")
    for name, found in ratios.items():
        by_size = [[r for n, r, _ in found if n == size] for size in sizes]
        cells = [f"{min(each):.1f} / {statistics.median(each):.1f}" for each in by_size]
        print(f"| {name} | {' | '.join(cells)} | {min(found, key=lambda cell: cell[1])[2]} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("entries", nargs="*", default=["*"])
    parser.add_argument("--compile", action="store_true", help="time first calls instead")
    parser.add_argument("--large", action="store_true", help="time large inputs, in one round")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parser.parse_args()
    names = [name for name in ENTRIES if any(fnmatch.fnmatch(name, p) for p in args.entries)]
    names = [name for name in names if not (args.large and name in {*QUADRATIC, "nearest"})]
    if not names:
        parser.error("no entry matches. --large leaves out those of quadratic work")
    if args.measure:
        print(json.dumps(_measure(args.measure, names, _grid(args.large))))
    elif args.compile:
        for name in names:
            with tempfile.TemporaryDirectory() as folder:
                seconds = _in_new_process("compile", [name], NUMBA_CACHE_DIR=folder)
            print(f"| {name} | {seconds:.1f} |", flush=True)
    else:
        _survey(names, args.large)


if __name__ == "__main__":
    main()
