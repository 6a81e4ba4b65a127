"""The functions that a phi machine is linear in. A fitted basis is a dict of arrays and strings."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from fastpr._core.checks import FLOAT64, Array, as_choice, as_count, as_floats, frozen, in_range
from fastpr._core.class_moments import class_moments
from fastpr._core.discriminants import evaluate, linear
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.memory import require_memory
from fastpr._core.simd import Memory, Value, loop, sqrt, strips, traced, when, where
from fastpr._core.target import LANES_64
from fastpr._core.vmath import exp, log
from fastpr.distance._matrix import cdist, pdist
from fastpr.distance._nearest import nearest

Basis: TypeAlias = dict[str, Any]
_BLOCK_ITEMS, _TASK_ITEMS = 1 << 20, 1 << 13
# Of a distance in widths or, for the sigmoid, of a linear function.
_CURVES: dict[str, Callable[[Value], Value]] = {
    "gaussian": lambda r: exp(r * r * -0.5),
    "multiquadric": lambda r: sqrt(r * r + 1),
    "inverse_multiquadric": lambda r: 1 / sqrt(r * r + 1),
    "thin_plate": lambda r: where(r > 0, r * r * log(r), 0),
    "sigmoid": lambda z: 1 / (exp(-z) + 1),
}
RADIAL = tuple(_CURVES)[:-1]


@traced()
def _bend_rows(values: Memory, gains: Memory, which: Value) -> None:
    for number, curve in enumerate(_CURVES.values()):
        with when(which.equals(number)):
            for start in loop(0, values.size, gains.size):
                for at, mask in strips(gains.size, LANES_64):
                    value = curve(
                        values.load(start + at, LANES_64, mask) * gains.load(at, LANES_64, mask)
                    )
                    # Sums of products run many times slower on subnormal numbers.
                    values.store(start + at, where(abs(value) < 1e-100, 0, value), mask)


@kernel
def _bend(job: Job, values: Array, gains: Array, which: int, size: int) -> None:
    for task in job:
        _bend_rows(values[task * size : (task + 1) * size], gains, which)


def _bent(values: Array, curve: str, gains: Array) -> Array:
    size, which = max(1, _TASK_ITEMS // len(gains)), list(_CURVES).index(curve)
    _bend(-(-len(values) // size), values.size, values, frozen(gains), which, size)
    return values


@in_range("X")
def standard_scales(rows: Array, weights: Array | None) -> tuple[Array, Array]:
    """Each column's mean, and one over its deviation, or zero if it is constant."""
    moments = class_moments(rows, "diagonal", sample_weight=weights)
    spreads = np.sqrt(moments.scatters[0] / moments.weights[0]) / moments.scale
    return moments.means[0] / moments.scale, 1 / np.where(spreads > 0, spreads, math.inf)


def polynomial(rows: Array, weights: Array | None, degree: Any, is_centred: bool) -> Basis:
    """Of standardised columns: the same functions as of the raw ones, far better conditioned."""
    degree, (centre, gains) = as_count(degree, "degree"), standard_scales(rows, weights)
    count = math.comb(rows.shape[1] + degree, degree) - 1
    require_memory(32 * count * min(count, len(rows) + 64), f"{count:,} terms", "Lower the degree.")
    if not is_centred:
        sizes = np.hypot(centre, 1 / np.where(gains > 0, gains, math.inf))
        centre, gains = centre * 0, 1 / np.where(sizes > 0, sizes, 1)
    return {"kind": "polynomial", "size": count, "centre": centre, "gains": gains, "degree": degree}


@kernel
def _multiply_out(job: Job, rows: Array, starts: Array, size: int, out: Array) -> None:
    """The terms of a degree that begin with a column are it times a run of the last degree's."""
    width = rows.shape[1]
    for task in job:
        for row in range(task * size, min((task + 1) * size, len(rows))):
            terms, values = out[row], rows[row]
            for column in range(width):
                terms[column] = values[column]
            for degree in range(1, len(starts)):
                for column in range(width):
                    last = terms[starts[degree - 1, column] : starts[degree, 0]]
                    new, value = terms[starts[degree, column] :], values[column]
                    for at in range(len(last)):
                        new[at] = last[at] * value


def _monomials(basis: Basis, rows: Array) -> Array:
    width, out = rows.shape[1], np.empty((len(rows), basis["size"]))
    counts = np.ones((basis["degree"], width), np.int64)
    for degree in range(1, len(counts)):
        counts[degree] = counts[degree - 1, ::-1].cumsum()[::-1]
    starts, size = counts.cumsum().reshape(counts.shape) - counts, 1 + _TASK_ITEMS // basis["size"]
    with np.errstate(all="ignore"):  # the solve, or the prediction, reports it
        scaled = (as_floats(rows, FLOAT64, "X") - basis["centre"]) * basis["gains"]
    _multiply_out(-(-len(rows) // size), out.size, frozen(scaled), starts, size, out)
    return out


def sigmoidal(rows: Array, weights: Array | None, count: int, random: Any) -> Basis:
    """Random hyperplanes, each through a training row, with unit slope across the data."""
    centre, gains = standard_scales(rows, weights)
    slopes = (
        random.standard_normal((count, len(gains))) * gains * 2 / max(1, (gains > 0).sum()) ** 0.5
    )
    through = rows[random.choice(len(rows), count)].astype(np.float64) - centre
    offsets = -(slopes * through).sum(axis=1)
    return {
        "kind": "sigmoid",
        "size": count,
        "centre": centre,
        "slopes": slopes,
        "offsets": offsets,
    }


def _widths(centers: Array, rule: Any, n_neighbors: int) -> Array:
    if not isinstance(rule, str):
        widths = np.asarray(rule, float)
        if (
            widths.shape not in ((), (len(centers),))
            or not ((widths > 0) & (widths < math.inf)).all()
        ):
            raise ValueError(f"width must be a rule, or one or {len(centers)} positive numbers")
        return np.broadcast_to(widths, len(centers)).copy()
    as_choice(rule, "width", ("neighbors", "global"))
    distinct, places = np.unique(centers, axis=0, return_inverse=True)
    if len(distinct) == 1:
        return np.ones(len(centers))
    if rule == "global":
        return np.full(len(centers), pdist(distinct).max() / math.sqrt(2 * len(centers)))
    gaps = nearest(distinct, k=min(n_neighbors, len(distinct) - 1))[0]
    return (np.hypot.reduce(gaps, axis=1) / math.sqrt(gaps.shape[1]))[places.ravel()]


def radial(centers: Array, curve: str, width: Any, n_neighbors: int) -> Basis:
    """Functions of the distance in widths, so that the data's units do not matter."""
    with in_range("X, centers or width"):
        widths = _widths(centers, width, n_neighbors)
        np.reciprocal(widths)  # as `expand` will need
    return {"kind": curve, "size": len(centers), "centers": centers, "widths": widths}


def expand(basis: Basis, rows: Any) -> Array:
    kind = basis["kind"]
    if kind == "linear":
        return rows
    if kind == "polynomial":
        return _monomials(basis, rows)
    if kind == "transformer":
        terms = basis["transformer"].transform(rows)
        return np.asarray(terms.toarray() if hasattr(terms, "toarray") else terms)
    if kind == "sigmoid":
        sums = evaluate(linear(basis["centre"], basis["slopes"], basis["offsets"]), rows)
        return _bent(sums, kind, np.ones(basis["size"]))
    return _bent(cdist(rows, basis["centers"]), kind, 1 / basis["widths"])


def expanded(basis: Basis, rows: Any, least: int = 256) -> Iterator[tuple[slice, Array]]:
    """Runs of the rows and their terms, few enough to stay near the cache."""
    is_ready = basis["kind"] == "linear" and rows.flags.c_contiguous and rows.dtype in ("f4", "f8")
    size = max(least, _BLOCK_ITEMS * (64 if is_ready else 1) // basis["size"])
    for top in range(0, max(1, len(rows)), size):
        part = rows.iloc[top : top + size] if hasattr(rows, "iloc") else rows[top : top + size]
        yield slice(top, top + size), expand(basis, part)
