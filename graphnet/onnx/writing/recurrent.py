"""The recurrent layers, as ONNX's own `RNN`, `GRU` and `LSTM`."""

from typing import Any

import numpy as np

from graphnet.onnx.graphs import GATES
from graphnet.onnx.views import Array, View
from graphnet.onnx.writing.layers import OpCall, writes
from graphnet.ops.recurrent import Gru, Lstm, Recurrent, Rnn


@writes(Rnn, Gru, Lstm)
def _recurrent(op: Recurrent, call: OpCall) -> View:
    builder, operator = call.builder, op.registered_as.upper()
    suffixes = ["", "_reverse"][: 1 + op.bidirectional]

    def stacked(name: str) -> Array:
        """For each direction, with the gates first and in ONNX's order."""
        zeros = np.zeros(op.gates * op.units)
        arrays = np.stack([call.arrays.get(name + suffix, zeros).T for suffix in suffixes])
        gates = arrays.reshape(len(arrays), op.gates, -1)[:, np.argsort(GATES[operator])]
        return gates.reshape(arrays.shape)

    def batch_second(name: str) -> str:
        return builder.add("Transpose", name, perm=[1, 0, 2])

    bias = np.concatenate([stacked("bias"), stacked("recurrent_bias")], 1) if op.bias else ""
    shape = (len(suffixes), op.units)
    states = [
        batch_second(builder.materialized(builder.reshaped(x, shape))) for x in call.inputs[1:]
    ]
    direction = "bidirectional" if op.bidirectional else "reverse" if op.reverse else "forward"
    options: dict[str, Any] = {"hidden_size": op.units, "direction": direction}
    if isinstance(op, Gru):
        options["linear_before_reset"] = op.reset_after
    if isinstance(op, Rnn):
        options["activations"] = [op.nonlinearity.capitalize()] * len(suffixes)
    inputs = [
        batch_second(builder.materialized(call.x)),
        stacked("weight"),
        stacked("recurrent"),
        bias,
        "",
        *states,
    ]
    results = builder.add_several(operator, 3 if isinstance(op, Lstm) else 2, *inputs, **options)
    if op.output == "all":
        y = View.of(builder.add("Transpose", results[0], perm=[2, 0, 1, 3]), (call.dims[0], *shape))
    else:
        y = View.of(batch_second(results[1 if op.output == "last" else 2]), shape)
    return builder.reshaped(y, call.dims)
