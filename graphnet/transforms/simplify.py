"""Algebraic simplification. No rule hides a NaN, so x · 0 stays."""

from functools import partial
from typing import Any

import numpy as np

from graphnet.ir import Kind, Tensor, apply, constant
from graphnet.ir.dtypes import INTEGERS
from graphnet.ir.narrowing import narrowed
from graphnet.math import broadcast_to, sqrt
from graphnet.transforms.convolution import add_windows_by_group, flip_cropped_convolution
from graphnet.transforms.loops import hoist_product, narrow_product, sink_product
from graphnet.transforms.pool_padding import crop_selection, pool_zero_padding
from graphnet.transforms.program import Program
from graphnet.transforms.rewrite import rewrite

_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}


def simplify(program: Program, dtype: np.dtype[Any]) -> Program:
    """Returns an equal program with less to compute, for a model whose float type is `dtype`."""
    rules = [_drop_neutral, _fold_constants, _expand_power, _shorten_views, _merge_sums]
    rules += [_drop_casts, _squeeze_product, add_windows_by_group, flip_cropped_convolution]
    rules += [hoist_product, narrow_product, sink_product, pool_zero_padding, crop_selection]
    program = rewrite(program, [partial(_resolve, dtype=dtype), *rules])
    narrow = narrow_positions(program)
    return program if narrow is program else rewrite(narrow, rules)


def narrow_positions(program: Program) -> Program:
    """Removes the work at positions that no result reads. Returns `program` if there is none."""
    new = narrowed(program.roots)
    is_same = all(root is each for root, each in new.items())
    return program if is_same else program.substituted(new)


def _resolve(tensor: Tensor, dtype: np.dtype[Any]) -> Tensor | None:
    """Fills in what depends on the model's float type, and drops custom derivatives."""
    if tensor.op == "tiny":
        return constant(np.finfo(dtype).tiny)
    if tensor.attrs.get("dtype") == dtype.name:
        return apply(tensor.op, *tensor.operands, **{**tensor.attrs, "dtype": "float"})
    return tensor.operands[0] if tensor.op == "with_derivative" else None


def _value(tensor: Tensor) -> float | None:
    return tensor.attrs["value"] if tensor.op == "constant" else None


def _drop_neutral(tensor: Tensor) -> Tensor | None:
    """Drops x + 0, x - 0, x · 1, x / 1 and a double negation."""
    if tensor.op == "negate" and tensor.operands[0].op == "negate":
        return tensor.operands[0].operands[0]
    if tensor.op not in _NEUTRAL:
        return None
    left, right = tensor.operands
    if _value(right) == _NEUTRAL[tensor.op]:
        return left
    commutes = tensor.op in ("add", "multiply")
    return right if commutes and _value(left) == _NEUTRAL[tensor.op] else None


def _drop_casts(tensor: Tensor) -> Tensor | None:
    """Drops a cast to the same type, and the first of two casts of a condition."""
    if tensor.op != "cast":
        return None
    [source] = tensor.operands
    if source.op == "cast" and source.operands[0].dtype == "bool":
        return source.operands[0].astype(tensor.dtype)
    return source if source.dtype == tensor.dtype else None


def _fold_constants(tensor: Tensor) -> Tensor | None:
    values = [value for value in map(_value, tensor.operands) if value is not None]
    if tensor.op == "where" and (condition := _value(tensor.operands[0])) is not None:
        return broadcast_to(tensor.operands[1 if condition else 2], tensor.shape)
    if len(values) < len(tensor.operands) or tensor.batched:
        return None
    if tensor.kind is Kind.VIEW:
        return constant(values[0], tensor.dims, tensor.dtype)
    if tensor.kind is Kind.ELEMENTWISE and tensor.primitive.compute:
        # Integers keep their width, so that they wrap around as they would at run time.
        dtypes = (x.dtype if x.dtype in INTEGERS else None for x in tensor.operands)
        arrays = [np.array([value], dtype) for value, dtype in zip(values, dtypes, strict=True)]
        with np.errstate(all="ignore"):
            [value] = tensor.primitive.compute(np, *arrays, **tensor.attrs)
        return constant(value, tensor.dims, tensor.dtype)
    return None


def _expand_power(tensor: Tensor) -> Tensor | None:
    if tensor.op != "power" or (exponent := _value(tensor.operands[1])) is None:
        return None
    base = tensor.operands[0]
    if exponent == 0:
        return broadcast_to(constant(1, (), tensor.dtype), tensor.shape)
    if exponent in (-0.5, -1, -2):
        return 1 / base ** (-exponent)
    if exponent in (2, 3, 4):
        return base * base ** (exponent - 1)
    return {0.5: sqrt(base), 1: base}.get(exponent)


def _shorten_views(tensor: Tensor) -> Tensor | None:
    """Merges repeated reshapes and broadcasts, and drops a view that changes nothing."""
    if tensor.kind is not Kind.VIEW and tensor.op != "pad":
        return None
    [source] = tensor.operands
    if tensor.op in ("reshape", "broadcast") and source.op == tensor.op:
        return apply(tensor.op, *source.operands, **tensor.attrs)
    keeps_order = all(step == 1 for step in tensor.attrs.get("steps", ()))
    if tensor.op == "transpose":
        keeps_order = list(tensor.attrs["axes"]) == sorted(tensor.attrs["axes"])
    return source if keeps_order and tensor.type == source.type else None


def _squeeze_product(tensor: Tensor) -> Tensor | None:
    """Folds a reshape that drops a last axis of 1 into its product, so fusion can go on."""
    if tensor.op != "reshape" or (product := tensor.operands[0]).op != "contract":
        return None
    if product.dims != (*tensor.dims, 1):
        return None
    *sides, result = product.attrs["axes"]
    operands = (
        x.with_dims(tuple(n for c, n in zip(side, x.dims, strict=True) if c != result[-1]))
        for x, side in zip(product.operands, sides, strict=True)
    )
    axes = tuple(side.replace(result[-1], "") for side in (*sides, result))
    return apply("contract", *operands, **{**product.attrs, "axes": axes})


def _merge_sums(tensor: Tensor) -> Tensor | None:
    """Merges nested reductions. A sum of each row's outer product becomes one matrix product."""
    if tensor.kind is not Kind.REDUCE:
        return None
    [inner], axes, over_rows = tensor.operands, tensor.attrs["axes"], tensor.attrs["over_rows"]
    if not axes and not over_rows:
        return inner
    if inner.op == tensor.op:
        [source], inner_axes = inner.operands, inner.attrs["axes"]
        kept = [axis for axis in range(len(source.dims)) if axis not in inner_axes]
        merged = tuple(sorted([*inner_axes, *(kept[axis] for axis in axes)]))
        return apply(inner.op, source, axes=merged, over_rows=over_rows or inner.attrs["over_rows"])
    can_absorb = inner.kind in (Kind.PRODUCT, Kind.SCATTER) and tensor.op == "sum" and not axes
    if can_absorb and all(operand.batched for operand in inner.operands):
        return apply(inner.op, *inner.operands, **{**inner.attrs, "over_rows": True})
    return None
