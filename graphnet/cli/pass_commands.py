"""Makes a command of a `gn.Command`: it applies a pass to a model, with a flag for each option."""

import inspect
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer
from pydantic import ValidationError
from pydantic.fields import FieldInfo

import graphnet as gn
from graphnet.cli import options as opt
from graphnet.cli.checkpoints import telling_how_to_resume
from graphnet.cli.display import note
from graphnet.cli.holdout import (
    DataFiles,
    hold_out,
    hold_out_if_labelled,
    parse_validation,
)
from graphnet.cli.mpi import on_ranks
from graphnet.cli.outputs import check_result_path, model_paths
from graphnet.cli.results import Latencies, Result, show_results
from graphnet.cli.spec_flags import rebuilt, with_data_keys
from graphnet.text import counted


def command_function(command: type[gn.Command]) -> Callable[..., None]:
    """A function whose signature tells Typer the flags, so they cannot drift from the options."""
    of_pass = gn.lookup(gn.Pass, command.applies).model_fields

    def function(**flags: Any) -> None:
        own, options = (
            {name: value for name in fields if (value := flags.pop(name)) is not None}
            for fields in (command.model_fields, of_pass)
        )
        gn.PassSpec.of(command.applies, **options)  # A wrong option is found before data is read.
        _apply(_validated(command, own), options, **flags)

    # The first two parameters of `_apply` are not flags.
    _, _, *shared = inspect.signature(_apply).parameters.values()
    parameters = [
        *shared,
        *_flags(command.model_fields, None),
        *_flags(of_pass, f"Options of {command.applies}"),
    ]
    vars(function)["__signature__"] = inspect.Signature(parameters)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    function.__doc__ = command.__doc__
    return function


def _apply(
    command: gn.Command,
    options: dict[str, Any],
    context: typer.Context,
    model_file: opt.ModelFile,
    data: opt.Data,
    target: opt.Target = None,
    validation: opt.Validation = None,
    time: opt.TimeColumn = None,
    group: opt.GroupColumn = None,
    row_weights: opt.RowWeights = None,
    out: opt.ModelOut = None,
    force: opt.Force = False,
    resume: opt.Resume = False,
    checkpoint_every: opt.CheckpointEvery = None,
    backend: opt.BackendName = "numpy",
    threads: opt.Threads = None,
    json: opt.Json = False,
    plugin: opt.Plugins = None,
) -> None:
    name = command.applies
    files = DataFiles(data, target, parse_validation(validation), row_weights)
    outcome = gn.lookup(gn.Pass, name).outcome
    model = gn.load(model_file, backend=backend, threads=threads, comm=gn.launched_ranks())
    spec = with_data_keys(_without_pass(model.spec, name), time=time, group=group)
    model = model if spec == model.spec else rebuilt(model, spec)
    if needs_targets := gn.lookup(gn.Pass, name).needs_targets:
        model.layers.require_loss()
    inputs = [model_file, *files.paths]
    stem = f"{model_file.stem.removesuffix(f'.un{outcome}')}.{outcome}"
    paths = model_paths(out, stem, inputs, force=force, resume=resume)
    for path in command.outputs():
        check_result_path(path, inputs, force, models=paths.files)
    checkpoint = paths.unfinished.out
    if resume and not checkpoint.exists():
        raise gn.GraphnetError(f"there is no {checkpoint} to resume. To start, leave out --resume.")

    parts = hold_out(model, files) if needs_targets else hold_out_if_labelled(model, files)
    verb = "Resuming" if resume else "Running"
    note(f"{verb} {name} on {model_file}, with {counted(parts.train.rows, 'row')}{on_ranks()}.")
    apply = partial(model.apply, name, parts.train, validation=parts.validation, **options)
    checkpoints = gn.Checkpoints(checkpoint, checkpoint_every, resume)
    with telling_how_to_resume(checkpoints, paths.out, context.obj):
        edited = apply(checkpoints=checkpoints, progress=command.logs_progress or None)
        edited.save(paths.out, optimizer=False)
    if model.backend.ranks.is_first:
        checkpoint.unlink(missing_ok=True)
    with gn.blamed_on(f"command {command.registered_as!r}"):
        command.finish(edited, apply)
    for path in command.outputs():
        note(f"Wrote {path}.")
    if edited.report and not json:
        typer.echo(f"{edited.report}\n")
    results = [Result(f"un{outcome}", model, model_file), Result(outcome, edited, paths.out)]
    latencies = Latencies.reported(edited.report) if edited.report != model.report else None
    show_results(results, parts, json, latencies)


def _without_pass(spec: gn.Spec, name: str) -> gn.Spec:
    """If the pass stayed in the spec, the next training would run it again."""
    passes = tuple(entry for entry in spec.passes if entry.name != name)
    return spec if passes == spec.passes else spec.replace(passes=passes)


def _validated(command: type[gn.Command], flags: dict[str, Any]) -> gn.Command:
    try:
        return command(**flags)
    except ValidationError as error:
        first = error.errors()[0]
        flag = "".join(f"--{name}: ".replace("_", "-") for name in first["loc"][:1])
        cause = first.get("ctx", {}).get("error", first["msg"])
        raise gn.GraphnetError(f"{flag}{cause}.") from None


def _flags(fields: dict[str, FieldInfo], panel: str | None) -> Iterator[inspect.Parameter]:
    """A flag that is left out is None. The plugin checks the values, as it does in a spec."""
    for name, field in fields.items():
        has_default = field.default is not None and not field.is_required()
        text = (field.description or "") + f" By default, {field.default}." * has_default
        option = partial(typer.Option, help=text, rich_help_panel=panel)
        kinds = _types_of(field.annotation)
        flag: object
        if kinds <= {tuple, list}:
            flag = Annotated[list[str] | None, option(metavar="GLOB" if name == "nodes" else None)]
        elif kinds == {Path}:
            flag = Annotated[Path | None, option(metavar="FILE")]
        elif kinds == {bool}:
            flag = Annotated[bool | None, option()]
        else:
            parser = str if kinds == {str} else _json_or_text
            flag = Annotated[str | None, option(metavar="VALUE", parser=parser)]
        yield inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flag)


def _types_of(annotation: object) -> set[object]:
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    return {get_origin(member) or member for member in members} - {NoneType}


def _json_or_text(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text
