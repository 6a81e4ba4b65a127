"""Vector logarithms and exponentials. LLVM's own compile to one scalar call a lane.

`exp`, `expm1`, `log` and `tanh` are within 4 units in the last place over their whole range.
`log2` and `exp2` save the steps that their callers' ranges do not need.
"""

import math
from collections.abc import Sequence

from fastpr._core.simd import (
    F32,
    I32,
    I64,
    Element,
    Value,
    call,
    full,
    maximum,
    minimum,
    muladd,
    where,
)

# ln 2 in two parts. The first is so short that its product with any exponent is exact.
_LN2 = {23: (0.693359375, -2.1219444005469057e-4), 52: (0.6931471803691238, 1.9082149292705877e-10)}


def _format(value: Value) -> tuple[Element, int, int]:
    """The integer type of equal width, the mantissa's bits and the exponent's bias."""
    return (I32, 23, 127) if value.element == F32 else (I64, 52, 1023)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = full(coefficients[-1], x.element, x.lanes)
    for coefficient in coefficients[-2::-1]:
        result = muladd(result, x, coefficient)
    return result


def _log_parts(x: Value) -> tuple[Value, Value]:
    """e and s, where x = 2^e (1 + s) / (1 - s) and |s| < 0.172."""
    integer, mantissa_bits, _ = _format(x)
    bits = x.view(integer)
    exponent = (bits - full(math.sqrt(0.5), x.element).view(integer)) >> mantissa_bits
    m = (bits - (exponent << mantissa_bits)).view(x.element)
    return exponent.astype(I32).astype(x.element), (m - 1) / (m + 1)


def log2(x: Value) -> Value:
    """For positive normal `x`. Zero gives minus the exponent's bias."""
    exponent, s = _log_parts(x)
    atanh_series = [2 / math.log(2) / (2 * n + 1) for n in range(4 if x.element == F32 else 9)]
    return muladd(s, _polynomial(s * s, atanh_series), exponent)


def log(x: Value) -> Value:
    _, mantissa_bits, bias = _format(x)
    is_subnormal, (high, low) = x < 2.0 ** (1 - bias), _LN2[mantissa_bits]
    exponent, s = _log_parts(where(is_subnormal, x * 2.0**mantissa_bits, x))
    exponent = where(is_subnormal, exponent - mantissa_bits, exponent)
    tail = _polynomial(s * s, [2 / (2 * n + 1) for n in range(1, 5 if bias == 127 else 11)])
    result = muladd(exponent, high, muladd(s, 2, muladd(s * s * s, tail, exponent * low)))
    result = where(x < math.inf, result, x)
    return where(x <= 0, where(x < 0, full(math.nan, x.element), -math.inf), result)


def _rounded(x: Value) -> tuple[Value, Value]:
    """The nearest whole number n, and 2^n: zero just below the normal range, infinity above."""
    integer, mantissa_bits, bias = _format(x)
    rounder = 1.5 * 2.0**mantissa_bits + bias  # the sum's low bits are the biased exponent
    shifted = x + rounder
    return shifted - rounder, (shifted.view(integer) << mantissa_bits).view(x.element)


def exp2(x: Value) -> Value:
    """Gives zero below the normal range, and infinity above it."""
    bias = _format(x)[2]
    x = minimum(maximum(x, -bias), bias + 1)
    whole, power_of_two = _rounded(x)
    series = [math.log(2) ** n / math.factorial(n) for n in range(8 if bias == 127 else 13)]
    return _polynomial(x - whole, series) * power_of_two


def _clipped(x: Value, low: float, high: float) -> Value:
    """NaN stays NaN."""
    return where(x < low, low, where(x > high, high, x))


def _exp_fraction(x: Value, whole: Value) -> Value:
    """exp(x) / 2^whole - 1, by Cody and Waite's reduction."""
    high, low = _LN2[_format(x)[1]]
    rest = muladd(whole, -low, muladd(whole, -high, x))
    series = [1 / math.factorial(n) for n in range(2, 8 if x.element == F32 else 14)]
    return muladd(rest * rest, _polynomial(rest, series), rest)


def exp(x: Value) -> Value:
    _, mantissa_bits, bias = _format(x)
    x = _clipped(x, -(bias + mantissa_bits + 2) * math.log(2), (bias + 2) * math.log(2))
    whole = _rounded(x * (1 / math.log(2)))[0]
    half, first = _rounded(whole * 0.5)  # in two factors, each of which is a normal number
    return muladd(_exp_fraction(x, whole), first, first) * _rounded(whole - half)[1]


def expm1(x: Value) -> Value:
    """exp(x) - 1, for x up to 80. Beyond that it stays at its value there."""
    x = _clipped(x, -80, 80)
    whole, power_of_two = _rounded(x * (1 / math.log(2)))
    return muladd(_exp_fraction(x, whole), power_of_two, power_of_two - 1)


def tanh(x: Value) -> Value:
    grown = expm1(abs(x) * 2)
    return call("llvm.copysign", grown / (grown + 2), x)
