"""Makes the processes that mpiexec starts behave as one command."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import typer

import graphnet as gn
from graphnet.cli.display import note
from graphnet.cli.inputs import model_of


@contextmanager
def output_from_first_rank() -> Iterator[None]:
    """Only the first rank prints. An error is passed on by one rank, and ends them all."""
    ranks = gn.launched_ranks()
    try:
        with ExitStack() as stack:
            if not ranks.is_first:
                nowhere = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
                stack.enter_context(redirect_stdout(nowhere))
                stack.enter_context(redirect_stderr(nowhere))
            yield
    except Exception:
        if not ranks.fail():
            raise SystemExit(1) from None
        if not ranks.is_first:
            note(f"On rank {ranks.rank} of {ranks.size}:")
        raise


def leave_to_first_rank() -> None:
    """For a command whose work the ranks cannot share."""
    if not gn.launched_ranks().is_first:
        raise typer.Exit


def load_on_ranks(
    file: Path,
    backend: str,
    threads: int | None,
    tokenizer: Path | None = None,
    precision: str | None = None,
) -> gn.Model:
    return gn.load(
        file,
        tokenizer=tokenizer,
        backend=backend,
        threads=threads,
        comm=gn.launched_ranks(),
        precision=precision,
    )


def model_to_show(source: Path, mpi: bool) -> gn.Model:
    """Its schedule has the all-reduces if they are asked for, or if mpiexec started this."""
    return model_of(source, comm=gn.Ranks(shares_rows=mpi or gn.launched_ranks().size > 1))


def on_ranks() -> str:
    """To follow a note on what is being done."""
    ranks = gn.launched_ranks()
    return f", with {ranks.size} ranks" if ranks.size > 1 else ""
