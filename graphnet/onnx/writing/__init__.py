"""Writes a graph and its arrays as an ONNX model that computes what `predict` does."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

import networkx as nx

from graphnet.data import Encoding
from graphnet.errors import ModelFileError
from graphnet.graph import Graph
from graphnet.graph.sharing import ArrayTable
from graphnet.graph.tracing import forward, scaled_input
from graphnet.ir import Tensor, ancestors, apply
from graphnet.onnx.views import Array, Operand, View, dims_of
from graphnet.onnx.writing.builder import FLOAT, INT64, Builder
from graphnet.onnx.writing.columns import encoded_inputs
from graphnet.onnx.writing.layers import RULES, Use
from graphnet.onnx.writing.primitives import translate
from graphnet.plugin import Context, Declaration, Op


def onnx_bytes(graph: Graph, weights: Mapping[str, Array], encoding: Encoding | None) -> bytes:
    encoding = encoding or Encoding()
    names = encoding.feature_names if encoding.changes_inputs else list(graph.inputs)
    builder = Builder([*names, *graph.outputs])
    writer = _Writer(builder, weights, ArrayTable(graph))
    values: dict[str, Operand] = {
        name: writer.scaled(graph, name, x) for name, x in _inputs(builder, graph, encoding).items()
    }
    needed = set(graph.outputs).union(*(nx.ancestors(graph.network, y) for y in graph.outputs))
    for node in (node for node in graph.nodes if node.name in needed):
        builder.scope = node.name
        y = writer.op(node.plugin, node.name, *(values[name] for name in node.inputs))
        activation = node.activation_plugin
        values[node.name] = writer.op(activation, node.name, y) if activation else y

    outputs = {name: values[name] for name in graph.outputs}
    targets = {loss.input: loss.target for loss in graph.losses if loss.input in outputs}
    for name, target in targets.items():
        if target in encoding.scales:
            y, (means, stds) = builder.with_rows(values[name]), encoding.moments(target)
            units = builder.add("Add", builder.add("Mul", builder.plain(y), stds), means)
            outputs[name] = View.of(units, y.dims)
    model = builder.model(graph.spec.name or "graphnet", outputs)
    classes = {
        output.name: encoding.classes[targets[name]]
        for name, output in zip(outputs, model.graph.output, strict=True)
        if targets.get(name) in encoding.classes
    }
    for key, value in ("classes", classes), ("columns", encoding.feature_names):
        if value:
            model.metadata_props.add(key=key, value=json.dumps(value, ensure_ascii=False))
    return bytes(model.SerializeToString())


def _inputs(builder: Builder, graph: Graph, encoding: Encoding) -> dict[str, View]:
    shapes = {name: graph.shapes[name] for name in graph.inputs}
    if encoding.changes_inputs:
        return encoded_inputs(builder, encoding, shapes)
    inputs = {}
    for name, dims in shapes.items():
        builder.scope = name
        if name in graph.index_limits:
            source = builder.add("Cast", builder.input(name, INT64, dims), to=FLOAT)
            builder.whole[source] = name
        else:
            source = builder.input(name, FLOAT, dims)
        inputs[name] = View.of(source, dims)
    return inputs


@dataclass
class _Writer:
    builder: Builder
    weights: Mapping[str, Array]
    table: ArrayTable
    _arrays: dict[str, Tensor] = field(default_factory=dict)  # of the op that is being written

    def scaled(self, graph: Graph, name: str, x: View) -> Operand:
        self.builder.scope = name
        y = scaled_input(name, graph.inputs[name])
        return translate(self.builder, y, {ancestors([y])[0]: x}, {})

    def op(self, op: Op, node: str, *inputs: Operand) -> Operand:
        """By ONNX's own operator if there is one, and otherwise by the op's primitives."""
        builder, self._arrays = self.builder, {}
        traced = [apply("input", dims=dims_of(x), batched=isinstance(x, View)) for x in inputs]
        y = forward(op, Context(node, False, self._declare), *traced)
        try:
            if type(op) not in RULES or not any(isinstance(x, View) for x in inputs):
                return translate(builder, y, dict(zip(traced, inputs, strict=True)), self.weights)
        except ModelFileError as error:
            culprit = f"op {op.registered_as!r} of node {node!r}"
            raise ModelFileError(f"{culprit} cannot be exported: {error}.") from None
        found = {name: translate(builder, x, {}, self.weights) for name, x in self._arrays.items()}
        arrays = {name: x for name, x in found.items() if not isinstance(x, View)}
        views = list(map(builder.with_rows, inputs))
        return RULES[type(op)](op, Use(builder, views, arrays, traced[0], y.dims))

    def _declare(self, declaration: Declaration) -> Tensor:
        self._arrays[declaration.name] = tensor = self.table.declare(declaration)
        return tensor
