"""An ONNX graph in the making."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphnet.errors import ModelFileError
from graphnet.ir import Dims
from graphnet.onnx.views import Arranger, Array, Operand, View
from graphnet.onnx.writing.rounding import round_channels

FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64

_OPSETS = {"": 20, "ai.onnx.ml": 2}
_ROWS = "rows"

# A tensor's name, or a constant: float32 for an array or a float, and int64 for a list or a tuple.
Argument = str | Array | float | Sequence[int]


class Builder(Arranger):
    def __init__(self, reserved: Sequence[str]):
        """`reserved` has the names of the inputs and outputs to come."""
        super().__init__()
        self.scope = ""  # the node or column that is being written
        self.whole: dict[str, str] = {}  # for a float copy of an int64 input, that input
        self._names = Counter(reserved)
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._arrays: dict[str, Array] = {}
        self._constants: dict[tuple[str, Dims, bytes], str] = {}

    def input(self, name: str, element: int, dims: Dims) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, element, [_ROWS, *dims]))
        return name

    def constant(self, array: Array) -> str:
        """Keeps the array's type. Equal arrays, such as shared weights, are stored once."""
        key = array.dtype.name, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = name = self._free_name("array")
            self._arrays[name] = array
        return self._constants[key]

    def add(self, op: str, *arguments: Argument, **attributes: Any) -> str:
        inputs, name = list(map(self._named, arguments)), self._free_name(op)
        self._nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def add_move(self, op: str, name: str, argument: Dims) -> str:
        if op == "transpose":
            return self.add("Transpose", name, perm=[0, *(axis + 1 for axis in argument)])
        return self.add("Reshape", name, [0, *argument])

    def with_rows(self, operand: Operand) -> View:
        if isinstance(operand, View):
            return operand
        rows = self.add("Shape", self._inputs[0].name, end=1)
        shape = self.add("Concat", rows, [1] * operand.ndim, axis=0) if operand.ndim else rows
        return View.of(self.add("Expand", operand[None], shape), operand.shape)

    def model(self, title: str, outputs: Mapping[str, Operand]) -> onnx.ModelProto:
        """What the outputs need of all that was added."""
        names: dict[str, str] = {}  # the tensors that are outputs, and their names as such
        results = [self._output(name, self.with_rows(y), names) for name, y in outputs.items()]
        needed, nodes = set(names), []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                for ends in node.input, node.output:
                    ends[:] = [names.get(name, name) for name in ends]
                nodes.append(node)
        round_channels(nodes, self._arrays, {result.name for result in results})
        needed = {name for node in nodes for name in node.input}
        arrays = {name: array for name, array in self._arrays.items() if name in needed}
        if sum(array.nbytes for array in arrays.values()) > 0.99 * 2**31:
            raise ModelFileError("the model is too large to export: an ONNX file holds 2 GiB.")
        tensors = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
        domains = sorted({"", *(node.domain for node in nodes)})
        return helper.make_model_gen_version(
            helper.make_graph(nodes[::-1], title, self._inputs, results, tensors),
            opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
            producer_name="graphnet",
        )

    def _output(self, name: str, value: View, names: dict[str, str]) -> onnx.ValueInfoProto:
        self.scope, inputs = name, {each.name for each in self._inputs}
        tensor = self.plain(value)
        tensor = self.add("Identity", tensor) if tensor in inputs or tensor in names else tensor
        names[tensor] = name = self._free_name("output") if name in inputs else name
        return helper.make_tensor_value_info(name, FLOAT, [_ROWS, *value.dims])

    def _named(self, argument: Argument) -> str:
        if isinstance(argument, str):
            return argument
        with np.errstate(over="ignore"):
            dtype = np.int64 if isinstance(argument, list | tuple) else np.float32
            return self.constant(np.array(argument, dtype))

    def _free_name(self, kind: str) -> str:
        name = wanted = f"{self.scope}/{kind}"
        while name in self._names:
            self._names[wanted] += 1
            name = f"{wanted}{self._names[wanted]}"
        self._names[name] = 1
        return name
