"""Goes through an ONNX graph, node by node, and into its functions, branches and loops."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto

from graphnet.errors import GraphnetError, ModelFileError
from graphnet.onnx.graphs import needed, nested
from graphnet.onnx.reading import (  # noqa: F401 (they fill RULES)
    arithmetic,
    indexing,
    norms,
    products,
    recurrent,
    reductions,
    resizing,
    shaping,
    slicing,
    windows,
)
from graphnet.onnx.reading.builder import Origin, SpecBuilder, refuse, type_of
from graphnet.onnx.reading.call import RULES, Call, Result, Value
from graphnet.onnx.reading.constants import MOVING, NEVER_GROW, folded
from graphnet.onnx.reading.control import CONTROL
from graphnet.onnx.reading.files import STANDARD, opset_of, require_loaded
from graphnet.onnx.reading.functions import body_of, definition
from graphnet.onnx.reading.naming import is_learned, module_of, parameter_name
from graphnet.onnx.reading.old_opsets import align_second_operand
from graphnet.onnx.views import ACROSS_ROWS, MIXES_ROWS, Array, View
from graphnet.spec.limits import MAX_NODES

# The specification defines each of these by a function of other operators.
EXPANDED = {"Attention", "RotaryEmbedding", "CastLike", "Celu", "Mish", "Softsign", "Shrink"}
EXPANDED |= {"ThresholdedRelu", "MeanVarianceNormalization", "SwiGLU", "GeGLU", "CenterCropPad"}
ON_CONSTANTS = {"Constant", "DequantizeLinear", "NonZero", "Atan", "Asin", "Acos"}
OPERATORS = RULES.keys() | EXPANDED | CONTROL.keys() | ON_CONSTANTS

_NEVER_FOLDED = {"Shape", "Size", "Dropout", "LSTM", "GRU", "RNN", "Upsample"}
_NEVER_FOLDED |= {name for name in RULES if "Sequence" in name or "Pool" in name or "Conv" in name}
# The reference evaluator gives these their newer meaning in older opsets too, so there the
# importer's own rules translate them, even on constants.
_FOLDED_FROM_OPSET = {"Softmax": 13, "LogSoftmax": 13, "Resize": 11}
# On a learned constant these stay layers, so that it can be trained further.
_LAYERS = {"MatMul", "Gemm", "LayerNormalization", "Gather", "Resize"}
_KEEP_ROW_STEPS = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand"}
_KEEP_ROW_STEPS |= {"Transpose", "Add", "Mul", "Concat"}
_TAKE_ROW_STEPS = {"Gather", "GatherND", "ScatterND"}  # in their indices
_TAKE_SEQUENCES = {"Identity", "Loop", *(name for name in RULES if "Sequence" in name)}
_MOST_NESTED = 32

# What a faulty file can make NumPy or the onnx package raise.
_FAULTS = (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, MemoryError)
_FAULTS_OF_ONNX = (
    onnx.defs.SchemaError,
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
)

Scope = MutableMapping[str, Value]


class Translator:
    """Translates ONNX nodes into the nodes of `builder`. Unknown operators are refused first."""

    def __init__(
        self, model: onnx.ModelProto, arrays: Mapping[str, Array], builder: SpecBuilder, batch: int
    ):
        self.builder, self._batch, self._opset = builder, batch, opset_of(model)
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        # By the id of a constant: the constant, and the name of the weight that it was made from.
        self._weights = {id(x): (x, parameter_name(name)) for name, x in arrays.items()}
        self._names_weights = model.producer_name in ("pytorch", "graphnet")
        # The most numbers that folded constants may hold in all, so that a small file cannot take
        # all memory.
        self._allowance = 2**25 + model.ByteSize() + 2 * sum(x.size for x in arrays.values())
        self._steps_left, self._depth = 8 * MAX_NODES, 0
        bodies = [needed_nodes(model.graph), *(f.node for f in self._called(model.graph))]
        if unknown := sorted(
            {self._unsupported(n) for body in bodies for n in nested(body)} - {""}
        ):
            refuse(f"graphnet does not support the operator {', '.join(map(repr, unknown))}")

    def run(self, graph: onnx.GraphProto, scope: Scope) -> list[Value]:
        """Returns the graph's outputs. `scope` has its inputs, and any outer values."""
        require_loaded(graph.initializer)
        scope = ChainMap({x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}, scope)
        return self._run(needed_nodes(graph), scope, [each.name for each in graph.output])

    def _run(self, nodes: Iterable[NodeProto], scope: Scope, outputs: Sequence[str]) -> list[Value]:
        self._depth += 1
        if self._depth > _MOST_NESTED:
            refuse(f"its functions and branches are nested over {_MOST_NESTED} deep")
        missing: dict[str, str] = {}

        def value(name: str) -> Value:
            if name in missing:
                refuse(f"{name!r} is a further output of {missing[name]}, which is not supported")
            return scope[name]

        for node in nodes:
            with error_context(
                f"{node.op_type} node {node.name or next(filter(None, node.output))!r}"
            ):
                result = self._translate(node, [value(x) if x else None for x in node.input], scope)
            results = result if isinstance(result, tuple) else (result,)
            scope.update(zip(node.output, results, strict=False))
            missing |= dict.fromkeys(node.output[len(results) :], node.op_type)
        self._depth -= 1
        return list(map(value, outputs))

    def _translate(self, node: NodeProto, operands: list[Any], scope: Scope) -> Result:
        self._steps_left -= 1
        if self._steps_left < 0:
            refuse("with its loops and functions written out, it has too many nodes")
        require_loaded(each.t for each in node.attribute)
        if any(each.HasField("sparse_tensor") for each in node.attribute):
            refuse("graphnet does not support sparse tensors")
        weights = [self._weights.get(id(x), (x, ""))[1] for x in operands]
        module = module_of(node) or (self.builder.origin.module if self._depth > 1 else "")
        self.builder.origin = Origin(module, next(filter(None, weights), ""))
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._inlined(function, node, operands)

        pairs = zip(weights, operands, strict=True)
        learned = [is_learned(name) and type_of(x).kind == "f" for name, x in pairs]
        if node.op_type == "Gather" and not self._names_weights:  # Any table is an embedding.
            table = operands[0]
            learned[0] = (
                isinstance(table, np.ndarray) and table.ndim > 1 and table.dtype.kind == "f"
            )
        call = Call(node, operands, learned, self.builder, self._opset, self._batch)
        if any(isinstance(x, list) for x in operands) and call.op not in _TAKE_SEQUENCES:
            refuse("it is not supported on a sequence")
        if call.op in CONTROL:
            return CONTROL[call.op](call, lambda graph, own: self.run(graph, ChainMap(own, scope)))
        if call.op in EXPANDED or (call.op == "LayerNormalization" and any(node.output[1:])):
            return self._inlined(definition(call), node, operands)
        result = (() if align_second_operand(call) else self._folded(call)) or _by_rule(call)
        for name in call.unread:
            refuse(f"its attribute {name!r} is not supported")
        return result

    def _folded(self, call: Call) -> tuple[Array, ...]:
        """The node's results if they are constants that can be worked out now, and else ()."""
        is_layer = call.op in _NEVER_FOLDED or (call.op in _LAYERS and any(call.trainable))
        is_outdated = call.opset < _FOLDED_FROM_OPSET.get(call.op, 0)
        if is_layer or is_outdated or not all(isinstance(x, np.ndarray) for x in call.given):
            return ()
        if (result := folded(call, self._allowance)) is None:
            return ()
        results = result if isinstance(result, tuple) else (result,)
        if call.op not in NEVER_GROW:
            self._allowance -= sum(y.size for y in results if all(y.strides))
        if (name := self.builder.origin.parameter) and call.op in MOVING | {"Cast", "Add"}:
            if call.op == "Identity":  # PyTorch stores equal weights once, and so names the others.
                name = parameter_name(call.node.output[0]) or name
            results = tuple(y.view() for y in results)
            self._weights |= {id(y): (y, name) for y in results}
        return results

    def _inlined(
        self, function: onnx.FunctionProto, caller: NodeProto, operands: list[Any]
    ) -> Result:
        nodes = body_of(function, caller)
        if unknown := next(filter(None, map(self._unsupported, nodes)), None):
            refuse(f"it is defined by the operator {unknown!r}, which graphnet does not support")
        scope: dict[str, Any] = dict(zip_longest(function.input, operands))
        wanted = [y for y, name in zip(function.output, caller.output, strict=False) if name]
        outer, self._opset = self._opset, opset_of(function) or self._opset
        results = iter(self._run(needed(nodes, wanted), scope, wanted))
        self._opset = outer
        return tuple(next(results) if name else [] for name in caller.output)

    def _unsupported(self, node: NodeProto) -> str:
        """The node's operator if it is not supported, and else ""."""
        if (node.domain, node.op_type, node.overload) in self._functions:
            return ""
        if node.domain not in STANDARD:
            return f"{node.domain}.{node.op_type}"
        return "" if node.op_type in OPERATORS else str(node.op_type)

    def _called(self, graph: onnx.GraphProto) -> list[onnx.FunctionProto]:
        found, nodes = {}, list(nested(needed_nodes(graph)))
        while nodes:
            key = ((node := nodes.pop()).domain, node.op_type, node.overload)
            if key in self._functions and key not in found:
                found[key] = self._functions[key]
                nodes += nested(found[key].node)
        return list(found.values())


def needed_nodes(graph: onnx.GraphProto) -> list[NodeProto]:
    return needed(graph.node, [output.name for output in graph.output])


def _by_rule(call: Call) -> Result:
    """Calls the operator's rule, and keeps track of values that depend on the row's number.

    Such a value may only go into indices that pick the same row. Anything else that is computed
    from it has a shape, which exporters use, but is refused as an output.
    """
    if call.op not in RULES:
        refuse("it is supported on constants only")
    if call.op in ("Add", "Concat"):
        arithmetic.find_row_numbers(call)
    steps = [x.row_step if isinstance(x, View) else 0 for x in call.operands]
    if call.op in _TAKE_ROW_STEPS and steps[1] != ACROSS_ROWS:
        del steps[1]
    elif call.op in _KEEP_ROW_STEPS:
        steps = [step for step in steps if isinstance(step, tuple)]
    if call.op in ("Cast", "Identity", "Shape", "Size") or all(step == 0 for step in steps):
        return RULES[call.op](call)
    call.operands = [replace(x, row_step=0) if isinstance(x, View) else x for x in call.operands]
    if not isinstance(result := RULES[call.op](call), View):
        refuse(MIXES_ROWS)
    return replace(result, row_step=ACROSS_ROWS)


@contextmanager
def error_context(place: str) -> Iterator[None]:
    """Turns any error in the block into a `ModelFileError` that starts with `place`."""
    try:
        yield
    except (GraphnetError, *_FAULTS, *_FAULTS_OF_ONNX) as error:
        raise ModelFileError(f"{place}: {str(error).rstrip('.')}") from error
