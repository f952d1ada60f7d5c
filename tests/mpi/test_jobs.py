"""The command line under mpiexec, and how jobs end."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import graphnet as gn
from graphnet.model.saving import files
from tests.cli.conftest import SPEC, run, write_spec
from tests.mpi.launching import launch, needs_mpi

__all__ = ["run"]

FAULTS = Path(__file__).with_name("faults.py")
TROUBLED = "train net.json pets.csv --out m.safetensors --plugin faults.py --checkpoint-every 0"


def mpiexec(ranks, line):
    return launch(ranks, ["-m", "graphnet", *line.split()], Path.cwd())


def script(*lines):
    start = [
        "import numpy as np, graphnet as gn",
        "from mpi4py.MPI import COMM_WORLD as comm",
        "model, x = gn.compile('net.json', jit=False, comm=comm), np.eye(2)",
    ]
    return launch(2, ["-c", "\n".join([*start, *lines])], Path.cwd())


@pytest.fixture
def troubled(run):
    shutil.copy(FAULTS, "faults.py")
    write_spec(nodes=[{"name": "trouble", "op": "trouble"}, *SPEC["nodes"]])

    def train(ranks, trouble, more):
        Path("trouble.txt").write_text(trouble)
        return mpiexec(ranks, f"{TROUBLED} {more}")

    return train


def steps_saved():
    state = files.read("m.safetensors").metadata["state"]  # It checks the checksum.
    return json.loads(state)["counters"]["step"]


@needs_mpi
def test_train_speaks_and_saves_once_and_equals_one_process(run):
    status, out, err = mpiexec(3, "train net.json pets.csv --json")
    assert status == 0, err
    assert err.count("Training") == err.count("with 3 ranks") == 1
    assert [path.name for path in Path().glob("*.safetensors")] == ["net.safetensors"]
    alone = run("train net.json pets.csv --json").json
    assert json.loads(out)["metrics"] == pytest.approx(alone["metrics"], rel=1e-4)
    found, expected = (gn.load(file).weights for file in ("net.safetensors", alone["file"]))
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5)


@needs_mpi
def test_an_error_on_every_rank_is_told_once(run):
    status, out, err = mpiexec(2, "train net.json absent.csv")
    assert (status, out) == (1, "")
    assert err.startswith("error: ") and err.count("\n") == 1


@needs_mpi
@pytest.mark.parametrize(
    ("trouble", "message"),
    [("raise", "On rank 1 of 2:\nerror: op 'trouble'"), ("SIGKILL", "(signal 9)")],
)
def test_trouble_on_one_rank_ends_the_job_and_spares_the_checkpoint(troubled, trouble, message):
    status, out, err = troubled(2, trouble, "--epochs 1000000")
    assert status != 0 and message in out + err
    assert steps_saved() > 0


@needs_mpi
def test_sigterm_to_one_rank_saves_the_run(troubled):
    status, _, err = troubled(2, "SIGTERM", "--epochs 1000000")
    assert status == 143
    assert err.count("Interrupted.") == 1 and f"after step {steps_saved()}," in err


@needs_mpi
def test_an_uncaught_exception_ends_the_other_ranks(run):
    status, _, err = script("assert comm.rank == 0, 'bad luck'", "model.step(x, [0, 1])")
    assert status != 0 and "bad luck" in err and "rank 1 has failed" in err


@needs_mpi
def test_a_call_on_one_rank_alone_does_not_hang(run):
    status, _, err = script("if comm.rank == 0: model.evaluate(x, [0, 1])")
    assert status != 0 and "rank 0 wants to measure the model, but rank 1 has finished" in err


@pytest.mark.parametrize("variable", ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_without_the_extra_nothing_is_trained(run, monkeypatch, variable):
    monkeypatch.setenv(variable, "4")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert run("train net.json pets.csv").refused("pip install 'graphnet-compiler[mpi]'")
    assert not list(Path().glob("*.safetensors"))


def test_the_schedule_shows_the_all_reduce_on_request(run):
    for command in "compile net.json", "render net.json --view schedule":
        assert "all_reduce" not in run(command).out
        assert run(f"{command} --mpi").out.count("all_reduce") == 1
