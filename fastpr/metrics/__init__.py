"""How good a partition or a classifier is: silhouettes, scatter criteria and confusion."""

from typing import TYPE_CHECKING

from fastpr._core.lazy import lazy_exports

if TYPE_CHECKING:
    from fastpr.metrics._confusion import ConfusionReport, confusion_report
    from fastpr.metrics._scatter import (
        ScatterCriteria,
        calinski_harabasz_score,
        davies_bouldin_score,
        scatter_criteria,
        sum_of_squares,
    )
    from fastpr.metrics._silhouette import silhouette_samples, silhouette_score

__all__ = [
    "ConfusionReport",
    "ScatterCriteria",
    "calinski_harabasz_score",
    "confusion_report",
    "davies_bouldin_score",
    "scatter_criteria",
    "silhouette_samples",
    "silhouette_score",
    "sum_of_squares",
]
__getattr__, __dir__ = lazy_exports(
    __name__,
    {name: "_silhouette" if "silhouette" in name else "_scatter" for name in __all__}
    | {"ConfusionReport": "_confusion", "confusion_report": "_confusion"},
)
