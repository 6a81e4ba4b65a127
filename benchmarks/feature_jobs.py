"""Jobs of feature selection and extraction, in the form that `jobs.py` describes."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np


def _scatters(X, y):
    """Within and between."""
    means = np.array([X[y == label].mean(axis=0) for label in np.unique(y)])
    own = means[np.unique(y, return_inverse=True)[1]]
    within, between = X - own, own - X.mean(axis=0)
    return within.T @ within, between.T @ between


def _fisher(X, y):
    return float(np.trace(np.linalg.solve(*_scatters(X.astype(float), y))))


def _bhattacharyya(X, y):
    groups, total = [X[y == label] for label in np.unique(y)], 0.0
    classes = [(len(g) / len(X), g.mean(axis=0), np.cov(g.T, ddof=0)) for g in groups]
    for (p, a, A), (q, b, B) in combinations(classes, 2):
        logs = np.linalg.slogdet([A, B, (A + B) / 2])[1]
        distance = (a - b) @ np.linalg.solve(A + B, a - b) / 4 + logs @ [-0.25, -0.25, 0.5]
        total += p * q * distance
    return float(total)


@dataclass(frozen=True)
class Components:
    k: int
    loss_name = "discarded energy"

    def __str__(self):
        return f"`PCA({self.k}).fit_transform`"

    def call(self, estimator, X):
        return lambda: estimator(self.k, random_state=0).fit_transform(X)

    def run_fastpr(self, X):
        from fastpr.features import PCA

        return self.call(PCA, X)

    def run_sklearn(self, X):
        from sklearn.decomposition import PCA

        return self.call(PCA, X)

    def run_intelex(self, X):
        from sklearnex.decomposition import PCA

        return self.call(PCA, X)

    def loss(self, X, scores):
        return float(X.var(axis=0, dtype=float).sum() - scores.var(axis=0, dtype=float).sum())


class Discriminants:
    is_labelled, loss_name = True, "1 / score"

    def __str__(self):
        return "`DiscriminantProjection().fit_transform`"

    def run_fastpr(self, data):
        from fastpr.features import DiscriminantProjection

        return lambda: DiscriminantProjection().fit_transform(*data)

    def run_sklearn(self, data):
        from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

        return lambda: LinearDiscriminantAnalysis("eigen").fit_transform(*data)

    def loss(self, data, features):
        return 1 / _fisher(features, data[1])


class Separability:
    is_labelled, loss_name = True, "score"

    def __str__(self):
        return "`separability`, Bhattacharyya"

    def run_fastpr(self, data):
        from fastpr.features import separability

        return lambda: separability(*data, "bhattacharyya")

    def run_numpy(self, data):
        return lambda: _bhattacharyya(*data)

    def loss(self, data, score):
        return score


@dataclass(frozen=True)
class Select:
    n: int
    criterion: str
    search: str
    is_labelled, loss_name = True, "1 / score"

    def __str__(self):
        return f"`select` {self.n}, {self.criterion}, {self.search.replace('_', ' ')}"

    def run_fastpr(self, data):
        from fastpr.features import select

        return lambda: select(*data, self.n, self.criterion, self.search, random_state=0).features

    def run_numpy(self, data):
        def forward():
            (within, between), chosen = _scatters(*data), []
            for _ in range(self.n):
                own = np.ix_(chosen, chosen)
                slopes = np.linalg.solve(within[own], within[chosen])
                rest = within.diagonal() - (slopes * within[chosen]).sum(axis=0)
                cross = (slopes * (between[own] @ slopes - 2 * between[chosen])).sum(axis=0)
                rest[rest < 1e-9 * within.diagonal()] = np.inf
                chosen.append(((between.diagonal() + cross) / rest).argmax())
            return chosen

        return forward if (self.criterion, self.search) == ("fisher", "forward") else None

    def loss(self, data, columns):
        score = _fisher if self.criterion == "fisher" else _bhattacharyya
        return 1 / score(data[0][:, columns], data[1])


def _s_curve(u):
    u = u.clip(0, 1)
    return np.where(u <= 0.5, 2 * u * u, 1 - 2 * (1 - u) ** 2)


class Fuzzify:
    loss_name = "sum"

    def __str__(self):
        return "`Fuzzifier().fit_transform`"

    def run_fastpr(self, X):
        from fastpr.features import Fuzzifier

        return lambda: Fuzzifier().fit_transform(X)

    def run_numpy(self, X):
        def call():
            places = (X - X.min(axis=0)) * (2 / np.ptp(X, axis=0))
            return _s_curve(1 - abs(places[..., None] - np.arange(3))).reshape(len(X), -1)

        return call

    def loss(self, X, memberships):
        return float(memberships[:, ::3].sum())


class FuzzyIndex:
    is_labelled, loss_name = True, "sum"

    def __str__(self):
        return "`fuzzy_index`"

    def run_fastpr(self, data):
        from fastpr.features import fuzzy_index

        return lambda: fuzzy_index(*data)

    def run_numpy(self, data):
        least = np.finfo(data[0].dtype).epsneg

        def fuzziness(rows):
            gaps = rows - rows.mean(axis=0)
            m = _s_curve(gaps / (2 * abs(gaps).max(axis=0)) + 0.5).clip(least, 1 - least)
            return -(m * np.log2(m) + (1 - m) * np.log2(1 - m)).mean(axis=0)

        def call():
            groups = [data[0][data[1] == label] for label in np.unique(data[1])]
            pairs = list(combinations([(group, fuzziness(group)) for group in groups], 2))
            each = [fuzziness(np.vstack([a, b])) / (f + g) for (a, f), (b, g) in pairs]
            return np.average(each, axis=0, weights=[len(a) * len(b) for (a, _), (b, _) in pairs])

        return call

    def loss(self, data, indices):
        return float(indices.sum())
