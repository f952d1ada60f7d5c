"""Collects the nodes of an ONNX graph. Each tensor's first axis is the batch, or has size 1."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from graphnet.ir import Dims, DType, Size, is_named
from graphnet.ir.dtypes import FLOATS
from graphnet.onnx.graphs import names_read, needed
from graphnet.onnx.layout import LayoutBuilder
from graphnet.onnx.views import Array, Operand, View, compact
from graphnet.onnx.writing.channel_padding import pad_channels

FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64

_OPSETS = {"": 20, "ai.onnx.ml": 2}
_ROWS = "rows"

# A tensor's name, or a constant: float32 for an array or a float, and int64 for a list or a tuple,
# which may hold named sizes.
Argument = str | Array | float | Sequence[int]


def exported_type(dtype: DType) -> np.dtype[Any]:
    return np.dtype(np.float32 if dtype in FLOATS else bool if dtype == "bool" else np.int64)


class OnnxBuilder(LayoutBuilder):
    def __init__(self, reserved: Sequence[str], learned: Mapping[str, Array]):
        """`reserved` has the names of the inputs and outputs, and `learned` the weights by name."""
        super().__init__()
        self.scope = ""  # the node or column that is being written
        self.arrays: dict[str, Array] = {}
        self._names = Counter(reserved)
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._known: dict[Any, Any] = {}  # the results of nodes, so that each is added once
        self._constants: dict[tuple[str, Dims, bytes], str] = {}
        self._learned = {id(_owner(x)): name for name, x in learned.items()}
        self._sizes: dict[str, tuple[str, int]] = {}  # the input and axis that give each name
        self._uncast: dict[str, View] = {}  # the original of each lossless cast, by its name

    def input(self, name: str, element: int, dims: Dims) -> str:
        self._inputs.append(_value_info(name, element, dims))
        self._sizes |= {
            str(size): (name, at) for at, size in enumerate(dims, 1) if isinstance(size, Size)
        }
        return name

    def constant(self, array: Array) -> str:
        """Adds an initializer of the array's type. Equal ones are stored once."""
        label = self._learned.get(id(_owner(array)))
        content = hashlib.sha256(np.ascontiguousarray(array).data).digest()
        if (key := (label or array.dtype.name, array.shape, content)) not in self._constants:
            self._constants[key] = name = self._free_name(label or f"{self.scope}/array")
            self.arrays[name] = array
        return self._constants[key]

    def view(self, operand: Operand) -> View:
        """An operand as a view. An array becomes a constant, which has no batch axis."""
        if isinstance(operand, View):
            return operand
        slim = operand[tuple(slice(None if stride else 1) for stride in operand.strides)]
        slim = slim if id(_owner(slim)) in self._learned or not slim.ndim else compact(slim)
        dtype = np.dtype(
            np.float32 if slim.dtype.kind == "f" else bool if slim.dtype == bool else np.int64
        )
        with np.errstate(over="ignore"):
            name = self.constant(slim.astype(dtype, copy=False))
        return replace(View.of(name, slim.shape), dtype=dtype).expanded(operand.shape)

    def add(self, op: str, *arguments: Argument, **attributes: Any) -> str:
        """Adds a node with one output, unless an equal one exists. Returns the output's name."""
        return self.add_several(op, 1, *arguments, **attributes)[0]

    def add_several(
        self, op: str, outputs: int, *arguments: Argument, **attributes: Any
    ) -> list[str]:
        inputs = list(map(self._named, arguments))
        if (key := (op, outputs, *inputs, repr(attributes))) not in self._known:
            self._known[key] = names = [
                self._free_name(f"{self.scope}/{op}") for _ in range(outputs)
            ]
            self._nodes.append(helper.make_node(op, inputs, names, names[0], **attributes))
        return list(self._known[key])

    def add_move(self, op: str, name: str, old: Dims, argument: Dims) -> str:
        if name in self.arrays and op != "broadcast":
            return self.constant(getattr(self.arrays[name], op)(argument))
        if op == "transpose":
            return self.add("Transpose", name, perm=[0, *(axis + 1 for axis in argument)])
        if op == "broadcast":
            sizes = [
                1 if size == before else size for size, before in zip(argument, old, strict=True)
            ]
            return self.add("Expand", name, [1, *sizes])
        # 0 copies a size, and -1 stands for the rest. A constant shape lets runtimes fuse more.
        sizes = [
            0 if is_named([size]) and old[at : at + 1] == (size,) else size
            for at, size in enumerate(argument)
        ]
        if sum(isinstance(size, Size) for size in sizes) == 1:
            sizes = [-1 if isinstance(size, Size) else size for size in sizes]
        return self.add("Reshape", name, [0, *sizes])

    def may_lose_axes(self, name: str) -> bool:
        return name in self.arrays

    def cast(self, x: View, dtype: np.dtype[Any]) -> View:
        if x.dtype == dtype:
            return x
        if (original := self._uncast.get(x.name)) and original.dtype == dtype:
            return replace(x, name=original.name, dtype=dtype)
        name = self.add("Cast", x.name, to=helper.np_dtype_to_tensor_dtype(dtype))
        if x.dtype == np.bool_ or (
            any(x.name == each.name for each in self._inputs) and x.dtype.kind == "i"
        ):
            self._uncast[name] = x
        return replace(x, name=name, dtype=dtype)

    def size(self, size: int) -> str:
        """The name of an int64 tensor of shape [1] that holds a size, which may be named."""
        if not isinstance(size, Size):
            return self._named([size])
        shapes = {name: self._sizes[name] for name in size.names}
        values = {
            name: _RuntimeSize(self, self.add("Shape", x, start=at, end=at + 1))
            for name, (x, at) in shapes.items()
        }
        return str(size.evaluate(values).name)

    def range(self, size: int) -> View:
        limit = self.add("Squeeze", self.size(size))
        numbers = self.add("Range", self.constant(np.array(0)), limit, self.constant(np.array(1)))
        return replace(
            View.of(self.add("Unsqueeze", numbers, [0]), (size,)), dtype=np.dtype(np.int64)
        )

    def with_batch_axis(self, x: View) -> View:
        """Gives a constant a first axis of size 1, where other tensors have the batch."""
        return x.with_name(self.add("Unsqueeze", x.name, [0])) if x.name in self.arrays else x

    def with_rows(self, operand: Operand) -> View:
        """Repeats a value that has no batch axis for each row."""
        x = self.view(operand)
        rows = self.add("Shape", self._inputs[0].name, end=1)
        shape = self.add("Concat", rows, [1] * len(x.stored), axis=0) if x.stored else rows
        return x.with_name(self.add("Expand", x.name, shape))

    @contextmanager
    def inner_graph(self) -> Iterator[list[onnx.NodeProto]]:
        """Yields a list, which gets the nodes that are added within the block."""
        outer = self._nodes, dict(self._known), dict(self._moves)
        self._nodes = []
        yield self._nodes
        self._nodes, self._known, self._moves = outer

    def new_name(self, kind: str) -> str:
        return self._free_name(f"{self.scope}/{kind}")

    def model(self, title: str, outputs: Mapping[str, View]) -> onnx.ModelProto:
        """The model of the nodes that the outputs need. Its initializers are left in `arrays`."""
        names: dict[str, str] = {}  # the tensors that are outputs, and their names as such
        results = [self._output(name, y, names) for name, y in outputs.items()]
        nodes = needed(self._nodes, names)
        for node in nodes:
            for ends in node.input, node.output:
                ends[:] = [names.get(name, name) for name in ends]
        pad_channels(
            nodes, self.arrays, {result.name for result in results} | self._read_in_loops()
        )
        read = names_read(nodes)
        self.arrays = {name: array for name, array in self.arrays.items() if name in read}
        domains = sorted({"", *(node.domain for node in nodes)})
        return helper.make_model_gen_version(
            helper.make_graph(nodes, title, self._inputs, results),
            opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
            producer_name="graphnet",
        )

    def _output(self, name: str, value: View, names: dict[str, str]) -> onnx.ValueInfoProto:
        self.scope, inputs = name, {each.name for each in self._inputs}
        tensor = self.materialized(value)
        inner = self._read_in_loops()
        while tensor in inputs or tensor in names or tensor in inner:
            tensor = self.add("Identity", tensor)
        names[tensor] = name = self.new_name("output") if name in inputs else name
        return _value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.dims)

    def _read_in_loops(self) -> set[str]:
        """The names that the bodies of `Scan` nodes read."""
        return names_read(x for node in self._nodes for a in node.attribute for x in a.g.node)

    def _named(self, argument: Argument) -> str:
        if isinstance(argument, str):
            return argument
        if not isinstance(argument, list | tuple):
            with np.errstate(over="ignore"):
                return self.constant(np.asarray(argument, np.float32))
        if not is_named(argument):
            return self.constant(np.array(argument, np.int64))
        parts = list(map(self.size, argument))
        return self.add("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def _free_name(self, wanted: str) -> str:
        name = wanted
        while name in self._names:
            self._names[wanted] += 1
            name = f"{wanted}{self._names[wanted]}"
        self._names[name] = 1
        return name


@dataclass(frozen=True)
class _RuntimeSize:
    """A size that is computed at run time. It has the arithmetic that `Size.evaluate` uses."""

    builder: OnnxBuilder
    name: str

    def _with(self, op: str, other: "_RuntimeSize | int", neutral: int) -> "_RuntimeSize":
        if other == neutral:
            return self
        operand = other.name if isinstance(other, _RuntimeSize) else [other]
        return _RuntimeSize(self.builder, self.builder.add(op, self.name, operand))

    def __add__(self, other: "_RuntimeSize | int") -> "_RuntimeSize":
        return self._with("Add", other, 0)

    def __mul__(self, other: "_RuntimeSize | int") -> "_RuntimeSize":
        return self._with("Mul", other, 1)

    def __floordiv__(self, other: int) -> "_RuntimeSize":
        return self._with("Div", other, 1)  # A Size divides nothing that is negative.

    __radd__, __rmul__ = __add__, __mul__


def _owner(array: Array) -> object:
    """The array that owns the memory, which its views have in common."""
    return array if array.base is None else array.base


def _value_info(name: str, element: int, dims: Dims) -> onnx.ValueInfoProto:
    sizes = [str(size) if isinstance(size, Size) else size for size in dims]
    return helper.make_tensor_value_info(name, element, [_ROWS, *sizes])
