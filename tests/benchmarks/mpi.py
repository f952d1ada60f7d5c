"""Measure what MPI adds to a training step: mpiexec -n 2 python -m tests.benchmarks.mpi [NAME...]

A time is the best of many short runs of the loop inside `fit`. Each rank has one core.
"""

import os
import sys
from functools import partial
from math import log2
from time import perf_counter, thread_time
from typing import NamedTuple

import numpy as np
from mpi4py.MPI import COMM_WORLD

import graphnet as gn
from graphnet.runtime import RUNTIME_PARAMS, ranks_of
from graphnet.runtime.ranks import DRY_RUN

from .report import duration, machine, print_table, times
from .workloads import Workload, workloads

NAMES = ["tabular", "lenet300", "deep", "lenet5"]
SECONDS, FEWEST_REPEATS = 0.3, 5
HOSTS = 8, 64
# What the estimates assume: the seconds that a message takes, and the bytes a second of a link.
NETWORKS = {"InfiniBand": (2e-6, 12.5e9), "Ethernet": (30e-6, 1.25e9)}

CORES = sorted(os.sched_getaffinity(0))
ranks = ranks_of(COMM_WORLD)


class Cost(NamedTuple):
    name: str
    sizes: list[int]  # of each all-reduce, in bytes
    step: float  # in one process
    pausing: float  # to leave machine code and pack the buffers
    reducing: float


def best_time(work, clock=perf_counter) -> float:
    """Of the slowest rank. The first call compiles."""
    work()
    found = []
    while len(found) < FEWEST_REPEATS or sum(found) < SECONDS:
        ranks.largest("start", 0)
        start = clock()
        work()
        found.append(ranks.largest("stop", clock() - start))
    return min(found)


def step_time(workload: Workload, clock=perf_counter, threads=1, comm=None) -> float:
    """Ranks that have no part in it sleep."""
    os.sched_setaffinity(0, CORES if threads > 1 else [CORES[ranks.rank % len(CORES)]])
    model, rows = gn.compile(workload.spec, threads=threads, comm=comm), workload.rows
    data = model.dataset(*(x.reshape(-1, *x.shape[2:]) for x in workload.data()))
    executable = model._trainer.executable(data, rows)
    frames = np.array([tuple(model._trainer.next_params(rows))] * workload.batches, RUNTIME_PARAMS)
    work = partial(executable.run_batches, data.feeds(), np.arange(data.rows), frames)
    takes_part = ranks.is_first or comm is ranks
    return best_time(work if takes_part else lambda: None, clock) / len(frames)


def cost_of(workload: Workload) -> Cost:
    steps = gn.compile(workload.spec, comm=DRY_RUN).schedule.kernels
    buffers = [np.zeros(step.shape, np.float32) for step in steps if step.all_reduces]
    whole, cut = (step_time(workload, thread_time, comm=comm) for comm in (None, DRY_RUN))
    reducing = best_time(lambda: [ranks.all_reduce(buffer, "sum") for buffer in buffers])
    return Cost(workload.name, [x.nbytes for x in buffers], whole, max(cut - whole, 0), reducing)


def cost_row(cost: Cost) -> dict[str, str]:
    return {
        "network": cost.name,
        "all-reduces": str(len(cost.sizes)),
        "kB": f"{sum(cost.sizes) / 1e3:,.0f}",
        "step without MPI": duration(cost.step),
        "pausing and packing": duration(cost.pausing),
        f"reducing, {ranks.size} ranks": duration(cost.reducing),
    }


def estimated_row(cost: Cost) -> dict[str, str]:
    row = {"network": cost.name}
    for network, (latency, bandwidth) in NETWORKS.items():
        for hosts in HOSTS:
            on_the_wire = sum(
                2 * log2(hosts) * latency + 2 * (hosts - 1) / hosts * size / bandwidth
                for size in cost.sizes
            )
            step = cost.step + cost.pausing + cost.reducing + on_the_wire
            speedup = hosts * cost.step / step
            row[f"{network}, {hosts}"] = f"{duration(on_the_wire)}, {speedup:.1f}×"
    return row


def race_row(workload: Workload) -> dict[str, str]:
    alone = step_time(workload)
    return {
        "network": workload.name,
        f"{ranks.size} threads": times(alone / step_time(workload, threads=ranks.size)),
        f"{ranks.size} ranks": times(alone / step_time(workload, comm=ranks)),
    }


def main() -> None:
    if ranks.size < 2:
        sys.exit(__doc__)
    heading = machine()
    chosen = [workloads()[name] for name in sys.argv[1:] or NAMES]
    chosen = [each.with_rows(each.rows, max(each.batches // 32, 1)) for each in chosen]
    costs, races = list(map(cost_of, chosen)), list(map(race_row, chosen))
    if ranks.is_first:
        print(heading)
        print_table("Measured: what a step costs.", map(cost_row, costs))
        print_table("Measured, and true only on a quiet machine: speed over one core's.", races)
        print_table("Estimated: time on the wire, and speed-up.", map(estimated_row, costs))


if __name__ == "__main__":
    main()
