"""The functions that a phi machine is linear in. A fitted basis is a dict of arrays and strings."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from fastpr._core.checks import FLOAT64, Array, as_choice, as_count, as_floats, frozen, in_range
from fastpr._core.class_moments import class_moments
from fastpr._core.discriminants import evaluate, linear
from fastpr._core.frames import as_array
from fastpr._core.integers import find_origin, less_origin
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.memory import require_memory
from fastpr._core.simd import Memory, Value, loop, sqrt, strips, traced, when, where
from fastpr._core.target import LANES_64
from fastpr._core.threads import serial_blas
from fastpr._core.vmath import exp, log
from fastpr.distance._matrix import cdist, pdist
from fastpr.distance._nearest import nearest
from fastpr.regress._ordinary import ordinary_moments, spaced, typical_sizes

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
CURVED = tuple(_CURVES)
RADIAL = CURVED[:-1]
# Times a column's deviation without its far values. Past these, a sigmoid is too gentle for the
# ordinary values, and a mean costs their powers some digits.
_FLATTENED = 3
_WIPED = 100
_FAINT = 1e-4  # of the greatest singular value
_TAIL = 4  # deviations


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


@in_range("X")
def robust_scales(rows: Array, weights: Array | None, most: float) -> tuple[Array, Array]:
    """`standard_scales`, less a column's far values if they raise its deviation `most` times."""
    centre, gains = standard_scales(rows, weights)
    means, deviations = ordinary_moments(rows, weights)
    is_dragged = (gains > 0) & (deviations > 0) & (most * deviations * gains < 1)
    gains[is_dragged] = 1 / deviations[is_dragged]
    return np.where(is_dragged, means, centre), gains


def polynomial(rows: Array, weights: Array | None, degree: Any, is_centred: bool) -> Basis:
    """Of standardised columns: the same functions as of the raw ones, far better conditioned."""
    degree, (centre, gains) = as_count(degree, "degree"), standard_scales(rows, weights)
    count = math.comb(rows.shape[1] + degree, degree) - 1
    require_memory(32 * count * min(count, len(rows) + 64), f"{count:,} terms", "Lower the degree.")
    if not is_centred:
        sizes = np.hypot(centre, 1 / np.where(gains > 0, gains, math.inf))
        centre, gains = centre * 0, 1 / np.where(sizes > 0, sizes, 1)
    return {"kind": "polynomial", "size": count, "centre": centre, "gains": gains, "degree": degree}


def _faint_axes(sample: Array, grain: Array) -> Array:
    """As rows: the directions in which standardised rows barely vary, but by more than rounding."""
    _, values, axes = np.linalg.svd(sample, full_matrices=False)
    floors = 16 * math.sqrt(len(sample)) * np.abs(axes) @ grain
    return axes[(floors < values) & (values < _FAINT * values[0])]


@in_range("X")
def conditioned(basis: Basis, rows: Array, weights: Array | None, is_centred: bool) -> Basis:
    """A polynomial basis of the same span, whose terms keep digits that this one's lose.

    Fill values drag a mean, so it is taken without them. A faint difference between columns, such
    as an end time less a start, is magnified before its powers vanish beside the columns' own.
    """
    means, deviations = ordinary_moments(rows, weights)
    shares = deviations * basis["gains"]
    is_wiped = (shares > 0) & (shares < 1 / _WIPED)
    shares[~is_wiped] = 1
    centre = np.where(is_wiped & is_centred, means, basis["centre"])
    gains = basis["gains"] / shares
    basis = basis | {"centre": centre} if is_wiped.any() else basis
    sample = rows[spaced(len(rows), weights, 512 + 4 * len(gains))].astype(np.float64)
    sample = sample[(np.abs(sample - means) * (gains * is_wiped)).max(axis=1) < _WIPED]
    if len(rows) <= basis["size"] or len(sample) <= len(gains):
        return basis  # the least norm then depends on the basis
    sample = (sample - centre) * gains
    epsilon = np.finfo(np.float32 if rows.dtype == np.float32 else np.float64).eps
    with serial_blas():
        axes = _faint_axes(sample, epsilon * (1 + np.abs(centre) * gains))
        if not len(axes):
            return basis
        if is_wiped.any():  # fill values must not spread to the other columns
            axes[np.abs(axes) < _FAINT] = 0
        factors = 1 / np.sqrt(np.square(sample @ axes.T).mean(axis=0))
        mix = np.eye(len(gains)) + axes.T * factors @ axes
    blur = 2 * basis["degree"] * factors.max()
    return basis | {"mix": shares[:, None] * mix * gains, "blur": blur}


def _standardised(basis: Basis, rows: Array) -> Array:
    if "mix" in basis:
        return evaluate(linear(basis["centre"], basis["mix"]), rows)
    with np.errstate(all="ignore"):  # the solve, or the prediction, reports it
        return (as_floats(rows, FLOAT64, "X") - basis["centre"]) * basis["gains"]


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


def monomials(basis: Basis, rows: Array) -> Array:
    """Of standardised rows. The first terms are the columns themselves."""
    width, out = rows.shape[1], np.empty((len(rows), basis["size"]))
    counts = np.ones((basis["degree"], width), np.int64)
    for degree in range(1, len(counts)):
        counts[degree] = counts[degree - 1, ::-1].cumsum()[::-1]
    starts, size = counts.cumsum().reshape(counts.shape) - counts, 1 + _TASK_ITEMS // basis["size"]
    _multiply_out(-(-len(rows) // size), out.size, frozen(rows), starts, size, out)
    return out


def sigmoidal(rows: Array, weights: Array | None, count: int, random: Any) -> Basis:
    """Random hyperplanes, each through a training row, with unit slope across the data.

    One through a row far out in a tail is gentler, as the rows are sparser there.
    """
    centre, gains = robust_scales(rows, weights, _FLATTENED)
    slopes = (
        random.standard_normal((count, len(gains))) * gains * 2 / max(1, (gains > 0).sum()) ** 0.5
    )
    present = len(rows) if weights is None else np.flatnonzero(weights)
    through = rows[random.choice(present, count)].astype(np.float64) - centre
    slopes /= np.maximum(1, np.abs(through * gains).max(axis=1, keepdims=True) / _TAIL)
    offsets = -(slopes * through).sum(axis=1)
    return {
        "kind": "sigmoid",
        "size": count,
        "centre": centre,
        "slopes": slopes,
        "offsets": offsets,
    }


def snapped(centers: Array, rows: Array) -> Array:
    """Centres that are a column's extreme but for rounding become it, in place.

    The last digit of a mean of fill values can be more than all the gaps in the other columns.
    """
    sizes = np.abs(centers).max(axis=0)
    for at in np.flatnonzero(sizes / _WIPED > typical_sizes(centers)):
        for extreme in rows[:, at].min(), rows[:, at].max():
            centers[np.abs(centers[:, at] - extreme) <= 1e-14 * abs(extreme), at] = extreme
    return centers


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


def transformed(transformer: Any, rows: Any, has_intercept: bool) -> Basis:
    """Of a fitted transformer. Its terms may be large integers, and so have an origin."""
    basis = {"kind": "transformer", "transformer": transformer}
    terms = expand(basis, rows_at(rows, spaced(len(rows), None, 64)))
    origin = find_origin(terms, name="the terms") if has_intercept else None
    return basis | {"size": terms.shape[1], "term_origin": origin}


def rows_at(rows: Any, places: Array | slice) -> Any:
    return rows.iloc[places] if hasattr(rows, "iloc") else rows[places]


def expand(basis: Basis, rows: Any) -> Array:
    kind = basis["kind"]
    if kind == "linear":
        return rows
    if kind == "polynomial":
        return monomials(basis, _standardised(basis, rows))
    if kind == "transformer":
        terms = basis["transformer"].transform(rows)
        terms = as_array(terms.toarray() if hasattr(terms, "toarray") else terms)
        return less_origin(terms, basis.get("term_origin"))
    if kind == "sigmoid":
        sums = evaluate(linear(basis["centre"], basis["slopes"], basis["offsets"]), rows)
        return _bent(sums, kind, np.ones(basis["size"]))
    return _bent(cdist(rows, basis["centers"]), kind, 1 / basis["widths"])


def expanded(basis: Basis, rows: Any, least: int = 256) -> Iterator[tuple[slice, Array]]:
    """Runs of the rows and their terms, few enough to stay near the cache."""
    is_ready = basis["kind"] == "linear" and rows.flags.c_contiguous and rows.dtype in ("f4", "f8")
    size = max(least, _BLOCK_ITEMS * (64 if is_ready else 1) // basis["size"])
    for top in range(0, max(1, len(rows)), size):
        span = slice(top, top + size)
        yield span, expand(basis, rows_at(rows, span))
