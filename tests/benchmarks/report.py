"""The results as Markdown."""

import os
import platform
import re
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

Row = dict[str, str]

LIBRARIES = (
    "graphnet-compiler",
    "llvmlite",
    "numpy",
    "torch",
    "jax",
    "onnxruntime",
    "openvino",
    "backpack-for-pytorch",
)
MISSING = "–"


def print_table(caption: str, rows: Iterable[Row]) -> None:
    """Each row as soon as it is measured. With no rows, nothing."""
    for index, row in enumerate(rows):
        if index == 0:
            print(f"\n{caption}\n\n{line(row)}\n{line(['---'] * len(row))}")
        print(line(row.values()), flush=True)


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def duration(seconds: float) -> str:
    for unit, size in ("µs", 1e-6), ("ms", 1e-3):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"


def durations(seconds: dict[str, float], names: Iterable[str]) -> Row:
    return {name: duration(seconds[name]) if name in seconds else MISSING for name in names}


def speedup(seconds: dict[str, float], ours: str, peers: Iterable[str]) -> float | None:
    """The fastest peer's time over graphnet's, if both raced."""
    theirs = [seconds[peer] for peer in peers if peer in seconds]
    return min(theirs) / seconds[ours] if theirs and ours in seconds else None


def times(ratio: float | None) -> str:
    return MISSING if ratio is None else f"{ratio:.2f}×"


def share(floor: float, seconds: float | None) -> str:
    return MISSING if seconds is None else f"{floor / seconds:.0%}"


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
