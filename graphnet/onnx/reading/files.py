"""Opens an ONNX file, and refuses all that could not be read faithfully."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from graphnet.errors import ModelFileError
from graphnet.spec.limits import MAX_NODES

OLDEST_OPSET = 8
NEWEST_OPSET = 29  # A newer one may have changed what an operator means.

_STANDARD = ("", "ai.onnx")


def open_model(path: str | PathLike[str], operators: Collection[str]) -> onnx.ModelProto:
    if not Path(path).is_file():
        raise ModelFileError("there is no such file")
    with _reading("it is no ONNX model, or has been cut short"):
        model = onnx.load(path, format="protobuf", load_external_data=False)
    if not model.graph.output:
        raise ModelFileError("it is no ONNX model, or has no outputs")
    if len(model.graph.node) > MAX_NODES:
        raise ModelFileError(f"it has over {MAX_NODES:,} nodes, which is the limit")
    drop_unused_nodes(model.graph)
    _require_supported(model, operators)
    # The library refuses absolute paths, links and anything outside this folder.
    with _reading("its external data must be ordinary files in the model's own folder"):
        onnx.load_external_data_for_model(model, str(Path(path).parent))
    with _reading("it is not valid ONNX"):
        onnx.checker.check_model(model)
    return model


def opset_of(model: onnx.ModelProto) -> int:
    return max((int(o.version) for o in model.opset_import if o.domain in _STANDARD), default=0)


def drop_unused_nodes(graph: onnx.GraphProto) -> None:
    needed = {output.name for output in graph.output}
    for place in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[place].output):
            del graph.node[place]
        else:
            needed.update(filter(None, graph.node[place].input))


def _require_supported(model: onnx.ModelProto, operators: Collection[str]) -> None:
    used = {
        str(node.op_type) if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"
        for node in model.graph.node
    }
    if unknown := sorted(used.difference(operators)):
        raise ModelFileError(
            f"graphnet does not support the operator {', '.join(map(repr, unknown))}"
        )
    if not OLDEST_OPSET <= opset_of(model) <= NEWEST_OPSET:
        raise ModelFileError(
            f"it has opset {opset_of(model)}, and graphnet reads {OLDEST_OPSET} to {NEWEST_OPSET}. "
            "onnx.version_converter may convert it"
        )
    sparse = (a.HasField("sparse_tensor") for node in model.graph.node for a in node.attribute)
    if model.graph.sparse_initializer or any(sparse):
        raise ModelFileError("graphnet does not support sparse tensors")
    # Nothing that is left uses them, and they could name files too.
    del model.functions[:], model.training_info[:]


@contextmanager
def _reading(fault: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, DecodeError, onnx.checker.ValidationError) as error:
        raise ModelFileError(f"{fault} ({' '.join(str(error).split()):.300})") from error
