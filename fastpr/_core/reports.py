"""Fitted attributes that only describe a model, so that a change to one would have no effect."""

from typing import Any, ClassVar

import numpy as np

from fastpr._core.checks import frozen
from fastpr._core.estimator import Estimator


class HasReports(Estimator):
    """Refuses to assign the attributes in `_reports`, and shows their arrays read-only."""

    _reports: ClassVar[tuple[str, ...]]
    _instead: ClassVar[str] = "fit again"

    def _report(self, **values: Any) -> None:
        for name, value in values.items():
            super().__setattr__(name, frozen(value) if isinstance(value, np.ndarray) else value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._reports:
            raise AttributeError(
                f"{name} only describes the fit, so it cannot be assigned: {self._instead}"
            )
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle or a copy does not keep an array read-only."""
        super().__setstate__(state)
        self._report(**{name: state[name] for name in self._reports if name in state})
