"""Where a command keeps its checkpoints, and how it resumes from them."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import graphnet as gn
from graphnet.cli.display import note
from graphnet.cli.outputs import ModelPaths
from graphnet.interrupts import INTERRUPTIONS


def working_paths(paths: ModelPaths, resume: bool) -> ModelPaths:
    """Where `train` saves as it goes. A finished model is replaced only by a run that ends well."""
    if not paths.existing:
        return paths
    in_place = resume and _latest(paths) == paths and not _saved_run(paths.out).is_over
    return paths if in_place else paths.unfinished


def resumed(spec: gn.Spec, paths: ModelPaths, has_length: bool) -> tuple[gn.Spec, Path]:
    """The spec with the length that the run is to have, and the file that it goes on from.

    An unfinished run keeps its length, unless one was given. One that a pass has edited and that
    is now to be longer goes on from the model before that pass.
    """
    latest = _latest(paths)
    run = _saved_run(latest.out)
    if not has_length and (run.passes_begun or not run.is_over):
        length = {key: run.train.given().get(key) for key in ("epochs", "steps")}
        spec = spec.replace(train=spec.train.replace(**length))
    if run.passes_begun and not run.state.has_finished(spec.train):
        unedited = latest.files[-1]
        return spec, unedited if unedited.exists() else paths.files[-1]
    return spec, latest.out


@contextmanager
def telling_how_to_resume(
    checkpoints: gn.Checkpoints, out: Path, arguments: Sequence[str]
) -> Iterator[None]:
    """If the run is cut off, prints the command that resumes it.

    `arguments` are those of the running command, and `out` is where its result goes.
    """
    try:
        yield
    except (*INTERRUPTIONS, gn.GraphnetError) as error:
        is_interrupted = isinstance(error, INTERRUPTIONS)
        if checkpoints.position:
            if out != checkpoints.path and out.exists():
                note(f"{out} is as it was.")
            opening = "Interrupted. Saved" if is_interrupted else "The last checkpoint is"
            note(f"{opening} {checkpoints.path}, {checkpoints.position}. To go on:")
            note(f"  {_resuming_command(arguments, out)}")
        elif is_interrupted:
            note("Interrupted before there was anything new to save.")
        raise


def _latest(paths: ModelPaths) -> ModelPaths:
    return paths.unfinished if paths.unfinished.out.exists() else paths


def _saved_run(path: Path) -> gn.RunStatus:
    if not path.exists():
        raise gn.GraphnetError(
            f"there is no {path} to resume. To start the run, leave out --resume."
        )
    return gn.Checkpoints.status(path)


def _resuming_command(arguments: Sequence[str], out: Path) -> str:
    words = [word for word in arguments if word not in ("--force", "--resume")]
    if not any(word.partition("=")[0] == "--out" for word in words):
        words += ["--out", str(out)]
    return shlex.join(["graphnet", *words, "--resume"])
