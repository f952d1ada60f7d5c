"""Starts real MPI jobs, on this machine alone, and leaves no process behind."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}")
PATIENCE = 180  # seconds

needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and find_spec("mpi4py")), reason="needs mpi4py and mpiexec: the extra `mpi`"
)

# Shared memory between the ranks, and loopback to the launcher.
ENVIRONMENT = os.environ | {
    "HYDRA_LAUNCHER": "fork",
    "HYDRA_IFACE": "lo",
    "UCX_TLS": "self,sm",
    "FI_TCP_IFACE": "lo",
    "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
}


class Ended(NamedTuple):
    status: int
    out: str
    err: str


@contextmanager
def started(ranks, arguments, folder, hosts=None):
    launcher = [*hosts.prefix, MPIEXEC, *hosts.options] if hosts else [MPIEXEC]
    command = [*launcher, "-n", str(ranks), sys.executable, *arguments]
    environment = ENVIRONMENT | (hosts.environment if hosts else {})
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes) as job:
        try:
            yield job
        finally:
            job.kill()  # Its proxy then kills the ranks.


def ending(job):
    out, err = job.communicate(timeout=PATIENCE)
    return Ended(job.returncode, out, err)


def launch(ranks, arguments, folder):
    with started(ranks, arguments, folder) as job:
        return ending(job)
