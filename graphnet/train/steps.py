"""One batch in training mode: an update, or a look at what the next update would see."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from graphnet.data import Dataset
from graphnet.errors import DataError
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime import Executable
from graphnet.state.model_state import ModelState
from graphnet.state.parameters import Values
from graphnet.state.programs import Purpose
from graphnet.train.divergence import diverged


class NodeTrace(NamedTuple):
    value: NDArray[Any]
    gradient: NDArray[Any]  # of the loss, with respect to that value


def step(core: ModelState, batch: Dataset) -> float:
    """An update outside `fit`. Its rows move the learning-rate schedule on."""
    loss = update(core, batch)
    core.counters.stepped_rows += batch.rows
    return loss


def update(core: ModelState, batch: Dataset) -> float:
    """Returns the loss before the update."""
    compiled = core.programs.with_loss("training", batch)
    frame = next_frame(core, batch.rows)
    executable = compiled.executable(frame.rows)
    if not executable.run(batch.feeds(), frame):
        raise diverged(compiled, batch, frame)
    core.counters.step += 1
    core.counters.optimizer_steps += 1
    return float(executable.result("loss"))


def gradients(core: ModelState, batch: Dataset) -> tuple[float, Values]:
    executable = _preview(core, "gradients", batch)
    return float(executable.result("loss")), {
        name: core.backend.to_numpy(executable.result(f"gradient/{name}"))
        for name, array in core.graph.arrays.items()
        if array.trainable
    }


def trace(core: ModelState, batch: Dataset) -> dict[str, NodeTrace]:
    executable = _preview(core, "trace", batch)

    def read(kind: str, name: str) -> NDArray[Any]:
        return core.backend.to_numpy(executable.result(f"{kind}/{name}"))

    names = [*core.graph.inputs, *(node.name for node in core.graph.nodes)]
    return {name: NodeTrace(read("value", name), read("gradient", name)) for name in names}


def next_frame(core: ModelState, rows: int) -> RuntimeParams:
    if rows < core.min_rows:
        raise too_few_rows(core, rows)
    counters = core.counters
    lr = core.rates.at(counters, rows)
    return RuntimeParams(
        rows, rows, 0, core.train.seed, counters.step, counters.optimizer_steps + 1, lr
    )


def too_few_rows(core: ModelState, rows: int) -> DataError:
    if not rows:
        return DataError("the data has no rows.")
    node = max(core.graph.min_rows, key=core.graph.min_rows.__getitem__)
    return DataError(
        f"node {node!r} ({core.graph[node].op}) needs at least {core.min_rows} rows in each "
        f"training batch, and would get {rows}. Use a larger batch size, or remove that node."
    )


def _preview(core: ModelState, purpose: Purpose, batch: Dataset) -> Executable:
    compiled = core.programs.with_loss(purpose, batch)
    frame = next_frame(core, batch.rows)
    executable = compiled.executable(frame.rows)
    executable.run(batch.feeds(), frame)
    return executable
