"""Spells primitives in ONNX, so that any op made of them exports."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod

import numpy as np
import onnx

from graphnet.errors import ModelFileError
from graphnet.ir import Dims, Kind, Tensor, ancestors
from graphnet.ir.primitives.attention import without_attention
from graphnet.ir.tensor import literal_values
from graphnet.onnx.views import Array, Operand, View, compact, permuted, widened
from graphnet.onnx.writing.builder import FLOAT, INT64, Argument, Builder

_OPERATORS = {
    "negate": "Neg",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "maximum": "Max",
    "less_equal": "LessOrEqual",
}  # The others differ only by a capital.
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}
_OBSTACLES = {
    "host_call": "it is an ArrayOp, and ONNX cannot call Python. Write it with gn.math",
    "uniform": "it draws random numbers at inference, and ONNX would draw others",
    "runtime": "its answer for a row depends on the other rows",
}


def translate(
    builder: Builder, result: Tensor, inputs: Mapping[Tensor, Operand], weights: Mapping[str, Array]
) -> Operand:
    """What does not depend on the data is worked out here, and comes back as an array."""
    known, result = dict(inputs), without_attention([result])[result]
    for y in (tensor for tensor in ancestors([result]) if tensor not in inputs):
        if obstacle := _OBSTACLES.get("runtime" if y.attrs.get("over_rows") else y.op):
            raise ModelFileError(obstacle)
        operands = [known[operand] for operand in y.operands]
        arrays = [each for each in operands if not isinstance(each, View)]
        if y.op in ("with_derivative", "copy", "cast"):
            known[y] = operands[0]
        elif y.op == "repeat":
            known[y] = builder.with_rows(operands[0])
        elif len(arrays) == len(operands):
            known[y] = _evaluate(y, arrays, weights)
        elif y.kind is Kind.ELEMENTWISE:
            known[y] = _elementwise(builder, y, known)
        elif y.op == "contract":
            known[y] = _contract(builder, y, *operands)
        elif y.op == "take":
            known[y] = View.of(_take(builder, *operands), y.dims)
        else:
            known[y] = _moved(builder, y, builder.with_rows(operands[0]))
    return known[result]


def _evaluate(y: Tensor, arrays: list[Array], weights: Mapping[str, Array]) -> Array:
    match y.op:
        case "array":
            return weights[y.attrs["name"]]
        case "literal":
            return literal_values(y)
        case "tiny":
            return np.full(y.dims, np.finfo(np.float32).tiny)
    assert y.primitive.compute is not None
    rows: list[Array | None] = (
        [None] if y.kind is Kind.GENERATED else [array[None] for array in arrays]
    )
    if y.op == "take":
        rows[1] = np.asarray(rows[1], np.int64)
    with np.errstate(all="ignore"):
        return np.asarray(y.primitive.compute(np, *rows, **y.attrs), np.float64)[0, ...]


def _elementwise(builder: Builder, y: Tensor, known: Mapping[Tensor, Operand]) -> View:
    """ONNX broadcasts by itself, once a single operand has the result's shape."""
    varying = [x for x in y.operands if isinstance(known[x], View)]
    whole = min(varying, key=lambda x: x.op == "broadcast")
    slim = (
        known[x.operands[0] if x.op == "broadcast" and x is not whole else x] for x in y.operands
    )
    stored, arguments = builder.aligned([x if isinstance(x, View) else compact(x) for x in slim])
    return stored.in_place_of(_spell(builder, y.op, *arguments))


def _spell(builder: Builder, op: str, x: str | Array, *others: str | Array) -> str:
    add, operator = builder.add, _OPERATORS.get(op, op.capitalize())

    def near_zero(small: Argument, large: Argument) -> str:
        return add("Where", add("Less", add("Abs", x), 0.5), small, large)

    match op:
        case _ if op in _NEUTRAL and isinstance(x, str) and np.array_equal(others[0], _NEUTRAL[op]):
            return x
        case "maximum" if np.array_equal(others[0], 0):
            return add("Relu", x)
        case "less" | "less_equal" | "equal":
            return add("Cast", add(operator, x, *others), to=FLOAT)
        case "where":
            return add("Where", add("Cast", x, to=onnx.TensorProto.BOOL), *others)
        case "expm1":  # ONNX has neither of these, and the plain formulas cancel near 0.
            t = add("Tanh", add("Mul", x, 0.5))
            small = add("Div", add("Mul", t, 2.0), add("Sub", 1.0, t))
            return near_zero(small, add("Sub", add("Exp", x), 1.0))
        case "log1p":
            small = add("Mul", add("Atanh", add("Div", x, add("Add", x, 2.0))), 2.0)
            return near_zero(small, add("Log", add("Add", x, 1.0)))
    return add(operator, x, *others)


def _moved(builder: Builder, y: Tensor, x: View) -> View:
    """The primitives that read one tensor. They keep its order of axes where they can."""
    attrs = y.attrs
    match y.op:
        case "reshape":
            return x.reshaped(y.dims)
        case "transpose":
            return builder.transposed(x, attrs["axes"])
        case "windows":
            return View.of(_windows(builder, y, x), y.dims)
        case "sum" | "max" if attrs["axes"]:
            x = builder.arranged(x)
            axes = [x.order.index(axis) + 1 for axis in attrs["axes"]]
            name = builder.add(f"Reduce{y.op.capitalize()}", x.name, axes)
            kept = [1 if axis in attrs["axes"] else size for axis, size in enumerate(x.dims)]
            return View.of(name, permuted(kept, x.order), x.order).reshaped(y.dims)
        case "sum" | "max":
            return x
    x = builder.arranged(widened(x, len(y.dims)))
    dims = permuted(y.dims, x.order)
    if y.op == "broadcast":
        return View.of(builder.add("Expand", x.name, [1, *dims]), dims, x.order)
    if y.op != "slice" and (y.op != "pad" or set(attrs["steps"]) != {1}):
        raise ModelFileError(f"ONNX has nothing for its primitive {y.op!r}")
    starts, steps = (np.array(permuted(attrs[key], x.order)) for key in ("starts", "steps"))
    if y.op == "pad":
        name = builder.add("Pad", x.name, [0, *starts, 0, *(dims - starts - x.stored)])
    else:
        stops = [stop if stop >= 0 else -(2**62) for stop in starts + steps * dims]
        axes = list(range(1, len(dims) + 1))
        name = builder.add("Slice", x.name, list(starts), stops, axes, list(steps))
    return View.of(name, dims, x.order)


def _windows(builder: Builder, y: Tensor, x: View) -> str:
    rank = len(y.attrs["size"])
    places = np.arange(prod(x.dims[:rank])).reshape(x.dims[:rank])
    indices = builder.constant(_evaluate(y, [places], {}).astype(np.int64))
    flat = x.reshaped((places.size, *x.dims[rank:]))
    return builder.add("Gather", builder.plain(flat), indices, axis=1)


def _take(builder: Builder, table: Operand, indices: Operand) -> str:
    last = float((table.dims if isinstance(table, View) else table.shape)[0] - 1)
    if not isinstance(indices, View):
        fixed = builder.constant(np.nan_to_num(indices).clip(0, last).astype(np.int64))
        return builder.add("Gather", builder.plain(builder.with_rows(table)), fixed, axis=1)
    if indices.name in builder.whole:
        whole = replace(indices, name=builder.whole[indices.name])
    else:
        clipped = builder.add("Clip", indices.name, 0.0, last)
        whole = indices.in_place_of(builder.add("Cast", clipped, to=INT64))
    if not isinstance(table, View):
        return builder.add("Gather", table, builder.plain(whole))
    points = builder.plain(whole.reshaped((*whole.dims, 1)))
    return builder.add("GatherND", builder.plain(table), points, batch_dims=1)


def _contract(builder: Builder, y: Tensor, left: Operand, right: Operand) -> View:
    """Any product is a MatMul of [stack, m, k] by [stack, k, n], once its axes are grouped."""
    of_left, of_right, result = y.attrs["axes"]
    sizes = dict(zip(of_left + of_right, y.operands[0].dims + y.operands[1].dims, strict=True))
    if not isinstance(left, View):
        left, right, of_left, of_right = right, left, of_right, of_left
    stack = [c for c in of_left if c in of_right and c in result]
    m = [c for c in of_left if c not in of_right]
    k = [c for c in of_left if c not in result]
    n = [c for c in of_right if c not in of_left]

    def dims(*groups: list[str]) -> Dims:
        return tuple(prod(sizes[c] for c in group) for group in groups)

    def grouped(x: Operand, letters: str, *groups: list[str]) -> str | Array:
        order = [letters.index(c) for group in groups for c in group]
        if isinstance(x, View):
            return builder.plain(builder.transposed(x, order).reshaped(dims(*groups)))
        return x.transpose(order).reshape(dims(*groups))

    # With a plain weight on the right, the rows serve as an axis m.
    outer = [[c] for c in stack]
    lines = [*outer, m] if stack or isinstance(right, View) else [[c] for c in m]
    sides = grouped(left, of_left, *lines, k), grouped(right, of_right, *outer, k, n)
    letters = [*stack, *m, *n]
    product = View.of(builder.add("MatMul", *sides), dims(*lines, n))
    apart = product.reshaped(tuple(sizes[c] for c in letters))
    return builder.transposed(apart, [letters.index(c) for c in result])
