"""Looks for the layers of a trained model that no longer learn."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.data import Dataset
from graphnet.graph.losses import last_op
from graphnet.ir import is_named
from graphnet.ir.ragged import by_position
from graphnet.ir.sizes import value_of
from graphnet.model.inspection.preview import gradients
from graphnet.runtime import Backend, on_host
from graphnet.state.inference import node_values, require_rows
from graphnet.state.model_state import ModelState
from graphnet.train.trainer import Trainer

_FEWEST_ROWS, _MOST_ROWS = 64, 1024
_MOST_VALUES = 2**22  # of all nodes together, over the rows that are looked at
_FEWEST_ROWS_IF_LARGE, _MOST_VALUES_IF_LARGE = 8, 2**25  # Such rows have many positions each.

_DEAD_SHARE = 0.5  # of a layer's units. Healthy networks often lose a third.
_DEAD_SHARE_IF_WIDE, _WIDE = 0.8, 128  # A healthy wide layer may lose two thirds.
_FEWEST_DEAD = 3  # Fewer are often dead by chance.
_FLAT_SLOPE = 0.04  # of the steepest slope. A sigmoid has it at 0.01 and at 0.99.
_SATURATED_SHARE = 0.9  # of a layer's values
_VANISHED_RATIO = 1e-3  # of a layer's gradient to the largest of any later layer


def diagnose(model: ModelState, data: Dataset) -> list[str]:
    """A sentence or two for each layer that is in trouble."""
    require_rows(data)
    rows = sample(model, data)
    # For one small batch, the interpreter has finished before machine code would be ready.
    is_large = rows.rows * _row_values(model, data) > 2 * _MOST_VALUES
    local = _local_copy(model, jit=is_large and model.backend.jit)
    graph = model.graph  # Nodes that only `train.freeze` holds are pretrained, and are not judged.
    judged = (node.name for node in graph.nodes if node.frozen or not graph.is_frozen(node.name))
    stuck = dict(_stuck_layers(local, rows, judged))
    # A unit that looks dead on a few rows may fire on more.
    if stuck and not is_large and rows.rows < min(data.rows, _MOST_ROWS):
        stuck = dict(
            _stuck_layers(_local_copy(model, model.backend.jit), _some(data, _MOST_ROWS), stuck)
        )
    norms = gradient_norms(Trainer(local), rows) if rows.rows >= model.min_rows else {}
    others = {name: norm for name, norm in norms.items() if name not in stuck}
    return [*stuck.values(), *_vanished_gradients(model, others)]


def sample(model: ModelState, data: Dataset) -> Dataset:
    """As many rows of `data` as can be inspected quickly."""
    values = _row_values(model, data)
    fewest = min(_FEWEST_ROWS, max(_MOST_VALUES_IF_LARGE // values, _FEWEST_ROWS_IF_LARGE))
    return _some(data, max(min(_MOST_VALUES // values, _MOST_ROWS), fewest, model.min_rows))


def _row_values(model: ModelState, data: Dataset) -> int:
    return int(np.mean(value_of(sum(map(prod, model.graph.shapes.values())), data.sizes)))


def gradient_norms(trainer: Trainer, batch: Dataset) -> dict[str, float]:
    """For each node, in the graph's order, the norm of the gradient of all its arrays."""
    model = trainer.model
    squares = defaultdict[str, float](float)
    for name, gradient in gradients(trainer, batch)[1].items():
        squares[model.graph.arrays[name].node] += np.square(gradient, dtype=np.float64).sum()
    return {
        node.name: sqrt(squares[node.name]) for node in model.graph.nodes if node.name in squares
    }


def _some(data: Dataset, most: int) -> Dataset:
    rows = np.random.default_rng(0).choice(data.rows, min(most, data.rows), replace=False)
    return data.take(np.sort(rows))


def _local_copy(model: ModelState, jit: bool) -> ModelState:
    """A copy of the model that runs on this rank alone."""
    backend = Backend(model.backend.name, jit, model.backend.dtype, model.backend.threads)
    return model.rebuild(model.graph, backend)


def _stuck_layers(
    model: ModelState, data: Dataset, among: Iterable[str]
) -> Iterator[tuple[str, str]]:
    """The layers `among` those named that are dead or saturated, each with a message."""
    graph = model.graph
    # Outputs may well be saturated.
    results = {*graph.outputs, *(head.node for head in model.heads)}
    spared = results | graph.inputs.keys()
    ops = {name: last_op(graph[name]) for name in among if name not in spared}
    names = tuple(name for name, op in ops.items() if op in ("relu", "sigmoid", "tanh"))
    for name, found in node_values(model, data, names).items() if names else ():
        values, op = on_host(by_position(found, is_named(graph.shapes[name][:1]))), ops[name]
        troubles = _dead(model, values) if op == "relu" else _saturated(values, op)
        yield from ((name, f"{name!r}: {trouble}") for trouble in troubles)


def _dead(model: ModelState, values: NDArray[Any]) -> Iterator[str]:
    alive = values.any(axis=tuple(range(max(values.ndim - 1, 1))))
    dead, units, optimizer = int((~alive).sum()), alive.size, model.train.optimizers[0].plugin
    share = _DEAD_SHARE_IF_WIDE if units > _WIDE else _DEAD_SHARE
    # Masks and penalties switch units off on purpose.
    is_meant = model.parameters.masks or optimizer.l1 or optimizer.l2
    if dead == units or (dead >= max(share * units, _FEWEST_DEAD) and not is_meant):
        yield (
            f"{dead:,} of {units:,} ReLU units are dead: they gave 0 on all of "
            f"{len(values):,} rows. Try a lower learning rate, leaky_relu, or the batch_norm pass."
        )


def _saturated(values: NDArray[Any], op: str) -> Iterator[str]:
    slopes = 4 * values * (1 - values) if op == "sigmoid" else 1 - values**2
    if (share := np.mean(slopes < _FLAT_SLOPE)) >= _SATURATED_SHARE:
        yield (
            f"the {op} is saturated in {share:.0%} of its values, where it passes "
            "almost no gradient. Try scaling the inputs, a lower learning rate, or the "
            "batch_norm pass."
        )


def _vanished_gradients(model: ModelState, norms: dict[str, float]) -> Iterator[str]:
    graph = model.graph
    largest: dict[str, tuple[float, str]] = {}  # among each node and all that come after it
    for name in reversed([node.name for node in graph.nodes]):
        later = (largest[reader.name] for reader in graph.readers(name))
        largest[name] = max([(norms.get(name, 0.0), name), *later])
    for name, norm in norms.items():
        most, where = largest[name]
        if norm < _VANISHED_RATIO * most:
            yield (
                f"{name!r}: the gradient vanishes: its norm is {norm:.2g}, against {most:.2g} at "
                f"{where!r}. Look at the layers between the two; try relu, the batch_norm pass "
                "or skip connections."
            )
