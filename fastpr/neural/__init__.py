"""Perceptrons, back-propagation, radial basis function and Hopfield networks."""

from typing import TYPE_CHECKING

from fastpr._core.lazy import lazy_exports

if TYPE_CHECKING:
    from fastpr.neural._associator import HeteroAssociator
    from fastpr.neural._continuous import ContinuousHopfield
    from fastpr.neural._hopfield import Hopfield
    from fastpr.neural._mlp import MLPClassifier, MLPRegressor
    from fastpr.neural._perceptron import Perceptron
    from fastpr.neural._rbf import RBFClassifier, RBFRegressor

__all__ = [
    "ContinuousHopfield",
    "HeteroAssociator",
    "Hopfield",
    "MLPClassifier",
    "MLPRegressor",
    "Perceptron",
    "RBFClassifier",
    "RBFRegressor",
]
__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "ContinuousHopfield": "_continuous",
        "HeteroAssociator": "_associator",
        "Hopfield": "_hopfield",
        "MLPClassifier": "_mlp",
        "MLPRegressor": "_mlp",
        "Perceptron": "_perceptron",
        "RBFClassifier": "_rbf",
        "RBFRegressor": "_rbf",
    },
)
