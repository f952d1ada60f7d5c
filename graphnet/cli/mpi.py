"""Makes the processes that mpiexec starts behave as one command."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import typer

import graphnet as gn
from graphnet.cli.display import note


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
    """Ends all ranks but the first, for a command whose work they cannot share."""
    if not gn.launched_ranks().is_first:
        raise typer.Exit


def on_ranks() -> str:
    """The end of a progress message, which counts the ranks if there are several."""
    ranks = gn.launched_ranks()
    return f", with {ranks.size} ranks" if ranks.size > 1 else ""
