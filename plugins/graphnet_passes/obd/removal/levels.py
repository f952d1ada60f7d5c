"""The `unit` and `feature` levels: what each may remove, and what it remembers."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

import graphnet as gn
from graphnet_passes.obd.level import Survivors
from graphnet_passes.obd.removal.ranking import Ranking
from graphnet_passes.obd.removal.regression import Array
from graphnet_passes.statistics import Values
from graphnet_passes.structure import is_hidden


@dataclass(frozen=True)
class Removal(ABC):
    """A level that takes whole indices out of the last axis of layers or of inputs."""

    noun: ClassVar[str]

    # By layer or input, for each index that is left: where it was at first, and what it is called.
    positions: dict[str, list[int]]
    labels: dict[str, list[Any]]
    reasons: dict[str, str]

    @classmethod
    def of(cls, model: gn.Model, nodes: Sequence[str] | None) -> Self:
        units, graph = cls.unit_map(model), model.layers
        labels = cls._first_labels(model, units, nodes)
        reasons = {name: _stopped_by(graph, node) for name, node in units.stops.items()}
        reasons = dict(_held(graph, units, labels)) | reasons
        positions = {name: list(range(len(each))) for name, each in labels.items()}
        level = cls(positions, labels, {name: reasons[name] for name in labels if name in reasons})
        if not level.present(model):
            why = " ".join(f"{name!r}: {reason}." for name, reason in level.reasons.items())
            raise gn.SpecError(
                f"no {cls.noun} can be removed. {why or 'There is no hidden layer.'}"
            )
        return level

    def present(self, model: gn.Model) -> dict[str, int]:
        """Units that several layers share count once, under all their names."""
        units = self.unit_map(model)
        removable, owners = self.removable(model, units), defaultdict[int, list[str]](list)
        for name, each in units.layers.items():
            for unit in np.intersect1d(each, np.flatnonzero(removable)):
                owners[unit].append(name)
        return dict(Counter(map("+".join, owners.values())))

    def rank(
        self, model: gn.Model, saliency: Values, sample: gn.Dataset | None, is_loss: bool
    ) -> Ranking:
        return Ranking(self, model, saliency, sample, is_loss)

    def narrow(self, data: gn.Dataset) -> gn.Dataset:
        inputs = {
            name: x.take(self.positions[name], axis=-1) if name in self.positions else x
            for name, x in data.inputs.items()
        }
        return replace(data, inputs=inputs)

    def survivors(self) -> Survivors:
        return {name: list(dict.fromkeys(each)) for name, each in self.labels.items()}

    def blocked(self) -> dict[str, str]:
        return self.reasons

    def removable(self, model: gn.Model, units: gn.UnitMap) -> Array:
        held = [each for _, each in _holds(model.layers, units, self.labels)]
        return ~np.isin(np.arange(units.count), np.concatenate([[], *held]))

    def keeping(self, stays: Values) -> Self:
        positions, labels = (
            {name: np.compress(stays[name], each).tolist() for name, each in lists.items()}
            for lists in (self.positions, self.labels)
        )
        return replace(self, positions=positions, labels=labels)

    @staticmethod
    @abstractmethod
    def unit_map(model: gn.Model) -> gn.UnitMap: ...

    @staticmethod
    @abstractmethod
    def costs(units: gn.UnitMap) -> Array:
        """What each unit's damage is weighed against."""

    @abstractmethod
    def rebuild(self, model: gn.Model, graph: gn.Graph, weights: Values, stays: Values) -> gn.Model:
        """The model that has only the indices that stay."""

    @staticmethod
    @abstractmethod
    def _first_labels(
        model: gn.Model, units: gn.UnitMap, nodes: Sequence[str] | None
    ) -> dict[str, list[Any]]: ...


class Units(Removal):
    """Neurons and filters of hidden layers."""

    noun = "unit"

    @staticmethod
    def unit_map(model: gn.Model) -> gn.UnitMap:
        return gn.UnitMap(model.layers)

    @staticmethod
    def costs(units: gn.UnitMap) -> Array:
        """The root of its work. Work itself would strip a network's first filters too soon."""
        return np.sqrt(units.work.clip(1))

    def rebuild(self, model: gn.Model, graph: gn.Graph, weights: Values, stays: Values) -> gn.Model:
        return model.rebuild(graph, weights)

    @staticmethod
    def _first_labels(
        model: gn.Model, units: gn.UnitMap, nodes: Sequence[str] | None
    ) -> dict[str, list[Any]]:
        graph, layers = model.layers, units.layers
        names = [node.name for node in graph.select(nodes) if node.name in layers]
        hidden = [name for name in names if is_hidden(graph, name) or layers[name].max() >= 0]
        if nodes is not None and not hidden:
            raise gn.SpecError(f"`nodes` {list(nodes)} names no hidden layer, and outputs stay.")
        return {name: list(range(len(layers[name]))) for name in hidden}


class Features(Removal):
    """The columns of a table, or else the last axis of each input."""

    noun = "feature"

    @staticmethod
    def unit_map(model: gn.Model) -> gn.UnitMap:
        names = _feature_names(model)
        numbers = {name: np.unique(each, return_inverse=True)[1] for name, each in names.items()}
        return gn.UnitMap(model.layers, numbers)

    @staticmethod
    def costs(units: gn.UnitMap) -> Array:
        """A column is as much trouble to collect, however many categories it has."""
        return np.ones(units.count)

    def rebuild(self, model: gn.Model, graph: gn.Graph, weights: Values, stays: Values) -> gn.Model:
        return model.rebuild(graph, weights)

    @staticmethod
    def _first_labels(
        model: gn.Model, units: gn.UnitMap, nodes: Sequence[str] | None
    ) -> dict[str, list[Any]]:
        if nodes is not None:
            raise gn.SpecError("features belong to inputs, not to nodes. Leave out `nodes`.")
        return _feature_names(model)


def _feature_names(model: gn.Model) -> dict[str, list[Any]]:
    return {
        name: list(range(each.shape[-1])) for name, each in model.spec.inputs.items() if each.shape
    }


def _stopped_by(graph: gn.Graph, name: str) -> str:
    if name in graph.inputs or graph.is_output(name):
        return f"its values reach {name!r}, whose shape is fixed"
    node = graph[name]
    ops = [node.op, *([node.activation_plugin.registered_as] if node.activation_plugin else [])]
    return f"node {name!r} ({', '.join(ops)}) mixes them or fixes their number"


def _holds(
    graph: gn.Graph, units: gn.UnitMap, chosen: dict[str, Any]
) -> Iterator[tuple[str, Array]]:
    """Units that could go but for the user's wishes, and why."""
    for name, each in units.layers.items():
        if name not in chosen:
            yield f"they are tied to {name!r}, which `nodes` leaves out", each
    for name, array in graph.arrays.items():
        if graph[array.node].frozen and sum(size > 1 for size in array.dims) > 1:
            yield f"{name!r} is frozen", np.concatenate(units.along(name))


def _held(graph: gn.Graph, units: gn.UnitMap, chosen: dict[str, Any]) -> Iterator[tuple[str, str]]:
    layers = units.layers
    for reason, held in _holds(graph, units, chosen):
        yield from (
            (name, reason) for name in chosen if np.isin(layers[name], held[held >= 0]).any()
        )
