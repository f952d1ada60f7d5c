"""What is measured of one contender, inside its own process."""

import re
import statistics
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from time import perf_counter

import numpy as np

from .contenders import CONTENDERS, Weights, load
from .workloads import Workload

CHECKED_STEPS = 4
LAP_SECONDS = 0.8
LAP_EPOCHS = 3

_epoch = None  # of the contender that entered last, ready for any number of laps


@dataclass(frozen=True)
class Entry:
    answers: dict[str, np.ndarray]  # for the other contenders to agree with
    start: float  # seconds from the spec to the first result


def enter(contender: str, workload: Workload, weights: Weights) -> Entry:
    """For work that changes nothing. The answers are those for the first batch."""
    first, _, start = _set_up(contender, workload, weights)
    return Entry(first if isinstance(first, dict) else {"output": first}, start)


def enter_training(contender: str, workload: Workload, weights: Weights) -> Entry:
    """The answers are the first few losses, without dropout: each library draws its own masks."""
    first, rest, start = _set_up(contender, workload, weights)
    if (plain := workload.without_dropout()) != workload:
        rest = _one_by_one(load(CONTENDERS[contender])(plain, weights), *plain.data())
        first = next(rest)
    later = list(islice(rest, CHECKED_STEPS - 1))
    return Entry({"first loss": np.array(first), "later losses": np.array(later)}, start)


def _set_up(contender: str, workload: Workload, weights: Weights):
    """The first batch's result, an iterator over the others', and the seconds to the first."""
    global _epoch
    build, (x, y) = load(CONTENDERS[contender]), workload.data()
    before = perf_counter()
    runner = build(workload, weights)
    results = _one_by_one(runner, x, y)
    first, start = next(results), perf_counter() - before
    _epoch = runner.epoch(x, y)
    return first, results, start


def _one_by_one(runner, x: np.ndarray, y: np.ndarray):
    for batch in zip(x[:, np.newaxis], y[:, np.newaxis], strict=True):
        yield runner.epoch(*batch)()[0]


def lap() -> float:
    """The median seconds of an epoch, once warm."""
    _epoch()
    return statistics.median(samples(_epoch))


def last_loss() -> float:
    return float(_epoch()[-1])


def peak_bytes(contender: str, workload: Workload, weights: Weights) -> int:
    """The most that this process has held, libraries included, after an epoch."""
    load(CONTENDERS[contender])(workload, weights).epoch(*workload.data())()
    return peak_so_far()


def peak_so_far() -> int:
    # Not `getrusage`, which counts what the parent process held too.
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def run_epochs(epochs: int) -> None:
    for _ in range(epochs):
        _epoch()


def samples(function) -> list[float]:
    """The seconds of each of as many calls as fill a lap."""
    seen, end = [], perf_counter() + LAP_SECONDS
    while len(seen) < LAP_EPOCHS or perf_counter() < end:
        seen.append(seconds(function))
    return seen


def seconds(function, *arguments, **options) -> float:
    start = perf_counter()
    function(*arguments, **options)
    return perf_counter() - start
