"""Runs scenarios.py under mpiexec, once for each number of ranks."""

from functools import cache

import pytest

from tests.mpi.launching import launch, needs_mpi
from tests.mpi.scenarios import SCENARIOS

pytestmark = needs_mpi


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    arguments = ["-m", "tests.mpi.scenarios"]
    return cache(lambda ranks: launch(ranks, arguments, tmp_path_factory.mktemp("job")))


@pytest.mark.parametrize(
    ("name", "ranks"), [(name, size) for name, (_, sizes) in SCENARIOS.items() for size in sizes]
)
def test_scenario(job, name, ranks):
    status, out, err = job(ranks)
    if f"{name} skipped" in out:
        pytest.skip("emulating a GPU needs g++")
    assert (out.count(f"{name} passed"), status) == (ranks, 0), err
