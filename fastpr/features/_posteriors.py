"""Gaussian classes on any subset of the columns, from one set of moments; and the entropy."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastpr._core.checks import Array, columns_of, in_range
from fastpr._core.class_moments import ClassMoments
from fastpr._core.class_space import standardised
from fastpr._core.discriminants import LOG_POSTERIORS
from fastpr._core.gaussians import gaussian_model, rows_behind
from fastpr._core.integers import less_origin
from fastpr._core.linalg import FAINT, ranks
from fastpr._core.resolved import Resolved, from_moments
from fastpr._core.shrinkage import AMPLE_ROWS, is_given
from fastpr._core.staged import StagedModel
from fastpr._core.threads import serial_blas
from fastpr.features._criteria import OneByOne

_CHUNK_ITEMS = 1 << 17
_MOST_TRACE = 0.1 / FAINT  # of an inverse at a unit diagonal. It bounds the least eigenvalue.
_MOST_CANCELLED = 1e5  # how much of a row's distance may lie in a column that is dropped


class SubsetGaussians:
    def __init__(
        self,
        moments: ClassMoments,
        priors: Array,
        kind: str,
        shrinkage: float | None,
        origin: Array | None,
    ) -> None:
        self._moments, self._options, self._origin = moments, (priors, kind, shrinkage), origin
        columns, units, _, covariances = standardised(moments, priors)
        width = moments.origins.shape[1]
        self._means = moments.means / moments.scale
        self._places = np.searchsorted(columns, np.arange(width)).clip(0, max(0, len(columns) - 1))
        # Each class has its own units, because a fill value in one dwarfs the others' variances.
        is_full = covariances.ndim == 3
        spreads = np.sqrt(covariances.diagonal(0, 1, 2) if is_full else covariances)
        self._gains = np.zeros((len(spreads), width))
        with in_range("X"):
            gains = np.divide(1, spreads, out=np.zeros(spreads.shape), where=spreads > 0)
            self._gains[:, columns] = gains * (moments.scale / units)
        self._correlations = covariances * gains[:, None] * gains[..., None] if is_full else None
        # Up to this size a subset is shrunk only if it is singular, so an update is exact.
        is_ample = shrinkage is not None or not is_full
        self._most = math.inf if is_ample else rows_behind(moments).min() / AMPLE_ROWS
        self._most = 0 if shrinkage or not len(columns) else self._most
        with np.errstate(divide="ignore"):
            self._log_priors = np.log(priors)[:, None, None]

    def inputs(self, rows: Any, columns: Array) -> Array:
        """For a model of these columns."""
        origin = None if self._origin is None else self._origin[columns]
        return less_origin(columns_of(np.asarray(rows), columns), origin)

    def model(self, columns: Array, resolve: Callable[[Array], Resolved]) -> StagedModel:
        """`resolve` reads the rows again, if the moments of these columns are not enough."""
        return self.plain_model(columns) or gaussian_model(resolve(columns), *self._options)[0]

    def plain_model(self, columns: Array) -> StagedModel | None:
        """None unless the moments alone give it, as they would in a fit to these columns."""
        with serial_blas():
            resolved = from_moments(self._moments.of_columns(columns))
            is_plain = resolved.is_settled or is_given(self._options[2])
            return gaussian_model(resolved, *self._options)[0] if is_plain else None

    def _block(self, rows: Array, columns: Array) -> Array:
        rows, columns = self._places[rows, None], self._places[columns]
        if self._correlations is None:
            return np.tile((rows == columns).astype(float), (len(self._gains), 1, 1))
        return self._correlations[:, rows, columns]

    def updates(self, members: Array, others: Array) -> tuple[Array, Array, Array, Array] | None:
        """The subset's inverse, and for toggling each of `others`, whether the result is far from
        singular, and if so its pivot and its regression on the members. Call under `serial_blas`.
        """
        count = len(members)
        if count + 1 > self._most or not self._gains[:, members].all():
            return None
        own = self._block(members, members)
        if count and ranks(own, FAINT).min() < count:
            return None
        inverse, cross = np.linalg.inv(own), self._block(members, others)
        slopes = inverse @ cross
        pivots = 1 - (slopes * cross).sum(axis=1)
        trace = np.einsum("cii->c", inverse).max()
        is_regular = (1 + (slopes**2).sum(axis=1) < pivots * (_MOST_TRACE - trace)).all(axis=0)
        is_regular &= self._gains[:, others].all(axis=0) & (trace < _MOST_TRACE)
        dropped, at = np.nonzero(others[:, None] == members)
        slopes[:, :, dropped], pivots[:, dropped] = inverse[:, :, at], -inverse[:, at, at]
        slopes[:, at, dropped] += 1  # cancels the column's own value in the residual
        is_regular[dropped] = trace < _MOST_TRACE
        return inverse, is_regular, pivots[:, is_regular], slopes[:, :, is_regular]

    def toggled(
        self, rows: Any, members: Array, others: Array
    ) -> tuple[Array, Iterator[tuple[slice, Array]]]:
        """Which of `others` can be toggled by an update, and for those, run by run of the rows,
        the log of prior times density: (classes, rows, columns). It is NaN where it cancels.
        """
        with serial_blas():
            found = self.updates(members, others)
            if found is None or not found[1].any():
                return np.zeros(len(others), np.bool_), iter(())
            level = np.linalg.slogdet(found[0])[1] / 2
        (inverse, is_regular, pivots, slopes), count = found, len(members)
        columns = np.concatenate([members, others[is_regular]])
        gains, is_dropped = self._gains[:, None, columns], pivots[0] < 0
        logs = np.log(gains)
        level += logs[:, 0, :count].sum(axis=1)
        levels = self._log_priors + level[:, None, None] - np.log(np.abs(pivots))[:, None] / 2
        levels += np.where(is_dropped, -logs[..., count:], logs[..., count:])

        def runs() -> Iterator[tuple[slice, Array]]:
            size = max(64, _CHUNK_ITEMS // (len(self._means) * len(columns)))
            for top in range(0, len(rows), size):
                values = self.inputs(rows[top : top + size], columns)
                with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
                    gaps = values - self._means[:, None, columns]
                    gaps *= gains
                    own = gaps[..., :count]
                    base = np.einsum("cns,cns->cn", own @ inverse, own)[..., None] / 2
                    scores = gaps[..., count:] - own @ slopes
                    scores *= scores / (-2 * pivots[:, None])
                    scores -= base
                if is_dropped.any() and not base.max() < _MOST_CANCELLED:
                    scores[is_dropped & ~(base < _MOST_CANCELLED * (1 - scores))] = math.nan
                scores += levels
                yield slice(top, top + size), scores

        return is_regular, runs()


class Entropy(OneByOne):
    """Minus the mean entropy of the posteriors, in bits."""

    def __init__(
        self,
        gaussians: SubsetGaussians,
        resolve: Callable[[Array], Resolved],
        rows: Any,
        shares: Array,
        columns: Array,
    ) -> None:
        """`shares` weigh the rows, and `columns` are those that subsets choose from."""
        super().__init__(len(columns))
        self._gaussians, self._rows, self._columns = gaussians, rows, columns
        self._resolve = resolve
        self._shares = shares / math.log(2)

    def score(self, columns: Array) -> float:
        columns, total = np.sort(self._columns[columns]), 0.0
        size = max(1, 32 * _CHUNK_ITEMS // self._rows.shape[1])
        model = self._gaussians.model(columns, self._resolve)
        for top in range(0, len(self._shares), size):
            inputs = self._gaussians.inputs(self._rows[top : top + size], columns)
            logs = model.evaluate(inputs, LOG_POSTERIORS).clip(-1e3)
            total += np.einsum("nc,nc,n->", np.exp(logs), logs, self._shares[top : top + size])
        return total

    def toggled(self, subsets: Array, candidates: Array) -> Array:
        out, left = np.full(subsets.shape, -math.inf), candidates.copy()
        for row, subset in enumerate(subsets):
            others = np.flatnonzero(candidates[row])
            columns = self._columns[subset], self._columns[others]
            is_regular, runs = self._gaussians.toggled(self._rows, *columns)
            others = others[is_regular]
            out[row, others], left[row, others] = 0, False
            for span, logs in runs:
                logs = (logs - logs.max(axis=0)).clip(-700)
                odds = np.exp(logs)
                totals = odds.sum(axis=0)
                each = np.einsum("cnq,cnq->nq", odds, logs) / totals - np.log(totals)
                out[row, others] += np.einsum("nq,n->q", each, self._shares[span])
        left |= np.isnan(out)
        return np.where(left, super().toggled(subsets, left), out)

    def shown(self, scores: Any) -> Any:
        return np.abs(scores)
