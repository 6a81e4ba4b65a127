"""The separability criteria and the sequential searches, straight from their definitions."""

from itertools import combinations

import numpy as np
from scipy.special import entr, softmax
from scipy.stats import multivariate_normal

det, inv = np.linalg.det, np.linalg.inv


def classes(rng, n_rows=300, width=8, n_classes=3):
    """Correlated columns of unlike units, whose means and covariances differ by class."""
    y = np.arange(n_rows) % (n_classes + 1) % n_classes
    mixes = np.eye(width) + rng.normal(size=(n_classes, width, width)) * 0.3 / width**0.5
    X = np.einsum("ni,nij->nj", rng.normal(size=(n_rows, width)), mixes[y])
    X += rng.normal(size=(n_classes, width))[y] * 0.6
    return X @ (np.eye(width) + rng.normal(size=(width, width)) / width**0.5 / 2) * rng.lognormal(
        size=width
    ), y


def moments(X, y, priors=None):
    groups = [X[y == label] for label in np.unique(y)]
    priors = np.array([len(g) / len(X) for g in groups] if priors is None else priors)
    covariances = np.array([np.atleast_2d(np.cov(g.T, ddof=0)) for g in groups])
    return priors, np.array([g.mean(axis=0) for g in groups]), covariances


def scatters(X, y, priors=None):
    priors, means, covariances = moments(X, y, priors)
    gaps = means - priors @ means
    return np.tensordot(priors, covariances, 1), gaps.T * priors @ gaps


def distance(name, gap, A, B, s=0.5):
    if name == "divergence":
        return (np.trace(inv(A) @ B + inv(B) @ A) + gap @ (inv(A) + inv(B)) @ gap) / 2 - len(gap)
    M = (1 - s) * A + s * B
    value = (
        s * (1 - s) / 2 * gap @ inv(M) @ gap + np.log(det(M) / det(A) ** (1 - s) / det(B) ** s) / 2
    )
    return 2 * (1 - np.exp(-value)) if name == "jeffries_matusita" else value


def posteriors(X, priors, means, covariances):
    logs = [multivariate_normal(m, S).logpdf(X) for m, S in zip(means, covariances, strict=True)]
    return softmax(np.transpose(logs) + np.log(priors), axis=1)


def separability(X, y, name, priors=None, s=0.5):
    (W, B), (priors, means, covariances) = scatters(X, y, priors), moments(X, y, priors)
    if name == "entropy":
        each = entr(posteriors(X, priors, means, covariances)).sum(axis=1) / np.log(2)
        return priors @ [each[y == label].mean() for label in np.unique(y)]
    of_scatter = {
        "fisher": np.trace(inv(W) @ B),
        "pillai": np.trace(inv(W + B) @ B),
        "wilks": det(W + B) / det(W),
        "total_scatter": np.trace(W + B),
        "between_scatter": np.trace(B),
        "scatter_ratio": np.trace(B) / np.trace(W),
        "determinant_ratio": det(B) / det(W) * (len(W) < len(priors)),
    }
    if name in of_scatter:
        return of_scatter[name]
    return sum(
        distance(name, means[i] - means[j], covariances[i], covariances[j], s)
        * (priors[i] * priors[j] if len(priors) > 2 else 1)
        for i, j in combinations(range(len(priors)), 2)
    )


def step(score, width, subset, adds):
    moves = sorted(set(range(width)) - subset if adds else subset)
    return max((subset ^ {column} for column in moves), key=score)


def follow(score, width, subset, moves):
    for adds in moves:
        subset = step(score, width, subset, adds)
    return sorted(subset)


def floating(score, width, size):
    best, subset = {}, set()
    while len(subset) < min(width, size + 5):
        subset = step(score, width, subset, True)
        subset = best[len(subset)] = max(best.get(len(subset), subset), subset, key=score)
        while len(subset) > 1:
            lesser = step(score, width, subset, False)
            if score(lesser) <= score(best[len(lesser)]):
                break
            subset = best[len(lesser)] = lesser
    return sorted(best[size])
