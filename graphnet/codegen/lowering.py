"""Rewrites a nest in the few instructions that LLVM and CUDA C both have.

Random bits, casts, integer division and the clamping of look-ups are spelled out here, once. A
generator then needs only a table of the instructions that are left:

    load, product, constant    as before; memory holds bool as uint8, and bfloat16 as uint16
    runtime, argument          a run-time parameter in its own type; an int64 of the argument table
    iota                       in an integer type
    convert, bitcast           as in C: a float that is converted to an integer is in its range
    add, subtract, multiply    integers wrap around
    multiply_add               on floats, with one rounding or two
    divide                     integers truncate, and never overflow or divide by 0
    maximum                    passes NaN on
    less, less_equal, equal, not_equal, where
    and, or, xor, shift_left, shift_right    on bool and unsigned integers
    negate, abs, floor, round, sqrt, power and the transcendental functions, on floats
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf, isnan

import numpy as np

from graphnet.ir import random
from graphnet.ir.runtime_params import RUNTIME_PARAMS
from graphnet.schedule.nest import Access, Instruction, Nest, Output

_IN_MEMORY = {"bool": "uint8", "bfloat16": "uint16"}
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000
_COMPARISONS = ("less", "less_equal", "equal", "not_equal")


def lowered(nest: Nest) -> Nest:
    """The same nest in basic instructions, without those that no output needs."""
    return _without_dead_code(_Lowering(nest).nest)


def varying_axes(nest: Nest) -> list[set[int]]:
    """The loops along which each instruction varies. It can be hoisted out of all the others."""
    axes: list[set[int]] = []
    for instruction in nest.instructions:
        own = instruction.access.axes if instruction.access else []
        if instruction.op == "product":
            own = list(range(len(nest.extents)))
        axes.append(set(own).union(*(axes[source] for source in instruction.sources)))
    return axes


def ancestors(nest: Nest, roots: Iterable[int]) -> list[int]:
    """These instructions and all that they are computed from, in order."""
    found = set(roots)
    for number in reversed(range(len(nest.instructions))):
        if number in found:
            found.update(nest.instructions[number].sources)
    return sorted(found)


def is_float(dtype: str) -> bool:
    return dtype.startswith("float")


def identity(output: Output) -> float:
    """What an accumulator starts from."""
    if output.combine == "add":
        return 0
    return -inf if is_float(output.dtype) else np.iinfo(output.dtype).min


@dataclass(frozen=True, eq=False, slots=True)
class _Term:
    """The result of a basic instruction. Its operators emit further instructions."""

    lowering: _Lowering
    number: int
    dtype: str

    def apply(self, op: str, *others: _Term | float, dtype: str | None = None) -> _Term:
        result = dtype or ("bool" if op in _COMPARISONS else self.dtype)
        return self.lowering.emit(op, result, self, *map(self.like, others))

    def like(self, other: _Term | float) -> _Term:
        return other if isinstance(other, _Term) else self.lowering.constant(other, self.dtype)

    def where(self, condition: _Term, otherwise: _Term | float) -> _Term:
        """This term where the condition holds."""
        return self.lowering.emit("where", self.dtype, condition, self, self.like(otherwise))

    def convert(self, dtype: str) -> _Term:
        return self if dtype == self.dtype else self.apply("convert", dtype=dtype)

    def __add__(self, other: _Term | float) -> _Term:
        return self.apply("add", other)

    def __sub__(self, other: _Term | float) -> _Term:
        return self.apply("subtract", other)

    def __mul__(self, other: _Term | float) -> _Term:
        return self.apply("multiply", other)

    def __lt__(self, other: _Term | float) -> _Term:
        return self.apply("less", other)

    def __gt__(self, other: _Term | float) -> _Term:
        return self.like(other) < self

    def __and__(self, other: _Term | int) -> _Term:
        return self.apply("and", other)

    def __xor__(self, other: _Term) -> _Term:
        return self.apply("xor", other)

    def __rshift__(self, bits: int) -> _Term:
        return self.apply("shift_right", bits)


class _Lowering:
    def __init__(self, nest: Nest):
        self._instructions: list[Instruction] = []
        self._numbers: dict[tuple[Instruction, str], int] = {}
        self._terms: list[_Term] = []  # for each of the nest's own instructions
        for instruction in nest.instructions:
            self._terms.append(self._lower(instruction))
        outputs = tuple(map(self._output, nest.outputs))
        self.nest = nest._replace(instructions=tuple(self._instructions), outputs=outputs)

    def emit(
        self,
        op: str,
        dtype: str,
        *operands: _Term,
        access: Access | None = None,
        detail: float | str | None = None,
    ) -> _Term:
        numbers = tuple(operand.number for operand in operands)
        stored = "uint16" if dtype == "bfloat16" else dtype
        instruction = Instruction(op, numbers, access, detail, stored)
        # The key includes the detail's `repr`, since -0.0 and 0.0 compare equal.
        number = self._numbers.setdefault((instruction, repr(detail)), len(self._instructions))
        if number == len(self._instructions):
            self._instructions.append(instruction)
        return _Term(self, number, dtype)

    def constant(self, value: float, dtype: str) -> _Term:
        if dtype == "bfloat16":
            return _cast(self.constant(value, "float32"), dtype)
        return self.emit("constant", dtype, detail=float(value) if is_float(dtype) else int(value))

    def _lower(self, instruction: Instruction) -> _Term:
        operands, dtype = [self._terms[n] for n in instruction.operands], instruction.dtype
        match instruction:
            case Instruction("constant", detail=float(value) | int(value)):
                return self.constant(value, dtype)
            case Instruction("runtime", detail=str(name)):
                return _cast(self._runtime(name), dtype)
            case Instruction("load", access=Access() as access):
                stored = "uint8" if dtype == "bool" else dtype
                return _cast(self.emit("load", stored, access=self._access(access)), dtype)
            case Instruction("product"):
                return self.emit("product", dtype)
            case Instruction("iota", access=access):
                counter = "int64" if dtype == "int64" else "int32"
                return _cast(self.emit("iota", counter, access=access), dtype)
            case Instruction("key", detail=argument):
                stream = self.emit("argument", "int64", detail=argument)
                parts = stream, self._runtime("seed"), self._runtime("step")
                return random.step_key(*(part.convert("uint32") for part in parts))
            case Instruction("row_key", access=None):
                return random.absorb(operands[0], operands[0].like(0))
            case Instruction("row_key", access=access):
                return self._row_key(operands[0], self.emit("iota", "uint32", access=access))
            case Instruction("uniform", access=access):
                return _uniform(operands[0], self.emit("iota", "uint32", access=access), dtype)
            case Instruction("uniform_at"):
                key, row, position = (operand.convert("uint32") for operand in operands)
                return _uniform(self._row_key(key, row), position, dtype)
            case Instruction("cast" | "copy"):
                return _cast(operands[0], dtype)
            case Instruction("quantize", detail=int(zero)):
                return _quantized(operands[0], operands[1], zero, dtype)
            case Instruction("where"):
                return operands[1].where(operands[0], operands[2])
            case Instruction("negate") if (least := self._minimum(operands[0])) is not None:
                return least
            case _:
                return _cast(_elementwise(instruction.op, operands), dtype)

    def _minimum(self, negative: _Term) -> _Term | None:
        """Rewrites -maximum(-x, constant), as in a clamp, to a form that is one instruction."""
        outer = self._instructions[negative.number]
        if outer.op != "maximum" or not is_float(negative.dtype):
            return None
        inner, bound = (self._instructions[number] for number in outer.operands)
        limit = bound.detail if bound.op == "constant" else None
        if inner.op != "negate" or not isinstance(limit, float) or isnan(limit):
            return None
        x = _Term(self, inner.operands[0], negative.dtype)
        return x.like(-limit).where(x > -limit, x)

    def _runtime(self, name: str) -> _Term:
        is_real = name in (RUNTIME_PARAMS.names or ()) and RUNTIME_PARAMS[name].kind == "f"
        return self.emit("runtime", "float64" if is_real else "int64", detail=name)

    def _row_key(self, key: _Term, row: _Term) -> _Term:
        return random.absorb(key, row + self._runtime("row_offset").convert("uint32"))

    def _access(self, access: Access) -> Access:
        """Clamps a look-up's index to the table, so that no access is out of bounds."""
        if lookup := access.lookup:
            index = self._terms[lookup.instruction].convert("int64").apply("maximum", 0)
            entry = index.where(index < lookup.size - 1, lookup.size - 1)
            lookup = lookup._replace(instruction=entry.number)
        return access._replace(lookup=lookup, dtype=_IN_MEMORY.get(access.dtype, access.dtype))

    def _output(self, output: Output) -> Output:
        value = _cast(self._terms[output.value], output.dtype)
        stored = value.convert("uint8") if value.dtype == "bool" else value
        return output._replace(value=stored.number, access=self._access(output.access))


def _uniform(row_key: _Term, position: _Term, dtype: str) -> _Term:
    numerator = random.fraction(random.absorb(row_key, position))
    # It fits in an int32, and most processors convert signed integers faster.
    return numerator.convert("int32").convert(dtype) * 2.0**-random.FRACTION_BITS


def _cast(x: _Term, dtype: str) -> _Term:
    if x.dtype == dtype:
        return x
    if x.dtype == "bfloat16":
        bits = x.convert("uint32").apply("shift_left", 16)
        return _cast(bits.apply("bitcast", dtype="float32"), dtype)
    if dtype == "bfloat16":
        return _to_bfloat16(x.convert("float32"))
    if dtype == "bool":
        return x.apply("not_equal", 0)
    return _saturated(x, dtype) if is_float(x.dtype) and not is_float(dtype) else x.convert(dtype)


def _to_bfloat16(x: _Term) -> _Term:
    """Rounds to nearest, and ties to even. A NaN is replaced, since it could round to infinity."""
    bits = x.apply("bitcast", dtype="uint32")
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return rounded.where(x.apply("equal", x), 0x7FC0).convert("bfloat16")


def _saturated(x: _Term, dtype: str) -> _Term:
    """Truncates a float to an integer. What is out of range takes the nearest end, and NaN 0."""
    limits = np.iinfo(dtype)
    if limits.min:  # Otherwise the next line takes NaN to 0.
        x = x.where(x.apply("equal", x), 0)
    x = x.where(x > limits.min, limits.min)
    if limits.bits == 8:
        return x.where(x < limits.max, limits.max).convert(dtype)
    fits = x < limits.max + 1  # A float holds this power of two exactly, but not the maximum.
    return x.where(fits, 0).convert(dtype).where(fits, limits.max)


def _quantized(x: _Term, scale: _Term, zero: int, dtype: str) -> _Term:
    """Computes round(x · scale) + zero, clamped to the range of `dtype`.

    Adding 1.5 · 2²³ rounds a float to a whole number, which the low bits of the sum then hold.
    Those bits are ordered as the floats are, so integer instructions can do the clamping. That
    spares the few execution units that convert and compare floats.
    """
    limits = np.iinfo(dtype)
    total = x.convert("float32").apply("multiply_add", scale.convert("float32"), _ROUNDER + zero)
    bits = total.apply("bitcast", dtype="uint32").convert("int32")
    bits = bits.apply("maximum", _ROUNDER_BITS + limits.min)
    return bits.where(bits < _ROUNDER_BITS + limits.max, _ROUNDER_BITS + limits.max).convert(dtype)


def _floor_divide(a: _Term, b: _Term) -> _Term:
    """Floor division that avoids the processor's traps: x / 0, and the least integer / -1."""
    has_divisor = b.apply("not_equal", 0)
    if a.dtype.startswith("u"):
        return a.apply("divide", b.where(has_divisor, 1)).where(has_divisor, 0)
    is_safe = has_divisor & b.apply("not_equal", -1)
    truncated = a.apply("divide", b.where(is_safe, 1))
    went_up = (truncated * b).apply("not_equal", a) & ((a < 0) ^ (b < 0))
    return (truncated - went_up.convert(a.dtype)).where(is_safe, a * b)  # a · 0 or a · -1


_ON_INTEGERS: dict[str, Callable[..., _Term]] = {
    "negate": lambda x: x.like(0) - x,
    "abs": lambda x: (x.like(0) - x).where(x < 0, x),
    "floor": lambda x: x,
    "round": lambda x: x,
    "floor_divide": _floor_divide,
    "logical_and": lambda a, b: a & b,
    "logical_or": lambda a, b: a.apply("or", b),
}


def _elementwise(op: str, operands: list[_Term]) -> _Term:
    first, *others = (_cast(x, "float32") if x.dtype == "bfloat16" else x for x in operands)
    if op in _ON_INTEGERS and not is_float(first.dtype):
        return _ON_INTEGERS[op](first, *others)
    return first.apply(op, *others)


def _without_dead_code(nest: Nest) -> Nest:
    lookups = (output.access.lookup for output in nest.outputs if output.access.lookup)
    roots = [*(output.value for output in nest.outputs), *(x.instruction for x in lookups)]
    live = ancestors(nest, roots)
    if len(live) == len(nest.instructions):
        return nest
    return nest.renumbered({old: new for new, old in enumerate(live)})
