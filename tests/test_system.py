"""Limits that containers set, and locks in forked children."""

import multiprocessing
import sys
import threading

import pytest

from graphnet import system

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cgroups and fork")


def system_with(root, files, membership=""):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "9900000 100000\n"}, 8),
        ({"job/cpu.max": "200000 100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_affinity_and_quotas_limit_the_cores(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(system, "affinity", lambda: set(range(8)))
    assert system.usable_cores(system_with(tmp_path, files, "0::/job\n")) == cores


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/\n", {"memory.max": "max\n"}, 9000),
        ("0::/\n", {"memory.max": "4000\n"}, 4000),
        ("0::/a/b\n", {"a/memory.max": "3000\n", "a/b/memory.max": "max\n"}, 3000),
        ("0::/a\n", {"other/memory.max": "3000\n"}, 9000),
        ("4:memory:/docker/1f\n", {"memory/memory.limit_in_bytes": "2000\n"}, 2000),
        ("4:memory:/a\n3:cpu:/b\n", {"memory/a/memory.limit_in_bytes": "1000\n"}, 1000),
        ("4:memory:/\n", {"memory/memory.limit_in_bytes": "9223372036854771712\n"}, 9000),
    ],
)
def test_a_container_limits_the_memory(tmp_path, monkeypatch, membership, files, limit):
    monkeypatch.setattr(system, "_installed_memory", lambda: 9000)
    assert system.usable_memory(system_with(tmp_path, files, membership)) == limit


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_lock_that_another_thread_holds_is_free_in_a_forked_child():
    lock = system.Lock()
    holder = threading.Thread(target=lock.__enter__)
    holder.start()
    holder.join()
    child = multiprocessing.get_context("fork").Process(target=lock.__enter__, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_a_symbol_that_is_not_loaded_has_no_address():
    assert system.symbol_address(system.YIELD_FUNCTION)
    assert system.symbol_address("no_such_function") is None


def test_cores_that_share_a_cache_each_count_a_part(tmp_path):
    assert system.second_level_cache(tmp_path) is None
    for number, (level, size, mask) in enumerate([(1, "32K", "01"), (2, "1024K", "00,0f")]):
        folder = tmp_path / f"sys/devices/system/cpu/cpu0/cache/index{number}"
        folder.mkdir(parents=True)
        for name, value in ("level", level), ("size", size), ("shared_cpu_map", mask):
            (folder / name).write_text(f"{value}\n")
    assert system.second_level_cache(tmp_path) == 256 * 1024
