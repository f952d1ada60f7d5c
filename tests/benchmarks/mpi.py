"""Measure what MPI adds to a training step: mpiexec -n 2 python -m tests.benchmarks.mpi [NAME...]

Each rank has one thread. A time is the best of many short runs of the loop inside `fit`.
"""

import sys
import time
from functools import partial
from math import log2

import numpy as np
from mpi4py.MPI import COMM_WORLD as comm

import graphnet as gn
from graphnet.backends import FRAMES
from graphnet.training.steps import next_frame

from .report import duration, machine, print_table, times
from .workloads import Workload, workloads

NAMES = ["tabular", "lenet300", "deep", "lenet5"]
SECONDS, FEWEST_REPEATS = 1.5, 5
HOSTS = 8, 64
# What the estimates assume: the seconds that a message takes, and the bytes a second of a link.
NETWORKS = {"InfiniBand": (2e-6, 12.5e9), "Ethernet": (30e-6, 1.25e9)}


def best_time(ranks, work) -> float:
    """Of the slowest rank. The first call compiles."""
    work()
    found = []
    while len(found) < FEWEST_REPEATS or sum(found) < SECONDS:
        ranks.largest("start", 0)
        start = time.perf_counter()
        work()
        found.append(ranks.largest("stop", time.perf_counter() - start))
    return min(found)


def step_time(ranks, workload: Workload, takes_part=True, threads=1, comm=None) -> float:
    model = gn.compile(workload.spec, threads=threads, comm=comm)
    x, y = (array.reshape(-1, *array.shape[2:]) for array in workload.data())
    core, rows = model.core, workload.rows
    data = core.intake.examples(x, y)
    executable = core.programs.with_loss("training", data).executable(rows)
    frames = np.array([tuple(next_frame(core, rows))] * workload.batches, FRAMES)
    work = partial(executable.run_batches, data.feeds(), np.arange(data.rows), frames)
    return best_time(ranks, work if takes_part else lambda: None) / len(frames)


def measure(workload: Workload) -> dict:
    workload = workload.with_rows(workload.rows, max(workload.batches // 32, 1))
    model = gn.compile(workload.spec, comm=comm)
    ranks = model.backend.ranks
    buffers = [np.zeros(x.shape, np.float32) for x in model.schedule.steps if x.all_reduces]
    share = workload.with_rows(workload.rows // comm.size, workload.batches)
    return {
        "name": workload.name,
        "sizes": [buffer.nbytes for buffer in buffers],
        "one core": step_time(ranks, workload, ranks.is_first),
        "threads": step_time(ranks, workload, ranks.is_first, threads=comm.size),
        "share": step_time(ranks, share),
        "ranks": step_time(ranks, workload, comm=comm),
        "all-reduces": best_time(ranks, lambda: [ranks.all_reduce(x, "sum") for x in buffers]),
    }


def measured_row(found: dict) -> dict[str, str]:
    return {
        "network": found["name"],
        "all-reduces": f"{len(found['sizes'])}, {sum(found['sizes']) / 1e3:,.0f} kB",
        "1 core": duration(found["one core"]),
        f"{comm.size} threads": duration(found["threads"]),
        f"{comm.size} ranks": duration(found["ranks"]),
        "speed-up": times(found["one core"] / found["ranks"]),
        "added by MPI": duration(found["ranks"] - found["share"]),
        "of that, in all-reduces": duration(found["all-reduces"]),
    }


def estimated_row(found: dict) -> dict[str, str]:
    row = {"network": found["name"]}
    for network, (latency, bandwidth) in NETWORKS.items():
        for hosts in HOSTS:
            on_the_wire = sum(
                2 * log2(hosts) * latency + 2 * (hosts - 1) / hosts * size / bandwidth
                for size in found["sizes"]
            )
            step = found["one core"] + max(found["ranks"] - found["share"], 0) + on_the_wire
            row[f"{network}, {hosts}"] = f"{hosts * found['one core'] / step:.1f}×"
    return row


def main() -> None:
    if comm.size < 2:
        sys.exit(__doc__)
    found = [measure(workloads()[name]) for name in sys.argv[1:] or NAMES]
    if comm.rank == 0:
        print(machine())
        print_table("Measured: the time of a step.", map(measured_row, found))
        print_table(
            "Estimated: rows a second on so many hosts, over one's.", map(estimated_row, found)
        )


if __name__ == "__main__":
    main()
