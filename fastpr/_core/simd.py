"""Portable SIMD: Python functions that are traced into LLVM's generic vector code.

A function under `@traced` runs once, while numba compiles the kernel that calls it. Its arrays
arrive as `Memory` and its numbers as `Value`, and each operation on them emits an instruction.
So Python's own `for` and `if` unroll and specialise, while `loop`, `strips` and `when` emit
run-time control flow. A result that outlives one of those is kept in a `Variable`.

No operation carries a fast-math flag: the order written is the order computed.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, config, types
from numba.extending import intrinsic

from fastpr._core.target import REGISTER_BYTES

Element: TypeAlias = Any  # one of the LLVM scalar types below
Operand: TypeAlias = "Value | float"
# A field of a named tuple: an array or a number in Python, `Memory` or `Value` when traced.
Field: TypeAlias = Any

BOOL, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
_BY_RANK = (BOOL, I16, I32, I64, F32, F64)
_LINE_BYTES, _AHEAD_BYTES = 64, 4096

# numba compiles under one global lock, so one trace runs at a time.
_context: Any = None
_builder: Any = None


def bit_width(element: Element) -> int:
    return 32 if element == F32 else 64 if element == F64 else int(element.width)


def register_lanes(element: Element) -> int:
    return 8 * REGISTER_BYTES // bit_width(element)


def _shaped(element: Element, lanes: int) -> Any:
    return ir.VectorType(element, lanes) if lanes else element


def _arithmetic(integer: str, floating: str, swap: bool = False) -> Callable[[Any, Operand], Value]:
    def operate(self: Value, other: Operand) -> Value:
        a, b = align(other, self) if swap else align(self, other)
        return Value(getattr(_builder, floating if a.is_float else integer)(a.raw, b.raw))

    return operate


def _comparison(symbol: str) -> Callable[[Any, Operand], Value]:
    def compare(self: Value, other: Operand) -> Value:
        a, b = align(self, other)
        emit = _builder.fcmp_ordered if a.is_float else _builder.icmp_signed
        return Value(emit(symbol, a.raw, b.raw))

    return compare


class Value:
    """A scalar (`lanes` is 0) or a vector of any length, which LLVM splits into registers."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw
        self.lanes: int = getattr(raw.type, "count", 0)
        self.element: Element = raw.type.element if self.lanes else raw.type
        self.is_float = self.element in (F32, F64)

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", swap=True)
    # Unsigned, because only sizes and positions are divided.
    __floordiv__, __mod__ = _arithmetic("udiv", ""), _arithmetic("urem", "")
    __and__ = _arithmetic("and_", "")
    __or__ = _arithmetic("or_", "")
    __xor__ = _arithmetic("xor", "")
    __lshift__, __rshift__ = _arithmetic("shl", ""), _arithmetic("ashr", "")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known while compiling: use when() or where()")

    def __neg__(self) -> Value:
        return Value(_builder.fneg(self.raw)) if self.is_float else 0 - self

    def __invert__(self) -> Value:
        return Value(_builder.not_(self.raw))

    def __abs__(self) -> Value:
        return call("llvm.fabs", self)

    def astype(self, element: Element) -> Value:
        if element == self.element:
            return self
        wider = bit_width(element) > bit_width(self.element)
        if element in (F32, F64):
            name = ("fpext" if wider else "fptrunc") if self.is_float else "sitofp"
        else:
            name = "fptosi" if self.is_float else "sext" if wider else "trunc"
        if self.element == BOOL:
            name = "uitofp" if name == "sitofp" else "zext"
        return Value(getattr(_builder, name)(self.raw, _shaped(element, self.lanes)))

    def view(self, element: Element) -> Value:
        """The same bits as another type."""
        lanes = self.lanes * bit_width(self.element) // bit_width(element)
        return Value(_builder.bitcast(self.raw, _shaped(element, lanes)))

    def pick(self, order: Sequence[int], other: Value | None = None) -> Value:
        """The lanes at `order`, where those of `other` follow this vector's."""
        positions = ir.Constant(ir.VectorType(I32, len(order)), list(order))
        second = self if other is None else other
        return Value(_builder.shuffle_vector(self.raw, second.raw, positions))

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine the lanes pairwise into a scalar."""
        if self.lanes == 1:
            return Value(_builder.extract_element(self.raw, I32(0)))
        low, high = split(self, self.lanes // 2)
        return combine(low, high).fold(combine)

    def sum(self) -> Value:
        return self.fold(Value.__add__)

    def bits(self) -> Value:
        """A mask as an integer, with lane 0 in the lowest bit."""
        return Value(_builder.zext(_builder.bitcast(self.raw, ir.IntType(self.lanes)), I64))

    def any(self) -> Value:
        whole = ir.IntType(self.lanes)
        return Value(_builder.icmp_unsigned("!=", _builder.bitcast(self.raw, whole), whole(0)))


def full(value: Operand, element: Element, lanes: int = 0) -> Value:
    """`value` converted to `element` and, if it is a scalar, repeated over `lanes`."""
    if not isinstance(value, Value):
        number = float(value) if element in (F32, F64) else int(value)
        value = Value(ir.Constant(element, number))
    value = value.astype(element)
    if value.lanes or not lanes:
        return value
    empty = ir.Constant(ir.VectorType(element, 1), ir.Undefined)
    return Value(_builder.insert_element(empty, value.raw, I32(0))).pick([0] * lanes)


def align(*operands: Operand) -> list[Value]:
    """Give the operands one type. Vectors outrank scalars, and scalars outrank constants."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    leaders = [value for value in values if value.lanes] or values
    element = max((value.element for value in leaders), key=_BY_RANK.index, default=I64)
    return [full(operand, element, leaders[0].lanes if leaders else 0) for operand in operands]


def iota(element: Element, lanes: int) -> Value:
    return Value(ir.Constant(ir.VectorType(element, lanes), list(range(lanes))))


def stack(scalars: Sequence[Value]) -> Value:
    raw = ir.Constant(ir.VectorType(scalars[0].element, len(scalars)), ir.Undefined)
    for lane, scalar in enumerate(scalars):
        raw = _builder.insert_element(raw, scalar.raw, I32(lane))
    return Value(raw)


def split(vector: Value, lanes: int) -> list[Value]:
    return [vector.pick(range(at, at + lanes)) for at in range(0, vector.lanes, lanes)]


def join(vectors: Sequence[Value]) -> Value:
    """Undo `split`, for a power of two of vectors."""
    if len(vectors) == 1:
        return vectors[0]
    low, high = join(vectors[: len(vectors) // 2]), join(vectors[len(vectors) // 2 :])
    return low.pick(range(2 * low.lanes), high)


def _call(name: str, result: Any, arguments: Sequence[Any]) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(_builder.module, signature, name)
    return _builder.call(function, arguments)


def _suffix(element: Element, lanes: int) -> str:
    return (f"v{lanes}" if lanes else "") + str(element.intrinsic_name)


def call(name: str, *operands: Operand) -> Value:
    """An LLVM intrinsic whose operands and result share one type."""
    values = align(*operands)
    name = f"{name}.{_suffix(values[0].element, values[0].lanes)}"
    return Value(_call(name, values[0].raw.type, [value.raw for value in values]))


def call_exactly(name: str, like: Value, *operands: Value) -> Value:
    """An LLVM intrinsic by its full name, whose result has the type of `like`."""
    return Value(_call(name, like.raw.type, [operand.raw for operand in operands]))


def where(condition: Value, yes: Operand, no: Operand) -> Value:
    a, b = (full(value, value.element, condition.lanes) for value in align(yes, no))
    return Value(_builder.select(condition.raw, a.raw, b.raw))


def minimum(a: Value, b: Operand) -> Value:
    return where(a < b, a, b)


def maximum(a: Value, b: Operand) -> Value:
    return where(a > b, a, b)


def muladd(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c, fused where the CPU can."""
    return call("llvm.fmuladd", a, b, c)


def sqrt(value: Value) -> Value:
    return call("llvm.sqrt", value)


def argmin(size: Value, values_at: Callable[[Value, Value | None], Value], lanes: int) -> Value:
    """The first position of the least value, or 0 if none is below infinity."""
    least, place = Variable(full(math.inf, F64, lanes)), Variable(full(0, I64, lanes))
    for at, mask in strips(size, lanes):
        values = values_at(at, mask)
        lower = values < least.value if mask is None else (values < least.value) & mask
        least.value, place.value = where(lower, values, least.value), where(lower, at, place.value)
    is_least = least.value.equals(least.value.fold(minimum))
    return where(is_least, place.value + iota(I64, lanes), size).fold(minimum)


def lowest_bit(bits: Value) -> Value:
    return call_exactly("llvm.cttz.i64", bits, bits, full(0, BOOL))


class Variable:
    """A value that changes inside `loop` or `when`. LLVM keeps it in registers."""

    def __init__(self, initial: Value) -> None:
        self._slot = cgutils.alloca_once(_builder, initial.raw.type)
        self._like = initial
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(_builder.load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        _builder.store(full(new, self._like.element, self._like.lanes).raw, self._slot)


def when(condition: Value) -> AbstractContextManager[Any]:
    return _builder.if_then(condition.raw)


def loop(start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
    """A run-time `range` with a positive step. The body is traced once."""
    limits = [full(limit, I64).raw for limit in (start, stop, step)]
    with cgutils.for_range_slice(_builder, *limits) as (position, _):
        yield Value(position)


def strips(size: Value, lanes: int) -> Iterator[tuple[Value, Value | None]]:
    """Cover `size` items with (position, mask): whole vectors unmasked, then the ragged end."""
    whole = size - size % lanes
    for at in loop(0, whole, lanes):
        yield at, None
    with when(whole < size):
        yield whole, iota(I32, lanes) < size - whole


class Memory:
    """A C-ordered array, addressed by flat position."""

    def __init__(self, array_type: Any, raw: Any) -> None:
        if array_type.layout != "C":
            raise TypeError("traced code takes C-ordered arrays only")
        array = _context.make_array(array_type)(_context, _builder, raw)
        self._stored = self.element = _context.get_data_type(array_type.dtype)
        # Integers of 8 and 16 bits are only ever data to read. They load as float32.
        self._widen = "sitofp" if getattr(array_type.dtype, "signed", False) else "uitofp"
        if isinstance(array_type.dtype, types.Integer) and bit_width(self._stored) <= 16:
            self.element = F32
        self.shape = [Value(size) for size in cgutils.unpack_tuple(_builder, array.shape)]
        self.size = Value(array.nitems)
        self._data = array.data

    def _address(self, at: Operand, lanes: int = 0, mask: Value | None = None) -> Any:
        at = full(at, I64)
        if getattr(config, "BOUNDSCHECK", False):  # numba's own checks do not see these accesses
            places = iota(I64, max(lanes, 1)) + at
            outside = (places < 0) | (places >= self.size)
            with when((outside if mask is None else outside & mask).any()):
                _context.call_conv.return_user_exc(_builder, IndexError, ("out of bounds",))
        pointer = _builder.gep(self._data, [at.raw])
        return _builder.bitcast(pointer, _shaped(self._stored, lanes).as_pointer())

    def _widened(self, raw: Any, lanes: int = 0) -> Value:
        if self._stored == self.element:
            return Value(raw)
        return Value(getattr(_builder, self._widen)(raw, _shaped(self.element, lanes)))

    def __getitem__(self, at: Operand) -> Value:
        return self._widened(_builder.load(self._address(at)))

    def __setitem__(self, at: Operand, value: Operand) -> None:
        _builder.store(full(value, self.element).raw, self._address(at))

    def get(self, at: Value, default: Operand) -> Value:
        """The item at `at`, or `default` if the array is empty. Spares a compilation."""
        result = Variable(full(default, self.element))
        with when(self.size > 0):
            result.value = self[at]
        return result.value

    def load(self, at: Operand, lanes: int, mask: Value | None = None) -> Value:
        """Consecutive items. Lanes outside `mask` are not read, and hold zero."""
        address = self._address(at, lanes, mask)
        zero = ir.Constant(_shaped(self._stored, lanes), None)
        if mask is None:
            return self._widened(_builder.load(address, align=1), lanes)
        name = f"llvm.masked.load.{_suffix(self._stored, lanes)}.p0"
        return self._widened(_call(name, zero.type, [address, I32(1), mask.raw, zero]), lanes)

    def store(self, at: Operand, vector: Value, mask: Value | None = None) -> None:
        address, raw = self._address(at, vector.lanes, mask), vector.astype(self.element).raw
        if mask is None:
            _builder.store(raw, address, align=1)
        else:
            name = f"llvm.masked.store.{_suffix(self.element, vector.lanes)}.p0"
            _call(name, ir.VoidType(), [raw, address, I32(1), mask.raw])

    def gather(self, places: Value) -> Value:
        return stack([self[place.sum()] for place in split(places, 1)])

    def or_else(self, condition: Value, other: Memory) -> Memory:
        """This array if the condition holds, and otherwise another of its shape and type."""
        chosen = copy.copy(self)
        chosen._data = _builder.select(condition.raw, self._data, other._data)
        return chosen

    def append(self, count: Variable, vector: Value, mask: Value, exact: bool = False) -> None:
        """Add the lanes in `mask` to a list of `count` items.

        Unless `exact`, it writes a whole vector, so the list needs that much spare room.
        """
        if REGISTER_BYTES < 64:  # no instruction compresses, so lanes go one by one, unbranched
            bits, discard = mask.bits(), cgutils.alloca_once(_builder, self.element)
            for lane, item in enumerate(split(vector.astype(self.element), 1)):
                kept = (bits >> lane) & 1
                address = self._address(count.value, mask=full(kept, BOOL, 1))
                if exact:
                    address = _builder.select(kept.astype(BOOL).raw, address, discard)
                _builder.store(item.sum().raw, address)
                count.value += kept
            return
        added = call("llvm.ctpop", mask.bits())
        name = f"llvm.experimental.vector.compress.{_suffix(vector.element, vector.lanes)}"
        packed = call_exactly(name, vector, vector, mask, full(0, vector.element, vector.lanes))
        self.store(count.value, packed, iota(I32, vector.lanes) < added if exact else None)
        count.value += added

    def prefetch(self, at: Value) -> None:
        """Start to bring an item into the second-level cache. Any position is safe."""
        address = _builder.bitcast(_builder.gep(self._data, [at.raw]), cgutils.voidptr_t)
        _call("llvm.prefetch.p0", ir.VoidType(), [address, I32(0), I32(2), I32(1)])

    def read_ahead(self, at: Value, items: int = 1) -> None:
        """For a pass in order that has come to these items, prefetch as many further on.

        Left to the CPU's own prefetching, a pass over memory takes up to twice as long.
        """
        size = bit_width(self._stored) // 8
        for line in range(0, items * size, _LINE_BYTES):
            self.prefetch(at + (_AHEAD_BYTES + line) // size)


def _wrap(kind: Any, raw: Any) -> Any:
    if isinstance(kind, types.Array):
        return Memory(kind, raw)
    if isinstance(kind, types.Tuple | types.UniTuple | types.NamedTuple | types.NamedUniTuple):
        items = map(_wrap, kind.types, cgutils.unpack_tuple(_builder, raw, len(kind)))
        return getattr(kind, "instance_class", lambda *fields: fields)(*items)
    return None if isinstance(kind, types.NoneType) else Value(raw)


def traced(returns: Any = types.none) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function of `Value` and `Memory` callable from kernels, giving a `returns` scalar."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def emit(context: Any, builder: Any, signature: Any, raws: Any) -> Any:
            global _context, _builder
            _context, _builder = context, builder
            result = function(*_wrap(signature.args[0], raws[0]))
            if result is None:
                return context.get_dummy_value()
            return result.astype(context.get_value_type(returns)).raw

        def define(_typing_context: Any, *kinds: Any) -> Any:
            return returns(types.StarArgTuple.from_types(kinds)), emit

        define.__name__ = function.__name__
        return intrinsic(define)

    return decorate


prefetch, read_ahead = traced()(Memory.prefetch), traced()(Memory.read_ahead)
