"""The results as Markdown."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

from .contenders import RIVALS
from .measure import Timing
from .workloads import Workload

Results = list[tuple[Workload, dict[str, Timing]]]

LIBRARIES = "graphnet-compiler", "llvmlite", "numpy", "torch", "jax"
FIRST_STEP_TARGET = 3  # against JAX, the quicker of the peers that compile
MISSING = "–"


def report(results: Results, contenders: list[str]) -> str:
    steps, first_steps = [], []
    for workload, timings in results:
        step = {contender: timing.step for contender, timing in timings.items()}
        ratios = {f"{ours} ratio": ratio(step, ours, rivals) for ours, rivals in RIVALS.items()}
        steps.append(row(workload, step, contenders) | ratios | {"target": f"{workload.target}×"})

        first = {contender: timing.first_step for contender, timing in timings.items()}
        ratios = {"jax / step": ratio(first, "step", ["jax"]), "target": f"{FIRST_STEP_TARGET}×"}
        first_steps.append(row(workload, first, contenders) | ratios)

    paragraphs = [
        machine(),
        "One training step. A ratio is the fastest peer's time over graphnet's; "
        "only `fit` races the scan.",
        table(steps),
        "From the spec to the end of the first step, with nothing cached and imports left out.",
        table(first_steps),
    ]
    return "\n\n".join(paragraphs)


def row(workload: Workload, seconds: dict[str, float], contenders: list[str]) -> dict[str, str]:
    sizes = ", ".join(f"{name} {size}" for name, size in workload.sizes.items())
    times = {name: duration(seconds[name]) if name in seconds else MISSING for name in contenders}
    return {"workload": f"{workload.name} ({sizes})" if sizes else workload.name} | times


def ratio(seconds: dict[str, float], ours: str, rivals: list[str]) -> str:
    theirs = [seconds[rival] for rival in rivals if rival in seconds]
    return f"{min(theirs) / seconds[ours]:.2f}×" if theirs and ours in seconds else MISSING


def duration(seconds: float) -> str:
    for unit, size in ("µs", 1e-6), ("ms", 1e-3):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"


def table(rows: list[dict[str, str]]) -> str:
    headings = list(rows[0])
    lines = [headings, ["---"] * len(headings), *(cells.values() for cells in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def machine() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = [  # of those installed, since `--only` can do without a peer
        f"{library} {installed.version}"
        for library in LIBRARIES
        for installed in list(metadata.distributions(name=library))[:1]
    ]
    # On a busy machine PyTorch's threads spin for one another, and its times grow many times over.
    load = f"load average {os.getloadavg()[0]:.1f}"
    python = f"Python {platform.python_version()}"
    return f"{processor()}, {cores} cores, {load}; {python}, {', '.join(versions)}."


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return model[1] if model else platform.processor() or platform.machine()
