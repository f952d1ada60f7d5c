"""The commands export and import, for ONNX files and native libraries."""

from pathlib import Path
from typing import Annotated

import typer

import graphnet as gn
from graphnet.cli import options as opt
from graphnet.cli.display import note, show_json
from graphnet.cli.outputs import check_result_path, model_paths
from graphnet.files import LIBRARY_SYSTEMS
from graphnet.text import counted

_NUMBERS = "N[,N...]"


def export(
    model_file: opt.ModelFile,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A native library if it ends in .so, .dylib, .dll, .wasm or .o, and else ONNX. "
            "By default, the model's own name with .onnx.",
        ),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="A library's processor and system, such as x86-64-v3 or arm64-linux.",
        ),
    ] = None,
    size: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=N", help="Fix a library's named size. May be repeated."),
    ] = None,
    max_size: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=N", help="Limit a library's named size. May be repeated."),
    ] = None,
    precision: opt.Precision = None,
    force: opt.Force = False,
    json: opt.Json = False,
    plugin: opt.Plugins = None,
) -> None:
    """Write a model as ONNX, or as a native library with a C header."""
    out = out or Path(f"{model_file.stem}.onnx")
    check_result_path(out, [model_file], force)
    written = {"file": out}
    if out.suffix.lower() in LIBRARY_SYSTEMS:
        written["header"] = out.with_suffix(".h")
        check_result_path(written["header"], [model_file], force)
        sizes, limits = _sizes("--size", size), _sizes("--max-size", max_size)
        model = gn.load(model_file, precision=precision)
        model.to_library(out, target, sizes=sizes, max_sizes=limits)
    elif target or size or max_size or precision:
        raise gn.GraphnetError(
            "--target, --size, --max-size and --precision are for a native library, whose --out "
            f"ends in {', '.join(LIBRARY_SYSTEMS)}."
        )
    else:
        gn.load(model_file).to_onnx(out)
    if json:
        show_json({**written, "bytes": out.stat().st_size})
    else:
        note(f"Wrote {' and '.join(map(str, written.values()))}.")


def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE.onnx", help="The model.")],
    out: opt.ModelOut = None,
    divide: Annotated[
        str | None,
        typer.Option(metavar=_NUMBERS, help="Divide the input by this: one, or one a channel."),
    ] = None,
    mean: Annotated[str | None, typer.Option(metavar=_NUMBERS, help="Then subtract this.")] = None,
    std: Annotated[str | None, typer.Option(metavar=_NUMBERS, help="Then divide by this.")] = None,
    loss: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default, one that suits the output.")
    ] = None,
    size: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=N", help="Fix a size that the file leaves open. May be repeated."
        ),
    ] = None,
    tokenizer: opt.TokenizerFile = None,
    force: opt.Force = False,
    json: opt.Json = False,
    plugin: opt.Plugins = None,
) -> None:
    """Read an ONNX file as a model, and print its spec."""
    path = model_paths(out, file.stem, [file], force=force).out
    model = gn.from_onnx(
        file,
        divide=_numbers("--divide", divide),
        mean=_numbers("--mean", mean),
        std=_numbers("--std", std),
        loss=loss,
        sizes=_sizes("--size", size),
        tokenizer=tokenizer,
    )
    model.save(path, optimizer=False)
    parameters = model.costs.parameters
    if json:
        show_json({"file": path, "parameters": parameters, "spec": model.spec.to_dict()})
        return
    typer.echo(model.spec.to_json(), nl=False)
    if loss is None and model.spec.losses:
        chosen = " and ".join(each.op for each in model.spec.losses)
        note(f"The loss is {chosen}, to judge by the output. --loss names another.")
    note(f"Wrote {path}, with {counted(parameters, 'parameter')}.")


def _sizes(flag: str, texts: list[str] | None) -> dict[str, int]:
    sizes = {}
    for text in texts or ():
        name, _, number = text.rpartition("=")
        if not (name and number.strip().isdecimal()):
            raise gn.GraphnetError(
                f"{flag} needs a name and a number, as in time=128, not {text!r}."
            )
        sizes[name.strip()] = int(number)
    return sizes


def _numbers(flag: str, text: str | None) -> float | list[float] | None:
    if text is None:
        return None
    try:
        return list(map(float, text.split(","))) if "," in text else float(text)
    except ValueError:
        raise gn.GraphnetError(
            f"{flag} needs a number, or one for each channel as in 0.5,0.4,0.3, not {text!r}."
        ) from None
