import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import pytest

from graphnet.interrupts import exit_on_signals


@pytest.fixture(autouse=True)
def in_the_foreground():
    """A shell's background jobs ignore Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cleans_up_and_sets_the_status_whatever_a_library_makes_of_it(number, tmp_path):
    before = signal.getsignal(number)
    with (
        pytest.raises(SystemExit) as exit,
        exit_on_signals(),
        tempfile.TemporaryDirectory(dir=tmp_path),
    ):
        try:
            signal.raise_signal(number)
        except BaseException:
            signal.raise_signal(signal.SIGINT)  # The second one is ignored.
            raise RuntimeError("Query interrupted") from None
    assert exit.value.code == 128 + number
    assert not list(tmp_path.iterdir()) and signal.getsignal(number) is before


def test_ctrl_c_during_start_up_is_quiet():
    code = """
import signal, sys
sys.addaudithook(lambda event, x: event == "import" and x[0] == "numpy" and signal.raise_signal(2))
from graphnet.cli import main
main(["schema"])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")


def test_a_signal_that_is_swallowed_comes_again():
    naps = 0
    with pytest.raises(SystemExit) as exit, exit_on_signals():
        with suppress(SystemExit):
            signal.raise_signal(signal.SIGTERM)
        for naps in range(1, 1001):  # noqa: B007
            time.sleep(0.01)
    assert exit.value.code == 143 and naps < 1000
