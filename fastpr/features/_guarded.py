"""A swept criterion that goes back to the rows for the subsets that its moments cannot score.

The sweep gives NaN once a column keeps too little of its variance. The rows then tell which of
three things is the matter, and the first two are remembered, because they hold for many subsets:

- The columns obey an exact relation. One of them adds nothing, so it is left out of the walk.
- They differ by a faint amount, such as a duration. Under a shear the sweep keeps its digits, and a
  shear changes no score of a subset that has the columns that it draws on.
- A class is nearly singular in its own way. The subset is scored from factors, or is infinite.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastpr._core.checks import Array, greatest
from fastpr._core.class_moments import ClassMoments
from fastpr._core.linalg import FAINT
from fastpr._core.threads import serial_blas
from fastpr.features._by_factors import FactoredClasses, SingularError
from fastpr.features._criteria import Criterion, Swept, UnboundedError
from fastpr.features._forms import SCATTER_FORMS, Walker
from fastpr.features._sweep import Form

_MAIN_SHARE = 1e-3  # of the largest term of a faint difference: smaller ones are only regressors
_SHEARED_BYTES = 1 << 28  # in all the walkers under shears


class Rows(NamedTuple):
    """What a guarded criterion knows of its data. Columns are the criterion's own."""

    factored: Callable[[Array], tuple[FactoredClasses, Array]]  # and their basis
    form_of: Callable[[ClassMoments], Form] | None  # None if a shear would change the scores
    groups: Sequence[tuple[str, float]]  # the name and the rows of each covariance
    s: float


class Guarded(Swept):
    def __init__(self, name: str, form: Form, titles: Sequence[Any], rows: Rows) -> None:
        super().__init__(name, form._replace(faint=FAINT))
        self.titles = titles
        self._rows = rows
        self._relations = np.empty((0, self.width), np.bool_)  # the columns in each
        self._sheared: dict[bytes, Walker] = {}  # by the flags of the columns that each draws on
        self._known: dict[bytes, float] = {}

    def independent(self, subsets: Array) -> Array:
        """Less a column of each known relation that a subset holds whole."""
        if not len(self._relations):
            return subsets
        subsets = subsets.copy()
        for relation in self._relations[~(self._relations & ~subsets.any(axis=0)).any(axis=1)]:
            members = np.flatnonzero(relation)
            subsets[subsets[:, members].all(axis=1), members[-1]] = False
        return subsets

    def scores(self, subsets: Array) -> Array:
        subsets = self.independent(subsets)
        scores = self._walk(subsets, False)[:, 0]
        if math.isnan(greatest(scores)):
            doubted = np.isnan(scores)
            scores[doubted] = self._from_rows(subsets[doubted])
        return scores

    def toggled(self, subsets: Array, candidates: Array) -> Array:
        independent = self.independent(subsets)
        walked = self._walk(independent, True)
        if self._sheared and math.isnan(greatest(walked)):
            self._try_shears(independent, walked)
        if len(self._relations):
            self._keep_spans(subsets, walked)
        scores = np.where(candidates, walked[:, 1:], -math.inf)
        if math.isnan(greatest(scores)):
            is_unscored = np.isnan(walked[:, 0])
            if is_unscored.any() and self._learns_from(subsets[is_unscored]):
                return self.toggled(subsets, candidates)
            doubted = np.isnan(scores)
            scores[doubted] = Criterion.toggled(self, subsets, doubted)[doubted]
        return scores

    def _keep_spans(self, subsets: Array, walked: Array) -> None:
        """To complete a relation, or to drop a column of a whole one, leaves the score as it is."""
        is_near = (self._relations & ~subsets.any(axis=0)).sum(axis=1) <= 1
        for relation in self._relations[is_near]:
            members = np.flatnonzero(relation)
            is_absent = ~subsets[:, members]
            absent = is_absent.sum(axis=1, keepdims=True)
            is_same = (absent == 0) | ((absent == 1) & is_absent)
            walked[:, 1 + members] = np.where(is_same, walked[:, :1], walked[:, 1 + members])

    def whole(self) -> float:
        """The score of all the columns."""
        everything = np.ones((1, self.width), np.bool_)
        score = self.forward.whole()[1]
        if math.isnan(score):
            return float(self._from_rows(everything)[0])
        return score if self.forward.is_resolved() else self._by_factors(everything[0])

    def spanning_columns(self) -> Array:
        """Flags of all the columns, less one of each relation among them."""
        everything = np.ones((1, self.width), np.bool_)
        self._learns_from(everything)
        return self.independent(everything)[0]

    def _learns_from(self, subsets: Array) -> bool:
        """Whether the first subset shows new relations."""
        count, subset = len(self._relations), self.independent(subsets[:1])
        if not self._serving(subset).any():
            self._examine(subset[0])
        return len(self._relations) > count

    def _serving(self, subsets: Array) -> Array:
        """For each shear and subset, whether the subset has all the columns that it draws on."""
        sources = np.frombuffer(b"".join(self._sheared), np.bool_).reshape(-1, self.width)
        return ~(sources @ ~subsets.T)

    def _try_shears(self, subsets: Array, walked: Array) -> None:
        """Fill in what is NaN in the result of a walk, where a shear serves."""
        serving = self._serving(subsets)
        for (key, walker), is_served in zip(self._sheared.items(), serving, strict=True):
            rows = np.flatnonzero(is_served)
            if not len(rows):
                continue
            rows = rows[np.isnan(walked[rows]).any(axis=1)]
            if len(rows):
                found = walker.walk(subsets[rows], walked.shape[1] > 1)
                if walked.shape[1] > 1:  # it does not hold without one of those columns
                    found[:, 1:][:, np.frombuffer(key, np.bool_)] = math.nan
                walked[rows] = np.where(np.isnan(walked[rows]), found, walked[rows])

    def _from_rows(self, subsets: Array) -> Array:
        walked = np.full((len(subsets), 1), math.nan)
        scores = walked[:, 0]
        self._try_shears(subsets, walked)
        for at in np.flatnonzero(np.isnan(scores)):
            if not math.isnan(scores[at]):
                continue
            key = subsets[at].tobytes()
            if key not in self._known and self._examine(subsets[at], subsets[at:]):
                left = np.isnan(scores)
                subsets = self.independent(subsets)
                walked[left] = self._walk(subsets[left], False)
                self._try_shears(subsets, walked)
            if math.isnan(scores[at]):
                scores[at] = self._by_factors(subsets[at])
        return scores

    def _examine(self, subset: Array, upcoming: Array | None = None) -> bool:
        """Remember the subset's relations or else its shear, and give whether any is new."""
        self._refuse_too_many(subset)
        if upcoming is not None and len(upcoming) > 1:
            self._rows.factored(np.flatnonzero(upcoming.any(axis=0)))  # one pass serves them all
        columns = np.flatnonzero(subset)
        classes, start = self._rows.factored(columns)
        with serial_blas():
            total = classes.pooled(start, True)
            if len(total.kept) < len(columns):
                relations = np.zeros((len(columns) - len(total.kept), self.width), np.bool_)
                relations[:, columns] = classes.relations(total, start)
                self._relations = np.concatenate([self._relations, relations])
                return True
            has_means = not np.array_equal(total.shear, start)
            found = total if has_means else classes.pooled(start, False)
        return self._note_shear(classes.terms(found.shear, start), columns, has_means)

    def _note_shear(self, terms: Array, columns: Array, has_means: bool) -> bool:
        is_main = (terms > _MAIN_SHARE * terms.max(axis=0)) & ~np.eye(len(terms), dtype=np.bool_)
        sources = np.zeros(self.width, np.bool_)
        sources[columns] = is_main.any(axis=1)
        key, form_of = sources.tobytes(), self._rows.form_of
        if form_of is None or not sources.any() or key in self._sheared:
            return False
        if 4 * self.forward.form.matrices.nbytes * len(self._sheared) > _SHEARED_BYTES:
            del self._sheared[next(iter(self._sheared))]
        classes, start = self._rows.factored(np.arange(self.width))
        with serial_blas():
            moments = classes.without_rounding(classes.pooled(start, has_means, sources).shear)
        self._sheared[key] = Walker(form_of(moments)._replace(faint=FAINT))
        return True

    def measured(self, subset: Array, measure: Callable[[FactoredClasses, Array], Any]) -> Any:
        """`measure` of the subset's independent columns. Raises if a covariance is singular."""
        try:
            return self._measured(np.flatnonzero(subset), measure)
        except SingularError:
            raise self._unbounded(np.flatnonzero(subset)) from None

    def _measured(self, columns: Array, measure: Callable[[FactoredClasses, Array], Any]) -> Any:
        classes, start = self._rows.factored(columns)
        with serial_blas():
            return measure(classes, start[:, np.sort(classes.pooled(start, True).kept)])

    def _score_of(self, classes: FactoredClasses, start: Array) -> float:
        if self.name in SCATTER_FORMS:
            return classes.scatter_score(self.name, start)
        return classes.density_score(self.name, start, self._rows.s)

    def _by_factors(self, subset: Array) -> float:
        key = subset.tobytes()
        if key not in self._known:
            self._known[key] = self.measured(subset, self._score_of)
        return self._known[key]

    def _singular_group(self, columns: Array) -> int | None:
        try:
            self._measured(columns, self._score_of)
        except SingularError as error:
            return int(error.args[0])
        return None

    def _refuse_too_many(self, subset: Array) -> None:
        """Where the rows are too few, the first columns show it, and the rest need not be read."""
        enough = math.ceil(min(rows for _, rows in self._rows.groups))
        if np.count_nonzero(subset) > 2 * enough:
            self._by_factors(subset & (subset.cumsum() <= enough))

    def _unbounded(self, columns: Array) -> UnboundedError:
        """Names the first few columns that are at fault together."""
        counts = range(1, len(columns))
        count = 1 + bisect.bisect(
            counts, False, key=lambda count: self._singular_group(columns[:count]) is not None
        )
        group, n_rows = self._rows.groups[self._singular_group(columns[:count]) or 0]
        titles = [self.titles[column] for column in columns[:count].tolist()]
        cause = (
            f"{n_rows:g} rows in {group} are too few for {count} or more columns"
            if n_rows < 2 * count
            else f"within {group}, some mix of the columns {titles} is constant"
        )
        return UnboundedError(
            f"{self.name!r} is infinite, because a covariance is singular: {cause}. Pass "
            f"ridge=0.01, ask for fewer features, or exclude {titles[-1]!r}"
        )
