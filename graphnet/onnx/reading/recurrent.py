"""Reads `RNN`, `GRU` and `LSTM`."""

from typing import Any

import numpy as np

from graphnet.onnx.graphs import GATES
from graphnet.onnx.reading.builder import refuse
from graphnet.onnx.reading.call import Call, Result, reads
from graphnet.onnx.views import Array, View, has_batch, holds_values

_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


@reads(*GATES)
def _recurrent(call: Call) -> Result:
    """Makes a node for each output. Those that are used end up sharing their arrays."""
    builder, options = call.builder, _options(call)
    directions, units = 1 + options["bidirectional"], options["units"]
    batch_first = call.require("layout", 0, 1)
    x = call.x if batch_first else call.x.transposed([1, 0, 2])
    if holds_values(x.axes[0]):
        refuse("its batch must be the model's own")
    _require_whole_rows(call, x)
    states = [
        _initial_state(call, at, batch_first) for at in range(5, 7 if call.op == "LSTM" else 6)
    ]
    while states and states[-1] is None:
        states.pop()
    zeros = builder.view(0.0).expanded((directions * units,))
    inputs = [
        builder.arrange(x, x.axes[1:]),
        *(state or builder.materialized(zeros) for state in states),
    ]
    arrays = _arrays(call, directions, units)

    results = []
    for output in ("all", "last", "cell")[: len(call.node.output)]:
        y = builder.stored(
            builder.add(call.op.lower(), *inputs, arrays=arrays, output=output, **options)
        )
        y = builder.reshaped(y, (*y.dims[:-1], directions, units))
        *others, last = y.axes
        results.append(
            y.with_axes([x.axes[0], *others, last] if batch_first else [*others, x.axes[0], last])
        )
    return tuple(results)


def _options(call: Call) -> dict[str, Any]:
    direction = call.require("direction", "forward", "reverse", "bidirectional")
    units, count = call.constant(2).shape[-1], 1 + (direction == "bidirectional")
    call.require("hidden_size", units)
    options = {
        "units": units,
        "bias": call.has(3),
        "reverse": direction == "reverse",
        "bidirectional": count == 2,
    }
    if call.op == "RNN":
        [activation, *_] = call.require(
            "activations", ["Tanh"] * count, ["Relu"] * count, ["Tanh"] * 2
        )
        return options | {"nonlinearity": activation.lower()}
    call.require("activations", _ACTIVATIONS[call.op] * count)
    if call.op == "GRU":
        return options | {"reset_after": bool(call.attribute("linear_before_reset", 0))}
    call.require("input_forget", 0)
    if (peepholes := call.optional(7)) is not None and peepholes.any():
        refuse("peepholes are not supported")
    return options


def _require_whole_rows(call: Call, x: View) -> None:
    if call.has(4) and call.builder.size(call.view(4)) != x.dims[1]:
        refuse("sequence_lens is not supported. Export without packing, and give lists of rows")


def _initial_state(call: Call, place: int, batch_first: bool) -> str | None:
    if not call.has(place) or call.builder.number(state := call.view(place)) == 0:
        return None
    rows, directions, units = state.axes if batch_first else state.transposed([1, 0, 2]).axes
    if holds_values(rows) or has_batch(directions + units):
        refuse("its initial state differs from row to row")
    return call.builder.arrange(state, [directions + units])


def _arrays(call: Call, directions: int, units: int) -> dict[str, Array]:
    def reordered(array: Array) -> Array:
        return array.reshape(-1, units, *array.shape[1:])[GATES[call.op]].reshape(array.shape).T

    arrays: dict[str, Array] = {}
    for direction, suffix in enumerate(["", "_reverse"][:directions]):
        own = {"weight": call.constant(1)[direction], "recurrent": call.constant(2)[direction]}
        if call.has(3):
            first, second = np.split(call.constant(3)[direction], 2)
            own |= (
                {"bias": first, "recurrent_bias": second}
                if call.op == "GRU"
                else {"bias": first + second}
            )
        arrays |= {name + suffix: reordered(array) for name, array in own.items()}
    return arrays
