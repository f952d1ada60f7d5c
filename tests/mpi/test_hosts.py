"""A job on two hosts, and the loss of one."""

import json
import time
from pathlib import Path

import numpy as np
import pytest

import graphnet as gn
from tests.mpi.hosts import two_hosts
from tests.mpi.launching import PATIENCE, ending, needs_mpi, started
from tests.mpi.test_jobs import TROUBLED, run, steps_saved, troubled

__all__ = ["run", "troubled"]
pytestmark = needs_mpi


@pytest.fixture
def hosts(tmp_path):
    with two_hosts(tmp_path) as hosts:
        yield hosts


def job_on(hosts, line):
    return started(2, ["-m", "graphnet", *line.split()], Path.cwd(), hosts)


def test_training_over_tcp_equals_one_process(run, hosts):
    with job_on(hosts, "train net.json pets.csv --json") as job:
        status, out, err = ending(job)
    assert status == 0 and "with 2 ranks" in err, err
    alone = run("train net.json pets.csv --json").json
    found, expected = (gn.load(file).weights for file in (json.loads(out)["file"], alone["file"]))
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5)
    assert hosts.bytes_received() > 20_000


def test_a_killed_rank_ends_the_job_and_spares_the_checkpoint(troubled, hosts):
    Path("trouble.txt").write_text("SIGKILL")
    with job_on(hosts, f"{TROUBLED} --epochs 1000000") as job:
        status, out, err = ending(job)
    assert status != 0 and "EXIT CODE: 9" in out + err
    assert steps_saved() > 0


def test_a_host_that_falls_silent_ends_the_job(troubled, hosts):
    Path("trouble.txt").write_text("")
    hosts.environment["GRAPHNET_MPI_TIMEOUT"] = "6"
    with job_on(hosts, f"{TROUBLED} --epochs 1000000") as job:
        deadline = time.monotonic() + PATIENCE
        while not Path("m.safetensors").exists():
            assert job.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        hosts.unplug_second()
        status, _, err = ending(job)
    assert status != 0 and "waited 6 s" in err and "--resume" in err, err
    assert steps_saved() > 0
