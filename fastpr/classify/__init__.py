"""Statistical classifiers, and the Bayes decision rules."""

from typing import TYPE_CHECKING

from fastpr._core.lazy import lazy_exports

if TYPE_CHECKING:
    from fastpr.classify._bayes import GaussianBayes
    from fastpr.classify._least_squares import LeastSquaresClassifier
    from fastpr.classify._neighbors import KNeighborsClassifier
    from fastpr.classify._prototypes import PrototypeClassifier
    from fastpr.classify._rule import DecisionRule

__all__ = [
    "DecisionRule",
    "GaussianBayes",
    "KNeighborsClassifier",
    "LeastSquaresClassifier",
    "PrototypeClassifier",
]
__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "DecisionRule": "_rule",
        "GaussianBayes": "_bayes",
        "KNeighborsClassifier": "_neighbors",
        "LeastSquaresClassifier": "_least_squares",
        "PrototypeClassifier": "_prototypes",
    },
)
