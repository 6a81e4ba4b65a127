"""Seeded dirty data, the changes that must not matter, and arithmetic in extended precision.

Each generator takes a random generator and a shape, and gives float64 rows. `rows` and `labelled`
build one by name, so that a test is parametrised over `KINDS`.
"""

import decimal

import numpy as np

NETCDF_FILL = 9.96921e36
NANOSECONDS = 1_700_000_000_000_000_000  # float64 rounds integers here to multiples of 256
YEAR = 365 * 86400
DIGITS = 200  # enough for the squares of a fill value and of unit noise in one sum


def plain(rng, n, d):
    """A few overlapping groups, so that there is something to find."""
    return rng.normal(size=(n, d)) + 2 * rng.normal(size=(4, d))[rng.integers(4, size=n)]


def fill_in_one_column(rng, n, d):
    X = plain(rng, n, d)
    X[rng.random(n) < 0.3, 0] = NETCDF_FILL
    return X


def fill_in_cells(rng, n, d):
    X = plain(rng, n, d) + 20
    X[rng.random((n, d)) < 0.04] = 1e20
    return X


def fill_in_rows(rng, n, d):
    X = plain(rng, n, d)
    X[rng.choice(n, 1 + n // 200, replace=False)] = 999999999
    return X


def timestamps(rng, n, d):
    """The first two columns are the start and the end of a short event, in Unix seconds."""
    X = plain(rng, n, d)
    X[:, 0] = 1.7e9 + YEAR * rng.random(n)
    X[:, 1:2] = X[:, :1] + 20 + 3 * X[:, 1:2]
    return X


def mixed_scales(rng, n, d):
    return plain(rng, n, d) * rng.permutation(np.logspace(-9, 9, d))


def nearly_collinear(rng, n, d):
    X = plain(rng, n, d)
    X[:, -1] = X[:, :-1].sum(axis=1) + 1e-7 * X[:, -1]
    return X


def repeats(rng, n, d):
    """A third of the rows are equal, and the others come from a small pool."""
    pool = plain(rng, max(4 * d, n // 4), d)
    return pool[rng.integers(len(pool), size=n) * (rng.random(n) > 1 / 3)]


def sorted_rows(rng, n, d):
    X = plain(rng, n, d)
    X[:, 0] = np.exp(X[:, 0])
    return X[np.argsort(X[:, 0])]


def tight_and_far(rng, n, d):
    return 1e6 * rng.normal(size=(3, d))[rng.integers(3, size=n)] + 1e-4 * plain(rng, n, d)


GENERATORS = {
    make.__name__: make
    for make in (
        fill_in_one_column,
        fill_in_cells,
        fill_in_rows,
        timestamps,
        mixed_scales,
        nearly_collinear,
        repeats,
        sorted_rows,
        tight_and_far,
    )
}
KINDS = list(GENERATORS)


def rows(kind, n, d, seed=0):
    return GENERATORS[kind](np.random.default_rng(seed), n, d)


def signal(kind, X):
    """Of unit spread, and carried by the digits that the kind of dirt puts at risk."""
    faint = {
        "timestamps": lambda: X[:, 1] - X[:, 0],
        "nearly_collinear": lambda: X[:, -1] - X[:, :-1].sum(axis=1),
        "tight_and_far": lambda: X[:, -1] % 0.002,
    }.get(kind, lambda: X[:, -1])()
    return (faint.argsort().argsort() / len(X) - 0.5) * 12**0.5


def labelled(kind, n, d, n_classes=2, seed=0):
    """Rows, and classes of equal size that overlap along the `signal`."""
    X = rows(kind, n, d, seed)
    noisy = signal(kind, X) + 0.5 * np.random.default_rng(seed + 1).normal(size=n)
    return X, noisy.argsort().argsort() * n_classes // n


def brief_events(rng, unit, fill):
    """A year of starts and ends, with two fill values, and classes that the duration tells."""
    y, start = np.arange(300) % 2, 1.7e9 + 3e7 * rng.random(300)
    end = start + unit * (10 + 2 * y + rng.normal(size=300))
    X = np.column_stack([start, end, rng.normal(size=300)])
    X[1::11, :2], X[2::37, :2] = fill, -fill / 3
    return X, y


def with_computed_column(rng, fill):
    """Rows with fill values, the same with a mix of their columns, and a noisy target."""
    X = rng.normal(size=(300, 4))
    signal = X @ rng.normal(size=4) + rng.normal(size=300)
    X = np.where(rng.random((300, rng.choice([1, 4]))) < 0.04, fill, X)  # in rows, or in cells
    return X, np.column_stack([X, X @ rng.choice([1, -1, 1 / 3, 7.7], 4) + 5]), signal


def large_integers(n, d, seed=0):
    """Small whole numbers, and the same as int64 with two columns moved past float64's reach."""
    small = np.rint(10 * plain(np.random.default_rng(seed), n, d)).astype(np.int64)
    origin = np.zeros(d, np.int64)
    origin[0], origin[-1] = NANOSECONDS + 77, -3 * NANOSECONDS - 5
    return small, small + origin


def containers(integers):
    """One table of int64 in each form that users hold it in. Some have a float column."""
    import pandas as pd
    import polars as pl

    frame = pd.DataFrame(integers).add_prefix("x")
    mixed = frame.astype(dict.fromkeys(frame.columns[1:-1], float))
    columns = {name: mixed[name].to_numpy() for name in mixed}
    return {
        "array": integers,
        "fortran": np.asfortranarray(integers),
        "objects": integers.astype(object),
        "lists": mixed.astype(object).to_numpy().tolist(),
        "pandas": mixed,
        "nullable": frame.astype("Int64"),
        "polars": pl.DataFrame(columns),
    }


def other_units(X, seed=0):
    """Each column times a power of two, which changes no digit, and those factors."""
    factors = 2.0 ** np.random.default_rng(seed).integers(-20, 21, X.shape[1])
    return X * factors, factors


def other_origin(X):
    """Rows near `X`, and the same rows less an offset. Both are exact, so no gap differs."""
    centre = np.median(X, axis=0)
    offset = 1024 * np.median(np.abs(X - centre), axis=0)
    moved = X + offset
    return moved - offset, moved


def other_order(X, seed=0):
    """The columns in another order, and that order."""
    order = np.roll(np.random.default_rng(seed).permutation(X.shape[1]), 1)
    order = order[::-1] if (order == np.arange(len(order))).all() else order
    return X[:, order], order


def precise():
    """A context in which `exact` numbers keep `DIGITS` digits."""
    return decimal.localcontext(prec=DIGITS)


def exact(values):
    """An object array of Decimals, each equal to its float or integer."""
    return np.frompyfunc(decimal.Decimal, 1, 1)(np.asarray(values).astype(object))


def rounded(values):
    return np.asarray(values).astype(float)
