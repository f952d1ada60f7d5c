"""The built-in ops that ONNX has operators for. Other runtimes have fast kernels for those."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from graphnet.ir import Dims, Tensor, is_named
from graphnet.ir.layout import window_span
from graphnet.onnx.views import Array, View
from graphnet.onnx.writing.builder import Argument, OnnxBuilder
from graphnet.onnx.writing.primitives import padded
from graphnet.ops import (
    activations,
    attention,
    convolution,
    functions,
    layers,
    normalization,
    pooling,
    shaping,
    upsampling,
)
from graphnet.ops.axes import padding_widths, per_axis, size_from
from graphnet.plugin import Op


@dataclass(frozen=True)
class OpCall:
    """One node's op, with its inputs and arrays as they have been exported."""

    builder: OnnxBuilder
    inputs: list[View]
    arrays: Mapping[str, Array]
    traced: Tensor  # its first input, for the functions that read options
    dims: Dims  # of its result
    dtype: np.dtype[Any]  # of its result

    @property
    def x(self) -> View:
        return self.inputs[0]

    def channels_first(self) -> View:
        return self.x.transposed([-1, *range(self.x.ndim - 1)])

    def on_channels_first(self, op: str, *arguments: Argument, **attributes: Any) -> View:
        name = self.builder.add(
            op, self.builder.materialized(self.channels_first()), *arguments, **attributes
        )
        return self.from_channels_first(name)

    def from_channels_first(self, name: str) -> View:
        return View.of(name, (self.dims[-1], *self.dims[:-1])).transposed(
            [*range(1, len(self.dims)), 0]
        )

    def bias(self) -> list[Array]:
        return [self.arrays["bias"]] if "bias" in self.arrays else []


Rule = TypeVar("Rule", bound=Callable[..., View | None])
# The rule for each op, by exact class, since a user's subclass may compute something else. A rule
# that gives None leaves the op to its primitives.
RULES: dict[type[Op], Callable[[Any, OpCall], View | None]] = {}


def writes(*ops: type[Op]) -> Callable[[Rule], Rule]:
    """A decorator that registers a function as the rule that exports these ops."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


@writes(layers.Dense)
def _dense(op: layers.Dense, call: OpCall) -> View:
    builder, weight = call.builder, call.arrays["weight"]
    if len(call.dims) == 1:
        # The weight's rows take the order in which a flattened image is stored.
        x, weight = builder.in_memory_order(call.x, 0, weight)
        return View.of(
            builder.add("Gemm", builder.materialized(x), weight, *call.bias()), call.dims
        )
    product = builder.add("MatMul", builder.materialized(call.x), weight)
    return View.of(builder.add("Add", product, *call.bias()) if op.bias else product, call.dims)


@writes(layers.Embedding)
def _embedding(op: Op, call: OpCall) -> View:
    indices = call.builder.materialized(call.builder.cast(call.x, np.dtype(np.int64)))
    return View.of(call.builder.add("Gather", call.arrays["weight"], indices), call.dims)


@writes(attention.PositionEmbedding)
def _position_embedding(op: Op, call: OpCall) -> View:
    builder = call.builder
    vectors = builder.add("Gather", call.arrays["weight"], builder.range(call.dims[0]).name)
    return View.of(builder.add("Add", builder.materialized(call.x), vectors), call.dims)


@writes(convolution.Conv1d, convolution.Conv2d, convolution.Conv3d)
def _convolution(op: convolution.Convolution, call: OpCall) -> View:
    weight = call.arrays["weight"]
    window, span = _window(call, weight.shape[:-2], op.stride, op.dilation)
    widths = padding_widths(call.traced, op.padding, span, window["strides"])
    if is_named(_pads(widths)):
        call = replace(call, inputs=[padded(call.builder, call.x, dict(enumerate(widths)))])
        widths = [(0, 0)] * len(span)
    moved = weight.transpose(-1, -2, *range(len(span)))
    return call.on_channels_first(
        "Conv", moved, *call.bias(), pads=_pads(widths), group=op.groups, **window
    )


@writes(upsampling.ConvTranspose1d, upsampling.ConvTranspose2d, upsampling.ConvTranspose3d)
def _transposed_convolution(op: upsampling.TransposedConvolution, call: OpCall) -> View:
    *kernel, inputs, filters = (weight := call.arrays["weight"]).shape
    window, span = _window(call, tuple(kernel), op.stride, op.dilation)
    margins, rank = op.margins(call.traced, span, window["strides"]), len(kernel)
    apart = weight.reshape(*kernel, inputs, op.groups, -1).transpose(-2, -3, -1, *range(rank))
    moved = apart.reshape(-1, filters // op.groups, *kernel)
    window["pads"] = _pads([(before, max(after, 0)) for before, after in margins])
    added = [max(-after, 0) for _, after in margins]
    if all(n < stride for n, stride in zip(added, window["strides"], strict=True)):
        return call.on_channels_first(
            "ConvTranspose", moved, *call.bias(), group=op.groups, output_padding=added, **window
        )
    # ONNX adds less than a stride.
    short = replace(call, dims=(*(n - a for n, a in zip(call.dims, added, strict=False)), filters))
    y = short.on_channels_first("ConvTranspose", moved, group=op.groups, **window)
    y = padded(call.builder, y, {axis: (0, n) for axis, n in enumerate(added)})
    return _with_array(call.builder, "Add", y, *call.bias()) if op.bias else y


@writes(pooling.MaxPool, pooling.AvgPool)
def _pool(op: pooling.Pool, call: OpCall) -> View | None:
    size = per_axis(call.traced, "size", op.size)
    window, span = _window(call, size, op.stride or op.size, op.dilation)
    widths = padding_widths(call.traced, op.padding, span, window["strides"])
    if op.dilation == 1:
        del window["dilations"]
    elif any(map(any, widths)):  # ONNX Runtime allows less padding than such a window spans.
        return None
    window |= {"auto_pad": "SAME_UPPER"} if is_named(_pads(widths)) else {"pads": _pads(widths)}
    if isinstance(op, pooling.AvgPool):
        return call.on_channels_first("AveragePool", count_include_pad=op.count_padding, **window)
    return call.on_channels_first("MaxPool", **window)


def _window(
    call: OpCall, kernel: Dims, stride: int | Dims, dilation: int | Dims
) -> tuple[dict[str, Any], Dims]:
    """The attributes of a window, and the span that it covers."""
    gaps = per_axis(call.traced, "dilation", dilation)
    span = window_span(kernel, gaps)
    return {
        "kernel_shape": kernel,
        "strides": per_axis(call.traced, "stride", stride),
        "dilations": gaps,
    }, span


def _pads(widths: list[tuple[int, int]]) -> Dims:
    before, after = zip(*widths, strict=True)
    return (*before, *after)


@writes(upsampling.Resize)
def _resize(op: upsampling.Resize, call: OpCall) -> View | None:
    """Exports whole scales only: for others, ONNX does not round as PyTorch does."""
    ratios = op.ratios(call.traced)
    if len(ratios) > 3 or any(is_named(pair) or pair[0] % pair[1] for pair in ratios):
        return None
    scales = np.array([1, 1, *(new // old for new, old in ratios)])
    linear = "align_corners" if op.align_corners else "half_pixel"
    coordinates = "asymmetric" if op.mode == "nearest" else linear
    options = {
        "mode": op.mode,
        "coordinate_transformation_mode": coordinates,
        "nearest_mode": "floor",
    }
    return call.on_channels_first("Resize", "", scales, **options)


@writes(pooling.GlobalAvgPool)
def _global_avg_pool(op: Op, call: OpCall) -> View:
    builder, rank = call.builder, call.x.ndim
    if not call.x.is_permuted:
        axes = list(range(1, rank))
        return View.of(
            builder.add("ReduceMean", builder.materialized(call.x), axes, keepdims=0), call.dims
        )
    name = builder.add("GlobalAveragePool", builder.materialized(call.channels_first()))
    return builder.reshaped(View.of(name, (*call.dims, *[1] * (rank - 1))), call.dims)


@writes(normalization.BatchNorm)
def _batch_norm(op: normalization.BatchNorm, call: OpCall) -> View:
    arrays = [call.arrays[name] for name in ("gamma", "beta", "running_mean", "running_var")]
    if len(call.dims) > 1:
        return call.on_channels_first("BatchNormalization", *arrays, epsilon=op.eps)
    x, order = call.builder.in_memory_order(call.x, 0, np.arange(call.dims[0]))
    arrays = [array[order] if x != call.x else array for array in arrays]
    name = call.builder.add(
        "BatchNormalization", call.builder.materialized(x), *arrays, epsilon=op.eps
    )
    return call.builder.in_order_of(call.x, 0, View.of(name, call.dims))


@writes(normalization.LayerNorm)
def _layer_norm(op: normalization.LayerNorm, call: OpCall) -> View:
    x = call.builder.isolated(call.x, [-1], last=True)
    return x.with_name(
        call.builder.add("LayerNormalization", x.name, *call.arrays.values(), epsilon=op.eps)
    )


@writes(normalization.RmsNorm)
def _rms_norm(op: normalization.RmsNorm, call: OpCall) -> View:
    """Spells it in the steps that ONNX Runtime fuses, since opset 20 has no operator for it."""
    add, x = call.builder.add, call.builder.isolated(call.x, [-1], last=True)
    root = add("Sqrt", add("Add", add("ReduceMean", add("Pow", x.name, 2.0), [-1]), op.eps))
    return x.with_name(add("Mul", add("Div", x.name, root), call.arrays["gamma"]))


@writes(normalization.GroupNorm)
def _group_norm(op: normalization.GroupNorm, call: OpCall) -> View:
    """Spells it as PyTorch does: an instance norm of [groups, all the rest]."""
    builder, x = call.builder, call.channels_first()
    grouped = builder.add("Reshape", builder.materialized(x), [0, op.groups, -1])
    normal = builder.add(
        "InstanceNormalization", grouped, np.ones(op.groups), np.zeros(op.groups), epsilon=op.eps
    )
    y = call.from_channels_first(builder.add("Reshape", normal, [0, *x.dims]))
    return _with_array(
        builder, "Add", _with_array(builder, "Mul", y, call.arrays["gamma"]), call.arrays["beta"]
    )


@writes(activations.Softmax, activations.LogSoftmax)
def _softmax(op: Op, call: OpCall) -> View:
    x = call.builder.isolated(call.x, [-1])
    name = "Softmax" if isinstance(op, activations.Softmax) else "LogSoftmax"
    return x.with_name(call.builder.add(name, x.name, axis=x.position(-1) + 1))


@writes(functions.Cumsum)
def _cumsum(op: functions.Cumsum, call: OpCall) -> View:
    x = call.builder.isolated(call.x, [op.axis])
    axis = call.builder.constant(np.array(x.position(op.axis) + 1))
    return x.with_name(
        call.builder.add("CumSum", x.name, axis, exclusive=op.exclusive, reverse=op.reverse)
    )


@writes(shaping.Concat)
def _concat(op: shaping.Concat, call: OpCall) -> View:
    result_view, names = call.builder.joined(
        [call.builder.cast(x, call.dtype) for x in call.inputs], op.axis
    )
    at, stored = result_view.position(op.axis), result_view.stored
    name = call.builder.add("Concat", *names, axis=at + 1)
    return result_view.through(View.of(name, (*stored[:at], call.dims[op.axis], *stored[at + 1 :])))


@writes(shaping.Pad)
def _pad(op: shaping.Pad, call: OpCall) -> View:
    widths = {axis: (size_from(a), size_from(b)) for axis, (a, b) in enumerate(op.widths)}
    return padded(call.builder, call.builder.cast(call.x, call.dtype), widths, op.value)


@writes(activations.Prelu)
def _prelu(op: Op, call: OpCall) -> View:
    return _with_array(
        call.builder, "PRelu", call.builder.isolated(call.x, [-1]), call.arrays["slope"]
    )


def _with_array(builder: OnnxBuilder, op: str, x: View, array: Array) -> View:
    result_view, operands = builder.aligned([x, builder.view(array)])
    return result_view.with_name(builder.add(op, *(each.name for each in operands)))


@writes(activations.Gelu)
def _gelu(op: activations.Gelu, call: OpCall) -> View:
    return _elementwise(call, "Gelu", **{"approximate": "tanh"} if op.approximate else {})


@writes(activations.Silu)
def _silu(op: Op, call: OpCall) -> View:
    return _elementwise(call, "Mul", call.builder.add("Sigmoid", call.x.name))


@writes(activations.Clamp)
def _clamp(op: activations.Clamp, call: OpCall) -> View:
    return _elementwise(call, "Clip", *op.bounds)


def _elementwise(call: OpCall, op: str, *arguments: Any, **attributes: Any) -> View:
    return call.x.with_name(call.builder.add(op, call.x.name, *arguments, **attributes))


def _activation(name: str, **options: str) -> Callable[[Op, OpCall], View]:
    """A rule for the operator `name`. `options` has the op's option for each attribute."""
    return lambda op, call: _elementwise(
        call, name, **{k: getattr(op, options[k]) for k in options}
    )


RULES |= {
    activations.Relu: _activation("Relu"),
    activations.LeakyRelu: _activation("LeakyRelu", alpha="slope"),
    activations.Elu: _activation("Elu", alpha="alpha"),
    activations.Softplus: _activation("Softplus"),
    activations.Sigmoid: _activation("Sigmoid"),
    activations.HardSigmoid: _activation("HardSigmoid", alpha="slope", beta="offset"),
    activations.HardSwish: _activation("HardSwish"),
}
