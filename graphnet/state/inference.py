"""Runs a model over a data set in inference mode, a chunk of rows at a time."""

from collections.abc import Iterator

import numpy as np

from graphnet.data import Dataset
from graphnet.data.arrays import Rows
from graphnet.errors import DataError
from graphnet.ir import Dims, is_named
from graphnet.ir.ragged import Ragged, joined, mapped
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.ir.sizes import value_of
from graphnet.runtime import Executable, empty_on_gpu, is_on_gpu, on_host
from graphnet.state.model_state import ModelState
from graphnet.state.parameters import Values
from graphnet.state.programs import CompiledProgram
from graphnet.transforms import lower_curvature, lower_sampled_curvature


def node_values(
    model: ModelState, data: Dataset, nodes: tuple[str, ...], before_activation: bool = False
) -> Values:
    """The values of nodes or inputs, by name. If the data is on the GPU, they stay there."""
    compiled = model.programs.prediction(nodes, before_activation)
    rows, backend = data.rows, model.backend
    stays_on_gpu = backend.name == "cupy" and any(map(is_on_gpu, data.inputs.values()))
    if not rows:
        return {node: np.empty((0, *_empty_row(model, node)), backend.dtype) for node in nodes}
    if data.sizes:
        chunks = [
            [node_result(model, chunk, executable, node) for node in nodes]
            for _, chunk, executable in run_chunks(model, compiled, data)
        ]
        return dict(zip(nodes, map(joined, zip(*chunks, strict=True)), strict=True))
    if rows <= compiled.chunk_rows(data) and not stays_on_gpu:
        [(_, _, executable)] = run_chunks(model, compiled, data)
        return {node: node_result(model, data, executable, node) for node in nodes}
    empty, values = empty_on_gpu if stays_on_gpu else np.empty, {}
    for start, chunk, executable in run_chunks(model, compiled, data):
        for node in nodes:
            result = executable.result("value/" + node)
            if not start:
                values[node] = empty((rows, *result.shape[1:]), result.dtype)
            values[node][start : start + chunk.rows] = result if stays_on_gpu else on_host(result)
    return values


def _empty_row(model: ModelState, node: str) -> Dims:
    """The shape of a row in a result that has no rows. A named size is then 0."""
    return tuple(0 if is_named([size]) else size for size in model.graph.shapes[node])


def curvature(model: ModelState, data: Dataset, sampled: bool) -> Values:
    """The Gauss-Newton diagonal of the mean loss, by array."""
    compiled = model.programs.with_loss(
        lower_sampled_curvature if sampled else lower_curvature, data
    )
    require_rows(data)
    names = [name for name, array in model.graph.arrays.items() if array.trainable]
    sums: Values = {}
    for sweep in range(int(np.max(value_of(compiled.program.sweeps, data.sizes)))):
        # Given the size of the whole data set, each chunk computes its share of the mean.
        for _, _, executable in run_chunks(model, compiled, data, sweep, data.rows):
            for name in names:
                share = on_host(executable.result(f"curvature/{name}"))
                if name in sums:
                    sums[name] += share
                else:
                    sums[name] = share.copy()
    return sums


def run_chunks(
    model: ModelState,
    compiled: CompiledProgram,
    data: Dataset,
    sweep: int = 0,
    global_rows: int | None = None,
) -> Iterator[tuple[int, Dataset, Executable]]:
    """Runs each chunk, and yields its first row's number, the chunk and the executable.

    Read the executable's results before taking the next chunk, which overwrites them.
    """
    rows, size, seed = data.rows, compiled.chunk_rows(data), model.train.seed
    # A mean over positions is divided by these, so that the chunks' shares add up.
    means = {
        name: np.mean(x.evaluate(data.sizes)) for name, x in compiled.program.mean_sizes.items()
    }
    for start in range(0, rows, size):
        chunk = data if rows <= size else data.take(slice(start, start + size))
        count, executable = chunk.rows, compiled.executable(data, min(rows, size))
        params = RuntimeParams(count, global_rows or count, start, seed, sweep)
        feeds = chunk.feeds() | {name: np.full(count, mean) for name, mean in means.items()}
        if not executable.run(feeds, params):
            executable.raise_fault()
        yield start, chunk, executable


def node_result(
    model: ModelState, data: Dataset, executable: Executable, node: str, kind: str = "value"
) -> Rows:
    """Copies a node's value or gradient from the last run. It is ragged only if `data` is."""
    result = executable.result(f"{kind}/{node}")
    if not isinstance(result, Ragged | list):
        return model.backend.to_numpy(result)
    if data.has_lists:
        return mapped(np.array, result)
    if isinstance(result, Ragged):  # Its rows are equally long, as those of the data are.
        return result.values.reshape(len(result), -1, *result.values.shape[1:]).copy()
    return np.stack(result)


def require_rows(data: Dataset) -> None:
    if not data.rows:
        raise DataError("the data has no rows.")
