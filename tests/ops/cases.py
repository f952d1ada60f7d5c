"""Every built-in op, with options, input shapes, and the same function in PyTorch."""

from collections.abc import Callable
from typing import NamedTuple

from tests.ops import torch_layers


class Case(NamedTuple):
    op: str
    shapes: list
    # (the torch module, *inputs, **arrays) -> the value in training; None if it is random
    reference: Callable | None
    options: dict = {}  # noqa: RUF012 (a named tuple's default, never changed)

    def __str__(self):
        return "-".join([self.op, *(f"{key}={value}" for key, value in self.options.items())])


def functional(name, *args, **options):
    return lambda torch, x: getattr(torch.nn.functional, name)(x, *args, **options)


def channels_first(function, pad=(), fill=0.0):
    """`pad` is PyTorch's: (before, after) for each axis, the last axis first."""

    def reference(torch, x, **arrays):
        padded = torch.nn.functional.pad(x.movedim(-1, 1), pad, value=fill)
        return function(torch, padded, **arrays).movedim(1, -1)

    return reference


def conv(pad=(), **options):
    def reference(torch, x, weight, bias=None):
        rank = weight.ndim - 2
        convolve = getattr(torch, f"conv{rank}d")
        return convolve(x, weight.permute(-1, -2, *range(rank)), bias, **options)

    return channels_first(reference, pad)


def pool(name, *args, **options):
    return channels_first(functional(name, *args, **options))


def batch_norm(torch, x, gamma, beta, running_mean, running_var):
    return torch.nn.functional.batch_norm(x, None, None, gamma, beta, training=True)


def layer_norm(torch, x, gamma, beta):
    return torch.nn.functional.layer_norm(x, gamma.shape, gamma, beta, eps=1e-3)


def rms_norm(torch, x, gamma):
    return torch.nn.functional.rms_norm(x, gamma.shape, gamma, eps=1e-5)


def group_norm(torch, x, gamma, beta):
    return torch.nn.functional.group_norm(x, 2, gamma, beta)


def conv_transpose(crop=(), groups=1, **options):
    def reference(torch, x, weight, bias=None):
        rank = weight.ndim - 2
        weight = weight.unflatten(-1, (groups, -1)).permute(-2, -3, -1, *range(rank)).flatten(0, 1)
        y = getattr(torch, f"conv_transpose{rank}d")(x, weight, bias, groups=groups, **options)
        return y[..., *crop]

    return channels_first(reference)


def resize(shapes, scale=None, **options):
    linear = "linear" if len(shapes[0]) == 2 else "bilinear"
    theirs = options | {"mode": linear if "mode" in options else "nearest", "scale_factor": scale}
    ours = options | ({"scale": scale} if scale else {})
    return Case("resize", shapes, pool("interpolate", **theirs), ours)


def sequence_layer(op, shapes, **options):
    return Case(op, shapes, torch_layers.reference(op, **options), options)


def ensemble_dense(torch, x, weight, bias):
    return torch.stack([x[:, at] @ weight[at] + bias[at] for at in range(len(bias))], 1)


def periodic_embedding(torch, x, slope, amplitude, frequency, phase, gain):
    def waves(x):
        return (amplitude * (2 * torch.pi * (frequency * x[:, None] + phase)).cos()).sum(1)

    x = (x / (1 + x * x / 16).sqrt())[..., None, :]
    return ((slope * x + waves(x) - waves(0 * x)) * (1 + 4 * gain)).flatten(-2)


def piecewise_embedding(torch, x, slope, edges, rise, direction, gain):
    def curve(x):
        bins = zip(edges[:-1].detach(), edges.detach().diff(dim=0), rise, strict=True)
        return sum(up / 3 * ((x - at) / width).clamp(0, 1) * (width > 0) for at, width, up in bins)

    x = x[..., None, :]
    line = slope * x / (1 + x * x / 16).sqrt()
    return ((line + direction * (curve(x) - curve(0 * x))) * (1 + 4 * gain)).flatten(-2)


def mixed_embedding(torch, x, slope, amplitude, frequency, phase, gain, **bins):
    periodic = periodic_embedding(torch, x, slope, amplitude, frequency, phase, gain)
    return periodic + piecewise_embedding(torch, x, 0, gain=gain, **bins)


def causal_attention(torch, *inputs):
    heads_first = (x.transpose(1, 2) for x in inputs)
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(*heads_first, is_causal=True).transpose(1, 2)


def prelu(torch, x, slope):
    return torch.nn.functional.prelu(x, slope)


VECTOR, SERIES, IMAGE = [[19]], [[9, 4]], [[7, 6, 4]]
PAIR = [[3, 5], [3, 5]]

CASES = [
    *(
        Case(name, VECTOR, functional(name))
        for name in ["relu", "leaky_relu", "softplus", "sigmoid", "tanh", "gelu", "silu"]
    ),
    Case("elu", VECTOR, functional("elu", 0.7), {"alpha": 0.7}),
    Case("hard_swish", VECTOR, functional("hardswish")),
    Case("hard_sigmoid", VECTOR, lambda torch, x: (x / 6 + 0.5).clamp(0, 1)),
    Case("clamp", VECTOR, functional("hardtanh", -0.5, 1), {"min": -0.5, "max": 1}),
    Case("abs", VECTOR, lambda torch, x: x.abs()),
    Case("erf", VECTOR, lambda torch, x: x.erf()),
    Case("exp", VECTOR, lambda torch, x: x.exp()),
    *(
        Case(name, VECTOR, lambda torch, x, name=name: getattr(x, name)())
        for name in ["expm1", "sin", "cos", "floor", "round", "sign"]
    ),
    Case("gelu", VECTOR, functional("gelu", approximate="tanh"), {"approximate": True}),
    Case("maximum", PAIR, lambda torch, a, b: a.maximum(b)),
    Case("minimum", PAIR, lambda torch, a, b: a.minimum(b)),
    Case("cumsum", IMAGE, lambda torch, x: x.cumsum(2), {"axis": 1}),
    Case(
        "cumsum",
        VECTOR,
        lambda torch, x: x.flip(1).cumsum(1).flip(1) - x,
        {"reverse": True, "exclusive": True},
    ),
    Case("reduce", SERIES, lambda torch, x: x.amin(-1, True), {"how": "min", "keep": True}),
    Case("broadcast", [[3, 1]], lambda torch, x: x.expand(-1, 3, 2), {"shape": [3, 2]}),
    Case("conv3d", [[4, 3, 5, 2]], conv(padding=1), {"filters": 3, "kernel": 2, "padding": 1}),
    Case("conv_transpose3d", [[2, 3, 2, 2]], conv_transpose(), {"filters": 3, "kernel": 2}),
    Case("max_pool", IMAGE, pool("max_pool2d", 2, dilation=2), {"size": 2, "dilation": 2}),
    Case("dot_product_attention", [[5, 2, 4]] * 3, causal_attention, {"causal": True}),
    Case("power", VECTOR, lambda torch, x: x**3, {"exponent": 3}),
    Case("reduce", IMAGE, lambda torch, x: x.amax((1, 3)), {"how": "max", "axes": [0, -1]}),
    Case("reduce", SERIES, lambda torch, x: x.mean(-1), {"how": "mean"}),
    Case("pad", SERIES, functional("pad", (0, 0, 1, 2), value=3), {"widths": [[1, 2]], "value": 3}),
    Case("prelu", VECTOR, prelu),
    Case("softmax", SERIES, functional("softmax", -1)),
    Case("log_softmax", VECTOR, functional("log_softmax", -1)),
    Case("threshold", VECTOR, lambda torch, x: (x > 0) + 0 * x),
    Case("identity", VECTOR, lambda torch, x: x),
    Case("linear", VECTOR, lambda torch, x: x),
    Case("add", [[3, 5], [5], [3, 1]], lambda torch, a, b, c: a + b[:, None] + c),
    Case("sub", PAIR, lambda torch, a, b: a - b),
    Case("mul", [*PAIR, [3, 1]], lambda torch, a, b, c: a * b * c),
    Case("div", PAIR, lambda torch, a, b: a / b),
    Case("scale", VECTOR, lambda torch, x: x * 0.3 - 2, {"factor": 0.3, "shift": -2}),
    Case("matmul", [[2, 3, 4], [2, 4, 5]], lambda torch, a, b: a @ b),
    Case("concat", [[3, 5], [3, 2], [3, 1]], lambda torch, *xs: torch.cat(xs, -1)),
    Case("concat", [[3, 5], [1, 5]], lambda torch, *xs: torch.cat(xs, 1), {"axis": 0}),
    Case("slice", VECTOR, lambda torch, x: x[:, 2:-3:2], {"start": 2, "stop": -3, "step": 2}),
    Case("slice", IMAGE, lambda torch, x: x.flip(2), {"axis": 1, "step": -1}),
    Case("flatten", IMAGE, lambda torch, x: x.flatten(1)),
    Case("reshape", SERIES, lambda torch, x: x.reshape(-1, 2, 6, 3), {"shape": [2, -1, 3]}),
    Case("transpose", SERIES, lambda torch, x: x.mT),
    Case("transpose", IMAGE, lambda torch, x: x.permute(0, 3, 1, 2), {"axes": [-1, 0, 1]}),
    Case("dense", VECTOR, lambda torch, x, weight, bias: x @ weight + bias, {"units": 7}),
    Case("dense", SERIES, lambda torch, x, weight: x @ weight, {"units": 3, "bias": False}),
    Case("conv1d", SERIES, conv(), {"filters": 5, "kernel": 3}),
    Case(
        "conv1d",
        SERIES,
        conv(pad=(4, 0), dilation=2, groups=2),
        {"filters": 6, "kernel": 3, "padding": [[4, 0]], "dilation": 2, "groups": 2},
    ),
    Case("conv2d", IMAGE, conv(padding=1), {"filters": 5, "kernel": 3, "padding": "same"}),
    Case(
        "conv2d",
        IMAGE,
        conv(pad=(0, 1, 1, 2), stride=2),
        {"filters": 3, "kernel": [4, 3], "stride": 2, "padding": "same", "bias": False},
    ),
    Case(
        "conv2d",
        IMAGE,
        conv(padding=(2, 0), stride=(1, 3), dilation=(2, 1), groups=4),
        {"filters": 8, "kernel": 2, "padding": [2, 0], "stride": [1, 3], "dilation": [2, 1]}
        | {"groups": 4},
    ),
    Case("max_pool", IMAGE, pool("max_pool2d", 2), {"size": 2}),
    Case("max_pool", IMAGE, pool("max_pool2d", 3, 2, 1), {"size": 3, "stride": 2, "padding": 1}),
    Case(
        "max_pool",
        SERIES,
        pool("max_pool1d", 2, ceil_mode=True),
        {"size": 2, "padding": "same"},
    ),
    Case("avg_pool", IMAGE, pool("avg_pool2d", (3, 2), padding=1), {"size": [3, 2], "padding": 1}),
    Case(
        "avg_pool",
        SERIES,
        pool("avg_pool1d", 3, 1, 1, count_include_pad=False),
        {"size": 3, "stride": 1, "padding": "same", "count_padding": False},
    ),
    Case("global_avg_pool", IMAGE, lambda torch, x: x.mean((1, 2))),
    Case("batch_norm", VECTOR, batch_norm),
    Case("batch_norm", IMAGE, channels_first(batch_norm)),
    Case("layer_norm", SERIES, layer_norm, {"eps": 1e-3}),
    Case("rms_norm", SERIES, rms_norm),
    Case("group_norm", IMAGE, channels_first(group_norm), {"groups": 2}),
    Case("group_norm", [[8]], group_norm, {"groups": 2}),
    Case(
        "conv_transpose2d",
        IMAGE,
        conv_transpose(stride=2),
        {"filters": 3, "kernel": 2, "stride": 2},
    ),
    Case(
        "conv_transpose2d",
        IMAGE,
        conv_transpose(padding=1),
        {"filters": 3, "kernel": 3, "padding": "same", "bias": False},
    ),
    Case(
        "conv_transpose2d",
        IMAGE,
        conv_transpose(stride=(3, 2), padding=(1, 0), output_padding=(2, 1), groups=2, dilation=2),
        {"filters": 6, "kernel": [3, 2], "stride": [3, 2], "padding": [1, 0], "groups": 2}
        | {"output_padding": [2, 1], "dilation": 2},
    ),
    Case(
        "conv_transpose1d",
        SERIES,
        conv_transpose([slice(1, -2)], stride=2),
        {"filters": 3, "kernel": 5, "stride": 2, "padding": "same"},
    ),
    resize(IMAGE, scale=2),
    resize(IMAGE, scale=[1.5, 0.7]),
    resize(IMAGE, size=[10, 4]),
    resize([[26, 2, 1]], size=[22, 3]),
    resize(IMAGE, scale=2, mode="linear"),
    resize(IMAGE, size=[3, 11], mode="linear"),
    resize(SERIES, scale=1.3, mode="linear"),
    resize(IMAGE, size=[1, 9], mode="linear", align_corners=True),
    sequence_layer("position_embedding", SERIES, max_length=12),
    sequence_layer("attention", SERIES, heads=2),
    sequence_layer("attention", SERIES, heads=4, kv_heads=2, head_size=6, causal=True, rotary=True),
    sequence_layer("attention", [[9, 4], [5, 3]], heads=2, bias=False, scale=0.3, causal=True),
    sequence_layer("attention", [[9, 4], [5, 3], [2, 1, 5]], heads=2, masked="add"),
    Case("attention", SERIES, None, {"heads": 2, "dropout": 0.3}),
    sequence_layer("rnn", SERIES, units=3, output="all"),
    sequence_layer("rnn", [[9, 4], [3]], units=3, nonlinearity="relu", reverse=True, bias=False),
    sequence_layer("gru", SERIES, units=3, bidirectional=True, output="all"),
    sequence_layer("gru", [[9, 4], [3]], units=3, reset_after=False),
    sequence_layer("lstm", SERIES, units=3, bidirectional=True),
    sequence_layer("lstm", [[9, 4], [6], [6]], units=3, bidirectional=True, output="cell"),
    Case("dropout", VECTOR, None, {"rate": 0.3}),
    Case("sample_normal", PAIR, None),
    Case("ensemble", VECTOR, lambda torch, x: torch.stack([x] * 3, 1), {"members": 3}),
    Case("ensemble_dense", SERIES, ensemble_dense, {"units": 5}),
    Case("ensemble_mean", SERIES, None),  # A loss judges its members, not its value.
    Case("periodic_embedding", [[3, 5]], periodic_embedding, {"units": 2}),
    Case("piecewise_embedding", VECTOR, piecewise_embedding, {"bins": 4}),
    Case("mixed_embedding", [[3, 5]], mixed_embedding, {"units": 2, "bins": 3}),
    Case("category_embedding", [[2]], None, {"categories": [3, 5]}),
    Case("random_flip", IMAGE, None),
    Case("random_crop", IMAGE, None, {"padding": 2}),
    Case("random_crop", SERIES, None, {"size": 4}),
    Case("embedding", [[3]], None, {"vocabulary": 6, "units": 5}),
    Case("parameter", [], None, {"shape": [2, 3]}),
]
