"""Explicit SIMD for Numba: `@emitted` functions run at compile time and write vector instructions.

LLVM's own vectoriser does not keep a block of accumulators in registers, which is where the speed of a pair sum
lies. The vectors here are LLVM's portable ones; it splits a wide one over as many registers as the CPU needs.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
# Four rows of a panel must fit in half of the registers: 16 of 32, or 8 of AVX2's 16.
PANEL_BYTES = 256 if REGISTER_BYTES == 64 else 64

_INDEX = ir.IntType(32)


def _element(kind: Any) -> Any:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _bits(kind: Any) -> int:
    element = _element(kind)
    return int(element.width) if isinstance(element, ir.IntType) else 32 if element == ir.FloatType() else 64


class Value:
    """A scalar or vector in the code being written. Scalars and Python numbers broadcast."""

    def __init__(self, builder: Any, raw: Any) -> None:
        self.builder, self.raw = builder, raw
        self.lanes: int = raw.type.count if isinstance(raw.type, ir.VectorType) else 0
        self.bits = _bits(raw.type)
        self.is_float = not isinstance(_element(raw.type), ir.IntType)

    def _wrap(self, raw: Any) -> "Value":
        return Value(self.builder, raw)

    def _retyped(self, element: Any) -> Any:
        return ir.VectorType(element, self.lanes) if self.lanes else element

    def like(self, other: "Value | float") -> "Value":
        """`other`, with this value's type and width."""
        if not isinstance(other, Value):
            other = self._wrap(_element(self.raw.type)(float(other) if self.is_float else other))
        return other.broadcast(self.lanes) if self.lanes and not other.lanes else other

    def broadcast(self, lanes: int) -> "Value":
        one = self.builder.insert_element(ir.VectorType(self.raw.type, 1)(ir.Undefined), self.raw, _INDEX(0))
        return self._wrap(one).pick([0] * lanes)

    def _binary(self, operation: str, other: "Value | float", flags: Sequence[str] = ()) -> "Value":
        left = other.like(self) if isinstance(other, Value) else self
        return self._wrap(getattr(self.builder, operation)(left.raw, left.like(other).raw, flags=flags))

    def __add__(self, other: "Value | float") -> "Value":
        return self._binary("fadd", other, ["contract"]) if self.is_float else self._binary("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._binary("fsub", other, ["contract"]) if self.is_float else self._binary("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        # Reassociation lets LLVM gather a chain of constant factors into one, outside the loop.
        return (
            self._binary("fmul", other, ["contract", "reassoc", "nsz"]) if self.is_float else self._binary("mul", other)
        )

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._binary("fdiv", other)

    def __neg__(self) -> "Value":
        return self * -1

    def __and__(self, other: "Value | int") -> "Value":
        return self._binary("and_", other)

    def __lshift__(self, other: int) -> "Value":
        return self._binary("shl", other)

    def __rshift__(self, other: int) -> "Value":
        return self._binary("ashr", other)

    def compare(self, relation: str, other: "Value | float") -> "Value":
        left = other.like(self) if isinstance(other, Value) else self
        compare = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self._wrap(compare(relation, left.raw, left.like(other).raw))

    def unless(self, condition: "Value", other: "Value | float") -> "Value":
        """`other` where the condition holds, else this value."""
        this = self.broadcast(condition.lanes) if condition.lanes and not self.lanes else self
        return self._wrap(self.builder.select(condition.raw, this.like(other).raw, this.raw))

    def at_least(self, other: "Value | float") -> "Value":
        """The maximum; a NaN in this value stays."""
        return self.unless(self.compare("<", other), other)

    def at_most(self, other: "Value | float") -> "Value":
        return self.unless(self.compare(">", other), other)

    def call(self, name: str) -> "Value":
        """One of LLVM's elementwise functions, such as "sqrt" or "floor"."""
        suffix = (f"v{self.lanes}" if self.lanes else "") + f"f{self.bits}"
        kind = ir.FunctionType(self.raw.type, [self.raw.type])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}.{suffix}")
        return self._wrap(self.builder.call(function, [self.raw]))

    def to_float(self, bits: int) -> "Value":
        kind = self._retyped(ir.FloatType() if bits == 32 else ir.DoubleType())
        if not self.is_float:
            return self._wrap(self.builder.sitofp(self.raw, kind))
        return self._wrap((self.builder.fpext if bits > self.bits else self.builder.fptrunc)(self.raw, kind))

    def to_int(self, bits: int) -> "Value":
        convert = (
            self.builder.fptosi if self.is_float else self.builder.sext if bits > self.bits else self.builder.trunc
        )
        return self._wrap(convert(self.raw, self._retyped(ir.IntType(bits))))

    def reinterpreted(self) -> "Value":
        """The same bits as an integer if this is a float, and the reverse."""
        element = ir.IntType(self.bits) if self.is_float else ir.FloatType() if self.bits == 32 else ir.DoubleType()
        return self._wrap(self.builder.bitcast(self.raw, self._retyped(element)))

    def pick(self, lanes: Sequence[int], then: "Value | None" = None) -> "Value":
        """The given lanes of this vector followed by `then`."""
        mask = ir.VectorType(_INDEX, len(lanes))(list(lanes))
        return self._wrap(self.builder.shuffle_vector(self.raw, (then or self).raw, mask))

    def lane(self, index: int) -> "Value":
        return self._wrap(self.builder.extract_element(self.raw, _INDEX(index)))

    def folded(self, lanes: int) -> "Value":
        """Adds the halves of this vector until so many lanes are left."""
        half = self.lanes // 2
        return (
            self if self.lanes == lanes else (self.pick(range(half)) + self.pick(range(half, 2 * half))).folded(lanes)
        )


def joined(parts: Sequence[Value]) -> Value:
    """The concatenation of a power of two of equal vectors."""
    if len(parts) == 1:
        return parts[0]
    left, right = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
    return left.pick(range(2 * left.lanes), right)


class Memory:
    """A C-contiguous array, addressed by flat position. Nothing is bounds-checked."""

    def __init__(self, builder: Any, pointer: Any, element: Any) -> None:
        self.builder, self.pointer, self.element = builder, pointer, element
        self.bits = _bits(element)
        self.panel_lanes = 8 * PANEL_BYTES // self.bits
        self.register_lanes = 8 * REGISTER_BYTES // self.bits

    def _address(self, at: Value | int, kind: Any) -> Any:
        offset = at.raw if isinstance(at, Value) else ir.IntType(64)(at)
        return self.builder.bitcast(self.builder.gep(self.pointer, [offset]), kind.as_pointer())

    def load(self, at: Value | int, lanes: int = 0) -> Value:
        kind = ir.VectorType(self.element, lanes) if lanes else self.element
        return Value(self.builder, self.builder.load(self._address(at, kind), align=self.bits // 8))

    def store(self, at: Value | int, value: Value) -> None:
        self.builder.store(value.raw, self._address(at, value.raw.type), align=self.bits // 8)

    def add(self, at: Value | int, value: Value) -> None:
        self.store(at, self.load(at, value.lanes) + value.to_float(self.bits))

    def zeros(self, lanes: int) -> Value:
        return Value(self.builder, ir.VectorType(self.element, lanes)(None))


class Variable:
    """A value that a loop updates. It lives in registers."""

    def __init__(self, initial: Value) -> None:
        self._builder = initial.builder
        self._slot = cgutils.alloca_once_value(self._builder, initial.raw)

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    @value.setter
    def value(self, value: Value) -> None:
        self._builder.store(value.raw, self._slot)


@contextmanager
def loop(stop: Value, step: int = 1) -> Iterator[Value]:
    """`for index in range(0, stop, step)` in the code being written."""
    with cgutils.for_range_slice(stop.builder, stop.like(0).raw, stop.raw, stop.like(step).raw) as (index, _):
        yield Value(stop.builder, index)


def emitted(write: Callable[..., None]) -> Any:
    """Makes `write` callable from compiled code.

    It receives each array or pointer as a `Memory`, each number as a `Value` (integers have 64 bits), and each
    parameter annotated `int`, `bool` or `str` as the constant that the caller wrote.
    """
    parameters = inspect.signature(write).parameters

    def convert(context: Any, builder: Any, parameter: inspect.Parameter, kind: Any, raw: Any) -> Any:
        if parameter.annotation in (int, bool, str):
            return kind.literal_value
        if isinstance(kind, types.Array | types.CPointer):
            pointer = context.make_array(kind)(context, builder, raw).data if isinstance(kind, types.Array) else raw
            return Memory(builder, pointer, context.get_data_type(kind.dtype))
        return Value(builder, context.cast(builder, raw, kind, types.int64) if isinstance(kind, types.Integer) else raw)

    def typer(_: Any, *kinds: Any) -> Any:
        for parameter, kind in zip(parameters.values(), kinds, strict=True):
            if parameter.annotation in (int, bool, str) and not isinstance(kind, types.Literal):
                return None

        def generate(context: Any, builder: Any, signature: Any, raws: Any) -> Any:
            arguments = zip(parameters.values(), kinds, raws, strict=True)
            write(*(convert(context, builder, *argument) for argument in arguments))
            return context.get_dummy_value()

        return types.void(*kinds), generate

    context_parameter = inspect.Parameter("_", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    typer.__signature__ = inspect.Signature([context_parameter, *parameters.values()])  # type: ignore[attr-defined]
    typer.__name__ = write.__name__
    return intrinsic(prefer_literal=True)(typer)
