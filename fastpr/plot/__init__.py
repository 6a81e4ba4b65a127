"""Pictures of clusterings and features. Each function takes and returns a matplotlib `Axes`.

They need the `plot` extra.
"""

from typing import TYPE_CHECKING

from fastpr._core.lazy import lazy_exports

if TYPE_CHECKING:
    from fastpr.plot._dendrogram import dendrogram
    from fastpr.plot._features import class_pairs, energy, selection
    from fastpr.plot._k_scores import k_scores
    from fastpr.plot._partition import clusters, silhouette

__all__ = ["class_pairs", "clusters", "dendrogram", "energy", "k_scores", "selection", "silhouette"]
__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "class_pairs": "_features",
        "clusters": "_partition",
        "dendrogram": "_dendrogram",
        "energy": "_features",
        "k_scores": "_k_scores",
        "selection": "_features",
        "silhouette": "_partition",
    },
)
