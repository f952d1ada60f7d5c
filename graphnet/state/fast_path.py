"""Repeats the last prediction on another array like it, with none of the looking up.

For one row of a small model, the looking up takes several times as long as the arithmetic.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.data import Dataset
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime import Executable
from graphnet.state.model_state import ModelState


@dataclass(frozen=True, slots=True)
class FastPath:
    """It holds for an array of one shape and type, while the model stays as it is."""

    conditions: tuple[object, ...]
    executable: Executable
    input: str
    result: str
    frame: RuntimeParams

    @classmethod
    def of(cls, core: ModelState, x: object, checked: Dataset) -> "FastPath | None":
        """None unless the array went into the program as it was, and one came out as it was."""
        encoding, compiled = core.intake.encoding, core.programs.prediction(core.outputs)
        (name, fed), *others = checked.feeds().items()
        if not isinstance(x, np.ndarray) or fed is not x or others or len(core.outputs) > 1:
            return None
        if (
            core.graph.index_bounds
            or (encoding and encoding.scales)
            or core.backend.name != "numpy"
        ):
            return None
        if not 0 < (rows := len(x)) <= compiled.chunk_rows:
            return None
        frame, result = RuntimeParams(rows, rows, 0, core.train.seed), f"value/{core.outputs[0]}"
        return cls(_conditions(core, x), compiled.executable(rows), name, result, frame)

    def predict(self, core: ModelState, x: object) -> NDArray[Any] | None:
        if type(x) is not np.ndarray or _conditions(core, x) != self.conditions:
            return None
        self.executable.run({self.input: x}, self.frame)
        answer: NDArray[Any] = self.executable.result(self.result).copy()
        return answer


def _conditions(core: ModelState, x: NDArray[Any]) -> tuple[object, ...]:
    return x.shape, x.dtype, core.arrays, core.arrays.version, core.intake.encoding
