"""The command that makes a model: train."""

from pathlib import Path
from time import perf_counter
from typing import Annotated

import typer

import graphnet as gn
from graphnet.cli.checkpoints import resumed, telling_how_to_resume, working_paths
from graphnet.cli.display import note
from graphnet.cli.holdout import (
    DataFiles,
    compile_on,
    hold_out,
    parse_validation,
    with_data_keys,
    with_split_columns,
)
from graphnet.cli.mpi import load_on_ranks, on_ranks
from graphnet.cli.options import (
    BackendName,
    CheckpointEvery,
    Force,
    GroupColumn,
    Ignore,
    Json,
    ModelOut,
    OptionalData,
    Plugins,
    Precision,
    Resume,
    RowWeights,
    Source,
    Target,
    Task,
    TextColumns,
    Threads,
    TimeColumn,
    TokenizerFile,
    Validation,
)
from graphnet.cli.outputs import check_result_path, model_paths
from graphnet.cli.results import Result, show_results
from graphnet.cli.transfer import show_frozen, with_new_head, with_train_keys, with_training_flags
from graphnet.text import counted


def train(
    context: typer.Context,
    source: Source,
    data: OptionalData = None,
    target: Target = None,
    task: Task = None,
    positive: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Of two classes, the one that F1 is about.")
    ] = None,
    ignore: Ignore = None,
    text: TextColumns = None,
    tokenizer: TokenizerFile = None,
    validation: Validation = None,
    time: TimeColumn = None,
    group: GroupColumn = None,
    window: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="To forecast: the steps to read.")
    ] = None,
    horizon: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="To forecast: the steps to predict.")
    ] = None,
    row_weights: RowWeights = None,
    new_head: Annotated[
        bool, typer.Option("--new-head", help="Replace a model's last layer to suit the data.")
    ] = False,
    freeze: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Nodes not to train; '' for none. May be repeated."),
    ] = None,
    lr: Annotated[
        float | None, typer.Option(min=0, metavar="RATE", help="In place of the spec's.")
    ] = None,
    image_size: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="With --new-head, a new side for images.")
    ] = None,
    out: ModelOut = None,
    force: Force = False,
    resume: Resume = False,
    checkpoint_every: CheckpointEvery = None,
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
    precision: Precision = None,
    threads: Threads = None,
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Train a spec, or fine-tune a model, and save the result."""
    tuned, ignore = None, [*(ignore or ()), *filter(None, [row_weights])]
    globs = None if freeze is None else tuple(filter(None, freeze))
    if image_size and not new_head:
        raise gn.GraphnetError("--image-size goes with --new-head.")
    if new_head and not (data and gn.is_model_file(source)):
        raise gn.GraphnetError("--new-head needs a saved model and its new data: MODEL DATA.")
    if gn.is_model_file(source):
        tuned = load_on_ranks(source, backend, threads, tokenizer, precision)
        if new_head and data and not (resume and (out is None or out == source)):
            new = DataFiles(data, target, parse_validation(validation), row_weights)
            keys = {"ignore": ignore or None, "text": text or None}
            tuned = with_new_head(tuned, new, keys, task, globs or (), lr, image_size)
        elif not new_head:
            tuned = with_training_flags(tuned, globs, lr)
        tuned = _for_fine_tuning(tuned, ignore, epochs, seed)
        tuned = with_split_columns(tuned, time, group)
    spec = tuned.spec if tuned else _with_flags(gn.load_spec(source), ignore, epochs, seed)
    spec = spec if tuned else with_train_keys(spec, globs, lr)
    spec = with_data_keys(spec, time=time, group=group, positive=positive, text=text or None)
    if (window or horizon) and not gn.auto_keys(spec):
        raise gn.SpecError('--window and --horizon are for a spec whose sizes are "auto".')
    spec = with_data_keys(spec, window=window, horizon=horizon)
    if (data := data or spec.data_path) is None:
        raise gn.DataError(f"there is no data to train on. Name it: graphnet train {source} DATA")
    files = DataFiles(data, target, parse_validation(validation), row_weights)
    outcome = _outcome(spec)

    in_place = resume and tuned is not None
    inputs = files.paths if in_place else [source, *files.paths]
    out = out or (source if in_place else None)
    tags = [f".un{outcome}"] if outcome else []
    paths = model_paths(out, source.stem, inputs, tags=tags, force=force, resume=resume)
    if report:
        if report.suffix.lower() not in (".html", ".htm"):
            raise gn.GraphnetError(f"{report}: the name of a report must end in .html")
        check_result_path(report, [source, *inputs], force, models=paths.files)
    working = working_paths(paths, resume)
    checkpoints = gn.Checkpoints(working.out, checkpoint_every)
    if resume:
        spec, checkpoints.resume = resumed(spec, paths, has_length=epochs is not None)

    if tuned:
        tuned.layers.require_floats()
        tuned.layers.require_loss()
        model = tuned.rebuild(spec)
        parts = hold_out(model, files)
    else:
        model, parts = compile_on(spec, files, task, tokenizer, backend, threads, precision)
        if checkpoints.restore_encoding(model):
            parts = hold_out(model, files)
    name = model.spec.name or source.stem
    verb = "Resuming" if resume else "Training"
    note(f"{verb} {name} on {counted(parts.train.rows, 'row')}{on_ranks()}.")
    show_frozen(model)
    start = perf_counter()
    with telling_how_to_resume(checkpoints, paths.out, context.obj):
        history = model.fit(
            parts.train,
            validation=parts.validation,
            callbacks=[gn.gradient_recorder(parts.train)] if report else [],
            before_pass=lambda _: checkpoints.save_as(working.files[-1]),
            checkpoints=checkpoints,
            diagnose=True,
        )
    is_first = model.backend.ranks.is_first
    if is_first:
        working.move_to(paths)
    rule = "" if history.stopped_by in ("epochs", "steps") else f", stopped by {history.stopped_by}"
    seconds = perf_counter() - start
    note(f"{counted(model.train_state.epochs_begun, 'epoch')}{rule}; {seconds:.1f} s in all.")
    if report:
        gn.write_report(report, model, history, parts.train, parts.validation, name)
        note(f"Wrote {report}.")
    note("")

    results = [
        Result.of(f"un{outcome}", gn.load(path, backend=backend, threads=threads), path, parts)
        for path in paths.files[1:]
        if is_first and path.exists()
    ]
    results.append(Result.of(outcome if results else "trained", model, paths.out, parts))
    run = {"history": history.series, "stopped_by": history.stopped_by}
    show_results(results, model, parts, json, **run, findings=history.findings)


def _outcome(spec: gn.Spec) -> str:
    """What the passes that follow training call their result; empty if there are none."""
    words = [each.plugin.outcome for each in spec.passes if hasattr(each.plugin, "edit_model")]
    return min(words, key=lambda word: word == gn.Pass.outcome, default="")


def _with_flags(
    spec: gn.Spec, ignore: list[str] | None, epochs: int | None, seed: int | None
) -> gn.Spec:
    if ignore:
        known = spec.data.ignore if spec.data else ()
        spec = with_data_keys(spec, ignore=tuple(dict.fromkeys([*known, *ignore])))
    if epochs is not None:
        spec = spec.replace(train=spec.train.replace(epochs=epochs, steps=None))
    return spec if seed is None else spec.replace(train=spec.train.replace(seed=seed))


def _for_fine_tuning(
    model: gn.Model, ignore: list[str] | None, epochs: int | None, seed: int | None
) -> gn.Model:
    """At the start of a new run, with the same weights."""
    if used := [name for name in ignore or () if name in model.features]:
        raise gn.DataError(f"cannot ignore {used[0]!r}: the model was trained on that column.")
    return model.rebuild(_with_flags(model.spec, ignore, epochs, seed))
