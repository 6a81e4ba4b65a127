"""Gaussian classes, their criteria and principal variances, in extended precision.

Call these under `dirty.precise()`.
"""

from decimal import Decimal
from itertools import combinations

import numpy as np
from scipy.special import softmax

from tests.dirty import exact, rounded


def moments(X, y):
    """The priors, means and covariances."""
    groups = [exact(X[y == label]) for label in np.unique(y)]
    means = [group.sum(axis=0) / len(group) for group in groups]
    gaps = [group - mean for group, mean in zip(groups, means, strict=True)]
    priors = [Decimal(len(group)) / len(X) for group in groups]
    return np.array(priors), np.array(means), np.array([g.T @ g / len(g) for g in gaps])


def scatters(priors, means, covariances):
    """Within the classes, and between them."""
    gaps = means - priors @ means
    return (covariances.T * priors).sum(axis=2), gaps.T * priors @ gaps


def inverse_and_log_determinant(matrix):
    """By Gauss and Jordan's elimination. The matrix is positive definite."""
    size = len(matrix)
    table, log = np.hstack([matrix, exact(np.eye(size))]), Decimal(0)
    for at in range(size):
        log += table[at, at].ln()
        row = table[at] / table[at, at]
        table -= np.outer(table[:, at], row)
        table[at] = row
    return table[:, size:], log


def inverse(matrix):
    return inverse_and_log_determinant(matrix)[0]


def log_determinant(matrix):
    return inverse_and_log_determinant(matrix)[1]


def posteriors(X, y, kind, queries=None):
    priors, means, covariances = moments(X, y)
    if kind == "pooled":
        covariances = [scatters(priors, means, covariances)[0]] * len(priors)
    if kind == "diagonal":
        covariances = covariances * np.eye(X.shape[1], dtype=int)
    logs = []
    for prior, mean, covariance in zip(priors, means, covariances, strict=True):
        precision, log = inverse_and_log_determinant(covariance)
        gaps = exact(X if queries is None else queries) - mean
        logs.append(prior.ln() - log / 2 - (gaps @ precision * gaps).sum(axis=1) / 2)
    logs = np.array(logs).T
    return softmax(rounded(logs - logs.max(axis=1, keepdims=True)), axis=1)


def distance(name, gap, A, B):
    if name == "divergence":
        a, b = inverse(A), inverse(B)
        return (np.trace(a @ B + b @ A) + gap @ (a + b) @ gap) / 2 - len(gap)
    precision, log = inverse_and_log_determinant((A + B) / 2)
    value = gap @ precision @ gap / 8 + log / 2 - (log_determinant(A) + log_determinant(B)) / 4
    return 2 * (1 - (-value.min(Decimal(1000))).exp()) if name == "jeffries_matusita" else value


def separability(X, y, name):
    priors, means, covariances = moments(X, y)
    W, B = scatters(priors, means, covariances)
    of_scatter = {
        "fisher": lambda: np.trace(inverse(W) @ B),
        "pillai": lambda: np.trace(inverse(W + B) @ B),
        "wilks": lambda: (log_determinant(W + B) - log_determinant(W)).exp(),
        "total_scatter": lambda: np.trace(W + B),
        "between_scatter": lambda: np.trace(B),
        "scatter_ratio": lambda: np.trace(B) / np.trace(W),
        "determinant_ratio": lambda: (
            (log_determinant(B) - log_determinant(W)).exp() if len(W) < len(priors) else 0
        ),
    }
    if name in of_scatter:
        return float(of_scatter[name]())
    if name == "entropy":
        shares = posteriors(X, y, "full").clip(1e-300)
        return -(shares * np.log2(shares)).sum() / len(X)
    pairs = combinations(range(len(priors)), 2)
    return float(
        sum(
            distance(name, means[i] - means[j], covariances[i], covariances[j])
            * (priors[i] * priors[j] if len(priors) > 2 else 1)
            for i, j in pairs
        )
    )


def eigen(matrix):
    """Descending eigenvalues and their axes as rows, by Jacobi's rotations."""
    matrix, axes = matrix.copy(), exact(np.eye(len(matrix)))
    for _ in range(12):
        for i, j in combinations(range(len(matrix)), 2):
            if matrix[i, j] ** 2 <= abs(matrix[i, i] * matrix[j, j]) * Decimal("1e-160"):
                continue
            ratio = (matrix[j, j] - matrix[i, i]) / (2 * matrix[i, j])
            tangent = Decimal(1).copy_sign(ratio) / (abs(ratio) + (1 + ratio**2).sqrt())
            turn = np.array([[1, -tangent], [tangent, 1]]) / (1 + tangent**2).sqrt()
            for table in matrix, matrix.T, axes:
                table[[i, j]] = turn @ table[[i, j]]
    order = np.argsort(-rounded(matrix.diagonal()))
    return matrix.diagonal()[order], axes[order]


def principal_components(X, is_centred=True):
    """The variances, and the rows' coordinates."""
    rows = exact(X)
    rows = rows - rows.sum(axis=0) / len(X) if is_centred else rows
    values, axes = eigen(rows.T @ rows / (len(X) - is_centred))
    return rounded(values), rounded(rows @ axes.T)
