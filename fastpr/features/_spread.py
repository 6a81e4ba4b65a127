"""The spread of some rows, and its axes by the quickest route that keeps their digits."""

import math
from typing import Any

import numpy as np

from fastpr._core.checks import FLOAT64, Array, as_floats, frozen, storage_type
from fastpr._core.integers import less_origin
from fastpr._core.labels import class_codes
from fastpr._core.measured import Measured, rounding_error, with_origin
from fastpr._core.threads import serial_blas
from fastpr.features._graded import Axes, axes_of_factor, axes_of_few_rows
from fastpr.features._spectrum import RESOLVED, axes_of_rows, axes_of_scatter


class Spread:
    def __init__(self, rows: Any, y: Any, sample_weight: Any, form: str, is_ranked: bool) -> None:
        """`form` is PCA's. If `is_ranked`, axes come by separability, and otherwise by energy."""
        self._is_centred = form != "autocorrelation"
        self._is_ranked = is_ranked
        classes, codes = ([0], None) if y is None else class_codes(y, rows)
        rows, codes, sample_weight, origin = with_origin(rows, codes, sample_weight)
        self.origin = origin if self._is_centred else None
        self.n_rows = int(rows.shape[0])
        self._rows = rows
        # With fewer rows than columns, their Gram matrix is the smaller.
        self._is_wide = self.n_rows < rows.shape[1] and y is None and sample_weight is None
        options = "diagonal" if self._is_wide else "pooled", codes, len(classes), sample_weight
        self._measured = Measured(rows, *options, self.origin, is_centred=self._is_centred)
        self.moments = self._measured.moments
        scatter = self.moments.scatters[0]
        self.total = float(scatter.sum() if self._is_wide else scatter.trace())

    def _axes_of_rows(self, count: int) -> Axes:
        moments = self.moments
        table = less_origin(np.asarray(self._rows), self.origin)
        values = as_floats(table, storage_type(table), "X")
        values = values if moments.scale == 1 else frozen(values.astype(float) * moments.scale)
        with serial_blas():
            found = axes_of_rows(values, moments.origins[0], moments.offsets[0], count)
            if found is not None:
                return found
            values, error = as_floats(values, FLOAT64, "X"), rounding_error(table)
            found = axes_of_few_rows(values, self._is_centred, len(values), error, moments.scale)
        return found._replace(is_whole=True)

    def axes(self, count: int) -> Axes:
        """At least `count` of them."""
        if self._is_wide:
            return self._axes_of_rows(count)
        moments, width = self.moments, self._rows.shape[1]
        with serial_blas():
            found = axes_of_scatter(moments.scatters[0], width if self._is_ranked else count)
        if found is None:
            resolved = self._measured.resolved()
            with serial_blas():
                found = axes_of_factor(resolved, width)._replace(is_whole=True)
                if self._is_ranked and found.exact is not None:
                    own = resolved.coordinates()
                    moments = moments._replace(origins=own.origins, offsets=own.offsets)
        if not self._is_ranked:
            return found
        weights = found.directions if found.exact is None else found.exact.discriminants[1]
        with serial_blas():
            gaps = moments.centred(moments.shares)[1]
            between = moments.shares @ (gaps @ weights.T) ** 2
        return found.taken(_by_separability(found.squares / moments.weights.sum(), between))

    def with_rest(self, axes: Axes, count: int, most: int) -> tuple[Axes, float]:
        """The axes, found again if need be, and the mean sum of squares of those past `count`."""
        if count == most:
            return axes, 0.0
        rest = self.total - math.fsum(axes.squares[:count].tolist())
        if rest < RESOLVED * self.total:  # the difference has lost too many digits
            axes = axes if axes.is_whole else self.axes(most)
            rest = axes.squares[count:most].sum()
        return axes, rest / (most - count)


def _by_separability(within: Array, between: Array) -> Array:
    """An axis that is flat within the classes comes first, unless the means are flat there too."""
    is_flat = (within == 0) & (between <= 1e-20 * (within + between).max())
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.argsort(np.where(is_flat, 1, -between / within), kind="stable")
