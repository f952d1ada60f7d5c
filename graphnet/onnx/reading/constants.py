"""Constant folding: works out the nodes that do not depend on the data, such as shapes.

A shape with a named size in it is an array of objects, each an int or a `Size`.
"""

import operator
from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from graphnet.errors import ShapeError
from graphnet.ir import Size, is_named
from graphnet.ir.sizes import can_reach, typical
from graphnet.onnx.reading.builder import SpecBuilder, refuse
from graphnet.onnx.reading.call import Call
from graphnet.onnx.views import Array, exact_quotient

# These only move the elements of their first input, or of all their inputs.
NEVER_GROW = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
NEVER_GROW |= {"Slice", "Split"}
MOVING = NEVER_GROW | {"Expand", "Gather", "Concat", "Tile"}

_Folded: TypeAlias = Array | tuple[Array, ...]

_WIDE_INTEGERS = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
# With the attribute `axes`, the reference evaluator gets these wrong unless the axes are sorted.
_BY_AXES: dict[str, Callable[..., Array]] = {"Squeeze": np.squeeze, "Unsqueeze": np.expand_dims}
_LENGTHS = np.arange(1, 2049)


def shape_array(sizes: Any) -> Array:
    array = np.array(sizes, object)
    return array if is_named(array.flat) else array.astype(np.int64)


def sign(size: int) -> int | None:
    """The sign that a size has whatever the data's lengths are, if there is one."""
    signs = {int(np.sign(value)) for value in _samples(size)}
    return signs.pop() if len(signs) == 1 else None


def is_never_negative(size: int) -> bool:
    return min(_samples(size)) >= 0


def _samples(size: int) -> list[int]:
    """Numbers with the signs that a size takes: for small and large names, and each remainder."""
    if not isinstance(size, Size):
        return [size]
    least = dict.fromkeys(size.names, 1)
    points = [least, *(least | {name: 2**24} for name in least)]
    sweeps: list[dict[str, Any]] = [least | {name: _LENGTHS} for name in least]
    sweeps.append(dict.fromkeys(least, _LENGTHS))
    swept = np.concatenate([size.evaluate(each) for each in sweeps])
    signs = np.unique(np.sign(swept)).tolist()
    return [typical(size), *map(size.evaluate, points), *signs]


def folded(call: Call, allowed: int) -> _Folded | None:
    """The node's results, or None if they depend on the values of named sizes.

    Results of more than `allowed` numbers are refused.
    """
    arrays = [call.constant(place) for place in range(len(call.operands)) if call.has(place)]
    if any(x.dtype == object for x in arrays):
        result = _on_sizes(call, arrays, allowed)
    elif call.op == "Identity":
        result = arrays[0]
    elif call.op == "Expand":  # with no copy
        result = np.broadcast_to(arrays[0], np.broadcast_shapes(arrays[0].shape, tuple(arrays[1])))
        _require_small(result.size, allowed)
    elif call.op == "Slice":
        result = _sliced_array(call, arrays[0])
    elif call.op == "Constant" and "value" in call.unread:
        result = onnx.numpy_helper.to_array(call.unread["value"])
    else:
        result = _evaluated(call, arrays, allowed)
    if result is not None:
        call.unread.clear()
    return result


def slices_of(call: Call) -> list[tuple[int, int, int, int]]:
    """For each axis that a `Slice` cuts: the axis, and the start, end and step in the file."""
    starts, ends = call.setting("starts", 1), call.setting("ends", 2)
    axes = call.axes(call.setting("axes", 3, range(len(starts))))
    steps = call.setting("steps", 4) or [1] * len(axes)
    # In a backward slice, ONNX Runtime reads the largest integers as no bound.
    return [
        (axis, start, -end if step < 0 and end in (2**31 - 1, 2**63 - 1) else end, step)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    ]


def _sliced_array(call: Call, x: Array) -> Array:
    """A backward slice that starts before the axis starts at 0, where NumPy's would be empty."""
    index = [slice(None)] * x.ndim
    for axis, start, end, step in slices_of(call):
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[*index]


def _on_sizes(call: Call, arrays: list[Array], allowed: int) -> _Folded | None:
    """Folds a node some of whose operands hold named sizes, or gives None if it cannot."""
    x, data = arrays[0], arrays if call.op == "Concat" else arrays[:1]
    if call.op in MOVING and all(each.dtype != object for each in arrays[len(data) :]):
        # The operator is run on the elements' positions, which then pick the elements.
        elements = np.concatenate([each.astype(object).ravel() for each in data])
        parts = np.split(
            np.arange(len(elements)), np.cumsum([each.size for each in data[:-1]], dtype=int)
        )
        numbers = [part.reshape(each.shape) for part, each in zip(parts, data, strict=True)]
        picks = _evaluated(call, numbers + arrays[len(data) :], allowed)
        return tuple(shape_array(elements[each]) for each in picks)
    if call.op == "Min" and (name := _capped_name(call.builder, arrays)) is not None:
        return name
    if call.op == "Cast" and call.unread["to"] in _WIDE_INTEGERS:
        return x
    if call.op == "ReduceProd" and x.ndim == 1 and not call.unread.get("noop_with_empty_axes"):
        return shape_array([prod(x)] if call.unread.get("keepdims", 1) else prod(x))
    if call.op not in _ON_SIZES or any(each.dtype.kind == "f" for each in arrays):
        return None
    try:
        each = np.frompyfunc(_ON_SIZES[call.op], len(arrays), 1)(
            *(a.astype(object) for a in arrays)
        )
    except ShapeError:
        return None
    results = np.array(each, object)
    if any(result is None for result in results.flat):
        return None
    return results.astype(bool) if call.op in _COMPARISONS else shape_array(results)


def _capped_name(builder: SpecBuilder, arrays: list[Array]) -> Array | None:
    """Takes min(time, 512) to be time, and notes the limit. PyTorch writes that to cut a table."""
    if len(arrays) != 2 or any(x.size != 1 for x in arrays):
        return None
    size, cap = sorted((x.item() for x in arrays), key=lambda each: isinstance(each, int))
    if not (isinstance(cap, int) and cap > 1 and str(size).isidentifier()):
        return None
    builder.size_limits.add((str(size), cap))
    return shape_array(size).reshape(np.broadcast_shapes(*(x.shape for x in arrays)))


def _at_least(a: int, b: int) -> bool | None:
    return True if is_never_negative(a - b) else False if sign(a - b) == -1 else None


def _larger(a: int | None, b: int) -> int | None:
    return None if a is None else a if _at_least(a, b) else b if _at_least(b, a) else None


def _smaller(a: int | None, b: int) -> int | None:
    return None if a is None or (larger := _larger(a, b)) is None else a + b - larger


def _quotient(a: int, b: int) -> int | None:
    """Divides sizes, rounding toward zero as ONNX does, by the sign that long data gives them."""
    if typical(b) <= 0 or _has_either_sign(a):
        return None
    if isinstance(b, Size):
        return exact_quotient(a, b)
    return a // b if typical(a) >= 0 else -(-a // b)


def _has_either_sign(size: int) -> bool:
    """Whether even long data can give it either sign, as a difference of two lengths has."""
    return can_reach(size, 1) and can_reach(-size, 1)


_COMPARISONS: dict[str, Callable[..., bool | None]] = {
    "Equal": lambda a, b: None if sign(a - b) is None else a == b,
    "GreaterOrEqual": _at_least,
    "LessOrEqual": lambda a, b: _at_least(b, a),
    "Greater": lambda a, b: _at_least(a, b + 1),
    "Less": lambda a, b: _at_least(b, a + 1),
}
_ON_SIZES: dict[str, Callable[..., Any]] = _COMPARISONS | {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Div": _quotient,
    "Mod": lambda a, b: a % b if typical(b) > 0 and not can_reach(-a, 1) else None,
    "Abs": lambda a: _larger(a, -a),
    "Max": lambda *sizes: reduce(_larger, sizes),
    "Min": lambda *sizes: reduce(_smaller, sizes),
    "Where": lambda condition, a, b: a if condition else b,
}


def _evaluated(call: Call, arrays: list[Array], allowed: int) -> tuple[Array, ...]:
    """Runs the node in the onnx package's reference evaluator."""
    if call.op in _BY_AXES and (axes := call.unread.get("axes")):
        return (_BY_AXES[call.op](arrays[0], tuple(axes)),)
    if {"int32", "int64"} <= {x.dtype.name for x in arrays}:  # A shape has lost its cast to int32.
        arrays = [x.astype(np.int64) if x.dtype == np.int32 else x for x in arrays]
    node = onnx.NodeProto()
    node.CopyFrom(call.node)
    node.input[:] = [name and f"{place}:{name}" for place, name in enumerate(node.input)]
    node.domain, feeds = "", dict(zip(filter(None, node.input), arrays, strict=True))
    _require_small(_result_size(node, feeds, call.opset) * (call.op not in NEVER_GROW), allowed)
    # Given a bare node, the evaluator would take it to be of the newest opset.
    untyped = onnx.helper.make_empty_tensor_value_info
    inputs, outputs = list(map(untyped, feeds)), list(map(untyped, node.output))
    graph = onnx.helper.make_graph([node], "constants", inputs, outputs)
    # Before opset 14, the evaluator takes a batch norm with a momentum to be in training.
    opset = max(call.opset, 14) if call.op == "BatchNormalization" else call.opset
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)
    return tuple(map(np.asarray, results))


def _result_size(node: onnx.NodeProto, arrays: dict[str, Array], opset: int) -> int:
    element = onnx.helper.np_dtype_to_tensor_dtype
    types = {
        k: onnx.helper.make_tensor_type_proto(element(x.dtype), x.shape) for k, x in arrays.items()
    }
    small = {name: onnx.numpy_helper.from_array(x) for name, x in arrays.items() if x.size <= 64}
    schema = onnx.defs.get_schema(node.op_type, opset)
    opsets = [onnx.helper.make_opsetid("", opset)]
    results = onnx.shape_inference.infer_node_outputs(schema, node, types, small, None, opsets)
    return sum(prod(dim.dim_value for dim in y.tensor_type.shape.dim) for y in results.values())


def _require_small(size: int, allowed: int) -> None:
    if size > allowed:
        refuse(f"it would make a constant of over {allowed:,} numbers, too many for such a file")
