"""`predict`, with a fast path for an array like the one before.

For one row of a small model, checking the data and finding the executable take several times as
long as the arithmetic.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphnet.data import Dataset, Encoding
from graphnet.ir.ragged import as_given
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime import Executable
from graphnet.state.inference import predictions
from graphnet.state.model_state import ModelState


@dataclass(frozen=True, slots=True)
class _Call:
    """A prediction that can be repeated on another array of the same shape and type."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    encoding: Encoding | None
    executable: Executable
    input: str
    result: str
    params: RuntimeParams


class Predictor:
    """Remembers the last prediction of each reader of one model."""

    def __init__(self, model: ModelState):
        self.model = model
        self._last: dict[int | None, _Call | None] = {}  # by the reader's slot

    def predict(self, x: object) -> Any:
        """The output's values; with several outputs, a dict of them."""
        model = self.model
        slot = model.parameters.lock.slot()
        if (
            (last := self._last.get(slot))
            and type(x) is np.ndarray
            and x.shape == last.shape
            and x.dtype is last.dtype
            and model.intake.encoding is last.encoding
            and last.executable.run({last.input: x}, last.params)
        ):
            return last.executable.result(last.result).copy()
        data = model.intake.inputs(x)
        values = predictions(model, data, model.outputs)
        self._last[slot] = self._repeatable(x, data)
        values = {node: as_given(rows) for node, rows in values.items()}
        return values.popitem()[1] if len(values) == 1 else values

    def _repeatable(self, x: object, checked: Dataset) -> _Call | None:
        """None unless the array went into the program as it was, and one came out as it was."""
        model, encoding = self.model, self.model.intake.encoding
        (name, fed), *others = checked.feeds().items()
        if not isinstance(x, np.ndarray) or fed is not x or others or len(model.outputs) > 1:
            return None
        if model.intake.checks_values or (encoding and encoding.scales):
            return None
        compiled = model.programs.prediction(model.outputs)
        if model.backend.name != "numpy" or not 0 < (rows := len(x)) <= compiled.chunk_rows(
            checked
        ):
            return None
        return _Call(
            x.shape,
            x.dtype,
            encoding,
            compiled.executable(checked, rows),
            name,
            f"value/{model.outputs[0]}",
            RuntimeParams(rows, rows, 0, model.train.seed),
        )
