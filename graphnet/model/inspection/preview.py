"""Looks at what the next training step would compute, and changes nothing."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from graphnet.data import Dataset
from graphnet.ir.ragged import as_given
from graphnet.runtime import Executable
from graphnet.state.inference import node_result
from graphnet.state.parameters import Values
from graphnet.state.programs import CompiledProgram
from graphnet.train.step_programs import Lowering, require_batch_rows
from graphnet.train.trainer import Trainer
from graphnet.transforms import lower_gradients, lower_trace, lower_training


class NodeTrace(NamedTuple):
    """One node's value in a training step, and the gradient of the loss with respect to it."""

    value: NDArray[Any]
    gradient: NDArray[Any]  # of the loss, with respect to that value


def main_program(trainer: Trainer, batch: Dataset) -> CompiledProgram:
    """The program of a training step. For a model with no loss or in int8, that of `predict`."""
    if trainer.model.graph.losses and not trainer.model.graph.is_quantized:
        return trainer.programs.get(lower_training, batch)
    return trainer.model.programs.prediction(trainer.model.outputs)


def gradients(trainer: Trainer, batch: Dataset) -> tuple[float, Values]:
    """The loss, and the gradient of each array that is trained."""
    model, executable = trainer.model, _run(trainer, lower_gradients, batch)
    return float(executable.result("loss")), {
        name: model.backend.to_numpy(executable.result(f"gradient/{name}"))
        for name in model.graph.trained_arrays
    }


def trace(trainer: Trainer, batch: Dataset) -> dict[str, NodeTrace]:
    """The value and the gradient of each input and node."""
    model, executable = trainer.model, _run(trainer, lower_trace, batch)

    def read(kind: str, name: str) -> NDArray[Any]:
        values: NDArray[Any] = as_given(node_result(model, batch, executable, name, kind))
        return values

    names = [*model.graph.inputs, *(node.name for node in model.graph.nodes)]
    return {name: NodeTrace(read("value", name), read("gradient", name)) for name in names}


def _run(trainer: Trainer, lower: Lowering, batch: Dataset) -> Executable:
    require_batch_rows(trainer.model, batch.rows)
    executable = trainer.programs.get(lower, batch).executable(batch, batch.rows)
    if not executable.run(batch.feeds(), trainer.next_params(batch.rows)):
        executable.raise_fault()
    return executable
