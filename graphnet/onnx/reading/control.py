"""Reads branches and loops. A spec has neither, so a loop is unrolled."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx

from graphnet.errors import ModelFileError, ShapeError
from graphnet.ir import Size
from graphnet.onnx.reading.builder import refuse
from graphnet.onnx.reading.call import Call, Result, Value
from graphnet.onnx.reading.shaping import stacked
from graphnet.onnx.reading.slicing import entry_at
from graphnet.onnx.views import MIXES_ROWS, View, dims_of

# Translates an inner graph, given its inputs by name.
Run: TypeAlias = Callable[[onnx.GraphProto, dict[str, Value]], list[Any]]


def _if(call: Call, run: Run) -> Result:
    yes, no = call.attribute("then_branch"), call.attribute("else_branch")
    if isinstance(condition := call.operands[0], np.ndarray):
        return tuple(run(yes if condition.item() else no, {}))
    try:
        pairs = list(zip(run(yes, {}), run(no, {}), strict=True))
    except ModelFileError as error:
        # The cause is dropped, so that no size is fixed for a branch that the data may never take.
        raise ModelFileError(f"the data chooses its branch, and one fails: {error}") from None
    if any(isinstance(y, View) and y.row_step != 0 for pair in pairs for y in pair):
        refuse(MIXES_ROWS)
    if any(dims_of(a) != dims_of(b) for a, b in pairs):
        refuse("its branches give different shapes, and the data would choose between them")
    choice = call.builder.reshaped(call.x, ())
    return tuple(call.builder.elementwise("where", choice, a, b) for a, b in pairs)


def _loop(call: Call, run: Run) -> Result:
    body, limit = call.attribute("body"), call.scalar("M", 0)
    goes_on, carried = call.operands[1] if call.has(1) else np.array(True), call.operands[2:]
    iterations: list[list[Any]] = []
    limit = max(limit, 0) if isinstance(limit, int) else limit
    while len(iterations) != limit:
        if isinstance(limit, Size):
            raise ShapeError(f"it makes {limit} iterations, and a loop needs a fixed number")
        if not isinstance(goes_on, np.ndarray):
            refuse("the number of its iterations depends on the data")
        if not goes_on.item():
            break
        condition, *results = run(
            body, _bound(body, [np.array(len(iterations)), goes_on, *carried])
        )
        goes_on = condition if call.has(1) else goes_on
        iterations.append(results[len(carried) :])
        carried = results[: len(carried)]
    if not iterations and len(call.node.output) > len(carried):
        refuse("it makes no iteration, so its result is empty")
    return (*carried, *(stacked(call.builder, each, 0) for each in zip(*iterations, strict=True)))


def _scan(call: Call, run: Run) -> Result:
    if call.opset < 9:
        refuse("it is supported from opset 9")
    builder, body, count = call.builder, call.attribute("body"), call.attribute("num_scan_inputs")
    carried, sequences = call.operands[:-count], call.views()[-count:]
    made = len(body.output) - len(carried)
    axes = call.attribute("scan_input_axes", [0] * count)
    backward = call.attribute("scan_input_directions", [0] * count)
    iterations, length = [], int(sequences[0].dims[axes[0]])
    for iteration in range(length):
        entries = [
            entry_at(
                builder, x, axis % x.ndim, length - 1 - iteration if is_backward else iteration
            )
            for x, axis, is_backward in zip(sequences, axes, backward, strict=True)
        ]
        results = run(body, _bound(body, [*carried, *entries]))
        iterations.append(results[len(carried) :])
        carried = results[: len(carried)]
    places = call.attribute("scan_output_axes", [0] * made)
    prepends = call.attribute("scan_output_directions", [0] * made)
    outputs = zip(zip(*iterations, strict=True), places, prepends, strict=True)
    return (*carried, *(stacked(builder, ys[::-1] if back else ys, at) for ys, at, back in outputs))


def _bound(body: onnx.GraphProto, values: Sequence[Value]) -> dict[str, Value]:
    return {each.name: value for each, value in zip(body.input, values, strict=True)}


CONTROL: dict[str, Callable[[Call, Run], Result]] = {"If": _if, "Loop": _loop, "Scan": _scan}
