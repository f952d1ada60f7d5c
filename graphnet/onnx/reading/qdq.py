"""Reads a file in the QDQ form as a float graph, and then stores its weights in int8 again.

The model keeps the file's integer weights and the limits of its activations. It rounds those
activations by its own dynamic ranges, which are no coarser than the file's.
"""

from collections.abc import Sequence
from itertools import chain
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper

from graphnet.graph import build_graph
from graphnet.graph.int8 import INPUT_RANGE, SCALE
from graphnet.onnx.reading.files import opset_of
from graphnet.onnx.views import Array
from graphnet.spec import Spec
from graphnet.transforms.input_moments import weight_uses

_WITH_CLIP_INPUTS = 11  # the opset


def remove_qdq(model: onnx.ModelProto, arrays: dict[str, Array]) -> list[Array]:
    """In place. If any activation was quantized, returns the scales of the weights."""
    graph, rounds_activations = model.graph, False
    if all(node.op_type != "DequantizeLinear" for node in graph.node):
        return []
    known = dict(arrays) | {
        node.output[0]: onnx.numpy_helper.to_array(node.attribute[0].t)
        for node in graph.node
        if node.op_type == "Constant" and node.attribute[0].name == "value"
    }
    quantizers = {node.output[0]: node for node in graph.node if node.op_type == "QuantizeLinear"}
    nodes = []
    for node in graph.node:
        source = quantizers.get(node.input[0]) if node.op_type == "DequantizeLinear" else None
        if (
            source
            and (limits := _limits(source, node, known))
            and opset_of(model) >= _WITH_CLIP_INPUTS
        ):
            # Quantizers drop a ReLU that the range implies, so the range must stay.
            names = [f"{node.output[0]}/{end}" for end in ("low", "high")]
            arrays.update(zip(names, limits, strict=True))
            node = helper.make_node("Clip", [source.input[0], *names], node.output, node.name)
            rounds_activations = True
        nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
    del graph.node[:]
    graph.node.extend(nodes)  # A quantizer that nothing reads any more is skipped.
    scales = (known.get(node.input[1]) for node in nodes if node.op_type == "DequantizeLinear")
    return [x for x in scales if x is not None and (x > 0).all()] if rounds_activations else []


def _limits(
    quantize: onnx.NodeProto, dequantize: onnx.NodeProto, known: dict[str, Array]
) -> tuple[Array, Array] | None:
    """None unless the two undo each other, on an activation, with one constant scale."""
    parameters = [[known.get(name) for name in node.input[1:]] for node in (quantize, dequantize)]
    if quantize.input[0] in known or any(x is None or x.size != 1 for x in chain(*parameters)):
        return None
    first, second = ([x.item() for x in each if x is not None] for each in parameters)
    scale, zero = [*first, 0][:2]
    dtype = known[quantize.input[2]].dtype if len(first) > 1 else np.dtype(np.uint8)
    if first != second or dtype.kind not in "iu":
        return None
    low, high = (np.array((end - zero) * scale, np.float32) for end in _ends(dtype))
    return low, high


def _ends(dtype: np.dtype[Any]) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def with_int8_weights(spec: Spec, arrays: dict[str, Array], scales: Sequence[Array]) -> Spec:
    """Each product's weight that is exactly int8 levels times a scale by output becomes those."""
    graph = build_graph(spec)
    uses, _ = weight_uses(graph)
    summed: dict[str, set[int]] = {}
    for use in uses:
        summed.setdefault(use.array, set()).update(use.summed_axes)
    for name, axes in summed.items():
        if not axes or (found := _levels_and_scale(arrays[name], axes, scales)) is None:
            continue
        arrays[name], arrays[name + SCALE] = found
        arrays[name + INPUT_RANGE] = np.ones(1, np.float32)
        node, _, own = name.rpartition(".")
        kept = [axis for axis in range(arrays[name].ndim) if axis not in axes]
        form = {own: {"scale_axes": kept, "input": "dynamic"}}
        graph.update(node, int8=(graph[node].int8 or {}) | form)
    return graph.spec


def _levels_and_scale(
    weight: Array, axes: set[int], scales: Sequence[Array]
) -> tuple[Array, Array] | None:
    """By the first of the file's scales that gives whole levels."""
    dims = [1 if axis in axes else size for axis, size in enumerate(weight.shape)]
    corner = weight[tuple(slice(2 if axis in axes else None) for axis in range(weight.ndim))]
    for given in (x for x in scales if x.size in (1, prod(dims))):
        scale = np.broadcast_to(given.ravel(), prod(dims)).reshape(dims).astype(np.float32)
        if _are_levels(corner / scale) and _are_levels(weight / scale):
            return np.rint(weight / scale).astype(np.int8), scale
    return None


def _are_levels(x: Array) -> bool:
    return bool(abs(x - np.rint(x).clip(-128, 127)).max() < 1e-3)
