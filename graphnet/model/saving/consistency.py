"""Checks that the parts of a model file fit together. The checksum only shows that it is whole."""

from collections.abc import Iterator
from dataclasses import asdict

from graphnet.data import Encoding, class_count
from graphnet.data.categories import Category
from graphnet.graph import Graph
from graphnet.state.parameters import Values
from graphnet.train.train_state import NEVER, TrainState


def faults(
    graph: Graph, values: Values, counters: TrainState, encoding: Encoding | None
) -> Iterator[str]:
    """Yields a clause for each way in which the parts do not fit."""
    yield from _array_faults(graph, values)
    yield from _counter_faults(graph, counters)
    if encoding:
        yield from _encoding_faults(graph, encoding)


def _array_faults(graph: Graph, values: Values) -> Iterator[str]:
    for name, array in graph.arrays.items():
        if name not in values or values[name].shape != array.dims:
            yield f"it lacks an array {name!r} of shape {list(array.dims)}"
    for name, value in values.items():
        if name in graph.arrays and graph.arrays[name].is_int8:
            if value.dtype != "int8":
                yield f"its array {name!r} holds {value.dtype}, and not int8"
        elif value.dtype.kind != "f":
            yield f"its array {name!r} holds {value.dtype}, and not floats"


def _counter_faults(graph: Graph, counters: TrainState) -> Iterator[str]:
    if counters.optimizer >= len(graph.spec.train.optimizers):
        yield "it is trained by an optimizer that its spec lacks"
    for name, value in asdict(counters).items():
        if isinstance(value, int) and value >= NEVER:
            yield f"its count {name!r} is beyond any run"
    if min(counters.run_steps, counters.run_epochs) < 0 or (counters.settled and not counters.row):
        yield "its counts of steps and epochs contradict one another"


def _encoding_faults(graph: Graph, encoding: Encoding) -> Iterator[str]:
    if len(set(encoding.feature_names)) < len(encoding.features):
        yield "it has two features of one name"
    for column in encoding.features:
        tables = (column.effects, *column.cross_fitted) if isinstance(column, Category) else ()
        if len({len(effect) for table in tables for effect in table.values()}) > 1:
            yield f"the effects of its feature {column.name!r} differ in length"
    for name, target in graph.targets.items():
        if name in encoding.classes and len(encoding.classes[name]) != class_count(target):
            yield f"its labels for {name!r} are not as many as the classes"
        if name in encoding.scales and len(encoding.scales[name]) not in (1, *target.dims[-1:]):
            yield f"its scales for {name!r} are not as many as the values"
    if (series := encoding.series) and (
        series.targets > len(series.variables) or (len(graph.inputs), len(graph.targets)) != (1, 1)
    ):
        yield "its series does not fit its inputs and targets"
    for name in encoding.picks.keys() & graph.inputs.keys():
        width = graph.shapes[name][-1:]
        for wider, positions in sorted(encoding.picks[name].items()):
            if (len(positions),) != width or not all(0 <= at < wider for at in positions):
                yield f"the features that it keeps of {name!r} do not fit that input"
            width = (wider,)
