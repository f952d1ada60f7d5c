"""Reads activations, arithmetic and reductions."""

from functools import partial, reduce
from math import pi, prod, sqrt
from typing import Any

import numpy as np

from graphnet.onnx.reading.call import Call, reads, refuse
from graphnet.onnx.reading.draft import Draft
from graphnet.onnx.views import Operand, View

# Each operator's op, and for each option the attribute that gives it, with its default.
_FUNCTIONS: dict[str, tuple[str, dict[str, tuple[str, float]]]] = {
    "Abs": ("abs", {}),
    "Elu": ("elu", {"alpha": ("alpha", 1.0)}),
    "Erf": ("erf", {}),
    "Exp": ("exp", {}),
    "HardSigmoid": ("hard_sigmoid", {"slope": ("alpha", 0.2), "offset": ("beta", 0.5)}),
    "HardSwish": ("hard_swish", {}),
    "LeakyRelu": ("leaky_relu", {"slope": ("alpha", 0.01)}),
    "Relu": ("relu", {}),
    "Sigmoid": ("sigmoid", {}),
    "Softplus": ("softplus", {}),
    "Tanh": ("tanh", {}),
}
_REDUCTIONS = {"ReduceMean": "mean", "ReduceSum": "sum", "ReduceMax": "max"}
_REDUCTIONS |= {"GlobalAveragePool": "mean", "GlobalMaxPool": "max"}


@reads(*_FUNCTIONS)
def _function(call: Call) -> View:
    op, options = _FUNCTIONS[call.op]
    return call.draft.elementwise(op, call.x, **{k: call.attribute(*options[k]) for k in options})


@reads("Neg")
def _negate(call: Call) -> View:
    return call.draft.elementwise("scale", call.x, factor=-1)


@reads("Pow", "Reciprocal", "Sqrt")
def _power(call: Call) -> View:
    exponent = _number(call, 1) if call.op == "Pow" else {"Reciprocal": -1, "Sqrt": 0.5}[call.op]
    return call.draft.elementwise("power", call.x, exponent=exponent)


@reads("Selu")
def _selu(call: Call) -> View:
    y = call.draft.elementwise("elu", call.x, alpha=call.attribute("alpha", 1.6732632))
    return call.draft.elementwise("scale", y, factor=call.attribute("gamma", 1.050701))


@reads("Swish")
def _swish(call: Call) -> View:
    call.require("alpha", 1.0)
    return call.draft.elementwise("silu", call.x)


@reads("Gelu")
def _gelu(call: Call) -> View:
    apply, x = call.draft.elementwise, call.x
    if call.require("approximate", "none", "tanh") == "none":
        return apply("gelu", x)
    slope = 2 * sqrt(2 / pi)  # since (1 + tanh u) / 2 is sigmoid(2u)
    gain = apply("scale", apply("mul", x, x), factor=0.044715 * slope, shift=slope)
    return apply("mul", x, apply("sigmoid", apply("mul", x, gain)))


@reads("Clip")
def _clip(call: Call) -> View:
    return _clamped(call.draft, call.x, call.setting("min", 1), call.setting("max", 2))


@reads("Max", "Min")
def _bound(call: Call) -> View:
    if len(call.given) != 2:
        refuse("it is supported only between a value and one constant number")
    place = int(isinstance(call.given[0], View))
    x, number = call.varying(1 - place), _number(call, place)
    return _clamped(call.draft, x, *((number, None) if call.op == "Max" else (None, number)))


def _clamped(draft: Draft, x: View, low: float | None, high: float | None) -> View:
    low, high = (None if low == -np.inf else low), (None if high == np.inf else high)
    if (low, high) == (0, None):
        return draft.elementwise("relu", x)
    return draft.elementwise("clamp", x, min=low, max=high)


def _number(call: Call, place: int) -> float:
    array, rank = call.constant(place), len(call.varying(1 - place).dims)
    if array.size != 1 or array.ndim > rank + 1:
        refuse(f"its input {call.node.input[place]!r} must be one number")
    return float(array.item())


@reads("PRelu")
def _prelu(call: Call) -> View:
    draft, x, slope = call.draft, call.x, call.constant(1)
    call.within_row(slope, len(x.dims))
    axes = [axis - slope.ndim for axis, size in enumerate(slope.shape) if size > 1]
    if not axes:
        return draft.elementwise("leaky_relu", x, slope=slope.item())
    if len(axes) > 1:
        refuse("its slope may vary along one axis only")
    x = draft.with_last(x, call.axis(axes[0]))
    return draft.layer("prelu", x, arrays={"slope": slope.ravel()})


@reads("Softmax", "LogSoftmax")
def _softmax(call: Call) -> View:
    x, is_old = call.x, call.opset < 13
    axis = call.axis(call.attribute("axis", 1 if is_old else -1))
    if is_old:  # It then spans all later axes too.
        x = x.reshaped((*x.dims[:axis], prod(x.dims[axis:])))
    op = "softmax" if call.op == "Softmax" else "log_softmax"
    return call.draft.layer(op, call.draft.with_last(x, axis)).reshaped(call.x.dims)


@reads("Add", "Sub", "Mul", "Div", "Sum", "Mean")
def _arithmetic(call: Call) -> Operand:
    rank = max(len(x.dims) for x in call.given if isinstance(x, View))
    operands = [call.within_row(x, rank) for x in call.given]
    if call.op not in ("Sum", "Mean"):
        return combined(call.draft, call.op.lower(), *operands)
    operands.sort(key=lambda x: not isinstance(x, View))
    total = reduce(partial(combined, call.draft, "add"), operands)
    if call.op == "Mean":
        return call.draft.elementwise("scale", total, factor=1 / len(operands))
    return total


def combined(draft: Draft, op: str, a: Operand, b: Operand) -> View:
    """With a single number, that is an option of `scale` and no node of its own."""
    if op in ("add", "mul") and not isinstance(a, View):
        a, b = b, a
    if isinstance(a, View) and not isinstance(b, View) and b.size == 1:
        n = float(str(b.ravel()[0]))
        if n == (op in ("mul", "div")):
            return a
        if 0 < abs(n) < np.inf:
            factor, shift = {"add": (1, n), "sub": (1, -n), "mul": (n, 0), "div": (1 / n, 0)}[op]
            return draft.elementwise("scale", a, factor=factor, shift=shift)
    return draft.elementwise(op, a, b)


@reads(*_REDUCTIONS)
def _reduce(call: Call) -> View:
    draft, x, how = call.draft, call.draft.arranged(call.x), _REDUCTIONS[call.op]
    is_global = call.op.startswith("Global")
    numbers: Any = range(2, len(x.dims) + 1) if is_global else call.setting("axes", 1)
    keeps, may_idle = call.attribute("keepdims", 1), call.attribute("noop_with_empty_axes", 0)
    if not (numbers or may_idle):
        refuse("with no axes it spans the batch, and graphnet keeps rows apart")
    axes = {call.axis(number) for number in numbers or ()}
    if not axes:
        return x
    rest = [axis for axis in x.order if axis not in axes]
    if how == "mean" and len(rest) == 1 and (is_global or rest[0] == x.order[-1]):
        name = draft.add("global_avg_pool", draft.with_last(x, rest[0]).name)
    else:
        name = draft.add("reduce", x.name, how=how, axes=sorted(map(x.order.index, axes)))
    y = View.of(name, draft.dims(name), [sorted(rest).index(axis) for axis in rest])
    return y.reshaped(tuple(1 if a in axes else n for a, n in enumerate(x.dims))) if keeps else y
