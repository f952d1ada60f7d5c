"""Reads the operators that work along axes: reductions, softmax and running sums."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from math import inf, prod

import numpy as np

from graphnet.onnx.reading.arithmetic import combined
from graphnet.onnx.reading.builder import SpecBuilder, refuse
from graphnet.onnx.reading.call import Call, reads
from graphnet.onnx.reading.shaping import positions
from graphnet.onnx.reading.slicing import padded, sliced
from graphnet.onnx.views import View

_PLAIN = {"Mean": "mean", "Sum": "sum", "Max": "max", "Min": "min"}
_OTHERS = ("Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
_GLOBAL = {"GlobalAveragePool": "Mean", "GlobalMaxPool": "Max"}


def reduced(builder: SpecBuilder, x: View, how: str, axes: Sequence[int]) -> View:
    """The "sum", "mean", "max" or "min" over `axes`, which stay with size 1."""
    # Each factor is reduced where it lies, so that nothing is moved.
    owners = [at for at, axis in enumerate(x.axes) for _ in axis]
    apart = x.with_axes((factor,) for factor in x.factors)
    chosen = [n for n, at in enumerate(owners) if at in axes and apart.dims[n] != 1]
    if not chosen:
        return x
    apart = builder.isolated(apart, chosen)
    places, rank = sorted(map(apart.position, chosen)), len(apart.stored)
    if how == "mean" and places == list(range(rank - 1)):
        name = builder.add("global_avg_pool", apart.name)
    elif places == [rank - 1]:
        name = builder.add("reduce", apart.name, how=how, keep=True)
    else:
        name = builder.add("reduce", apart.name, how=how, axes=places)
    left = iter((y := builder.stored(name)).axes)
    apart = apart.through(y.with_axes(() if at in places else next(left) for at in range(rank)))
    merged = [
        sum((apart.axes[n] for n, owner in enumerate(owners) if owner == at), ())
        for at in range(x.ndim)
    ]
    return apart.with_axes(merged)


def _without(x: View, axes: Sequence[int]) -> View:
    return x.with_axes(axis for at, axis in enumerate(x.axes) if at not in axes)


@reads(*_GLOBAL, *(f"Reduce{name}" for name in [*_PLAIN, *_OTHERS]))
def _reduce(call: Call) -> View:
    builder, x, kind = call.builder, call.x, _GLOBAL.get(call.op, call.op.removeprefix("Reduce"))
    numbers = range(2, x.ndim) if call.op in _GLOBAL else call.setting("axes", 1)
    keeps, may_idle = call.attribute("keepdims", 1), call.attribute("noop_with_empty_axes", 0)
    axes = call.axes(numbers or ([] if may_idle else range(x.ndim)))
    if x.dtype.kind != "f" and kind not in ("Sum", "Max", "Min", "Prod"):
        refuse(f"it is not supported on {x.dtype.name}")
    f, total = builder.elementwise, partial(reduced, builder, how="sum", axes=axes)
    match kind:
        case "L1":
            y = total(f("abs", x))
        case "L2":
            y = f("power", total(f("mul", x, x)), exponent=0.5)
        case "SumSquare":
            y = total(f("mul", x, x))
        case "LogSum":
            y = f("log", total(x))
        case "LogSumExp":
            peak = reduced(builder, x, "max", axes)
            peak = f("where", f("less", f("abs", peak), inf), peak, 0)
            y = f("add", f("log", total(f("exp", f("sub", x, peak)))), peak)
        case "Prod":
            y = reduce(partial(_product, builder), axes, x)
        case _:
            y = reduced(builder, x, _PLAIN[kind], axes)
    return y if keeps else _without(y, axes)


def _product(builder: SpecBuilder, x: View, axis: int) -> View:
    """The product along `axis`. No primitive takes one, so halves are multiplied repeatedly."""
    while (size := int(x.dims[axis])) > 1:
        x = padded(builder, x, {axis: (0, 1)} if size % 2 else {}, 1)
        halves = (sliced(builder, x, axis, start, size + size % 2, 2) for start in (0, 1))
        x = combined(builder, "mul", *halves)
    return x


@reads("ArgMax", "ArgMin")
def _arg_extreme(call: Call) -> View:
    builder, x, axis = call.builder, call.x, call.axis(call.attribute("axis", 0))
    takes_last, f = call.attribute("select_last_index", 0), builder.elementwise
    is_best = f("equal", x, reduced(builder, x, call.op[3:].lower(), [axis]))
    places = builder.range(x.dims[axis])
    places = places.with_axes([*places.axes, *[()] * (x.ndim - axis - 1)])
    found = f("where", is_best, places, 0 if takes_last else np.array(x.dims[axis] - 1))
    y = reduced(builder, found, "max" if takes_last else "min", [axis])
    return y if call.attribute("keepdims", 1) else _without(y, [axis])


@reads("Softmax", "LogSoftmax")
def _softmax(call: Call) -> View:
    builder, x, is_old = call.builder, call.x, call.opset < 13
    axis = call.axis(call.attribute("axis", 1 if is_old else -1))
    if is_old:  # It then spans all later axes too.
        x = builder.reshaped(x, (*x.dims[:axis], prod(x.dims[axis:])))
    op = "softmax" if call.op == "Softmax" else "log_softmax"
    return builder.reshaped(builder.layer(op, builder.isolated(x, [axis], last=True)), call.x.dims)


@reads("CumSum")
def _running_sum(call: Call) -> View:
    builder, axis = call.builder, call.axis(call.scalar("axis", 1))
    reverse, exclusive = (bool(call.attribute(key, 0)) for key in ("reverse", "exclusive"))
    if call.dtype.kind == "i" and builder.number(x := call.x) == 1 and not reverse:
        # This is how TensorFlow's exporter numbers positions.
        places = positions(builder, x.dims[axis])
        places = places.with_axes([*places.axes, *[()] * (x.ndim - axis - 1)])
        counts = combined(builder, "add", places, np.array(int(not exclusive)))
        return replace(counts.expanded(x.dims), dtype=x.dtype)
    x = builder.isolated(call.x, [axis])
    at = x.position(axis) - len(x.stored)
    return builder.layer("cumsum", x, axis=at, reverse=reverse, exclusive=exclusive)


@reads("LpNormalization")
def _lp_normalization(call: Call) -> View:
    builder, x, axes = call.builder, call.x, [call.axis(call.attribute("axis", -1))]
    f = builder.elementwise
    if call.require("p", 2, 1) == 1:
        length = reduced(builder, f("abs", x), "sum", axes)
    else:
        length = f("power", reduced(builder, f("mul", x, x), "sum", axes), exponent=0.5)
    return f("div", x, f("where", f("equal", length, 0), 1, length))
