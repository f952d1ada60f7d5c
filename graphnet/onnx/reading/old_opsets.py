"""Upgrades a model of opset 6 or less to opset 7, the oldest that the importer's rules read.

The onnx package's own converter is not used: it broadcasts along the wrong axis, and forgets that
a `PRelu` had a slope for each channel.
"""

import numpy as np
import onnx
from onnx import helper

from graphnet.onnx.graphs import nested
from graphnet.onnx.reading.call import Call
from graphnet.onnx.views import Array, View, dims_of

OLDEST_OPSET = 7

_OBSOLETE = ("consumed_inputs", "broadcast", "output_sequence")
# These aligned their second operand with the attribute `axis`, and not with the last axis.
_BY_AXIS = {"Add", "Sub", "Mul", "Div", "Pow", "Equal", "Less", "Greater", "And", "Or", "Xor"}
_BY_AXIS |= {"PRelu"}


def upgrade(model: onnx.ModelProto, arrays: dict[str, Array]) -> None:
    """Rewrites the nodes' attributes in place. Any that remain unknown are refused later."""
    for node in nested(model.graph.node):
        given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        dropped = {*_OBSOLETE, *(["is_test"] if given.get("is_test") else [])}
        added = {}
        if node.op_type == "PRelu" or (node.op_type == "Concat" and "axis" not in given):
            added["axis"] = 1
        elif node.op_type == "Cast" and isinstance(given["to"], bytes):
            added["to"] = onnx.TensorProto.DataType.Value(given["to"].decode().upper())
        elif node.op_type == "Reshape" and "shape" in given:
            node.input.append(name := f"{node.output[0]} (shape)")
            arrays[name] = np.array(given["shape"], np.int64)
            dropped.add("shape")
        for attribute in [each for each in node.attribute if each.name in {*dropped, *added}]:
            node.attribute.remove(attribute)
        node.attribute.extend(helper.make_attribute(*each) for each in added.items())
    del model.opset_import[:]
    model.opset_import.add(domain="", version=OLDEST_OPSET)


def align_second_operand(call: Call) -> bool:
    """Appends axes of size 1 to an operand that broadcasts by `axis`, and says if it did."""
    if call.op not in _BY_AXIS or (axis := call.attribute("axis")) is None:
        return False
    first, second = call.given
    extra = max(len(dims_of(first)) - call.axis(axis) - len(dims_of(second)), 0)
    if isinstance(second, View):
        call.operands[1] = second.with_axes([*second.axes, *[()] * extra])
    else:
        call.operands[1] = second[..., *[None] * extra]
    return True
