"""`ContinuousHopfield`."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr
from sklearn.exceptions import ConvergenceWarning

from fastpr._core.by_name import by_name, names_of
from fastpr._core.checks import (
    FLOAT64,
    Array,
    as_choice,
    as_count,
    as_flag,
    as_floats,
    as_number,
    extent_of,
    finite_extent,
    frozen,
    result_type,
)
from fastpr._core.estimator import Estimator
from fastpr._core.threads import serial_blas
from fastpr.neural._relax import Flow, relax
from fastpr.neural._spins import as_rows_of_units
from fastpr.neural._storage import per_unit, symmetric_weights

# An output is centre + radius * tanh(u / width).
_RANGES = {"sigmoid": (0.5, 0.5), "tanh": (0.0, 1.0)}
_BELOW_ONE = 1 - 2.0**-53
# Energy cannot rise while 1 / step >= 1 + s / 2, where -s is the scaled weights' least
# eigenvalue. At that limit the stiffest mode rings, so the default keeps a margin.
_STIFFNESS_SHARE = 2 / 3


class Relaxation(NamedTuple):
    """The details of a run. `ContinuousHopfield.relax` describes the fields."""

    states: Any
    n_steps: Any
    converged: Any


def _as_positive(value: Any, name: str) -> float:
    if not as_number(value, name, 1e250):
        raise ValueError(f"{name} must be above zero")
    return float(value)


class ContinuousHopfield(Estimator):
    """A network of graded units, which runs down an energy to a local minimum.

    Potentials u follow ``du/dt = -u / tau + weights @ v + inputs``, where the states v are the
    activation of u. There is nothing to fit: the weights and inputs state the problem.

    Parameters
    ----------
    weights : array of shape (n_units, n_units)
        Symmetric.
    inputs : float or array of shape (n_units,), default 0
    activation : {"sigmoid", "tanh"}, default "sigmoid"
        ``(1 + tanh(u / width)) / 2``, from 0 to 1, or ``tanh(u / width)``, from -1 to 1.
    width : float, default 0.02
        The smaller it is beside ``tau * weights``, the nearer to a corner the states end.
    tau : float, default 1
    step : float, optional
        Euler's time step, at most `tau`. The default is short enough that energy never rises.
    tol : float, default 1e-6
        A start has settled when ``tau * |du/dt| <= tol * (width + |u|)`` for every unit.
    max_steps : int, default 100_000

    Examples
    --------
    >>> from fastpr.neural import ContinuousHopfield
    >>> rivals = ContinuousHopfield([[0, -1], [-1, 0]], inputs=0.5)
    >>> rivals.relax([0.6, 0.5]).round(3)
    array([1., 0.])
    """

    __module__ = "fastpr.neural"  # a pickle names only public modules

    def __init__(
        self,
        weights: Any,
        inputs: Any = 0.0,
        *,
        activation: str = "sigmoid",
        width: float = 0.02,
        tau: float = 1.0,
        step: float | None = None,
        tol: float = 1e-6,
        max_steps: int = 100_000,
    ) -> None:
        self._keep_params(locals())

    def _range(self) -> tuple[float, float]:
        return _RANGES[as_choice(self.activation, "activation", _RANGES)]

    def _terms(self) -> tuple[Array, Array, float]:
        """The weights, the inputs and width / tau."""
        weights = symmetric_weights(self.weights)
        leak = _as_positive(self.width, "width") / _as_positive(self.tau, "tau")
        inputs = by_name(self.inputs, names_of(self.weights), "inputs")
        return weights, per_unit(inputs, len(weights), "inputs"), leak

    def _centred(self, states: Any, units: int) -> tuple[Array, Array, bool]:
        """The states on a scale of -1 to 1, the table they came from, and whether it was flat."""
        centre, radius = self._range()
        states = by_name(states, names_of(self.weights), "states")
        rows, is_flat = as_rows_of_units(states, "states", units)
        values = as_floats(rows, FLOAT64, "states")
        finite_extent(values, "states")
        if (np.abs(values - centre) > radius).any():
            span = f"from {centre - radius:g} to {centre + radius:g}"
            raise ValueError(f"states must be {span} for activation={self.activation!r}")
        return (values - centre) / radius, rows, is_flat

    def _flow(self) -> Flow:
        (weights, inputs, leak), (centre, radius) = self._terms(), self._range()
        with np.errstate(all="ignore"):
            biases = (inputs + centre * weights.sum(1)) / leak
            weights /= leak / radius
        if not extent_of(frozen(weights)).largest + np.abs(biases).max() < 1e290:
            raise OverflowError("overflow: the weights or inputs are too large beside width / tau")
        if self.step is None:
            with serial_blas():
                stiffness = max(0.0, -float(np.linalg.eigvalsh(weights)[0]))
            step = 1 / (1 + _STIFFNESS_SHARE * stiffness)
        else:
            step = _as_positive(as_number(self.step, "step", self.tau), "step") / float(self.tau)
        return Flow(weights, biases, step, as_number(self.tol, "tol", 1))

    def relax(self, states: Any, *, details: bool = False) -> Any:
        """The state that each start settles in.

        Parameters
        ----------
        states : array of shape (n_starts, n_units) or (n_units,)
            Within the activation's range. Add noise to a start that favours no solution, because
            it may rest on a saddle.
        details : bool, default False

        Returns
        -------
        ndarray
            Of the same shape. With `details`, a named tuple of `states`, `n_steps` and
            `converged`, each with an entry for each start.
        """
        details, max_steps = as_flag(details, "details"), as_count(self.max_steps, "max_steps")
        flow, (centre, radius) = self._flow(), self._range()
        centred, rows, is_flat = self._centred(states, len(flow.weights))
        potentials = np.arctanh(centred.clip(-_BELOW_ONE, _BELOW_ONE))
        n_steps, converged = relax(flow, potentials, max_steps)
        if not details and not converged.all():
            cure = "raise max_steps or width" + ("" if self.step is None else ", or lower step")
            message = f"{(~converged).sum()} starts had not settled after {max_steps} steps: {cure}"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        ends = (centre + radius * np.tanh(potentials)).astype(result_type(rows))
        found = Relaxation(*(part[0] if is_flat else part for part in (ends, n_steps, converged)))
        return found if details else found.states

    def energy(self, states: Any) -> Any:
        """For each row v, or one flat state: ``-v @ weights @ v / 2 - inputs @ v``, plus the leak.

        The leak is the inverse activation's integral from mid-range to each unit, over `tau`.
        """
        (weights, inputs, leak), (centre, radius) = self._terms(), self._range()
        centred, _, is_flat = self._centred(states, len(weights))
        v, integrals = centre + radius * centred, -(entr(1 + centred) + entr(1 - centred)) / 2
        with serial_blas():
            drives = v @ weights / 2 + inputs
        energies = (leak * radius * integrals - v * drives).sum(axis=1)
        return energies[0] if is_flat else energies
