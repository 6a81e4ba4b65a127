"""Races fastpr against the peers that are installed, and prints a Markdown table.

python -m benchmarks.race [--data FOLDER]... [CASE_PATTERN]...
"""

import argparse
import fnmatch
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.cases import CASES
from benchmarks.datasets import DATA_VARIABLE
from benchmarks.jobs import CONTESTANTS

_SECONDS = 1.0  # of timed calls, after the warm-up
_LEAST_CALLS, _SLOW_CALL, _VERY_SLOW_CALL = 3, 2.0, 5.0
# These slow a current OpenBLAS. The old one inside faiss needs them on some processors.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def measure(name, contestant):
    """Runs in a process of its own, because idle thread pools spin and slow each other."""
    from threadpoolctl import threadpool_info

    case = CASES[name]
    X = case.data()
    try:
        call = getattr(case.job, f"run_{contestant}")(X)
    except ModuleNotFoundError:
        return {"missing": True}
    if call is None:
        return {}
    started, answer = time.perf_counter(), call()
    # A peer has nothing to warm up that counts beside a call this slow.
    first = time.perf_counter() - started
    times = [first] if contestant != "fastpr" and first > _VERY_SLOW_CALL else []
    deadline = time.perf_counter() + (0 if times else _SECONDS)
    while time.perf_counter() < deadline or (len(times) < _LEAST_CALLS and times[0] < _SLOW_CALL):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    blas = sorted({pool["architecture"] for pool in threadpool_info() if pool.get("architecture")})
    return {"seconds": statistics.median(times), "loss": case.job.loss(X, answer), "blas": blas}


def _in_new_process(name, contestant, avx2):
    environment = dict(os.environ)
    if contestant != "faiss":
        environment = {
            key: value for key, value in environment.items() if key not in BLAS_OVERRIDES
        }
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.race", "--measure", contestant, name],
        env=environment | (_AVX2_ONLY if avx2 else {}),
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    if done.returncode:
        print(done.stderr[-2000:], file=sys.stderr)
        return {"failed": True}
    return json.loads(done.stdout.splitlines()[-1])


def _quality(name, ours, peer):
    if name in ("error", "share wrong"):
        return f"{name} {ours:.0g}, peer {peer:.0g}"
    return f"{name} ratio {ours / peer:.4f}" if name else ""


def table_row(case, results):
    ours = results["fastpr"]
    peers = {name: r for name, r in results.items() if name != "fastpr" and "seconds" in r}
    cells = [str(case.job), case.input_name(), _milliseconds(ours)]
    if peers and "seconds" in ours:
        name, peer = min(peers.items(), key=lambda item: item[1]["seconds"])
        ratio = peer["seconds"] / ours["seconds"]
        quality = _quality(case.job.loss_name, ours["loss"], peer["loss"])
        verdict = f"{case.goal}x" + ("" if ratio >= case.goal else " **missed**")
        cells += [
            CONTESTANTS[name],
            _milliseconds(peer),
            f"{ratio:.{1 if ratio >= 1 else 3}f}x",
            verdict,
            quality,
        ]
    else:
        cells += ["none", "", "", f"{case.goal}x", ""]
    for state in ("missing", "failed"):
        if absent := [CONTESTANTS[name] for name, result in results.items() if state in result]:
            cells[3] += f" ({state}: {', '.join(absent)})"
    return f"| {' | '.join(cells)} |"


def _milliseconds(result):
    if "seconds" not in result:
        return "failed"
    three_digits = float(format(result["seconds"] * 1e3, ".3g"))
    return f"{three_digits:,g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=["*"], help="patterns such as 'lloyd-*'")
    parser.add_argument(
        "--data", action="append", type=Path, default=[], help="a folder of real sets"
    )
    parser.add_argument("--peers", help=f"some of {','.join(list(CONTESTANTS)[1:])}")
    parser.add_argument("--avx2", action="store_true", help="keep both sides off AVX-512")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(args.cases[0], args.measure)))
        return 0
    names = [name for name in CASES if any(fnmatch.fnmatch(name, p) for p in args.cases)]
    wanted = (
        list(CONTESTANTS)
        if args.peers is None
        else ["fastpr", *filter(None, args.peers.split(","))]
    )
    if not names or not set(wanted) <= set(CONTESTANTS):
        parser.error(f"the cases are {', '.join(CASES)}; the peers are {', '.join(CONTESTANTS)}")
    for folder in args.data:
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    if args.data:
        os.environ[DATA_VARIABLE] = os.pathsep.join(str(folder.resolve()) for folder in args.data)
    print("| Job | Input | fastpr, ms | Fastest peer | Its ms | Speed-up | Goal | Answer |")
    print("|---|---|--:|---|--:|--:|--:|---|")
    kernels, failed = set(), False
    for name in names:
        entrants = [c for c in wanted if hasattr(CASES[name].job, f"run_{c}")]
        results = {entrant: _in_new_process(name, entrant, args.avx2) for entrant in entrants}
        print(
            name,
            {c: _milliseconds(r) for c, r in results.items() if "seconds" in r},
            file=sys.stderr,
        )
        print(table_row(CASES[name], results), flush=True)
        kernels.update(results.get("sklearn", {}).get("blas", ()))
        failed |= "failed" in results["fastpr"]
    print(f"\nscikit-learn's BLAS kernel: {', '.join(sorted(kernels)) or 'not run'}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
