"""Writes an int8 model in the QDQ form: float operators between Quantize and Dequantize nodes.

Runtimes replace those patterns by their integer kernels. Their activation scales are static and one
for a whole tensor, so a range by channel becomes a multiplication, and a range that graphnet
measures for each row becomes the calibrated one.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import as_strided
from onnx import helper

from graphnet.graph import Graph
from graphnet.graph.int8 import INPUT_RANGE, SCALE
from graphnet.onnx.graphs import names_read
from graphnet.onnx.views import Array
from graphnet.spec.nodes import Int8

# By operator: which input is the weight, and which of its axes counts outputs.
_WEIGHTS = {"Conv": (1, 0), "MatMul": (1, 1), "Gemm": (1, 1), "Gather": (0, 0)}


@dataclass(frozen=True)
class Int8Weight:
    """Its scales are spread to the array's shape."""

    form: Int8
    value: Array
    levels: Array
    scale: Array
    input_range: Array

    def parts_like(self, view: Array) -> list[Array]:
        """The levels and scales, with their elements arranged as `view` has those of the value."""
        size = self.value.itemsize
        start, steps = (
            (view.ctypes.data - self.value.ctypes.data) // size,
            np.array(view.strides) // size,
        )
        flat = (np.ravel(x)[start:] for x in (self.levels, self.scale, self.input_range))
        return [as_strided(x, view.shape, steps * x.itemsize) for x in flat]


def in_floats(
    graph: Graph, weights: Mapping[str, Array]
) -> tuple[Graph, dict[str, Array], list[Int8Weight]]:
    """The float model with the same weights, and what was int8 in it."""
    if not graph.is_quantized:
        return graph, dict(weights), []
    twin, found = graph.copy(), {}
    for node in (node for node in graph.nodes if node.int8):
        twin.update(node.name, int8=None)
        for array, form in (node.int8 or {}).items():
            levels, scale = (weights[f"{node.name}.{array}{x}"] for x in ("", SCALE))
            ranges = weights.get(
                (form.range_of or f"{node.name}.{array}") + INPUT_RANGE, np.ones(1)
            )
            ranges = ranges.reshape([-1 if x == form.input_axis else 1 for x in range(levels.ndim)])
            value = np.ascontiguousarray(levels * scale / ranges, np.float32)
            spread = np.broadcast_arrays(
                levels, scale.astype(np.float32), ranges.astype(np.float32)
            )
            found[f"{node.name}.{array}"] = Int8Weight(form, value, *spread)
    values = {name: found[name].value if name in found else weights[name] for name in twin.arrays}
    return twin, values, list(found.values())


def insert_qdq(model: onnx.ModelProto, arrays: dict[str, Array], weights: list[Int8Weight]) -> None:
    """In place. A weight that no such operator reads directly stays a float constant."""
    by_value, inserter = {id(x.value): x for x in weights}, _Inserter(arrays)
    for node in model.graph.node:
        place, _ = _WEIGHTS.get(node.op_type, (0, 0))
        view = arrays.get(node.input[place]) if node.op_type in _WEIGHTS else None
        weight = (
            None if view is None else by_value.get(id(view if view.base is None else view.base))
        )
        if view is None or weight is None or not inserter.add(node, weight, view):
            inserter.nodes.append(node)
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in inserter.nodes]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    for name in arrays.keys() - names_read(nodes):
        del arrays[name]


class _Inserter:
    def __init__(self, arrays: dict[str, Array]):
        self.nodes: list[onnx.NodeProto] = []
        self._arrays = arrays
        self._inputs: dict[tuple[str, bytes, bool], str] = {}  # those that are rounded already

    def add(self, node: onnx.NodeProto, weight: Int8Weight, view: Array) -> bool:
        """Adds `node` with those around it, if the weight's scales suit the operator."""
        (place, axis), name = _WEIGHTS[node.op_type], node.input[_WEIGHTS[node.op_type][0]]
        levels, scales, ranges = weight.parts_like(view)
        if view.ndim < 2 or (view.ndim > 2 and node.op_type in ("MatMul", "Gemm")):
            return False
        if (scale := _along(scales, axis)) is None:
            return False
        if node.op_type == "Gather":
            return self._add_lookup(node, levels, scale, _along(ranges, view.ndim - 1))
        is_depthwise = node.op_type == "Conv" and view.shape[1] == 1
        input_range = _along(ranges, 0 if is_depthwise else 1 - axis)
        if input_range is None:
            return False
        zeros = np.zeros(len(scale), np.int8)
        stored = self._constant(f"{name}_quantized", levels)
        node.input[place] = self._add("DequantizeLinear", node, stored, scale, zeros, axis=axis)
        if not weight.form.input:
            self.nodes.append(node)
            return True

        step = self._round_input(node, input_range, weight.form.signed_input, view.ndim - 2)
        if node.op_type == "Gemm":  # ONNX Runtime would fuse it with its activation, in floats.
            product = self._add("MatMul", node, *node.input[:2])
            for bias in node.input[2:]:  # An Add would make it a Gemm again.
                self._add("Sub", node, product, -self._arrays[bias])
            self.nodes[-1].output[0] = node.output[0]
            return True
        if len(node.input) > 2 and node.input[2] in self._arrays:
            sums = np.rint(self._arrays[node.input[2]] / (step * scale).astype(np.float64))
            if sums.shape == scale.shape and abs(sums).max() < 2**30:
                parts = sums.astype(np.int32), step * scale, zeros.astype(np.int32)
                node.input[2] = self._add("DequantizeLinear", node, *parts, axis=0)
        self.nodes.append(node)
        if node.op_type == "Conv" and weight.form.output_range:
            result, node.output[0] = node.output[0], f"{node.output[0]}/exact"
            low, high = weight.form.output_range
            step = np.float32(max(high - low, 1e-30) / 255)
            self._round(node, node.output[0], step, round(-low / step))
            self.nodes[-1].output[0] = result
        return True

    def _add_lookup(
        self, node: onnx.NodeProto, levels: Array, scale: Array, input_range: Array | None
    ) -> bool:
        """Scales the entries that are looked up, and not the whole table."""
        if input_range is None or any(a.name == "axis" and a.i for a in node.attribute):
            return False
        table, indices = node.input
        entries = self._add("Gather", node, self._constant(f"{table}_quantized", levels), indices)
        entries = self._add("Cast", node, entries, to=onnx.TensorProto.FLOAT)
        steps = self._add("Gather", node, scale.reshape(-1, *[1] * (levels.ndim - 1)), indices)
        value = self._add("Mul", node, entries, steps)
        if (input_range != 1).any():
            self._add("Div", node, value, input_range)
        self.nodes[-1].output[0] = node.output[0]
        return True

    def _round_input(
        self, node: onnx.NodeProto, ranges: Array, is_signed: bool, image_axes: int
    ) -> np.float32:
        """Returns the step of the rounded input, as a share of its range."""
        step = np.float32(1 / 127 if is_signed else 1 / 255)
        if (key := (node.input[0], ranges.tobytes(), is_signed)) not in self._inputs:
            factors = 1 / (ranges[:1] if (ranges == ranges[0]).all() else ranges)
            x = self._add("Mul", node, node.input[0], factors.reshape(-1, *[1] * image_axes))
            self._inputs[key] = self._round(node, x, step, 128 * is_signed)
        node.input[0] = self._inputs[key]
        return step

    def _round(self, node: onnx.NodeProto, x: str, step: np.float32, zero: int) -> str:
        parameters = np.array(step), np.array(zero, np.uint8)
        levels = self._add("QuantizeLinear", node, x, *parameters)
        return self._add("DequantizeLinear", node, levels, *parameters)

    def _add(
        self, op: str, beside: onnx.NodeProto, *operands: str | Array, **attributes: Any
    ) -> str:
        name = f"{beside.name}/{op}{len(self.nodes)}"
        inputs = [
            x if isinstance(x, str) else self._constant(f"{name}/{at}", x)
            for at, x in enumerate(operands)
        ]
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def _constant(self, name: str, values: Array) -> str:
        self._arrays[name] = np.array(values, order="C")
        return name


def _along(values: Array, axis: int) -> Array | None:
    """The values as a vector, if they vary along no other axis."""
    first = values[tuple(slice(None if each == axis else 1) for each in range(values.ndim))]
    return first.reshape(-1).copy() if (values == first).all() else None
