"""`PCA`: the Karhunen-Loeve transform."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import (
    INTEGER,
    REAL,
    Array,
    as_choice,
    as_count,
    as_flag,
    in_range,
    require_samples,
    result_type,
    unscaled_squares,
)
from fastpr._core.dask_input import collected
from fastpr._core.data import whole_rows
from fastpr._core.discriminants import AXES_AT_ONCE, Subspace, evaluate
from fastpr._core.integers import plus_origin
from fastpr._core.staged import StagedModel
from fastpr._core.threads import serial_blas
from fastpr.features._graded import Axes
from fastpr.features._projection import Projection, is_unchanged, project
from fastpr.features._spectrum import peak_signs
from fastpr.features._spread import Spread

_SOLVERS = "auto", "full", "covariance_eigh", "arpack", "randomized"


class PCA(Projection):
    """Principal components, exactly: a drop-in for scikit-learn's on dense data.

    Each component's entry of greatest magnitude is positive.

    Parameters
    ----------
    n_components : int or float, optional
        A count, or below 1 the share of the energy to retain. By default, all.
    whiten : bool, default False
        Give each coordinate unit variance. One that has no variance is zero.
    form : {"covariance", "autocorrelation", "within_class"}, default "covariance"
        The matrix whose axes are kept. The first has the divisor n - 1, and the others n. The
        second does not centre the rows. The third needs `y`.
    rank_by : {"energy", "separability"}, default "energy"
        For the within-class form, "separability" ranks axes by u'Sb u / u'Sw u.
    copy, svd_solver, random_state
        scikit-learn's. The input is never changed, and every solver names the exact result.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, d)
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray
    energy_ratio_ : ndarray
        As `explained_variance_ratio_`, and then for any discarded axes that were found too.
    mean_ : ndarray of shape (d,)
        An assigned `mean_`, `components_`, `explained_variance_` or `noise_variance_` is used.
    noise_variance_ : float
        The mean variance of the discarded axes.
    n_components_, n_samples_, n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if the columns had names.

    Examples
    --------
    >>> from fastpr.features import PCA
    >>> pca = PCA(0.75).fit([[2, 0], [-2, 0], [0, 1], [0, -1]])
    >>> pca.components_, pca.explained_variance_ratio_
    (array([[1., 0.]]), array([0.8]))
    """

    __module__ = "fastpr.features"  # a pickle names only public modules

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        whiten: bool = False,
        form: str = "covariance",
        rank_by: str = "energy",
        copy: bool = True,
        svd_solver: str = "auto",
        random_state: Any = None,
    ) -> None:
        self._keep_params(locals())

    def _share(self) -> float | None:
        wanted = self.n_components
        if wanted is None or isinstance(wanted, INTEGER):
            return None
        if not (isinstance(wanted, REAL) and 0 < float(wanted) < 1):
            raise ValueError(f"n_components must be a count or a share below 1, got {wanted!r}")
        return float(wanted)

    def _check_options(self) -> None:
        as_choice(self.form, "form", ("covariance", "autocorrelation", "within_class"))
        as_choice(self.svd_solver, "svd_solver", _SOLVERS)
        as_flag(self.whiten, "whiten"), as_flag(self.copy, "copy")
        is_ranked = as_choice(self.rank_by, "rank_by", ("energy", "separability")) != "energy"
        if is_ranked and self.form != "within_class":
            raise ValueError("rank_by='separability' needs form='within_class'")

    def _count(self, most: int) -> int:
        """Of the axes to find."""
        if self.n_components is None or self._share():
            return most
        count = as_count(self.n_components, "n_components")
        if count > most:
            raise ValueError(
                f"n_components={count} must be at most min(n_samples, n_features)={most}"
            )
        return count

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the axes. A weight counts as that many copies of its row."""
        rows, share = whole_rows(X), self._share()
        self._check_options()
        y = self._class_targets(y) if self.form == "within_class" else None
        spread = Spread(rows, y, sample_weight, self.form, self.rank_by == "separability")
        moments, width = spread.moments, rows.shape[1]
        weight, scale = float(moments.weights.sum()), moments.scale
        most = int(min(width, max(spread.n_rows, weight / moments.weight_scale)))
        count = self._count(most)
        divisor = weight - moments.weight_scale * (self.form == "covariance")
        if divisor <= 1e-6 * weight:
            raise ValueError(
                "a covariance needs more than 1 sample. Weights count as rows: scale them up"
            )
        axes = spread.axes(count)
        ratios = axes.squares / spread.total if spread.total else axes.squares
        if share:
            count = min(most, int(ratios.cumsum().searchsorted(share * (1 - 1e-12))) + 1)
        axes, rest = spread.with_rest(axes, count, most)
        squares, dtype = axes.squares[:count], result_type(rows)
        largest = unscaled_squares(max(*squares.tolist(), rest) / divisor, scale)
        self._note_columns(X, width)
        self._keep_axes(axes, count, moments.overall_mean / scale, spread.origin, dtype)
        self._deviations = np.sqrt(squares / divisor) / scale
        self.n_components_, self.n_samples_ = count, spread.n_rows
        self.noise_variance_, self.energy_ratio_ = float(rest / divisor / scale / scale), ratios
        self.explained_variance_ratio_ = ratios[:count].astype(dtype)
        root_rows = math.sqrt(divisor) / math.sqrt(moments.weight_scale)
        narrow = dtype if max(largest, math.sqrt(largest) * root_rows) < 1e38 else float
        self.explained_variance_ = (squares / divisor / scale / scale).astype(narrow, copy=False)
        self._variances = self.explained_variance_.copy()
        self.singular_values_ = (self._deviations * root_rows).astype(narrow, copy=False)
        return self

    def _keep_axes(
        self, axes: Axes, count: int, centre: Array, origin: Array | None, dtype: Any
    ) -> None:
        """An exact model keeps the discarded axes too, for the likelihood."""
        kept = slice(count if axes.exact is None else None)
        axes = axes.taken(kept, peak_signs(axes.directions[kept]))
        exact = axes.exact
        if exact is not None and len(axes.directions) < len(centre):
            # Those of few rows would be as large as the data, so they only move the centre.
            start, weights, constants = exact.discriminants
            start = start - np.einsum("k,kd->d", constants[count:], weights[count:])
            exact = StagedModel((start, weights[:count].copy(), constants[:count]))
        self._keep_map(centre, origin, axes.directions[:count], exact, dtype)

    def _spreads(self) -> Array:
        """The deviations along the axes. Those of the fit hold where their squares underflow."""
        if is_unchanged(self.explained_variance_, self._variances):
            return self._deviations
        variances = self._vector("explained_variance_", len(self._components()))
        if variances.min() < 0:
            raise ValueError("explained_variance_ must not be negative")
        return np.sqrt(variances)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_deviations" in state and "_variances" not in state:  # pickle format 1
            state = state | {"_variances": state["explained_variance_"].copy()}
        super().__setstate__(state)

    def _gains(self) -> Array | None:
        if not self.whiten:
            return None
        spreads = self._spreads()
        with in_range("X"):
            return 1 / np.where(spreads > 0, spreads, math.inf)

    def inverse_transform(self, X: ArrayLike) -> Any:
        """The rows that have these coordinates."""
        self._require_fitted()
        rows = whole_rows(X)
        axes = self._components(self.n_components_)
        weights = axes.T * self._spreads() if self.whiten else axes.T
        return project(
            rows, np.zeros(len(axes), result_type(rows)), weights, plus_origin(*self._mean())
        )

    def get_covariance(self) -> Array:
        """That of the probabilistic model: the kept axes, and equal noise along the others."""
        self._require_fitted()
        axes = self._components(self.n_components_)
        with serial_blas():
            kept = axes.T * (self._spreads() ** 2 - self.noise_variance_) @ axes
        return kept + self.noise_variance_ * np.eye(len(kept))

    @in_range("X")
    def score_samples(self, X: ArrayLike) -> Array:
        """Each row's log-likelihood under the probabilistic model."""
        rows = collected(self._new_rows(X), "X")
        axes, spreads = self._components(self.n_components_), self._spreads()
        width, dropped = rows.shape[1], rows.shape[1] - self.n_components_
        if not spreads.all() or (dropped and not self.noise_variance_):
            raise ValueError("the model's covariance is singular: keep fewer components")
        noise = math.sqrt(self.noise_variance_) if dropped else 1
        level = (
            np.log(spreads).sum() + dropped * math.log(noise) + width * math.log(2 * math.pi) / 2
        )
        exact, rest_gain = self._exact_model(), bool(dropped) / noise
        if exact is None:
            return _squares(rows, *self._mean(), axes, 1 / spreads, rest_gain) - level
        coordinates = exact.evaluate(rows, origin=self._origin)
        coordinates /= np.append(spreads, np.full(coordinates.shape[1] - len(spreads), noise))
        scores = -level - np.square(coordinates, out=coordinates).sum(axis=1) / 2
        centre, weights, _ = exact.discriminants
        if len(weights) < width:
            scores += _squares(rows, centre, self._origin, weights, 0 * spreads, rest_gain)
        return scores

    def score(self, X: ArrayLike, y: object = None) -> float:
        """The mean of `score_samples`."""
        require_samples(scores := self.score_samples(X))
        return float((scores / len(scores)).sum())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.form == "within_class"
        return tags


def _squares(
    rows: Array, centre: Array, origin: Array | None, axes: Array, gains: Array, rest_gain: float
) -> Array:
    """Minus half of each row's squared length, with a gain along each axis and one across them."""
    padded = np.zeros((-(-len(axes) // AXES_AT_ONCE) * AXES_AT_ONCE, rows.shape[1]))
    padded[: len(axes)] = axes
    all_gains = np.zeros(len(padded) + 1)
    all_gains[: len(axes)] = gains
    all_gains[-1] = rest_gain
    return evaluate(Subspace(centre, padded, np.zeros(1), all_gains), rows, origin=origin)[:, 0]
