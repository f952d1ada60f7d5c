"""Prediction, with a fast path for a batch like the one before.

For one row of a small model, checking the data and finding the executable take several times as
long as the arithmetic.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.data import Dataset, Encoding
from graphnet.data.sequences import Sizes
from graphnet.ir.ragged import as_given, mapped
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime import Executable
from graphnet.state.inference import node_result, node_values
from graphnet.state.model_state import ModelState
from graphnet.state.parameters import Values


@dataclass(slots=True)
class _Call:
    """A run that can be repeated on another batch with as many rows."""

    nodes: tuple[str, ...]
    executable: Executable
    params: RuntimeParams
    # These are set if `predict` may skip the checks too, for an array of this shape and type.
    shape: tuple[int, ...] | None = None
    dtype: np.dtype[Any] | None = None
    encoding: Encoding | None = None
    input: str = ""
    result: str = ""


@dataclass(slots=True)
class _SizedCall:
    """A run with named sizes, as on tokens, that can be repeated on arrays of the same shapes."""

    signature: dict[str, object]
    encoding: Encoding | None
    sizes: Sizes
    executable: Executable
    params: RuntimeParams


class Predictor:
    """Predicts with one model, and remembers each thread's last run so that it can repeat it."""

    def __init__(self, model: ModelState):
        self.model = model
        self._last: dict[int | None, _Call | None] = {}  # by the thread's `ReadWriteLock.slot`
        self._last_sized: dict[int | None, _SizedCall] = {}

    def predict(self, x: object) -> Any:
        """The output's values in the target's units, or a dict of them for several outputs."""
        model = self.model
        if (
            (last := self._last.get(model.parameters.lock.slot()))
            and type(x) is np.ndarray
            and x.shape == last.shape
            and x.dtype is last.dtype
            and model.preprocessor.encoding is last.encoding
            and last.executable.run({last.input: x}, last.params)
        ):
            return last.executable.result(last.result).copy()
        encoding = model.preprocessor.encoding
        if (values := self._repeated_with_sizes(x)) is not None:
            return values.popitem()[1] if len(values) == 1 else values
        data = model.preprocessor.inputs(x)
        values = self.node_values(data, model.outputs)
        if encoding and encoding.scales:
            targets = {head.node: head.target for head in reversed(model.heads)}
            for node in targets.keys() & values.keys():
                values[node] = mapped(partial(encoding.in_units, targets[node]), values[node])
        elif data.sizes:
            self._remember_sizes(x, data)
        elif type(x) is np.ndarray:
            self._skip_checks_for(x, data)
        if len(values) == 1:
            return as_given(values.popitem()[1])
        return {node: as_given(rows) for node, rows in values.items()}

    def node_values(self, data: Dataset, nodes: tuple[str, ...]) -> Values:
        """As `inference.node_values`, but repeats the last run if it had as many rows."""
        slot = self.model.parameters.lock.slot()
        if (
            (last := self._last.get(slot))
            and (last.nodes, last.params.rows) == (nodes, data.rows)
            and not data.sizes
            and last.executable.run(data.feeds(), last.params)
        ):
            return {node: last.executable.result("value/" + node).copy() for node in nodes}
        values = node_values(self.model, data, nodes)
        self._last[slot] = self._repeatable(data, nodes)
        return values

    def _repeatable(self, data: Dataset, nodes: tuple[str, ...]) -> _Call | None:
        """None unless the data ran as one batch of a fixed shape, on the CPU."""
        model, rows = self.model, data.rows
        compiled = model.programs.prediction(nodes)
        if model.backend.name != "numpy" or data.sizes or not 0 < rows <= compiled.chunk_rows(data):
            return None
        params = RuntimeParams(rows, rows, 0, model.train.seed)
        return _Call(nodes, compiled.executable(data, rows), params)

    def _arrays_in(self, x: object) -> dict[str, Any]:
        return x if type(x) is dict else {next(iter(self.model.graph.inputs)): x}

    def _repeated_with_sizes(self, x: object) -> Values | None:
        """Repeats the last run with named sizes, or returns None if `x` does not fit it."""
        model = self.model
        if not (last := self._last_sized.get(model.parameters.lock.slot())):
            return None
        arrays = self._arrays_in(x)
        if _signature(arrays) != last.signature or model.preprocessor.encoding is not last.encoding:
            return None
        model.preprocessor.check_values(arrays)
        data = Dataset(arrays, sizes=last.sizes)
        if not last.executable.run(data.feeds(), last.params):
            return None
        return {node: node_result(model, data, last.executable, node) for node in model.outputs}

    def _remember_sizes(self, x: object, checked: Dataset) -> None:
        """Remembers this run if the arrays in `x` were fed unchanged, as one batch on the CPU."""
        model, rows, signature = self.model, checked.rows, _signature(self._arrays_in(x))
        is_fed_as_given = all(signature.values()) and signature == _signature(checked.inputs)
        if not is_fed_as_given or model.backend.name != "numpy":
            return
        compiled = model.programs.prediction(model.outputs)
        if 0 < rows <= compiled.chunk_rows(checked) and not compiled.program.mean_sizes:
            self._last_sized[model.parameters.lock.slot()] = _SizedCall(
                signature,
                model.preprocessor.encoding,
                checked.sizes,
                compiled.executable(checked, rows),
                RuntimeParams(rows, rows, 0, model.train.seed),
            )

    def _skip_checks_for(self, x: NDArray[Any], checked: Dataset) -> None:
        """Lets arrays like `x` skip the checks, if it was fed unchanged and any value is valid."""
        model, last = self.model, self._last[self.model.parameters.lock.slot()]
        (name, fed), *others = checked.feeds().items()
        if (
            last
            and fed is x
            and not (others or model.outputs[1:] or model.preprocessor.checks_values)
        ):
            last.shape, last.dtype, last.encoding = x.shape, x.dtype, model.preprocessor.encoding
            last.input, last.result = name, "value/" + model.outputs[0]


def _signature(arrays: Mapping[str, Any]) -> dict[str, object]:
    """The shape and type of each value, or None for one that is no plain array."""
    return {key: (x.shape, x.dtype) if type(x) is np.ndarray else None for key, x in arrays.items()}
