"""Runs passes on a model: on request, or when training comes to the point they wait for."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, runtime_checkable

from graphnet.data import Dataset
from graphnet.errors import PluginError
from graphnet.graph import Graph, GraphPass, apply_graph_pass
from graphnet.graph.losses import cross_validated
from graphnet.model.base import ModelBase
from graphnet.model.examples import Examples, narrowed_for
from graphnet.plugin import blamed_on
from graphnet.runtime import on_host
from graphnet.spec import PassSpec, Spec
from graphnet.train.trainer import Trainer
from graphnet.transforms.update import EditsGradients

M = TypeVar("M", bound=ModelBase)
Stage: TypeAlias = Literal["prepare_model", "edit_model"]


# The stages of a pass that act on a model. Each is given a `gn.Model`.


@runtime_checkable
class AdaptsModel(Protocol):
    def adapt_model(self, old: Any, new: Any, data: Examples) -> None:
        """After `edit_graph` on a model that has weights: sets those of `new`, in place."""


@runtime_checkable
class PreparesModel(Protocol):
    def prepare_model(self, model: Any, data: Examples) -> object:
        """The model that training is to start from. `model` is the pass's to change."""


@runtime_checkable
class EditsModel(Protocol):
    def edit_model(self, model: Any, data: Examples) -> object:
        """The model that is to replace a trained one. `model` is the pass's to change."""


@runtime_checkable
class ChecksModel(Protocol):
    def check_model(self, model: Any, data: Examples) -> None:
        """Before training: raises the error that `edit_model` would raise after it."""


_STAGES: dict[Stage, type] = {"prepare_model": PreparesModel, "edit_model": EditsModel}


def apply_pass(model: M, entry: PassSpec, data: Examples, is_spare: bool = False) -> M:
    """Runs each stage that the pass has, and returns the result. It may change `model`.

    `is_spare` says that nothing reads `model` meanwhile, so its arrays can be freed.
    """
    plugin = entry.plugin
    model._trainer.model.report = None
    if isinstance(plugin, GraphPass):
        old, model = model, model.rebuild(apply_graph_pass(model._trainer.model.graph, entry))
        if isinstance(plugin, AdaptsModel):
            with blamed_on(f"pass {entry.name!r}"):
                plugin.adapt_model(old, model, _on_host(data))
    spec = model._trainer.model.spec
    if _stages(entry):
        for stage in _stages(entry):
            passes = model._trainer.model.spec.passes
            model._trainer = _run_stage(model, entry, stage, data, passes, is_spare)
    elif isinstance(plugin, EditsGradients) and entry not in spec.passes:
        graph = _with_passes(spec, [*spec.passes, entry])
        graph.select(plugin.nodes)  # A name that matches nothing is an error now, not later.
        model._trainer = model._trainer.copy(graph)
    return type(model)(model._trainer)  # `model` still refers to the arrays that it began with.


def pending(spec: Spec, stage: Stage) -> list[PassSpec]:
    """The spec's passes that wait for `stage`."""
    return [entry for entry in spec.passes if stage in _stages(entry)]


def check_pending(model: ModelBase, data: Examples) -> None:
    """Lets the first pass that waits for a trained model refuse it before training.

    Later passes will get a model that the first has changed, so they cannot judge this one.
    """
    state = model._trainer.model
    for entry in pending(state.spec, "edit_model")[:1]:
        if isinstance(entry.plugin, ChecksModel):
            with blamed_on(f"pass {entry.name!r}"):
                entry.plugin.check_model(_copy_for_pass(model), _on_host(narrowed_for(state, data)))


def run_pending(model: ModelBase, stage: Stage, data: Examples) -> None:
    """Runs the passes that wait for `stage` on `model`, in place.

    Each pass then leaves the spec, unless it has more to do during or after training.
    """
    for entry in pending(model._trainer.model.spec, stage):
        later = isinstance(entry.plugin, EditsGradients | EditsModel)
        remaining = list(model._trainer.model.spec.passes)
        if stage == "edit_model" or not later:
            remaining.remove(entry)
        # The pass stayed in the spec, but has already prepared this model.
        elif model._trainer.state.step:
            continue
        model._trainer = _run_stage(model, entry, stage, data, remaining)


def _run_stage(
    model: ModelBase,
    entry: PassSpec,
    stage: Stage,
    data: Examples,
    remaining: Iterable[PassSpec],
    is_spare: bool = False,
) -> Trainer:
    """Returns a trainer with the pass's graph and arrays, at the same point of `model`'s run."""
    train, report, state = model.spec.train, model.report, model._trainer.state
    given, data = _copy_for_pass(model), _on_host(narrowed_for(model._trainer.model, data))
    if is_spare:
        vars(model).update(vars(given))  # Its predictor and stepper hold the arrays too.
    active = given._trainer.model.spec.passes
    with blamed_on(f"pass {entry.name!r}"):
        result = getattr(entry.plugin, stage)(given, data)
    if not isinstance(result, type(model)):
        raise PluginError(f"pass {entry.name!r} must return a Model from {stage}, not {result!r}")
    rule = train.early_stopping
    if rule and not rule.needs_validation and not cross_validated(result._trainer.model.graph):
        train = train.replace(early_stopping=None)  # The pass has left it no folds to watch.
    # Empty sections stay out of the spec, so the file has the size that the pass has measured.
    spec = result._trainer.model.spec.replace(train=train if train.given() else None)
    added = [other for other in spec.passes if other not in active]
    graph = _with_passes(spec, [*remaining, *added])
    after = result._trainer.copy(graph, state.without_best())
    after.model.report = after.model.report or report
    return after


def _copy_for_pass(model: M) -> M:
    """A copy without the waiting passes, which a `fit` inside the pass would run again."""
    trainer, spec = model._trainer, model._trainer.model.spec
    graph = _with_passes(spec, [entry for entry in spec.passes if not _stages(entry)])
    return type(model)(trainer.copy(graph, trainer.state.without_best()))


def _on_host(data: Examples) -> Examples:
    """The data in NumPy arrays, which is what passes expect on every backend."""

    def copied(part: Dataset | None) -> Dataset | None:
        return part and replace(part, inputs={key: on_host(x) for key, x in part.inputs.items()})

    return replace(data, train=copied(data.train), validation=copied(data.validation))


def _stages(entry: PassSpec) -> list[Stage]:
    """Those of the pass's stages that take a model and data."""
    return [stage for stage, protocol in _STAGES.items() if isinstance(entry.plugin, protocol)]


def _with_passes(spec: Spec, passes: Iterable[PassSpec]) -> Graph:
    return Graph(spec.replace(passes=tuple(passes) or None))
