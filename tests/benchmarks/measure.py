"""What is measured of one contender. Each function expects a fresh process."""

import statistics
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from . import contenders
from .contenders import Epoch, Weights
from .workloads import Workload, random_batches, without_dropout

CHECKED_STEPS = 4
REPEATS = 5
REPEAT_SECONDS = 0.3


@dataclass(frozen=True)
class Timing:
    step: float  # seconds, once warm
    first_step: float  # seconds from the spec to the end of the first step


def starting_weights(workload: Workload) -> Weights:
    from .contenders import with_graphnet  # here, to keep graphnet out of the peers' processes

    return with_graphnet.starting_weights(workload.spec)


def first_losses(contender: str, workload: Workload, weights: Weights) -> list[float]:
    spec = without_dropout(workload.spec)  # each library draws masks of its own
    trainer = contenders.load(contender)(spec, weights)
    batches = zip(*random_batches(spec, CHECKED_STEPS), strict=True)
    return [float(trainer.epoch(x[np.newaxis], y[np.newaxis])()[0]) for x, y in batches]


def timing(contender: str, workload: Workload, weights: Weights) -> Timing:
    build, spec = contenders.load(contender), workload.spec
    x, y = random_batches(spec, workload.batches)

    start = perf_counter()
    trainer = build(spec, weights)
    trainer.epoch(x[:1], y[:1])()
    first_step = perf_counter() - start

    epoch = trainer.epoch(x, y)
    epoch_seconds(epoch)  # warm up
    median = statistics.median(epoch_seconds(epoch) for _ in range(REPEATS))
    if not np.isfinite(float(epoch()[-1])):
        raise ArithmeticError(f"{contender} diverged on {workload.name}, so its time means nothing")
    return Timing(median / workload.batches, first_step)


def epoch_seconds(epoch: Epoch) -> float:
    """The mean over as many whole epochs as fill one repeat."""
    start, epochs = perf_counter(), 0
    while (elapsed := perf_counter() - start) < REPEAT_SECONDS:
        epoch()
        epochs += 1
    return elapsed / epochs
