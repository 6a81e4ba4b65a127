"""`DiscriminantProjection`: the directions along which the classes are furthest apart."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import scipy  # its submodules load when they are first used
from numpy.typing import ArrayLike

from fastpr._core.checks import Array, as_choice, as_count, as_number, frozen, in_range
from fastpr._core.class_moments import ClassMoments
from fastpr._core.class_space import CLOSE, ClassSpace, Standardised
from fastpr._core.data import is_dask, whole_rows
from fastpr._core.gaussians import evidence_of, rows_behind, space_for
from fastpr._core.linalg import FLAT, eigh, inverse_factors, ranks
from fastpr._core.outer import lower_gram
from fastpr._core.resolved import from_moments
from fastpr._core.seeds import require_random_state
from fastpr._core.shrinkage import Evidence, is_given, shrunk
from fastpr._core.staged import StagedModel, plain_stages
from fastpr._core.threads import serial_blas
from fastpr.features._classes import Classes
from fastpr.features._criteria import Swept
from fastpr.features._forms import DENSITY_FORMS, SCATTER_FORMS, class_pairs, density_form
from fastpr.features._graded import EVEN, completed, product_svd, zero_padded
from fastpr.features._projection import Projection
from fastpr.features._run import Run
from fastpr.features._select import SEARCHES
from fastpr.features._spectrum import peak_signs

_CANDIDATE_ITEMS = 1 << 21  # in all the candidates' covariances together
_MOST_RESOLVED = 4000  # columns of wide data, for which a covariance matrix is still affordable
_COPIED = 1e-26  # one less the correlation of two columns that differ only by rounding
# Of Fisher's directions, from their variances between the classes.
_SCORES: dict[str, Callable[[Array], float]] = {
    "fisher": lambda values: values.sum(),
    "pillai": lambda values: (values / (1 + values)).sum(),
    "wilks": lambda values: math.prod((1 + values).tolist()),
}


def _pair_candidates(gaps: Array, covariances: Array, classes: Classes, count: int) -> Array:
    """For each pair, the direction of its means and those where its variances differ most."""
    found, s, factors = [], classes.s, inverse_factors(covariances)
    for i, j in zip(*class_pairs(len(gaps)), strict=True):
        mixed = (1 - s) * covariances[i] + s * covariances[j]
        ratios, axes = np.linalg.eigh(factors[j] @ covariances[i] @ factors[j].T)
        ratios = ratios.clip(1e-300)
        order = np.argsort(-((1 - s) * ratios**s + s * ratios ** (s - 1)), kind="stable")
        found.append(
            [np.linalg.solve(mixed, gaps[i] - gaps[j]), *axes.T[order[: 2 * count]] @ factors[j]]
        )
    return np.array(found).swapaxes(0, 1).reshape(-1, gaps.shape[1])


def _distinct(directions: Array, most: int) -> Array:
    """The first unit directions that are parallel to no earlier one."""
    lengths = np.linalg.norm(directions, axis=1)
    units = (directions[lengths > 0] / lengths[lengths > 0, None])[: 2 * most]
    return units[~np.tril(np.abs(units @ units.T) > 1 - 1e-6, -1).any(axis=1)][:most]


def _density(classes: Classes, gaps: Array, covariances: Array, directions: Array) -> Swept:
    first, second = class_pairs(len(gaps))
    with serial_blas():
        projected = (
            (gaps[first] - gaps[second]) @ directions.T,
            directions @ covariances @ directions.T,
        )
    return Swept(classes.name, density_form(classes.name, *projected, classes.priors, classes.s))


class _Space(NamedTuple):
    """The classes, in coordinates of the standardised columns or of a span within them."""

    classes: Classes
    inner: ClassSpace
    evidence: Evidence
    span: tuple[Array, Array] | None = None  # two factors of its orthonormal axes


def _span_of_rows(classes: Classes, shrinkage: float | None) -> _Space:
    """With far fewer rows than columns, all that matters lies in the rows' span."""
    (columns, units, gaps, _), residuals = classes.standard, classes.residuals()
    lengths = np.linalg.norm(gaps, axis=1, keepdims=True).clip(1)  # far means would swamp the rest
    rows, zeros = np.concatenate([residuals, gaps / lengths]), np.zeros(len(columns))
    values, mixes = eigh(lower_gram(frozen(rows), zeros, zeros))
    rank = int(np.count_nonzero(values > FLAT * values[-1]))
    roots, mixes = np.sqrt(values[-rank:]), mixes[:, -rank:]
    inside, means = mixes[: len(residuals)] * roots, mixes[len(residuals) :] * roots
    variances, turn = eigh(inside.T @ inside)
    variances *= variances > FLAT * values[-1]
    standard = Standardised(columns, units, means * lengths @ turn, np.diag(variances)[None])
    # If the classes vary all over the span, what lies across it is only redundancy.
    is_redundant = not is_given(shrinkage) and variances.all() and classes.rank_of_rows() <= rank
    width = rank if is_redundant else len(columns)
    found = rows_behind(classes.moments._replace(scatters=standard.covariances))
    evidence = Evidence(
        np.ones(1), found, np.count_nonzero(variances, keepdims=True), width, len(columns)
    )
    span = (mixes / roots @ turn).T, rows
    return _Space(classes, ClassSpace(classes.moments, standard), evidence, span)


def _has_close_columns(classes: Classes) -> bool:
    """Whether two, such as timestamps, differ by too little for the rows' span to show it.

    Such columns have nearly the same product with any direction, so sorting brings them together.
    """
    if not 1 < len(classes.standard.columns) <= _MOST_RESOLVED:
        return False
    residuals = classes.residuals()
    direction = np.random.default_rng(0).normal(size=len(residuals))
    products = np.einsum("n,nd->d", direction, residuals)
    order = np.abs(products).argsort()
    lined_up = (residuals * np.sign(products))[:, order]
    gaps = np.square(np.diff(lined_up, axis=1)).sum(axis=0) / 2
    return bool(((gaps < CLOSE) & (gaps > _COPIED)).any())


def _space_of_columns(classes: Classes, shrinkage: float | None) -> _Space:
    resolved, priors = classes.resolved or from_moments(classes.moments), classes.priors
    inner = space_for(resolved, priors, classes.standard, shrinkage)
    evidence = evidence_of(resolved, inner, len(classes.standard.columns))
    covariances = inner.standard.covariances
    if len(covariances) == 1:
        return _Space(classes, inner, evidence)
    if classes.name in SCATTER_FORMS:
        covariances = np.tensordot(priors[None], covariances, 1)
        inner = inner._replace(standard=inner.standard._replace(covariances=covariances))
        rows = rows_behind(classes.moments._replace(scatters=covariances))
        evidence = evidence._replace(weights=np.ones(1), rows=rows)
    # The search holds every class in these coordinates, so what they lose counts as flat.
    return _Space(classes, inner, evidence._replace(ranks=ranks(covariances, FLAT)))


def _fishers(space: _Space, whitener: Array, count: int) -> tuple[Array, Array]:
    """The deviations between the classes, and at least `count` of their whitened directions."""
    priors, (moments, standard, *_) = space.classes.priors, space.inner
    spread = standard.gaps * np.sqrt(priors)[:, None] @ whitener.T
    _, roots, directions = np.linalg.svd(spread, full_matrices=count > len(priors))
    last = min(len(priors) - 1, len(roots)) - 1
    if space.span is not None or roots[last] > EVEN * roots[0] or roots[0] < 1 / EVEN:
        return roots, directions
    # One far class has swamped the others' gaps. The steps of a spanning tree keep them.
    steps, paths = _tree_of(moments, standard)
    left = (paths - priors @ paths) * np.sqrt(priors)[:, None]
    _, roots, directions = product_svd(left, steps @ whitener.T)
    count = max(count, last + 1)
    return zero_padded(roots, count), completed(directions, count)


def _tree_of(moments: ClassMoments, standard: Standardised) -> tuple[Array, Array]:
    """The steps of the means' minimum spanning tree, and flags of those that lead to each mean."""
    count = len(moments.weights)
    classes = np.arange(count)

    def gaps_from(label: Any, others: Any = classes) -> Array:
        return moments.differences(others, label)[:, standard.columns] / standard.units

    lengths = np.array([np.abs(gaps_from(label)).max(axis=1) for label in classes])
    tree = scipy.sparse.csgraph.minimum_spanning_tree(lengths + 1)
    order, parents = scipy.sparse.csgraph.breadth_first_order(tree, 0, directed=False)
    paths = np.zeros((count, count - 1))
    for step, label in enumerate(order[1:]):
        paths[label] = paths[parents[label]]
        paths[label, step] = 1
    return gaps_from(parents[order[1:]], order[1:]), paths


class DiscriminantProjection(Projection):
    """Linear features that keep the classes apart, with unit covariance within the classes.

    Parameters
    ----------
    n_components : int, optional
        By default, one fewer than the classes. A scatter criterion allows no more.
    criterion : str, default "fisher"
        "fisher", "pillai" and "wilks" all give Fisher's directions. "bhattacharyya", "chernoff",
        "divergence" and "jeffries_matusita" also use differences in covariance. They choose among
        Fisher's directions and each pair's own: that of its means, and those where its variances
        differ most. For two classes with equal means or equal covariances, that is the optimum.
    search : str, default "floating"
        How a density criterion chooses, as in `select`.
    priors, s
        As for `separability`.
    shrinkage : float, optional
        As for `GaussianBayes`.
    random_state : int, RandomState or Generator, optional
        For the random searches.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, d)
        The transform is ``(X - mean_) @ components_.T``.
    mean_ : ndarray of shape (d,)
    eigenvalues_ : ndarray of shape (n_components,)
        Each feature's variance between the classes, descending.
    score_ : float
        The criterion of the features together, under the shrunk covariances.
    shrinkage_ : ndarray
        That of the pooled covariance, or of each class's.
    classes_, n_components_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpr.features import DiscriminantProjection
    >>> DiscriminantProjection().fit(*load_iris(return_X_y=True)).eigenvalues_.round(2)
    array([32.19,  0.29])
    """

    __module__ = "fastpr.features"  # a pickle names only public modules

    def __init__(
        self,
        n_components: int | None = None,
        criterion: str = "fisher",
        *,
        search: str = "floating",
        priors: Any = None,
        s: float | None = None,
        shrinkage: float | None = None,
        random_state: Any = None,
    ) -> None:
        self._keep_params(locals())

    def _count(self, n_classes: int, width: int) -> int:
        usual = min(n_classes - 1, width)
        most = usual if self.criterion in SCATTER_FORMS else width
        count = usual if self.n_components is None else as_count(self.n_components, "n_components")
        if not 0 < count <= most:
            raise ValueError(
                f"{self.criterion!r} gives at most {most} components from {n_classes} classes and "
                f"{width} independent feature(s), but n_components is {count or 'at least 1'}"
            )
        return count

    def _searched(
        self, classes: Classes, gaps: Array, covariances: Array, fisher: Array, count: int
    ) -> tuple[Array, float]:
        """Orthonormal directions in the whitened space, and their score."""
        n_classes, n_fisher = len(gaps), max(count, len(gaps) - 1)
        most = int((_CANDIDATE_ITEMS * 2 / n_classes / (n_classes + 1)) ** 0.5)
        with serial_blas():
            pairs = _pair_candidates(gaps, covariances, classes, count)
            candidates = _distinct(
                np.concatenate([fisher[:n_fisher], pairs]), max(most, 3 * n_fisher)
            )
        scorer = _density(classes, gaps, covariances, candidates)
        run = Run(scorer, count, random_state=self.random_state)
        if count < len(candidates):
            SEARCHES[self.search](run)
        run.record(plain := np.arange(len(candidates)) < count, run.score(plain))
        with serial_blas():  # QR completes the span, if the chosen directions are dependent
            directions = np.linalg.qr(candidates[run.best[count][0]].T)[0].T
        scorer = _density(classes, gaps, covariances, directions)
        return directions, float(scorer.shown(scorer.forward.whole()[1]))

    def _classes(self, X: Any, y: Any, sample_weight: Any) -> Classes:
        rows, options = whole_rows(X), (self.criterion, self.priors, sample_weight, self.s)
        is_plain = self.priors is None and sample_weight is None and not is_dask(rows)
        is_wide = is_plain and self.criterion in SCATTER_FORMS and 2 * len(rows) <= rows.shape[1]
        is_resolved = not (is_wide or is_given(self.shrinkage))
        classes = Classes(rows, y, *options, is_diagonal=is_wide, is_resolved=is_resolved)
        if is_wide and self.shrinkage is None and _has_close_columns(classes):
            classes = Classes(rows, y, *options, is_resolved=True)
        self._count(len(classes.priors), len(classes.standard.columns))
        return classes

    def _directions(
        self, space: _Space, shrinkage: float | None
    ) -> tuple[Array, Array, float, Array]:
        """For the standard coordinates, with their variances, their score and the shrinkages."""
        classes, inner, evidence, span = space
        gaps, priors = inner.standard.gaps, classes.priors
        count = self._count(*gaps.shape)
        with serial_blas():
            covariances, amounts = shrunk(
                inner.standard.covariances, shrinkage, evidence, inner.sphere
            )
            is_pooled = len(covariances) == 1
            within = covariances if is_pooled else np.tensordot(priors[None], covariances, 1)
            whitener = inverse_factors(within)[0]
            roots, directions = _fishers(space, whitener, count)
            gaps = gaps @ whitener.T
            covariances = within if is_pooled else whitener @ covariances @ whitener.T
        if is_pooled:
            values, directions = roots[:count] ** 2, directions[:count]
            score = _SCORES[classes.name](values)
        else:
            directions, score = self._searched(classes, gaps, covariances, directions, count)
            with serial_blas():
                spread = gaps * np.sqrt(priors)[:, None] @ directions.T
                values, turn = eigh(spread.T @ spread)
                values, directions = values[::-1].clip(0), turn.T[::-1] @ directions
        with serial_blas():
            weights = (
                directions @ whitener if span is None else directions @ whitener @ span[0] @ span[1]
            )
        return weights, values, score, amounts

    def _keep_weights(self, space: _Space, weights: Array) -> None:
        """From those of the standard coordinates."""
        classes, inner = space[:2]
        resolved, width, (columns, units, *_) = (
            classes.resolved,
            len(classes.titles),
            classes.standard,
        )
        with in_range("X"), serial_blas():
            components = weights = inner.in_inputs(weights, width)
            stages = (
                () if resolved is None or inner.basis is None else plain_stages(resolved.stages)
            )
            for shear, *_ in reversed(stages):
                components = components @ shear.T
            signs = peak_signs(components[:, columns] * units)[:, None]
            exact = None
            if resolved is not None and stages:
                inner_centre = resolved.under(resolved.inner_basis()).centred(classes.priors)[0]
                linear = inner_centre / inner.moments.scale, weights * signs, np.zeros(len(signs))
                exact = StagedModel(linear, stages)
        centre = classes.moments.centred(classes.priors)[0] / classes.moments.scale
        self._keep_map(centre, classes.origin, components * signs + 0.0, exact)

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the directions."""
        as_choice(self.criterion, "criterion", SCATTER_FORMS + DENSITY_FORMS)
        as_choice(self.search, "search", [name for name in SEARCHES if name != "branch_and_bound"])
        require_random_state(self.random_state)
        shrinkage = None if self.shrinkage is None else as_number(self.shrinkage, "shrinkage", 1)
        classes = self._classes(X, self._class_targets(y), sample_weight)
        space_of = _span_of_rows if classes.standard.covariances.ndim == 2 else _space_of_columns
        # One hold serves all the steps, unless a search would keep other threads waiting.
        with serial_blas() if self.criterion in SCATTER_FORMS else contextlib.nullcontext():
            with serial_blas():
                space = space_of(classes, shrinkage)
            weights, values, score, amounts = self._directions(space, shrinkage)
        self._keep_weights(space, weights)
        self._note_columns(X, len(classes.titles))
        self.eigenvalues_, self.score_, self.shrinkage_ = values, float(score), amounts
        self.classes_, self.n_components_ = classes.classes, len(weights)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
