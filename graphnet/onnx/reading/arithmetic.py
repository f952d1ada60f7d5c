"""Reads the operators that work on each element: activations, arithmetic and logic."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial, reduce
from math import frexp, inf, isfinite

import numpy as np
import onnx

from graphnet.onnx.reading.builder import SpecBuilder, graphnet_type, refuse, type_of
from graphnet.onnx.reading.call import Call, reads
from graphnet.onnx.reading.shaping import row_numbers
from graphnet.onnx.views import MIXES_ROWS, Operand, View, dims_of

# Each operator's op, and for each option the attribute that gives it, with its default.
_OPS: dict[str, tuple[str, dict[str, tuple[str, float]]]] = {
    "Elu": ("elu", {"alpha": ("alpha", 1.0)}),
    "HardSigmoid": ("hard_sigmoid", {"slope": ("alpha", 0.2), "offset": ("beta", 0.5)}),
    "HardSwish": ("hard_swish", {}),
    "LeakyRelu": ("leaky_relu", {"slope": ("alpha", 0.01)}),
    "Less": ("less", {}),
    "LessOrEqual": ("less_equal", {}),
    "And": ("logical_and", {}),
    "Or": ("logical_or", {}),
    "Not": ("logical_not", {}),
}
_OPS |= {name: (name.lower(), {}) for name in ("Abs", "Cos", "Equal", "Erf", "Exp", "Floor", "Log")}
_OPS |= {
    name: (name.lower(), {}) for name in ("Relu", "Round", "Sigmoid", "Sin", "Softplus", "Tanh")
}
_OPS |= {name: (name.lower(), {}) for name in ("Expm1", "Log1p", "Sign", "Where")}


def _sinh(f: Callable[..., View], x: View) -> View:
    return f("scale", f("sub", f("expm1", x), f("expm1", f("scale", x, factor=-1))), factor=0.5)


def _asinh(f: Callable[..., View], x: View) -> View:
    size, square = f("abs", x), f("mul", x, x)
    root = f("power", f("scale", square, factor=1, shift=1), exponent=0.5)
    return f("mul", f("sign", x), f("log1p", f("add", size, f("div", square, f("add", root, 1.0)))))


# Operators that are spelled in other ops. Each takes `SpecBuilder.elementwise`, then the operands.
_FORMULAS: dict[str, Callable[..., View]] = {
    "Greater": lambda f, a, b: f("less", b, a),
    "GreaterOrEqual": lambda f, a, b: f("less_equal", b, a),
    "Xor": lambda f, a, b: f("logical_not", f("equal", a, b)),
    "IsNaN": lambda f, x: f("logical_not", f("equal", x, x)),
    "Ceil": lambda f, x: f("scale", f("floor", f("scale", x, factor=-1)), factor=-1),
    "Sqrt": lambda f, x: f("power", x, exponent=0.5),
    "Reciprocal": lambda f, x: f("power", x, exponent=-1),
    "Tan": lambda f, x: f("div", f("sin", x), f("cos", x)),
    "Sinh": _sinh,
    "Cosh": lambda f, x: f(
        "scale", f("add", f("exp", x), f("exp", f("scale", x, factor=-1))), factor=0.5
    ),
    "Asinh": _asinh,
    "Acosh": lambda f, x: f(
        "log", f("add", x, f("power", f("sub", f("mul", x, x), 1.0), exponent=0.5))
    ),
    "Atanh": lambda f, x: f(
        "scale", f("sub", f("log1p", x), f("log1p", f("scale", x, factor=-1))), factor=0.5
    ),
}


@reads(*_OPS)
def _function(call: Call) -> View:
    op, options = _OPS[call.op]
    keys = {key: call.attribute(*options[key]) for key in options}
    return call.builder.elementwise(op, *call.views(), **keys)


@reads(*_FORMULAS)
def _formula(call: Call) -> View:
    return _FORMULAS[call.op](call.builder.elementwise, *call.views())


@reads("IsInf")
def _is_inf(call: Call) -> View:
    f, x = call.builder.elementwise, call.x
    tests = [
        f("equal", x, end)
        for key, end in (("detect_negative", -inf), ("detect_positive", inf))
        if call.attribute(key, 1)
    ]
    return reduce(partial(f, "logical_or"), tests) if tests else f("less", x, x)


@reads("Cast")
def _cast(call: Call) -> View:
    call.attribute("saturate")  # These two concern only the small floats, which are refused.
    call.attribute("round_mode")
    x, to = call.x, np.dtype(onnx.helper.tensor_dtype_to_np_dtype(call.attribute("to")))
    if graphnet_type(to) not in ("int32", "int64") and x.row_step != 0:
        refuse(MIXES_ROWS)
    if to.kind in "iu" and to.itemsize < 4 and not np.can_cast(x.dtype, to):
        refuse(f"a cast from {x.dtype.name} to {to.name} is not supported")
    if x.row_step != 0:
        return replace(x, dtype=to)
    if to.name == "bfloat16" != x.dtype.name:
        return replace(call.builder.elementwise("cast", x, to="bfloat16"), dtype=to)
    return call.builder.cast(x, to)


@reads("Neg")
def _negate(call: Call) -> View:
    return combined(call.builder, "mul", call.x, np.array(-1, call.dtype))


@reads("Pow")
def _power(call: Call) -> View:
    builder, x, y = call.builder, call.x, call.view(1)
    exponent, is_whole = builder.number(y), x.dtype.kind in "iu"
    if is_whole and exponent != 2:
        refuse("an integer can only be squared")
    if is_whole:
        return combined(builder, "mul", x, x.widened(y.ndim).expanded(y.widened(x.ndim).dims))
    if exponent is None or not isfinite(exponent) or y.ndim > x.ndim or set(y.dims) - {1}:
        return builder.elementwise("pow", x, y)
    return builder.elementwise("power", x, exponent=exponent)


@reads("Selu")
def _selu(call: Call) -> View:
    y = call.builder.elementwise("elu", call.x, alpha=call.attribute("alpha", 1.6732632))
    return call.builder.elementwise("scale", y, factor=call.attribute("gamma", 1.050701))


@reads("Swish")
def _swish(call: Call) -> View:
    f, alpha = call.builder.elementwise, call.attribute("alpha", 1.0)
    return f("mul", call.x, f("sigmoid", f("scale", call.x, factor=alpha)))


@reads("Gelu")
def _gelu(call: Call) -> View:
    is_approximate = call.require("approximate", "none", "tanh") == "tanh"
    return call.builder.elementwise("gelu", call.x, approximate=is_approximate)


@reads("Clip")
def _clip(call: Call) -> View:
    x = call.x
    low, high = (
        call.view(at) if call.has(at) else call.attribute(key)
        for at, key in ((1, "min"), (2, "max"))
    )
    for op, bound in ("maximum", low), ("minimum", high):
        if bound is not None:
            y = call.builder.view(bound)
            x = _bounded(call.builder, op, x, call.builder.reshaped(y, ()))
    return x


@reads("Max", "Min")
def _extreme(call: Call) -> View:
    return reduce(partial(_bounded, call.builder, f"{call.op.lower()}imum"), call.views())


def _bounded(builder: SpecBuilder, op: str, a: View, b: View) -> View:
    """The "maximum" or "minimum" of two values. With one constant number, it is an activation."""
    x, bound = (b, a) if builder.number(a) is not None else (a, b)
    number, entry = builder.number(bound), builder.entries[x.name]
    if x.dtype.kind != "f" or not _is_scalar(bound, x) or number is None or number != number:
        return builder.elementwise(op, a, b)
    if not isfinite(number):
        return x if (number < 0) == (op == "maximum") else builder.elementwise(op, a, b)
    if op == "maximum":
        return (
            builder.elementwise("clamp", x, min=number)
            if number
            else builder.elementwise("relu", x)
        )
    if entry.op == "relu" or (entry.op == "clamp" and "max" not in entry.options):
        low = entry.options.get("min", 0)
        return builder.elementwise("clamp", x.with_name(entry.inputs[0]), min=low, max=number)
    return builder.elementwise("clamp", x, max=number)


def _is_scalar(bound: View, x: View) -> bool:
    return bound.ndim <= x.ndim and set(bound.dims) <= {1}


@reads("PRelu")
def _prelu(call: Call) -> View:
    builder, x, slope = call.builder, call.x, call.given[1]
    if isinstance(slope, np.ndarray) and x.dtype.kind == "f":
        axes = [axis - slope.ndim for axis, size in enumerate(slope.shape) if size > 1]
        if not axes:
            return builder.elementwise("leaky_relu", x, slope=builder.number(slope))
        if len(axes) == 1:
            return builder.layer(
                "prelu", builder.isolated(x, axes, last=True), arrays={"slope": slope.ravel()}
            )
    below = combined(builder, "mul", x, call.view(1))
    return builder.elementwise("where", builder.elementwise("less", x, 0), below, x)


@reads("Add", "Sub", "Mul", "Div", "Sum", "Mean")
def _arithmetic(call: Call) -> View:
    op = "add" if call.op in ("Sum", "Mean") else call.op.lower()
    total = reduce(partial(combined, call.builder, op), call.views())
    if call.op == "Mean":
        return call.builder.elementwise("scale", total, factor=1 / len(call.given))
    return total


@reads("Mod")
def _mod(call: Call) -> View:
    builder, (a, b), truncates = call.builder, call.views(), call.attribute("fmod", 0)
    if a.dtype.kind == "f":
        refuse("it is supported on integers only")
    quotient = (
        combined(builder, "div", a, b) if truncates else builder.elementwise("floor_div", a, b)
    )
    return combined(builder, "sub", a, combined(builder, "mul", quotient, b))


def find_row_numbers(call: Call) -> None:
    """Applies `counting_rows` to the constants that meet a batch of integers."""
    views = [x for x in call.given if isinstance(x, View) and x.dtype.kind == "i"]
    if axes := {at - x.ndim for x in views if (at := x.batch_axis) is not None}:
        call.operands = [
            counting_rows(call, x, axes) if 0 not in dims_of(x) else x for x in call.given
        ]


def counting_rows(call: Call, x: Operand, axes: Collection[int] | None = None) -> View:
    """Reads a constant that rises evenly along a fixed batch as a multiple of the row's number.

    `axes`, counted from the end, are those that may be the batch. By default any may be.
    """
    builder = call.builder
    for at in range(-x.ndim, 0) if isinstance(x, np.ndarray) and x.dtype.kind == "i" else ():
        if isinstance(x, np.ndarray) and x.shape[at] == call.batch and (axes is None or at in axes):
            steps = np.unique(np.diff(x, axis=at))
            if len(steps) == 1 and steps[0] > 0:
                rows = row_numbers(builder, call.batch)
                rows = rows.with_axes([*rows.axes, *[()] * (-1 - at)])
                return combined(
                    builder, "add", replace(rows, row_step=int(steps[0])), x.take([0], at)
                )
    return builder.view(x)


def combined(builder: SpecBuilder, op: str, first: Operand, second: Operand) -> View:
    """Applies "add", "sub", "mul" or "div". One constant float becomes an option of `scale`."""
    a, b, f = builder.view(first), builder.view(second), builder.elementwise
    if type_of(a).kind in "iu":
        return _of_integers(builder, op, a, b)
    if op != "div" and _is_scalar(a, b) and builder.number(a) is not None:
        a, b = (f("scale", b, factor=-1), a) if op == "sub" else (b, a)
        op = "add" if op == "sub" else op
    n = builder.number(b) if _is_scalar(b, a) else None
    if n == (op in ("mul", "div")):
        return a
    # Only for a power of two is a product with the reciprocal exactly the quotient.
    if n is None or not 0 < abs(n) < inf or (op == "div" and abs(frexp(n)[0]) != 0.5):
        return f(op, a, b)
    factor, shift = {"add": (1, n), "sub": (1, -n), "mul": (n, 0), "div": (1 / n, 0)}[op]
    entry = builder.entries[a.name]
    if entry.op == "scale" and factor == 1 and "shift" not in entry.options:
        a, factor = a.with_name(entry.inputs[0]), entry.options["factor"]
    return f("scale", a, factor=factor, shift=shift)


def _of_integers(builder: SpecBuilder, op: str, a: View, b: View) -> View:
    """Integer arithmetic, which also keeps track of `row_step`."""
    f = builder.elementwise
    if a.dtype.itemsize < 4:
        refuse(f"arithmetic in {a.dtype.name} is not supported")
    if op == "div":  # ONNX rounds toward zero.
        return f(
            "mul", f("floor_div", f("abs", a), f("abs", b)), f("mul", f("sign", a), f("sign", b))
        )
    if a.row_step == b.row_step == 0:
        return f(op, a, b)
    if op == "add":
        return replace(f(op, a, b), row_step=a.row_step + b.row_step)  # type: ignore[operator]
    rows, factor = (a, b) if a.row_step != 0 else (b, a)
    size = (
        builder.size(factor)
        if factor.row_step == 0 and _is_scalar(factor, rows.widened(factor.ndim))
        else None
    )
    if size is None:
        refuse(MIXES_ROWS)
    y = rows.widened(factor.ndim) if builder.number(rows) == 0 else f(op, a, b)
    return replace(y, row_step=rows.row_step * size)
