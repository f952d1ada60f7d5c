"""The primitives in CUDA C, and the definitions that all kernels share.

NVRTC is given no header, so this uses only what the language has built in.
"""

from dataclasses import dataclass
from math import isfinite, isnan
from typing import Any, Self

import numpy as np

from graphnet.codegen.cuda.records import c_type, structs
from graphnet.ir import random

THREADS = 256  # in every block
WARP = 32

# No multiplication fuses with an addition unasked, so a value has the same bits in every kernel
# that computes it. The gradient of a maximum relies on that.
COMPILER_OPTIONS = ("--fmad=false",)

_FUNCTIONS = ["floor", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos"]
_SPELLINGS = {name: f"{name}({{}})" for name in _FUNCTIONS} | {
    "copy": "{}",
    "negate": "-{}",
    "abs": "fabs({})",
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "power": "pow({}, {})",
    "maximum": "maximum({}, {})",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "equal": "{} == {}",
    "where": "{} != 0 ? {} : {}",
}

_HELPERS = f"""\
// Addresses come from a table, so the compiler must be told which memory they are in.
template <class T> __device__ T* at(long long address) {{
  return (T*)__cvta_global_to_generic(address);
}}

__device__ real add(real a, real b) {{ return a + b; }}

// Unlike fmax, passes NaN on.
__device__ real maximum(real a, real b) {{ return b != b || b > a ? b : a; }}

// An index out of range takes the nearest end, and NaN the first.
__device__ long long clamped(real index, long long size) {{
  const long long entry = index > 0 ? (index < size ? (long long)index : size) : 0;
  return entry < size ? entry : size - 1;
}}

__shared__ real exchange[{THREADS}];

// Combines the values of LANES threads that are APART apart, in a fixed order, in the first of
// them. Every thread of the block must call it.
template <real combine(real, real), int LANES, int APART> __device__ real across(real x) {{
  for (int gap = APART; gap < APART * LANES && gap < {WARP}; gap *= 2)
    x = combine(x, __shfl_xor_sync(0xffffffffu, x, gap));
  if (APART * LANES > {WARP}) {{
    const int step = APART > {WARP} ? APART : {WARP};
    exchange[threadIdx.x] = x;
    __syncthreads();
    if (threadIdx.x / APART % LANES == 0)
      for (int gap = step; gap < APART * LANES; gap += step)
        x = combine(x, exchange[threadIdx.x + gap]);
    __syncthreads();
  }}
  return x;
}}"""


def spell(op: str, *operands: str) -> str:
    return _SPELLINGS[op].format(*operands)


def number(value: float) -> str:
    if isfinite(value):
        return f"real({value!r})"
    bits = 0x7FF8 if isnan(value) else 0x7FF0
    return f"real({'-' * (value < 0)}__longlong_as_double({bits:#x}LL << 48))"


def prelude(dtype: np.dtype[Any]) -> list[str]:
    drawing = [
        _bit_function("absorb", "key", "counter"),
        _bit_function("step_key", "stream", "seed", "step"),
        _bit_function("fraction", "word"),
    ]
    return [f"typedef {c_type(dtype)} real;", *structs(), _HELPERS, *drawing]


@dataclass(frozen=True)
class _Word:
    """An unsigned C variable. Arithmetic on it appends statements to `lines`."""

    name: str
    lines: list[str]

    def __xor__(self, other: Self) -> Self:
        return self._then(f"^ {other.name}")

    def __rshift__(self, bits: int) -> Self:
        return self._then(f">> {bits}")

    def __mul__(self, factor: int) -> Self:
        return self._then(f"* {factor:#x}u")

    def _then(self, operation: str) -> Self:
        name = f"w{len(self.lines)}"
        self.lines.append(f"  const unsigned {name} = {self.name} {operation};\n")
        return type(self)(name, self.lines)


def _bit_function(name: str, *parameters: str) -> str:
    lines: list[str] = []
    result = getattr(random, name)(*(_Word(parameter, lines) for parameter in parameters))
    signature = ", ".join(f"unsigned {parameter}" for parameter in parameters)
    return (
        f"__device__ unsigned {name}({signature}) {{\n{''.join(lines)}  return {result.name};\n}}"
    )
