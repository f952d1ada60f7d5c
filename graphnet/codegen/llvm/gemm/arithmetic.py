"""The dot instructions of the microkernel, by the factors' type and the processor.

Each takes two vectors of words. A word is one float, two bfloat16 or four bytes, and a lane of the
total gains the sum of the products of the two words' parts.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from graphnet.codegen.llvm.code import F32, I32, Type, Value
from graphnet.codegen.llvm.target import Target

I8, I16, BF16 = Type("i8"), Type("i16"), Type("bfloat")

Dot = Callable[[Value, Value, Value], Value]  # total + a · b, from a, b and the total


class Arithmetic(NamedTuple):
    word: Type  # also the type of the totals
    element: Type  # what the strides of A count
    dot: Dot
    spare_registers: int = 0  # that `dot` needs for itself
    # Whether `dot` subtracts a constant from A. An extra row of zeros measures its effect.
    shifts_a: bool = False
    # Without a dot instruction for bytes, it is faster to widen A ahead, and then to make one pass
    # with each of these: for the even bytes of the words, and for the odd ones.
    halves: tuple["Arithmetic", ...] = ()


def arithmetic_of(precision: str, real: Type, target: Target) -> Arithmetic:
    """For a product's `precision`, in a model whose float type is `real`."""
    if precision == "float":
        return in_floats(real)
    return _in_bytes(target) if precision == "int8" else _in_bfloat16(target)


def in_floats(real: Type) -> Arithmetic:
    return Arithmetic(real, real, lambda a, b, total: a.intrinsic("fmuladd", b, total))


def _in_bytes(target: Target) -> Arithmetic:
    """The arithmetic of uint8 times int8. Every variant gives the exact sum."""
    bits = 8 * target.vector_bytes
    if target.has("avx512vnni") or (target.has("avxvnni") and bits < 512):
        return Arithmetic(I32, I8, partial(_instruction, f"llvm.x86.avx512.vpdpbusd.{bits}", I8))
    if target.has("dotprod"):
        return Arithmetic(I32, I8, _signed_dot, spare_registers=6, shifts_a=True)
    needed, name = _PAIR_PRODUCTS[bits]
    spare = target.registers // 4 + 1
    if not target.has(needed):
        return Arithmetic(I32, I8, _plain_dot, spare)
    halves = tuple(Arithmetic(I32, I32, partial(_half_dot, name, half), 1) for half in (0, 1))
    return Arithmetic(I32, I8, partial(_widening_dot, name), spare, halves=halves)


def _in_bfloat16(target: Target) -> Arithmetic:
    name = f"llvm.x86.avx512bf16.dpbf16ps.{8 * target.vector_bytes}"
    dot = partial(_instruction, name, BF16) if target.has("avx512bf16") else _plain_pair_dot
    return Arithmetic(F32, F32, dot)


def reinterpreted(value: Value, element: Type) -> Value:
    """The same bits, as elements of another type."""
    type = element.wide(value.type.lanes * value.type.itemsize // element.itemsize)
    return value if type == value.type else value.code.emit(type, f"bitcast {value} to {type}")


def unsigned_halves(words: Value) -> tuple[Value, Value]:
    """The even bytes of each word and its odd ones, as two uint16 each."""
    pairs = reinterpreted(words, I16)
    return reinterpreted(pairs & 0xFF, I32), reinterpreted(pairs >> 8, I32)


_PAIR_PRODUCTS = {
    128: ("sse2", "llvm.x86.sse2.pmadd.wd"),
    256: ("avx2", "llvm.x86.avx2.pmadd.wd"),
    512: ("avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
}


def _instruction(name: str, part: Type, a: Value, b: Value, total: Value) -> Value:
    return a.code.call(total.type, name, total, reinterpreted(a, part), reinterpreted(b, part))


def _signed_dot(a: Value, b: Value, total: Value) -> Value:
    """Arm's `sdot` takes two signed factors, so this subtracts 128 from each byte of A."""
    return _instruction("llvm.aarch64.neon.sdot.v4i32.v16i8", I8, a ^ -0x7F7F7F80, b, total)


def _widening_dot(name: str, a: Value, b: Value, total: Value) -> Value:
    """`vpmaddubsw` would saturate, so the even and the odd bytes are widened to 16 bits."""
    for half, widened in enumerate(unsigned_halves(a)):
        total = _half_dot(name, half, widened, b, total)
    return total


def _half_dot(name: str, half: int, a: Value, b: Value, total: Value) -> Value:
    """Multiplies a widened half of A's word by the even or the odd bytes of B's."""
    a, b = reinterpreted(a, I16), reinterpreted(b, I16)
    return total + a.code.call(total.type, name, a, _shifted_with_sign(b if half else b << 8, 8))


def _plain_dot(a: Value, b: Value, total: Value) -> Value:
    for shift in 0, 8, 16, 24:
        total += ((a >> shift) & 0xFF) * _shifted_with_sign(b << (24 - shift), 24)
    return total


def _plain_pair_dot(a: Value, b: Value, total: Value) -> Value:
    a, b = reinterpreted(a, I32), reinterpreted(b, I32)
    for left, right in (a & -0x10000, b & -0x10000), (a << 16, b << 16):
        total = reinterpreted(left, F32).intrinsic("fmuladd", reinterpreted(right, F32), total)
    return total


def _shifted_with_sign(x: Value, bits: int) -> Value:
    return x.code.emit(x.type, f"ashr {x}, {x.code.constant(x.type, bits).name}")
