"""The cache of machine code saves compiling, and no state of its folder gives a wrong answer."""

import gc
import os
import subprocess
import sys
from _thread import interrupt_main
from pathlib import Path

import numpy as np
import pytest

from graphnet.codegen import cache
from graphnet.codegen.llvm import module
from graphnet.ir import apply
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.math import sin
from graphnet.runtime import Backend
from graphnet.runtime.cpu.pool import pool
from graphnet.schedule import build_schedule
from graphnet.transforms import Program

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


def check_answer(factor=1.25):
    """Three kernels that no other test has loaded. One of them calls the C library."""
    x = apply("input", name="x", dims=(37,), batched=True)
    y = sin(x * factor).sum(1, keepdims=True) * x
    schedule = build_schedule(Program({"y": y.max(1)}), "float32")
    executable, rows = Backend().build(schedule, {}, 4), np.linspace(0, 1, 111).reshape(3, 37)
    executable.run({"x": rows}, RuntimeParams(3, 3))
    expected = (np.sin(rows * factor).sum(1, keepdims=True) * rows).max(1)
    np.testing.assert_allclose(executable.result("y"), expected, rtol=1e-5)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    pool()  # Its own code is compiled once in a process.
    monkeypatch.setenv("GRAPHNET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    """A function that checks an answer with no kernel loaded, and counts what it compiled."""
    compile_, done = module.emit_object, []
    monkeypatch.setattr(module, "emit_object", lambda *given: done.append(1) or compile_(*given))

    def count(**options):
        gc.collect()
        done.clear()
        check_answer(**options)
        return len(done)

    return count


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_kernel_is_compiled_once_and_a_changed_one_again(folder, compilations):
    assert compilations() == len(entries(folder)) > 1
    assert compilations() == 0
    assert compilations(factor=1.5) == 1


def test_another_version_of_the_generator_shares_nothing(folder, compilations, monkeypatch):
    first = compilations()
    monkeypatch.setattr(cache, "_GENERATOR", b"another")
    assert compilations() == first


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry, other: entry[: len(entry) // 2],
        lambda entry, other: b"",
        lambda entry, other: entry[:200] + bytes([entry[200] ^ 1]) + entry[201:],
        lambda entry, other: other,
    ],
    ids=["cut", "empty", "one bit", "another's"],
)
def test_a_damaged_entry_is_compiled_again(folder, compilations, damage):
    compilations()
    first, second, *_ = entries(folder)
    first.write_bytes(damage(first.read_bytes(), second.read_bytes()))
    assert (compilations(), compilations()) == (1, 0)


def test_an_empty_setting_turns_it_off(folder, compilations, monkeypatch, tmp_path):
    monkeypatch.setenv("GRAPHNET_CACHE", "")
    monkeypatch.chdir(tmp_path)
    assert compilations() == compilations() > 0
    assert not entries(tmp_path)


def test_a_folder_that_cannot_be_made_is_no_error(folder, compilations):
    folder.write_text("a file")
    assert compilations() > 0
    assert folder.read_text() == "a file"


def test_a_read_only_folder_is_still_read(folder, compilations, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    compilations()
    # Permissions would not stop the administrator, who often runs the tests.
    for target, name in [(cache, "atomic_write"), (Path, "touch"), (os, "utime"), (Path, "mkdir")]:
        monkeypatch.setattr(target, name, refuse)
    assert (compilations(), compilations(factor=2.5), compilations(factor=2.5)) == (0, 1, 1)


@pytest.mark.posix
@posix_only
def test_the_folder_is_private_and_one_that_others_can_write_is_not_used(folder, compilations):
    first = compilations()
    assert cache.folder().stat().st_mode & 0o077 == 0
    cache.folder().chmod(0o777)
    assert compilations() == first


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "SUBFOLDER_BYTES", 3500)
    keys = [f"00{number}" for number in range(4)]
    for age, key in enumerate(keys[:3]):
        cache.write(key, bytes(1000))
        os.utime(cache.folder() / "00" / key, (age, age))
    cache.read(keys[0])
    cache.write(keys[3], bytes(1000))
    assert [cache.read(key) is not None for key in keys] == [True, False, True, True]


@pytest.mark.posix
def test_ten_processes_fill_it_at_once(folder, compilations):
    script = f"""
import multiprocessing
from {__name__} import check_answer
context = multiprocessing.get_context("fork" if {os.name == "posix"} else "spawn")
children = [context.Process(target=check_answer) for _ in range(10)]
[child.start() for child in children], [child.join() for child in children]
print([child.exitcode for child in children])
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=300)
    assert (ended.stdout.strip().decode(), ended.stderr) == (str([0] * 10), b"")
    assert compilations() == 0
    assert not [path for path in entries(folder) if path.suffix]


def test_ctrl_c_waits_for_one_kernel_and_loses_nothing(folder, compilations, monkeypatch):
    write = cache.write
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cache, "write", lambda *given: (write(*given), interrupt_main()))
        compilations()
    assert len(entries(folder)) == 1
    assert compilations() == len(entries(folder)) - 1 > 0
