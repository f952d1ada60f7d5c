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

LARGEST_PAIR = (2**15 - 1) // 255  # of two weights, whose products with bytes must fit an int16

Dot = Callable[[Value, Value, Value], Value]  # total + a · b, from a, b and the total


class Arithmetic(NamedTuple):
    word: Type  # also the type of the totals
    element: Type  # what the strides of A count
    dot: Dot
    spare_registers: int = 0  # that `dot` needs for itself
    # Whether `dot` subtracts a constant from A. An extra row of zeros measures its effect.
    shifts_a: bool = False


def arithmetic_of(
    precision: str, real: Type, target: Target, small_pairs: bool = False
) -> Arithmetic:
    """For a product's `precision`, in a model whose float type is `real`.

    `small_pairs` promises that neither half of a word of B sums to more than `LARGEST_PAIR`.
    """
    if precision == "float":
        return in_floats(real)
    if precision != "int8":
        return _in_bfloat16(target)
    if small_pairs and gains_by_small_pairs(target):
        return Arithmetic(I32, I8, partial(_pair_dot, 8 * target.vector_bytes), spare_registers=2)
    return _in_bytes(target)


def gains_by_small_pairs(target: Target) -> bool:
    """Whether the processor's best instruction for bytes is `vpmaddubsw`, which can saturate."""
    return target.has(_BYTE_PRODUCTS[8 * target.vector_bytes][0]) and not _has_vnni(target)


def in_floats(real: Type) -> Arithmetic:
    return Arithmetic(real, real, lambda a, b, total: a.intrinsic("fmuladd", b, total))


def _in_bytes(target: Target) -> Arithmetic:
    """The arithmetic of uint8 times int8. Every variant gives the exact sum."""
    bits = 8 * target.vector_bytes
    if _has_vnni(target):
        return Arithmetic(I32, I8, partial(_instruction, f"llvm.x86.avx512.vpdpbusd.{bits}", I8))
    if target.has("dotprod"):
        return Arithmetic(I32, I8, _signed_dot, spare_registers=6, shifts_a=True)
    needed, name = _INT16_PRODUCTS[bits]
    dot = partial(_widening_dot, name) if target.has(needed) else _plain_dot
    return Arithmetic(I32, I8, dot, spare_registers=target.registers // 4 + 1)


def _has_vnni(target: Target) -> bool:
    return target.has("avx512vnni") or (target.has("avxvnni") and target.vector_bytes < 64)


def _in_bfloat16(target: Target) -> Arithmetic:
    name = f"llvm.x86.avx512bf16.dpbf16ps.{8 * target.vector_bytes}"
    dot = partial(_instruction, name, BF16) if target.has("avx512bf16") else _plain_pair_dot
    return Arithmetic(F32, F32, dot)


def reinterpreted(value: Value, element: Type) -> Value:
    """The same bits, as elements of another type."""
    type = element.wide(value.type.lanes * value.type.itemsize // element.itemsize)
    return value if type == value.type else value.code.emit(type, f"bitcast {value} to {type}")


# By the bits of a vector: a feature, and its instruction that adds two neighbouring products.
_BYTE_PRODUCTS = {
    128: ("ssse3", "llvm.x86.ssse3.pmadd.ub.sw.128"),
    256: ("avx2", "llvm.x86.avx2.pmadd.ub.sw"),
    512: ("avx512bw", "llvm.x86.avx512.pmaddubs.w.512"),
}
_INT16_PRODUCTS = {
    128: ("sse2", "llvm.x86.sse2.pmadd.wd"),
    256: ("avx2", "llvm.x86.avx2.pmadd.wd"),
    512: ("avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
}


def _instruction(name: str, part: Type, a: Value, b: Value, total: Value) -> Value:
    return a.code.call(total.type, name, total, reinterpreted(a, part), reinterpreted(b, part))


def _signed_dot(a: Value, b: Value, total: Value) -> Value:
    """Arm's `sdot` takes two signed factors, so this subtracts 128 from each byte of A."""
    return _instruction("llvm.aarch64.neon.sdot.v4i32.v16i8", I8, a ^ -0x7F7F7F80, b, total)


def _pair_dot(bits: int, a: Value, b: Value, total: Value) -> Value:
    """Adds the products two by two in 16 bits, and then those sums in 32."""
    code, pairs = a.code, I16.wide(bits // 16)
    sums = code.call(pairs, _BYTE_PRODUCTS[bits][1], reinterpreted(a, I8), reinterpreted(b, I8))
    return total + code.call(total.type, _INT16_PRODUCTS[bits][1], sums, code.constant(pairs, 1))


def _widening_dot(name: str, a: Value, b: Value, total: Value) -> Value:
    """`vpmaddubsw` could saturate, so the even and the odd bytes are widened to 16 bits."""
    a, b = reinterpreted(a, I16), reinterpreted(b, I16)
    for left, right in (a & 0xFF, b << 8), (a >> 8, b):
        total += a.code.call(total.type, name, left, _shifted_with_sign(right, 8))
    return total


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
