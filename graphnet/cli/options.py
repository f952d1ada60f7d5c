"""The arguments and options that several commands share."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal, TypedDict

from typer import Argument, Option

import graphnet as gn
from graphnet.cli.inputs import require_model, require_spec_or_model

# The groups in which --help lists the options.
DATA, FILES = "Data", "Files"
_data = partial(Option, rich_help_panel=DATA)
_files = partial(Option, rich_help_panel=FILES)


class Runtime(TypedDict):
    """The flags that say how a model runs, as keywords of `gn.compile` and `gn.load`."""

    backend: str
    threads: int | None
    precision: str | None


def _load_plugins(files: list[Path] | None) -> None:
    for file in files or ():
        gn.load_plugins(file)


def target_columns(target: list[str] | None) -> str | list[str] | None:
    """What `--target` gave, as a model takes it for `y`."""
    return target[0] if target and len(target) == 1 else target or None


_DATA_HELP = (
    "A table (CSV, Parquet, xlsx), a .npy or .npz file, or a folder of images or IDX files."
)

Source = Annotated[
    Path,
    Argument(
        metavar="SPEC",
        callback=require_spec_or_model,
        help="A JSON spec, the name of a template such as tabular, or a saved model.",
    ),
]
ModelFile = Annotated[
    Path, Argument(metavar="MODEL", callback=require_model, help="A saved model.")
]
Data = Annotated[Path, Argument(metavar="DATA", help=_DATA_HELP)]
OptionalData = Annotated[
    Path | None, Argument(metavar="DATA", help=f"{_DATA_HELP} By default, the spec's own.")
]

Target = Annotated[
    list[str] | None, _data(metavar="COL", help="The column to predict. May be repeated.")
]
Task = Annotated[
    Literal["classes", "numbers"] | None,
    _data(help='What the target holds, for a loss that is "auto". By default the data decides.'),
]
TextColumns = Annotated[
    list[str] | None,
    _data("--text", metavar="COL", help="The column of text, or twice for a pair."),
]
TokenizerFile = Annotated[
    Path | None,
    _data(metavar="FILE.json", help="A tokenizer.json for the model to hold, to read text."),
]
Ignore = Annotated[
    list[str] | None, _data(metavar="COL", help="A column to leave out. May be repeated.")
]
Validation = Annotated[
    str | None,
    _data(
        metavar="FILE|SHARE",
        help="Data to validate on, or the share to hold out; 0 for none. "
        "By default, the model's saved split, or else a tenth.",
    ),
]
TimeColumn = Annotated[
    str | None, _data("--time", metavar="COL", help="Hold out the latest rows, by this column.")
]
GroupColumn = Annotated[
    str | None, _data("--group", metavar="COL", help="Hold out whole groups, by this column.")
]
RowWeights = Annotated[
    str | None, _data(metavar="COL", help="A column that holds a factor on each row's loss.")
]
ModelOut = Annotated[
    Path | None, _files(metavar="MODEL", help="Where to save. By default, under a free name.")
]
Resume = Annotated[bool, _files("--resume", help="Go on with the run that --out holds.")]
CheckpointEvery = Annotated[
    float | None,
    _files(
        min=0, metavar="SECONDS", help="How often to save. By default 5, or more if saving is slow."
    ),
]
Force = Annotated[bool, _files("--force", help="Replace existing files.")]
BackendName = Annotated[str, Option(metavar="NAME", help="numpy for the CPU, or cupy for a GPU.")]
Threads = Annotated[
    int | None, Option(min=1, metavar="N", help="The most threads to use. By default, all cores.")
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
