"""Goes through a data set in inference mode, a chunk at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.data import Dataset
from graphnet.errors import DataError
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime import Executable, empty_on_gpu, is_on_gpu, on_host
from graphnet.state.model_state import ModelState
from graphnet.state.parameters import Values
from graphnet.state.programs import Compiled
from graphnet.transforms import lower_curvature, lower_sampled_curvature


def node_values(
    model: ModelState, data: Dataset, nodes: tuple[str, ...], before_activation: bool = False
) -> Values:
    """The values of nodes or inputs, by name. For data on the GPU, they stay there."""
    compiled = model.programs.prediction(nodes, before_activation)
    rows, backend = data.rows, model.backend
    stays = backend.name == "cupy" and any(map(is_on_gpu, data.inputs.values()))
    if 0 < rows <= compiled.chunk_rows and not stays:
        [(_, _, executable)] = run_chunks(model, compiled, data)
        return {node: node_result(model, executable, node) for node in nodes}
    empty = empty_on_gpu if stays else np.empty
    values = {node: empty((rows, *model.graph.shapes[node]), backend.dtype) for node in nodes}
    for start, chunk, executable in run_chunks(model, compiled, data):
        for node in nodes:
            result = executable.result("value/" + node)
            values[node][start : start + chunk.rows] = result if stays else on_host(result)
    return values


def predictions(model: ModelState, data: Dataset, nodes: tuple[str, ...]) -> Values:
    """The nodes' values; of one that predicts a standardised target, in that target's units."""
    values, encoding = node_values(model, data, nodes), model.intake.encoding
    if encoding is not None and encoding.scales:
        for head in (head for head in model.heads if head.node in values):
            values[head.node] = encoding.in_units(head.target, values[head.node])
    return values


def curvature(model: ModelState, data: Dataset, sampled: bool) -> Values:
    """The Gauss-Newton diagonal of the mean loss, by array."""
    compiled = model.programs.with_loss(
        lower_sampled_curvature if sampled else lower_curvature, data
    )
    require_rows(data)
    names = [name for name, array in model.graph.arrays.items() if array.trainable]
    sums: Values = {}
    for sweep in range(compiled.sweeps):
        # Told the size of the whole data set, each chunk gives its own share of the mean.
        for _, _, executable in run_chunks(model, compiled, data, sweep, data.rows):
            for name in names:
                share = on_host(executable.result(f"curvature/{name}"))
                sums[name] = (
                    np.add(sums[name], share, out=sums[name]) if name in sums else share.copy()
                )
    return sums


def run_chunks(
    model: ModelState,
    compiled: Compiled,
    data: Dataset,
    sweep: int = 0,
    global_rows: int | None = None,
) -> Iterator[tuple[int, Dataset, Executable]]:
    """Each chunk's first row, the chunk, and the executable that has just run it."""
    rows, size, seed = data.rows, compiled.chunk_rows, model.train.seed
    for start in range(0, rows, size):
        chunk = data if rows <= size else data.take(slice(start, start + size))
        count, executable = chunk.rows, compiled.executable(chunk, min(rows, size))
        params = RuntimeParams(count, global_rows or count, start, seed, sweep)
        if not executable.run(chunk.feeds(), params):
            executable.raise_fault()
        yield start, chunk, executable


def node_result(model: ModelState, executable: Executable, node: str) -> NDArray[Any]:
    """A copy of the node's value in the last run."""
    return model.backend.to_numpy(executable.result("value/" + node))


def require_rows(data: Dataset) -> None:
    if not data.rows:
        raise DataError("the data has no rows.")
