"""Fast classical pattern recognition. Submodules, and numba, load at first use."""

from typing import TYPE_CHECKING

from fastpr._core.lazy import lazy_exports

if TYPE_CHECKING:
    from fastpr import cluster, distance, features, metrics, plot
    from fastpr._core.threads import threads
    from fastpr._warmup import warmup

__version__ = "0.1.0"
__all__ = ["__version__", "cluster", "distance", "features", "metrics", "plot", "threads", "warmup"]
__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "cluster": "cluster",
        "distance": "distance",
        "features": "features",
        "metrics": "metrics",
        "plot": "plot",
        "threads": "_core.threads",
        "warmup": "_warmup",
    },
)
