"""Exports the IR's primitives as ONNX operators, so that any op that is made of them exports."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from graphnet.errors import ModelFileError
from graphnet.ir import DType, Kind, Size, Tensor, ancestors, is_named
from graphnet.ir.tensor import literal_values
from graphnet.onnx.views import Array, Operand, View
from graphnet.onnx.writing.builder import Argument, OnnxBuilder, exported_type
from graphnet.onnx.writing.products import export_attention, export_contract

_OPERATORS = {
    "negate": "Neg",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "maximum": "Max",
    "less_equal": "LessOrEqual",
    "logical_and": "And",
    "logical_or": "Or",
}  # The others differ only by a capital.
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}
_OBSTACLES = {
    "host_call": "it is an ArrayOp, and ONNX cannot call Python. Write it with gn.math",
    "uniform": "it draws random numbers at inference, and ONNX would draw others",
    "runtime": "its answer for a row depends on the other rows",
}

Known = dict[Tensor, Operand]


def translate(
    builder: OnnxBuilder,
    result: Tensor,
    inputs: Mapping[Tensor, Operand],
    weights: Mapping[str, Array],
) -> Operand:
    """Exports the primitives behind `result`. A constant result comes back as an array."""
    known, tensors = dict(inputs), ancestors([result])
    for y in tensors:
        if y.op == "loop":
            _scan(builder, y, tensors, known, weights)
        elif y not in known and not y.loop:
            known[y] = _translated(builder, y, known, weights)
    return known[result]


def _translated(
    builder: OnnxBuilder, y: Tensor, known: Known, weights: Mapping[str, Array]
) -> Operand:
    if obstacle := _OBSTACLES.get("runtime" if y.attrs.get("over_rows") else y.op):
        raise ModelFileError(obstacle)
    operands = [known[operand] for operand in y.operands]
    arrays = [each for each in operands if not isinstance(each, View)]
    if y.op in ("with_derivative", "copy"):
        return operands[0]
    if y.op == "repeat":
        return builder.with_rows(operands[0])
    if len(arrays) == len(operands) and not (y.batched or is_named(y.dims)):
        return _evaluate(y, arrays, weights)
    if y.kind is Kind.GENERATED:
        return _generated(builder, y)
    if y.op == "cast":
        return _cast(builder, builder.view(operands[0]), y.dtype)
    if y.kind is Kind.ELEMENTWISE:
        value = _elementwise(builder, y, operands)
    elif y.op == "contract":
        value = export_contract(builder, y, *operands)
    elif y.op == "take":
        value = View.of(_take(builder, y, *operands), y.dims)
    elif y.op == "attention":
        value = export_attention(
            builder, y, dict(zip(y.attrs["roles"], map(builder.view, operands), strict=True))
        )
    else:
        value = _moved(builder, y, builder.view(operands[0]))
    return replace(value, dtype=exported_type(y.dtype))


def _evaluate(y: Tensor, arrays: list[Array], weights: Mapping[str, Array]) -> Array:
    match y.op:
        case "array":
            return weights[y.attrs["name"]]
        case "literal":
            return literal_values(y)
        case "tiny":
            return np.full(y.dims, np.finfo(np.float32).tiny)
    assert y.primitive.compute is not None
    rows = [None] if y.kind is Kind.GENERATED else [array[None] for array in arrays]
    with np.errstate(all="ignore"):
        values = np.asarray(y.primitive.compute(np, *rows, **y.attrs))[0, ...]
        return values.astype(exported_type(y.dtype), copy=False)


def _cast(builder: OnnxBuilder, x: View, dtype: DType) -> View:
    """Casts `x`. A narrow type only rounds or saturates, and the result is held in a wide one."""
    if dtype in ("int8", "uint8") and x.dtype.kind == "f":
        limits = np.iinfo(dtype)
        x = x.with_name(builder.add("Clip", x.name, float(limits.min), float(limits.max)))
    if dtype in ("int8", "uint8", "bfloat16"):
        x = builder.cast(x, helper.tensor_dtype_to_np_dtype(getattr(TensorProto, dtype.upper())))
    return builder.cast(x, exported_type(dtype))


def _generated(builder: OnnxBuilder, y: Tensor) -> View:
    """A constant, a range or a size that depends on a named size."""
    dtype = exported_type(y.dtype)
    if y.op == "constant":
        return builder.view(np.array(y.attrs["value"], dtype)).expanded(y.dims)
    if y.op == "iota":
        return builder.cast(builder.reshaped(builder.range(prod(y.dims)), y.dims), dtype)
    return builder.with_rows(replace(View.of(builder.size(y.attrs["size"]), ()), dtype=dtype))


def _elementwise(builder: OnnxBuilder, y: Tensor, operands: Sequence[Operand]) -> View:
    views = list(map(builder.view, operands))
    if all(x.name in builder.arrays for x in views):
        views[0] = builder.with_batch_axis(views[0])
    if len(views) == 1:
        return views[0].with_name(_spell(builder, y.op, views[0].name))
    result_view, stored = builder.aligned(views)
    return result_view.with_name(_spell(builder, y.op, *(x.name for x in stored)))


def _spell(builder: OnnxBuilder, op: str, x: str, *others: str) -> str:
    add, operator = builder.add, _OPERATORS.get(op, op.capitalize())
    second = builder.arrays.get(others[0], np.nan) if others else np.nan

    def near_zero(small: Argument, large: Argument) -> str:
        return add("Where", add("Less", add("Abs", x), 0.5), small, large)

    match op:
        case _ if op in _NEUTRAL and np.array_equal(second, _NEUTRAL[op]):
            return x
        case "maximum" if np.array_equal(second, 0) and np.asarray(second).dtype.kind == "f":
            return add("Relu", x)
        case "floor_divide":  # Div rounds toward 0, and Mod has the divisor's sign.
            return add("Div", add("Sub", x, add("Mod", x, *others)), *others)
        case "expm1":  # ONNX has neither of these, and the plain formulas cancel near 0.
            t = add("Tanh", add("Mul", x, 0.5))
            small = add("Div", add("Mul", t, 2.0), add("Sub", 1.0, t))
            return near_zero(small, add("Sub", add("Exp", x), 1.0))
        case "log1p":
            small = add("Mul", add("Atanh", add("Div", x, add("Add", x, 2.0))), 2.0)
            return near_zero(small, add("Log", add("Add", x, 1.0)))
    return add(operator, x, *others)


def _moved(builder: OnnxBuilder, y: Tensor, x: View) -> View:
    """Exports a view or a reduction, and keeps the input's order of axes where it can."""
    attrs = y.attrs
    match y.op:
        case "reshape":
            return x.regrouped(y.dims) or builder.reshaped(builder.with_batch_axis(x), y.dims)
        case "transpose":
            return x.transposed(attrs["axes"])
        case "broadcast":
            return x.expanded(y.dims)
        case "windows":
            return _windows(builder, y, builder.with_batch_axis(x))
        case "sum" | "max" if not attrs["axes"]:
            return x
        case "sum" | "max":
            x = builder.isolated(builder.with_batch_axis(x), attrs["axes"])
            places = [x.position(axis) for axis in attrs["axes"]]
            name = builder.add(f"Reduce{y.op.capitalize()}", x.name, [at + 1 for at in places])
            kept = tuple(1 if at in places else size for at, size in enumerate(x.stored))
            return builder.reshaped(x.through(View.of(name, kept)), y.dims)
    if y.op != "slice" and (y.op != "pad" or set(attrs["steps"]) != {1}):
        raise ModelFileError(f"ONNX has nothing for its primitive {y.op!r}")
    changes = {
        axis: (start, step, size)
        for axis, (start, step, size) in enumerate(
            zip(attrs["starts"], attrs["steps"], y.dims, strict=True)
        )
        if (start, step, size) != (0, 1, x.dims[axis])
    }
    if y.op == "pad":
        return padded(
            builder, x, {at: (a, n - a - x.dims[at]) for at, (a, _, n) in changes.items()}
        )
    return _sliced(builder, builder.with_batch_axis(x), changes) if changes else x


def _sliced(builder: OnnxBuilder, x: View, changes: Mapping[int, tuple[int, int, int]]) -> View:
    x = builder.isolated(x, list(changes))
    starts, steps, sizes = zip(*changes.values(), strict=True)
    # A backward slice may stop before index 0, so its stop is counted from the end of the axis.
    stops = [
        start + step * size - (x.dims[axis] if step < 0 else 0)
        for axis, (start, step, size) in changes.items()
    ]
    places = list(map(x.position, changes))
    name = builder.add("Slice", x.name, starts, stops, [at + 1 for at in places], steps)
    new = dict(zip(places, sizes, strict=True))
    return x.through(View.of(name, tuple(new.get(at, size) for at, size in enumerate(x.stored))))


def padded(
    builder: OnnxBuilder, x: View, widths: Mapping[int, tuple[int, int]], value: float = 0
) -> View:
    x = builder.isolated(builder.with_batch_axis(x), list(widths))
    pairs = {x.position(axis): pair for axis, pair in widths.items()}
    before, after = zip(
        (0, 0), *(pairs.get(at, (0, 0)) for at in range(len(x.stored))), strict=True
    )
    name = builder.add("Pad", x.name, (*before, *after), builder.constant(np.array(value, x.dtype)))
    return x.through(
        View.of(name, tuple(size + sum(pairs.get(at, ())) for at, size in enumerate(x.stored)))
    )


def _windows(builder: OnnxBuilder, y: Tensor, x: View) -> View:
    """Gathers windows. Each axis in turn is replaced by [windows, taps]."""
    name, rank, dims = builder.materialized(x), len(y.attrs["size"]), list[int]()
    for axis, (size, stride, gap) in enumerate(
        zip(*(y.attrs[k] for k in ("size", "stride", "dilation")), strict=True)
    ):
        starts = builder.add(
            "Mul", builder.add("Reshape", builder.range(y.dims[axis]).name, [-1, 1]), [stride]
        )
        indices = builder.add("Add", starts, list(range(0, size * gap, gap)))
        name = builder.add("Gather", name, indices, axis=2 * axis + 1)
        dims += [y.dims[axis], size]
    order = [*range(0, 2 * rank, 2), *range(1, 2 * rank, 2), *range(2 * rank, len(y.dims))]
    return View.of(name, (*dims, *x.dims[rank:])).transposed(order)


def _take(builder: OnnxBuilder, y: Tensor, table: Operand, indices: Operand) -> str:
    picks = builder.view(indices)
    if y.operands[0].batched and y.operands[1].batched:
        points = builder.materialized(picks.with_axes([*picks.axes, ()]))
        return builder.add(
            "GatherND", builder.materialized(builder.view(table)), points, batch_dims=1
        )
    if y.operands[0].batched:
        places = builder.add("Squeeze", builder.materialized(builder.with_batch_axis(picks)), [0])
        return builder.add("Gather", builder.materialized(builder.view(table)), places, axis=1)
    if isinstance(table, View):
        entries: Argument = builder.add(
            "Squeeze", builder.materialized(builder.with_batch_axis(table)), [0]
        )
    else:
        entries = builder.constant(table.astype(exported_type(y.dtype), copy=False))
    return builder.add("Gather", entries, builder.materialized(builder.with_batch_axis(picks)))


def _scan(
    builder: OnnxBuilder,
    loop: Tensor,
    tensors: Sequence[Tensor],
    known: Known,
    weights: Mapping[str, Array],
) -> None:
    """Adds a Scan, and notes its results as those of the loop's `final` and `stack` tensors."""
    own, count = loop.attrs["of"], len(loop.operands) // 2
    body = [x for x in tensors if x.loop is own]
    carries, nexts = loop.operands[:count], loop.operands[count:]
    elements = [x for x in body if x.op == "element"]
    stacks = [x for x in tensors if x.op == "stack" and x.attrs["of"] is own]
    given = [
        builder.materialized(builder.view(known[x.operands[0]])) for x in (*carries, *elements)
    ]

    def described(name: str, x: Tensor) -> ValueInfoProto:
        sizes = [None if isinstance(size, Size) else size for size in x.dims]
        element = helper.np_dtype_to_tensor_dtype(exported_type(x.dtype))
        return helper.make_tensor_value_info(name, element, [None, *sizes])

    def view(name: str, x: Tensor) -> View:
        return replace(View.of(name, x.dims), dtype=exported_type(x.dtype))

    inputs = {x: builder.new_name(x.op) for x in (*carries, *elements)}
    inner = known | {x: view(name, x) for x, name in inputs.items()}
    with builder.inner_graph() as nodes:
        for x in (each for each in body if each not in inputs):
            inner[x] = _translated(builder, x, inner, weights)
        outputs = []
        for x in (*nexts, *(each.operands[0] for each in stacks)):
            name, value = builder.new_name("result"), builder.materialized(builder.view(inner[x]))
            nodes.append(helper.make_node("Identity", [value], [name]))
            outputs.append(described(name, x))
    taken = [described(name, x) for x, name in inputs.items()]
    graph = helper.make_graph(nodes, builder.new_name("body"), taken, outputs)
    options = {"num_scan_inputs": len(elements), "scan_input_axes": [1] * len(elements)}
    options["scan_input_directions"] = [int(own.reverse)] * len(elements)
    if stacks:
        options |= {
            "scan_output_axes": [1] * len(stacks),
            "scan_output_directions": [int(own.reverse)] * len(stacks),
        }
    results = builder.add_several("Scan", len(outputs), *given, body=graph, **options)
    known |= {x: view(name, x) for x, name in zip(stacks, results[count:], strict=True)}
    finals = (x for x in tensors if x.op == "final" and x.attrs["of"] is own)
    known |= {x: view(results[carries.index(x.operands[0])], x) for x in finals}
