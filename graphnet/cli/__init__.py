"""The `graphnet` command. Results go to standard output, and all else to standard error."""

import sys
from collections.abc import Sequence

from graphnet.interrupts import exit_on_signals


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs one command, by default the process's own, and raises `SystemExit` with its status."""
    with exit_on_signals():
        # Importing takes a moment, in which Ctrl-C must be as quiet as at any other.
        from graphnet.cli.app import run

        run(sys.argv[1:] if arguments is None else arguments)
