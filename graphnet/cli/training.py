"""The commands that make a model: train and prune."""

import time
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from graphnet import training
from graphnet.cli.destinations import check_result_path, model_paths
from graphnet.cli.display import counted, metric_cells, note, show_json, show_table
from graphnet.cli.holdout import Holdout, compile_on, hold_out, parse_validation
from graphnet.cli.options import (
    BackendName,
    Data,
    Force,
    Ignore,
    Json,
    ModelFile,
    ModelOut,
    OptionalData,
    Plugins,
    Source,
    Target,
    Task,
    Validation,
)
from graphnet.errors import DataError
from graphnet.render.charts import CHART_FORMATS
from graphnet.render.files import format_of
from graphnet.spec import DataSpec, PassSpec, Spec, load_spec
from graphnet.training import Model, is_model_file
from graphnet.training.passes import EditsModel
from graphnet.training.programs import require_loss

_CRITERIA = ("obd", "magnitude", "random")  # those that --curves compares


@dataclass(frozen=True)
class Result:
    """A saved model, and how well it does."""

    file: Path
    parameters: int  # those that are not masked out
    metrics: dict[str, float]

    @classmethod
    def of(cls, model: Model, file: Path, data: Holdout) -> "Result":
        return cls(file, model.costs.parameters, model.evaluate(data.judged))


def train(
    source: Source,
    data: OptionalData = None,
    target: Target = None,
    task: Task = None,
    ignore: Ignore = None,
    validation: Validation = None,
    out: ModelOut = None,
    force: Force = False,
    epochs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="In place of the spec's.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="In place of the spec's.")
    ] = None,
    backend: BackendName = "numpy",
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Train a spec, or fine-tune a model, and save the result."""
    tuned = None
    if is_model_file(source):
        tuned = _for_fine_tuning(training.load(source, backend=backend), ignore, epochs, seed)
    spec = tuned.spec if tuned else _overruled(load_spec(source), ignore, epochs, seed)
    if (data := data or spec.data_path) is None:
        raise DataError(f"there is no data to train on. Name it: graphnet train {source} DATA")
    held_out = parse_validation(validation)
    prunes = any(isinstance(entry.plugin, EditsModel) for entry in spec.passes)
    tags = ["", ".unpruned"] if prunes else [""]
    paths = model_paths(out, source.stem, tags, _files(source, data, held_out), force)

    if tuned:
        require_loss(tuned.core.graph)
        model, parts = tuned, hold_out(tuned, data, target, held_out)
    else:
        model, parts = compile_on(spec, data, target, task, held_out, backend)
    note(f"Training {model.spec.name or source.stem} on {counted(parts.train.rows, 'row')}.")
    results: list[Result] = []

    def save(trained: Model, path: Path) -> None:
        trained.save(path)
        results.append(Result.of(trained, path, parts))

    start = time.perf_counter()
    history = model.fit(
        parts.train, validation=parts.validation, before_pass=lambda it: save(it, paths[-1])
    )
    save(model, paths[0])
    rule = "" if history.stopped_by in ("epochs", "steps") else f", stopped by {history.stopped_by}"
    seconds = time.perf_counter() - start
    note(f"{counted(len(history.loss), 'epoch')}{rule}; {seconds:.1f} s in all.\n")
    _show(results, model, parts, json, history=history.series, stopped_by=history.stopped_by)


def prune(
    model_file: ModelFile,
    data: Data,
    target: Target = None,
    validation: Validation = None,
    out: ModelOut = None,
    force: Force = False,
    curves: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Also prune by the other criteria, and chart them all as .svg, .png or .pdf.",
        ),
    ] = None,
    backend: BackendName = "numpy",
    json: Json = False,
    plugin: Plugins = None,
    *,
    options: dict[str, Any],
) -> None:
    """Prune a trained model by Optimal Brain Damage, and save the result."""
    PassSpec.of("obd", **options)  # A wrong option is found before any data is read.
    model = _without_pending_obd(training.load(model_file, backend=backend))
    require_loss(model.core.graph)
    held_out = parse_validation(validation)
    stem = f"{model_file.stem.removesuffix('.unpruned')}.pruned"
    [path] = model_paths(out, stem, [""], _files(model_file, data, held_out), force)
    if curves:
        format_of(curves, CHART_FORMATS)
        check_result_path(curves, _files(model_file, data, held_out))

    parts = hold_out(model, data, target, held_out)
    note(f"Pruning {model_file} on {counted(parts.train.rows, 'row')}.")
    apply = partial(model.apply, "obd", parts.train, validation=parts.validation, **options)
    pruned = apply()
    pruned.save(path, optimizer=False)
    if curves:
        others = [name for name in _CRITERIA if name != options.get("criterion", "obd")]
        note(f"Pruning again, by {' and by '.join(others)}.")
        training.plot([pruned, *(apply(criterion=name) for name in others)], curves)
        note(f"Wrote {curves}.")
    if not json:
        typer.echo(f"{pruned.report}\n")
    _show(
        [Result.of(model, model_file, parts), Result.of(pruned, path, parts)], pruned, parts, json
    )


def _overruled(spec: Spec, ignore: list[str] | None, epochs: int | None, seed: int | None) -> Spec:
    if ignore:
        data = spec.data or DataSpec()
        spec = spec.replace(data=data.replace(ignore=(*data.ignore, *ignore)))
    if epochs is not None:
        spec = spec.replace(train=spec.train.replace(epochs=epochs, steps=None))
    return spec if seed is None else spec.replace(train=spec.train.replace(seed=seed))


def _for_fine_tuning(
    model: Model, ignore: list[str] | None, epochs: int | None, seed: int | None
) -> Model:
    """At the start of a new run, with the same weights."""
    encoding = model.core.intake.encoding
    if used := [name for name in ignore or () if encoding and name in encoding.feature_names]:
        raise DataError(f"cannot ignore {used[0]!r}: the model was trained on that column.")
    return model.rebuild(_overruled(model.spec, ignore, epochs, seed))


def _without_pending_obd(model: Model) -> Model:
    """Otherwise the next training would prune it again."""
    passes = tuple(entry for entry in model.spec.passes if entry.name != "obd")
    return (
        model if passes == model.spec.passes else model.rebuild(model.spec.replace(passes=passes))
    )


def _files(*arguments: object) -> list[Path]:
    return [argument for argument in arguments if isinstance(argument, Path)]


def _show(results: list[Result], model: Model, parts: Holdout, json: bool, **more: object) -> None:
    *before, last = results
    if json:
        rows = {
            "train": parts.train.rows,
            "validation": parts.validation.rows if parts.validation else 0,
        }
        unpruned = asdict(before[0]) if before else None
        show_json(
            {**asdict(last), "rows": rows, "unpruned": unpruned, "report": model.report, **more}
        )
        return
    stages = ["unpruned", "pruned"] if before else ["trained"]
    cells = (
        [stage, *metric_cells(result.metrics), f"{result.parameters:,}", str(result.file)]
        for stage, result in zip(stages, results, strict=True)
    )
    figures = [*last.metrics, "parameters"]
    show_table([f"on {parts.description}", *figures, "file"], cells, right=figures)
