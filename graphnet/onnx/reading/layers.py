"""Reads the operators that have weights or windows."""

from math import prod
from typing import Any

import numpy as np

from graphnet.ir import Dims
from graphnet.onnx.reading.arithmetic import combined
from graphnet.onnx.reading.call import Call, reads, refuse
from graphnet.onnx.reading.draft import Draft
from graphnet.onnx.views import Array, View, dims_of
from graphnet.ops.axes import same_widths

Widths = list[tuple[int, int]]


@reads("Gemm")
def _gemm(call: Call) -> View:
    call.require("transA", 0)
    weight = call.constant(1).T if call.attribute("transB", 0) else call.constant(1)
    if not (rank := len(call.x.dims)):
        refuse("its first input needs an axis besides the batch")
    y = _dense(call.draft, call.x, weight * call.attribute("alpha", 1.0))
    beta, bias = call.attribute("beta", 1.0), call.optional(2)
    return y if bias is None else combined(call.draft, "add", y, call.within_row(bias * beta, rank))


@reads("MatMul")
def _matmul(call: Call) -> View:
    draft, (left, right) = call.draft, call.given
    if isinstance(left, View) and left.dims and not isinstance(right, View) and right.ndim == 2:
        return _dense(draft, left, right)
    rank = max(len(x.dims) for x in call.given if isinstance(x, View))
    sides = [call.within_row(x, rank) for x in call.given]
    if min(len(dims_of(x)) for x in sides) < 2:
        refuse("it multiplies by a vector, or across the batch")
    name = draft.add("matmul", *(draft.plain(x) if isinstance(x, View) else x for x in sides))
    return View.of(name, draft.dims(name))


def _dense(draft: Draft, x: View, weight: Array) -> View:
    if weight.ndim != 2 or len(weight) != x.dims[-1]:
        refuse(f"its weight of shape {list(weight.shape)} does not fit rows of {list(x.dims)}")
    options: dict[str, Any] = {"units": weight.shape[1], "bias": False}
    if len(x.dims) > 1:
        return draft.layer(
            "dense", draft.with_last(x, len(x.dims) - 1), arrays={"weight": weight}, **options
        )
    # The weight's rows take the order in which a flattened image is stored.
    x = draft.flat(x)
    name = draft.add("dense", x.name, arrays={"weight": weight[x.positions()]}, **options)
    return View.of(name, draft.dims(name))


@reads("Conv")
def _convolution(call: Call) -> View:
    x, weight, bias = _channels_last(call), call.constant(1), call.optional(2)
    rank, kernel = len(x.dims) - 1, weight.shape[2:]
    if rank > 2 or len(kernel) != rank:
        refuse(f"only one or two spatial axes are supported, not a kernel of {list(kernel)}")
    call.require("kernel_shape", list(kernel))
    stride, dilation = (call.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    span = tuple((size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True))
    arrays = {"weight": weight.transpose(*range(2, weight.ndim), 1, 0)}
    return call.draft.layer(
        f"conv{rank}d",
        x,
        arrays=arrays if bias is None else arrays | {"bias": bias},
        bias=bias is not None,
        filters=len(weight),
        kernel=_once(kernel),
        stride=_once(stride),
        padding=_padding(_widths(call, span, stride), x.dims[1:], span, stride),
        dilation=_once(dilation),
        groups=call.attribute("group", 1),
    )


@reads("MaxPool", "AveragePool")
def _pool(call: Call) -> View:
    x, size = _channels_last(call), call.attribute("kernel_shape")
    call.require("dilations", [1] * len(size))
    call.attribute("storage_order")  # of the indices, which nothing may read
    stride = call.attribute("strides", [1] * len(size))
    widths = stated = _widths(call, size, stride)
    if call.attribute("ceil_mode", 0):
        widths = [_rounded_up(*axis) for axis in zip(stated, x.dims[1:], size, stride, strict=True)]
    options: dict[str, Any] = {"size": _once(size)}
    options["stride"] = None if stride == size else _once(stride)
    options["padding"] = _padding(widths, x.dims[1:], size, stride)
    if call.op == "MaxPool":
        return call.draft.layer("max_pool", x, **options)
    counts = bool(call.attribute("count_include_pad", 0)) and any(map(any, stated))
    if counts and widths != stated:
        refuse("ceil_mode with count_include_pad is not supported")
    return call.draft.layer("avg_pool", x, count_padding=counts or not np.any(widths), **options)


def _channels_last(call: Call) -> View:
    if (rank := len(call.x.dims)) < 2:
        refuse("its input needs an axis of channels and a spatial one")
    return call.draft.arranged(call.x, [*range(1, rank), 0])


def _widths(call: Call, span: Dims, stride: Dims) -> Widths:
    mode = call.require("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    none = [0] * 2 * len(span)
    if mode == "NOTSET":
        pads = call.attribute("pads", none)
        return list(zip(pads[: len(span)], pads[len(span) :], strict=True))
    call.require("pads", none)
    if mode == "VALID":
        call.require("ceil_mode", 0)  # Runtimes disagree about the two together.
        return [(0, 0)] * len(span)
    same = same_widths(call.x.dims[1:], span, stride)
    return same if mode == "SAME_UPPER" else [(after, before) for before, after in same]


def _rounded_up(width: tuple[int, int], length: int, size: int, stride: int) -> tuple[int, int]:
    """Room for a last, partial window, unless that would start in the padding."""
    before, after = width
    last = -((size - before - length - after) // stride) * stride
    return before, max(after, last + size - before - length) if last < before + length else after


def _padding(widths: Widths, positions: Dims, span: Dims, stride: Dims) -> object:
    """The shortest way to write it."""
    if not np.any(widths):
        return "valid"
    if widths == same_widths(positions, span, stride):
        return "same"
    return widths if np.ptp(widths) else widths[0][0]


def _once(values: Dims) -> int | Dims:
    return values[0] if len(set(values)) == 1 else values


@reads("BatchNormalization")
def _batch_norm(call: Call) -> View:
    call.require("spatial", 1)
    call.require("training_mode", 0)
    if any(call.node.output[1:]):
        refuse("its outputs for training are not supported")
    names = "gamma", "beta", "running_mean", "running_var"
    arrays = {name: call.constant(place) for place, name in enumerate(names, 1)}
    options = {"eps": call.attribute("epsilon", 1e-5), "decay": call.attribute("momentum", 0.9)}
    draft, x = call.draft, call.x
    if len(x.dims) != 1:
        return draft.layer("batch_norm", draft.with_last(x, call.axis(1)), arrays=arrays, **options)
    x = draft.flat(x)
    arrays = {name: array.reshape(x.dims)[x.positions()] for name, array in arrays.items()}
    return draft.elementwise("batch_norm", x, arrays=arrays, **options)


@reads("LayerNormalization")
def _layer_norm(call: Call) -> View:
    call.require("stash_type", 1)
    axis, dims = call.axis(call.attribute("axis", -1)), call.x.dims
    gamma, beta = call.constant(1), call.optional(2)
    given = {"gamma": gamma, "beta": np.zeros(()) if beta is None else beta}
    arrays = {
        name: np.broadcast_to(array, (1,) * (axis + 1) + dims[axis:]).ravel()
        for name, array in given.items()
    }
    x = call.draft.with_last(call.x.reshaped((*dims[:axis], prod(dims[axis:]))), axis)
    eps = call.attribute("epsilon", 1e-5)
    return call.draft.layer("layer_norm", x, arrays=arrays, eps=eps).reshaped(dims)


@reads("Dropout")
def _dropout(call: Call) -> View:
    call.attribute("seed")
    if call.setting("training_mode", 2, False):
        refuse("training_mode is not supported")
    return call.draft.elementwise("dropout", call.x, rate=call.setting("ratio", 1, 0.5))
