"""Works out the nodes that do not depend on the data, such as those that compute a shape."""

from math import prod

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from graphnet.onnx.reading.call import Call, holds_batch, refuse
from graphnet.onnx.views import Array

# These only move numbers, so the one that stands for the batch size may be among them.
_MOVES = {"Identity", "Concat", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"}
FOLDED = _MOVES | {"Constant", "ConstantOfShape", "Cast", "Shape", "Flatten", "Transpose", "Expand"}
FOLDED |= {"Add", "Sub", "Mul", "Div", "Neg", "Sqrt", "Reciprocal", "Pow", "Mod", "Equal", "Where"}
FOLDED |= {"ReduceProd"}

_WIDE_INTEGERS = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)


def allowance(model: onnx.ModelProto) -> int:
    """The numbers that all results may hold, so that a few bytes cannot ask for all memory."""
    return 2**25 + int(model.ByteSize())


def folded(call: Call, allowed: int) -> list[Array]:
    arrays = {name: call.constant(place) for place, name in enumerate(call.node.input) if name}
    steering = call.given if call.op not in _MOVES else call.given[1:] * (call.op != "Concat")
    if any(map(holds_batch, steering)) and call.unread.get("to") not in _WIDE_INTEGERS:
        refuse("it computes with the batch size")
    if call.op == "Constant" and "value" in call.unread:  # by far the most common
        return [onnx.numpy_helper.to_array(call.attribute("value"))]
    _require_modest(call, arrays, allowed)
    call.unread.clear()
    # Given a bare node, the evaluator would take it to be of the newest opset.
    untyped = onnx.helper.make_empty_tensor_value_info
    inputs, outputs = list(map(untyped, arrays)), list(map(untyped, call.node.output))
    graph = onnx.helper.make_graph([call.node], "constants", inputs, outputs)
    evaluator = ReferenceEvaluator(graph, opsets={call.node.domain: call.opset})
    with np.errstate(all="ignore"):
        return [np.asarray(result) for result in evaluator.run(None, arrays)]


def _require_modest(call: Call, arrays: dict[str, Array], allowed: int) -> None:
    types = {
        name: onnx.helper.make_tensor_type_proto(
            onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )
        for name, x in arrays.items()
    }
    small = {name: onnx.numpy_helper.from_array(x) for name, x in arrays.items() if x.size <= 64}
    schema = onnx.defs.get_schema(call.op, call.opset)
    opsets = [onnx.helper.make_opsetid("", call.opset)]
    results = onnx.shape_inference.infer_node_outputs(schema, call.node, types, small, None, opsets)
    shapes = (result.tensor_type.shape for result in results.values())
    if sum(prod(dim.dim_value for dim in shape.dim) for shape in shapes) > allowed:
        refuse(f"it would make a constant of over {allowed:,} numbers, too many for such a file")
