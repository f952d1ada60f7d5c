"""Races the contenders on one workload: first agreement, then times."""

import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np

from . import measure
from .contenders import Weights
from .measure import Timing
from .workloads import Workload

# Relative. The first loss differs by rounding alone. Adam then moves a weight by the whole
# learning rate however small its gradient, which magnifies that rounding in the later ones.
# Convolutions' gradients are the longest sums: there PyTorch and JAX drift up to 1e-3 apart.
FIRST_LOSS_TOLERANCE = 1e-5
DENSE_TOLERANCE = 1e-4
CONVOLUTIONAL_TOLERANCE = 5e-3

ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "JAX_ENABLE_COMPILATION_CACHE": "false",
    # glibc otherwise returns large tensors to the kernel, and the peers fault them in every step.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**32),
}
CACHE_VARIABLES = "TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "XDG_CACHE_HOME"


class DisagreementError(Exception):
    """A contender trains differently from graphnet, so their times cannot be compared."""


def race(workload: Workload, contenders: list[str], rounds: int) -> dict[str, Timing]:
    if workload.convolutional:  # XLA's convolutions run several times slower inside a loop
        contenders = [contender for contender in contenders if contender != "jax-scan"]
    weights = in_fresh_process(measure.starting_weights, workload)
    check_agreement(workload, contenders, weights)

    # Interleaved, so that a busy spell on the machine does not fall on one contender alone.
    timings = {contender: [] for contender in contenders}
    for turn in range(1, rounds + 1):
        for contender in contenders:
            print(f"{workload.name}: timing {contender}, round {turn}", file=sys.stderr)
            timings[contender].append(
                in_fresh_process(measure.timing, contender, workload, weights)
            )
    return {
        contender: Timing(min(t.step for t in seen), min(t.first_step for t in seen))
        for contender, seen in timings.items()
    }


def check_agreement(workload: Workload, contenders: list[str], weights: Weights) -> None:
    expected = in_fresh_process(measure.first_losses, "step", workload, weights)
    later = CONVOLUTIONAL_TOLERANCE if workload.convolutional else DENSE_TOLERANCE
    tolerances = np.array([FIRST_LOSS_TOLERANCE] + [later] * (len(expected) - 1))
    for contender in contenders:
        if contender == "step":
            continue
        print(f"{workload.name}: checking {contender}", file=sys.stderr)
        losses = in_fresh_process(measure.first_losses, contender, workload, weights)
        if not np.allclose(losses, expected, rtol=tolerances, atol=0):
            raise DisagreementError(
                f"{workload.name}: {contender} has losses {losses}, but step has {expected}"
            )


def in_fresh_process(function, *arguments):
    """Call a function with no other library's threads about, and nothing compiled beforehand."""
    with (
        tempfile.TemporaryDirectory() as empty,
        mock.patch.dict(os.environ, ENVIRONMENT | dict.fromkeys(CACHE_VARIABLES, empty)),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        return process.submit(function, *arguments).result()
