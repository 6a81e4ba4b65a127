"""Pictures of data and models. Each function takes and returns a matplotlib `Axes`.

They need the `plot` extra.
"""

from typing import TYPE_CHECKING

from fastpr._core.lazy import lazy_exports

if TYPE_CHECKING:
    from fastpr.plot._classes import class_histograms, class_scatter
    from fastpr.plot._classifier import confusion, decision_regions
    from fastpr.plot._decisions import error_reject, risk_prior, roc
    from fastpr.plot._dendrogram import dendrogram
    from fastpr.plot._features import class_pairs, energy, selection
    from fastpr.plot._k_scores import k_scores
    from fastpr.plot._memories import recall
    from fastpr.plot._networks import activations, training
    from fastpr.plot._partition import clusters, silhouette
    from fastpr.plot._perceptron import perceptron

__all__ = [
    "activations",
    "class_histograms",
    "class_pairs",
    "class_scatter",
    "clusters",
    "confusion",
    "decision_regions",
    "dendrogram",
    "energy",
    "error_reject",
    "k_scores",
    "perceptron",
    "recall",
    "risk_prior",
    "roc",
    "selection",
    "silhouette",
    "training",
]
__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "activations": "_networks",
        "class_histograms": "_classes",
        "class_pairs": "_features",
        "class_scatter": "_classes",
        "clusters": "_partition",
        "confusion": "_classifier",
        "decision_regions": "_classifier",
        "dendrogram": "_dendrogram",
        "energy": "_features",
        "error_reject": "_decisions",
        "k_scores": "_k_scores",
        "perceptron": "_perceptron",
        "recall": "_memories",
        "risk_prior": "_decisions",
        "roc": "_decisions",
        "selection": "_features",
        "silhouette": "_partition",
        "training": "_networks",
    },
)
