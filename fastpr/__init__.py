"""Fast classical pattern recognition. Submodules, and numba, load at first use."""

from typing import TYPE_CHECKING

from fastpr._core.lazy import lazy_exports

if TYPE_CHECKING:
    from fastpr import classify, cluster, distance, features, metrics, neural, plot, regress
    from fastpr._core.threads import threads
    from fastpr._warmup import warmup

__version__ = "0.1.0"
__all__ = [
    "__version__",
    "classify",
    "cluster",
    "distance",
    "features",
    "metrics",
    "neural",
    "plot",
    "regress",
    "threads",
    "warmup",
]
__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "classify": "classify",
        "cluster": "cluster",
        "distance": "distance",
        "features": "features",
        "metrics": "metrics",
        "neural": "neural",
        "plot": "plot",
        "regress": "regress",
        "threads": "_core.threads",
        "warmup": "_warmup",
    },
)
