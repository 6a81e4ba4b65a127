"""The vector code that applies a shear (see `shears`) to a panel of rows."""

from collections.abc import Iterator
from typing import NamedTuple

from fastpr._core.simd import (
    F64,
    Field,
    Memory,
    Value,
    Variable,
    call,
    full,
    loop,
    when,
    where,
)
from fastpr._core.tile import panel_lanes

_HUGE_TERMS = 32  # times those of an ordinary row
_HUGE_VALUE = 2.0**30  # times an ordinary row's
_SMALL_TERM = 2.0**-20  # of all the terms together


class Shear(NamedTuple):
    """Sparse weights times x, summed in twice the precision (Ogita, Rump and Oishi's Dot2).

    Huge values that cancel to within `tolerance` of their size count as that times their tilts.
    """

    centre: Field  # an ordinary row. It is not subtracted, because that would round the terms
    weights: Field  # those that are not zero, output by output
    constants: Field  # zeros, one for each output
    tilts: Field  # by feature
    shifts: Field  # by feature: they are taken from the values first
    tolerance: Field  # (1,)
    features: Field  # of each weight
    starts: Field  # of each output's weights, and then the end

    def _terms(self, panel: Memory, output: Value) -> Iterator[tuple[Value, Value, Value]]:
        """For each of its weights: the feature, the rows' values, and the weight."""
        lanes = panel_lanes(panel)
        for at in loop(self.starts[output], self.starts[output + 1]):
            feature = self.features[at]
            yield (
                feature,
                panel.load(feature * lanes, lanes) - self.shifts[feature],
                self.weights[at],
            )

    def _without_rounding(self, panel: Memory, output: Value, total: Value, size: Value) -> Value:
        rest = Variable(full(0, F64, total.lanes))
        for feature, values, weight in self._terms(panel, output):
            term = values * weight
            is_ordinary = abs(values) <= abs(self.centre[feature]) * _HUGE_VALUE
            is_small = is_ordinary & (abs(term) < size * _SMALL_TERM)
            rest.value += where(is_small, term, term * self.tilts[feature])
        return where(abs(total - rest.value) <= size * self.tolerance[0], rest.value, total)

    def evaluate(self, panel: Memory, out: Memory) -> None:
        lanes = panel_lanes(panel)
        for output in loop(0, self.constants.size):
            total, lost, size = (Variable(full(0, F64, lanes)) for _ in range(3))
            usual = Variable(full(0, F64))
            for feature, values, weight in self._terms(panel, output):
                term = values * weight
                rounded = total.value + term
                taken = rounded - total.value
                lost.value += (total.value - (rounded - taken)) + (term - taken)
                lost.value += call("llvm.fma", values, weight, -term)
                total.value = rounded
                size.value += abs(term)
                usual.value += abs(self.centre[feature] * weight)
            total.value += lost.value
            is_huge = size.value > usual.value * _HUGE_TERMS
            has_cancelled = is_huge & (abs(total.value) < size.value * _SMALL_TERM)
            with when(has_cancelled.any()):
                mended = self._without_rounding(panel, output, total.value, size.value)
                total.value = where(has_cancelled, mended, total.value)
            out.store(output * lanes, total.value)
