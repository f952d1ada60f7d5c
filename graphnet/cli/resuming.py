"""What `train` adds to checkpoints: where a run goes on from, and how to say so."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from graphnet.cli.display import note
from graphnet.errors import GraphnetError
from graphnet.model import Checkpoints
from graphnet.spec import Spec
from graphnet.train.interrupts import INTERRUPTIONS


def resumed(spec: Spec, paths: Sequence[Path], has_length: bool) -> tuple[Spec, Path]:
    """The spec with the length that the run is to have, and the file that it goes on from.

    An unfinished run keeps its length, unless one was given. One that has been pruned and is
    now to be longer goes on from the unpruned model.
    """
    path, unpruned = paths[0], paths[-1]
    if not path.exists():
        raise GraphnetError(f"there is no {path} to resume. To start the run, leave out --resume.")
    status = Checkpoints.status(path)
    if not has_length and (status.passes_begun or not status.is_over):
        length = {key: status.train.given().get(key) for key in ("epochs", "steps")}
        spec = spec.replace(train=spec.train.replace(**length))
    goes_back = status.passes_begun and not status.state.has_finished(spec.train)
    return spec, unpruned if goes_back else path


@contextmanager
def telling_how_to_resume(checkpoints: Checkpoints, arguments: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except (*INTERRUPTIONS, GraphnetError) as error:
        is_interrupted = isinstance(error, INTERRUPTIONS)
        if checkpoints.position:
            opening = "Interrupted. Saved" if is_interrupted else "The last checkpoint is"
            note(f"{opening} {checkpoints.path}, {checkpoints.position}. To go on:")
            note(f"  {_command(arguments, checkpoints)}")
        elif is_interrupted:
            note("Interrupted before the first step, so nothing was saved.")
        raise


def _command(arguments: Sequence[str], checkpoints: Checkpoints) -> str:
    words = [word for word in arguments if word not in ("--force", "--resume")]
    if not any(word.partition("=")[0] == "--out" for word in words):
        words += ["--out", str(checkpoints.path)]
    return shlex.join(["graphnet", *words, "--resume"])
