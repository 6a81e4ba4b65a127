"""Each named metric as a transform of the rows and one of a few terms."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastpr._core.blocks import RowBlocks
from fastpr._core.by_name import by_name, rows_by_name
from fastpr._core.checks import FLOAT64, REAL, Array, as_weights, frozen, power_of_two_below
from fastpr._core.column_names import carried_names, column_text
from fastpr._core.moments import column_scatter
from fastpr._core.norms import inverse_norms, require_directions
from fastpr._core.points import Points
from fastpr._core.terms import Absolute, Largest, Power, Squared, Unsigned
from fastpr.distance._custom import Custom, custom_problem
from fastpr.distance._hamming import hamming
from fastpr.distance._mahalanobis import mahalanobis
from fastpr.distance._operands import Operands, Tables, centred_values
from fastpr.distance._precomputed import precomputed_problem
from fastpr.distance._problem import Problem, norm_problem

_LEAST_SCATTER = 1e-280
# Rows are centred from their first value, which can be far from the mean if it weighs little.
_LEAST_FIRST_WEIGHT = 1e-6


def _minkowski(operands: Operands, p: Any = 2.0, w: Any = None, *, root: bool = True) -> Problem:
    if not isinstance(p, REAL) or not float(p) > 0:
        raise ValueError(f"p must be a number above 0, got {p!r}")
    p = float(p)
    tables, weights = operands.weighted(operands.shifted_floats(), w)
    scales = None
    if weights is not None and p < math.inf:
        with np.errstate(over="ignore", under="ignore"):
            scales = weights ** (1 / p)
        if not (scales.min() > 0 and scales.max() < math.inf):
            raise OverflowError(f"overflow: w ** (1 / p) is out of range for p={p}: rescale w")
    term: Any = Power(scales, p)
    if p == 2:
        term = Squared(scales, root)
    elif p == 1:
        term = Absolute(scales)
    elif p == math.inf:
        term = Largest()
    return norm_problem(term, p, tables, operands.width if weights is None else len(weights))


def _deviations(samples: list[Array], largest: float) -> Array:
    unit = power_of_two_below(largest, 400)
    scatter = column_scatter([RowBlocks(Points(rows)) for rows in samples], unit)
    deviations: Array = np.sqrt(scatter / (sum(map(len, samples)) - 1)) / unit
    # Beside a huge column, the squares of another may underflow. It then gets a unit of its own.
    for at in np.flatnonzero(scatter < _LEAST_SCATTER) if len(scatter) > 1 else ():
        column = [frozen(rows[:, at : at + 1].copy()) for rows in samples]
        deviations[at] = _deviations(column, max(float(np.abs(part).max()) for part in column))[0]
    return deviations


def _sample_deviations(operands: Operands, tables: Tables) -> Array:
    samples = [rows for rows in operands.samples(tables.A, tables.B) if len(rows)]
    if sum(map(len, samples)) < 2:
        raise ValueError("seuclidean needs at least 2 rows to estimate variances: pass V")
    if tables.A.shape[1] > operands.width:
        origin = samples[0][0]
        samples = [frozen(centred_values(rows, origin)) for rows in samples]
    return _deviations(samples, tables.extent.largest)


def _seuclidean(operands: Operands, V: Any = None) -> Problem:
    tables = operands.shifted_floats()
    if V is None:
        deviations = _sample_deviations(operands, tables)
    else:
        deviations = np.sqrt(as_weights(V, operands.width, "V"))
    if not deviations.min() > 1e-308:
        raise ValueError(
            f"{column_text(operands.B, int(deviations.argmin()))} has zero variance, so the "
            "standardised distance is undefined: drop the column, or pass a positive V"
        )
    return norm_problem(Squared(1 / deviations, True), 2, tables, operands.width)


def _for_centring(rows: Array, width: int, order: Array | None) -> Array:
    """Plain rows with the columns in this order. Extended ones lose their first value instead."""
    if order is not None:
        rows = rows.take(order if rows.shape[1] == width else [*order, *(order + width)], axis=1)
    if rows.shape[1] > width:
        values, residues = rows[:, :width], rows[:, width:]
        rows = (values - values[:, :1]) + (residues - residues[:, :1])
    return frozen(rows)


def _angular(operands: Operands, w: Any = None, *, centre: bool, signed: bool = True) -> Problem:
    """Half the squared distance between unit rows, which is exactly 0 for equal ones.

    Rounding large integers turns a row by only 1e-16, unless centring then cancels their size.
    """
    tables, weights = operands.weighted(operands.exact_floats() if centre else operands.floats(), w)
    width, order = operands.width if weights is None else len(weights), None
    if centre and weights is not None and weights[0] < _LEAST_FIRST_WEIGHT * weights.max():
        order = np.argsort(-weights, kind="stable")
        weights = weights[order]
    roots = None if weights is None else np.sqrt(weights / weights.max())

    def unit_rows(rows: Array, name: str) -> Array:
        if centre:
            rows = _for_centring(rows, width, order)
        out = np.empty(rows.shape, FLOAT64 if operands.is_ranked else operands.precision)
        require_directions(inverse_norms(rows, roots, centre, out)[1], name, centre)
        return frozen(out)

    A, B = operands.transform(unit_rows, tables.A, tables.B)
    term = Squared(None, False, 0.5) if signed else Unsigned()
    return Problem(term, A, B, 1.0, float32_suffices=True)


_METRICS: dict[str, tuple[Callable[..., Problem], set[str]]] = {
    "euclidean": (_minkowski, {"w"}),
    "sqeuclidean": (functools.partial(_minkowski, root=False), {"w"}),
    "cityblock": (functools.partial(_minkowski, p=1), {"w"}),
    "chebyshev": (functools.partial(_minkowski, p=math.inf), {"w"}),
    "minkowski": (_minkowski, {"p", "w"}),
    "seuclidean": (_seuclidean, {"V"}),
    "mahalanobis": (mahalanobis, {"VI"}),
    "cosine": (functools.partial(_angular, centre=False), {"w"}),
    "correlation": (functools.partial(_angular, centre=True), {"w"}),
    "abs_correlation": (functools.partial(_angular, centre=True, signed=False), {"w"}),
    "hamming": (hamming, {"w"}),
}
_ALIASES = {
    alias: name
    for name, aliases in {
        "euclidean": "l2 euclid eu e",
        "sqeuclidean": "sqeuclid sqe",
        "cityblock": "l1 manhattan cblock cb c",
        "chebyshev": "chebychev cheby cheb ch",
        "minkowski": "pnorm mi m",
        "seuclidean": "se s",
        "mahalanobis": "mahal mah",
        "cosine": "cos",
        "correlation": "co",
        "hamming": "matching hamm ha h",
    }.items()
    for alias in aliases.split()
}


def _in_column_order(options: dict[str, Any], operands: Operands) -> dict[str, Any]:
    """`w`, `V` and `VI` may be labelled with the names of a frame's columns."""
    if not options:
        return options
    names = carried_names(operands.B) or carried_names(operands.A)
    return {
        key: by_name(rows_by_name(value, names, key), names, key) for key, value in options.items()
    }


def problem_for(operands: Operands, metric: Any, options: dict[str, Any]) -> Problem:
    if callable(metric):
        return custom_problem(operands, metric, options)
    name = _ALIASES.get(metric.lower(), metric.lower()) if isinstance(metric, str) else ""
    if name not in _METRICS:
        raise ValueError(
            f"unknown metric {metric!r}: use a function or one of {', '.join(_METRICS)}"
        )
    build, allowed = _METRICS[name]
    if not options.keys() <= allowed:
        unknown = ", ".join(sorted(options.keys() - allowed))
        raise TypeError(f"metric {name!r} takes {' and '.join(sorted(allowed))}, but not {unknown}")
    return build(operands, **_in_column_order(options, operands))


def problem_among(X: Any, name: str, metric: Any, options: dict[str, Any]) -> Problem:
    """The float64 distances among the rows of X, or those that X holds if it is "precomputed"."""
    if isinstance(metric, str) and metric == "precomputed":
        if options:
            raise TypeError(f"precomputed distances take no {', '.join(options)}")
        return precomputed_problem(X, name)
    operands = Operands(X, X, (name, name), pooled=False)
    operands.precision = FLOAT64
    problem = problem_for(operands, metric, options)
    if isinstance(problem, Custom):
        problem.is_checked = True
    return problem.polished()
