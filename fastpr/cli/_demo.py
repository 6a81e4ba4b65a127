"""`fastpr demo` and `fastpr warmup`, which need no extras."""

import argparse
import sys
import time
from importlib import resources

import fastpr

_BANDS = ("blue", "green", "red", "NIR", "SWIR1", "SWIR2")


def demo(args: argparse.Namespace) -> None:
    import numpy as np

    with (resources.files("fastpr") / "data" / "landsat7_olinda.npz").open("rb") as file:
        image = np.load(file)["image"]
    pixels = image.reshape(-1, len(_BANDS))
    print(
        "Landsat 7 scene of Olinda, Brazil (USGS/NASA): {} x {} pixels, {} bands".format(
            *image.shape
        ),
        flush=True,
    )
    times = []
    for _ in range(2):
        started = time.perf_counter()
        result = fastpr.cluster.kmeans(pixels, args.clusters, random_state=0)
        times.append(time.perf_counter() - started)
    sizes = np.bincount(result.labels, minlength=args.clusters)
    print(f"\ncluster   pixels  share{''.join(f'{band:>7}' for band in _BANDS)}")
    for cluster, (size, center) in enumerate(zip(sizes, result.centers, strict=True)):
        means = "".join(f"{value:7.1f}" for value in center)
        print(f"{cluster:7}{size:9,}{size / len(pixels):7.1%}{means}")
    print(
        f"\nK-means took {times[1] * 1e3:.1f} ms for seeding and {result.n_iter} iterations "
        f"({_engine()}).\nThe first call took {times[0]:.1f} s: it loads the kernels, and "
        "compiles those that are not yet on disk."
    )


def _engine() -> str:
    from fastpr._core.pool import worker_count
    from fastpr._core.target import REGISTER_BYTES

    return f"threads: {worker_count()}, vectors: {8 * REGISTER_BYTES}-bit"


def warmup(_: argparse.Namespace) -> None:
    from fastpr._core.cache import KernelCache

    started = time.perf_counter()
    fastpr.warmup(verbose=sys.stderr.isatty())
    if (folder := KernelCache.last_folder) is None:
        raise OSError("no cache folder is writable, so nothing was kept: set NUMBA_CACHE_DIR")
    print(f"Kernels ready in {time.perf_counter() - started:.1f} s, and kept in {folder}")
