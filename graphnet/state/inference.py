"""Goes through a data set in inference mode, a chunk at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.data import Dataset, Label
from graphnet.errors import DataError, SpecError
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime import Executable, empty_on_gpu, is_on_gpu, on_host
from graphnet.state.heads import Head
from graphnet.state.metrics import metric_for
from graphnet.state.model_state import ModelState
from graphnet.state.parameters import Values
from graphnet.state.programs import Compiled


def node_values(
    core: ModelState, data: Dataset, nodes: tuple[str, ...], before_activation: bool = False
) -> Values:
    """Data on the GPU has its answers left there."""
    compiled = core.programs.prediction(nodes, before_activation)
    rows, backend = data.rows, core.backend
    stays = backend.name == "cupy" and any(map(is_on_gpu, data.inputs.values()))
    if 0 < rows <= compiled.chunk_rows and not stays:
        [(_, _, executable)] = _runs(core, compiled, data)
        return {node: _result(core, executable, node) for node in nodes}
    empty = empty_on_gpu if stays else np.empty
    values = {node: empty((rows, *core.graph.shapes[node]), backend.dtype) for node in nodes}
    for start, chunk, executable in _runs(core, compiled, data):
        for node in nodes:
            result = executable.result("value/" + node)
            values[node][start : start + chunk.rows] = result if stays else on_host(result)
    return values


def predictions(core: ModelState, data: Dataset, nodes: tuple[str, ...]) -> Values:
    """The nodes' values; of one that predicts a standardised target, in that target's units."""
    values, encoding = node_values(core, data, nodes), core.intake.encoding
    if encoding is not None and encoding.scales:
        for head in (head for head in core.heads if head.node in values):
            values[head.node] = encoding.in_units(head.target, values[head.node])
    return values


def probabilities(core: ModelState, data: Dataset) -> Values:
    return {head.node: head.probabilities(scores) for head, scores in _scores(core, data)}


def labels(core: ModelState, data: Dataset) -> Values:
    return {
        head.node: np.array(classes_of(core, head))[head.class_numbers(scores)]
        for head, scores in _scores(core, data)
    }


def classes_of(core: ModelState, head: Head) -> list[Label]:
    """The user's labels, in the order of their class numbers."""
    encoding = core.intake.encoding
    if encoding and head.target in encoding.classes:
        return list(encoding.classes[head.target])
    return list(range(head.dims[-1] if head.task == "classes" else 2))


def evaluate(core: ModelState, data: Dataset) -> dict[str, float]:
    compiled = core.programs.with_loss("evaluation", data)
    require_rows(data)
    metrics = {head: metric_for(head, core.intake.encoding) for head in core.heads}
    from_graph = tuple(head.target for head in core.heads if head.target not in core.graph.targets)
    loss = 0.0
    for _, chunk, executable in _runs(core, compiled, data):
        loss += float(executable.result("loss")) * chunk.rows
        targets = chunk.targets | (node_values(core, chunk, from_graph) if from_graph else {})
        weights = np.ones(chunk.rows) if chunk.row_weights is None else chunk.row_weights
        for head, metric in metrics.items():
            values = _result(core, executable, head.node)
            metric.add(values, on_host(targets[head.target]), weights.astype(np.float64))
    return {"loss": loss / data.rows} | {
        name if len(metrics) == 1 else f"{head.node}_{name}": value
        for head, metric in metrics.items()
        for name, value in metric.results().items()
    }


def curvature(core: ModelState, data: Dataset, sampled: bool) -> Values:
    compiled = core.programs.with_loss("sampled_curvature" if sampled else "curvature", data)
    require_rows(data)
    names = [name for name, array in core.graph.arrays.items() if array.trainable]
    sums: Values = {}
    for sweep in range(compiled.sweeps):
        # Told the size of the whole data set, each chunk gives its own share of the mean.
        for _, _, executable in _runs(core, compiled, data, sweep, data.rows):
            for name in names:
                share = on_host(executable.result(f"curvature/{name}"))
                sums[name] = (
                    np.add(sums[name], share, out=sums[name]) if name in sums else share.copy()
                )
    return sums


def require_rows(data: Dataset) -> None:
    if not data.rows:
        raise DataError("the data has no rows.")


def _scores(core: ModelState, data: Dataset) -> list[tuple[Head, NDArray[Any]]]:
    heads = [head for head in core.heads if head.classifies]
    if not heads:
        raise SpecError(
            "this model's loss is for numbers, so it has no classes. Use predict, or a loss "
            "such as cross_entropy."
        )
    values = node_values(core, data, tuple(head.node for head in heads))
    return [(head, on_host(values[head.node])) for head in heads]


def _runs(
    core: ModelState,
    compiled: Compiled,
    data: Dataset,
    sweep: int = 0,
    global_rows: int | None = None,
) -> Iterator[tuple[int, Dataset, Executable]]:
    """Each chunk's first row, the chunk, and the executable that has just run it."""
    rows, size = data.rows, compiled.chunk_rows
    for start in range(0, rows, size):
        chunk = data if rows <= size else data.take(slice(start, start + size))
        count, executable = chunk.rows, compiled.executable(min(rows, size))
        executable.run(
            chunk.feeds(), RuntimeParams(count, global_rows or count, start, core.train.seed, sweep)
        )
        yield start, chunk, executable


def _result(core: ModelState, executable: Executable, node: str) -> NDArray[Any]:
    return core.backend.to_numpy(executable.result("value/" + node))
