"""Races contenders, each in a process of its own: first agreement, then times."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from unittest import mock

import numpy as np

from . import measure
from .contenders import Weights
from .contenders.with_graphnet import starting_weights
from .workloads import Workload

Processes = dict[str, ProcessPoolExecutor]

# As shares of the largest value. The first loss differs by rounding alone. Adam then moves a weight
# by the whole learning rate however small its gradient, which magnifies that rounding in the later
# ones. Convolutions' gradients are the longest sums: there PyTorch and JAX drift up to 1e-3 apart.
TOLERANCE = 1e-4
FIRST_LOSS_TOLERANCE = 1e-5
CONVOLUTIONAL_TOLERANCE = 5e-3
BFLOAT16_TOLERANCE = 2e-2  # A factor has 8 bits, and autocast rounds the logits too.

ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "false"}
ENVIRONMENT |= {"GRAPHNET_CACHE": ""}
CACHE_VARIABLES = "TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "XDG_CACHE_HOME"
# glibc otherwise returns large tensors to the kernel, and the peers fault them in every step.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}
SETTLING_SECONDS = 0.15  # for the last contender's threads to stop spinning


class VoidRaceError(Exception):
    """The contenders did different work, so their times cannot be compared."""


@dataclass(frozen=True)
class Times:
    batch: dict[str, float]  # each contender's seconds for one, once warm
    start: dict[str, float]  # and from the spec to the end of the first


@contextmanager
def fresh_process(allocator: dict[str, str] = KEEP_MEMORY) -> Iterator[ProcessPoolExecutor]:
    """One with no other library's threads about, and nothing compiled beforehand."""
    with (
        tempfile.TemporaryDirectory() as empty,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        variables = ENVIRONMENT | allocator | dict.fromkeys(CACHE_VARIABLES, empty)
        with mock.patch.dict(os.environ, variables):
            process.submit(os.getpid).result()  # starts it
        yield process


@contextmanager
def fresh_processes(names: Iterable[str]) -> Iterator[Processes]:
    with ExitStack() as stack:
        yield {name: stack.enter_context(fresh_process()) for name in names}


def call(process: ProcessPoolExecutor, function: Callable, *arguments):
    time.sleep(SETTLING_SECONDS)
    return process.submit(function, *arguments).result()


def race(
    processes: Processes, workload: Workload, weights: Weights, rounds: int, enter=measure.enter
) -> Times:
    entries = {
        name: call(process, enter, name, workload, weights) for name, process in processes.items()
    }
    check_agreement(workload, entries)
    # Interleaved, so that a busy spell on the machine does not fall on one contender alone.
    laps = [{name: call(processes[name], measure.lap) for name in processes} for _ in range(rounds)]
    return Times(
        {name: min(lap[name] for lap in laps) / workload.batches for name in processes},
        {name: entry.start for name, entry in entries.items()},
    )


def race_training(processes: Processes, workload: Workload, rounds: int) -> Times:
    times = race(processes, workload, starting_weights(workload), rounds, measure.enter_training)
    for name, process in processes.items():
        if not np.isfinite(process.submit(measure.last_loss).result()):
            raise VoidRaceError(f"{workload.name}: {name} diverged")
    return times


def check_agreement(workload: Workload, entries: dict[str, measure.Entry]) -> None:
    tolerances = {"first loss": FIRST_LOSS_TOLERANCE}
    if workload.convolutional:
        tolerances["later losses"] = CONVOLUTIONAL_TOLERANCE
    if any(name.endswith("-bf16") for name in entries):
        tolerances = dict.fromkeys(["first loss", "later losses"], BFLOAT16_TOLERANCE)
    for one, other in pairwise(entries):
        for what, expected in entries[one].answers.items():
            error = abs(entries[other].answers[what] - expected).max() / abs(expected).max()
            if not error <= tolerances.get(what, TOLERANCE):
                raise VoidRaceError(
                    f"{workload.name}: {one} and {other} differ by {error:.1e} in {what}"
                )
