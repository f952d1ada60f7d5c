"""The built-in ops that ONNX has operators for. Other runtimes have fast kernels for those."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from graphnet.ir import Dims, Tensor, is_named
from graphnet.ir.layout import window_span
from graphnet.onnx.views import Array, View
from graphnet.onnx.writing.builder import Argument, Builder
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
class Use:
    """One use of an op."""

    builder: Builder
    inputs: list[View]
    arrays: Mapping[str, Array]
    traced: Tensor  # its first input, for the functions that read options
    dims: Dims  # of its result
    dtype: np.dtype[Any]  # likewise

    @property
    def x(self) -> View:
        return self.inputs[0]

    def channels_first(self) -> View:
        return self.x.transposed([-1, *range(self.x.ndim - 1)])

    def on_channels_first(self, op: str, *arguments: Argument, **attributes: Any) -> View:
        name = self.builder.add(
            op, self.builder.plain(self.channels_first()), *arguments, **attributes
        )
        return self.from_channels_first(name)

    def from_channels_first(self, name: str) -> View:
        return View.of(name, (self.dims[-1], *self.dims[:-1])).transposed(
            [*range(1, len(self.dims)), 0]
        )

    def bias(self) -> list[Array]:
        return [self.arrays["bias"]] if "bias" in self.arrays else []


Rule = TypeVar("Rule", bound=Callable[..., View | None])
# By exact class: a user's subclass may compute something else.
# A rule may give None, and so leave the op to its primitives.
RULES: dict[type[Op], Callable[[Any, Use], View | None]] = {}


def writes(*ops: type[Op]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


@writes(layers.Dense)
def _dense(op: layers.Dense, use: Use) -> View:
    builder, weight = use.builder, use.arrays["weight"]
    if len(use.dims) == 1:
        # The weight's rows take the order in which a flattened image is stored.
        x, weight = builder.in_memory_order(use.x, 0, weight)
        return View.of(builder.add("Gemm", builder.plain(x), weight, *use.bias()), use.dims)
    product = builder.add("MatMul", builder.plain(use.x), weight)
    return View.of(builder.add("Add", product, *use.bias()) if op.bias else product, use.dims)


@writes(layers.Embedding)
def _embedding(op: Op, use: Use) -> View:
    indices = use.builder.plain(use.builder.cast(use.x, np.dtype(np.int64)))
    return View.of(use.builder.add("Gather", use.arrays["weight"], indices), use.dims)


@writes(attention.PositionEmbedding)
def _position_embedding(op: Op, use: Use) -> View:
    builder = use.builder
    vectors = builder.add("Gather", use.arrays["weight"], builder.range(use.dims[0]).name)
    return View.of(builder.add("Add", builder.plain(use.x), vectors), use.dims)


@writes(convolution.Conv1d, convolution.Conv2d, convolution.Conv3d)
def _convolution(op: convolution.Convolution, use: Use) -> View:
    weight = use.arrays["weight"]
    window, span = _window(use, weight.shape[:-2], op.stride, op.dilation)
    widths = padding_widths(use.traced, op.padding, span, window["strides"])
    if is_named(_pads(widths)):
        use, widths = (
            replace(use, inputs=[padded(use.builder, use.x, dict(enumerate(widths)))]),
            [(0, 0)] * len(span),
        )
    moved = weight.transpose(-1, -2, *range(len(span)))
    return use.on_channels_first(
        "Conv", moved, *use.bias(), pads=_pads(widths), group=op.groups, **window
    )


@writes(upsampling.ConvTranspose1d, upsampling.ConvTranspose2d, upsampling.ConvTranspose3d)
def _transposed_convolution(op: upsampling.TransposedConvolution, use: Use) -> View:
    *kernel, inputs, filters = (weight := use.arrays["weight"]).shape
    window, span = _window(use, tuple(kernel), op.stride, op.dilation)
    margins, rank = op.margins(use.traced, span, window["strides"]), len(kernel)
    apart = weight.reshape(*kernel, inputs, op.groups, -1).transpose(-2, -3, -1, *range(rank))
    moved = apart.reshape(-1, filters // op.groups, *kernel)
    window["pads"] = _pads([(before, max(after, 0)) for before, after in margins])
    added = [max(-after, 0) for _, after in margins]
    if all(n < stride for n, stride in zip(added, window["strides"], strict=True)):
        return use.on_channels_first(
            "ConvTranspose", moved, *use.bias(), group=op.groups, output_padding=added, **window
        )
    # ONNX adds less than a stride.
    short = replace(use, dims=(*(n - a for n, a in zip(use.dims, added, strict=False)), filters))
    y = short.on_channels_first("ConvTranspose", moved, group=op.groups, **window)
    y = padded(use.builder, y, {axis: (0, n) for axis, n in enumerate(added)})
    return _with_array(use.builder, "Add", y, *use.bias()) if op.bias else y


@writes(pooling.MaxPool, pooling.AvgPool)
def _pool(op: pooling.Pool, use: Use) -> View | None:
    size = per_axis(use.traced, "size", op.size)
    window, span = _window(use, size, op.stride or op.size, op.dilation)
    widths = padding_widths(use.traced, op.padding, span, window["strides"])
    if op.dilation == 1:
        del window["dilations"]
    elif any(map(any, widths)):  # ONNX Runtime allows less padding than such a window spans.
        return None
    window |= {"auto_pad": "SAME_UPPER"} if is_named(_pads(widths)) else {"pads": _pads(widths)}
    if isinstance(op, pooling.AvgPool):
        return use.on_channels_first("AveragePool", count_include_pad=op.count_padding, **window)
    return use.on_channels_first("MaxPool", **window)


def _window(
    use: Use, kernel: Dims, stride: int | Dims, dilation: int | Dims
) -> tuple[dict[str, Any], Dims]:
    """The attributes of a window, and the span that it covers."""
    gaps = per_axis(use.traced, "dilation", dilation)
    span = window_span(kernel, gaps)
    return {
        "kernel_shape": kernel,
        "strides": per_axis(use.traced, "stride", stride),
        "dilations": gaps,
    }, span


def _pads(widths: list[tuple[int, int]]) -> Dims:
    before, after = zip(*widths, strict=True)
    return (*before, *after)


@writes(upsampling.Resize)
def _resize(op: upsampling.Resize, use: Use) -> View | None:
    """Only for whole scales do ONNX's rules of rounding give PyTorch's values."""
    ratios = op.ratios(use.traced)
    if len(ratios) > 3 or any(is_named(pair) or pair[0] % pair[1] for pair in ratios):
        return None
    scales = np.array([1, 1, *(new // old for new, old in ratios)])
    coordinates = (
        "asymmetric"
        if op.mode == "nearest"
        else "align_corners"
        if op.align_corners
        else "half_pixel"
    )
    options = {
        "mode": op.mode,
        "coordinate_transformation_mode": coordinates,
        "nearest_mode": "floor",
    }
    return use.on_channels_first("Resize", "", scales, **options)


@writes(pooling.GlobalAvgPool)
def _global_avg_pool(op: Op, use: Use) -> View:
    builder, rank = use.builder, use.x.ndim
    if not use.x.is_permuted:
        axes = list(range(1, rank))
        return View.of(builder.add("ReduceMean", builder.plain(use.x), axes, keepdims=0), use.dims)
    name = builder.add("GlobalAveragePool", builder.plain(use.channels_first()))
    return builder.reshaped(View.of(name, (*use.dims, *[1] * (rank - 1))), use.dims)


@writes(normalization.BatchNorm)
def _batch_norm(op: normalization.BatchNorm, use: Use) -> View:
    arrays = [use.arrays[name] for name in ("gamma", "beta", "running_mean", "running_var")]
    if len(use.dims) > 1:
        return use.on_channels_first("BatchNormalization", *arrays, epsilon=op.eps)
    x, order = use.builder.in_memory_order(use.x, 0, np.arange(use.dims[0]))
    arrays = [array[order] if x != use.x else array for array in arrays]
    name = use.builder.add("BatchNormalization", use.builder.plain(x), *arrays, epsilon=op.eps)
    return use.builder.in_order_of(use.x, 0, View.of(name, use.dims))


@writes(normalization.LayerNorm)
def _layer_norm(op: normalization.LayerNorm, use: Use) -> View:
    x = use.builder.isolated(use.x, [-1], last=True)
    return x.in_place_of(
        use.builder.add("LayerNormalization", x.name, *use.arrays.values(), epsilon=op.eps)
    )


@writes(normalization.RmsNorm)
def _rms_norm(op: normalization.RmsNorm, use: Use) -> View:
    """In the steps that ONNX Runtime fuses. Opset 20 has no operator for it."""
    add, x = use.builder.add, use.builder.isolated(use.x, [-1], last=True)
    root = add("Sqrt", add("Add", add("ReduceMean", add("Pow", x.name, 2.0), [-1]), op.eps))
    return x.in_place_of(add("Mul", add("Div", x.name, root), use.arrays["gamma"]))


@writes(normalization.GroupNorm)
def _group_norm(op: normalization.GroupNorm, use: Use) -> View:
    """As PyTorch spells it: an instance norm of [groups, all the rest]."""
    builder, x = use.builder, use.channels_first()
    grouped = builder.add("Reshape", builder.plain(x), [0, op.groups, -1])
    normal = builder.add(
        "InstanceNormalization", grouped, np.ones(op.groups), np.zeros(op.groups), epsilon=op.eps
    )
    y = use.from_channels_first(builder.add("Reshape", normal, [0, *x.dims]))
    return _with_array(
        builder, "Add", _with_array(builder, "Mul", y, use.arrays["gamma"]), use.arrays["beta"]
    )


@writes(activations.Softmax, activations.LogSoftmax)
def _softmax(op: Op, use: Use) -> View:
    x = use.builder.isolated(use.x, [-1])
    name = "Softmax" if isinstance(op, activations.Softmax) else "LogSoftmax"
    return x.in_place_of(use.builder.add(name, x.name, axis=x.position(-1) + 1))


@writes(functions.Cumsum)
def _cumsum(op: functions.Cumsum, use: Use) -> View:
    x = use.builder.isolated(use.x, [op.axis])
    axis = use.builder.constant(np.array(x.position(op.axis) + 1))
    return x.in_place_of(
        use.builder.add("CumSum", x.name, axis, exclusive=op.exclusive, reverse=op.reverse)
    )


@writes(shaping.Concat)
def _concat(op: shaping.Concat, use: Use) -> View:
    result_view, names = use.builder.joined(
        [use.builder.cast(x, use.dtype) for x in use.inputs], op.axis
    )
    at, stored = result_view.position(op.axis), result_view.stored
    name = use.builder.add("Concat", *names, axis=at + 1)
    return result_view.through(View.of(name, (*stored[:at], use.dims[op.axis], *stored[at + 1 :])))


@writes(shaping.Pad)
def _pad(op: shaping.Pad, use: Use) -> View:
    widths = {axis: (size_from(a), size_from(b)) for axis, (a, b) in enumerate(op.widths)}
    return padded(use.builder, use.builder.cast(use.x, use.dtype), widths, op.value)


@writes(activations.Prelu)
def _prelu(op: Op, use: Use) -> View:
    return _with_array(use.builder, "PRelu", use.builder.isolated(use.x, [-1]), use.arrays["slope"])


def _with_array(builder: Builder, op: str, x: View, array: Array) -> View:
    result_view, operands = builder.aligned([x, builder.view(array)])
    return result_view.in_place_of(builder.add(op, *(each.name for each in operands)))


@writes(activations.Gelu)
def _gelu(op: activations.Gelu, use: Use) -> View:
    return _elementwise(use, "Gelu", **{"approximate": "tanh"} if op.approximate else {})


@writes(activations.Silu)
def _silu(op: Op, use: Use) -> View:
    return _elementwise(use, "Mul", use.builder.add("Sigmoid", use.x.name))


@writes(activations.Clamp)
def _clamp(op: activations.Clamp, use: Use) -> View:
    return _elementwise(use, "Clip", *op.bounds)


def _elementwise(use: Use, op: str, *arguments: Any, **attributes: Any) -> View:
    return use.x.in_place_of(use.builder.add(op, use.x.name, *arguments, **attributes))


def _activation(name: str, **options: str) -> Callable[[Op, Use], View]:
    """`options` gives the op's option for each of the operator's attributes."""
    return lambda op, use: _elementwise(use, name, **{k: getattr(op, options[k]) for k in options})


RULES |= {
    activations.Relu: _activation("Relu"),
    activations.LeakyRelu: _activation("LeakyRelu", alpha="slope"),
    activations.Elu: _activation("Elu", alpha="alpha"),
    activations.Softplus: _activation("Softplus"),
    activations.Sigmoid: _activation("Sigmoid"),
    activations.HardSigmoid: _activation("HardSigmoid", alpha="slope", beta="offset"),
    activations.HardSwish: _activation("HardSwish"),
}
