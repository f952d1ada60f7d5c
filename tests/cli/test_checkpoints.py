import shlex
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import graphnet as gn
from tests.cli.conftest import SPEC, write_spec
from tests.model.support import bits

LINE = "train net.json pets.csv --out m.safetensors"
ENDLESS = f"{LINE} --epochs 1000000 --checkpoint-every 0"
DIES_AS_IT_SAVES = "import os\nos.fsync = lambda _: os.kill(os.getpid(), 9)"


def start(line):
    def prepare():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell's background jobs ignore it.

    command = [sys.executable, "-m", "graphnet", *shlex.split(line)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=prepare)


@contextmanager
def room_for(most_bytes):
    """The system refuses to make a file any larger."""
    resource = pytest.importorskip("resource", reason="Windows lacks what this test needs")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def signalled_after_a_save(line, number):
    """The exit status, and what was said."""
    path = Path("m.safetensors")
    before = path.exists() and path.read_bytes()
    with start(line) as process:
        try:
            while process.poll() is None and (path.exists() and path.read_bytes()) == before:
                time.sleep(0.01)
            process.send_signal(number)
            said = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    return process.returncode, said


def drafts():
    return list(Path().glob(".*.tmp"))


@pytest.mark.posix
def test_a_run_outlasts_signals_kills_and_a_full_disk(run):
    settings = {"optimizer": {"name": "nadam"}, "batch_size": 8}
    nodes = [SPEC["nodes"][0] | {"units": 300}, SPEC["nodes"][1]]  # far larger than the data
    write_spec(nodes=nodes, passes=[{"pass": "dropout", "rate": 0.2}], train=settings)

    status, said = signalled_after_a_save(f"{ENDLESS} --force", signal.SIGINT)
    assert status == 130 and "Interrupted. Saved m.safetensors, after step" in said
    again = said.splitlines()[-1].removeprefix("  graphnet ")
    assert again == f"{ENDLESS} --resume"

    Path("dies.py").write_text(DIES_AS_IT_SAVES)
    with start(f"{again} --plugin dies.py") as process:
        assert process.wait() == -signal.SIGKILL
    assert len(drafts()) == 1

    status, said = signalled_after_a_save(again, signal.SIGTERM)
    counters = gn.load("m.safetensors").train_state
    assert status == 143 and f"after step {counters.step:,}," in said and not drafts()

    saved, total = Path("m.safetensors").read_bytes(), f"--epochs {counters.epoch + 2} --json"
    with room_for(len(saved) // 2):
        full = run(f"{LINE} {total} --resume --checkpoint-every 0")
    assert full.status == 1 and full.err.count("The run goes on") == 1
    assert full.err.endswith("error: cannot write m.safetensors: File too large.\n")
    assert Path("m.safetensors").read_bytes() == saved and not drafts()

    resumed, whole = run(f"{LINE} {total} --resume"), run(f"train net.json pets.csv {total}")
    assert resumed.json["history"] == whole.json["history"]
    assert bits(gn.load("m.safetensors")) == bits(gn.load(whole.json["file"]))


def test_a_pruned_run_is_lengthened_from_the_unpruned_model(run):
    write_spec(passes=[{"pass": "obd", "remove": 0.5, "retrain_epochs": 0}])
    whole = run("train net.json pets.csv --epochs 2 --json").json
    run("train net.json pets.csv --epochs 1")
    for flags in "--epochs 2", "":  # The second time, nothing is left to do.
        assert (
            run(f"train net.json pets.csv {flags} --resume --json").json["file"]
            == "net-2.safetensors"
        )
        assert bits(gn.load("net-2.safetensors")) == bits(gn.load(whole["file"]))


def test_a_checkpoint_may_stand_for_its_spec(run):
    run(f"{LINE} --epochs 1")
    result = run("train m.safetensors pets.csv --resume --epochs 3 --json").json
    assert (result["file"], len(result["history"]["loss"])) == ("m.safetensors", 3)


@pytest.mark.parametrize("change", ["data", "node 'hidden'"])
def test_changed_data_or_nodes_are_refused(run, change):
    assert run(f"{LINE} --resume").refused("there is no m.safetensors to resume")
    run(f"{LINE} --epochs 1")
    if change == "data":
        Path("pets.csv").write_text(Path("pets.csv").read_text().replace("dog", "fox"))
    else:
        write_spec(nodes=[SPEC["nodes"][0] | {"units": 5}, SPEC["nodes"][1]])
    result = run(f"{LINE} --resume")
    assert result.status == 1 and f"the {change} has changed" in result.err


def test_a_signal_that_a_library_turns_into_its_own_error_still_saves_the_run(tmp_path):
    def disguise(model, history):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt as error:
            raise RuntimeError("the library's own words") from error

    net = gn.Builder()
    net.dense(net.input("x", [1]), units=1)
    model, path = gn.compile(net.spec(loss="mse"), jit=False), tmp_path / "run.safetensors"
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit([[1.0]], [[2.0]], callbacks=[disguise], checkpoints=gn.Checkpoints(path))
    finally:
        signal.signal(signal.SIGINT, before)
    assert gn.load(path).train_state.step == 1
