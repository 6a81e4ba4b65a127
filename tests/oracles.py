"""Slow, obvious versions of the algorithms. They share no code with fastpr."""

import math

import numpy as np

from tests import dirty


def blobs(rng, n_rows, n_features, n_blobs=12, dtype=np.float64):
    centers = 2 * rng.normal(size=(n_blobs, n_features))
    noise = rng.normal(size=(n_rows, n_features))
    return (centers[rng.integers(n_blobs, size=n_rows)] + noise).astype(dtype)


def _norms(gaps, p):
    largest = gaps.max(axis=-1)
    if p == math.inf:
        return largest
    ratios = gaps / np.where(largest > 0, largest, 1)[..., None]
    return largest * (ratios**p).sum(axis=-1) ** (1 / p)


def distances(A, B, metric="euclidean", p=2, w=None, V=None, VI=None, sample=None):
    """`sample` has the rows that scales come from: by default, both inputs."""
    A, B = np.asarray(A, np.float64), np.asarray(B, np.float64)
    sample = np.vstack([A, B]) if sample is None else np.asarray(sample, np.float64)
    sample = sample - sample[:1]
    w = np.ones(A.shape[1]) if w is None else np.asarray(w, float)
    gaps = A[:, None] - B[None]
    if metric == "hamming":
        return (gaps != 0) @ w / w.sum()
    if metric in ("cosine", "correlation", "abs_correlation"):
        if metric != "cosine":
            A, B = A - A[:, :1], B - B[:, :1]
            A, B = (rows - np.average(rows, axis=1, weights=w)[:, None] for rows in (A, B))
        A, B = (rows / _norms(abs(rows) * w**0.5, 2)[:, None] for rows in (A, B))
        r = (A * w) @ B.T
        return 1 - (abs(r) if metric == "abs_correlation" else r)
    if metric == "mahalanobis":
        VI = np.linalg.inv(np.atleast_2d(np.cov(sample.T))) if VI is None else VI
        return np.sqrt(np.einsum("ijk,kl,ijl->ij", gaps, VI, gaps))
    if metric == "seuclidean":
        w = 1 / (sample.var(axis=0, ddof=1) if V is None else np.asarray(V))
    p = {"cityblock": 1, "chebyshev": math.inf}.get(metric, p)
    norms = _norms(abs(gaps) * (w > 0 if p == math.inf else w ** (1 / p)), p)
    return norms**2 if metric == "sqeuclidean" else norms


def _whitening(sample, VI):
    """The matrix that whitens rows of Decimals, by Cholesky's method."""
    if VI is None:
        centred = sample - sample.sum(axis=0) / len(sample)
        rest = centred.T @ centred / (len(sample) - 1)
    else:
        rest = (dirty.exact(VI) + dirty.exact(VI).T) / 2
    lower, inverse = 0 * rest, dirty.exact(np.eye(len(rest)))
    for at in range(len(rest)):
        lower[:, at] = rest[:, at] / rest[at, at].sqrt()
        rest = rest - np.outer(lower[:, at], lower[:, at])
        inverse[at] = (inverse[at] - lower[at, :at] @ inverse[:at]) / lower[at, at]
    return inverse.T if VI is None else lower


def _long(decimals):
    return np.vectorize(lambda value: np.longdouble(str(value)), [np.longdouble])(decimals)


def precise_distances(A, B, metric="euclidean", p=2, w=1, VI=None, sample=None):
    """As long doubles, which hold 64-bit integers. Scales and whitening are in Decimals."""
    with dirty.precise():
        sample = dirty.exact(B if sample is None else sample)
        if metric == "mahalanobis":
            matrix = _whitening(sample, VI)
            gaps = (dirty.exact(A) @ matrix)[:, None] - dirty.exact(B) @ matrix
            return np.sqrt((gaps * gaps).sum(axis=-1).astype(float).astype(np.longdouble))
        if metric == "seuclidean":
            centred = sample - sample.sum(axis=0) / len(sample)
            w = _long((len(sample) - 1) / (centred * centred).sum(axis=0))
    A, B = np.asarray(A).astype(np.longdouble), np.asarray(B).astype(np.longdouble)
    w = np.ones(A.shape[1], np.longdouble) * w
    if metric in ("cosine", "correlation", "abs_correlation"):
        if metric != "cosine":
            A, B = A - A[:, [w.argmax()]], B - B[:, [w.argmax()]]
            A, B = (rows - (rows @ w / w.sum())[:, None] for rows in (A, B))
        A, B = (rows / np.sqrt(rows**2 @ w)[:, None] for rows in (A, B))
        r = (A * w) @ B.T
        return (1 - (abs(r) if metric == "abs_correlation" else r)).clip(0)
    gaps = abs(A[:, None] - B)
    if metric == "hamming":
        return (gaps != 0) @ w / w.sum()
    if metric in ("cityblock", "chebyshev"):
        return gaps @ w if metric == "cityblock" else gaps.max(axis=-1)
    if p != 2:
        return _norms(gaps * w ** (1 / p), p)
    return gaps * gaps @ w if metric == "sqeuclidean" else np.sqrt(gaps * gaps @ w)


def squared_distances(X, centers):
    return np.stack([np.square(X - center).sum(axis=1) for center in centers], axis=1)


def lloyd(X, centers, max_iter=300, weights=None, cosine=False):
    """Centres, labels, inertia and iterations. Centres are kept in the type of float32 data."""
    dtype, X = np.float32 if X.dtype == np.float32 else np.float64, X.astype(np.float64)
    weights = np.ones(len(X)) if weights is None else weights

    def settle(rows):
        rows = rows / np.linalg.norm(rows, axis=-1, keepdims=True) if cosine else rows
        return rows.astype(dtype).astype(np.float64)

    X = X / np.linalg.norm(X, axis=1, keepdims=True) if cosine else X
    centers, n_iter = settle(np.array(centers, np.float64)), 0
    while n_iter < max_iter:
        n_iter += 1
        table = squared_distances(X, centers)
        labels, errors = table.argmin(axis=1), table.min(axis=1)
        labels[weights == 0] = -1
        for empty in np.setdiff1d(np.arange(len(centers)), labels):
            for row in np.argsort(-errors, kind="stable"):
                if weights[row] and errors[row] and np.sum(labels == labels[row]) > 1:
                    labels[row] = empty
                    break
        moved = centers.copy()
        for cluster in np.unique(labels[labels >= 0]):
            rows, w = X[labels == cluster], weights[labels == cluster]
            moved[cluster] = settle(np.array([math.fsum(w * x) for x in rows.T]) / math.fsum(w))
        centers, before = moved, centers
        if np.array_equal(centers, before):
            break
    table = squared_distances(X, centers)
    return centers, table.argmin(axis=1), weights @ table.min(axis=1) / (1 + cosine), n_iter


def isodata(X, centers, K, min_size, split_std, merge_distance, max_merges, max_iter):
    """Tou and Gonzalez's steps, one by one. Gives the centres and the kinds of event."""
    centers, events = list(np.array(centers, float)), []
    for iteration in range(1, max_iter + 1):
        sizes = np.bincount(squared_distances(X, centers).argmin(axis=1), minlength=len(centers))
        keep = [j for j, size in enumerate(sizes) if size >= max(min_size, 1)] or [sizes.argmax()]
        events += ["discard"] * (len(centers) - len(keep))
        labels = squared_distances(X, [centers[j] for j in keep]).argmin(axis=1)
        members = [X[labels == j] for j in range(len(keep))]
        centers, count = [rows.mean(axis=0) for rows in members], len(keep)
        spreads = [np.linalg.norm(rows - rows.mean(axis=0), axis=1).mean() for rows in members]
        overall = np.average(spreads, weights=[len(rows) for rows in members])
        if iteration == max_iter:
            break
        if count <= K / 2 or not (iteration % 2 == 0 or count >= 2 * K):
            for j, rows in enumerate(members):
                is_sparse = spreads[j] > overall and len(rows) > 2 * (min_size + 1) and count > 1
                if rows.std(axis=0).max() > split_std and (count <= K / 2 or is_sparse):
                    step = np.eye(X.shape[1])[rows.std(axis=0).argmax()] * rows.std(axis=0) / 2
                    centers.append(centers[j] + step)
                    centers[j] = centers[j] - step
                    events.append("split")
            if len(centers) > count:
                continue
        pairs = sorted(
            (math.dist(centers[a], centers[b]), a, b) for b in range(count) for a in range(b)
        )
        used, gone = set(), set()
        for gap, a, b in pairs[:max_merges]:
            if gap < merge_distance and not {a, b} & used:
                centers[a] = np.vstack([members[a], members[b]]).mean(axis=0)
                used, gone = used | {a, b}, gone | {b}
                events.append("merge")
        centers = [center for j, center in enumerate(centers) if j not in gone]
    return np.array(centers), events


def _merged_row(D, sizes, a, b, method, beta):
    """The Lance-Williams update, written out for each method."""
    x, y, gap, m, n = D[a], D[b], D[a, b], sizes[a], sizes[b]
    return {
        "single": lambda: np.minimum(x, y),
        "complete": lambda: np.maximum(x, y),
        "average": lambda: (m * x + n * y) / (m + n),
        "weighted": lambda: (x + y) / 2,
        "centroid": lambda: (m * x + n * y) / (m + n) - m * n * gap / (m + n) ** 2,
        "median": lambda: (x + y) / 2 - gap / 4,
        "ward": lambda: ((m + sizes) * x + (n + sizes) * y - sizes * gap) / (m + n + sizes),
        "flexible": lambda: (1 - beta) * (x + y) / 2 + beta * gap,
        "flexible_average": lambda: (1 - beta) * (m * x + n * y) / (m + n) + beta * gap,
    }[method]()


def replay(Z, D, method, beta=-0.25, squared=False, weights=None, floor=0):
    """Asserts that each merge joined a closest pair, at its height.

    `D` is square, and its type is the arithmetic's. Heights may be out by `floor` at any size.
    """
    n = len(D)
    sizes = np.ones(n, D.dtype) if weights is None else np.array(weights, D.dtype)
    power = 2 if squared or method in ("centroid", "median", "ward") else 1
    D = D**power * (2 / np.add.outer(1 / sizes, 1 / sizes) if method == "ward" else 1)
    slots, counts = dict(enumerate(range(n))), np.ones(n)
    np.fill_diagonal(D, np.inf)
    least = D.min(axis=1)
    assert Z.shape == (n - 1, 4)
    for step, (left, right, height, count) in enumerate(Z):
        a, b = slots.pop(left), slots.pop(right)
        assert left < right
        assert count == counts[a] + counts[b]
        for value in D.dtype.type(height) ** power, least.min():
            assert abs(value - D[a, b]) <= 1e-10 * D[a, b] + floor, f"merge {step}"
        is_stale = (least < np.inf) & ((D[a] == least) | (D[b] == least))
        is_stale[[a, b]] = True
        D[a] = D[:, a] = _merged_row(D, sizes, a, b, method, beta)
        D[b] = D[:, b] = D[a, a] = np.inf
        least = np.minimum(least, D[a])
        least[is_stale] = D[is_stale].min(axis=1)
        slots[n + step], sizes[a], counts[a] = a, sizes[a] + sizes[b], count


def silhouettes(D, labels):
    values = np.zeros(len(D))
    for row, label in enumerate(labels):
        if (size := np.sum(labels == label)) > 1:
            a = D[row, labels == label].sum() / (size - 1)
            b = min(D[row, labels == other].mean() for other in set(labels) - {label})
            values[row] = (b - a) / max(a, b) if a or b else 0
    return values


def greedy_seeds(X, n_centers, seed, weights=None):
    X, random = X.astype(np.float64), np.random.RandomState(seed)
    weights = np.ones(len(X)) if weights is None else weights

    def draw(masses, count):
        cumulative = np.cumsum(masses)
        return np.searchsorted(cumulative, random.random_sample(count) * cumulative[-1], "right")

    rows = list(draw(weights, 1))
    closest = squared_distances(X, X[rows])[:, 0]
    while len(rows) < n_centers:
        candidates = draw(weights * closest, 2 + int(math.log(n_centers)))
        after = np.minimum(squared_distances(X, X[candidates]), closest[:, None])
        best = np.argmax([math.fsum(weights * (closest - column)) for column in after.T])
        rows.append(candidates[best])
        closest = after[:, best]
    return rows
