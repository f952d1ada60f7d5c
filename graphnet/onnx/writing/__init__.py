"""Writes a graph and its arrays as an ONNX model that computes what `predict` does."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphnet.data import Encoding
from graphnet.data.series import Series
from graphnet.errors import ModelFileError
from graphnet.files import PathName, atomic_write
from graphnet.graph import Graph
from graphnet.graph.sharing import ArrayTable
from graphnet.graph.tracing import forward, scaled_input
from graphnet.ir import Dims, Tensor, ancestors, apply
from graphnet.onnx.views import Array, Operand, View
from graphnet.onnx.writing import recurrent  # noqa: F401 (it adds to RULES)
from graphnet.onnx.writing.builder import OnnxBuilder, exported_type
from graphnet.onnx.writing.columns import encoded_inputs
from graphnet.onnx.writing.layers import RULES, OpCall
from graphnet.onnx.writing.primitives import translate
from graphnet.onnx.writing.qdq import in_floats, insert_qdq
from graphnet.ops import functions, layers, shaping
from graphnet.plugin import Context, Declaration, Op

MOST_BYTES = int(0.99 * 2**31)  # of arrays within a file, which holds 2 GiB
_PAGE = 2**16  # Runtimes can map external arrays that start at multiples of this.
_TAKE_INTEGERS = (layers.Embedding, shaping.Concat, shaping.Pad, functions.Cumsum)


def write_onnx(
    path: PathName, graph: Graph, weights: Mapping[str, Array], encoding: Encoding | None
) -> None:
    """Writes the model to `path`. Arrays too large for one file go into NAME.data beside it."""
    graph, weights, int8_weights = in_floats(graph, weights)
    model, arrays = _model(graph, weights, encoding or Encoding())
    if int8_weights:
        insert_qdq(model, arrays, int8_weights)
    try:
        if sum(array.nbytes for array in arrays.values()) <= MOST_BYTES:
            model.graph.initializer.extend(
                numpy_helper.from_array(x, name) for name, x in arrays.items()
            )
        else:
            _write_apart(model, arrays, Path(f"{path}.data"))
        with atomic_write(path) as file:
            file.write(model.SerializeToString())
    except OSError as error:
        raise ModelFileError(f"cannot write {path}: {error.strerror}.") from error


def _write_apart(model: onnx.ModelProto, arrays: Mapping[str, Array], path: Path) -> None:
    with atomic_write(path) as file:
        for name, array in arrays.items():
            if array.nbytes < 1024:  # Shape inference reads no external data.
                model.graph.initializer.append(numpy_helper.from_array(array, name))
                continue
            element = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = model.graph.initializer.add(name=name, data_type=element, dims=array.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            file.write(bytes(-file.tell() % _PAGE))
            for key, value in (
                ("location", path.name),
                ("offset", file.tell()),
                ("length", array.nbytes),
            ):
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.ascontiguousarray(array).data)


def _model(
    graph: Graph, weights: Mapping[str, Array], encoding: Encoding
) -> tuple[onnx.ModelProto, dict[str, Array]]:
    names = encoding.feature_names if encoding.changes_inputs else list(graph.inputs)
    weights = {name: array.astype(np.float32, copy=False) for name, array in weights.items()}
    # An importer tells a weight from a constant by its name.
    learned = {
        name.removesuffix(".value") + ".weight" * name.endswith(".value"): weights[name]
        for name, array in graph.arrays.items()
        if array.trainable or graph[array.node].op != "parameter"
    }
    builder = OnnxBuilder([*names, *graph.outputs], learned)
    writer = _Writer(builder, weights, ArrayTable(graph))
    values = {
        name: writer.scaled(graph, name, x) for name, x in _inputs(builder, graph, encoding).items()
    }
    needed = set(graph.outputs)
    for node in reversed(graph.nodes):
        needed.update(node.inputs if node.name in needed else ())
    for node in (node for node in graph.nodes if node.name in needed):
        builder.scope = node.name
        y = writer.op(node.plugin, node.name, *(values[name] for name in node.inputs))
        activation = node.activation_plugin
        values[node.name] = writer.op(activation, node.name, y) if activation else y

    outputs = {name: values[name].with_rows(builder) for name in graph.outputs}
    for name in (name for name in outputs if values[name].traced.dtype == "int32"):
        outputs[name] = builder.cast(outputs[name], np.dtype(np.int32))
    targets = {loss.input: loss.target for loss in graph.losses if loss.input in outputs}
    for name, target in targets.items():
        if target in encoding.scales:
            scaled, (means, stds) = outputs[name], encoding.moments(target)
            units = builder.add(
                "Add", builder.add("Mul", builder.materialized(scaled), stds), means
            )
            outputs[name] = View.of(units, scaled.dims)
    model = builder.model(graph.spec.name or "graphnet", outputs)
    classes = {
        output.name: encoding.classes[targets[name]]
        for name, output in zip(outputs, model.graph.output, strict=True)
        if targets.get(name) in encoding.classes
    }
    columns = encoding.series.names if encoding.series else encoding.feature_names
    for key, value in ("classes", classes), ("columns", columns):
        if value:
            model.metadata_props.add(key=key, value=json.dumps(value, ensure_ascii=False))
    return model, builder.arrays


def _inputs(builder: OnnxBuilder, graph: Graph, encoding: Encoding) -> dict[str, View]:
    shapes = {name: graph.shapes[name] for name in graph.inputs}
    if encoding.changes_inputs:
        return encoded_inputs(builder, encoding, shapes)
    inputs = {}
    for name, given in graph.inputs.items():
        builder.scope = name
        declared = "int64" if name in graph.index_limits else "float32"
        dtype = np.dtype(declared if given.dtype == "float" else given.dtype)
        source = builder.input(name, helper.np_dtype_to_tensor_dtype(dtype), shapes[name])
        inputs[name] = builder.cast(
            replace(View.of(source, shapes[name]), dtype=dtype), exported_type(given.dtype)
        )
        if encoding.series:
            inputs[name] = _standardised(builder, inputs[name], encoding.series, shapes[name])
    return inputs


def _standardised(builder: OnnxBuilder, x: View, series: Series, dims: Dims) -> View:
    """Does what `Series.standardised` does. A flat window repeats the variables for each step."""
    by_position = np.tile(series.statistics, dims[-1] // len(series.variables))
    values = builder.materialized(x)
    for op, numbers in zip(("Max", "Min", "Sub", "Div"), by_position, strict=True):
        values = builder.add(op, values, numbers)
    return View.of(values, dims)


@dataclass(frozen=True)
class _Value:
    """A node's value, and the tensor that tracing gave for it."""

    operand: Operand
    traced: Tensor

    def with_rows(self, builder: OnnxBuilder) -> View:
        return (
            builder.view(self.operand) if self.traced.batched else builder.with_rows(self.operand)
        )

    def stand_in(self) -> Tensor:
        return apply(
            "input", dims=self.traced.dims, dtype=self.traced.dtype, batched=self.traced.batched
        )


@dataclass
class _Writer:
    builder: OnnxBuilder
    weights: Mapping[str, Array]
    table: ArrayTable
    _arrays: dict[str, Tensor] = field(default_factory=dict)  # of the op that is being written

    def scaled(self, graph: Graph, name: str, x: View) -> _Value:
        self.builder.scope = name
        y = scaled_input(name, graph.inputs[name])
        return _Value(translate(self.builder, y, {ancestors([y])[0]: x}, {}), y)

    def op(self, op: Op, node: str, *inputs: _Value) -> _Value:
        """Writes an op as ONNX's own operator if there is one, and otherwise as its primitives."""
        self._arrays, traced = {}, [x.stand_in() for x in inputs]
        y = forward(op, Context(node, False, self._declare), *traced)
        if result := self._by_rule(op, inputs, y):
            return _Value(replace(result, dtype=exported_type(y.dtype)), y.with_rows())
        known = {tensor: x.operand for tensor, x in zip(traced, inputs, strict=True)}
        try:
            return _Value(translate(self.builder, y, known, self.weights), y)
        except ModelFileError as error:
            culprit = f"op {op.registered_as!r} of node {node!r}"
            raise ModelFileError(f"{culprit} cannot be exported: {error}.") from None

    def _by_rule(self, op: Op, inputs: tuple[_Value, ...], y: Tensor) -> View | None:
        builder = self.builder
        if type(op) not in RULES or not y.batched:
            return None
        found = {name: translate(builder, x, {}, self.weights) for name, x in self._arrays.items()}
        arrays = {name: x for name, x in found.items() if not isinstance(x, View)}
        views = [x.with_rows(builder) for x in inputs]
        if not isinstance(op, _TAKE_INTEGERS):
            if exported_type(y.dtype) != np.float32:
                return None
            views = [builder.cast(x, exported_type("float")) for x in views]
        return RULES[type(op)](
            op, OpCall(builder, views, arrays, inputs[0].traced, y.dims, exported_type(y.dtype))
        )

    def _declare(self, declaration: Declaration) -> Tensor:
        self._arrays[declaration.name] = tensor = self.table.declare(declaration)
        return tensor
