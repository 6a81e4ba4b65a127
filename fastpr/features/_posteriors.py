"""Gaussian classes on any subset of the columns, from one set of moments; and the entropy."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastpr._core.checks import Array, columns_of, in_range
from fastpr._core.class_moments import ClassMoments
from fastpr._core.discriminants import LOG_POSTERIORS, evaluate
from fastpr._core.gaussians import gaussian_model, standardised
from fastpr._core.linalg import FLAT, nullities
from fastpr._core.threads import serial_blas
from fastpr.features._criteria import OneByOne

_CHUNK_ITEMS = 1 << 17


class SubsetGaussians:
    def __init__(
        self, moments: ClassMoments, priors: Array, kind: str, shrinkage: float = 0.0
    ) -> None:
        self._moments, self._options = moments, (priors, kind, shrinkage)
        columns, units, gaps, covariances = standardised(moments, priors)
        self._centre, width = moments.centred(priors)[0] / moments.scale, moments.origins.shape[1]
        self._gains, self._means = np.zeros(width), np.zeros((len(priors), width))
        with in_range("X"):
            self._gains[columns], self._means[:, columns] = moments.scale / units, gaps
        self._places = np.searchsorted(columns, np.arange(width)).clip(0, max(0, len(columns) - 1))
        self._covariances, self._is_updated = covariances, len(columns) and not shrinkage
        with np.errstate(divide="ignore"):
            self._log_priors = np.log(priors)[:, None, None]

    def evaluate(self, rows: Any, columns: Array, mode: int) -> Array:
        model = gaussian_model(self._moments.of_columns(columns), *self._options)[0]
        return evaluate(model, columns_of(np.asarray(rows), columns), mode)

    def _block(self, rows: Array, columns: Array) -> Array:
        rows, columns = self._places[rows, None], self._places[columns]
        if self._covariances.ndim == 2:
            return self._covariances[:, rows] * (rows == columns)
        return self._covariances[:, rows, columns]

    def updates(self, members: Array, others: Array) -> tuple[Array, Array, Array, Array] | None:
        """The subset's inverse, and for toggling each of `others`, whether the result is far from
        singular, and if so its pivot and its regression on the members. Call under `serial_blas`.
        """
        own = self._block(members, members) if self._is_updated else None
        if own is None or not self._gains[members].all() or (len(members) and nullities(own).any()):
            return None
        inverse, cross = np.linalg.inv(own), self._block(members, others)
        slopes, places = inverse @ cross, self._places[others]
        is_full = self._covariances.ndim == 3
        variances = (
            self._covariances[:, places, places] if is_full else self._covariances[:, places]
        )
        pivots, spreads = variances - (slopes * cross).sum(axis=1), np.einsum("cii->ci", own)
        # The trace of the inverse, at a unit diagonal, bounds the least eigenvalue.
        trace = np.einsum("cii,ci->c", inverse, spreads).max()
        added = variances + np.einsum("csq,cs->cq", slopes**2, spreads)
        is_regular = (added < pivots * (0.01 / FLAT - trace)).all(axis=0) & (
            self._gains[others] > 0
        )
        dropped, at = np.nonzero(others[:, None] == members)
        slopes[:, :, dropped], pivots[:, dropped] = inverse[:, :, at], -inverse[:, at, at]
        slopes[:, at, dropped] += 1  # cancels the column's own value in the residual
        is_regular[dropped] = trace < 0.01 / FLAT
        return inverse, is_regular, pivots[:, is_regular], slopes[:, :, is_regular]

    def toggled(
        self, rows: Any, members: Array, others: Array
    ) -> tuple[Array, Iterator[tuple[slice, Array]]]:
        """Which of `others` can be toggled by an update, and for those, run by run of the rows,
        the log of prior times density: (classes, rows, columns).
        """
        with serial_blas():
            found = self.updates(members, others)
        if found is None or not found[1].any():
            return np.zeros(len(others), np.bool_), iter(())
        (inverse, is_regular, pivots, slopes), count = found, len(members)
        columns = np.concatenate([members, others[is_regular]])

        def runs() -> Iterator[tuple[slice, Array]]:
            size = max(64, _CHUNK_ITEMS // (len(self._means) * len(columns)))
            for top in range(0, len(rows), size):
                gaps = np.asarray(rows[top : top + size])[:, columns] - self._centre[columns]
                gaps = gaps * self._gains[columns] - self._means[:, None, columns]
                with serial_blas():
                    own, logs = gaps[..., :count], np.linalg.slogdet(inverse)[1][:, None]
                    base = np.einsum("cns,cns->cn", own @ inverse, own) - logs
                    scores = gaps[..., count:] - own @ slopes
                scores *= scores / (-2 * pivots[:, None])
                scores += self._log_priors - np.log(np.abs(pivots))[:, None] / 2
                scores -= base[..., None] / 2
                yield slice(top, top + size), scores

        return is_regular, runs()


class Entropy(OneByOne):
    """Minus the mean entropy of the posteriors, in bits."""

    def __init__(
        self, gaussians: SubsetGaussians, rows: Any, shares: Array, columns: Array
    ) -> None:
        """`shares` weigh the rows, and `columns` are those that subsets choose from."""
        super().__init__(len(columns))
        self._gaussians, self._rows, self._columns = gaussians, rows, columns
        self._shares = shares / math.log(2)

    def score(self, columns: Array) -> float:
        columns, total = np.sort(self._columns[columns]), 0.0
        size = max(1, 32 * _CHUNK_ITEMS // self._rows.shape[1])
        for top in range(0, len(self._shares), size):
            logs = self._gaussians.evaluate(self._rows[top : top + size], columns, LOG_POSTERIORS)
            logs = logs.clip(-1e3)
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
        return np.where(left, super().toggled(subsets, left), out)

    def shown(self, scores: Any) -> Any:
        return np.abs(scores)
