"""Finds the nodes that stand for a call of a function: the file's own, or the specification's."""

from collections.abc import Iterable, Mapping
from typing import Any

import onnx
from onnx import NodeProto, helper

from graphnet.ir import Size
from graphnet.onnx.graphs import nested
from graphnet.onnx.reading.builder import refuse, type_of
from graphnet.onnx.reading.call import Call
from graphnet.onnx.views import dims_of


def definition(call: Call) -> onnx.FunctionProto:
    """The function by which the specification defines an operator, for these operands."""
    schema: Any = onnx.defs.get_schema(call.op, call.opset)  # Its stub lacks what is used here.
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    version = max((v for v in versions if v <= call.opset), default=min(versions, default=0))
    if schema.has_context_dependent_function:
        node = call.node.SerializeToString()
        types = [_type_proto(x).SerializeToString() for x in call.operands]
        body = schema.get_context_dependent_function_with_opset_version(version, node, types)
    else:
        body = schema.get_function_with_opset_version(version)
    if not body:
        refuse("the onnx package cannot spell it in other operators")
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
    function.attribute_proto.extend(each.default_value for each in schema.attributes.values())
    return function


def body_of(function: onnx.FunctionProto, caller: NodeProto) -> list[NodeProto]:
    """A function's nodes, with the attributes that `caller` gives it."""
    given: Iterable[onnx.AttributeProto] = [*function.attribute_proto, *caller.attribute]
    attributes = {each.name: each for each in given}
    return [_bound(node, attributes) for node in function.node]


def _bound(node: NodeProto, attributes: Mapping[str, onnx.AttributeProto]) -> NodeProto:
    """A copy of a function's node, with the caller's attributes where it refers to them."""
    copy = NodeProto()
    copy.CopyFrom(node)
    for each in nested([copy]):
        for attribute in [a for a in each.attribute if a.ref_attr_name]:
            if (given := attributes.get(attribute.ref_attr_name)) is None:
                each.attribute.remove(attribute)
            else:
                name = attribute.name
                attribute.CopyFrom(given)
                attribute.name = name
    return copy


def _type_proto(x: Any) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    dims = [None if isinstance(size, Size) else size for size in dims_of(x)]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(type_of(x)), dims)
