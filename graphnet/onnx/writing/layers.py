"""The built-in ops that ONNX has operators for. Other runtimes have fast kernels for those."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from graphnet.ir import Dims, Tensor
from graphnet.onnx.views import Array, View, permuted
from graphnet.onnx.writing.builder import Builder
from graphnet.ops import activations, convolution, layers, normalization, pooling, shaping
from graphnet.ops.axes import Padding, padding_widths, per_axis
from graphnet.plugin import Op


@dataclass(frozen=True)
class Use:
    """One use of an op."""

    builder: Builder
    inputs: list[View]
    arrays: Mapping[str, Array]
    traced: Tensor  # its first input, for the functions that read options
    dims: Dims  # of its result

    @property
    def x(self) -> View:
        return self.inputs[0]

    def on_channels_first(self, op: str, *arrays: Array, **attributes: Any) -> View:
        order = (len(self.dims) - 1, *range(len(self.dims) - 1))
        x = self.builder.arranged(self.x, order)
        name = self.builder.add(op, x.name, *arrays, **attributes)
        return View.of(name, permuted(self.dims, order), order)

    def bias(self) -> list[Array]:
        return [self.arrays["bias"]] if "bias" in self.arrays else []


Rule = TypeVar("Rule", bound=Callable[..., View])
# By exact class: a user's subclass may compute something else.
RULES: dict[type[Op], Callable[[Any, Use], View]] = {}


def _writes(*ops: type[Op]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


@_writes(layers.Dense)
def _dense(op: layers.Dense, use: Use) -> View:
    builder, weight = use.builder, use.arrays["weight"]
    if len(use.dims) == 1:
        # The weight's rows take the order in which a flattened image is stored.
        x = builder.flat(use.x)
        return View.of(builder.add("Gemm", x.name, weight[x.positions()], *use.bias()), use.dims)
    product = builder.add("MatMul", builder.plain(use.x), weight)
    return View.of(builder.add("Add", product, *use.bias()) if op.bias else product, use.dims)


@_writes(convolution.Conv1d, convolution.Conv2d)
def _convolution(op: convolution.Convolution, use: Use) -> View:
    weight = use.arrays["weight"]
    kernel = weight.shape[:-2]
    stride = per_axis(use.traced, "stride", op.stride)
    dilation = per_axis(use.traced, "dilation", op.dilation)
    span = tuple((size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True))
    return use.on_channels_first(
        "Conv",
        weight.transpose(-1, -2, *range(len(kernel))),
        *use.bias(),
        kernel_shape=kernel,
        strides=stride,
        dilations=dilation,
        pads=_pads(use, op.padding, span, stride),
        group=op.groups,
    )


@_writes(pooling.MaxPool, pooling.AvgPool)
def _pool(op: pooling.Pool, use: Use) -> View:
    size = per_axis(use.traced, "size", op.size)
    stride = per_axis(use.traced, "stride", op.stride or op.size)
    window = {"kernel_shape": size, "strides": stride, "pads": _pads(use, op.padding, size, stride)}
    if isinstance(op, pooling.AvgPool):
        return use.on_channels_first("AveragePool", count_include_pad=op.count_padding, **window)
    return use.on_channels_first("MaxPool", **window)


def _pads(use: Use, padding: Padding, span: Dims, stride: Dims) -> Dims:
    before, after = zip(*padding_widths(use.traced, padding, span, stride), strict=True)
    return (*before, *after)


@_writes(pooling.GlobalAvgPool)
def _global_avg_pool(op: Op, use: Use) -> View:
    builder, rank = use.builder, len(use.x.dims)
    if not builder.settled(use.x).is_permuted:
        axes = list(range(1, rank))
        return View.of(builder.add("ReduceMean", builder.plain(use.x), axes, keepdims=0), use.dims)
    x = builder.arranged(use.x, (rank - 1, *range(rank - 1)))
    stored = (*use.dims, *[1] * (rank - 1))
    return View.of(builder.add("GlobalAveragePool", x.name), stored).reshaped(use.dims)


@_writes(normalization.BatchNorm)
def _batch_norm(op: normalization.BatchNorm, use: Use) -> View:
    arrays = [use.arrays[name] for name in ("gamma", "beta", "running_mean", "running_var")]
    if len(use.dims) > 1:
        return use.on_channels_first("BatchNormalization", *arrays, epsilon=op.eps)
    x = use.builder.flat(use.x)
    arrays = [array[x.positions()] for array in arrays]
    return x.in_place_of(use.builder.add("BatchNormalization", x.name, *arrays, epsilon=op.eps))


@_writes(normalization.LayerNorm)
def _layer_norm(op: normalization.LayerNorm, use: Use) -> View:
    arguments = use.builder.plain(use.x), use.arrays["gamma"], use.arrays["beta"]
    return View.of(use.builder.add("LayerNormalization", *arguments, epsilon=op.eps), use.dims)


@_writes(activations.Softmax, activations.LogSoftmax)
def _softmax(op: Op, use: Use) -> View:
    x = use.builder.arranged(use.x)
    name = "Softmax" if isinstance(op, activations.Softmax) else "LogSoftmax"
    return x.in_place_of(use.builder.add(name, x.name, axis=x.order.index(len(x.dims) - 1) + 1))


@_writes(shaping.Concat)
def _concat(op: shaping.Concat, use: Use) -> View:
    order, names = use.builder.in_one_order(use.inputs)
    name = use.builder.add("Concat", *names, axis=order.index(op.axis % len(order)) + 1)
    return View.of(name, permuted(use.dims, order), order)


@_writes(shaping.Pad)
def _pad(op: shaping.Pad, use: Use) -> View:
    x = use.builder.arranged(use.x)
    widths = [op.widths[axis] if axis < len(op.widths) else (0, 0) for axis in x.order]
    before, after = zip((0, 0), *widths, strict=True)
    name = use.builder.add("Pad", x.name, (*before, *after), op.value)
    return View.of(name, permuted(use.dims, x.order), x.order)


@_writes(activations.Prelu)
def _prelu(op: Op, use: Use) -> View:
    return _elementwise(use, "PRelu", use.x.stored_form(use.arrays["slope"]))


@_writes(activations.Silu)
def _silu(op: Op, use: Use) -> View:
    return _elementwise(use, "Mul", use.builder.add("Sigmoid", use.x.name))


@_writes(activations.Clamp)
def _clamp(op: activations.Clamp, use: Use) -> View:
    return _elementwise(use, "Clip", *op.bounds)


def _elementwise(use: Use, op: str, *arguments: Any, **attributes: float) -> View:
    return use.x.in_place_of(use.builder.add(op, use.x.name, *arguments, **attributes))


def _activation(name: str, **options: str) -> Callable[[Op, Use], View]:
    """`options` gives the op's option for each of the operator's attributes."""
    return lambda op, use: _elementwise(use, name, **{k: getattr(op, options[k]) for k in options})


RULES |= {
    activations.Relu: _activation("Relu"),
    activations.LeakyRelu: _activation("LeakyRelu", alpha="slope"),
    activations.Elu: _activation("Elu", alpha="alpha"),
    activations.Softplus: _activation("Softplus"),
    activations.Gelu: _activation("Gelu"),
    activations.Sigmoid: _activation("Sigmoid"),
    activations.HardSigmoid: _activation("HardSigmoid", alpha="slope", beta="offset"),
    activations.HardSwish: _activation("HardSwish"),
}
