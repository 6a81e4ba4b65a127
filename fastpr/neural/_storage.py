"""The storage rules, which turn packed patterns or given weights into a `Net`."""

import contextlib
import math
from typing import Any

import numpy as np
from numba import types
from scipy.linalg.blas import dsymm, dsyr2k

from fastpr._core.by_name import names_of, rows_by_name
from fastpr._core.checks import (
    FLOAT64,
    Array,
    as_floats,
    as_table,
    finite_extent,
    greatest,
    storage_type,
)
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.linalg import inverse_factors
from fastpr._core.memory import require_memory
from fastpr._core.outer import symmetric_sums
from fastpr._core.simd import (
    F64,
    I32,
    Memory,
    Value,
    Variable,
    full,
    iota,
    maximum,
    strips,
    traced,
    when,
    where,
)
from fastpr._core.target import LANES_64
from fastpr._core.terms import Product
from fastpr._core.threads import serial_blas
from fastpr._core.tile import pair_total, row_starts, transpose
from fastpr.neural._rounding import screen_of
from fastpr.neural._spins import gram_of, paired_columns, unpack
from fastpr.neural._sweep import Net
from fastpr.regress._ordinary import typical_sizes

_EPSILON = float(np.finfo(np.float64).eps)
_GRAM_CONDITION = 300  # up to this, the Gram matrix's inverse serves for the far slower SVD
_MOST_PAIRED = 2**15  # units, from which overlaps outgrow int16
_SAMPLE_UNITS = 16
_OUTSIZED = 1e3  # times a usual unit's weights in all: such a unit is searched for giant ones
_SWAMPED = 1e-3  # of a usual unit's weights in all, as another unit's rounding
_LARGEST = 1e250  # leaves room for sums over all pairs of units


def _require_floats(count: int, what: str) -> None:
    require_memory(8 * count, what, "Use fewer units or patterns.")


def hebb(inputs: Array, n_in: int, outputs: Array, n_out: int) -> Net:
    """outputs' inputs / n_in. The diagonal is left out if they are the same array."""
    count = len(inputs)
    if n_in < _MOST_PAIRED and count * n_in < 2**31:
        table = paired_columns(outputs, n_out)
    else:
        _require_floats(2 * count * n_out, "storing the patterns")
        table = unpack(outputs, n_out).T.copy()
    diagonal = np.array(float(count if inputs is outputs else 0)).repeat(n_out)
    return Net(inputs[:, 0].copy(), table, table, diagonal, np.zeros(n_out), float(n_in))


def _gram_inverse(packed: Array, units: int, columns: Array) -> tuple[Array, float, float]:
    """`columns` times pinv(X X'), for the patterns X.

    Also bounds on X's greatest and least non-zero singular values.
    """
    if len(packed) <= units:
        gram = gram_of(packed, units)
        with contextlib.suppress(ValueError):
            factor = inverse_factors(gram[None])[0]
            inverse = factor.T @ factor
            most, least = greatest(abs(gram).sum(axis=1)) ** 0.5, np.vdot(inverse, inverse) ** -0.25
            if most < _GRAM_CONDITION * least:
                return columns @ inverse, float(most), float(least)
    vectors, values, _ = np.linalg.svd(unpack(packed, units), full_matrices=False)
    kept = values > 4 * max(len(packed), units) * _EPSILON * values[0]
    values, vectors = values[kept], vectors[:, kept]
    return (columns @ (vectors / values**2)) @ vectors.T, values[0], values[-1]


def projection(inputs: Array, n_in: int, outputs: Array, n_out: int) -> Net:
    """outputs' pinv(inputs'). The diagonal is left out if they are the same array."""
    count, is_auto = len(inputs), inputs is outputs
    _require_floats(4 * count * (n_in + n_out), "the projection rule")
    pairs = paired_columns(outputs, n_out)
    columns = pairs.view(np.int16)[:, :count].astype(float)
    with serial_blas():
        table, most, least = _gram_inverse(inputs, n_in, columns)
    diagonal = np.einsum("ij,ij->i", table, columns) if is_auto else np.zeros(n_out)
    # The rounding of the table's products, and that of the factorisation.
    reach = most * np.sqrt(np.einsum("ij,ij->i", table, table)) + math.sqrt(count) / least
    floor = 8 * _EPSILON * (count + _GRAM_CONDITION) * math.sqrt(n_in) * reach
    keys = inputs[:, 0].copy()
    if n_in >= _MOST_PAIRED:
        return Net(keys, columns, table, diagonal, floor, 1.0)
    screen = screen_of(table, most * math.sqrt(n_in))
    return Net(keys, pairs, table, diagonal, floor, 1.0, *screen[:3])


@kernel
def _storkey_partners(job: Job, term: Product, X: Array, G: Array, diagonal: Array) -> None:
    """Turn the patterns' fields under the old weights, in `G`, into their partners g.

    A pattern x with field h makes W into growth (W + x g' + g x'), less its diagonal, where growth
    is 1 + 2 / n and g is (x / 2 - h) / (n growth). Here g is divided by the growth so far too.
    """
    count, n = X.shape
    for _ in job:
        factor = 1.0
        for new in range(count):
            x, g = X[new], G[new]
            for old in range(new):
                old_x, old_g = X[old], G[old]
                along_x = pair_total(term, G, old, X, new)
                along_g = pair_total(term, X, old, X, new)
                for unit in range(n):
                    g[unit] += along_x * old_x[unit] + along_g * old_g[unit]
            for unit in range(n):
                g[unit] = (x[unit] * (0.5 / factor + diagonal[unit]) - g[unit]) / (n + 2)
                diagonal[unit] += 2 * x[unit] * g[unit]
            factor *= 1 + 2 / n


def storkey(packed: Array, units: int) -> Net:
    """Each pattern is an update of rank two, so a block of them takes two matrix products."""
    _require_floats(2 * units * units, "Storkey's rule")
    # Longer blocks make fewer passes over the weights, but cost more within each.
    weights, size = np.empty((units, units)), min(units, max(64, units // 5), 256)
    for first in range(0, len(packed), size):
        X = unpack(packed[first : first + size], units)
        growth = (1 + 2 / units) ** len(X)
        with serial_blas():  # BLAS sees the transposes, and keeps only our lower triangle
            G = dsymm(1.0, weights.T, X.T).T if first else np.zeros_like(X)
            _storkey_partners(1, 0, Product(), X, G, np.zeros(units))
            dsyr2k(growth, X.T, G.T, growth if first else 0, weights.T, overwrite_c=True)
        np.fill_diagonal(weights, 0)
    symmetric_sums(weights[None, None], np.empty((0, 1, units)), out=weights[None])
    net = dense(weights)
    if not greatest(net.noise_floor) < _LARGEST * _EPSILON:
        raise OverflowError(f"overflow: {len(packed)} patterns are far too many for {units} units")
    return net


@traced(types.float64)
def _average_band(weights: Memory, top: Value, out: Memory) -> Value:
    """Gives the most that any of the band's weights is moved."""
    size, gap = weights.shape[0], Variable(full(0, F64, LANES_64))
    for left, mask in strips(size, LANES_64):
        start_of, is_inside = row_starts(weights, left, size), iota(I32, LANES_64) < size - top
        mirrors = [weights.load(start_of(at) + top, LANES_64, is_inside) for at in range(LANES_64)]
        for at, mirror in enumerate(transpose(mirrors)):
            with when(top + at < size):
                own = weights.load((top + at) * size + left, LANES_64, mask)
                mean = (own + (mirror if mask is None else where(mask, mirror, 0))) * 0.5
                out.store((top + at) * size + left, mean, mask)
                gap.value = maximum(abs(own - mean), gap.value)
    return gap.value.fold(maximum)


@kernel
def _average_mirrors(job: Job, weights: Array, out: Array, gaps: Array) -> None:
    for band in job:
        gaps[band] = _average_band(weights, band * LANES_64, out)


def _is_symmetric(weights: Array, mean: Array, widest_gap: float, dtype: Any) -> bool:
    """But for rounding, beside a usual row's greatest weight. One giant weight excuses no other."""
    tolerance = math.sqrt(np.finfo(dtype).eps)
    peaks = np.abs(weights[:: 1 + len(weights) // _SAMPLE_UNITS]).max(axis=1)
    if widest_gap <= tolerance * peaks.min():
        return True
    sizes = np.abs(mean)
    peaks = sizes.max(axis=1)
    usual = np.median(peaks[peaks > 0]) if peaks.any() else 0
    return bool((np.abs(weights - mean) <= tolerance * np.maximum(sizes, usual)).all())


def symmetric_weights(given: Any) -> Array:
    """A checked copy that is symmetric to the last bit."""
    table = as_table(rows_by_name(given, names_of(given), "weights"), "weights")
    if table.shape[0] != table.shape[1]:
        raise ValueError(f"weights must be square, got shape {table.shape}")
    _require_floats(2 * table.size, "checking the weights")
    weights = as_floats(table, FLOAT64, "weights")
    largest = finite_extent(weights, "weights").largest
    if largest > _LARGEST:
        raise OverflowError(f"overflow: weights reach {largest:.3g}: scale them down")
    mean, gaps = np.empty(weights.shape), np.empty(-(-len(weights) // LANES_64))
    _average_mirrors(len(gaps), weights.size / 2, weights, mean, gaps)
    if greatest(gaps) and not _is_symmetric(weights, mean, greatest(gaps), storage_type(table)):
        raise ValueError("weights must be symmetric, to have an energy: pass (W + W.T) / 2")
    return mean


def per_unit(values: Any, units: int, name: str, scale: float = 1.0) -> Array:
    """One finite float64 for each unit, from that or from one number for all, times `scale`."""
    if isinstance(values, float | int) and abs(values) <= _LARGEST:
        return np.array(values * scale).repeat(units)
    row = as_floats(as_table(np.reshape(values, (1, -1)), name), FLOAT64, name)
    if np.shape(values) not in ((), (units,)):
        raise ValueError(
            f"{name} must be a number or have shape ({units},), got {np.shape(values)}"
        )
    if finite_extent(row, name).largest > _LARGEST:
        raise OverflowError(f"overflow: scale {name} and the weights down")
    return np.full(units, row[0] * scale)


def _rounding_share(units: int) -> float:
    """A bound on a field's rounding, over the sum of its weights' magnitudes."""
    return 2 * (units + 1) * _EPSILON


def dense(weights: Array) -> Net:
    *screen, sums = screen_of(weights, math.sqrt(len(weights)))
    floor = _rounding_share(len(weights)) * sums
    return Net(None, None, weights, np.zeros(len(weights)), floor, 1.0, *screen)


def _usual_sum(weights: Array, sums: Array) -> float:
    """Of the magnitudes in a row that has no giant weight, even if every row has one."""
    ordered = np.sort(sums[sums > 0])
    if not len(ordered):
        return 0.0
    if ordered[-1] < _OUTSIZED:
        return float(ordered[len(ordered) // 4])
    sample = weights[:: 1 + len(weights) // _SAMPLE_UNITS].reshape(-1, 1)
    # Tiny weights beside moderate ones are more likely the rounding of zeros, so they do not count.
    by_weights = max(len(weights) * typical_sizes(sample)[0], 1)
    return float(min(ordered[len(ordered) // 4], by_weights))


def with_clear_fields(net: Net) -> Net:
    """Dense weights, with noise floors that giant weights do not raise.

    A weight over twice all the lesser ones either decides the field or, if its unit is unknown,
    adds exactly nothing. Giant weights that can cancel would leave only their rounding.
    """
    share = _rounding_share(len(net.table))
    sums = net.noise_floor / share
    usual_sum = _usual_sum(net.table, sums)
    floors = net.noise_floor.copy()
    for unit in np.flatnonzero(sums > _OUTSIZED * usual_sum):
        sizes = np.sort(np.abs(net.table[unit]))
        totals = sizes.cumsum()
        last = np.flatnonzero(sizes <= 2 * (totals - sizes))[-1]  # the zero diagonal is one
        floors[unit] = share * totals[last]
        if floors[unit] > _SWAMPED * usual_sum:
            raise ValueError(
                f"unit {unit} has weights of {sizes[last]:.3g} and {sizes[last - 1]:.3g}, whose "
                "rounding would hide its other weights where they cancel. If they mark missing "
                "data, set them to 0. Otherwise lower them"
            )
    return net._replace(noise_floor=floors)


def require_clear_thresholds(net: Net, thresholds: Array) -> None:
    """Of dense weights. A giant threshold can cancel a giant weight, as another weight can."""
    sums = net.noise_floor / _rounding_share(len(net.table))
    roundings = 4 * _EPSILON * np.abs(thresholds)
    for unit in np.flatnonzero((roundings > _SWAMPED * sums) & (sums > 0)):
        if np.abs(np.abs(net.table[unit]) - abs(thresholds[unit])).min() <= 2 * roundings[unit]:
            raise ValueError(
                f"unit {unit} has a threshold of {thresholds[unit]:.3g} and a weight of that size, "
                "whose rounding would hide its other weights where they cancel. If they mark "
                "missing data, set them to 0. Otherwise lower them"
            )


def weights_of(net: Net, n_in: int) -> Array:
    """The matrix, diagonal included, that a net stands for."""
    if net.keys is None:
        return np.array(net.table)
    _require_floats(2 * len(net.table) * n_in, "weights_")
    X = unpack(np.stack([net.keys, np.full_like(net.keys, -1)], axis=1), n_in)
    table = net.table.view(np.int16)[:, : len(X)] if net.table.dtype == np.int32 else net.table
    with serial_blas():
        weights: Array = table.astype(float) @ X
    weights /= net.scale
    return weights
