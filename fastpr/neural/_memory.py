"""What `Hopfield` and `HeteroAssociator` share: the stored net, and the reading of cues."""

from typing import Any, Self

import numpy as np

from fastpr._core.by_name import by_name
from fastpr._core.checks import Array, frozen
from fastpr._core.estimator import Estimator
from fastpr.neural._spins import pack_cues
from fastpr.neural._sweep import Net


class AssociativeMemory(Estimator):
    _stored_by: str | None = None  # the rule, unless the weights were given

    def _keep(self, net: Net, source: Any, units: int, rule: str | None) -> Self:
        self._note_columns(source, units)
        self._stored_by = rule
        self._parts = tuple(net)  # a pickle names only public modules
        return self

    def _net(self) -> Net:
        """In the one form that the kernel compiles for."""
        self._require_fitted()
        if self._stored_by not in (None, self.rule):
            raise ValueError(f"it stored its patterns by rule={self._stored_by!r}: fit it again")
        return Net(
            *[frozen(part) if isinstance(part, np.ndarray) else part for part in self._parts]
        )

    def _by_unit(self, values: Any, name: str) -> Any:
        return by_name(values, getattr(self, "feature_names_in_", None), name)

    def _cues(self, cues: Any, name: str) -> tuple[Array, Array, bool]:
        """The packed cues, the table that they came from, and whether that was one flat row."""
        if getattr(cues, "ndim", 2) == 1:
            cues = self._by_unit(cues, name)
        packed, rows, is_flat = pack_cues(cues, name, self.n_features_in_)
        if not is_flat and not isinstance(cues, list | tuple):
            self._new_rows(cues, read=lambda _: rows)  # checks the columns' names
        return packed, rows, is_flat
