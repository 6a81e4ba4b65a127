"""Random bits inside kernels, from a counter, so that no state is kept or shared."""

from numba import types

from fastpr._core.simd import Value, traced

GOLDEN = 0x9E3779B97F4A7C15 - 2**64  # the step between a stream's counters
_MIXERS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1))


def mixed(bits: Value) -> Value:
    """The output function of Steele, Lea and Flood's SplitMix64."""
    for shift, factor in _MIXERS:
        bits = (bits ^ (bits >> shift) & (2 ** (64 - shift) - 1)) * factor
    return bits


@traced(types.uint64)
def random_bits(counter: Value) -> Value:
    return mixed(counter * GOLDEN)
