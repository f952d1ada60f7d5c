"""Imports an ONNX file as a graph and its arrays.

`files` and `inputs` open it. `translator` goes through its nodes, and calls the rule that the other
modules register for each operator. The rules add nodes to a `SpecBuilder`. `fusion` then joins
those into layers, and `naming` writes the spec.
"""

import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from graphnet.errors import ModelFileError, ShapeError, SpecError
from graphnet.graph import Graph, build_graph
from graphnet.graph.losses import RESHAPING
from graphnet.ir import is_named
from graphnet.onnx.reading.builder import Entries, Entry, Origin, SpecBuilder, refuse
from graphnet.onnx.reading.call import Value
from graphnet.onnx.reading.files import open_model
from graphnet.onnx.reading.fusion import fuse_nodes
from graphnet.onnx.reading.inputs import Inputs, Scaling
from graphnet.onnx.reading.naming import spec_nodes
from graphnet.onnx.reading.qdq import remove_qdq, with_int8_weights
from graphnet.onnx.reading.translator import Translator, error_context
from graphnet.onnx.views import Array, Axis, DifferentSizes, View, holds_values


def read_onnx(
    path: str | PathLike[str], scaling: Scaling, loss: object, sizes: Mapping[str, int]
) -> tuple[Graph, dict[str, Array]]:
    """Returns the graph of the file at `path`, and its arrays by name.

    `loss` is a loss's name, or a loss as in a spec. None chooses one for each output. `sizes` gives
    numbers for sizes that the file names.
    """
    try:
        model, weights = open_model(path)
        int8_scales = remove_qdq(model, weights)
        inputs = Inputs(model.graph, weights, sizes, scaling)
        builder, outputs = _translated(model, weights, inputs)
        with error_context("its layers"):
            fuse_nodes(builder, outputs.values())
            nodes, arrays = spec_nodes(builder.entries, outputs)
        used = {name: x.to_dict() for name, x in inputs.specs.items() if name in builder.entries}
        if not used:
            refuse("no output depends on an input's values")
        for name in (name for name, array in arrays.items() if np.isnan(array.max())):
            refuse(f"the values for {name!r} hold NaN")
        spec = {"name": Path(path).stem, "inputs": used, "nodes": nodes, "outputs": list(outputs)}
        graph = _with_loss(spec, loss, builder.entries, outputs)
        _require_size_limits(graph, builder.size_limits)
    except ModelFileError as error:
        raise ModelFileError(f"cannot import {path}: {error}.") from error
    if int8_scales:
        graph = build_graph(with_int8_weights(graph.spec, arrays, int8_scales))
    return graph, arrays


def _with_loss(
    spec: dict[str, Any], loss: object, entries: Entries, outputs: Mapping[str, str]
) -> Graph:
    def built(ops: Callable[[str], object]) -> Graph:
        judged = [name for name, y in outputs.items() if entries[y].dtype == "float"]
        losses = [
            {"op": ops(name)} | ({"input": name} if len(outputs) > 1 else {}) for name in judged
        ]
        return build_graph(spec | {"loss": losses if len(losses) > 1 else next(iter(losses), None)})

    if loss is not None:
        return (
            built(lambda _: loss) if isinstance(loss, str) else build_graph(spec | {"loss": loss})
        )
    with suppress(SpecError):  # A log-loss refuses probabilities that have been joined or reshaped.
        return built(lambda name: _suitable_loss(entries, outputs[name]))
    with error_context("its layers"):
        return built(lambda _: "mse")


def _require_size_limits(graph: Graph, caps: Collection[tuple[str, int]]) -> None:
    """Checks that the model refuses the lengths at which min(time, N) would not be time."""
    for name, cap in caps:
        limits = (x for x in graph.requirements if x.may_exceed and x.size.names == {name})
        if all(x.is_met({name: cap + 1}) or x.is_met({name: 2**31}) for x in limits):
            refuse(f"a shape has the smaller of {name} and {cap}. Choose one: --size {name}=N")


def _translated(
    model: onnx.ModelProto, weights: Mapping[str, Array], inputs: Inputs
) -> tuple[SpecBuilder, dict[str, str]]:
    """Translates the graph, and starts again whenever two named sizes turn out to be one."""
    while True:
        builder = SpecBuilder()
        translator = Translator(model, weights, builder, inputs.batch)
        try:
            results = translator.run(model.graph, {**weights, **inputs.add_to(builder)})
            names = (each.name for each in model.graph.output)
            return builder, _outputs(builder, dict(zip(names, results, strict=True)), inputs.batch)
        except ModelFileError as error:
            cause: BaseException = error
            while isinstance(cause, ModelFileError) and cause.__cause__:
                cause = cause.__cause__
            if not (isinstance(cause, DifferentSizes) and inputs.unify(*cause.sizes)):
                if isinstance(cause, ShapeError) and inputs.names:
                    listed, first = " and ".join(inputs.names), inputs.names[0]
                    refuse(f"{error}. It may import with a number for {listed}: --size {first}=N")
                raise


def _outputs(builder: SpecBuilder, results: Mapping[str, Value], batch: int) -> dict[str, str]:
    builder.origin, outputs = Origin(), dict[str, str]()
    for name, y in results.items():
        with error_context(f"the output {name!r}"):
            if name in builder.entries or not isinstance(y, View):
                refuse("it is not computed from the inputs")
            stored = builder.arrange(y, _rows_of(y, name, batch, is_first=not outputs))
            outputs[name] = builder.add("identity", stored, distinct=True)
    return outputs


def _rows_of(y: View, name: str, batch: int, is_first: bool) -> tuple[Axis, ...]:
    """The axes of an output besides the batch, which must be an axis of its own."""
    at = y.batch_axis or 0
    is_whole = y.dims[at : at + 1] == (batch,) and not holds_values(y.axes[at])
    if y.row_step != 0:
        refuse("it depends on the number of each row, and graphnet keeps rows apart")
    if not is_whole or (at and is_first):
        refuse("its first axis must be the batch, since graphnet answers row by row")
    if at:  # as the final state of a recurrent layer
        warnings.warn(
            f"the output {name!r} has the batch on axis {at}, and gets it on axis 0.", stacklevel=6
        )
    return y.axes[:at] + y.axes[at + 1 :]


def _suitable_loss(entries: Entries, name: str) -> str:
    """The loss that an output was most likely trained with."""
    output = maker = entries[name]
    while output.op == "identity":
        output = entries[output.inputs[0]]
    while _last_op(maker) in RESHAPING:
        maker = entries[maker.inputs[0]]
    if _last_op(maker) == "sigmoid":
        return "binary_cross_entropy"
    last = _last_op(output)
    has_scores = len(output.dims) == 1 and last in ("dense", "global_avg_pool", "flatten")
    # A layer as wide as a vocabulary predicts a token at each position.
    tables = (x.options["vocabulary"] for x in entries.values() if x.op == "embedding")
    has_scores |= last == "dense" and output.dims[-1] in tables
    has_classes = output.dims[-1:] not in ((), (1,)) and not is_named(output.dims[-1:])
    is_classifier = has_classes and (has_scores or last in ("softmax", "log_softmax"))
    return "cross_entropy" if is_classifier else "mse"


def _last_op(entry: Entry) -> Any:
    return entry.options.get("activation", entry.op)
