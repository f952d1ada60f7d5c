"""Runs passes on a model: on request, or when training comes to the point they wait for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias, runtime_checkable

from graphnet.data import Dataset
from graphnet.errors import PluginError
from graphnet.graph import Graph, GraphPass, apply_graph_pass
from graphnet.model.examples import Examples, narrowed_for
from graphnet.plugin import blamed_on
from graphnet.runtime import on_host
from graphnet.spec import PassSpec, Spec
from graphnet.state.model_state import ModelState
from graphnet.state.train_state import Patience
from graphnet.transforms.update import EditsGradients

if TYPE_CHECKING:
    from graphnet.model.model import Model

Stage: TypeAlias = Literal["prepare_model", "edit_model"]


@runtime_checkable
class AdaptsModel(Protocol):
    def adapt_model(self, old: Model, new: Model, data: Examples) -> None:
        """After `edit_graph` on a model that has weights: sets those of `new`, in place."""


@runtime_checkable
class PreparesModel(Protocol):
    def prepare_model(self, model: Model, data: Examples) -> Model:
        """The model that training is to start from. `model` is the pass's to change."""


@runtime_checkable
class EditsModel(Protocol):
    def edit_model(self, model: Model, data: Examples) -> Model:
        """The model that is to replace a trained one. `model` is the pass's to change."""


_STAGES: dict[Stage, type] = {"prepare_model": PreparesModel, "edit_model": EditsModel}


def apply_pass(model: Model, entry: PassSpec, data: Examples) -> Model:
    """Runs each stage that the pass has. `model` is a copy that nobody else holds."""
    plugin = entry.plugin
    model._state.report = None
    if isinstance(plugin, GraphPass):
        old, model = model, model.rebuild(apply_graph_pass(model._state.graph, entry))
        if isinstance(plugin, AdaptsModel):
            with blamed_on(f"pass {entry.name!r}"):
                plugin.adapt_model(old, model, _on_host(data))
    if _stages(entry):
        for stage in _stages(entry):
            model._state = _run_stage(model, entry, stage, data, model.spec.passes)
    elif isinstance(plugin, EditsGradients) and entry not in model.spec.passes:
        graph = _with_passes(model.spec, [*model.spec.passes, entry])
        graph.select(plugin.nodes)  # A name that matches nothing is an error now, not later.
        model._state = model._state.copy(graph, model._state.counters)
    return model


def pending(core: ModelState, stage: Stage) -> list[PassSpec]:
    return [entry for entry in core.spec.passes if stage in _stages(entry)]


def run_pending(model: Model, stage: Stage, data: Examples) -> None:
    """In place. Each pass leaves the spec, unless it has more to do during or after training."""
    for entry in pending(model._state, stage):
        later = isinstance(entry.plugin, EditsGradients | EditsModel)
        remaining = list(model.spec.passes)
        if stage == "edit_model" or not later:
            remaining.remove(entry)
        elif model._state.counters.step:  # It stayed, but has prepared this model already.
            continue
        model._state = _run_stage(model, entry, stage, data, remaining)


def _run_stage(
    model: Model, entry: PassSpec, stage: Stage, data: Examples, remaining: Iterable[PassSpec]
) -> ModelState:
    """The pass's graph and arrays, at the same point of the same run as `model`."""
    core = model._state
    active = [other for other in core.spec.passes if not _stages(other)]
    counters = replace(core.counters, early=Patience(), showing_best=False)  # No way back.
    given = type(model)(core.copy(_with_passes(core.spec, active), counters))
    with blamed_on(f"pass {entry.name!r}"):
        result = getattr(entry.plugin, stage)(given, _on_host(narrowed_for(core, data)))
    if not isinstance(result, type(model)):
        raise PluginError(f"pass {entry.name!r} must return a Model from {stage}, not {result!r}")
    added = [other for other in result.spec.passes if other not in active]
    spec = result.spec.replace(train=core.train)
    edited = result._state.copy(_with_passes(spec, [*remaining, *added]), counters)
    edited.report = edited.report or core.report
    return edited


def _on_host(data: Examples) -> Examples:
    """A pass is written for NumPy, whatever the backend."""

    def copied(part: Dataset | None) -> Dataset | None:
        return part and replace(part, inputs={key: on_host(x) for key, x in part.inputs.items()})

    return replace(data, train=copied(data.train), validation=copied(data.validation))


def _stages(entry: PassSpec) -> list[Stage]:
    """Those of the pass's stages that take a model and data."""
    return [stage for stage, protocol in _STAGES.items() if isinstance(entry.plugin, protocol)]


def _with_passes(spec: Spec, passes: Iterable[PassSpec]) -> Graph:
    return Graph(spec.replace(passes=tuple(passes)))
