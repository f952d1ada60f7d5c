"""Goes through an ONNX graph, node by node."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import onnx
from onnx import TensorProto

from graphnet.errors import GraphnetError, ModelFileError
from graphnet.ir import Dims
from graphnet.onnx.reading import arithmetic, layers, shaping  # noqa: F401 (they fill RULES)
from graphnet.onnx.reading.call import RULES, Call, holds_batch, refuse
from graphnet.onnx.reading.constants import FOLDED, allowance, folded
from graphnet.onnx.reading.draft import Draft, require_modest_row
from graphnet.onnx.reading.files import opset_of
from graphnet.onnx.views import Operand, View

OPERATORS = FOLDED | RULES.keys()

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_INTEGERS = (TensorProto.INT32, TensorProto.INT64, TensorProto.UINT8)
# Whole numbers are held as floats, which is right only as long as they are merely moved.
_MOVES = {"Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split"}
_MOVES |= {"Gather", "Concat", "Cast", "Shape"}
# What a faulty file can make NumPy or the onnx package raise.
_FAULTS = (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, MemoryError)
_FAULTS_OF_ONNX = (
    onnx.defs.SchemaError,
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
)


class Walk:
    def __init__(self, model: onnx.ModelProto):
        self._graph, self._opset = model.graph, opset_of(model)
        self._allowance = allowance(model)
        self.values: dict[str, Operand] = {}
        self.shapes: dict[str, Dims] = {}  # of the inputs
        self._whole: dict[str, bool] = {}  # values of an integer type: whether cast from floats
        self._batches: set[int] = set()  # as the inputs fix them
        for tensor in self._graph.initializer:
            with _blamed_on(f"the array {tensor.name!r}"):
                self.values[tensor.name] = onnx.numpy_helper.to_array(tensor)
        self.outputs = list(dict.fromkeys(str(output.name) for output in self._graph.output))
        read = {*self.outputs, *(name for node in self._graph.node for name in node.input)}
        for given in self._graph.input:
            if given.name in read and given.name not in self.values:
                with _blamed_on(f"the input {given.name!r}"):
                    self._add_input(given)
        self.draft = Draft(self.shapes, self.outputs)

    def run(self) -> Mapping[str, View]:
        """The outputs."""
        for node in self._graph.node:
            with _blamed_on(f"{node.op_type} node {node.name or node.output[0]!r}"):
                self._translate(node)
        outputs = {}
        for name in self.outputs:
            with _blamed_on(f"the output {name!r}"):
                if not isinstance(y := self._value(name), View) or name in self.shapes:
                    refuse("it is not computed from the inputs")
                if name in self._whole:
                    refuse("it holds integers, and graphnet computes with floats")
                outputs[name] = y
        return outputs

    def _add_input(self, given: onnx.ValueInfoProto) -> None:
        element = given.type.tensor_type.elem_type
        if element not in _FLOATS + _INTEGERS:
            refuse(f"its type {TensorProto.DataType.Name(element)} is not supported")
        sizes = [int(dim.dim_value) for dim in given.type.tensor_type.shape.dim]
        if not sizes or min(sizes[1:], default=1) < 1:
            refuse("it needs a batch axis first, and a fixed size on every other axis")
        self._batches |= {sizes[0]} if sizes[0] > 0 else set()
        if len(self._batches) > 1:
            refuse("its first axis differs from another input's, so it is no batch")
        self.shapes[given.name] = dims = tuple(sizes[1:])
        require_modest_row(dims)
        self.values[given.name] = View.of(given.name, dims)
        self._whole |= {given.name: False} if element in _INTEGERS else {}

    def _translate(self, node: onnx.NodeProto) -> None:
        operands = [self._value(name) if name else None for name in node.input]
        call = Call(node, operands, self.draft, self._opset, min(self._batches, default=None))
        if any(isinstance(operand, View) for operand in operands):
            self._follow_types(call)
            result = RULES[call.op](call)
        elif call.op in FOLDED:
            result = folded(call, self._allowance)
            self._allowance -= sum(constant.size for constant in result)
        else:
            refuse("all its inputs are constants")
        for name in call.unread:
            refuse(f"its attribute {name!r} is not supported")
        results = [result] if isinstance(result, View | np.ndarray) else result
        self.values.update(zip(node.output, results, strict=False))

    def _follow_types(self, call: Call) -> None:
        if call.op not in RULES:
            refuse("it is supported on constants only")
        if call.op not in ("Reshape", "Slice") and any(map(holds_batch, call.operands)):
            refuse("it computes with the batch size")
        if call.op not in _MOVES and not self._whole.keys().isdisjoint(call.node.input):
            refuse("arithmetic on integers is not supported")
        source = call.node.input[0]
        if call.op == "Cast":
            self._follow_cast(call, source, call.unread["to"])
        elif source in self._whole and call.op != "Shape":
            self._whole |= dict.fromkeys(
                call.node.output, any(map(self._whole.get, call.node.input))
            )
        elif call.op == "Gather" and np.asarray(call.given[0]).dtype.kind in "iub":
            refuse("a table of integers is not supported")

    def _follow_cast(self, call: Call, source: str, to: int) -> None:
        if to in _INTEGERS[:2] and (source in self._whole or call.x.name in self.shapes):
            # Keras takes an embedding's indices as floats. graphnet checks that they are whole.
            self._whole[call.node.output[0]] = self._whole.get(source, True)
        elif to not in _FLOATS[:2] or self._whole.get(source):
            refuse(f"its attribute to = {TensorProto.DataType.Name(to)} is not supported here")

    def _value(self, name: str) -> Operand:
        if name not in self.values:
            maker = next(node for node in self._graph.node if name in node.output)
            refuse(f"{name!r} is a further output of {maker.op_type}, which is not supported")
        return self.values[name]


@contextmanager
def _blamed_on(place: str) -> Iterator[None]:
    try:
        yield
    except (GraphnetError, *_FAULTS, *_FAULTS_OF_ONNX) as error:
        raise ModelFileError(f"{place}: {str(error).rstrip('.')}") from error
