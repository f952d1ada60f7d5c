"""What the `unit` and `feature` levels have in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

import graphnet as gn
from graphnet_passes.obd.level import Method, Survivors
from graphnet_passes.obd.structured.order import families
from graphnet_passes.obd.structured.ranking import Ranking
from graphnet_passes.statistics import Array, Values

# By layer or input: what each index of its last axis is called.
Labels: TypeAlias = dict[str, list[Any]]


@dataclass(frozen=True)
class StructuredLevel(ABC):
    """A level that takes whole indices out of the last axis of layers or of inputs."""

    noun: ClassVar[str]

    goal: str
    first_labels: Labels
    positions: dict[str, list[int]]  # where each index that is left was at first
    reasons: dict[str, str]
    # By family, a layer and a position for each unit. Units are counted as they were at first,
    # since a cut can regroup them: the last heads that share their keys become a unit each.
    first_units: dict[str, list[tuple[str, int]]]

    @classmethod
    def of(cls, model: gn.Model, nodes: Sequence[str] | None, goal: str) -> Self:
        units, graph = cls.unit_map(model), model.layers
        labels, layers = cls.chosen(model, units, nodes), units.layers
        reasons = {
            name: reason
            for reason, held in _holds(graph, units, labels)
            for name in labels
            if np.isin(layers[name], held[held >= 0]).any()
        }
        stops = units.stops
        reasons |= {name: _stopped_by(graph, stops[name]) for name in labels if name in stops}
        positions = {name: list(range(len(each))) for name, each in labels.items()}
        first_units = {}
        for family in families(units, unheld(graph, units, positions)):
            numbers, firsts = np.unique(layers[name := family.layers[0]], return_index=True)
            places = firsts[np.isin(numbers, family.units)].tolist()
            first_units["+".join(family.layers)] = [(name, at) for at in places]
        if not first_units:
            why = " ".join(f"{name!r}: {reason}." for name, reason in list(reasons.items())[:8])
            raise gn.SpecError(f"no {cls.noun} can be removed. {why}".strip())
        return cls(goal, labels, positions, reasons, first_units)

    def present(self, model: gn.Model) -> dict[str, int]:
        """Units that several layers share count once, under all their names."""
        left = {(name, at) for name, each in self.positions.items() for at in each}
        return {
            family: sum((name, at) in left for name, at in places)
            for family, places in self.first_units.items()
        }

    def rank(
        self, model: gn.Model, saliency: Values, sample: gn.Dataset | None, method: Method
    ) -> Ranking:
        return Ranking(self, model, saliency, sample, method)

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

    @property
    def labels(self) -> Labels:
        """Of the indices that are left."""
        firsts = self.first_labels.items()
        return {name: [first[at] for at in self.positions[name]] for name, first in firsts}

    def removable(self, model: gn.Model, units: gn.UnitMap) -> Array:
        """A unit that has been regrouped was its family's last, so its parts stay."""
        removable, present = unheld(model.layers, units, self.positions), self.present(model)
        for family in families(units, removable):
            removable[family.units] = len(family.units) <= present.get("+".join(family.layers), 0)
        return removable

    def keeping(self, stays: Values) -> Self:
        left = {name: np.compress(stays[name], at).tolist() for name, at in self.positions.items()}
        return replace(self, positions=left)

    @staticmethod
    @abstractmethod
    def unit_map(model: gn.Model) -> gn.UnitMap: ...

    @staticmethod
    @abstractmethod
    def chosen(model: gn.Model, units: gn.UnitMap, nodes: Sequence[str] | None) -> Labels:
        """The layers or inputs that may lose something."""

    @abstractmethod
    def encoding(self, model: gn.Model, stays: Values) -> gn.Encoding | None:
        """That of `model`, for the indices that stay. This level has lost the others already."""


def unheld(graph: gn.Graph, units: gn.UnitMap, chosen: Collection[str]) -> Array:
    """For each unit, whether the user's wishes let it go. `chosen` names layers or inputs."""
    held = [each for _, each in _holds(graph, units, chosen)]
    return ~np.isin(np.arange(units.count), np.concatenate([[], *held]))


def _stopped_by(graph: gn.Graph, name: str) -> str:
    if name in graph.inputs or graph.is_output(name):
        return f"they reach the output {name!r}, whose shape is fixed"
    node = graph[name]
    ops = [node.op, *([node.activation_plugin.registered_as] if node.activation_plugin else [])]
    return f"node {name!r} ({', '.join(ops)}) mixes them or fixes their number"


def _holds(
    graph: gn.Graph, units: gn.UnitMap, chosen: Collection[str]
) -> Iterator[tuple[str, Array]]:
    """Units that could go but for the user's wishes, each time with the reason."""
    for name, each in units.layers.items():
        if name not in chosen:
            yield f"they are tied to {name!r}, which `nodes` leaves out", each
    read_by = {reader.weight for reader in units.readers if reader.reads_units}
    for name, array in graph.arrays.items():
        # A frozen scale or shift for each unit only follows it.
        is_matrix = name in read_by or sum(size > 1 for size in array.dims) > 1
        if is_matrix and graph[array.node].frozen:
            yield f"{name!r} is frozen", np.concatenate(units.along(name))
