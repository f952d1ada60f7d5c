"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import graphnet as gn
from graphnet.cli.inputs import require_model, require_spec_or_model


def _load_plugins(files: list[Path] | None) -> None:
    for file in files or ():
        gn.load_plugins(file)


def named(target: list[str] | None) -> str | list[str] | None:
    """What `--target` gave, as a model takes it for `y`."""
    return target[0] if target and len(target) == 1 else target or None


_DATA_HELP = (
    "A table (CSV, Parquet, xlsx), a .npy or .npz file, or a folder of images or IDX files."
)

Source = Annotated[
    Path,
    Argument(metavar="SPEC", callback=require_spec_or_model, help="A JSON spec, or a saved model."),
]
ModelFile = Annotated[
    Path, Argument(metavar="MODEL", callback=require_model, help="A saved model.")
]
Data = Annotated[Path, Argument(metavar="DATA", help=_DATA_HELP)]
OptionalData = Annotated[
    Path | None, Argument(metavar="DATA", help=f"{_DATA_HELP} Left out, the spec's own.")
]

Target = Annotated[
    list[str] | None, Option(metavar="COL", help="The column to predict. May be repeated.")
]
Task = Annotated[
    Literal["classes", "numbers"] | None,
    Option(help='What the target holds, for a loss that is "auto". Left out, the data tells.'),
]
TextColumns = Annotated[
    list[str] | None,
    Option("--text", metavar="COL", help="The column of text; twice for a pair. Left out, found."),
]
TokenizerFile = Annotated[
    Path | None,
    Option(metavar="FILE.json", help="A tokenizer.json for the model to hold, to read text."),
]
Ignore = Annotated[
    list[str] | None, Option(metavar="COL", help="A column to leave out. May be repeated.")
]
Validation = Annotated[
    str | None,
    Option(
        metavar="FILE|SHARE",
        help="Data to validate on, or the share to hold out; 0 for none. "
        "Left out, the model's saved split, or else a tenth.",
    ),
]
TimeColumn = Annotated[
    str | None, Option("--time", metavar="COL", help="Hold out the latest rows, by this column.")
]
GroupColumn = Annotated[
    str | None, Option("--group", metavar="COL", help="Hold out whole groups, by this column.")
]
RowWeights = Annotated[
    str | None, Option(metavar="COL", help="A column that holds a factor on each row's loss.")
]
ModelOut = Annotated[
    Path | None, Option(metavar="MODEL", help="Where to save. Left out, a free name is chosen.")
]
Resume = Annotated[bool, Option("--resume", help="Go on with the run that --out holds.")]
CheckpointEvery = Annotated[
    float | None, Option(min=0, metavar="SECONDS", help="Left out, 5; more if saving is slow.")
]
Force = Annotated[bool, Option("--force", help="Replace existing files.")]
BackendName = Annotated[str, Option(metavar="NAME", help="numpy for the CPU, or cupy for a GPU.")]
Threads = Annotated[
    int | None, Option(min=1, metavar="N", help="The most to use. Left out, the usable cores.")
]
Precision = Annotated[
    str | None,
    Option(metavar="TYPE", help="bfloat16 lets products round their factors, if that is faster."),
]
Mpi = Annotated[bool, Option("--mpi", help="The schedule under MPI, with its all-reduces.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Plugins = Annotated[
    list[Path] | None,
    Option(
        metavar="FILE.py",
        exists=True,
        dir_okay=False,
        callback=_load_plugins,
        help="Run this file first, for the plugins that it registers. May be repeated.",
    ),
]
