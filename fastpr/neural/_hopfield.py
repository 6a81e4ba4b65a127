"""`Hopfield`, the discrete network."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastpr._core.by_name import by_name, names_of
from fastpr._core.checks import (
    Array,
    as_choice,
    as_count,
    as_flag,
    as_number,
    as_weights,
    frozen,
    result_type,
)
from fastpr._core.seeds import random_source, require_random_state
from fastpr.neural import _storage as storage
from fastpr.neural._memory import AssociativeMemory
from fastpr.neural._recall import Plan, Recall, energies_of, settle
from fastpr.neural._spins import pack_patterns, unpack
from fastpr.neural._sweep import Net, Step


class Hopfield(AssociativeMemory):
    """An associative memory of patterns of +1 and -1, recalled from noisy or partial cues.

    A unit takes the sign of its field, ``weights_ @ state - thresholds``. It keeps its state if
    the field is zero, or zero but for rounding.

    Parameters
    ----------
    rule : {"hebb", "projection", "storkey"}, default "hebb"
        Of n units, these hold about 0.138 n random patterns, fewer than n independent ones, and
        n / sqrt(2 ln n) random ones.
    update : {"async", "sync"}, default "async"
        One unit at a time, which reaches a fixed point, or all at once, which can also end in a
        cycle of two states.
    order : {"sequential", "random"}, default "sequential"
        Of the units in an asynchronous sweep. "random" shuffles them for each sweep.
    thresholds : float or array of shape (n_units,), default 0
    temperature : float or sequence of floats, default 0
        Above zero, a unit becomes +1 with probability 1 / (1 + exp(-2 field / temperature)), and
        all `max_sweeps` are run. A sequence is for the first sweeps, and the rest are cold.
    max_sweeps : int, default 100
    random_state : int, RandomState or Generator, optional
        A cue's noise depends only on this and on its row number.

    Attributes
    ----------
    weights_ : ndarray of shape (n_units, n_units)
        Symmetric, with a zero diagonal. It is built on each access, because recall does not need
        it, and is read-only: pass an edited copy to `set_weights`.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> from fastpr.neural import Hopfield
    >>> memory = Hopfield().fit([[1, 1, 1, -1, -1, -1], [1, -1, 1, -1, 1, -1]])
    >>> memory.recall([1, 1, 0, 0, -1, -1])
    array([ 1.,  1.,  1., -1., -1., -1.])
    """

    __module__ = "fastpr.neural"  # a pickle names only public modules

    def __init__(
        self,
        rule: str = "hebb",
        update: str = "async",
        *,
        order: str = "sequential",
        thresholds: Any = 0.0,
        temperature: Any = 0.0,
        max_sweeps: int = 100,
        random_state: Any = None,
    ) -> None:
        self._keep_params(locals())

    def fit(self, patterns: Any, y: None = None) -> Self:
        """Store the rows of `patterns`, which hold +1 and -1, or True and False."""
        rule = as_choice(self.rule, "rule", ("hebb", "projection", "storkey"))
        packed, units = pack_patterns(patterns, "patterns")
        if rule == "storkey":
            return self._store(storage.storkey(packed, units), patterns, rule)
        store = storage.hebb if rule == "hebb" else storage.projection
        return self._store(store(packed, units, packed, units), patterns, rule)

    def set_weights(self, weights: Any) -> Self:
        """In place of `fit`, use a symmetric matrix with a zero diagonal."""
        matrix = storage.symmetric_weights(weights)
        if matrix.diagonal().any():
            raise ValueError("weights must have a zero diagonal: use np.fill_diagonal(weights, 0)")
        return self._store(storage.with_clear_fields(storage.dense(matrix)), weights, None)

    def _store(self, net: Net, source: Any, rule: str | None) -> Self:
        # Bad parameters are refused now, and not at the first recall.
        self._plan(net, by_name(self.thresholds, names_of(source), "thresholds"))
        return self._keep(net, source, len(net.table), rule)

    @property
    def weights_(self) -> Array:
        weights = storage.weights_of(self._net(), self.n_features_in_)
        np.fill_diagonal(weights, 0)
        return frozen((weights + weights.T) / 2)

    def _temperatures(self, max_sweeps: int, scale: float) -> Array:
        """Those of the sweeps that are not left to settle."""
        if np.isscalar(self.temperature) or self.temperature is None:
            temperature = as_number(self.temperature, "temperature", 1e250)
            return np.broadcast_to(temperature * scale, max_sweeps) if temperature else np.empty(0)
        count = np.size(self.temperature)
        if count > max_sweeps:
            raise ValueError(f"temperature has {count} entries: raise max_sweeps to more than that")
        return as_weights(self.temperature, count, "temperature", start=0) * scale

    def _plan(self, net: Net, thresholds: Any) -> Plan:
        is_async = as_choice(self.update, "update", ("async", "sync")) == "async"
        is_shuffled = as_choice(self.order, "order", ("sequential", "random")) == "random"
        if is_shuffled and not is_async:
            raise ValueError("order='random' needs update='async': synchronous units have no order")
        units, max_sweeps = len(net.table), as_count(self.max_sweeps, "max_sweeps")
        thresholds = storage.per_unit(thresholds, units, "thresholds", net.scale)
        if net.keys is None and thresholds.any():
            storage.require_clear_thresholds(net, thresholds)
        step = Step(thresholds, np.arange(units), is_async)
        temperatures = self._temperatures(max_sweeps, net.scale)
        require_random_state(self.random_state)
        random = random_source(self.random_state) if is_shuffled or len(temperatures) else None
        return Plan(step, max_sweeps, temperatures, is_shuffled, random)

    def recall(self, cues: Any, *, details: bool = False) -> Any:
        """The state that each cue settles in.

        Parameters
        ----------
        cues : array of shape (n_cues, n_units) or (n_units,)
            Of +1 and -1, or bool. Unknown units are 0 or masked, and stay 0 only while their
            field is zero. Known units are free to change.
        details : bool, default False

        Returns
        -------
        ndarray
            Of the cues' shape. With `details`, a named tuple with an entry for each cue in:
            `states`; `n_sweeps`, counting the one that found the end; `converged`, for a fixed
            point; `cycled`, for a two-cycle, of which `states` has one side; and `energies`, the
            cue's and then that after each sweep, with the last repeated once a cue has ended.
        """
        net, details = self._net(), as_flag(details, "details")
        packed, rows, is_flat = self._cues(cues, "cues")
        plan = self._plan(net, self._by_unit(self.thresholds, "thresholds"))
        found = settle(net, plan, packed, details)
        states = unpack(found.states, rows.shape[1], result_type(rows))
        if details:
            found = found._replace(states=states)
            return Recall(*(part[0] for part in found)) if is_flat else found
        moving = len(rows) - np.count_nonzero(found.converged | found.cycled)
        if moving and len(plan.temperatures) < plan.max_sweeps:
            message = f"{moving} cues had not settled after {plan.max_sweeps} sweeps"
            warnings.warn(f"{message}: raise max_sweeps", ConvergenceWarning, stacklevel=2)
        return states[0] if is_flat else states

    def energy(self, states: Any) -> Any:
        """``-s @ weights_ @ s / 2 + thresholds @ s`` for each row s, or for one flat state."""
        net = self._net()
        packed, _, is_flat = self._cues(states, "states")
        plan = self._plan(net, self._by_unit(self.thresholds, "thresholds"))
        energies = energies_of(net, plan.step.thresholds, packed)
        return energies[0] if is_flat else energies
