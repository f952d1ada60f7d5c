"""Makes the processes that mpiexec starts behave as one command."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import typer

from graphnet.cli.display import note
from graphnet.cli.sources import model_of
from graphnet.model import Model, api
from graphnet.runtime.mpi import MpiRanks, launched_ranks
from graphnet.runtime.ranks import DRY_RUN

_SHARED_COMMANDS = ("train", "prune", "evaluate")


@contextmanager
def with_one_voice() -> Iterator[None]:
    """Only the first rank prints. An error is passed on by one rank, and ends them all."""
    ranks = launched_ranks()
    if not isinstance(ranks, MpiRanks):
        yield
        return
    try:
        with ExitStack() as stack:
            if not ranks.is_first:
                nowhere = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
                stack.enter_context(redirect_stdout(nowhere))
                stack.enter_context(redirect_stderr(nowhere))
            yield
    except Exception:
        has_left = ranks.rendezvous.leave(has_failed=True)
        if has_left and ranks.rendezvous.first_to_fail != ranks.rank:
            raise SystemExit(1) from None
        if not ranks.is_first:
            note(f"On rank {ranks.rank} of {ranks.size}:")
        raise


def leave_to_first_rank(command: str | None) -> None:
    """Unless the ranks can share the command's work."""
    if command not in _SHARED_COMMANDS and not launched_ranks().is_first:
        raise typer.Exit


def load_on_ranks(file: Path, backend: str, threads: int | None) -> Model:
    return api.load(file, backend=backend, threads=threads, comm=launched_ranks())


def model_to_show(source: Path, mpi: bool) -> Model:
    """Its schedule has the all-reduces if they are asked for, or if mpiexec started this."""
    return model_of(source, comm=DRY_RUN if mpi or launched_ranks().size > 1 else None)


def on_ranks() -> str:
    """To follow a note on what is being done."""
    ranks = launched_ranks()
    return f", with {ranks.size} ranks" if ranks.size > 1 else ""
