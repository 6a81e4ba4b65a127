"""scikit-learn's form of a linear machine, in which two classes share one function."""

from typing import Any

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.discriminants import Linear, evaluate


def contrasted(model: Linear) -> Linear:
    if len(model.weights) != 2:
        return model
    return Linear(model.centre, np.diff(model.weights, axis=0), np.diff(model.constants))


def coefficients(model: Linear) -> tuple[Array, Array]:
    """`coef_` and `intercept_`."""
    centre, weights, constants = contrasted(model)
    return weights, constants - (weights * centre).sum(axis=1)


class HasCoefficients:
    def _coefficients(self) -> tuple[Array, Any]:
        """Raises AttributeError if the model is not linear."""
        raise NotImplementedError

    @property
    def coef_(self) -> Array:
        return self._coefficients()[0]

    @property
    def intercept_(self) -> Any:
        return self._coefficients()[1]


def decisions(model: Any, rows: Any) -> Any:
    """Each class's discriminant or, for two, the second's less the first's."""
    return contrast(evaluate(model._replace(constants=model.constants.clip(-1e300)), rows))


def contrast(scores: Any) -> Any:
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores
