"""`DiscriminantProjection`: the directions along which the classes are furthest apart."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import Array, as_choice, as_count, as_number, in_range
from fastpr._core.gaussians import shrunk, without_redundancy
from fastpr._core.linalg import inverse_factors
from fastpr._core.seeds import random_source
from fastpr._core.threads import serial_blas
from fastpr.features._classes import Classes
from fastpr.features._criteria import Swept
from fastpr.features._forms import DENSITY_FORMS, SCATTER_FORMS, density_form, scatter_form
from fastpr.features._projection import Projection
from fastpr.features._run import Run
from fastpr.features._select import SEARCHES
from fastpr.features._spectrum import with_positive_peaks

_CANDIDATE_ITEMS = 1 << 21  # in all the candidates' covariances together


def _pair_candidates(gaps: Array, covariances: Array, classes: Classes, count: int) -> Array:
    """For each pair, the direction of its means and those where its variances differ most."""
    found, s, factors = [], classes.s, inverse_factors(covariances)
    for i, j in zip(*np.triu_indices(len(gaps), 1), strict=True):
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
    with serial_blas():
        projected = gaps @ directions.T, directions @ covariances @ directions.T
    form = density_form(classes.name, *projected, classes.priors, classes.s)
    return Swept(classes.name, form, range(len(directions)))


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
        From 0 to 1: moves each covariance toward a multiple of the pooled variances. By default
        only a singular one is moved.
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
        run = Run(scorer, count, random=random_source(self.random_state))
        if count < len(candidates):
            SEARCHES[self.search](run)
        run.record(plain := np.arange(len(candidates)) < count, run.score(plain))
        with serial_blas():  # QR completes the span, if the chosen directions are dependent
            directions = np.linalg.qr(candidates[run.best[count][0]].T)[0].T
        scorer = _density(classes, gaps, covariances, directions)
        return directions, float(scorer.shown(scorer.forward.whole()[1]))

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the directions."""
        name = as_choice(self.criterion, "criterion", SCATTER_FORMS + DENSITY_FORMS)
        as_choice(self.search, "search", [name for name in SEARCHES if name != "branch_and_bound"])
        shrinkage = as_number(self.shrinkage or 0, "shrinkage", 1)
        classes = Classes(X, self._class_targets(y), name, self.priors, sample_weight, self.s)
        moments, priors, standard = classes.moments, classes.priors, classes.standard
        self._count(len(priors), len(standard.columns))
        with serial_blas():
            standard = standard if shrinkage else without_redundancy(standard, moments)
            columns, units, gaps, covariances = standard
            if name in SCATTER_FORMS and len(covariances) > 1:
                covariances = np.tensordot(priors, covariances, 1)[None]
            (covariances, amounts), count = shrunk(covariances, shrinkage), self._count(*gaps.shape)
            within = (
                covariances if len(covariances) == 1 else np.tensordot(priors[None], covariances, 1)
            )
            whitener = inverse_factors(within)[0]
            gaps = gaps @ whitener.T
            spread = gaps * np.sqrt(priors)[:, None]
            directions = np.linalg.svd(spread, full_matrices=count > len(gaps))[2]
            covariances = whitener @ covariances @ whitener.T if name in DENSITY_FORMS else within
        if name in DENSITY_FORMS:
            directions, score = self._searched(classes, gaps, covariances, directions, count)
        with serial_blas():
            spread = spread @ directions[:count].T
            values, turn = np.linalg.eigh(spread.T @ spread)
            weights = turn.T[::-1] @ directions[:count] @ whitener
        if name in SCATTER_FORMS:
            scorer = Swept(name, scatter_form(name, np.eye(count), spread), range(count))
            score = float(scorer.shown(scorer.forward.whole()[1]))
        with in_range("X"):
            weights = with_positive_peaks(weights) * (moments.scale / units)
        self._note_columns(X, width := len(classes.titles))
        self.components_, self.mean_ = (
            np.zeros((count, width)),
            moments.centred(priors)[0] / moments.scale,
        )
        self.components_[:, columns] = weights
        self.eigenvalues_, self.score_ = values[::-1].clip(0), score
        self.classes_, self.n_components_, self.shrinkage_ = classes.classes, count, amounts
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
