"""Separability criteria, feature selection and feature extraction."""

from typing import TYPE_CHECKING

from fastpr._core.lazy import lazy_exports

if TYPE_CHECKING:
    from fastpr.features._discriminant import DiscriminantProjection
    from fastpr.features._fuzzifier import Fuzzifier
    from fastpr.features._fuzzy import fuzzy_index
    from fastpr.features._pca import PCA
    from fastpr.features._select import Selection, select
    from fastpr.features._selector import FeatureSelector
    from fastpr.features._separability import (
        ClassPairs,
        error_bounds,
        pairwise_separability,
        separability,
    )

__all__ = [
    "PCA",
    "ClassPairs",
    "DiscriminantProjection",
    "FeatureSelector",
    "Fuzzifier",
    "Selection",
    "error_bounds",
    "fuzzy_index",
    "pairwise_separability",
    "select",
    "separability",
]
__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "PCA": "_pca",
        "ClassPairs": "_separability",
        "DiscriminantProjection": "_discriminant",
        "FeatureSelector": "_selector",
        "Fuzzifier": "_fuzzifier",
        "Selection": "_select",
        "error_bounds": "_separability",
        "fuzzy_index": "_fuzzy",
        "pairwise_separability": "_separability",
        "select": "_select",
        "separability": "_separability",
    },
)
