"""Reads convolutions and pooling."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphnet.ir import Dims, is_named
from graphnet.ir.layout import window_span
from graphnet.onnx.reading.builder import refuse
from graphnet.onnx.reading.call import Call, reads
from graphnet.onnx.reading.slicing import padded
from graphnet.onnx.views import Array, View
from graphnet.ops.axes import same_widths

Widths = list[tuple[int, int]]


def channels_last(call: Call, x: View) -> tuple[View, int]:
    """Stores `x` with channels last, and counts the stored axes that ONNX has in its batch."""
    if x.ndim < 3:
        refuse("its input needs an axis of channels and a spatial one")
    x = call.builder.isolated(x, [*range(2, x.ndim), 1], last=True)
    return x, len(x.stored) - x.ndim + 1


@reads("Conv")
def _convolution(call: Call) -> View:
    (x, extra), weight = channels_last(call, call.x), call.constant(1)
    options, span = _window(call, weight.shape[2:])
    widths = [(0, 0)] * extra + _widths(call, span, options["stride"])
    options |= {key: [1] * extra + options[key] for key in options}
    options["padding"] = _padding(widths, x.stored[:-1], (*[1] * extra, *span), options["stride"])
    moved = weight.transpose(*range(2, weight.ndim), 1, 0)[(None,) * extra]
    return _layer(call, "conv", x, moved, options)


@reads("ConvTranspose")
def _transposed_convolution(call: Call) -> View:
    (x, extra), weight = channels_last(call, call.x), call.constant(1)
    options, span = _window(call, kernel := weight.shape[2:])
    widths, added = _transposed_widths(call, span, options["stride"])
    options |= {key: [1] * extra + options[key] for key in options}
    options["padding"] = _plain_padding([(0, 0)] * extra + widths)
    options["output_padding"] = [0] * extra + added
    # [channels, filters of a group, *kernel] becomes [*kernel, channels of a group, filters].
    groups = call.unread.get("group", 1)
    apart = weight.reshape(groups, -1, *weight.shape[1:])
    moved = apart.transpose(*range(3, apart.ndim), 1, 0, 2)
    moved = moved.reshape(*[1] * extra, *kernel, len(weight) // groups, -1)
    return _layer(call, "conv_transpose", x, moved, options)


def _transposed_widths(call: Call, span: Dims, stride: Dims) -> tuple[Widths, list[int]]:
    """What a `ConvTranspose` cuts from both ends of each axis, and what it adds at the end."""
    added = call.attribute("output_padding", [0] * len(span))
    mode, wanted = call.unread.get("auto_pad", b"NOTSET"), call.attribute("output_shape")
    if not (wanted or mode.startswith(b"SAME")):
        return _widths(call, span, stride), added
    call.attribute("auto_pad")
    call.attribute("pads")  # The size of the output overrides it.
    sizes = np.array(call.x.dims[2:], object)
    wanted = wanted[-len(span) :] if wanted else sizes * stride
    totals = ((sizes - 1) * stride + added + span - wanted).tolist()
    halves = [(max(total, 0) // 2, (max(total, 0) + 1) // 2) for total in totals]
    added = [n - min(total, 0) for n, total in zip(added, totals, strict=True)]
    return halves if mode == b"SAME_UPPER" else [pair[::-1] for pair in halves], added


def _window(call: Call, kernel: Sequence[int]) -> tuple[dict[str, Any], Dims]:
    """The options of a window, and the span that it covers."""
    if len(kernel) != call.x.ndim - 2:
        refuse(f"a kernel of {list(kernel)} does not fit an input of {list(call.x.dims)}")
    call.require("kernel_shape", list(kernel))
    stride, dilation = (
        call.attribute(name, [1] * len(kernel)) for name in ("strides", "dilations")
    )
    span = window_span(kernel, dilation)
    return {"kernel": list(kernel), "stride": stride, "dilation": dilation}, span


def _layer(call: Call, stem: str, x: View, weight: Array, options: dict[str, Any]) -> View:
    if (rank := weight.ndim - 2) > 3:
        refuse(f"it has {rank} axes to slide along, and graphnet's convolutions have up to 3")
    bias = call.optional(2)
    arrays = {"weight": weight} if bias is None else {"weight": weight, "bias": bias}
    keys = {key: _once(value) if key != "padding" else value for key, value in options.items()}
    keys |= {
        "filters": weight.shape[-1],
        "bias": bias is not None,
        "groups": call.attribute("group", 1),
    }
    return call.builder.layer(f"{stem}{rank}d", x, arrays=arrays, **keys)


@reads("MaxPool", "AveragePool")
def _pool(call: Call) -> View:
    x, (options, span) = call.x, _window(call, call.unread["kernel_shape"])
    call.attribute("storage_order")  # of the indices, which nothing may read
    widths = stated = _widths(call, span, options["stride"])
    if call.attribute("ceil_mode", 0):
        widths = [
            _rounded_up(*axis)
            for axis in zip(stated, x.dims[2:], span, options["stride"], strict=True)
        ]
    includes = bool(call.attribute("count_include_pad", 0))
    if includes and widths != stated and set(options["dilation"]) != {1}:
        refuse("runtimes disagree about dilations with both ceil_mode and count_include_pad")
    counts = includes and any(pair != (0, 0) for pair in stated)
    if counts and widths != stated:  # The stated padding counts, and that for the last window not.
        x, counts = padded(call.builder, x, dict(enumerate(stated, 2))), False
        widths = [(0, new[1] - old[1]) for new, old in zip(widths, stated, strict=True)]
    x, extra = channels_last(call, x)
    size, stride, dilation = ([1] * extra + each for each in options.values())
    padding = _padding([(0, 0)] * extra + widths, x.stored[:-1], (*[1] * extra, *span), stride)
    keys = {"size": _once(size), "stride": None if stride == size else _once(stride)}
    keys |= {"dilation": _once(dilation), "padding": padding}
    if call.op == "MaxPool":
        return call.builder.layer("max_pool", x, **keys)
    return call.builder.layer("avg_pool", x, count_padding=counts or padding == "valid", **keys)


def _widths(call: Call, span: Dims, stride: Dims) -> Widths:
    """The padding before and after each axis, from `pads` or `auto_pad`."""
    mode = call.require("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    none = [0] * 2 * len(span)
    if mode == "NOTSET":
        pads = call.attribute("pads", none)
        return list(zip(pads[: len(span)], pads[len(span) :], strict=True))
    call.require("pads", none)
    if mode == "VALID":
        call.require("ceil_mode", 0)  # Runtimes disagree about the two together.
        return [(0, 0)] * len(span)
    same = same_widths(call.x.dims[2:], span, stride)
    return same if mode == "SAME_UPPER" else [(after, before) for before, after in same]


def _rounded_up(width: tuple[int, int], length: int, size: int, stride: int) -> tuple[int, int]:
    """The padding under `ceil_mode`: room for a last window, unless it starts in the padding."""
    before, after = width
    if is_named([length]):
        return before, min(after + stride - 1, size - 1)
    last = -((size - before - length - after) // stride) * stride
    return before, max(after, last + size - before - length) if last < before + length else after


def _padding(widths: Widths, positions: Dims, span: Dims, stride: Dims) -> Any:
    """The shortest form of the option `padding` for these widths."""
    is_comparable = not is_named(positions) or all(
        k >= s for k, s in zip(span, stride, strict=True)
    )
    plain = _plain_padding(widths)
    is_same = plain != "valid" and is_comparable and widths == same_widths(positions, span, stride)
    return "same" if is_same else plain


def _plain_padding(widths: Widths) -> Any:
    distinct = {width for pair in widths for width in pair}
    return widths if len(distinct) > 1 else distinct.pop() or "valid"


def _once(values: Sequence[int]) -> Any:
    """One number if all are equal, and else the list."""
    return values[0] if len(set(values)) == 1 else values
