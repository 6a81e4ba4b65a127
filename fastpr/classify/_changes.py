"""A base for a model that never ignores a change made to it after its fit."""

import abc
import contextlib
import copy
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from fastpr._core.estimator import Estimator


def _is_same(old: Any, new: Any) -> bool:
    """A pickle keeps the identity of objects, but not that of numbers."""
    if np.isscalar(old) and np.isscalar(new):
        return bool(old == new or (old != old and new != new))
    return old is new


class FollowsChanges(Estimator, abc.ABC):
    """A fitted attribute is checked as it is assigned, and parameters at the next prediction.

    Parameters cannot be checked sooner, because they are set one at a time, and mostly for a refit.
    """

    _guarded: ClassVar[tuple[str, ...]]  # the fitted attributes

    @abc.abstractmethod
    def _assigned(self, name: str, value: Any) -> Any:
        """The value for a guarded attribute, checked. Raises if it would have no effect."""

    @abc.abstractmethod
    def _follow(self, changed: list[str], before: Self) -> None:
        """Bring the fitted attributes into line with the parameters, or raise."""

    def _is_settled(self) -> bool:
        return self._guarded[0] in vars(self) and "_is_draft" not in vars(self)

    def _remember_params(self) -> None:
        if self._is_settled() and "_fitted_params" not in vars(self):
            self.__dict__["_fitted_params"] = self.get_params()

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_settled() and name in self._guarded:
            self._follow_changes()
            value = self._assigned(name, value)
        elif not name.startswith("_") and not name.endswith("_"):
            self._remember_params()
        super().__setattr__(name, value)

    def set_params(self, **params: Any) -> Self:
        """Set parameters, as in scikit-learn. A fitted model follows them, or asks for a refit."""
        self._remember_params()  # a nested one is set on another object
        return super().set_params(**params)

    @contextlib.contextmanager
    def _draft(self) -> Iterator[Self]:
        """An unguarded copy, which is adopted unless the block fails."""
        draft = copy.copy(self)
        draft.__dict__["_is_draft"] = True
        yield draft
        del draft.__dict__["_is_draft"]
        self.__dict__.update(vars(draft))
        self.__dict__.pop("_fitted_params", None)

    def _follow_changes(self) -> None:
        old = vars(self).get("_fitted_params")
        if old is None:
            return
        before = copy.copy(self)
        before.__dict__.update(old)
        changed = [
            name for name, value in self.get_params().items() if not _is_same(old.get(name), value)
        ]
        with self._draft() as draft:
            if changed:
                draft._follow(changed, before)
