"""Goes through a data set in inference mode, a chunk at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.backends import Executable, empty_on_gpu, is_on_gpu, on_host
from graphnet.data import Dataset, Label
from graphnet.errors import DataError, SpecError
from graphnet.ir.frame import Frame
from graphnet.training.arrays import Values
from graphnet.training.core import Core
from graphnet.training.heads import Head
from graphnet.training.metrics import metric_for
from graphnet.training.programs import Compiled


def node_values(
    core: Core, data: Dataset, nodes: tuple[str, ...], before_activation: bool = False
) -> Values:
    """Data on the GPU has its answers left there."""
    compiled = core.programs.prediction(nodes, before_activation)
    rows, backend = data.rows, core.backend
    stays = backend.name == "cupy" and any(map(is_on_gpu, data.inputs.values()))
    if 0 < rows <= core.programs.chunk_rows and not stays:
        executable = _run(core, compiled, data, 0)
        return {node: _result(core, executable, node) for node in nodes}
    empty = empty_on_gpu if stays else np.empty
    values = {node: empty((rows, *core.graph.shapes[node]), backend.dtype) for node in nodes}
    for start, chunk in _chunks(core, data):
        executable = _run(core, compiled, chunk, start)
        for node in nodes:
            result = executable.result("value/" + node)
            values[node][start : start + chunk.rows] = result if stays else on_host(result)
    return values


def predictions(core: Core, data: Dataset, nodes: tuple[str, ...]) -> Values:
    """The nodes' values; of one that predicts a standardised target, in that target's units."""
    values, encoding = node_values(core, data, nodes), core.intake.encoding
    if encoding is not None and encoding.scales:
        for head in (head for head in core.heads if head.node in values):
            values[head.node] = encoding.in_units(head.target, values[head.node])
    return values


def probabilities(core: Core, data: Dataset) -> Values:
    return {head.node: head.probabilities(scores) for head, scores in _scores(core, data)}


def labels(core: Core, data: Dataset) -> Values:
    return {
        head.node: np.array(classes_of(core, head))[head.class_numbers(scores)]
        for head, scores in _scores(core, data)
    }


def classes_of(core: Core, head: Head) -> list[Label]:
    """The user's labels, in the order of their class numbers."""
    encoding = core.intake.encoding
    if encoding and head.target in encoding.classes:
        return list(encoding.classes[head.target])
    return list(range(head.dims[-1] if head.task == "classes" else 2))


def evaluate(core: Core, data: Dataset) -> dict[str, float]:
    compiled = core.programs.with_loss("evaluation", data)
    require_rows(data)
    metrics = {head: metric_for(head, core.intake.encoding) for head in core.heads}
    from_graph = tuple(head.target for head in core.heads if head.target not in core.graph.targets)
    loss = 0.0
    for start, chunk in _chunks(core, data):
        executable = _run(core, compiled, chunk, start)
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


def curvature(core: Core, data: Dataset, sampled: bool) -> Values:
    compiled = core.programs.with_loss("sampled_curvature" if sampled else "curvature", data)
    require_rows(data)
    arrays = core.graph.arrays
    sums = {name: np.zeros(array.dims) for name, array in arrays.items() if array.trainable}
    for start, chunk in _chunks(core, data):
        for sweep in range(compiled.sweeps):
            executable = _run(core, compiled, chunk, start, sweep)
            for name, total in sums.items():
                share = core.backend.to_numpy(executable.result(f"curvature/{name}"))
                total += share * (chunk.rows / data.rows)
    return {name: total.astype(core.backend.dtype) for name, total in sums.items()}


def require_rows(data: Dataset) -> None:
    if not data.rows:
        raise DataError("the data has no rows.")


def _scores(core: Core, data: Dataset) -> list[tuple[Head, NDArray[Any]]]:
    heads = [head for head in core.heads if head.classifies]
    if not heads:
        raise SpecError(
            "this model's loss is for numbers, so it has no classes. Use predict, or a loss "
            "such as cross_entropy."
        )
    values = node_values(core, data, tuple(head.node for head in heads))
    return [(head, on_host(values[head.node])) for head in heads]


def _chunks(core: Core, data: Dataset) -> Iterator[tuple[int, Dataset]]:
    size = core.programs.chunk_rows
    for start in range(0, data.rows, size):
        yield start, data.take(slice(start, start + size))


def _run(core: Core, compiled: Compiled, chunk: Dataset, start: int, sweep: int = 0) -> Executable:
    rows = chunk.rows
    executable = compiled.executable(rows)
    executable.run(chunk.feeds(), Frame(rows, rows, start, core.train.seed, sweep))
    return executable


def _result(core: Core, executable: Executable, node: str) -> NDArray[Any]:
    return core.backend.to_numpy(executable.result("value/" + node))
