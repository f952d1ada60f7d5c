"""The basic instructions of `graphnet.codegen.lowering` in CUDA C, and what all kernels share.

NVRTC is given no header, so this uses only what the language has built in.
"""

from math import isfinite, isnan
from typing import Any

import numpy as np

from graphnet.codegen.cuda.records import c_type, structs
from graphnet.codegen.lowering import is_float

THREADS = 256  # in every block
WARP = 32

# The compiler must not contract a multiplication and an addition. A value then has the same bits in
# every kernel that computes it, which the gradient of a maximum relies on.
COMPILER_OPTIONS = ("--fmad=false",)

_FUNCTIONS = ["floor", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos"]
_OPERATIONS = {name: f"{name}({{}})" for name in _FUNCTIONS} | {
    "convert": "{}",
    "bitcast": "bitcast({})",
    "negate": "-{}",
    "abs": "fabs({})",
    "round": "rint({})",
    "add": "add({}, {})",
    "subtract": "subtract({}, {})",
    "multiply": "multiply({}, {})",
    "multiply_add": "add(multiply({}, {}), {})",
    "divide": "{} / {}",
    "power": "pow({}, {})",
    "maximum": "maximum({}, {})",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "where": "{} ? {} : {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "shift_left": "{} << {}",
    "shift_right": "{} >> {}",
}

_HELPERS = f"""\
// Addresses come from a table, so the compiler must be told which memory they are in.
template <class T> __device__ T* at(long long address) {{
  return (T*)__cvta_global_to_generic(address);
}}

// The overflow of a signed integer is undefined in C, so integers wrap around as unsigned ones.
template <class T> __device__ T wrapping(T x) {{ return x; }}
__device__ unsigned wrapping(int x) {{ return x; }}
__device__ unsigned long long wrapping(long long x) {{ return x; }}
template <class T> __device__ T add(T a, T b) {{ return wrapping(a) + wrapping(b); }}
template <class T> __device__ T subtract(T a, T b) {{ return wrapping(a) - wrapping(b); }}
template <class T> __device__ T multiply(T a, T b) {{ return wrapping(a) * wrapping(b); }}

// Unlike fmax, passes NaN on.
template <class T> __device__ T maximum(T a, T b) {{ return b != b || b > a ? b : a; }}

__device__ unsigned bitcast(float x) {{ return __float_as_uint(x); }}
__device__ float bitcast(unsigned x) {{ return __uint_as_float(x); }}

__shared__ long long shared[{THREADS}];

// Reduces the values of LANES threads whose numbers differ by APART, in a fixed order. The first
// of those threads gets the result. Every thread of the block must call it.
template <class T, T combine(T, T), int LANES, int APART> __device__ T across(T x) {{
  for (int gap = APART; gap < APART * LANES && gap < {WARP}; gap *= 2)
    x = combine(x, __shfl_xor_sync(0xffffffffu, x, gap));
  if (APART * LANES > {WARP}) {{
    T* exchange = (T*)shared;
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


def operation(op: str, *operands: str) -> str:
    return _OPERATIONS[op].format(*operands)


def type_name(dtype: str) -> str:
    """The C type for a `dtype` of a lowered nest."""
    return "real" if dtype == "float" else str(c_type(np.dtype(dtype)))


def literal(value: float, dtype: str) -> str:
    if not is_float(dtype):  # The least int64 has no literal of its own.
        return f"{value + 1}LL - 1" if value == -(2**63) else str(value)
    if isfinite(value):
        return f"{type_name(dtype)}({value!r})"
    bits = 0x7FF8 if isnan(value) else 0x7FF0
    return f"{type_name(dtype)}({'-' * (value < 0)}__longlong_as_double({bits:#x}LL << 48))"


def prelude(dtype: np.dtype[Any]) -> list[str]:
    """The declarations that start every module."""
    return [f"typedef {c_type(dtype)} real;", *structs(), _HELPERS]
