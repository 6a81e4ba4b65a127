"""Labelled rows, reduced to the moments that a named criterion needs."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastpr._core.checks import (
    FLOAT64,
    Array,
    as_choice,
    as_floats,
    as_number,
    as_priors,
    columns_of,
    unscaled_squares,
)
from fastpr._core.class_moments import ClassMoments, class_moments
from fastpr._core.class_space import Standardised, pooled_covariance, standardised
from fastpr._core.data import computed_once, is_dask, whole_rows
from fastpr._core.integers import less_origin
from fastpr._core.labels import class_codes
from fastpr._core.measured import resolved_moments, rounding_error, with_origin
from fastpr._core.resolved import Resolved, most_ranks, scatter_weights
from fastpr._core.threads import serial_blas
from fastpr.features._by_factors import FactoredClasses
from fastpr.features._criteria import Criterion, DeterminantRatio, Traces
from fastpr.features._forms import (
    DENSITY_FORMS,
    SCATTER_FORMS,
    class_pairs,
    density_form,
    scatter_form,
)
from fastpr.features._graded import axes_of_few_rows
from fastpr.features._guarded import Guarded, Rows
from fastpr.features._posteriors import Entropy, SubsetGaussians
from fastpr.features._sweep import Form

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
        is_resolved: bool = False,
    ) -> None:
        """A `shortlist` names the only columns wanted, given each one's ratio of the variance
        between the classes to that within. It may be asked, if the criterion ranks by that.

        If `is_resolved`, all the columns will be used together, and `resolved` has their moments.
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
        rows, names = whole_rows(X), column_names(X)
        self.titles = np.arange(rows.shape[1]) if names is None else names
        self.classes, codes = class_codes(y, rows)
        self._rows, self._codes, self._weights, self.origin = with_origin(
            rows, codes, sample_weight
        )
        self._n_classes = len(self.classes)
        if self.classes.dtype.kind == "f" and (self.classes != self.classes.round()).any():
            raise ValueError("y is continuous, and a named criterion needs classes")
        is_pooled = priors is None and name not in (*DENSITY_FORMS, "entropy")
        kind = "diagonal" if is_diagonal or name in _TRACES else "pooled" if is_pooled else "full"
        is_wide = len(self.titles) >= _LEAST_SHORTLISTED and not is_dask(self._rows)
        is_short = shortlist and is_wide and is_pooled and name in SCATTER_FORMS and not self.ridge
        kept = shortlist(self._variance_ratios()) if shortlist and is_short else None
        self._kind, self._measured = kind, kept
        self._factored: tuple[Array, FactoredClasses] | None = None
        resolved = self._read(resolved_moments, kind) if is_resolved else None
        moments = resolved.moments if resolved else self._read(class_moments, kind, kept)
        self._shares = moments.shares if priors is None else as_priors(priors, self.classes)
        is_present = (self._shares > 0) & (moments.weights > 0)
        if np.count_nonzero(is_present) < 2:
            raise ValueError("y has only one class that counts, and at least 2 are needed")
        if priors is not None:
            self._shares = self._shares * is_present / self._shares[is_present].sum()
        self._totals = moments.weights / moments.weight_scale
        self.moments, self.priors = moments.of_classes(is_present), self._shares[is_present]
        self.classes, self._is_present = self.classes[is_present], is_present
        self.resolved: Resolved | None = resolved and resolved.of_classes(is_present)
        self.standard = standardised(self.moments, self.priors)
        if kept is not None:
            self.standard = self.standard._replace(columns=kept[self.standard.columns])

    def _read(self, moments_of: Callable[..., Any], kind: str, columns: Array | None = None) -> Any:
        """A pass over some of the columns, or all."""
        rows, origin = self._rows, self.origin
        if columns is not None and len(columns) < rows.shape[1]:
            rows = rows[:, columns] if is_dask(rows) else columns_of(rows, columns)
            origin = None if origin is None else origin[columns]
        return moments_of(rows, kind, self._codes, self._n_classes, self._weights, origin)

    def _resolved(self, columns: Array) -> Resolved:
        """From the rows. More such passes may follow."""
        arrays = computed_once(self._rows, self._codes, self._weights)
        self._rows, self._codes, self._weights = arrays
        return self._read(resolved_moments, self._kind, columns).of_classes(self._is_present)

    def factored(self, columns: Array) -> tuple[FactoredClasses, Array]:
        """The classes in some columns that include these, and the basis of these."""
        held = self._factored[0] if self._factored else columns[:0]
        # The moments of more columns than rows cannot show what they have lost.
        most = (
            self.moments.counts.min() - 1 if self._kind == "full" else most_ranks(self.moments)[0]
        )
        is_held = np.isin(columns, held).all() and len(held) <= max(most, len(columns))
        if self._factored is None or not is_held:
            wishes = [np.union1d(held, columns), np.sort(columns)]
            if 4 * len(wishes[0]) > len(self.titles):  # a copy would cost more than all of them
                wishes.insert(0, np.arange(len(self.titles)))
            held = next((wish for wish in wishes if len(wish) <= most), wishes[-1])
            self._factored = held, self._factored_classes(held)
        classes = self._factored[1]
        return classes, classes.resolved.picking(held.searchsorted(columns))

    def _factored_classes(self, columns: Array) -> FactoredClasses:
        resolved, ridges = self._resolved(columns), None
        if self.ridge:
            units = np.zeros(len(self.titles))
            units[self.standard.columns] = self.standard.units / self.moments.scale
            ridges = units[columns] * (resolved.moments.scale * math.sqrt(self.ridge))
        with serial_blas():
            return FactoredClasses(resolved, self.priors, ridges)

    def _variance_ratios(self) -> Array:
        """NaN for a constant column."""
        moments = self._read(class_moments, "diagonal")
        between = moments.weights[:, None] * moments.centred(moments.shares)[1] ** 2
        with np.errstate(all="ignore"):
            return np.asarray(between.sum(axis=0) / moments.scatters.sum(axis=0))

    def residuals(self) -> Array:
        """The rows less their classes' means, standardised. R'R is the covariance."""
        columns, units, *_ = self.standard
        rows = np.multiply(
            columns_of(less_origin(np.asarray(self._rows), self.origin), columns),
            self.moments.scale,
            dtype=float,
            casting="unsafe",
        )
        for part in self.moments.origins, self.moments.offsets:
            rows -= part[:, columns][self._codes]
        rows /= units * math.sqrt(len(rows))
        return rows

    def rank_of_rows(self) -> int:
        """About their mean, to within their rounding. For fewer rows than columns."""
        rows = less_origin(np.asarray(self._rows), self.origin)
        values = as_floats(rows, FLOAT64, "X") * self.moments.scale
        axes = axes_of_few_rows(values, True, 1, rounding_error(rows), self.moments.scale)
        return int(np.count_nonzero(axes.squares))

    def _groups(self) -> list[tuple[str, float]]:
        """The name and the weight of each covariance that the criterion inverts."""
        if self.name not in DENSITY_FORMS:
            return [("the classes", self._totals.sum())]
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
        gaussians = SubsetGaussians(self.moments, self.priors, "full", 0.0, self.origin)
        return Entropy(gaussians, self._resolved, self._rows, shares, columns)

    def _some(self, columns: Array) -> Standardised:
        """With the ridge, of some columns that vary."""
        known, units, gaps, covariances = self.standard
        if columns.tobytes() != known.tobytes():
            places = known.searchsorted(columns)
            units, gaps = units[places], gaps[:, places]
            covariances = covariances.take(places, 1).take(places, 2)
        covariances = covariances + self.ridge * np.eye(len(columns)) if self.ridge else covariances
        return Standardised(columns, units, gaps, covariances)

    def pairs(self, columns: Array) -> tuple[Array, Array]:
        """The standardised difference of the means of each pair i < j, and the covariances."""
        some = self._some(columns)
        places = columns if self._measured is None else self._measured.searchsorted(columns)
        gaps = self.moments.differences(*class_pairs(len(self.priors)))[:, places]
        return gaps / some.units, some.covariances

    def _scatters(self, gaps: Array, covariances: Array) -> tuple[Array, Array]:
        """The covariance within the classes, and rows whose scatter is that between them."""
        is_pooled = len(covariances) == 1
        within = covariances[0] if is_pooled else np.einsum("c,cij->ij", self.priors, covariances)
        return within, gaps * np.sqrt(self.priors)[:, None]

    def _form_of(self, moments: ClassMoments) -> Form:
        """For moments in any coordinates."""
        covariances = moments.scatters / scatter_weights(moments)[:, None, None]
        if self.name in SCATTER_FORMS:
            gaps = moments.centred(self.priors)[1]
            return scatter_form(self.name, *self._scatters(gaps, covariances))
        gaps = moments.differences(*class_pairs(len(self.priors)))
        return density_form(self.name, gaps, covariances, self.priors, self.s)

    def guarded(self, columns: Array, form: Form) -> Guarded:
        """For a form over these columns, in this order."""

        def factored(some: Array) -> tuple[FactoredClasses, Array]:
            return self.factored(columns[some])

        rows = Rows(factored, None if self.ridge else self._form_of, self._groups(), self.s)
        return Guarded(self.name, form, self.titles[columns].tolist(), rows)

    def _determinant_ratio(self, columns: Array, some: Array) -> float:
        classes, start = self.factored(columns[some])
        with serial_blas():
            return classes.determinant_ratio(start)

    def criterion(self, columns: Array) -> Criterion:
        """Over these columns, in this order. All of them vary."""
        if self.name in _TRACES:
            return self._trace_criterion(columns)
        if self.name == "entropy":
            return self._entropy(columns)
        if self.name in DENSITY_FORMS:
            form = density_form(self.name, *self.pairs(columns), self.priors, self.s)
            return self.guarded(columns, form)
        scatters = self._scatters(*self._some(columns)[2:])
        if self.name == "determinant_ratio":
            return DeterminantRatio(*scatters, functools.partial(self._determinant_ratio, columns))
        return self.guarded(columns, scatter_form(self.name, *scatters))
