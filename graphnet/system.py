"""All that differs by operating system: cores, caches, memory, forks, C symbols and folders."""

import ctypes
import mmap
import os
import shlex
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from math import ceil
from pathlib import Path, PurePosixPath
from weakref import WeakSet

SYSTEM = {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")

# The C function with which a thread offers its core to another.
YIELD_FUNCTION = "SwitchToThread" if sys.platform == "win32" else "sched_yield"

# How to ask for Arm's dot product instructions: with `getauxval` on Linux, and on Windows with
# `IsProcessorFeaturePresent`.
AT_HWCAP, HWCAP_DOT_PRODUCT = 16, 1 << 20
PF_DOT_PRODUCT = 43

_ROOT = Path("/")
_core_shares: list[int] = []


def own_cores() -> int:
    """The usable cores, or this process's share of them where MPI ranks have divided them."""
    return min([usable_cores(), *_core_shares])


def keep_to_share(cores: int) -> None:
    """Limits `own_cores` from now on."""
    _core_shares.append(cores)


def affinity() -> set[int]:
    """The numbers of the cores that this process may run on."""
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def usable_cores(root: Path = _ROOT) -> int:
    """The cores in the affinity mask, or fewer under a container's quota."""
    # Version 2 of cgroups has one file with both numbers, and version 1 a file for each.
    quotas = _cgroup_numbers(root, "cpu", ["cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min([len(affinity()), *(ceil(quota / period) for quota, period in quotas)])


def usable_memory(root: Path = _ROOT) -> int:
    """The bytes installed, or fewer under the limit of a container."""
    limits = _cgroup_numbers(root, "memory", ["memory.max", "memory.limit_in_bytes"])
    return min([_installed_memory(), *(limit for (limit,) in limits)])


def second_level_cache(root: Path = _ROOT) -> int | None:
    """The first core's share of L2, in bytes; None where the system does not say."""
    if sys.platform == "darwin":
        size, cores = (_sysctl(f"hw.perflevel0.{name}") for name in ("l2cachesize", "cpusperl2"))
        return size // cores if cores else None
    for folder in (root / "sys/devices/system/cpu/cpu0/cache").glob("index*"):
        level, kilobytes = _text(folder / "level").strip(), _text(folder / "size").strip("K\n")
        if level == "2" and kilobytes.isdigit():
            mask = _text(folder / "shared_cpu_map").replace(",", "") or "1"
            return 1024 * int(kilobytes) // max(int(mask, 16).bit_count(), 1)
    return None


def has_arm_dot_product() -> bool:
    """Whether this Arm processor has the instructions for dot products of bytes."""
    if sys.platform == "darwin":  # All of Apple's processors have them.
        return True
    if sys.platform == "win32":
        return bool(ctypes.windll.kernel32.IsProcessorFeaturePresent(PF_DOT_PRODUCT))
    return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(AT_HWCAP)) & HWCAP_DOT_PRODUCT)


def _sysctl(name: str) -> int:
    """One of macOS's settings, or 0 if it has none of that name."""
    value, size = ctypes.c_int64(), ctypes.c_size_t(8)
    nothing = None, ctypes.c_size_t(0)
    ctypes.CDLL(None).sysctlbyname(name.encode(), ctypes.byref(value), ctypes.byref(size), *nothing)
    return value.value


def release_pages(mapping: mmap.mmap) -> None:
    """Lets go of a mapped file's pages, which the file keeps. Windows decides that by itself."""
    if sys.platform != "win32":
        mapping.madvise(mmap.MADV_DONTNEED)


def address_space_limit() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if limit == resource.RLIM_INFINITY else limit


def _installed_memory() -> int:
    if sys.platform == "win32":
        kilobytes = ctypes.c_ulonglong()
        ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kilobytes))
        return kilobytes.value * 1024 or sys.maxsize
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _cgroup_numbers(root: Path, controller: str, files: list[str]) -> Iterator[list[int]]:
    """The numbers in `files`, for this process's control group and each above it that sets them."""
    mount = root / "sys/fs/cgroup"
    folders = {mount, mount / controller}
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            top = mount / controller if controllers else mount
            folders.update(top / each for each in (group, *group.parents))
    for folder in folders:
        words = " ".join(_text(folder / name) for name in files).split()
        if words and words[0].isdigit():  # "max" and -1 stand for no limit.
            yield list(map(int, words))


def _text(path: Path) -> str:
    """Empty if the file cannot be read."""
    with suppress(OSError):
        return path.read_text()
    return ""


def yield_core() -> None:
    if sys.platform == "win32":
        ctypes.windll.kernel32.SwitchToThread()
    else:
        os.sched_yield()


def symbol_address(name: str) -> int | None:
    """Where a function of Python's C interface, of the C library or of the system is loaded."""
    libraries: list[ctypes.CDLL] = [ctypes.pythonapi]
    if sys.platform == "win32":
        libraries += [ctypes.cdll.ucrtbase, ctypes.windll.kernel32]
    found = (getattr(library, name) for library in libraries if hasattr(library, name))
    return ctypes.cast(next(found, None) or 0, ctypes.c_void_p).value


def command_words(command: str) -> list[str]:
    """As the shell would split it. On Windows a backslash is part of a path."""
    return shlex.split(command.replace("\\", "\\\\") if sys.platform == "win32" else command)


def is_private(folder: Path) -> bool:
    """Whether only this user, or the administrator, can change what the folder holds."""
    status = folder.stat()
    if sys.platform == "win32":  # There, `mkdir` with the mode 0o700 sets the access list.
        return True
    return status.st_uid in (0, os.getuid()) and not status.st_mode & 0o022


def after_fork(reset: Callable[[], object]) -> None:
    """Has each forked child call `reset`. A child has only the thread that forked."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=reset)


def hold_across_fork(lock: AbstractContextManager[object]) -> None:
    """Makes a fork wait for a lock whose holder may leave things half changed."""

    def release() -> None:
        lock.__exit__(None, None, None)

    if sys.platform != "win32":
        os.register_at_fork(before=lock.__enter__, after_in_parent=release, after_in_child=release)


class Lock:
    """A lock for `with` that is free in a forked child, whichever thread held it in the parent."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _free_in_child(self) -> None:
        if self._lock.acquire(blocking=False):  # It is free, or the thread that forked holds it.
            self._lock.release()
        else:
            self._lock = threading.RLock()


_locks: WeakSet[Lock] = WeakSet()


def _free_locks() -> None:
    for lock in _locks:
        lock._free_in_child()


after_fork(_free_locks)
