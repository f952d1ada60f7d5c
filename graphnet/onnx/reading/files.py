"""Opens and checks an ONNX file, and separates its arrays from its graph."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data

from graphnet.errors import ModelFileError
from graphnet.onnx.graphs import nested
from graphnet.onnx.reading.old_opsets import OLDEST_OPSET, upgrade
from graphnet.onnx.views import Array
from graphnet.spec.limits import MAX_NODES

NEWEST_OPSET = 29  # A newer one may have changed what an operator means.
STANDARD = ("", "ai.onnx")

_ERFC = """<domain: "tensorflow", opset_import: ["": %d]>
Erfc (x) => (y) { one = Constant <value = float {1}> () e = Erf (x) y = Sub (one, e) }"""
_FAULTS = (OSError, ValueError, TypeError, KeyError, RuntimeError, DecodeError)


def open_model(path: str | PathLike[str]) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """The model, in which each initializer has become an input, and the initializers' values."""
    if not Path(path).is_file():
        raise ModelFileError("there is no such file")
    with _reading("it is no ONNX model, or has been cut short"):
        model = onnx.load(path, format="protobuf", load_external_data=False)
    if not model.graph.output:
        raise ModelFileError("it is no ONNX model, or has no outputs")
    if len(model.graph.node) > MAX_NODES:
        raise ModelFileError(f"it has over {MAX_NODES:,} nodes, which is the limit")
    if model.graph.sparse_initializer:
        raise ModelFileError("graphnet does not support sparse tensors")
    if not 0 < opset_of(model) <= NEWEST_OPSET:
        raise ModelFileError(
            f"it has opset {opset_of(model)}, and graphnet reads 1 to {NEWEST_OPSET}"
        )
    del model.training_info[:]
    arrays = _take_initializers(model, str(Path(path).parent))
    # Protobuf frees nothing of a message until all of it goes.
    model = onnx.ModelProto.FromString(model.SerializeToString())
    with _reading("its external data must be ordinary files in the model's own folder"):
        onnx.load_external_data_for_model(model, str(Path(path).parent))
    _define_erfc(model)
    with _reading("it is not valid ONNX"):
        onnx.checker.check_model(model)
    if opset_of(model) < OLDEST_OPSET:
        with _reading(f"its opset {opset_of(model)} cannot be converted to {OLDEST_OPSET}"):
            upgrade(model, arrays)
    return model, arrays


def opset_of(model: onnx.ModelProto | onnx.FunctionProto) -> int:
    return max((int(o.version) for o in model.opset_import if o.domain in STANDARD), default=0)


def require_loaded(tensors: Iterable[onnx.TensorProto]) -> None:
    """Refuses external data here, which the onnx package would look for in the working folder."""
    if any(map(uses_external_data, tensors)):
        raise ModelFileError("a function's default value cannot be external data")


def _define_erfc(model: onnx.ModelProto) -> None:
    """Defines Erfc as a function. Keras's exporter leaves it in a GELU, though ONNX lacks it."""
    if nodes := [n for n in nested(model.graph.node) if (n.domain, n.op_type) == ("", "Erfc")]:
        for node in nodes:
            node.domain = "tensorflow"
        model.ir_version = max(model.ir_version, 8)
        model.opset_import.add(domain="tensorflow", version=1)
        model.functions.append(onnx.parser.parse_function(_ERFC % opset_of(model)))


def _take_initializers(model: onnx.ModelProto, folder: str) -> dict[str, Array]:
    arrays, graph = {}, model.graph
    inputs = {each.name for each in graph.input}
    for tensor in graph.initializer:
        own = tensor
        if uses_external_data(tensor):
            own = onnx.TensorProto.FromString(tensor.SerializeToString())
            # The library refuses absolute paths, links and anything outside this folder.
            with _reading("its external data must be ordinary files in the model's own folder"):
                load_external_data_for_tensor(own, folder)
        with _reading(f"its array {tensor.name!r} is damaged"):
            arrays[tensor.name] = onnx.numpy_helper.to_array(own)
            if tensor.name not in inputs:
                described = tensor.name, tensor.data_type, tensor.dims
                graph.input.append(onnx.helper.make_tensor_value_info(*described))
    del graph.initializer[:]
    return arrays


@contextmanager
def _reading(fault: str) -> Iterator[None]:
    try:
        yield
    except (*_FAULTS, onnx.checker.ValidationError) as error:
        raise ModelFileError(f"{fault} ({' '.join(str(error).split()):.300})") from error
