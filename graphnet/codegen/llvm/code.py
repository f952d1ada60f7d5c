"""Writes LLVM IR as text, through values that have Python's operators.

No optimizer runs before instruction selection, so the text must already be good code: loops carry
their state in registers, and each value is computed outside the loops that it does not depend on.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

Number: TypeAlias = "Value | float"
Integer: TypeAlias = "Value | int"  # an int is known while generating, and costs nothing later


class Type(NamedTuple):
    """An LLVM type: a scalar, or a vector of `lanes` scalars."""

    scalar: str
    lanes: int = 1
    unsigned: bool = False  # LLVM's types have no sign, so this chooses among its instructions

    def __str__(self) -> str:
        return self.scalar if self.lanes == 1 else f"<{self.lanes} x {self.scalar}>"

    @property
    def is_float(self) -> bool:
        return self.scalar in ("float", "double")

    @property
    def itemsize(self) -> int:
        named = {"bfloat": 2, "float": 4, "double": 8, "ptr": 8}
        return named.get(self.scalar) or -(-int(self.scalar[1:]) // 8)

    @property
    def suffix(self) -> str:
        """The type as it is spelled in the name of an intrinsic, such as `v8f32`."""
        scalar = f"f{self.itemsize * 8}" if self.is_float else self.scalar
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    def wide(self, lanes: int) -> Type:
        return Type(self.scalar, lanes, self.unsigned)


BOOL = Type("i1", unsigned=True)
I32, I64, POINTER, VOID = Type("i32"), Type("i64"), Type("ptr"), Type("void")
F32, F64 = Type("float"), Type("double")


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """A constant or the result of an instruction. Its operators emit further instructions.

    A scalar operand is broadcast to the lanes of the other. `//`, `%` and `>>` are meant for counts
    and bits, so they are always unsigned. The other operators follow the type.
    """

    code: Function
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __add__(self, other: Number) -> Value:
        return self if self._is_integer(other, 0) else self._binary("add", "fadd", other)

    def __mul__(self, other: Number) -> Value:
        return self if self._is_integer(other, 1) else self._binary("mul", "fmul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Number) -> Value:
        return self._binary("sub", "fsub", other)

    def __rsub__(self, other: float) -> Value:
        return self.code.constant(self.type, other) - self

    def __neg__(self) -> Value:
        return self.code.emit(self.type, f"fneg {self}")

    def __truediv__(self, other: Number) -> Value:
        return self._binary(f"{self._sign}div", "fdiv", other)

    def __floordiv__(self, other: Integer) -> Value:
        return self if self._is_integer(other, 1) else self._binary("udiv", "", other)

    def __mod__(self, other: Integer) -> Value:
        return self._binary("urem", "", other)

    def __and__(self, other: Integer) -> Value:
        return self._binary("and", "", other)

    def __or__(self, other: Integer) -> Value:
        return self._binary("or", "", other)

    def __xor__(self, other: Integer) -> Value:
        return self._binary("xor", "", other)

    def __lshift__(self, bits: Integer) -> Value:
        return self._binary("shl", "", bits)

    def __rshift__(self, bits: Integer) -> Value:
        return self._binary("lshr", "", bits)

    def __lt__(self, other: Number) -> Value:
        return self._binary(f"icmp {self._sign}lt", "fcmp olt", other, BOOL)

    def __le__(self, other: Number) -> Value:
        return self._binary(f"icmp {self._sign}le", "fcmp ole", other, BOOL)

    def __gt__(self, other: Number) -> Value:
        return self._binary(f"icmp {self._sign}gt", "fcmp ogt", other, BOOL)

    def __ge__(self, other: Number) -> Value:
        return self._binary(f"icmp {self._sign}ge", "fcmp oge", other, BOOL)

    def equals(self, other: Number) -> Value:
        return self._binary("icmp eq", "fcmp oeq", other, BOOL)

    def differs(self, other: Number) -> Value:
        """True for NaN, even against itself."""
        return self._binary("icmp ne", "fcmp une", other, BOOL)

    def select(self, yes: Number, no: Number) -> Value:
        first, second = self.code.alike(yes, no, lanes=self.type.lanes)
        return self.code.emit(first.type, f"select {self}, {first}, {second}")

    def cast(self, how: str, to: Type) -> Value:
        type = to.wide(self.type.lanes)
        return self if type == self.type else self.code.emit(type, f"{how} {self} to {type}")

    def convert(self, to: Type) -> Value:
        """Converts the value to another type, by C's rules."""
        source = self.type
        if source.scalar == to.scalar:
            return Value(self.code, to.wide(source.lanes), self.name)
        widens = source.scalar == "i1" or to.itemsize > source.itemsize
        if source.is_float and to.is_float:
            return self.cast("fpext" if widens else "fptrunc", to)
        if source.is_float:
            return self.cast("fptoui" if to.unsigned else "fptosi", to)
        if source.scalar == "i1" and to.is_float:
            return self.select(self.code.constant(to, 1), 0)
        if to.is_float:
            return self.cast(f"{self._sign}itofp", to)
        return self.cast(("zext" if source.unsigned else "sext") if widens else "trunc", to)

    def intrinsic(self, name: str, *others: Number) -> Value:
        values = self.code.alike(self, *others)
        return self.code.call(values[0].type, f"llvm.{name}.{values[0].type.suffix}", *values)

    def splat(self, lanes: int) -> Value:
        if lanes == self.type.lanes:
            return self
        type = self.type.wide(lanes)
        if not self.name.startswith("%"):
            return Value(self.code, type, f"splat ({self})")
        first = self.code.emit(type, f"insertelement {type} poison, {self}, i64 0")
        return first.shuffle(first, [0] * lanes)

    def shuffle(self, other: Value, picks: Sequence[int]) -> Value:
        mask = self.code.vector([self.code.constant(I32, pick) for pick in picks])
        return self.code.emit(self.type.wide(len(picks)), f"shufflevector {self}, {other}, {mask}")

    def scalars(self) -> list[Value]:
        lanes, scalar = range(self.type.lanes), self.type.wide(1)
        if len(lanes) == 1:
            return [self]
        return [self.code.emit(scalar, f"extractelement {self}, i64 {lane}") for lane in lanes]

    def at(self, type: Type, index: Integer) -> Value:
        """This pointer, moved by `index` elements."""
        if isinstance(index, int) and index == 0:
            return self
        offset = self.code.integer(index)
        return self.code.emit(POINTER, f"getelementptr {type.scalar}, {self}, {offset}")

    def load(self, type: Type, stride: int = 1) -> Value:
        if stride != 1 and type.lanes > 1:
            lanes = range(type.lanes)
            return self.code.vector([self.at(type, i * stride).load(type.wide(1)) for i in lanes])
        return self.code.emit(type, f"load {type}, {self}, align {type.itemsize}")

    def store(self, value: Value, stride: int = 1) -> None:
        for lane, part in enumerate([value] if stride == 1 else value.scalars()):
            place = self.at(value.type, lane * stride)
            self.code.do(f"store {part}, {place}, align {value.type.itemsize}")

    @property
    def _sign(self) -> str:
        return "u" if self.type.unsigned else "s"

    def _is_integer(self, other: Number, value: int) -> bool:
        return not self.type.is_float and isinstance(other, int) and other == value

    def _binary(self, integer: str, real: str, other: Number, result: Type | None = None) -> Value:
        a, b = self.code.alike(self, other)
        type = (result or a.type).wide(a.type.lanes)
        return self.code.emit(type, f"{real if a.type.is_float else integer} {a}, {b.name}")


@dataclass
class Loop:
    """A loop that is being written.

    The body assigns the next iteration's values to `carried`. After the loop, it holds the final
    ones.
    """

    index: Integer
    carried: list[Value]
    breaks: Value | None = None

    def stop_if(self, condition: Value) -> None:
        """Makes this iteration the last one."""
        self.breaks = condition


class Function:
    """An LLVM function that is being written, one instruction after another."""

    def __init__(self, returns: Type, *parameters: Type):
        self.parameters = [Value(self, type, f"%p{n}") for n, type in enumerate(parameters)]
        self.declarations: dict[str, str] = {}  # of what it calls, by name
        # Values that every loop and branch carries along. Add them before the first loop.
        self.running: dict[Hashable, Value] = {}
        self._returns = returns
        self._lines = ["entry:"]
        self._block = "entry"

    def text(self, name: str, linkage: str = "", attributes: str = "#0") -> str:
        start = f"define {linkage}".rstrip()
        parameters = ", ".join(map(str, self.parameters))
        header = f"{start} {self._returns} @{name}({parameters}) {attributes} {{"
        return "\n".join([header, *self._lines, "}"])

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def emit(self, type: Type, instruction: str) -> Value:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"  {name} = {instruction}")
        return Value(self, type, name)

    def call(self, returns: Type, callee: str | Value, *arguments: Value) -> Value:
        if isinstance(callee, str):
            types = ", ".join(str(argument.type) for argument in arguments)
            self.declarations[callee] = f"declare {returns} @{callee}({types})"
        target = f"@{callee}" if isinstance(callee, str) else callee.name
        instruction = f"call {returns} {target}({', '.join(map(str, arguments))})"
        if returns != VOID:
            return self.emit(returns, instruction)
        self.do(instruction)
        return Value(self, VOID, "")

    def constant(self, type: Type, number: float) -> Value:
        text = _float_text(number, type) if type.is_float else str(int(number))
        return Value(self, type.wide(1), text).splat(type.lanes)

    def integer(self, value: Integer) -> Value:
        return self.constant(I64, value) if isinstance(value, int) else value

    def variable(self, first: Value) -> Value:
        """Allocates a place on the stack that holds `first`.

        Call this before any loop or branch.
        """
        place = self.emit(POINTER, f"alloca {first.type}")
        place.store(first)
        return place

    def vector(self, scalars: Sequence[Value]) -> Value:
        type = scalars[0].type.wide(len(scalars))
        if len(scalars) == 1:
            return scalars[0]
        if not any(scalar.name.startswith("%") for scalar in scalars):
            return Value(self, type, f"<{', '.join(map(str, scalars))}>")
        vector = Value(self, type, "poison")
        for lane, scalar in enumerate(scalars):
            vector = self.emit(type, f"insertelement {vector}, {scalar}, i64 {lane}")
        return vector

    def alike(self, *numbers: Number, lanes: int = 1) -> list[Value]:
        """Makes all the numbers values of one type, which is int64 if none is a value yet."""
        types = [number.type for number in numbers if isinstance(number, Value)] or [I64]
        type = types[0].wide(max(lanes, *(type.lanes for type in types)))
        return [
            number.splat(type.lanes) if isinstance(number, Value) else self.constant(type, number)
            for number in numbers
        ]

    def least(self, a: Integer, b: Integer) -> Integer:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self.integer(a).intrinsic("smin", b)

    @contextmanager
    def when(self, condition: Value, is_rare: bool = False) -> Iterator[None]:
        before, (body, after) = self._block, self._labels("then", "endif")
        weights = ', !prof !{!"branch_weights", i32 1, i32 1000}' * is_rare
        self.do(f"br {condition}, label %{body}, label %{after}{weights}")
        self._enter(body)
        first = dict(self.running)
        yield
        phis = {
            key: self._phi(first[key], before, last)
            for key, last in self.running.items()
            if last is not first[key]
        }
        self.do(f"br label %{after}")
        self._enter(after)
        self.running |= {key: self.emit(first[key].type, phi) for key, phi in phis.items()}

    def replaced(self, value: Value, condition: Value, other: Callable[[], Value]) -> Value:
        """Replaces the lanes of `value` where `condition` holds by those of `other()`.

        The code of `other` runs only if there is such a lane.
        """
        lanes = condition.type.lanes
        in_any_lane = self.emit(Type(f"i{lanes}"), f"bitcast {condition} to i{lanes}").differs(0)
        self.running[other] = value
        with self.when(in_any_lane, is_rare=True):
            self.running[other] = condition.select(other(), value)
        return self.running.pop(other)

    def finish(self, value: Value) -> None:
        self.do(f"ret {value}")

    def return_if(self, condition: Value, value: Value) -> None:
        leave, after = self._labels("return", "endif")
        self.do(f"br {condition}, label %{leave}, label %{after}")
        self._enter(leave)
        self.finish(value)
        self._enter(after)

    @contextmanager
    def loop(
        self, start: Integer, stop: Integer, step: int = 1, carried: Sequence[Value] = ()
    ) -> Iterator[Loop]:
        is_known = isinstance(start, int) and isinstance(stop, int)
        if isinstance(start, int) and isinstance(stop, int) and stop <= start + step:
            lines, block, running = len(self._lines), self._block, dict(self.running)
            yield (once := Loop(start, list(carried)))
            if stop <= start:  # It never runs, so its body is taken back.
                del self._lines[lines:]
                self._block, self.running, once.carried = block, running, list(carried)
            return
        before, (body, after) = self._block, self._labels("loop", "done")
        first = [self.integer(start), *carried, *self.running.values()]
        runs = self.constant(BOOL, True) if is_known else first[0] < stop
        self.do(f"br {runs}, label %{body}, label %{after}")
        self._enter(body)
        phi_lines = len(self._lines)
        index, *state = (self.emit(value.type, "") for value in first)
        loop = Loop(index, self._take_running(state))
        yield loop
        last = [index + step, *loop.carried, *self.running.values()]
        goes_on = (last[0] < stop) & (loop.breaks ^ 1) if loop.breaks else last[0] < stop
        self.do(f"br {goes_on}, label %{body}, label %{after}")
        phis = [self._phi(a, before, b) for a, b in zip(first, last, strict=True)]
        for line, phi in enumerate(phis, phi_lines):
            self._lines[line] += phi
        self._enter(after)
        final = [self.emit(value.type, phi) for value, phi in zip(state, phis[1:], strict=True)]
        loop.carried = self._take_running(final)

    def _take_running(self, state: list[Value]) -> list[Value]:
        """Moves the last values of a loop's state to `running`, and returns the others."""
        count = len(state) - len(self.running)
        self.running = dict(zip(self.running, state[count:], strict=True))
        return state[:count]

    def _phi(self, first: Value, block: str, last: Value) -> str:
        """A phi that takes `first` on the edge from `block`, and `last` from the current block."""
        return f"phi {first.type} [{first.name}, %{block}], [{last.name}, %{self._block}]"

    def _labels(self, *stems: str) -> list[str]:
        return [f"{stem}{len(self._lines)}" for stem in stems]

    def _enter(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label


def _float_text(number: float, type: Type) -> str:
    """LLVM spells both float types as the bits of a double."""
    if type.itemsize == 4:
        number = ctypes.c_float(number).value
    return f"0x{struct.pack('>d', number).hex()}"
