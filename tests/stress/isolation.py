"""Runs seeded cases in a child process, so that a crash or a hang is a result like any other.

A case is a class that takes a seed. Its `run` raises if anything is wrong, and its `reached`
holds what it has exercised, as "GROUP NAME".
"""

import faulthandler
import json
import os
import resource
import subprocess
import sys
import time
import traceback
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

ROOT = Path(__file__).parents[2]

_PATIENCE = 120  # seconds for one case


class Outcome(NamedTuple):
    seed: int
    reached: list[str]
    problem: str | None
    seconds: float = 0.0  # of CPU time


def python(*arguments):
    """A child that has one BLAS thread, since each would take address space of its own."""
    command = [sys.executable, "-X", "faulthandler", *map(str, arguments)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "RUST_BACKTRACE": "0"}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))


def outcomes(case, seeds):
    """One for each seed of a range. After a crash, a new child takes up the next seed."""
    while seeds:
        name = f"{case.__module__}:{case.__name__}"
        child = python("-m", __name__, name, seeds.start, seeds.stop, seeds.step)
        found = [Outcome(*json.loads(line)) for line in child.stdout.splitlines()]
        if len(found) < len(seeds):
            end = f"the process ended with status {child.returncode}:\n{child.stderr[:3000]}"
            found.append(Outcome(seeds[len(found)], [], end))
        yield from found
        seeds = seeds[len(found) :]


def failures(case, seeds):
    found = outcomes(case, seeds)
    return "\n".join(f"seed {each.seed}: {each.problem}" for each in found if each.problem)


def _outcome(kind, seed):
    faulthandler.dump_traceback_later(_PATIENCE, exit=True)
    case, problem = kind(seed), None
    start = time.process_time()
    try:
        case.run()
    except Exception:
        problem = traceback.format_exc(limit=-5)
    return Outcome(seed, sorted(case.reached), problem, time.process_time() - start)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[2:])):
        print(json.dumps(_outcome(resolve_name(sys.argv[1]), seed)), flush=True)
