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
    as_floats,
    frozen,
    in_range,
    require_samples,
    result_type,
    storage_type,
    unscaled_squares,
)
from fastpr._core.class_moments import ClassMoments, class_moments
from fastpr._core.data import is_dask, whole_rows
from fastpr._core.discriminants import AXES_AT_ONCE, Subspace, evaluate
from fastpr._core.labels import class_codes
from fastpr._core.threads import serial_blas
from fastpr.features._projection import Projection, project
from fastpr.features._spectrum import RESOLVED, axes_of_rows, axes_of_scatter, with_positive_peaks

_SOLVERS = "auto", "full", "covariance_eigh", "arpack", "randomized"


class PCA(Projection):
    """Principal components, exactly, in one pass: a drop-in for scikit-learn's on dense data.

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

    def _moments(self, rows: Any, y: Any, sample_weight: Any) -> ClassMoments:
        """Only the diagonals, if the rows' Gram matrix is the smaller."""
        as_choice(self.form, "form", ("covariance", "autocorrelation", "within_class"))
        as_choice(self.svd_solver, "svd_solver", _SOLVERS)
        as_flag(self.whiten, "whiten"), as_flag(self.copy, "copy")
        is_ranked = as_choice(self.rank_by, "rank_by", ("energy", "separability")) != "energy"
        if self.form == "within_class":
            classes, codes = class_codes(self._class_targets(y), rows)
            return class_moments(rows, "pooled", codes, len(classes), sample_weight)
        if is_ranked:
            raise ValueError("rank_by='separability' needs form='within_class'")
        is_wide = rows.shape[0] < rows.shape[1] and sample_weight is None
        return class_moments(rows, "diagonal" if is_wide else "pooled", None, 1, sample_weight)

    def _axes(self, rows: Any, moments: ClassMoments, count: int) -> tuple[Array, Array, float]:
        """The sums of squares, their axes, and the sum over all the axes."""
        scatter, is_centred = moments.scatters[0], self.form != "autocorrelation"
        lift = 0.0 if is_centred else moments.means[0] * math.sqrt(moments.weights[0])
        if scatter.ndim == 2:
            scatter = scatter if is_centred else scatter + np.outer(lift, lift)
            return *axes_of_scatter(scatter, count), scatter.trace()
        values = as_floats(table := np.asarray(rows), storage_type(table), "X")
        values = values if moments.scale == 1 else frozen(values.astype(float) * moments.scale)
        centre = moments.origins[0] * is_centred, moments.offsets[0] * is_centred
        return *axes_of_rows(values, *centre, count), (scatter + lift * lift).sum()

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

    def _ranked_axes(
        self, rows: Any, moments: ClassMoments, count: int
    ) -> tuple[Array, Array, float]:
        with serial_blas():
            if self.rank_by == "energy":
                return self._axes(rows, moments, count)
            squares, axes, total = self._axes(rows, moments, rows.shape[1])
            between = moments.shares @ (moments.centred(moments.shares)[1] @ axes.T) ** 2
        order = _by_separability(squares / moments.weights.sum(), between)
        return squares[order], axes[order], total

    def _noise(
        self, rows: Any, moments: ClassMoments, squares: Array, total: float, count: int, most: int
    ) -> float:
        """The mean sum of squares along the discarded axes."""
        if count == most:
            return 0.0
        rest = total - math.fsum(squares[:count].tolist())
        if rest < RESOLVED * total:  # the difference has lost too many digits
            rest = self._ranked_axes(rows, moments, most)[0][count:most].sum()
        return rest / (most - count)

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the axes. A weight counts as that many copies of its row."""
        rows, share = whole_rows(X), self._share()
        moments = self._moments(rows, y, sample_weight)
        n_rows = len(rows.copy().compute_chunk_sizes() if is_dask(rows) else rows)
        weight, scale = float(moments.weights.sum()), moments.scale
        most = int(min(rows.shape[1], max(n_rows, weight / moments.weight_scale)))
        count = self._count(most)
        divisor = weight - moments.weight_scale * (self.form == "covariance")
        if divisor <= 1e-6 * weight:
            raise ValueError(
                "a covariance needs more than 1 sample. Weights count as rows: scale them up"
            )
        squares, axes, total = self._ranked_axes(rows, moments, count)
        ratios = squares / total if total else squares
        if share:
            count = min(most, int(ratios.cumsum().searchsorted(share * (1 - 1e-12))) + 1)
        rest = self._noise(rows, moments, squares, total, count, most)
        squares, dtype = squares[:count], result_type(rows)
        largest = unscaled_squares(max(*squares.tolist(), rest) / divisor, scale)
        self._note_columns(X, rows.shape[1])
        # Kept whole, because float32 would round a far mean by more than the rows' spread.
        self._centre = moments.overall_mean * ((self.form != "autocorrelation") / scale)
        self._deviations = np.sqrt(squares / divisor) / scale
        self.mean_, self.n_components_, self.n_samples_ = self._centre.astype(dtype), count, n_rows
        self.components_ = with_positive_peaks(axes[:count]).astype(dtype, copy=False)
        self.noise_variance_, self.energy_ratio_ = float(rest / divisor / scale / scale), ratios
        self.explained_variance_ratio_ = ratios[:count].astype(dtype)
        root_rows = math.sqrt(divisor) / math.sqrt(moments.weight_scale)
        narrow = dtype if max(largest, math.sqrt(largest) * root_rows) < 1e38 else float
        self.explained_variance_ = (squares / divisor / scale / scale).astype(narrow, copy=False)
        self.singular_values_ = (self._deviations * root_rows).astype(narrow, copy=False)
        return self

    def _weights(self) -> tuple[Array, Array]:
        if not self.whiten:
            return self._centre, self._components()
        deviations = np.where(self._deviations > 0, self._deviations, math.inf)
        with in_range("X"):
            return self._centre, self._components(len(deviations)) / deviations[:, None]

    def inverse_transform(self, X: ArrayLike) -> Any:
        """The rows that have these coordinates."""
        self._require_fitted()
        rows = whole_rows(X)
        axes = self._components(self.n_components_)
        weights = axes.T * self._deviations if self.whiten else axes.T
        return project(rows, np.zeros(len(axes), result_type(rows)), weights, self._centre)

    def get_covariance(self) -> Array:
        """That of the probabilistic model: the kept axes, and equal noise along the others."""
        self._require_fitted()
        axes = self._components(self.n_components_)
        with serial_blas():
            kept = axes.T * (self._deviations**2 - self.noise_variance_) @ axes
        return kept + self.noise_variance_ * np.eye(len(kept))

    @in_range("X")
    def score_samples(self, X: ArrayLike) -> Array:
        """Each row's log-likelihood under the probabilistic model."""
        rows = np.asarray(self._new_rows(X))
        axes = self._components(self.n_components_)
        width, dropped = rows.shape[1], rows.shape[1] - self.n_components_
        if not self._deviations.all() or (dropped and not self.noise_variance_):
            raise ValueError("the model's covariance is singular: keep fewer components")
        spreads = np.append(self._deviations, math.sqrt(self.noise_variance_) if dropped else 1)
        level = np.log(spreads[:-1]).sum() + dropped * math.log(spreads[-1])
        level += width * math.log(2 * math.pi) / 2
        padded = np.zeros((-(-len(axes) // AXES_AT_ONCE) * AXES_AT_ONCE, width))
        gains = np.zeros(len(padded) + 1)
        padded[: len(axes)], gains[: len(axes)] = axes, 1 / spreads[:-1]
        gains[-1] = bool(dropped) / spreads[-1]
        return evaluate(Subspace(self._centre, padded, np.array([-level]), gains), rows)[:, 0]

    def score(self, X: ArrayLike, y: object = None) -> float:
        """The mean of `score_samples`."""
        require_samples(scores := self.score_samples(X))
        return float((scores / len(scores)).sum())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.form == "within_class"
        return tags


def _by_separability(within: Array, between: Array) -> Array:
    """An axis that is flat within the classes comes first, unless the means are flat there too."""
    is_flat = (within == 0) & (between <= 1e-20 * (within + between).max())
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.argsort(np.where(is_flat, 1, -between / within), kind="stable")
