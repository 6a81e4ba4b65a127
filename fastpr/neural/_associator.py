"""`HeteroAssociator`."""

from typing import Any, Self

import numpy as np

from fastpr._core.checks import Array, as_choice, frozen, result_type
from fastpr.neural import _storage as storage
from fastpr.neural._memory import AssociativeMemory
from fastpr.neural._spins import pack_patterns, unknown_states, unpack
from fastpr.neural._sweep import Step, sweep


class HeteroAssociator(AssociativeMemory):
    """A memory of pairs of patterns, which recalls an output as ``sign(weights_ @ input)``.

    An output unit whose field is zero, or zero but for rounding, is 0: undecided.

    Parameters
    ----------
    rule : {"hebb", "projection"}, default "hebb"
        "hebb" has the weights ``outputs.T @ inputs / n_inputs``, and suits inputs that are nearly
        orthogonal. "projection" has ``outputs.T @ pinv(inputs.T)``, and recalls every pair
        exactly if the inputs are linearly independent.

    Attributes
    ----------
    weights_ : ndarray of shape (n_outputs, n_inputs)
        Read-only, and built on each access, because recall does not need it.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> from fastpr.neural import HeteroAssociator
    >>> memory = HeteroAssociator().fit([[1, 1, -1, -1], [1, -1, 1, -1]], [[1, -1], [-1, -1]])
    >>> memory.recall([1, 1, 0, -1])
    array([ 1., -1.])
    """

    __module__ = "fastpr.neural"  # a pickle names only public modules

    def __init__(self, rule: str = "hebb") -> None:
        self.rule = rule

    def fit(self, inputs: Any, outputs: Any) -> Self:
        """Store each row of `inputs` with that of `outputs`. Both hold +1 and -1, or bool."""
        is_hebb = as_choice(self.rule, "rule", ("hebb", "projection")) == "hebb"
        (X, n_in), (Y, n_out) = pack_patterns(inputs, "inputs"), pack_patterns(outputs, "outputs")
        if len(X) != len(Y):
            raise ValueError(
                f"inputs has {len(X)} rows and outputs {len(Y)}, but they must pair up. For one "
                "output unit, use outputs.reshape(-1, 1)"
            )
        net = (storage.hebb if is_hebb else storage.projection)(X, n_in, Y, n_out)
        return self._keep(net, inputs, n_in, self.rule)

    @property
    def weights_(self) -> Array:
        return frozen(storage.weights_of(self._net(), self.n_features_in_))

    def recall(self, cues: Any) -> Array:
        """The output for each row of `cues`, or for one flat cue. Unknowns are 0 or masked."""
        net = self._net()
        packed, rows, is_flat = self._cues(cues, "cues")
        units = len(net.table)
        states = unknown_states(len(rows), units)
        sweep(net, Step(np.zeros(units), np.arange(units)), packed, np.arange(len(rows)), states)
        outputs = unpack(states, units, result_type(rows))
        return outputs[0] if is_flat else outputs
