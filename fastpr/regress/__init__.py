"""Regression."""

from typing import TYPE_CHECKING

from fastpr._core.lazy import lazy_exports

if TYPE_CHECKING:
    from fastpr.regress._least_squares import LeastSquaresRegressor

__all__ = ["LeastSquaresRegressor"]
__getattr__, __dir__ = lazy_exports(__name__, {"LeastSquaresRegressor": "_least_squares"})
