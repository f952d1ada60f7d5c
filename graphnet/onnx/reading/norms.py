"""Reads the norms, and dropout."""

from functools import partial, reduce
from math import prod

import numpy as np

from graphnet.onnx.reading.arithmetic import combined
from graphnet.onnx.reading.builder import refuse
from graphnet.onnx.reading.call import Call, Result, reads
from graphnet.onnx.reading.slicing import padded, sliced
from graphnet.onnx.views import Array, View, holds_values


@reads("BatchNormalization")
def _batch_norm(call: Call) -> View:
    call.require("spatial", 1)
    call.require("training_mode", 0)
    if any(call.node.output[1:]):
        refuse("its outputs for training are not supported")
    builder, x, decay = call.builder, call.x, call.attribute("momentum", 0.9)
    # Old exporters wrote 1, with which training would never store a batch's statistics.
    options = {"eps": call.attribute("epsilon", 1e-5), "decay": decay if 0 <= decay < 1 else 0.9}
    if x.ndim == 1:
        x = x.with_axes([*x.axes, ()])
    ordered, order = builder.in_memory_order(x, 1, np.arange(x.dims[1]))
    names = "gamma", "beta", "running_mean", "running_var"
    arrays = {
        name: call.constant(at).reshape(len(order))[order] for at, name in enumerate(names, 1)
    }
    stored = builder.isolated(ordered, [1], last=True)
    y = builder.layer("batch_norm", stored, arrays=arrays, **options)
    return builder.reshaped(builder.in_order_of(x, 1, y), call.x.dims)


@reads("LayerNormalization", "RMSNormalization")
def _layer_norm(call: Call) -> View:
    call.require("stash_type", 1, 11)
    builder, dims, axis = call.builder, call.x.dims, call.axis(call.attribute("axis", -1))
    x = builder.isolated(
        builder.reshaped(call.x, (*dims[:axis], prod(dims[axis:]))), [axis], last=True
    )
    op = "layer_norm" if call.op == "LayerNormalization" else "rms_norm"
    options = {"eps": call.attribute("epsilon", 1e-5)} | (
        {"bias": call.has(2)} if op == "layer_norm" else {}
    )
    names, given = ["gamma", "beta"][: len(call.given) - 1], call.given[1:]
    arrays = {
        name: np.broadcast_to(each.reshape(each.shape[axis - len(dims) :]), dims[axis:]).ravel()
        for name, each in zip(names, given, strict=True)
        if isinstance(each, np.ndarray) and prod(each.shape[: axis - len(dims)]) == 1
    }
    if len(arrays) == len(names):
        return builder.reshaped(builder.layer(op, x, arrays=arrays, **options), dims)
    neutral = {name: np.full(x.dims[-1], name == "gamma", np.float32) for name in names}
    y = builder.reshaped(builder.layer(op, x, arrays=neutral, frozen=True, **options), dims)
    y = combined(builder, "mul", y, call.view(1))
    return combined(builder, "add", y, call.view(2)) if call.has(2) else y


@reads("GroupNormalization", "InstanceNormalization")
def _group_norm(call: Call) -> View:
    call.require("stash_type", 1, 11)
    builder, x, eps = call.builder, call.x, call.attribute("epsilon", 1e-5)
    groups = call.attribute("num_groups", x.dims[1])
    if x.batch_axis or holds_values(x.axes[0]):
        refuse("its first axis must be the batch alone")
    arrays = {"gamma": call.constant(1), "beta": call.constant(2)}
    grouped = _with_whole_channels(x) if call.op == "InstanceNormalization" else None
    stored = builder.isolated(grouped or x, [1], last=True)
    arrays = {name: _for_each(array, stored.dims[1]) for name, array in arrays.items()}
    is_neutral = (
        not arrays["beta"].any() and (arrays["gamma"] == 1).all() and not any(call.trainable)
    )
    name = builder.add(
        "group_norm", stored.name, arrays=arrays, groups=groups, eps=eps, frozen=bool(is_neutral)
    )
    return builder.reshaped(stored.with_name(name), x.dims)


def _with_whole_channels(x: View) -> View | None:
    """Undoes PyTorch's spelling of a group norm as an instance norm of [batch, groups, rest].

    If the groups are the outer part of the last stored axis, this gives the value with all of that
    axis as its channels. Otherwise it gives None.
    """
    last = len(x.stored) - 1
    parts = sorted(
        (f for f in x.factors if f.is_stored and f.place[0] == last), key=lambda f: f.place
    )
    if len(parts) != 2 or x.axes[1] != (parts[0],) or x.ndim < 3 or x.axes[2][:1] != (parts[1],):
        return None
    return x.with_axes([x.axes[0], tuple(parts), x.axes[2][1:], *x.axes[3:]])


def _for_each(array: Array, channels: int) -> Array:
    """Repeats a number for each group to give one for each channel."""
    return np.repeat(array, channels // len(array))


@reads("LRN")
def _local_response_norm(call: Call) -> View:
    builder, x, size = call.builder, call.x, call.attribute("size")
    f = builder.elementwise
    squares = padded(builder, f("mul", x, x), {1: ((size - 1) // 2, size // 2)})
    total = reduce(
        partial(f, "add"), (sliced(builder, squares, 1, at, at + x.dims[1]) for at in range(size))
    )
    base = f(
        "scale",
        total,
        factor=call.attribute("alpha", 1e-4) / size,
        shift=call.attribute("bias", 1.0),
    )
    return f("div", x, f("power", base, exponent=call.attribute("beta", 0.75)))


@reads("Dropout")
def _dropout(call: Call) -> Result:
    call.attribute("seed")
    rate = call.scalar("ratio", 1, 0.5)
    if call.scalar("training_mode", 2, False) and rate:
        refuse("training_mode is not supported")
    y = call.builder.elementwise("dropout", call.x, rate=rate) if rate else call.x
    return y, call.builder.view(np.array(True)).expanded(y.dims)
