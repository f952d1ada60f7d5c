"""Reads an ONNX file as a spec and its arrays."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from graphnet.errors import ModelFileError, SpecError
from graphnet.graph.losses import RESHAPING
from graphnet.onnx.reading.arithmetic import combined
from graphnet.onnx.reading.draft import Entry
from graphnet.onnx.reading.files import open_model
from graphnet.onnx.reading.tidying import Entries, tidied
from graphnet.onnx.reading.walk import OPERATORS, Walk
from graphnet.onnx.views import Array, View
from graphnet.spec import Input, Spec, load_spec

Scaling: TypeAlias = Mapping[str, Any]  # divide, mean and std, in that order


def read_onnx(
    path: str | PathLike[str], scaling: Scaling, loss: object
) -> tuple[Spec, dict[str, Array]]:
    """`loss` is as in a spec, or a loss's name; None chooses one for each output."""
    try:
        walk = Walk(open_model(path, OPERATORS))
        inputs = _inputs(walk, scaling)
        draft, results = walk.draft, walk.run()
    except ModelFileError as error:
        raise ModelFileError(f"cannot import {path}: {error}.") from error
    outputs = {name: draft.add("identity", draft.plain(y)) for name, y in results.items()}
    draft.entries = tidied(draft.entries, outputs.values())
    if loss is None or isinstance(loss, str):
        losses = [
            {"op": loss or _suitable_loss(draft.entries, y)}
            | ({"input": name} if outputs.keys() - {name} else {})
            for name, y in outputs.items()
        ]
        loss = losses if len(losses) > 1 else losses[0]
    nodes, arrays = draft.nodes(outputs)
    read = {source for entry in draft.entries.values() for source in entry.inputs}
    used = {name: each.to_dict() for name, each in inputs.items() if name in read}
    spec = {"name": Path(path).stem, "inputs": used, "nodes": nodes, "outputs": list(outputs)}
    return load_spec(spec | {"loss": loss}), arrays


def _inputs(walk: Walk, scaling: Scaling) -> dict[str, Input]:
    if scaling and len(walk.shapes) > 1:
        raise SpecError(
            f"divide, mean and std need a model with one input, not {list(walk.shapes)}."
        )
    inputs = {}
    for name, dims in walk.shapes.items():
        lengths = {np.size(value) for value in scaling.values()} - {1}
        # An input's own scaling is by its last axis. For channels first, nodes do it.
        if len(dims) > 1 and lengths == {dims[0]} != {dims[-1]}:
            Input(shape=dims[::-1], **scaling)  # checks the numbers
            x = View.of(name, dims)
            for key, value in scaling.items():
                numbers = np.reshape(value, (-1, *[1] * (len(dims) - 1)))
                x = combined(walk.draft, "sub" if key == "mean" else "div", x, numbers)
            walk.values[name], inputs[name] = x, Input(shape=dims)
        else:
            inputs[name] = Input(shape=dims, **scaling)
    return inputs


def _suitable_loss(entries: Entries, name: str) -> str:
    output = maker = entries[name]
    while _last_op(maker) in RESHAPING and maker.inputs[0] in entries:
        maker = entries[maker.inputs[0]]
    if _last_op(maker) == "sigmoid":
        return "binary_cross_entropy"
    last = _last_op(output)
    has_scores = len(output.dims) == 1 and last in ("dense", "global_avg_pool", "flatten")
    has_classes = output.dims[-1:] not in ((), (1,))
    is_classifier = has_classes and (has_scores or last in ("softmax", "log_softmax"))
    return "cross_entropy" if is_classifier else "mse"


def _last_op(entry: Entry) -> Any:
    return entry.options.get("activation", entry.op)
