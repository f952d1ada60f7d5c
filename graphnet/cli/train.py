"""The command that makes a model: train."""

from functools import partial
from math import prod
from pathlib import Path
from time import perf_counter
from typing import Annotated

import typer

import graphnet as gn
from graphnet.cli import options as opt
from graphnet.cli.checkpoints import resumed, telling_how_to_resume, working_paths
from graphnet.cli.data_summary import show_data_summary, target_sentence
from graphnet.cli.display import note
from graphnet.cli.holdout import USUAL_SHARE, DataFiles, Holdout, hold_out, parse_validation
from graphnet.cli.inputs import open_spec
from graphnet.cli.mpi import on_ranks
from graphnet.cli.outputs import ModelPaths, check_result_path, model_paths
from graphnet.cli.results import Result, show_results
from graphnet.cli.spec_flags import SpecFlags, with_data_keys
from graphnet.text import counted

_data = partial(typer.Option, rich_help_panel=opt.DATA)
_training = partial(typer.Option, rich_help_panel="Training")

Window = Annotated[int | None, _data(min=1, metavar="N", help="To forecast: the steps to read.")]
Horizon = Annotated[
    int | None, _data(min=1, metavar="N", help="To forecast: the steps to predict.")
]
Positive = Annotated[
    str | None, _data(metavar="LABEL", help="Of two classes, the one that F1 is about.")
]
Epochs = Annotated[
    int | None, _training(min=1, metavar="N", help="The epochs in all, in place of the spec's.")
]
Rate = Annotated[
    float | None,
    _training(min=0, metavar="RATE", help="The learning rate, in place of the spec's."),
]
Seed = Annotated[
    int | None, _training(min=0, metavar="N", help="The random seed, in place of the spec's.")
]
NewHead = Annotated[
    bool, _training("--new-head", help="Replace a model's last layer to suit the data.")
]
Freeze = Annotated[
    list[str] | None,
    _training(metavar="GLOB", help="Nodes not to train; '' for none. May be repeated."),
]
ImageSize = Annotated[
    int | None, _training(min=1, metavar="N", help="With --new-head, a new side for the images.")
]
ReportFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE.html", help="Write a page about the run.", rich_help_panel=opt.FILES
    ),
]


def train(
    context: typer.Context,
    source: opt.Source,
    data: opt.OptionalData = None,
    target: opt.Target = None,
    task: opt.Task = None,
    positive: Positive = None,
    ignore: opt.Ignore = None,
    text: opt.TextColumns = None,
    tokenizer: opt.TokenizerFile = None,
    validation: opt.Validation = None,
    time: opt.TimeColumn = None,
    group: opt.GroupColumn = None,
    window: Window = None,
    horizon: Horizon = None,
    row_weights: opt.RowWeights = None,
    epochs: Epochs = None,
    lr: Rate = None,
    seed: Seed = None,
    new_head: NewHead = False,
    freeze: Freeze = None,
    image_size: ImageSize = None,
    out: opt.ModelOut = None,
    force: opt.Force = False,
    resume: opt.Resume = False,
    checkpoint_every: opt.CheckpointEvery = None,
    report: ReportFile = None,
    backend: opt.BackendName = "numpy",
    precision: opt.Precision = None,
    threads: opt.Threads = None,
    json: opt.Json = False,
    plugin: opt.Plugins = None,
) -> None:
    """Train a spec, or fine-tune a model, and save the result."""
    is_model = gn.is_model_file(source)
    if image_size and not new_head:
        raise gn.GraphnetError("--image-size goes with --new-head.")
    if new_head and not (data and is_model):
        raise gn.GraphnetError("--new-head needs a saved model and its new data: MODEL DATA.")
    flags = SpecFlags(
        ignore=(*(ignore or ()), *filter(None, [row_weights])),
        text=text or None,
        task=task,
        positive=positive,
        time=time,
        group=group,
        window=window,
        horizon=horizon,
        freeze=None if freeze is None else tuple(filter(None, freeze)),
        lr=lr,
        epochs=epochs,
        seed=seed,
    )
    runtime = opt.Runtime(backend=backend, threads=threads, precision=precision)
    spec = None if is_model else flags.applied_to_spec(open_spec(source))
    if (data := data or (spec.data_path if spec else None)) is None:
        raise gn.DataError(f"there is no data to train on. Name it: graphnet train {source} DATA")
    files = DataFiles(data, target, parse_validation(validation), row_weights)

    # A saved model that is resumed with no --out goes on in its own file.
    in_place = resume and is_model
    out = out or (source if in_place else None)
    saved = None
    if spec is None:
        saved = gn.load(source, tokenizer=tokenizer, comm=gn.launched_ranks(), **runtime)
        if new_head and not (in_place and out == source):
            saved = _with_new_head(saved, files, flags, image_size)
        saved = flags.applied_to_model(saved, new_head)
        spec = saved.spec

    outcome = _outcome(spec)
    inputs = files.paths if in_place else [source, *files.paths]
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

    if saved:
        saved.layers.require_floats()
        saved.layers.require_loss()
        model = saved.rebuild(spec) if resume else saved
        parts = hold_out(model, files)
    else:
        model, parts = _compile_on(spec, files, tokenizer, runtime)
        if checkpoints.restore_encoding(model):
            parts = hold_out(model, files)

    name = model.spec.name or source.stem
    verb = "Resuming" if resume else "Training"
    note(f"{verb} {name} on {counted(parts.train.rows, 'row')}{on_ranks()}.")
    with telling_how_to_resume(checkpoints, paths.out, context.obj):
        history = _fit(model, parts, checkpoints, working, records_gradients=bool(report))
    if model.backend.ranks.is_first:
        working.move_to(paths)
    if report:
        gn.write_report(report, model, history, parts.train, parts.validation, name)
        note(f"Wrote {report}.")
    note("")

    results = [Result("trained", model, paths.out)]
    if outcome and model.backend.ranks.is_first and (unedited := paths.files[-1]).exists():
        before = Result(f"un{outcome}", gn.load(unedited, **runtime), unedited)
        results = [before, Result(outcome, model, paths.out)]
    run = {"history": history.series, "stopped_by": history.stopped_by}
    show_results(results, parts, json, extra=run | {"findings": history.findings})


def _compile_on(
    spec: gn.Spec, files: DataFiles, tokenizer: Path | None, runtime: opt.Runtime
) -> tuple[gn.Model, Holdout]:
    """A new model, whose encoding is fitted to the rows that it will train on."""
    # Faults of the backend and the spec are reported before the data is read.
    gn.Backend(runtime["backend"], threads=runtime["threads"], precision=runtime["precision"])
    if spec.loss is None:
        gn.summary(spec)  # Raises any other fault of the spec first.
        raise gn.SpecError('the spec has no loss to train on. Add one, such as "loss": "auto".')
    source = gn.open_data(spec, files.data, files.y)
    source.remarks = {}
    model = gn.compile(
        spec,
        data=source,
        validation=files.share_of(source.rows),
        tokenizer=tokenizer,
        comm=gn.launched_ranks(),
        **runtime,
    )
    examples = files.read(model, files.data, source)
    is_guessed = spec.loss == "auto" and not (spec.data and spec.data.task)
    show_data_summary(model, source.remarks, is_guessed)
    return model, hold_out(model, files, examples)


def _with_new_head(
    model: gn.Model, files: DataFiles, flags: SpecFlags, image_size: int | None
) -> gn.Model:
    spec = with_data_keys(model.spec, ignore=flags.ignore or None, text=flags.text)
    share = USUAL_SHARE if files.validation is None else files.validation
    model = (model if spec == model.spec else model.rebuild(spec)).with_head(
        files.data,
        files.y,
        task=flags.task,
        freeze=flags.freeze or (),
        lr=flags.lr,
        image_size=image_size,
        validation=share if isinstance(share, float) else None,
    )
    note(target_sentence(model, is_guessed=not flags.task))
    return model


def _fit(
    model: gn.Model,
    parts: Holdout,
    checkpoints: gn.Checkpoints,
    working: ModelPaths,
    records_gradients: bool,
) -> gn.History:
    if model.spec.train.freeze:
        graph = model.layers
        trained = sum(prod(array.dims) for array in graph.trained_arrays.values())
        every = sum(prod(array.dims) for array in graph.arrays.values() if array.trainable)
        note(f"{trained:,} of its {every:,} parameters are trained; the others are frozen.")
    start = perf_counter()
    history = model.fit(
        parts.train,
        validation=parts.validation,
        callbacks=[gn.gradient_recorder(parts.train)] if records_gradients else [],
        before_pass=lambda _: checkpoints.save_as(working.files[-1]),
        checkpoints=checkpoints,
        diagnose=True,
    )
    rule = "" if history.stopped_by in ("epochs", "steps") else f", stopped by {history.stopped_by}"
    seconds = perf_counter() - start
    note(f"{counted(model.train_state.epochs_begun, 'epoch')}{rule}; {seconds:.1f} s in all.")
    return history


def _outcome(spec: gn.Spec) -> str:
    """The word for what the passes after training make, such as "pruned"; empty if none follows."""
    words = [each.plugin.outcome for each in spec.passes if hasattr(each.plugin, "edit_model")]
    return min(words, key=lambda word: word == gn.Pass.outcome, default="")
