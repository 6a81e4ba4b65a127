"""The Lance-Williams recurrence, which gives a merged cluster's distances from its parts'."""

import math
from typing import NamedTuple

from fastpr._core.jit import helper

NAMES = (
    "single",
    "complete",
    "average",
    "weighted",
    "centroid",
    "median",
    "ward",
    "flexible",
    "flexible_average",
)
SINGLE, COMPLETE, AVERAGE, WEIGHTED, CENTROID, MEDIAN, WARD, FLEXIBLE, FLEXIBLE_AVERAGE = range(9)
GEOMETRIC = (CENTROID, MEDIAN, WARD)  # clusters are points, and the recurrence is on squares
FLEXIBLES = (FLEXIBLE, FLEXIBLE_AVERAGE)
# A merge never brings a cluster nearer than both parts were, so merges may be found in any order.
REDUCIBLE = (SINGLE, COMPLETE, AVERAGE, WEIGHTED, WARD)


class Method(NamedTuple):
    kind: int
    beta: float = 0.0


@helper
def coefficients(method: Method, a: float, b: float, k: float) -> tuple[float, float, float, float]:
    """alpha_a, alpha_b, beta and gamma, for clusters of sizes a and b seen from one of size k."""
    kind, beta = method
    if kind == WARD:
        share = 1 / (a + b + k)
        return (a + k) * share, (b + k) * share, -k * share, 0.0
    by_size = kind in (AVERAGE, CENTROID, FLEXIBLE_AVERAGE)
    alpha_a, alpha_b = (a / (a + b), b / (a + b)) if by_size else (0.5, 0.5)
    if kind in (CENTROID, MEDIAN):
        return alpha_a, alpha_b, -alpha_a * alpha_b, 0.0
    gamma = -0.5 if kind == SINGLE else 0.5 if kind == COMPLETE else 0.0
    return (1 - beta) * alpha_a, (1 - beta) * alpha_b, beta, gamma


@helper
def recur(
    factors: tuple[float, float, float, float], to_a: float, to_b: float, gap: float
) -> float:
    """Gamma is folded into the alphas, so that single and complete linkage round nothing."""
    alpha_a, alpha_b, beta, gamma = factors
    if gamma:
        gamma = math.copysign(1.0, to_a - to_b) * gamma
        alpha_a, alpha_b = alpha_a + gamma, alpha_b - gamma
    return alpha_a * to_a + alpha_b * to_b + beta * gap
