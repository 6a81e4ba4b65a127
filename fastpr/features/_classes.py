"""Labelled rows, reduced to the moments that a named criterion needs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastpr._core.checks import Array, as_choice, as_number, as_priors, columns_of, unscaled_squares
from fastpr._core.class_moments import ClassMoments, class_moments
from fastpr._core.data import is_dask, whole_rows
from fastpr._core.gaussians import pooled_covariance, standardised
from fastpr._core.labels import class_codes
from fastpr.features._criteria import Criterion, DeterminantRatio, Swept, Traces
from fastpr.features._forms import DENSITY_FORMS, SCATTER_FORMS, density_form, scatter_form
from fastpr.features._posteriors import Entropy, SubsetGaussians

_TRACES = ("total_scatter", "between_scatter", "scatter_ratio")
_LEAST_SHORTLISTED = 40  # columns. With fewer, a second pass costs more than it saves
NAMES = (*SCATTER_FORMS, *_TRACES, "determinant_ratio", *DENSITY_FORMS, "entropy")


def column_names(X: Any) -> Array | None:
    names = list(getattr(X, "columns", ()))
    return np.array(names, object) if names and all(isinstance(n, str) for n in names) else None


class Classes:
    def __init__(
        self,
        X: Any,
        y: Any,
        name: str,
        priors: Any = None,
        sample_weight: Any = None,
        s: Any = None,
        ridge: Any = None,
        shortlist: Callable[[Array], Array] | None = None,
        is_diagonal: bool = False,
    ) -> None:
        """A `shortlist` names the only columns wanted, given each one's ratio of the variance
        between the classes to that within. It may be asked, if the criterion ranks by that.
        """
        self.name = as_choice(name, "criterion", NAMES)
        if s is not None and name != "chernoff":
            raise ValueError(f"s belongs to 'chernoff', but the criterion is {name!r}")
        if ridge and name in (*_TRACES, "entropy"):
            raise ValueError(f"{name!r} needs no ridge: leave it out")
        self.s = 0.5 if s is None else as_number(s, "s", 1)
        if self.s in (0, 1):
            raise ValueError(f"s must be strictly between 0 and 1, got {s}")
        self.ridge = 0.0 if ridge is None else as_number(ridge, "ridge", 1e6)
        self._rows, self._weights, names = whole_rows(X), sample_weight, column_names(X)
        self.titles = np.arange(self._rows.shape[1]) if names is None else names
        self.classes, self._codes = class_codes(y, self._rows)
        if self.classes.dtype.kind == "f" and (self.classes != self.classes.round()).any():
            raise ValueError("y is continuous, and a named criterion needs classes")
        is_pooled = priors is None and name not in (*DENSITY_FORMS, "entropy")
        kind = "diagonal" if is_diagonal or name in _TRACES else "pooled" if is_pooled else "full"
        is_wide = len(self.titles) >= _LEAST_SHORTLISTED and not is_dask(self._rows)
        is_short = shortlist and is_wide and is_pooled and name in SCATTER_FORMS and not self.ridge
        kept = shortlist(self._variance_ratios()) if shortlist and is_short else None
        moments = self._moments(kind, self._rows if kept is None else self._rows[:, kept])
        self._shares = moments.shares if priors is None else as_priors(priors, len(self.classes))
        is_present = (self._shares > 0) & (moments.weights > 0)
        if np.count_nonzero(is_present) < 2:
            raise ValueError("y has only one class that counts, and at least 2 are needed")
        if priors is not None:
            self._shares = self._shares * is_present / self._shares[is_present].sum()
        self._totals = moments.weights / moments.weight_scale
        self.moments, self.priors = moments.of_classes(is_present), self._shares[is_present]
        self.classes = self.classes[is_present]
        self.standard = standardised(self.moments, self.priors)
        if kept is not None:
            self.standard = self.standard._replace(columns=kept[self.standard.columns])

    def _moments(self, kind: str, rows: Any) -> ClassMoments:
        return class_moments(rows, kind, self._codes, len(self.classes), self._weights)

    def _variance_ratios(self) -> Array:
        """NaN for a constant column."""
        moments = self._moments("diagonal", self._rows)
        between = moments.weights[:, None] * moments.centred(moments.shares)[1] ** 2
        with np.errstate(all="ignore"):
            return np.asarray(between.sum(axis=0) / moments.scatters.sum(axis=0))

    def residuals(self) -> Array:
        """The rows less their classes' means, standardised. R'R is the covariance."""
        columns, units, *_ = self.standard
        rows = np.multiply(
            columns_of(np.asarray(self._rows), columns),
            self.moments.scale,
            dtype=float,
            casting="unsafe",
        )
        for part in self.moments.origins, self.moments.offsets:
            rows -= part[:, columns][self._codes]
        rows /= units * math.sqrt(len(rows))
        return rows

    def groups(self) -> list[tuple[str, float]]:
        totals = self.moments.weights / self.moments.weight_scale
        return [(f"class {c!r}", n) for c, n in zip(self.classes.tolist(), totals, strict=True)]

    def separators(self) -> Array:
        """Flags of the columns that are constant within every class, if one of them is enough to
        make the criterion infinite.
        """
        flags, (columns, *_, covariances) = np.zeros(len(self.titles), np.bool_), self.standard
        if self.name in ("fisher", "wilks") and not self.ridge:
            flags[columns] = covariances.diagonal(0, 1, 2).sum(axis=0) == 0
        return flags

    def _trace_criterion(self, columns: Array) -> Criterion:
        within = pooled_covariance(self.moments, self.priors)[columns]
        between = (self.priors[:, None] * self.moments.centred(self.priors)[1] ** 2).sum(0)[columns]
        if self.name == "scatter_ratio":
            return Traces(between, within)
        total = between + within * (self.name == "total_scatter")
        return Traces(unscaled_squares(total, self.moments.scale))

    def _entropy(self, columns: Array) -> Criterion:
        codes = np.asarray(self._codes)
        weights = 1 if self._weights is None else np.asarray(self._weights, float)
        shares = self._shares[codes] * (
            weights / np.where(self._totals, self._totals, math.inf)[codes]
        )
        gaussians = SubsetGaussians(self.moments, self.priors, "full")
        return Entropy(gaussians, self._rows, shares, columns)

    def gaussians(self, columns: Sequence[int] | Array) -> tuple[Array, Array]:
        """The standardised means and covariances, with the ridge, of some columns that vary."""
        known, _, gaps, covariances = self.standard
        if np.asarray(columns).tobytes() != known.tobytes():
            places = known.searchsorted(columns)
            gaps, covariances = gaps[:, places], covariances.take(places, 1).take(places, 2)
        return gaps, covariances + self.ridge * np.eye(len(columns)) if self.ridge else covariances

    def criterion(self, columns: Array) -> Criterion:
        """Over these columns, in this order. All of them vary."""
        if self.name in _TRACES:
            return self._trace_criterion(columns)
        if self.name == "entropy":
            return self._entropy(columns)
        (gaps, covariances), titles = self.gaussians(columns), self.titles[columns].tolist()
        if self.name in DENSITY_FORMS:
            form = density_form(self.name, gaps, covariances, self.priors, self.s)
            return Swept(self.name, form, titles, self.groups())
        is_pooled = len(covariances) == 1
        within = covariances[0] if is_pooled else np.einsum("c,cij->ij", self.priors, covariances)
        spread = gaps * np.sqrt(self.priors)[:, None]
        if self.name == "determinant_ratio":
            return DeterminantRatio(within, spread)
        return Swept(
            self.name,
            scatter_form(self.name, within, spread),
            titles,
            [("the classes", self._totals.sum())] * 2,
        )
