"""Least squares by the normal equations in decimals, and dirty problems to try it on."""

import decimal
import itertools

import numpy as np

from tests import dirty

FILL = dirty.NETCDF_FILL
DIGITS = 600  # enough for a fill value's fourth power, and the vanishing ridge below it
VANISHING = decimal.Decimal("1e-200")  # a ridge that leaves only the choice of the least norm


def _solved(matrix, sides):
    table = np.hstack([matrix, sides])
    for at in range(len(table)):
        line = table[at] / table[at, at]
        table -= table[:, [at]] * line
        table[at] = line
    return table[:, len(matrix) :]


def exact_fit(X, Y, weights=None, ridge=0, intercept=True, degree=1):
    """The fitted values, and the slopes of the monomials of the columns as they are."""
    with decimal.localcontext(prec=DIGITS):
        columns = dirty.exact(X).T
        terms = [
            np.prod(factors, axis=0)
            for power in range(1, degree + 1)
            for factors in itertools.combinations_with_replacement(columns, power)
        ]
        size = len(terms)
        terms = np.array(terms + [dirty.exact(np.ones(len(X)))] * intercept)
        weighted = terms if weights is None else terms * dirty.exact(weights)
        matrix = weighted @ terms.T
        matrix[range(size), range(size)] += decimal.Decimal(ridge) or VANISHING
        slopes = _solved(matrix, weighted @ dirty.exact(Y).reshape(len(X), -1))
        return dirty.rounded(terms.T @ slopes), dirty.rounded(slopes[:size]).T


def two_cells(X, y, weights):
    X[3, :2] = 1e20


def whole_rows(X, y, weights):
    X[[0, 5]] = FILL


def rows_and_targets(X, y, weights):
    X[[0, 5]] = y[[0, 5]] = FILL


def cell_and_target(X, y, weights):
    X[5, 1] = y[5] = FILL


def most_rows(X, y, weights):
    X[np.arange(len(X)) % 10 < 7, :2] = 1e20, -FILL


def nested_patterns(X, y, weights):
    X[1:3, :3] = X[3:6, 0] = FILL


def filled_twins(X, y, weights):
    X[3, :2] = FILL
    X[:, 2] = X[:, 0]


def twins_of_far_scales(X, y, weights):
    X[:, 2:4] = X[:, :2]
    X[:, :4] *= 2.0 ** np.array([30, -30, 31, -31])


def heavy_rows(X, y, weights):
    weights[[4, 7]] = 1e40


def graded_weights(X, y, weights):
    weights[:] = np.random.default_rng(0).permutation(np.logspace(-30, 30, len(X)))


def unweighted_fill(X, y, weights):
    X[0] = y[0] = FILL
    weights[0] = 0


SPOILERS = {
    spoil.__name__: spoil
    for spoil in (
        *(two_cells, whole_rows, rows_and_targets, cell_and_target, most_rows, nested_patterns),
        *(filled_twins, twins_of_far_scales, heavy_rows, graded_weights, unweighted_fill),
    )
}
PROBLEMS = [*dirty.KINDS, *SPOILERS]


def problem(kind, n, d):
    """Rows, noisy targets, and weights or None."""
    rng = np.random.default_rng(1)
    if kind in dirty.KINDS:
        X = dirty.rows(kind, n, d)
        return X, dirty.signal(kind, X) + rng.normal(0, 0.1, n), None
    X = rng.normal(size=(n, d))
    y = X @ rng.normal(size=d) / d**0.5 + rng.normal(0, 0.1, n)
    weights = np.ones(n)
    SPOILERS[kind](X, y, weights)
    return X, y, None if (weights == 1).all() else weights
