"""How many cores this process may use."""

import os
from math import ceil
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_shares: list[int] = []


def own_cores() -> int:
    """The usable cores, or this process's share of them where MPI ranks have divided them."""
    return min([usable_cores(), *_shares])


def keep_to_share(cores: int) -> None:
    _shares.append(cores)


def usable_cores(cgroup: Path = _CGROUP) -> int:
    """Those in its affinity mask, or fewer under a container's quota."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0))
    # Version 2 of cgroups has one file with both numbers, and version 1 a file for each.
    files = [cgroup / name for name in ("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")]
    match " ".join(file.read_text() for file in files if os.access(file, os.R_OK)).split():
        case [quota, period] if quota.isdigit():
            return min(cores, ceil(int(quota) / int(period)))
        case _:
            return cores
