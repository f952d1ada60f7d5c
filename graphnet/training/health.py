"""Looks for the layers of a trained model that no longer learn."""

from collections import defaultdict
from collections.abc import Iterator
from math import prod, sqrt
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from graphnet.backends import Backend
from graphnet.data import Dataset
from graphnet.training.core import Core
from graphnet.training.heads import last_op
from graphnet.training.inference import node_values, require_rows
from graphnet.training.steps import gradients

_FEWEST_ROWS, _MOST_ROWS = 64, 1024
_MOST_VALUES = 2**22  # of all nodes together, over the rows that are looked at

_DEAD_SHARE = 0.5  # of a layer's units; sound networks often lose a third
_FLAT_SLOPE = 0.04  # of the steepest: a sigmoid beyond 0.01 and 0.99
_SATURATED_SHARE = 0.9  # of a layer's values
_VANISHED_RATIO = 1e-3  # to the largest gradient of a later layer


def diagnose(core: Core, data: Dataset) -> list[str]:
    """A sentence or two for each layer that is in trouble."""
    require_rows(data)
    rows = sample(core, data)
    # For one small batch, the interpreter has finished before machine code would be ready.
    twin = Core(
        core.graph,
        Backend(core.backend.name, False, core.backend.dtype),
        core.arrays.read(core.arrays.weights),
    )
    twin.set_masks(core.arrays.read_masks())
    findings = list(_stuck_layers(twin, rows))
    if rows.rows >= core.min_rows:
        findings += _vanished_gradients(core, gradient_norms(twin, rows))
    return findings


def sample(core: Core, data: Dataset) -> Dataset:
    values = sum(map(prod, core.graph.shapes.values()))
    rows = min(max(_MOST_VALUES // values, _FEWEST_ROWS, core.min_rows), _MOST_ROWS, data.rows)
    return data.take(np.sort(np.random.default_rng(0).choice(data.rows, rows, replace=False)))


def gradient_norms(core: Core, batch: Dataset) -> dict[str, float]:
    """By node, from the inputs on: the length of the gradient of all its arrays."""
    squares = defaultdict[str, float](float)
    for name, gradient in gradients(core, batch)[1].items():
        squares[core.graph.arrays[name].node] += np.square(gradient, dtype=np.float64).sum()
    return {
        node.name: sqrt(squares[node.name]) for node in core.graph.nodes if node.name in squares
    }


def _stuck_layers(core: Core, data: Dataset) -> Iterator[str]:
    graph = core.graph
    results = {*graph.outputs, *(head.node for head in core.heads)}  # These may well be extreme.
    ops = {node.name: last_op(graph, node.name) for node in graph.nodes if node.name not in results}
    names = tuple(name for name, op in ops.items() if op in ("relu", "sigmoid", "tanh"))
    for name, values in node_values(core, data, names).items() if names else ():
        values = core.backend.to_numpy(values)
        if ops[name] == "relu":
            yield from _dead(name, values, is_pruned=bool(core.arrays.masks))
        else:
            yield from _saturated(name, ops[name], values)


def _dead(name: str, values: NDArray[Any], is_pruned: bool) -> Iterator[str]:
    """Masks cut units off on purpose, so then only a layer that is dead as a whole counts."""
    alive = values.any(axis=tuple(range(max(values.ndim - 1, 1))))
    dead, units = int((~alive).sum()), alive.size
    if dead == units or (dead >= _DEAD_SHARE * units and dead > 2 and not is_pruned):
        yield (
            f"{name!r}: {dead:,} of {units:,} ReLU units are dead: they gave 0 on all of "
            f"{len(values):,} rows. Try a lower learning rate, leaky_relu, or the batch_norm pass."
        )


def _saturated(name: str, op: str, values: NDArray[Any]) -> Iterator[str]:
    slopes = 4 * values * (1 - values) if op == "sigmoid" else 1 - values**2
    if (share := np.mean(slopes < _FLAT_SLOPE)) >= _SATURATED_SHARE:
        yield (
            f"{name!r}: the {op} is saturated in {share:.0%} of its values, where it passes "
            "almost no gradient. Try scaling the inputs, a lower learning rate, or the "
            "batch_norm pass."
        )


def _vanished_gradients(core: Core, norms: dict[str, float]) -> Iterator[str]:
    network = core.graph.network
    largest: dict[str, tuple[float, str]] = {}  # among each node and all that come after it
    for name in reversed(list(nx.topological_sort(network))):
        later = (largest[reader] for reader in network.successors(name))
        largest[name] = max([(norms.get(name, 0.0), name), *later])
    for name, norm in norms.items():
        most, where = largest[name]
        if norm < _VANISHED_RATIO * most:
            yield (
                f"{name!r}: the gradient vanishes: its norm is {norm:.2g}, against {most:.2g} at "
                f"{where!r}. Look at the layers between the two; try relu, the batch_norm pass "
                "or skip connections."
            )
