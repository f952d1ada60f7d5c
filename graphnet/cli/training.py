"""The commands that make a model: train and prune."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from graphnet.cli.destinations import check_result_path, latest_model_path, model_paths
from graphnet.cli.display import metric_cells, note, show_json, show_table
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
    Threads,
    Validation,
)
from graphnet.cli.ranks import load_on_ranks, on_ranks
from graphnet.cli.resuming import resumed, telling_how_to_resume
from graphnet.cli.run_page import gradient_watcher, write_page
from graphnet.errors import DataError, GraphnetError
from graphnet.model import Checkpoints, Model, api, is_model_file
from graphnet.model.passes import EditsModel
from graphnet.model.pictures import plot
from graphnet.plugin import Chart
from graphnet.render.files import format_of
from graphnet.spec import DataSpec, PassSpec, Spec, load_spec
from graphnet.text import counted

_CRITERIA = ("obd", "magnitude", "random")  # those that --curves compares
# What a model is called before and after the passes that follow training.
_TRAINING, _PRUNING, _EDITING = ("trained",), ("unpruned", "pruned"), ("unedited", "edited")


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
    context: typer.Context,
    source: Source,
    data: OptionalData = None,
    target: Target = None,
    task: Task = None,
    ignore: Ignore = None,
    validation: Validation = None,
    out: ModelOut = None,
    force: Force = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run that --out holds.")
    ] = False,
    checkpoint_every: Annotated[
        float | None,
        typer.Option(min=0, metavar="SECONDS", help="Left out, 5; more if saving is slow."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page about the run.")
    ] = None,
    epochs: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="In place of the spec's; always the total."),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="In place of the spec's.")
    ] = None,
    backend: BackendName = "numpy",
    threads: Threads = None,
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Train a spec, or fine-tune a model, and save the result."""
    tuned = None
    if is_model_file(source):
        tuned = _for_fine_tuning(load_on_ranks(source, backend, threads), ignore, epochs, seed)
    spec = tuned.spec if tuned else _overruled(load_spec(source), ignore, epochs, seed)
    if (data := data or spec.data_path) is None:
        raise DataError(f"there is no data to train on. Name it: graphnet train {source} DATA")
    held_out = parse_validation(validation)
    edits = [entry.name for entry in spec.passes if isinstance(entry.plugin, EditsModel)]
    stages = _PRUNING if "obd" in edits else _EDITING if edits else _TRAINING
    tags = ["", *(f".{stage}" for stage in stages[:-1])]
    inputs = _files(data, held_out, None if resume and tuned else source)
    if resume and out is None:
        out = source if tuned else latest_model_path(source.stem)
    paths = model_paths(out, source.stem, tags, inputs, force or resume)
    if report:
        _check_report_path(report, [source, *inputs], paths)
    checkpoints = Checkpoints(paths[0], checkpoint_every)
    if resume:
        spec, checkpoints.resume = resumed(spec, paths, has_length=epochs is not None)

    if tuned:
        tuned._state.graph.require_loss()
        model = tuned.rebuild(spec) if resume else tuned
        parts = hold_out(model, data, target, held_out)
    else:
        model, parts = compile_on(spec, data, target, task, held_out, backend, threads)
    name = model.spec.name or source.stem
    verb = "Resuming" if resume else "Training"
    note(f"{verb} {name} on {counted(parts.train.rows, 'row')}{on_ranks()}.")
    start = time.perf_counter()
    with telling_how_to_resume(checkpoints, context.obj):
        history = model.fit(
            parts.train,
            validation=parts.validation,
            callbacks=[gradient_watcher(parts.train)] if report else [],
            before_pass=lambda _: checkpoints.save_as(paths[-1]),
            checkpoints=checkpoints,
            diagnose=True,
        )
    rule = "" if history.stopped_by in ("epochs", "steps") else f", stopped by {history.stopped_by}"
    seconds = time.perf_counter() - start
    note(f"{counted(model.train_state.epochs_begun, 'epoch')}{rule}; {seconds:.1f} s in all.")
    if report:
        write_page(report, name, model, history, parts)
        note(f"Wrote {report}.")
    note("")
    written = [path for path in paths[1:] if model.backend.ranks.is_first and path.exists()]
    unpruned = [(api.load(path, backend=backend, threads=threads), path) for path in written]
    results = [Result.of(*each, parts) for each in [*unpruned, (model, paths[0])]]
    more = {"stopped_by": history.stopped_by, "findings": history.findings}
    _show(
        stages if unpruned else _TRAINING,
        results,
        model,
        parts,
        json,
        history=history.series,
        **more,
    )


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
    threads: Threads = None,
    json: Json = False,
    plugin: Plugins = None,
    *,
    options: dict[str, Any],
) -> None:
    """Prune a trained model by Optimal Brain Damage, and save the result."""
    PassSpec.of("obd", **options)  # A wrong option is found before any data is read.
    model = _without_pending_obd(load_on_ranks(model_file, backend, threads))
    model._state.graph.require_loss()
    held_out = parse_validation(validation)
    stem = f"{model_file.stem.removesuffix('.unpruned')}.pruned"
    [path] = model_paths(out, stem, [""], _files(model_file, data, held_out), force)
    if curves:
        format_of(curves, Chart.formats)
        check_result_path(curves, _files(model_file, data, held_out))

    parts = hold_out(model, data, target, held_out)
    note(f"Pruning {model_file} on {counted(parts.train.rows, 'row')}{on_ranks()}.")
    apply = partial(model.apply, "obd", parts.train, validation=parts.validation, **options)
    pruned = apply()
    pruned.save(path, optimizer=False)
    if curves:
        others = [name for name in _CRITERIA if name != options.get("criterion", "obd")]
        note(f"Pruning again, by {' and by '.join(others)}.")
        rivals = [apply(criterion=name) for name in others]
        if model.backend.ranks.is_first:
            plot([pruned, *rivals], curves)
        note(f"Wrote {curves}.")
    if not json:
        typer.echo(f"{pruned.report}\n")
    results = [Result.of(model, model_file, parts), Result.of(pruned, path, parts)]
    _show(_PRUNING, results, pruned, parts, json)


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
    encoding = model._state.intake.encoding
    if used := [name for name in ignore or () if encoding and name in encoding.feature_names]:
        raise DataError(f"cannot ignore {used[0]!r}: the model was trained on that column.")
    return model.rebuild(_overruled(model.spec, ignore, epochs, seed))


def _without_pending_obd(model: Model) -> Model:
    """Otherwise the next training would prune it again."""
    passes = tuple(entry for entry in model.spec.passes if entry.name != "obd")
    return (
        model if passes == model.spec.passes else model.rebuild(model.spec.replace(passes=passes))
    )


def _check_report_path(report: Path, inputs: list[Path], models: list[Path]) -> None:
    if report.suffix.lower() not in (".html", ".htm"):
        raise GraphnetError(f"{report}: the name of a report must end in .html")
    if report.resolve() in map(Path.resolve, models):
        raise GraphnetError(f"{report} cannot hold both the model and the report.")
    check_result_path(report, inputs)


def _files(*arguments: object) -> list[Path]:
    return [argument for argument in arguments if isinstance(argument, Path)]


def _show(
    stages: Sequence[str],
    results: list[Result],
    model: Model,
    parts: Holdout,
    json: bool,
    **more: object,
) -> None:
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
    cells = (
        [stage, *metric_cells(result.metrics), f"{result.parameters:,}", str(result.file)]
        for stage, result in zip(stages, results, strict=True)
    )
    figures = [*last.metrics, "parameters"]
    show_table([f"on {parts.description}", *figures, "file"], cells, right=figures)
