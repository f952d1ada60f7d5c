"""The programs that run in training mode, and the optimizer's state that they are bound to."""

from collections.abc import Callable, Hashable
from typing import TypeAlias

from graphnet.data import Dataset
from graphnet.errors import DataError, ModelFileError
from graphnet.graph import Graph, initial_array
from graphnet.plugin import Optimizer
from graphnet.state.model_state import ModelState
from graphnet.state.parameters import Values
from graphnet.state.programs import CompiledProgram, batch_format_of
from graphnet.transforms import BatchFormat, Program

Lowering: TypeAlias = Callable[[Graph, BatchFormat, frozenset[str], Optimizer], Program]


class StepPrograms:
    """The compiled programs of one optimizer, and its state, which is allocated on first use."""

    def __init__(self, model: ModelState, optimizer: Optimizer, saved_state: Values):
        self._model, self.optimizer = model, optimizer
        self.optimizer_state = {name: model.backend.allocate(x) for name, x in saved_state.items()}
        self.batches_per_call: dict[int, int] = {}  # by batch size; `Batches` measures it
        self._compiled: dict[Hashable, CompiledProgram] = {}
        self._masked = model.parameters.masked

    def get(self, lower: Lowering, data: Dataset) -> CompiledProgram:
        """The program that `lower` builds, for batches with targets in the form of `data`'s."""
        if self._masked != self._model.parameters.masked:
            self._masked, self._compiled = self._model.parameters.masked, {}
        key = lower, batch_format_of(data)
        if (compiled := self._compiled.get(key)) is None:
            program = lower(self._model.graph, key[1], self._masked, self.optimizer)
            compiled = self._compiled[key] = self._compile(program)
        return compiled

    def _compile(self, program: Program) -> CompiledProgram:
        model, state = self._model, self.optimizer_state
        for name, declaration in program.slots.items():
            if name not in state:
                state[name] = model.backend.allocate(initial_array(declaration, model.train.seed))
            if state[name].shape != declaration.dims:
                raise ModelFileError(
                    f"the saved {name!r} does not fit the optimizer as it is now; "
                    "save the model with optimizer=False and load that"
                )
        return model.programs.compile(program, model.backend.ranks.shares_rows, state)


def require_batch_rows(model: ModelState, rows: int) -> None:
    """Raises a DataError if the model cannot train on a batch of so few rows."""
    if not rows:
        raise DataError("the data has no rows.")
    if rows < model.min_rows:
        node = max(model.graph.min_rows, key=model.graph.min_rows.__getitem__)
        raise DataError(
            f"node {node!r} ({model.graph[node].op}) needs at least {model.min_rows} rows in each "
            f"training batch, and would get {rows}. Use a larger batch size, or remove that node."
        )
